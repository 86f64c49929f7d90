"""Plan the findings: each one's scenarios, with their queries and attacks, within the budget and caps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeAlias

from attrisk.analyses.analysis import Plan
from attrisk.analyses.attribute.attacks import ATTACKS, EXPOSURE, applying
from attrisk.analyses.attribute.attacks.declaration import Attack, Reuse
from attrisk.analyses.attribute.counts import groupings_of
from attrisk.analyses.attribute.hints import through_hints
from attrisk.analyses.attribute.outcomes import Codebook
from attrisk.analyses.attribute.subjects import Subject, blank_subject, named_subject
from attrisk.analyses.audit import Audit
from attrisk.core import limits
from attrisk.core.errors import InputError, did_you_mean, listing, one_line
from attrisk.data.levels import Levels
from attrisk.data.secret import Secret
from attrisk.data.secret_building import BLANK_SUFFIX, with_linked
from attrisk.feed.target import Target
from attrisk.formats.summary import Doubt
from attrisk.policy.doubts import doubt
from attrisk.queries.method_choice import FEWEST_POINTS
from attrisk.queries.planner import QueryPlan, plan_queries
from attrisk.spec.audit import AuditSpec

_MOST_INTERSECTIONS = 15
_MOST_SAMPLED_ANSWERS = 1 << 23  # records x candidates x classes held at once
_MOST_SAMPLED_CELLS = 1 << 27  # records x columns held at once
_EVALUATION_RECORDS = 50_000
_LINKED = "(linked)"  # tells a scenario that moves some columns from the spec's own that only hides them
_MOST_SWEEP_STEPS = 20
_SPARE_QUERIES = 2_000  # of a cap, which the preflight and retries draw on too
Hidden: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class ScenarioPlan:
    """What the attacker does not know, and the queries and attacks that follow from it."""

    queries: QueryPlan
    known: tuple[str, ...]
    attacks: tuple[str, ...]
    skipped: Mapping[str, str]
    """Why the model does not allow an attack."""
    is_pinned: bool = False
    hides_other_secrets: bool = False
    moves_stand_ins: bool = False
    """Whether its candidates set inputs that the search found. No attack carries over from full knowledge."""
    through_hints: bool = False
    """Whether those inputs only hint at a secret that the model lacks. It counts for memorisation alone."""

    @property
    def secret(self) -> Secret:
        return self.queries.strategy.secret

    @property
    def knows_the_rest(self) -> bool:
        """Whether the attacker knows every column that the candidates do not set."""
        return self.moves_stand_ins or not self.queries.unknown

    @property
    def attacks_to_fit(self) -> list[Attack]:
        """Those of its attacks that keep no model from full knowledge."""
        attacks = (ATTACKS[name] for name in self.attacks)
        return [attack for attack in attacks if self.knows_the_rest or attack.reuse is Reuse.NOTHING]


@dataclass(frozen=True, kw_only=True)
class FindingPlan(Subject):
    """A subject with its scenarios, and what they share."""

    scenarios: tuple[ScenarioPlan, ...]
    """Full knowledge first."""
    overlaps: tuple[Doubt, ...]
    """What the holdout shares with the training split."""
    subgroups: Mapping[str, Levels]
    codebook: Codebook
    sample_size: int
    """About how many training records the attacks are fitted on."""
    unvaried_stand_ins: tuple[str, ...] = ()
    """Inputs that stand in for the secret, and that no scenario moves."""
    gaps: tuple[Doubt, ...] = ()
    """Attacks that were due and did not fit the spec's budget."""
    warnings: tuple[str, ...] = ()

    @property
    def evaluation_size(self) -> int:
        """The size of the evaluation sample, whose guesses are kept for what counts cannot tell."""
        return min(self.sample_size, _EVALUATION_RECORDS)


def plan_findings(plan: Plan) -> list[FindingPlan]:
    """Plan each model's finding on each of its secrets, and then those on who left a secret blank."""
    audit = plan.audit
    _check_unknown(audit)
    asked = [(target, secret) for target in audit.targets.values() for secret in audit.secrets_of(target)]
    findings = [_plan_finding(plan, named_subject(audit, target, secret)) for target, secret in asked]
    swept = [
        one for planned in findings if swept_attacks(audit, planned) for one in _cheap_sweep(plan, planned)
    ]

    def so_far() -> list[QueryPlan]:
        return [*swept, *(scenario.queries for planned in findings for scenario in planned.scenarios)]

    # What the spec did not ask for is added where it fits, and never makes the audit fail.
    plan.check_caps(so_far())
    for place, planned in enumerate(findings):
        findings[place] = _with_stand_ins(plan, planned, so_far())
    for place, (target, secret) in enumerate(asked):
        try:
            if subject := blank_subject(audit, target, secret):
                blank = _plan_finding(plan, subject)
                plan.check_caps([*so_far(), blank.scenarios[0].queries])
                findings.append(_with_stand_ins(plan, blank, so_far()))
        except InputError as error:
            gap = doubt("blanks-not-attacked", column=secret.name, cause=one_line(error))
            findings[place] = replace(findings[place], gaps=(gap,))
    for place in range(len(asked)):
        findings[place] = _with_hints(plan, findings[place], so_far())
    _check_accepted(audit, findings)
    return findings


def swept_attacks(audit: Audit, planned: FindingPlan) -> list[str]:
    """Name the attacks for which the sweep queries the model."""
    is_swept = audit.spec.sweep and not (audit.is_brief or planned.blank_of)
    return [name for name in planned.scenarios[0].attacks if is_swept and ATTACKS[name].joins_sweep]


def _plan_finding(plan: Plan, subject: Subject) -> FindingPlan:
    """Plan a subject under full knowledge, and in each scenario of the spec that bears on it."""
    audit, target, secret = plan.audit, subject.target, subject.secret
    known = set(subject.known)

    def hideable(names: Sequence[str]) -> tuple[str, ...]:
        own = (secret.name, *secret.columns)
        return tuple(
            sorted({name for name in names if name not in own and known & _columns_behind(audit, [name])})
        )

    listed = [other.name for other in audit.secrets]
    others = hideable(listed) if len(listed) > 1 and secret.name in listed else None
    has_scenarios = subject.is_read and not subject.blank_of
    unknowns = [(), *map(hideable, audit.unknown), others or ()] if has_scenarios else [()]
    _refuse_same_names(audit, unknowns)
    scenarios = tuple(
        replace(plan_scenario(plan, subject, unknown), hides_other_secrets=unknown == others)
        for unknown in dict.fromkeys(unknowns)
    )
    subgroups = audit.subgroup_levels(secret.own_columns)
    return FindingPlan(
        **vars(subject),
        scenarios=scenarios,
        overlaps=plan.checked[target.name].overlaps,
        subgroups=subgroups,
        codebook=_codebook(target, secret, subgroups),
        sample_size=_sample_size(audit, target, secret),
    )


def _with_stand_ins(plan: Plan, planned: FindingPlan, others: Sequence[QueryPlan]) -> FindingPlan:
    """Add a scenario for each set of inputs that stands in for the secret, within the budget and caps."""
    unvaried = list(planned.stand_ins.unvaried)
    for names in planned.stand_ins.sets:
        try:
            scenario = _moving(plan, planned, with_linked(planned.secret, names, plan.audit.table), names)
            plan.check_caps([*others, *(one.queries for one in (*planned.scenarios, scenario))])
            planned = _with_scenario(plan.audit, planned, scenario)
        except InputError as error:
            unvaried += names
            planned = _not_attacked(planned, names, error)
    return replace(planned, unvaried_stand_ins=tuple(dict.fromkeys(unvaried)))


def _with_hints(plan: Plan, planned: FindingPlan, others: Sequence[QueryPlan]) -> FindingPlan:
    """Add a scenario through the hints at a secret that the model lacks or ignores, if it fits."""
    audit, secret = plan.audit, planned.secret
    is_ignored = secret.name in plan.checked[planned.target.name].ignored and not secret.linked
    if (planned.is_read and not is_ignored) or set(EXPOSURE).isdisjoint(audit.spec.attacks or ATTACKS):
        return planned
    if (hinted := through_hints(planned, audit.table)) is None:
        return planned
    try:
        scenario = _moving(plan, planned, hinted, hinted.linked)
        plan.check_caps(
            [*others, replace(scenario.queries, physical=scenario.queries.physical + _SPARE_QUERIES)]
        )
    except InputError as error:
        return _not_attacked(planned, hinted.linked, error)
    attacks = tuple(name for name in scenario.attacks if name in EXPOSURE)
    scenario = replace(scenario, attacks=attacks, through_hints=True)
    return _with_scenario(audit, planned, scenario) if attacks else planned


def _moving(plan: Plan, planned: FindingPlan, secret: Secret, names: tuple[str, ...]) -> ScenarioPlan:
    """Plan the scenario in which the candidates of this form of the secret also set some inputs."""
    known = tuple(name for name in planned.known if name not in names)
    is_taken = any(set(one.queries.unknown) == set(names) for one in planned.scenarios)
    subject = replace(planned, secret=secret, recompute=None, known=known)
    return replace(
        plan_scenario(plan, subject, (*names, _LINKED) if is_taken else names), moves_stand_ins=True
    )


def _with_scenario(audit: Audit, planned: FindingPlan, scenario: ScenarioPlan) -> FindingPlan:
    size = min(planned.sample_size, _sample_size(audit, planned.target, scenario.secret))
    return replace(planned, scenarios=(*planned.scenarios, scenario), sample_size=size)


def _not_attacked(planned: FindingPlan, names: Sequence[str], error: InputError) -> FindingPlan:
    warning = f"{planned.secret.name!r} was not attacked through {listing(names)}. {one_line(error)}"
    return replace(planned, warnings=(*planned.warnings, warning))


def plan_scenario(plan: Plan, subject: Subject, unknown: Iterable[str]) -> ScenarioPlan:
    """Plan the queries and attacks of an attacker who lacks the `unknown` columns."""
    audit, target, checked = plan.audit, subject.target, plan.checked[subject.target.name]
    names = tuple(sorted(unknown))
    queries = plan_queries(
        target,
        audit.table,
        subject.secret,
        names,
        audit.spec.queries,
        plan.shard_rows,
        others=audit.secrets,
        seconds_per_query=checked.seconds_per_query,
        recompute=subject.recompute,
    )
    existing = applying(ATTACKS, is_pinned=checked.is_pinned)
    skipped = {
        name: obstacle
        for name in existing
        if (obstacle := ATTACKS[name].obstacle(has_scores=target.has_scores, is_input=subject.is_read))
    }
    attacks = tuple(
        name for name in existing if name in (audit.spec.attacks or ATTACKS) and name not in skipped
    )
    hidden = _columns_behind(audit, names)
    known = tuple(name for name in subject.known if name not in hidden)
    return ScenarioPlan(queries, known, attacks, skipped, checked.is_pinned)


def _sample_size(audit: Audit, target: Target, secret: Secret) -> int:
    answers = len(secret.value_of) * len(target.task.names)
    columns = len({*target.inputs, *audit.also_known})
    return min(audit.spec.sample, _MOST_SAMPLED_ANSWERS // answers, _MOST_SAMPLED_CELLS // columns)


def _columns_behind(audit: Audit, names: Iterable[str]) -> set[str]:
    """Find the table's columns that hiding these names hides.

    A one-hot secret is hidden whole, whether it is named itself or by one of its columns.
    """
    hidden = set(names)
    for secret in audit.secrets:
        if not hidden.isdisjoint([secret.name, *secret.columns]):
            hidden.update(secret.columns)
    return hidden


def _refuse_same_names(audit: Audit, unknowns: Iterable[tuple[str, ...]]) -> None:
    """Refuse two scenarios that would have one name.

    The stored tables name a scenario by its columns joined with `+`, which a column's name may hold.
    """
    named: dict[str, tuple[str, ...]] = {}
    for unknown in unknowns:
        if named.setdefault(name := "+".join(unknown), unknown) != unknown:
            raise audit.spec.error("unknown", f"two scenarios would both be called {name!r}. Remove one.")


def _codebook(target: Target, secret: Secret, levels: Mapping[str, Levels]) -> Codebook:
    pairs = [(a, b) for a, b in combinations(levels, 2) if len(levels[a]) * len(levels[b]) <= limits.GROUPS]
    codebook = Codebook(
        secret.values,
        secret.positive,
        target.label,
        target.task.names,
        {name: cut.names for name, cut in levels.items()},
        tuple(pairs[:_MOST_INTERSECTIONS]),
        target.task.quartile_range,
    )
    groupings_of(codebook)  # refuses too many groups now, and not after all the queries
    return codebook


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


def sweep_steps(columns: Sequence[str]) -> list[Hidden]:
    """List the columns that each step of a sweep hides. A wide table's steps each hide several more."""
    stride = -(-len(columns) // _MOST_SWEEP_STEPS) or 1
    return [tuple(columns[:count]) for count in range(len(columns), 0, -stride)][::-1]


def _check_unknown(audit: Audit) -> None:
    usable = set(audit.also_known).union(*(target.inputs for target in audit.targets.values()))
    usable.update(secret.name for secret in audit.secrets)
    for index, scenario in enumerate(audit.unknown):
        for name in scenario:
            if name == audit.label:
                raise audit.spec.error(
                    f"unknown[{index}]", f"every attack needs the label {name!r}. Remove it."
                )
            if name not in usable:
                message = f"no model takes {name!r}, so the attacker never knows it. Remove it."
                raise audit.spec.error(f"unknown[{index}]", message)


def _cheap_sweep(plan: Plan, planned: FindingPlan) -> list[QueryPlan]:
    """Plan a sweep that could be refused, so that one that cannot run is refused before any query.

    Only the attacks can tell its real order. This takes the cheaper of two: from the column with the fewest
    values to the one with the most, and the reverse.
    """
    spec, table = plan.audit.spec, plan.audit.table
    least = sum(table.sizes.values()) * len(planned.secret.value_of) * FEWEST_POINTS
    is_capped = planned.target.model.spec.max_queries is not None
    if least <= spec.queries.budget and not spec.queries.unknown_as_missing and not is_capped:
        return []
    order = sorted(planned.scenarios[0].known, key=lambda name: len(table.distinct(name, "train")[0]))
    sweeps = []
    for columns in (order, order[::-1]):
        try:
            sweeps.append([plan_scenario(plan, planned, hidden).queries for hidden in sweep_steps(columns)])
        except InputError as error:
            refusal = str(error)
    if not sweeps:
        raise spec.error("sweep", refusal)
    return min(sweeps, key=lambda steps: sum(step.physical for step in steps))


def _check_accepted(audit: Audit, findings: Sequence[FindingPlan]) -> None:
    """Refuse an accepted risk that is about no finding or no limit, since it would quietly do nothing."""
    spec, columns = audit.spec, [one.secret.name for one in findings if not one.blank_of]
    # A retrained model may give no finding on blanks any more.
    named = {name + suffix: name for suffix in ("", BLANK_SUFFIX) for name in columns}
    for index, risk in enumerate(spec.policy.accepted):
        key = f"policy.accepted[{index}]"
        for field, name, names in (
            ("sensitive", risk.sensitive, named),
            ("model", risk.model, audit.targets),
        ):
            if name is not None and name not in names:
                hint = did_you_mean(name, names) or f" It has {listing(names)}."
                raise spec.error(f"{key}.{field}", f"the audit has no {name!r}.{hint}")
        if risk.sensitive is None:
            if risk.limit not in (*spec.policy.membership_limits, "max_stored_records"):
                raise spec.error(f"{key}.limit", f"{risk.limit} is not set. Set it, or remove this.")
        elif risk.limit not in audit.limits_on(named[risk.sensitive]):
            raise spec.error(
                f"{key}.limit", f"{risk.limit} is not set for {risk.sensitive!r}. Set it, or remove this."
            )
