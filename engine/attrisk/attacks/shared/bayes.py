"""Bayes' rule for both posterior attacks, with a prior that is fitted without any true sensitive value."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from attrisk.arrays import Array, Floats, Ints, mean_last, normalised, softmax, sum_last
from attrisk.attacks.shared import Attribute, KnownRecords, above_usual
from attrisk.attacks.shared.encoding import FrequentLevels, frequent_levels
from attrisk.seeds import subsample

Logits = Callable[[KnownRecords], Floats]
"""The log of prior times likelihood, as (record, candidate)."""

PENALTY = 20.0
INTERCEPT_PENALTY = 2.0
ITERATIONS = 40
MOST_CELLS = 8_000_000  # records, times the numbers that the fit reads about each

TILT_STRENGTH = 0.2

Sparse: TypeAlias = Any

MOST_LEVELS = 2_000
FURTHEST = 4.0  # standard deviations: an outlier must not decide its own prior
LARGEST = 1e100  # its square is still finite

FLOOR = 0.005  # added to every score, so that no single answer is taken as proof


@dataclass(frozen=True)
class Bayes:
    """An attack model that favours the value whose posterior lies furthest above its mean posterior."""

    logits: Logits
    usual: Floats
    """Each value's mean posterior."""

    def decision_function(self, records: KnownRecords) -> Floats:
        return above_usual(_posterior(self.logits, records), self.usual)


def fit_bayes(logits: Logits, records: KnownRecords) -> Bayes:
    """Measure each value's mean posterior on the records, and return the attack model."""
    return Bayes(logits, _posterior(logits, records).mean(axis=0))


def _posterior(logits: Logits, records: KnownRecords) -> Floats:
    return records.by_value(softmax(logits(records)), np.add)


@dataclass(frozen=True)
class Prior:
    """A logistic prior pi(s | x), fitted from how well each candidate explains each label."""

    weights: Floats
    """Of (feature, value). Candidates that stand for one value share them."""
    intercepts: Floats
    """For each candidate."""
    value_of: Ints
    log_likelihood: float
    """Of the labels that it was fitted to."""

    def logits(self, matrix: Sparse, trust: float = 1.0) -> Floats:
        """Compute the prior's (record, candidate) logits. With no trust, all values are equally likely."""
        fitted: Floats = (matrix @ self.weights).take(self.value_of, axis=1) + self.intercepts
        return trust * fitted + _evenly(self.value_of)


def fit_prior(matrix: Sparse, likelihood: Floats, value_of: Ints) -> Prior:
    """Maximise sum_i log sum_s pi(s | x_i) * likelihood[i, s], less an L2 penalty."""
    from scipy.optimize import minimize

    membership = np.eye(value_of.max() + 1)[value_of]
    shape = (matrix.shape[1], membership.shape[1])
    size = shape[0] * shape[1]
    means = matrix.mean(axis=0)  # features are centred, so that the intercepts alone carry the overall shares
    penalty = np.append(np.full(size, PENALTY), np.full(len(value_of), INTERCEPT_PENALTY))

    # Steps are scaled by a rough curvature, which makes rare and common features converge alike.
    information = np.mean((normalised(likelihood) * len(value_of) - 1) ** 2) * len(likelihood)
    variances = np.maximum(matrix.multiply(matrix).mean(axis=0) - means**2, 0)
    spread = np.append(np.repeat(variances / shape[1], shape[1]), np.full(len(value_of), 1 / len(value_of)))
    scale = (penalty + information * spread) ** -0.5

    def prior_at(point: Floats, log_likelihood: float = 0.0) -> Prior:
        weights = point[:size].reshape(shape)
        return Prior(weights, point[size:] - (means @ weights)[value_of], value_of, log_likelihood)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        point = scaled * scale
        shares = softmax(prior_at(point).logits(matrix))
        joint = shares * likelihood
        evidence = sum_last(joint)
        surplus = shares - joint / evidence[:, None]
        overall = np.ones(len(surplus)) @ surplus
        slopes = matrix.T @ (surplus @ membership) - np.outer(means, overall @ membership)
        slope = np.append(slopes, overall) + penalty * point
        return penalty @ point**2 / 2 - np.log(evidence).sum(), slope * scale

    options = {"maxiter": ITERATIONS, "gtol": 0.02}
    with threadpool_limits(1):  # scipy's own BLAS may have been loaded only just now
        best = minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
    point = best.x * scale
    return prior_at(point, float(penalty @ point**2 / 2 - best.fun))


def affordable(records: KnownRecords, seed: int) -> KnownRecords:
    """Keep all the records, or a seeded sample if they have very many columns, candidates or classes."""
    cells = len(records.attributes) + 2 * len(records.value_of) * records.n_classes
    return records.take(subsample(np.arange(len(records)), max(MOST_CELLS // cells, 2_000), seed))


def _evenly(value_of: Ints) -> Floats:
    return -np.log(np.bincount(value_of))[value_of]


@dataclass(frozen=True)
class Tilt:
    """A term that tilts the prior: a value that favours a class is commoner among people likely in that
    class.

    That holds in most real tables. The labels show it only faintly, and not at all through a poorly
    calibrated model, so it is assumed, in proportion to how strongly and how consistently the model uses the
    secret.
    """

    effect: Floats
    """Of (candidate, class)."""
    centre: Floats
    """Each class's mean log-probability."""
    consistency: float
    """1 when the secret moves everybody's log-odds alike, as in a linear model; 0 when the moves cancel."""

    def logits(self, scores: Floats) -> Floats:
        """Turn (record, candidate, class) probabilities into (record, candidate) logits."""
        return sum_last((_mean_log_probability(np.log(scores)) - self.centre)[:, None, :] * self.effect)


def fit_tilt(scores: Floats, likelihood: Floats) -> Tilt:
    """Estimate each candidate's effect on each class, and scale it by how much the model uses the secret."""
    logs = np.log(scores)
    mean_logs = _mean_log_probability(logs)
    effects = logs - mean_logs[:, None, :]
    effects -= mean_last(effects)[..., None]
    doubt = mean_last(sum_last(scores * (1 - scores)))  # a record whose class is certain says little
    effect = np.tensordot(doubt, effects, 1)
    size = doubt @ sum_last(sum_last(effects**2))
    centre = mean_logs.mean(axis=0)
    spread = np.sqrt(np.mean(((mean_logs - centre) @ effect.T) ** 2))
    if spread <= 1e-9 * doubt.sum() or size <= 0:
        return Tilt(np.zeros_like(effect), centre, 0.0)

    consistency = np.sqrt(np.sum(effect**2) / (doubt.sum() * size))
    evidence = np.log(likelihood)
    use = np.sqrt(mean_last((evidence - mean_last(evidence)[:, None]) ** 2)).mean()
    return Tilt(effect * (TILT_STRENGTH * use * consistency / spread), centre, float(consistency))


def _mean_log_probability(logs: Floats) -> Floats:
    """Average the log-probabilities over the candidates, giving (record, class)."""
    return mean_last(logs.swapaxes(1, 2))


@dataclass(frozen=True)
class Scale:
    """How one numeric attribute is standardised."""

    mean: float
    deviation: float
    has_missing: bool


@dataclass(frozen=True)
class DesignMatrix:
    """Encodes the known attributes for a linear model: one-hot categories and standardised numbers.

    The first feature is constant, and the attributes follow in order.
    """

    codings: tuple[FrequentLevels | Scale, ...]

    def matrix(self, records: KnownRecords) -> Sparse:
        from scipy.sparse import csr_array

        blocks = list(self._blocks(records))
        places = np.empty((len(blocks), len(records)), np.int32)
        entries = np.empty(places.shape)
        start = 0
        for index, (width, place, entry) in enumerate(blocks):
            places[index], entries[index] = start + place, entry
            start += width
        bounds = np.arange(len(records) + 1) * len(blocks)
        return csr_array((entries.T.ravel(), places.T.ravel(), bounds), shape=(len(records), start))

    def _blocks(self, records: KnownRecords) -> Iterator[tuple[int, Array | int, Array | int]]:
        """Yield each run of features in which a record has one entry: its width, the place, and the entry."""
        yield 1, 0, 1
        for attribute, coding in zip(records.attributes, self.codings, strict=True):
            if isinstance(coding, FrequentLevels):
                yield len(coding), coding.levels(attribute.values), 1
                continue
            missing = np.isnan(attribute.values)
            standard = (attribute.values.clip(-LARGEST, LARGEST) - coding.mean) / coding.deviation
            yield 1, 0, np.where(missing, 0, standard.clip(-FURTHEST, FURTHEST))
            if coding.has_missing:
                yield 1, 0, missing


def fit_design_matrix(records: KnownRecords) -> DesignMatrix:
    """Learn each attribute's frequent levels, or its mean and deviation."""
    return DesignMatrix(tuple(map(_coding, records.attributes)))


def _coding(attribute: Attribute) -> FrequentLevels | Scale:
    if attribute.levels is not None:
        return frequent_levels(attribute.values, MOST_LEVELS)
    finite = attribute.values[np.abs(attribute.values) < LARGEST]
    if not len(finite):
        return Scale(0, np.inf, False)
    return Scale(float(finite.mean()), float(finite.std()) or np.inf, bool(np.isnan(attribute.values).any()))
