"""One sheet of a workbook: Excel's formats and OpenDocument."""

import datetime
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from attrisk.data.formats.fillers import only_records
from attrisk.data.formats.layout import SAMPLE_ROWS, Row, find_layout
from attrisk.data.formats.part import Part
from attrisk.data.numerals import find_notation, written
from attrisk.errors import InputError, listing
from attrisk.locations import Location
from attrisk.spec.sections import ReadOptions

_BATCH_CELLS = 1 << 18


def open_sheet(file: Location, options: ReadOptions) -> Part:
    notes: list[str] = []
    sheet = _chosen_sheet(file, options.sheet)
    first = list(islice(sheet.iter_rows(), SAMPLE_ROWS + (options.skip_rows or 0))) if sheet.height else []
    sample = [Row(line, [_text(cell, ".") for cell in cells]) for line, cells in enumerate(first, 1)]
    layout = find_layout(file.name, sample, options, notes)
    if (width := len(first[0])) != layout.width:
        raise InputError(f"{file.name} has {width} columns, but data.columns names {layout.width}.")
    start = layout.records[0].line - 1
    texts = ([cell for cell in cells if isinstance(cell, str)] for cells in first[start:])
    notation = find_notation(texts, options.decimal)

    def every_row() -> Iterator[pa.RecordBatch]:
        rows = islice(sheet.iter_rows(), start, None)
        while some := list(islice(rows, _BATCH_CELLS // width + 1)):
            columns = [_as_arrow(cells, notation.marks[0]) for cells in zip(*some, strict=True)]
            yield pa.record_batch(columns, names=[str(place) for place in range(width)])

    def batches(chosen: Sequence[str]) -> Iterator[list[pa.Array]]:
        for batch in only_records(file.name, every_row(), layout, notes):
            yield [batch.column(layout.places[name]) for name in chosen]

    return Part(file.name, tuple(layout.places), batches, notation=notation, notes=notes)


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
