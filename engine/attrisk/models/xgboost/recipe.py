"""Find the settings that an XGBoost booster or estimator was trained with, and refit it.

A live or pickled booster has them in its configuration. A model file does not: once it is loaded, the
configuration shows defaults. Then the main settings are read off the trees.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xgboost

from attrisk.core.arrays import Bools, Floats, Ints, PerRecord
from attrisk.core.threads import allowed
from attrisk.models.boosters import ROUNDS, BoosterRecipe
from attrisk.models.dropping import ByColumn
from attrisk.models.recipe import (
    STORED_SETTINGS,
    Aliases,
    NoRecipe,
    Step,
    TrainingData,
    names_of,
    unnamed,
)
from attrisk.models.xgboost.settings import (
    ALIASES,
    BY_COLUMN,
    LADDER,
    SHAPING,
    for_a_spec,
    with_signs_as_text,
)

KEPT_SETTINGS = "training_settings"
"""The attribute in which a scrubbed booster keeps them."""
STATED = "the `settings` in the spec"
READ_OFF_TREES = "settings read off the model's trees, without any sampling of rows or columns"

_LEFT_OUT = ("eta", "lambda", "alpha", "min_split_loss", "updater", "updater_seq", "process_type")
"""Second names of other settings, and what does not belong to a fresh fit."""

_MOST_TREES = 500
_TOLERANCE = 1e-4  # the trees hold single precision
_PILE, _PILE_WIDTH = 8, 1.15
_LEAN = 0.1  # a smaller share of the splits may go one way by chance
_VERSION = tuple(map(int, xgboost.__version__.split(".")[:2]))


def settings_of(booster: Any, stated: Collection[str] = ()) -> tuple[dict[str, Any], str]:
    """Find a booster's parameters for `xgboost.train`, and say where they come from.

    The trees are not read if all that they could show is `stated` elsewhere.
    """
    content = booster.save_raw("json")
    learner = json.loads(content)["learner"]
    if learner["gradient_booster"]["name"] == "gblinear":  # even a live one shows default penalties
        raise NoRecipe("it is a linear booster, which does not keep its settings")
    own, defaults = _configured(booster), _configured(xgboost.Booster(model_file=content))
    changed = {name: value for name, value in own.items() if value != defaults.get(name)}
    params = _saved(learner) | changed
    if changed.keys() - {"tree_method"}:  # which is often set again after loading
        return params, STORED_SETTINGS
    if SHAPING.keys() <= set(stated):
        return params, STATED
    if kept := booster.attr(KEPT_SETTINGS):
        return json.loads(kept), STORED_SETTINGS
    return params | _read_off(learner["gradient_booster"]), READ_OFF_TREES


def configuration(booster: Any) -> Any:
    """Parse a booster's configuration."""
    return json.loads(booster.save_config())["learner"]


def node_depths(tree: dict[str, Any]) -> Ints:
    """Find the depth of each node in a tree's JSON form; -1 for one that was pruned away."""
    children = np.array([tree["left_children"], tree["right_children"]])
    depths, level, depth = np.full(children.shape[1], -1), np.array([0]), 0
    while len(level):
        depths[level] = depth
        level, depth = children[:, level[children[0, level] >= 0]].ravel(), depth + 1
    return depths


def _flattened(section: dict[str, Any], suffix: str) -> dict[str, Any]:
    """Gather the settings of all groups whose names end in `suffix`, with numbers as numbers."""
    found: dict[str, Any] = {}
    for key, group in section.items():
        if key.endswith(suffix):
            found |= {name: _number(text) for name, text in group.items() if name not in _LEFT_OUT}
        elif isinstance(group, dict):
            found |= _flattened(group, suffix)
    return found


def _number(text: str) -> Any:
    try:
        value = json.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, int | float) else text


def _configured(booster: Any) -> dict[str, Any]:
    """List the settings that only the configuration holds."""
    learner = configuration(booster)
    found = _flattened(learner["gradient_booster"], "train_param")
    return found | {"multi_strategy": learner["learner_train_param"].get("multi_strategy")}


def _saved(learner: dict[str, Any]) -> dict[str, Any]:
    """List the settings that a model file holds too. A base score that was learnt is none of them."""
    booster, model = learner["gradient_booster"], learner["learner_model_param"]
    params = {"booster": booster["name"], "objective": learner["objective"]["name"]}
    params |= _flattened(learner["objective"], "_param")
    params["num_parallel_tree"] = _flattened(booster, "gbtree_model_param")["num_parallel_tree"]
    if model.get("boost_from_average") == "0":
        base = np.ravel(json.loads(model["base_score"])).tolist()
        params["base_score"] = base[0] if len(set(base)) == 1 else base
    return params


@dataclass(frozen=True)
class _Splits(PerRecord):
    """The splits of some trees. Arrays with two axes are of (split, node): itself and its two children."""

    weight: Floats
    """A leaf's is its value, which is scaled by the learning rate."""
    hessian: Floats
    is_leaf: Bools
    gain: Floats
    depth: Ints
    missing_left: Bools
    is_categorical: Bools
    rule: Floats
    """Of (split, 3): its place in the tree, its feature and its threshold."""

    @classmethod
    def of(cls, tree: dict[str, Any]) -> "_Splits":
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        depths, conditions = node_depths(tree), np.array(tree["split_conditions"], float)
        at = np.flatnonzero((left >= 0) & (depths >= 0))
        nodes = np.stack([at, left[at], right[at]], axis=1)
        return cls(
            weight=np.where(left < 0, conditions, tree["base_weights"])[nodes],
            hessian=np.array(tree["sum_hessian"])[nodes],
            is_leaf=left[nodes] < 0,
            gain=np.array(tree["loss_changes"])[at],
            depth=depths[at],
            missing_left=np.array(tree["default_left"], bool)[at],
            is_categorical=np.array(tree["split_type"], bool)[at],
            rule=np.stack([at, np.array(tree["split_indices"])[at], np.nan_to_num(conditions[at])], axis=1),
        )


def _read_off(booster: dict[str, Any]) -> dict[str, Any]:
    """Read the settings that shape a tree off the trees."""
    model = booster.get("gbtree", booster)["model"]
    trees = model.get("trees")
    if (
        not trees
        or int(model["gbtree_model_param"]["num_parallel_tree"]) > 1
        or int(trees[0]["tree_param"].get("size_leaf_vector", 1)) > 1
        or set(booster.get("weight_drop") or model.get("weight_drop") or ()) - {1}
    ):
        raise NoRecipe("it does not keep its settings, and only plain boosted trees show them")
    drawn = np.random.default_rng(0).permutation(len(trees))[:_MOST_TREES]
    each = [_Splits.of(trees[place]) for place in drawn]
    splits, leaves = _Splits.concat(each), np.array([len(tree.gain) + 1 for tree in each])
    params: dict[str, Any] = _shrinkage(splits)
    depth = params["max_depth"] = int(splits.depth.max()) + 1
    if leaves.max() < 2**depth and np.sum(leaves == leaves.max()) > max(_PILE, len(leaves) / 2):
        params |= {"max_leaves": int(leaves.max()), "grow_policy": "lossguide"}
    if _is_exact(trees[0], splits):
        params["tree_method"] = "exact"
    lightest = splits.hessian.min(axis=1)
    # The default is 1.
    if lightest.min() < 1 or (lightest.min() > _PILE_WIDTH and _piles_up(lightest, splits.rule)):
        params["min_child_weight"] = float(lightest.min()) * (1 - _TOLERANCE)
    # Gains also level off as boosting goes on, but then the trees still grow to their full size.
    is_stunted = np.median(leaves) < params.get("max_leaves", 2**depth)
    lowest = splits.take(np.flatnonzero(splits.is_leaf[:, 1:].all(axis=1)))  # pruning spares the others
    if is_stunted and _piles_up(lowest.gain, lowest.rule):
        params["gamma"] = float(lowest.gain.min()) * (1 - _TOLERANCE)
    return params


def _is_exact(tree: dict[str, Any], splits: _Splits) -> bool:
    """Tell whether the exact method grew some splits, and one of their trees.

    It takes no categories. It keeps a leaf's weight from before the scaling, as all methods do from XGBoost
    3.5. On a feature that had no missing values it always sends them left, and the others always right.
    """
    is_leaf = (np.array(tree["left_children"]) < 0) & (node_depths(tree) > 0)
    is_unscaled = ~np.isclose(tree["base_weights"], np.array(tree["split_conditions"], float))
    if splits.is_categorical.any() or is_unscaled[is_leaf].sum() <= is_leaf.sum() / 2:
        return False
    if _VERSION < (3, 5):  # the file may still come from a later version
        return bool(splits.missing_left.any())
    share_left = pd.Series(splits.missing_left).groupby(splits.rule[:, 1]).transform("mean")
    return bool((share_left == 1).mean() - (share_left == 0).mean() > _LEAN)


def _piles_up(values: Floats, rules: Floats) -> bool:
    """Tell whether many different splits lie just above the least value, as they do at a limit.

    Without a limit they thin out towards it. One split that recurs in many trees proves nothing.
    """
    near, next_up = (
        len(np.unique(rules[(values >= low) & (values < low * _PILE_WIDTH)], axis=0))
        for low in (values.min(), values.min() * _PILE_WIDTH)
    )
    return near >= max(_PILE, next_up / 2)


def _shrinkage(splits: _Splits) -> dict[str, float]:
    """Solve for the learning rate and the two penalties.

    A node's gradients add up to -(weight * (hessian + lambda) + alpha * sign(weight)), and a split shares
    them between its children. A leaf holds eta * weight. So each split gives one linear equation in lambda,
    1 / eta, lambda / eta and alpha. Those that a constraint has clipped do not hold, and are left out.
    """
    side = np.array([1, -1, -1])
    inner, leaf = (splits.weight * side * which for which in (~splits.is_leaf, splits.is_leaf))
    terms = [inner, leaf * splits.hessian, leaf, np.sign(splits.weight) * side, inner * splits.hessian]
    # Alpha makes a weight 0 for a whole range of gradients.
    equations = np.stack(terms, axis=2).sum(axis=1)[(splits.weight != 0).all(axis=1)]
    equations /= np.linalg.norm(equations, axis=1, keepdims=True)
    trust = np.ones((len(equations), 1))
    for _ in range(30):  # least absolute deviations, by reweighting
        weighted = equations * trust
        solution, _, rank, _ = np.linalg.lstsq(weighted[:, :4], -weighted[:, 4], rcond=None)
        errors = np.abs(equations @ np.append(solution, 1))
        trust = 1 / np.sqrt(errors[:, None] + 1e-9)
    _, inverse_rate, scaled_lambda, alpha = solution.tolist()
    is_sure = rank >= 3 and np.sum(errors < _TOLERANCE) > max(4, len(errors) / 2)
    if not is_sure or inverse_rate < _TOLERANCE:
        raise NoRecipe("it does not keep its settings, and its trees do not show them")
    return {
        "learning_rate": float(f"{1 / inverse_rate:.4g}"),
        "reg_lambda": max(0.0, round(scaled_lambda / inverse_rate, 3)),
        "reg_alpha": max(0.0, round(alpha, 3)),
    }


class XGBoostRecipe(BoosterRecipe):
    """The arguments of `xgboost.train`."""

    steps: ClassVar[Sequence[Step]] = LADDER
    aliases: ClassVar[Aliases] = ALIASES
    by_column: ClassVar[ByColumn] = BY_COLUMN

    def overruling(self, name: str) -> Sequence[str]:
        return () if name == ROUNDS else [other for other in names_of(name, ALIASES) if other != name]

    def with_settings(self, settings: Mapping[str, Any]) -> BoosterRecipe:
        return super().with_settings(with_signs_as_text(settings))

    def setting_lines(self, settings: Mapping[str, Any]) -> list[str]:
        return super().setting_lines(with_signs_as_text(settings))

    def lost_in_a_file(self) -> dict[str, Any]:
        return for_a_spec(self.params | self.own_seeds)

    def train(self, params: dict[str, Any], training: TrainingData) -> Any:
        params = params | {"nthread": allowed()}
        records = xgboost.DMatrix(
            unnamed(training.frame),
            training.labels,
            weight=training.weight,
            base_margin=training.offset,
            feature_weights=params.pop("feature_weights", None),
            enable_categorical=True,
            nthread=allowed(),
        )
        booster = xgboost.train(params, records, self.rounds)
        booster.set_param({"nthread": 1})
        return booster
