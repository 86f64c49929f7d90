"""How strongly each pair of columns is associated, from its contingency table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, xlogy

from attrisk.arrays import Array, Floats, Ints

MEASURES = np.dtype(
    [(name, np.float64) for name in ("chi_square", "cramers_v", "uncertainty", "strength", "p_value")]
)


@dataclass(frozen=True)
class Associations:
    """Symmetric matrices of (column, column). The diagonals mean nothing."""

    names: tuple[str, ...]
    measures: Array

    @classmethod
    def blank(cls, names: Sequence[str]) -> "Associations":
        return cls(tuple(names), np.zeros((len(names), len(names)), MEASURES))

    @property
    def chi_square(self) -> Floats:
        return self.measures["chi_square"]

    @property
    def cramers_v(self) -> Floats:
        return self.measures["cramers_v"]

    @property
    def uncertainty(self) -> Floats:
        """Symmetric uncertainty: twice the mutual information over the sum of the entropies."""
        return self.measures["uncertainty"]

    @property
    def strength(self) -> Floats:
        """Cramer's V with Bergsma's correction, which takes out what chance alone gives."""
        return self.measures["strength"]

    def enter(self, column: int, first: int, measures: Array) -> None:
        """Set the measures between one column and the columns from `first` on."""
        others = slice(first, first + len(measures))
        self.measures[column, others] = self.measures[others, column] = measures


def measure(tables: Ints, sizes: Sequence[int]) -> Array:
    """The `MEASURES` of tables that share their rows and lie side by side, each `sizes` columns wide."""
    starts = np.cumsum([0, *sizes[:-1]])

    def by_table(by_level: Array) -> Floats:
        return np.add.reduceat(by_level.astype(float), starts)

    row_totals = tables[:, : sizes[0]].sum(axis=1)
    observed = tables[row_totals > 0].astype(float)
    row_totals, column_totals = row_totals[row_totals > 0], observed.sum(axis=0)
    n = float(row_totals.sum())
    rows, columns = len(row_totals), by_table(column_totals > 0)
    freedom = (rows - 1) * (columns - 1)

    expected = np.outer(row_totals, column_totals) / n
    chi_square = by_table(_ratio((observed - expected) ** 2, expected).sum(axis=0))
    row_entropy = -xlogy(row_totals / n, row_totals / n).sum()
    entropies = row_entropy - by_table(xlogy(column_totals / n, column_totals / n))
    information = np.maximum(entropies + by_table(xlogy(observed / n, observed / n).sum(axis=0)), 0)

    narrower = np.minimum(rows, columns) - 1
    others = max(n - 1, 1)
    corrected = np.minimum(rows - 1 - (rows - 1) ** 2 / others, columns - 1 - (columns - 1) ** 2 / others)
    found = np.zeros(len(sizes), MEASURES)
    found["chi_square"] = chi_square
    found["cramers_v"] = np.sqrt(_ratio(chi_square / n, narrower))
    found["uncertainty"] = _ratio(2 * information, entropies)
    found["strength"] = np.sqrt(np.clip(_ratio(chi_square / n - freedom / others, corrected), 0, 1))
    # Pearson's test is fooled by two rare values that meet once, and the G-test by many thin cells.
    # Their faults differ, so a pair must pass both.
    statistic = np.minimum(chi_square, 2 * n * information)
    found["p_value"] = np.where(freedom > 0, chdtrc(np.maximum(freedom, 1), statistic), 1)
    return found


def measure_codes(first: Ints, second: Ints) -> Array:
    """The `MEASURES` of two coded columns that are in memory."""
    ranks = np.cumsum(np.bincount(first) > 0) - 1
    width = int(second.max()) + 1
    table = np.bincount(ranks[first] * width + second, minlength=(ranks[-1] + 1) * width)
    return measure(table.reshape(-1, width), [width])


def _ratio(above: Array, below: Array) -> Floats:
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)
