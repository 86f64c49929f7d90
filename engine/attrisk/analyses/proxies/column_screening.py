"""Screen the columns: which can be compared, the levels that each is counted in, and what those hide."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from attrisk.analyses.proxies.association import Associations, measure_codes
from attrisk.analyses.proxies.filter_rankings import STRONG, above_noise
from attrisk.core.arrays import Array, Floats, Ints
from attrisk.data.column import MISSING, Column
from attrisk.data.levels import Levels, levels_of, quantile_edges
from attrisk.data.sampling import Sample
from attrisk.data.table import Table

_SAMPLE_RECORDS = 100_000
_MUCH_STRONGER = 2

MOST_LEVELS = 255  # with the missing one, a level fits in a byte

_FEWEST_OTHERS = 5  # a column is constant when fewer records than this differ from the rest
_FEWEST_TO_IDENTIFY = 20  # in fewer records than this, any column's values may all differ
_TEXTS_READ = 200
_FINE_BINS = 256
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[ T]\d\d:)")
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|key|no|nr|number|ssn|phone|index))$|[a-z](Id|ID)$")


@dataclass
class Survey:
    """The columns, in the table's order, as the search will see them."""

    levels: dict[str, Levels] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    sample: dict[str, Array] = field(default_factory=dict)
    """Each compared column's levels in the sample, as bytes."""
    fine: dict[tuple[str, str], Array] = field(default_factory=dict)
    """The measures of (column, private column) before the column's values were put into levels."""

    def sharpen(self, associations: Associations) -> list[str]:
        """Enter the fine measures where levels hid most of an association, and say where.

        A postcode has more values than there are levels, and cutting it as a number means nothing.
        """
        notes, place = [], {name: index for index, name in enumerate(associations.names)}
        for (name, private), fine in self.fine.items():
            strength = fine["strength"][0]
            coarse = associations.measures["strength"][place[name], place[private]]
            was_hidden = strength >= _MUCH_STRONGER * coarse or strength >= STRONG > coarse
            if was_hidden and above_noise(fine, len(place))[0]:
                associations.enter(place[name], place[private], fine)
                notes.append(
                    f"{name!r} was compared with {private!r} in finer detail: its {len(self.levels[name])} "
                    f"levels give a strength of {coarse:.2f}, and its values {strength:.2f}."
                )
        return notes


def survey(
    table: Table,
    private: Collection[str],
    excluded: Collection[str],
    *,
    bins: int,
    seed: int,
    advance: Callable[[int], None],
) -> Survey:
    """Look at a sample of each column, and decide its levels or why it is left out."""
    sample, found = Sample.of(table, table.sizes, _SAMPLE_RECORDS, seed), Survey()
    for name, encoded in sample.columns(sorted(table.columns, key=lambda name: name not in private)):
        advance(1)
        if name in excluded:
            found.left_out[name] = "excluded"
            continue
        column, values = table.columns[name], table.columns[name].tidy(encoded)
        levels = screen(table, column, values, bins)
        if isinstance(levels, str):
            found.left_out[name] = levels
            continue
        found.levels[name], found.sample[name] = levels, levels.codes(values).astype(np.uint8)
        if name in private:
            continue
        fine = fine_codes(column, values)
        if np.count_nonzero(np.bincount(fine)) > len(levels):
            for other in filter(found.sample.__contains__, private):
                found.fine[name, other] = measure_codes(fine, found.sample[other])
    found.levels = {name: found.levels[name] for name in table.columns if name in found.levels}
    found.left_out |= table.left_out
    return found


def screen(table: Table, column: Column, sample: Array, bins: int) -> Levels | str:
    """Cut a column into levels, or say why it cannot be compared."""
    if column.kind == "identifier":
        return "identifier-like"
    if _others(np.unique(sample, return_counts=True)[1]) < _FEWEST_OTHERS:
        # A sample can miss a rare value, so only the whole column can be called constant.
        values, counts = table.distinct(column.name)
        if not column.present(values).any():
            return "empty"
        if _others(counts) < min(_FEWEST_OTHERS, max(1, counts.sum() // 10)):
            return "constant"
        sample = np.concatenate([sample, column.tidy(values)])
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
    """Cut a column finely: a level for each value if values repeat, or else narrow bins."""
    sample = column.tidy(sample)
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
    """Tell whether a column of whole numbers is an identifier.

    Whole numbers that all differ may be amounts, so they must also count rows or look like keys.
    """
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
    """Cut a column of dates into periods.

    ISO dates sort as text, so their codes can be cut like numbers: a birth date stands in for age.
    """
    edges = quantile_edges(*np.unique(present, return_counts=True), bins)
    lookup = np.append(np.searchsorted(edges, np.arange(len(column.values)), side="right"), len(edges) + 1)
    return Levels(
        tuple(map(str, range(len(edges) + 2))),
        lookup=lookup[column.tidy(np.array([*range(column.codes), MISSING]))],
    )
