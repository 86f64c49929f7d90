"""Seeded hashes: draws that depend only on (seed, purpose, row), and digests that name things.

No draw depends on a record's neighbours, so the executor, the shard size and a resume change nothing.
"""

import hashlib
import json

import numpy as np

from attrisk.arrays import Floats, Ints


def digest(*parts: object) -> str:
    """A SHA-256 name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def derive(seed: int, purpose: str) -> int:
    """A seed for one purpose, small enough for any library."""
    return int(digest(seed, purpose)[:7], 16)


def uniform(seed: int, purpose: str, rows: Ints) -> Floats:
    """One number in [0, 1) for each row: SplitMix64's output at that row."""
    state = rows.astype(np.uint64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64(int(digest(seed, purpose)[:16], 16))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    return (state >> np.uint64(11)).view(np.int64) * 2.0**-53


def subsample(rows: Ints, most: int, seed: int) -> Ints:
    """The places of at most `most` of the rows, in order. A smaller sample lies inside a larger one."""
    if len(rows) <= most:
        return np.arange(len(rows))
    return np.sort(np.argpartition(uniform(seed, "thinning", rows), most)[:most])
