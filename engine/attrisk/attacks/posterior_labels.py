"""posterior-labels: posterior for an attacker who has the model's labels and its confusion matrix."""

from functools import partial

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.confusion import weighed
from attrisk.attacks.mixture import fit_mixture


def likelihood(label_given_answer: Floats, victims: Victims) -> Floats:
    return weighed(victims, label_given_answer).clip(0.01, 1)


def prepare(victims: Victims, background: Background) -> Guesser:
    assert background.confusion is not None
    joint = background.confusion * np.bincount(victims.labels, minlength=victims.classes)[:, None]
    return fit_mixture(victims, partial(likelihood, across.normalised(joint.T).T))


POSTERIOR_LABELS = Attack(
    "posterior-labels",
    "Works as posterior does, from the predicted labels and how often each is right.",
    frozenset({Grant.LABELS, Grant.CONFUSION}),
    prepare,
    learns=True,
)
