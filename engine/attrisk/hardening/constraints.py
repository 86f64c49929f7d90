"""Notice a monotone constraint that a recipe lacks. It may matter greatly, and hardly move the answers."""

import numpy as np

from attrisk.core.arrays import Floats
from attrisk.data.records import Records
from attrisk.data.sampling import shuffled_sample
from attrisk.feed.target import Target

_RECORDS, _POINTS, _MOST_INPUTS = 60, 25, 100
_FEWEST_STEPS = 4  # fewer may all go one way by chance
_LEAST_FALL = 0.05  # of the whole rise
_UNMOVED = 1e-6


def lost_constraints(original: Target, refitted: Target, pool: Records) -> list[str]:
    """Name the inputs in which the original only ever moves one way, while its refit clearly turns back."""
    numeric = [one.column.name for one in original.converters if not one.column.is_coded]
    sample, lost = shuffled_sample(pool, _RECORDS), []
    for name in numeric[:_MOST_INPUTS] if original.has_scores and original.task.width <= 2 else ():
        values = pool[name][np.isfinite(pool[name])]
        if len(np.unique(values)) <= _FEWEST_STEPS:
            continue
        grid = np.unique(np.quantile(values, np.linspace(0, 1, _POINTS), method="lower"))
        asked = sample.take(np.repeat(np.arange(len(sample)), len(grid))).replace(
            {name: np.tile(grid, len(sample))}
        )
        steps = _steps(original, asked, len(grid))
        direction = np.sign(steps.sum())
        if (direction * steps).min() < -_UNMOVED or np.median(
            (np.abs(steps) > _UNMOVED).sum(axis=1)
        ) < _FEWEST_STEPS:
            continue
        again = direction * _steps(refitted, asked, len(grid))
        if np.mean(-again.clip(max=0).sum(axis=1) > _LEAST_FALL * again.clip(0).sum(axis=1)) > 0.5:
            lost.append(name)
    return lost


def _steps(target: Target, asked: Records, points: int) -> Floats:
    """Give each record's change of answer from one point of the grid to the next."""
    return np.diff(target.task.scores(target.query(asked))[:, -1].reshape(-1, points))
