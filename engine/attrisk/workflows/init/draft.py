"""Draft a first spec: guess the label, the sensitive columns and the subgroups, and try them on the model."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attrisk import limits
from attrisk.data.names import find
from attrisk.data.records import Split
from attrisk.data.sampling import labelled_records, shuffled_sample
from attrisk.data.secret_building import DEFAULT_BINS, build_secret, is_continuous
from attrisk.data.sources import describe
from attrisk.data.staging import header, stage
from attrisk.data.table import Table
from attrisk.errors import InputError
from attrisk.spec.loading import validate
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import ReadOptions, SensitiveSpec
from attrisk.targets.binding import bind
from attrisk.targets.diagnostics import ModelError, UntrustedError
from attrisk.targets.input_conversion import needs_codes
from attrisk.targets.loading import LoadedModel, load_model
from attrisk.targets.preflight.accuracy import SampleAccuracy, agreement
from attrisk.targets.preflight.checks import preflight
from attrisk.workflows.init.spec_text import Draft, spec_text

_LABELS_TRIED = 8
_MOST_CATEGORIES = 100

_LABEL = r"(label|target|class|outcome|result|y)\b"
# In the order in which they are proposed. Each matches at the start of a word.
_SENSITIVE = (
    r"hiv\b|diagnos|disease|disab|pregnan|mental|health|diabet|cancer",
    r"orientation|sexuality|religio|politic|union\b|crimin|convict|arrest",
    r"marital|married|alcohol|smok|drug|gambl",
    r"income|salary",
)
_DEMOGRAPHIC = (r"(sex|gender)\b", r"race\b|ethnic", r"age\b", r"nationality|citizen|region\b")
_MOST = 3


@dataclass(frozen=True)
class InitRequest:
    """What the user gave. Paths start from the working folder."""

    data: str
    model: str
    holdout: str | None = None
    label: str | None = None
    sheet: str | None = None
    trust_pickle: bool = False


@dataclass(frozen=True)
class _LabelTrial:
    """A column tried as the label, with the settings under which the model predicts it best."""

    label: str
    model: LoadedModel
    agreement: float


def write_spec(request: InitRequest, out: str, *, force: bool = False) -> Draft:
    """Draft a spec and write it to `out`, which is replaced only with `force`."""
    file = Path(out).expanduser()
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--out names the spec to write, such as audit.yaml, and not {out}.")
    if os.path.lexists(file) and not force:
        raise InputError(f"{out} exists already. Name another file with --out, or replace it with --force.")
    draft = draft_spec(request)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w" if force else "x", encoding="utf-8") as opened:
            opened.write(spec_text(draft, file.parent))
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}. Name another with --out.") from None
    return draft


def draft_spec(request: InitRequest) -> Draft:
    """Read the table and the model, and guess the spec's keys."""
    options = ReadOptions(sheet=request.sheet)
    given: dict[Split, str | None] = {"train": request.data, "holdout": request.holdout}
    names = header(request.data, options)
    wanted = [find(request.label, names, describe(request.data))] if request.label else []
    entry = validate(ModelSpec, request.model, "--model")
    model, notes = _load(entry, request.trust_pickle)
    table = stage({split: path for split, path in given.items() if path}, options, wanted, others=True)

    taken = model.inputs_among(names, *wanted or [""]) if model and model.input_names else ()
    labels = wanted or likely_labels(table, [name for name in names if name not in taken])
    if not labels:
        raise InputError(f"No column of {describe(request.data)} looks like the label. Name it with --label.")
    trial = _best_trial(model, table, labels) if model else None
    label = trial.label if trial else labels[0]
    others = [name for name in table.columns if name != label]
    sensitive = likely_sensitive(table, [name for name in others if not taken or name in taken], others)
    is_untrusted = model is None and entry.path is not None
    draft = Draft(
        train=request.data,
        holdout=request.holdout,
        sheet=request.sheet,
        label=label,
        model=trial.model.spec if trial else entry,
        trust_pickle=request.trust_pickle if request.trust_pickle or is_untrusted else None,
        sensitive=sensitive,
        subgroups=likely_subgroups(table, [name for name in others if name not in _columns(sensitive)]),
    )
    if model is not None:
        notes += _rehearse(trial.model if trial else model, table, draft)
    return replace(draft, notes=(*table.notes, *notes))


def _load(entry: ModelSpec, trust_pickle: bool) -> tuple[LoadedModel | None, list[str]]:
    if entry.url is not None:
        return None, ["The endpoint was not asked. `attrisk plan` tries it."]
    try:
        return load_model("model", entry, trust_pickle=trust_pickle), []
    except UntrustedError:
        return None, [
            "The model was not opened, since loading it can run any code. "
            "If you trust it, repeat this with --trust-pickle --force, so that the model informs the guesses."
        ]


def _best_trial(model: LoadedModel, table: Table, labels: Sequence[str]) -> _LabelTrial | None:
    """Try likely labels, and keep the one that the model predicts best.

    A model that does not name its inputs would be handed the true label, so the first guess stands.
    """
    trials = [_try(model, table, label) for label in labels[: _LABELS_TRIED if model.input_names else 1]]
    return max(filter(None, trials), key=lambda trial: trial.agreement, default=None)


def _try(model: LoadedModel, table: Table, label: str) -> _LabelTrial | None:
    in_order = tuple(map(table.columns[label].text, table.present(label)))
    for classes in (None, in_order):
        with contextlib.suppress(InputError, ModelError):
            tried = _with(model, classes=classes, categories=_sorted_categories(model, table, label))
            fit, names = _fit(tried, table, label)
            if (order := fit.better_order()) is not None:
                tried = _with(tried, classes=tuple(names[place] for place in order))
                fit, _ = _fit(tried, table, label)
            return _LabelTrial(
                label, tried, float(np.trace(agreement(fit.answers.labels, fit.truth, fit.classes)))
            )
    return None


def _with(model: LoadedModel, **settings: object) -> LoadedModel:
    return replace(model, spec=model.spec.model_copy(update=settings))


def _fit(model: LoadedModel, table: Table, label: str) -> tuple[SampleAccuracy, tuple[str, ...]]:
    target = bind(model, table, label)
    sample = shuffled_sample(labelled_records(table, target.inputs, label), 1_000)
    return SampleAccuracy(
        target.query(sample), target.true_labels(sample), len(target.classes)
    ), target.classes


def _sorted_categories(model: LoadedModel, table: Table, label: str) -> dict[str, tuple[str, ...]]:
    """List, for each column whose codes the model has not kept, the order that pandas would give them."""
    columns = [table.columns[name] for name in model.inputs_among(tuple(table.columns), label)]
    lists = {}
    for column, feature in zip(columns, model.adapter.features_for(columns) or (), strict=False):
        if needs_codes(column, feature):
            values = table.distinct(column.name, "train")[0]
            if len(values) <= _MOST_CATEGORIES:
                lists[column.name] = tuple(column.text(value) for value in values[column.present(values)])
    return lists


def _rehearse(model: LoadedModel, table: Table, draft: Draft) -> list[str]:
    """Report what a run of this spec would say before its first query."""
    notes = []
    if model.spec.categories:
        notes.append(
            "The model has not kept its category lists. Check those in the spec, and uncomment them."
        )
    try:
        secrets = [
            build_secret(entry, table, _columns([entry]) if entry.one_hot else ())
            for entry in draft.sensitive
        ]
        return [*notes, *preflight(bind(model, table, draft.label), table, secrets).warnings]
    except InputError as error:
        return [*notes, f"The audit will stop until this is settled. {error}"]


def _columns(entries: Sequence[SensitiveSpec]) -> list[str]:
    groups = [entry.one_hot if isinstance(entry.one_hot, tuple) else (entry.column,) for entry in entries]
    return [name for group in groups for name in group]


def likely_labels(table: Table, names: Sequence[str]) -> list[str]:
    """List the columns that could be the label: those named like one first, then from the last back."""
    most = min(limits.CLASSES, max(2, table.sizes["train"] // 5))
    fitting = [name for name in reversed(names) if name in table.columns and _has_levels(table, name, most)]
    return sorted(fitting, key=lambda name: not _says(name, _LABEL))


def likely_sensitive(table: Table, inputs: Sequence[str], others: Sequence[str]) -> tuple[SensitiveSpec, ...]:
    """Propose sensitive columns by name, inputs first: only those can be attacked through the model."""
    for names in (inputs, others):
        entries = _entries(table, names)
        for patterns, most in ((_SENSITIVE, _MOST), (_DEMOGRAPHIC, 1), ((r"",), 1)):
            if found := _matching(list(entries), patterns):
                return tuple(entries[name] for name in found[:most])
    raise InputError("No column beside the label could be inferred: each is constant or an identifier.")


def likely_subgroups(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    found = _matching(names, _DEMOGRAPHIC)
    return tuple(name for name in found if _has_levels(table, name, 50) or is_continuous(table, name))[:_MOST]


def _entries(table: Table, names: Sequence[str]) -> dict[str, SensitiveSpec]:
    """Draft an entry for each column that can be attacked, those with few values first."""
    groups = _one_hot_groups(table, names)
    grouped = {name for group in groups.values() for name in group}
    entries = {name: SensitiveSpec(column=name, one_hot=group) for name, group in groups.items()}
    for name in names:
        if name not in grouped and _has_levels(table, name, limits.SECRET_VALUES):
            entries[name] = SensitiveSpec(column=name)
    binned = [name for name in names if is_continuous(table, name)]
    return entries | {name: SensitiveSpec(column=name, bins=DEFAULT_BINS) for name in binned}


def _one_hot_groups(table: Table, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Find columns such as `sex_F` and `sex_M`, of which at most one is set in any record."""
    groups = defaultdict(list)
    for name in names:
        if "_" in name and table.columns[name].kind in ("boolean", "integer"):
            groups[name.rpartition("_")[0]].append(name)
    found = {}
    for prefix, group in groups.items():
        if len(group) > 1 and prefix and prefix not in table.columns:
            values = list(table.read("train", 0, 10_000, group).columns.values())
            if (
                all(((each == 0) | (each == 1)).all() for each in values)
                and sum(values[1:], values[0]).max() == 1
            ):
                found[prefix] = tuple(group)
    return found


def _has_levels(table: Table, name: str, most: int) -> bool:
    if is_continuous(table, name):
        return False
    return 2 <= len(table.present(name, "train")) <= min(most, max(2, table.sizes["train"] // 5))


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns for name in names if _says(name, pattern)))


def _says(name: str, pattern: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).casefold()
    return re.search(rf"\b(?:{pattern})", words) is not None
