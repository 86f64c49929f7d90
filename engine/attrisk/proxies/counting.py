"""The contingency table of every pair of columns, counted a shard at a time.

Counting each pair by itself would visit every record once for each pair. Instead, neighbouring columns are
packed into one byte. One `bincount` over two packs then holds the tables of all their pairs, as its margins.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.data.levels import Levels
from attrisk.data.table import Table

PASS_CELLS = 1 << 23  # the most counts held at once; wider tables are read in several passes
SHARD_ROWS = 1 << 18
_SHARD_BYTES = 1 << 25
_PACK_CODES = 256


@dataclass(frozen=True)
class Pack:
    """Neighbouring columns whose levels, taken together, fit in one byte."""

    first: int
    sizes: tuple[int, ...]

    @property
    def codes(self) -> int:
        return int(np.prod(self.sizes))

    @cached_property
    def indicator(self) -> Floats:
        """Of (joint code, level of any of the columns): 1 where the code holds the level."""
        levels = np.unravel_index(np.arange(self.codes), self.sizes)
        return np.hstack([np.eye(size)[level] for size, level in zip(self.sizes, levels, strict=True)])


@dataclass(frozen=True)
class Pass:
    """One reading of the table: each of the first `leading` packs against itself and all after it."""

    packs: tuple[Pack, ...]
    leading: int


@dataclass(frozen=True)
class Shard:
    """A work unit: some records' joint codes, as bytes of (pack, record)."""

    name: str
    codes: Array

    def __str__(self) -> str:
        return self.name


def plan_passes(sizes: Sequence[int], records: int) -> list[Pass]:
    """Pack columns with these numbers of levels, and share the packs among as few passes as fit."""
    most = min(_PACK_CODES, np.sqrt(records))  # joint tables larger than the data would not pay
    packs: list[Pack] = []
    for index, size in enumerate(sizes):
        if packs and packs[-1].codes * size <= most:
            packs[-1] = Pack(packs[-1].first, (*packs[-1].sizes, size))
        else:
            packs.append(Pack(index, (size,)))
    passes = []
    while packs:
        widths = np.array([sum(pack.sizes) for pack in packs])
        cells = np.cumsum(widths * np.cumsum(widths[::-1])[::-1])
        leading = max(1, int(np.searchsorted(cells, PASS_CELLS, side="right")))
        passes.append(Pass(tuple(packs), leading))
        packs = packs[leading:]
    return passes


def shards_of(table: Table, levels: Mapping[str, Levels], packs: Sequence[Pack]) -> Iterator[Shard]:
    names = list(levels)
    size = min(SHARD_ROWS, _SHARD_BYTES // len(packs))
    for split, total in table.sizes.items():
        for start in range(0, total, size):
            stop = min(start + size, total)
            codes = np.zeros((len(packs), stop - start), np.uint8)
            for joint, pack in zip(codes, packs, strict=True):
                for place, name in enumerate(names[pack.first : pack.first + len(pack.sizes)]):
                    if place:
                        joint *= np.uint8(len(levels[name]))  # noqa: PLW2901
                    joint += levels[name].codes(table.load(split, name, start, stop)).astype(np.uint8)  # noqa: PLW2901
            yield Shard(f"pairs of columns in {split} rows {start} to {stop}", codes)


def count_shard(reading: Pass, shard: Shard) -> list[Ints]:
    """For each leading pack a strip of tables: its columns' levels by those of it and of all later packs."""
    strips: list[Ints] = []
    keys = np.empty(shard.codes.shape[1], np.intp)
    for index, left in enumerate(reading.packs[: reading.leading]):
        low = shard.codes[index].astype(np.uint16)
        tables = []
        for right, high in zip(reading.packs[index:], shard.codes[index:], strict=True):
            # Without `dtype`, NumPy 1 multiplies bytes by a small scalar in bytes, and overflows.
            np.add(np.multiply(high, left.codes, dtype=np.uint16), low, out=keys)
            joint: Array = np.bincount(keys, minlength=right.codes * left.codes).reshape(right.codes, -1)
            if len(left.sizes) > 1:
                joint = joint @ left.indicator
            tables.append(joint.T @ right.indicator if len(right.sizes) > 1 else joint.T)
        strips.append(np.hstack(tables).astype(np.int32))
    return strips


def rows_of(reading: Pass, strips: Sequence[Ints]) -> Iterator[tuple[int, Ints, list[int]]]:
    """For each leading column: its index, its tables with the later columns side by side, their widths."""
    for index, (pack, strip) in enumerate(zip(reading.packs, strips, strict=False)):
        sizes = [size for later in reading.packs[index:] for size in later.sizes]
        for place, stop in enumerate(np.cumsum(pack.sizes)):
            if widths := sizes[place + 1 :]:
                yield pack.first + place, strip[stop - sizes[place] : stop, stop:], widths
