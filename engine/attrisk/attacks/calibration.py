"""How far a model's scores can be taken at face value, judged with no true sensitive value.

Given a prior, the scores imply a probability for each record's label. What that leaves unexplained is not
due to the secret, so it measures the model's own faults.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.attacks.design import Sparse

CLASSES_CHECKED = 5


@dataclass(frozen=True)
class Calibration:
    imbalance: float
    """The chi-square distance between the classes' expected and real shares. Class weights raise it."""
    luck: float
    """How much likelier the labels are than the scores expect, in nats for each record. It is negative for
    an overconfident model, and positive for one that is timid or has memorised these records."""
    unexplained: float
    """The share of the errors' variance, beyond chance, that the attributes still explain."""


def calibration_of(scores: Floats, prior: Floats, labels: Ints, matrix: Sparse) -> Calibration:
    """`scores` is of (record, candidate, class), and `prior` of (record, candidate)."""
    expected = np.einsum("rs,rsc->rc", prior, scores)
    errors = -expected
    errors[np.arange(len(labels)), labels] += 1

    shares, gaps = expected.mean(axis=0), errors.mean(axis=0)
    return Calibration(
        imbalance=float(np.sum(gaps**2 / (shares + gaps / 2))),
        luck=float(np.sum(errors * np.log(expected)) / len(labels)),
        unexplained=_explained(errors[:, np.argsort(-shares, kind="stable")[:CLASSES_CHECKED]], matrix),
    )


def balancing_weights(scores: Floats, labels: Ints) -> Floats:
    """The class weights that make the mean scores equal the labels' shares."""
    classes = scores.shape[-1]
    wanted = (np.bincount(labels, minlength=classes) + 0.5) / (len(labels) + classes / 2)
    flat, weights = scores.reshape(-1, classes), np.ones(classes)
    for _ in range(20):
        weights = wanted * len(flat) / ((1 / (flat @ weights)) @ flat)
    return weights


def _explained(errors: Floats, matrix: Sparse) -> float:
    """The R-squared of a ridge regression of the errors on the features, less what noise would reach."""
    from scipy.sparse.linalg import lsqr

    squares = matrix.multiply(matrix).sum(axis=0)
    fitted = sum(column @ (matrix @ lsqr(matrix, column, damp=1, iter_lim=25)[0]) for column in errors.T)
    chance = np.sum(squares / (squares + 1)) / len(errors)
    return max(float(fitted / (np.sum(errors**2) + 1e-12) - chance), 0.0)
