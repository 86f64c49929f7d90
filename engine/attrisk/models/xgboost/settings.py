"""XGBoost's settings: their names, their ladder, and those that refer to columns."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from attrisk.models.dropping import ByColumn, Dropping
from attrisk.models.recipe import (
    DEPTH,
    RATE_TIMES_ROUNDS,
    Hyperparameter,
    at_least,
    at_most,
    names_of,
    own_name,
    plain,
    total_rate_at_most,
)

ALIASES = (
    ("learning_rate", "eta"),
    ("reg_lambda", "lambda"),
    ("reg_alpha", "alpha"),
    ("gamma", "min_split_loss"),
    ("seed", "random_state"),
    ("n_estimators", "num_boost_round"),
)
FURTHER_SETTINGS = (
    "aft_loss_distribution", "aft_loss_distribution_scale", "feature_selector", "huber_slope",
    "normalize_type", "one_drop", "quantile_alpha", "rate_drop", "sample_type", "skip_drop", "top_k",
    "tweedie_variance_power", "updater",
)  # fmt: skip
LADDER = (
    Hyperparameter(("max_depth",), DEPTH, at_most, 6),
    Hyperparameter(("min_child_weight",), (3, 5, 10, 10, 20, 20, 40, 80), at_least, 1),
    Hyperparameter(names_of("learning_rate", ALIASES), RATE_TIMES_ROUNDS, total_rate_at_most, 0.3),
)
SHAPING = {
    "learning_rate": 0.3, "max_depth": 6, "max_leaves": 0, "grow_policy": "depthwise", "tree_method": "hist",
    "min_child_weight": 1, "gamma": 0, "reg_lambda": 1, "reg_alpha": 0,
}  # fmt: skip
"""The settings that can be read off trees, with their defaults."""

_NOT_FOR_A_SPEC = (
    "objective", "booster", "num_class", "num_parallel_tree", "eval_metric", "n_jobs", "nthread", "device",
    "verbosity", "validate_parameters", "use_label_encoder",
)  # fmt: skip
"""A file keeps these, or they do not change the model."""


def _monotone_without(dropping: Dropping, signs: Any) -> Any:
    if not isinstance(signs, str):
        return dropping.each(signs)
    return _as_text(dropping.each([int(one) for one in signs.strip("()[] ").split(",") if one.strip()]))


def _as_text(signs: Any) -> str:
    return f"({','.join(map(str, signs))})"


def _interactions_without(dropping: Dropping, groups: Any) -> Any:
    """Rewrite lists of names, or text that lists places."""
    if not isinstance(groups, str) or not groups:
        return dropping.groups(groups)
    return json.dumps(dropping.groups(ast.literal_eval(groups)))


BY_COLUMN: ByColumn = {
    "monotone_constraints": _monotone_without,
    "interaction_constraints": _interactions_without,
    "feature_weights": Dropping.each,
}


def for_a_spec(params: Mapping[str, Any]) -> dict[str, Any]:
    """Give some params as JSON values under their main names, so that none need be read off the trees."""
    given = {name: plain(value) for name, value in params.items() if value is not None}
    found = SHAPING | {
        names_of(name, ALIASES)[0]: given[own_name(name, given, ALIASES)]
        for name in given
        if name not in _NOT_FOR_A_SPEC
    }
    found.setdefault("base_score", None)  # or one that has been shifted would pass for a setting
    return dict(json.loads(json.dumps(with_signs_as_text(found), default=str)))


def with_signs_as_text(params: Mapping[str, Any]) -> dict[str, Any]:
    """Write monotone constraints in a form that both a spec and XGBoost take. A list is none."""
    signs = params.get("monotone_constraints")
    return dict(params) | (
        {"monotone_constraints": _as_text(signs)} if isinstance(signs, list | tuple) else {}
    )
