"""Convert a staged column to a model's input: its cells as they came, or the model's own categories."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from attrisk.core.arrays import Array, Bools
from attrisk.data.column import MISSING, Column
from attrisk.models.adapter import Feature
from attrisk.models.diagnostics import ModelError
from attrisk.models.vocabulary import FILLERS, MISSING_WORDS, Vocabulary, as_number, identity_of, is_blank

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


def to_categories(
    column: Column, feature: Feature, categories: tuple[Any, ...], *, is_typed: bool
) -> InputConverter:
    """Convert cells to categories. A typed source's cells stay as given if they are those very categories."""
    own_cells = (
        as_given(column, replace(feature, categories=None)) if is_typed and feature.takes == "any" else None
    )
    listed = (
        _for_codes(column, feature, categories)
        if column.is_coded
        else _for_numbers(column, feature, categories)
    )
    if own_cells is None:
        return replace(listed, is_as_given=is_typed and listed.dtype == column.originals.dtype)
    blank = [column.blank] * column.has_missing
    numbers = [] if column.is_coded else list(listed.by_number or ())
    values = np.array([*range(column.codes), *numbers, *blank], np.int32 if column.is_coded else np.float64)
    try:
        given, converted = (
            [*map(identity_of, pd.Series(one(values)).astype(object))] for one in (own_cells, listed)
        )
    except (TypeError, ValueError):  # the source's type cannot hold the categories
        return listed
    is_known = ~listed.is_unseen(values)
    if any(ours != theirs for ours, theirs, known in zip(given, converted, is_known, strict=True) if known):
        return listed
    if isinstance(own_cells.dtype, pd.StringDtype):  # an encoder turns it into objects first, for every query
        return replace(listed, is_as_given=True)
    return replace(own_cells, feature=feature, unseen=listed.unseen)


def _for_numbers(column: Column, feature: Feature, categories: tuple[Any, ...]) -> InputConverter:
    dtype, own, blank = _own_values(feature, categories)
    numbers = [as_number(value) for value in categories]
    by_number = {number: own[place] for place, number in enumerate(numbers) if number is not None}
    low, high = column.ends
    present = column.originals.numbers
    spare = [
        place
        for place, number in enumerate(numbers)
        if number is None or (not low <= number <= high if present is None else number not in present)
    ]
    token = column.originals.written[MISSING] if column.originals.written else None
    place = _blank_place(column, feature, categories, spare, token)
    unseen = np.array([place is None and not _takes_any_blank(feature)])
    return InputConverter(
        column, feature, dtype, None, by_number, blank if place is None else own[place], unseen
    )


def _for_codes(column: Column, feature: Feature, categories: tuple[Any, ...]) -> InputConverter:
    vocabulary, written = Vocabulary(categories), written_cells(column)
    is_present = column.present(np.array([*range(column.codes), MISSING])).tolist()
    places = [
        vocabulary.find(cell) if present else None for cell, present in zip(written, is_present, strict=True)
    ]
    if column.originals.is_typed:  # its very objects come first
        exact = {identity_of(value): place for place, value in enumerate(categories)}
        own_cells = own_cells_of(column)
        places = [exact.get(identity_of(cell), place) for cell, place in zip(own_cells, places, strict=True)]
    spare = sorted(set(range(len(categories))).difference(places))
    dtype, own, blank = _own_values(feature, categories)
    values, unseen, blanked = [], [], []
    for code, (cell, place, present) in enumerate(zip(written, places, is_present, strict=True)):
        is_blank_here = place is None and (not present or column.text(code) in MISSING_WORDS)
        found = (
            _blank_place(column, feature, categories, spare, None if present else cell)
            if is_blank_here
            else place
        )
        blanked += [column.text(code)] if is_blank_here and present else []
        unseen.append(found is None and not (is_blank_here and _takes_any_blank(feature)))
        is_kept = found is None and unseen[-1] and present and dtype == OBJECT
        values.append(own[found] if found is not None else column.text(code) if is_kept else blank)
    lookup = array_of(values, dtype)
    return InputConverter(column, feature, dtype, lookup, unseen=np.array(unseen), blanked=tuple(blanked))


def _own_values(feature: Feature, categories: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """Choose the type to feed, what stands for each category in it, and what stands for none."""
    if feature.takes == "category":
        return pd.CategoricalDtype(list(categories), feature.is_ordered), range(len(categories)), -1
    if feature.takes in ("number", "integer"):
        return np.dtype(np.int64 if feature.takes == "integer" else float), range(len(categories)), np.nan
    blank = imputed_marker(feature) if feature.imputes else "nan" if feature.takes == "text" else np.nan
    types = {type(value) for value in categories}
    if types - {type(pd.NaT)} == {pd.Timestamp}:
        return pd.Index(categories).dtype, categories, pd.NaT
    is_exact = len(types) == 1 and types < {int, float, bool} and not any(abs(c) > 2**53 for c in categories)
    return np.dtype(types.pop() if is_exact else object), categories, blank


def _takes_any_blank(feature: Feature) -> bool:
    return bool(feature.imputes) or feature.takes not in ("any", "text")


def _blank_place(
    column: Column, feature: Feature, categories: tuple[Any, ...], spare: Sequence[int], token: str | None
) -> int | None:
    """Find the category that meant missing in training: the file's own token, NaN, or a filler.

    `spare` are the places of the categories that no value of the table spells.
    """
    texts = {str(categories[place]).strip(): place for place in spare if not is_blank(categories[place])}
    blanks = [place for place, value in enumerate(categories) if is_blank(value)]
    for place in (texts.get(token.strip()) if token else None, *blanks[::-1], texts.get("?")):
        if place is not None:
            return place
    if feature.imputes:
        return None
    # An encoder that was trained on these records has seen their blanks as something.
    is_lone = len(texts) == 1 and feature.takes == "any" and column.has_training_blanks
    return next((texts[word] for word in (*FILLERS, *(texts if is_lone else ())) if word in texts), None)
