"""A seeded sample of a table, read one column at a time so that a wide table never fills memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Ints
from attrisk.data.table import BLOCK_ROWS, Records, Split, Table, in_sample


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
