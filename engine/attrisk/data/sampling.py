"""Seeded samples of a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk import seeds
from attrisk.arrays import Array, Ints
from attrisk.data.table import BLOCK_ROWS, Records, Split, Table
from attrisk.seeds import in_sample

_SPACED_RUNS = 32


@dataclass(frozen=True)
class Sample:
    """A seeded sample of a table. Columns are read one at a time, so a wide table never fills memory."""

    table: Table
    parts: tuple[tuple[Split, Ints], ...]
    """The sampled rows, a block of one split at a time."""

    @classmethod
    def of(cls, table: Table, splits: Iterable[Split], size: int, seed: int = 0) -> "Sample":
        """Choose about `size` records of some splits, in row order; all if the splits have no more."""
        sizes = {split: table.sizes[split] for split in splits}
        share = size / sum(sizes.values())
        parts = []
        for split, total in sizes.items():
            for start in range(0, total, BLOCK_ROWS):
                rows = np.arange(start, min(start + BLOCK_ROWS, total))
                parts.append((split, rows if share >= 1 else rows[in_sample(rows, share, seed)]))
        return cls(table, tuple((split, rows) for split, rows in parts if len(rows)))

    def __getitem__(self, name: str) -> Array:
        return np.concatenate([self._read(name, split, rows) for split, rows in self.parts])

    def records(self, names: Iterable[str]) -> Records:
        """Read some columns of the sampled records."""
        return Records(np.concatenate([rows for _, rows in self.parts]), {name: self[name] for name in names})

    def _read(self, name: str, split: Split, rows: Ints) -> Array:
        values = self.table.load(split, name, int(rows[0]), int(rows[-1]) + 1)
        return values if len(values) == len(rows) else values[rows - rows[0]]


def spaced_sample(table: Table, split: Split, names: Sequence[str], size: int) -> Records:
    """Read at most `size` records from evenly spaced places, with no pass over the split."""
    rows = table.sizes[split]
    if rows <= size:
        return table.read(split, 0, rows, names)
    length = size // _SPACED_RUNS
    starts = np.linspace(0, rows - length, _SPACED_RUNS).astype(int).tolist()
    return Records.concat([table.read(split, start, start + length, names) for start in starts])


def labelled_records(table: Table, inputs: Sequence[str], label: str) -> Records:
    """Read a spaced sample of the training records that have a label."""
    pool = spaced_sample(table, "train", [*inputs, label], BLOCK_ROWS)
    return pool.take(table.columns[label].present(pool[label]))


def shuffled_sample(records: Records, size: int) -> Records:
    """Draw at most `size` of some records, in an order in which the first few are a fair sample too."""
    return records.take(seeds.shuffled(records.rows, size, 0, "preflight"))


def records_with_blanks(
    table: Table, names: Sequence[str], wanted: Sequence[str], label: str, each: int
) -> Records:
    """Read, for each of `names` that has missing values, the first `each` labelled records that lack it."""
    found = [table.read("train", 0, 0, wanted)]
    for name in [name for name in names if table.columns[name].has_missing]:
        shards = ((split, shard) for split in table.sizes for shard in table.shards(split, [name]))
        for split, shard in shards:
            is_blank = ~table.columns[name].present(shard[name])
            if is_blank.any():
                records = table.read(split, int(shard.rows[0]), int(shard.rows[-1]) + 1, wanted)
                places = np.flatnonzero(is_blank & table.columns[label].present(records[label]))
                found.append(records.take(places[:each]))
                if len(places):
                    break
    return Records.concat(found)
