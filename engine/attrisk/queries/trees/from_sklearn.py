"""scikit-learn's trees, forests and both kinds of gradient boosting."""

import warnings
from typing import Any

import numpy as np

from attrisk.arrays import Floats
from attrisk.queries.branches import Recoding
from attrisk.queries.encoder import Intake
from attrisk.queries.owners import NoShortcut, sklearn_class
from attrisk.queries.trees.trees import Library, Nodes, Tree, Trees, as_they_are, logistic, with_complement

SINGLE_TREES = ("DecisionTreeClassifier", "ExtraTreeClassifier")

_HISTOGRAM = "HistGradientBoostingClassifier"
_ROUNDING = 1e-10


def _tree(estimator: Any, value: Floats, output: int = 0) -> Tree:
    tree = estimator.tree_
    never, missing_left = np.zeros(tree.node_count, bool), tree.missing_go_to_left.astype(bool)
    sides = tree.children_left, tree.children_right
    return Tree(Nodes(*sides, tree.feature, tree.threshold, missing_left, value, never, never), output)


def _single(model: Any) -> Trees:
    value = model.tree_.value[:, 0]
    return Trees.of([_tree(model, value)], np.zeros(value.shape[1]), as_they_are, _ROUNDING)


def _forest(model: Any) -> Trees:
    first = int(model.n_classes_ == 2)
    trees = [
        _tree(tree, tree.tree_.value[:, 0, first:] / len(model.estimators_)) for tree in model.estimators_
    ]
    link = with_complement if first else as_they_are
    return Trees.of(trees, np.zeros(model.n_classes_ - first), link, _ROUNDING)


def _boosted(model: Any) -> Trees:
    if not (model.init is None or isinstance(model.init, str)):
        raise NoShortcut("it starts from another model's predictions")
    scale = 2 if model.loss == "exponential" else 1
    trees = [
        _tree(tree, tree.tree_.value[:, 0] * model.learning_rate * scale, output)
        for stage in model.estimators_
        for output, tree in enumerate(stage)
    ]
    with warnings.catch_warnings(action="ignore"):  # that the features have no names
        base = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0] * scale
    return Trees.of(trees, base, logistic, _ROUNDING)


def _histogram_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    is_categorical = nodes["is_categorical"].astype(bool) & ~is_leaf
    bitsets = predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
    categories = {
        int(node): np.flatnonzero(np.unpackbits(bitsets[nodes["bitset_idx"][node]], bitorder="little"))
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
    trees = [
        _histogram_tree(tree, output) for stage in model._predictors for output, tree in enumerate(stage)
    ]
    return Trees.of(trees, model._baseline_prediction.ravel(), logistic, _ROUNDING)


def _recoding(model: Any) -> Recoding | None:
    """Histogram boosting numbers its categories itself, and moves their columns to the front."""
    if sklearn_class(model) != _HISTOGRAM or model.is_categorical_ is None:
        return None
    return Recoding(model._preprocessor.transform, np.argsort(~model.is_categorical_, kind="stable"))


_READERS = {
    **dict.fromkeys(SINGLE_TREES, _single),
    "RandomForestClassifier": _forest,
    "ExtraTreesClassifier": _forest,
    "GradientBoostingClassifier": _boosted,
    _HISTOGRAM: _histogram,
}

SKLEARN = Library(
    has=lambda model: sklearn_class(model) in _READERS,
    intake=lambda model: Intake(np.float64 if sklearn_class(model) == _HISTOGRAM else np.float32),
    recoding=_recoding,
    read=lambda model: _READERS[type(model).__name__](model),
)
