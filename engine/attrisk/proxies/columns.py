"""Which columns can be compared, and the levels that each is counted in."""

import re

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.data.levels import Levels, levels_of, quantile_edges
from attrisk.data.table import Column, Table

MOST_LEVELS = 255  # with the missing one, a level fits in a byte

_FEWEST_OTHERS = 5  # a column is constant when fewer records than this differ from the rest
_FEWEST_TO_IDENTIFY = 20  # in fewer records than this, any column's values may all differ
_TEXTS_READ = 200
_FINE_BINS = 256
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[ T]\d\d:)")
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number|ssn|phone|index))$|[a-z](Id|ID)$")


def screen(table: Table, column: Column, sample: Array, bins: int) -> Levels | str:
    """The column's levels, or why it cannot be compared."""
    if _others(np.unique(sample, return_counts=True)[1]) < _FEWEST_OTHERS:
        # A sample can miss a rare value, so only the whole column can be called constant.
        held, counts = table.distinct(column.name)
        if not column.present(held).any():
            return "empty"
        if _others(counts) < min(_FEWEST_OTHERS, max(1, counts.sum() // 10)):
            return "constant"
        sample = np.concatenate([sample, held])
    present = sample[column.present(sample)]
    if not column.is_coded:
        if column.kind == "integer" and _numbers_identify(table, column, present):
            return "identifier-like"
    elif _holds_dates(column):
        return _periods(column, present, bins)
    elif len(present) >= _FEWEST_TO_IDENTIFY:
        distinct = len(column.values) / (sum(table.sizes.values()) * len(present) / len(sample))
        words = np.mean([len(column.values[code].split()) for code in present[:_TEXTS_READ]])
        if (distinct > 0.5 and words >= 3) or (distinct > 0.2 and words >= 6):
            return "free-text"
        if distinct > 0.5:
            return "identifier-like"
    return levels_of(column, sample, bins=bins, most=MOST_LEVELS)


def fine_codes(column: Column, sample: Array) -> Ints:
    """As many levels as the sample can fill: one for each value where values repeat, else narrow bins."""
    if column.is_coded and not _holds_dates(column):
        return sample.astype(np.intp) + 1
    present = column.present(sample)
    values, places, counts = np.unique(sample[present], return_inverse=True, return_counts=True)
    if len(values) > max(2, len(places) / 4):
        edges = quantile_edges(values, counts, int(np.clip(len(places) // 10, 2, _FINE_BINS)))
        places = np.searchsorted(edges, values, side="right")[places]
    codes = np.zeros(len(sample), np.intp)
    codes[present] = places + 1
    return codes


def _others(counts: Ints) -> int:
    return int(counts.sum() - counts.max())


def _numbers_identify(table: Table, column: Column, present: Floats) -> bool:
    """Whole numbers that all differ may be amounts, so they must also count rows or look like keys."""
    if len(present) < _FEWEST_TO_IDENTIFY or len(np.unique(present)) < 0.99 * len(present):
        return False
    low, middle, high = np.quantile(present, [0, 0.5, 1])
    counts_rows = high - low < 3 * sum(table.sizes.values())
    fixed_width = low >= 1e6 and len(column.text(low)) == len(column.text(high)) and high > 3 * low
    evenly_spread = abs((middle - low) / (high - low) - 0.5) < 0.15
    return bool((evenly_spread and (counts_rows or fixed_width)) or _IDENTIFIER_NAME.search(column.name))


def _holds_dates(column: Column) -> bool:
    some = column.values[:: max(1, len(column.values) // _TEXTS_READ)]
    return len(column.values) > 10 and all(map(_ISO_DATE.match, some))


def _periods(column: Column, present: Array, bins: int) -> Levels:
    """ISO dates sort as text, so their codes can be cut like numbers: a birth date stands in for age."""
    edges = quantile_edges(*np.unique(present, return_counts=True), bins)
    lookup = np.append(np.searchsorted(edges, np.arange(len(column.values)), side="right"), len(edges) + 1)
    return Levels(tuple(map(str, range(len(edges) + 2))), lookup=lookup)
