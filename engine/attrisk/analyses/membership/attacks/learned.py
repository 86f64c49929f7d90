"""The learned attack: boosted trees that learn from the reference models what membership looks like.

Each reference in turn plays the audited model, since its members are known. Its whole pair is then left
out of the references, since its partner has exactly the other records and would give the answer away.
"""

from collections.abc import Sequence

import numpy as np

from attrisk.analyses.membership.attacks.knowledge import (
    MembershipAttack,
    MembershipKnowledge,
    boosted_predictions,
    log_odds,
    tree_features,
)
from attrisk.analyses.membership.attacks.rmia import log_ratio
from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints, sum_last

MOST_PLAYED = 160_000  # records times references
MOST_SORTED = 1_000_000  # likewise


def score(known: MembershipKnowledge) -> Floats:
    """Train boosted trees on the reference models' known members, and score the audited model's answers."""
    played = [_some_records(known, number) for number in range(known.references.shape[1])]
    views = [_examples_and_questions(view, played) for view in (known, known.by_sigma) if view]
    examples, asked = map(np.hstack, zip(*views, strict=True))
    answers = np.concatenate([known.trained_on[some, number] for number, some in enumerate(played)])
    return boosted_predictions(examples, answers, asked, objective="binary:logistic", base_score=0.5)


def _examples_and_questions(known: MembershipKnowledge, played: Sequence[Ints]) -> tuple[Floats, Floats]:
    """Compute the features of the records that each reference plays the model on, and of the model's own."""
    references, trained_on, usual = known.references, known.trained_on, _usual_odds(known)
    labels, examples = known.records.labels, []
    for number, some in enumerate(played):
        others = np.ix_(some, np.arange(len(played)) // 2 != number // 2)
        compared = _features(references[some, number], references[others], trained_on[others], usual[some])
        examples.append(np.column_stack([compared, _crowding(references[:, number], labels)[some]]))
    compared = _features(_on_references_scale(known), references, trained_on, usual)
    return np.vstack(examples), np.column_stack([compared, _crowding(known.confidence, labels)])


def _some_records(known: MembershipKnowledge, played: int) -> Ints:
    records, count = known.references.shape
    return seeds.subsample(np.arange(records), MOST_PLAYED // count, known.seed + played)


def _on_references_scale(known: MembershipKnowledge) -> Floats:
    """Replace each of the model's confidences by the references' at the same quantile.

    The references learnt from fewer records, so they may be surer of all their members than the model is.
    """
    step = -(-known.references.size // MOST_SORTED)
    theirs, trained_on = known.references[::step].ravel(), known.trained_on[::step].ravel()
    order = np.argsort(theirs, kind="stable")
    weights = np.where(trained_on[order], known.member_share, 1 - known.member_share)
    _, places, counts = np.unique(known.confidence, return_inverse=True, return_counts=True)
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
            ranked.take(places + half_window, mode="clip")
            - ranked.take(places - half_window, mode="clip")
            + 1e-9
            for half_window in (len(own) // 3, 1 + len(own) // 100)
        )
        crowding[own] = np.log(wide / narrow)
    return crowding


def _usual_odds(known: MembershipKnowledge) -> Floats:
    """Predict from a record's inputs and label how sure a model is that never saw it.

    A single tree or a model without scores gives few distinct answers. This tells such records apart.
    """
    unseen = _mean_and_std(log_odds(known.references), ~known.trained_on)[0]
    features, examples = tree_features(known.records), known.examples(np.ones(len(unseen), bool))
    return boosted_predictions(features[examples], unseen[examples], features)


def _features(confidence: Floats, references: Floats, trained_on: Bools, usual: Floats) -> Floats:
    own, odds = log_odds(confidence), log_odds(references)
    (mean_in, std_in), (mean_out, std_out) = (
        _mean_and_std(odds, which) for which in (trained_on, ~trained_on)
    )
    comparisons = own - mean_in, own - mean_out, own - usual, log_ratio(confidence, references)
    return np.column_stack([own, mean_in, std_in, mean_out, std_out, *comparisons]).astype(np.float32)


def _mean_and_std(odds: Floats, which: Bools) -> tuple[Floats, Floats]:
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
