"""A Parquet file, alone or as one of a folder's."""

from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import pyarrow as pa

from attrisk.data.formats.part import Part, check_width
from attrisk.locations import Location

_BATCH_CELLS = 1 << 20


def open_parquet(file: Location, root: Location) -> Part:
    import pyarrow.parquet as pq

    with file.open() as stream:
        stored = [name for name in pq.read_schema(stream).names if not name.startswith("__index_level_")]
    check_width(file.name, len(stored))
    keys = {name: value for name, value in _partition(file, root).items() if name not in stored}

    def batches(chosen: Sequence[str]) -> Iterator[list[pa.Array]]:
        inside = [name for name in chosen if name not in keys]
        size = min(65_536, max(1_024, _BATCH_CELLS // len(chosen)))
        with file.open() as stream:
            # With a `buffer_size`, Arrow 17 now and then gives wrong numbers and no error.
            reader = pq.ParquetFile(stream, pre_buffer=False)
            # One row group at a time, or Arrow keeps what it has read of the earlier ones.
            for group in range(reader.num_row_groups):
                for batch in reader.iter_batches(size, [group], inside or stored[:1], use_threads=False):
                    yield [
                        pa.repeat(keys[name], len(batch)) if name in keys else batch[name] for name in chosen
                    ]

    return Part(file.name, (*stored, *keys), batches, typed=frozenset(stored))


def _partition(file: Location, root: Location) -> dict[str, pa.Scalar]:
    """The columns that the folders above the file give, as in `year=2024/part-0.parquet`."""
    steps = file.parent.uri[len(root.uri) :].split("/")
    pairs = (map(unquote, step.split("=", 1)) for step in steps if "=" in step)
    return {
        name: pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
        for name, value in pairs
    }
