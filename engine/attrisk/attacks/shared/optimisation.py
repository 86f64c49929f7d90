"""Search for the weights of a penalised linear model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from attrisk.arrays import Floats, max_last
from attrisk.attacks.shared.design_matrix import Sparse
from attrisk.threads import one_thread

_SAFE_LOGIT = 60


def for_search(matrix: Sparse, scores: int) -> Any:
    """Copy a matrix in single precision, to be multiplied often. It is dense where that is quicker."""
    single = matrix.astype(np.float32)
    return single.toarray() if matrix.nnz * min(1 + scores, 8) >= math.prod(matrix.shape) else single


def exponentiated(logits: Floats) -> tuple[Floats, Floats]:
    """Exponentiate (record, value) logits for a fit, and give each record's sum too.

    The logits are first shifted in place if single precision could not hold the result.
    """
    if max(logits.max(), -logits.min()) > _SAFE_LOGIT:
        logits -= max_last(logits)[:, None]
    odds = np.exp(logits)
    return odds, odds @ np.ones(logits.shape[1], logits.dtype)


def minimised(
    loss: Callable[[Floats], tuple[float, Floats]], penalty: Floats, curvature: Floats, iterations: int
) -> tuple[Floats, float]:
    """Minimise a loss, which gives its slope too, plus an L2 penalty. Gives the point, and the loss there.

    Steps are scaled by a rough `curvature`, which makes rare and common features converge alike.
    """
    from scipy.optimize import minimize

    scale = (penalty + curvature) ** -0.5

    def penalised(scaled: Floats) -> tuple[float, Floats]:
        value, slope = loss(point := scaled * scale)
        return value + float(penalty @ point**2) / 2, (slope + penalty * point) * scale

    options = {"maxiter": iterations, "gtol": 0.02}
    with one_thread():  # scipy's own BLAS may have been loaded only just now
        best = minimize(penalised, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options)
    point = best.x * scale
    return point, float(best.fun - penalty @ point**2 / 2)
