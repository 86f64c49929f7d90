"""Whether the table's numbers lie where the model's own landmarks do."""

from collections.abc import Sequence

import numpy as np

from attrisk.arrays import Floats
from attrisk.data.table import Records, Table
from attrisk.errors import AttriskError
from attrisk.targets.bound import BoundTarget
from attrisk.targets.feeds import Feed
from attrisk.targets.plausibility import Fit

_FEWEST_RECORDS = 100  # fewer may well miss most of a column's range


def out_of_range(feeds: Sequence[Feed], pool: Records, table: Table) -> dict[str, float]:
    """The columns whose range misses over a quarter of the model's landmarks, and the share missed."""
    found = {}
    for feed in feeds if len(pool) >= _FEWEST_RECORDS else ():
        name, landmarks = feed.column.name, np.array(feed.feature.landmarks)
        if len(landmarks) == 0 or feed.column.is_coded or feed.feature.categories is not None:
            continue
        # An imputer may fill in a number far from all the others.
        if feed.feature.imputes and (feed.column.has_missing or not np.isnan(feed.feature.imputes[0] or 0)):
            continue
        if _missed(landmarks, pool[name]) > 0.25:
            shards = table.shards("train", [name], 1 << 20)
            ends = [ufunc.reduce(shard[name]) for shard in shards for ufunc in (np.fmin, np.fmax)]
            if (share := _missed(landmarks, np.array(ends))) > 0.25:
                found[name] = share
    return found


def fits_better_scaled(target: BoundTarget, sample: Records, fit: Fit) -> bool:
    """For a model without landmarks: whether it knows its training records better once they are scaled."""
    feeds = [feed for feed in target.feeds if not feed.column.is_coded and feed.by_number is None]
    if all(feed.feature.landmarks for feed in feeds):
        return False
    standard, unit = {}, {}
    for name, held in sample.select(feed.column.name for feed in feeds).columns.items():
        low, high = np.fmin.reduce(held), np.fmax.reduce(held)
        if -np.inf < low < high < np.inf:
            standard[name] = (held - np.nanmean(held)) / np.nanstd(held)
            unit[name] = (held - low) / (high - low)
    try:
        answers = target.ask(Records.concat([sample.replace(standard), sample.replace(unit)]))
    except AttriskError:
        return False
    best = max(fit.correlation(scores) for scores in np.split(answers.scores(fit.classes), 2))
    return best > max(0, fit.correlation(fit.answers.scores(fit.classes))) + 2 * fit.margin


def _missed(landmarks: Floats, values: Floats) -> float:
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    margin = 1e-5 * max(abs(low), abs(high), 1e-9)  # models keep float32
    return float(np.mean((landmarks < low - margin) | (landmarks > high + margin))) if low < high else 0.0
