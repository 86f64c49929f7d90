"""Penalised linear models: the search for their weights, and a score for a value that follows from a sum.

Trees learn such a sum slowly. A linear target model hands it to informed ready-made, so without this,
imputation would fall short, and a pattern in the population would pass for something that the model added.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Floats, Ints, max_last
from attrisk.core.threads import one_thread
from attrisk.learners.encoding import DesignMatrix, Sparse, fit_design_matrix, with_label
from attrisk.learners.known import Attribute, KnownRecords

MOST_RECORDS = 20_000
MOST_LINEAR_CELLS = 30_000_000  # records times columns
MOST_SCORES = 4  # one for each of the commonest values
DAMPING = 2.0
ITERATIONS = 30
LEAD = 2.0  # the sum must explain this many times what the best single column does
LEAST_EXPLAINED = 0.03  # of the variance that the label leaves
_SAFE_LOGIT = 60


@dataclass(frozen=True)
class LinearScores:
    """Ridge regressions of "has this value" on the known attributes and the label."""

    design: DesignMatrix
    weights: Floats
    """Of (feature, score)."""

    def __call__(self, records: KnownRecords) -> Floats:
        return self.design.product(with_label(records), self.weights)


def fit_linear_scores(records: KnownRecords, values: Ints) -> tuple[LinearScores, Floats] | None:
    """Fit the scores, if on unseen records they clearly beat every single column.

    Also returns them for these records, each from a fit that left it out, which is what trees may learn from.
    """
    if len(records.attributes) < 3:
        return None
    step = -(-len(records) // min(MOST_RECORDS, MOST_LINEAR_CELLS // len(records.attributes)))
    places = np.arange(0, len(records), step)
    sample, counts = with_label(records.take(places)), np.bincount(values[places])
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts) - 1, MOST_SCORES)]
    half = seeds.uniform(0, "linear", places if sample.people is None else sample.people) < 0.5
    if not len(commonest) or half.all() or not half.any():
        return None

    design, targets = fit_design_matrix(sample), 1.0 * (values[places, None] == commonest)
    matrix = design.matrix(sample)
    first, second = (_ridge(matrix[part], targets[part]) for part in (half, ~half))
    unseen = np.where(half[:, None], matrix @ second, matrix @ first)
    if not _beats_single_columns(sample, targets, unseen):
        return None
    fitted = LinearScores(design, (first + second) / 2)
    scores = fitted(records) if step > 1 else unseen
    scores[places] = unseen
    return fitted, scores


def _ridge(matrix: Sparse, targets: Floats) -> Floats:
    from scipy.sparse.linalg import lsqr

    return np.column_stack([lsqr(matrix, one, damp=DAMPING, iter_lim=ITERATIONS)[0] for one in targets.T])


def _beats_single_columns(records: KnownRecords, targets: Floats, scores: Floats) -> bool:
    """Compare the shares of the variance within labels that the scores and the best column explain."""
    left = targets - _group_means(records.labels, targets)
    if not (variance := np.sum(left**2)):
        return False
    explained = 1 - np.sum((targets - scores) ** 2) / variance
    if explained < LEAST_EXPLAINED:
        return False
    return all(explained > LEAD * _explained_by(one, left) / variance for one in records.attributes)


def _explained_by(attribute: Attribute, errors: Floats) -> float:
    """Measure the sum of squares that one column explains, less what its levels would by chance."""
    if attribute.levels is not None:
        codes = attribute.values.astype(int) + 1
        chance = np.count_nonzero(np.bincount(codes)) * np.sum(errors**2) / len(errors)
        return float(np.sum(_group_means(codes, errors) ** 2) - chance)
    numbers = np.where(np.isfinite(attribute.values), attribute.values, 0).clip(-1e30, 1e30)
    numbers = numbers - numbers.mean()
    return float(np.sum((numbers @ errors) ** 2) / (numbers @ numbers or 1))


def _group_means(codes: Ints, columns: Floats) -> Floats:
    sizes = np.maximum(np.bincount(codes), 1)
    return np.column_stack([(np.bincount(codes, column) / sizes)[codes] for column in columns.T])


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
