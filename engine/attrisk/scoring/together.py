"""Several sensitive columns at once: how often one attack gets all of a record's right."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from attrisk import limits
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.intervals import share
from attrisk.scoring.summary import AllRight


def all_right(evidence: Sequence[Evidence]) -> Iterator[AllRight]:
    """For each model, on the sampled training records that have a value in every sensitive column."""
    for model in dict.fromkeys(one.model for one in evidence):
        samples = {
            one.sensitive: one.sample
            for one in evidence
            if one.model == model and one.hides_other_secrets and one.sample is not None
        }
        if len(samples) < 2:
            continue
        rows = functools.reduce(np.intersect1d, [sample.rows for sample in samples.values()])
        if len(rows) < limits.SMALLEST_GROUP:
            continue
        parts = [(sample, sample.rows.searchsorted(rows)) for sample in samples.values()]
        combination = np.zeros(len(rows), np.intp)
        for sample, at in parts:
            combination = np.unique(
                combination * limits.SECRET_VALUES + sample.truth[at], return_inverse=True
            )[1]
        for attack in parts[0][0].guesses:
            if all(attack in sample.guesses for sample, _ in parts):
                right = [sample.guesses[attack].values[at] == sample.truth[at] for sample, at in parts]
                yield AllRight(
                    model=model,
                    sensitive=tuple(samples),
                    attack=attack,
                    n=len(rows),
                    share=share(int(np.logical_and.reduce(right).sum()), len(rows)),
                    majority=np.bincount(combination).max() / len(rows),
                )
