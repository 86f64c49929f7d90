"""How a statsmodels result was fitted, a penalty that makes it stricter, and a new result without records."""

import contextlib
import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.elastic_net import RegularizedResults
from statsmodels.discrete.discrete_model import DiscreteModel, MNLogit, NegativeBinomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from attrisk.models.recipe import (
    STORED_SETTINGS,
    Expression,
    Hyperparameter,
    Learner,
    Recipe,
    TrainingData,
    at_least,
    controlled,
    python_call,
    run_lines,
)
from attrisk.models.statsmodels.formula import empty_frame, formula_without, label_of

_OF_THE_MODEL = ("family", "loglike_method", "M")
_OF_THE_OPTIMISER = ("maxiter", "tol", "gtol", "pgtol", "factr", "xtol", "ftol", "maxfun", "ridge_factor")
_OF_THE_LASSO = ("alpha", "trim_mode", "size_trim_tol", "auto_trim_tol", "qc_tol", "acc")
_OF_THE_ELASTIC_NET = ("alpha", "L1_wt", "refit", "maxiter")
_PENALTY_IS_LOST = (
    "its settings and any penalty under `settings` (statsmodels does not keep `alpha` and `L1_wt`)"
)
_CAUTIOUS = {"method": "bfgs", "maxiter": 1_000, "disp": 0, "skip_hessian": True}

_RIDGE = Hyperparameter(("shrinkage",), (0.003, 0.01, 0.03, 0.1, 0.2, 0.5, 1, 3), at_least)
_LASSO = Hyperparameter(("shrinkage",), (0.001, 0.002, 0.004, 0.008, 0.015, 0.025, 0.04, 0.07), at_least)


@dataclass
class StatsmodelsRecipe(Recipe):
    """A class of model, what it is built with, and the arguments of its fit."""

    model_class: type[Any]
    arguments: dict[str, Any]
    """Of the class, but for those that hold a number for each record."""
    options: dict[str, Any]
    """Of `fit`, or with an `alpha` among them, of `fit_regularized`."""
    formula: str | None
    constant: tuple[int, str] | None
    """The place and the name of the column of ones, in a model without a formula."""
    levels: tuple[Any, ...] | None
    """The classes in their order, if it has a column of the label for each."""
    weight_keyword: str
    description: str = STORED_SETTINGS
    shrinkage: float = 0
    """A further penalty, which is the same for inputs of any scale and spares the constant."""
    is_for_release: bool = False
    pasted: Sequence[str] = ()
    """The lines that define `fit`, once they have been run."""

    @staticmethod
    def of(
        result: Any, constant: tuple[int, str] | None, levels: tuple[Any, ...] | None
    ) -> "StatsmodelsRecipe":
        model, state = result.model, vars(result.model)
        arguments = {name: copy.deepcopy(state[name]) for name in _OF_THE_MODEL if name in state}
        if "family" in arguments:
            _forget_trials(arguments["family"])
        is_lost = isinstance(result, RegularizedResults) or hasattr(result, "regularized")
        weights = "freq_weights" if state.get("_has_freq_weights") else "var_weights"
        return StatsmodelsRecipe(
            type(model),
            arguments,
            {} if is_lost else _options(result),
            state.get("formula"),
            constant,
            levels,
            weights if type(model) is GLM else "weights",
            _PENALTY_IS_LOST if is_lost else STORED_SETTINGS,
        )

    @property
    def picks_its_columns(self) -> bool:
        return self.formula is not None

    def fit(self, training: TrainingData, seed: int) -> Any:
        with controlled(seed):
            result = self._fitted(self._model(training))
            remove_records(result, len(training.labels))
        if not self.is_for_release:
            result.model.takes_unseen = True
        return result

    def _model(self, training: TrainingData) -> Any:
        per_record = {self.weight_keyword: training.weight, "offset": training.offset}
        arguments = copy.deepcopy(self.arguments)
        arguments |= {name: one for name, one in per_record.items() if one is not None}
        if training.weight is not None and self.model_class not in (GLM, WLS):
            raise TypeError("it takes no weights")  # and would only warn

        frame, labels = training.frame.reset_index(drop=True), training.labels
        if self.levels and not (self.formula and self.model_class is MNLogit):  # which takes only numbers
            labels = pd.Categorical(labels, self.levels).remove_unused_categories()
        if self.formula:
            data = frame.assign(**{label_of(self.formula): labels})
            return self.model_class.from_formula(self.formula, data, **arguments)

        inputs = frame.astype(float)
        if self.constant:
            inputs.insert(*self.constant, 1.0)
        is_named = all(isinstance(name, str) for name in frame.columns)
        model = self.model_class(pd.Series(labels), inputs if is_named else inputs.to_numpy(), **arguments)
        # Among few records an input may be all ones too.
        model.data.const_idx = self.constant[0] if self.constant else None
        return model

    def _fitted(self, model: Any) -> Any:
        if self.pasted or self.shrinkage:
            return run_lines(self.pasted or self._fit_lines())["fit"](model)
        method, options = self._call()
        if self.is_for_release or method != "fit" or not (self._is_discrete or self.model_class is GLM):
            return getattr(model, method)(**options)
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):
            if np.isfinite(np.asarray((result := model.fit(**options)).params)).all():
                return result
        # In a part of the records a category may be absent, or foretell the label. Its coefficient then has
        # no best value, and the usual steps end in a singular matrix or an overflow.
        return model.fit(**(_CAUTIOUS if self._is_discrete else {"maxiter": 10}))

    @property
    def _is_discrete(self) -> bool:
        """Whether its penalty is a lasso on the sum over records. The others' is on the mean."""
        return issubclass(self.model_class, DiscreteModel)

    def _call(self) -> tuple[str, dict[str, Any]]:
        """Name the method that fits it, and its arguments without the shrinkage."""
        options = self.options | ({"disp": 0} if self._is_discrete else {})
        if "alpha" not in options and not self.shrinkage:
            return "fit", options
        if options.get("method") not in ("l1", "l1_cvxopt_cp", "elastic_net", "sqrt_lasso"):
            own = _OF_THE_LASSO if self._is_discrete else _OF_THE_ELASTIC_NET
            options = {name: one for name, one in options.items() if name in (*own, "disp")}
        if "alpha" not in options and not self._is_discrete:
            # At exactly 0 a GLM takes an optimiser that fails on inputs of very different scales.
            options = {"L1_wt": 1e-9 if self.model_class is GLM else 0} | options
        return "fit_regularized", options

    def _fit_lines(self) -> list[str]:
        method, options = self._call()
        body = []
        if self.shrinkage:
            scale = (
                "len(model.exog) * model.exog.std(axis=0)" if self._is_discrete else "model.exog.var(axis=0)"
            )
            body = [f"alpha = {self.shrinkage} * {scale}"]
            if self.model_class is MNLogit:
                body += ["import numpy", "alpha = numpy.tile(alpha, model.J - 1)"]
            elif self.model_class is NegativeBinomial:
                body += ["import numpy", "alpha = numpy.pad(alpha, (0, model.k_extra))"]
            if own := options.pop("alpha", None):
                body.append(f"alpha += {own}")
            options = {"alpha": Expression("alpha"), **options}
        body += python_call(f"return model.{method}", options)
        return ["def fit(model):  # call fit(model) where you fit it now", *(f"    {line}" for line in body)]

    def learners(self) -> list[Learner]:
        names: tuple[str, ...]
        if self._is_discrete:
            names, ladder = (*_OF_THE_LASSO, "method", "maxiter", "shrinkage"), [_LASSO]
        elif self.model_class in (GLM, OLS, WLS):
            names, ladder = (*_OF_THE_ELASTIC_NET, "method", "shrinkage"), [_RIDGE]
        else:
            return [Learner("", self.options, [], is_open_ended=True)]
        settings = dict.fromkeys(names) | self.options | {"shrinkage": self.shrinkage}
        return [Learner("", settings, ladder, is_open_ended=False)]

    def with_settings(self, settings: Mapping[str, Any]) -> Recipe:
        options = self.options | dict(settings)
        return replace(self, shrinkage=options.pop("shrinkage", self.shrinkage), options=options)

    def without(self, inputs: Sequence[str | int], dropped: Collection[int]) -> "StatsmodelsRecipe":
        if self.formula:
            return replace(self, formula=formula_without(self.formula, [inputs[at] for at in dropped]))
        constant, options, gone = self.constant, dict(self.options), list(dropped)
        if constant:
            place, name = constant
            constant = place - sum(at < place for at in dropped), name
            gone = [at + (at >= place) for at in dropped]
        if np.ndim(options.get("alpha", 0)) and self.model_class is not MNLogit:
            options["alpha"] = np.delete(options["alpha"], gone).tolist()
        return replace(self, constant=constant, options=options)

    def lines(
        self, settings: Mapping[str, Any], inputs: Sequence[str | int], dropped: Collection[int]
    ) -> list[str]:
        new = self.with_settings(settings).without(inputs, dropped)
        assert isinstance(new, StatsmodelsRecipe)
        formula = [f"formula = {new.formula!r}"] if self.formula and dropped else []
        return formula + (new._fit_lines() if settings or new.options != self.options else [])

    def after_running(self, lines: Sequence[str]) -> Recipe:
        names = run_lines(lines, formula=self.formula)
        pasted = tuple(lines) if "fit" in names else ()
        return replace(self, formula=names["formula"], pasted=pasted, is_for_release=True)

    def lost_in_a_file(self) -> dict[str, Any]:
        return self.options | ({"shrinkage": self.shrinkage} if self.shrinkage else {})

    def for_release(self) -> Recipe:
        return replace(self, is_for_release=True)


def _options(result: Any) -> dict[str, Any]:
    """Find the arguments of the fit that can change its answers, as far as a result keeps them."""
    if hasattr(result, "q"):
        return {"q": result.q}
    if hasattr(result, "fit_options"):
        return {name: result.fit_options[name] for name in ("scale_est", "conv")}
    if type(result.model) is GLM:
        return {} if result.method == "IRLS" else {"method": result.method}
    if not isinstance(result.model, DiscreteModel):
        return {}
    settings = result.mle_settings
    kept = (name for name in (*_OF_THE_OPTIMISER, *_OF_THE_LASSO) if settings.get(name) is not None)
    return {"method": settings["optimizer"]} | {name: np.asarray(settings[name]).tolist() for name in kept}


def _forget_trials(family: Any) -> None:
    """Drop each record's number of trials, which a binomial family keeps."""
    family.n = 1


def remove_records(result: Any, count: int) -> None:
    """Take so many training records out of a result.

    `remove_data` is not enough. It leaves offsets, a formula's frame and its matrices, and penalised results
    lack it.
    """
    model = result.model
    # Names are kept only once they have been read. Those of an array's columns are made up.
    names = model.data.xnames if isinstance(model.data.orig_exog, pd.DataFrame) else None
    model.data.xnames, model.data.ynames = names, model.data.ynames
    if hasattr(model, "family"):
        _forget_trials(model.family)
    if hasattr(result, "remove_data"):
        result.remove_data()
    if hasattr(model, "formula"):
        empty_frame(model.data)
    for part in (getattr(result, "_results", result), model, model.data):
        for state in (vars(part), vars(part).get("_cache", {}), vars(part).get("fit_history", {})):
            for name, value in state.items():
                if name in ("weights", "sresid") or (
                    name != "params" and count in getattr(value, "shape", ())
                ):
                    state[name] = np.zeros(0) if name == "offset" else None  # which shows that it had one
