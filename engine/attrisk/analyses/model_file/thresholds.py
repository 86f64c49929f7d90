"""Name the people whose numbers are a file's thresholds, or lie on both sides of one.

A tree puts a threshold halfway between two members who reach its node. A histogram puts it on a member's
value, or halfway between two, among all the members.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from attrisk.analyses.model_file.names import Names, people_by_code
from attrisk.contents.leaves import descent, joined
from attrisk.contents.scrubbing import rounding_for
from attrisk.contents.views import SINGLE, Coded, Features
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.models.insides import Rounding, Splits
from attrisk.models.trees import Trees

_NEIGHBOURS = 6  # distinct values on either side of a threshold
_LEAST_WEIGHT = 1 / 3
_BATCH = 1 << 19  # records times trees


def name_by_thresholds(names: Names, part: str, features: Features, wood: Sequence[Splits]) -> None:
    """Read the thresholds that one part has on the same features."""
    rounding = rounding_for(features, 1 / 3)
    trees, each = [tree for splits in wood for tree in splits.trees], wood[0]
    cuts: dict[int, list[Floats]] = defaultdict(list)
    for feature, own in (pair for splits in wood for pair in splits.cuts.items()):
        cuts[feature].append(own)
    for nodes in (tree.nodes for tree in trees if each.is_binned is not False):
        is_numeric = (nodes.left >= 0) & ~nodes.is_categorical
        for feature in np.unique(nodes.feature[is_numeric]).tolist():
            cuts[feature].append(nodes.threshold[is_numeric & (nodes.feature == feature)])
    equal = [
        _by_cuts(names, part, features, at, np.concatenate(own), each, rounding) for at, own in cuts.items()
    ]
    if each.is_binned or (equal and np.concatenate(equal).mean() > 0.9):  # as XGBoost's histograms give
        return
    step = _BATCH // len(names.people) + 1
    for start in range(0, len(trees), step):
        if names.are_enough:
            break
        _by_nodes(names, part, features, joined(trees[start : start + step]), rounding)


def _by_cuts(
    names: Names,
    part: str,
    features: Features,
    feature: int,
    cuts: Floats,
    splits: Splits,
    rounding: Rounding,
) -> Bools:
    """Name those whose values are cuts, or lie on both sides of one. Tells which cuts are values."""
    numbers = Coded.of(features.column(feature))
    values = numbers.values
    share = np.full(len(cuts), 0.5)
    if splits.quantiles is not None:
        share = splits.quantiles * (np.count_nonzero(numbers.codes[names.is_member] >= 0) - 1) % 1
    cuts, first = np.unique(cuts.astype(float), return_index=True)
    cuts, share = cuts[np.abs(cuts) < 1e30], share[first][np.abs(cuts) < 1e30]
    equal = numbers.find(cuts, 1e-30)
    is_telling = ~_is_round(rounding, feature, cuts)
    cuts, share, around = (
        cuts[is_telling],
        share[is_telling],
        values.searchsorted(cuts[is_telling], "right"),
    )
    chances = _pairs(values, around, 0, len(values), cuts, _tolerance(cuts), share)
    chances[equal[is_telling & (equal >= 0)]] = 1
    holders = people_by_code(numbers, names.people)
    weights = np.append(chances / holders, 0)[numbers.codes]
    records = np.flatnonzero(weights >= _LEAST_WEIGHT)
    if len(records):
        names.add(names.source("thresholds", part, features.view, feature), records, weights[records])
    return equal >= 0


def _by_nodes(names: Names, part: str, features: Features, trees: Trees, rounding: Rounding) -> None:
    """Name the pairs whose midpoint is a threshold, among those who reach its node."""
    nodes, is_telling = trees.nodes, (trees.nodes.left >= 0) & ~trees.nodes.is_categorical
    for feature in np.unique(nodes.feature[is_telling]).tolist():
        own = np.flatnonzero(is_telling & (nodes.feature == feature))
        is_telling[own] = ~_is_round(rounding, feature, nodes.threshold[own])
    named: list[tuple[Ints, Ints, Floats]] = []
    for _, records, node, values in descent(trees, features, np.arange(len(names.people))):
        kept = np.flatnonzero(is_telling[node] & ~np.isnan(values))
        if not len(kept):
            continue
        # One sort orders them by node, and within that by their distance from its threshold.
        gaps = (values[kept] - nodes.threshold[node[kept]]).astype(np.float32)
        keys = node[kept].astype(np.int64) << 32 | _ordered_bits(gaps)
        order = keys.argsort()
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        distinct, owner = keys[starts], keys[starts] >> 32
        lows = np.flatnonzero(np.diff(owner, prepend=-1))
        around = distinct.searchsorted(owner[lows] << 32 | _ordered_bits(np.zeros(1, np.float32)), "right")
        tolerance = _tolerance(nodes.threshold[owner[lows]])
        chances = _pairs(gaps[order[starts]], around, lows, np.append(lows[1:], len(starts)), 0, tolerance)
        sizes, found = np.diff(starts, append=len(keys)), np.flatnonzero(chances)
        first, last = (records[kept[order[starts[found] + end]]] for end in (0, sizes[found] - 1))
        weights = chances[found] / np.where(names.people[first] == names.people[last], 1, sizes[found])
        is_few = weights >= _LEAST_WEIGHT
        named += [
            (nodes.feature[owner[found[is_few]]], own[is_few], weights[is_few]) for own in (first, last)
        ]
    if not named:
        return
    columns, records, weights = (np.concatenate(own) for own in zip(*named, strict=True))
    for column in np.unique(columns).tolist():
        names.add(
            names.source("thresholds", part, features.view, column),
            records[columns == column],
            weights[columns == column],
        )


def _is_round(rounding: Rounding, feature: int, thresholds: Floats) -> Bools:
    """Tell which thresholds are the roundest numbers far around, and so would be there for anybody."""
    return np.asarray(
        np.abs(rounding(feature, thresholds) - thresholds) <= 64 * SINGLE * np.abs(thresholds) + 1e-30
    )


def _tolerance(thresholds: Floats) -> Floats:
    """Give how far rounding may have moved each threshold."""
    is_single = thresholds.astype(np.float32) == thresholds
    return np.asarray(np.abs(thresholds) * np.where(is_single, SINGLE, 1e-13))


def _ordered_bits(numbers: Floats) -> Ints:
    """Give numbers in single precision as whole ones of 32 bits in the same order."""
    bits = (numbers + np.float32(0)).view(np.int32).astype(np.int64)
    return np.asarray(np.where(bits < 0, ~bits, bits + 2**31))


def _pairs(
    values: Floats,
    around: Ints,
    low: Ints | int,
    high: Ints | int,
    thresholds: Floats | int,
    tolerance: Floats,
    share: Floats | float = 0.5,
) -> Floats:
    """Give each of some sorted values the chance that it is one of the two that a threshold lies between.

    Each threshold lies just before `around`, among the values from `low` to `high`, a `share` of the way.
    """
    chances = np.zeros(len(values))
    if not (len(values) and len(around)):
        return chances
    steps = np.arange(_NEIGHBOURS)[:, None]
    below, above = around - 1 - steps, around + steps
    under = np.where(below >= low, (thresholds - values.take(below, mode="clip")) * (1 - share), np.nan)
    over = np.where(above < high, (values.take(above, mode="clip") - thresholds) * share, np.nan)
    is_pair = np.abs(under[:, None] - over) <= tolerance + SINGLE * over * (values.dtype == np.float32)
    first, second, which = np.nonzero(is_pair)
    for places in (below[first, which], above[second, which]):
        np.maximum.at(chances, places, 1 / np.bincount(which)[which])
    return chances
