"""CSV, TSV and their kin. Arrow parses each block; one that it refuses is read again row by row."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from attrisk import limits
from attrisk.data.formats.fillers import only_records
from attrisk.data.formats.layout import SAMPLE_ROWS, Layout, Row, find_layout
from attrisk.data.formats.lines import HEAD_CHARACTERS, LINE_CHARACTERS, Block, read_blocks
from attrisk.data.formats.part import Part
from attrisk.data.numerals import find_notation
from attrisk.errors import InputError
from attrisk.locations import Location
from attrisk.spec.sections import ReadOptions

_SEPARATORS = "\t;|,"  # Of two that fit equally well the earlier wins, as commas also stand in numbers.
_DECLARATION = re.compile(r'"?sep=([ -~\t])"?\n')


def open_delimited(file: Location, options: ReadOptions) -> Part:
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LINE_CHARACTERS))
    notes: list[str] = []
    head = _head(file, options)
    separator = options.separator or _find_separator(head, options)
    if declared := _DECLARATION.match(head.text):
        separator, head = options.separator or declared[1], Block(head.text[declared.end() :], 2)
    sample = list(islice(_rows(head, separator), SAMPLE_ROWS))
    layout = find_layout(file.name, sample, options, notes)
    notation = find_notation((row.cells for row in layout.records), options.decimal, separator)

    def batches(chosen: Sequence[str]) -> Iterator[list[pa.Array]]:
        blocks = _from_line(layout.records[0].line, read_blocks(file, options.encoding, notes))
        parser = _Parser(file.name, separator, layout, is_named=bool(options.columns))
        for batch in only_records(file.name, parser.batches(blocks), layout, notes):
            yield [batch.column(layout.places[name]) for name in chosen]

    return Part(file.name, tuple(layout.places), batches, notation=notation, notes=notes)


def _head(file: Location, options: ReadOptions) -> Block:
    """Enough of the file to tell its layout."""
    skipped = options.skip_rows or 0
    text = ""
    with contextlib.closing(read_blocks(file, options.encoding, [], HEAD_CHARACTERS)) as blocks:
        for block in _from_line(skipped + 1, blocks):
            text += block.text
            if text.count("\n") > SAMPLE_ROWS or len(text) > 4 * limits.CELL_BYTES:
                break
    return Block(text, skipped + 1)


def _from_line(line: int, blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if block.line >= line:
            yield block
        elif rest := "".join(block.text.split("\n", line - block.line)[line - block.line :]):
            yield Block(rest, line)


def _rows(block: Block, separator: str) -> Iterator[Row]:
    """A quote opens a cell even after a space; otherwise spaces are kept, as Arrow keeps them."""
    is_spaced = separator != " " and f'{separator} "' in block.text
    reader = csv.reader(io.StringIO(block.text), delimiter=separator, skipinitialspace=is_spaced)
    line = block.line
    for cells in reader:
        yield Row(line, cells)
        line = block.line + reader.line_num


def _find_separator(head: Block, options: ReadOptions) -> str:
    def fit(separator: str) -> tuple[bool, bool, int]:
        rows = list(islice(_rows(head, separator), SAMPLE_ROWS))
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        if not widths:
            return False, False, 0
        width, count = widths.most_common(1)[0]
        is_usual = 2 * widths.total() >= sum(1 for row in rows if row.cells)
        return width == len(options.columns or ()), is_usual, count

    fits = {separator: fit(separator) for separator in _SEPARATORS if separator in head.text}
    return max(fits, key=fits.__getitem__, default=",")


class _Parser:
    def __init__(self, name: str, separator: str, layout: Layout, *, is_named: bool) -> None:
        self._name = name
        self._separator = separator
        self._width = layout.width
        self._needed = max(layout.places.values()) + 1
        self._is_named = is_named
        self._schema = pa.schema([(str(place), pa.string()) for place in range(layout.width)])
        mark = re.escape(separator)
        opening = rf'(?:(?<![^{mark}\n])|(?<={mark} ))"'
        # A cell that spans lines must end as cells do, or two stray quotes would swallow records.
        quoted = rf'{opening}(?:(?:[^"\n]++|"")*+"|(?:[^"]++|"")*+"(?= *[{mark}\n]))'
        self._closed = re.compile(rf'(?:[^"]++|{quoted}|(?!{opening})")*+')

    def batches(self, blocks: Iterable[Block]) -> Iterator[pa.RecordBatch]:
        for block in self._whole_records(blocks):
            yield from self._parse(block)

    def _whole_records(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Moves a record whose quoted cell runs over the end of a block into the next."""
        rest = Block("", 0)
        for next_block in blocks:
            block = Block(rest.text + next_block.text, rest.line) if rest.text else next_block
            end = self._end_of_records(block.text)
            rest = Block(block.text[end:], block.line_at(end) if end < len(block.text) else 0)
            if end:
                yield Block(block.text[:end], block.line)
            if len(rest.text) > LINE_CHARACTERS:
                break
        if rest.text:
            raise InputError(
                f"{self._name}, line {rest.line}: a quote opens a cell and none closes it. "
                'Close it, and write a quote inside a quoted cell as "".'
            )

    def _end_of_records(self, text: str) -> int:
        end = len(text)
        while '"' in text and (found := self._closed.match(text, 0, end)) and found.end() < end:
            end = text.rfind("\n", 0, found.end()) + 1
        return end

    def _parse(self, block: Block) -> list[pa.RecordBatch]:
        if f'{self._separator} "' not in block.text:
            content = block.text.encode()
            with contextlib.suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(content),
                    pyarrow.csv.ReadOptions(
                        column_names=self._schema.names, use_threads=False, block_size=len(content) + 1
                    ),
                    pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
                    pyarrow.csv.ConvertOptions(column_types=self._schema, check_utf8=False),
                )
                return list(table.to_batches())
        rows = [self._fitted(row) for row in _rows(block, self._separator) if row.cells]
        columns = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
        return [pa.record_batch(columns, schema=self._schema)] if rows else []

    def _fitted(self, row: Row) -> Sequence[str]:
        """A row may have spare separators at its end. Any other misfit could shift values."""
        count = len(row.cells)
        if count == self._width:
            return row.cells
        if not "".join(row.cells[self._width :]).strip() and (count >= self._needed or not row.filled):
            return [*row.cells, *[""] * self._width][: self._width]
        expected = "data.columns names" if self._is_named else "the header has"
        raise InputError(
            f"{self._name}, line {row.line}: {count} cell{'s' * (count != 1)}, but {expected} {self._width}. "
            "Mend or remove the line, or check data.separator and data.skip_rows."
        )
