"""Load a spec's models and table, and bind them to each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from attrisk.core import seeds
from attrisk.core.errors import InputError
from attrisk.core.progress import Progress
from attrisk.data.column import find, match
from attrisk.data.records import BLOCK_ROWS, Split
from attrisk.data.sampling import shuffled_sample, spaced_sample
from attrisk.data.secret import Secret
from attrisk.data.secret_building import DEFAULT_BINS, build_secret, is_continuous
from attrisk.data.sources import Source, as_source, describe
from attrisk.data.staging import Roles, header, stage
from attrisk.data.table import Table
from attrisk.feed.binding import bind, stage_and_bind
from attrisk.feed.target import Target
from attrisk.formats.manifest import HASH_METHOD, DataIdentity
from attrisk.formats.proxies import Proxies
from attrisk.models.diagnostics import ModelError
from attrisk.models.function import UserFunction
from attrisk.models.loading import LoadedModel, load_model, wrap_model
from attrisk.queries.recompute import Recompute, bind_recompute
from attrisk.runtime.executor import Executor, LocalExecutor
from attrisk.runtime.watchdog import doing
from attrisk.spec.audit import AuditSpec, SensitiveSpec
from attrisk.spec.model import ModelSpec
from attrisk.spec.policy import Limits

_RECOMPUTED_RECORDS = 1_000


@dataclass(frozen=True)
class InMemory:
    """Objects in memory that stand in for a spec's files."""

    tables: Mapping[Split, Any] = field(default_factory=dict)
    models: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Audit:
    """What a spec names, loaded. All columns are spelt as `table` spells them."""

    spec: AuditSpec
    sources: Mapping[Split, Source]
    table: Table
    label: str
    targets: Mapping[str, Target]
    secrets: tuple[Secret, ...]
    flagged: tuple[Secret, ...]
    """Private and potentially private columns to attack beside `secrets`, in the models that take them."""
    also_known: tuple[str, ...]
    subgroups: tuple[str, ...]
    unknown: tuple[tuple[str, ...], ...]
    proxies: Proxies | None
    warnings: tuple[str, ...]
    person: str | None
    """The column whose equal values mark the records of one person."""
    recomputes: Mapping[str, Recompute]
    """By the secret's name, as are the columns' own limits."""
    own_limits: Mapping[str, Limits | None]

    @property
    def data_identity(self) -> DataIdentity:
        """The hashes of the columns that the query logs depend on."""
        used = {self.label}.union(*(target.inputs for target in self.targets.values()))
        used.update(column for secret in self.secrets for column in secret.columns)
        columns = {name: self.table.columns[name].digest for name in sorted(used)}
        records = {str(split): size for split, size in self.table.sizes.items()}
        return DataIdentity(
            hash_method=HASH_METHOD,
            hash=seeds.digest(columns),
            label=self.label,
            records=records,
            columns=columns,
        )

    @property
    def model_digests(self) -> dict[str, str]:
        """Each model's hash, by name."""
        return {name: target.digest for name, target in self.targets.items()}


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


def load_inputs(
    spec: AuditSpec,
    in_memory: InMemory,
    progress: Progress,
    workers: Callable[[float], Executor] = lambda seconds: LocalExecutor(),
    queries_sent: Mapping[str, int] | None = None,
) -> Audit:
    """Load the models and the table, bind them, build the secrets, and search for proxies if asked.

    `workers` gives the executor that scans a table whose audit would take so many seconds. `queries_sent` has
    what each endpoint was sent by the run that this one resumes.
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
    roles = Roles(
        inputs={name for own in inputs.values() for name in own}.difference(*(group for _, group in entries)),
        identifiers={person} - used if person else (),
        training_only=set(saved) - used,
    )

    def staged(roles: Roles) -> Table:
        with progress.stage("Reading", 1):
            return stage(
                sources,
                spec.data,
                names.wanted,
                others=bool(private) or derives,
                split=spec.data.split,
                roles=roles,
                workers=workers,
            )

    def bound(table: Table) -> dict[str, Target]:
        return {name: bind(model, table, label, as_headed[name], spec.data) for name, model in models.items()}

    table, targets = stage_and_bind(staged, roles, bound, {*private, *(entry.column for entry, _ in entries)})
    secrets = tuple(_secret(spec, index, *entry, table) for index, entry in enumerate(entries))

    recomputes = {
        secret.name: _recompute(spec, index, secret, table, [label, *aside])
        for index, secret in enumerate(secrets)
        if spec.sensitive[index].recompute
    }
    secrets = tuple(
        replace(one, linked=recomputes[one.name].linked) if one.name in recomputes else one for one in secrets
    )
    proxies = _discover(spec, table, private, aside, progress) if private else None
    wanted = [*private, *proxies.flagged] if proxies and spec.proxies.attack else []
    taken = {label, *(column for secret in secrets for column in secret.columns)}
    extra = [name for name in dict.fromkeys(wanted) if any(name in given for given in inputs.values())]
    if not spec.sensitive:
        secrets = tuple(_private_secret(spec, table, name) for name in private if name != label)
        taken.update(private)
    flagged, refusals = _flagged_secrets(table, [name for name in extra if name not in taken])
    if not secrets and not flagged and (spec.policy.limits or not spec.membership):
        raise spec.error(
            "private", "the label cannot be inferred, since the attacker knows it. Add `sensitive`."
        )
    warnings = (*table.notes, *refusals)
    return Audit(
        spec,
        sources,
        table,
        label,
        targets,
        secrets,
        flagged,
        also_known,
        subgroups,
        unknown,
        proxies,
        warnings,
        person,
        recomputes,
        {entry.column: entry.policy for entry, _ in entries},
    )


def _columns_aside(spec: AuditSpec, names: ColumnNames) -> list[str]:
    """Find the columns that describe the records, and are no model's input unless it names them."""
    named = [
        ("data.split.column", spec.data.split and spec.data.split.column),
        ("data.person", spec.data.person),
    ]
    for model, entry in spec.models.items():
        named += [(f"models.{model}.saved_answers", name) for name in entry.saved_answers or ()]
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
        if isinstance(given := in_memory.models.get(name), LoadedModel):
            return replace(given, spec=entry)
        if name in in_memory.models:
            return wrap_model(name, in_memory.models[name], entry)
        with doing(f"Loading the model {name!r}", may_be_slow=entry.url is not None):
            return load_model(
                name, entry, trust_pickle=spec.trust_pickle, imports=spec.imports, folder=spec.folder
            )

    return {name: loaded(name, entry) for name, entry in spec.models.items()}


def _secret(
    spec: AuditSpec, index: int, entry: SensitiveSpec, one_hot: Sequence[str], table: Table
) -> Secret:
    try:
        return replace(build_secret(entry, table, one_hot), linked=entry.linked)
    except InputError as error:
        raise spec.error(f"sensitive[{index}]", str(error)) from None


def _recompute(
    spec: AuditSpec, index: int, secret: Secret, table: Table, withheld: Sequence[str]
) -> Recompute:
    """Bind a secret's `recompute` to every column but those `withheld`."""
    given, names = (
        spec.sensitive[index].recompute,
        [name for name in table.columns if not match(name, withheld)],
    )
    assert given is not None
    records = spaced_sample(table, "train", names, BLOCK_ROWS)
    sample = shuffled_sample(records.take(secret.truth(records) >= 0), _RECOMPUTED_RECORDS)
    try:
        return bind_recompute(UserFunction(given, spec.folder), table, names, secret, sample)
    except (InputError, ModelError) as error:
        raise spec.error(f"sensitive[{index}].recompute", str(error)) from None


def plain_entry(table: Table, name: str) -> SensitiveSpec:
    """Write the entry of `sensitive` for a column that the spec says nothing more about."""
    return SensitiveSpec(column=name, bins=DEFAULT_BINS if is_continuous(table, name) else None)


def _plain_secret(table: Table, name: str) -> Secret:
    return build_secret(plain_entry(table, name), table)


def _private_secret(spec: AuditSpec, table: Table, name: str) -> Secret:
    try:
        return _plain_secret(table, name)
    except InputError as error:
        fix = "Without `sensitive`, every private column is attacked: list there those that should be."
        raise spec.error("private", f"{error}\n{fix}") from None


def _flagged_secrets(table: Table, names: Sequence[str]) -> tuple[tuple[Secret, ...], list[str]]:
    secrets, refusals = [], []
    for name in names:
        try:
            secrets.append(_plain_secret(table, name))
        except InputError as error:
            refusals.append(f"The flagged column {name!r} was not attacked: {error}")
    return tuple(secrets), refusals


def _discover(
    spec: AuditSpec, table: Table, private: Sequence[str], aside: Sequence[str], progress: Progress
) -> Proxies:
    """Search for proxies among the columns that are not set `aside`. The result decides what is planned."""
    from attrisk.analyses.proxies.search import search

    options, named = spec.proxies, [*private, *spec.proxies.overrides]
    if excluded := [name for name in aside if not match(name, named)]:
        options = options.model_copy(update={"exclude": (*options.exclude, *excluded)})
    return search(table, private, options, table.executor, progress.stage, spec.seed)
