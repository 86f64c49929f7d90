"""A model's task, classification or regression, and how to tell which a model has.

The two tasks have the same methods, so the code that queries and checks a model need not know which it has:

- `names` and `of_labels` group the records by label, in classes or in fifths. `numbers` has exact amounts.
- `answers` checks a model's raw output. `of_table` takes a shortcut's, and `empty` makes room for some.
- `scores` and `true_scores` give tables of `width` columns, in which answers and labels can be compared.
- `gaps` compares answers with saved ones.
- `as_trained` gives the labels that a new model is fitted on, and `of_refit` reads its answers.
- `own` has the model's own classes, and `spelt` and `translated` bridge those of another model.
"""

from typing import TypeAlias

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Array, Floats
from attrisk.core.errors import InputError
from attrisk.data.table import Table
from attrisk.models.adapter import SEVERAL_OUTPUTS
from attrisk.models.answers import RawAnswers
from attrisk.models.classes import Classes, match_classes
from attrisk.models.diagnostics import Diagnostics
from attrisk.models.loading import LoadedModel
from attrisk.models.regression import Regression, match_regression
from attrisk.policy.doubts import doubt

Task: TypeAlias = Classes | Regression

_FEW_CLASSES = 20  # a whole number with more values is more often an amount than a class
_FEWEST_MISSES = 5


def match_task(
    model: LoadedModel,
    table: Table,
    label: str,
    sample: Array,
    probed: Array,
    raw: RawAnswers | None,
    diagnostics: Diagnostics,
) -> Task:
    """Decide a model's task, and match it with the label column.

    Args:
        model: The model, with its entry in the spec.
        table: The staged table.
        label: The label column.
        sample: Some of that column's training values.
        probed: Its values in the first of the records that `raw` answers.
        raw: A sample answer, unless the model declares its classes and scores.
        diagnostics: Where to say that a classifier may be a regressor.
    """
    declared = _declared(model)
    if raw and raw.other_outputs == "answers":
        diagnostics.doubt("other-answers")
    elif raw and raw.other_outputs:
        diagnostics.warn("It has several outputs. Only its scores are audited, so do not serve the others.")
    if not (_seems_a_regressor(table, label, raw) if declared is None else declared):
        classes = match_classes(table, label, model.adapter.classes, model.spec.classes, raw)
        if declared is None and raw is not None and not table.columns[label].is_coded:
            _note_amounts(raw.numbers, probed, classes.label_values, diagnostics)
        return classes
    regression = match_regression(table.columns[label], sample)
    if raw is not None:
        regression.answers(raw, len(() if raw.numbers is None else raw.numbers))
    return regression


def _declared(model: LoadedModel) -> bool | None:
    """Tell whether the model itself or the spec says that it is a regressor; None if neither says."""
    adapter, spec = model.adapter, model.spec
    is_classifier = adapter.classes is not None and not adapter.may_be_regressor
    is_regressor = adapter.is_regressor or spec.task == "regression"
    if is_classifier and is_regressor:
        raise InputError("It is a classifier. Remove `task: regression`.")
    if is_regressor and (spec.classes or spec.task == "classification"):
        key = "classes" if spec.classes else "task: classification"
        raise InputError(f"It is a regressor, so it has no classes. Remove `{key}`.")
    if is_classifier or is_regressor or spec.classes or spec.task:
        return is_regressor
    return None


def _seems_a_regressor(table: Table, label: str, raw: RawAnswers | None) -> bool:
    """Tell the task from the label's values and some answers, and refuse if they fit either."""
    if table.columns[label].is_coded:
        return False
    values = table.present(label)
    is_amount = len(values) > _FEW_CLASSES or (len(values) > 2 and not _are_whole(values))
    if raw is None:  # its objective suits both two classes and a rate
        return len(values) > 2 and 0 <= values[0] <= values[-1] <= 1
    if (answers := raw.numbers) is None:
        if (
            raw.probabilities is not None
            and is_amount
            and np.shape(raw.probabilities)[1:] < (len(values) / 2,)
        ):
            raise InputError(f"{SEVERAL_OUTPUTS}\nIf it is a classifier, is data.label the right column?")
        return False
    if len(values) > limits.CLASSES or raw.are_log_odds:
        return len(values) > 2
    if np.isin(answers, values).all():
        return not _are_whole(answers)
    are_codes = _are_whole(values) and np.isin(answers, np.arange(len(values))).all()
    if are_codes or (_are_whole(answers) and not is_amount):
        return False  # perhaps classes under other names, for which the classifier's task has a message
    if is_amount:
        return True
    if (len(values) == 2) != bool(((answers >= -1e-6) & (answers <= 1 + 1e-6)).all()):
        what = "logits" if len(values) == 2 else "probabilities"
        raise InputError(
            f"It answers with fractions, and {label!r} has {len(values)} values, so they may be a "
            f"classifier's {what} or a regressor's predictions.\n"
            "For a regressor, give this model `task: regression`. A classifier must give its labels, or the "
            "probability of each class."
        )
    return len(values) > 2


def _are_whole(numbers: Floats) -> bool:
    return bool(np.array_equal(numbers, numbers.round()))


def _note_amounts(answers: Floats | None, labels: Floats, values: Floats, diagnostics: Diagnostics) -> None:
    """Say that many whole numbers, which are taken for classes, may be amounts.

    They probably are if wrong answers lie nearer to their labels than to other records', as no code's would.
    The attacks on classes then miss most of a leak.
    """
    if answers is None or len(values) <= _FEW_CLASSES:
        return
    is_wrong = answers[: len(labels)] != labels
    said, true = (values.searchsorted(one[is_wrong]) for one in (answers[: len(labels)], labels))
    misses, by_chance = np.abs(said - true), np.abs(said[:, None] - true)
    if len(misses) < _FEWEST_MISSES:
        diagnostics.warn(doubt("may-be-regressor", classes=len(values)).sentence)
    elif misses.mean() < by_chance.mean() - 3 * by_chance.std() / np.sqrt(len(misses)):
        diagnostics.doubt("may-be-regressor", classes=len(values))
