"""Look into an XGBoost booster, and scrub it."""

import contextlib
import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from attrisk.core.arrays import Floats, Ints
from attrisk.models.insides import Inside, Rounding, Splits, coarse_counts, one_digit, rounded, summed_up
from attrisk.models.recipe import NoRecipe
from attrisk.models.trees import InputFormat, Tree, category_codes, logistic
from attrisk.models.xgboost.recipe import KEPT_SETTINGS, node_depths, settings_of
from attrisk.models.xgboost.trees import base_score, categories_in, parse, tree_of, trees_in


def look_into(booster: Any) -> Inside:
    learner, stored = parse(booster)
    encoded = stored.get("cats", {}).get("enc", ())
    state = {name: own for name, own in vars(booster).items() if name != "handle"} | {
        "attributes": learner["attributes"],
        "feature_names": learner["feature_names"],
        "categories": [categories_in(one, None) or _text(one) for one in encoded],
        "weights": stored.get("weights"),
    }
    if not stored.get("trees"):
        return Inside(state)
    trees = [tree_of(one) for one in stored["trees"]]
    is_logistic = learner["objective"]["name"].endswith(":logistic")
    splits = Splits(
        booster.num_features(),
        functools.partial(_scrub, booster),
        trees,
        counts=[
            np.where((np.array(one["left_children"]) < 0) & (node_depths(one) >= 0), one["sum_hessian"], 0)
            for one in stored["trees"]
        ],
        counted_as=functools.partial(_hessians, trees, base_score(learner)[0]) if is_logistic else None,
        features=category_codes,
        input_format=InputFormat(np.float32, sparse_zero_is_missing=True),
    )
    return Inside(state, [splits])


def _text(encoded: dict[str, Any]) -> str:
    return bytes(value & 0xFF for value in encoded.get("values", ())).decode(errors="replace")


def _hessians(trees: Sequence[Tree], base: float, leaves: Ints) -> Floats:
    """Work out what each record added to its leaves' sums of hessians, from the trees before each."""
    values = np.column_stack([tree.nodes.value[own, 0] for tree, own in zip(trees, leaves.T, strict=False)])
    margins = np.log(base / (1 - base)) + values.cumsum(axis=1) - values
    return np.asarray(logistic(margins.reshape(1, -1)).prod(axis=0).reshape(leaves.shape))


def _scrub(booster: Any, rounding: Rounding) -> None:
    """Scrub the trees. They no longer show their settings then, so those go into an attribute."""
    with contextlib.suppress(NoRecipe):
        booster.set_attr(**{KEPT_SETTINGS: json.dumps(settings_of(booster)[0])})
    whole, configuration = json.loads(booster.save_raw("json")), booster.save_config()
    for tree in trees_in(whole["learner"])["trees"]:
        nodes, left, right = (
            tree_of(tree).nodes,
            np.array(tree["left_children"]),
            np.array(tree["right_children"]),
        )
        is_numeric = (left >= 0) & ~nodes.is_categorical
        moved = rounded(rounding, nodes.feature, nodes.threshold, is_numeric)
        conditions = np.where(is_numeric & (moved != nodes.threshold), moved, tree["split_conditions"])
        tree["split_conditions"] = conditions.tolist()
        tree["sum_hessian"] = summed_up(left, right, coarse_counts(tree["sum_hessian"])).tolist()
        tree["loss_changes"] = one_digit(tree["loss_changes"]).tolist()
        if len(tree["base_weights"]) == len(left):  # or they are the leaves' vectors
            tree["base_weights"] = one_digit(tree["base_weights"]).tolist()
    booster.load_model(bytearray(json.dumps(whole, ensure_ascii=False).encode()))
    booster.load_config(configuration)
