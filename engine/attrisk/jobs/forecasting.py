"""What an audit will take: its queries, time and disk."""

from attrisk.attacks.table import ATTACKS
from attrisk.jobs.attacking.breakdowns import check_sizes
from attrisk.jobs.inputs import Live, load_inputs
from attrisk.jobs.planning import AuditPlan, Subject, check_attacks, plan_audit
from attrisk.report.forecast import Forecast, ScenarioForecast
from attrisk.report.progress import Progress
from attrisk.spec.audit import AuditSpec

# For one attack on one record, on one core, with Adult's ten columns.
_SECONDS_TO_LEARN = 25e-6
_SECONDS_TO_PREDICT = 0.6e-6
_SECONDS_TO_GUESS = 0.12e-6
_BYTES_OF_A_GUESS = 4


def forecast_audit(spec: AuditSpec, progress: Progress) -> Forecast:
    """Run the preflight and plan the audit. Nothing is written."""
    check_attacks(spec)
    inputs = load_inputs(spec, Live(), progress)
    plan = plan_audit(inputs, spec.shard_rows)
    check_sizes(plan)
    records = sum(inputs.table.sizes.values())
    guesses = sum(len(subject.attacks) * len(subject.scenarios) for subject in plan.subjects) * records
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

    def seconds(subject: Subject) -> float:
        learners = sum(ATTACKS[name].learns for name in subject.attacks)
        learning = learners * (sampled * _SECONDS_TO_LEARN + records * _SECONDS_TO_PREDICT)
        return len(subject.scenarios) * (learning + len(subject.attacks) * records * _SECONDS_TO_GUESS)

    return sum(map(seconds, plan.subjects))
