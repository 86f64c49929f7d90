"""JSON Lines: one object on each line.

Arrow parses each block. It takes only keys that keep one type, so Python's `json` reads the other blocks.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from attrisk.core.errors import InputError, listing
from attrisk.core.locations import Location
from attrisk.data.cells import Cells
from attrisk.data.numerals import EXACT, Notation, find_notation, written
from attrisk.data.readers import text
from attrisk.data.readers.part import Part, check_width
from attrisk.spec.sections import ReadOptions

_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


@dataclass
class JsonLines(Part):
    file: Location
    encoding: str | None
    notation: Notation
    schema: pa.Schema
    """That of the first block."""

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        self.encoding = self.encoding or text.note_encoding(self.file, self.notes)
        for table in _tables(self.file, self.encoding, self.notation, self.schema):
            keys = set(table.column_names)
            columns = [
                table[name].combine_chunks() if name in keys else pa.nulls(len(table)) for name in names
            ]
            yield [Cells(column, self.notation) for column in columns]

    def seconds_per_record(self) -> float:
        return 3 * super().seconds_per_record()


def is_json(file: Location, options: ReadOptions) -> bool:
    """Tell JSON from CSV, by the file's name or else its first line."""
    if re.search(r"\.(json|jsonl|ndjson)(\.\w+)?$", file.name, re.I):
        return True
    with contextlib.closing(
        text.read_lines(file, options.encoding or text.detect_encoding(file, 1))
    ) as lines:
        return bool(re.match(r'\s*\{\s*"', next(filter(str.strip, lines), "")))


def open_json_lines(file: Location, options: ReadOptions) -> Part:
    notation = find_notation([], options.decimal)
    first, late = _keys(file, file.stamp(), options.encoding, notation)
    part = JsonLines(file.name, (*first.names, *late), file, options.encoding, notation, first)
    if late:
        part.notes.append(f"{file.name}: its first records lack {listing(late)}, and are blank there.")
    return part


@functools.lru_cache(maxsize=8)  # a file is opened for its header, and then for each split
def _keys(
    file: Location, stamp: tuple[int, int], encoding: str | None, notation: Notation
) -> tuple[pa.Schema, list[str]]:
    """Give the first block's schema, and the keys that first occur after it."""
    tables = _tables(file, encoding or text.detect_encoding(file), notation, None)
    first = next(tables, pa.table({})).schema
    keys = dict.fromkeys(first.names)
    for table in tables:
        keys |= dict.fromkeys(table.column_names)
        check_width(file.name, len(keys))
    return first, list(keys)[len(first) :]


def _tables(
    file: Location, encoding: str, notation: Notation, schema: pa.Schema | None
) -> Iterator[pa.Table]:
    """Parse each block. Each is tried with the schema of the one before, and the first with this one."""
    for line, block in _blocks(file, encoding):
        table = (schema and _parsed_by_arrow(block, schema)) or _parsed_by_line(
            file.name, line, block, notation
        )
        schema = table.schema
        yield table


def _blocks(file: Location, encoding: str) -> Iterator[tuple[int, list[str]]]:
    """Read blocks of lines, each with the number of its first."""
    first, size, block = 1, 0, []
    for line in text.read_lines(file, encoding):
        block.append(line)
        if (size := size + len(line)) >= text.BLOCK_BYTES:
            yield first, block
            first, size, block = first + len(block), 0, []
    if block:
        yield first, block


def _parsed_by_arrow(lines: Sequence[str], schema: pa.Schema) -> pa.Table | None:
    """Parse lines that are all objects with these keys and types; None for any others."""
    content = "".join(lines).encode()
    if (b"\n" + content).count(b"\n{") != len(lines):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    return None if any((pc.max(pc.abs(column)).as_py() or 0) >= EXACT for column in floats) else table


def _parsed_by_line(name: str, first: int, lines: Sequence[str], notation: Notation) -> pa.Table:
    records = [_record(name, number, line) for number, line in enumerate(lines, first) if line.strip()]
    keys = dict.fromkeys(key for record in records for key in record)
    check_width(name, len(keys))
    columns = [_as_arrow([record.get(key) for record in records], notation.marks[0]) for key in keys]
    return pa.table(columns, names=[key.encode(errors="replace").decode() for key in keys])


def _record(name: str, number: int, line: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            return record
    raise InputError(
        f"{name}, line {number}: this is not a JSON object. Write one whole object on each line, "
        "as to_json(orient='records', lines=True) does."
    )


def _as_arrow(values: Sequence[object], decimal: str) -> pa.Array:
    types = frozenset(map(type, values)) - {type(None)}
    if types & {list, dict}:
        return pa.nulls(len(values), pa.list_(pa.null()))
    if types in _TYPES:
        with contextlib.suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(values, _TYPES[types])
    texts = (None if value is None or value != value else written(value, decimal) for value in values)
    return pa.array([cell and cell.encode(errors="replace") for cell in texts], pa.string())
