"""informed: imputation, with the model's answers for each candidate as further features."""

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.supervised import learn

TINY = 1e-9


def answers(victims: Victims) -> Floats:
    """How well each value fits the true label: by itself, and against the other values."""
    if victims.tallies is None:
        assert victims.observed is not None
        return np.column_stack([victims.observed, victims.at_label(victims.observed[:, None, :])])
    share, probability = victims.tallies.share, victims.tallies.probability
    fit = victims.by_value(victims.at_label(share if probability is None else probability))
    features = [fit, across.normalised(fit + TINY)]
    if probability is not None:
        right = victims.by_value(victims.at_label(share))
        features.append(right - across.mean(right)[:, None])
    return np.hstack(features)


def prepare(victims: Victims, background: Background) -> Guesser:
    return learn(victims, background, answers)


INFORMED = Attack(
    "informed",
    "Learns as imputation does, and also sees the model's answer for each value.",
    frozenset({Grant.EXAMPLES}),
    prepare,
    uses=frozenset({Grant.LABELS, Grant.SCORES}),
    learns=True,
)
