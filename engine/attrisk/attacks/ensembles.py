"""LOMIA's two ensembles. Both can predict without some features, by the "last prediction" rule:

each tree is descended until it asks about a hidden feature, and that node's prediction counts.
"""

import json
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from attrisk.arrays import Bools, Floats, Ints
from attrisk.attacks import across
from attrisk.attacks.boosting import Boosted, boost

TREES = 25
MOST_FEATURES = 32  # tried at each split
MOST_LEAVES = 1024
MOST_VOTES = 16_384  # leaves times values, which bounds a tree's size in memory
MOST_DRAWS = 30_000  # records in one tree's bootstrap sample


class Ensemble(Protocol):
    @property
    def importances(self) -> Floats:
        """Each feature's share of what the splits gained."""

    def probabilities(self, matrix: Floats, hidden: Bools) -> Floats:
        """Of (record, value), never looking at a hidden feature."""


@dataclass(frozen=True)
class Forest:
    trees: tuple[Any, ...]
    """scikit-learn's `Tree` objects."""
    seen: Ints
    values: int
    importances: Floats

    def probabilities(self, matrix: Floats, hidden: Bools) -> Floats:
        votes = np.zeros((len(matrix), len(self.seen)))
        for tree in self.trees:
            last = _last_nodes(tree.children_left, tree.children_right, tree.feature, hidden)
            votes += tree.value[:, 0].take(last[tree.apply(matrix)], axis=0)
        result = np.zeros((len(matrix), self.values))
        result[:, self.seen] = votes / len(self.trees)
        return result


def grow_forest(matrix: Floats, examples: Ints, values: int, seed: int) -> Forest:
    """Splits choose among many features: trees led by chance would lose the label when columns are hidden."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(
        TREES,
        max_features=min(matrix.shape[1], MOST_FEATURES),
        max_leaf_nodes=min(MOST_VOTES // values, MOST_LEAVES),
        max_samples=MOST_DRAWS if len(matrix) > MOST_DRAWS else None,
        random_state=seed,
    ).fit(matrix, examples)
    trees = tuple(tree.tree_ for tree in forest.estimators_)
    return Forest(trees, forest.classes_, values, forest.feature_importances_)


@dataclass(frozen=True)
class _BoostedTree:
    left: Ints
    right: Ints
    feature: Ints
    margin: Floats
    """What each node predicts: a leaf's own margin, or the mean of the leaves below by their cover."""
    output: int


@dataclass(frozen=True)
class BoostedTrees:
    boosted: Boosted
    trees: tuple[_BoostedTree, ...]
    importances: Floats

    def probabilities(self, matrix: Floats, hidden: Bools) -> Floats:
        if not hidden.any() or not len(matrix):
            return self.boosted.probabilities(matrix)
        import xgboost

        booster, seen = self.boosted.booster, self.boosted.seen
        leaves = booster.predict(xgboost.DMatrix(matrix, nthread=1), pred_leaf=True).reshape(len(matrix), -1)
        margins = np.zeros((len(seen), len(matrix)))
        for tree, leaf in zip(self.trees, leaves.T, strict=True):
            last = _last_nodes(tree.left, tree.right, tree.feature, hidden)
            margins[tree.output] += tree.margin[last][leaf.astype(int)]
        return self.boosted.from_margins(margins.T)


def grow_boosted(matrix: Floats, examples: Ints, values: int, seed: int) -> BoostedTrees:
    """Case 1 values follow from the features exactly, so a split that gains nothing may pay later."""
    boosted = boost(matrix, examples, values, noisy=False)
    model = json.loads(boosted.booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    gains = np.zeros(matrix.shape[1])
    trees = []
    for tree, output in zip(model["trees"], model["tree_info"], strict=True):
        left, right, feature = (
            np.array(tree[key]) for key in ("left_children", "right_children", "split_indices")
        )
        margin, cover = np.array(tree["split_conditions"], float), np.array(tree["sum_hessian"], float)
        for node in np.flatnonzero(left >= 0)[::-1]:
            below = [left[node], right[node]]
            margin[node] = np.average(margin[below], weights=cover[below])
            gains[feature[node]] += tree["loss_changes"][node]
        trees.append(_BoostedTree(left, right, feature, margin, output if len(boosted.seen) > 2 else 1))
    return BoostedTrees(boosted, tuple(trees), across.normalised(gains[None])[0])


def _last_nodes(left: Ints, right: Ints, feature: Ints, hidden: Bools) -> Ints:
    """For each node, the first on the way to it that asks about a hidden feature, or else itself."""
    last = np.arange(len(left))
    level = np.zeros(1 if hidden.any() else 0, int)
    while len(level := level[left[level] >= 0]):
        stopped = level[hidden[feature[level]] | (last[level] != level)]
        last[left[stopped]] = last[right[stopped]] = last[stopped]
        level = np.concatenate([left[level], right[level]])
    return last
