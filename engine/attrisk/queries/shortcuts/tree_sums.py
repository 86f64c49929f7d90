"""The tree shortcut: sum a tree's or an ensemble's answers over a grid exactly, from its leaves."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.data.records import Records
from attrisk.feed.target import Target
from attrisk.models.answers import ClassAnswers
from attrisk.queries.enumeration import BATCH_QUERIES, ClassSums, Sums, plain_batch, shifted, slices
from attrisk.queries.grid import Axis, Grid, Points
from attrisk.queries.shortcuts.features import CELLS, FeatureTable
from attrisk.queries.shortcuts.tree_traversal import (
    Traversal,
    as_masks,
    equivalent_values,
    most_visits,
    regions,
)

_CACHE_CELLS = 1 << 17
_MOST_POINTS = 4_096

_NANOSECOND = 1e-9
_AGAINST_A_LABEL = 20  # nanoseconds for one answer
_MASK_BYTES = 1 << 29


class LeafShares:
    """Sums a single tree's answers over a whole grid, however large, without a query.

    Each reachable leaf weighs the product of the shares of values that it admits on each axis.
    """

    def __init__(self, traversal: Traversal, target: Target) -> None:
        self._descent = traversal
        trees, axes = traversal.trees, traversal.encoder.axes[1:]
        sizes = [len(encoded.table) for encoded in axes]
        weights = np.zeros(len(trees))
        for leaf, region in regions(trees, traversal.axis, axes):
            weights[leaf] = math.prod(
                bits.bit_count() / size for bits, size in zip(region, sizes, strict=True)
            )
        self._answers = target.from_native(trees.nodes.value[trees.leaves])
        self._weights = weights[trees.leaves]

    def add_to(self, sums: Sums, records: Records) -> int:
        add = sums.of_leaves(self._answers, self._weights)
        for pairs, reached in self._descent.reached(records):
            add(pairs, reached)
        return 0


@dataclass(frozen=True)
class _Ties:
    """Cells whose two likeliest classes are so close that rounding decides between them."""

    pairs: Ints
    picks: list[Ints]
    weights: Floats


def merged(grid: Grid, traversal: Traversal) -> tuple[Grid, list[FeatureTable]]:
    """Merge the values that no split tells apart. Returns the smaller grid, and its values' features."""
    before = traversal.encoder.axes[1:]
    groups = [equivalent_values(traversal.trees, encoded) for encoded in before]
    axes = tuple(axis.take(group.first) for axis, group in zip(grid.axes, groups, strict=True))
    after = [
        FeatureTable(was.outputs, was.table[group.first]) for was, group in zip(before, groups, strict=True)
    ]
    if grid.sample is None:
        return Grid(axes, tuple(np.bincount(group.of) / len(group.of) for group in groups)), after
    picks = tuple(group.of[pick] for group, pick in zip(groups, grid.sample.picks, strict=True))
    return Grid(axes, sample=Points(picks, grid.sample.weights)), after


class LeafProducts:
    """Sums an ensemble's answers over a grid, as (records x reachable leaves) @ (leaves x grid).

    Values that no split tells apart are merged, and so are leaves that admit the same region of the grid.
    Only ties between classes are put to the model.
    """

    def __init__(self, traversal: Traversal, target: Target, candidates: Axis, grid: Grid) -> None:
        self._descent, self._target, self._candidates = traversal, target, candidates
        self._grid, axes = merged(grid, traversal)
        numbers: dict[tuple[int, ...], int] = {}
        region_of = np.full(len(traversal.trees), -1)
        for leaf, region in regions(traversal.trees, traversal.axis, axes):
            region_of[leaf] = numbers.setdefault(region, len(numbers))
        self._regions = len(numbers)
        self._masks: list[tuple[Bools, Ints]] = []
        """For each axis: the distinct sets of values, and each region's."""
        for encoded, sets in zip(axes, zip(*numbers, strict=True), strict=True):
            distinct: dict[int, int] = {}
            set_of = np.array([distinct.setdefault(bits, len(distinct)) for bits in sets])
            self._masks.append((as_masks(list(distinct), len(encoded.table)), set_of))
        self._values = self._values_by_region(region_of)

    def add_to(self, sums: Sums, records: Records) -> int:
        trees, width, asked = self._descent.trees, self._target.task.width, 0
        ties: list[_Ties] = []
        per_pair = self._regions * len(trees.base)
        if not self._descent.is_dense:
            per_pair = min(per_pair, self._descent.visits * trees.nodes.value.shape[1])
        for pairs, reached in self._descent.reached(records, 4 * CELLS // per_pair):
            used, by_region = self._by_region(reached)
            for points in self._grid.chunks(max(1, min(_MOST_POINTS, CELLS // len(used)))):
                admitted = self._admitted(used, points)
                for run in slices(pairs.stop - pairs.start, _CACHE_CELLS // (len(points) * width)):
                    totals = np.stack([(values[run] @ admitted).ravel() for values in by_region])
                    totals += trees.base[:, None]
                    ties += self._add(sums, shifted(run, pairs.start), trees.link(totals), points)
                    if sum(len(tied.pairs) for tied in ties) >= BATCH_QUERIES or len(ties) >= 256:
                        asked, ties = asked + self._settle(ties, records, sums), []
        return asked + self._settle(ties, records, sums)

    def _values_by_region(self, region_of: Ints) -> list[Any]:
        """Build, for each output, a sparse matrix of (region, leaf) that holds what each leaf adds."""
        from scipy import sparse

        trees = self._descent.trees
        region, values = region_of[trees.leaves], trees.nodes.value[trees.leaves]
        leaf, column = np.nonzero((values != 0) & (region >= 0)[:, None])
        rows = (trees.output[trees.leaves][leaf] + column) * self._regions + region[leaf]
        shape = len(trees.base) * self._regions, len(region)
        stacked = sparse.csr_matrix((values[leaf, column], (rows, leaf)), shape=shape)
        return [stacked[run] for run in slices(shape[0], self._regions)]

    def _by_region(self, reached: Any) -> tuple[Ints, list[Any]]:
        """Find the regions in use, and for each output a matrix of (pair, region in use)."""
        products = [values @ reached for values in self._values]
        if self._descent.is_dense:
            return np.arange(self._regions), [product.T for product in products]
        in_use = sum(np.diff(product.indptr) for product in products) > 0
        used = np.union1d(np.flatnonzero(in_use), [0])
        return used, [product[used].T.tocsr() for product in products]

    def _admitted(self, used: Ints, points: Points) -> Floats:
        """Mark the points that each region admits, in a 0/1 matrix of (region, point)."""
        admitted = np.ones((len(used), len(points)), bool)
        for (masks, set_of), pick in zip(self._masks, points.picks, strict=True):
            sets, place = np.unique(set_of[used], return_inverse=True)
            admitted &= masks[sets].take(pick, axis=1)[place]
        return admitted.astype(np.float64)

    def _add(self, sums: Sums, pairs: slice, outputs: Floats, points: Points) -> list[_Ties]:
        """Add the model's (output, cell) to the sums. Cells whose classes tie get no label yet."""
        if not isinstance(sums, ClassSums):
            sums.add(pairs, self._target.from_native(outputs.T), points.weights)
            return []
        probabilities, rounding = outputs, self._descent.trees.rounding
        if len(probabilities) == 2:
            lead = probabilities[1] - probabilities[0]
            labels, tied = (lead > 0).astype(np.int8), np.flatnonzero(np.abs(lead, out=lead) <= rounding)
        else:
            near_top = probabilities >= probabilities.max(axis=0) - rounding
            labels, tied = near_top.argmax(axis=0), np.flatnonzero(near_top.sum(axis=0) > 1)
        labels[tied] = -1
        sums.add(pairs, ClassAnswers(labels, probabilities.T), points.weights)
        pair, point = np.divmod(tied, len(points))
        found = _Ties(pairs.start + pair, [pick[point] for pick in points.picks], points.weights[point])
        return [found] if len(tied) else []

    def _settle(self, ties: list[_Ties], records: Records, sums: Sums) -> int:
        """Let the model itself break the ties, and add them to the share and the confidence."""
        if not ties or not isinstance(sums, ClassSums):
            return 0
        pairs, weights = np.concatenate([t.pairs for t in ties]), np.concatenate([t.weights for t in ties])
        record, candidate = np.divmod(pairs, len(self._candidates))
        picks = [candidate, *map(np.concatenate, zip(*(tied.picks for tied in ties), strict=True))]
        axes = (self._candidates, *self._grid.axes)
        for run in slices(len(pairs), plain_batch(self._target)):
            queries = records.take(record[run])
            for axis, pick in zip(axes, picks, strict=True):
                queries = queries.replace(axis.take(pick[run]).columns)
            sums.add_labels(pairs[run], self._target.query(queries), weights[run])
        return len(pairs)


@dataclass(frozen=True)
class Cost:
    """Rough costs of the tree shortcut, in seconds of a typical core.

    They are worked out from the trees and never timed, so every machine chooses the same method.
    """

    set_up: float
    pair: float
    """Summing one record and candidate over the grid from the trees' structure."""
    query: float
    """Asking the estimator once."""

    def of_structure(self, pairs: int) -> float:
        """Estimate the seconds to sum so many (record, candidate) pairs from the trees."""
        return self.set_up + pairs * self.pair


def cost_of(traversal: Traversal, grid: Grid, pairs: int, labels: float, *, is_single: bool) -> Cost:
    """Estimate what the tree shortcut costs for so many distinct (record, candidate) `pairs`.

    A regressor's every answer is also set against so many `labels`: those of the records that share it.
    """
    trees = traversal.trees
    query = (
        50 + traversal.encoder.whole_width + 2.5 * most_visits(trees, np.zeros(len(trees), bool))
    ) * _NANOSECOND
    set_up, descending = 2_000 * len(trees), 200 + 2.5 * traversal.work
    if is_single:
        values = sum(len(axis) * int((traversal.axis == index).sum()) for index, axis in enumerate(grid.axes))
        descending += _AGAINST_A_LABEL * labels * traversal.visits / 2  # at most that many are leaves
        return Cost((set_up + values) * _NANOSECOND, descending * _NANOSECOND, query)
    smaller, _ = merged(grid, traversal)
    regions = min(len(trees.leaves), 2 * int((traversal.axis >= 0).sum()) + 1)
    if regions * sum(map(len, smaller.axes)) > _MASK_BYTES or smaller.size >= 2**62:
        return Cost(np.inf, np.inf, query)
    product = (
        0.03 * regions * len(trees.base)
        if traversal.is_dense
        else 0.03 * traversal.visits * trees.nodes.value.shape[1]
    )
    masks = regions * (1 + 0.2 * len(grid.axes)) / min(traversal.batch, max(pairs, 1))
    cell = product + masks + 15 * len(trees.base) + _AGAINST_A_LABEL * labels
    return Cost(set_up * _NANOSECOND, (descending + smaller.size * cell) * _NANOSECOND, query)
