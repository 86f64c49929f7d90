"""scikit-learn's multi-layer perceptrons as a `Network`, in single precision."""

import functools
from typing import Any

import numpy as np
from sklearn.neural_network._base import ACTIVATIONS

from attrisk.core.arrays import Array, Floats
from attrisk.models.answers import RawAnswers
from attrisk.models.network import WRITING, Network
from attrisk.models.sklearn.pipelines import quietly


class Perceptron(Network):
    """A fitted `MLPClassifier` or `MLPRegressor`."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        layers = zip(estimator.coefs_[1:], estimator.intercepts_[1:], strict=True)
        self._layers = [(weights.astype(np.float32), bias.astype(np.float32)) for weights, bias in layers]
        self.exactly = self._own_probabilities
        self.work = sum(weights.size + 2 * WRITING * len(weights) for weights, _ in self._layers)

    def entered(self, features: Array, *, is_first: bool = True) -> Any:
        first = features @ self._estimator.coefs_[0] + self._estimator.intercepts_[0] * is_first
        return first.astype(np.float32)

    def run(self, rows: Any) -> RawAnswers:
        for weights, bias in self._layers:
            if self._estimator.activation == "relu":  # numpy is twice as quick with an array as with one 0
                np.maximum(rows, _zeros(rows.shape), out=rows)
            else:
                ACTIVATIONS[self._estimator.activation](rows)
            rows = rows @ weights
            rows += bias
        is_exponential = self._estimator.out_activation_ == "exp"
        return RawAnswers(probabilities=np.exp(rows) if is_exponential else rows, are_log_odds=True)

    def _own_probabilities(self, features: Array) -> Floats:
        with quietly():
            return np.asarray(self._estimator.predict_proba(features))


@functools.lru_cache(maxsize=8)
def _zeros(shape: tuple[int, ...]) -> Array:
    return np.zeros(shape, np.float32)
