"""The learned attack: boosted trees that learn from the reference models what membership looks like.

They learn from one half of the people, and score the other.
"""

from collections.abc import Callable

import numpy as np

from attrisk.analyses.membership.attacks.knowledge import (
    MembershipAttack,
    MembershipKnowledge,
    Turn,
    boosted,
    log_odds,
    tree_features,
)
from attrisk.analyses.membership.attacks.likelihood_ratios import lira, rmia
from attrisk.core.arrays import Bools, Floats, Ints

MOST_EXAMPLES = 40_000  # records times references, for each half


def score(known: MembershipKnowledge) -> Floats:
    """Train boosted trees on the references' known members, and score every model's answers."""
    halves, labels = known.folds(2), known.records.labels
    usual = _usual_odds(known, halves)
    features = np.vstack([_features(turn, labels, usual) for turn in known.turns])
    scores, count = np.zeros(known.confidence.shape, np.float32), len(known.trained_on)
    for half in range(2):
        taught, asked = known.examples(halves != half, MOST_EXAMPLES // count), halves == half
        if len(taught) and asked.any():
            trees = _learnt(features[:-1, taught], known.trained_on[:, taught])
            for own, row in zip(features, scores, strict=True):
                row[asked] = trees(own[asked])
    return scores


def _learnt(features: Floats, answers: Bools) -> Callable[[Floats], Floats]:
    examples = features.reshape(answers.size, -1)
    return boosted(examples, answers.ravel(), objective="binary:logistic", base_score=0.75)


def _features(turn: Turn, labels: Ints, usual: Floats | None) -> Floats:
    """Give (model, record, feature)."""
    own, inside, outside = turn.signals[0], turn.inside.mean[0], turn.outside.mean[0]
    spread = np.sqrt(turn.variance[0])
    features = [
        own,
        spread,
        outside,
        (inside - outside) / spread,
        (own - inside) / spread,
        (own - outside) / spread,
        (own - (3 * inside + outside) / 4) / spread,
        rmia(turn),
        lira(turn),
        np.array([_crowding(one, labels) for one in own]),
    ]
    features += [] if usual is None else [log_odds(turn.confidence) - usual]
    return np.stack(np.broadcast_arrays(*features), axis=-1, dtype=np.float32)


def _crowding(signal: Floats, labels: Ints) -> Floats:
    """Measure how tightly each answer lies among a model's others for that label, against a wider span.

    A support vector machine pins many of its members to the margin, and hardly anybody else.
    """
    crowding = np.empty(len(labels), np.float32)
    for label in np.flatnonzero(np.bincount(labels)):
        own = np.flatnonzero(labels == label)
        own = own[signal[own].argsort()]
        ranked = signal[own]
        # Equal answers share one place. Their order in the cohort would tell the splits apart.
        places = (ranked.searchsorted(ranked) + ranked.searchsorted(ranked, "right") - 1) // 2
        wide, narrow = (
            ranked.take(places + half_window, mode="clip")
            - ranked.take(places - half_window, mode="clip")
            + 1e-9
            for half_window in (len(own) // 3, 1 + len(own) // 100)
        )
        crowding[own] = np.log(wide / narrow)
    return crowding


def _usual_odds(known: MembershipKnowledge, halves: Ints) -> Floats | None:
    """Predict from a record's inputs and label how sure a model is that never saw it.

    That tells records apart for a model with few distinct answers, such as a single tree. Others get None.
    """
    if len(np.unique(known.confidence[0])) > len(halves) / 10 or len(np.unique(halves)) < 2:
        return None
    unseen, features = log_odds(known.turns[-1].outside.confidence), tree_features(known.records)
    usual = np.zeros(len(halves), np.float32)
    for half in range(2):
        taught = known.examples(halves != half)
        usual[halves == half] = boosted(features[taught], unseen[taught])(features[halves == half])
    return usual


LEARNED = MembershipAttack(
    name="learned",
    description="Learns from the reference models, whose members it knows, how a model treats its members.",
    score=score,
    needs_references=True,
)
