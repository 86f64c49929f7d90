"""A prior pi(s | x), fitted without any true s from how well each value explains each record's label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks import across
from attrisk.attacks.attack import Guesser, Victims
from attrisk.attacks.constant import Constant

PENALTY = 10.0
Likelihood = Callable[[Victims], Floats]


@dataclass(frozen=True)
class Design:
    columns: tuple[Any, ...]

    def matrix(self, victims: Victims) -> Any:
        from scipy import sparse

        places, weights, width = [np.zeros(len(victims), int)], [np.ones(len(victims))], 1
        for known, coding in zip(victims.attributes, self.columns, strict=True):
            if known.levels is None:
                places.append(np.full(len(victims), width))
                weights.append(np.nan_to_num((known.held - coding[0]) / coding[1]))
                width += 1
            else:
                places.append(width + 1 + np.minimum(known.held, 1000))
                weights.append(np.ones(len(victims)))
                width += min(known.levels, 1001) + 1
        starts = np.arange(len(victims) + 1) * len(places)
        parts = (np.column_stack(weights).ravel(), np.column_stack(places).ravel(), starts)
        return sparse.csr_array(parts, (len(victims), width))


@dataclass(frozen=True)
class Mixture:
    design: Design
    weights: Floats
    likelihood: Likelihood
    mean: Floats

    def strengths(self, victims: Victims) -> Floats:
        prior = across.softmax(self.design.matrix(victims) @ self.weights)
        return across.normalised(prior * victims.by_value(self.likelihood(victims)) / self.mean)


def fit_mixture(victims: Victims, likelihood: Likelihood) -> Guesser:
    from scipy.optimize import minimize

    if not len(victims):
        return Constant(np.ones(victims.values))
    design = Design(
        tuple((np.nanmean(known.held), np.nanstd(known.held) or 1) for known in victims.attributes)
    )
    matrix, fits = design.matrix(victims), victims.by_value(likelihood(victims))
    penalty = np.full((matrix.shape[1], 1), PENALTY)
    penalty[0] = 0.1

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(-1, victims.values)
        prior = across.softmax(matrix @ weights)
        evidence = across.total(prior * fits)
        slope = matrix.T @ (prior - prior * fits / evidence[:, None]) + penalty * weights
        return (penalty * weights**2).sum() / 2 - np.log(evidence).sum(), slope.ravel()

    start = np.zeros(matrix.shape[1] * victims.values)
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 80}).x.reshape(
        -1, victims.values
    )
    mean = across.normalised(across.softmax(matrix @ weights) * fits).mean(axis=0)
    return Mixture(design, weights, likelihood, mean)
