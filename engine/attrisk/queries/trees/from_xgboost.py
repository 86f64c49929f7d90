"""XGBoost's trees, read from its JSON form."""

import json
from typing import Any

import numpy as np

from attrisk.queries.branches import Recoding
from attrisk.queries.encoder import Intake
from attrisk.queries.owners import NoShortcut
from attrisk.queries.trees.trees import Library, Nodes, Tree, Trees, category_codes, logistic

_ROUNDING = 2e-5  # it adds in single precision


def _booster(model: Any) -> Any:
    """The trees that answer. A target's bare booster is cut at its best iteration already."""
    if not hasattr(model, "get_booster"):
        return model
    booster = model.get_booster()
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


def _tree(tree: dict[str, Any], output: int, weight: float) -> Tree:
    if int(tree["tree_param"].get("size_leaf_vector", 1)) > 1:
        raise NoShortcut("its leaves hold vectors")
    conditions = np.array(tree["split_conditions"], np.float32)  # a leaf's value stands here too
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    is_categorical = (np.array(tree["split_type"]) == 1) & (left >= 0)
    codes = np.array(tree["categories"], np.int64)
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    # XGBoost goes left below a threshold, and right for the listed categories.
    nodes = Nodes(
        left=np.where(is_categorical, right, left),
        right=np.where(is_categorical, left, right),
        feature=np.array(tree["split_indices"]),
        threshold=np.nextafter(conditions, np.float32(-np.inf)),
        missing_left=np.array(tree["default_left"], bool) ^ is_categorical,
        value=conditions.astype(np.float64)[:, None] * weight,
        zero_is_missing=np.zeros(len(left), bool),
        is_categorical=is_categorical,
    )
    return Tree(nodes, output, {node: codes[start : start + size] for node, start, size in spans})


def _read(model: Any) -> Trees:
    learner = json.loads(_booster(model).save_raw("json"))["learner"]
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    if objective not in ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax"):
        raise NoShortcut(f"its objective is {objective}")
    stored = booster.get("gbtree", booster)["model"]
    if not stored.get("trees"):
        raise NoShortcut("it has no trees")
    weights = booster.get("weight_drop") or stored.get("weight_drop") or [1.0] * len(stored["trees"])
    trees = list(map(_tree, stored["trees"], stored["tree_info"], weights))
    settings = learner["learner_model_param"]
    base = np.array(json.loads(settings["base_score"]), np.float64, ndmin=1)
    if objective.startswith("multi:"):
        return Trees.of(trees, np.broadcast_to(base, int(settings["num_class"])), logistic, _ROUNDING)
    return Trees.of(trees, np.log(base / (1 - base)), logistic, _ROUNDING)


def _intake(model: Any) -> Intake:
    missing = getattr(model, "missing", None)
    return Intake(np.float32, np.nan if missing is None else missing, sparse_zero_is_missing=True)


XGBOOST = Library(
    has=lambda model: type(model).__module__.startswith("xgboost."),
    intake=_intake,
    recoding=lambda model: Recoding(category_codes),
    read=_read,
)
