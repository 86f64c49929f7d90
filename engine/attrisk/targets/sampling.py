"""Small samples for checks, drawn without a pass over a large table."""

from collections.abc import Sequence

import numpy as np

from attrisk import seeds
from attrisk.data.table import BLOCK_ROWS, Records, Split, Table

_STRETCHES = 32


def stretches(table: Table, split: Split, names: Sequence[str], size: int) -> Records:
    """The whole split if it has at most `size` records, or else that many from evenly spaced places."""
    rows = table.sizes[split]
    if rows <= size:
        return table.read(split, 0, rows, names)
    length = size // _STRETCHES
    starts = np.linspace(0, rows - length, _STRETCHES).astype(int).tolist()
    return Records.concat([table.read(split, start, start + length, names) for start in starts])


def pool_of(table: Table, inputs: Sequence[str], label: str) -> Records:
    """Labelled training records to draw from."""
    pool = stretches(table, "train", [*inputs, label], BLOCK_ROWS)
    return pool.take(table.columns[label].present(pool[label]))


def draw(records: Records, size: int) -> Records:
    """At most `size` of the records in a seeded order, so that the first few are a fair sample too."""
    keys = seeds.uniform(0, "preflight", records.rows)
    chosen = np.argpartition(keys, size)[:size] if len(keys) > size else np.arange(len(keys))
    return records.take(chosen[np.argsort(keys[chosen])])


def with_blanks(table: Table, names: Sequence[str], wanted: Sequence[str], label: str, each: int) -> Records:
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
