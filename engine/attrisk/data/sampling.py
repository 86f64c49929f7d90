"""Seeded samples of a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk import seeds
from attrisk.arrays import Array, Ints
from attrisk.data.table import BLOCK_ROWS, Records, Split, Table, in_sample

_SPACED_RUNS = 32


@dataclass(frozen=True)
class Sample:
    """The sampled rows of each block of a table."""

    table: Table
    blocks: tuple[tuple[Split, Ints], ...]

    @classmethod
    def of(cls, table: Table, splits: Iterable[Split], size: int, seed: int) -> "Sample":
        sizes = {split: table.sizes[split] for split in splits}
        share = size / sum(sizes.values())
        blocks = []
        for split, total in sizes.items():
            for start in range(0, total, BLOCK_ROWS):
                rows = np.arange(start, min(start + BLOCK_ROWS, total))
                blocks.append((split, rows[in_sample(rows, share, seed)]))
        return cls(table, tuple((split, rows) for split, rows in blocks if len(rows)))

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.blocks)

    def __getitem__(self, name: str) -> Array:
        return np.concatenate(
            [
                self.table.load(split, name, int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]]
                for split, rows in self.blocks
            ]
        )

    def records(self, names: Iterable[str]) -> Records:
        return Records(
            np.concatenate([rows for _, rows in self.blocks]), {name: self[name] for name in names}
        )


def spaced_sample(table: Table, split: Split, names: Sequence[str], size: int) -> Records:
    """The whole split if it has at most `size` records, or else that many from evenly spaced places."""
    rows = table.sizes[split]
    if rows <= size:
        return table.read(split, 0, rows, names)
    length = size // _SPACED_RUNS
    starts = np.linspace(0, rows - length, _SPACED_RUNS).astype(int).tolist()
    return Records.concat([table.read(split, start, start + length, names) for start in starts])


def labelled_records(table: Table, inputs: Sequence[str], label: str) -> Records:
    """Labelled training records to draw from."""
    pool = spaced_sample(table, "train", [*inputs, label], BLOCK_ROWS)
    return pool.take(table.columns[label].present(pool[label]))


def shuffled_sample(records: Records, size: int) -> Records:
    """At most `size` of the records in a seeded order, so that the first few are a fair sample too."""
    keys = seeds.uniform(0, "preflight", records.rows)
    chosen = np.argpartition(keys, size)[:size] if len(keys) > size else np.arange(len(keys))
    return records.take(chosen[np.argsort(keys[chosen])])


def records_with_blanks(
    table: Table, names: Sequence[str], wanted: Sequence[str], label: str, each: int
) -> Records:
    """For each of `names` that has missing values, the first labelled records that lack it."""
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
