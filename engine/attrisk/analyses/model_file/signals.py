"""Score people by what a model's file shows of them: rare values, thresholds, and the counts in its leaves.

The attacker holds the records of some candidates, of whom the members are a part, and has the file.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from attrisk.contents.reading import Contents, Place
from attrisk.contents.scrubbing import rounding_for
from attrisk.contents.views import SINGLE, Coded, Features, View, Views, comparable, quietly
from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.models.insides import Rounding, Splits
from attrisk.models.trees import Trees, as_they_are

Signal: TypeAlias = Literal["values", "thresholds", "counts"]

ENOUGH = 0.75
"""Once so many of the members are named, no more trees are read."""
_NEIGHBOURS = 6  # distinct values on either side of a threshold
_LEAST_WEIGHT = 1 / 3
_BATCH = 1 << 19  # records times trees
_MOST_COUNTED = 1 << 23  # records times trees
_WIDE = 2_000
_WORD = re.compile(r"[^\W_]{3,}")


class Source(NamedTuple):
    """What in a file names people."""

    signal: Signal
    part: str
    column: str | None


@dataclass
class Signals:
    """Each record's scores. A higher one is a likelier member's."""

    names: dict[Source, Floats] = field(default_factory=dict)
    """The chance that a value or a threshold in the file is owed to the record, and 0 if none can be."""
    counts: Floats | None = None
    counting_parts: Sequence[str] = ()
    unread: list[tuple[Place, str]] = field(default_factory=list)

    def named(self, records: int) -> Floats:
        """Join the chances, so that more evidence ranks higher."""
        return np.asarray(
            1 - np.prod([np.ones(records), *(1 - 0.9 * own for own in self.names.values())], axis=0)
        )


class Look:
    """One attacker's look into one file."""

    def __init__(self, contents: Contents, views: Views, people: Ints, is_member: Bools) -> None:
        self.contents, self.views, self.people = contents, views, people
        self._is_member, self.found = is_member, Signals()
        self._is_named = np.zeros(len(people), bool)
        self._sources: dict[tuple[View, int], str | None] = {}
        self._holders: dict[tuple[View, int], Ints] = {}

    def signals(self) -> Signals:
        """Play every attack. The truth only tells when to stop, and how many records a quantile is of."""
        self._listed_texts()
        for place, table in self.contents.tables:
            self._listed_numbers(place, table)
        woods: dict[tuple[str, Features], list[Splits]] = defaultdict(list)
        for place, inside in self.contents.insides:
            for splits in inside.splits:
                try:
                    woods[place.part, self.views.features(place, splits)].append(splits)
                except Exception:  # whatever the model's own code raises
                    self.found.unread.append((place, "thresholds on inputs that are out of sight"))
        for (part, features), own in woods.items():
            self._thresholds(part, features, own)
        if not self._has_enough:
            self._counts(woods)
        return self.found

    @property
    def _has_enough(self) -> bool:
        return bool(self._is_named[self._is_member].mean() > ENOUGH)

    def _note(
        self, signal: Signal, part: str, view: View, column: int, records: Ints, weights: Floats
    ) -> None:
        if not len(records):
            return
        if (view, column) not in self._sources:
            self._sources[view, column] = None if view.is_sparse else self.views.source(view, column)
        source = Source(signal, part, self._sources[view, column])
        np.maximum.at(
            self.found.names.setdefault(source, np.zeros(len(self.people), np.float32)), records, weights
        )
        self._is_named[records[weights == 1]] = True

    def _people_with(self, view: View, column: int) -> Ints:
        """Count the people who have each of a column's values."""
        if (view, column) not in self._holders:
            coded = view.column(column)
            self._holders[view, column] = _people_by_code(coded.codes, self.people, len(coded.values))
        return self._holders[view, column]

    def _note_values(self, signal: Signal, part: str, view: View, column: int, chances: Floats) -> None:
        """Name those who have some values, given the chance for each that somebody with it is a member."""
        holders = self._people_with(view, column)
        weights = np.append(np.where(holders < limits.SMALLEST_GROUP, chances / holders, 0), 0)
        if weights.any():
            own = weights[view.column(column).codes]
            self._note(signal, part, view, column, np.flatnonzero(own), own[own > 0])

    # Rare values

    def _listed_texts(self) -> None:
        """Find the texts of few people that the file holds: whole, at the end of a name, or word by word."""
        held: dict[str, set[str]] = defaultdict(set)
        for place, text in (*self.contents.texts, *_texts_in(self.contents.tables)):
            folded = text.strip().casefold()
            ends = (
                folded[mark.end() :].removesuffix("]") for mark in re.finditer(r"[_=]|\[t\.|\[", folded[:200])
            )
            held[place.part].update([folded], ends, _WORD.findall(folded))
        views = [self.views.table, *(self.views.around_encoders())]
        for view, column in ((one, at) for one in views for at in range(min(one.width, _WIDE))):
            if (
                _is_numeric(view.cells(column))
                or not (self._people_with(view, column) < limits.SMALLEST_GROUP).any()
            ):
                continue
            values = view.column(column).values
            texts = values if values.dtype == object else [f"{one:.15g}" for one in values]
            words = pd.Series([_WORD.findall(one) for one in texts], dtype=object).explode().dropna()
            holders = self._people_with(view, column)
            sharing = pd.Series(holders[words.index], words.index).groupby(words.to_numpy()).transform("sum")
            for part, own in held.items():
                chances = pd.Index(texts).isin(own).astype(float)
                is_held = words.isin(own).to_numpy() & (sharing < limits.SMALLEST_GROUP).to_numpy()
                places = words.index[is_held].to_numpy(int)
                np.maximum.at(chances, places, holders[places] / sharing[is_held].to_numpy())
                self._note_values("values", part, view, column, chances)

    def _listed_numbers(self, place: Place, table: Any) -> None:
        """Find the lists of one column's values, and those with a value of each column, as extremes are."""
        if sparse.issparse(table) or (stored := View(table)).width > _WIDE:
            return
        views = [one for one in self.views.near(place) if not one.is_sparse and one.width <= _WIDE]
        for view in (one for one in views if table.shape[-1] == one.width > 1):
            rows = stored if table.ndim == 2 else View(table[None])
            found = [view.column(at).find(rows.cells(at)) for at in range(view.width)]
            for at, codes in enumerate(found if np.mean(np.array(found) >= 0) > 0.5 else ()):
                self._note_found(place, view, at, codes)
        for own in range(stored.width if len(stored) > 2 else 0):
            numbers = np.unique(comparable(stored.cells(own), as_text=False))
            numbers = numbers[~np.isnan(numbers)]
            if len(numbers) < 3 or (numbers[0] in (-1, 0, 1) and (np.diff(numbers) == 1).all()):  # places
                continue
            for view in dict.fromkeys([self.views.table, views[0]]):
                coded = (at for at in range(view.width) if not view.column(at).is_text)
                for at in (at for at in coded if _holds_most(view.column(at), numbers)):
                    self._note_found(place, view, at, view.column(at).find(numbers))

    def _note_found(self, place: Place, view: View, column: int, codes: Ints) -> None:
        chances = np.bincount(codes[codes >= 0], minlength=len(view.column(column).values)) > 0
        self._note_values("values", place.part, view, column, chances.astype(float))

    # Thresholds

    def _thresholds(self, part: str, features: Features, wood: Sequence[Splits]) -> None:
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
            self._cuts(part, features, at, np.concatenate(own), each, rounding) for at, own in cuts.items()
        ]
        if each.is_binned or (equal and np.concatenate(equal).mean() > 0.9):  # as XGBoost's histograms give
            return
        step = _BATCH // len(self.people) + 1
        for start in range(0, len(trees), step):
            if self._has_enough:
                break
            self._nodes(
                part, features, Trees.of(trees[start : start + step], np.zeros(1), as_they_are, 0), rounding
            )

    def _cuts(
        self, part: str, features: Features, feature: int, cuts: Floats, splits: Splits, rounding: Rounding
    ) -> Bools:
        """Name those whose values are cuts, or lie on both sides of one. Tells which cuts are values."""
        numbers = Coded.of(features.column(feature))
        view, values = View(features.column(feature)), numbers.values
        share = np.full(len(cuts), 0.5)
        if splits.quantiles is not None:
            share = splits.quantiles * (np.count_nonzero(numbers.codes[self._is_member] >= 0) - 1) % 1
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
        holders = self._people_with(view, 0)
        weights = np.append(chances / holders, 0)[numbers.codes]
        records = np.flatnonzero(weights >= _LEAST_WEIGHT)
        self._note("thresholds", part, features.view, feature, records, weights[records])
        del self._holders[view, 0]
        return equal >= 0

    def _nodes(self, part: str, features: Features, trees: Trees, rounding: Rounding) -> None:
        """Name the pairs whose midpoint is a threshold, among those who reach its node."""
        nodes, is_telling = trees.nodes, (trees.nodes.left >= 0) & ~trees.nodes.is_categorical
        for feature in np.unique(nodes.feature[is_telling]).tolist():
            own = np.flatnonzero(is_telling & (nodes.feature == feature))
            is_telling[own] = ~_is_round(rounding, feature, nodes.threshold[own])
        named: list[tuple[Ints, Ints, Floats]] = []
        for _, records, node, values in _descent(trees, features):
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
            around = distinct.searchsorted(
                owner[lows] << 32 | _ordered_bits(np.zeros(1, np.float32)), "right"
            )
            tolerance = _tolerance(nodes.threshold[owner[lows]])
            chances = _pairs(
                gaps[order[starts]], around, lows, np.append(lows[1:], len(starts)), 0, tolerance
            )
            sizes, found = np.diff(starts, append=len(keys)), np.flatnonzero(chances)
            first, last = (records[kept[order[starts[found] + end]]] for end in (0, sizes[found] - 1))
            weights = chances[found] / np.where(self.people[first] == self.people[last], 1, sizes[found])
            is_few = weights >= _LEAST_WEIGHT
            named += [
                (nodes.feature[owner[found[is_few]]], own[is_few], weights[is_few]) for own in (first, last)
            ]
        if not named:
            return
        columns, records, weights = (np.concatenate(own) for own in zip(*named, strict=True))
        for column in np.unique(columns).tolist():
            self._note(
                "thresholds",
                part,
                features.view,
                column,
                records[columns == column],
                weights[columns == column],
            )

    # Counts

    def _counts(self, woods: dict[tuple[str, Features], list[Splits]]) -> None:
        """Solve for who is a member: each leaf's count is an equation over the candidates who reach it."""
        from scipy.sparse.linalg import lsqr

        records, equations, misses, parts = len(self.people), [], [], []
        room = _MOST_COUNTED // records + 1
        for (part, features), splits in ((key, one) for key, own in woods.items() for one in own):
            if room <= 0 or not splits.counts or splits.has_coarse_counts:
                continue
            counts, room = splits.counts[:room], room - len(splits.counts)
            leaves = _leaves(splits, features, len(counts))
            added = splits.counted_as(leaves) if splits.counted_as else np.ones(leaves.shape)
            starts = np.cumsum([0, *map(len, counts)])
            cells = added.ravel(), (leaves + starts[:-1]).ravel(), np.arange(records + 1) * len(counts)
            reaching = sparse.csr_matrix(cells, (records, starts[-1])).T
            pooled, observed = reaching @ np.ones(records), np.concatenate(counts)
            shares = np.add.reduceat(observed, starts[:-1]) / np.add.reduceat(pooled, starts[:-1]).clip(1e-12)
            shares = np.repeat(shares, np.diff(starts)).clip(1e-12)
            scale = 1 / np.sqrt(reaching.power(2) @ np.ones(records) + 1e-9)
            equations.append(sparse.diags(scale) @ reaching)
            misses.append((observed / shares - pooled) * scale * (pooled > 0))
            parts.append(part)
        if equations:
            with quietly():
                self.found.counts = lsqr(
                    sparse.vstack(equations, "csr"), np.concatenate(misses), 0.3, iter_lim=60
                )[0]
            self.found.counting_parts = list(dict.fromkeys(parts))


def _people_by_code(codes: Ints, people: Ints, size: int) -> Ints:
    pairs = np.unique(codes[codes >= 0].astype(np.int64) * len(people) + people[codes >= 0])
    return np.bincount(pairs // len(people), minlength=size)


def _is_numeric(cells: Any) -> bool:
    return cells.dtype.kind in "biuf"


def _texts_in(tables: Sequence[tuple[Place, Any]]) -> Iterator[tuple[Place, str]]:
    for place, view in ((place, View(table)) for place, table in tables if not sparse.issparse(table)):
        for cells in (
            view.cells(at) for at in range(view.width if view.names or not _is_numeric(view.table) else 0)
        ):
            texts = () if _is_numeric(cells) else (one for one in cells if isinstance(one, str | bytes))
            yield from (
                (place, one if isinstance(one, str) else one.decode(errors="replace")) for one in set(texts)
            )


def _holds_most(column: Coded, numbers: Floats) -> bool:
    return bool(np.mean(column.find(numbers[:: len(numbers) // 50 + 1]) >= 0) > 0.5)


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


def _descent(trees: Trees, features: Features) -> Iterator[tuple[Ints, Ints, Ints, Floats]]:
    """Follow all records down some trees. Yields, at each depth, those who have not reached a leaf before.

    That is their places in (tree, record), the records, their nodes, and their values of its feature.
    """
    nodes, count = trees.nodes, len(features.view)
    places, node = np.arange(len(trees.roots) * count), np.repeat(trees.roots, count)
    records, children = places % count, np.column_stack([nodes.right, nodes.left]).ravel()
    while len(places):
        values = features.at(records, nodes.feature[node])
        yield places, records, node, values
        node = children[2 * node + trees.goes_left(node, values[:, None])[:, 0]]
        if (going := node >= 0).sum() < len(node):
            places, records, node = places[going], records[going], node[going]


def _leaves(splits: Splits, features: Features, count: int) -> Ints:
    """Find the leaves of (record, tree) in the first trees."""
    if splits.leaves:
        with quietly():
            return splits.leaves(features.view.given)[:, :count].astype(np.intp)
    trees = Trees.of(splits.trees[:count], np.zeros(1), as_they_are, 0)
    reached = np.zeros(count * len(features.view), np.intp)
    for places, _, node, _ in _descent(trees, features):
        reached[places] = node
    return np.asarray(reached.reshape(count, -1).T - trees.roots)
