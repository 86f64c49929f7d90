"""A bare model with its encoder in front. The two are one `Pipeline`, whatever its last step is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.models.adapter import Adapter, Feature, call_problem, parts_of, type_names
from attrisk.models.answers import RawAnswers
from attrisk.models.kinds import adapt, is_network, library_of, maker_of
from attrisk.models.network import Network
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sklearn import pipelines

_ENCODER, _CAST = "preprocess", "cast"
_PAIR = "Have the trainer make its encoder from `X` and `y` alone, and return that and the model as a pair"


class PreprocessedAdapter(Adapter):
    """A pipeline that ends in a bare network."""

    has_network = True

    def __init__(self, model: Any) -> None:
        self.front, bare = parted(model)
        self.inner = inner = adapt(bare)
        self.model = Pipeline([*model.steps[:-1], (model.steps[-1][0], library_of(bare).as_saved(bare))])
        self.native, self.features = self.model, pipelines.named_features(model)
        self.kind, self.libraries, self.was_on_gpu = inner.kind, inner.libraries, inner.was_on_gpu
        self.classes, self.is_regressor = inner.classes, inner.is_regressor
        self.gives_labels = inner.gives_labels

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...] | None:
        return self.features and pipelines.traced_features(self.model, self.features, columns)

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        return self.inner.predict(self.encoded(frame))

    def encoded(self, frame: pd.DataFrame) -> Any:
        with pipelines.quietly():
            return self.front.transform(frame)

    def network(self, example: Any) -> Network | None:
        return self.inner.network(example)

    def recipe(self) -> Recipe:
        return self.inner.recipe()

    def fitted(self) -> Any:
        return self.model

    def use_threads(self, threads: int) -> None:
        self.inner.use_threads(threads)


def ends_in_network(model: Any) -> bool:
    return pipelines.sklearn_class(model) == "Pipeline" and is_network(model.steps[-1][1])


def parted(model: Any) -> tuple[Any, Any]:
    """Part a pipeline into its encoder and its last step."""
    *front, (_, bare) = (step for step in model.steps if step[0] != _CAST or not is_preprocessed(model))
    return front[0][1] if len(front) == 1 else Pipeline(front or [("same", FunctionTransformer())]), bare


def preprocessed(encoder: Any, bare: Any) -> Any:
    """Put a fitted transformer, or a function of a DataFrame, in front of a model."""
    if hasattr(encoder, "transform"):
        if not _is_fitted(encoder):
            raise InputError(
                f"Its `preprocess` is a {type(encoder).__name__} that is not fitted. Fit it first."
            )
    elif callable(encoder) and not is_network(encoder) and not call_problem(encoder, 1):
        encoder = FunctionTransformer(encoder)
    else:
        raise InputError(
            f"Its `preprocess` is a {type(encoder).__name__}. Give a fitted transformer, or a function that "
            "takes a DataFrame."
        )
    if not (is_network(bare) or "sklearn.BaseEstimator" in type_names(bare)):
        raise InputError(
            "`preprocess` is for PyTorch, ONNX, and estimators with scikit-learn's interface. Give any other "
            "model as a function that encodes the records and calls it."
        )
    wrapped = () if is_network(bare) or hasattr(pipelines.unwrapped(bare), "steps") else parts_of(bare)
    cast = next(filter(None, (library_of(part).cast_for(part) for part in wrapped)), None)
    return Pipeline([(_ENCODER, encoder), *[(_CAST, cast)] * (cast is not None), ("model", bare)])


def is_preprocessed(model: Any) -> bool:
    """Tell whether a model is such a pipeline."""
    names = [name for name, _ in model.steps] if pipelines.sklearn_class(model) == "Pipeline" else []
    return names in ([_ENCODER, "model"], [_ENCODER, _CAST, "model"])


def joining_lines(model: Any) -> list[str]:
    """Write the Python that makes such a pipeline of the owner's unfitted `preprocess` and `model`."""
    encoder = "FunctionTransformer(preprocess)" if hasattr(model[0], "func") else "preprocess"
    steps = [f'("{_ENCODER}", {encoder})']
    if _CAST in model.named_steps:
        steps.append(f'("{_CAST}", FunctionTransformer(numpy.asarray, kw_args={model[_CAST].kw_args}))')
    return [
        "import numpy",
        "from sklearn.pipeline import Pipeline",
        "from sklearn.preprocessing import FunctionTransformer",
        "# Fit your encoder and your model as one, on the records as the encoder takes them.",
        "model = Pipeline([",
        *(f"    {step}," for step in (*steps, '("model", model)')),
        "])",
    ]


def _is_fitted(encoder: Any) -> bool:
    """Tell whether all the steps of one of scikit-learn's transformers are fitted, or need not be."""
    steps = pipelines.steps_of(encoder)
    return all(
        pipelines.sklearn_class(one) in (None, "FunctionTransformer") or pipelines.is_trained(one)
        for one in steps
    )


def whole_model(returned: Any, encoder: Any | None, *, is_checked: bool) -> Any:
    """Make one model of what a `trainer` returns: a pair, or a bare model behind the original's encoder.

    All copies then share that encoder, and would hide what it has memorised. So it must be known to hold
    nothing of the labels, unless that `is_checked` against a holdout.
    """
    if isinstance(returned, tuple) and len(returned) == 2:
        returned = preprocessed(*returned)
    elif encoder is not None and _is_bare(returned):
        if learner := next(filter(_learns_from_labels, parts_of(encoder)), None):
            raise NoRecipe(
                f"the {type(learner).__name__} of its `preprocess` knows the members' labels. {_PAIR}"
            )
        if not is_checked and any(map(_is_opaque, parts_of(encoder))):
            raise NoRecipe(
                f"its `preprocess` may know the members' labels, which only a holdout shows. {_PAIR}"
            )
        returned = preprocessed(encoder, returned)
    return adapt(returned).fitted() if ends_in_network(returned) else library_of(returned).as_saved(returned)


def _is_bare(model: Any) -> bool:
    return is_network(model) or (
        maker_of(model) is not None and not hasattr(pipelines.unwrapped(model), "steps")
    )


def _is_opaque(part: Any) -> bool:
    """Tell whether a step is the user's own code."""
    function = getattr(part, "func", None) or np.asarray
    is_own_function = not str(getattr(function, "__module__", "numpy")).startswith("numpy")
    return hasattr(part, "transform") and (is_own_function or not pipelines.sklearn_class(part))


def _learns_from_labels(part: Any) -> bool:
    if not hasattr(part, "transform") or not hasattr(part, "fit"):
        return False
    has_tags = "sklearn.BaseEstimator" in type_names(part) and hasattr(part, "__sklearn_tags__")
    return bool(call_problem(part.fit, 1) or (has_tags and part.__sklearn_tags__().target_tags.required))
