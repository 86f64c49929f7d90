"""Turn what private boosting has learnt into a pipeline of scikit-learn's and XGBoost's own classes.

Nothing here sees a record. The steps are fitted on made-up ones, and the trees are then loaded.
"""

import json
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelEncoder, OrdinalEncoder
from sklearn.utils import Bunch
from xgboost import XGBClassifier, XGBRegressor

from attrisk.formats.hardening import Draw
from attrisk.guarantee.boosting import DEPTH, Boosted, Tree
from attrisk.models.sklearn.pipelines import LISTS_COMMON

_LEAVES = 1 << DEPTH
_NODES = np.arange(2 * _LEAVES - 1)  # level by level
_NO_PARENT = 2**31 - 1


def draw_of(boosted: Boosted) -> Draw:
    """Write it down, with the trees in XGBoost's JSON format."""
    columns, classes = boosted.columns, boosted.classes
    order = sorted(range(len(columns)), key=lambda place: not columns[place].categories)
    margins = len(boosted.trees[0].values) if boosted.trees else 1
    # XGBoost's releases read a `base_score` differently, so the last tree holds a regressor's level.
    level = boosted.start - 0.5 if classes is None else 0
    rounds = [*boosted.trees[:-1], *(replace(one, values=one.values + level) for one in boosted.trees[-1:])]
    trees = [_tree(one, margin, boosted, order) for one in rounds for margin in range(margins)]
    if classes is None:
        objective: dict[str, Any] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
    elif margins == 1:
        objective = {"name": "binary:logistic", "reg_loss_param": {"scale_pos_weight": "1"}}
    else:
        objective = {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(margins)}}
    learner = {
        "attributes": {},
        "feature_names": [],
        "feature_types": ["c" if columns[place].categories else "q" for place in order],
        "objective": objective,
        "learner_model_param": {
            "base_score": "5E-1",
            "num_class": str(margins if margins > 1 else 0),
            "num_feature": str(len(columns)),
            "num_target": "1",
        },
        "gradient_booster": {
            "name": "gbtree",
            "model": {
                "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
                "iteration_indptr": list(range(0, len(trees) + 1, margins)),
                "tree_info": list(range(margins)) * len(boosted.trees),
                "trees": [{**one, "id": place} for place, one in enumerate(trees)],
            },
        },
    }
    return Draw(
        categories={one.name: one.categories for one in columns if one.categories},
        numbers=[one.name for one in columns if one.cuts],
        classes=classes,
        booster=json.dumps({"learner": learner, "version": [2, 1, 0]}) if trees else None,
    )


def _tree(tree: Tree, margin: int, boosted: Boosted, order: list[int]) -> dict[str, Any]:
    weights, sums = (
        np.concatenate([one.reshape(1 << level, -1).sum(axis=1) for level in range(DEPTH + 1)])
        for one in (tree.weights[margin], tree.weights[margin] * tree.values[margin])
    )
    splits = [split for level, split in enumerate(tree.splits) for _ in range(1 << level)]
    columns, on_leaves = [boosted.columns[one.column] for one in splits], [0] * _LEAVES
    cuts = [
        column.cuts[int(split.goes_right.argmax()) - 1] if column.cuts else 0.0
        for split, column in zip(splits, columns, strict=True)
    ]
    sets = {
        node: np.flatnonzero(split.goes_right[:-1]).tolist()
        for node, split in enumerate(splits)
        if columns[node].categories
    }
    sizes, scores, inner = [len(one) for one in sets.values()], sums**2 / weights, _NODES[: len(splits)]
    return {
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(len(order)),
            "num_nodes": str(len(_NODES)),
            "size_leaf_vector": "1",
        },
        "parents": [_NO_PARENT, *((_NODES[1:] - 1) // 2).tolist()],
        "left_children": (2 * inner + 1).tolist() + [-1] * _LEAVES,
        "right_children": (2 * inner + 2).tolist() + [-1] * _LEAVES,
        "split_indices": [order.index(one.column) for one in splits] + on_leaves,
        "split_type": [int(node in sets) for node in _NODES.tolist()],
        "split_conditions": cuts + tree.values[margin].tolist(),
        "default_left": [int(not one.goes_right[-1]) for one in splits] + on_leaves,
        "categories": [code for one in sets.values() for code in one],
        "categories_nodes": list(sets),
        "categories_segments": np.cumsum([0, *sizes])[:-1].tolist(),
        "categories_sizes": sizes,
        "base_weights": (sums / weights).tolist(),
        "sum_hessian": weights.tolist(),
        "loss_changes": (scores[1::2] + scores[2::2] - scores[inner]).tolist() + [0.0] * _LEAVES,
    }


def pipeline_of(draw: Draw) -> Pipeline:
    """Build the model. It takes a DataFrame, and answers with the table's own labels."""
    if draw.booster is None:
        raise ValueError("there are too few people for private boosting")
    encoder = OrdinalEncoder(
        categories=[list(one) for one in draw.categories.values()],
        handle_unknown="use_encoded_value",
        unknown_value=np.nan,
    )
    prepare = ColumnTransformer(
        [
            ("categories", make_pipeline(_cast("object"), encoder), list(draw.categories)),
            ("numbers", _cast("float32"), list(draw.numbers)),
        ]
    )
    made_up = {name: own[0] for name, own in draw.categories.items()} | dict.fromkeys(draw.numbers, 0.0)
    prepare.fit(pd.DataFrame([made_up]))
    setattr(prepare.named_transformers_["categories"][-1], LISTS_COMMON, True)
    last = booster = XGBRegressor()
    if draw.classes is not None:  # XGBoost numbers its classes, and a vote of one gives them their names
        booster, names = XGBClassifier(), LabelEncoder().fit(draw.classes)
        last = VotingClassifier([("xgboost", XGBClassifier())], voting="soft")
        last.estimators_, last.named_estimators_ = [booster], Bunch(xgboost=booster)
        last.le_, last.classes_ = names, names.classes_
    booster.load_model(bytearray(draw.booster.encode()))
    return Pipeline([("prepare", prepare), ("model", last)])


def _cast(dtype: str) -> FunctionTransformer:
    """Make a step that takes columns of any type, with any kind of blank."""
    return FunctionTransformer(
        methodcaller("to_numpy", dtype=dtype, copy=True, na_value=np.nan), feature_names_out="one-to-one"
    )
