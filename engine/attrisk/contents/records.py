"""Find the tables in a model's file that hold training records, or something of each one."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from attrisk.contents.reading import Contents, Place
from attrisk.contents.views import Coded, View, Views, comparable
from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints
from attrisk.data.column import fold

_SAMPLE = 200  # rows, by which a column is told
_NEAR = 1e-4  # of a column's spread. Arithmetic in single precision strays so far.
_DIRECTIONS = 4
_WIDE = 256  # columns. Wider rows are compared whole.
_MOST_PAIRS = 10_000  # of columns, to be matched without names or places
# A number, or else words up to the next mark that may part two cells.
_TOKEN = re.compile(
    r"[-+]?\d[\d.]*(?:e[-+]?\d+)?(?![\w-])|[^\s,;|<>\"':=\[\]{}](?:[^\n\t,;|<>\"':=\[\]{} ]| (?=[A-Za-z]))*"
)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_FEWEST_TOKENS, _LONGEST_TEXT = 24, 1 << 22
_ANCHORS, _RUN_COLUMNS, _MOST_RUNS, _FEWEST_RUNS = 3, 8, 2_000, 3
_BY_CHANCE = 1e-3
_SURE = 6  # standard errors

_Pairs = Sequence[tuple[int, int]]
"""Columns of a stored table, each with its column in a view."""


@dataclass(frozen=True)
class Stored:
    """A table that holds records."""

    place: Place
    records: Ints | None
    """Their places among those that were sought. None if it has a row for each, and none can be matched."""


def stored_records(contents: Contents, views: Views, sizes: Collection[int] = ()) -> list[Stored]:
    """Look for the training records that some views show. `sizes` are other counts of all of them."""
    search, found = _Search(views), []
    for place, table in contents.tables:
        if len(matched := search.rows_of(place, table)):
            found.append(Stored(place, matched))
        elif has_a_row_each(place, table, {len(views.inputs), *sizes}):
            found.append(Stored(place, np.arange(len(views.inputs)) if search.is_in_order(table) else None))
    held = {id(one.place) for one in found}
    for place, tokens in (one for one in _streams(contents) if id(one[0]) not in held):
        if len(matched := search.runs_in(tokens)):
            found.append(Stored(place, matched))
    return found


def _streams(contents: Contents) -> Iterator[tuple[Place, Any]]:
    """Yield the texts and flat arrays that are long enough to be rows, laid end to end."""
    for place, text in contents.texts:
        start = text[:_LONGEST_TEXT]
        for spelt in dict.fromkeys([start, _DECIMAL_COMMA.sub(".", start)]):
            if len(tokens := _TOKEN.findall(spelt)) >= _FEWEST_TOKENS:
                yield place, np.array(tokens, object)
    yield from (
        one
        for one in contents.tables
        if one[1].ndim == 1 and len(one[1]) >= _FEWEST_TOKENS and one[1].dtype.kind in "fO"
    )


def may_hold_records(contents: Contents, sizes: Collection[int]) -> bool:
    """Tell, without a look at the records, whether some table has the shape for them."""
    return any(_streams(contents)) or any(
        _is_wide_enough(table) or has_a_row_each(place, table, sizes) for place, table in contents.tables
    )


def has_a_row_each(place: Place, table: Any, sizes: Collection[int]) -> bool:
    """Tell whether a table is as long as the training split, and no setting or input accounts for that."""
    if not (lengths := {one for one in table.shape if one in sizes and one >= 2 * limits.SMALLEST_GROUP}):
        return False
    for owner in place.owners:
        if hasattr(owner, "named_parameters"):  # a hidden layer's width stands in two of a network's matrices
            widths = Counter(size for one in owner.parameters() if one.ndim == 2 for size in one.shape)
            lengths -= {size for size, count in widths.items() if count > 1}
        settings = owner.get_params(deep=False) if hasattr(owner, "get_params") else {}
        for value in (
            *settings.values(),
            getattr(owner, "n_features_in_", None),
            getattr(owner, "tree_count_", None),
        ):
            lengths -= {
                one for one in (value if isinstance(value, tuple | list) else [value]) if isinstance(one, int)
            }
    if not lengths or sparse.issparse(table):
        return bool(lengths)
    steps = (np.diff(Coded.of(cells).codes) for cells in _columns(_upright(table, lengths), 8))
    return any(len(np.unique(own)) > 1 for own in steps)  # neither one value nor a count of the rows


def _is_wide_enough(table: Any) -> bool:
    """Tell whether a table has several columns. One bare row of numbers is a model's coefficients."""
    return bool(table.ndim == 2 and table.shape[1] > 1 and (table.shape[0] > 1 or hasattr(table, "columns")))


def _upright(table: Any, lengths: Collection[int]) -> Any:
    return table if table.shape[0] in lengths else table.T


def _columns(table: Any, most: int) -> Iterator[Any]:
    view = View(table)
    return (view.cells(place) for place in range(min(view.width, most)))


class _Search:
    def __init__(self, views: Views) -> None:
        self.views = views
        self._indexes: dict[tuple[View, tuple[int, ...] | None], _RowIndex] = {}

    def rows_of(self, place: Place, table: Any) -> Ints:
        """Find the records that a table's rows are, in any form in which a part of the model takes them."""
        is_example = "example" in place.part + place.attribute
        for view in self.views.near(place) if _is_wide_enough(table) else ():
            for stored, pairs in self._alignments(table, view):
                own, theirs = zip(*pairs, strict=True) if pairs else (None, None)
                if len(matched := self._index(view, theirs).matches(stored, own, is_example=is_example)):
                    return matched
        return np.zeros(0, int)

    def runs_in(self, tokens: Array) -> Ints:
        """Find records whose values stand at fixed distances from each other, whatever lies between."""
        table = self.views.table
        varied = sorted(range(min(table.width, _WIDE)), key=lambda at: -len(table.column(at).values))[
            :_RUN_COLUMNS
        ]
        codes = {at: table.column(at).find(tokens) for at in varied}
        reach = min(3 * table.width + 4, _WIDE // 2)
        steps = np.array([step for step in range(-reach, reach + 1) if step])
        for anchor in varied[:_ANCHORS]:
            if len(starts := np.flatnonzero(codes[anchor] >= 0)) < _FEWEST_RUNS:
                continue
            some, best = starts[:_MOST_RUNS, None], {}
            for other in (at for at in varied if at != anchor):
                size = len(table.column(other).values) + 1
                known = table.column(anchor).codes * size + table.column(other).codes
                beside = codes[other].take(some + steps, mode="clip")
                # Common values pair up by chance, as often as they do with another row's anchor.
                own, by_chance = (
                    (np.isin(one * size + beside, known) & (beside >= 0)).sum(axis=0)
                    for one in (codes[anchor][some], np.roll(codes[anchor][some], len(some) // 2))
                )
                counts = own - by_chance
                best[other] = counts.max(), steps[counts.argmax()]
            most = max((count for count, _ in best.values()), default=0)
            placed = {anchor: 0} | {
                at: step for at, (count, step) in best.items() if count >= max(most / 2, _FEWEST_RUNS)
            }
            if len(placed) > 2:
                rows = View(tokens.take(starts[:, None] + list(placed.values()), mode="clip"))
                if (
                    len(matched := self._index(table, tuple(placed)).matches(rows, range(len(placed))))
                    >= _FEWEST_RUNS
                ):
                    return matched
        return np.zeros(0, int)

    def _index(self, view: View, columns: tuple[int, ...] | None) -> "_RowIndex":
        if (view, columns) not in self._indexes:
            self._indexes[view, columns] = _RowIndex(view, columns)
        return self._indexes[view, columns]

    def is_in_order(self, table: Any) -> bool:
        """Tell whether a table's rows go with the records, as labels, residuals, scores and weights do."""
        known, records = self.views.table, len(self.views.table)
        if records not in table.shape:
            return False
        own, theirs = (
            np.array([Coded.of(cells).codes for cells in _columns(one, most)], float)
            for one, most in ((_upright(table, [records]), 8), (known.given.iloc[:, ::-1], _WIDE))
        )
        own, theirs = ((one.T - one.mean(axis=1)) / one.std(axis=1).clip(1e-9) for one in (own, theirs))
        return bool(np.abs(own.T @ theirs).max() > _SURE * records**0.5)

    def _alignments(self, table: Any, view: View) -> Iterator[tuple[View, _Pairs | None]]:
        """Yield the ways to set a table's columns beside a view's. None stands for all, as they are."""
        if view.width < 2:
            return
        is_turned = table.shape[0] == view.width and not isinstance(table, pd.DataFrame)
        for stored in map(View, [table, table.T] if is_turned else [table] * bool(table.shape[0])):
            names = {fold(name): place for place, name in enumerate(view.names)}
            named = [(at, names[fold(name)]) for at, name in enumerate(stored.names) if fold(name) in names]
            is_alike = stored.width == view.width
            is_wide = view.is_sparse or stored.is_sparse or view.width > _WIDE
            if is_alike and is_wide and not (stored.has_texts or view.has_texts):
                yield stored, None
            elif len(named) > 1 or is_alike:
                pairs = named if len(named) > 1 else [(place, place) for place in range(view.width)]
                if len(agreeing := _agreeing(stored, view, pairs[:_WIDE])) > 1:
                    yield stored, agreeing
            is_small = len(stored) > 2 and stored.width * view.width <= _MOST_PAIRS
            if view is self.views.table and is_small and len(contained := _contained(stored, view)) > 1:
                yield stored, contained


def _share_found(cells: Any, column: Coded, within: float = _NEAR) -> float:
    spread = 0 if column.is_text or not len(column.values) else column.values.std()
    sample = comparable(cells[:_SAMPLE], as_text=column.is_text)
    present = sample[~pd.isna(sample)]
    return float(np.mean(column.find(present, within * spread) >= 0)) if len(present) else 0


def _agreeing(stored: View, view: View, pairs: _Pairs) -> _Pairs:
    """Keep the pairs whose values agree, if most do. An encoder may have given others in training."""
    kept, misses = [], 0
    for own, theirs in pairs:
        if _share_found(stored.cells(own), view.column(theirs)) >= 0.5:
            kept.append((own, theirs))
        elif (misses := misses + 1) > 0.75 * len(pairs):
            return []
    return kept


def _contained(stored: View, view: View) -> _Pairs:
    """Pair each varied column with the one that has all its values and the fewest besides."""
    pairs = []
    for own in range(stored.width):
        if len(Coded.of((cells := stored.cells(own))[:_SAMPLE]).values) > 2:
            holding = [at for at in range(view.width) if _share_found(cells, view.column(at), 0) >= 0.95]
            pairs += [(own, min(holding, key=lambda at: len(view.column(at).values)))] if holding else []
    return pairs


class _RowIndex:
    """A view's rows on some of its columns, each reduced to a point that only an equal row shares."""

    def __init__(self, view: View, columns: Sequence[int] | None) -> None:
        from scipy.spatial import cKDTree

        self._coded = None if columns is None else [view.column(place) for place in columns]
        self._directions = np.random.default_rng(0).normal(
            size=(len(columns or range(view.width)), _DIRECTIONS)
        )
        self._directions /= len(self._directions) ** 0.5
        points = self._points(view, columns)
        self._radius = _NEAR * (1 if self._coded else points.std())
        # Equal rows would slow the tree down, and are nobody's own.
        _, self._first, counts = np.unique(points[:, 0], return_index=True, return_counts=True)
        self._tree = cKDTree(points[self._first])
        self._is_own = counts == 1
        crowded = (
            self._tree.query(points[self._first[:: len(counts) // 5_000 + 1]], 2)[0][:, 1] <= self._radius
        )
        # How often a stranger's row equals a member's goes by how often members' rows equal each other.
        self._chance = max(1 - self._is_own.sum() / len(points), crowded.mean())
        self._chance += (3 * (self._chance * len(points)) ** 0.5 + 0.5) / len(points)

    def matches(self, stored: View, columns: Sequence[int] | None, *, is_example: bool = False) -> Ints:
        """Find the records among some rows, unless chance may account for so many.

        An example of a model's input is somebody's record, so there even one match is no chance.
        """
        from scipy.special import bdtrc

        points = np.unique(self._points(stored, columns), axis=0)
        distances, nearest = self._tree.query(points, distance_upper_bound=self._radius)
        found = np.unique(nearest[np.isfinite(distances)])
        by_chance = 0 if is_example else bdtrc(len(found) - 1, len(points), min(self._chance, 1))
        if not self._is_own[found].any() or by_chance > _BY_CHANCE:
            return np.zeros(0, int)
        return np.asarray(self._first[found])

    def _points(self, view: View, columns: Sequence[int] | None) -> Floats:
        if self._coded is None or columns is None:
            whole = view.table.astype(float) if view.is_sparse else np.asarray(view.table, float)
            whole = whole if view.is_sparse else np.nan_to_num(whole, posinf=0, neginf=0)
            return np.asarray(np.nan_to_num(whole @ self._directions))
        points = np.zeros((len(view), _DIRECTIONS))
        for place, coded, direction in zip(columns, self._coded, self._directions, strict=True):
            if coded.is_text:
                numbers = np.sin(1.0 + coded.find(view.cells(place))) * 100
            else:
                numbers = comparable(view.cells(place), as_text=False) - coded.values.mean()
                numbers = np.nan_to_num(numbers / (coded.values.std() or 1), nan=np.pi)
            points += numbers[:, None] * direction
        return points
