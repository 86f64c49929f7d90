"""A column cut into a few named levels, for counting: subgroups, slices and contingency tables."""

from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints
from attrisk.data.column import MISSING, Column

MISSING_LEVEL = "(missing)"
OTHER_LEVEL = "(other)"

_FEW_EDGES = 16  # comparing with each of these is faster than a binary search


@dataclass(frozen=True)
class Levels:
    """Maps a column's values to 0..len(names) - 1. Missing is a level of its own, the last."""

    names: tuple[str, ...]
    lookup: Ints | None = None
    """For a coded column, each code's level, with the missing value's at the end."""
    edges: Floats | None = None
    """For a numeric column, where each level but the first starts."""

    def __len__(self) -> int:
        return len(self.names)

    def codes(self, encoded: Array) -> Ints:
        if self.lookup is not None:
            return self.lookup[encoded]
        assert self.edges is not None
        if len(self.edges) > _FEW_EDGES:
            codes = np.searchsorted(self.edges, encoded, side="right")
        else:
            passed = np.zeros(len(encoded), np.uint8)
            for edge in self.edges:
                passed += encoded >= edge
            codes = passed.astype(np.intp)
        codes[np.isnan(encoded)] = len(self) - 1
        return codes


def levels_of(column: Column, sample: Array, *, bins: int = 5, most: int = 50, few: int = 0) -> Levels:
    """Cut a column into levels.

    Text keeps its `most` commonest values. Numbers are cut at quantiles unless they have few values: twice
    `bins`, or `few` if that is more.
    """
    if column.is_coded:
        return _commonest(column, column.tidy(sample), most)
    numbers = sample[~np.isnan(sample)]
    values, counts = np.unique(numbers, return_counts=True)
    if 0 < len(values) <= min(most, max(few, 2 * bins)):
        return _with_missing(column, [column.text(value) for value in values], values[1:])
    return cut_at(column, quantile_edges(values, counts, bins))


def cut_at(column: Column, edges: Floats) -> Levels:
    """Make levels that start at each edge: below the first, between neighbours, and from the last up."""
    texts = [column.text(edge) for edge in edges]
    if not texts:
        return _with_missing(column, ["any"], edges)
    between = [f"{low} to <{high}" for low, high in pairwise(texts)]
    return _with_missing(column, [f"<{texts[0]}", *between, f">={texts[-1]}"], edges)


def quantile_edges(values: Floats, counts: Ints, bins: int) -> Floats:
    """Find the edges of about `bins` equally filled levels. A dominant value, such as 0, gets its own."""
    if len(values) < 2:
        return np.empty(0)
    starts: list[int] = []
    rest = counts.astype(float)
    top = int(counts.argmax())
    if counts[top] >= 2 * counts.sum() / bins or 2 * counts[top] >= counts.sum():
        starts = [top, top + 1]
        rest[top] = 0
        bins = max(2, round(bins * rest.sum() / counts.sum()))
    middles = (np.cumsum(rest) - rest / 2) / rest.sum()
    starts.extend(np.searchsorted(middles, np.arange(1, bins) / bins))
    inside = np.unique([start for start in starts if 0 < start < len(values)]).astype(int)
    return np.array(
        [_edge(values[start - 1], values[start], counts[start]) for start in inside.tolist() or [1]]
    )


def _edge(below: float, value: float, holders: int) -> float:
    """Choose an edge. It is printed, so a rare value gives way to the roundest number above the one below."""
    if holders >= limits.SMALLEST_GROUP or not np.isfinite(value):
        return value
    exact = Decimal(repr(float(value)))
    places = range(exact.adjusted() + 1, exact.adjusted() - 17, -1)
    floors = (float(exact.quantize(Decimal(1).scaleb(place), ROUND_FLOOR)) for place in places)
    return next((floor for floor in floors if floor > below), value)


def _with_missing(column: Column, names: list[str], edges: Floats) -> Levels:
    return Levels((*names, MISSING_LEVEL) if column.has_missing else tuple(names), edges=edges)


def _commonest(column: Column, sample: Array, most: int) -> Levels:
    kept = np.arange(len(column.values))
    if len(kept) > most:
        counts = np.bincount(sample[sample >= 0], minlength=len(kept))
        kept = np.sort(np.argsort(-counts, kind="stable")[: most - 1])
    names = [column.values[code] for code in kept]
    lookup = np.full(len(column.values) + 1, len(kept))
    lookup[kept] = np.arange(len(kept))
    if len(kept) < len(column.values):
        names.append(OTHER_LEVEL)
    if column.has_missing:
        names.append(MISSING_LEVEL)
    lookup[-1] = len(names) - 1
    lookup = lookup[[*range(len(column.values)), *column.variants, MISSING]]
    return Levels(tuple(names), lookup=lookup)
