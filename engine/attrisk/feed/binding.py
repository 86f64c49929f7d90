"""Bind a loaded model to a table: match its inputs and its task, and find the readings that it learnt."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from attrisk.core import seeds
from attrisk.core.errors import AttriskError, InputError, did_you_mean, listing
from attrisk.data.column import Column, match
from attrisk.data.records import Records
from attrisk.data.sampling import labelled_records, records_with_blanks, shuffled_sample
from attrisk.data.staging import Roles
from attrisk.data.table import Table
from attrisk.feed.converter import FLOAT, InputConverter
from attrisk.feed.input_checks import naming_value_labels
from attrisk.feed.reading_choice import ReadingTrials, check_filler, needs_filler, with_zeros_as_missing
from attrisk.feed.readings import (
    Reading,
    accepted_readings,
    converter_for,
    first_reading,
    is_open,
    spells_numbers,
)
from attrisk.feed.rivals import Probe, Rival, with_text
from attrisk.feed.target import NOISY, OFFSET, SavedAnswers, Target, frame_of, raw_answers_to
from attrisk.models.adapter import Adapter, Feature
from attrisk.models.answers import Answers, RawAnswers
from attrisk.models.diagnostics import Diagnostics, RereadError, naming_model
from attrisk.models.loading import LoadedModel
from attrisk.models.task import match_task
from attrisk.models.vocabulary import as_number
from attrisk.spec.sections import ReadOptions

_FIRST_PROBE = 256
_LOCAL_PROBE_RECORDS, _REMOTE_PROBE_RECORDS = 10_000, 32
"""How many records' answers name a model that runs code of which we know no version."""


def bind(
    model: LoadedModel,
    table: Table,
    label: str,
    inputs: Sequence[str] | None = None,
    options: ReadOptions | None = None,
) -> Target:
    """Bind a loaded model to a staged table, which was read with these `options`.

    `inputs` is what `LoadedModel.inputs_among` gave for the file's header. By default the table's own columns
    stand in for the header.
    """
    header, adapter = tuple(table.columns), model.adapter
    label = match(label, header) or label
    inputs = model.inputs_among(header, label) if inputs is None else inputs
    with naming_model(model.name), naming_value_labels(table, inputs):
        if not inputs:
            raise InputError("The table has no column beside the label.")
        columns = [table.columns[match(name, header) or name] for name in inputs]
        features = adapter.features_for(columns) or [Feature(name) for name in model.spec.inputs or inputs]
        features = _completed(features, columns, model)
        saved = model.spec.saved_answers and SavedAnswers(
            [table.columns[match(name, header) or name] for name in model.spec.saved_answers]
        )
        weight, offset = (_finite_column(model, table, key) for key in ("weight", "offset"))
        if adapter.has_offset and offset is None:
            raise InputError(
                "It was fitted with an offset or an exposure. Name that column as its `offset`; for an "
                "exposure, a column of its logarithm."
            )
        names = [*(column.name for column in (*columns, offset) if column), *(saved.names if saved else ())]
        pool = labelled_records(table, names, label)
        if len(pool) == 0:
            raise InputError(f"The training records have no value in the label {label!r}.")
        probe = _complete_records(
            pool, columns, _REMOTE_PROBE_RECORDS if adapter.is_remote else _LOCAL_PROBE_RECORDS
        )
        readings, raw = _starting_readings(
            adapter, table, columns, features, probe.take(slice(_FIRST_PROBE)), label
        )
        diagnostics = Diagnostics(model.spec.waive)
        task = match_task(model, table, label, pool[label], probe[label][:_FIRST_PROBE], raw, diagnostics)
        if offset and task.width > 2:
            raise InputError("One `offset` cannot serve several classes. Give a function and a `trainer`.")
        target = Target(
            model,
            tuple(map(converter_for, columns, features, readings)),
            task,
            label,
            saved or None,
            diagnostics,
            weight=weight.name if weight else None,
            offset=InputConverter(offset, Feature(OFFSET, "number"), FLOAT) if offset else None,
        )
        target = _best_fed(Probe(target, pool), readings, options or ReadOptions())
        is_pinned = model.digest is not None and not adapter.is_sealed
        is_known = not model.runs_other_code and is_pinned
        answers = _digest_of_answers(target, probe.take(slice(_FIRST_PROBE)) if is_known else probe)
        target.behaviour = answers
        if not (is_known or adapter.is_remote or answers == NOISY):
            target.behaviour += _digest_of_odd_answers(Probe(target, pool))
    lists = [list(map(str, feature.categories or ())) for feature in features]
    target.digest = seeds.digest(
        model.digest,
        None if is_pinned else answers,
        list(inputs),
        target.task.names,
        lists,
        model.spec.trees,
        *([offset.name] if offset else ()),
    )
    return target


def bind_as_trained(
    model: LoadedModel, table: Table, original: Target, converters: Sequence[InputConverter]
) -> Target:
    """Bind a model that was fitted in the `original`'s place, on the frames of these converters."""
    inputs, label = [converter.column.name for converter in converters], original.label
    pool, diagnostics = labelled_records(table, original.inputs, label), Diagnostics(model.spec.waive)
    probe = shuffled_sample(pool, _FIRST_PROBE)
    with naming_model(model.name):
        raw = raw_answers_to(model.adapter, frame_of(converters, probe))
        task = match_task(model, table, label, pool[label], probe[label], raw, diagnostics)
        target = replace(
            original,
            model=model,
            converters=tuple(converters),
            task=task,
            saved=None,
            diagnostics=diagnostics,
        )
        target.behaviour = _hashed(target, task.answers(raw, len(probe)))
    target.digest = seeds.digest(model.digest, inputs, task.names)
    return target


def _finite_column(model: LoadedModel, table: Table, key: Literal["weight", "offset"]) -> Column | None:
    """Find a model's weights or offsets, and refuse a column that cannot have been those.

    Only the training split needs weights.
    """
    if (name := getattr(model.spec, key)) is None:
        return None
    column = table.columns[match(name, table.columns) or name]
    is_weight = key == "weight"
    has_blanks = column.has_training_blanks if is_weight else column.has_missing
    if column.is_coded or has_blanks or column.first_infinite is not None:
        raise InputError(f"`{key}` names {name!r}, which must hold a finite number for every record.")
    if is_weight and (column.ends[0] < 0 or column.ends[1] == 0):
        raise InputError(f"`weight` names {name!r}, whose numbers must be 0 or more, and not all 0.")
    return column


def _starting_readings(
    adapter: Adapter,
    table: Table,
    columns: Sequence[Column],
    features: Sequence[Feature],
    probe: Records,
    label: str,
) -> tuple[list[Reading], RawAnswers | None]:
    """Find readings on which the model answers, and its answers if only those can tell its task."""
    is_declared = bool(adapter.has_scores) and adapter.classes is not None
    opened = [column for column, feature in zip(columns, features, strict=True) if is_open(feature)]
    if is_declared and not opened:
        return [
            first_reading(*pair, is_remote=adapter.is_remote) for pair in zip(columns, features, strict=True)
        ], None
    blanks = records_with_blanks(
        table, [one.name for one in opened if one.is_coded], list(probe.columns), label, 4
    )
    try:
        readings, raw = accepted_readings(adapter, columns, features, Records.concat([probe, blanks]))
    except AttriskError:
        # It may fail on blanks however they are read. Whether the audit needs them is for preflight to say.
        if not len(blanks):
            raise
        readings, raw = accepted_readings(adapter, columns, features, probe)
    return readings, None if is_declared else raw


def _best_fed(start: Probe, readings: list[Reading], options: ReadOptions) -> Target:
    """Try what the model leaves open about its inputs, and feed it in the way that wins."""
    model, trials = start.target.model, ReadingTrials(start, readings, options)
    trials.run()
    best, diagnostics = trials.best, start.target.diagnostics
    _check_numbers_stay_apart(best)
    for converter, reading in zip(best.target.converters, trials.readings, strict=True):
        if needs_filler(converter, reading):
            check_filler(best, converter, diagnostics)
    if model.adapter.may_be_sparse and model.spec.missing is None:
        best = with_zeros_as_missing(best, trials.readings, diagnostics)
    return best.target


def _completed(features: Sequence[Feature], columns: Sequence[Column], model: LoadedModel) -> list[Feature]:
    """Add what the spec or the table's own types say about the inputs to what the model says."""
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
        dtype = column.originals.dtype
        # A typed source's category column reaches a model that takes anything as it is.
        lacks_list = feature.takes == "category" or (feature.takes == "any" and not column.originals.is_typed)
        is_unlisted = feature.categories is None and lacks_list and not model.adapter.is_remote
        changes: dict[str, Any] = {}
        if column.name in listed and (feature.categories is None or feature.takes == "text"):
            changes = {"categories": _typed(listed[column.name], column, feature)}
        elif is_unlisted and isinstance(dtype, pd.CategoricalDtype):
            changes = {
                "takes": "category",
                "categories": tuple(dtype.categories),
                "is_ordered": dtype.ordered,
            }
        completed.append(replace(feature, missing=model.spec.missing, **changes))
    return completed


def _typed(values: tuple[str, ...], column: Column, feature: Feature) -> tuple[object, ...]:
    """Give the spec's categories their column's type. A spec holds every value as text."""
    numbers = [number for number in map(as_number, values) if number is not None]
    is_text = column.kind == "text" and (not spells_numbers(column) or set(column.values) <= set(values))
    if is_text or feature.takes == "text" or len(set(numbers)) < len(values):
        return values
    if column.kind == "text":  # such as 01 in the file for the model's 1
        return tuple(int(number) if number.is_integer() else number for number in numbers)
    return tuple(map({"integer": int, "boolean": bool}.get(column.kind, float), numbers))


def _complete_records(pool: Records, columns: Sequence[Column], size: int) -> Records:
    """Draw the probe records, with no missing value if there are enough of those."""
    is_complete = np.logical_and.reduce([column.present(pool[column.name]) for column in columns])
    return shuffled_sample(
        pool.take(is_complete) if 2 * is_complete.sum() >= min(_FIRST_PROBE, len(pool)) else pool, size
    )


def _check_numbers_stay_apart(model: Probe) -> None:
    """Ask for a column as text if the model tells apart cells that are one number, as `1.1` and `1.10`."""
    for converter in model.target.converters:
        column, categories = converter.column, converter.feature.categories
        if column.is_coded:
            continue
        if categories is not None and not converter.is_as_given:
            numbers = Counter(map(as_number, categories))
            is_merged = any(count > 1 for number, count in numbers.items() if number is not None)
        elif converter.by_number is not None:
            is_merged = bool(column.originals.same_number)
        else:
            is_merged = is_open(converter.feature) and _tells_apart(
                model, converter, column.originals.same_number
            )
        if is_merged:
            raise RereadError(
                f"It tells apart values of {column.name!r} that are the same number. List it under "
                "data.as_text.",
                column.name,
                {"as_text": True, "may_be_numbers": False},
            )


def _tells_apart(model: Probe, converter: InputConverter, texts: Sequence[str]) -> bool:
    """Tell whether the model knows two texts in one column, and as different values."""
    if len(texts) < 2 or converter.column.originals.is_typed:
        return False
    records = shuffled_sample(model.pool, model.size)
    first, second = (model.ask(records, with_text(converter, text), retries=False) for text in texts[:2])
    if first is None or second is None or not model.moved(first, second).any():
        return False
    unknown = model.ask(records, with_text(converter), retries=False)
    return unknown is None or all(model.moved(one, unknown).any() for one in (first, second))


def _digest_of_answers(target: Target, records: Records) -> str:
    """Hash a model's answers, so that a later run notices new weights or code behind the same bytes."""
    first_probe = records.take(slice(_FIRST_PROBE))
    first = _hashed(target, target.query(first_probe))
    if target.model.runs_other_code and first != _hashed(target, target.query(first_probe)):
        return NOISY
    return first if len(records) == len(first_probe) else _hashed(target, target.query(records))


def _digest_of_odd_answers(model: Probe) -> str:
    """Hash its answers to what attacks ask and complete real records lack: blanks, and new combinations."""
    real = shuffled_sample(model.pool, _LOCAL_PROBE_RECORDS // 5)
    mixed = Rival(columns={name: np.roll(real[name], by) for by, name in enumerate(model.target.inputs)})
    answers = model.ask(real), model.ask(real, mixed)
    return "".join("refused" if one is None else _hashed(model.target, one) for one in answers)


def _hashed(target: Target, answers: Answers) -> str:
    return hashlib.sha256(target.task.scores(answers).round(6).tobytes()).hexdigest()


def stage_and_bind(
    staged: Callable[[Roles], Table],
    roles: Roles,
    bound: Callable[[Table], dict[str, Target]],
    secrets: Collection[str],
    *,
    keeps_spellings: bool = False,
) -> tuple[Table, dict[str, Target]]:
    """Stage the table and bind the models, until the two agree. `secrets` are the sensitive columns.

    Unless it `keeps_spellings`, those that no model tells apart give way to the commonest.
    """
    while True:
        table = staged(roles)
        try:
            targets = bound(table)
            revisions = _words_for_missing(targets.values(), secrets)
        except RereadError as error:
            revisions = {error.column: error.rules}
            if error.rules.keys() <= roles.revised.get(error.column, {}).keys():
                raise
        revised = {name: {**rules, **roles.revised.get(name, {})} for name, rules in revisions.items()}
        if revised.items() <= roles.revised.items():
            break
        roles = replace(roles, revised={**roles.revised, **revised})
    notes = [
        f"In {name!r}, {listing(rules['also_missing'])} was read as missing, as in training (data.missing)."
        for name, rules in roles.revised.items()
        if "also_missing" in rules
    ]
    converters = (converter for target in targets.values() for converter in target.converters)
    table = table.with_variants_of(
        {one.column.name for one in converters if keeps_spellings or one.tells_variants_apart}
    )
    return replace(table, notes=(*table.notes, *notes)), targets


def _words_for_missing(targets: Iterable[Target], secrets: Collection[str]) -> dict[str, dict[str, Any]]:
    """Find the sensitive values, such as R's `NA`, that all the models which take them took for missing."""
    words: dict[str, set[str]] = {}
    for converter in (one for target in targets for one in target.converters if one.column.name in secrets):
        own = set(converter.blanked)
        words[converter.column.name] = words.get(converter.column.name, own) & own
    return {name: {"also_missing": tuple(sorted(own))} for name, own in words.items() if own}
