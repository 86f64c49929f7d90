"""Seeded hashes: draws that depend only on (seed, purpose, row), and digests that name things.

No draw depends on a record's neighbours, so the executor, the shard size and a resume change nothing.
"""

import hashlib
import json

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints


def digest(*parts: object) -> str:
    """Hash JSON-like values with SHA-256."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def derive(seed: int, purpose: str) -> int:
    """Derive a seed for one purpose, small enough for any library."""
    return int(digest(seed, purpose)[:7], 16)


def uniform(seed: int, purpose: str, rows: Ints) -> Floats:
    """Draw one number in [0, 1) for each row: SplitMix64's output at that row."""
    state = rows.astype(np.uint64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(int(digest(seed, purpose)[:16], 16))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)).view(np.int64) * 2.0**-53


def in_sample(rows: Ints, share: float, seed: int) -> Bools:
    """Tell which rows are in the seeded sample of this share. A smaller sample lies inside a larger one."""
    return np.ones(len(rows), bool) if share >= 1 else uniform(seed, "sample", rows) < share


def shuffled(rows: Ints, most: int, seed: int, purpose: str) -> Ints:
    """Pick the places of at most `most` rows, in a seeded order. The first few are a fair sample too."""
    keys = uniform(seed, purpose, rows)
    chosen = np.argpartition(keys, most)[:most] if len(keys) > most else np.arange(len(keys))
    return chosen[np.argsort(keys[chosen])]


def subsample(rows: Ints, most: int, seed: int) -> Ints:
    """Pick the places of at most `most` rows, in their own order, for a learner that cannot afford all."""
    return np.arange(len(rows)) if len(rows) <= most else np.sort(shuffled(rows, most, seed, "thinning"))
