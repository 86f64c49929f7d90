"""Join a model to a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from attrisk import seeds
from attrisk.data.names import match
from attrisk.data.table import Column, Records, Table
from attrisk.errors import InputError, did_you_mean
from attrisk.targets.adapter import Feature
from attrisk.targets.bound import BoundTarget, frame_of, reply_to
from attrisk.targets.classes import match_classes, scores_of
from attrisk.targets.failures import about
from attrisk.targets.feeds import Spelling, feed_for
from attrisk.targets.model import Model
from attrisk.targets.sampling import draw, pool_of
from attrisk.targets.spellings import best_spelt, spellings_for
from attrisk.targets.vocabulary import as_number

_LOCAL_PROBE, _REMOTE_PROBE = 256, 32


def bind(model: Model, table: Table, label: str, inputs: Sequence[str] | None = None) -> BoundTarget:
    """`inputs` is what `Model.inputs_among` gave for the file's header; by default the table stands in."""
    header = tuple(table.columns)
    label = match(label, header) or label
    names = model.inputs_among(header, label) if inputs is None else [match(n, header) or n for n in inputs]
    with about(model.name):
        if not names:
            raise InputError("The table has no column beside the label.")
        columns = [table.columns[name] for name in names]
        features = _features(model, columns)
        adapter = model.adapter
        spellings = spellings_for(columns, features)
        is_pinned = model.digest is not None and not adapter.is_sealed
        is_declared = bool(adapter.has_scores) and adapter.classes is not None
        probe = (
            None if is_pinned and is_declared and len(spellings) == 1 else _probe(model, table, names, label)
        )

        def spelt(spelling: Spelling) -> BoundTarget:
            feeds = tuple(feed_for(*pair, spelling) for pair in zip(columns, features, strict=True))
            reply = None if is_declared or probe is None else reply_to(adapter, frame_of(feeds, probe))
            classes = match_classes(table, label, adapter.classes, model.spec.classes, reply)
            return BoundTarget(model, feeds, classes, label)

        spelling, target = best_spelt(spellings, spelt, table, probe)
        behaviour = None if is_pinned or probe is None else _behaviour(target, probe)
    settings = model.spec.model_dump(mode="json", include={"classes", "categories"})
    lists = {name: list(map(str, values)) for name, values in model.categories.items() if name in names}
    target.digest = seeds.digest(model.digest, behaviour, target.inputs, settings, lists, repr(spelling))
    target.warnings = model.warnings + _assumptions(target)
    return target


def _features(model: Model, columns: Sequence[Column]) -> list[Feature]:
    """What the model says about its inputs, completed from the spec and the training DataFrame."""
    names = [column.name for column in columns]
    features = list(model.adapter.features_for(columns) or map(Feature, names))
    for given, values in model.spec.categories.items():
        name = match(given, names)
        if name is None:
            raise InputError(
                f"`categories` names {given!r}, which it does not take.{did_you_mean(given, names)}"
            )
        place = names.index(name)
        if features[place].categories is None or features[place].takes == "text":
            features[place] = replace(
                features[place], categories=_typed(values, columns[place], features[place])
            )
    for place, (name, feature) in enumerate(zip(names, features, strict=True)):
        if name in model.categories and feature.categories is None and feature.takes in ("any", "category"):
            takes = feature.takes if model.adapter.is_remote else "category"
            features[place] = replace(feature, takes=takes, categories=model.categories[name])
    return features


def _typed(values: tuple[str, ...], column: Column, feature: Feature) -> tuple[object, ...]:
    """A spec holds every value as text, but a column of numbers was trained on as numbers."""
    numbers = [number for number in map(as_number, values) if number is not None]
    if column.kind == "text" or feature.takes == "text" or len(set(numbers)) < len(values):
        return values
    return tuple(map({"integer": int, "boolean": bool}.get(column.kind, float), numbers))


def _probe(model: Model, table: Table, names: Sequence[str], label: str) -> Records:
    """A few records to learn the model's ways from. They are complete if there are enough of those."""
    pool = pool_of(table, names, label)
    if len(pool) == 0:
        raise InputError(f"The training records have no value in the label {label!r}.")
    size = _REMOTE_PROBE if model.adapter.is_remote else _LOCAL_PROBE
    is_complete = np.logical_and.reduce([table.columns[name].present(pool[name]) for name in names])
    return draw(pool.take(is_complete) if 2 * is_complete.sum() >= min(size, len(pool)) else pool, size)


def _behaviour(target: BoundTarget, probe: Records) -> str:
    """Names a model by its answers, so that a resumed run notices new weights behind the same name."""
    first, second = (scores_of(target.ask(probe), len(target.classes)).round(6) for _ in range(2))
    return seeds.digest(first.tolist()) if np.array_equal(first, second) else "noisy"


def _assumptions(target: BoundTarget) -> tuple[str, ...]:
    model = target.model
    if model.adapter.features is None or model.input_names is not None or model.spec.inputs is not None:
        return ()
    return ("It does not name its inputs, so it is given the table's columns in the table's order.",)
