"""Give the latest scans as metrics for Prometheus."""

from collections.abc import Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from attrisk.formats.history import ScanLog
from attrisk.formats.summary import MembershipVerdict, Outcome, Verdict


def prometheus_text(scan_logs: Sequence[ScanLog]) -> bytes:
    """Render the latest scans as a text file, such as node_exporter's textfile collector reads.

    Findings are the last finished run's, so a failed scan does not make a breach vanish.
    """
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"attrisk_{name}", meaning, ("audit", *labels), registry=registry)

    status = gauge("scan_exit_status", "The last scan's exit status.")
    scanned = gauge("scan_timestamp_seconds", "When the last scan ended.")
    owed = gauge("undelivered_alerts", "Alerts that the webhook has not accepted.")
    ran = gauge("run_timestamp_seconds", "When the last run finished.")
    rises = gauge("rises", "Significant rises in the last run.")
    policy = gauge("policy", "1 for the policy's outcome, 0 for the others.", "outcome")
    verdict = gauge("verdict", "1 for the verdict, 0 for the others.", "model", "sensitive", "verdict")
    mcc = gauge("mcc", "A finding's figures, with 95% intervals.", "model", "sensitive", "measure", "bound")
    membership = gauge("membership_verdict", "1 for the verdict, 0 for the others.", "model", "verdict")
    found = gauge(
        "members_found", "The share found at 1% false positives, with its interval.", "model", "bound"
    )

    for scan_log in scan_logs:
        status.labels(scan_log.name).set(scan_log.scans[-1].exit_status)
        scanned.labels(scan_log.name).set(scan_log.scans[-1].time.timestamp())
        owed.labels(scan_log.name).set(len(scan_log.pending))
        if (last := scan_log.baseline) is None:
            continue
        ran.labels(scan_log.name).set(last.time.timestamp())
        rises.labels(scan_log.name).set(last.rises)
        for outcome in get_args(Outcome) if last.policy else ():
            policy.labels(scan_log.name, outcome).set(outcome == last.policy)
        for finding in last.findings:
            is_membership = finding.sensitive is None
            about = (scan_log.name, finding.model, *([] if is_membership else [finding.sensitive]))
            for name in get_args(MembershipVerdict if is_membership else Verdict):
                (membership if is_membership else verdict).labels(*about, name).set(name == finding.verdict)
            for figure in finding.brief().figures:
                for bound, number in (("value", figure.value), ("low", figure.low), ("high", figure.high)):
                    series = (
                        found.labels(*about, bound)
                        if is_membership
                        else mcc.labels(*about, figure.measure, bound)
                    )
                    series.set(number)
    return generate_latest(registry)
