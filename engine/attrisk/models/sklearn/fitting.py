"""Fit an estimator in scikit-learn's style, and hand the weights and the offset to the step that learns."""

import contextlib
from collections.abc import Mapping
from typing import Any

from sklearn import config_context
from sklearn.exceptions import UnsetMetadataPassedError

from attrisk.models.adapter import call_problem, parts_of, type_names
from attrisk.models.kinds import library_of
from attrisk.models.recipe import NoRecipe, TrainingData
from attrisk.models.sklearn.pipelines import last_step, transforms_label
from attrisk.models.sklearn.thresholds import without_thresholds

_WEIGHT = "sample_weight"


def fit_estimator(model: Any, training: TrainingData, params: Mapping[str, Any]) -> None:
    """Fit a model in place. `params` are the other arguments of its last step's `fit`."""
    plain, wrapper = without_thresholds(model)
    if wrapper is not None:  # which learns nothing itself, and would pass no argument on
        fit_estimator(plain, training, params)
        wrapper.estimator_ = wrapper.estimator
        if hasattr(model, "steps"):  # a pipeline with a cache fits copies of its steps
            model.steps[:-1] = plain.steps[:-1]
        return
    given = dict(params) | ({} if training.weight is None else {_WEIGHT: training.weight})
    if training.offset is not None:
        given[_offset_keyword(model)] = training.offset
    if given.keys() == {_WEIGHT} and any(map(_asks_for_weights, parts_of(model))):
        with config_context(enable_metadata_routing=True), contextlib.suppress(UnsetMetadataPassedError):
            model.fit(training.frame, training.labels, **given)
            return
    routed = {route: value for name, value in given.items() for route in _routes(model, name)}
    try:
        with config_context(enable_metadata_routing=False):  # with it, a step's name would route nothing
            model.fit(training.frame, training.labels, **routed)
    except Exception:
        samplers = [type(part).__name__ for part in parts_of(model) if hasattr(part, "fit_resample")]
        if not samplers or given.keys() <= params.keys():
            raise
        raise NoRecipe(f"weights and offsets cannot follow the records through its {samplers[0]}") from None


def _asks_for_weights(part: Any) -> bool:
    """Tell whether its owner called `set_fit_request`, and so had scikit-learn route the weights."""
    request = getattr(getattr(part, "_metadata_request", None), "fit", None)
    return getattr(request, "requests", {}).get(_WEIGHT) is True


def _is_calibrator(model: Any) -> bool:
    return "sklearn.CalibratedClassifierCV" in type_names(model) and model.estimator is not None


def _offset_keyword(model: Any) -> str:
    last = last_step(model)
    if _is_calibrator(last) or "sklearn.BaseSearchCV" in type_names(last):
        return _offset_keyword(last.estimator)
    if (keyword := library_of(last).offset_keyword) is None:
        raise NoRecipe(f"its {type(last).__name__} takes no offset")
    return keyword


def _routes(model: Any, name: str) -> list[str]:
    """Spell an argument of `fit` so that it reaches the step that learns, or refuse one that cannot."""
    types = type_names(model)
    if transforms_label(model) and model.regressor is not None:
        return _routes(model.regressor, name)
    if hasattr(model, "steps"):
        return [f"{model.steps[-1][0]}__{route}" for route in _routes(model.steps[-1][1], name)]
    if "sklearn.BaseSearchCV" in types:
        return _routes(model.estimator, name)
    if _is_calibrator(model):  # which takes weights itself, and gives a pipeline none of those
        return list(dict.fromkeys([*[name] * (name == _WEIGHT), *_routes(model.estimator, name)]))
    members = model.estimators if "sklearn._BaseHeterogeneousEnsemble" in types else ()
    unreached = [one for _, one in members if one != "drop" and name not in _routes(one, name)]
    if unreached or call_problem(model.fit, 2, name):
        what = "sample weights" if name == _WEIGHT else f"`{name}`"
        raise NoRecipe(f"its {type(next(iter(unreached), model)).__name__} takes no {what}")
    return [name]
