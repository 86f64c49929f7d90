"""Bind a loaded model to a table: match its inputs and classes, and find the spelling that it learnt."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk import seeds
from attrisk.data.names import match
from attrisk.data.sampling import labelled_records, records_with_blanks, shuffled_sample
from attrisk.data.table import Column, Records, Table
from attrisk.errors import AttriskError, InputError, did_you_mean
from attrisk.targets.adapter import Feature
from attrisk.targets.classes import match_classes
from attrisk.targets.diagnostics import naming_model
from attrisk.targets.input_conversion import (
    FILLERS,
    NA_WORDS,
    Spelling,
    as_number,
    converter_for,
    spells_numbers,
)
from attrisk.targets.loading import LoadedModel
from attrisk.targets.target import Target, frame_of, raw_answers_to

_FIRST_PROBE = 256
_LOCAL_PROBE_RECORDS, _REMOTE_PROBE_RECORDS = 10_000, 32
"""How many records' answers name a model that nothing else does."""


def bind(model: LoadedModel, table: Table, label: str, inputs: Sequence[str] | None = None) -> Target:
    """Bind a loaded model to a staged table.

    `inputs` is what `LoadedModel.inputs_among` gave for the file's header. By default the table's own columns
    stand in for the header.
    """
    header, adapter = tuple(table.columns), model.adapter
    label = match(label, header) or label
    inputs = model.inputs_among(header, label) if inputs is None else inputs
    with naming_model(model.name):
        if not inputs:
            raise InputError("The table has no column beside the label.")
        columns = [table.columns[match(name, header) or name] for name in inputs]
        features = adapter.features_for(columns) or [Feature(name) for name in model.spec.inputs or inputs]
        features = _completed(features, columns, model)
        spellings = spellings_for(columns, features)
        is_pinned = model.digest is not None and not adapter.is_sealed
        is_declared = bool(adapter.has_scores) and adapter.classes is not None
        needs_probe = not is_pinned or not is_declared or len(spellings) > 1
        size = _REMOTE_PROBE_RECORDS if adapter.is_remote else _LOCAL_PROBE_RECORDS
        probe_records = _complete_records(table, columns, label, size) if needs_probe else None
        first_probe = probe_records and probe_records.take(slice(_FIRST_PROBE))

        def spelt(spelling: Spelling) -> Target:
            converters = tuple(converter_for(*pair, spelling) for pair in zip(columns, features, strict=True))
            raw = None
            if not is_declared and first_probe is not None:
                raw = raw_answers_to(adapter, frame_of(converters, first_probe))
            classes = match_classes(table, label, adapter.classes, model.spec.classes, raw)
            return Target(model, converters, classes, label)

        spelling, target = best_spelt(spellings, spelt, table, first_probe)
        behaviour = None if is_pinned or probe_records is None else _digest_of_answers(target, probe_records)
    lists = [list(map(str, feature.categories or ())) for feature in features]
    target.digest = seeds.digest(model.digest, behaviour, list(inputs), target.classes, lists, repr(spelling))
    return target


def _completed(features: Sequence[Feature], columns: Sequence[Column], model: LoadedModel) -> list[Feature]:
    """Add what the spec or the training DataFrame says about the inputs to what the model says."""
    names = [column.name for column in columns]
    listed = {}
    for given, values in model.spec.categories.items():
        if (name := match(given, names)) is None:
            raise InputError(
                f"`categories` names {given!r}, which it does not take.{did_you_mean(given, names)}"
            )
        listed[name] = values
    completed = []
    for feature, column in zip(features, columns, strict=True):
        dtype = model.dtypes.get(match(column.name, list(model.dtypes)) or "")
        is_open = feature.categories is None and not model.adapter.is_remote
        changes: dict[str, Any] = {}
        if column.name in listed and (feature.categories is None or feature.takes == "text"):
            changes = {"categories": _typed(listed[column.name], column, feature)}
        elif is_open and feature.takes in ("any", "category") and isinstance(dtype, pd.CategoricalDtype):
            changes = {
                "takes": "category",
                "categories": tuple(dtype.categories),
                "is_ordered": dtype.ordered,
            }
        elif is_open and feature.takes == "any" and getattr(dtype, "kind", "") == "M":
            changes = {"takes": "date", "zone": getattr(dtype, "tz", None)}
        completed.append(replace(feature, **changes))
    return completed


def _typed(values: tuple[str, ...], column: Column, feature: Feature) -> tuple[object, ...]:
    """Give the spec's categories their column's type. A spec holds every value as text."""
    numbers = [number for number in map(as_number, values) if number is not None]
    if column.kind == "text" or feature.takes == "text" or len(set(numbers)) < len(values):
        return values
    return tuple(map({"integer": int, "boolean": bool}.get(column.kind, float), numbers))


def _complete_records(table: Table, columns: Sequence[Column], label: str, size: int) -> Records:
    """Draw the probe records, with no missing value if there are enough of those."""
    pool = labelled_records(table, [column.name for column in columns], label)
    if len(pool) == 0:
        raise InputError(f"The training records have no value in the label {label!r}.")
    is_complete = np.logical_and.reduce([column.present(pool[column.name]) for column in columns])
    return shuffled_sample(
        pool.take(is_complete) if 2 * is_complete.sum() >= min(_FIRST_PROBE, len(pool)) else pool, size
    )


def _digest_of_answers(target: Target, records: Records) -> str:
    """Hash a model's answers, so that a resumed run notices new weights behind the same name."""

    def answer(asked: Records) -> str:
        scores = target.query(asked).scores(len(target.classes))
        return hashlib.sha256(scores.round(6).tobytes()).hexdigest()

    first_probe = records.take(slice(_FIRST_PROBE))
    if (first := answer(first_probe)) != answer(first_probe):
        return "noisy"
    return first if len(records) == len(first_probe) else answer(records)


def spellings_for(columns: Sequence[Column], features: Sequence[Feature]) -> list[Spelling]:
    """List the spellings that feed these columns differently, plainest first. Most tables have one."""
    unlisted = [pair for pair in zip(columns, features, strict=True) if _is_unlisted_text(*pair)]
    paddings, readings = [False], [False]
    blanks: list[str | None] = [None]
    if any(column.written for column, _ in unlisted):
        paddings.append(True)
    if any(column.missing_written for column, _ in unlisted):
        blanks.append("?")
    if any(column.has_missing and feature.takes == "text" for column, feature in unlisted):
        blanks.extend(FILLERS[1:])
    if any(not NA_WORDS.isdisjoint(column.values) or spells_numbers(column) for column, _ in unlisted):
        readings.append(True)
    return list(itertools.starmap(Spelling, itertools.product(paddings, blanks, readings)))


def _is_unlisted_text(column: Column, feature: Feature) -> bool:
    is_text = feature.takes == "text" or (feature.takes == "any" and column.kind == "text")
    return is_text and feature.categories is None


def best_spelt(
    spellings: Sequence[Spelling],
    spelt: Callable[[Spelling], Target],
    table: Table,
    first_probe: Records | None,
) -> tuple[Spelling, Target]:
    """Try each spelling, and keep the one with which the model predicts best.

    A model fits its training records best when they are spelt as they were in training.
    """
    if len(spellings) == 1 or first_probe is None:
        return spellings[0], spelt(spellings[0])
    targets, failures = {}, []
    for spelling in spellings:
        try:
            targets[spelling] = spelt(spelling)
        except AttriskError as error:
            failures.append(error)
    if not targets:
        raise failures[0]
    first = next(iter(targets.values()))
    blanks = records_with_blanks(
        table, first.inputs, list(first_probe.columns), first.label, len(first_probe) // 2
    )
    # A model may fail on blanks however they are spelt. Whether the audit needs them is for preflight to say.
    for records in (Records.concat([first_probe, blanks]), first_probe):
        losses = {spelling: _loss(target, records) for spelling, target in targets.items()}
        best = min(losses, key=losses.__getitem__)
        if np.isfinite(losses[best]):
            break
    return best, targets[best]


def _loss(target: Target, records: Records) -> float:
    """Compute the Brier score, or infinity if the model rejects the records."""
    try:
        scores = target.query(records).scores(len(target.classes))
    except AttriskError:
        return np.inf
    truth = np.eye(len(target.classes))[target.true_labels(records)]
    return round(float(np.square(scores - truth).sum()), 6)
