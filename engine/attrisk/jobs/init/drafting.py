"""Look at a table and a model, and write a first spec for them."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attrisk.data.names import find
from attrisk.data.secret_building import build_secret
from attrisk.data.sources import describe
from attrisk.data.staging import header, stage
from attrisk.data.table import Split, Table
from attrisk.errors import InputError
from attrisk.jobs.init.columns import likely_labels, likely_sensitive, likely_subgroups
from attrisk.jobs.init.text import Draft, spec_text
from attrisk.spec.data import ReadOptions
from attrisk.spec.model import ModelSpec
from attrisk.spec.sensitive import SensitiveSpec
from attrisk.spec.validation import validate
from attrisk.targets.binding import bind
from attrisk.targets.failures import ModelError, UntrustedError
from attrisk.targets.feeds import needs_codes
from attrisk.targets.loading import load_model
from attrisk.targets.model import Model
from attrisk.targets.plausibility import Fit, agreement
from attrisk.targets.preflight import preflight
from attrisk.targets.sampling import draw, pool_of

_LABELS_TRIED = 8
_MOST_CATEGORIES = 100


@dataclass(frozen=True)
class Request:
    """What the user gave. Paths start from the working folder."""

    data: str
    model: str
    holdout: str | None = None
    label: str | None = None
    sheet: str | None = None
    trust_pickle: bool = False


@dataclass(frozen=True)
class _Trial:
    """A column tried as the label, with the settings under which the model predicts it best."""

    label: str
    model: Model
    agreement: float


def write_spec(request: Request, out: str, *, force: bool = False) -> Draft:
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


def draft_spec(request: Request) -> Draft:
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


def _load(entry: ModelSpec, trust_pickle: bool) -> tuple[Model | None, list[str]]:
    if entry.url is not None:
        return None, ["The endpoint was not asked. `attrisk plan` tries it."]
    try:
        return load_model("model", entry, trust_pickle=trust_pickle), []
    except UntrustedError:
        return None, [
            "The model was not opened, since loading it can run any code. "
            "If you trust it, repeat this with --trust-pickle --force, so that the model informs the guesses."
        ]


def _best_trial(model: Model, table: Table, labels: Sequence[str]) -> _Trial | None:
    """A model that does not name its inputs would be handed the true label, so its first guess stands."""
    trials = [_try(model, table, label) for label in labels[: _LABELS_TRIED if model.input_names else 1]]
    return max(filter(None, trials), key=lambda trial: trial.agreement, default=None)


def _try(model: Model, table: Table, label: str) -> _Trial | None:
    in_order = tuple(map(table.columns[label].text, table.present(label)))
    for classes in (None, in_order):
        with contextlib.suppress(InputError, ModelError):
            tried = _with(model, classes=classes, categories=_sorted_categories(model, table, label))
            fit, names = _fit(tried, table, label)
            if (order := fit.better_order()) is not None:
                tried = _with(tried, classes=tuple(names[place] for place in order))
                fit, _ = _fit(tried, table, label)
            return _Trial(
                label, tried, float(np.trace(agreement(fit.answers.labels, fit.truth, fit.classes)))
            )
    return None


def _with(model: Model, **settings: object) -> Model:
    return replace(model, spec=model.spec.model_copy(update=settings))


def _fit(model: Model, table: Table, label: str) -> tuple[Fit, tuple[str, ...]]:
    target = bind(model, table, label)
    sample = draw(pool_of(table, target.inputs, label), 1_000)
    return Fit(target.ask(sample), target.true_labels(sample), len(target.classes)), target.classes


def _sorted_categories(model: Model, table: Table, label: str) -> dict[str, tuple[str, ...]]:
    """For each column whose codes the model has not kept, the order that pandas would give them."""
    columns = [table.columns[name] for name in model.inputs_among(tuple(table.columns), label)]
    lists = {}
    for column, feature in zip(columns, model.adapter.features_for(columns) or (), strict=False):
        if needs_codes(column, feature):
            held = table.distinct(column.name, "train")[0]
            if len(held) <= _MOST_CATEGORIES:
                lists[column.name] = tuple(column.text(value) for value in held[column.present(held)])
    return lists


def _rehearse(model: Model, table: Table, draft: Draft) -> list[str]:
    """What a run of this spec would say before its first query."""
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
