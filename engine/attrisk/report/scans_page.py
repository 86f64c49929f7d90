"""Show the latest scans: as a page of trends, and as metrics for Prometheus."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from markupsafe import Markup
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from attrisk.core.errors import ExitStatus
from attrisk.core.text import printable
from attrisk.formats.history import Measure, Scan, ScanLog, TrackedFinding
from attrisk.formats.summary import MembershipVerdict, Outcome, Verdict
from attrisk.report import html
from attrisk.report.html import render
from attrisk.report.terminal import in_mlflow

_MOST_RISES = 5
_OUTCOMES = {
    "baseline": "baseline",
    "audited": "no significant rise",
    "skipped": "skipped, inputs unchanged",
    "failed": "failed",
}

_MOST_RUNS_DRAWN = 60
_MOST_SCANS_LISTED = 30
# Each with its marker, and a shift to the side that keeps the intervals apart.
_DRAWN: tuple[tuple[Measure, str, float], ...] = (
    ("exposure", "o", -0.005),
    ("memorisation", "s", 0.005),
    ("membership", "D", 0),
)
_TONES = {ExitStatus.BREACHED: "bad", ExitStatus.DONE: ""}


def headline(scan: Scan) -> str:
    what = "significant rise" if scan.rises else _OUTCOMES[scan.outcome]
    return what if scan.policy is None else f"{what}; policy {scan.policy}"


def rise_lines(scan: Scan) -> list[str]:
    more = len(scan.rises) - _MOST_RISES
    return [str(rise) for rise in scan.rises[:_MOST_RISES]] + ([f"and {more} more"] if more > 0 else [])


def scan_lines(name: str, scan: Scan) -> list[str]:
    """Describe a scan for the terminal and the webhook."""
    details = [scan.error.replace("\n", " ")] if scan.error else []
    details += in_mlflow(scan.mlflow)
    for finding in scan.findings:
        figure = finding.overall(finding.main_measure)
        measured = f"{figure.title} {figure}" if figure else f"{finding.main_measure} not measured"
        details.append(f"{finding.model}, {finding.topic}: {finding.verdict}, {measured}")
    lines = [f"{name}: {headline(scan)}", *(f"  {line}" for line in details + rise_lines(scan))]
    return [printable(line) for line in lines]


@dataclass(frozen=True)
class Trend:
    """One audit on the page."""

    scan_log: ScanLog
    reports: Mapping[int, str]
    """The relative address of each run's report that is still kept."""


def trend_page(trends: Sequence[Trend]) -> str:
    """Render the history's `index.html`, with the audits that need attention first."""
    shown = [trend for trend in trends if trend.scan_log.scans]
    shown.sort(key=lambda trend: trend.scan_log.scans[-1].exit_status == ExitStatus.DONE)
    return str(
        render(
            "trend.html",
            trends=shown,
            most_listed=_MOST_SCANS_LISTED,
            headline=headline,
            rise_lines=rise_lines,
            tone=lambda scan: _TONES.get(scan.exit_status, "warn"),
            plot=_plot,
        )
    )


def _plot(scan_log: ScanLog, latest: TrackedFinding) -> Markup | None:
    """Plot one sensitive column of one model, or its membership, over the runs; None until there are two."""
    points: list[tuple[Scan, TrackedFinding]] = [
        (scan, tracked)
        for scan in scan_log.scans
        for tracked in scan.findings
        if scan.outcome != "skipped"
        and (tracked.model, tracked.sensitive) == (latest.model, latest.sensitive)
    ][-_MOST_RUNS_DRAWN:]
    if len(points) < 2 or not any(tracked.overall(latest.main_measure) for _, tracked in points):
        return None
    with html.figure(4.6, 2.4) as drawn:
        axes = drawn.subplots()
        for (measure, marker, shift), colour in zip(_DRAWN, html.SERIES, strict=False):
            found = [
                (at + shift * len(points), figure)
                for at, (_, tracked) in enumerate(points)
                if (figure := tracked.overall(measure))
            ]
            if found:
                places, figures = zip(*found, strict=True)
                axes.vlines(places, [each.low for each in figures], [each.high for each in figures], colour)
                values = [each.value for each in figures]
                axes.plot(places, values, color=colour, marker=marker, markersize=4, label=measure)
        ticks = range(len(points) - 1, -1, -math.ceil(len(points) / 5))
        axes.set_xticks(ticks, [f"run {points[at][0].run}\n{points[at][0].time:%d %b}" for at in ticks])
        axes.axhline(0, color=html.LINE, zorder=0)
        axes.set_ylabel("share of members found" if latest.sensitive is None else "MCC")
        axes.margins(x=0.08)
        drawn.legend(loc="outside upper right", ncols=2)
        what = (
            "Members found"
            if latest.sensitive is None
            else f"Exposure and memorisation of {latest.sensitive}"
        )
        return html.svg(drawn, f"{what} in {latest.model}, by run")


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
