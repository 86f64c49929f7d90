"""The latest scans as a text file for Prometheus, such as node_exporter's textfile collector reads."""

from collections.abc import Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from attrisk.scoring.findings import Verdict
from attrisk.scoring.ledger import Ledger
from attrisk.scoring.summary import Outcome


def prometheus_text(ledgers: Sequence[Ledger]) -> bytes:
    """Findings are the last finished run's, so a failed scan does not make a breach vanish."""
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

    for ledger in ledgers:
        status.labels(ledger.name).set(ledger.scans[-1].exit_status)
        scanned.labels(ledger.name).set(ledger.scans[-1].time.timestamp())
        owed.labels(ledger.name).set(len(ledger.pending))
        if (last := ledger.baseline) is None:
            continue
        ran.labels(ledger.name).set(last.time.timestamp())
        rises.labels(ledger.name).set(last.rises)
        for outcome in get_args(Outcome) if last.policy else ():
            policy.labels(ledger.name, outcome).set(outcome == last.policy)
        for finding in last.findings:
            about = ledger.name, finding.model, finding.sensitive
            for name in get_args(Verdict):
                verdict.labels(*about, name).set(name == finding.verdict)
            for figure in finding.brief().figures:
                for bound, number in (("value", figure.value), ("low", figure.low), ("high", figure.high)):
                    mcc.labels(*about, figure.measure, bound).set(number)
    return generate_latest(registry)
