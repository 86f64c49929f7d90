"""Convert a column for a model that lists its categories: each cell to the category that it spells."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk.data.column import MISSING, Column
from attrisk.targets.adapter import Feature
from attrisk.targets.converter import (
    OBJECT,
    InputConverter,
    array_of,
    as_given,
    imputed_marker,
    own_cells_of,
    written_cells,
)
from attrisk.targets.vocabulary import FILLERS, MISSING_WORDS, Vocabulary, as_number, identity_of, is_blank


def to_categories(
    column: Column, feature: Feature, categories: tuple[Any, ...], *, is_typed: bool
) -> InputConverter:
    """Convert cells to categories. A typed source's cells stay as given if they are those very categories."""
    own_cells = (
        as_given(column, replace(feature, categories=None)) if is_typed and feature.takes == "any" else None
    )
    listed = (
        _for_codes(column, feature, categories)
        if column.is_coded
        else _for_numbers(column, feature, categories)
    )
    if own_cells is None:
        return replace(listed, is_as_given=is_typed and listed.dtype == column.originals.dtype)
    blank = [column.blank] * column.has_missing
    numbers = [] if column.is_coded else list(listed.by_number or ())
    values = np.array([*range(column.codes), *numbers, *blank], np.int32 if column.is_coded else np.float64)
    try:
        given, converted = (
            [*map(identity_of, pd.Series(one(values)).astype(object))] for one in (own_cells, listed)
        )
    except (TypeError, ValueError):  # the source's type cannot hold the categories
        return listed
    is_known = ~listed.is_unseen(values)
    if any(ours != theirs for ours, theirs, known in zip(given, converted, is_known, strict=True) if known):
        return listed
    if isinstance(own_cells.dtype, pd.StringDtype):  # an encoder turns it into objects first, for every query
        return replace(listed, is_as_given=True)
    return replace(own_cells, feature=feature, unseen=listed.unseen)


def _for_numbers(column: Column, feature: Feature, categories: tuple[Any, ...]) -> InputConverter:
    dtype, own, blank = _own_values(feature, categories)
    numbers = [as_number(value) for value in categories]
    by_number = {number: own[place] for place, number in enumerate(numbers) if number is not None}
    low, high = column.ends
    present = column.originals.numbers
    spare = [
        place
        for place, number in enumerate(numbers)
        if number is None or (not low <= number <= high if present is None else number not in present)
    ]
    token = column.originals.written[MISSING] if column.originals.written else None
    place = _blank_place(column, feature, categories, spare, token)
    unseen = np.array([place is None and not _takes_any_blank(feature)])
    return InputConverter(
        column, feature, dtype, None, by_number, blank if place is None else own[place], unseen
    )


def _for_codes(column: Column, feature: Feature, categories: tuple[Any, ...]) -> InputConverter:
    vocabulary, written = Vocabulary(categories), written_cells(column)
    is_present = column.present(np.array([*range(column.codes), MISSING])).tolist()
    places = [
        vocabulary.find(cell) if present else None for cell, present in zip(written, is_present, strict=True)
    ]
    if column.originals.is_typed:  # its very objects come first
        exact = {identity_of(value): place for place, value in enumerate(categories)}
        own_cells = own_cells_of(column)
        places = [exact.get(identity_of(cell), place) for cell, place in zip(own_cells, places, strict=True)]
    spare = sorted(set(range(len(categories))).difference(places))
    dtype, own, blank = _own_values(feature, categories)
    values, unseen, blanked = [], [], []
    for code, (cell, place, present) in enumerate(zip(written, places, is_present, strict=True)):
        is_blank_here = place is None and (not present or column.text(code) in MISSING_WORDS)
        found = (
            _blank_place(column, feature, categories, spare, None if present else cell)
            if is_blank_here
            else place
        )
        blanked += [column.text(code)] if is_blank_here and present else []
        unseen.append(found is None and not (is_blank_here and _takes_any_blank(feature)))
        is_kept = found is None and unseen[-1] and present and dtype == OBJECT
        values.append(own[found] if found is not None else column.text(code) if is_kept else blank)
    lookup = array_of(values, dtype)
    return InputConverter(column, feature, dtype, lookup, unseen=np.array(unseen), blanked=tuple(blanked))


def _own_values(feature: Feature, categories: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    """Choose the type to feed, what stands for each category in it, and what stands for none."""
    if feature.takes == "category":
        return pd.CategoricalDtype(list(categories), feature.is_ordered), range(len(categories)), -1
    if feature.takes in ("number", "integer"):
        return np.dtype(np.int64 if feature.takes == "integer" else float), range(len(categories)), np.nan
    blank = imputed_marker(feature) if feature.imputes else "nan" if feature.takes == "text" else np.nan
    types = {type(value) for value in categories}
    if types - {type(pd.NaT)} == {pd.Timestamp}:
        return pd.Index(categories).dtype, categories, pd.NaT
    is_exact = len(types) == 1 and types < {int, float, bool} and not any(abs(c) > 2**53 for c in categories)
    return np.dtype(types.pop() if is_exact else object), categories, blank


def _takes_any_blank(feature: Feature) -> bool:
    return bool(feature.imputes) or feature.takes not in ("any", "text")


def _blank_place(
    column: Column, feature: Feature, categories: tuple[Any, ...], spare: Sequence[int], token: str | None
) -> int | None:
    """Find the category that meant missing in training: the file's own token, NaN, or a filler.

    `spare` are the places of the categories that no value of the table spells.
    """
    texts = {str(categories[place]).strip(): place for place in spare if not is_blank(categories[place])}
    blanks = [place for place, value in enumerate(categories) if is_blank(value)]
    for place in (texts.get(token.strip()) if token else None, *blanks[::-1], texts.get("?")):
        if place is not None:
            return place
    if feature.imputes:
        return None
    # An encoder that was trained on these records has seen their blanks as something.
    is_lone = len(texts) == 1 and feature.takes == "any" and column.has_training_blanks
    return next((texts[word] for word in (*FILLERS, *(texts if is_lone else ())) if word in texts), None)
