"""The converter from a staged column to one of a model's inputs, and the one that gives it as it came."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from attrisk.arrays import Array, Bools
from attrisk.data.column import MISSING, Column
from attrisk.targets.adapter import Feature
from attrisk.targets.diagnostics import ModelError
from attrisk.targets.vocabulary import as_number, is_blank

OBJECT = np.dtype(object)
FLOAT = np.dtype(float)


@dataclass(frozen=True)
class InputConverter:
    """Converts one staged column to what the model takes."""

    column: Column
    feature: Feature
    dtype: Any
    """Of the result, unless a missing value forces a wider one."""
    lookup: Any = None
    """For a coded column, an array of what each code becomes. The missing value's is last."""
    by_number: Mapping[float, Any] | None = None
    """For numbers that the model takes as something else, what each known one becomes."""
    blank: Any = np.nan
    unseen: Bools = field(default_factory=lambda: np.zeros(1, bool))
    """Whether the model lists its categories without each code's value. The missing value's is last."""
    blanked: tuple[str, ...] = ()
    """The column's values that the model takes for missing."""
    has_point: bool = False
    """Whether a whole number that becomes text reads `1.0`."""
    is_as_given: bool = False
    """The model gets the values that the source holds."""

    def __call__(self, encoded: Array) -> Any:
        if self.lookup is not None:
            values = self.lookup.take(encoded)
        elif self.by_number is not None:
            codes, numbers = pd.factorize(encoded)
            values = array_of([*map(self._spell, numbers.tolist()), self.blank], self.dtype).take(codes)
        elif self.feature.missing is not None:
            values = np.where(encoded == self.feature.missing, np.nan, encoded)
        else:
            values = encoded
        if isinstance(self.dtype, pd.CategoricalDtype):
            return pd.Categorical.from_codes(values, dtype=self.dtype, validate=False)
        if isinstance(self.dtype, pa.DataType):  # decimals
            return pa.array(values, from_pandas=True).cast(self.dtype, safe=False).to_pandas()
        if isinstance(self.dtype, np.dtype) and self.dtype.kind in "iub":
            return self._narrowed(values)
        # A Series, or pandas would convert text to its own string type, which is slow and loses None.
        return pd.Series(values, dtype=self.dtype, copy=values is encoded)

    def is_unseen(self, values: Array) -> Bools:
        """Tell which values the model was never trained on, as far as it says."""
        if self.feature.categories is None:
            return np.zeros(len(values), bool)
        if self.column.is_coded:
            return self.unseen[values]
        known = [
            number
            for number in map(as_number, (*self.feature.categories, *self.feature.imputes))
            if number is not None
        ]
        return np.where(np.isnan(values), self.unseen[-1], ~np.isin(values, known))

    def spelt(self, values: Array) -> list[str]:
        """Describe what some values become, so that two converters can be compared."""
        return [repr(value) for value in pd.Series(self(values), copy=False).tolist()]

    @property
    def tells_variants_apart(self) -> bool:
        """Whether the model is given two spellings of one value as two."""
        variants = np.array(self.column.variants, np.int32)
        own = len(self.column.values) + np.arange(len(variants), dtype=np.int32)
        return bool(len(own)) and self.spelt(own) != self.spelt(variants)

    def _spell(self, number: float) -> Any:
        assert self.by_number is not None
        if number in self.by_number:
            return self.by_number[number]
        if isinstance(self.dtype, pd.CategoricalDtype):
            return -1
        is_text = self.dtype.kind == "O" and not self.is_as_given
        return number if not is_text else str(number) if self.has_point else self.column.text(number)

    def _narrowed(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"), contextlib.suppress(ValueError, TypeError):
            if np.array_equal(narrow := values.astype(self.dtype), values):
                return narrow
        if self.feature.takes in ("integer", "boolean"):
            raise ModelError(
                f"It takes only {self.feature.takes}s in {self.column.name!r}, which has missing or other "
                "values. Fill or convert them as they were for training."
            )
        return np.array(values, dtype=np.float64)


def as_given(column: Column, feature: Feature) -> InputConverter | None:
    """Give the model the source's own objects and type, if it can take those."""
    originals, dtype = column.originals, column.originals.dtype
    is_number_type = not isinstance(dtype, pa.DataType) and dtype.kind in "iufb"
    if feature.takes == "number" and is_number_type and not column.is_coded and feature.missing is None:
        dtype = getattr(dtype, "numpy_dtype", dtype)
        return InputConverter(
            column, feature, dtype if dtype in (np.float16, np.float32) else FLOAT, is_as_given=True
        )
    if feature.takes != "any" or (feature.missing is not None and not column.is_coded):
        return None
    if isinstance(dtype, np.dtype) and dtype.kind in "iub" and column.has_training_blanks:
        dtype = OBJECT if dtype.kind == "b" else FLOAT  # as pandas reads it
    if not originals.written or (is_number_type and not column.is_coded):
        return InputConverter(column, feature, dtype, is_as_given=True)
    cells = own_cells_of(column)
    if isinstance(dtype, pd.CategoricalDtype):
        cells = dtype.categories.get_indexer(pd.Index(cells, dtype=object)).tolist()
    if not column.is_coded:
        assert originals.numbers is not None
        by_number = dict(zip(originals.numbers.tolist(), cells, strict=False))
        return InputConverter(column, feature, dtype, None, by_number, cells[MISSING], is_as_given=True)
    try:
        lookup = array_of(cells, OBJECT if is_number_type and isinstance(dtype, np.dtype) else dtype)
    except pd.errors.OutOfBoundsDatetime:
        # Spark's timestamps pass the range of the nanoseconds that they state.
        lookup = pd.array(cells, dtype := np.dtype("M8[us]"))
    except (TypeError, ValueError):  # the holdout has what the training split's type cannot hold
        return None
    return InputConverter(column, feature, dtype, lookup, is_as_given=True)


def written_cells(column: Column) -> list[str | None]:
    """List a coded column's cells by code, as its source spells them. The missing value's is last."""
    written, rows = column.originals.written, column.originals.first_rows
    own = [written[code] if rows[code] >= 0 else column.values[code] for code in range(column.codes)]
    return [*own, written[MISSING]]


def own_cells_of(column: Column) -> list[Any]:
    """List a typed column's cells, by code or by number. The missing value's is last."""
    originals = column.originals
    if originals.own is None:
        return list(originals.written)
    if column.kind == "boolean":  # one of the two may never occur
        return [False, True, *originals.own[2:]]
    return list(originals.own)


def imputed_marker(feature: Feature) -> Any:
    return np.nan if feature.imputes[0] is pd.NA else feature.imputes[0]


def array_of(values: Sequence[Any], dtype: Any) -> Any:
    """Make an array of codes for a category column, of floats for numpy's numbers, and else of the type."""
    if isinstance(dtype, pd.CategoricalDtype):
        return np.array(values, dtype=np.int32)
    if not isinstance(dtype, np.dtype) or dtype.kind in "mM":
        return pd.array([None if is_blank(value) else value for value in values], dtype)
    return np.fromiter(values, object, len(values)) if dtype.kind == "O" else np.array(values, np.float64)
