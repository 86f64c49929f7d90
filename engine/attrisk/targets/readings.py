"""The plausible readings of a model's inputs, and the search for some on which it does not fail."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from attrisk.data.column import Column
from attrisk.data.records import Records
from attrisk.errors import AttriskError, InputError
from attrisk.targets.adapter import Adapter, Feature
from attrisk.targets.answers import RawAnswers
from attrisk.targets.diagnostics import ModelError
from attrisk.targets.input_conversion import CellType, Reading, converter_for, spells_dates, spells_numbers
from attrisk.targets.target import frame_of, raw_answers_to
from attrisk.targets.vocabulary import FILLERS, as_number

_MOST_CODES = 1_000  # a column with more distinct numbers holds amounts

_MOST_COLUMNS = 100
_MOST_FAILURES = 6
_WHOLE_TABLE: tuple[list[CellType], ...] = ([], ["number"], ["date"], ["text"])


def first_reading(column: Column, feature: Feature, *, is_remote: bool) -> Reading:
    """Choose the reading to start from. A typed source's cells are given as they came."""
    originals = column.originals
    if column.kind == "text" and feature.takes == "any" and not is_remote:
        is_date = getattr(originals.dtype, "kind", "") == "M"
        if (originals.is_date and not (is_date and originals.is_typed)) or (
            is_date and not originals.is_typed
        ):
            return Reading("date")
    if not originals.is_typed:
        return Reading()
    if feature.takes == "text" and feature.categories is None:  # CatBoost makes 0 and 1 of booleans
        return Reading("number" if column.kind == "boolean" and not is_remote else "text", "written", "empty")
    return Reading("plain" if is_remote else "own", "written", "empty")


def is_open(feature: Feature) -> bool:
    """Tell whether the model leaves it open how an input was read."""
    return feature.categories is None and feature.takes in ("any", "text")


def other_types(column: Column) -> list[CellType]:
    """List the types, besides the plain one, that a column could have had in training."""
    if column.kind == "boolean":
        return ["text", "number"]
    if column.kind != "text":
        numbers = column.originals.numbers
        is_coded = column.kind == "integer" if numbers is None else len(numbers) <= _MOST_CODES
        return ["text", "float"] if is_coded else []
    if spells_numbers(column):
        return ["number"]
    if spells_dates(column):
        return ["date", "day-first date"]
    return ["mixed"] if any(as_number(text) is not None for text in column.values[:_MOST_CODES]) else []


def accepted_readings(
    adapter: Adapter, columns: Sequence[Column], features: Sequence[Feature], records: Records
) -> tuple[list[Reading], RawAnswers]:
    """Find the likeliest readings on which the model answers, and return its answers too.

    Several columns may each make it fail. So readings on which it fails in a new way are varied in their
    turn.
    """
    first = [
        first_reading(*pair, is_remote=adapter.is_remote) for pair in zip(columns, features, strict=True)
    ]
    starts, failures, tried = [first], dict[str, AttriskError](), set()
    for start in itertools.islice(starts, 1 if adapter.is_remote else _MOST_FAILURES):
        for readings in itertools.chain(
            [start], _variations(columns, features, start, is_remote=adapter.is_remote)
        ):
            try:
                frame = frame_of(tuple(map(converter_for, columns, features, readings)), records)
                if (
                    fed := hash(
                        repr([*frame.dtypes, *frame.select_dtypes(exclude="number").to_numpy(object).flat])
                    )
                ) not in tried:
                    tried.add(fed)
                    return readings, raw_answers_to(adapter, frame)
            except AttriskError as error:
                if failures and isinstance(error, ModelError) and str(error) not in failures:
                    starts.append(readings)
                failures.setdefault(str(error), error)
    failure, *later = failures.values()
    # A column that all but reads as dates may be the cause.
    faults = [str(error) for error in later if isinstance(error, InputError) and not adapter.is_remote]
    if any(
        other_types(one) and is_open(two) and not one.originals.is_typed
        for one, two in zip(columns, features, strict=True)
    ):
        faults.append(
            "data.as_text and data.dates name the columns that were text or timestamps in training."
        )
    raise InputError(f"{failure}\n{faults[0]}") if faults and isinstance(failure, ModelError) else failure


def _variations(
    columns: Sequence[Column], features: Sequence[Feature], start: Sequence[Reading], *, is_remote: bool
) -> Iterator[list[Reading]]:
    """Vary the type of one column at a time, and then the readings of the whole table."""
    types = {
        place: other_types(column)
        for place, (column, feature) in enumerate(zip(columns, features, strict=True))
        if is_open(feature) and not column.originals.is_date
    }

    def changed(kinds: Sequence[CellType], places: Iterable[int], **changes: Any) -> list[Reading]:
        readings = list(start)
        for place in places:
            kind = next((kind for kind in kinds if kind in types[place]), start[place].type)
            kind = "plain" if kind == "own" and "spelling" in changes else kind
            if columns[place].kind == "text" or kind == "text" or features[place].takes == "text":
                readings[place] = replace(
                    start[place], type="text" if changes and kind == "own" else kind, **changes
                )
            else:
                readings[place] = replace(start[place], type=kind)
        return readings

    if not is_remote:
        yield from (
            changed([kind], [place]) for place in list(types)[:_MOST_COLUMNS] for kind in types[place]
        )
    for kinds in _WHOLE_TABLE[:2] if is_remote else _WHOLE_TABLE:
        for spelling, missing in itertools.product(("tidy", "written"), ("table", "empty", "pandas")):
            yield changed(kinds, types, spelling=spelling, missing=missing)
    if not is_remote:
        yield from (changed([], types, filler=filler) for filler in FILLERS)
