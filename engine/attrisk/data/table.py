"""A staged table: typed once, encoded as numbers, and read back a shard at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Bools, Ints

Split: TypeAlias = Literal["train", "holdout"]
Kind: TypeAlias = Literal["text", "boolean", "integer", "number"]

MISSING = -1
BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Column:
    """A column's one type for the whole run, across both splits.

    Text and boolean columns are held as int32 codes into the sorted `values`, with `MISSING` for no value.
    Integer and number columns are held as float64, with NaN for no value.
    """

    name: str
    kind: Kind
    values: tuple[str, ...] = ()
    has_missing: bool = False
    digest: str = ""
    """Names the column's content in both splits, however it was stored or batched."""
    written: tuple[str, ...] = ()
    """Each of `values` as the file spells it, spaces included; empty when trimming changed nothing."""
    missing_written: tuple[str, ...] = ()
    """The tokens that the file has for a missing value in a text column, as it spells them."""

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "boolean")

    @property
    def blank(self) -> float:
        """What stands for a missing value."""
        return MISSING if self.is_coded else np.nan

    def present(self, held: Array) -> Bools:
        return np.asarray(held != MISSING if self.is_coded else ~np.isnan(held))

    def text(self, held: float) -> str:
        """One value as users read it: an integer reads `1`, and a missing value is empty."""
        if self.is_coded:
            return "" if held == MISSING else self.values[int(held)]
        return "" if np.isnan(held) else number_text(float(held))


def number_text(number: float) -> str:
    return str(int(number)) if number.is_integer() and abs(number) < 2**63 else repr(number)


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
        return Records(self.rows[which], {name: held[which] for name, held in self.columns.items()})

    def select(self, names: Iterable[str]) -> "Records":
        return Records(self.rows, {name: self.columns[name] for name in names})

    def replace(self, columns: Mapping[str, Array]) -> "Records":
        return Records(self.rows, {**self.columns, **columns})

    @staticmethod
    def concat(parts: Sequence["Records"]) -> "Records":
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].columns}
        return Records(np.concatenate([part.rows for part in parts]), columns)


@dataclass(frozen=True)
class Table:
    """The training split and, if given, the holdout. It stays in the driver; workers are sent `Records`."""

    columns: Mapping[str, Column]
    sizes: Mapping[Split, int]
    load: Callable[[Split, str, int, int], Array]
    """One column of one split, from a start row up to a stop row."""
    notes: tuple[str, ...] = ()
    """What reading decided that the user should know, such as a skipped title row."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Columns that nobody asked for and that could not be staged, each with the reason."""
    _distinct: dict[tuple[str, Split | None], tuple[Array, Ints]] = field(default_factory=dict, repr=False)

    def read(self, split: Split, start: int, stop: int, names: Iterable[str] | None = None) -> Records:
        stop = min(stop, self.sizes[split])
        chosen = self.columns if names is None else names
        return Records(np.arange(start, stop), {name: self.load(split, name, start, stop) for name in chosen})

    def shards(
        self, split: Split, names: Sequence[str] | None = None, size: int = BLOCK_ROWS
    ) -> Iterator[Records]:
        for start in range(0, self.sizes[split], size):
            yield self.read(split, start, start + size, names)

    def distinct(self, name: str, split: Split | None = None) -> tuple[Array, Ints]:
        """A column's values, sorted and with the missing one if it occurs, and how often each occurs."""
        if (name, split) not in self._distinct:
            counts = None
            for part in [split] if split else self.sizes:
                for shard in self.shards(part, [name], 16 * BLOCK_ROWS):
                    found = pd.Series(shard[name]).value_counts(dropna=False, sort=False)
                    counts = found if counts is None else counts.add(found, fill_value=0)
            assert counts is not None, "a staged split is never empty"
            counts = counts.sort_index()
            held = counts.index.to_numpy(np.int32 if self.columns[name].is_coded else np.float64)
            self._distinct[name, split] = held, counts.to_numpy(np.int64)
        return self._distinct[name, split]

    def present(self, name: str, split: Split | None = None) -> Array:
        """A column's values, sorted and without the missing one."""
        held = self.distinct(name, split)[0]
        return held[self.columns[name].present(held)]
