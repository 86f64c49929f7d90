"""The columns of a query log."""

from dataclasses import dataclass

import pyarrow as pa

TALLIED = -1
"""The `point` of a row that sums over the whole grid."""


@dataclass(frozen=True)
class LogColumn:
    """One column, or one for each class where the name ends in `_{c}`."""

    name: str
    type: pa.DataType
    meaning: str


COLUMNS = (
    LogColumn("model", pa.string(), "The model's name."),
    LogColumn("sensitive", pa.string(), "The sensitive column's name."),
    LogColumn(
        "unknown", pa.string(), "The unknown columns, sorted and joined by +; empty for full knowledge."
    ),
    LogColumn("split", pa.string(), "train or holdout."),
    LogColumn("row", pa.int64(), "The record's place in its split, from 0."),
    LogColumn("candidate", pa.int32(), "The candidate's code; -1 if the model does not take the column."),
    LogColumn("point", pa.int32(), "-1 for a tally over the grid; else the grid point of a single query."),
    LogColumn("share_{c}", pa.float64(), "The share of answers that predict class c."),
    LogColumn(
        "confidence_{c}", pa.float64(), "Those answers' summed confidence, over the number of answers."
    ),
    LogColumn("probability_{c}", pa.float64(), "The mean probability of class c."),
    LogColumn(
        "record_label", pa.int32(), "The class predicted for the real record; -1 under partial knowledge."
    ),
    LogColumn("record_probability_{c}", pa.float64(), "The probability of class c for the real record."),
)


def log_schema(classes: int) -> pa.Schema:
    """The schema of every log of a run whose models have at most this many classes.

    Nothing is null: a number that does not apply is NaN, and a code that does not apply is -1.
    """
    return pa.schema(
        pa.field(column.name.format(c=index), column.type, nullable=False)
        for column in COLUMNS
        for index in range(classes if "{c}" in column.name else 1)
    )
