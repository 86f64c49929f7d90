"""Run the preflight, plan every analysis, and estimate what that plan will take."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from attrisk.analyses.analysis import Analysis, Cost, Plan
from attrisk.analyses.attribute.analysis import AttributeInference
from attrisk.analyses.audit import Audit
from attrisk.analyses.membership.analysis import MembershipForecast, MembershipInference
from attrisk.analyses.model_file.analysis import ModelFileSearch
from attrisk.analyses.proxies.analysis import ProxySearch
from attrisk.analyses.recipe.analysis import RecipeProofs
from attrisk.core.text import count, duration, plain_table, wrapped
from attrisk.data.people import PersonKey
from attrisk.feed.preflight import preflight
from attrisk.queries.planner import QueryPlan

ANALYSES: tuple[type[Analysis], ...] = (
    ProxySearch,
    RecipeProofs,
    MembershipInference,  # reference models are few and long, so they go first
    AttributeInference,  # it fills what is left of an endpoint's cap, so it follows all that query
    ModelFileSearch,
)
"""They are planned in this order. Where workers are scarce they run in it, after any that `goes_first`."""

_REPORT_SECONDS = 1.0


def plan_audit(audit: Audit, shard_rows: int, only: type[Analysis] | None = None) -> Plan:
    """Check that each model is fed rightly, and plan every analysis, or `only` one."""
    table, asks_about_all = audit.table, bool(audit.spec.membership)
    person = PersonKey.of(table, [audit.person]) if audit.person else None
    checked = {
        name: preflight(
            target,
            table,
            audit.secrets_of(target),
            person,
            asks_about_all=asks_about_all,
            is_our_fit=name in audit.fitted_by,
        )
        for name, target in audit.targets.items()
    }
    plan = Plan(audit, shard_rows, checked)
    for analysis in [only] if only else ANALYSES:
        plan = replace(plan, analyses=(*plan.analyses, analysis(plan)))
    plan.check_caps()
    return plan


def joined_plans(audit: Audit, plans: Sequence[Plan]) -> Plan:
    """Join plans for other models in an audit's place, so that their work units run side by side."""
    targets = {name: target for plan in plans for name, target in plan.audit.targets.items()}
    checked = {name: one for plan in plans for name, one in plan.checked.items()}
    analyses = tuple(analysis for plan in plans for analysis in plan.analyses)
    fitted_by = {name: one for plan in plans for name, one in plan.audit.fitted_by.items()}
    return Plan(audit.with_targets(targets, fitted_by), plans[0].shard_rows, checked, analyses)


def parallel_seconds(plan: Plan) -> float:
    """Estimate how long the work that Ray could share out would take in process."""
    local = (log.seconds for log in plan.logs if not plan.audit.targets[log.model].is_remote)
    return sum(local) + sum(analysis.cost().seconds for analysis in plan.analyses)


class ScenarioForecast(BaseModel):
    """The queries for one model, sensitive column and scenario."""

    model: str
    sensitive: str
    unknown: tuple[str, ...]
    method: str
    exact: bool
    logical: int
    physical: int
    seconds: float
    disk_bytes: int


class Forecast(BaseModel):
    """Estimates for a whole audit, attacks included, on one core."""

    records: dict[str, int]
    scenarios: tuple[ScenarioForecast, ...]
    seconds: float
    disk_bytes: int
    warnings: tuple[str, ...]
    membership: tuple[MembershipForecast, ...] = ()

    def __str__(self) -> str:
        rows = [
            [
                one.model,
                one.sensitive,
                "+".join(one.unknown) if len(one.unknown) <= 2 else f"{len(one.unknown)} columns",
                count(one.logical),
                count(one.physical),
                "exact" if one.exact else "sampled",
                duration(one.seconds),
                _size(one.disk_bytes),
                one.method,
            ]
            for one in self.scenarios
        ]
        heads = ["model", "sensitive", "unknown", "logical", "physical", "answers", "time", "disk", "method"]
        records = " and ".join(f"{size:,} {split}" for split, size in self.records.items())
        time, disk = duration(self.seconds), _size(self.disk_bytes)
        total = f"With the attacks on {records} records: about {time} on one core, and {disk} of disk."
        legend = "Logical queries are those an attacker would send; physical ones are put to the model."
        warnings = [wrapped(f"Warning: {text}") for text in self.warnings]
        scenarios = [plain_table(heads, rows), "", legend] if rows else []
        return "\n".join([*scenarios, *map(str, self.membership), total, *warnings])


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"


def forecast(plan: Plan, planning_seconds: float) -> Forecast:
    """Estimate each scenario's queries, and the whole audit's time and disk. A run plans again first."""
    spec, costs = plan.audit.spec, [analysis.cost(timed=True) for analysis in plan.analyses]
    parts: list[QueryPlan | Cost] = [*plan.logs, *costs]
    sweep = (
        f"`sweep` adds a scenario for each column hidden, of at most {spec.queries.budget:,} queries each."
    )
    return Forecast(
        records=dict(plan.audit.table.sizes),
        scenarios=tuple(ScenarioForecast.model_validate(log, from_attributes=True) for log in plan.logs),
        seconds=planning_seconds + sum(part.seconds for part in parts) + _REPORT_SECONDS,
        disk_bytes=sum(part.disk_bytes for part in parts),
        warnings=(*plan.warnings, sweep) if spec.sweep else plan.warnings,
        membership=tuple(
            one for cost in costs for one in cost.details if isinstance(one, MembershipForecast)
        ),
    )
