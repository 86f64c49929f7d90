"""`scans.json`, and what `attrisk diff` prints: findings followed from run to run, as aggregates only."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self, TypeAlias

from pydantic import Field

from attrisk.core.errors import ExitStatus
from attrisk.formats import Document
from attrisk.formats.summary import (
    AboutModel,
    AnyVerdict,
    Estimate,
    InMLflow,
    Outcome,
    Share,
)

Measure: TypeAlias = Literal["exposure", "memorisation", "added", "advantage", "certainty", "membership"]

MOST_SCANS = 1_000

_WORST_FIRST = (ExitStatus.BREACHED, ExitStatus.BAD_INPUT, ExitStatus.FAILED, ExitStatus.UNDECIDED)


def _as_share(estimate: Estimate) -> Share:
    return Share(**estimate.bare().model_dump())


class TrackedFigure(Estimate):
    """A finding's number, overall or in a group; a value's advantage; or a share of the training records."""

    measure: Measure
    group_by: str = ""
    group: str = ""
    """The subgroup, or for an advantage the sensitive value."""

    def __str__(self) -> str:
        return str(_as_share(self)) if self.measure == "membership" else super().__str__()

    @property
    def is_overall(self) -> bool:
        return not self.group_by and self.measure not in ("advantage", "certainty")

    @property
    def title(self) -> str:
        name = "the share of members found" if self.measure == "membership" else self.measure
        if self.is_overall:
            return name
        if self.measure == "advantage":
            return f"advantage on the value {self.group}"
        if self.measure == "certainty":
            return "the share of the training records that the model singles out"
        return f"{name} where {self.group_by} is {self.group}"


class TrackedFinding(AboutModel):
    """The part of a finding, or of a model's membership, that is followed from run to run."""

    verdict: AnyVerdict
    figures: tuple[TrackedFigure, ...]

    def overall(self, measure: Measure) -> TrackedFigure | None:
        """Find an overall figure, if it was measured."""
        return next((each for each in self.figures if each.is_overall and each.measure == measure), None)

    @property
    def main_measure(self) -> Measure:
        return "membership" if self.sensitive is None else "exposure"

    def brief(self) -> "TrackedFinding":
        return self.model_copy(update={"figures": tuple(each for each in self.figures if each.is_overall)})


class Change(AboutModel):
    """One figure in two runs."""

    earlier_model: str | None
    """The model that `before` is of. Giving a model a new name does not hide a rise."""
    figure: str
    is_overall: bool
    before: Estimate | None
    after: Estimate | None
    difference: Estimate | None
    direction: Literal["rose", "fell"] | None
    """None unless the change is significant."""
    accepted_run: int | None = None
    """The run that `before` is of, if that is the accepted one and not simply the last."""

    def shown(self, estimate: Estimate | None) -> str:
        """Spell `before` or `after`, as a percentage if it is a share of members."""
        if estimate is None:
            return "not measured"
        return str(_as_share(estimate) if self.sensitive is None else estimate)

    def __str__(self) -> str:
        where, after = f"{self.model}, {self.topic}: {self.figure}", self.shown(self.after)
        if self.before is None:
            return f"{where} is {after}, and was not measured before"
        against = "" if self.earlier_model == self.model else f" in {self.earlier_model}"
        against += "" if self.accepted_run is None else f" in the accepted run {self.accepted_run}"
        return f"{where} {self.direction or 'went'} from {self.shown(self.before)}{against} to {after}"


class VerdictChange(AboutModel):
    """One model and sensitive column in two runs. A verdict is None where the run lacks the finding."""

    before: AnyVerdict | None
    after: AnyVerdict | None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    accuracy_on: Literal["train", "holdout"] = "holdout"
    """The holdout, if both runs have one."""
    error_before: float | None = None
    error_after: float | None = None
    """A regressor's root mean squared error on that split, in place of the accuracy."""


class RunComparison(Document):
    """What `attrisk diff` says."""

    format_version: Literal[1] = 1
    inputs: tuple[str, ...]
    """What differs in the data, the models, the spec and the libraries."""
    verdicts: tuple[VerdictChange, ...]
    changes: tuple[Change, ...]
    """The three numbers of each finding, and the subgroups and values that changed significantly."""
    policy_before: Outcome | None
    policy_after: Outcome | None


class Scan(Document):
    """One look at one spec."""

    number: int
    time: datetime
    outcome: Literal["baseline", "audited", "skipped", "failed"]
    exit_status: ExitStatus
    run: int | None = None
    """The run that the findings are from; for a skip, the earlier one that still stands."""
    policy: Outcome | None = None
    findings: tuple[TrackedFinding, ...] = ()
    rises: tuple[Change, ...] = ()
    error: str | None = None
    alert: Literal["pending", "delivered"] | None = None
    """Written together with the scan, so that a crash cannot lose the alert."""
    mlflow: dict[str, InMLflow] = Field(default_factory=dict)
    """The version of each model that came from MLflow."""


class Baseline(Document):
    """The last run that finished, which the next is compared with."""

    run: int
    time: datetime
    fingerprint: str | None
    """Names its inputs; None when they can change unseen."""
    policy: Outcome | None
    gate: ExitStatus
    """The policy's status, which holds for as long as the inputs stay the same."""
    findings: tuple[TrackedFinding, ...]
    rises: int
    method: int = 1
    """How its findings were measured."""


class ScanLog(Document):
    """`scans.json`."""

    name: str
    spec: str
    """The spec file, as the last scan was given it."""
    baseline: Baseline | None = None
    accepted: Baseline | None = None
    """The first run, or the last that somebody accepted. Small rises add up against it."""
    unfinished: str | None = None
    """The fingerprint of a run that was begun after the baseline's, and may be resumed."""
    scans: tuple[Scan, ...] = ()
    """The oldest first."""

    @property
    def next_number(self) -> int:
        return self.scans[-1].number + 1 if self.scans else 1

    @property
    def next_run(self) -> int:
        return self.baseline.run + 1 if self.baseline else 1

    @property
    def pending(self) -> tuple[Scan, ...]:
        return tuple(scan for scan in self.scans if scan.alert == "pending")

    def with_scan(self, scan: Scan) -> Self:
        """Add a scan, or replace the one of its number. Of skips in a row only the last is kept."""
        scans = {each.number: each for each in self.scans}
        if self.scans and scan.outcome == self.scans[-1].outcome == "skipped":
            del scans[self.scans[-1].number]
        listed = list((scans | {scan.number: scan}).values())
        owed = [each for each in listed[:-MOST_SCANS] if each.alert == "pending"]
        return self.model_copy(update={"scans": (*owed, *listed[-MOST_SCANS:])})


def worst_status(statuses: Iterable[ExitStatus]) -> ExitStatus:
    """Pick the exit status that matters most. A breach outranks every failure."""
    found = set(statuses)
    return next((status for status in _WORST_FIRST if status in found), ExitStatus.DONE)
