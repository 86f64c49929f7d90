"""Refit scikit-learn's estimators and their look-alikes from an unfitted copy."""

import contextlib
import copy
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import make_column_selector

from attrisk.core import seeds
from attrisk.core.threads import allowed
from attrisk.models.adapter import Feature, call_problem, parts_of, type_names
from attrisk.models.kinds import is_threaded, library_of
from attrisk.models.recipe import (
    STORED_SETTINGS,
    Learner,
    NoRecipe,
    Recipe,
    TrainingData,
    argument_lines,
    controlled,
    names_of,
    python_call,
    respelt,
    run_lines,
    unnamed,
)
from attrisk.models.sklearn import freshness
from attrisk.models.sklearn.dropping import Intake, changes_without, intakes_of, parts_by_prefix
from attrisk.models.sklearn.fitting import fit_estimator
from attrisk.models.sklearn.pipelines import (
    fed,
    first_step,
    last_step,
    moves_thresholds,
    thresholded,
    transforms_label,
    unwrapped,
)
from attrisk.models.sklearn.pooling import encoders_of
from attrisk.models.sklearn.searches import choice_of, search_lines, unfitted_search

_SEEDS = ("random_state", "random_seed", "seed")
_ISOLATED = {"n_jobs": 1, "verbose": False, "memory": None}


@dataclass
class EstimatorRecipe(Recipe):
    """An unfitted estimator, and what the `fit` of its last step takes besides the records."""

    estimator: Any
    fit_params: dict[str, Any] = field(default_factory=dict)
    description: str = STORED_SETTINGS
    as_written: Any = None
    """The estimator before it was made to fit on one thread, and to take unseen categories."""
    spelt: Any = None
    """The owner's own `model` before it is fitted, with any searches. The lines to paste start from it."""
    knows_spelling: bool = True
    """False for a model from its library's file, which does not show the names that its owner used."""
    keeps_seeds: bool = False
    searches: tuple[tuple[str, dict[str, Any]], ...] = ()
    """The prefix and the choice of each hyperparameter search, from the outermost in."""
    settled: dict[str, Any] = field(default_factory=dict)
    """The settings that the original's own training settled, such as its rounds."""
    intakes: dict[str, Intake] = field(default_factory=dict)
    encoders: tuple[Learner, ...] = ()
    is_read: dict[str, bool] = field(default_factory=dict)
    """By the columns of the owner's X, if the model drops some of them unread."""
    takes_unread: bool = False
    """The estimator must be given those too."""
    obstacle: str | None = None
    """Why it cannot be fitted as it has been changed."""
    stopped_early: bool = False
    departure: str | None = None

    @staticmethod
    def settling(spelt: Any, settled: Mapping[str, Any], **others: Any) -> "EstimatorRecipe":
        """Make the recipe of an unfitted estimator, with the settings that its training settled."""
        named = _respelt(spelt, settled)
        return EstimatorRecipe(_changed(spelt, named), spelt=spelt, settled=named, **others)

    def fit(self, training: TrainingData, seed: int) -> Any:
        if self.obstacle:
            raise NoRecipe(self.obstacle)
        model = copy.deepcopy(self.estimator)
        _seed(model, seed, keeps_own=self.keeps_seeds)
        frame = training.frame.copy()  # a step may work in place
        if self.takes_unread and self.is_read:
            columns = [name for name, is_read in self.is_read.items() if name in frame or not is_read]
            frame = frame.reindex(columns=columns)
        with controlled(seed), _threads_lent(model):
            given = fed(model, unnamed(frame) if self.keeps_seeds else frame)
            fit_estimator(model, replace(training, frame=given), self.fit_params)
        return model

    def learners(self) -> list[Learner]:
        parts = parts_by_prefix(self.estimator)
        preparing = tuple(prefix for prefix, part in parts.items() if not _predicts(part))
        found = [_learner(prefix, part) for prefix, part in parts.items() if not prefix.startswith(preparing)]
        return [*found, *self.encoders]

    def with_settings(self, settings: Mapping[str, Any]) -> "EstimatorRecipe":
        return replace(
            self,
            estimator=_changed(self.estimator, settings),
            as_written=_changed(self.as_written, settings),
            spelt=self.spelt if self.knows_spelling else _changed(self.spelt, settings),
        )

    def without(self, inputs: Sequence[str | int], dropped: Collection[int]) -> "EstimatorRecipe":
        changed = copy.deepcopy(self)
        try:
            for model in (one for one in (changed.estimator, changed.as_written) if one is not None):
                lines, arguments = changes_without(model, self.fit_params, self.intakes, inputs, dropped)
                run_lines(lines, model=model)
                changed.fit_params |= arguments
        except NoRecipe as reason:
            changed.obstacle = str(reason)
        return changed

    def lines(
        self, settings: Mapping[str, Any], inputs: Sequence[str | int], dropped: Collection[int]
    ) -> list[str]:
        lines = [line for prefix, choice in self.searches for line in search_lines(prefix, choice)]
        model = self._run(lines)["model"]
        lines += self._set_params(model, _respelt(model, self.settled) | _respelt(model, settings))
        if dropped:
            model = self._run(lines)["model"]
            dropping, arguments = changes_without(model, self.fit_params, self.intakes, inputs, dropped)
            lines += [*dropping, *argument_lines(arguments)]
        return [*lines, "# Fit it without early stopping."] if self.stopped_early else lines

    def setting_lines(self, settings: Mapping[str, Any]) -> list[str]:
        return super().setting_lines(settings) if self.searches else self._set_params(self._owners, settings)

    def after_running(self, lines: Sequence[str]) -> "EstimatorRecipe":
        names = self._run(lines)
        model = names["model"]
        _silence(model)
        is_reached = type(last_step(model)) is type(last_step(self.estimator))  # a vote passes nothing on
        arguments = {name: names[name] for name in self.fit_params if is_reached}
        return replace(
            self, estimator=model, as_written=None, fit_params=arguments, keeps_seeds=True, takes_unread=True
        )

    def lost_in_a_file(self) -> dict[str, Any]:
        return library_of(self.estimator).lost_in_a_file(self.estimator)

    def missing_seeds(self, seed: int) -> dict[str, Any]:
        model = copy.deepcopy(self.estimator)
        unset = [name for name, own in model.get_params().items() if own is None]
        _seed(model, seed, keeps_own=True)
        return {name: own for name, own in model.get_params().items() if name in unset and own is not None}

    def with_own_seeds(self) -> "EstimatorRecipe":
        return replace(self, keeps_seeds=True)

    def for_release(self) -> "EstimatorRecipe":
        estimator = self.estimator if self.as_written is None else self.as_written
        return replace(self, estimator=estimator, as_written=None, keeps_seeds=True)

    def inside(self, name: str) -> "EstimatorRecipe":
        """Name all its settings as the estimator does that holds it under `name`."""
        return replace(
            self,
            searches=tuple((f"{name}__{prefix}", choice) for prefix, choice in self.searches),
            settled={f"{name}__{key}": value for key, value in self.settled.items()},
        )

    @property
    def _owners(self) -> Any:
        return self.estimator if self.spelt is None else self.spelt

    def _run(self, lines: Sequence[str]) -> dict[str, Any]:
        return run_lines(lines, model=copy.deepcopy(self._owners), **self.fit_params)

    def _set_params(self, model: Any, settings: Mapping[str, Any]) -> list[str]:
        """Write the lines that change some settings, under the names by which the owner set them."""
        if not (named := _respelt(model, settings)):
            return []
        others = {
            prefix + other: prefix + name
            for prefix, name, part in _located(model, named)
            for other in names_of(name, library_of(part).aliases)
            if other != name
        }
        if self.knows_spelling or not others:
            return python_call("model.set_params", named)
        return [
            *python_call("changes = dict", named),
            "# Your code may have other names for these.",
            *python_call("same = dict", others),
            "yours = {same.get(name): name for name, own in model.get_params().items() if own is not None}",
            "model.set_params(**{yours.get(name, name): value for name, value in changes.items()})",
        ]


@contextlib.contextmanager
def _threads_lent(model: Any) -> Iterator[None]:
    """Give a model's learners the allowed threads for its fit, and leave them and their clones as they were.

    A forest adds up its trees' answers in the order in which threads finish, so one that feeds another
    learner gets none.
    """
    if allowed() == 1:
        yield
        return
    lent = [(part, getattr(part, "n_jobs", 1)) for part in parts_of(model) if is_threaded(part)]
    for part, _ in lent:
        is_inner_forest = "sklearn.BaseForest" in type_names(part) and part is not last_step(model)
        library_of(part).set_threads(part, 1 if is_inner_forest else allowed())
    yield
    by_type = {type(part): own for part, own in lent}
    for part in list(parts_of(model)):
        if type(part) in by_type:
            library_of(part).set_threads(part, by_type[type(part)])
        elif "sklearn._BinMapper" in type_names(part):  # histogram boosting notes OpenMP's threads there
            vars(part).update({name: 1 for name in vars(part) if name.endswith("n_threads")})
    for part, own in lent:  # two of one type may differ
        library_of(part).set_threads(part, own)


def _located(model: Any, settings: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Yield each setting's prefix, the rest of its name, and the part of a model that has it."""
    parts = parts_by_prefix(model)
    for whole in settings:
        prefix = max((one for one in parts if whole.startswith(one)), key=len)
        yield prefix, whole.removeprefix(prefix), parts[prefix]


def _respelt(model: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for prefix, name, part in _located(model, settings):
        own = respelt({name: settings[prefix + name]}, part.get_params(deep=False), library_of(part).aliases)
        found |= {prefix + key: value for key, value in own.items()}
    return found


def _changed(model: Any, settings: Mapping[str, Any]) -> Any:
    """Copy an unfitted model, if there is one, with some settings changed."""
    model = copy.deepcopy(model)
    if model is not None and settings:
        model.set_params(**_respelt(model, settings))
    return model


def _seed(model: Any, seed: int, *, keeps_own: bool) -> None:
    """Seed every part of a model, or only those that would otherwise differ from one fit to the next."""
    counts: Counter[str] = Counter()
    for part, own in _settings(model):
        library, kind = library_of(part), type(part).__name__
        counts[kind] += 1
        names = [name for name in library.seeds or _SEEDS if own.get(name) is not None]
        if not (keeps_own and (names or library.seeds)):
            usual = respelt({_SEEDS[0]: None}, own, library.aliases) if library.seeds else own.keys() & _SEEDS
            for name in sorted({*names, *usual}):
                _set(part, **{name: seeds.derive(seed, f"{kind} {counts[kind]} {name}")})


def _predicts(unfitted: Any) -> bool:
    """Tell whether a part predicts. A stack may show no `predict` until it is fitted."""
    return hasattr(unfitted, "predict") or "sklearn._BaseStacking" in type_names(unfitted)


def _learner(prefix: str, part: Any) -> Learner:
    library, types = library_of(part), type_names(part)
    ladder = next((own for names, own in library.ladders.items() if types.intersection(names.split())), ())
    settings = dict.fromkeys(library.further_settings) | part.get_params(deep=False)
    return Learner(prefix, settings, ladder, library.is_open_ended, library.aliases)


def estimator_trainer(
    model: Any, features: Sequence[Feature] | None, *, was_fitted_once: bool = False
) -> EstimatorRecipe:
    """Take a fitted estimator's recipe. `features` are the inputs that its adapter is given."""
    if call_problem(model.fit, 2):
        raise NoRecipe("its fit method takes more than records and labels")
    freshness.refuse_lost_arguments(model)
    try:
        recipe = copy.deepcopy(_recipe(model))  # a part may be its own clone, and the user's must not change
        freshness.release_owners(recipe)
        freshness.refuse_fitted_parts(recipe)
    except (NoRecipe, MemoryError):
        raise
    except Exception as error:
        raise NoRecipe(f"its settings cannot be copied ({type(error).__name__})") from None
    for part, settings in _settings(recipe.estimator):
        freshness.refuse_earlier_fit(part, settings, was_fitted_once=was_fitted_once)
        if folds := freshness.plain_folds(part, settings.get("cv")):
            _set(part, cv=folds)
            recipe.description = f"{STORED_SETTINGS}, with plain folds"
            recipe.departure = (
                f"the folds of its {type(part).__name__} go by groups or rows that it does not keep"
            )
    _silence(recipe.estimator)
    recipe.as_written, recipe.intakes = copy.deepcopy(recipe.estimator), intakes_of(model, features)
    recipe.encoders = tuple(encoders_of(model))
    _take_our_frames(recipe, first_step(model), features)
    for part, settings in _settings(recipe.estimator):
        _set(part, **{name: value for name, value in _ISOLATED.items() if name in settings})
        library_of(part).isolate(part)
    _tolerate_unseen_categories(recipe.estimator, model)
    return recipe


def _silence(model: Any) -> None:
    for part, _ in _settings(model):
        if "catboost.CatBoost" in type_names(part):
            library_of(part).isolate(part)  # or it would write its logs to the working folder


def _recipe(model: Any) -> EstimatorRecipe:
    """Copy a model's settings, and what only its fitted steps know, such as a search's choice."""
    if unwrapped(model) is not model:
        best = _recipe(model.best_estimator_)
        searches = (("", choice_of(model)), *best.searches)
        return replace(best, spelt=unfitted_search(model), knows_spelling=True, searches=searches)
    if isinstance(recipe := (library := library_of(model)).estimator_recipe(model), EstimatorRecipe):
        return replace(recipe, stopped_early=library.stopped_early(model))
    if "sklearn.Pipeline" in type_names(model):
        return _pipeline_recipe(model)
    if transforms_label(model):
        return _wrapper_recipe(model, "regressor", model.regressor_)
    if moves_thresholds(model):
        return _wrapper_recipe(model, "estimator", thresholded(model))
    if model is None or isinstance(model, str):  # passthrough
        return EstimatorRecipe(model, spelt=model)
    estimator = _cloned(model)
    recipe = EstimatorRecipe(estimator, spelt=copy.deepcopy(estimator))
    if "sklearn.BaseHistGradientBoosting" in type_names(model):
        estimator.early_stopping = model.do_early_stopping_  # "auto" goes by the number of records
    return recipe


def _cloned(model: Any) -> Any:
    try:
        estimator = clone(model)
    except (AttributeError, RuntimeError, TypeError):
        raise NoRecipe(f"scikit-learn's `clone` cannot copy its {type(model).__name__}") from None
    if "category_encoders.OrdinalEncoder" in type_names(model) and not model.mapping_supplied:
        estimator.mapping, estimator.mapping_supplied = None, False  # it writes what it learns into a setting
    return estimator


def _wrapper_recipe(wrapper: Any, name: str, fitted: Any) -> EstimatorRecipe:
    inner, shell = _recipe(fitted).inside(name), copy.copy(wrapper)
    setattr(shell, name, None)
    estimator, spelt = (clone(shell).set_params(**{name: one}) for one in (inner.estimator, inner.spelt))
    return replace(inner, estimator=estimator, spelt=spelt)


def _pipeline_recipe(pipeline: Any) -> EstimatorRecipe:
    recipes = {name: _recipe(step).inside(name) for name, step in pipeline.steps}
    shell = copy.copy(pipeline)
    shell.steps = [(name, "passthrough") for name in recipes]
    estimator, spelt = clone(shell), clone(shell)
    estimator.steps = [(name, recipe.estimator) for name, recipe in recipes.items()]
    spelt.steps = [(name, recipe.spelt) for name, recipe in recipes.items()]
    return replace(
        recipes[shell.steps[-1][0]],
        estimator=estimator,
        spelt=spelt,
        searches=tuple(search for recipe in recipes.values() for search in recipe.searches),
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


def _take_our_frames(recipe: EstimatorRecipe, fitted: Any, features: Sequence[Feature] | None) -> None:
    """Let the first step read frames that lack the unread columns, and may have other types than X had."""
    ours, released, owners = map(first_step, (recipe.estimator, recipe.as_written, recipe.spelt))
    while "sklearn.BaseSearchCV" in type_names(owners):
        owners = first_step(owners.estimator)
    for step in (ours, released, owners):
        _name_categories(step, fitted)
    if "sklearn.ColumnTransformer" not in type_names(fitted) or not hasattr(fitted, "feature_names_in_"):
        return
    given, columns = {feature.name for feature in features or ()}, fitted.feature_names_in_
    read = {
        name: [str(column) for column in columns[places] if column in given]
        for name, places in fitted._transformer_to_input_indices.items()
    }
    _select_by_name(ours, read)
    # A function of the owner's may select by place, and so take other columns once one is dropped.
    has_function = any(
        callable(own) and not isinstance(own, make_column_selector) for *_, own in fitted.transformers
    )
    if has_function or len(columns) != len(given):
        _select_by_name(released, read)
    if len(columns) != len(given):
        recipe.is_read = {str(column): column in given for column in columns}
        # The unread columns are made up for the owner's step, so a selector cannot go by their types.
        owners.transformers = [
            (name, step, _selector(read[name]) if callable(own) and name in read else own)
            for name, step, own in getattr(owners, "transformers", ())
        ]


def _select_by_name(transformer: Any, read: Mapping[str, list[str]]) -> None:
    transformer.transformers = [
        (name, step, read[name][0] if read[name] and np.isscalar(own) else read[name])
        for name, step, own in transformer.transformers
    ]


def _selector(names: Sequence[str]) -> Any:
    return make_column_selector(f"^(?:{'|'.join(map(re.escape, names))})$")


def _name_categories(step: Any, fitted: Any) -> None:
    """Name the inputs that trees took for categories by their type. The frames may hold them as text."""
    is_by_type = isinstance(getattr(step, "categorical_features", None), str)
    if is_by_type and (listed := getattr(fitted, "is_categorical_", None)) is not None:
        names = getattr(fitted, "feature_names_in_", np.arange(len(listed)))
        step.categorical_features = names[listed].tolist()
