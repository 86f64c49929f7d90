"""posterior-labels: posterior for an attacker who has the model's labels and its confusion matrix.

The likelihood of a candidate s is P(y, given that the model says label(x, s)). That is calibrated by
construction, so it needs none of posterior's checks.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.bayes import bayes
from attrisk.attacks.constant import Constant
from attrisk.attacks.design import Design, design_for
from attrisk.attacks.lean import Lean, fit_lean
from attrisk.attacks.posterior import FLOOR
from attrisk.attacks.prior import Prior, affordable, fit_prior


@dataclass(frozen=True)
class PosteriorLabels:
    meaning: Floats
    """P(y, given that the model says y'), as [y', y]."""
    design: Design
    prior: Prior
    lean: Lean

    def __call__(self, victims: Victims) -> Floats:
        scores = _scores(victims, self.meaning)
        prior = self.prior.logits(self.design.matrix(victims)) + self.lean.logits(scores)
        return prior + np.log(victims.at_label(scores))


def prepare(victims: Victims, background: Background) -> Guesser:
    assert background.confusion is not None
    if not len(victims):
        return Constant(np.ones(victims.values))
    counts = np.bincount(victims.labels, minlength=victims.classes)
    # The added record makes a label that the model never gave in training mean the overall shares.
    joint = background.confusion.T * counts + counts / len(victims)
    meaning = across.normalised(across.normalised(joint) + FLOOR)

    victims = affordable(victims, background.seed)
    design, scores = design_for(victims), _scores(victims, meaning)
    likelihood = victims.at_label(scores)
    prior = fit_prior(design.matrix(victims), likelihood, victims.value_of)
    return bayes(PosteriorLabels(meaning, design, prior, fit_lean(scores, likelihood)), victims)


def _scores(victims: Victims, meaning: Floats) -> Floats:
    """The mean of `meaning` over each candidate's answers. A sparse product keeps each record's bits."""
    from scipy.sparse import csr_array

    share = victims.answers.share
    return np.reshape(csr_array(share.reshape(-1, victims.classes)) @ meaning, share.shape)


POSTERIOR_LABELS = Attack(
    "posterior-labels",
    "Works as posterior does, from the predicted labels and how often each is right.",
    frozenset({Grant.LABELS, Grant.CONFUSION}),
    prepare,
    learns=True,
)
