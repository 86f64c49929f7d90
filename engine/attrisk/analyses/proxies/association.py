"""Count the contingency table of every pair of columns, and measure their association.

Counting each pair by itself would visit every record once for each pair. Instead, neighbouring columns are
packed into one byte. One `bincount` over two packs then holds the tables of all their pairs, as its margins.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.special import chdtrc, xlogy

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.core.progress import Advance
from attrisk.data.levels import Levels
from attrisk.data.records import Records, Shard
from attrisk.data.table import Table
from attrisk.runtime.executor import Executor

PASS_CELLS = 1 << 23  # the most counts held at once; wider tables are read in several passes
SHARD_ROWS = 1 << 18
_SHARD_CELLS = 1 << 22
_FEWEST_SHARD_ROWS = 1 << 15  # each shard fills every pair's table, which fewer records would not repay
_PACK_CODES = 256

MEASURES = np.dtype(
    [(name, np.float64) for name in ("chi_square", "cramers_v", "uncertainty", "strength", "p_value")]
)


@dataclass(frozen=True)
class Pack:
    """Neighbouring columns whose levels, taken together, fit in one byte."""

    first: int
    sizes: tuple[int, ...]

    @cached_property
    def codes(self) -> int:
        return math.prod(self.sizes)

    @cached_property
    def indicator(self) -> Floats:
        """Build the 0/1 matrix that unpacks: a row for each joint code, a column for each column's level."""
        levels = np.unravel_index(np.arange(self.codes), self.sizes)
        return np.hstack([np.eye(size)[level] for size, level in zip(self.sizes, levels, strict=True)])


@dataclass(frozen=True)
class Pass:
    """One reading of the table: each of the first `leading` packs against itself and all after it."""

    packs: tuple[Pack, ...]
    leading: int


def plan_passes(sizes: Sequence[int], records: int) -> list[Pass]:
    """Pack columns with these numbers of levels, and share the packs among as few passes as fit."""
    counted = min(records, _shard_rows(len(sizes)))
    most = min(_PACK_CODES, np.sqrt(counted))  # a joint table with more cells than records would not pay
    packs: list[Pack] = []
    for index, size in enumerate(sizes):
        if packs and packs[-1].codes * size <= most:
            packs[-1] = Pack(packs[-1].first, (*packs[-1].sizes, size))
        else:
            packs.append(Pack(index, (size,)))
    passes = []
    while packs:
        widths = np.array([sum(pack.sizes) for pack in packs])
        cells = np.cumsum(widths * np.cumsum(widths[::-1])[::-1])
        leading = max(1, int(np.searchsorted(cells, PASS_CELLS, side="right")))
        passes.append(Pass(tuple(packs), leading))
        packs = packs[leading:]
    return passes


def count_pairs(
    table: Table, levels: Mapping[str, Levels], one_pass: Pass, executor: Executor, advance: Advance
) -> list[Ints]:
    """Count one pass's tables over the whole table."""
    read = dict(list(levels.items())[one_pass.packs[0].first :])
    totals: list[Ints] = []

    def add(shard: Shard, strips: list[Ints]) -> None:
        totals[:] = totals or [np.zeros(strip.shape, np.int64) for strip in strips]
        for total, strip in zip(totals, strips, strict=True):
            np.add(total, strip, out=total)
        advance(len(shard))

    shards = table.blocks(size=_shard_rows(len(read)))
    table.each(functools.partial(count_shard, one_pass, read), shards, read, add, executor)
    return totals


def _shard_rows(columns: int) -> int:
    return min(SHARD_ROWS, max(_FEWEST_SHARD_ROWS, _SHARD_CELLS // columns))


def _packed(packs: Sequence[Pack], levels: Mapping[str, Levels], records: Records) -> Array:
    """Join each pack's columns in one byte. The result is of (pack, record)."""
    columns = iter(levels.items())
    codes = np.zeros((len(packs), len(records)), np.uint8)
    for joint, pack in zip(codes, packs, strict=True):
        for place, (name, own) in enumerate(islice(columns, len(pack.sizes))):
            if place:
                joint *= np.uint8(len(own))  # noqa: PLW2901
            joint += own.codes(records[name]).astype(np.uint8)  # noqa: PLW2901
    return codes


def count_shard(one_pass: Pass, levels: Mapping[str, Levels], records: Records) -> list[Ints]:
    """Count, for each leading pack, a strip of tables: its levels by its own and all later packs'."""
    codes = _packed(one_pass.packs, levels, records)
    strips: list[Ints] = []
    keys = np.empty(codes.shape[1], np.intp)
    for index, left in enumerate(one_pass.packs[: one_pass.leading]):
        low = codes[index].astype(np.uint16)
        tables = []
        for right, high in zip(one_pass.packs[index:], codes[index:], strict=True):
            # Without `dtype`, NumPy 1 multiplies bytes by a small scalar in bytes, and overflows.
            np.add(np.multiply(high, left.codes, dtype=np.uint16), low, out=keys)
            joint: Array = np.bincount(keys, minlength=right.codes * left.codes).reshape(right.codes, -1)
            if len(left.sizes) > 1:
                joint = joint @ left.indicator
            tables.append(joint.T @ right.indicator if len(right.sizes) > 1 else joint.T)
        strips.append(np.hstack(tables).astype(np.int32))
    return strips


def rows_of(one_pass: Pass, strips: Sequence[Ints]) -> Iterator[tuple[int, Ints, list[int]]]:
    """Yield each leading column's index, its tables with the later columns, and their widths."""
    for index, (pack, strip) in enumerate(zip(one_pass.packs, strips, strict=False)):
        sizes = [size for later in one_pass.packs[index:] for size in later.sizes]
        for place, stop in enumerate(np.cumsum(pack.sizes)):
            if widths := sizes[place + 1 :]:
                yield pack.first + place, strip[stop - sizes[place] : stop, stop:], widths


@dataclass(frozen=True)
class Associations:
    """Symmetric matrices of (column, column), one for each of `MEASURES`. The diagonals mean nothing.

    `uncertainty` is twice the mutual information over the sum of the entropies. `strength` is Cramer's V with
    Bergsma's correction, which takes out what chance alone gives.
    """

    names: tuple[str, ...]
    measures: Array

    @classmethod
    def blank(cls, names: Sequence[str]) -> "Associations":
        return cls(tuple(names), np.zeros((len(names), len(names)), MEASURES))

    def enter(self, column: int, first: int, measures: Array) -> None:
        """Set the measures between one column and the columns from `first` on."""
        others = slice(first, first + len(measures))
        self.measures[column, others] = self.measures[others, column] = measures


def measure(tables: Ints, sizes: Sequence[int]) -> Array:
    """Compute the `MEASURES` of tables that lie side by side, each `sizes` columns wide."""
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
    """Compute the `MEASURES` of two coded columns that are in memory."""
    ranks = np.cumsum(np.bincount(first) > 0) - 1
    width = int(second.max()) + 1
    table = np.bincount(ranks[first] * width + second, minlength=(ranks[-1] + 1) * width)
    return measure(table.reshape(-1, width), [width])


def _ratio(above: Array, below: Array) -> Floats:
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)
