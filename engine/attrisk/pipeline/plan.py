"""Stage 2: run the preflight, and plan every finding within the spec's budget and caps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.planning import (
    FindingPlan,
    ScenarioPlan,
    plan_finding,
    plan_scenario,
    with_stand_ins,
)
from attrisk.analyses.attribute.subjects import blank_subject, named_subject
from attrisk.analyses.membership.analysis import plan_membership
from attrisk.core.errors import InputError, did_you_mean, listing, one_line
from attrisk.data.people import PersonKey
from attrisk.data.secret import Secret
from attrisk.data.secret_building import BLANK_SUFFIX
from attrisk.feed.preflight import Preflight, preflight
from attrisk.feed.target import Target
from attrisk.formats.summary import Feed
from attrisk.pipeline.load import Audit
from attrisk.queries.method_choice import FEWEST_POINTS
from attrisk.queries.planner import QueryPlan
from attrisk.references.answers import MembershipPlan
from attrisk.spec.audit import AuditSpec

_MOST_SWEEP_STEPS = 20

Hidden: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class AuditPlan:
    """All that an audit will query and attack."""

    inputs: Audit
    shard_rows: int
    findings: tuple[FindingPlan, ...]
    warnings: tuple[str, ...]
    feeds: tuple[Feed, ...]
    membership: tuple[MembershipPlan, ...] = ()
    has_reruns: bool = True
    """Whether it also measures what only the report shows, such as the what-ifs."""

    @property
    def queries(self) -> list[QueryPlan]:
        return [scenario.queries for planned in self.findings for scenario in planned.scenarios]

    def swept_attacks(self, planned: FindingPlan) -> list[str]:
        """Name the attacks for which the sweep queries the model."""
        is_swept = self.inputs.spec.sweep and not planned.subject.blank_of
        return [name for name in planned.scenarios[0].attacks if is_swept and ATTACKS[name].joins_sweep]

    def hiding(self, planned: FindingPlan, unknown: Iterable[str]) -> ScenarioPlan:
        """Plan one more scenario, beyond those in the spec."""
        return plan_scenario(
            self.inputs, planned.target, planned.subject, unknown, self.shard_rows, planned.checked
        )

    def check_caps(self, further: Iterable[QueryPlan]) -> None:
        """Refuse further queries if, with those planned, they would pass an endpoint's `max_queries`."""
        distinct = {one.hash: one for one in (*self.queries, *further)}.values()
        for name, entry in self.inputs.spec.models.items():
            needed = sum(queries.physical for queries in distinct if queries.model == name)
            needed += sum(planned.records for planned in self.membership if planned.target.name == name)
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


def plan_audit(inputs: Audit, shard_rows: int) -> AuditPlan:
    """Run the preflight, and plan every scenario."""
    _check_unknown(inputs)
    person = PersonKey.of(inputs.table, [inputs.person]) if inputs.person else None
    findings, preflights, secrets_of = [], {}, {}
    for name, target in inputs.targets.items():
        secrets = secrets_of[name] = [
            *inputs.secrets,
            *(one for one in inputs.flagged if _takes(target, one)),
        ]
        checked = preflights[name] = preflight(
            target, inputs.table, secrets, person, asks_about_all=bool(inputs.spec.membership)
        )
        findings += [
            plan_finding(inputs, target, named_subject(inputs, target, one), shard_rows, checked)
            for one in secrets
        ]
    warnings = (*inputs.warnings, *(text for checked in preflights.values() for text in checked.warnings))
    feeds = tuple(one.feed for one in preflights.values())
    tested = inputs.targets.items() if inputs.spec.membership else ()
    membership = tuple(plan_membership(inputs, target, preflights[name]) for name, target in tested)
    plan = AuditPlan(inputs, shard_rows, tuple(findings), warnings, feeds, membership)
    swept = [
        one for planned in findings if plan.swept_attacks(planned) for one in _cheap_sweep(plan, planned)
    ]
    plan.check_caps(swept)

    # What the spec did not ask for is added where it fits, and never makes the audit fail.
    for place in range(len(findings)):
        plan = _with_stand_ins(plan, place, swept)
    for name, target in inputs.targets.items():
        for secret in secrets_of[name]:
            plan = _with_blank(plan, target, secret, preflights[name], swept)
    _check_accepted(plan)
    notes = (note for queries in plan.queries for note in queries.notes)
    return replace(plan, warnings=tuple(dict.fromkeys([*plan.warnings, *notes])))


def _with_stand_ins(plan: AuditPlan, place: int, swept: Sequence[QueryPlan]) -> AuditPlan:
    planned = with_stand_ins(
        plan.inputs, plan.findings[place], plan.shard_rows, lambda more: plan.check_caps([*swept, *more])
    )
    findings = (*plan.findings[:place], planned, *plan.findings[place + 1 :])
    return replace(plan, findings=findings, warnings=(*plan.warnings, *planned.warnings))


def _with_blank(
    plan: AuditPlan, target: Target, secret: Secret, checked: Preflight, swept: Sequence[QueryPlan]
) -> AuditPlan:
    """Add the finding on who left a column blank, if there is one to make."""
    try:
        if (subject := blank_subject(plan.inputs, target, secret)) is None:
            return plan
        planned = plan_finding(plan.inputs, target, subject, plan.shard_rows, checked)
        plan.check_caps([*swept, planned.scenarios[0].queries])
    except InputError as error:
        warning = f"Whether {secret.name!r} is blank was not attacked. {one_line(error)}"
        findings = tuple(
            replace(one, gaps=(warning,)) if one.target is target and one.secret.name == secret.name else one
            for one in plan.findings
        )
        return replace(plan, findings=findings, warnings=(*plan.warnings, warning))
    return _with_stand_ins(replace(plan, findings=(*plan.findings, planned)), len(plan.findings), swept)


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
        if risk.sensitive is None:
            if spec.policy.max_membership is None:
                raise spec.error(f"{key}.limit", f"{risk.limit} is not set. Set it, or remove this.")
        elif risk.limit not in spec.policy.with_limits(own_limits[risk.sensitive]).limits:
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


def _check_unknown(inputs: Audit) -> None:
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
