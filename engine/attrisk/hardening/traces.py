"""Notice a step that a recipe lacks, although the proof could not.

A monotone constraint, or weights in trees that are grown in full, may hardly move the original's answers.
Both matter greatly in a new model with stricter settings.
"""

import math
from typing import NamedTuple

import numpy as np

from attrisk.contents.reading import contents_of
from attrisk.core.arrays import Floats
from attrisk.core.errors import listing
from attrisk.data.records import Records
from attrisk.data.sampling import shuffled_sample
from attrisk.feed.target import Target
from attrisk.models.adapter import parts_of, type_names

_RECORDS, _POINTS, _MOST_INPUTS = 60, 25, 100
_FEWEST_STEPS = 4  # fewer may all go one way by chance
_LEAST_FALL = 0.05  # of the whole rise
_UNMOVED = 1e-6


def lost_step(original: Target, refitted: Target, pool: Records) -> str | None:
    """Say what the original shows that a refit lacks, and how to give it."""
    own, again = (_leaf_weights(one) for one in (original, refitted))
    if (
        own
        and again
        and again.are_whole
        and not (own.are_whole and math.isclose(own.mean, again.mean, rel_tol=0.15))
    ):
        return (
            "Its trees were grown on weighted records. Name that column as `weight`, or give it a `trainer`."
        )
    if names := _lost_constraints(original, refitted, pool):
        return (
            f"Its answers are monotone in {listing(names)}, and those of a copy are not. Give it the "
            "constraints under `settings`, or a `trainer` that applies them."
        )
    return None


class _Weights(NamedTuple):
    mean: float
    are_whole: bool
    """As they are without weights, when they count how often a record was drawn."""


def _leaf_weights(target: Target) -> _Weights | None:
    """Read the weights of the records in scikit-learn's trees, unless they are named or scrubbed."""
    trees = [part for part in parts_of(target.model.adapter.fitted()) if "sklearn.Tree" in type_names(part)]
    if target.weight or not trees or contents_of(target.model.released).is_scrubbed:
        return None
    weights = np.concatenate([tree.weighted_n_node_samples for tree in trees])
    mean = np.mean([tree.weighted_n_node_samples[0] / tree.n_node_samples[0] for tree in trees])
    return _Weights(float(mean), bool(np.allclose(weights, weights.round(), 0, 1e-6)))


def _lost_constraints(original: Target, refitted: Target, pool: Records) -> list[str]:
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
