"""Where the table lies among a text file's or a sheet's rows: its title and header, and rows of no record."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from attrisk.core.errors import InputError
from attrisk.data.column import fold
from attrisk.data.readers.part import check_width
from attrisk.spec.sections import ReadOptions

SAMPLE_ROWS = 200
TALLEST_HEADER = 5

_NUMERAL = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")
_NOTHING = frozenset({"", "?", "na", "n/a", "nan", "null", "-"})
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|totaal|totale", re.I)


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> int:
        return len(list(filter(str.strip, self.cells)))


@dataclass(frozen=True)
class Layout:
    places: dict[str, int]
    """Each column's name, and its place in a row."""
    width: int
    header: Sequence[str]
    """The cells of the header's first row; none when there is no header."""
    first_line: int
    """Where the records start; 0 when there are none."""


def find_layout(
    name: str, sample: Iterable[Row], options: ReadOptions, notes: list[str], *, starts_quoted: bool = False
) -> Layout:
    """Read the layout off the first rows. In doubt ask, since a wrong header shifts or loses records."""
    rows = [row for row in sample if row.filled and row.line > (options.skip_rows or 0)]
    if rows and options.skip_rows is None and (titles := _count_titles(rows, options)):
        notes.append(f"{name}: what stands above line {rows[titles].line} is a title (data.skip_rows).")
        rows = rows[titles:]
    check_width(name, len(rows[0].cells) if rows else 0)
    if starts_quoted and _lacks_row_name(rows, options):  # R quotes them
        notes.append(
            f"{name}: the first cell of each record was read as its row name, which the header lacks."
        )
        rows[0] = Row(rows[0].line, ["", *rows[0].cells])
    height = _header_height(name, rows, options) if rows else 0
    if height >= len(rows):
        return Layout({}, len(rows[0].cells) if rows else 0, (), 0)
    header, records = rows[0].cells if height else (), rows[height:]
    if options.skip_rows and not header:
        # The setting holds for every file, though a comment may head only one of them.
        notes.append(f"{name}: records were read from line {records[0].line} on (data.skip_rows).")
    if options.columns:
        if len(set(options.columns)) < len(options.columns):
            raise InputError("data.columns holds a name twice. Give each column its own.")
        places = {column: place for place, column in enumerate(options.columns)}
        return Layout(places, len(places), header, records[0].line)
    if not header:
        raise InputError(f"{name} has no header, as data.header_rows is 0. Name its columns in data.columns.")
    return Layout(_named(name, header, records, notes), len(header), header, records[0].line)


def _lacks_row_name(rows: Sequence[Row], options: ReadOptions) -> bool:
    """Tell whether each record starts with a name of its own that the header leaves out, as R writes it."""
    if options.columns or len(rows) < 3 or any(len(row.cells) != len(rows[0].cells) + 1 for row in rows[1:]):
        return False
    names = {row.cells[0] for row in rows[1:]}
    return len(names) == len(rows) - 1 and any(row.cells[-1].strip() for row in rows[1:])


def _count_titles(rows: Sequence[Row], options: ReadOptions) -> int:
    """Count the rows far narrower than the table. With no header, a sparse one of full width is a record."""
    if options.columns and not options.header_rows:
        width = len(options.columns)
        is_title = [2 * len(row.cells) <= width or _is_comment(row, width) for row in rows]
    else:
        counts = sorted(row.filled for row in rows)
        width = counts[len(counts) * 3 // 4]
        is_title = [2 * row.filled <= width or _is_comment(row, width) for row in rows]
    return is_title.index(False) if False in is_title else 0


def _is_comment(row: Row, width: int) -> bool:
    return row.cells[0].startswith("#") and len(row.cells) < width


def _header_height(name: str, rows: Sequence[Row], options: ReadOptions) -> int:
    if options.header_rows is not None:
        return options.header_rows
    first = rows[0]
    if options.columns:
        if _spells(first, options.columns):
            return 1
        if _stands_out(first, rows[1:]):
            raise InputError(
                f"{name}, line {first.line} looks like a header, though data.columns names the columns. "
                "Set data.header_rows to 1 to skip it, or to 0 if it is a record."
            )
        return 0
    fits = list(_fits(first, rows[1:]))
    is_numbered = [cell.strip() for cell in first.cells] == [str(n) for n in range(len(first.cells))]
    if sum(fits) > 3 * fits.count(False) and not is_numbered and not _names_numbered_columns(first, fits):
        raise InputError(
            f"{name}, line {first.line} looks like a record, not a header. "
            "Name the columns in data.columns, or set data.header_rows to 1 if it is the header."
        )
    for height in range(min(TALLEST_HEADER, len(rows)), 1, -1):
        if all(_stands_out(row, rows[height:]) for row in rows[1:height]):
            raise InputError(
                f"{name}, line {rows[1].line} looks like a second header row. Set data.header_rows to "
                f"{height} to skip all of the header, or to 1 if it is a record."
            )
    return 1


def any_like_header(rows: Iterable[Row], records: Sequence[Row], options: ReadOptions) -> bool:
    """Tell whether any of these rows, each the first record of a file, may be a header's row instead."""
    if options.header_rows is not None:
        return False
    likeness = functools.cache(functools.partial(_likeness_at, records))
    return any(
        _spells(row, options.columns or ()) or _all_misfit(row, _fits_by(row, likeness)) for row in rows
    )


def _spells(row: Row, columns: Sequence[str]) -> bool:
    return len(row.cells) == len(columns) and all(map(operator.eq, map(fold, row.cells), map(fold, columns)))


def _names_numbered_columns(row: Row, fits: Sequence[bool]) -> bool:
    """Tell whether the row is like `0,1,2,label` or `name,2023,2024`: a name, and numbers that rise."""
    numbers = [int(cell) for cell in row.cells if cell.strip().isdecimal() and len(cell) < 20]
    return not all(fits) and len(numbers) >= sum(fits) and numbers == sorted(set(numbers))


def _stands_out(row: Row, others: Sequence[Row]) -> bool:
    """Tell whether the row is unlike the others in every column that can tell, and enough can."""
    return _all_misfit(row, _fits(row, others))


def _all_misfit(row: Row, verdicts: Iterable[bool]) -> bool:
    misfits = 0
    for fits in verdicts:
        if fits:
            return False
        misfits += 1
    return misfits >= 2 and 2 * misfits >= row.filled


def _fits(row: Row, others: Sequence[Row]) -> Iterator[bool]:
    """Tell, for each column that is regular enough, whether the row's cell is like the others."""
    others = [other for other in others if other.cells != row.cells]  # A header may come again.
    return _fits_by(row, functools.partial(_likeness_at, others))


def _fits_by(row: Row, likeness: Callable[[int], Callable[[str], bool] | None]) -> Iterator[bool]:
    for place, cell in enumerate(row.cells):
        if (text := cell.strip().casefold()) not in _NOTHING and (is_like := likeness(place)):
            yield is_like(text)


def _likeness_at(rows: Sequence[Row], place: int) -> Callable[[str], bool] | None:
    """Make a test of whether a text is like the rows' cells in one column, if those are regular enough."""
    column = Counter([row.cells[place] for row in rows if place < len(row.cells)])
    folded = [(value.strip().casefold(), count) for value, count in column.items()]
    values = [(value, count) for value, count in folded if value not in _NOTHING]
    distinct, count = {value for value, _ in values}, sum(count for _, count in values)
    if count >= 3 and all(map(_NUMERAL.fullmatch, distinct)):
        return lambda text: bool(_NUMERAL.fullmatch(text))
    return distinct.__contains__ if count >= max(20, 5 * len(distinct)) else None


def _named(name: str, header: Sequence[str], records: Sequence[Row], notes: list[str]) -> dict[str, int]:
    """Name the columns. Blank and repeated names become what pandas makes of them, as the model saw them."""
    places: dict[str, int] = {}
    written = {cell.strip() for cell in header}
    for place, cell in enumerate(header):
        if not cell.strip() and not any("".join(row.cells[place : place + 1]).strip() for row in records):
            continue
        column = first = cell.strip() or f"Unnamed: {place}"
        copies = 0
        while column in places or (copies and column in written):
            copies += 1
            column = f"{first}.{copies}"
        if copies:
            notes.append(f"{name} has the column {first!r} more than once; a later one is named {column!r}.")
        places[column] = place
    return places


def only_records(
    name: str, batches: Iterable[pa.RecordBatch], layout: Layout, notes: list[str]
) -> Iterator[pa.RecordBatch]:
    """Leave the fillers out, and count them in `notes`."""
    fillers = _fillers(layout)
    skipped: Counter[str] = Counter()
    last = None
    for whole in batches:
        batch = whole
        for kind, cells in fillers.items():
            if (found := _rows_equal_to(cells, batch)) is not None:
                skipped[kind] += found.true_count
                batch = batch.filter(pc.invert(found))
        if len(batch):
            if last is not None:
                yield last
            last = batch
    if last is not None:
        if _ends_in_total(last):
            skipped["total"], last = 1, last[:-1]
        yield last
    notes.extend(
        f"{name}: {kind} rows are not records; {count:,} left out." for kind, count in skipped.items()
    )


def has_fillers(batch: pa.RecordBatch, layout: Layout, sizes: Sequence[int]) -> bool:
    """Tell whether any row is a filler, in the rows of several files with these `sizes`, none of them 0."""
    if any(_rows_equal_to(cells, batch) is not None for cells in _fillers(layout).values()):
        return True
    ends = accumulate(sizes)
    return any(_ends_in_total(batch.slice(end - size, size)) for end, size in zip(ends, sizes, strict=True))


def _fillers(layout: Layout) -> dict[str, list[str]]:
    fillers = {"empty": [""] * layout.width}
    if len(layout.header) == layout.width > 1:
        fillers["repeated header"] = [cell.strip() for cell in layout.header]
    return fillers


def _rows_equal_to(cells: Sequence[str], batch: pa.RecordBatch) -> pa.Array | None:
    found = None
    for place, cell in enumerate(cells):
        texts = pc.utf8_trim(batch.column(place).cast(pa.string()).fill_null(""), " \t\xa0\ufeff")
        found = pc.equal(texts, cell) if found is None else pc.and_(found, pc.equal(texts, cell))
        if not found.true_count:
            return None
    return found


def _ends_in_total(batch: pa.RecordBatch) -> bool:
    """Tell whether the last row has blanks, a word such as Total that its column lacks, and else numbers."""
    cells = [column[-1].as_py() for column in batch.columns]
    words = [
        place for place, cell in enumerate(cells) if isinstance(cell, str) and any(map(str.isalpha, cell))
    ]
    if len(words) != 1 or not _TOTAL.fullmatch(word := cells[words[0]].strip()):
        return False
    is_new = not pc.match_substring(batch.column(words[0])[:-1], word).true_count
    return is_new and any(cell is None or not str(cell).strip() for cell in cells)
