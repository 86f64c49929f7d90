"""What every reader gives: the cells of one file or DataFrame, a chunk of records at a time."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from attrisk import limits
from attrisk.data.cells import Cells
from attrisk.data.records import BLOCK_ROWS
from attrisk.errors import InputError, raise_if_passing

_CHUNK_CELLS = 1 << 22


class AccessError(InputError):
    """A file was not handed over, so nothing is known of what it holds."""


@dataclass
class Part(ABC):
    """One file or DataFrame, or some row groups of a Parquet file. A split is its parts, end to end."""

    name: str
    names: tuple[str, ...]
    notes: list[str] = field(default_factory=list, kw_only=True)
    """What the reader decided. Reading the chunks may add to it."""

    def __post_init__(self) -> None:
        check_width(self.name, len(self.names))

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[list[Cells]]:
        """Read the named columns, some records at a time."""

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
