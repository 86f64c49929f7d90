"""A Parquet file, and a Delta table of them. Cells keep the types that `pandas.read_parquet` gives them."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.core.errors import InputError, raise_if_passing
from attrisk.core.locations import Location
from attrisk.data.cells import Cells, typed_cells
from attrisk.data.readers.frames import cells_of
from attrisk.data.readers.part import Bundle, Part, chunk_rows, reading
from attrisk.data.records import BLOCK_ROWS


@dataclass
class RowGroups(Part):
    file: Location
    groups: Sequence[int]

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        with self.file.open() as stream:
            metadata = pq.read_metadata(stream)
            schema = metadata.schema.to_arrow_schema()
            dtypes, reader = _pandas_types(schema, names), _reader(stream, metadata, _texts(schema, names))
            # One row group at a time, or Arrow keeps what it has read of the earlier ones.
            for group in self.groups:
                for batch in reader.iter_batches(chunk_rows(len(names)), [group], names, use_threads=False):
                    yield [_cells(batch[name], dtypes[name]) for name in names]

    def seconds_per_record(self) -> float:
        return 1e-8 * len(self.names)


@dataclass
class ParquetBundle(Bundle):
    like: RowGroups

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        schema = pq.read_metadata(pa.BufferReader(self.files[0].read_bytes())).schema.to_arrow_schema()
        dtypes, texts, tables = _pandas_types(schema, names), _texts(schema, names), []
        for file in self.files:
            with reading(file.name):
                reader = _reader(pa.BufferReader(file.read_bytes()), None, texts)
                tables.append(reader.read(names, use_threads=False))
        table = pa.concat_tables(tables)
        yield [_cells(_joined(table[name]), dtypes[name]) for name in names]

    def seconds_per_record(self) -> float:
        return self.like.seconds_per_record()


def bundle_like(first: RowGroups, files: Sequence[Location], *, unites_categories: bool) -> Bundle | None:
    """Bundle the leading files that have the first one's types and fit in a chunk, if there are several.

    A bundle's category columns list the categories of all its files. Without `unites_categories`, files
    that have such columns stay apart.
    """
    sizes, types = list[int](), None
    for file in files:
        try:
            with file.open() as stream:
                metadata = pq.read_metadata(stream)
            schema = metadata.schema.to_arrow_schema()
        except (OSError, pa.ArrowException):  # opening it alone says what is wrong
            break
        own = schema, (schema.pandas_metadata or {}).get("columns")
        types = types or own
        if own != types or sum(sizes) + metadata.num_rows > chunk_rows(len(schema) or 1):
            break
        if not unites_categories and any(map(pa.types.is_dictionary, schema.types)):
            break
        sizes.append(metadata.num_rows)
    return ParquetBundle(first.name, first.names, files[: len(sizes)], sizes, first) if sizes[1:] else None


def open_parquet(file: Location) -> list[Part]:
    """Open a file as parts of one row group each, or of several small ones."""
    with file.open() as stream:
        metadata = pq.read_metadata(stream)
    stored = metadata.schema.to_arrow_schema().names
    names = tuple(name for name in stored if not name.startswith("__index_level_"))
    parts: list[list[int]] = [[]]
    rows = 0
    for group in range(metadata.num_row_groups):
        if rows >= BLOCK_ROWS:
            parts, rows = [*parts, []], 0
        parts[-1].append(group)
        rows += metadata.row_group(group).num_rows
    return [RowGroups(file.name, names, file, groups) for groups in parts]


def blank_cells(column: pa.Field, rows: int) -> Cells:
    """Make the cells of a column that a file lacks, as they would be read if it held only blanks there."""
    return _cells(pa.nulls(rows, column.type), _pandas_types(pa.schema([column]), [column.name])[column.name])


def _cells(array: pa.Array, dtype: object) -> Cells:
    is_pandas_own = isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype)
    return cells_of(array.to_pandas()) if is_pandas_own else typed_cells(array, dtype)


def _reader(stream: pa.NativeFile, metadata: pq.FileMetaData | None, texts: Sequence[str]) -> pq.ParquetFile:
    # Nanoseconds, in which Arrow would read Spark's timestamps, wrap around after the year 2262.
    return pq.ParquetFile(
        stream, metadata=metadata, read_dictionary=texts, coerce_int96_timestamp_unit="us", pre_buffer=False
    )


def _joined(column: pa.ChunkedArray) -> pa.Array:
    """Join the files' arrays. Together they may have more categories than one file's codes can number."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int32(), column.type.value_type, column.type.ordered))
    return column.combine_chunks()


def _texts(schema: pa.Schema, names: Sequence[str]) -> list[str]:
    return [name for name in names if schema.field(name).type in (pa.string(), pa.large_string())]


def _pandas_types(schema: pa.Schema, names: Sequence[str]) -> dict[str, object]:
    """Find the type that pandas gives each column. A decimal's stays Arrow's, which restores its digits."""
    return _types_in(schema.serialize().to_pybytes(), tuple(names))


@functools.lru_cache(maxsize=8)  # every pass asks for every row group
def _types_in(serialised: bytes, names: tuple[str, ...]) -> dict[str, object]:
    schema = pa.ipc.read_schema(pa.py_buffer(serialised))
    fields = [schema.field(name) for name in names]
    described = schema.pandas_metadata and {
        **schema.pandas_metadata,
        "index_columns": [],
        "column_indexes": [],
    }
    empty = pa.schema(fields, described and {"pandas": json.dumps(described)}).empty_table().to_pandas()
    return {
        field.name: field.type if pa.types.is_decimal(field.type) else dtype
        for field, dtype in zip(fields, empty.dtypes, strict=True)
    }


def current_files(folder: Location) -> tuple[list[tuple[Location, dict[str, str | None]]], pa.Schema]:
    """List the latest version's files by name, each with its partition's values, and the columns in them."""
    try:
        import deltalake
    except ModuleNotFoundError:
        raise InputError(f"{folder} is a Delta table. To read it: pip install 'attrisk[delta]'") from None
    try:
        options = None if folder.is_local else {"AWS_REGION": folder.filesystem.region}
        table = folder.patiently(lambda: deltalake.DeltaTable(folder.uri, storage_options=options))
        is_renamed = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        may_delete = "deletionVectors" in (table.protocol().reader_features or ())
        if is_renamed or (may_delete and len(pa.table(table.deletion_vectors()))):
            feature = "column mapping" if is_renamed else "deletion vectors"
            raise InputError(
                f"The Delta table {folder} uses {feature}, which attrisk cannot read. Export it as Parquet."
            )
        actions = pa.table(table.get_add_actions(flatten=True)).sort_by("path")
        schema, keys = pa.schema(table.schema().to_arrow()), table.metadata().partition_columns
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise_if_passing(error, folder)
        raise InputError(
            f"The log of the Delta table {folder} cannot be read ({type(error).__name__}). Export it "
            "as Parquet."
        ) from None
    partitions = {
        name: actions[f"partition.{name}"].cast(pa.string()).to_pylist() for name in keys if len(actions)
    }
    files = [
        (
            Location(path) if "://" in path else folder / path,
            {name: values[place] for name, values in partitions.items()},
        )
        for place, path in enumerate(map(unquote, actions["path"].to_pylist()))
    ]
    return files, pa.schema([column for column in schema if column.name not in keys])
