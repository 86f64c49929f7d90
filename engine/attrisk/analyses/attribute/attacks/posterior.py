"""posterior: the attacker knows no more than for csmia, but pools the records to learn a prior.

The likelihood of a candidate s is f(x, s)[y]. The prior pi(s | x) is the one that best explains everybody's
labels, and the posterior is their product. A prior would also soak up the model's own faults, so:

- scores that class weights have shifted are shifted back;
- the prior is trusted less, and the best-fitting candidate more, as the scores prove overconfident or
  leave the labels unexplained;
- the likelihood counts for more when the scores fit the labels better than they claim, as when the model
  has memorised them.

For a regressor the likelihood is the density of the error, and the checks go by the fifths of the label.

posterior-labels: the same for an attacker who has the model's labels and its confusion matrix. The likelihood
of a candidate s is P(y, given that the model says label(x, s)). That is calibrated by construction, so it
needs none of those checks. For a regressor, y is the fifth that the label lies in.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.analyses.attribute.attacks import bayes
from attrisk.analyses.attribute.attacks.declaration import Attack, Capability, Role
from attrisk.core.arrays import Floats, Ints, max_last, normalised, softmax
from attrisk.learners.encoding import DesignMatrix, Sparse, fit_design_matrix
from attrisk.learners.known import TOLERANCE, AttackModel, AuxiliaryKnowledge, Constant, KnownRecords
from attrisk.learners.label_fit import FLOOR

CLASSES_CHECKED = 5

# Fixed by trials on many real and generated tables. benchmarks/posterior.py checks them on others.
IMBALANCE = 0.0005  # above this, shifted scores are tried,
SHIFT_GAIN = 3.0  # and kept if they gain this much log-likelihood
UNEXPLAINED = 0.02  # halves the trust
OVERCONFIDENCE = 0.002  # nats of negative log-likelihood gap that halve the trust
HONEST_GAP = 0.04  # nats beyond which the likelihood is sharpened,
SHARPENING = 50.0  # by this much for each nat
VOTE = 0.5  # log-odds for the best-fitting candidate when there is no trust


@dataclass(frozen=True)
class Calibration:
    """How far a model's scores can be taken at face value, judged with no true sensitive value.

    Given a prior, the scores imply a probability for each record's label. What that leaves unexplained is not
    due to the secret, so it measures the model's own faults.
    """

    imbalance: float
    """The chi-square distance between the classes' expected and real shares. Class weights raise it."""
    log_likelihood_gap: float
    """How much likelier the labels are than the scores expect, in nats for each record. It is negative for
    an overconfident model, and positive for one that is timid or has memorised these records."""
    unexplained: float
    """The share of the errors' variance, beyond chance, that the attributes still explain."""


def calibration_of(scores: Floats, prior: Floats, labels: Ints, matrix: Sparse) -> Calibration:
    """Compare the labels with what the scores and a prior expect of them.

    `scores` is of (record, candidate, class), and `prior` of (record, candidate).
    """
    expected = np.einsum("rs,rsc->rc", prior, scores)
    errors = -expected
    errors[np.arange(len(labels)), labels] += 1

    shares, gaps = expected.mean(axis=0), errors.mean(axis=0)
    return Calibration(
        imbalance=float(np.sum(gaps**2 / (shares + gaps / 2))),
        log_likelihood_gap=float(np.sum(errors * np.log(expected)) / len(labels)),
        unexplained=_explained(errors[:, np.argsort(-shares, kind="stable")[:CLASSES_CHECKED]], matrix),
    )


def balancing_weights(scores: Floats, labels: Ints) -> Floats:
    """Find the class weights that make the mean scores equal the labels' shares."""
    classes = scores.shape[-1]
    wanted = (np.bincount(labels, minlength=classes) + 0.5) / (len(labels) + classes / 2)
    flat, weights = scores.reshape(-1, classes), np.ones(classes)
    for _ in range(20):
        weights = wanted * len(flat) / ((1 / (flat @ weights)) @ flat)
    return weights


def _explained(errors: Floats, matrix: Sparse) -> float:
    """Measure how much of the errors a ridge regression on the features explains, beyond chance."""
    from scipy.sparse.linalg import lsqr

    squares = matrix.multiply(matrix).sum(axis=0)
    fitted = sum(column @ (matrix @ lsqr(matrix, column, damp=1, iter_lim=25)[0]) for column in errors.T)
    chance = np.sum(squares / (squares + 1)) / len(errors)
    return max(float(fitted / (np.sum(errors**2) + 1e-12) - chance), 0.0)


@dataclass(frozen=True)
class PriorFit:
    """A prior fitted to the scores under some class weights, and how well the two explain the labels."""

    class_weights: Floats
    prior: bayes.Prior
    tilt: bayes.Tilt
    calibration: Calibration

    @property
    def trust(self) -> float:
        # Overconfidence passes for a prior only where the secret moves nearly everybody alike.
        overconfidence = max(-self.calibration.log_likelihood_gap, 0) * self.tilt.consistency**20
        faults = (self.calibration.unexplained / UNEXPLAINED) ** 2 + (overconfidence / OVERCONFIDENCE) ** 2
        return 1 / (1 + faults)

    @property
    def sharpness(self) -> float:
        return 1 + SHARPENING * max(self.calibration.log_likelihood_gap - HONEST_GAP, 0)


@dataclass(frozen=True)
class Posterior:
    """Computes the log of prior times likelihood for each record and candidate."""

    design: DesignMatrix
    prior_fit: PriorFit

    def __call__(self, records: KnownRecords) -> Floats:
        prior_fit = self.prior_fit
        scores = _scores(records, prior_fit.class_weights)
        likelihood = records.fit.likelihood_under(scores)
        fits_best = likelihood >= max_last(likelihood)[:, None] * (1 - TOLERANCE)
        return (
            prior_fit.prior.logits(self.design.product(records, prior_fit.prior.weights), prior_fit.trust)
            + prior_fit.tilt.logits(scores)
            + prior_fit.sharpness * np.log(likelihood)
            + VOTE * (1 - prior_fit.trust) * fits_best
        )


def fit(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Fit the prior to the scores, with any class weights undone if that explains the labels better."""
    if not len(records):
        return Constant(np.ones(records.n_values))
    records = bayes.affordable(records, auxiliary.seed)
    design = fit_design_matrix(records)
    matrix = design.matrix(records)

    prior_fit = _fit_prior(records, matrix, np.ones(records.n_classes))
    if prior_fit.calibration.imbalance > IMBALANCE:
        weights = balancing_weights(_scores(records, prior_fit.class_weights), records.labels)
        shifted = _fit_prior(records, matrix, weights)
        if shifted.prior.log_likelihood > prior_fit.prior.log_likelihood + SHIFT_GAIN:
            prior_fit = shifted
    return bayes.fit_bayes(Posterior(design, prior_fit), records)


def _fit_prior(records: KnownRecords, matrix: Sparse, class_weights: Floats) -> PriorFit:
    scores = _scores(records, class_weights)
    likelihood = records.fit.likelihood_under(scores)
    prior = bayes.fit_prior(matrix, likelihood, records.value_of)
    calibration = calibration_of(
        scores, softmax(prior.logits(matrix @ prior.weights)), records.labels, matrix
    )
    return PriorFit(class_weights, prior, bayes.fit_tilt(scores, likelihood), calibration)


def _scores(records: KnownRecords, class_weights: Floats) -> Floats:
    return normalised((records.fit.probabilities + FLOOR) * class_weights)


POSTERIOR = Attack(
    name="posterior",
    description="Works out from everybody's scores which values are common among which people, then "
    "applies Bayes' rule.",
    role=Role.EXPOSURE,
    fit=fit,
    needs={Capability.LABELS, Capability.SCORES},
    learns=True,
    fit_seconds=bayes.fit_seconds,
)


@dataclass(frozen=True)
class PosteriorLabels:
    """Computes the log of prior times likelihood for each record and candidate."""

    label_given_prediction: Floats | None
    """P(y, given that the model says y'), as [y', y]."""
    design: DesignMatrix
    prior: bayes.Prior
    tilt: bayes.Tilt

    def __call__(self, records: KnownRecords) -> Floats:
        scores = records.fit.probabilities_by_errors(self.label_given_prediction)
        prior = self.prior.logits(self.design.product(records, self.prior.weights)) + self.tilt.logits(scores)
        return prior + np.log(records.at_label(scores))


def fit_labels(records: KnownRecords, auxiliary: AuxiliaryKnowledge) -> AttackModel:
    """Turn each predicted label into the label probabilities that it implies, and fit the prior to those."""
    if not len(records):
        return Constant(np.ones(records.n_values))
    label_given_prediction = None if auxiliary.confusion is None else _meaning(auxiliary.confusion, records)
    records = bayes.affordable(records, auxiliary.seed)
    design, scores = fit_design_matrix(records), records.fit.probabilities_by_errors(label_given_prediction)
    likelihood = records.at_label(scores)
    prior = bayes.fit_prior(design.matrix(records), likelihood, records.value_of)
    return bayes.fit_bayes(
        PosteriorLabels(label_given_prediction, design, prior, bayes.fit_tilt(scores, likelihood)), records
    )


def _meaning(confusion: Floats, records: KnownRecords) -> Floats:
    counts = np.bincount(records.labels, minlength=records.n_classes)
    # The added record makes a label that the model never gave in training mean the overall shares.
    joint = confusion.T * counts + counts / len(records)
    return normalised(normalised(joint) + FLOOR)


POSTERIOR_LABELS = Attack(
    name="posterior-labels",
    description="Works as posterior does, from the predicted labels and how often each is right.",
    role=Role.EXPOSURE,
    fit=fit_labels,
    needs={Capability.LABELS, Capability.CONFUSION},
    learns=True,
    fit_seconds=bayes.fit_seconds,
)
