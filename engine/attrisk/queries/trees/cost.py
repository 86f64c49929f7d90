"""Rough costs of the tree paths, in seconds of a typical core.

They are worked out from the trees and never timed, so every machine chooses the same path.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.queries.grid import Grid
from attrisk.queries.trees.descent import Descent, most_visits
from attrisk.queries.trees.ensemble import merged

_NANOSECOND = 1e-9
_MASK_BYTES = 1 << 29


@dataclass(frozen=True)
class Cost:
    set_up: float
    pair: float
    """Summing one record and candidate over the grid from the trees' structure."""
    query: float
    """Asking the estimator once."""

    def of_structure(self, pairs: int) -> float:
        return self.set_up + pairs * self.pair


def cost_of(descent: Descent, grid: Grid, pairs: int, *, is_single: bool) -> Cost:
    """`pairs` is how many distinct (record, candidate) pairs there are."""
    trees = descent.trees
    query = (50 + descent.encoder.width + 2.5 * most_visits(trees, np.zeros(len(trees), bool))) * _NANOSECOND
    set_up, descending = 2_000 * len(trees), 200 + 2.5 * descent.work
    if is_single:
        values = sum(len(axis) * int((descent.axis == index).sum()) for index, axis in enumerate(grid.axes))
        return Cost((set_up + values) * _NANOSECOND, descending * _NANOSECOND, query)
    smaller, _ = merged(grid, descent)
    regions = min(len(trees.leaves), 2 * int((descent.axis >= 0).sum()) + 1)
    if regions * sum(map(len, smaller.axes)) > _MASK_BYTES or smaller.size >= 2**62:
        return Cost(np.inf, np.inf, query)
    product = (
        0.03 * regions * len(trees.base)
        if descent.is_dense
        else 0.03 * descent.visits * trees.nodes.value.shape[1]
    )
    masks = regions * (1 + 0.2 * len(grid.axes)) / min(descent.batch, max(pairs, 1))
    cell = product + masks + 15 * len(trees.base)
    return Cost(set_up * _NANOSECOND, (descending + smaller.size * cell) * _NANOSECOND, query)
