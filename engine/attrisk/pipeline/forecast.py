"""Estimate what a planned audit will take: its queries, time and disk."""

from attrisk.attacks import ATTACKS
from attrisk.pipeline.plan import AuditPlan, FindingPlan
from attrisk.report.terminal import Forecast, ScenarioForecast

# For one attack on one record, on one core, with Adult's ten columns.
_SECONDS_TO_LEARN = 25e-6
_SECONDS_TO_PREDICT = 0.6e-6
_SECONDS_TO_GUESS = 0.12e-6
_BYTES_OF_A_GUESS = 4


def estimate_costs(plan: AuditPlan) -> Forecast:
    """Estimate each scenario's queries, and the whole audit's time and disk."""
    inputs, spec = plan.inputs, plan.inputs.spec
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
    """Estimate how long the work that Ray could share out would take in process."""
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
