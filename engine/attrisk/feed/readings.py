"""The ways in which a column may have been read for training, and the search for one that a model accepts."""

import datetime
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from attrisk.core.errors import AttriskError, InputError
from attrisk.data.column import MISSING, Column
from attrisk.data.records import Records
from attrisk.feed.converter import (
    FLOAT,
    OBJECT,
    InputConverter,
    array_of,
    as_given,
    imputed_marker,
    to_categories,
    written_cells,
)
from attrisk.feed.target import frame_of, raw_answers_to
from attrisk.models.adapter import Adapter, Feature
from attrisk.models.answers import RawAnswers
from attrisk.models.diagnostics import ModelError
from attrisk.models.vocabulary import FILLERS, MISSING_WORDS, NA_WORDS, as_number, is_blank

_DATE = re.compile(r"\s*(\d{1,4}([./ -])(\d{1,2}|[A-Za-z]{3,9})\2\d{1,4}|[A-Za-z]{3,9} \d\d?,? \d{4})")


CellType: TypeAlias = Literal["own", "plain", "text", "number", "float", "mixed", "date", "day-first date"]
"""`own` is as the source holds them, and `plain` by the column's kind. `mixed` makes numbers where it can."""
_MOST_CODES = 1_000  # a column with more distinct numbers holds amounts

_MOST_COLUMNS = 100
_MOST_FAILURES = 6


@dataclass(frozen=True)
class Reading:
    """One way in which a column's cells may have been read for training."""

    type: CellType = "plain"
    spelling: Literal["tidy", "trimmed", "written"] = "tidy"
    missing: Literal["table", "empty", "pandas", "words"] = "table"
    """Which cells are missing: as for the attacks, only empty ones, as in `read_csv`, or any word for it."""
    filler: str | None = None
    """The text that took a missing value's place."""


def converter_for(column: Column, feature: Feature, reading: Reading) -> InputConverter:
    """Build the converter from a column to one of the model's inputs."""
    if feature.categories is not None:
        return to_categories(column, feature, feature.categories, is_typed=reading.type == "own")
    if feature.takes == "category":
        raise InputError(
            f"It takes {column.name!r} as a category, but has not kept the training categories.\n"
            f"List them in their training order (pandas sorts them): `categories: {{{column.name}: [...]}}`."
        )
    was_numbers = getattr(column.originals.dtype, "kind", "O") in "iuf" and column.kind == "text"
    if was_numbers and _is_mostly_numbers(column) and not spells_numbers(column):
        return _as_numbers(column, feature)  # which names the cell that is none
    if reading.type == "own" and (own := as_given(column, feature)):
        return own
    if reading.type in ("date", "day-first date"):
        return _as_dates(column, feature, day_first=reading.type != "date")
    is_plain = reading.type in ("own", "plain") and feature.takes == "any" and column.kind != "text"
    if is_plain or feature.takes in ("number", "integer", "boolean"):
        return _as_numbers(column, feature)
    if column.is_coded:
        return _from_texts(column, feature, reading)
    if reading.type == "float" and feature.takes == "any":
        return InputConverter(column, feature, FLOAT)
    return _numbers_as_text(column, feature, reading)


def as_in_table(column: Column) -> InputConverter:
    """Build the converter that gives one of the user's functions a column as the table has it."""
    feature = Feature(column.name)
    return converter_for(column, feature, first_reading(column, feature, is_remote=False))


def needs_codes(column: Column, feature: Feature) -> bool:
    """Tell whether the model takes codes for this column, and has not kept which value each stands for."""
    is_encoded = (
        feature.takes in ("number", "integer") and column.kind == "text" and not _is_mostly_numbers(column)
    )
    return feature.categories is None and (is_encoded or feature.takes == "category")


def spells_numbers(column: Column) -> bool:
    """Tell whether a text column holds nothing but numbers and words for a missing value."""
    return column.kind == "text" and all(
        text in MISSING_WORDS or as_number(text) is not None for text in column.values
    )


def spells_dates(column: Column) -> bool:
    """Tell whether nearly all of a text column's values look like dates."""
    texts = [text for text in column.values[:: len(column.values) // 1_000 + 1] if text not in MISSING_WORDS]
    return column.kind == "text" and sum(bool(_DATE.match(text)) for text in texts) > 0.9 * len(texts)


def _is_mostly_numbers(column: Column) -> bool:
    words = sum(as_number(text) is None and text not in MISSING_WORDS for text in column.values)
    return 2 * words < len(column.values) or not words


def _as_numbers(column: Column, feature: Feature) -> InputConverter:
    kind = column.kind if feature.takes == "any" else feature.takes
    is_fixed = feature.takes != "any" or not (column.has_missing or feature.missing is not None)
    dtype = np.dtype({"integer": np.int64, "boolean": bool}.get(kind, float) if is_fixed else float)
    if not column.is_coded:
        return InputConverter(column, feature, dtype)
    texts = [*map(column.text, range(column.codes)), ""]
    numbers = [np.nan if text in MISSING_WORDS else as_number(text) for text in texts]
    if None in numbers and _is_mostly_numbers(column):
        row = min(
            row for row, number in zip(column.originals.first_rows, numbers, strict=True) if number is None
        )
        raise InputError(
            f"It takes numbers in {column.name!r}, but {column.record(row)} has something else there.\n"
            "Correct that cell, or say what it means with data.missing or data.replace."
        )
    if None in numbers:
        raise InputError(
            f"It takes numbers in {column.name!r}, but the table has text there: it was trained on encoded "
            "values.\nAudit a Pipeline that includes the encoder, give that as `preprocess`, or list the "
            f"values in the order of their codes: `categories: {{{column.name}: [...]}}`."
        )
    if kind == "boolean" and not is_fixed:
        truths = [number if is_blank(number) else bool(number) for number in numbers]
        return InputConverter(column, feature, OBJECT, array_of(truths, OBJECT))
    lookup = np.array([np.nan if number == feature.missing else number for number in numbers])
    blanked = tuple(MISSING_WORDS.intersection(column.values))
    is_as_given = column.kind == "boolean" and feature.missing is None
    return InputConverter(column, feature, dtype, lookup, blanked=blanked, is_as_given=is_as_given)


def _as_dates(column: Column, feature: Feature, *, day_first: bool) -> InputConverter:
    """Parse a column in the format of its first dates. Day and month change places if only that fits."""
    texts = [None if text in MISSING_WORDS else text for text in (*map(column.text, range(column.codes)), "")]
    example = next((text for text in texts[len(texts) // 2 :] + texts if text and _DATE.match(text)), "")
    formats = ["ISO8601"]
    if not re.match(r"\d{4}-", example):
        with warnings.catch_warnings(action="ignore"):  # that the day must come first
            guessed = pd.tseries.api.guess_datetime_format(example, dayfirst=day_first) or "ISO8601"
        other = re.sub("%[dm]", lambda part: "%m" if part[0] == "%d" else "%d", guessed)
        formats = sorted([guessed, other], key=lambda one: one.startswith("%d") != day_first)
    parsed = (pd.to_datetime(texts, errors="coerce", utc=True, format=one) for one in formats)
    moments = min(parsed, key=lambda one: one.isna().sum())
    rows = column.originals.first_rows
    if faulty := [rows[code] for code in np.flatnonzero(moments.isna()) if texts[code]]:
        raise InputError(
            f"In {column.name!r}, {column.record(min(faulty))} is no date, or one in another format. "
            "Write dates as 2024-01-31, or say what that cell means with data.missing."
        )
    zone = getattr(column.originals.dtype, "tz", None)
    if zone is None and re.search(r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$", example):
        offsets = {pd.Timestamp(text).utcoffset() for text in texts[:: len(texts) // 1_000 + 1] if text}
        zone = datetime.timezone(offsets.pop()) if len(offsets) == 1 else datetime.UTC
    moments = moments.tz_convert(zone)
    return InputConverter(column, feature, moments.dtype, moments.array)


def _blank_for(column: Column, feature: Feature, reading: Reading) -> Any:
    if feature.imputes:
        return imputed_marker(feature)
    return (
        reading.filler
        if reading.filler is not None
        else "nan"
        if feature.takes == "text"
        else column.originals.blank
    )


def _reads_as_missing(column: Column, cell: str | None, is_blank_in_table: bool, reading: Reading) -> bool:
    if cell is None or (cell == "" and not column.originals.is_typed):
        return True
    if reading.missing == "pandas":
        return (cell if reading.spelling == "written" else cell.strip()) in NA_WORDS
    is_word = reading.missing == "words" and cell.strip() in MISSING_WORDS
    return is_word or (is_blank_in_table and reading.missing != "empty")


def _from_texts(column: Column, feature: Feature, reading: Reading) -> InputConverter:
    """Convert a coded column by one reading of its cells."""
    cells: list[Any] = []
    blanked, codes = [], np.array([*range(column.codes), MISSING])
    for code, cell, is_present in zip(
        codes.tolist(), written_cells(column), column.present(codes), strict=True
    ):
        if _reads_as_missing(column, cell, not is_present, reading) or cell is None:
            blanked += [column.text(code)] if is_present else []
            cells.append(None)
            continue
        text = cell if reading.spelling == "written" else cell.strip()
        text = column.text(code) if reading.spelling == "tidy" and is_present else text
        number = as_number(text) if reading.type in ("number", "mixed") else None
        whole = (
            None
            if number is None or not number.is_integer()
            else int(text)
            if text.strip().isdecimal()
            else int(number)
        )
        cells.append(text if number is None else number if whole is None else whole)
    present, blank = [cell for cell in cells if cell is not None], _blank_for(column, feature, reading)
    dtype: Any = OBJECT
    if feature.takes == "text":
        cells = [cell if cell is None else str(cell) for cell in cells]
    elif reading.type == "number" and not any(isinstance(cell, str) for cell in present):
        is_whole = all(isinstance(cell, int) and abs(cell) < 2**63 for cell in present)
        dtype = np.dtype(np.int64) if is_whole and not (column.has_missing or blanked) else FLOAT
        blank = np.nan
    lookup = array_of([blank if cell is None else cell for cell in cells], OBJECT)
    return InputConverter(column, feature, dtype, lookup, blanked=tuple(blanked))


def _numbers_as_text(column: Column, feature: Feature, reading: Reading) -> InputConverter:
    originals, by_number = column.originals, {}
    if reading.type != "float" and reading.spelling != "tidy" and originals.numbers is not None:
        texts = (
            str(cell) if reading.spelling == "written" else str(cell).strip() for cell in originals.written
        )
        by_number = dict(zip(originals.numbers.tolist(), texts, strict=False))
    token = originals.written[MISSING] if originals.written else None
    blank = _blank_for(column, feature, reading) if _reads_as_missing(column, token, True, reading) else token
    return InputConverter(
        column, feature, OBJECT, by_number=by_number, blank=blank, has_point=reading.type == "float"
    )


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
