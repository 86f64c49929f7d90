"""What every reader gives: one file's or DataFrame's cells, before any column has its type."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from attrisk import limits
from attrisk.data.numerals import Notation
from attrisk.errors import InputError


@dataclass(frozen=True)
class Part:
    """One file or DataFrame. A split is one or more parts, end to end."""

    name: str
    names: tuple[str, ...]
    batches: Callable[[Sequence[str]], Iterator[Sequence[pa.Array]]]
    """Reads the named columns, some records at a time."""
    typed: Container[str] = ()
    """The columns that come with a type, so that their text is text even when it reads as a number."""
    notation: Notation = field(default_factory=Notation)
    in_memory: bool = False
    notes: list[str] = field(default_factory=list)
    """What the reader decided. Reading the batches may add to it."""


def check_width(name: str, columns: int) -> None:
    if columns > limits.COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit is {limits.COLUMNS:,}. "
            "Save a table of only the columns that the audit needs."
        )


def no_records(name: str) -> InputError:
    return InputError(f"{name} holds no records. Give a table with at least one.")
