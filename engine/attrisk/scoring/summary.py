"""summary.json: all that a report shows. It holds aggregates only."""

from typing import Literal, TypeAlias

from pydantic import Field

from attrisk.errors import ExitStatus
from attrisk.scoring.findings import Estimate, Finding, Strongest, Verdict
from attrisk.spec.policy import LimitName
from attrisk.store.part import Part

Outcome: TypeAlias = Literal["met", "breached", "undecided"]


class Check(Part):
    """One limit held against one finding."""

    model: str
    sensitive: str
    limit: LimitName
    at_most: float
    outcome: Outcome
    measured: Estimate | None
    reason: str


class PolicyResult(Part):
    """Whether the models may ship. A breach outranks undecided."""

    outcome: Outcome
    checks: tuple[Check, ...]

    @property
    def exit_status(self) -> ExitStatus:
        statuses = {
            "met": ExitStatus.DONE,
            "breached": ExitStatus.BREACHED,
            "undecided": ExitStatus.UNDECIDED,
        }
        return statuses[self.outcome]


class Standing(Part):
    """One model's accuracy against its leakage, beside the others in the audit."""

    model: str
    sensitive: str
    verdict: Verdict
    accuracy: Estimate | None
    accuracy_on: Literal["train", "holdout"]
    exposure: Strongest | None
    memorisation: Strongest | None
    beaten_by: tuple[str, ...]
    """Models that are at least as accurate on the holdout and clearly less exposed."""


class AllRight(Part):
    """How often one attack guesses every sensitive column of a record at once, knowing none of them."""

    model: str
    sensitive: tuple[str, ...]
    attack: str
    n: int
    share: Estimate
    majority: float
    """The share of records with the commonest combination of values."""


class Attacker(Part):
    """What an attack declares."""

    attack: str
    description: str
    grants: tuple[str, ...]
    """What it has beyond each person's known attributes and label."""


class Provenance(Part):
    """What was audited, and with what."""

    seed: int = 0
    hashes: dict[str, str] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)


class Summary(Part):
    """The result of a run."""

    format_version: Literal[1] = 1
    name: str
    findings: tuple[Finding, ...]
    policy: PolicyResult | None
    """None when the spec sets no limit."""
    warnings: tuple[str, ...]
    margin: float
    comparison: tuple[Standing, ...]
    """Empty unless there are several models."""
    all_right: tuple[AllRight, ...]
    """Empty unless there are several sensitive columns."""
    attackers: tuple[Attacker, ...]
    logical_queries: int
    physical_queries: int
    provenance: Provenance

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.DONE if self.policy is None else self.policy.exit_status
