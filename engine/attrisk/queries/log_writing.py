"""Turning answers into the bytes of one log file."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.arrays import Array, Ints
from attrisk.data.table import Split
from attrisk.queries.log import Log
from attrisk.queries.log_schema import TALLIED, log_schema
from attrisk.queries.tallies import Tallies
from attrisk.targets.target import Answers

Columns: TypeAlias = dict[str, Array]

_SAMPLE = 4_096


def key_columns(rows: Ints, candidates: int, points: int | None = None) -> Columns:
    """Row, candidate and point: of tallies, or of single queries over so many points."""
    codes = np.arange(candidates, dtype=np.int32) if candidates else np.array([-1], np.int32)
    places = np.array([TALLIED], np.int32) if points is None else np.arange(points, dtype=np.int32)
    return {
        "row": np.repeat(rows, len(codes) * len(places)),
        "candidate": np.tile(np.repeat(codes, len(places)), len(rows)),
        "point": np.tile(places, len(rows) * len(codes)),
    }


def tally_columns(tallies: Tallies) -> Columns:
    parts = {"share": tallies.share, "confidence": tallies.confidence, "probability": tallies.probability}
    return {
        f"{stem}_{index}": part[:, :, index].ravel()
        for stem, part in parts.items()
        if part is not None
        for index in range(part.shape[2])
    }


def answer_columns(answers: Answers, classes: int) -> Columns:
    """Answers as tallies over one point each."""
    columns: Columns = {}
    for index in range(classes):
        share = columns[f"share_{index}"] = (answers.labels == index).astype(np.float64)
        if answers.probabilities is not None:
            scores = columns[f"probability_{index}"] = np.ascontiguousarray(answers.probabilities[:, index])
            columns[f"confidence_{index}"] = share * scores
    return columns


def record_columns(answers: Answers, candidates: int) -> Columns:
    """The answers on the real records, repeated on each candidate's row."""
    columns: Columns = {"record_label": answers.labels.astype(np.int32)}
    if answers.probabilities is not None:
        columns |= {f"record_probability_{c}": scores for c, scores in enumerate(answers.probabilities.T)}
    return {name: np.repeat(held, max(candidates, 1)) for name, held in columns.items()}


def encode_log(log: Log, split: Split, groups: Sequence[Columns], width: int) -> Any:
    """A Parquet file as a `pyarrow.Buffer`, with room for `width` classes. The first group is the tallies."""
    texts = {"model": log.model, "sensitive": log.sensitive, "unknown": "+".join(log.unknown), "split": split}
    # Texts are handed over as dictionaries, which is several times quicker, and are stored as plain strings.
    coded = pa.dictionary(pa.int8(), pa.string())
    schema = pa.schema(
        field.with_type(coded) if field.name in texts else field for field in log_schema(width)
    )
    numbers = [name for name in schema.names if name in groups[-1] and groups[-1][name].dtype.kind == "f"]
    varying = [name for name in numbers if log.unknown or not name.startswith("share")]  # else 0 or 1
    repetitive = [name for name in varying if _has_few_values(groups[-1][name])]
    # Varied probabilities shrink too little to be worth the time.
    as_they_are = {*repetitive, *(name for name in numbers if "probability" in name)}
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression={name: "none" if name in as_they_are else "lz4" for name in schema.names},
        use_dictionary=[*texts, *repetitive],
        column_encoding={"row": "DELTA_BINARY_PACKED"},
        write_statistics=["point"],
        write_page_checksum=True,
        write_batch_size=16_384,
        store_schema=False,
    ) as writer:
        for group in groups:
            size = len(group["row"])
            first = pa.array(np.zeros(size, np.int8))
            given = {
                name: pa.DictionaryArray.from_arrays(first, pa.array([text], pa.string()), safe=False)
                for name, text in texts.items()
            }
            given |= group
            arrays = [given[field.name] if field.name in given else _absent(field, size) for field in schema]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema), row_group_size=max(size, 1))
    return sink.getvalue()


def _has_few_values(numbers: Array) -> bool:
    """Whether a dictionary pays, as it does for a tree's answers."""
    sample = np.sort(numbers[:_SAMPLE])
    return 3 * int(np.count_nonzero(sample[1:] > sample[:-1])) <= len(sample)


def _absent(field: Any, size: int) -> Array:
    return np.full(size, np.nan) if pa.types.is_floating(field.type) else np.full(size, -1, np.int32)


def with_width(log: Log, split: Split, content: Any, width: int) -> Any | None:
    """The same file with room for `width` classes, or None when it has that already."""
    file = pq.ParquetFile(content)
    if file.metadata.num_columns == len(log_schema(width)):
        return None
    numbers = [field.name for field in file.schema_arrow if field.type != pa.string()]
    tables = (file.read_row_group(index, numbers) for index in range(file.num_row_groups))
    groups = [{name: table[name].to_numpy() for name in numbers} for table in tables]
    return encode_log(log, split, groups, width)
