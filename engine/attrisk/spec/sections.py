"""The smaller sections of a spec, and the field types that all sections share."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

Status: TypeAlias = Literal["private", "potentially-private", "review", "not-flagged"]


DEFAULT_BUDGET = 100_000_000
FUNCTION_NAME = re.compile(r"([\w./-]+\.py|\w+(\.\w+)*):[^\W\d]\w*(\.\w+)*")


class Section(BaseModel):
    """A frozen part of a spec, in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)


def _as_text(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, int | float) else value


def as_list(given: Any) -> Any:
    """Read one item as a list of it, and nothing as an empty list."""
    return [given] if isinstance(given, str | int | float | dict) else () if given is None else given


def is_address(path: str) -> bool:
    """Tell whether a path names a model in MLflow."""
    return path.startswith(("models:/", "runs:/"))


def _beside_the_spec(path: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder")
    if folder is None or "://" in path or is_address(path):
        return path
    expanded = Path(path).expanduser()
    return str(expanded) if expanded.is_absolute() else f"{folder}/{path.removeprefix('./')}"


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
"""A name or a value, which YAML may have read as a number."""

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

FilePath = Annotated[str, AfterValidator(_beside_the_spec)]
"""A path or a URL. A relative path starts from the spec file's folder."""


def _one_character(separator: str) -> str:
    separator = {"tab": "\t", "\\t": "\t"}.get(separator, separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise ValueError("give one character, such as ';', or the word tab")
    return separator


def _known_encoding(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError("give a known encoding, such as utf-8, utf-16 or windows-1252") from None
    return encoding


Texts = Annotated[tuple[Text, ...], BeforeValidator(as_list, json_schema_input_type=Text | tuple[Text, ...])]


class ReadOptions(Section):
    """How to read a table. What is left out is detected."""

    columns: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """The names of all the columns, in order, for a text file or sheet without a header."""
    skip_rows: NonNegativeInt | None = None
    """How many lines stand above the table."""
    header_rows: NonNegativeInt | None = None
    """How many rows the header takes. The first names the columns, unless `columns` does."""
    sheet: Text | None = None
    """The workbook's sheet that holds the table."""
    separator: Annotated[str, AfterValidator(_one_character)] | None = None
    """The character between cells, or the word `tab`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other of the two may group thousands."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """A text file's encoding, such as `utf-8` or `windows-1250`."""
    escape: Literal["backslash"] | None = None
    """For a text file that writes a quote inside a quoted cell with a backslash, as Spark does."""
    missing: Texts | None = None
    """What stands for a missing value, besides an empty cell. In files the default is `?`."""
    replace: dict[Text, dict[Text, Text | None]] = Field(default_factory=dict)
    """For each column, values to read as other values. `null` makes one missing."""
    as_text: Texts = ()
    """Columns to keep as text although they look like numbers."""
    dates: Texts = ()
    """Text columns that the model takes as timestamps."""
    value_labels: bool | None = None
    """Whether a Stata or SPSS file's value labels replace its codes. By default they do, as in pandas."""
    tidy: bool | None = None
    """Whether to trim values and merge those that differ only in letter case, spaces or a final dot.
    By default files are tidied and DataFrames are not."""


class SplitSpec(Section):
    """The column that says which split each record is in. Records with any other value are left out."""

    column: Text
    train: Text | Annotated[tuple[Text, ...], Field(min_length=1)]
    """Its value, or values, in the records that the model was trained on."""
    holdout: Text | None = None
    """Its value in the records that the model never saw."""

    @model_validator(mode="after")
    def _has_two_values(self) -> Self:
        trained = [one.strip().lower() for one in as_list(self.train)]
        if self.holdout is not None and self.holdout.strip().lower() in trained:
            raise ValueError("`train` and `holdout` have the same value. Give each its own")
        return self


class DataSpec(ReadOptions):
    """The records that the model was trained on, and optionally others."""

    train: FilePath | tuple[FilePath, ...]
    """The records that the model was trained on. Several files are read one after the other."""
    holdout: FilePath | tuple[FilePath, ...] | None = None
    """Records of the same population that the model was never trained on."""
    label: Text
    """The column that the model predicts."""
    also_known: Texts = ()
    """Columns that the attacker knows although the model does not take them."""
    split: SplitSpec | None = None
    """For a table that holds both splits, the column that tells them apart."""
    person: Text | None = None
    """The column that tells which records belong to one person."""

    @model_validator(mode="after")
    def _has_one_holdout(self) -> Self:
        if self.holdout is not None and self.split and self.split.holdout is not None:
            raise ValueError("both `holdout` and `split.holdout` name a holdout. Keep one of them")
        return self


class Override(Section):
    """A status set by the user's judgement."""

    status: Status
    reason: Words
    """Why. It is printed beside the status."""


class ProxySpec(Section):
    """Settings of the search for potentially private columns."""

    attack: bool = False
    """In an audit, also attack every potentially private column that a model takes as input."""
    exclude: tuple[Text, ...] = ()
    """Columns to leave out of the search."""
    overrides: dict[Text, Override] = Field(default_factory=dict)
    """Statuses set by judgement, for each column by name."""
    threshold: Annotated[int, Field(ge=0, le=8)] = 5
    """A pair is relevant when its distance, in either direction, is at most this."""
    bins: Annotated[int, Field(ge=2, le=100)] = 5
    """How many equally filled levels a continuous column is cut into."""
    chi_square: Literal["cramers-v", "raw"] = "cramers-v"
    """What the chi-square filter ranks by. The raw statistic favours columns with many values."""
    absolute_rules: bool = True
    """Drop pairs that may be noise, and keep strong pairs whatever their distance."""


class QuerySpec(Section):
    """Limits on the fan-out."""

    budget: PositiveInt = DEFAULT_BUDGET
    """The most queries to send for one model, sensitive column and scenario. A larger grid is sampled."""
    log_each_up_to: NonNegativeInt = 1_000_000
    """A scenario of at most this many queries, and within the budget, logs each one beside the tallies."""
    unknown_as_missing: bool = False
    """Send unknown columns as missing values instead of enumerating them."""
    shortcuts: bool = True
    """Use the exact fast paths where they fit the model."""


def _check_name(text: Any) -> str:
    if not isinstance(text, str) or not FUNCTION_NAME.fullmatch(text):
        raise ValueError("write it as module:function, such as scoring:predict.")
    return text


def _check_function(given: Any) -> Any:
    return given if callable(given) else _check_name(given)


def _name_of(given: Any) -> str:
    return given if isinstance(given, str) else f"memory://{getattr(given, '__name__', type(given).__name__)}"


AsName = PlainSerializer(_name_of, return_type=str)
"""Writes an object that was given in Python by its name."""
FunctionName = Annotated[str, AfterValidator(_check_name)]
FunctionOrName = Annotated[
    str | Callable[..., Any], PlainValidator(_check_function, json_schema_input_type=str), AsName
]
"""`module:function`, or in Python the function itself."""


def _check_encoder(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, str | os.PathLike) and (text := os.fspath(given)):
        return text if FUNCTION_NAME.fullmatch(text) else _beside_the_spec(text, info)
    if not callable(given) and not hasattr(given, "transform"):
        raise ValueError("give the file of a fitted transformer, or module:function.")
    return given


Encoder = Annotated[Any, PlainValidator(_check_encoder, json_schema_input_type=str), AsName]
"""A transformer's file or `module:function`, or in Python the transformer or the function itself."""
