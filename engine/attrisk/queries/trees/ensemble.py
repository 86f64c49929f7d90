"""An ensemble: sums = (records x reachable leaves) @ (leaves x grid).

Values that no split tells apart are merged, and so are leaves that admit the same region of the grid.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.arrays import Bools, Floats, Ints
from attrisk.data.table import Records
from attrisk.queries.asking import BATCH_QUERIES
from attrisk.queries.encoder import CELLS, Encoded
from attrisk.queries.enumerating import add_answers, shifted, slices
from attrisk.queries.grid import Axis, Grid, Points
from attrisk.queries.tallies import Tallies
from attrisk.queries.trees.descent import Descent
from attrisk.queries.trees.regions import as_masks, regions, told_apart
from attrisk.targets.target import Answers, Target

_CACHE_CELLS = 1 << 17
_MOST_POINTS = 4_096


@dataclass(frozen=True)
class _Ties:
    """Cells whose two likeliest classes are so close that rounding decides between them."""

    pairs: Ints
    picks: list[Ints]
    weights: Floats


def merged(grid: Grid, descent: Descent) -> tuple[Grid, list[Encoded]]:
    """The grid with one value for each group that no split parts, and those values' features."""
    before = descent.encoder.axes[1:]
    groups = [told_apart(descent.trees, encoded) for encoded in before]
    axes = tuple(axis.take(group.first) for axis, group in zip(grid.axes, groups, strict=True))
    after = [Encoded(was.outputs, was.table[group.first]) for was, group in zip(before, groups, strict=True)]
    if grid.sample is None:
        return Grid(axes, tuple(np.bincount(group.of) / len(group.of) for group in groups)), after
    picks = tuple(group.of[pick] for group, pick in zip(groups, grid.sample.picks, strict=True))
    return Grid(axes, sample=Points(picks, grid.sample.weights)), after


class LeafProducts:
    """Sums an ensemble's answers over a grid. Only its ties are put to the model."""

    def __init__(self, descent: Descent, target: Target, candidates: Axis, grid: Grid) -> None:
        self._descent, self._target, self._candidates = descent, target, candidates
        self._grid, axes = merged(grid, descent)
        numbers: dict[tuple[int, ...], int] = {}
        region_of = np.full(len(descent.trees), -1)
        for leaf, region in regions(descent.trees, descent.axis, axes):
            region_of[leaf] = numbers.setdefault(region, len(numbers))
        self._regions = len(numbers)
        self._masks: list[tuple[Bools, Ints]] = []
        """For each axis: the distinct sets of values, and each region's."""
        for encoded, sets in zip(axes, zip(*numbers, strict=True), strict=True):
            distinct: dict[int, int] = {}
            set_of = np.array([distinct.setdefault(bits, len(distinct)) for bits in sets])
            self._masks.append((as_masks(list(distinct), len(encoded.table)), set_of))
        self._values = self._values_by_region(region_of)

    def tally(self, records: Records) -> tuple[Tallies, int]:
        trees, shape = self._descent.trees, (len(records), len(self._candidates), len(self._target.classes))
        sums: list[Floats] = [np.zeros((shape[0] * shape[1], 1, shape[2])) for _ in range(3)]
        tallies, asked = Tallies(*sums), 0
        ties: list[_Ties] = []
        per_pair = self._regions * len(trees.base)
        if not self._descent.is_dense:
            per_pair = min(per_pair, self._descent.visits * trees.nodes.value.shape[1])
        for pairs, reached in self._descent.reached(records, 4 * CELLS // per_pair):
            used, by_region = self._by_region(reached)
            for points in self._grid.chunks(max(1, min(_MOST_POINTS, CELLS // len(used)))):
                admitted = self._admitted(used, points)
                for run in slices(pairs.stop - pairs.start, _CACHE_CELLS // (len(points) * shape[2])):
                    totals = np.stack([(values[run] @ admitted).ravel() for values in by_region])
                    totals += trees.base[:, None]
                    ties += self._add(tallies, shifted(run, pairs.start), trees.link(totals), points)
                    if sum(len(tied.pairs) for tied in ties) >= BATCH_QUERIES or len(ties) >= 256:
                        asked, ties = asked + self._settle(ties, records, sums), []
        asked += self._settle(ties, records, sums)
        return Tallies(*(part.reshape(shape) for part in sums)), asked

    def _values_by_region(self, region_of: Ints) -> list[Any]:
        """For each output, a sparse matrix of (region, leaf) that holds what each leaf adds."""
        from scipy import sparse

        trees = self._descent.trees
        region, values = region_of[trees.leaves], trees.nodes.value[trees.leaves]
        leaf, column = np.nonzero((values != 0) & (region >= 0)[:, None])
        rows = (trees.output[trees.leaves][leaf] + column) * self._regions + region[leaf]
        shape = len(trees.base) * self._regions, len(region)
        stacked = sparse.csr_matrix((values[leaf, column], (rows, leaf)), shape=shape)
        return [stacked[run] for run in slices(shape[0], self._regions)]

    def _by_region(self, reached: Any) -> tuple[Ints, list[Any]]:
        """The regions in use, and for each output a matrix of (pair, region in use)."""
        products = [values @ reached for values in self._values]
        if self._descent.is_dense:
            return np.arange(self._regions), [product.T for product in products]
        in_use = sum(np.diff(product.indptr) for product in products) > 0
        used = np.union1d(np.flatnonzero(in_use), [0])
        return used, [product[used].T.tocsr() for product in products]

    def _admitted(self, used: Ints, points: Points) -> Floats:
        """A 0/1 matrix of (region, point)."""
        admitted = np.ones((len(used), len(points)), bool)
        for (masks, set_of), pick in zip(self._masks, points.picks, strict=True):
            sets, place = np.unique(set_of[used], return_inverse=True)
            admitted &= masks[sets].take(pick, axis=1)[place]
        return admitted.astype(np.float64)

    def _add(self, tallies: Tallies, pairs: slice, probabilities: Floats, points: Points) -> list[_Ties]:
        """Add probabilities of (class, cell) to the tallies. Tied cells get no label yet."""
        rounding = self._descent.trees.rounding
        if len(probabilities) == 2:
            lead = probabilities[1] - probabilities[0]
            labels, tied = (lead > 0).astype(np.int8), np.flatnonzero(np.abs(lead, out=lead) <= rounding)
        else:
            near_top = probabilities >= probabilities.max(axis=0) - rounding
            labels, tied = near_top.argmax(axis=0), np.flatnonzero(near_top.sum(axis=0) > 1)
        labels[tied] = -1
        add_answers(tallies, pairs, Answers(labels, probabilities.T), points.weights)
        pair, point = np.divmod(tied, len(points))
        found = _Ties(pairs.start + pair, [pick[point] for pick in points.picks], points.weights[point])
        return [found] if len(tied) else []

    def _settle(self, ties: list[_Ties], records: Records, sums: list[Floats]) -> int:
        """Let the model itself break the ties, and add them to the share and the confidence."""
        if not ties:
            return 0
        pairs, weights = np.concatenate([t.pairs for t in ties]), np.concatenate([t.weights for t in ties])
        record, candidate = np.divmod(pairs, len(self._candidates))
        picks = [candidate, *map(np.concatenate, zip(*(tied.picks for tied in ties), strict=True))]
        axes = (self._candidates, *self._grid.axes)
        for run in slices(len(pairs), CELLS // self._descent.encoder.width):
            queries = records.take(record[run])
            for axis, pick in zip(axes, picks, strict=True):
                queries = queries.replace(axis.take(pick[run]).columns)
            answers = self._target.ask(queries)
            assert answers.probabilities is not None, "a target with trees has scores"
            where = pairs[run] * len(self._target.classes) + answers.labels
            np.add.at(sums[0].reshape(-1), where, weights[run])
            np.add.at(sums[1].reshape(-1), where, weights[run] * answers.probabilities.max(axis=1))
        return len(pairs)
