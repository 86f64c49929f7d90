"""Follow each input through a fitted pipeline, to learn what it should hold and which features it decides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from attrisk.arrays import Ints
from attrisk.data.table import Column
from attrisk.targets.adapter import Feature, type_names, usable_thresholds
from attrisk.targets.adapters import adapt
from attrisk.targets.adapters.trees import NoShortcut

Slots: TypeAlias = list[int | None]
"""For each column that a step is given, the input that it still equals; None once a step has changed it."""

_MEANS = {"StandardScaler": "mean_", "RobustScaler": "center_", "PCA": "mean_"}
_READ_NUMBERS = tuple(
    f"sklearn.{module}"
    for module in (
        "decomposition", "discriminant_analysis", "ensemble._forest", "ensemble._gb", "ensemble._hist",
        "linear_model", "naive_bayes", "neighbors", "neural_network", "preprocessing._data", "svm", "tree",
    )
)  # fmt: skip


def unwrapped(model: Any) -> Any:
    """The estimator that a hyperparameter search settled on, or else the model itself."""
    while "sklearn.BaseSearchCV" in type_names(model) and hasattr(model, "best_estimator_"):
        model = model.best_estimator_
    return model


def last_step(model: Any) -> Any:
    model = unwrapped(model)
    return last_step(model.steps[-1][1]) if hasattr(model, "steps") else model


def named_features(model: Any) -> tuple[Feature, ...] | None:
    """The model's inputs, less those that its first step drops unread."""
    first = model
    while hasattr(first, "steps"):
        first = next(step for _, step in first.steps if step not in (None, "passthrough"))
    names = getattr(first, "feature_names_in_", None)
    if names is None:
        width = getattr(first, "n_features_in_", None)
        return tuple(map(Feature, range(width))) if width else None
    if "sklearn.ColumnTransformer" in type_names(first):
        used = {place for _, _, places in _branches(first) for place in places}
        names = [name for place, name in enumerate(names) if place in used]
    return tuple(Feature(str(name)) for name in names)


def traced_features(
    model: Any, features: Sequence[Feature], columns: Sequence[Column | None]
) -> tuple[Feature, ...]:
    trace = _Trace(features, columns)
    trace.visit(model, list(range(len(features))), is_first=True)
    return tuple(trace.features)


def _branches(transformer: Any) -> list[tuple[str, Any, list[int]]]:
    places = transformer._transformer_to_input_indices
    return [
        (name, step, list(places[name]))
        for name, step, _ in transformer.transformers_
        if not (isinstance(step, str) and step == "drop") and len(places[name])
    ]


class _Trace:
    """Fills in the features. A step that it does not know ends the trail, and nothing is assumed."""

    def __init__(self, features: Sequence[Feature], columns: Sequence[Column | None]) -> None:
        self.features = list(features)
        self.columns = columns

    def visit(self, step: Any, slots: Slots, *, is_first: bool = False) -> Slots:
        """Learn from one step, and say which inputs come out of it unchanged."""
        types = type_names(step)
        if all(slot is None for slot in slots):
            return []
        if (
            step is None
            or isinstance(step, str)
            or ("sklearn.FunctionTransformer" in types and not step.func)
        ):
            return slots
        if hasattr(step, "fit_resample") and not hasattr(step, "steps"):
            return slots  # imbalanced-learn's samplers act only in training
        if hasattr(step, "steps"):
            for _, inner in step.steps:
                slots = self.visit(inner, slots, is_first=is_first)
                is_first = is_first and inner in (None, "passthrough")
            return slots
        if "sklearn.ColumnTransformer" in types:
            return self._split(step, slots, is_first)
        if "sklearn.SimpleImputer" in types:
            return self._impute(step, slots)
        if "sklearn._BaseEncoder" in types:
            self._encode(step, slots)
        elif members := _members(step, types):
            for member in members:
                self.visit(member, slots, is_first=is_first)
        elif (booster := _booster(step, types)) is not None:
            self._copy(booster, slots)
        elif type(step).__module__.startswith(_READ_NUMBERS):
            self._read_numbers(step, slots)
        return []

    def _learn(self, slot: int | None, **facts: Any) -> None:
        if slot is not None and self.features[slot].categories is None:
            self.features[slot] = replace(self.features[slot], **facts)

    def _split(self, step: Any, slots: Slots, is_first: bool) -> Slots:
        if is_first and hasattr(step, "feature_names_in_"):
            by_name = {feature.name: slot for slot, feature in enumerate(self.features)}
            slots = [by_name.get(name) for name in step.feature_names_in_]
        if len(slots) != step.n_features_in_:
            return []
        out: Slots = []
        for name, branch, places in _branches(step):
            kept = self.visit(branch, [slots[place] for place in places])
            width = step.output_indices_[name].stop - step.output_indices_[name].start
            out += kept if len(kept) == width else [None] * width
        return out

    def _impute(self, step: Any, slots: Slots) -> Slots:
        for slot in slots:
            self._learn(slot, imputes=(step.missing_values,))
        is_kept = ~pd.isna(step.statistics_) | step.keep_empty_features
        flags = len(step.indicator_.features_) if step.add_indicator else 0
        return [slot for slot, kept in zip(slots, is_kept, strict=False) if kept] + [None] * flags

    def _encode(self, step: Any, slots: Slots) -> None:
        is_strict = getattr(step, "handle_unknown", None) == "error"
        for slot, categories in zip(slots, step.categories_, strict=False):
            self._learn(slot, takes="any", categories=tuple(categories.tolist()), is_strict=is_strict)

    def _copy(self, booster: Any, slots: Slots) -> None:
        columns = [None if slot is None else self.columns[slot] for slot in slots]
        adapter = adapt(booster)
        if len(adapter.features or ()) == len(slots):
            for slot, own in zip(slots, adapter.features_for(columns) or (), strict=True):
                self._learn(
                    slot, takes=own.takes, categories=own.categories, split_thresholds=own.split_thresholds
                )

    def _read_numbers(self, step: Any, slots: Slots) -> None:
        if getattr(step, "_preprocessor", None) is not None:
            self.visit(step._preprocessor, slots)  # histogram boosting's own encoder for categories
            return
        split_thresholds = _split_thresholds(step)
        for place, slot in enumerate(slots):
            self._learn(
                slot,
                takes="number",
                split_thresholds=split_thresholds[place] if place < len(split_thresholds) else (),
            )


def _members(step: Any, types: set[str]) -> list[Any]:
    """The estimators inside a wrapper that passes them its input as it is."""
    if "sklearn.BaseSearchCV" in types:
        return [step.best_estimator_]
    if "sklearn.CalibratedClassifierCV" in types:
        return [fold.estimator for fold in step.calibrated_classifiers_]
    if "sklearn.FeatureUnion" in types:
        return [member for _, member in step.transformer_list]
    if "sklearn.FrozenEstimator" in types:
        return [step.estimator]
    if "sklearn.BaseThresholdClassifier" in types:
        return [getattr(step, "estimator_", step.estimator)]
    if types & {"sklearn._BaseHeterogeneousEnsemble", "sklearn.OneVsRestClassifier"}:
        return list(step.estimators_)
    return []


def _booster(step: Any, types: set[str]) -> Any:
    if "xgboost.XGBModel" in types:
        return step.get_booster()
    if "lightgbm.LGBMModel" in types:
        return step.booster_
    return step if "catboost.CatBoost" in types else None


def _split_thresholds(step: Any) -> list[tuple[float, ...]]:
    """For each column, numbers that lie within the range that the step was fitted on."""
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


def sklearn_class(step: Any) -> str | None:
    """The name of the object's class, if scikit-learn itself defines it."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else None


def steps_of(model: Any) -> list[Any]:
    """A pipeline's steps with nested pipelines laid flat, or else the model alone."""
    if sklearn_class(model) != "Pipeline":
        return [] if model is None or (isinstance(model, str) and model == "passthrough") else [model]
    return [inner for _, step in model.steps for inner in steps_of(step)]


def feature_lineage(steps: list[Any], sources: Ints) -> Ints:
    """Find the one input that each output of some steps depends on, from their structure alone.

    A sample could not prove that no output mixes two columns, so only the classes listed here are trusted,
    and not their subclasses.
    """
    for step in steps:
        rule = _RULES.get(sklearn_class(step) or "")
        if rule is None:
            raise NoShortcut(f"its {type(step).__name__} is not known to treat each column by itself")
        sources = rule(step, sources)
    return sources


def branch_steps(transformer: Any) -> Iterator[tuple[list[Any], Ints]]:
    """The steps and input positions of each part of a `ColumnTransformer` that has outputs, in order."""
    for name, part, _ in transformer.transformers_:
        outputs = transformer.output_indices_[name]
        if outputs.stop > outputs.start:
            yield steps_of(part), np.asarray(transformer._transformer_to_input_indices[name])


def _same(step: Any, sources: Ints) -> Ints:
    return sources


def _selected(step: Any, sources: Ints) -> Ints:
    return sources[step.get_support(indices=True)]  # type: ignore[no-any-return]


def _evenly(step: Any, sources: Ints) -> Ints:
    return np.repeat(sources, len(step.get_feature_names_out()) // len(sources))


def _binned(step: Any, sources: Ints) -> Ints:
    return sources if step.encode == "ordinal" else np.repeat(sources, step.n_bins_)


def _imputed(step: Any, sources: Ints) -> Ints:
    kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    flags = sources[step.indicator_.features_] if step.add_indicator else sources[:0]
    return np.concatenate([sources[kept], flags])


def _function(step: Any, sources: Ints) -> Ints:
    if step.func is None or (isinstance(step.func, np.ufunc) and step.func.nin == 1 and not step.kw_args):
        return sources
    raise NoShortcut("the function of its FunctionTransformer may mix columns")


def _by_columns(step: Any, sources: Ints) -> Ints:
    return np.concatenate(
        [feature_lineage(steps, sources[positions]) for steps, positions in branch_steps(step)]
    )


def _united(step: Any, sources: Ints) -> Ints:
    parts = [part for _, part in step.transformer_list if not (isinstance(part, str) and part == "drop")]
    return np.concatenate([feature_lineage(steps_of(part), sources) for part in parts])


_RULES: dict[str, Callable[[Any, Ints], Ints]] = {
    "Binarizer": _same,
    "MaxAbsScaler": _same,
    "MinMaxScaler": _same,
    "OrdinalEncoder": _same,
    "PowerTransformer": _same,
    "QuantileTransformer": _same,
    "RobustScaler": _same,
    "StandardScaler": _same,
    "OneHotEncoder": lambda step, sources: np.repeat(sources, step._n_features_outs),
    "KBinsDiscretizer": _binned,
    "SplineTransformer": _evenly,
    "TargetEncoder": _evenly,
    "SimpleImputer": _imputed,
    "MissingIndicator": lambda step, sources: sources[step.features_],
    "FunctionTransformer": _function,
    "GenericUnivariateSelect": _selected,
    "RFE": _selected,
    "RFECV": _selected,
    "SelectFdr": _selected,
    "SelectFpr": _selected,
    "SelectFromModel": _selected,
    "SelectFwe": _selected,
    "SelectKBest": _selected,
    "SelectPercentile": _selected,
    "SequentialFeatureSelector": _selected,
    "VarianceThreshold": _selected,
    "ColumnTransformer": _by_columns,
    "FeatureUnion": _united,
}
