"""Attacks on the files of tree models, which share nothing with attrisk and read each library's own dump.

The attacker has some candidates' inputs `x` and labels `y`, and the members are among them.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit, logit


@dataclass
class Tree:
    """By node. A leaf's children are -1."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    count: np.ndarray
    strict: bool = False

    def paths(self, x):
        """Yield each node with the candidates who reach it."""
        waiting = [(0, np.arange(len(x)))]
        while waiting:
            node, rows = waiting.pop()
            yield node, rows
            if self.left[node] >= 0:
                values, threshold = x[rows, self.feature[node]], self.threshold[node]
                goes_left = values < threshold if self.strict else values <= threshold
                waiting += [(self.left[node], rows[goes_left]), (self.right[node], rows[~goes_left])]


@dataclass
class Wood:
    trees: list
    dtype: type = np.float32
    rate: float | None = None
    """A booster's learning rate. A forest's leaves hold the share of the second class."""
    base: float = 0
    counts_hessians: bool = False
    cuts: tuple = ()
    """Further (feature, threshold), such as unused bin edges."""


def _nested(root, read):
    rows = []

    def add(node):
        rows.append(None)
        place, (children, *own) = len(rows) - 1, read(node)
        rows[place] = (*(map(add, children) if children else (-1, -1)), *own)
        return place

    add(root)
    return Tree(*map(np.array, zip(*rows, strict=True)))


def wood_of(model):
    """Read a binary classifier."""
    name = type(model).__name__
    if name.startswith("XGB"):
        learner = json.loads(model.get_booster().save_raw("json"))["learner"]
        keys = "left_children right_children split_indices split_conditions split_conditions sum_hessian"
        trees = [
            Tree(*(np.array(one[key]) for key in keys.split()), strict=True)
            for one in learner["gradient_booster"]["model"]["trees"]
        ]
        for one in trees:
            one.threshold = one.threshold.astype(np.float32)
        base = logit(np.ravel(json.loads(learner["learner_model_param"]["base_score"]))[0])
        return Wood(trees, rate=model.learning_rate or 0.3, base=base, counts_hessians=True)
    if name.startswith("LGBM"):

        def read(node):
            if "leaf_value" in node:
                return (), 0, 0, node["leaf_value"], node.get("leaf_count", 0)
            return (node["left_child"], node["right_child"]), node["split_feature"], node["threshold"], 0, 0

        trees = [_nested(one["tree_structure"], read) for one in model.booster_.dump_model()["tree_info"]]
        return Wood(trees, float, model.learning_rate)
    if name.startswith("CatBoost"):
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(path := f"{folder}/m.json", format="json")
            whole = json.loads(Path(path).read_text())

        def oblivious(tree):
            def read(node):
                depth, leaf = node
                if depth == len(tree["splits"] or ()):
                    return (), 0, 0, tree["leaf_values"][leaf], tree["leaf_weights"][leaf]
                split, sides = tree["splits"][depth], ((depth + 1, leaf), (depth + 1, leaf + 2**depth))
                return sides, split["float_feature_index"], split["border"], 0, 0

            return _nested((0, 0), read)

        return Wood(list(map(oblivious, whole["oblivious_trees"])), rate=model.learning_rate_)
    if name == "ModelProto":
        (node,) = (one for one in model.graph.node if one.op_type.startswith("TreeEnsemble"))
        own = {one.name: np.array(one.ints or one.floats or one.strings) for one in node.attribute}
        trees, total = [], own["nodes_treeids"].max() + 1
        for number in range(total):
            at, leaves = own["nodes_treeids"] == number, own["class_treeids"] == number
            sides = (own[f"nodes_{side}nodeids"][at] for side in ("true", "false"))
            left, right = (np.where(own["nodes_modes"][at] == b"LEAF", -1, one) for one in sides)
            values = np.zeros(at.sum())
            values[own["class_nodeids"][leaves]] = own["class_weights"][leaves] * total
            trees.append(
                Tree(left, right, own["nodes_featureids"][at], own["nodes_values"][at], values, 0 * values)
            )
        return Wood(trees)
    if name.startswith("Hist"):
        trees = [
            Tree(
                *(np.where(nodes["is_leaf"], -1, nodes[side].astype(int)) for side in ("left", "right")),
                *(nodes[key] for key in ("feature_idx", "num_threshold", "value", "count")),
            )
            for nodes in (stage[0].nodes for stage in model._predictors)
        ]
        cuts = [(at, edge) for at, own in enumerate(model._bin_mapper.bin_thresholds_) for edge in own]
        return Wood(trees, float, model.learning_rate, model._baseline_prediction.item(), cuts=tuple(cuts))
    rate = getattr(model, "learning_rate", None)
    trees = [
        Tree(
            t.children_left,
            t.children_right,
            t.feature,
            t.threshold,
            t.value[:, 0, -1] * (rate or 1),
            t.n_node_samples,
        )
        for t in (
            one.tree_ for one in np.ravel(np.array(list(getattr(model, "estimators_", [model])), object))
        )
    ]
    return Wood(trees, rate=rate, base=logit(model.init_.class_prior_[1]) if rate else 0)


def _owners(values, threshold):
    """Find who alone has the threshold as a value, or is half of the one pair whose midpoint it is."""
    distinct, first, count = np.unique(values.astype(float), return_index=True, return_counts=True)
    at, near = np.searchsorted(distinct, threshold, "right"), 2e-7 * abs(threshold)
    below, above = np.arange(max(at - 6, 0), at), np.arange(at, min(at + 6, len(distinct)))
    low, high = np.nonzero(np.abs(distinct[below, None] + distinct[above] - 2 * threshold) <= near)
    pair = [below[low[0]], above[high[0]]] if len(low) == 1 else []
    equal = np.flatnonzero(np.abs(distinct - threshold) <= near)
    beside = [*below[-1:], *above[:1]]
    return ([first[one] for one in own if count[one] == 1] for own in (pair, equal, beside))


def attack(wood, x, y, most_trees=300, damping=0.3):
    """Give each attack's scores, by its name.

    Little `damping` trusts each leaf's equation. With much, only what many trees have in common counts.
    """
    x, y = np.asarray(x, wood.dtype), np.asarray(y)
    scores = {name: np.zeros(len(x)) for name in ("midpoints", "cuts", "neighbours")}
    cuts, rows_of = set(wood.cuts), {"counts": [], "leaf values": []}
    margins = np.full(len(x), float(wood.base))
    for number, tree in enumerate(wood.trees[:most_trees]):
        leaves = np.zeros(len(x), int)
        for node, rows in tree.paths(x):
            leaves[rows] = node
            if tree.left[node] >= 0 and number < 100:
                cuts.add((tree.feature[node], float(tree.threshold[node])))
                pair, _, beside = _owners(x[rows, tree.feature[node]], float(tree.threshold[node]))
                scores["midpoints"][rows[pair]] += 1
                scores["neighbours"][rows[beside]] += 1
        chances, values = expit(margins), tree.value[leaves]
        hessians = chances * (1 - chances)
        # A leaf's value makes its members' terms add up to 0.
        terms = y - chances - hessians * values / wood.rate if wood.rate else y - values
        counted = hessians if wood.counts_hessians else np.ones(len(x))
        for name, own in (("counts", counted), ("leaf values", terms)):
            matrix = sparse.csr_matrix((own, (leaves, np.arange(len(x)))), (len(tree.left), len(x)))
            wanted = np.where(tree.left < 0, tree.count, 0) * (name == "counts")
            rows_of[name].append((matrix, wanted * counted.sum() / max(wanted.sum(), 1)))
        margins += values
    for feature, threshold in cuts:
        pair, equal, _ = _owners(x[:, feature], threshold)
        scores["cuts"][pair + equal] += 1
    for name, own in rows_of.items():
        matrix, wanted = (
            sparse.vstack([one for one, _ in own]).tocsr(),
            np.concatenate([one for _, one in own]),
        )
        scale = sparse.diags(1 / np.sqrt(matrix.power(2).sum(axis=1).A1 + 1e-9))
        scores[name] = lsqr(
            scale @ matrix, scale @ (wanted - matrix @ np.ones(len(x))), damping, iter_lim=60
        )[0]
    return scores


def share_found(scores, is_member):
    """The share of members found at 1% false positives, with ties in a random order."""
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), -scores))
    alarms = np.cumsum(~is_member[order])
    return is_member[order][alarms <= 0.01 * (~is_member).sum()].sum() / is_member.sum()
