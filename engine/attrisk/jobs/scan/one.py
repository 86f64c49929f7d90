"""Scan one spec: skip it, or audit it and compare with the baseline."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeAlias

from attrisk.errors import AttriskError, ExitStatus, InputError
from attrisk.jobs.fingerprint import fingerprint
from attrisk.jobs.result import load
from attrisk.locations import Location
from attrisk.scoring.change import changes, readings
from attrisk.scoring.ledger import Baseline, Ledger, Scan
from attrisk.scoring.summary import Summary
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import load_spec
from attrisk.store.history import Shelf

Audit: TypeAlias = Callable[[str, Location], None]
"""Runs a spec file into a run folder."""


def scan_spec(spec: AuditSpec, ledger: Ledger, shelf: Shelf, audit: Audit) -> Ledger:
    """The ledger with one more scan, which the caller stores."""
    try:
        inputs = fingerprint(spec)
        if inputs is not None and ledger.baseline is not None and inputs == ledger.baseline.fingerprint:
            return _skipped(ledger, ledger.baseline)
        # A served model may have changed since, so only a run of files is resumed.
        if inputs is None or inputs != ledger.unfinished:
            shelf.discard(ledger.next_run)
            ledger = ledger.model_copy(update={"unfinished": inputs})
            shelf.write(ledger)
        audit(ledger.spec, shelf.run(ledger.next_run))
        summary = load(shelf.run(ledger.next_run).uri).summary
    except InputError as error:  # nothing to resume, and the folder may be the cause
        return failed(ledger.model_copy(update={"unfinished": None}), error)
    except Exception as error:
        return failed(ledger, error)
    return _audited(ledger, summary, inputs if _still(inputs, ledger.spec) else None)


def failed(ledger: Ledger, error: Exception) -> Ledger:
    if isinstance(error, AttriskError):
        status, message = error.exit_status, str(error)
    else:  # a library's message can quote records
        status = ExitStatus.FAILED
        message = str(error) if isinstance(error, OSError) else f"Unexpected {type(error).__name__}."
    scan = Scan(number=ledger.next_number, time=_now(), outcome="failed", exit_status=status, error=message)
    return ledger.with_scan(scan)


def _still(inputs: str | None, path: str) -> bool:
    """Whether the inputs stayed the same during the audit. If not, nobody knows which it read."""
    try:
        return inputs is not None and fingerprint(load_spec(path)) == inputs
    except (AttriskError, OSError):
        return False


def _skipped(ledger: Ledger, baseline: Baseline) -> Ledger:
    return ledger.with_scan(
        Scan(
            number=ledger.next_number,
            time=_now(),
            outcome="skipped",
            exit_status=baseline.gate,
            run=baseline.run,
            policy=baseline.policy,
            findings=tuple(finding.brief() for finding in baseline.findings),
        )
    )


def _audited(ledger: Ledger, summary: Summary, inputs: str | None) -> Ledger:
    findings = readings(summary)
    found = changes(ledger.baseline.findings, findings) if ledger.baseline else ()
    rises = tuple(
        sorted((each for each in found if each.direction == "rose"), key=lambda c: not c.is_overall)
    )
    baseline = Baseline(
        run=ledger.next_run,
        time=_now(),
        fingerprint=inputs,
        policy=summary.policy.outcome if summary.policy else None,
        gate=summary.exit_status,
        findings=findings,
        rises=len(rises),
    )
    scan = Scan(
        number=ledger.next_number,
        time=baseline.time,
        outcome="audited" if ledger.baseline else "baseline",
        exit_status=ExitStatus.BREACHED if rises else baseline.gate,
        run=baseline.run,
        policy=baseline.policy,
        findings=tuple(finding.brief() for finding in findings),
        rises=rises,
    )
    return ledger.with_scan(scan).model_copy(update={"baseline": baseline, "unfinished": None})


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
