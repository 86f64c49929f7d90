"""Stage 2: run the preflight, and plan each model, sensitive column and scenario."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from attrisk import limits, seeds
from attrisk.arrays import Ints
from attrisk.attacks import ATTACKS
from attrisk.data.levels import Levels, levels_of
from attrisk.data.secret import Secret
from attrisk.data.table import Records
from attrisk.errors import did_you_mean, listing
from attrisk.formats.manifest import DataIdentity
from attrisk.pipeline.load import InMemory, Inputs, load_inputs
from attrisk.queries.planner import QueryPlan, plan_queries
from attrisk.report.progress import Progress
from attrisk.report.terminal import Forecast, ScenarioForecast
from attrisk.scoring.counts import Codebook, groupings_of
from attrisk.scoring.evidence import CodedColumn
from attrisk.spec.audit import AuditSpec
from attrisk.targets.preflight.checks import preflight
from attrisk.targets.target import Target

_CODES_UP_TO = 50  # a subgroup column with no more numbers than this has a group for each
_MOST_INTERSECTIONS = 15
_LEVELS_FROM = 10_000  # records whose quantiles cut a column for the slice search

# For one attack on one record, on one core, with Adult's ten columns.
_SECONDS_TO_LEARN = 25e-6
_SECONDS_TO_PREDICT = 0.6e-6
_SECONDS_TO_GUESS = 0.12e-6
_BYTES_OF_A_GUESS = 4


@dataclass(frozen=True)
class ScenarioPlan:
    """What the attacker does not know, and the queries that follow from it."""

    queries: QueryPlan
    known: tuple[str, ...]
    hides_other_secrets: bool = False


@dataclass(frozen=True)
class FindingPlan:
    """One model and one sensitive column: what a finding is about."""

    target: Target
    secret: Secret
    attacks: tuple[str, ...]
    skipped: Mapping[str, str]
    """Why the model does not allow an attack."""
    scenarios: tuple[ScenarioPlan, ...]
    """Full knowledge first."""
    seconds_per_query: float


@dataclass(frozen=True)
class AuditPlan:
    inputs: Inputs
    shard_rows: int
    findings: tuple[FindingPlan, ...]
    warnings: tuple[str, ...]

    @property
    def queries(self) -> list[QueryPlan]:
        return [scenario.queries for planned in self.findings for scenario in planned.scenarios]

    def hiding(self, planned: FindingPlan, unknown: Iterable[str]) -> ScenarioPlan:
        """One more scenario, beyond those in the spec."""
        return _scenario(
            self.inputs, planned.target, planned.secret, unknown, self.shard_rows, planned.seconds_per_query
        )


def check_attacks(spec: AuditSpec) -> None:
    """What can be refused without reading any file."""
    for index, name in enumerate(spec.attacks or ()):
        if name not in ATTACKS:
            hint = did_you_mean(name, ATTACKS) or f" The attacks are {listing(ATTACKS, len(ATTACKS))}."
            raise spec.error(f"attacks[{index}]", f"no attack {name!r}.{hint}")
    if spec.sweep and not {"csmia", "lomia"} <= set(spec.attacks or ATTACKS):
        raise spec.error("sweep", "it needs csmia, and lomia to order the columns. Add them to `attacks`.")


def data_identity(inputs: Inputs) -> DataIdentity:
    used = {inputs.label}.union(*(target.inputs for target in inputs.targets.values()))
    used.update(column for secret in inputs.secrets for column in secret.columns)
    columns = {name: inputs.table.columns[name].digest for name in sorted(used)}
    records = {str(split): size for split, size in inputs.table.sizes.items()}
    return DataIdentity(hash=seeds.digest(columns), label=inputs.label, records=records, columns=columns)


def plan_audit(inputs: Inputs, shard_rows: int) -> AuditPlan:
    """Run the preflight, and plan every scenario."""
    _check_unknown(inputs)
    findings, warnings = [], list(inputs.warnings)
    for target in inputs.targets.values():
        secrets = [*inputs.secrets, *(secret for secret in inputs.flagged if _takes(target, secret))]
        checked = preflight(target, inputs.table, secrets)
        warnings += checked.warnings
        findings += [_subject(inputs, target, one, shard_rows, checked.seconds_per_query) for one in secrets]
    for name, entry in inputs.spec.models.items():
        own = [scenario for one in findings if one.target.name == name for scenario in one.scenarios]
        needed = sum(scenario.queries.physical for scenario in own)
        if entry.max_queries is not None and needed > entry.max_queries:
            message = f"the audit needs about {needed:,} queries. Raise the cap, or lower `queries.budget`."
            raise inputs.spec.error(f"models.{name}.max_queries", message)
    warnings += [note for one in findings for scenario in one.scenarios for note in scenario.queries.notes]
    return AuditPlan(inputs, shard_rows, tuple(findings), tuple(dict.fromkeys(warnings)))


def _takes(target: Target, secret: Secret) -> bool:
    return not set(secret.columns).isdisjoint(target.inputs)


def _known(inputs: Inputs, target: Target, secret: Secret) -> tuple[str, ...]:
    return tuple(
        name for name in dict.fromkeys([*target.inputs, *inputs.also_known]) if name not in secret.columns
    )


def _columns_behind(inputs: Inputs, names: Iterable[str]) -> set[str]:
    """A one-hot secret is hidden whole, whether it is named itself or by one of its columns."""
    hidden = set(names)
    for secret in inputs.secrets:
        if not hidden.isdisjoint([secret.name, *secret.columns]):
            hidden.update(secret.columns)
    return hidden


def _check_unknown(inputs: Inputs) -> None:
    usable = set(inputs.also_known).union(*(target.inputs for target in inputs.targets.values()))
    usable.update(secret.name for secret in inputs.secrets)
    for index, scenario in enumerate(inputs.unknown):
        for name in scenario:
            if name == inputs.label:
                raise inputs.spec.error(
                    f"unknown[{index}]", f"every attack needs the label {name!r}. Remove it."
                )
            if name not in usable:
                message = f"no model takes {name!r}, so the attacker never knows it. Remove it."
                raise inputs.spec.error(f"unknown[{index}]", message)


def _subject(inputs: Inputs, target: Target, secret: Secret, shard_rows: int, speed: float) -> FindingPlan:
    is_input, known = _takes(target, secret), set(_known(inputs, target, secret))

    def hideable(names: Sequence[str]) -> tuple[str, ...]:
        own = (secret.name, *secret.columns)
        return tuple(
            sorted({name for name in names if name not in own and known & _columns_behind(inputs, [name])})
        )

    is_one_of_several = len(inputs.secrets) > 1 and any(secret is listed for listed in inputs.secrets)
    others = hideable([other.name for other in inputs.secrets]) if is_one_of_several else None
    unknowns = [(), *map(hideable, inputs.unknown), others or ()] if is_input else [()]
    _refuse_same_names(inputs, unknowns)
    scenarios = tuple(
        _scenario(inputs, target, secret, unknown, shard_rows, speed, hides_other_secrets=unknown == others)
        for unknown in dict.fromkeys(unknowns)
    )
    skipped = {
        name: obstacle
        for name, attack in ATTACKS.items()
        if (obstacle := attack.obstacle(has_scores=target.has_scores, is_input=is_input))
    }
    attacks = tuple(
        name for name in ATTACKS if name in (inputs.spec.attacks or ATTACKS) and name not in skipped
    )
    return FindingPlan(target, secret, attacks, skipped, scenarios, speed)


def _refuse_same_names(inputs: Inputs, unknowns: Iterable[tuple[str, ...]]) -> None:
    """The stored tables name a scenario by its columns joined with `+`, which a column's name may hold."""
    named: dict[str, tuple[str, ...]] = {}
    for unknown in unknowns:
        if named.setdefault(name := "+".join(unknown), unknown) != unknown:
            raise inputs.spec.error("unknown", f"two scenarios would both be called {name!r}. Remove one.")


def _scenario(
    inputs: Inputs,
    target: Target,
    secret: Secret,
    unknown: Iterable[str],
    shard_rows: int,
    seconds_per_query: float,
    hides_other_secrets: bool = False,
) -> ScenarioPlan:
    names = tuple(sorted(unknown))
    queries = plan_queries(
        target,
        inputs.table,
        secret,
        names,
        inputs.spec.queries,
        shard_rows,
        others=inputs.secrets,
        seconds_per_query=seconds_per_query,
    )
    hidden = _columns_behind(inputs, names)
    return ScenarioPlan(
        queries,
        tuple(name for name in _known(inputs, target, secret) if name not in hidden),
        hides_other_secrets,
    )


def groupings(inputs: Inputs, planned: FindingPlan) -> dict[str, Levels]:
    """The subgroup columns, but for the label, which has its own breakdown, and the secret itself."""
    names = [name for name in inputs.subgroups if name not in (inputs.label, *planned.secret.columns)]
    if not names:
        return {}
    sample = inputs.table.sample("train", inputs.spec.sample, names=names)
    columns = inputs.table.columns
    return {
        name: levels_of(columns[name], sample[name], most=limits.GROUPS, few=_CODES_UP_TO) for name in names
    }


def codebook(planned: FindingPlan, levels: Mapping[str, Levels]) -> Codebook:
    pairs = [(a, b) for a, b in combinations(levels, 2) if len(levels[a]) * len(levels[b]) <= limits.GROUPS]
    return Codebook(
        planned.secret.values,
        planned.secret.positive,
        planned.target.label,
        planned.target.classes,
        {name: cut.names for name, cut in levels.items()},
        tuple(pairs[:_MOST_INTERSECTIONS]),
    )


def check_sizes(plan: AuditPlan) -> None:
    """Refuse a subgroup column with too many groups to count now, and not after all the queries."""
    for planned in plan.findings:
        groupings_of(codebook(planned, groupings(plan.inputs, planned)))


def coded_columns(inputs: Inputs, planned: FindingPlan, rows: Ints, size: int) -> dict[str, CodedColumn]:
    """The known and subgroup columns, cut into levels, on the kept training `rows` and a holdout sample."""
    table, seed = inputs.table, inputs.spec.seed
    given = dict.fromkeys([*planned.scenarios[0].known, *inputs.subgroups])
    names = [name for name in given if name not in (inputs.label, *planned.secret.columns)]
    train = _at_rows(table.sample("train", size, seed, names), rows)
    holdout = table.sample("holdout", size, seed, names) if "holdout" in table.sizes else None
    coded = {}
    for name in names:
        levels = levels_of(table.columns[name], train[name][:: len(train) // _LEVELS_FROM + 1])
        coded[name] = CodedColumn(
            levels.names, levels.codes(train[name]), None if holdout is None else levels.codes(holdout[name])
        )
    return coded


def _at_rows(records: Records, rows: Ints) -> Records:
    return records if len(records) == len(rows) else records.take(np.searchsorted(records.rows, rows))


def forecast_audit(spec: AuditSpec, progress: Progress) -> Forecast:
    """Run the preflight and plan the audit. Nothing is written."""
    check_attacks(spec)
    inputs = load_inputs(spec, InMemory(), progress)
    plan = plan_audit(inputs, spec.shard_rows)
    check_sizes(plan)
    records = sum(inputs.table.sizes.values())
    guesses = sum(len(planned.attacks) * len(planned.scenarios) for planned in plan.findings) * records
    sweep = (
        f"`sweep` adds a scenario for each column hidden, of at most {spec.queries.budget:,} queries each."
    )
    return Forecast(
        records=dict(inputs.table.sizes),
        scenarios=tuple(
            ScenarioForecast.model_validate(queries, from_attributes=True) for queries in plan.queries
        ),
        seconds=sum(queries.seconds for queries in plan.queries) + _attack_seconds(plan),
        disk_bytes=sum(queries.disk_bytes for queries in plan.queries) + guesses * _BYTES_OF_A_GUESS,
        warnings=(*plan.warnings, sweep) if spec.sweep else plan.warnings,
    )


def parallel_seconds(plan: AuditPlan) -> float:
    """How long the work that Ray could share out would take in process."""
    local = [queries for queries in plan.queries if not plan.inputs.targets[queries.model].is_remote]
    return sum(queries.seconds for queries in local) + _attack_seconds(plan)


def _attack_seconds(plan: AuditPlan) -> float:
    sizes = plan.inputs.table.sizes
    sampled, records = min(sizes["train"], plan.inputs.spec.sample), sum(sizes.values())

    def seconds(planned: FindingPlan) -> float:
        learners = sum(ATTACKS[name].learns for name in planned.attacks)
        learning = learners * (sampled * _SECONDS_TO_LEARN + records * _SECONDS_TO_PREDICT)
        return len(planned.scenarios) * (learning + len(planned.attacks) * records * _SECONDS_TO_GUESS)

    return sum(map(seconds, plan.findings))
