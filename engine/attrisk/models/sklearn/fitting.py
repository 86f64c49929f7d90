"""Fit an estimator in scikit-learn's style, and hand the weights and the offset to the step that learns."""

from collections.abc import Mapping
from typing import Any

from sklearn import config_context

from attrisk.models.kinds import library_of
from attrisk.models.recipe import TrainingData
from attrisk.models.sklearn.pipelines import last_step, moves_thresholds, transforms_label


def fit_estimator(model: Any, training: TrainingData, params: Mapping[str, Any]) -> None:
    """Fit a model in place. `params` are the other arguments of its `fit`."""
    if moves_thresholds(model):  # which learns nothing itself, and would pass no argument on
        fit_estimator(model.estimator, training, params)
        model.estimator_ = model.estimator
        return
    given = {"sample_weight": training.weight, library_of(last_step(model)).offset_keyword: training.offset}
    by_record = {f"{_route(model)}{name}": values for name, values in given.items() if values is not None}
    with config_context(enable_metadata_routing=False):  # with it, a step's name would route nothing
        model.fit(training.frame, training.labels, **params, **by_record)


def _route(model: Any) -> str:
    """Find what goes before the name of an argument of `fit`, for that to reach the last step."""
    if transforms_label(model):
        return _route(model.regressor)
    return f"{model.steps[-1][0]}__{_route(model.steps[-1][1])}" if hasattr(model, "steps") else ""
