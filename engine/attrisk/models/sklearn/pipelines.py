"""Follow each input through a fitted pipeline, to learn what it should hold and which features it decides."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from attrisk.core.arrays import Ints
from attrisk.data.column import Column
from attrisk.models.adapter import Feature, parts_of, type_names, usable_thresholds
from attrisk.models.kinds import adapt, library_of
from attrisk.models.trees import NoShortcut

Visit: TypeAlias = Callable[[Any, Ints], Ints]
"""Given a step and the source of each of its inputs, returns the source of each output.

A source is the place of one of the model's inputs, or `NO_SOURCE`. An empty result says nothing is known.
"""

NO_SOURCE = -1
HAS_FORGOTTEN = "has_forgotten_rare_"
"""The attribute of an encoder whose rare categories were scrubbed."""
LISTS_COMMON = "lists_only_common_"
"""The attribute of an encoder of private boosting, which never knew them."""
_WEIGHTING = object()  # visited as a step after branches that are multiplied by weights

_ENCODING_TREES = {"sklearn.BaseHistGradientBoosting", "sklearn.BaseDecisionTree", "sklearn.BaseForest"}
_MEANS = {"StandardScaler": "mean_", "RobustScaler": "center_", "PCA": "mean_"}
_READ_NUMBERS = tuple(
    f"sklearn.{module}"
    for module in (
        "decomposition", "discriminant_analysis", "ensemble._forest", "ensemble._gb", "ensemble._hist",
        "linear_model", "naive_bayes", "neighbors", "neural_network", "preprocessing._data", "svm", "tree",
    )
)  # fmt: skip


def walk(step: Any, sources: Ints, visit: Visit, *, subclasses: bool) -> Ints:
    """Follow a step's inputs through its pipelines, column transformers and unions, and visit all else.

    `subclasses` says whether subclasses of those three are entered too, or visited like any other step.
    """
    kinds = (
        {name.removeprefix("sklearn.") for name in type_names(step)} if subclasses else {sklearn_class(step)}
    )
    follow = functools.partial(walk, visit=visit, subclasses=subclasses)
    if step is None or isinstance(step, str):  # passthrough
        return sources
    if "Pipeline" in kinds:
        for _, inner in step.steps:
            sources = follow(inner, sources)
        return sources
    if "ColumnTransformer" in kinds:
        outputs = [sources[:0]]
        for branch, places, width in column_branches(step) if len(sources) == step.n_features_in_ else ():
            found = follow(branch, sources[places])
            outputs.append(found if len(found) == width else np.full(width, NO_SOURCE))
    elif "FeatureUnion" in kinds:
        outputs = [follow(member, sources) for _, member in step.transformer_list if member != "drop"]
        outputs = outputs if all(map(len, outputs)) else [sources[:0]]
    else:
        return visit(step, sources)
    joined = np.concatenate(outputs)
    return visit(_WEIGHTING, joined) if step.transformer_weights else joined


def column_branches(transformer: Any) -> Iterator[tuple[Any, Ints, int]]:
    """List the branches of a `ColumnTransformer` that read columns: their step, inputs and output width."""
    for name, step, _ in transformer.transformers_:
        places, outputs = transformer._transformer_to_input_indices[name], transformer.output_indices_[name]
        if step != "drop" and len(places):
            yield step, np.asarray(places), outputs.stop - outputs.start


def sklearn_class(step: Any) -> str | None:
    """Name an object's class, if scikit-learn itself defines it."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else None


def steps_of(model: Any) -> list[Any]:
    """List a pipeline's steps with nested pipelines laid flat, or else the model alone."""
    if sklearn_class(model) != "Pipeline":
        return [] if model is None or (isinstance(model, str) and model == "passthrough") else [model]
    return [inner for _, step in model.steps for inner in steps_of(step)]


def unwrapped(model: Any) -> Any:
    """Take the estimator that a hyperparameter search settled on, or else the model itself."""
    while "sklearn.BaseSearchCV" in type_names(model) and hasattr(model, "best_estimator_"):
        model = model.best_estimator_
    return model


def last_step(model: Any) -> Any:
    """Find the estimator at the end of any pipelines, searches, and wrappers of its label."""
    model = _inside(unwrapped(model))
    return last_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def transforms_label(model: Any) -> bool:
    return sklearn_class(model) == "TransformedTargetRegressor"


def _inside(model: Any) -> Any:
    """Take the estimator inside what transforms a label or moves thresholds, fitted if it is."""
    while transforms_label(model) and (inner := getattr(model, "regressor_", model.regressor)) is not None:
        model = unwrapped(inner)
    return _inside(unwrapped(thresholded(model))) if moves_thresholds(model) else model


def moves_thresholds(model: Any) -> bool:
    """Tell whether a model is a wrapper that turns another's scores into labels, at fixed thresholds."""
    return type(model).__name__ in ("FixedThresholdClassifier", "MovedThresholds")


def thresholded(wrapper: Any) -> Any:
    """Take the estimator whose scores such a wrapper gives, fitted if it is."""
    inner = getattr(wrapper, "estimator_", wrapper.estimator)
    return inner.estimator if "sklearn.FrozenEstimator" in type_names(inner) else inner


def without_label_transforms(model: Any) -> tuple[Any, list[Any]]:
    """Split a fitted regressor into one that predicts the transformed label, and the transformers.

    Those are in the order in which they are undone.
    """
    if transforms_label(model):
        inner, transformers = without_label_transforms(unwrapped(model.regressor_))
        return inner, [*transformers, model.transformer_]
    if sklearn_class(model) != "Pipeline":
        return model, []
    *first, (name, last) = model.steps
    inner, transformers = without_label_transforms(last)
    return (type(model)([*first, (name, inner)]) if transformers else model), transformers


def says_it_is_a_regressor(estimator: Any) -> bool:
    """Ask an estimator what it is, by scikit-learn's tags or by the attribute that preceded them."""
    if "sklearn.BaseEstimator" in type_names(estimator):
        return bool(is_regressor(estimator))
    return getattr(estimator, "_estimator_type", None) == "regressor"


def named_features(model: Any) -> tuple[Feature, ...] | None:
    """List the model's inputs, without those that its first step drops unread."""
    first = first_step(model)
    names = getattr(first, "feature_names_in_", None)
    if names is None:
        width = getattr(first, "n_features_in_", None)
        return tuple(map(Feature, range(width))) if width else None
    if "sklearn.ColumnTransformer" in type_names(first):
        used = {place for _, places, _ in column_branches(first) for place in places}
        names = [name for place, name in enumerate(names) if place in used]
    return tuple(Feature(str(name)) for name in names)


def input_sources(model: Any, inputs: Sequence[str | int]) -> Ints:
    """Find each column that the model was trained on among its inputs. One that it drops has no source."""
    names = getattr(first_step(model), "feature_names_in_", inputs)
    return np.asarray(pd.Index(inputs).get_indexer(names))


def first_step(model: Any) -> Any:
    """Find the step that reads the inputs, at the start of any pipelines."""
    while hasattr(model := _inside(model), "steps"):
        model = next(step for _, step in model.steps if step not in (None, "passthrough"))
    return model


def traced_features(
    model: Any, features: Sequence[Feature], columns: Sequence[Column | None]
) -> tuple[Feature, ...]:
    """Complete the features with what the first step that reads each one expects of it."""
    trace = _Trace(features, columns)
    trace.follow(model, input_sources(model, [feature.name for feature in features]))
    return tuple(trace.features)


class _Trace:
    """Learns what each input should hold from the first step that reads it.

    Here an output has a source only while it still equals that input. An unknown step ends the trail.
    """

    def __init__(self, features: Sequence[Feature], columns: Sequence[Column | None]) -> None:
        self.features = list(features)
        self.columns = columns

    def follow(self, step: Any, sources: Ints) -> None:
        walk(step, sources, self._visit, subclasses=True)

    def _visit(self, step: Any, sources: Ints) -> Ints:
        types = type_names(step)
        if (sources == NO_SOURCE).all():
            return sources[:0]
        # imbalanced-learn's samplers act only in training.
        if hasattr(step, "fit_resample") or (
            "sklearn.FunctionTransformer" in types and _keeps_values(step.func)
        ):
            return sources
        if "sklearn.SimpleImputer" in types and len(sources) == step.n_features_in_:
            for source in sources:
                self._learn(source, imputes=(step.missing_values,))
            return _imputed(step, sources, flags=np.full_like(sources, NO_SOURCE))
        if "sklearn._BaseEncoder" in types:
            is_strict = getattr(step, "handle_unknown", None) == "error"
            for source, categories in zip(sources, step.categories_, strict=False):
                self._learn(
                    source,
                    takes="any",
                    categories=tuple(pd.Series(categories, dtype=categories.dtype)),
                    is_strict=is_strict,
                    has_forgotten=hasattr(step, HAS_FORGOTTEN) or hasattr(step, LISTS_COMMON),
                )
        elif listed := _listed_categories(step):
            is_strict = "error" in (getattr(step, "handle_unknown", None), getattr(step, "unseen", None))
            for source, name in zip(sources, step.feature_names_in_, strict=False):
                if name in listed:
                    self._learn(source, takes="any", categories=listed[name], is_strict=is_strict)
        elif members := _members(step, types):
            for member in members:
                self.follow(member, sources)
        elif (booster := library_of(step).booster(step)) is not None:
            self._learn_from_booster(booster, sources)
        elif type(step).__module__.startswith(_READ_NUMBERS):
            thresholds = dict(enumerate(_split_thresholds(step)))
            for place, source in enumerate(sources):
                self._learn(source, takes="number", split_thresholds=thresholds.get(place, ()))
        return sources[:0]

    def _learn(self, source: int, **facts: Any) -> None:
        if source != NO_SOURCE and self.features[source].categories is None:
            self.features[source] = replace(self.features[source], **facts)

    def _learn_from_booster(self, booster: Any, sources: Ints) -> None:
        columns = [None if source == NO_SOURCE else self.columns[source] for source in sources]
        adapter = adapt(booster)
        if len(adapter.features or ()) == len(sources):
            for source, own in zip(sources, adapter.features_for(columns) or (), strict=True):
                self._learn(
                    source, takes=own.takes, categories=own.categories, split_thresholds=own.split_thresholds
                )


def _keeps_values(function: Any) -> bool:
    return not function or repr(function).startswith("operator.methodcaller('to_numpy'")


def _listed_categories(step: Any) -> dict[Any, tuple[Any, ...]]:
    """Read the categories of category_encoders' and Feature-engine's encoders, by column."""
    library = type(step).__module__.partition(".")[0]
    if library == "feature_engine":
        mappings = getattr(step, "encoder_dict_", {})
        return {name: tuple(codes) for name, codes in mappings.items() if isinstance(codes, dict)}
    mappings = getattr(getattr(step, "ordinal_encoder", None) or step, "mapping", None)
    if library != "category_encoders" or not isinstance(mappings, list):
        return {}
    # It gives NaN the code -2 where it saw none.
    codes = {entry["col"]: pd.Series(entry["mapping"]) for entry in mappings}
    return {name: tuple(own.index[own != -2]) for name, own in codes.items()}


def _members(step: Any, types: set[str]) -> list[Any]:
    """List the estimators inside a wrapper that passes them its input as it is."""
    if "sklearn.BaseSearchCV" in types:
        return [step.best_estimator_]
    if "sklearn.CalibratedClassifierCV" in types:
        return [fold.estimator for fold in step.calibrated_classifiers_]
    if types & _ENCODING_TREES and getattr(step, "_preprocessor", None) is not None:
        return [step._preprocessor]  # its own encoder for categories
    if transforms_label(step):
        return [step.regressor_]
    if "sklearn.FrozenEstimator" in types:
        return [step.estimator]
    if "sklearn.BaseThresholdClassifier" in types or moves_thresholds(step):
        return [getattr(step, "estimator_", step.estimator)]
    if types & {"sklearn._BaseHeterogeneousEnsemble", "sklearn.OneVsRestClassifier"}:
        return list(step.estimators_)
    return []


def _split_thresholds(step: Any) -> list[tuple[float, ...]]:
    """List each column's split thresholds. For a step without splits, a mean stands in for them."""
    if (means := getattr(step, _MEANS.get(type(step).__name__, "theta_"), None)) is not None:
        return [tuple(column.tolist()) for column in np.atleast_2d(means).T]
    if isinstance(getattr(step, "_fit_X", None), np.ndarray):
        return [(mean,) for mean in step._fit_X[:10_000].mean(axis=0).tolist()]
    if hasattr(step, "data_min_"):
        return [(middle,) for middle in ((step.data_min_ + step.data_max_) / 2).tolist()]
    if hasattr(step, "_bin_mapper"):
        return [usable_thresholds(edges) for edges in step._bin_mapper.bin_thresholds_]
    members = np.ravel(np.array(list(getattr(step, "estimators_", [step]))[:10], dtype=object))
    trees = [member.tree_ for member in members if hasattr(member, "tree_")]
    if not trees:
        return []
    columns = np.concatenate([tree.feature for tree in trees])
    thresholds = np.concatenate([tree.threshold for tree in trees])
    return [usable_thresholds(thresholds[columns == place]) for place in range(step.n_features_in_)]


def stored_features(model: Any) -> int | None:
    """Count the most numbers that one record stores, if a pipeline surely keeps its features sparse."""
    *steps, estimator = [inner for _, step in getattr(model, "steps", ()) for inner in steps_of(step)] or [
        None
    ]
    stored = _stored_outputs(steps)
    # A pipeline inside the estimator may make them dense again.
    return None if stored is None or any(hasattr(part, "steps") for part in parts_of(estimator)) else stored


def _stored_outputs(steps: Sequence[Any]) -> int | None:
    for step in reversed(steps):
        kind = sklearn_class(step)
        if kind == "OneHotEncoder" and step.sparse_output:
            return int(step.n_features_in_)
        if kind == "ColumnTransformer" and step.sparse_output_:
            return sum(_stored_outputs(steps_of(inner)) or width for inner, _, width in column_branches(step))
        if kind not in (*_COLUMN_WISE, *_SELECTORS, "Normalizer") and not hasattr(step, "fit_resample"):
            break
    return None


def feature_lineage(steps: list[Any], sources: Ints) -> Ints:
    """Find the one input that each output of some steps depends on, from their structure alone.

    A sample could not prove that no output mixes two columns, so only the classes listed here are trusted,
    and not their subclasses.
    """
    for step in steps:
        sources = walk(step, sources, _apply_rule, subclasses=False)
    if (sources == NO_SOURCE).any():
        raise NoShortcut("its preprocessing gives other columns than its structure shows")
    return sources


def _apply_rule(step: Any, sources: Ints) -> Ints:
    if step is _WEIGHTING:
        return sources
    rule = _RULES.get(sklearn_class(step) or "")
    if rule is None:
        raise NoShortcut(f"its {type(step).__name__} is not known to treat each column by itself")
    return rule(step, sources)


def _evenly(step: Any, sources: Ints) -> Ints:
    return np.repeat(sources, len(step.get_feature_names_out()) // len(sources))


def _binned(step: Any, sources: Ints) -> Ints:
    return sources if step.encode == "ordinal" else np.repeat(sources, step.n_bins_)


def _imputed(step: Any, sources: Ints, flags: Ints) -> Ints:
    """Follow an imputer: the columns that it keeps, then its missing-value flags, whose sources are given."""
    kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    return np.concatenate(
        [sources[kept], flags[step.indicator_.features_] if step.add_indicator else flags[:0]]
    )


def _function(step: Any, sources: Ints) -> Ints:
    if _keeps_values(step.func) or (
        isinstance(step.func, np.ufunc) and step.func.nin == 1 and not step.kw_args
    ):
        return sources
    raise NoShortcut("the function of its FunctionTransformer may mix columns")


_COLUMN_WISE = (
    "Binarizer", "MaxAbsScaler", "MinMaxScaler", "OrdinalEncoder", "PowerTransformer",
    "QuantileTransformer", "RobustScaler", "StandardScaler",
)  # fmt: skip
_SELECTORS = (
    "GenericUnivariateSelect", "RFE", "RFECV", "SelectFdr", "SelectFpr", "SelectFromModel", "SelectFwe",
    "SelectKBest", "SelectPercentile", "SequentialFeatureSelector", "VarianceThreshold",
)  # fmt: skip
_RULES: dict[str, Visit] = {
    **dict.fromkeys(_COLUMN_WISE, lambda step, sources: sources),
    **dict.fromkeys(_SELECTORS, lambda step, sources: sources[step.get_support(indices=True)]),
    "OneHotEncoder": lambda step, sources: np.repeat(sources, step._n_features_outs),
    "KBinsDiscretizer": _binned,
    "SplineTransformer": _evenly,
    "TargetEncoder": _evenly,
    "SimpleImputer": lambda step, sources: _imputed(step, sources, flags=sources),
    "MissingIndicator": lambda step, sources: sources[step.features_],
    "FunctionTransformer": _function,
}


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drop the warnings that each batch would repeat. Preflight says it better."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories|X (has|does not have valid) feature")
        yield


def is_trained(estimator: Any) -> bool:
    if "catboost.CatBoost" in type_names(estimator):
        return bool(estimator.is_fitted())
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def fed(model: Any, frame: Any) -> Any:
    """Give a model's input in the form that its first step needs."""
    return library_of(first := first_step(model)).fed(first, frame)
