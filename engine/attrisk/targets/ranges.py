"""Whether the table's numbers lie where the model's own landmarks do."""

from collections.abc import Sequence

import numpy as np

from attrisk.arrays import Floats
from attrisk.data.table import Records, Table
from attrisk.targets.feeds import Feed

_FEWEST_RECORDS = 100  # fewer may well miss most of a column's range


def as_landmarks(thresholds: Floats) -> tuple[float, ...]:
    """A tree's split points. One or two prove nothing, since the split for missing values lies outside."""
    distinct = np.unique(thresholds[np.abs(thresholds) < 1e30])
    return tuple(distinct.tolist()) if len(distinct) > 2 else ()


def out_of_range(feeds: Sequence[Feed], pool: Records, table: Table) -> dict[str, float]:
    """The columns whose range misses most of the model's landmarks, and the share that it misses."""
    found = {}
    for feed in feeds if len(pool) >= _FEWEST_RECORDS else ():
        name, landmarks = feed.column.name, np.array(feed.feature.landmarks)
        if len(landmarks) == 0 or feed.column.is_coded or feed.feature.categories is not None:
            continue
        # An imputer may fill in a number far from all the others.
        if feed.feature.imputes and (feed.column.has_missing or not np.isnan(feed.feature.imputes[0] or 0)):
            continue
        if _missed(landmarks, pool[name]) > 0.5:
            shards = table.shards("train", [name], 1 << 20)
            ends = [ufunc.reduce(shard[name]) for shard in shards for ufunc in (np.fmin, np.fmax)]
            if (share := _missed(landmarks, np.array(ends))) > 0.5:
                found[name] = share
    return found


def _missed(landmarks: Floats, values: Floats) -> float:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    margin = 1e-5 * max(abs(low), abs(high), 1e-9)  # models keep float32
    return float(np.mean((landmarks < low - margin) | (landmarks > high + margin))) if low < high else 0.0
