"""Tell whether a copy of an estimator would start afresh, and be trained as the original was."""

import contextlib
import inspect
import io
import re
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from attrisk.models.adapter import PLAIN_TYPES, parts_of, type_names
from attrisk.models.kinds import library_of
from attrisk.models.recipe import NoRecipe
from attrisk.models.sklearn.pipelines import last_step

_LEARNT = {"sklearn.FrozenEstimator", "xgboost.Booster", "lightgbm.Booster", "skorch.LoadInitState"}
_STARTS = re.compile(r"(^|_)(init|initial|pretrained)(_|$)")
_SEARCH_ARGUMENTS = {"estimator_list", "max_runtime_secs", "n_trials", "time_budget", "time_limit"}


def release_owners(unfitted: Any) -> None:
    """Cut a copy's requests for metadata loose from the fitted estimator that made them."""
    for part in parts_of(unfitted):
        is_request = type_names(part) & {"sklearn.MetadataRequest", "sklearn.MethodMetadataRequest"}
        if is_request and not isinstance(part.owner, str):
            part.owner = type(part.owner).__name__


def refuse_fitted_parts(recipe: Any) -> None:
    """Refuse a recipe that holds anything fitted. Pickling reaches closures and bound methods too."""
    _FittedPartFinder(io.BytesIO()).dump(recipe)


class _FittedPartFinder(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, part: Any) -> None:
        if not isinstance(part, PLAIN_TYPES) and _is_fitted(part):
            raise _fitted_earlier(part)


def _is_fitted(part: Any) -> bool:
    types = type_names(part)
    if types & _LEARNT or _carries_weights(part):
        return True
    if "catboost.CatBoost" in types:
        return bool(part.is_fitted())
    learnt = _learnt_names(part) if hasattr(type(part), "fit") else set()
    if learnt and hasattr(part, "get_params"):  # some constructors set such attributes
        learnt -= _learnt_names(type(part)(**part.get_params(deep=False)))
    return bool(learnt)


def _carries_weights(part: Any) -> bool:
    """Tell a network in the style of PyTorch or Keras, which is trained in place. A loss has no weights."""
    types = type_names(part)
    if "torch.Parameter" in types:  # a skorch recipe has NaN in the place of those that it will draw afresh
        return not part.isnan().all()
    if "torch.Module" in types:
        return any(map(_carries_weights, part.parameters()))
    for method in ("parameters", "get_weights", "state_dict"):
        if callable(getattr(type(part), method, None)):
            with contextlib.suppress(TypeError):  # it is another method of that name
                return any(True for _ in getattr(part, method)())
    return False


def _learnt_names(estimator: Any) -> set[str]:
    """Name the attributes that end in an underscore and are not empty."""
    return {
        name
        for name, value in getattr(estimator, "__dict__", {}).items()
        if name.endswith("_") and not (isinstance(value, dict | list | bool | None) and not value)
    }


def _fitted_earlier(part: Any) -> NoRecipe:
    return NoRecipe(f"its {type(part).__name__} builds on an earlier fit, which may have seen the members")


def refuse_earlier_fit(part: Any, settings: Mapping[str, Any], *, was_fitted_once: bool) -> None:
    """Refuse settings that make `fit` start from something learnt before, which a copy keeps or lacks."""
    starts = (value for name, value in settings.items() if _STARTS.search(name))
    if (
        settings.get("prefit")
        or (settings.get("warm_start") and not was_fitted_once)
        or (isinstance(settings.get("cv"), str) and settings["cv"] == "prefit")
        or any(isinstance(start, np.ndarray | pd.DataFrame | list) for start in starts)
    ):
        raise _fitted_earlier(part)


def refuse_lost_arguments(model: Any) -> None:
    """Refuse a model whose `fit` was told things that no copy of it can know."""
    last = last_step(model)
    for part in parts_of(model):
        if not hasattr(part, "get_params"):
            continue
        name = type(part).__name__
        if "automl" in name.casefold() or _SEARCH_ARGUMENTS & _arguments_of_fit(part):
            raise NoRecipe(
                f"its {name} searches for a model, as told by arguments of `fit` that it does not keep"
            )
        if part is not last and library_of(part).stopped_early(part):  # a copy would fit all its rounds
            raise NoRecipe(f"a {name} inside it stopped early, on records that are not known")


def _arguments_of_fit(part: Any) -> set[str]:
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # it does not say
        return set(inspect.signature(part.fit).parameters)
    return set()


def plain_folds(part: Any, cv: Any) -> int | None:
    """Count the folds if they are tied to the original records, by index or by group."""
    if isinstance(cv, list | tuple | np.ndarray):
        folds = len(cv)
    elif "sklearn.PredefinedSplit" in type_names(cv):
        folds = cv.get_n_splits()
    elif "sklearn.GroupsConsumerMixin" in type_names(cv):
        folds = getattr(cv, "n_splits", 0)
    else:
        return None
    if folds < 2:
        raise NoRecipe(f"its {type(part).__name__} splits the records into folds in a fixed way")
    return folds
