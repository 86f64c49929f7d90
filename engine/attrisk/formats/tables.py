"""The Parquet tables of a run folder: their columns, and how the per-record ones are encoded."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.core.arrays import Array

ColumnData = str | Array | tuple[Array, tuple[str, ...]]
"""One text for every row, numbers, or codes with the texts that they stand for."""

TALLIED = -1
"""The `point` of a row that sums over the whole grid."""

_RATES = ("accuracy", "precision", "recall", "f1", "fpr", "g_mean")

METRICS_COLUMNS: dict[str, str] = {
    **dict.fromkeys(("model", "sensitive", "unknown", "split", "attack", "group_by", "group"), "string"),
    "n": "int64",
    **dict.fromkeys((*_RATES, "mcc", "mcc_low", "mcc_high"), "double"),
    **{f"{rate}_{end}": "double" for rate in _RATES for end in ("low", "high")},
    "tied": "double",
    "target_accuracy": "double",
    "case_1_right": "double",
    "exact": "bool",
    "target_error": "double",
}
"""Each column's Arrow type, in order."""
MOST_RANKED = 100_000


def _column(name: str, kind: pa.DataType, meaning: str) -> pa.Field:
    return pa.field(name, kind, nullable=False, metadata={"meaning": meaning})


_MODEL = _column("model", pa.string(), "The model's name in the spec.")
_SENSITIVE = _column("sensitive", pa.string(), "The sensitive column.")
_ROW = _column("row", pa.int64(), "The record's place among its split's data rows, from 0.")

GUESS_COLUMNS = pa.schema(
    [
        _MODEL,
        _SENSITIVE,
        _column("unknown", pa.string(), "The unknown columns, sorted and joined by +; empty for none."),
        _column("split", pa.string(), "train or holdout."),
        _column("attack", pa.string(), "The attack's name."),
        _ROW,
        _column("guess", pa.string(), "The guessed value, as text."),
        _column("score", pa.float32(), "How far the guess leads the next value, on the attack's own scale."),
        _column("case", pa.int8(), "1, 2 or 3; 0 when the model does not take the sensitive column."),
    ]
)
ATTACK_SET_COLUMNS = pa.schema(
    [_MODEL, _SENSITIVE, _ROW, _column("value", pa.string(), "The only value that predicts the label.")]
)
RISK_COLUMNS = pa.schema(
    [
        _MODEL,
        _SENSITIVE,
        _column("rank", pa.int64(), "1 for the most exposed training record."),
        _ROW,
        _column(
            "risk", pa.float64(), "From 0 to 1: how surely the exposure attacks guess the record rightly."
        ),
        _column("attacks_right", pa.int8(), "How many exposure attacks guess it rightly."),
    ]
)
MEMBERSHIP_ANSWER_COLUMNS = pa.schema(
    [
        _MODEL,
        _column("reference", pa.int16(), "The reference model's number, from 0; -1 for the model itself."),
        _column("split", pa.string(), "train or holdout."),
        _ROW,
        _column("trained_on", pa.bool_(), "Whether this model was fitted on the record."),
        _column("confidence", pa.float64(), "Its probability of the true label; without scores, 1 or 0."),
        _column("is_right", pa.bool_(), "Whether it predicts the true label."),
        _column(
            "answer", pa.float64(), "A regressor's number. It has NaN and false in the two columns before."
        ),
        _column(
            "moves",
            pa.list_(pa.field("element", pa.float32())),
            "How far each second query moves a reference's log-odds, or its number; 0 where none was asked.",
        ),
    ]
)
MEMBERSHIP_RISK_COLUMNS = pa.schema(
    [
        _MODEL,
        _column("rank", pa.int64(), "1 for the training record that is easiest to find."),
        _ROW,
        _column("score", pa.float64(), "The best attack's mean score for the person as a member."),
        _column("false_positive_rate", pa.float64(), "The share of non-members who score as high."),
    ]
)


def encode(columns: pa.Schema, parts: Iterable[Mapping[str, ColumnData]]) -> bytes:
    """Encode one Parquet file, with a row group for each part."""
    texts = [field.name for field in columns if field.type == pa.string()]
    coded = pa.schema(
        pa.field(
            field.name, pa.dictionary(pa.int32(), pa.string()) if field.name in texts else field.type, False
        )
        for field in columns
    )
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        coded,
        store_schema=False,  # so that readers get plain text, not categories
        use_dictionary=texts,
        column_encoding=dict.fromkeys(("row", "case"), "DELTA_BINARY_PACKED"),
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=16_384,
    ) as writer:
        for part in parts:
            size = len(part["row"])
            writer.write_table(
                pa.table([_array(part[field.name], field, size) for field in coded], schema=coded)
            )
    return bytes(sink.getvalue())


def _array(cells: ColumnData, field: pa.Field, size: int) -> pa.Array:
    if isinstance(cells, np.ndarray) and cells.ndim == 2:
        return pa.ListArray.from_arrays(np.arange(size + 1) * cells.shape[1], cells.ravel(), field.type)
    if isinstance(cells, np.ndarray):
        return pa.array(cells.astype(field.type.to_pandas_dtype(), copy=False))
    codes, texts = (np.zeros(size, np.int32), (cells,)) if isinstance(cells, str) else cells
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), pa.array(texts), safe=False)


# A name that ends in `_{c}` stands for one column for each class.
LOG_COLUMNS = (
    _column("model", pa.string(), "The model's name."),
    _column("sensitive", pa.string(), "The sensitive column's name."),
    _column("unknown", pa.string(), "The unknown columns, sorted and joined by +; empty for full knowledge."),
    _column("split", pa.string(), "train or holdout."),
    _column("row", pa.int64(), "The record's place in its split, from 0."),
    _column("candidate", pa.int32(), "The candidate's code; -1 if the model does not take the column."),
    _column("point", pa.int32(), "-1 for a tally over the grid; else the grid point of a single query."),
    _column("share_{c}", pa.float64(), "The share of answers that predict class c."),
    _column("confidence_{c}", pa.float64(), "Those answers' summed confidence, over the number of answers."),
    _column("probability_{c}", pa.float64(), "The mean probability of class c."),
    _column(
        "record_label", pa.int32(), "The class predicted for the real record; -1 under partial knowledge."
    ),
    _column("record_probability_{c}", pa.float64(), "The probability of class c for the real record."),
)


NUMERIC_LOG_COLUMNS = (
    _column(
        "answer", pa.float64(), "A regressor's mean answer. Only a run with a regressor has these last four."
    ),
    _column(
        "share_near", pa.float64(), "Over a grid, the share of answers within the model's error of the label."
    ),
    _column(
        "distance",
        pa.float64(),
        "Over a grid, how far from the label an answer with the answers' mean density lies.",
    ),
    _column("record_answer", pa.float64(), "A regressor's answer for the real record."),
)


@dataclass(frozen=True)
class LogLayout:
    """The columns that all logs of one run have, so that they read as one table."""

    classes: int
    """The most that any model has."""
    has_regressor: bool = False

    @property
    def schema(self) -> pa.Schema:
        """Nothing is null: a number that does not apply is NaN, and a code that does not apply is -1."""
        return pa.schema(
            pa.field(column.name.format(c=index), column.type, nullable=False)
            for column in (*LOG_COLUMNS, *(NUMERIC_LOG_COLUMNS if self.has_regressor else ()))
            for index in range(self.classes if "{c}" in column.name else 1)
        )


def ranking(schema: pa.Schema, ranked: Iterable[tuple[Mapping[str, str], Any]]) -> Any:
    """Encode some rankings, each a dataclass of columns with the names that all its rows share."""
    return encode(
        schema, ({**names, "rank": np.arange(len(one.row)) + 1, **vars(one)} for names, one in ranked)
    )
