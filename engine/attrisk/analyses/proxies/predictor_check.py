"""Check whether a column's neighbours predict it about as well as all the columns do.

The predictor is an entropy tree with one branch for each level, as in C4.5. scikit-learn's trees split in
two and need levels one-hot encoded. This one grows the trees of all the folds together, a depth at a time,
from counts alone, which makes it cheap enough to run for every column.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Array, Floats, Ints
from attrisk.formats.proxies import Check

_BUDGET = 2_000_000  # records x predictors x neighbourhoods
_FEWEST_RECORDS = 1_000

FOLDS = 10

_SMALLEST_NODE = 20
_DEEPEST = 8
_SMOOTHING = 5.0  # a branch starts from this many records' worth of its parent's class shares


@dataclass(frozen=True)
class FoldedSample:
    """The records that the trees are cross-validated on."""

    names: tuple[str, ...]
    codes: Array
    """Levels, as bytes of (column, record)."""
    folds: Ints

    @classmethod
    def of(cls, sample: Mapping[str, Array], neighbourhoods: int, seed: int) -> "FoldedSample":
        """Take as much of the sample as the budget allows, in folds of equal size."""
        size = max(_FEWEST_RECORDS, _BUDGET // (len(sample) * max(1, neighbourhoods)))
        places = np.arange(len(next(iter(sample.values()))))
        chosen = seeds.shuffled(places, size, seed, "neighbourhood folds")
        codes = np.stack([values[chosen] for values in sample.values()])
        return cls(tuple(sample), codes, np.arange(len(chosen)) % FOLDS)


@dataclass(frozen=True)
class Neighbourhood:
    """A work unit: one column, and those that it forms a relevant pair with."""

    column: str
    neighbours: tuple[str, ...]

    def __str__(self) -> str:
        return f"the neighbourhood of {self.column!r}"


def check_neighbourhood(folded: FoldedSample, around: Neighbourhood) -> tuple[str, Check]:
    """Predict one column from its neighbours, from all columns and from none, and give the accuracies."""
    target = folded.codes[folded.names.index(around.column)]

    def accuracy(names: set[str]) -> float:
        predictors = folded.codes[[name in names for name in folded.names]]
        return round(cross_validate(predictors, target, folded.folds), 4)

    return around.column, Check(
        neighbours=around.neighbours,
        records=len(target),
        from_neighbours=accuracy(set(around.neighbours)),
        from_all=accuracy(set(folded.names) - {around.column}),
        from_none=accuracy(set()),
    )


def cross_validate(predictors: Array, target: Array, folds: Ints) -> float:
    """Measure the share of records whose target is predicted by the tree grown on the other folds."""
    classes = int(target.max()) + 1
    # One entry for each (tree, record). A tree learns from the entries that are not of its own fold.
    node = np.repeat(np.arange(FOLDS), len(target))
    record = np.tile(np.arange(len(target)), FOLDS)
    learns = folds[record] != node
    shares: Floats = np.full((FOLDS, classes), 1 / classes)
    right = 0
    for depth in range(_DEEPEST + 1):
        label = target[record].astype(np.intp)
        counts = np.bincount((node * classes + label)[learns], minlength=shares.size).reshape(shares.shape)
        shares = (counts + _SMOOTHING * shares) / (counts.sum(axis=1, keepdims=True) + _SMOOTHING)
        worth_trying = counts.sum(axis=1) - counts.max(axis=1) >= _SMALLEST_NODE // 4
        worth_trying &= counts.sum(axis=1) >= _SMALLEST_NODE
        split_on = np.full(len(shares), -1)
        if depth < _DEEPEST and len(predictors) and worth_trying.any():
            taken = learns & worth_trying[node]
            renumbered = (np.cumsum(worth_trying) - 1)[node[taken]]
            split_on[worth_trying] = _best_splits(
                predictors, record[taken], renumbered, label[taken], counts[worth_trying]
            )
        ends = split_on[node] < 0
        tested = ends & ~learns
        right += int((shares.argmax(axis=1)[node[tested]] == label[tested]).sum())
        if ends.all():
            break
        node, record, learns = node[~ends], record[~ends], learns[~ends]
        branch = node * 256 + predictors[split_on[node], record]
        occurs = np.bincount(branch) > 0
        node, shares = (np.cumsum(occurs) - 1)[branch], shares[np.flatnonzero(occurs) // 256]
    return right / len(target)


def _best_splits(predictors: Array, record: Ints, node: Ints, label: Ints, counts: Ints) -> Ints:
    """Choose the predictor that lowers each node's entropy most; -1 if none beats chance.

    Entropy is measured with each record left out of its own estimate, so a split gains nothing from merely
    having many branches, and the tree needs no pruning.
    """
    nodes, classes = counts.shape
    others = counts.sum(axis=1, keepdims=True) - 1
    share = (np.maximum(counts - 1, 0) + 1 / classes) / (others + 1)
    best = (counts * np.log(share)).sum(axis=1) + 1 + np.log(len(predictors))
    chosen = np.full(nodes, -1)
    base, prior = node * classes + label, _SMOOTHING * share.ravel()
    for index, predictor in enumerate(predictors):
        width = int(predictor.max()) + 1
        cells, sizes = _tally(base * width + predictor[record], nodes * classes * width)
        node_and_class, level = np.divmod(cells, width)
        owner = node_and_class // classes
        branch = owner * width + level
        in_branch = np.bincount(branch, sizes)[branch]
        chance = (sizes - 1 + prior[node_and_class]) / (in_branch - 1 + _SMOOTHING)
        likelihood = np.bincount(owner, sizes * np.log(chance), nodes)
        chosen[likelihood > best] = index
        best = np.maximum(best, likelihood)
    return chosen


def _tally(keys: Ints, possible: int) -> tuple[Ints, Ints]:
    """Find the keys that occur, and how often."""
    if possible > 8 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys)
    occurring = np.flatnonzero(counts)
    return occurring, counts[occurring]
