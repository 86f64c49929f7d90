"""statsmodels results: which can be audited, what they take, and their answers."""

import copy
import re
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import Model
from statsmodels.discrete import discrete_model as discrete
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import GLS, OLS, WLS
from statsmodels.regression.quantile_regression import QuantReg
from statsmodels.robust.robust_linear_model import RLM

from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError, listing
from attrisk.models.adapter import SEVERAL_OUTPUTS, Adapter, Feature, type_names
from attrisk.models.answers import RawAnswers
from attrisk.models.insides import Inside
from attrisk.models.kinds import Library
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.statsmodels.formula import Design, label_of
from attrisk.models.statsmodels.recipe import StatsmodelsRecipe, remove_records

_BINARY = (discrete.Logit, discrete.Probit)
_COUNTS = (discrete.Poisson, discrete.NegativeBinomial)
_KNOWN = (*_BINARY, discrete.MNLogit, *_COUNTS, GLM, OLS, WLS, GLS, QuantReg, RLM)
_CONSTANT = "const"


class StatsmodelsAdapter(Adapter):
    """A fitted result. Workers get its coefficients and its design, and none of its records."""

    has_scores = True
    gives_labels = False
    libraries = ("statsmodels", "patsy")

    def __init__(self, live: Any) -> None:
        _check_predicts_records(live)
        self.result, model = live, live.model
        self.kind = f"statsmodels {type(model).__name__}"
        self.params = np.asarray(live.params)
        self.predictor = _without_arrays(model)
        self.has_offset = any(getattr(model, name, None) is not None for name in ("offset", "exposure"))

        self.design: Design | None = None
        self.constant: tuple[int, str] | None = None
        if hasattr(model, "formula"):
            label_of(model.formula)
            self.design = Design.of(model.data, takes_unseen=hasattr(model, "takes_unseen"))
            self.features, self.is_sealed = self.design.features, self.design.runs_own_code
        else:
            self.features, self.constant = _columns(model, len(self.params) - getattr(model, "k_extra", 0))
        if not self.features:
            raise InputError("It has no input beside its constant. Give a model that reads the records.")

        self.levels = _levels(model)
        if isinstance(model, discrete.MNLogit):
            self.classes = self.levels
        elif self.levels:
            self.classes = self.levels[::-1]  # it gives the probability of its first column
        elif isinstance(model, _BINARY) or _is_binomial(model):
            self.classes, self.may_be_regressor = (0, 1), True
        else:
            self.is_regressor = True

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "result": None}

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        return self.answers_of(self.predictor.predict(self.params, self._matrix(frame)))

    def predict_from(self, frame: pd.DataFrame, offset: Floats) -> RawAnswers:
        if not self.has_offset:
            raise InputError("It was fitted without an offset or an exposure. Remove `offset`.")
        return self.answers_of(self.predictor.predict(self.params, self._matrix(frame), offset=offset))

    def _matrix(self, frame: pd.DataFrame) -> Floats:
        if self.design:
            return self.design.matrix(frame)
        names = [feature.name for feature in self.features or ()]
        inputs: Floats = (frame[names] if isinstance(names[0], str) else frame).to_numpy(float)
        return np.insert(inputs, self.constant[0], 1, axis=1) if self.constant else inputs

    def recipe(self) -> Recipe:
        if type(self.predictor) is GLS:
            raise NoRecipe("a GLS needs the covariance of the very records that it is fitted on")
        if self.design and self.design.own_names:
            raise NoRecipe(f"its formula takes {listing(list(self.design.own_names))} from your own code")
        return StatsmodelsRecipe.of(getattr(self.result, "_results", self.result), self.constant, self.levels)

    def fitted(self) -> Any:
        return self.result

    def identity(self) -> Any:
        """Leave out what statsmodels caches, which grows whenever a result is looked at."""
        model = self.predictor
        link = getattr(getattr(model, "family", None), "link", None)
        return self.kind, self.params, self.features, self.classes, link, getattr(model, "formula", None)


class Statsmodels(Library):
    def wrap(self, live: Any) -> Adapter:
        return StatsmodelsAdapter(live)

    def look_into(self, part: Any) -> Inside | None:
        if isinstance(part, Model) or not (records := _records_of(part.model)):
            return None
        return Inside(remove_records=lambda: remove_records(part, records))


LIBRARY = Statsmodels()


def _records_of(model: Any) -> int:
    """Count the training records that a model still holds."""
    tables = (
        getattr(model, "endog", None),
        getattr(model.data, "frame", None),
        getattr(model, "offset", None),
    )
    return max((len(one) for one in tables if one is not None), default=0)


def _check_predicts_records(live: Any) -> None:
    model = live if isinstance(live, Model) else live.model
    name = type(model).__name__
    if type_names(model) & {"statsmodels.TimeSeriesModel", "statsmodels.PHReg"}:
        raise InputError(
            f"A statsmodels {name} models time, and predicts no label for each record. If you serve a number "
            "for each record with it, give a function that takes a DataFrame and returns that."
        )
    if model is live:
        raise InputError(f"It is a statsmodels {name} that is not fitted. Give what its `fit()` returns.")
    if type(model) not in _KNOWN:
        raise InputError(
            f"A statsmodels {name} is not read directly. Give a function that takes a DataFrame and returns "
            "its predictions."
        )


def _without_arrays(model: Any) -> Any:
    """Copy a model for `predict`, which needs none of its records."""
    bare = copy.copy(model)
    for name, value in vars(model).items():
        if name == "data" or getattr(value, "shape", ()):
            setattr(bare, name, None)
    return bare


def _columns(model: Any, width: int) -> tuple[tuple[Feature, ...], tuple[int, str] | None]:
    """Describe the inputs of a fit without a formula, and find the place and the name of its constant."""
    data = model.data
    names = list(data.xnames or ())[:width]
    place = names.index(_CONSTANT) if _CONSTANT in names else data.const_idx
    if place is not None and data.exog is not None and (data.exog[:, place] != 1).any():
        place = None
    inputs = [name for at, name in enumerate(names) if at != place]
    # statsmodels makes up names for an array's columns.
    was_array = isinstance(data.orig_exog, np.ndarray) or type(data).__name__ == "ModelData"
    if was_array or not inputs or not all(isinstance(name, str) for name in inputs):
        numbered = tuple(Feature(at, "number") for at in range(width - (place is not None)))
        return numbered, None if place is None else (place, _CONSTANT)
    return tuple(Feature(name, "number") for name in inputs), None if place is None else (place, names[place])


def _levels(model: Any) -> tuple[Any, ...] | None:
    """List the classes of a model that has a column of the label for each; None if it has only one."""
    if isinstance(model, discrete.MNLogit):  # which turns whole numbers into text
        names = [str(name) for name in model._ynames_map.values()]
        is_whole = all(re.fullmatch(r"0|-?[1-9]\d*", name) for name in names)
        return tuple(map(int, names)) if is_whole else tuple(model._ynames_map.values())
    data = model.data
    names = data._cache.get("ynames") if data.orig_endog is None else data.ynames
    if not isinstance(names, list):
        return None
    found = [match[1] for name in names if (match := re.fullmatch(r".+?\[(.*)\]", str(name)))]
    if not (hasattr(model, "formula") and len(found) == 2 and _is_binomial(model)):
        raise InputError(f"{SEVERAL_OUTPUTS}\nFor successes and failures, fit their rate with `var_weights`.")
    return tuple(found)


def _is_binomial(model: Any) -> bool:
    return isinstance(getattr(model, "family", None), Binomial)
