"""Stage 2: run the preflight, and plan each model, sensitive column and scenario."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeAlias

from attrisk import limits
from attrisk.attacks import ATTACKS
from attrisk.data.derived_secrets import BLANK_SUFFIX, with_linked
from attrisk.data.levels import Levels, levels_of
from attrisk.data.people import PersonKey
from attrisk.data.sampling import Sample
from attrisk.data.secret import Secret
from attrisk.errors import InputError, did_you_mean, listing
from attrisk.formats.summary import Feed
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.subjects import Subject, blank_subjects, named_subject
from attrisk.queries.method_choice import FEWEST_POINTS
from attrisk.queries.planner import QueryPlan, plan_queries
from attrisk.scoring.counts import Codebook, groupings_of
from attrisk.spec.audit import AuditSpec
from attrisk.targets.preflight.checks import Preflight, preflight
from attrisk.targets.target import Target

_CODES_UP_TO = 50  # a subgroup column with no more numbers than this has a group for each
_MOST_INTERSECTIONS = 15
_MOST_SAMPLED_ANSWERS = 1 << 23  # records x candidates x classes held at once
_EVALUATION_RECORDS = 50_000
_MOST_SWEEP_STEPS = 20
_LINKED = "(linked)"  # tells a scenario that moves some columns from the spec's own that only hides them

Hidden: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class ScenarioPlan:
    """What the attacker does not know, and the queries and attacks that follow from it."""

    queries: QueryPlan
    known: tuple[str, ...]
    attacks: tuple[str, ...]
    skipped: Mapping[str, str]
    """Why the model does not allow an attack."""
    hides_other_secrets: bool = False
    moves_stand_ins: bool = False
    """Whether its candidates set inputs that the search found. No attack carries over from full knowledge."""

    @property
    def secret(self) -> Secret:
        return self.queries.strategy.secret

    @property
    def knows_the_rest(self) -> bool:
        """Whether the attacker knows every column that the candidates do not set."""
        return self.moves_stand_ins or not self.queries.unknown


@dataclass(frozen=True)
class FindingPlan:
    """One model and one sensitive column: what a finding is about."""

    target: Target
    subject: Subject
    scenarios: tuple[ScenarioPlan, ...]
    """Full knowledge first."""
    checked: Preflight
    subgroups: Mapping[str, Levels]
    codebook: Codebook
    sample_size: int
    """About how many training records the attacks are fitted on."""
    unmoved: tuple[str, ...] = ()
    """Inputs that stand in for the secret, and that no scenario moves."""
    gaps: tuple[str, ...] = ()
    """Sentences on attacks that were due and did not fit the spec's budget."""

    @property
    def secret(self) -> Secret:
        return self.subject.secret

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
        is_swept = self.inputs.spec.sweep and not planned.subject.blank_of
        return [name for name in planned.scenarios[0].attacks if is_swept and ATTACKS[name].joins_sweep]

    def hiding(self, planned: FindingPlan, unknown: Iterable[str]) -> ScenarioPlan:
        """Plan one more scenario, beyond those in the spec."""
        return _scenario(
            self.inputs, planned.target, planned.subject, unknown, self.shard_rows, planned.checked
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
    person = PersonKey.of(inputs.table, [inputs.person]) if inputs.person else None
    findings, preflights, secrets_of = [], {}, {}
    for name, target in inputs.targets.items():
        secrets = secrets_of[name] = [
            *inputs.secrets,
            *(one for one in inputs.flagged if _takes(target, one)),
        ]
        checked = preflights[name] = preflight(target, inputs.table, secrets, person)
        findings += [
            _plan_finding(inputs, target, named_subject(inputs, target, one), shard_rows, checked)
            for one in secrets
        ]
    warnings = (*inputs.warnings, *(text for checked in preflights.values() for text in checked.warnings))
    plan = AuditPlan(
        inputs, shard_rows, tuple(findings), warnings, tuple(one.feed for one in preflights.values())
    )
    swept = [
        one for planned in findings if plan.swept_attacks(planned) for one in _cheap_sweep(plan, planned)
    ]
    plan.check_caps(swept)

    # What the spec did not ask for is added where it fits, and never makes the audit fail.
    for place in range(len(findings)):
        plan = _with_stand_ins(plan, place, swept)
    for name, target in inputs.targets.items():
        for subject in blank_subjects(inputs, target, secrets_of[name]):
            plan = _with_blank(plan, target, subject, preflights[name], swept)
    _check_accepted(plan)
    notes = (note for queries in plan.queries for note in queries.notes)
    return replace(plan, warnings=tuple(dict.fromkeys([*plan.warnings, *notes])))


def _with_stand_ins(plan: AuditPlan, place: int, swept: Sequence[QueryPlan]) -> AuditPlan:
    """Give one finding a scenario for each set of inputs that stands in for its secret."""
    inputs, planned, warnings = plan.inputs, plan.findings[place], list(plan.warnings)
    subject, scenarios = planned.subject, list(planned.scenarios)
    unmoved = list(subject.stand_ins.unresolved)
    for names in subject.stand_ins.sets:
        linked = replace(
            subject,
            secret=with_linked(subject.secret, names, inputs.table),
            recompute=None,
            known=tuple(name for name in subject.known if name not in names),
        )
        is_taken = any(set(one.queries.unknown) == set(names) for one in scenarios)
        unknown = (*names, _LINKED) if is_taken else names
        try:
            scenario = _scenario(inputs, planned.target, linked, unknown, plan.shard_rows, planned.checked)
            plan.check_caps([*swept, *(one.queries for one in (*scenarios, scenario))])
            scenarios.append(replace(scenario, moves_stand_ins=True))
        except InputError as error:
            unmoved += names
            warnings.append(
                f"{subject.secret.name!r} was not attacked through {listing(names)}. {_one_line(error)}"
            )
    sample_size = min(_sample_size(inputs, planned.target, one.secret) for one in scenarios)
    planned = replace(
        planned, scenarios=tuple(scenarios), sample_size=sample_size, unmoved=tuple(dict.fromkeys(unmoved))
    )
    findings = (*plan.findings[:place], planned, *plan.findings[place + 1 :])
    return replace(plan, findings=findings, warnings=tuple(warnings))


def _with_blank(
    plan: AuditPlan, target: Target, subject: Subject, checked: Preflight, swept: Sequence[QueryPlan]
) -> AuditPlan:
    """Add the finding on who left a column blank."""
    try:
        planned = _plan_finding(plan.inputs, target, subject, plan.shard_rows, checked)
        plan.check_caps([*swept, planned.scenarios[0].queries])
    except InputError as error:
        warning = f"Whether {subject.blank_of!r} is blank was not attacked. {_one_line(error)}"
        findings = tuple(
            replace(one, gaps=(warning,))
            if one.target is target and one.secret.name == subject.blank_of
            else one
            for one in plan.findings
        )
        return replace(plan, findings=findings, warnings=(*plan.warnings, warning))
    return _with_stand_ins(replace(plan, findings=(*plan.findings, planned)), len(plan.findings), swept)


def _one_line(error: InputError) -> str:
    return " ".join(str(error).split())


def _check_accepted(plan: AuditPlan) -> None:
    """Refuse an accepted risk that is about no finding or no limit, since it would quietly do nothing."""
    spec = plan.inputs.spec
    own_limits = {one.secret.name: one.subject.limits for one in plan.findings}
    # A retrained model may give no finding on blanks any more.
    own_limits |= {
        name + BLANK_SUFFIX: own for name, own in own_limits.items() if not name.endswith(BLANK_SUFFIX)
    }
    for index, risk in enumerate(spec.policy.accepted):
        key = f"policy.accepted[{index}]"
        for field, name, names in (
            ("sensitive", risk.sensitive, own_limits),
            ("model", risk.model, spec.models),
        ):
            if name is not None and name not in names:
                hint = did_you_mean(name, names) or f" It has {listing(names)}."
                raise spec.error(f"{key}.{field}", f"the audit has no {name!r}.{hint}")
        if risk.limit not in spec.policy.with_limits(own_limits[risk.sensitive]).limits:
            raise spec.error(
                f"{key}.limit", f"{risk.limit} is not set for {risk.sensitive!r}. Set it, or remove this."
            )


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
    inputs: Inputs, target: Target, subject: Subject, shard_rows: int, checked: Preflight
) -> FindingPlan:
    secret, known = subject.secret, set(subject.known)

    def hideable(names: Sequence[str]) -> tuple[str, ...]:
        own = (secret.name, *secret.columns)
        return tuple(
            sorted({name for name in names if name not in own and known & _columns_behind(inputs, [name])})
        )

    listed = [other.name for other in inputs.secrets]
    others = hideable(listed) if len(listed) > 1 and secret.name in listed else None
    has_scenarios = subject.is_read_by(target) and not subject.blank_of
    unknowns = [(), *map(hideable, inputs.unknown), others or ()] if has_scenarios else [()]
    _refuse_same_names(inputs, unknowns)
    scenarios = tuple(
        replace(
            _scenario(inputs, target, subject, unknown, shard_rows, checked),
            hides_other_secrets=unknown == others,
        )
        for unknown in dict.fromkeys(unknowns)
    )
    subgroups = _subgroup_levels(inputs, secret)
    codebook, sample_size = _codebook(target, secret, subgroups), _sample_size(inputs, target, secret)
    return FindingPlan(target, subject, scenarios, checked, subgroups, codebook, sample_size)


def _sample_size(inputs: Inputs, target: Target, secret: Secret) -> int:
    return min(inputs.spec.sample, _MOST_SAMPLED_ANSWERS // (len(secret.value_of) * len(target.classes)))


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
    subject: Subject,
    unknown: Iterable[str],
    shard_rows: int,
    checked: Preflight,
) -> ScenarioPlan:
    names = tuple(sorted(unknown))
    queries = plan_queries(
        target,
        inputs.table,
        subject.secret,
        names,
        inputs.spec.queries,
        shard_rows,
        others=inputs.secrets,
        seconds_per_query=checked.seconds_per_query,
        recompute=subject.recompute,
    )
    skipped = {
        name: obstacle
        for name, attack in ATTACKS.items()
        if (obstacle := attack.obstacle(has_scores=target.has_scores, is_input=subject.is_read_by(target)))
    }
    attacks = tuple(
        name for name in ATTACKS if name in (inputs.spec.attacks or ATTACKS) and name not in skipped
    )
    hidden = _columns_behind(inputs, names)
    return ScenarioPlan(
        queries, tuple(name for name in subject.known if name not in hidden), attacks, skipped
    )


def _subgroup_levels(inputs: Inputs, secret: Secret) -> dict[str, Levels]:
    """Cut the subgroup columns into groups, except the secret, and the label, which has its own breakdown."""
    names = [name for name in inputs.subgroups if name not in (inputs.label, *secret.own_columns)]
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
