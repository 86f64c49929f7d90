"""posterior: the attacker knows no more than for csmia, but pools the victims to learn a prior.

The likelihood of a candidate s is f(x, s)[y]. The prior pi(s | x) is the one that best explains everybody's
labels, and the posterior is their product. A prior would also soak up the model's own faults, so:

- scores that class weights have shifted are shifted back;
- the prior is trusted less, and the best-fitting candidate more, as the scores prove overconfident or
  leave the labels unexplained;
- the likelihood counts for more when the scores fit the labels better than they claim, as when the model
  has memorised them.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Attack, Background, Grant, Guesser, Victims
from attrisk.attacks.bayes import bayes
from attrisk.attacks.calibration import Calibration, balancing_weights, calibration_of
from attrisk.attacks.constant import Constant
from attrisk.attacks.design import Design, Sparse, design_for
from attrisk.attacks.guesses import TOLERANCE
from attrisk.attacks.lean import Lean, fit_lean
from attrisk.attacks.prior import Prior, affordable, fit_prior

FLOOR = 0.005  # added to every score, so that no single answer is taken as proof

# Fixed by trials on many real and generated tables. benchmarks/posterior.py checks them on others.
IMBALANCE = 0.0005  # above this, shifted scores are tried,
SHIFT_GAIN = 3.0  # and kept if they gain this much log-likelihood
UNEXPLAINED = 0.02  # halves the trust
OVERCONFIDENCE = 0.002  # nats of bad luck that halve the trust
HONEST_LUCK = 0.04  # nats beyond which the likelihood is sharpened,
SHARPENING = 50.0  # by this much for each nat
VOTE = 0.5  # log-odds for the best-fitting candidate when there is no trust


@dataclass(frozen=True)
class Reading:
    """One way to take the scores, the prior that follows from it, and how well the two fit the labels."""

    class_weights: Floats
    prior: Prior
    lean: Lean
    calibration: Calibration

    @property
    def trust(self) -> float:
        # Overconfidence passes for a prior only where the secret moves nearly everybody alike.
        overconfidence = max(-self.calibration.luck, 0) * self.lean.consistency**20
        faults = (self.calibration.unexplained / UNEXPLAINED) ** 2 + (overconfidence / OVERCONFIDENCE) ** 2
        return 1 / (1 + faults)

    @property
    def sharpness(self) -> float:
        return 1 + SHARPENING * max(self.calibration.luck - HONEST_LUCK, 0)


@dataclass(frozen=True)
class Posterior:
    design: Design
    reading: Reading

    def __call__(self, victims: Victims) -> Floats:
        reading = self.reading
        scores = _scores(victims, reading.class_weights)
        likelihood = victims.at_label(scores)
        fits_best = likelihood >= across.largest(likelihood)[:, None] * (1 - TOLERANCE)
        return (
            reading.prior.logits(self.design.matrix(victims), reading.trust)
            + reading.lean.logits(scores)
            + reading.sharpness * np.log(likelihood)
            + VOTE * (1 - reading.trust) * fits_best
        )


def prepare(victims: Victims, background: Background) -> Guesser:
    if not len(victims):
        return Constant(np.ones(victims.values))
    victims = affordable(victims, background.seed)
    design = design_for(victims)
    matrix = design.matrix(victims)

    reading = _read(victims, matrix, np.ones(victims.classes))
    if reading.calibration.imbalance > IMBALANCE:
        weights = balancing_weights(_scores(victims, reading.class_weights), victims.labels)
        shifted = _read(victims, matrix, weights)
        if shifted.prior.log_likelihood > reading.prior.log_likelihood + SHIFT_GAIN:
            reading = shifted
    return bayes(Posterior(design, reading), victims)


def _read(victims: Victims, matrix: Sparse, class_weights: Floats) -> Reading:
    scores = _scores(victims, class_weights)
    likelihood = victims.at_label(scores)
    prior = fit_prior(matrix, likelihood, victims.value_of)
    calibration = calibration_of(scores, across.softmax(prior.logits(matrix)), victims.labels, matrix)
    return Reading(class_weights, prior, fit_lean(scores, likelihood), calibration)


def _scores(victims: Victims, class_weights: Floats) -> Floats:
    assert victims.answers.probability is not None
    return across.normalised((victims.answers.probability + FLOOR) * class_weights)


POSTERIOR = Attack(
    "posterior",
    "Works out from everybody's scores which values are common among which people, then applies Bayes' rule.",
    frozenset({Grant.LABELS, Grant.SCORES}),
    prepare,
    learns=True,
)
