"""Estimate what a planned audit will take: its queries, time and disk."""

from pydantic import BaseModel

from attrisk.analyses.attribute.costs import attack_seconds
from attrisk.analyses.membership.analysis import membership_attack_seconds, reference_seconds, rough_seconds
from attrisk.core.errors import first_line
from attrisk.core.text import count, plain_table, wrapped
from attrisk.data.table import Table
from attrisk.models.diagnostics import ModelError
from attrisk.pipeline.plan import AuditPlan
from attrisk.references.answers import MembershipPlan

_REPORT_SECONDS = 1.0
_BYTES_OF_A_GUESS = 4
_BYTES_OF_AN_ANSWER = 9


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


class MembershipForecast(BaseModel):
    """The membership test of one model."""

    model: str
    records: int
    """Each is put to the model once, and to each reference."""
    references: int
    seconds: float
    disk_bytes: int
    obstacle: str | None
    """Why it can fail the model at most, and not clear it."""

    def __str__(self) -> str:
        fitted = f"{self.references} reference models of about {self.records // 2:,} records each"
        work = f"{self.records:,} queries and {fitted if self.references else 'no reference model'}"
        line = f"Membership in {self.model}: {work} ({_duration(self.seconds)})."
        return wrapped(f"{line} It cannot clear the model, since {self.obstacle}." if self.obstacle else line)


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
        scenarios = [plain_table(heads, rows), "", legend] if rows else []
        return "\n".join([*scenarios, *map(str, self.membership), total, *warnings])


def estimate_costs(plan: AuditPlan, planning_seconds: float) -> Forecast:
    """Estimate each scenario's queries, and the whole audit's time and disk. A run plans again first."""
    inputs, spec = plan.inputs, plan.inputs.spec
    records = sum(inputs.table.sizes.values())
    guesses = sum(len(one.attacks) for planned in plan.findings for one in planned.scenarios) * records
    querying = sum(queries.seconds for queries in plan.queries)
    membership = tuple(_membership(planned, inputs.table) for planned in plan.membership)
    sweep = (
        f"`sweep` adds a scenario for each column hidden, of at most {spec.queries.budget:,} queries each."
    )
    return Forecast(
        records=dict(inputs.table.sizes),
        scenarios=tuple(
            ScenarioForecast.model_validate(queries, from_attributes=True) for queries in plan.queries
        ),
        seconds=planning_seconds
        + querying
        + attack_seconds(plan)
        + sum(one.seconds for one in membership)
        + _REPORT_SECONDS,
        disk_bytes=sum(queries.disk_bytes for queries in plan.queries)
        + sum(one.disk_bytes for one in membership)
        + guesses * _BYTES_OF_A_GUESS,
        warnings=(*plan.warnings, sweep) if spec.sweep else plan.warnings,
        membership=membership,
    )


def _membership(planned: MembershipPlan, table: Table) -> MembershipForecast:
    references, obstacle = planned.references, planned.obstacle
    try:
        fitting = references * reference_seconds(planned, table)
    except ModelError as error:
        references, fitting, obstacle = (
            0,
            0,
            f"it cannot be refitted. {first_line(error).rstrip('.')}",
        )
    return MembershipForecast(
        model=planned.target.name,
        records=planned.records,
        references=references,
        seconds=planned.query_seconds + fitting + membership_attack_seconds(planned),
        disk_bytes=planned.records * (1 + references) * _BYTES_OF_AN_ANSWER,
        obstacle=obstacle,
    )


def parallel_seconds(plan: AuditPlan) -> float:
    """Estimate how long the work that Ray could share out would take in process."""
    local = [queries for queries in plan.queries if not plan.inputs.targets[queries.model].is_remote]
    membership = sum(map(rough_seconds, plan.membership))
    return sum(queries.seconds for queries in local) + attack_seconds(plan) + membership


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 1 else "<1 s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"
