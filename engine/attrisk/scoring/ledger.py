"""One audit's scans, as a history stores them. They hold aggregates only."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, Self

from attrisk.errors import ExitStatus
from attrisk.scoring.change import Change, Reading
from attrisk.scoring.summary import Outcome
from attrisk.store.part import Part

MOST_SCANS = 1_000

_WORST_FIRST = (ExitStatus.BREACHED, ExitStatus.BAD_INPUT, ExitStatus.FAILED, ExitStatus.UNDECIDED)


class Scan(Part):
    """One look at one spec."""

    number: int
    time: datetime
    outcome: Literal["baseline", "audited", "skipped", "failed"]
    exit_status: ExitStatus
    run: int | None = None
    """The run that the findings are from; for a skip, the earlier one that still stands."""
    policy: Outcome | None = None
    findings: tuple[Reading, ...] = ()
    rises: tuple[Change, ...] = ()
    error: str | None = None
    alert: Literal["pending", "delivered"] | None = None
    """Written together with the scan, so that a crash cannot lose the alert."""


class Baseline(Part):
    """The last run that finished, which the next is compared with."""

    run: int
    time: datetime
    fingerprint: str | None
    """Names its inputs; None when they can change unseen."""
    policy: Outcome | None
    gate: ExitStatus
    """The policy's status, which holds for as long as the inputs stay the same."""
    findings: tuple[Reading, ...]
    rises: int


class Ledger(Part):
    """`scans.json`."""

    name: str
    spec: str
    """The spec file, as the last scan was given it."""
    baseline: Baseline | None = None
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
    found = set(statuses)
    return next((status for status in _WORST_FIRST if status in found), ExitStatus.DONE)
