"""JSON Lines: one object on each line. Arrow parses each block unless that would change a value."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from attrisk.data.formats.lines import HEAD_CHARACTERS, Block, read_blocks
from attrisk.data.formats.part import Part, check_width, no_records
from attrisk.data.numerals import EXACT, find_notation, written
from attrisk.errors import InputError, listing
from attrisk.locations import Location
from attrisk.spec.sections import ReadOptions

_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


def is_json(file: Location, options: ReadOptions) -> bool:
    if re.search(r"\.(json|jsonl|ndjson)(\.\w+)?$", file.name, re.I):
        return True
    with contextlib.closing(read_blocks(file, options.encoding, [], HEAD_CHARACTERS)) as blocks:
        return bool(re.match(r'\s*\{\s*"', next(blocks, Block("", 1)).text))


def open_json_lines(file: Location, options: ReadOptions) -> Part:
    """The columns are the keys of the first block's records."""
    notes: list[str] = []
    notation = find_notation([], options.decimal)
    with contextlib.closing(read_blocks(file, options.encoding, [])) as blocks:
        first = _parsed_by_line(file.name, next(blocks, Block("", 1)), notation.marks[0])
    names = tuple(first.column_names)
    if not names:
        raise no_records(file.name)

    def batches(chosen: Sequence[str]) -> Iterator[list[pa.Array]]:
        late: set[str] = set()
        table = first
        for block in read_blocks(file, options.encoding, notes):
            if block.line > 1:
                parsed = _parsed_by_arrow(block.text, table.schema)
                table = _parsed_by_line(file.name, block, notation.marks[0]) if parsed is None else parsed
            keys = set(table.column_names)
            late |= keys.difference(names)
            yield [table[name].combine_chunks() if name in keys else pa.nulls(len(table)) for name in chosen]
        if late:
            notes.append(f"{file.name}: the keys {listing(sorted(late))} first occur too late to be columns.")

    return Part(file.name, names, batches, notation=notation, notes=notes)


def _parsed_by_arrow(text: str, schema: pa.Schema) -> pa.Table | None:
    """None unless every line is an object that keeps to the last block's keys and types."""
    if ("\n" + text).count("\n{") != text.count("\n"):
        return None
    content = text.encode()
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


def _parsed_by_line(name: str, block: Block, decimal: str) -> pa.Table:
    lines = enumerate(io.StringIO(block.text), block.line)
    records = [_record(name, line, text) for line, text in lines if text.strip()]
    keys = dict.fromkeys(key for record in records for key in record)
    check_width(name, len(keys))
    columns = [_as_arrow([record.get(key) for record in records], decimal) for key in keys]
    return pa.table(columns, names=[key.encode(errors="replace").decode() for key in keys])


def _record(name: str, line: int, text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text), dict):
            return record
    raise InputError(
        f"{name}, line {line}: this is not a JSON object. Write one whole object on each line, "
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
    return pa.array([text and text.encode(errors="replace") for text in texts], pa.string())
