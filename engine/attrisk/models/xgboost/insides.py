"""Look into an XGBoost booster, and scrub it."""

import contextlib
import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from attrisk.core.arrays import Floats, Ints
from attrisk.models.insides import (
    ROOT_OF_HESSIANS,
    Inside,
    Rounding,
    Splits,
    averaged_up,
    coarse_counts,
    mean_gains,
    rounded,
    summed_up,
)
from attrisk.models.recipe import NoRecipe
from attrisk.models.trees import InputFormat, Tree, category_codes, logistic
from attrisk.models.xgboost.recipe import KEPT_SETTINGS, node_depths, settings_of
from attrisk.models.xgboost.trees import (
    base_score,
    categories_in,
    has_vector_leaves,
    parse,
    tree_of,
    trees_in,
)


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
        functools.partial(_scrub, booster, trees),
        trees,
        counts=[
            np.where((np.array(one["left_children"]) < 0) & (node_depths(one) >= 0), one["sum_hessian"], 0)
            for one in stored["trees"]
        ],
        values=() if has_vector_leaves(stored) else [tree.nodes.value for tree in trees],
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


def _scrub(booster: Any, trees: Sequence[Tree], rounding: Rounding, noise: Sequence[Floats]) -> None:
    """Scrub the trees. They no longer show their settings then, so those go into an attribute."""
    with contextlib.suppress(NoRecipe):
        booster.set_attr(**{KEPT_SETTINGS: json.dumps(settings_of(booster)[0])})
    whole, configuration = json.loads(booster.save_raw("json")), booster.save_config()
    stored = trees_in(whole["learner"])["trees"]
    root = [] if whole["learner"]["objective"]["name"].startswith("reg:squared") else [ROOT_OF_HESSIANS]
    gains = mean_gains(trees, [tree["loss_changes"] for tree in stored])
    for place, (tree, nodes) in enumerate(zip(stored, (one.nodes for one in trees), strict=True)):
        sides, weights = (nodes.left, nodes.right), coarse_counts(tree["sum_hessian"], *root)
        moved = rounded(rounding, nodes.feature, nodes.threshold, (nodes.left >= 0) & ~nodes.is_categorical)
        conditions = np.where(moved != nodes.threshold, moved, tree["split_conditions"])
        if noise:  # a leaf's value stands among the conditions, unless it is a vector
            conditions += noise[place][:, 0] * (nodes.left < 0)
            tree["base_weights"] = averaged_up(*sides, conditions, weights).tolist()
        tree["split_conditions"], tree["loss_changes"] = conditions.tolist(), gains[place].tolist()
        tree["sum_hessian"] = summed_up(*sides, weights).tolist()
    booster.load_model(bytearray(json.dumps(whole, ensure_ascii=False).encode()))
    booster.load_config(configuration)
