"""Columns to JSON values and back, without rounding and without changing a type."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attrisk.arrays import Array
from attrisk.errors import InputError
from attrisk.targets.endpoints.client import Garbled


@dataclass(frozen=True)
class Output:
    """One named part of an answer: a value for each query, or a row of numbers for each."""

    values: Array
    classes: tuple[str, ...] | None = None
    """The names of a row's numbers, when they came as a map."""

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "if"

    @property
    def form(self) -> tuple[object, ...]:
        """What is the same in every answer of one model."""
        return self.values.shape[1:], self.is_numeric, self.classes


def to_json(column: pd.Series) -> list[Any]:
    """A column's values as JSON holds them. A missing one is null."""
    if column.dtype.kind == "f" and np.isinf(column).any():
        raise InputError(f"Column {column.name!r} holds an infinite number, which JSON cannot carry.")
    values: list[Any] = (
        column.astype(object).where(column.notna(), None) if column.hasnans else column
    ).tolist()
    return values


def from_json(data: Any) -> Array:
    """A list, or nested lists, of finite numbers, of texts or of booleans."""
    if not isinstance(data, list):
        raise Garbled("has no list of values")
    try:
        held = np.array(data, dtype=object)
        types = set(map(type, held.ravel()))
        if types == {str}:
            return held
        if types == {bool}:
            return held.astype(bool)
        if types == {int}:
            return held.astype(np.int64)
        if types <= {int, float} and np.isfinite(numbers := held.astype(float)).all():
            return numbers
    except (ValueError, OverflowError):
        pass
    raise Garbled("holds missing, ragged or mixed values")


def check_rows(rows: int, queries: int) -> None:
    if rows != queries:
        raise Garbled(f"has {rows:,} rows for {queries:,} queries")


def by_query(values: Array, queries: int) -> Array:
    """Values of (query, ...) as one value, or one row, for each query."""
    check_rows(len(values), queries)
    rows = values.reshape(queries, -1)
    if rows.shape[1] == 0:
        raise Garbled("has empty rows")
    return rows[:, 0] if rows.shape[1] == 1 else rows
