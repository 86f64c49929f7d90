"""Records, and the shards that name them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from attrisk.core.arrays import Array, Bools, Ints

Split: TypeAlias = Literal["train", "holdout"]

BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Shard:
    """The rows of one split from `start` up to `stop`."""

    split: Split
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __str__(self) -> str:
        return f"{self.split} rows {self.start:,} to {self.stop - 1:,}"

    def cut(self, size: int) -> list["Shard"]:
        """Cut the shard into smaller ones, which meet at the multiples of `size`."""
        starts = range(self.start - self.start % size, self.stop, size) if len(self) else ()
        return [Shard(self.split, max(at, self.start), min(at + size, self.stop)) for at in starts]


@dataclass(frozen=True)
class Records:
    """Some records of one split, in the form that `Column` describes. The arrays are never written to."""

    rows: Ints
    """Each record's place in its split, from 0."""
    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def take(self, which: Ints | Bools | slice) -> "Records":
        if isinstance(which, np.ndarray) and which.dtype == bool:
            if which.all():
                return self
            which = np.flatnonzero(which)
        return Records(self.rows[which], {name: encoded[which] for name, encoded in self.columns.items()})

    def select(self, names: Iterable[str]) -> "Records":
        return Records(self.rows, {name: self.columns[name] for name in names})

    def replace(self, columns: Mapping[str, Array]) -> "Records":
        return Records(self.rows, {**self.columns, **columns})

    @staticmethod
    def concat(parts: Sequence["Records"]) -> "Records":
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].columns}
        return Records(np.concatenate([part.rows for part in parts]), columns)
