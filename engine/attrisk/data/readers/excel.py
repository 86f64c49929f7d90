"""One sheet of a workbook: Excel's formats and OpenDocument."""

import datetime
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from attrisk.core.errors import InputError, listing
from attrisk.core.locations import Location
from attrisk.data.cells import Cells
from attrisk.data.numerals import Notation, find_notation, written
from attrisk.data.readers.layout import SAMPLE_ROWS, Layout, Row, find_layout, only_records
from attrisk.data.readers.part import Part, chunk_rows
from attrisk.spec.sections import ReadOptions


@dataclass
class Sheet(Part):
    rows: list[list[Any]]
    layout: Layout
    notation: Notation

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        for batch in only_records(self.name, self._batches(), self.layout, self.notes):
            yield [Cells(batch.column(self.layout.places[name]), self.notation) for name in names]

    def _batches(self) -> Iterator[pa.RecordBatch]:
        size = chunk_rows(self.layout.width)
        for start in range(0, len(self.rows), size):
            by_column = zip(*self.rows[start : start + size], strict=True)
            columns = [_as_arrow(cells, self.notation.marks[0]) for cells in by_column]
            yield pa.record_batch(columns, names=[str(place) for place in range(len(columns))])


def open_sheet(file: Location, options: ReadOptions) -> Part:
    notes: list[str] = []
    sheet = _chosen_sheet(file, options.sheet)
    rows = sheet.to_python(skip_empty_area=False)
    margin = sheet.start[1] if rows else 0
    first = rows[: SAMPLE_ROWS + (options.skip_rows or 0)]
    sample = [Row(line, [_text(cell, ".") for cell in cells[margin:]]) for line, cells in enumerate(first, 1)]
    layout = find_layout(file.name, sample, options, notes)
    if rows and (width := len(rows[0]) - margin) != layout.width:
        raise InputError(f"{file.name} has {width} columns, but data.columns names {layout.width}.")
    start = layout.first_line - 1 if layout.first_line else len(rows)
    if _fill_merged(rows, sheet.merged_cell_ranges or (), start):
        notes.append(f"{file.name}: a cell that is merged down several rows counts for each of them.")
    texts = ([cell for cell in cells if isinstance(cell, str)] for cells in first[start:])
    records = [cells[margin:] for cells in rows[start:]]
    notation = find_notation(texts, options.decimal)
    return Sheet(file.name, tuple(layout.places), records, layout, notation, notes=notes)


def _fill_merged(rows: list[list[Any]], merged: Iterable[Any], start: int) -> bool:
    """Copy each merged cell of the records down its rows, and tell whether there was any."""
    ranges = [(top, bottom, left) for (top, left), (bottom, _) in merged if start <= top < bottom]
    for top, bottom, left in ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return bool(ranges)


def _chosen_sheet(file: Location, name: str | None) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        if name is not None:
            for known in book.sheet_names:
                if known.strip().casefold() == name.strip().casefold():
                    return book.get_sheet_by_name(known)
            raise InputError(
                f"data.sheet: no sheet {name!r} in {file.name}. It has {listing(book.sheet_names)}."
            )
        shown = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
        sheets = [book.get_sheet_by_name(known) for known in shown or book.sheet_names]
    except CalamineError:
        raise InputError(
            f"Cannot read {file.name}: it is a damaged or password-protected workbook, or another archive. "
            "Save it as a plain .xlsx, or unpack it."
        ) from None
    tables = [sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1]
    if len(tables) > 1:
        names = listing(sheet.name for sheet in tables)
        raise InputError(
            f"{file.name} has tables on the sheets {names}. Choose one with --sheet, or data.sheet in a spec."
        )
    return tables[0] if tables else max(sheets, key=lambda sheet: sheet.height)


def _as_arrow(cells: Sequence[object], decimal: str) -> pa.Array:
    if all(type(cell) is float or cell == "" for cell in cells):
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array([_text(cell, decimal) for cell in cells], pa.string())


def _text(cell: object, decimal: str) -> str:
    return (
        str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime.datetime) else written(cell, decimal)
    )
