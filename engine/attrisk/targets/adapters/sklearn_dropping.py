"""Make an unfitted estimator do without some of its inputs, where its settings name or number them."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from attrisk.targets.adapter import type_names
from attrisk.targets.adapters.sklearn_pipelines import first_step
from attrisk.targets.trainer import renumbered

_SELECTIONS = ("categorical_features", "cat_features", "text_features", "embedding_features", "cols")
_ONE_FOR_EACH = ("categories", "feature_types", "monotonic_cst", "monotone_constraints")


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
