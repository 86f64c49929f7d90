"""What a library shows of an object that pickles as a blob, or that holds trees, and how it scrubs one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Bools, Floats, Ints
from attrisk.models.trees import InputFormat, Tree

Rounding: TypeAlias = Callable[[int, Floats], Floats]
"""Moves one feature's thresholds to round numbers nearby. A value goes left if it is at most a threshold."""

_FORGOTTEN = "(forgotten "
_ROOT_OF_RECORDS = 6
ROOT_OF_HESSIANS = 2
"""A record adds about a ninth to a leaf's sum of hessians."""


@dataclass(frozen=True)
class Splits:
    """Where one part of a model divides its features, and how many training records it counted."""

    width: int
    """How many inputs the part takes; 0 if it does not say."""
    scrub: Callable[[Rounding, Sequence[Floats]], object]
    """Rounds the part's thresholds, adds some noise to its `values` and coarsens all else, in place."""
    trees: Sequence[Tree] = ()
    cuts: Mapping[int, Floats] = field(default_factory=dict)
    """By feature, thresholds besides the trees' that were chosen among all the records."""
    is_binned: bool | None = None
    """Whether the trees' thresholds were too, and not among those who reach a node. None if it is unknown."""
    quantiles: Floats | None = None
    """If each feature's cuts are quantiles, their levels."""
    counts: Sequence[Floats] = ()
    """For each tree, of each leaf. They are numbered as its nodes are, or as `leaves` does."""
    values: Sequence[Floats] = ()
    """The same, of (leaf, output): what it adds to the model's sum. Two classes are one output."""
    is_monotone: bool = False
    """It says that it is held to rise or fall with some feature."""
    leaves: Callable[[Any], Ints] | None = None
    """Gives (record, tree) for trees that cannot be followed from outside."""
    counted_as: Callable[[Ints], Floats] | None = None
    """From the leaves of (record, tree) to what each record adds to the count there, if that is not 1."""
    features: Callable[[Any], Any] | None = None
    """From what the part is given to what it compares, if those differ."""
    input_format: InputFormat = field(default_factory=InputFormat)

    @property
    def has_coarse_counts(self) -> bool:
        each = (own[own > 0] for own in self.counts)
        return bool(self.counts) and all(
            np.array_equal(own, coarse_counts(own, ROOT_OF_HESSIANS)) for own in each
        )


@dataclass(frozen=True)
class Inside:
    """One object of a library, as far as it differs from what its pickle shows."""

    state: Any = None
    """All that it holds besides its splits, as plain data. None if its pickle shows that."""
    splits: Sequence[Splits] = ()
    unread: str | None = None
    """What it holds that cannot be looked into."""
    stages: Callable[[Any], Sequence[Array]] | None = None
    """From what it is given to the tables that it makes of that on the way."""
    forget: Callable[[Any], bool] | None = None
    """Given the training records as it takes them, forgets the rare categories. Tells if there were any."""
    is_marked: bool = False
    """It says that it was scrubbed."""
    remove_records: Callable[[], object] | None = None
    """Takes out its training records, where dropping their attributes would break it."""


def forgotten(place: int) -> str:
    """Name what stands in a list for a rare category."""
    return f"{_FORGOTTEN}{place})"


def is_forgotten(category: Any) -> bool:
    return isinstance(category, str) and category.startswith(_FORGOTTEN)


def are_rare(categories: Sequence[Any] | Array, cells: Any) -> Bools:
    """Tell which categories too few cells hold. A missing value is nobody's."""
    own, counts = pd.Index(categories), pd.Series(np.ravel(cells)).value_counts()
    is_rare = counts.reindex(own, fill_value=0).to_numpy() < limits.SMALLEST_GROUP
    return np.asarray(is_rare & ~own.isna() & ~np.array([is_forgotten(one) for one in own], bool))


def coarse_counts(counts: Any, root: int = _ROOT_OF_RECORDS) -> Floats:
    """Round counts to the squares of `root` and its multiples: a step is many times what chance moves them.

    Explanations weigh leaves by them, so they cannot just go.
    """
    return np.asarray((root * np.round(np.sqrt(np.maximum(counts, 0)) / root).clip(1)) ** 2)


def summed_up(left: Array, right: Array, numbers: Floats, *, with_own: bool = False) -> Floats:
    """Give each split of a tree the sum of its children's numbers, and maybe its own."""
    sums, levels, level = np.array(numbers, float), [], np.zeros(1, int)
    while len(level := level[left[level] >= 0]):
        levels.append(level)
        level = np.concatenate([left[level], right[level]])
    for level in reversed(levels):
        sums[level] = with_own * sums[level] + sums[left[level]] + sums[right[level]]
    return sums


def averaged_up(left: Array, right: Array, values: Floats, weights: Floats) -> Floats:
    """Give each split the weighted mean of the values in the leaves below it."""
    return np.asarray((summed_up(left, right, (values.T * weights).T).T / summed_up(left, right, weights)).T)


def mean_gains(trees: Sequence[Tree], gains: Sequence[Any]) -> list[Floats]:
    """Give each split the mean gain of all splits on its feature. That keeps the features' importances."""
    features = [np.where(tree.nodes.left >= 0, tree.nodes.feature.astype(int) + 1, 0) for tree in trees]
    every = np.concatenate(features)
    means = np.bincount(every, np.where(every > 0, np.concatenate(gains), 0)) / np.bincount(every).clip(1)
    return [means[own] for own in features]


def increasing(cuts: Floats) -> Floats:
    """Part the equal ones among some sorted cuts by the least step in single precision."""
    parted = cuts.astype(np.float32)
    for place in range(1, len(parted)):
        parted[place] = max(parted[place], np.nextafter(parted[place - 1], np.float32(np.inf)))
    return parted


def rounded(rounding: Rounding, features: Ints, thresholds: Floats, is_moved: Bools) -> Floats:
    """Round some of the thresholds of several features."""
    new = np.array(thresholds, float)
    for feature in np.unique(features[is_moved]).tolist():
        own = is_moved & (features == feature)
        new[own] = rounding(feature, thresholds[own])
    return new
