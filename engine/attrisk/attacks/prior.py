"""A logistic prior pi(s | x), fitted with no true s from how well each candidate explains each label."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from attrisk.arrays import Floats, Ints
from attrisk.attacks import across
from attrisk.attacks.attack import Victims
from attrisk.attacks.design import Sparse
from attrisk.attacks.thinning import thin

PENALTY = 20.0
INTERCEPT_PENALTY = 2.0
ITERATIONS = 40
MOST_CELLS = 8_000_000  # records, times the numbers that the fit reads about each


@dataclass(frozen=True)
class Prior:
    weights: Floats
    """Of (feature, value). Candidates that stand for one value share them."""
    intercepts: Floats
    """For each candidate."""
    value_of: Ints
    log_likelihood: float
    """Of the labels that it was fitted to."""

    def logits(self, matrix: Sparse, trust: float = 1.0) -> Floats:
        """Of (record, candidate). With no trust, every value is as likely as any other."""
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
    information = np.mean((across.normalised(likelihood) * len(value_of) - 1) ** 2) * len(likelihood)
    variances = np.maximum(matrix.multiply(matrix).mean(axis=0) - means**2, 0)
    spread = np.append(np.repeat(variances / shape[1], shape[1]), np.full(len(value_of), 1 / len(value_of)))
    scale = (penalty + information * spread) ** -0.5

    def prior_at(point: Floats, log_likelihood: float = 0.0) -> Prior:
        weights = point[:size].reshape(shape)
        return Prior(weights, point[size:] - (means @ weights)[value_of], value_of, log_likelihood)

    def loss(scaled: Floats) -> tuple[float, Floats]:
        point = scaled * scale
        shares = across.softmax(prior_at(point).logits(matrix))
        joint = shares * likelihood
        evidence = across.total(joint)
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


def affordable(victims: Victims, seed: int) -> Victims:
    """All the victims, or a seeded sample when they have very many columns, candidates or classes."""
    cells = len(victims.attributes) + 2 * len(victims.value_of) * victims.classes
    return victims.take(thin(np.arange(len(victims)), max(MOST_CELLS // cells, 2_000), seed))


def _evenly(value_of: Ints) -> Floats:
    return -np.log(np.bincount(value_of))[value_of]
