"""Stage 2: run the preflight, and plan each model, sensitive column and scenario."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

from attrisk import limits
from attrisk.attacks import ATTACKS
from attrisk.data.levels import Levels, levels_of
from attrisk.data.sampling import Sample
from attrisk.data.secret import Secret
from attrisk.errors import InputError, did_you_mean, listing
from attrisk.formats.summary import Feed
from attrisk.pipeline.load import Inputs
from attrisk.queries.method_choice import FEWEST_POINTS
from attrisk.queries.planner import QueryPlan, plan_queries
from attrisk.scoring.counts import Codebook, groupings_of
from attrisk.spec.audit import AuditSpec
from attrisk.targets.preflight.checks import preflight
from attrisk.targets.target import Target

_CODES_UP_TO = 50  # a subgroup column with no more numbers than this has a group for each
_MOST_INTERSECTIONS = 15
_MOST_SAMPLED_ANSWERS = 1 << 23  # records x candidates x classes held at once
_EVALUATION_RECORDS = 50_000
_MOST_SWEEP_STEPS = 20

Hidden: TypeAlias = tuple[str, ...]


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
    subgroups: Mapping[str, Levels]
    codebook: Codebook
    sample_size: int
    """About how many training records the attacks are fitted on."""

    @property
    def evaluation_size(self) -> int:
        """The size of the evaluation sample, whose guesses are kept for what counts cannot tell."""
        return min(self.sample_size, _EVALUATION_RECORDS)


@dataclass(frozen=True)
class AuditPlan:
    """All that an audit will query and attack."""

    inputs: Inputs
    shard_rows: int
    findings: tuple[FindingPlan, ...]
    warnings: tuple[str, ...]
    feeds: tuple[Feed, ...]

    @property
    def queries(self) -> list[QueryPlan]:
        return [scenario.queries for planned in self.findings for scenario in planned.scenarios]

    def swept_attacks(self, planned: FindingPlan) -> list[str]:
        """Name the attacks for which the sweep queries the model."""
        return [name for name in planned.attacks if self.inputs.spec.sweep and ATTACKS[name].joins_sweep]

    def hiding(self, planned: FindingPlan, unknown: Iterable[str]) -> ScenarioPlan:
        """Plan one more scenario, beyond those in the spec."""
        return _scenario(
            self.inputs, planned.target, planned.secret, unknown, self.shard_rows, planned.seconds_per_query
        )

    def check_caps(self, further: Iterable[QueryPlan]) -> None:
        """Refuse further queries if, with those planned, they would pass an endpoint's `max_queries`."""
        distinct = {one.hash: one for one in (*self.queries, *further)}.values()
        for name, entry in self.inputs.spec.models.items():
            needed = sum(queries.physical for queries in distinct if queries.model == name)
            if entry.max_queries is not None and needed > entry.max_queries:
                message = (
                    f"the audit needs about {needed:,} queries. Raise the cap, or lower `queries.budget`."
                )
                raise self.inputs.spec.error(f"models.{name}.max_queries", message)


def check_attacks(spec: AuditSpec) -> None:
    """Refuse unknown attacks, and a sweep without its attacks. This reads no file."""
    for index, name in enumerate(spec.attacks or ()):
        if name not in ATTACKS:
            hint = did_you_mean(name, ATTACKS) or f" The attacks are {listing(ATTACKS, len(ATTACKS))}."
            raise spec.error(f"attacks[{index}]", f"no attack {name!r}.{hint}")
    swept = [name for name, attack in ATTACKS.items() if attack.joins_sweep]
    ordering = [name for name, attack in ATTACKS.items() if attack.builds_attack_set]
    if spec.sweep and any(set(names).isdisjoint(spec.attacks or ATTACKS) for names in (swept, ordering)):
        needed = f"{' or '.join(swept)}, and {' or '.join(ordering)} to order the columns"
        raise spec.error("sweep", f"it needs {needed}. Add them to `attacks`.")


def plan_audit(inputs: Inputs, shard_rows: int) -> AuditPlan:
    """Run the preflight, and plan every scenario."""
    _check_unknown(inputs)
    findings, feeds, warnings = [], [], list(inputs.warnings)
    for target in inputs.targets.values():
        secrets = [*inputs.secrets, *(secret for secret in inputs.flagged if _takes(target, secret))]
        checked = preflight(target, inputs.table, secrets)
        warnings += checked.warnings
        feeds.append(checked.feed)
        findings += [
            _plan_finding(inputs, target, one, shard_rows, checked.seconds_per_query) for one in secrets
        ]
    warnings += [note for one in findings for scenario in one.scenarios for note in scenario.queries.notes]
    plan = AuditPlan(inputs, shard_rows, tuple(findings), tuple(dict.fromkeys(warnings)), tuple(feeds))
    swept = [
        one for planned in findings if plan.swept_attacks(planned) for one in _cheap_sweep(plan, planned)
    ]
    plan.check_caps(swept)
    return plan


def sweep_steps(columns: Sequence[str]) -> list[Hidden]:
    """List the columns that each step of a sweep hides. A wide table's steps each hide several more."""
    stride = -(-len(columns) // _MOST_SWEEP_STEPS) or 1
    return [tuple(columns[:count]) for count in range(len(columns), 0, -stride)][::-1]


def _cheap_sweep(plan: AuditPlan, planned: FindingPlan) -> list[QueryPlan]:
    """Plan a sweep that could be refused, so that one that cannot run is refused before any query.

    Only the attacks can tell its real order. This takes the cheaper of two: from the column with the fewest
    values to the one with the most, and the reverse.
    """
    spec, table = plan.inputs.spec, plan.inputs.table
    least = sum(table.sizes.values()) * len(planned.secret.value_of) * FEWEST_POINTS
    is_capped = spec.models[planned.target.name].max_queries is not None
    if least <= spec.queries.budget and not spec.queries.unknown_as_missing and not is_capped:
        return []
    order = sorted(planned.scenarios[0].known, key=lambda name: len(table.distinct(name, "train")[0]))
    sweeps = []
    for columns in (order, order[::-1]):
        try:
            sweeps.append([plan.hiding(planned, hidden).queries for hidden in sweep_steps(columns)])
        except InputError as error:
            refusal = str(error)
    if not sweeps:
        raise spec.error("sweep", refusal)
    return min(sweeps, key=lambda steps: sum(step.physical for step in steps))


def _takes(target: Target, secret: Secret) -> bool:
    return not set(secret.columns).isdisjoint(target.inputs)


def _known(inputs: Inputs, target: Target, secret: Secret) -> tuple[str, ...]:
    return tuple(
        name for name in dict.fromkeys([*target.inputs, *inputs.also_known]) if name not in secret.columns
    )


def _columns_behind(inputs: Inputs, names: Iterable[str]) -> set[str]:
    """Find the table's columns that hiding these names hides.

    A one-hot secret is hidden whole, whether it is named itself or by one of its columns.
    """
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


def _plan_finding(
    inputs: Inputs, target: Target, secret: Secret, shard_rows: int, speed: float
) -> FindingPlan:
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
    subgroups = _subgroup_levels(inputs, secret)
    sample_size = min(
        inputs.spec.sample, _MOST_SAMPLED_ANSWERS // (len(secret.value_of) * len(target.classes))
    )
    codebook = _codebook(target, secret, subgroups)
    return FindingPlan(target, secret, attacks, skipped, scenarios, speed, subgroups, codebook, sample_size)


def _refuse_same_names(inputs: Inputs, unknowns: Iterable[tuple[str, ...]]) -> None:
    """Refuse two scenarios that would have one name.

    The stored tables name a scenario by its columns joined with `+`, which a column's name may hold.
    """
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


def _subgroup_levels(inputs: Inputs, secret: Secret) -> dict[str, Levels]:
    """Cut the subgroup columns into groups, except the secret, and the label, which has its own breakdown."""
    names = [name for name in inputs.subgroups if name not in (inputs.label, *secret.columns)]
    if not names:
        return {}
    sample = Sample.of(inputs.table, ["train"], inputs.spec.sample).records(names)
    columns = inputs.table.columns
    return {
        name: levels_of(columns[name], sample[name], most=limits.GROUPS, few=_CODES_UP_TO) for name in names
    }


def _codebook(target: Target, secret: Secret, levels: Mapping[str, Levels]) -> Codebook:
    pairs = [(a, b) for a, b in combinations(levels, 2) if len(levels[a]) * len(levels[b]) <= limits.GROUPS]
    codebook = Codebook(
        secret.values,
        secret.positive,
        target.label,
        target.classes,
        {name: cut.names for name, cut in levels.items()},
        tuple(pairs[:_MOST_INTERSECTIONS]),
    )
    groupings_of(codebook)  # refuses too many groups now, and not after all the queries
    return codebook
