"""A category as one number for trees: its rank by what it says about the value being learnt.

One split can then part many categories, and the matrix stays narrow however many there are.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.attacks.common import Common

SMOOTHING = 10.0  # records' worth of pull towards the overall shares
SIGNIFICANT = 3.0  # standard deviations of the chi-square statistic


@dataclass(frozen=True)
class Ranks:
    common: Common
    ranks: Ints

    def feature(self, held: Array) -> Array:
        return self.ranks.take(self.common.levels(held))


def rank(common: Common, held: Array, values: Ints) -> Ranks:
    """Levels along the first principal component of their value shares (Coppersmith et al., 1999).

    Levels that differ only by chance keep their order, since sorted noise would look like a signal.
    """
    counts = tabulate(common.levels(held), len(common), values)
    records = counts.sum(axis=1, keepdims=True)
    expected = records * counts.sum(axis=0) / len(values)
    if surprise(counts, expected, int(np.count_nonzero(records)) - 1) < SIGNIFICANT:
        return Ranks(common, np.arange(len(common)))
    excess = (counts - expected) / (records + SMOOTHING)
    axis = np.linalg.svd(excess * np.sqrt(records), full_matrices=False)[2][0]
    axis *= np.sign(axis[np.abs(axis) > 1e-6][0])  # LAPACK may give either sign
    return Ranks(common, np.argsort(np.argsort(np.round(excess @ axis, 9), kind="stable")))


def tabulate(levels: Ints, size: int, values: Ints) -> Ints:
    """Counts of (level, value)."""
    width = int(values.max()) + 1
    return np.bincount(levels * width + values, minlength=size * width).reshape(size, width)


def surprise(counts: Ints, expected: Floats, free_levels: int) -> float:
    """How many standard deviations the chi-square statistic lies above its mean. Values are the last axis."""
    freedom = max(free_levels * (counts.shape[-1] - 1), 1)
    return float((np.sum((counts - expected) ** 2 / (expected + 0.5)) - freedom) / np.sqrt(2 * freedom))
