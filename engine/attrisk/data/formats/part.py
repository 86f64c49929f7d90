"""What every reader gives: one file's or DataFrame's cells, before any column has its type."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from attrisk.data.numerals import Notation


@dataclass(frozen=True)
class Part:
    """One file or DataFrame. A split is one or more parts, end to end."""

    name: str
    names: tuple[str, ...]
    batches: Callable[[Sequence[str]], Iterator[Sequence[pa.Array]]]
    """Reads the named columns, some records at a time."""
    typed: frozenset[str] = frozenset()
    """The columns that come with a type, so that their text is text even when it reads as a number."""
    notation: Notation = field(default_factory=Notation)
    in_memory: bool = False
    notes: list[str] = field(default_factory=list)
    """What the reader decided. Reading the batches may add to it."""
