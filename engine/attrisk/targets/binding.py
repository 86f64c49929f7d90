"""Join a model to a table."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from attrisk import seeds
from attrisk.data.names import match
from attrisk.data.table import Column, Records, Table
from attrisk.errors import InputError, did_you_mean
from attrisk.targets.adapter import Feature
from attrisk.targets.bound import BoundTarget, frame_of, reply_to
from attrisk.targets.classes import match_classes
from attrisk.targets.failures import about
from attrisk.targets.feeds import Spelling, feed_for
from attrisk.targets.model import Model
from attrisk.targets.sampling import draw, pool_of
from attrisk.targets.spellings import best_spelt, spellings_for
from attrisk.targets.vocabulary import as_number

_PROBE = 256
_LOCAL_WITNESSES, _REMOTE_WITNESSES = 10_000, 32
"""How many records' answers name a model that nothing else does."""


def bind(model: Model, table: Table, label: str, inputs: Sequence[str] | None = None) -> BoundTarget:
    """`inputs` is what `Model.inputs_among` gave for the file's header; by default the table stands in."""
    header, adapter = tuple(table.columns), model.adapter
    label = match(label, header) or label
    inputs = model.inputs_among(header, label) if inputs is None else inputs
    with about(model.name):
        if not inputs:
            raise InputError("The table has no column beside the label.")
        columns = [table.columns[match(name, header) or name] for name in inputs]
        features = adapter.features_for(columns) or [Feature(name) for name in model.spec.inputs or inputs]
        features = _completed(features, columns, model)
        spellings = spellings_for(columns, features)
        is_pinned = model.digest is not None and not adapter.is_sealed
        is_declared = bool(adapter.has_scores) and adapter.classes is not None
        needs_probe = not is_pinned or not is_declared or len(spellings) > 1
        size = _REMOTE_WITNESSES if adapter.is_remote else _LOCAL_WITNESSES
        witnesses = _complete_records(table, columns, label, size) if needs_probe else None
        probe = witnesses and witnesses.take(slice(_PROBE))

        def spelt(spelling: Spelling) -> BoundTarget:
            feeds = tuple(feed_for(*pair, spelling) for pair in zip(columns, features, strict=True))
            reply = None if is_declared or probe is None else reply_to(adapter, frame_of(feeds, probe))
            classes = match_classes(table, label, adapter.classes, model.spec.classes, reply)
            return BoundTarget(model, feeds, classes, label)

        spelling, target = best_spelt(spellings, spelt, table, probe)
        behaviour = None if is_pinned or witnesses is None else _behaviour(target, witnesses)
    lists = [list(map(str, feature.categories or ())) for feature in features]
    target.digest = seeds.digest(model.digest, behaviour, list(inputs), target.classes, lists, repr(spelling))
    return target


def _completed(features: Sequence[Feature], columns: Sequence[Column], model: Model) -> list[Feature]:
    """What the model does not say about its inputs may be in the spec, or in the training DataFrame."""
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
    """A spec holds every value as text, but a column of numbers was trained on as numbers."""
    numbers = [number for number in map(as_number, values) if number is not None]
    if column.kind == "text" or feature.takes == "text" or len(set(numbers)) < len(values):
        return values
    return tuple(map({"integer": int, "boolean": bool}.get(column.kind, float), numbers))


def _complete_records(table: Table, columns: Sequence[Column], label: str, size: int) -> Records:
    """Records to learn the model's ways from. They have no missing value, if there are enough of those."""
    pool = pool_of(table, [column.name for column in columns], label)
    if len(pool) == 0:
        raise InputError(f"The training records have no value in the label {label!r}.")
    is_complete = np.logical_and.reduce([column.present(pool[column.name]) for column in columns])
    return draw(pool.take(is_complete) if 2 * is_complete.sum() >= min(_PROBE, len(pool)) else pool, size)


def _behaviour(target: BoundTarget, records: Records) -> str:
    """Names a model by its answers, so that a resumed run notices new weights behind the same name."""

    def answer(asked: Records) -> str:
        scores = target.ask(asked).scores(len(target.classes))
        return hashlib.sha256(scores.round(6).tobytes()).hexdigest()

    probe = records.take(slice(_PROBE))
    if (first := answer(probe)) != answer(probe):
        return "noisy"
    return first if len(records) == len(probe) else answer(records)
