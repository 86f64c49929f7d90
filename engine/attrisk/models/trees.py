"""One form for the trees of every library, which the exact shortcuts read."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core.arrays import Array, Bools, Floats, Ints, PerRecord
from attrisk.models.adapter import usable_thresholds

NEAR_ZERO = float(np.float32(1e-35))  # LightGBM takes anything this small for zero

_CODE_BITS = 32


class NoShortcut(Exception):
    """A shortcut does not fit this model. The message ends a sentence that starts with "because"."""


@dataclass(frozen=True)
class Recoding:
    """An estimator's own last step, which turns categories into the numbers that its trees compare."""

    transform: Callable[[Any], Any]
    order: Ints | None = None
    """Where each output comes from, if the step moves columns."""


@dataclass(frozen=True)
class InputFormat:
    """How an estimator takes in its features."""

    dtype: Any = None
    """What it casts them to; None leaves them as they come."""
    missing: float = np.nan
    """A number that it reads as a missing value."""
    sparse_zero_is_missing: bool = False


@dataclass(frozen=True)
class Nodes(PerRecord):
    """The nodes of one tree with its root first, or of many. Each array has an entry for each node."""

    left: Ints
    """The child for a feature that is at most the threshold, or among the categories. -1 in a leaf."""
    right: Ints
    feature: Ints
    threshold: Floats
    missing_left: Bools
    value: Floats
    """Of (node, output): what a leaf adds to the tree's outputs."""
    zero_is_missing: Bools
    is_categorical: Bools


@dataclass(frozen=True)
class Tree:
    """One tree as a library's reader gives it."""

    nodes: Nodes
    output: int = 0
    """The first of the model's outputs that it adds to."""
    categories: Mapping[int, Ints] = field(default_factory=dict)
    """The codes that go left at each categorical split."""


@dataclass(frozen=True)
class Trees:
    """A model whose answers are a function of the sum of its trees' leaves."""

    nodes: Nodes
    roots: Ints
    output: Ints
    """The first output that each node's value adds to."""
    left_codes: Ints
    """Sorted keys of the (node, code) pairs that go left."""
    base: Floats
    """What each output starts from."""
    link: Callable[[Floats], Floats]
    """From sums of (output, n) to probabilities of (class, n), or a regressor's (1, n)."""
    rounding: float
    """How far a probability may be from the library's own, which adds in another order or precision."""

    @classmethod
    def of(
        cls, trees: Sequence[Tree], base: Array, link: Callable[[Floats], Floats], rounding: float
    ) -> "Trees":
        """Join a model's trees, and number their nodes in one sequence."""
        sizes = [len(tree.nodes.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        joined = dict(vars(Nodes.concat([tree.nodes for tree in trees])))
        is_leaf = joined["left"] < 0
        for side in ("left", "right"):
            joined[side] = np.where(is_leaf, -1, joined[side] + np.repeat(roots, sizes))
        joined["feature"] = np.where(is_leaf, 0, joined["feature"]).astype(np.intp)
        keys = [
            (int(root + node) << _CODE_BITS) + codes.astype(np.int64)
            for root, tree in zip(roots, trees, strict=True)
            for node, codes in tree.categories.items()
        ]
        output = np.repeat([tree.output for tree in trees], sizes)
        left_codes = np.sort(np.concatenate([np.array([-1]), *keys]))
        return cls(Nodes(**joined), roots, output, left_codes, np.asarray(base, np.float64), link, rounding)

    def __len__(self) -> int:
        return len(self.nodes.left)

    @functools.cached_property
    def levels(self) -> list[Ints]:
        """The splits at each depth."""
        levels, level = [], self.roots
        while len(level := level[self.nodes.left[level] >= 0]):
            levels.append(level)
            level = np.concatenate([self.nodes.left[level], self.nodes.right[level]])
        return levels

    @functools.cached_property
    def leaves(self) -> Ints:
        return np.flatnonzero(self.nodes.left < 0)

    @functools.cached_property
    def _has_odd_splits(self) -> bool:
        return bool(self.nodes.is_categorical.any() or self.nodes.zero_is_missing.any())

    def goes_left(self, splits: Ints, values: Floats) -> Bools:
        """Tell which side each split sends the feature values in its row of `values` to."""
        nodes = self.nodes
        left: Bools = values <= nodes.threshold[splits][:, None]
        missing = np.isnan(values)
        if self._has_odd_splits:
            which = np.flatnonzero(nodes.is_categorical[splits])
            codes = np.nan_to_num(values[which], nan=-1).clip(-1, 2**31).astype(np.int64)
            keys = (splits[which, None].astype(np.int64) << _CODE_BITS) + codes
            found = self.left_codes.take(np.searchsorted(self.left_codes, keys), mode="clip")
            left[which] = (found == keys) & (codes >= 0)
            which = np.flatnonzero(nodes.zero_is_missing[splits])
            missing[which] |= np.abs(values[which]) <= NEAR_ZERO
        return np.where(missing, nodes.missing_left[splits][:, None], left) if missing.any() else left


@dataclass(frozen=True)
class TreeReader:
    """How to read one model's trees, and how those take their features."""

    read: Callable[[], Trees]
    input_format: InputFormat
    recoding: Recoding | None


def as_they_are(sums: Floats) -> Floats:
    """Take the sums of the leaves as the answers."""
    return sums


def with_complement(sums: Floats) -> Floats:
    """Take the one output as the second class's probability."""
    both = np.empty((2, sums.shape[1]))
    both[1] = sums[0]
    np.subtract(1, both[1], out=both[0])
    return both


def logistic(sums: Floats) -> Floats:
    """Compute the sigmoid of one output, or the softmax of several."""
    if len(sums) == 1:
        with np.errstate(over="ignore"):
            return with_complement(1 / (1 + np.exp(-sums)))
    raised = np.exp(sums - sums.max(axis=0))
    return raised / raised.sum(axis=0)  # type: ignore[no-any-return]


def codes_in(bitset: Array) -> Ints:
    """List the categories whose bits are set in some 32-bit words."""
    return np.flatnonzero(np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little"))


def category_codes(values: Any, lists: Sequence[Sequence[Any]] | None = None) -> Any:
    """Replace each category column by its codes, in its own list or in the next of `lists`."""
    if not isinstance(values, pd.DataFrame):
        return values
    coded = values.copy(deep=False)
    for index, name in enumerate(values.select_dtypes("category")):
        codes = (values[name].array.set_categories(lists[index]) if lists else values[name].array).codes
        coded[name] = np.where(codes < 0, np.nan, codes)
    return coded


def split_thresholds(trees: Sequence[Tree], width: int) -> list[tuple[float, ...]]:
    """List the thresholds at which some trees split each of `width` numeric features."""
    if not trees:
        return [()] * width
    nodes = Nodes.concat([tree.nodes for tree in trees])
    is_numeric = (nodes.left >= 0) & ~nodes.is_categorical
    return [
        usable_thresholds(nodes.threshold[is_numeric & (nodes.feature == place)]) for place in range(width)
    ]
