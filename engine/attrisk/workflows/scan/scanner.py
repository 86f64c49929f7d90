"""Scan each spec, and then send the alerts, drop old runs, and write the trend page and the metrics."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TypeAlias

from attrisk.core.errors import AttriskError, ExitStatus, InputError, explained
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.formats.history import Baseline, Change, Scan, ScanLog, TrackedFinding, worst_status
from attrisk.formats.summary import InMLflow, Summary
from attrisk.models.mlflow.registry import pinned_models
from attrisk.report.scans_page import Trend, prometheus_text, trend_page
from attrisk.result import load
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import load_spec
from attrisk.store.history import TREND, AuditHistory, History
from attrisk.store.run_folder import REPORT, SUMMARY
from attrisk.workflows.diff import changes, tracked_findings
from attrisk.workflows.fingerprint import fingerprint, is_pinned
from attrisk.workflows.publish import publish, require_address
from attrisk.workflows.scan.webhook import Undelivered, Webhook

RunSpec: TypeAlias = Callable[[str, Location], None]
"""Runs a spec file into a run folder."""


@dataclass(frozen=True)
class Round:
    """What one scan of all the specs found."""

    scan_logs: tuple[ScanLog, ...]
    """One for each spec. The last scan in each is this round's."""
    problems: tuple[str, ...]
    """What failed besides audits, such as the delivery of an alert."""

    @property
    def exit_status(self) -> ExitStatus:
        statuses = [scan_log.scans[-1].exit_status for scan_log in self.scan_logs]
        return worst_status(statuses + [ExitStatus.FAILED] * len(self.problems))


@dataclass(frozen=True)
class Scanner:
    """Scans specs into one history."""

    history: History
    audit: RunSpec
    progress: Progress
    keep: int
    """How many run folders each audit keeps."""
    webhook: Webhook | None = None
    prometheus: Location | None = None
    accepts: bool = False
    """Whether each audit's last run, as it stands before this scan, becomes its accepted one."""
    mlflow: bool = False
    """Whether results are logged to MLflow."""

    def check(self, specs: Sequence[str]) -> None:
        """Refuse to log specs that have no model in MLflow. One that cannot be read fails in its own scan."""
        try:
            loaded = [load_spec(path) for path in specs if self.mlflow]
        except AttriskError:
            return
        if loaded:
            require_address(*loaded)

    def scan(self, specs: Sequence[str]) -> Round:
        with self.history.claimed() as history:
            return replace(self, history=history)._scan_all(specs)

    def _scan_all(self, specs: Sequence[str]) -> Round:
        scan_logs: dict[str, ScanLog] = {}
        problems: list[str] = []
        for path in {Location.of(path): path for path in specs}.values():
            self.history.require_lock()
            self.progress.say(f"Scanning {path}")
            scan_log = self._with_alert(self._scan(path, scan_logs))
            scan_logs[scan_log.name] = scan_log
            audit_history = self.history.audit_history(scan_log.name)
            with _noting(problems, f"The scan of {scan_log.name} was not stored"):
                audit_history.write(scan_log)
                audit_history.retain(scan_log.next_run - 1, self.keep)
            scan_logs[scan_log.name] = self._deliver(scan_log, problems)
            if self.mlflow and (scan := scan_log.scans[-1]).mlflow and scan.run and scan_log.baseline:
                with _noting(problems, scan_log.name):
                    result = load(audit_history.run(scan.run).uri)
                    publish(result, self.progress, scan_log.baseline.time, is_new=scan.outcome != "skipped")
        with _noting(problems, "The trend page was not written"):
            page = trend_page(list(self._trends(scan_logs, problems)))
            self.history.write(self.history / TREND, page.encode())
        if self.prometheus is not None:
            with _noting(problems, f"{self.prometheus} was not written"):
                self.history.require_lock()
                self.prometheus.write_bytes(prometheus_text(list(scan_logs.values())))
        return Round(tuple(scan_logs.values()), tuple(problems))

    def _scan(self, path: str, done: dict[str, ScanLog]) -> ScanLog:
        try:
            spec = load_spec(path)
            if spec.name in done:
                raise InputError(
                    f"{path} and {done[spec.name].spec} are both named {spec.name!r}. Give each a `name`."
                )
            audit_history = self.history.audit_history(spec.name)
            scan_log = audit_history.read() or ScanLog(name=spec.name, spec=path)
        except (AttriskError, OSError) as error:
            return failed(self._stand_in(path, done), error)
        if scan_log.spec != path:
            self.progress.say(
                f"  {spec.name} was last scanned from {scan_log.spec}, and is compared with that."
            )
        if self.accepts and scan_log.baseline:
            self.progress.say(f"  Run {scan_log.baseline.run} is now the accepted one.")
            scan_log = scan_log.model_copy(update={"accepted": scan_log.baseline})
        scan_log = scan_log.model_copy(update={"spec": path})
        try:
            with pinned_models(spec) as pinned:
                pins = InMLflow.among(pinned.models)
                scan_log = scan_spec(
                    pinned, scan_log, audit_history, self.audit, logs=self.mlflow and bool(pins)
                )
        except AttriskError as error:
            return failed(scan_log, error)
        scan = scan_log.scans[-1]
        return scan_log.with_scan(scan.model_copy(update={"mlflow": scan.mlflow or pins}))

    def _stand_in(self, path: str, done: dict[str, ScanLog]) -> ScanLog:
        """Find the log for a spec with no usable name: that of the file's last audit."""
        known = [
            each for each in self._stored([]) if each.spec == path and each.name not in done and each.scans
        ]
        return max(
            known, key=lambda each: each.scans[-1].time, default=ScanLog(name=_nameless(path), spec=path)
        )

    def _with_alert(self, scan_log: ScanLog) -> ScanLog:
        scan = scan_log.scans[-1]
        if self.webhook is None or scan.outcome == "skipped" or scan.exit_status == ExitStatus.DONE:
            return scan_log
        return scan_log.with_scan(scan.model_copy(update={"alert": "pending"}))

    def _deliver(self, scan_log: ScanLog, problems: list[str]) -> ScanLog:
        """Send the alerts that are owed, the oldest first."""
        cause = "no webhook is set"
        for scan in scan_log.pending:
            if self.webhook is None:
                break
            try:
                self.webhook.deliver(scan_log.name, scan)
            except Undelivered as undelivered:
                cause = f"the webhook {undelivered}"
                if undelivered.is_down:
                    break
            else:
                scan_log = scan_log.with_scan(scan.model_copy(update={"alert": "delivered"}))
                with _noting(problems, f"The delivery of an alert about {scan_log.name} was not stored"):
                    self.history.audit_history(scan_log.name).write(scan_log)
        if owed := len(scan_log.pending):
            alerts = "1 alert" if owed == 1 else f"{owed} alerts"
            problems.append(
                f"Could not deliver {alerts} about {scan_log.name}: {cause}. The next scan tries again."
            )
        return scan_log

    def _trends(self, scanned: dict[str, ScanLog], problems: list[str]) -> Iterator[Trend]:
        mended = {_nameless(each.spec) for each in scanned.values()} - scanned.keys()
        for scan_log in self._stored(problems):
            audit_history = self.history.audit_history(scan_log.name)
            if scan_log.name in mended and not self._deliver(scan_log, problems).pending:
                self.history.remove(audit_history.location)
                continue
            top = f"{self.history.location}/"
            yield Trend(
                scan_log,
                {
                    run: (audit_history.run(run) / REPORT).uri.removeprefix(top)
                    for run in audit_history.runs()
                },
            )

    def _stored(self, problems: list[str]) -> Iterator[ScanLog]:
        for audit_history in self.history.audits():
            with _noting(problems, "An audit is missing from the trend page"):
                if (scan_log := audit_history.read()) is not None:
                    yield scan_log


def _nameless(path: str) -> str:
    return f"{path} (unread)"


@contextlib.contextmanager
def _noting(problems: list[str], what: str) -> Iterator[None]:
    """Note a failure in this block among the `problems`, and go on."""
    try:
        yield
    except (AttriskError, OSError) as error:
        problems.append(f"{what}: {error}")


def scan_spec(
    spec: AuditSpec, scan_log: ScanLog, audit_history: AuditHistory, audit: RunSpec, *, logs: bool
) -> ScanLog:
    """Skip a spec or audit it, and compare it with the baseline. Returns the log, which the caller stores.

    If the caller `logs` the result to MLflow, a skip needs the last run's folder.
    """
    try:
        inputs, last = fingerprint(spec), scan_log.baseline
        is_same = inputs is not None and last is not None and inputs == last.fingerprint
        if is_same and last and (not logs or (audit_history.run(last.run) / SUMMARY).is_file()):
            return _skipped(scan_log, last)
        # A served model may have changed since, so only a run of files is resumed.
        if inputs is None or inputs != scan_log.unfinished:
            audit_history.discard(scan_log.next_run)
            scan_log = scan_log.model_copy(update={"unfinished": inputs})
            audit_history.write(scan_log)
        audit(scan_log.spec, audit_history.run(scan_log.next_run))
        summary = load(audit_history.run(scan_log.next_run).uri).summary
    except InputError as error:  # nothing to resume, and the folder may be the cause
        return failed(scan_log.model_copy(update={"unfinished": None}), error)
    except Exception as error:
        return failed(scan_log, error)
    is_known = _still(inputs, scan_log.spec) and is_pinned(audit_history.run(scan_log.next_run))
    return _audited(scan_log, summary, inputs if is_known else None)


def failed(scan_log: ScanLog, error: Exception) -> ScanLog:
    """Add a scan that failed with this error."""
    shown = explained(error)
    scan = Scan(
        number=scan_log.next_number,
        time=_now(),
        outcome="failed",
        exit_status=shown.exit_status,
        error=str(shown),
    )
    return scan_log.with_scan(scan)


def _still(inputs: str | None, path: str) -> bool:
    """Tell whether the inputs stayed the same during the audit. If not, nobody knows which it read."""
    try:
        with pinned_models(load_spec(path)) as spec:
            return inputs is not None and fingerprint(spec) == inputs
    except (AttriskError, OSError):
        return False


def _skipped(scan_log: ScanLog, baseline: Baseline) -> ScanLog:
    return scan_log.with_scan(
        Scan(
            number=scan_log.next_number,
            time=_now(),
            outcome="skipped",
            exit_status=baseline.gate,
            run=baseline.run,
            policy=baseline.policy,
            findings=tuple(finding.brief() for finding in baseline.findings),
        )
    )


def _audited(scan_log: ScanLog, summary: Summary, inputs: str | None) -> ScanLog:
    findings = tracked_findings(summary)
    # Figures of another method cannot be compared, so it starts a new baseline.
    last = scan_log.baseline if scan_log.baseline and scan_log.baseline.method == summary.method else None
    accepted = last and (scan_log.accepted or last)
    rises = _rises(last, accepted, findings) if last and accepted else ()
    baseline = Baseline(
        run=scan_log.next_run,
        time=_now(),
        fingerprint=inputs,
        policy=summary.policy.outcome if summary.policy else None,
        gate=summary.exit_status,
        findings=findings,
        rises=len(rises),
        method=summary.method,
    )
    scan = Scan(
        number=scan_log.next_number,
        time=baseline.time,
        outcome="audited" if last else "baseline",
        exit_status=ExitStatus.BREACHED if rises else baseline.gate,
        run=baseline.run,
        policy=baseline.policy,
        findings=tuple(finding.brief() for finding in findings),
        rises=rises,
        mlflow=summary.provenance.mlflow,
    )
    if accepted:  # what it did not cover, and did not begin with a rise, is accepted as it first stands
        known = {(one.model, one.sensitive) for one in (*accepted.findings, *rises)}
        new = [one for one in findings if (one.model, one.sensitive) not in known]
        accepted = accepted.model_copy(update={"findings": (*accepted.findings, *new)})
    changed = {"baseline": baseline, "accepted": accepted or baseline, "unfinished": None}
    return scan_log.with_scan(scan).model_copy(update=changed)


def _rises(last: Baseline, accepted: Baseline, findings: Sequence[TrackedFinding]) -> tuple[Change, ...]:
    """List the figures that have risen since the last run, or else since the accepted one."""
    drift = (
        one.model_copy(update={"accepted_run": accepted.run}) for one in changes(accepted.findings, findings)
    )
    risen = (one for one in (*drift, *changes(last.findings, findings)) if one.direction == "rose")
    distinct = {(one.model, one.sensitive, one.figure): one for one in risen}
    return tuple(sorted(distinct.values(), key=lambda one: not one.is_overall))


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
