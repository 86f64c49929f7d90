"""The `data:` section: which tables to read, and how."""

import io
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from attrisk.spec.base import FilePath, Section, Text, as_list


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
    missing: Texts | None = None
    """What stands for a missing value, besides an empty cell. In files the default is `?`."""
    replace: dict[Text, dict[Text, Text | None]] = Field(default_factory=dict)
    """For each column, values to read as other values. `null` makes one missing."""
    as_text: Texts = ()
    """Columns to keep as text although they look like numbers."""
    tidy: bool | None = None
    """Whether to trim values and merge those that differ only in letter case, spaces or a final dot.
    By default files are tidied and DataFrames are not."""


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
