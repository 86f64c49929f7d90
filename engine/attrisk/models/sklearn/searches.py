"""Put the choice of a hyperparameter search in the place of that search."""

import ast
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from attrisk.models.recipe import Expression, plain, python_call
from attrisk.models.sklearn.dropping import part_in_lines

_GRIDS = ("param_grid", "param_distributions")
_KEPT = ("estimator", "best_estimator_", "best_params_")


def bare_search(search: Any) -> Any:
    """Copy a fitted search without its folds, scores and distributions."""
    bare = copy.copy(search)
    for name, value in vars(search).items():
        if name in _GRIDS:
            setattr(bare, name, _listed(value) if isinstance(value, Mapping) else list(map(_listed, value)))
        elif name.endswith("_") and name not in _KEPT:
            delattr(bare, name)
        elif name not in _KEPT:
            setattr(bare, name, None)
    return bare


def unfitted_search(search: Any) -> Any:
    """Copy a search with the estimator and the grid that its owner gave it."""
    bare = bare_search(search)
    del bare.best_estimator_, bare.best_params_
    for name in vars(bare).keys() & {"estimator", *_GRIDS}:
        setattr(bare, name, clone(getattr(bare, name), safe=False))
    return bare


def _listed(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: list(own) for name, own in grid.items() if isinstance(own, list | tuple | np.ndarray)}


def choice_of(search: Any) -> dict[str, Any]:
    """Give the settings that a search chose. An object, such as an estimator, is taken from its grid."""
    return {name: _written(search, name, value) for name, value in search.best_params_.items()}


def _written(search: Any, name: str, value: Any) -> Any:
    try:
        return ast.literal_eval(repr(plain(value)))
    except (SyntaxError, ValueError):
        places = (
            f"search.{key}{at}[{name!r}][{place}]"
            for key in _GRIDS
            for at, grid in _grids(getattr(search, key, ())).items()
            for place, one in enumerate(_listed(grid).get(name, ()))
            if one is value or repr(one) == repr(value)
        )
        return Expression(next(places, f"search.best_params_[{name!r}]"))


def _grids(given: Any) -> dict[str, Mapping[str, Any]]:
    return {"": given} if isinstance(given, Mapping) else {f"[{at}]": one for at, one in enumerate(given)}


def search_lines(prefix: str, choice: Mapping[str, Any]) -> list[str]:
    """Write the lines that do so in the owner's `model`, for the search whose settings have this prefix."""
    return [
        f"search = {part_in_lines(prefix)}  # Do not search again: that could choose a model that leaks.",
        *python_call("search.estimator.set_params", choice),
        *(
            python_call("model.set_params", {prefix[:-2]: Expression("search.estimator")})
            if prefix
            else ["model = search.estimator"]
        ),
    ]
