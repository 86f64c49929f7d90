"""Patients with a dose for a label, and the published attacks on a regressor as slow loops."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import logsumexp

import attrisk


def doses(count=300, seed=0):
    """The dose depends on every column. Few values in each make many records share their queries."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(2, 9, count) * 10,
            "ward": random.choice(["north", "south", "annex"], count),
            "weight": random.choice([55.5, 68.0, 80.25, 97.0], count),
            "gene": random.choice(["AA", "AB", "BB"], count, p=[0.5, 0.3, 0.2]),
        }
    )
    effect = frame.gene.map({"AA": 0, "AB": 0.3, "BB": 0.7}).astype(float) * np.where(
        frame.ward == "annex", 1.5, 1
    )
    mean = 3 + effect - frame.age / 150 + frame.weight / 200
    return frame.assign(dose=np.exp(mean + random.normal(0, 0.2, count)).round(2))


def audit(model, train, **settings):
    settings = {"sensitive": "gene", "attacks": ["csmia", "fjrmia"], "executor": "local", **settings}
    return attrisk.audit(model, train, label="dose", **settings)


def slow_merits(predict, train, records, unknown=()):
    """Score each (record, gene) for csmia and fjrmia, and tell whether some answer lies within sigma."""
    inputs, prior = train.drop(columns="dose"), train.gene.value_counts(normalize=True).sort_index()
    sigma = np.sqrt(np.mean((predict(inputs) - train.dose) ** 2))
    densities, is_near = [], []
    for gene in prior.index:
        errors = [
            predict(records[inputs.columns].assign(gene=gene, **dict(zip(unknown, point, strict=True))))
            - records.dose
            for point in itertools.product(*(inputs[name].unique() for name in unknown))
        ]
        densities.append(logsumexp(-np.square(errors) / (2 * sigma**2), axis=0) - np.log(len(errors)))
        is_near.append((np.abs(errors) <= sigma).any(axis=0))
    densities = np.transpose(densities)
    return {"csmia": densities, "fjrmia": densities + np.log(prior.to_numpy())}, np.transpose(is_near)


def assert_equals_slow_loop(result, predict, train, holdout, unknown=(), tie=1e-9):
    for split, records in {"train": train, "holdout": holdout}.items():
        merits, is_near = slow_merits(predict, train, records, unknown)
        for attack, merit in merits.items():
            guesses = result.guesses.query(
                f"split == {split!r} and attack == {attack!r} and unknown == {'+'.join(sorted(unknown))!r}"
            ).sort_values("row")
            second, best = np.sort(merit, axis=1)[:, -2:].T
            is_untied = best - second > tie * (1 + np.abs(best))
            assert is_untied.mean() > 0.4
            expected = np.sort(train.gene.unique())[merit.argmax(axis=1)]
            assert list(guesses.guess[is_untied]) == list(expected[is_untied])
            assert list(guesses.case) == [{0: 3, 1: 1}.get(count, 2) for count in is_near.sum(axis=1)]
