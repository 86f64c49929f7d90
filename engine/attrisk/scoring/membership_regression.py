"""Turn a regressor's answers about a membership cohort into confidences."""

import numpy as np

from attrisk.arrays import Bools, Floats, Ints
from attrisk.attacks.shared.error_model import MOST_RECORDS, ErrorModel, Recalibration
from attrisk.scoring.membership_inputs import CohortAnswers, NumericErrors
from attrisk.scoring.metrics import shown_error

_WITHIN = 0.7  # the share of unseen records that count as right


def judge_numbers(
    answers: Floats, trained_on: Bools, labels: Floats, groups: Ints
) -> tuple[CohortAnswers, NumericErrors]:
    """Set regressors' answers, of (record, model) with the audited model first, against the labels.

    The usual error is the references' on the records that they left out; without any, the model's own.
    """
    judges = slice(1 if answers.shape[1] > 1 else 0, None)
    is_unseen = ~trained_on[:, judges]
    record, model = np.nonzero(is_unseen | ~is_unseen.any())
    # What counts as right is not recalibrated, so references in other units are seen to be unlike the model.
    misses = np.abs(answers - labels[:, None])
    tolerance = float(f"{np.quantile(misses[:, judges][record, model], _WITHIN):.2g}")

    answers = np.column_stack([_recalibrated(own, labels) for own in answers.T])
    errors = ErrorModel.of(
        answers[:, judges][record, model], labels[record], groups[record], groups.max() + 1
    )
    distances = np.abs(answers - labels[:, None])
    local = errors.likelihood(distances, answers[:, judges].mean(axis=1))
    judged = CohortAnswers(
        local, misses <= tolerance, trained_on, np.exp(-np.square(distances / errors.sigma) / 2)
    )

    squares = {"train": misses[trained_on[:, 0], 0] ** 2, "holdout": misses[~trained_on[:, 0], 0] ** 2}
    by_split = {name: shown_error(own.sum(), own @ own, len(own)) for name, own in squares.items()}
    return judged, NumericErrors(tolerance, by_split)


def _recalibrated(answers: Floats, labels: Floats) -> Floats:
    step = -(-len(answers) // MOST_RECORDS)
    recalibration = Recalibration.of(answers[::step], labels[::step])
    return recalibration(answers) if recalibration else answers
