"""Name the people whose rare texts or numbers a file lists."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from attrisk.analyses.model_file.names import Names, Source
from attrisk.contents.reading import Contents, Place
from attrisk.contents.views import Coded, View, as_compared, comparable
from attrisk.core import limits
from attrisk.core.arrays import Floats, Ints, distinct

_WIDE = 2_000  # columns
_WORD = re.compile(r"[^\W_]{3,}")


def name_by_values(names: Names, contents: Contents, *, is_copy: bool) -> None:
    held = _texts_by_part(contents)
    _by_texts(names, held)
    _by_indicators(names, held, is_copy=is_copy)
    for place, table in contents.tables:
        _by_numbers(names, place, table)


def _texts_by_part(contents: Contents) -> dict[str, set[str]]:
    """Gather a file's texts: whole, as the ends of names, and word by word."""
    held: dict[str, set[str]] = defaultdict(set)
    for place, text in (*contents.texts, *_texts_in(contents.tables)):
        folded = text.strip().casefold()
        ends = (
            folded[mark.end() :].removesuffix("]") for mark in re.finditer(r"[_=]|\[t\.|\[", folded[:200])
        )
        held[place.part].update([folded], ends, _WORD.findall(folded))
    return held


def _by_indicators(names: Names, held: Mapping[str, set[str]], *, is_copy: bool) -> None:
    """Name those who alone have a 1 in an input whose name is in the file, as after `get_dummies`.

    A copy is given all the model's columns, but would have had only those of its own members.
    """
    inputs, parts = names.views.inputs, {text: part for part, own in held.items() for text in own}
    for place, name in enumerate(map(as_compared, inputs.names)):
        if (part := parts.get(name) or parts.get(name.replace(" ", "_"))) and _is_numeric(
            cells := inputs.cells(place)
        ):
            numbers = comparable(cells)
            records = np.flatnonzero(numbers > 0)
            holders = len(distinct(names.people[records]))
            is_listed = not is_copy or names.is_member[records].any()
            if 0 < holders < limits.SMALLEST_GROUP and (numbers[records] == 1).all() and is_listed:
                names.add(Source("values", part, None), records, np.full(len(records), 1 / holders))


def _by_texts(names: Names, held: Mapping[str, set[str]]) -> None:
    views = [names.views.table, *names.views.around_encoders()]
    for view, column in ((one, at) for one in views for at in range(min(one.width, _WIDE))):
        if _is_numeric(view.cells(column)) or not (names.holders(view, column) < limits.SMALLEST_GROUP).any():
            continue
        values = view.column(column).values
        texts = values if values.dtype == object else [f"{one:.15g}" for one in values]
        words = pd.Series([_WORD.findall(one) for one in texts], dtype=object).explode().dropna()
        holders = names.holders(view, column)
        sharing = pd.Series(holders[words.index], words.index).groupby(words.to_numpy()).transform("sum")
        for part, own in held.items():
            chances = pd.Index(texts).isin(own).astype(float)
            is_held = words.isin(own).to_numpy() & (sharing < limits.SMALLEST_GROUP).to_numpy()
            places = words.index[is_held].to_numpy(int)
            np.maximum.at(chances, places, holders[places] / sharing[is_held].to_numpy())
            names.add_values("values", part, view, column, chances)


def _by_numbers(names: Names, place: Place, table: Any) -> None:
    """Find the lists of one column's values, and those with a value of each column, as extremes are."""
    if sparse.issparse(table) or (stored := View(table)).width > _WIDE:
        return
    views = [one for one in names.views.near(place) if not one.is_sparse and one.width <= _WIDE]
    for view in (one for one in views if table.shape[-1] == one.width > 1):
        rows = stored if table.ndim == 2 else View(table[None])
        found = [view.column(at).find(rows.cells(at)) for at in range(view.width)]
        for at, codes in enumerate(found if np.mean(np.array(found) >= 0) > 0.5 else ()):
            _add_found(names, place, view, at, codes)
    for own in range(stored.width if len(stored) > 2 else 0):
        numbers = np.unique(comparable(stored.cells(own), as_text=False))
        numbers = numbers[~np.isnan(numbers)]
        if len(numbers) < 3 or (numbers[0] in (-1, 0, 1) and (np.diff(numbers) == 1).all()):  # places
            continue
        for view in dict.fromkeys([names.views.table, views[0]]):
            coded = (at for at in range(view.width) if not view.column(at).is_text)
            for at in (at for at in coded if _holds_most(view.column(at), numbers)):
                _add_found(names, place, view, at, view.column(at).find(numbers))


def _add_found(names: Names, place: Place, view: View, column: int, codes: Ints) -> None:
    chances = np.bincount(codes[codes >= 0], minlength=len(view.column(column).values)) > 0
    names.add_values("values", place.part, view, column, chances.astype(float))


def _is_numeric(cells: Any) -> bool:
    return cells.dtype.kind in "biuf"


def _texts_in(tables: Sequence[tuple[Place, Any]]) -> Iterator[tuple[Place, str]]:
    for place, view in ((place, View(table)) for place, table in tables if not sparse.issparse(table)):
        for cells in (
            view.cells(at) for at in range(view.width if view.names or not _is_numeric(view.table) else 0)
        ):
            texts = () if _is_numeric(cells) else comparable(cells, as_text=True)
            yield from ((place, one) for one in set(texts) if one)


def _holds_most(column: Coded, numbers: Floats) -> bool:
    return bool(np.mean(column.find(numbers[:: len(numbers) // 50 + 1]) >= 0) > 0.5)
