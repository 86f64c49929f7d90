"""The learned attack: boosted trees that learn from the reference models what membership looks like.

Each reference in turn plays the audited model, since its members are known. Its whole pair is then left
out of the references, since its partner has exactly the other records and would give the answer away.
"""

from collections.abc import Sequence

import numpy as np

from attrisk import seeds
from attrisk.arrays import Bools, Floats, Ints, sum_last
from attrisk.attacks.membership.rmia import log_ratio
from attrisk.attacks.membership.shared import (
    MembershipAttack,
    Suspects,
    boosted_predictions,
    log_odds,
    tree_features,
)

MOST_PLAYED = 160_000  # records times references
MOST_SORTED = 1_000_000  # likewise


def score(suspects: Suspects) -> Floats:
    played = [_some_records(suspects, number) for number in range(suspects.references.shape[1])]
    views = [_examples_and_questions(view, played) for view in (suspects, suspects.by_sigma) if view]
    examples, asked = map(np.hstack, zip(*views, strict=True))
    answers = np.concatenate([suspects.trained_on[some, number] for number, some in enumerate(played)])
    return boosted_predictions(examples, answers, asked, objective="binary:logistic", base_score=0.5)


def _examples_and_questions(suspects: Suspects, played: Sequence[Ints]) -> tuple[Floats, Floats]:
    """Compute the features of the records that each reference plays the model on, and of the model's own."""
    references, trained_on, usual = suspects.references, suspects.trained_on, _usual_odds(suspects)
    labels, examples = suspects.records.labels, []
    for number, some in enumerate(played):
        others = np.ix_(some, np.arange(len(played)) // 2 != number // 2)
        compared = _features(references[some, number], references[others], trained_on[others], usual[some])
        examples.append(np.column_stack([compared, _crowding(references[:, number], labels)[some]]))
    compared = _features(_on_references_scale(suspects), references, trained_on, usual)
    return np.vstack(examples), np.column_stack([compared, _crowding(suspects.confidence, labels)])


def _some_records(suspects: Suspects, played: int) -> Ints:
    records, count = suspects.references.shape
    return seeds.subsample(np.arange(records), MOST_PLAYED // count, suspects.seed + played)


def _on_references_scale(suspects: Suspects) -> Floats:
    """Replace each of the model's confidences by the references' at the same quantile.

    The references learnt from fewer records, so they may be surer of all their members than the model is.
    """
    step = -(-suspects.references.size // MOST_SORTED)
    theirs, trained_on = suspects.references[::step].ravel(), suspects.trained_on[::step].ravel()
    order = np.argsort(theirs, kind="stable")
    weights = np.where(trained_on[order], suspects.member_share, 1 - suspects.member_share)
    _, places, counts = np.unique(suspects.confidence, return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / counts.sum()
    return np.asarray(np.interp(quantiles, weights.cumsum() / weights.sum(), theirs[order])[places])


def _crowding(confidence: Floats, labels: Ints) -> Floats:
    """Measure how tightly each answer lies among a model's others for that label, against a wider span.

    A support vector machine pins many of its members to the margin, and hardly anybody else.
    """
    odds, crowding = log_odds(confidence), np.empty(len(labels), np.float32)
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        ranked = np.sort(odds[own])
        # Equal answers share one place. Their order in the cohort would tell the splits apart.
        places = (ranked.searchsorted(odds[own]) + ranked.searchsorted(odds[own], "right") - 1) // 2
        wide, narrow = (
            ranked.take(places + reach, mode="clip") - ranked.take(places - reach, mode="clip") + 1e-9
            for reach in (len(own) // 3, 1 + len(own) // 100)
        )
        crowding[own] = np.log(wide / narrow)
    return crowding


def _usual_odds(suspects: Suspects) -> Floats:
    """Predict from a record's inputs and label how sure a model is that never saw it.

    A single tree or a model without scores gives few distinct answers. This tells such records apart.
    """
    unseen = _mean_and_spread(log_odds(suspects.references), ~suspects.trained_on)[0]
    features, examples = tree_features(suspects.records), suspects.examples(np.ones(len(unseen), bool))
    return boosted_predictions(features[examples], unseen[examples], features)


def _features(confidence: Floats, references: Floats, trained_on: Bools, usual: Floats) -> Floats:
    own, odds = log_odds(confidence), log_odds(references)
    (mean_in, spread_in), (mean_out, spread_out) = (
        _mean_and_spread(odds, which) for which in (trained_on, ~trained_on)
    )
    comparisons = own - mean_in, own - mean_out, own - usual, log_ratio(confidence, references)
    return np.column_stack([own, mean_in, spread_in, mean_out, spread_out, *comparisons]).astype(np.float32)


def _mean_and_spread(odds: Floats, which: Bools) -> tuple[Floats, Floats]:
    """Summarise some of each record's references. Without any, the record gets even odds."""
    count = np.maximum(sum_last(which), 1)
    mean = sum_last(odds * which) / count
    return mean, np.sqrt(sum_last((odds - mean[:, None]) ** 2 * which) / count)


LEARNED = MembershipAttack(
    name="learned",
    description="Learns from the reference models, whose members it knows, how a model treats its members.",
    score=score,
    references=4,
)
