"""Refit scikit-learn's estimators and their look-alikes from an unfitted copy."""

import copy
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from sklearn.base import clone

from attrisk.core import seeds
from attrisk.models.adapter import PLAIN_TYPES, Feature, call_problem, parts_of, type_names
from attrisk.models.kinds import library_of
from attrisk.models.recipe import (
    STORED_SETTINGS,
    Learner,
    NoRecipe,
    Recipe,
    TrainingData,
    controlled,
    python_call,
    renumbered,
    run_lines,
    unnamed,
)
from attrisk.models.sklearn.fitting import fit_estimator
from attrisk.models.sklearn.pipelines import (
    first_step,
    last_step,
    moves_thresholds,
    thresholded,
    transforms_label,
    unwrapped,
)

_SEEDS = ("random_state", "random_seed", "seed")
_ROUNDS = ("n_estimators", "iterations", "early_stopping_rounds", "use_best_model")
_ISOLATED = {"n_jobs": 1, "verbose": False, "memory": None}
_SELECTIONS = ("categorical_features", "cat_features", "text_features", "embedding_features", "cols")
_ONE_FOR_EACH = ("categories", "feature_types", "monotonic_cst", "monotone_constraints")


@dataclass
class EstimatorRecipe(Recipe):
    """An unfitted estimator, and what its `fit` takes besides the records."""

    estimator: Any
    fit_params: dict[str, Any] = field(default_factory=dict)
    description: str = STORED_SETTINGS
    as_written: Any = None
    """The estimator before it was made to fit on one thread, and to take unseen categories."""
    keeps_seeds: bool = False
    searches: tuple[str, ...] = ()
    """The prefix of each hyperparameter search, from the outermost in. Its choice stands in its place."""
    settled: dict[str, Any] = field(default_factory=dict)
    """The settings that those searches chose, and those that repeat an early stop."""
    stopped_early: bool = False
    departure: str | None = None

    def fit(self, training: TrainingData, seed: int) -> Any:
        model = copy.deepcopy(self.estimator)
        slots = [(part, own, name) for part, own in _settings(model) for name in _SEEDS if name in own]
        for place, (part, own, name) in enumerate(slots):
            if not self.keeps_seeds or all(own.get(other) is None for other in _SEEDS):
                _set(part, **{name: seeds.derive(seed, f"estimator {place}")})
        frame = training.frame.copy()  # a step may work in place
        with controlled(seed):
            fit_estimator(
                model, replace(training, frame=unnamed(frame) if self.keeps_seeds else frame), self.fit_params
            )
        return model

    def learners(self) -> list[Learner]:
        nested = self.estimator.get_params(deep=True).items()
        parts = {"": self.estimator} | {
            f"{name}__": one
            for name, one in nested
            if hasattr(one, "get_params") and not isinstance(one, type)
        }
        preparing = tuple(prefix for prefix, part in parts.items() if not hasattr(part, "predict"))
        return [_learner(prefix, part) for prefix, part in parts.items() if not prefix.startswith(preparing)]

    def with_settings(self, settings: Mapping[str, Any]) -> "EstimatorRecipe":
        changed = copy.deepcopy(self)
        changed.estimator.set_params(**settings)
        return changed

    def without(self, inputs: Sequence[str | int], dropped: Collection[int]) -> "EstimatorRecipe":
        changed = copy.deepcopy(self)
        drop_inputs(first_step(changed.estimator), inputs, dropped)
        if first_step(changed.estimator) is last_step(changed.estimator):  # LightGBM's categorical features
            changed.fit_params = {name: renumbered(own, dropped) for name, own in self.fit_params.items()}
        return changed

    def lines(
        self, settings: Mapping[str, Any], inputs: Sequence[str | int], dropped: Collection[int]
    ) -> list[str]:
        lines = ["# Do not search again: that could choose a model that leaks."] if self.searches else []
        for prefix in self.searches:
            inner = f"model.get_params()[{prefix + 'estimator'!r}]"
            lines.append(f"model.set_params({prefix[:-2]}={inner})" if prefix else "model = model.estimator")
        changed = {**self.settled, **settings}
        return [*lines, *python_call("model.set_params", changed)] if changed else lines

    def after_running(self, lines: Sequence[str]) -> "EstimatorRecipe":
        own = self.for_release()
        return replace(own, estimator=run_lines(lines, model=copy.deepcopy(own.estimator))["model"])

    def chosen_by_search(self, choice: Mapping[str, Any]) -> "EstimatorRecipe":
        return replace(self, searches=("", *self.searches), settled={**choice, **self.settled})

    def inside(self, name: str) -> "EstimatorRecipe":
        """Name all its settings as the estimator does that holds it under `name`."""
        return replace(
            self,
            searches=tuple(f"{name}__{prefix}" for prefix in self.searches),
            settled={f"{name}__{key}": value for key, value in self.settled.items()},
        )

    def with_own_seeds(self) -> "EstimatorRecipe":
        return replace(self, keeps_seeds=True)

    def for_release(self) -> "EstimatorRecipe":
        estimator = self.estimator if self.as_written is None else self.as_written
        return replace(self, estimator=estimator, keeps_seeds=True)


def _learner(prefix: str, part: Any) -> Learner:
    library, types = library_of(part), type_names(part)
    ladder = next((own for names, own in library.ladders.items() if types.intersection(names.split())), ())
    return Learner(prefix, part.get_params(deep=False), ladder, library.is_open_ended)


def estimator_trainer(model: Any, features: Sequence[Feature] | None) -> EstimatorRecipe:
    """Take a fitted estimator's recipe. `features` are the inputs that its adapter is given."""
    if call_problem(model.fit, 2):
        raise NoRecipe("its fit method takes more than records and labels")
    _refuse_inner_early_stopping(model)
    try:
        trainer = _recipe(model)
        _FittedPartFinder(io.BytesIO()).dump(trainer)
        trainer = copy.deepcopy(trainer)  # a part may be its own clone, and the user's must not change
    except (NoRecipe, MemoryError):
        raise
    except Exception as error:
        raise NoRecipe(f"its settings cannot be copied ({type(error).__name__})") from None
    for part, settings in _settings(trainer.estimator):
        _refuse_earlier_fit(part, settings)
        _replace_fixed_folds(part, settings)
        if "catboost.CatBoost" in type_names(part):
            library_of(part).isolate(part)  # or it would write its logs to the working folder
            _set(part, random_state=next(filter(None, map(settings.get, _SEEDS)), 0))
    _name_categories(first_step(trainer.estimator), first_step(model))
    trainer.as_written = copy.deepcopy(trainer.estimator)
    _select_by_name(first_step(trainer.estimator), first_step(model), features)
    if len(getattr(first_step(model), "feature_names_in_", ())) != len(features or ()):
        _select_by_name(first_step(trainer.as_written), first_step(model), features)
    for part, settings in _settings(trainer.estimator):
        _set(part, **{name: value for name, value in _ISOLATED.items() if name in settings})
        library_of(part).isolate(part)
    _tolerate_unseen_categories(trainer.estimator, model)
    return trainer


def _recipe(model: Any) -> EstimatorRecipe:
    """Copy a model's settings, and what only its fitted steps know, such as a search's choice."""
    types = type_names(model)
    if unwrapped(model) is not model:
        return _recipe(model.best_estimator_).chosen_by_search(model.best_params_)
    if isinstance(trainer := (library := library_of(model)).estimator_recipe(model), EstimatorRecipe):
        if library.stopped_early(model):
            own, trainer.stopped_early = trainer.estimator.get_params(), True
            trainer.settled = {name: own[name] for name in _ROUNDS if name in own}
        return trainer
    if "sklearn.Pipeline" in types:
        return _pipeline_recipe(model)
    if transforms_label(model):  # it hands its `fit`'s arguments on as they are
        inner, shell = _recipe(model.regressor_).inside("regressor"), copy.copy(model)
        shell.regressor = None
        return replace(inner, estimator=clone(shell).set_params(regressor=inner.estimator))
    if moves_thresholds(model):
        inner, shell = _recipe(thresholded(model)).inside("estimator"), copy.copy(model)
        shell.estimator = None
        return replace(inner, estimator=clone(shell).set_params(estimator=inner.estimator))
    if model is None or isinstance(model, str):  # passthrough
        return EstimatorRecipe(model)
    try:
        estimator = clone(model)
    except (AttributeError, RuntimeError, TypeError):
        raise NoRecipe(f"scikit-learn's `clone` cannot copy its {type(model).__name__}") from None
    if "sklearn.BaseHistGradientBoosting" in types:
        estimator.early_stopping = model.do_early_stopping_  # "auto" goes by the number of records
    if "category_encoders.OrdinalEncoder" in types and not model.mapping_supplied:
        estimator.mapping, estimator.mapping_supplied = None, False  # it writes what it learns into a setting
    return EstimatorRecipe(estimator)


def _pipeline_recipe(pipeline: Any) -> EstimatorRecipe:
    recipes = {name: _recipe(step).inside(name) for name, step in pipeline.steps}
    shell = copy.copy(pipeline)
    shell.steps = [(name, "passthrough") for name in recipes]
    shell = clone(shell)
    shell.steps = [(name, recipe.estimator) for name, recipe in recipes.items()]
    fit_params = {
        f"{name}__{key}": value
        for name, recipe in recipes.items()
        for key, value in recipe.fit_params.items()
    }
    return replace(
        recipes[shell.steps[-1][0]],
        estimator=shell,
        fit_params=fit_params,
        searches=tuple(prefix for recipe in recipes.values() for prefix in recipe.searches),
        settled={key: value for recipe in recipes.values() for key, value in recipe.settled.items()},
    )


def _settings(model: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each estimator and cross-validation splitter inside a model, with its own settings."""
    for part in list(parts_of(model)):
        if hasattr(part, "get_params"):
            yield part, part.get_params(deep=False)
        elif hasattr(part, "get_n_splits"):
            yield part, vars(part)


def _set(part: Any, **settings: Any) -> None:
    if hasattr(part, "set_params"):
        part.set_params(**settings)
    else:
        vars(part).update(settings)


class _FittedPartFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Refuses a recipe that holds anything fitted. Pickling reaches closures and bound methods too."""

    def persistent_id(self, part: Any) -> None:
        if not isinstance(part, PLAIN_TYPES) and _is_fitted(part):
            raise _fitted_earlier(part)


def _is_fitted(part: Any) -> bool:
    types = type_names(part)
    if types & {"sklearn.FrozenEstimator", "xgboost.Booster", "lightgbm.Booster"}:
        return True
    if "catboost.CatBoost" in types:
        return bool(part.is_fitted())
    learnt = _learnt_names(part) if hasattr(type(part), "fit") else set()
    if learnt and hasattr(part, "get_params"):  # some constructors set such attributes
        learnt -= _learnt_names(type(part)(**part.get_params(deep=False)))
    return bool(learnt)


def _learnt_names(estimator: Any) -> set[str]:
    """Name the attributes that end in an underscore and are not empty."""
    return {
        name
        for name, value in getattr(estimator, "__dict__", {}).items()
        if name.endswith("_") and not (isinstance(value, dict | list | bool | None) and not value)
    }


def _fitted_earlier(part: Any) -> NoRecipe:
    return NoRecipe(f"its {type(part).__name__} builds on an earlier fit, which may have seen the members")


def _refuse_earlier_fit(part: Any, settings: dict[str, Any]) -> None:
    """Refuse settings that make `fit` start from something learnt before, which a copy keeps or lacks."""
    starts = (value for name, value in settings.items() if name == "init" or name.endswith("_init"))
    if (
        settings.get("prefit")
        or settings.get("warm_start")
        or (isinstance(settings.get("cv"), str) and settings["cv"] == "prefit")
        or any(isinstance(start, np.ndarray | pd.DataFrame | list) for start in starts)
    ):
        raise _fitted_earlier(part)


def _refuse_inner_early_stopping(model: Any) -> None:
    """Refuse a booster that was given an eval set through a wrapper, whose copy would fit all its rounds."""
    last = last_step(model)
    for part in parts_of(model):
        if part is not last and hasattr(part, "get_params") and library_of(part).stopped_early(part):
            raise NoRecipe(f"a {type(part).__name__} inside it stopped early, on records that are not known")


def _replace_fixed_folds(part: Any, settings: dict[str, Any]) -> None:
    """Replace folds that are tied to the original records, by index or by group, with as many plain ones."""
    cv = settings.get("cv")
    is_listed = isinstance(cv, list | tuple | np.ndarray)
    if is_listed or type_names(cv) & {"sklearn.PredefinedSplit", "sklearn.GroupsConsumerMixin"}:
        folds = len(settings["cv"]) if is_listed else getattr(cv, "n_splits", 0)
        if folds < 2:
            raise NoRecipe(f"its {type(part).__name__} splits the records in a fixed way")
        _set(part, cv=folds)


def _tolerate_unseen_categories(estimator: Any, fitted: Any) -> None:
    """Let strict encoders take a category that their records lacked."""
    # CategoricalNB takes no negative code, and none beyond those that it has made room for.
    counts = [vars(part).get("n_categories_", [0]) for part in parts_of(fitted) if _counts_categories(part)]
    unknown = int(max(map(max, counts), default=-1))
    for part, settings in _settings(estimator):
        types, is_strict = type_names(part), settings.get("handle_unknown") == "error"
        if _counts_categories(part):
            _set(part, min_categories=unknown + 1)
        elif is_strict and "sklearn.OneHotEncoder" in types:
            _set(part, handle_unknown="ignore")
        elif is_strict and "sklearn.OrdinalEncoder" in types:
            _set(part, handle_unknown="use_encoded_value", unknown_value=unknown)
        elif is_strict and "category_encoders.BaseEncoder" in types:
            _set(part, handle_unknown="value")


def _counts_categories(part: Any) -> bool:
    return "sklearn.CategoricalNB" in type_names(part)


def _name_categories(step: Any, fitted: Any) -> None:
    """Name the inputs that trees took for categories by their type. The frames may hold them as text."""
    is_by_type = isinstance(getattr(step, "categorical_features", None), str)
    if is_by_type and (listed := getattr(fitted, "is_categorical_", None)) is not None:
        names = getattr(fitted, "feature_names_in_", np.arange(len(listed)))
        step.categorical_features = names[listed].tolist()


def _select_by_name(step: Any, fitted: Any, features: Sequence[Feature] | None) -> None:
    """Make a leading `ColumnTransformer` select by name. The frames lack the columns that it drops."""
    if "sklearn.ColumnTransformer" not in type_names(fitted) or not hasattr(fitted, "feature_names_in_"):
        return
    given = {feature.name for feature in features or ()}
    branches = []
    for name, branch, columns in step.transformers:
        chosen = fitted.feature_names_in_[fitted._transformer_to_input_indices[name]]
        names = [str(column) for column in chosen if column in given]
        branches.append((name, branch, names[0] if names and np.isscalar(columns) else names))
    step.transformers = branches


def drop_inputs(step: Any, inputs: Sequence[str | int], dropped: Collection[int]) -> None:
    """Change the first `step` of a model, which took these `inputs`, to do without the `dropped` ones."""
    if "sklearn.ColumnTransformer" in type_names(step):
        step.transformers = [
            _branch_without(name, branch, columns, inputs, dropped)
            for name, branch, columns in step.transformers
        ]
        return
    if "sklearn.FeatureUnion" in type_names(step):
        for _, branch in step.transformer_list:
            drop_inputs(first_step(branch), inputs, dropped)
        return
    settings = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    for name, value in settings.items():
        if name in _SELECTIONS and isinstance(value, list | tuple | np.ndarray):
            step.set_params(**{name: _selection_without(value, inputs, dropped)})
        elif name in _ONE_FOR_EACH and isinstance(value, dict):
            gone = {inputs[place] for place in dropped}
            step.set_params(**{name: {key: one for key, one in value.items() if key not in gone}})
        elif name in _ONE_FOR_EACH and isinstance(value, list | tuple) and len(value) == len(inputs):
            kept = [one for place, one in enumerate(value) if place not in dropped]
            step.set_params(**{name: type(value)(kept)})


def _branch_without(
    name: str, branch: Any, columns: Any, inputs: Sequence[str | int], dropped: Collection[int]
) -> tuple[str, Any, Any]:
    if callable(columns):
        return name, branch, columns
    own = _places(columns, inputs)
    if not (kept := _selection_without(columns, inputs, dropped)):
        return name, "drop", []
    if inner := [at for at, place in enumerate(own) if place in dropped]:
        drop_inputs(first_step(branch), [inputs[place] for place in own], inner)
    return name, branch, kept[0] if np.isscalar(columns) else kept


def _places(selection: Any, inputs: Sequence[str | int]) -> list[int]:
    """Find the inputs that names, numbers, a mask or a slice select."""
    if isinstance(selection, slice):
        return list(range(len(inputs))[selection])
    chosen = np.atleast_1d(selection)
    if chosen.dtype.kind in "iub":
        return list(np.arange(len(inputs))[chosen].tolist())
    return [inputs.index(name) for name in chosen.tolist()]


def _selection_without(selection: Any, inputs: Sequence[str | int], dropped: Collection[int]) -> list[Any]:
    places = _places(selection, inputs)
    if isinstance(selection, slice) or np.asarray(selection).dtype.kind in "iub":
        return renumbered(places, dropped)
    return [inputs[place] for place in places if place not in dropped]
