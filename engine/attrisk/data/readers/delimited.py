"""CSV, TSV and their kin.

Arrow parses the file. It can neither mend a row nor name its line, so from the first irregular chunk on,
Python's `csv` reads the rows.
"""

import contextlib
import csv
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.data.cells import Cells, holds
from attrisk.data.numerals import Notation, find_notation
from attrisk.data.readers import text
from attrisk.data.readers.layout import SAMPLE_ROWS, Layout, Row, find_layout, only_records
from attrisk.data.readers.part import Part, chunk_rows
from attrisk.spec.sections import ReadOptions

_SEPARATORS = "\t;|,"  # of two that fit equally well the earlier wins, as commas also stand in numbers
_DECLARATION = re.compile(r'"?sep=([ -~\t])"?\s*')
_ESCAPE = re.compile(r'\\(["\\])')
_QUOTED = re.compile(r'"[^"]*"')


class _Irregular(Exception):
    """Arrow misreads some row."""


@dataclass(frozen=True)
class Dialect:
    """How a file writes its cells."""

    name: str
    separator: str
    has_escapes: bool = False
    """Whether a backslash escapes a quote, and itself. Before anything else it is a character."""

    def rows(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        """Parse lines into rows. Blank lines give none."""
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * text.LINE_CHARACTERS))
        taken: list[str] = []

        def noted() -> Iterator[str]:
            for line in lines:
                taken.append(_ESCAPE.sub(_unescaped, line) if self.has_escapes else line)
                yield taken[-1]

        source = noted()
        try:
            # A quote opens a cell even after a space. Other cells get their spaces back.
            for cells in self._parse(source, skipinitialspace=self.separator != " "):
                whole = "".join(taken)
                if len(taken) > 1 or whole.count('"') % 2 or '\\"' in whole:
                    self._check_quotes(taken, first_line)
                is_padded = whole.startswith(" ") or f"{self.separator} " in whole
                if cells or is_padded:
                    as_written = next(self._parse(taken)) if is_padded else cells
                    is_spaced = any(
                        cell.lstrip(" ").startswith('"') for cell in as_written if cell[:1] == " "
                    )
                    yield Row(first_line, cells if is_spaced else as_written)
                first_line += len(taken)
                taken.clear()
        except csv.Error:
            raise self._open_quote(first_line) from None

    def _parse(
        self, lines: Iterable[str], *, skipinitialspace: bool = False, strict: bool = False
    ) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=skipinitialspace,
            strict=strict,
        )

    def _check_quotes(self, lines: Sequence[str], line: int) -> None:
        """Refuse a row whose quotes do not pair up. Two stray ones would swallow the records between."""
        try:
            next(self._parse(lines, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if '\\"' in lines[0] and not self.has_escapes:
                raise _Escaped(
                    f"{self.name}, line {line}: a quote is escaped with a backslash, as Spark writes it. "
                    "Set data.escape to backslash."
                ) from None
            if len(lines) > 1 or "end of data" in str(error):
                raise

    def _open_quote(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line}: a quote opens a cell and none closes it. "
            'Close it, and write a quote inside a quoted cell as "".'
        )


class _Escaped(InputError):
    """The file escapes its quotes, and the dialect does not."""


@dataclass
class DelimitedFile(Part):
    file: Location
    options: ReadOptions
    dialect: Dialect
    layout: Layout
    notation: Notation

    @cached_property
    def encoding(self) -> str:
        return self.options.encoding or text.note_encoding(self.file, self.notes)

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        for batch in only_records(self.name, self._batches(), self.layout, self.notes):
            yield [Cells(batch.column(self.layout.places[name]), self.notation) for name in names]

    def _batches(self) -> Iterator[pa.RecordBatch]:
        done, are_quotes_checked = 0, False
        try:
            if self.dialect.has_escapes:  # Arrow would drop every backslash
                raise _Irregular
            for batch in self.file.resumed(self._parsed_by_arrow):
                odd = [column for column in batch.columns if holds(column, '\0\x1a"\n\r')]
                if any(holds(column, "\0\x1a") or pc.starts_with(column, ' "').true_count for column in odd):
                    raise _Irregular
                if not are_quotes_checked and any(holds(column, "\n\r\\") for column in odd):
                    are_quotes_checked = all(self._rows())
                done += len(batch)
                yield batch
        except (pa.ArrowInvalid, UnicodeError, _Irregular):
            rest = map(self._fitted, islice(self._rows(), done, None))
            while rows := list(islice(rest, chunk_rows(self.layout.width))):
                yield pa.record_batch([pa.array(cells) for cells in zip(*rows, strict=True)], self._places)

    @property
    def _places(self) -> list[str]:
        return [str(place) for place in range(self.layout.width)]

    def arrow_options(self, encoding: str, block_bytes: int) -> tuple[Any, Any, Any]:
        """Give Arrow's options for reading, parsing and converting, with which every cell stays text."""
        reading = pyarrow.csv.ReadOptions(
            column_names=self._places,
            skip_rows=self.layout.first_line - 1,
            encoding=encoding,
            block_size=block_bytes,
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.separator,
            newlines_in_values=True,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._places, pa.string()))
        return reading, parsing, as_text

    def _parsed_by_arrow(self) -> Iterator[pa.RecordBatch]:
        options = self.arrow_options(self.encoding, text.BLOCK_BYTES * (2 + self.layout.width // 256) // 4)
        with pyarrow.csv.open_csv(text.open_bytes(self.file, plainly=True), *options) as reader:
            waiting: list[pa.RecordBatch] = []
            for batch in chain(reader, [None]):
                if waiting and (batch is None or sum(map(len, waiting)) >= chunk_rows(self.layout.width)):
                    yield from pa.Table.from_batches(waiting).combine_chunks().to_batches()
                    waiting = []
                waiting += [] if batch is None else [batch]

    def _rows(self) -> Iterator[Row]:
        first = self.layout.first_line
        return self.dialect.rows(islice(text.read_lines(self.file, self.encoding), first - 1, None), first)

    def _fitted(self, row: Row) -> Sequence[str]:
        """Give a row the table's width. Spare separators may end it; any other misfit shifts values."""
        count, width = len(row.cells), self.layout.width
        if count == width:
            return row.cells
        if not "".join(row.cells[width:]).strip() and (
            count > max(self.layout.places.values()) or not row.filled
        ):
            return [*row.cells, *[""] * width][:width]
        expected = "data.columns names" if self.options.columns else "the header has"
        raise InputError(
            f"{self.name}, line {row.line}: {count} cell{'s' * (count != 1)}, but {expected} {width}. "
            "Mend or remove the line, or check data.separator and data.skip_rows."
            + " If the header leaves out row names, name all in data.columns."
            * (count == width + 1)
        )


def _unescaped(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else escape[1]


def open_delimited(file: Location, options: ReadOptions) -> Part:
    """Open a file, and find its dialect and layout from its first rows."""
    encoding, skipped = options.encoding or text.detect_encoding(file, 1), options.skip_rows or 0

    def lines() -> contextlib.closing[Generator[str, None, None]]:
        return contextlib.closing(text.read_lines(file, encoding))

    with lines() as read:
        head = list(islice(read, skipped, skipped + SAMPLE_ROWS))
    declared = _DECLARATION.fullmatch(head[0]) if head else None
    skipped += bool(declared)
    separator = options.separator or (declared[1] if declared else _sniff_separator(file.name, head))

    def sample(dialect: Dialect) -> list[Row]:
        with lines() as read:
            return list(islice(dialect.rows(islice(read, skipped, None), skipped + 1), SAMPLE_ROWS))

    dialect = Dialect(file.name, separator, bool(options.escape))
    try:
        rows = sample(dialect)
    except _Escaped:
        rows = sample(dialect := replace(dialect, has_escapes=True))
    notes: list[str] = []
    layout = find_layout(
        file.name, rows, options, notes, starts_quoted=bool(head) and head[-1].startswith('"')
    )
    records = (row.cells for row in rows if row.line >= layout.first_line)
    notation = find_notation(records, options.decimal, separator)
    return DelimitedFile(
        file.name, tuple(layout.places), file, options, dialect, layout, notation, notes=notes
    )


def _sniff_separator(name: str, head: Sequence[str]) -> str:
    """Choose among the separators that most lines have outside quotes."""
    unquoted = _QUOTED.sub("x", "".join(head))
    lines = [line for line in unquoted.splitlines() if line.strip()]
    usual = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in lines) >= max(len(lines), 1)]
    if len(usual) < 2:
        return usual[0] if usual else ","
    # The sniffer wants nine in ten lines alike, which the titles of a short file would spoil.
    marks = [re.sub(f"[^{_SEPARATORS}]", "", line) for line in [*lines, *lines[len(lines) // 2 :] * 40]]
    sniffer = csv.Sniffer()
    sniffer.preferred = usual
    try:
        return sniffer.sniff("\n".join(marks[: 2 * SAMPLE_ROWS]), "".join(usual)).delimiter
    except csv.Error:  # as when some rows end in spare separators
        if len(everywhere := [mark for mark in usual if all(mark in line for line in lines)]) == 1:
            return everywhere[0]
        raise InputError(f"{name}: no separator gives its rows one width. Set data.separator.") from None
