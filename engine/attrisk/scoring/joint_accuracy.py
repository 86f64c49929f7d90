"""Measure how often an attack guesses all of a record's sensitive columns at once."""

import functools
from collections.abc import Mapping

import numpy as np

from attrisk import limits
from attrisk.formats.summary import (
    AllRight,
)
from attrisk.scoring.intervals import share
from attrisk.scoring.outcomes import Outcomes


def joint_accuracy(model: str, samples: Mapping[str, Outcomes]) -> list[AllRight]:
    """Measure how often one attack guesses all of a record's sensitive columns at once.

    `samples` has each column's guesses, made without the other columns. It is taken on the sampled training
    records that have a value in every one.
    """
    rows = functools.reduce(np.intersect1d, [sample.rows for sample in samples.values()])
    parts = [(sample, sample.rows.searchsorted(rows)) for sample in samples.values()]
    own = [np.ones(len(rows)) if sample.weights is None else sample.weights[at] for sample, at in parts]
    weights = np.minimum.reduce(own)
    if (people := weights.sum()) < limits.SMALLEST_GROUP:
        return []
    combination = np.zeros(len(rows), np.intp)
    for sample, at in parts:
        combination = np.unique(combination * limits.SECRET_VALUES + sample.truth[at], return_inverse=True)[1]

    def all_right(attack: str) -> float:
        right = [sample.guesses[attack].values[at] == sample.truth[at] for sample, at in parts]
        return float(weights @ np.logical_and.reduce(right))

    return [
        AllRight(
            model=model,
            sensitive=tuple(samples),
            attack=attack,
            n=int(people),
            share=share(all_right(attack), people),
            majority=np.bincount(combination, weights).max() / people,
        )
        for attack in parts[0][0].guesses
        if all(attack in sample.guesses for sample, _ in parts)
    ]
