"""A Parquet file. Its cells keep the types that `pandas.read_parquet` gives them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.data.cells import Cells, typed_cells
from attrisk.data.readers.frames import cells_of
from attrisk.data.readers.part import Part, chunk_rows
from attrisk.data.records import BLOCK_ROWS
from attrisk.locations import Location


@dataclass
class RowGroups(Part):
    file: Location
    groups: Sequence[int]

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        with self.file.open() as stream:
            metadata = pq.read_metadata(stream)
            schema = metadata.schema.to_arrow_schema()
            dtypes = _pandas_types(schema, names)
            # Nanoseconds, in which Arrow would read Spark's timestamps, wrap around after the year 2262.
            reader = pq.ParquetFile(
                stream,
                metadata=metadata,
                read_dictionary=[name for name in names if _is_text(schema.field(name).type)],
                coerce_int96_timestamp_unit="us",
                pre_buffer=False,
            )
            # One row group at a time, or Arrow keeps what it has read of the earlier ones.
            for group in self.groups:
                for batch in reader.iter_batches(chunk_rows(len(names)), [group], names, use_threads=False):
                    yield [_cells(batch[name], dtypes[name]) for name in names]

    def seconds_per_record(self) -> float:
        return 1e-8 * len(self.names)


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


def _cells(array: pa.Array, dtype: object) -> Cells:
    is_pandas_own = isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype)
    return cells_of(array.to_pandas()) if is_pandas_own else typed_cells(array, dtype)


def _is_text(stored: pa.DataType) -> bool:
    return bool(pa.types.is_string(stored) or pa.types.is_large_string(stored))


def _pandas_types(schema: pa.Schema, names: Sequence[str]) -> dict[str, object]:
    """Find the type that pandas gives each column. A decimal's stays Arrow's, which restores its digits."""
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
