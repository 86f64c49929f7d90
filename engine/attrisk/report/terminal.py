"""An audit's closing table, and the rows and lines that the Markdown summary shares with it."""

from attrisk.report.text import count, plain_table, wrapped
from attrisk.scoring.findings import Finding, Strongest
from attrisk.scoring.summary import PolicyResult, Summary

FINDING_HEADS = ("model", "sensitive", "verdict", "exposure", "by", "memorisation", "added")

MCC_LEGEND = "Figures are MCC (0 is chance, 1 is perfect) with 95% intervals."


def closing_table(summary: Summary) -> str:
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
    by = finding.exposure.attack if finding.exposure else ""
    figures = [_figure(part) for part in (finding.exposure, finding.memorisation, finding.added)]
    return [finding.model, finding.sensitive, finding.verdict, figures[0], by, *figures[1:]]


def unmet_limits(policy: PolicyResult) -> list[str]:
    unmet = [check for check in policy.checks if check.outcome != "met"]
    return [f"{one.model}, {one.sensitive}, {one.limit} {one.outcome}: {one.reason}" for one in unmet]


def _figure(strongest: Strongest | None) -> str:
    if strongest is None:
        return "not measured"
    return str(strongest) if strongest.exact else f"{strongest} sampled"
