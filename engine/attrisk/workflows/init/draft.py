"""Draft a first spec: guess the label, the sensitive columns and the subgroups, and try them on the model."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attrisk.core.errors import InputError
from attrisk.data.column import find
from attrisk.data.people import PersonKey
from attrisk.data.records import Split
from attrisk.data.sampling import labelled_records, shuffled_sample
from attrisk.data.secret_building import build_secret, is_continuous
from attrisk.data.sources import describe
from attrisk.data.staging import Roles, header, stage
from attrisk.data.table import Table
from attrisk.feed.binding import bind
from attrisk.feed.preflight import preflight
from attrisk.feed.readings import needs_codes
from attrisk.feed.sample_fit import SampleAccuracy, SampleFit, measure_fit
from attrisk.models.diagnostics import ModelError, RereadError, UntrustedError
from attrisk.models.loading import LoadedModel, load_model
from attrisk.models.recipe import NoRecipe
from attrisk.models.trainer import Trainer
from attrisk.models.vocabulary import MISSING_WORDS, Vocabulary
from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.loading import validate
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import ReadOptions, SplitSpec
from attrisk.workflows.init.column_guesses import (
    entries_for,
    likely_labels,
    likely_person,
    likely_sensitive,
    likely_split,
    likely_subgroups,
    named_like_identifiers,
)
from attrisk.workflows.init.spec_text import Draft, spec_text

_LABELS_TRIED = 8
_AMOUNTS_TRIED = 24  # any numeric column could be one, and no classes narrow them down
_MOST_CATEGORIES = 100


@dataclass(frozen=True)
class InitRequest:
    """What the user gave. Paths start from the working folder."""

    data: str
    model: str
    holdout: str | None = None
    label: str | None = None
    sheet: str | None = None
    trust_pickle: bool = False
    imports: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    preprocess: str | None = None
    trainer: str | None = None


@dataclass(frozen=True)
class _LabelTrial:
    """A column tried as the label, with the settings under which the model predicts it best."""

    label: str
    model: LoadedModel
    agreement: float
    """How much better the model's answers fit it than by chance."""
    margin: float
    """An agreement, or a difference between two, below this may be chance."""
    is_renamed: bool
    """Its values are not the model's classes, and were matched to them by their order."""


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
    for key, value in {"preprocess": request.preprocess, "trainer": request.trainer}.items():
        if value:
            entry = validate(ModelSpec, {**entry.model_dump(exclude_unset=True), key: value}, "attrisk init")
    if request.trainer:
        Trainer.load(request.trainer, None)
    model, imports, notes = _load(entry, request)
    taken = model.inputs_among(names, *wanted or [""]) if model and model.input_names else ()
    identifiers = named_like_identifiers(
        [name for name in names if name not in (*taken, *wanted, *request.sensitive)]
    )

    def staged(split: SplitSpec | None, identifiers: Sequence[str]) -> Table:
        sources = {own: path for own, path in given.items() if path}
        return stage(sources, options, wanted, others=True, split=split, roles=Roles(taken, identifiers))

    table = staged(None, identifiers)
    split = (
        None
        if request.holdout
        else likely_split(table, [name for name in table.columns if name not in (*taken, *wanted)])
    )
    person = likely_person(table, [name for name in identifiers if name in table.columns])
    if split or identifiers:  # a model that names no inputs may take the other identifiers
        table = staged(split, [person] if person else [])
    person_key = PersonKey.of(table, [person]) if person else None
    aside = {name for name in (person, split and split.column) if name}
    table = replace(table, columns={name: one for name, one in table.columns.items() if name not in aside})

    labels = wanted or _candidate_labels(model, table, [name for name in names if name not in taken])
    if not labels:
        raise InputError(f"No column of {describe(request.data)} looks like the label. Name it with --label.")
    trial = _best_trial(model, table, labels) if model else None
    label = trial.label if trial else labels[0]
    others = [name for name in table.columns if name != label]
    sensitive = entries_for(table, request.sensitive) or likely_sensitive(
        table, [name for name in others if not taken or name in taken], others
    )
    if label in _columns(sensitive):
        raise InputError(
            f"--sensitive names the label {label!r}, which the attacker knows. Name another column."
        )
    is_untrusted = model is None and entry.path is not None
    draft = Draft(
        train=request.data,
        holdout=request.holdout,
        sheet=request.sheet,
        split=split,
        person=person,
        label=label,
        model=trial.model.spec if trial else entry,
        trust_pickle=request.trust_pickle if request.trust_pickle or is_untrusted else None,
        imports=imports,
        sensitive=sensitive,
        subgroups=likely_subgroups(table, [name for name in others if name not in _columns(sensitive)]),
        can_refit=bool(request.trainer) or (model is not None and _can_refit(model)),
    )
    if not draft.has_policy:
        notes.append(
            "There is no --holdout and no known way to refit the model, so the spec has no policy. Give "
            "records that the model never saw or a `trainer`, or the audit will end with status 0 whatever "
            "it finds."
        )
    if model is not None:
        notes += _rehearse(trial.model if trial else model, table, draft, person_key)
    return replace(draft, notes=(*table.notes, *notes))


def _load(entry: ModelSpec, request: InitRequest) -> tuple[LoadedModel | None, tuple[str, ...], list[str]]:
    """Load the model if that is allowed. Also returns the user's modules that it needs, and notes."""
    imports = request.imports
    if entry.url is not None:
        return None, imports, ["The endpoint was not asked. `attrisk plan` tries it."]
    while True:
        try:
            return load_model("model", entry, trust_pickle=request.trust_pickle, imports=imports), imports, []
        except UntrustedError:
            return (
                None,
                imports,
                [
                    "The model was not opened, since loading it can run any code. "
                    "If you trust it, repeat this with --trust-pickle --force, so that the model "
                    "informs the guesses."
                ],
            )
        except InputError as error:
            if "`imports:`" not in str(error):
                raise
            # A module that the pickle itself names is as trusted as the pickle.
            named = re.search(r"needs the module '(\w+)'", str(error))
            files = (
                [folder / f"{named[1]}.py" for folder in (Path(), Path(entry.path or "").parent)]
                if named
                else []
            )
            own = next((str(file) for file in files if file.is_file() and str(file) not in imports), None)
            if own is None:
                raise InputError(
                    str(error).replace("list it under `imports:`", "name it with --imports")
                ) from None
            imports += (own,)


def _can_refit(model: LoadedModel) -> bool:
    try:
        model.adapter.recipe()
    except NoRecipe:
        return False
    return True


def _candidate_labels(model: LoadedModel | None, table: Table, names: Sequence[str]) -> list[str]:
    """List the columns that could be the label, by what the model says of its task."""
    adapter = model.adapter if model else None
    is_regressor = bool(adapter and adapter.is_regressor)
    is_classifier = bool(adapter and adapter.classes and not adapter.may_be_regressor)
    return likely_labels(table, names, classes=not is_regressor, amounts=not is_classifier)


def _best_trial(model: LoadedModel, table: Table, labels: Sequence[str]) -> _LabelTrial | None:
    """Find the label among the likely ones, or ask for it if two are about as likely.

    A column whose values are the model's classes wins. A model that does not name its inputs would be handed
    the true label, so only its classes can overrule the first guess.
    """
    classes = model.adapter.classes or ()
    are_named = list(classes) != list(range(len(classes)))
    spelt = [name for name in labels if _holds_classes(table, name, classes)]
    tried = spelt if are_named and spelt else list(dict.fromkeys([*spelt, *labels]))
    tried = tried[: _LABELS_TRIED if classes else _AMOUNTS_TRIED]
    if not model.input_names:
        tried = tried[:1] if are_named else [labels[0]]
    trials = sorted(
        filter(None, (_try(model, table, label) for label in tried)), key=lambda one: -one.agreement
    )
    if len(trials) < 2:
        return trials[0] if trials else None
    best, *rivals = [one for one in trials if one.agreement > one.margin] or trials
    # Classes 0, 1 ... can stand for any column's values, so one that the model merely follows proves little.
    if close := [
        one for one in rivals if best.is_renamed or one.agreement > 0.8 * best.agreement - one.margin
    ]:
        raise InputError(
            f"The label could be {' or '.join(repr(one.label) for one in (best, *close))}. Name it "
            "with --label."
        )
    return best


def _holds_classes(table: Table, name: str, classes: Sequence[object]) -> bool:
    texts = {table.columns[name].text(value) for value in table.present(name, "train")} - MISSING_WORDS
    return len(texts) == len(classes) and all(Vocabulary(classes).find(text) is not None for text in texts)


def _try(model: LoadedModel, table: Table, label: str) -> _LabelTrial | None:
    is_plain = model.adapter.is_regressor or _holds_classes(table, label, model.adapter.classes or ())
    in_order = (
        []
        if is_plain or is_continuous(table, label)
        else [tuple(map(table.columns[label].text, table.present(label)))]
    )
    for classes in (None, *in_order):
        with contextlib.suppress(InputError, ModelError):
            tried = _with(model, classes=classes, categories=_sorted_categories(model, table, label))
            fit = _fit(tried, table, label)
            if isinstance(fit, SampleAccuracy) and (order := fit.better_order()) is not None:
                tried = _with(tried, classes=tuple(fit.task.names[place] for place in order))
                fit = _fit(tried, table, label)
            return _LabelTrial(label, tried, fit.agreement, fit.margin / 2, classes is not None)
    return None


def _with(model: LoadedModel, **settings: object) -> LoadedModel:
    return replace(model, spec=model.spec.model_copy(update=settings))


def _fit(model: LoadedModel, table: Table, label: str) -> SampleFit:
    target = bind(model, table, label)
    return measure_fit(target, shuffled_sample(labelled_records(table, target.inputs, label), 1_000))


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


def _rehearse(model: LoadedModel, table: Table, draft: Draft, person: PersonKey | None) -> list[str]:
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
        return [*notes, *preflight(bind(model, table, draft.label), table, secrets, person).warnings]
    except RereadError:  # the audit does that by itself
        return notes
    except InputError as error:
        return [*notes, f"The audit will stop until this is settled. {error}"]


def _columns(entries: Sequence[SensitiveSpec]) -> list[str]:
    groups = [entry.one_hot if isinstance(entry.one_hot, tuple) else (entry.column,) for entry in entries]
    return [name for group in groups for name in group]
