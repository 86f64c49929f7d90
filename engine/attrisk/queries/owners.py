"""Which input each output of a scikit-learn transformer depends on, judged by its structure alone.

A sample could not prove that no output mixes two columns, so only the classes listed here are trusted,
and not their subclasses.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from attrisk.arrays import Ints


class NoShortcut(Exception):
    """A fast path does not fit this model. The message ends a sentence that starts with "because"."""


def sklearn_class(step: Any) -> str | None:
    """The name of the object's class, if scikit-learn itself defines it."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else None


def steps_of(model: Any) -> list[Any]:
    """A pipeline's steps with nested pipelines laid flat, or else the model alone."""
    if sklearn_class(model) != "Pipeline":
        return [] if model is None or (isinstance(model, str) and model == "passthrough") else [model]
    return [inner for _, step in model.steps for inner in steps_of(step)]


def owners_after(steps: list[Any], owners: Ints) -> Ints:
    """Given the owner of each input of some steps, the owner of each output."""
    for step in steps:
        rule = _RULES.get(sklearn_class(step) or "")
        if rule is None:
            raise NoShortcut(f"its {type(step).__name__} is not known to treat each column by itself")
        owners = rule(step, owners)
    return owners


def parts_of(transformer: Any) -> Iterator[tuple[list[Any], Ints]]:
    """The steps and input positions of each part of a `ColumnTransformer` that has outputs, in order."""
    for name, part, _ in transformer.transformers_:
        outputs = transformer.output_indices_[name]
        if outputs.stop > outputs.start:
            yield steps_of(part), np.asarray(transformer._transformer_to_input_indices[name])


def _same(step: Any, owners: Ints) -> Ints:
    return owners


def _selected(step: Any, owners: Ints) -> Ints:
    return owners[step.get_support(indices=True)]  # type: ignore[no-any-return]


def _evenly(step: Any, owners: Ints) -> Ints:
    return np.repeat(owners, len(step.get_feature_names_out()) // len(owners))


def _binned(step: Any, owners: Ints) -> Ints:
    return owners if step.encode == "ordinal" else np.repeat(owners, step.n_bins_)


def _imputed(step: Any, owners: Ints) -> Ints:
    kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    flags = owners[step.indicator_.features_] if step.add_indicator else owners[:0]
    return np.concatenate([owners[kept], flags])


def _function(step: Any, owners: Ints) -> Ints:
    if step.func is None or (isinstance(step.func, np.ufunc) and step.func.nin == 1 and not step.kw_args):
        return owners
    raise NoShortcut("the function of its FunctionTransformer may mix columns")


def _by_columns(step: Any, owners: Ints) -> Ints:
    return np.concatenate([owners_after(steps, owners[positions]) for steps, positions in parts_of(step)])


def _united(step: Any, owners: Ints) -> Ints:
    parts = [part for _, part in step.transformer_list if not (isinstance(part, str) and part == "drop")]
    return np.concatenate([owners_after(steps_of(part), owners) for part in parts])


_RULES: dict[str, Callable[[Any, Ints], Ints]] = {
    "Binarizer": _same,
    "MaxAbsScaler": _same,
    "MinMaxScaler": _same,
    "OrdinalEncoder": _same,
    "PowerTransformer": _same,
    "QuantileTransformer": _same,
    "RobustScaler": _same,
    "StandardScaler": _same,
    "OneHotEncoder": lambda step, owners: np.repeat(owners, step._n_features_outs),
    "KBinsDiscretizer": _binned,
    "SplineTransformer": _evenly,
    "TargetEncoder": _evenly,
    "SimpleImputer": _imputed,
    "MissingIndicator": lambda step, owners: owners[step.features_],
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
