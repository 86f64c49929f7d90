"""Bayes' rule for both posterior attacks, with a prior that is fitted without any true sensitive value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Floats, Ints, mean_last, normalised, softmax, sum_last
from attrisk.core.seeds import subsample
from attrisk.learners.encoding import Sparse, centres_and_variances
from attrisk.learners.known import AboveUsual, KnownRecords, Shape, above_usual
from attrisk.learners.linear import exponentiated, for_search, minimised

Logits = Callable[[KnownRecords], Floats]
"""The log of prior times likelihood, as (record, candidate)."""

PENALTY = 20.0
INTERCEPT_PENALTY = 2.0
ITERATIONS = 40
MOST_CELLS = 8_000_000  # records, times the numbers that the fit reads about each
MOST_AVERAGED = 800_000  # records times answers

TILT_STRENGTH = 0.2


@dataclass(frozen=True)
class Bayes(AboveUsual):
    """An attack model that favours the value whose posterior lies furthest above its mean posterior."""

    logits: Logits
    usual: Floats
    """Each value's mean posterior."""

    def decision_function(self, records: KnownRecords) -> Floats:
        return above_usual(_posterior(self.logits, records), self.usual)


def fit_bayes(logits: Logits, records: KnownRecords) -> Bayes:
    """Measure each value's mean posterior on the records, and return the attack model."""
    some = records.take(_for_averages(len(records), len(records.value_of) * records.n_classes))
    return Bayes(logits, _posterior(logits, some).mean(axis=0))


def _for_averages(records: int, answers: int) -> Ints:
    """Pick the records for an average over so many answers each: all, or a few thousand if that is costly."""
    return subsample(np.arange(records), max(MOST_AVERAGED // answers, 5_000), 0)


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

    def logits(self, products: Floats, trust: float = 1.0) -> Floats:
        """Compute the (record, candidate) logits from the records' features times `weights`.

        With no trust, all values are equally likely.
        """
        return trust * (products.T[self.value_of].T + self.intercepts) + _evenly(self.value_of)


def fit_prior(matrix: Sparse, likelihood: Floats, value_of: Ints) -> Prior:
    """Maximise sum_i log sum_s pi(s | x_i) * likelihood[i, s], less an L2 penalty.

    Single precision will do for the search, and halves its time.
    """
    one_hot = np.eye(value_of.max() + 1, dtype=np.float32)[value_of]
    is_one_to_one = np.array_equal(value_of, np.arange(len(value_of)))
    shape = (matrix.shape[1], one_hot.shape[1])
    size = shape[0] * shape[1]
    # Features are centred, so that the intercepts alone carry the overall shares.
    means, variances = centres_and_variances(matrix)
    penalty = np.append(np.full(size, PENALTY), np.full(len(value_of), INTERCEPT_PENALTY))
    information = np.mean((normalised(likelihood) * len(value_of) - 1) ** 2) * len(likelihood)
    spread = np.append(np.repeat(variances / shape[1], shape[1]), np.full(len(value_of), 1 / len(value_of)))
    matrix, likelihood = for_search(matrix, shape[1]), likelihood.astype(np.float32, order="C")
    ones = np.ones(len(value_of), np.float32)

    def prior_at(point: Floats, log_likelihood: float = 0.0) -> Prior:
        weights = point[:size].reshape(shape)
        return Prior(weights, point[size:] - (means @ weights)[value_of], value_of, log_likelihood)

    def loss(point: Floats) -> tuple[float, Floats]:
        prior = prior_at(point)
        weights = prior.weights.copy()
        if is_one_to_one:
            weights[0] += prior.intercepts  # the first feature is constant
        logits = matrix @ weights.astype(np.float32)
        if not is_one_to_one:
            logits = logits.take(value_of, axis=1) + (prior.intercepts + _evenly(value_of)).astype(np.float32)
        odds, totals = exponentiated(logits)
        joint = np.multiply(odds, likelihood, out=logits)
        evidence = joint @ ones
        odds *= (1 / totals)[:, None]
        joint *= (1 / evidence)[:, None]
        surplus = np.subtract(odds, joint, out=odds)
        slopes = matrix.T @ (surplus if is_one_to_one else surplus @ one_hot)
        overall = slopes[0] if is_one_to_one else surplus.sum(axis=0, dtype=float)
        return np.log(totals / evidence).sum(dtype=float), np.append(
            slopes - np.outer(means, slopes[0]), overall
        )

    point, least = minimised(loss, penalty, information * spread, ITERATIONS)
    return prior_at(point, -least)


def affordable(records: KnownRecords, seed: int) -> KnownRecords:
    """Keep all the records, or a seeded sample if they have very many columns, candidates or classes."""
    most = _most_records(len(records.attributes), len(records.value_of) * records.n_classes)
    return records.take(subsample(np.arange(len(records)), most, seed))


def _most_records(columns: int, answers: int) -> int:
    return max(MOST_CELLS // (columns + 2 * answers), 2_000)


def fit_seconds(shape: Shape) -> float:
    """Estimate how long a posterior attack takes to fit on one core."""
    records = min(shape.records, _most_records(shape.columns, shape.answers))
    return 0.01 + records * (1.5e-6 + 7e-8 * shape.columns + 1.7e-7 * shape.answers)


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
    some = _for_averages(len(scores), scores[0].size)
    scores, likelihood = scores[some], likelihood[some]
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
