"""The gradient-boosted learner.

No record walks down a tree. Each distinct question is put to all records, and the replies are kept as rows of
bits. A few bitwise operations on those rows then say which way every record turns at each level of a tree,
and its turns are the binary digits of its leaf's number.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Array, Bools, Floats, Ints, softmax

ROUNDS = 60
MOST_TREES = 240  # each round grows a tree for each value, so many values get fewer rounds

FEWEST_TO_STOP_EARLY = 100_000  # with fewer examples, those set aside would be missed
SHARE_SET_ASIDE = 0.1
PATIENCE = 10  # rounds: an interaction may take several to find
LEAST_HELP = 2e-4  # nats of log-loss for each example
# These keep the rows of bits that are in use within a core's cache.
_RECORDS_AT_ONCE = 32_768
_BYTES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class ShallowTrees:
    """Trees of at most eight levels, each filled out to a complete one with nodes that send everybody left.

    Nodes are listed level by level. Within a level, the left children of the level above come first.
    """

    cuts: tuple[Floats, ...]
    """For each feature, the numbers that it is compared with. Each is one question: is it at least this?"""
    questions: Ints
    """Of (node, tree): which question is asked, counting through `cuts` from 1. A filler has 0."""
    leaves: Floats
    """Of (tree, leaf): the margin."""
    covers: Floats
    """Of (tree, leaf): the weight of the training records that end there."""
    gains: Floats
    """For each feature, what its splits gained."""

    @staticmethod
    def of(booster: Any) -> "ShallowTrees":
        """Lay out an XGBoost booster that was trained on numbers, with none missing."""
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        sizes = [len(tree["left_children"]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        left, right, feature, cut, gain, cover = (
            np.concatenate([tree[key] for tree in trees])
            for key in (
                *("left_children", "right_children", "split_indices"),
                *("split_conditions", "loss_changes", "sum_hessian"),
            )
        )
        cut = cut.astype(np.float32)  # a leaf has its margin here
        levels, nodes, is_reached = [np.empty((0, len(trees)), int)], roots[None], np.ones((1, len(trees)))
        while (is_split := left[nodes] >= 0).any():
            levels.append(np.where(is_split, nodes, -1))
            nodes = np.vstack([np.where(is_split, side[nodes] + roots, nodes) for side in (left, right)])
            is_reached = np.vstack([is_reached, is_reached * is_split])

        splits = np.vstack(levels)
        cuts, questions, gains = list[Floats](), np.zeros(splits.shape, int), np.zeros(booster.num_features())
        for place in range(len(gains)):
            asks = (splits >= 0) & (feature[splits] == place)
            distinct, which = np.unique(cut[splits[asks]], return_inverse=True)
            questions[asks], gains[place] = 1 + sum(map(len, cuts)) + which, gain[splits[asks]].sum()
            cuts.append(distinct)
        return ShallowTrees(tuple(cuts), questions, cut[nodes].T.copy(), (cover[nodes] * is_reached).T, gains)

    @property
    def depth(self) -> int:
        return len(self.questions).bit_length()

    def margins(self, matrix: Floats, outputs: int) -> Floats:
        """Add up each record's leaves, as (record, output). The trees take turns at the outputs."""
        sums = np.zeros((outputs, len(matrix)), np.float32)
        for start in range(0, len(matrix), _RECORDS_AT_ONCE):
            some, own = matrix[start : start + _RECORDS_AT_ONCE], sums[:, start : start + _RECORDS_AT_ONCE]
            replies, step = self._replies(some), max(16 * _BYTES_AT_ONCE // (len(some) << self.depth), 1)
            for first in range(0, len(self.leaves), step):
                reached = self._leaves_reached(replies, self.questions[:, first : first + step], len(some))
                for tree, leaf in enumerate(reached, first):
                    own[tree % outputs] += self.leaves[tree].take(leaf, mode="wrap")  # skips a bounds check
        return sums.T

    def stopping_at(self, hidden: Bools) -> "ShallowTrees":
        """Make trees that end at a question about a hidden feature, with the mean of the leaves below it."""
        is_hidden = np.append(False, np.repeat(hidden, [len(cuts) for cuts in self.cuts]))[self.questions]
        leaves = self.leaves
        for width in (1 << level for level in reversed(range(self.depth))):
            below, covers = (part.reshape(len(part), -1, width) for part in (leaves, self.covers))
            means = np.sum(below * covers, axis=1) / covers.sum(axis=1).clip(np.finfo(float).tiny)
            stops = is_hidden[width - 1 : 2 * width - 1].T
            leaves = np.where(stops[:, None], means[:, None], below).reshape(leaves.shape)
        return replace(self, leaves=leaves.astype(np.float32))

    def _replies(self, matrix: Floats) -> Array:
        """Put every question to every record. Gives a row of bits for each question, the fillers' first."""
        rows = [np.packbits(np.zeros((1, len(matrix)), bool), axis=1)]
        step = max(_BYTES_AT_ONCE // len(matrix), 1)
        for feature, cuts in zip(np.asfortranarray(matrix).T, self.cuts, strict=True):
            rows += (
                np.packbits(feature >= cuts[at : at + step, None], axis=1) for at in range(0, len(cuts), step)
            )
        return np.vstack(rows)

    def _leaves_reached(self, replies: Array, questions: Ints, records: int) -> Ints:
        """Find each (tree, record)'s leaf, in the trees that ask these questions."""
        arrived = np.empty((1 << self.depth, questions.shape[1], replies.shape[1]), np.uint8)
        arrived[0] = 255
        turns = []
        for width in (1 << level for level in range(self.depth)):
            here, go_right = arrived[:width], arrived[width : 2 * width]
            replies.take(questions[width - 1 : 2 * width - 1], axis=0, out=go_right, mode="wrap")
            go_right &= here
            turns.append(np.bitwise_or.reduce(go_right))
            if len(turns) < self.depth:
                here ^= go_right
        leaves = np.zeros((questions.shape[1], records), np.uint8)
        for turn in reversed(turns):
            leaves += leaves
            leaves += np.unpackbits(turn, axis=1, count=records)
        return leaves


@dataclass(frozen=True)
class Boosted:
    """Gradient-boosted trees that predict the probability of each sensitive value."""

    trees: ShallowTrees
    seen: Ints
    """The values that the trees learnt, in their own order. There are at least two."""
    start: Floats
    """Each seen value's margin before the first tree: the log of its share."""
    values: int

    def probabilities(self, matrix: Floats) -> Floats:
        """Predict (record, value) probabilities from a matrix of features."""
        outputs = len(self.seen) if len(self.seen) > 2 else 1
        margins = np.zeros((len(matrix), len(self.seen)), order="F")
        margins[:, -outputs:] = self.trees.margins(matrix, outputs)
        result = np.zeros((len(matrix), self.values), order="F")
        result[:, self.seen] = softmax(margins + self.start)
        return result


def rounds_for(values: int) -> int:
    """Choose the number of boosting rounds. A round grows a tree for each value, so many values get fewer."""
    return max(min(MOST_TREES // values, ROUNDS), 8)


def boost(matrix: Floats, examples: Ints, values: int, *, noisy: bool) -> Boosted:
    """Train boosted trees on a matrix of features and each record's value.

    If the examples are `noisy`, then the fewer they are, the more a split must gain. Of very many, some are
    set aside, and the rounds end when they no longer help with those. Later trees would fit only noise, and
    every record of a large table would have to pass through them.
    """
    import xgboost

    seen, targets, counts = np.unique(examples, return_inverse=True, return_counts=True)
    start = np.log(counts / counts.sum())
    rounds, least_gain = rounds_for(len(seen)), min(6, 30_000 / len(matrix)) if noisy else 0
    settings: dict[str, object] = {
        "max_depth": 4 if len(matrix) < 10_000 else 6,
        "eta": min(9 / rounds, 0.6),
        "lambda": 5,
        "min_child_weight": 0.05,  # the default would need 100 records in a leaf to learn a 1% value
        "nthread": 1,
    }
    if len(seen) == 2:
        settings |= {"objective": "binary:logistic", "gamma": least_gain}
        margins = np.full(len(matrix), start[1] - start[0])
    else:  # XGBoost doubles this loss's curvature, which halves every gain
        settings |= {"objective": "multi:softprob", "num_class": len(seen), "gamma": least_gain / 2}
        margins = np.tile(start, (len(matrix), 1))

    def dataset(which: Bools | slice, **options: Any) -> Any:
        given = matrix[which], targets[which]
        return xgboost.QuantileDMatrix(*given, base_margin=margins[which], nthread=1, **options)

    if not noisy or len(matrix) < FEWEST_TO_STOP_EARLY:
        booster = xgboost.train(settings, dataset(slice(None)), rounds)
    else:
        is_aside = seeds.uniform(0, "early stopping", np.arange(len(matrix))) < SHARE_SET_ASIDE
        taught = dataset(~is_aside)
        booster = xgboost.train(
            settings,
            taught,
            rounds,
            evals=[(dataset(is_aside, ref=taught), "aside")],
            callbacks=[xgboost.callback.EarlyStopping(rounds=PATIENCE, min_delta=LEAST_HELP, save_best=True)],
            verbose_eval=False,
        )
    return Boosted(ShallowTrees.of(booster), seen, start, values)
