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
from attrisk.data.formats.part import Part
from attrisk.data.numerals import EXACT
from attrisk.errors import InputError, listing
from attrisk.locations import Location
from attrisk.spec.data import ReadOptions


def is_json(file: Location, options: ReadOptions) -> bool:
    if re.search(r"\.(json|jsonl|ndjson)(\.\w+)?$", file.name, re.I):
        return True
    with contextlib.closing(read_blocks(file, options.encoding, [], HEAD_CHARACTERS)) as blocks:
        return any(re.match(r'\s*\{\s*"', block.text) for block in [next(blocks, Block("", 1))])


def open_json_lines(file: Location, options: ReadOptions) -> Part:
    """The columns are the keys of the first block's records."""
    notes: list[str] = []
    with contextlib.closing(read_blocks(file, options.encoding, [])) as blocks:
        names = tuple(_columns(file.name, next(blocks, Block("", 1)))[1])
    if not names:
        raise InputError(f"{file.name} holds no records. Give a table with at least one.")

    def batches(chosen: Sequence[str]) -> Iterator[list[pa.Array]]:
        late: set[str] = set()
        for block in read_blocks(file, options.encoding, notes):
            count, columns = _columns(file.name, block)
            late.update(columns.keys() - names)
            yield [columns.get(name, pa.nulls(count)) for name in chosen]
        if late:
            notes.append(f"{file.name}: the keys {listing(sorted(late))} first occur too late to be columns.")

    return Part(file.name, names, batches, notes=notes)


def _columns(name: str, block: Block) -> tuple[int, dict[str, pa.Array]]:
    """How many records the block holds, and its columns."""
    if (table := _parsed_by_arrow(block.text)) is not None:
        return len(table), {key: table[key].combine_chunks() for key in table.column_names}
    lines = enumerate(io.StringIO(block.text), block.line)
    records = [_record(name, line, text) for line, text in lines if text.strip()]
    keys = dict.fromkeys(key for record in records for key in record)
    return len(records), {key: _as_arrow([record.get(key) for record in records]) for key in keys}


def _parsed_by_arrow(text: str) -> pa.Table | None:
    # Arrow recurses into nested values without a limit, and takes a line that is not an object badly.
    if "[" in text or text.count("{") != text.count("\n") or not text.startswith("{"):
        return None
    content = text.encode()
    if text.count("\n{") + 1 != text.count("\n"):
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(content), reading)
        if any(pa.types.is_timestamp(field.type) for field in table.schema):
            fields = [
                (f.name, pa.string() if pa.types.is_timestamp(f.type) else f.type) for f in table.schema
            ]
            as_written = pyarrow.json.ParseOptions(explicit_schema=pa.schema(fields))
            table = pyarrow.json.read_json(pa.BufferReader(content), reading, as_written)
    except pa.ArrowException:
        return None
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    return None if any((pc.max(pc.abs(column)).as_py() or 0) >= EXACT for column in floats) else table


def _record(name: str, line: int, text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text), dict):
            return record
    raise InputError(
        f"{name}, line {line}: this is not a JSON object. Write one whole object on each line, "
        "as to_json(orient='records', lines=True) does."
    )


def _as_arrow(values: Sequence[object]) -> pa.Array:
    if any(isinstance(value, list | dict) for value in values):
        return pa.nulls(len(values), pa.list_(pa.null()))
    texts = [
        None if value is None or value != value else str(value).encode(errors="replace") for value in values
    ]
    return pa.array(texts, pa.string())
