"""Estimate what a planned audit will take: its queries, time and disk."""

from pydantic import BaseModel

from attrisk.pipeline.attack_costs import attack_seconds
from attrisk.pipeline.plan import AuditPlan
from attrisk.report.text import count, plain_table, wrapped

_REPORT_SECONDS = 1.0
_BYTES_OF_A_GUESS = 4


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

    def __str__(self) -> str:
        rows = [
            [
                one.model,
                one.sensitive,
                "+".join(one.unknown) if len(one.unknown) <= 2 else f"{len(one.unknown)} columns",
                count(one.logical),
                count(one.physical),
                "exact" if one.exact else "sampled",
                _duration(one.seconds),
                _size(one.disk_bytes),
                one.method,
            ]
            for one in self.scenarios
        ]
        heads = ["model", "sensitive", "unknown", "logical", "physical", "answers", "time", "disk", "method"]
        records = " and ".join(f"{size:,} {split}" for split, size in self.records.items())
        time, disk = _duration(self.seconds), _size(self.disk_bytes)
        total = f"With the attacks on {records} records: about {time} on one core, and {disk} of disk."
        legend = "Logical queries are those an attacker would send; physical ones are put to the model."
        warnings = [wrapped(f"Warning: {text}") for text in self.warnings]
        return "\n".join([plain_table(heads, rows), "", legend, total, *warnings])


def estimate_costs(plan: AuditPlan, planning_seconds: float) -> Forecast:
    """Estimate each scenario's queries, and the whole audit's time and disk. A run plans again first."""
    inputs, spec = plan.inputs, plan.inputs.spec
    records = sum(inputs.table.sizes.values())
    guesses = sum(len(one.attacks) for planned in plan.findings for one in planned.scenarios) * records
    querying = sum(queries.seconds for queries in plan.queries)
    sweep = (
        f"`sweep` adds a scenario for each column hidden, of at most {spec.queries.budget:,} queries each."
    )
    return Forecast(
        records=dict(inputs.table.sizes),
        scenarios=tuple(
            ScenarioForecast.model_validate(queries, from_attributes=True) for queries in plan.queries
        ),
        seconds=planning_seconds + querying + attack_seconds(plan) + _REPORT_SECONDS,
        disk_bytes=sum(queries.disk_bytes for queries in plan.queries) + guesses * _BYTES_OF_A_GUESS,
        warnings=(*plan.warnings, sweep) if spec.sweep else plan.warnings,
    )


def parallel_seconds(plan: AuditPlan) -> float:
    """Estimate how long the work that Ray could share out would take in process."""
    local = [queries for queries in plan.queries if not plan.inputs.targets[queries.model].is_remote]
    return sum(queries.seconds for queries in local) + attack_seconds(plan)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 1 else "<1 s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"
