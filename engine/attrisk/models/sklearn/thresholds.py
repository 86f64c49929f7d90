"""Move the thresholds of an estimator in scikit-learn's style, by a wrapper that leaves its scores alone."""

import inspect
import math
import re
from typing import Any

from attrisk.models.sklearn.moved import MovedThresholds
from attrisk.models.sklearn.pipelines import moves_thresholds
from attrisk.models.thresholds import Thresholds

_IS_FITTED = "model.estimator_ = model.estimator  # which is fitted already"


def wrapping_lines(model: Any, thresholds: Thresholds, *, is_fitted: bool) -> list[str] | None:
    """Write Python that wraps the variable `model`; None if it has no scores that a wrapper can use."""
    inner = "model.estimator" if moves_thresholds(model) else "model"
    has_probabilities, after = hasattr(model, "predict_proba"), [_IS_FITTED] * is_fitted
    if thresholds.is_binary and (has_probabilities or hasattr(model, "decision_function")):
        first, second = thresholds.by_class
        threshold = second if has_probabilities else float(f"{math.log(second / first):.6g}")
        return [
            "from sklearn.model_selection import FixedThresholdClassifier",
            f"model = FixedThresholdClassifier({inner}, threshold={threshold!r})",
            *after,
        ]
    if not has_probabilities:
        return None
    source = re.sub(
        r"  # (type|noqa):.*|: (Any|Sequence\[float])| -> \w+", "", inspect.getsource(MovedThresholds)
    )
    return [
        "from sklearn.base import BaseEstimator, ClassifierMixin",
        *filter(None, source.splitlines()),
        f"model = MovedThresholds({inner}, {list(thresholds.by_class)!r})",
        *after,
    ]


def with_importable_class(model: Any) -> Any:
    """Swap the class that such lines define for ours, so that any pickler can save the model."""
    if type(model).__name__ == MovedThresholds.__name__:
        model.__class__ = MovedThresholds
    return model
