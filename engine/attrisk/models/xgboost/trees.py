"""Read an XGBoost booster's JSON form: its trees and its categories."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from attrisk.core.arrays import Array
from attrisk.data.column import Column
from attrisk.models.trees import (
    Nodes,
    NoShortcut,
    Tree,
    Trees,
    as_they_are,
    logistic,
)

REGRESSING = ("reg:", "count:", "survival:aft")
_LOG_LINKS = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:aft")
_INTEGERS = dict(enumerate(("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"), 9))
"""XGBoost's numbers for the types of numbered categories. It accepts only the type used in training."""

_ROUNDING = 2e-5  # it adds in single precision


def base_score(learner: dict[str, Any]) -> Array:
    """Read the base score, with an entry for each class if there are several."""
    settings = learner["learner_model_param"]
    base = np.array(json.loads(settings["base_score"]), np.float64, ndmin=1)
    return np.broadcast_to(base, max(len(base), int(settings["num_class"])))


def has_vector_leaves(stored: dict[str, Any]) -> bool:
    return any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in stored["trees"])


def categories_in(stored: dict[str, Any], column: Column | None) -> tuple[Any, ...] | None:
    """Decode the training categories, which XGBoost keeps from version 3.1."""
    if stored.get("utf8_bytes"):
        text = bytes(stored["utf8_bytes"])
        return tuple(text[start:stop].decode() for start, stop in pairwise(stored["offsets"]))
    if not stored.get("values"):
        return None
    if "offsets" not in stored:
        return tuple(np.array(stored["values"], _INTEGERS.get(stored.get("type", 0))))
    text, offsets = bytes(value & 0xFF for value in stored["values"]), stored["offsets"]
    if text.isascii():
        return tuple(text[start:stop].decode() for start, stop in pairwise(offsets))
    # In this older form it counts letters but keeps bytes. The garbled list still confirms the sorted one.
    values = column.values if column else ()
    return values if len(values) == len(offsets) - 1 and "".join(values).encode().startswith(text) else None


def _booster(model: Any) -> Any:
    """Find the trees that answer. A target's bare booster is cut at its best iteration already."""
    if not hasattr(model, "get_booster"):
        return model
    booster = model.get_booster()
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


def parse(booster: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Parse a booster's JSON form into the whole learner, and the part that holds its trees."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    return learner, trees_in(learner)


def trees_in(learner: dict[str, Any]) -> dict[str, Any]:
    outer = learner["gradient_booster"]  # DART wraps the trees once more
    return dict(outer.get("gbtree", outer)["model"])


def tree_of(tree: dict[str, Any], output: int = 0, weight: float = 1.0) -> Tree:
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


def read_trees(model: Any) -> Trees:
    learner, stored = parse(_booster(model))
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    if not objective.startswith(("binary:logistic", "multi:", *REGRESSING)):
        raise NoShortcut(f"its objective is {objective}")
    if not stored.get("trees"):
        raise NoShortcut("it has no trees")
    if has_vector_leaves(stored):
        raise NoShortcut("its leaves hold vectors")
    weights = booster.get("weight_drop") or stored.get("weight_drop") or [1.0] * len(stored["trees"])
    trees = list(map(tree_of, stored["trees"], stored["tree_info"], weights))
    base = base_score(learner)
    if objective.startswith("multi:"):
        return Trees.of(trees, base, logistic, _ROUNDING)
    if objective.endswith(":logistic"):
        return Trees.of(trees, np.log(base / (1 - base)), logistic, _ROUNDING)
    if objective in _LOG_LINKS:
        return Trees.of(trees, np.log(base), np.exp, _ROUNDING)
    return Trees.of(trees, base, as_they_are, _ROUNDING)
