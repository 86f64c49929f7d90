"""Convert a staged column back to what the model was trained on: its spelling, type and missing marker."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Bools
from attrisk.data.spellings import plain
from attrisk.data.table import Column
from attrisk.errors import InputError
from attrisk.targets.adapter import Feature
from attrisk.targets.diagnostics import ModelError

NA_WORDS = frozenset(
    {"", "#N/A", "#NA", "<NA>", "N/A", "n/a", "NA", "NULL", "null", "NaN", "nan", "-NaN", "-nan", "None"}
)
"""Values that `pandas.read_csv` takes for missing, and that a model trained through it has never seen."""

FILLERS = ("nan", "missing", "Missing", "None", "unknown", "Unknown", "NA", "", "missing_value")
"""What people put in place of a missing category."""


def is_blank(value: Any) -> bool:
    """Tell whether one of a model's own values stands for a missing one."""
    return value is None or value is pd.NA or (isinstance(value, float | np.floating) and math.isnan(value))


def as_number(value: Any) -> float | None:
    """Read a finite number or a truth value, also from text; None for anything else."""
    text = str(value).strip().casefold()
    if text in ("true", "false"):
        return float(text == "true")
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def text_of(value: Any) -> str:
    """Spell a model's value as a table would."""
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value)) if is_whole else str(value).strip()


def folded(value: Any) -> Hashable:
    """Reduce a value to what all its spellings share."""
    number = as_number(value)
    return plain(str(value)).casefold() if number is None else number


class Vocabulary:
    """A model's categories or classes. The closest spelling wins: exact, then trimmed, then folded."""

    def __init__(self, values: Sequence[Any]) -> None:
        present = [(place, value) for place, value in enumerate(values) if not is_blank(value)][::-1]
        self._exact = {str(value): place for place, value in present}
        self._trimmed = {str(value).strip(): place for place, value in present}
        self._folded = {folded(value): place for place, value in present}

    def find(self, value: Any) -> int | None:
        """Find the value's place, if it has one."""
        text = str(value)
        if text in self._exact:
            return self._exact[text]
        return self._trimmed.get(text.strip(), self._folded.get(folded(value)))


@dataclass(frozen=True)
class Spelling:
    """How text is written for a model that does not list its categories."""

    as_in_file: bool = False
    """With the spaces that the file has around it."""
    blank: str | None = None
    """The text for a missing value. None is NaN, and "?" is whatever the file has."""
    as_pandas_reads: bool = False
    """With `NA_WORDS` as missing, and as numbers if the rest are, such as codes with leading zeros."""


@dataclass(frozen=True)
class InputConverter:
    """Converts one staged column to what the model takes."""

    column: Column
    feature: Feature
    dtype: Any
    """Of the result, unless a missing value forces a wider one."""
    lookup: Array | None = None
    """For a coded column, what each code becomes. The missing value's is last."""
    by_number: Mapping[float, Any] | None = None
    """For numbers that the model takes as categories, what each known one becomes."""
    blank: Any = np.nan
    unseen: Bools = field(default_factory=lambda: np.zeros(1, bool))
    """Whether the model lists its categories without each code's value. The missing value's is last."""

    def __call__(self, encoded: Array) -> Any:
        if self.lookup is not None:
            values = self.lookup[encoded]
        elif self.by_number is not None:
            codes, numbers = pd.factorize(encoded)
            values = _array([*map(self._spell, numbers.tolist()), self.blank], self.dtype)[codes]
        else:
            values = encoded
        if isinstance(self.dtype, pd.CategoricalDtype):
            return pd.Categorical.from_codes(values, dtype=self.dtype, validate=False)
        if self.dtype.kind in "ib":
            return self._narrowed(values)
        # A Series, or pandas would convert text to its own string type, which is slow and loses None.
        return pd.Series(values, dtype=self.dtype, copy=values is encoded)

    def is_unseen(self, values: Array) -> Bools:
        """Tell which values the model was never trained on, as far as it says."""
        if self.feature.categories is None:
            return np.zeros(len(values), bool)
        if self.column.is_coded:
            return self.unseen[values]
        return np.where(np.isnan(values), self.unseen[-1], ~np.isin(values, list(self.by_number or ())))

    def _spell(self, number: float) -> Any:
        assert self.by_number is not None
        if number in self.by_number:
            return self.by_number[number]
        if isinstance(self.dtype, pd.CategoricalDtype):
            return -1
        return self.column.text(number) if self.dtype.kind == "O" else number

    def _narrowed(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            narrow = values.astype(self.dtype)
        if np.array_equal(narrow, values):
            return narrow
        if self.feature.takes in ("integer", "boolean"):
            raise ModelError(
                f"It takes only {self.feature.takes}s in {self.column.name!r}, which has missing or other "
                "values. Fill or convert them as they were for training."
            )
        return np.array(values, dtype=np.float64)


def converter_for(column: Column, feature: Feature, spelling: Spelling) -> InputConverter:
    """Build the converter from a column to one of the model's inputs."""
    if feature.categories is not None:
        return _from_categories(column, feature, feature.categories)
    if feature.takes == "category":
        raise InputError(
            f"It takes {column.name!r} as a category, but has not kept the training categories.\n"
            f"List them in their training order (pandas sorts them): `categories: {{{column.name}: [...]}}`."
        )
    if feature.takes in ("number", "integer", "boolean") or (
        feature.takes == "any" and column.kind != "text"
    ):
        return _as_numbers(column, feature)
    if feature.takes == "date":
        moments = pd.to_datetime([*column.values, None], format="ISO8601", utc=True).tz_convert(feature.zone)
        return InputConverter(column, feature, moments.dtype, moments.array)
    if spelling.as_pandas_reads and feature.takes == "any" and spells_numbers(column):
        return _as_numbers(column, feature)
    blank = _marker(feature) if feature.imputes else _blank_text(column, feature, spelling)
    if not column.is_coded:
        return InputConverter(column, feature, np.dtype(object), by_number={}, blank=blank)
    texts = column.written if spelling.as_in_file and column.written else column.values
    values = [blank if spelling.as_pandas_reads and text in NA_WORDS else text for text in texts]
    return InputConverter(column, feature, np.dtype(object), _array([*values, blank], np.dtype(object)))


def needs_codes(column: Column, feature: Feature) -> bool:
    """Tell whether the model takes codes for this column, and has not kept which value each stands for."""
    is_encoded = (
        feature.takes in ("number", "integer") and column.kind == "text" and not spells_numbers(column)
    )
    return feature.categories is None and (is_encoded or feature.takes == "category")


def spells_numbers(column: Column) -> bool:
    """Tell whether a text column holds nothing but numbers and words for a missing value."""
    return column.kind == "text" and all(
        text in NA_WORDS or as_number(text) is not None for text in column.values
    )


def _as_numbers(column: Column, feature: Feature) -> InputConverter:
    kind = column.kind if feature.takes == "any" else feature.takes
    is_fixed = feature.takes != "any" or not column.has_missing
    dtype = np.dtype({"integer": np.int64, "boolean": bool}.get(kind, float) if is_fixed else float)
    if not column.is_coded:
        return InputConverter(column, feature, dtype)
    numbers = [np.nan if text in NA_WORDS else as_number(text) for text in column.values]
    if None in numbers:
        raise InputError(
            f"It takes numbers in {column.name!r}, but the table has text there: it was trained on encoded "
            "values.\nAudit a Pipeline that includes the encoder, or list the values in the order of their "
            f"codes: `categories: {{{column.name}: [...]}}`."
        )
    if kind == "boolean" and not is_fixed:
        dtype = np.dtype(object)
        return InputConverter(column, feature, dtype, _array([*map(bool, numbers), np.nan], dtype))
    return InputConverter(column, feature, dtype, np.array([*numbers, np.nan]))


def _from_categories(column: Column, feature: Feature, categories: tuple[Any, ...]) -> InputConverter:
    vocabulary = Vocabulary(categories)
    places = [vocabulary.find(text) for text in column.written or column.values]
    dtype, own, blank = _own_values(feature, categories)
    blank_place = _blank_place(column, feature, categories, set(places))
    if blank_place is not None:
        blank = own[blank_place]
    knows_blank = blank_place is not None or bool(feature.imputes) or feature.takes not in ("any", "text")
    if not column.is_coded:
        numbers = ((as_number(value), own[place]) for place, value in enumerate(categories))
        by_number = {number: value for number, value in numbers if number is not None}
        return InputConverter(column, feature, dtype, None, by_number, blank, np.array([not knows_blank]))
    values, unseen = [], []
    for text, place in zip(column.values, places, strict=True):
        is_blank_word = place is None and knows_blank and text in NA_WORDS
        unseen.append(place is None and not is_blank_word)
        if place is not None:
            values.append(own[place])
        else:
            values.append(text if dtype.kind == "O" and feature.takes != "category" and unseen[-1] else blank)
    lookup = _array([*values, blank], dtype)
    return InputConverter(column, feature, dtype, lookup, unseen=np.array([*unseen, not knows_blank]))


def _own_values(feature: Feature, categories: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """Choose the type to feed, what stands for each category in it, and what stands for none."""
    if feature.takes == "category":
        return pd.CategoricalDtype(list(categories), feature.is_ordered), range(len(categories)), -1
    if feature.takes in ("number", "integer"):
        return np.dtype(np.int64 if feature.takes == "integer" else float), range(len(categories)), np.nan
    blank = _marker(feature) if feature.imputes else "nan" if feature.takes == "text" else np.nan
    types = {type(value) for value in categories}
    is_exact = len(types) == 1 and types < {int, float, bool} and not any(abs(c) > 2**53 for c in categories)
    dtype = types.pop() if is_exact else object
    return np.dtype(dtype), categories, blank


def _blank_place(
    column: Column, feature: Feature, categories: tuple[Any, ...], taken: set[int | None]
) -> int | None:
    """Find the category that meant missing in training: the file's own token, NaN, or a filler."""
    spare = {str(value).strip(): place for place, value in enumerate(categories) if place not in taken}
    tokens = [token.strip() for token in column.missing_written]
    blanks = [place for place, value in enumerate(categories) if is_blank(value)]
    for place in (*map(spare.get, tokens), *blanks[::-1], spare.get("?")):
        if place is not None:
            return place
    return None if feature.imputes else next((spare[word] for word in FILLERS if word in spare), None)


def _marker(feature: Feature) -> Any:
    return np.nan if feature.imputes[0] is pd.NA else feature.imputes[0]


def _blank_text(column: Column, feature: Feature, spelling: Spelling) -> Any:
    if spelling.blank == "?" and column.missing_written:
        token = column.missing_written[0]
        return token if spelling.as_in_file else token.strip()
    if spelling.blank in (None, "?"):
        return "nan" if feature.takes == "text" else np.nan
    return spelling.blank


def _array(values: list[Any], dtype: Any) -> Array:
    """Make an array of codes for a category column, of objects for text, and of floats for the rest."""
    if isinstance(dtype, pd.CategoricalDtype):
        return np.array(values, dtype=np.int32)
    return np.array(values, dtype=object if dtype.kind == "O" else np.float64)
