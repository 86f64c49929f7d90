"""The trend page of a scan history."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from attrisk.errors import ExitStatus
from attrisk.report import plots
from attrisk.report.page import render
from attrisk.report.scans import headline, rise_lines
from attrisk.scoring.change import Measure, Reading
from attrisk.scoring.ledger import Ledger, Scan

_MOST_RUNS_DRAWN = 60
_MOST_SCANS_LISTED = 30
# Each with its marker, and a shift to the side that keeps the intervals apart.
_DRAWN: tuple[tuple[Measure, str, float], ...] = (("exposure", "o", -0.005), ("memorisation", "s", 0.005))
_TONES = {ExitStatus.BREACHED: "bad", ExitStatus.DONE: ""}


@dataclass(frozen=True)
class Trend:
    """One audit on the page."""

    ledger: Ledger
    reports: Mapping[int, str]
    """The relative address of each run's report that is still kept."""


def trend_page(trends: Sequence[Trend]) -> str:
    shown = [trend for trend in trends if trend.ledger.scans]
    shown.sort(key=lambda trend: trend.ledger.scans[-1].exit_status == ExitStatus.DONE)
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


def _plot(ledger: Ledger, latest: Reading) -> Markup | None:
    """One sensitive column of one model over the runs; None until there are two."""
    points: list[tuple[Scan, Reading]] = [
        (scan, reading)
        for scan in ledger.scans
        for reading in scan.findings
        if scan.outcome != "skipped"
        and (reading.model, reading.sensitive) == (latest.model, latest.sensitive)
    ][-_MOST_RUNS_DRAWN:]
    if len(points) < 2 or not any(reading.overall("exposure") for _, reading in points):
        return None
    with plots.figure(4.6, 2.4) as drawn:
        axes = drawn.subplots()
        for (measure, marker, shift), colour in zip(_DRAWN, plots.SERIES, strict=False):
            found = [
                (at + shift * len(points), figure)
                for at, (_, reading) in enumerate(points)
                if (figure := reading.overall(measure))
            ]
            if found:
                places, figures = zip(*found, strict=True)
                axes.vlines(places, [each.low for each in figures], [each.high for each in figures], colour)
                values = [each.value for each in figures]
                axes.plot(places, values, color=colour, marker=marker, markersize=4, label=measure)
        ticks = range(len(points) - 1, -1, -math.ceil(len(points) / 5))
        axes.set_xticks(ticks, [f"run {points[at][0].run}\n{points[at][0].time:%d %b}" for at in ticks])
        axes.axhline(0, color=plots.LINE, zorder=0)
        axes.set_ylabel("MCC")
        axes.margins(x=0.08)
        drawn.legend(loc="outside upper right", ncols=2)
        return plots.svg(drawn, f"Exposure and memorisation of {latest.sensitive} in {latest.model}, by run")
