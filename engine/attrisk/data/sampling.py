"""Seeded samples of a table. Whoever reads a shard picks its records, so the driver sees only the sample."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Array
from attrisk.core.seeds import in_sample
from attrisk.data.records import BLOCK_ROWS, Records, Shard, Split
from attrisk.data.table import Table

_SPACED_RUNS = 32
_MOST_CELLS = 1 << 23  # in a sample that is kept, or read at once


@dataclass(frozen=True)
class Sample:
    """A seeded sample of a table. A smaller one lies inside a larger one, so one pass serves several."""

    table: Table
    splits: tuple[Split, ...]
    share: float
    seed: int

    @classmethod
    def of(cls, table: Table, splits: Iterable[Split], size: int, seed: int = 0) -> "Sample":
        """Choose about `size` records of some splits, in row order; all if the splits have no more."""
        chosen = tuple(splits)
        return cls(table, chosen, min(1, size / sum(table.sizes[split] for split in chosen)), seed)

    def records(self, names: Iterable[str]) -> Records:
        """Read some columns of the sampled records."""
        chosen = list(dict.fromkeys(names))
        return Records.concat([self._of_split(split, chosen) for split in self.splits])

    def columns(self, names: Sequence[str]) -> Iterator[tuple[str, Array]]:
        """Read the sample a few columns at a time, so that a wide table never fills memory."""
        step = max(1, int(_MOST_CELLS / (self.share * sum(self.table.sizes.values()))))
        for start in range(0, len(names), step):
            yield from self.records(names[start : start + step]).columns.items()

    def _of_split(self, split: Split, names: Sequence[str]) -> Records:
        table, key = self.table, ("sample", split, self.seed)
        share, kept = table.remembered.get(key, (0, None))
        if share < self.share:
            enough = np.clip(_MOST_CELLS // (2 * len(table.columns)), BLOCK_ROWS, 4 * BLOCK_ROWS)
            share = max(self.share, min(1, int(enough) / table.sizes[split]))  # for most later samples
            is_small = share * table.sizes[split] * len(table.columns) <= _MOST_CELLS
            pick = functools.partial(_sampled, share if is_small else self.share, self.seed)
            read = table.columns if is_small else names or list(table.columns)[:1]
            kept = Records.concat(table.map(pick, table.blocks([split]), read))
            if is_small:
                table.remembered[key] = share, kept
        return _sampled(self.share, self.seed, kept.select(names))


def _sampled(share: float, seed: int, records: Records) -> Records:
    return records.take(in_sample(records.rows, share, seed))


def spaced_sample(table: Table, split: Split, names: Sequence[str], size: int) -> Records:
    """Read at most `size` records from evenly spaced places, with no pass over the split."""
    rows, length = table.sizes[split], size // _SPACED_RUNS
    if rows <= size:
        return table.read(split, 0, rows, names)
    starts = np.linspace(0, rows - length, _SPACED_RUNS).astype(int).tolist()
    return table.read_shards([Shard(split, start, start + length) for start in starts], names)


def labelled_records(table: Table, inputs: Sequence[str], label: str) -> Records:
    """Read a spaced sample of the training records that have a label."""
    key, names = "labelled", list(dict.fromkeys([*inputs, label]))
    pool = table.remembered.get(key)
    if pool is None or not set(names) <= set(pool.columns):
        pool = spaced_sample(table, "train", names, BLOCK_ROWS)
        if len(pool) * len(names) <= _MOST_CELLS:
            table.remembered[key] = pool
    return only_labelled(table, pool.select(names), label)


def only_labelled(table: Table, records: Records, label: str) -> Records:
    """Drop the records that have no label."""
    return records.take(table.columns[label].present(records[label]))


def shuffled_sample(records: Records, size: int) -> Records:
    """Draw at most `size` of some records, in an order in which the first few are a fair sample too."""
    return records.take(seeds.shuffled(records.rows, size, 0, "preflight"))


def records_with_blanks(
    table: Table, names: Sequence[str], wanted: Sequence[str], label: str, each: int
) -> Records:
    """Read, for each of `names` that has missing values, the first `each` labelled records that lack it.

    The first record with an infinite number is among them, since models fail on those as they do on blanks.
    """
    columns = [table.columns[name] for name in names]
    sought = [
        (column, _block_of(table, row), is_blank)
        for column in columns
        for row, is_blank in ((column.first_blank, True), (column.first_infinite, False))
        if row is not None
    ]
    found = [table.read("train", 0, 0, wanted)]
    for block in dict.fromkeys(block for _, block, _ in sought):
        records = table.read(block.split, block.start, block.stop, wanted)
        is_labelled = table.columns[label].present(records[label])
        for column, _, is_blank in (one for one in sought if one[1] == block):
            is_odd = ~column.present(records[column.name]) if is_blank else np.isinf(records[column.name])
            found.append(records.take(np.flatnonzero(is_odd & is_labelled)[:each]))
    return Records.concat(found)


def _block_of(table: Table, row: int) -> Shard:
    """Find the block of a row, which counts through both splits."""
    split: Split = "train" if row < table.sizes["train"] else "holdout"
    own = row if split == "train" else row - table.sizes["train"]
    return Shard(split, own - own % BLOCK_ROWS, own - own % BLOCK_ROWS + BLOCK_ROWS)
