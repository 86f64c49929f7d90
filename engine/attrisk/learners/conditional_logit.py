"""The supervised learner for a secret of many values: a conditional logit (McFadden, 1974).

Boosting grows a tree for each value, and each tree reads a feature for each value. Here each (record, value)
pair gets one score, so the cost is linear in the values. The score adds up:

- the value's own weights for the attributes and the label;
- how likely a small forest finds the value, which brings in what attributes say only together;
- the model's answers for that value, with weights that all values share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Floats, Ints, normalised, softmax
from attrisk.learners.encoding import (
    MOST_LEVELS,
    Bins,
    DesignMatrix,
    OrdinalEncoding,
    Sparse,
    centres_and_variances,
    fit_design_matrix,
    fit_ordinal_encoding,
    quantile_bins,
    with_label,
)
from attrisk.learners.known import Attribute, KnownRecords
from attrisk.learners.linear import exponentiated, for_search, minimised
from attrisk.learners.screening import grow_tree

# Fixed by trials on real tables. benchmarks/learners.py compares the result with boosting.
PENALTY = 50.0
SHARED_PENALTY = 1.0  # for the weights that all values share
ITERATIONS = 12
BINS = 16
TREE_PAIRS = 6
LEAVES = 192
CUTS = 256
SMALLEST_LEAF = 5
TRIED_FEATURES = 0.8
SMOOTHING = 0.1  # added to a value's votes over its usual share, so that no value is ruled out


@dataclass(frozen=True)
class OutOfBagForest:
    """Trees that each learnt from half of the people."""

    encoding: OrdinalEncoding
    trees: tuple[Any, ...]
    """scikit-learn's `Tree` objects."""
    seen: tuple[Ints, ...]
    """The values that each of them learnt."""
    shares: Floats

    def log_lift(self, records: KnownRecords, asked: Sequence[Ints] | None = None) -> Floats:
        """Compare each (record, value)'s votes with its share. `asked` gives each tree half the records."""
        matrix, votes = self.encoding.matrix(records), np.zeros((len(records), len(self.shares)), np.float32)
        for place, (tree, seen) in enumerate(zip(self.trees, self.seen, strict=True)):
            which = slice(None) if asked is None else asked[place]
            by_node = np.zeros((tree.node_count, len(self.shares)), np.float32)
            by_node[:, seen] = tree.value[:, 0]
            votes[which] += by_node.take(tree.apply(matrix[which]), axis=0)
        usual = self.shares * max(len(self.trees), 1) / (1 if asked is None else 2)
        return np.asarray(np.log(votes / usual.astype(np.float32) + np.float32(SMOOTHING)))


def fit_forest(records: KnownRecords, values: Ints, shares: Floats) -> tuple[OutOfBagForest, Floats]:
    """Grow the trees. Also gives their lift on these records, each from the trees that did not see it."""
    encoding = fit_ordinal_encoding(records, values)
    matrix = np.column_stack([_snapped(feature) for feature in encoding.matrix(records).T])
    people = np.arange(len(records)) if records.people is None else records.people
    halves = [seeds.uniform(pair, "voters", people) < 0.5 for pair in range(TREE_PAIRS)]
    halves = [side for half in halves for side in (half, ~half) if half.any() and not half.all()]
    settings = {
        "max_features": TRIED_FEATURES,
        "max_leaf_nodes": max(LEAVES, 2 * records.n_values),
        "min_samples_leaf": SMALLEST_LEAF,
    }
    trees = [
        grow_tree(matrix[half], values[half], **settings, random_state=place)
        for place, half in enumerate(halves)
    ]
    voters = OutOfBagForest(
        encoding, tuple(tree.tree_ for tree in trees), tuple(tree.classes_ for tree in trees), shares
    )
    return voters, voters.log_lift(records, [np.flatnonzero(~half) for half in halves])


def _snapped(feature: Floats) -> Floats:
    """Move each number to the nearest of a few quantiles, so that a tree has fewer cuts to try."""
    if len(np.unique(feature)) <= CUTS:
        return feature
    kept = np.unique(np.quantile(feature, np.linspace(0, 1, CUTS), method="nearest"))
    return np.asarray(kept[np.searchsorted((kept[1:] + kept[:-1]) / 2, feature)])


@dataclass(frozen=True)
class ConditionalLogit:
    """Predicts each value's probability from the scores of a record's pairs."""

    bins: tuple[Bins | None, ...]
    design: DesignMatrix
    voters: OutOfBagForest
    weights: Floats
    """Of (feature, value)."""
    slopes: Floats
    """For the forest's lift, and for each feature from the answers."""

    def probabilities(self, records: KnownRecords, by_value: Sequence[Floats]) -> Floats:
        logits = self.design.product(_binned(records, self.bins), self.weights)
        for slope, feature in zip(self.slopes, (self.voters.log_lift(records), *by_value), strict=True):
            logits += slope * feature
        return softmax(logits)


def fit_conditional_logit(
    records: KnownRecords, values: Ints, by_value: Sequence[Floats]
) -> ConditionalLogit:
    """Fit the forest, and then all weights together."""
    shares = normalised(np.bincount(values, minlength=records.n_values) + 0.01)
    bins = tuple(
        None if one.levels is not None else quantile_bins(one.values, BINS) for one in records.attributes
    )
    binned = _binned(records, bins)
    design = fit_design_matrix(binned, MOST_LEVELS)
    voters, lift = fit_forest(records, values, shares)
    pairs = np.array([lift, *by_value], np.float32)
    return ConditionalLogit(
        bins, design, voters, *_likeliest_weights(design.matrix(binned), pairs, values, shares)
    )


def _likeliest_weights(matrix: Sparse, pairs: Floats, values: Ints, shares: Floats) -> tuple[Floats, Floats]:
    """Maximise the penalised likelihood. `pairs` is of (feature, record, value); single precision will do."""
    shape, size = (matrix.shape[1], len(shares)), matrix.shape[1] * len(shares)
    means, variances = centres_and_variances(matrix)
    pairs -= (pairs @ shares.astype(np.float32))[..., None]
    curvature = np.append(
        len(values) * np.outer(variances, shares), np.einsum("frv,frv->fv", pairs, pairs) @ shares
    )
    matrix, pairs = for_search(matrix, len(shares)), pairs.reshape(len(pairs), -1)
    chosen = np.arange(len(values)) * len(shares) + values
    curvature[: len(shares)] = len(values) * shares  # the first feature is constant, and has the intercepts
    penalty = np.append(np.full(size, PENALTY), np.full(len(pairs), SHARED_PENALTY))

    def weights_at(point: Floats) -> Floats:
        weights = point[:size].reshape(shape).copy()
        weights[0] += np.log(shares) - means[1:] @ weights[1:]
        return weights

    def loss(point: Floats) -> tuple[float, Floats]:
        logits = matrix @ weights_at(point).astype(np.float32)
        logits += (point[size:].astype(np.float32) @ pairs).reshape(logits.shape)
        surplus, totals = exponentiated(logits)
        surplus *= (1 / totals)[:, None]
        surplus.ravel()[chosen] -= 1
        slopes = matrix.T @ surplus
        slopes[1:] -= np.outer(means[1:], slopes[0])
        return (np.log(totals) - logits.take(chosen)).sum(dtype=float), np.append(
            slopes, pairs @ surplus.ravel()
        )

    point = minimised(loss, penalty, curvature, ITERATIONS)[0]
    return weights_at(point), point[size:]


def _binned(records: KnownRecords, bins: Sequence[Bins | None]) -> KnownRecords:
    """Add each numeric attribute's bin, and the label, as attributes."""
    added = [
        Attribute(one.name, len(own), own.levels(one.values))
        for one, own in zip(records.attributes, bins, strict=True)
        if own is not None
    ]
    return with_label(replace(records, attributes=(*records.attributes, *added)))
