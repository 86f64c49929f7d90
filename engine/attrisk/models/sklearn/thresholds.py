"""Move the thresholds of an estimator in scikit-learn's style, by a wrapper that leaves its scores alone."""

import copy
import inspect
import math
import re
from typing import Any

from attrisk.models.adapter import parts_of
from attrisk.models.sklearn.moved import MovedThresholds
from attrisk.models.sklearn.pipelines import moves_thresholds, thresholded
from attrisk.models.thresholds import Thresholds

_ANNOTATIONS = re.compile(r"  # type:.*|: (Any|Sequence\[float])| -> \w+")


def wrapping_lines(model: Any, thresholds: Thresholds, *, is_fitted: bool) -> list[str] | None:
    """Write Python that wraps the variable `model`, or its last step; None if it has no scores to go by."""
    is_pipeline = hasattr(model, "steps")
    last, variable = (model[-1], "model[-1]") if is_pipeline else (model, "model")
    inner = f"{variable}.estimator" if moves_thresholds(last) else variable
    has_probabilities = hasattr(last, "predict_proba")
    if thresholds.is_binary and (has_probabilities or hasattr(last, "decision_function")):
        first, second = thresholds.by_class
        threshold = second if has_probabilities else float(f"{math.log(second / first):.6g}")
        lines = ["from sklearn.model_selection import FixedThresholdClassifier"]
        wrapper = f"FixedThresholdClassifier({inner}, threshold={threshold!r})"
    elif has_probabilities:
        source = _ANNOTATIONS.sub("", inspect.getsource(MovedThresholds))
        lines = [
            "from sklearn.base import BaseEstimator, ClassifierMixin",
            *filter(None, source.splitlines()),
        ]
        wrapper = f"MovedThresholds({inner}, {list(thresholds.by_class)!r})"
    else:
        return None
    lines.append(
        f"model.steps[-1] = ({model.steps[-1][0]!r}, {wrapper})" if is_pipeline else f"model = {wrapper}"
    )
    return (
        [*lines, f"{variable}.estimator_ = {variable}.estimator  # which is fitted already"]
        if is_fitted
        else lines
    )


def with_importable_class(model: Any) -> Any:
    """Swap the class that such lines define for ours, so that any pickler can save the model."""
    for part in parts_of(model):
        if type(part).__name__ == MovedThresholds.__name__:
            part.__class__ = MovedThresholds
    return model


def without_thresholds(model: Any) -> tuple[Any, Any | None]:
    """Part a model, or a pipeline's last step, from such a wrapper. The two share their estimators."""
    if moves_thresholds(model):
        return thresholded(model), model
    if not hasattr(model, "steps"):
        return model, None
    inner, wrapper = without_thresholds(model.steps[-1][1])
    if wrapper is None:
        return model, None
    plain = copy.copy(model)
    plain.steps = [*model.steps[:-1], (model.steps[-1][0], inner)]
    return plain, wrapper
