"""Read scikit-learn's trees into the form that all libraries share."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from attrisk.core.arrays import Floats
from attrisk.models.sklearn import pipelines
from attrisk.models.trees import (
    InputFormat,
    Nodes,
    NoShortcut,
    Recoding,
    Tree,
    TreeReader,
    Trees,
    as_they_are,
    codes_in,
    logistic,
    with_complement,
)

SINGLE_TREES = (
    "DecisionTreeClassifier",
    "ExtraTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeRegressor",
)

_HISTOGRAM = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
_ROUNDING = 1e-10


def single_tree(estimator: Any, value: Floats, output: int = 0) -> Tree:
    tree = estimator.tree_
    never, missing_left = np.zeros(tree.node_count, bool), tree.missing_go_to_left.astype(bool)
    is_categorical, categories = never, {}
    if (listed := getattr(estimator, "is_categorical_", None)) is not None:
        if estimator.splitter != "best":
            raise NoShortcut("its trees part categories by a hash")
        is_categorical = (tree.children_left >= 0) & listed[tree.feature.clip(0)]
        bitsets = tree.__getstate__()["nodes"]["left_cat_bitset"]
        categories = {int(node): codes_in(bitsets[node]) for node in np.flatnonzero(is_categorical)}
    sides = tree.children_left, tree.children_right
    nodes = Nodes(*sides, tree.feature, tree.threshold, missing_left, value, never, is_categorical)
    return Tree(nodes, output, categories)


def _single(model: Any) -> Trees:
    value = model.tree_.value[:, 0]
    return Trees.of([single_tree(model, value)], np.zeros(value.shape[1]), as_they_are, _ROUNDING)


def _forest(model: Any) -> Trees:
    width = getattr(model, "n_classes_", 1)
    first = int(width == 2)
    trees = [
        single_tree(tree, tree.tree_.value[:, 0, first:] / len(model.estimators_))
        for tree in model.estimators_
    ]
    link = with_complement if first else as_they_are
    return Trees.of(trees, np.zeros(width - first), link, _ROUNDING)


def _boosted(model: Any) -> Trees:
    if not (model.init is None or isinstance(model.init, str)):
        raise NoShortcut("it starts from another model's predictions")
    scale = 2 if model.loss == "exponential" else 1
    trees = [
        single_tree(tree, tree.tree_.value[:, 0] * model.learning_rate * scale, output)
        for stage in model.estimators_
        for output, tree in enumerate(stage)
    ]
    with warnings.catch_warnings(action="ignore"):  # that the features have no names
        base = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0] * scale
    return Trees.of(trees, base, _link(model), _ROUNDING)


def histogram_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    is_categorical = nodes["is_categorical"].astype(bool) & ~is_leaf
    categories = {
        int(node): codes_in(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
        for node in np.flatnonzero(is_categorical)
    }
    read = Nodes(
        left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"].astype(bool),
        value=nodes["value"][:, None],
        zero_is_missing=np.zeros(len(nodes), bool),
        is_categorical=is_categorical,
    )
    return Tree(read, output, categories)


def _histogram(model: Any) -> Trees:
    trees = [histogram_tree(tree, output) for stage in model._predictors for output, tree in enumerate(stage)]
    return Trees.of(trees, model._baseline_prediction.ravel(), _link(model), _ROUNDING)


def _link(boosted: Any) -> Callable[[Floats], Floats]:
    if hasattr(boosted, "classes_"):
        return logistic
    return np.exp if boosted.loss in ("poisson", "gamma") else as_they_are


def recoding_of(model: Any) -> Recoding | None:
    """Find a model's own last step, which numbers its categories."""
    if (is_categorical := getattr(model, "is_categorical_", None)) is None:
        return None
    if pipelines.sklearn_class(model) in _HISTOGRAM:  # which moves them to the front
        return Recoding(model._preprocessor.transform, np.argsort(~is_categorical, kind="stable"))
    return Recoding(lambda values: model._preprocess_X(values, reset=False), np.arange(len(is_categorical)))


_READERS = {
    **dict.fromkeys(SINGLE_TREES, _single),
    **dict.fromkeys(("RandomForestClassifier", "RandomForestRegressor"), _forest),
    **dict.fromkeys(("ExtraTreesClassifier", "ExtraTreesRegressor"), _forest),
    **dict.fromkeys(("GradientBoostingClassifier", "GradientBoostingRegressor"), _boosted),
    **dict.fromkeys(_HISTOGRAM, _histogram),
}


def tree_reader(model: Any) -> TreeReader | None:
    if (read := _READERS.get(pipelines.sklearn_class(model) or "")) is None:
        return None
    recoding = recoding_of(model)
    intake = InputFormat(np.float64 if recoding or read is _histogram else np.float32)
    return TreeReader(lambda: read(model), intake, recoding)
