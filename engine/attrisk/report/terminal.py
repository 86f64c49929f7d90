"""The tables that `run`, `plan` and `diff` print on the terminal."""

from pydantic import BaseModel

from attrisk.formats.history import Change, RunComparison
from attrisk.formats.summary import Estimate, Finding, PolicyResult, Strongest, Summary
from attrisk.report.text import count, plain_table, wrapped

FINDING_HEADS = ("model", "sensitive", "verdict", "exposure", "by", "memorisation", "added")

MCC_LEGEND = "Figures are MCC (0 is chance, 1 is perfect) with 95% intervals."


def closing_table(summary: Summary) -> str:
    """Render an audit's findings, warnings and policy result."""
    lines = [plain_table(FINDING_HEADS, [finding_row(finding) for finding in summary.findings]), ""]
    lines.append(
        f"{MCC_LEGEND} "
        f"Queries: {count(summary.logical_queries)} logical, {count(summary.physical_queries)} physical."
    )
    for finding in summary.findings:
        # The table alone does not explain these: `inferable` may rest on a hot spot.
        if finding.verdict in ("inferable", "not-assessed", "inconclusive"):
            lines.append(wrapped(f"{finding.model}, {finding.sensitive}: {' '.join(finding.reasons)}"))
    lines += [wrapped(f"Warning: {warning}") for warning in summary.warnings]
    if summary.policy is not None:
        lines.append(f"Policy: {summary.policy.outcome}")
        lines += [wrapped(f"  {line}") for line in unmet_limits(summary.policy)]
    return "\n".join(lines)


def finding_row(finding: Finding) -> list[str]:
    """Give a finding's cells, in the order of `FINDING_HEADS`."""
    by = finding.exposure.attack if finding.exposure else ""
    figures = [_figure(part) for part in (finding.exposure, finding.memorisation, finding.added)]
    return [finding.model, finding.sensitive, finding.verdict, figures[0], by, *figures[1:]]


def unmet_limits(policy: PolicyResult) -> list[str]:
    """Describe each limit that was breached or is undecided."""
    unmet = [check for check in policy.checks if check.outcome != "met"]
    return [f"{one.model}, {one.sensitive}, {one.limit} {one.outcome}: {one.reason}" for one in unmet]


def _figure(strongest: Strongest | None) -> str:
    if strongest is None:
        return "not measured"
    return str(strongest) if strongest.exact else f"{strongest} sampled"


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


class Forecast(BaseModel):
    """Estimates for a whole audit, attacks included, on one core."""

    records: dict[str, int]
    scenarios: tuple[ScenarioForecast, ...]
    seconds: float
    disk_bytes: int
    warnings: tuple[str, ...]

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
        return "\n".join([plain_table(heads, rows), "", legend, total, *warnings])


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 1 else "<1 s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size < 1e9 else f"{size / 1e9:,.1f} GB"


def diff_text(comparison: RunComparison) -> str:
    inputs = comparison.inputs or ("The data, models and settings are the same.",)
    verdicts = [
        [each.model, each.sensitive, each.before or "absent", each.after or "absent"]
        for each in comparison.verdicts
    ]
    parts = [
        "\n".join(map(wrapped, inputs)),
        plain_table(["model", "sensitive", "before", "after"], verdicts),
    ]
    if comparison.changes:
        heads = ["model", "sensitive", "figure", "before", "after", "change", ""]
        parts.append(plain_table(heads, [_change_row(change) for change in comparison.changes]))
    rises = sum(change.direction == "rose" for change in comparison.changes)
    closing = f"Significant rises: {rises or 'none'}."
    if comparison.policy_before or comparison.policy_after:
        was, now = comparison.policy_before or "none", comparison.policy_after or "none"
        closing += f" Policy: {was} before, {now} after."
    return "\n\n".join([*parts, closing])


def _change_row(change: Change) -> list[str]:
    is_renamed = change.earlier_model not in (None, change.model)
    return [
        f"{change.model} (against {change.earlier_model})" if is_renamed else change.model,
        change.sensitive,
        change.figure,
        _estimate(change.before),
        _estimate(change.after),
        "" if change.difference is None else f"{change.difference.value:+z.2f}",
        change.direction or "",
    ]


def _estimate(estimate: Estimate | None) -> str:
    return "not measured" if estimate is None else str(estimate)
