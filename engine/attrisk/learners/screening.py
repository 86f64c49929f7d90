"""Choose the columns of a wide table that tree learners look at.

A tree's cost grows with the columns, and among thousands it mostly finds noise. The columns are chosen in
rounds, as in iterated sure independence screening (Fan and Lv, 2008): each round ranks them by what they tell
beyond those before, so that many copies of one signal do not crowd out another.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.learners.encoding import MOST_LABELS, MOST_LEVELS, Bins, fit_ordinal_encoding, frequent_levels
from attrisk.learners.known import Attribute, KnownRecords, Shape

MOST_COLUMNS = 48
ROUNDS = 3
MOST_RECORDS = 40_000
MOST_CELLS = 1 << 25  # records times columns
LEAVES = 8

_EDGES = np.array([0, 0.03, 0.2, 0.5, 0.8, 0.97])


def screened(records: KnownRecords, values: Ints) -> KnownRecords:
    """Keep the attributes that tell most about `values`, in their order; all of them, if they are few."""
    attributes = records.attributes
    if len(attributes) <= MOST_COLUMNS:
        return records
    step = -(-len(records) // _most_records(len(attributes)))
    some = records.take(np.arange(0, len(records), step)) if step > 1 else records
    values = np.unique(values[::step], return_inverse=True)[1]
    levels = {place: _levels(one) for place, one in enumerate(some.attributes)}
    chosen: list[int] = []
    for _ in range(ROUNDS):
        strata = _strata(_with_only(some, chosen), values)
        cells, shape = strata * (values.max() + 1) + values, (strata.max() + 1, values.max() + 1)
        strengths = {
            place: _dependence(own, cells, shape) for place, own in levels.items() if place not in chosen
        }
        chosen += sorted(strengths, key=lambda place: -strengths[place])[: MOST_COLUMNS // ROUNDS]
    return _with_only(records, chosen)


def _with_only(records: KnownRecords, places: Iterable[int]) -> KnownRecords:
    return replace(records, attributes=tuple(records.attributes[place] for place in sorted(places)))


def _levels(attribute: Attribute) -> Array:
    cells = attribute.values
    if attribute.levels is not None:
        return frequent_levels(cells, MOST_LEVELS).levels(cells).astype(np.uint8)
    # The outer edges set apart the few who differ in a column that is nearly constant, or in its tails.
    some = np.sort(cells[:: len(cells) // 2_000 + 1])
    some = some[~np.isnan(some)]
    edges = some[(_EDGES * len(some)).astype(int)] if len(some) else some
    return Bins(np.unique(edges)).levels(cells).astype(np.uint8)


def _strata(records: KnownRecords, values: Ints) -> Ints:
    """Group the records by their label, and by the leaf of a small tree on their attributes."""
    strata = frequent_levels(records.labels, MOST_LABELS).levels(records.labels)
    if records.attributes:
        matrix = fit_ordinal_encoding(records, values).matrix(records)
        tree = grow_tree(matrix, values, max_leaf_nodes=LEAVES, min_samples_leaf=50, random_state=0)
        strata = strata + (MOST_LABELS + 1) * tree.apply(matrix)
    return np.unique(strata, return_inverse=True)[1]


def _dependence(levels: Array, cells: Ints, shape: tuple[int, int]) -> float:
    """Measure in standard deviations how the value depends on a column: alike in all strata, or in each."""
    size, count = shape[0] * shape[1], int(levels.max()) + 1
    counts = np.bincount(levels.astype(np.intp) * size + cells, minlength=count * size).reshape(count, *shape)
    by_level, by_value = counts.sum(axis=2, keepdims=True), counts.sum(axis=0)
    sizes = by_value.sum(axis=1, keepdims=True)
    expected = by_level * (by_value / sizes)
    excess, variance = counts - expected, expected * (1 - by_value / sizes) * (1 - by_level / sizes)
    return max(_standardised(excess, variance), _standardised(excess.sum(axis=1), variance.sum(axis=1)))


def _standardised(excess: Floats, variance: Floats) -> float:
    """Standardise a chi-square statistic in which nearly empty cells count for little."""
    weights = 1 / (variance + 1)
    spread = np.sum((2 * variance + 1) * variance * weights**2)
    return float(np.sum((excess**2 - variance) * weights) / np.sqrt(spread + 1))


def screening_seconds(shape: Shape) -> float:
    if shape.columns <= MOST_COLUMNS:
        return 0
    return shape.columns * (5e-4 + 6e-8 * min(shape.records, _most_records(shape.columns)))


def _most_records(columns: int) -> int:
    return min(MOST_RECORDS, max(MOST_CELLS // columns, 10_000))


def grow_tree(matrix: Floats, values: Ints, **settings: object) -> Any:
    """Fit scikit-learn's `DecisionTreeClassifier` on features that are finite and in single precision."""
    from sklearn.tree import DecisionTreeClassifier

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # few examples of many values
        return DecisionTreeClassifier(**settings).fit(matrix, values, check_input=False)
