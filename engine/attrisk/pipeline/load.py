"""Load a spec's models and table, and bind them to each other."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import pandas as pd

from attrisk.analyses.audit import Audit, Request
from attrisk.core.arrays import Bools
from attrisk.core.errors import InputError
from attrisk.core.progress import Progress
from attrisk.data.column import find, match
from attrisk.data.records import BLOCK_ROWS, Split
from attrisk.data.sampling import shuffled_sample, spaced_sample
from attrisk.data.secret import Secret
from attrisk.data.secret_building import build_secret, plain_entry
from attrisk.data.sources import Source, as_source, describe
from attrisk.data.staging import Roles, header, stage
from attrisk.data.table import Table
from attrisk.feed.binding import bind, stage_and_bind
from attrisk.feed.target import Target
from attrisk.models.diagnostics import ModelError
from attrisk.models.function import UserFunction
from attrisk.models.loading import LoadedModel, load_model, wrap_model
from attrisk.models.trainer import Trainer
from attrisk.pipeline.plan import ANALYSES
from attrisk.queries.recompute import Recompute, bind_recompute
from attrisk.runtime.executor import IN_PROCESS, Executor
from attrisk.runtime.watchdog import doing
from attrisk.spec.audit import AuditSpec, SensitiveSpec
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import Section, SplitSpec, as_list

SectionType = TypeVar("SectionType", bound=Section)

_RECOMPUTED_RECORDS = 1_000


@dataclass(frozen=True)
class InMemory:
    """Objects in memory that stand in for a spec's files."""

    tables: Mapping[Split, Any] = field(default_factory=dict)
    models: Mapping[str, Any] = field(default_factory=dict)


class ColumnNames:
    """Gives each column one spelling for the whole run: the first by which it is asked for."""

    def __init__(self, spec: AuditSpec, header: Sequence[str], table_name: str) -> None:
        self._spec, self.header, self._table_name = spec, tuple(header), table_name
        self._spellings: dict[str, str] = {}

    @property
    def wanted(self) -> list[str]:
        """Every column asked for so far."""
        return list(self._spellings.values())

    def find(self, name: str, key: str) -> str:
        """Find the run's spelling of a column that the spec names under `key`."""
        return self._spellings.setdefault(self.in_header(name, key), name)

    def in_header(self, name: str, key: str) -> str:
        """Find the header's spelling of a column, without asking for it to be read."""
        try:
            return find(name, self.header, self._table_name)
        except InputError as error:
            raise self._spec.error(key, str(error)) from None

    def find_all(self, names: Sequence[str], key: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.find(name, f"{key}[{index}]") for index, name in enumerate(names)))

    def require(self, names: Sequence[str], key: str) -> None:
        for name in names:
            self.find(name, key)

    def one_hot_group(self, entry: SensitiveSpec, key: str) -> tuple[str, ...]:
        """Find the columns that encode a one-hot secret, its own `column` too if the table has it."""
        if entry.one_hot is True:
            members = [
                name for name in self.header if name.casefold().startswith(f"{entry.column}_".casefold())
            ]
            if not members:
                raise self._spec.error(
                    key, f"no column's name starts with '{entry.column}_'. List the columns."
                )
            return self.find_all(members, key)
        members = list(entry.one_hot or ())
        is_their_stem = all(name.casefold().startswith(entry.column.casefold()) for name in members)
        if match(entry.column, self.header) and not is_their_stem:
            members.append(entry.column)
        return self.find_all(members, key)


def load_audit(
    spec: AuditSpec,
    in_memory: InMemory,
    progress: Progress,
    workers: Callable[[float], Executor] = lambda seconds: IN_PROCESS,
    queries_sent: Mapping[str, int] | None = None,
    *,
    must_prove: bool = False,
) -> Audit:
    """Load the models and the table that a spec names, and resolve its audit.

    `workers` gives the executor that scans a table whose audit would take so many seconds. `queries_sent` has
    what each endpoint was sent by the run that this one resumes. If it `must_prove` each model's recipe, it
    does that whatever the limits.
    """
    files: dict[Split, Any] = {"train": spec.data.train, "holdout": spec.data.holdout}
    sources = {
        split: as_source(in_memory.tables.get(split, given))
        for split, given in files.items()
        if given is not None
    }
    names = ColumnNames(spec, header(sources["train"], spec.data), describe(sources["train"]))
    label = names.find(spec.data.label, "data.label")
    entries = [_resolved(spec, index, names, label) for index in range(len(spec.sensitive))]
    _refuse_repeats(spec, [one_hot or (entry.column,) for entry, one_hot in entries])
    private = names.find_all(spec.private, "private")
    subgroups = names.find_all(spec.subgroups, "subgroups")
    also_known = tuple(
        name for name in names.find_all(spec.data.also_known, "data.also_known") if name != label
    )
    groups = {entry.column for entry, one_hot in entries if one_hot}
    unknown = tuple(
        tuple(name if name in groups else names.find(name, f"unknown[{index}]") for name in scenario)
        for index, scenario in enumerate(spec.unknown)
    )
    models = _load_models(spec, in_memory)
    for name, model in models.items():
        if queries_sent and model.adapter.query_count:
            model.adapter.query_count.sent += queries_sent.get(name, 0)
    label_in_header = match(label, names.header) or label
    aside = _columns_aside(spec, names)
    as_headed = {
        name: model.inputs_among(names.header, label_in_header, aside) for name, model in models.items()
    }
    inputs = {name: names.find_all(columns, f"models.{name}") for name, columns in as_headed.items()}
    for name, entry in spec.models.items():
        names.require([entry.offset] if entry.offset else [], f"models.{name}.offset")
    derives = any(entry.recompute for entry, _ in entries)  # it may read any column
    used = set(names.wanted)
    person = names.find(spec.data.person, "data.person") if spec.data.person else None
    if isinstance(holdout := sources.get("holdout"), pd.DataFrame):
        ColumnNames(spec, header(holdout), "the holdout").require(names.wanted, "holdout")
    saved = [
        name
        for entry in spec.models.values()
        for name in names.find_all(entry.saved_answers or (), "saved_answers")
    ]
    entries_of = spec.models.items()
    weights = [names.find(one.weight, f"models.{name}.weight") for name, one in entries_of if one.weight]
    trainers = _load_trainers(spec) if must_prove or spec.compares_splits else {}
    listed = _listed_trainers(spec) if must_prove else []
    wants_rows = any(one.takes_records for one in (*trainers.values(), *listed))
    unread = set(names.header) - set(names.wanted) if wants_rows and not (private or derives) else ()
    roles = Roles(
        inputs={name for own in inputs.values() for name in own}.difference(*(group for _, group in entries)),
        identifiers={person} - used if person else (),
        training_only={*saved, *weights, *unread} - used,
    )

    request = Request(
        spec=spec,
        label=label,
        sensitive=tuple(entries),
        private=private,
        also_known=also_known,
        subgroups=subgroups,
        unknown=unknown,
        person=person,
        aside=tuple(aside),
        roles=roles,
        trainers=trainers,
        reads_all=wants_rows,
        must_prove=must_prove,
    )
    staging = functools.partial(
        stage,
        sources,
        spec.data,
        names.wanted,
        others=bool(private) or derives or wants_rows,
        split=spec.data.split,
        workers=workers,
    )
    return _resolved_audit(
        request, sources, staging, {name: (models[name], as_headed[name]) for name in models}, progress
    )


def as_one_split(spec: AuditSpec, in_memory: InMemory) -> tuple[AuditSpec, InMemory]:
    """Make the holdout a part of the training split."""
    data, tables = spec.data, in_memory.tables
    if split := data.split:
        if split.holdout is None:
            fix = "Put its records into the table of `data.train`, and mark them as training records."
            raise spec.error("data.holdout", f"the model was trained on it too. {fix}")
        split = SplitSpec(column=split.column, train=(*as_list(split.train), split.holdout))
        return spec.model_copy(update={"data": data.model_copy(update={"split": split})}), in_memory
    given = tables.get("train", data.train), tables.get("holdout", data.holdout)
    both = [one for own in given for one in (own if isinstance(own, list | tuple) else [own])]
    data = data.model_copy(update={"train": (*as_list(data.train), *as_list(data.holdout)), "holdout": None})
    return spec.model_copy(update={"data": data}), replace(in_memory, tables={"train": both})


def within_training(audit: Audit, train: Bools, holdout: Bools) -> Audit:
    """Resolve a brief audit with the same attackers and limits, on two parts of an audit's training split.

    Types, secrets and proxies are found anew, so that nothing in it comes from the real holdout.
    """
    spec, table = audit.spec, audit.table
    names = [
        name for name in table.columns if not (spec.data.split and match(name, [spec.data.split.column]))
    ]
    sources: dict[Split, Source] = {
        "train": table.excerpts(train, names),
        "holdout": table.excerpts(holdout, names),
    }

    def about_these(section: SectionType, *keys: str) -> SectionType:
        """Drop the settings about columns that the audit has not read."""
        given = {key: getattr(section, key) for key in keys}
        kept = {key: [name for name in own if match(name, names)] for key, own in given.items()}
        return section.model_copy(
            update={
                key: {name: given[key][name] for name in own} if isinstance(given[key], dict) else tuple(own)
                for key, own in kept.items()
            }
        )

    # A risk that was accepted for a flagged column must find its finding, whatever is flagged here.
    signed = [
        one for one in audit.flagged if any(one.name == risk.sensitive for risk in spec.policy.accepted)
    ]
    found = [(plain_entry(table, one.name), ()) for one in (*audit.secrets[len(audit.sensitive) :], *signed)]
    request = replace(
        audit,
        spec=spec.model_copy(update={"proxies": about_these(spec.proxies, "exclude", "overrides")}),
        sensitive=(*audit.sensitive, *found),
        private=audit.private if spec.proxies.attack else (),
        aside=tuple(name for name in audit.aside if match(name, names)),
        is_brief=True,
        must_prove=False,
    )
    staging = functools.partial(
        stage,
        sources,
        about_these(spec.data, "as_text", "dates", "replace"),
        names,
        workers=lambda _: table.executor,
    )
    models = {
        name: (target.model, [one.column.name for one in target.converters])
        for name, target in audit.targets.items()
    }
    return _resolved_audit(request, sources, staging, models, Progress(quiet=True))


def _resolved_audit(
    request: Request,
    sources: Mapping[Split, Source],
    staging: Callable[..., Table],
    models: Mapping[str, tuple[LoadedModel, Sequence[str]]],
    progress: Progress,
) -> Audit:
    """Stage the table, bind each model to its inputs, build the secrets, and let each analysis add more."""
    spec, label, entries = request.spec, request.label, request.sensitive

    def staged(roles: Roles) -> Table:
        with progress.stage("Reading", 1):
            return staging(roles=roles)

    def bound(table: Table) -> dict[str, Target]:
        return {
            name: bind(model, table, label, inputs, spec.data) for name, (model, inputs) in models.items()
        }

    table, targets = stage_and_bind(
        staged,
        request.roles,
        bound,
        {*request.private, *(one.column for one, _ in entries)},
        keeps_spellings=request.must_prove and spec.harden.guarantee,
    )
    secrets, recomputes = [], {}
    for index, (entry, one_hot) in enumerate(entries):
        with _about(spec, f"sensitive[{index}]"):
            secret = replace(build_secret(entry, table, one_hot), linked=entry.linked)
        if entry.recompute:
            with _about(spec, f"sensitive[{index}].recompute"):
                function = UserFunction(entry.recompute, spec.folder)
                recomputes[secret.name] = _recompute(function, secret, table, [label, *request.aside])
            secret = replace(secret, linked=recomputes[secret.name].linked)
        secrets.append(secret)
    if not entries:
        fix = "\nWithout `sensitive`, every private column is attacked: list there those that should be."
        with _about(spec, "private", fix):
            secrets = [
                build_secret(plain_entry(table, one), table) for one in request.private if one != label
            ]

    audit = Audit(
        **{one.name: getattr(request, one.name) for one in fields(Request)},
        sources=sources,
        table=table,
        targets=targets,
        secrets=tuple(secrets),
        recomputes=recomputes,
        warnings=table.notes,
    )
    for analysis in ANALYSES:
        audit = analysis.resolve(audit, progress)
    if not audit.secrets and not audit.flagged and (spec.policy.limits or not spec.membership):
        raise spec.error(
            "private", "the label cannot be inferred, since the attacker knows it. Add `sensitive`."
        )
    return audit


@contextlib.contextmanager
def _about(spec: AuditSpec, key: str, fix: str = "") -> Iterator[None]:
    """Point a refusal in this block at a key of the spec."""
    try:
        yield
    except (InputError, ModelError) as error:
        raise spec.error(key, f"{error}{fix}") from None


def _columns_aside(spec: AuditSpec, names: ColumnNames) -> list[str]:
    """Find the columns that describe the records, and are no model's input unless it names them."""
    named = [
        ("data.split.column", spec.data.split and spec.data.split.column),
        ("data.person", spec.data.person),
    ]
    for model, entry in spec.models.items():
        named += [(f"models.{model}.saved_answers", name) for name in entry.saved_answers or ()]
        named += [(f"models.{model}.weight", entry.weight), (f"models.{model}.offset", entry.offset)]
    return [names.in_header(name, key) for key, name in named if name]


def _resolved(
    spec: AuditSpec, index: int, names: ColumnNames, label: str
) -> tuple[SensitiveSpec, tuple[str, ...]]:
    """Respell an entry of `sensitive` as the run spells it, and find its one-hot group if it has one."""
    entry, key = spec.sensitive[index], f"sensitive[{index}]"
    group = names.one_hot_group(entry, f"{key}.one_hot") if entry.one_hot else ()
    if not group:
        entry = entry.model_copy(update={"column": names.find(entry.column, f"{key}.column")})
    if label in (entry.column, *group):
        raise spec.error(key, f"{label!r} is the label, which the attacker knows. Name another column.")
    linked = names.find_all(entry.linked, f"{key}.linked")
    if own := [name for name in linked if name in (label, entry.column, *group)]:
        what = "the label" if own[0] == label else "the sensitive column itself"
        raise spec.error(f"{key}.linked", f"{own[0]!r} is {what}. List the inputs that follow from it.")
    return entry.model_copy(update={"linked": linked}), group


def _refuse_repeats(spec: AuditSpec, columns: Sequence[Sequence[str]]) -> None:
    """Refuse a column that two entries of `sensitive` name.

    Two spellings, or a one-hot group and one of its members, can name one column.
    """
    for index, own in enumerate(columns):
        if twice := [name for name in own if any(name in earlier for earlier in columns[:index])]:
            raise spec.error(
                f"sensitive[{index}]", f"an earlier entry has {twice[0]!r} too. Keep one of them."
            )


def _load_models(spec: AuditSpec, in_memory: InMemory) -> dict[str, LoadedModel]:
    def loaded(name: str, entry: ModelSpec) -> LoadedModel:
        if name in in_memory.models:
            return wrap_model(
                name, in_memory.models[name], entry, trust_pickle=spec.trust_pickle, folder=spec.folder
            )
        with doing(f"Loading the model {name!r}", may_be_slow=entry.url is not None):
            return load_model(
                name, entry, trust_pickle=spec.trust_pickle, imports=spec.imports, folder=spec.folder
            )

    return {name: loaded(name, entry) for name, entry in spec.models.items()}


def _load_trainers(spec: AuditSpec) -> dict[str, Trainer]:
    trainers = {}
    for name, entry in spec.models.items():
        if entry.trainer:
            with _about(spec, f"models.{name}.trainer"):
                trainers[name] = Trainer.load(entry.trainer, spec.folder)
    return trainers


def _listed_trainers(spec: AuditSpec) -> list[Trainer]:
    trainers = []
    for index, entry in enumerate(spec.harden.candidates):
        if entry.trainer:
            with _about(spec, f"harden.candidates[{index}]"):
                trainers.append(Trainer.load(entry.trainer, spec.folder))
    return trainers


def _recompute(function: UserFunction, secret: Secret, table: Table, withheld: Sequence[str]) -> Recompute:
    """Bind a secret's `recompute` to every column but those `withheld`."""
    names = [name for name in table.columns if not match(name, withheld)]
    records = spaced_sample(table, "train", names, BLOCK_ROWS)
    sample = shuffled_sample(records.take(secret.truth(records) >= 0), _RECOMPUTED_RECORDS)
    return bind_recompute(function, table, names, secret, sample)
