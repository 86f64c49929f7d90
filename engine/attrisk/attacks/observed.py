"""observed: informed, for a product that shows each person's own score."""

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across, informed
from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.supervised import learn


def answers(victims: Victims) -> Floats:
    """The real answer, and how much further from it each value's answer lies than the nearest."""
    if victims.tallies is None:
        return informed.answers(victims)
    assert victims.observed is not None
    share, probability = victims.tallies.share, victims.tallies.probability
    asked = share if probability is None else probability
    nearness = victims.by_value(-across.total(np.abs(asked - victims.observed[:, None, :])))
    nearest = nearness >= across.largest(nearness)[:, None]
    real = victims.at_label(victims.observed[:, None, :])
    return np.hstack([informed.answers(victims), real, nearness, across.normalised(1.0 * nearest)])


def prepare(victims: Victims, background: Background) -> Guesser:
    return learn(victims, background, answers)


OBSERVED = Attack(
    "observed",
    "Learns as informed does, and also sees the model's answer on the person's real record.",
    frozenset({Grant.EXAMPLES, Grant.OBSERVED}),
    prepare,
    uses=frozenset({Grant.LABELS, Grant.SCORES}),
    learns=True,
)
