"""Whether the holdout repeats training records more often than chance explains."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from attrisk.arrays import Array
from attrisk.data.table import Records, Table
from attrisk.targets.sampling import stretches

_TRAIN_ROWS, _HOLDOUT_ROWS = 1 << 18, 1 << 16


def copied_share(table: Table, names: Sequence[str]) -> float:
    """The share of the holdout that seems to be copied from the training split; 0 unless that is clear.

    People can be alike on a few columns, so the yardstick is how often a training record has a twin among
    the other training records. A large table is judged from stretches of it, which gives a lower bound.
    """
    train = pd.Index(_hashes(stretches(table, "train", names, _TRAIN_ROWS)))
    holdout = pd.Index(_hashes(stretches(table, "holdout", names, _HOLDOUT_ROWS)))
    seen = float(holdout.isin(train).mean())
    if seen == 0:
        return 0.0
    chance = float(train.duplicated(keep=False).mean())
    pooled = (seen * len(holdout) + chance * len(train)) / (len(holdout) + len(train))
    # Twins come in pairs, which doubles the variance on the training side.
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(holdout) + 2 / len(train)))
    return (seen - chance) / (1 - chance) if seen - chance > 4 * error else 0.0


def _hashes(records: Records) -> Array:
    hashes = np.zeros(len(records), np.uint64)
    for held in records.columns.values():
        hashes += held.view(np.uint64) if held.dtype == np.float64 else held.astype(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes
