"""What every reader gives: the cells of one file or DataFrame, a chunk of records at a time."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from attrisk.core import limits
from attrisk.core.arrays import Bools
from attrisk.core.errors import InputError, raise_if_passing
from attrisk.core.locations import Location
from attrisk.data.cells import Cells
from attrisk.data.records import BLOCK_ROWS

_CHUNK_CELLS = 1 << 22
SMALL_FILE_BYTES = 1 << 20
BUNDLE_BYTES = 4 << 20
BUNDLE_FILES = 128  # more would save little, and leave workers idle while one waits for object storage


class AccessError(InputError):
    """A file was not handed over, so nothing is known of what it holds."""


@dataclass
class Part(ABC):
    """One file or DataFrame, or some row groups of a Parquet file. A split is its parts, end to end."""

    name: str
    names: tuple[str, ...]
    notes: list[str] = field(default_factory=list, kw_only=True)
    """What the reader decided. Reading the chunks may add to it."""
    labelled: set[str] = field(default_factory=set, kw_only=True)
    """The columns in which reading has put value labels in place of codes, without being told to."""

    def __post_init__(self) -> None:
        check_width(self.name, len(self.names))

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        """Read the named columns, some records at a time."""

    def check(self) -> None:  # noqa: B027
        """Refuse a part that is cut from files which have changed."""

    def seconds_per_record(self) -> float:
        """Estimate what reading one record costs."""
        return 6e-8 * len(self.names)


def chunk_rows(columns: int) -> int:
    """Count the records in a chunk: a block, or fewer in a wide table."""
    return min(BLOCK_ROWS, max(1_024, _CHUNK_CELLS // columns))


def check_width(name: str, columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > limits.COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit is {limits.COLUMNS:,}. "
            "Save a table of only the columns that the audit needs."
        )


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read into a message. Arrow's own may quote records, so it is not passed on."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise_if_passing(error, name)
        if number := getattr(error, "errno", None):
            cause = os.strerror(number)
        elif refusal := re.search(r"AWS Error (\w+)", str(error)):
            cause = f"the store answered {refusal[1]}. Check the address and the AWS_* variables"
        else:
            raise InputError(f"Cannot read {name}: it is damaged or cut short. Export it again.") from None
        raise AccessError(f"Cannot read {name}: {cause}.") from None


@dataclass
class Bundle(Part):
    """Consecutive files that give one chunk, as a chunk's fixed cost far outweighs a small file's records.

    It is named after its first file.
    """

    files: Sequence[Location]
    sizes: Sequence[int]
    """The number of records in each file."""


class _Chunked(Protocol):
    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]: ...

    def check(self) -> None: ...


@dataclass
class Excerpt(Part):
    """The `kept` records of a split's pieces. Its cells are those of the source, so they read the same."""

    pieces: Sequence[_Chunked]
    kept: Bools
    is_from_file: bool
    in_files: "Excerpt | None" = None
    """The same records as a worker can read them, where the driver is to hold these."""
    is_for_workers: bool = False
    """Whether they scan and read it, as they do a file."""

    def check(self) -> None:
        for piece in self.pieces:
            piece.check()

    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        start = 0
        for piece in self.pieces:
            for chunk in piece.chunks(names):
                rows = np.flatnonzero(self.kept[start : (start := start + len(chunk[0]))])
                if len(rows):
                    yield [cells.take(rows) for cells in chunk]
