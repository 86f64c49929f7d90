"""The closing table, as plain text. No markup is interpreted, so users' text stays text."""

import textwrap
from collections.abc import Sequence

from attrisk.report.progress import printable
from attrisk.scoring.findings import Finding, Strongest
from attrisk.scoring.summary import Summary

FINDING_HEADS = ("model", "sensitive", "verdict", "exposure", "by", "memorisation", "added")

_WIDTH = 110


def closing_table(summary: Summary) -> str:
    lines = [plain_table(FINDING_HEADS, [finding_row(finding) for finding in summary.findings]), ""]
    lines.append(
        "Figures are MCC (0 is chance, 1 is perfect) with 95% intervals. "
        f"Queries: {count(summary.logical_queries)} logical, {count(summary.physical_queries)} physical."
    )
    for finding in summary.findings:
        if finding.verdict in ("not-assessed", "inconclusive"):
            lines.append(wrapped(f"{finding.model}, {finding.sensitive}: {' '.join(finding.reasons)}"))
    lines += [wrapped(f"Warning: {warning}") for warning in summary.warnings]
    if summary.policy is not None:
        lines.append(f"Policy: {summary.policy.outcome}")
        lines += [
            wrapped(f"  {check.model}, {check.sensitive}, {check.limit} {check.outcome}: {check.reason}")
            for check in summary.policy.checks
            if check.outcome != "met"
        ]
    return "\n".join(lines)


def plain_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def wrapped(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def count(number: int) -> str:
    """A count of any size: those of queries can pass what a float holds."""
    digits = str(number)
    return f"{number:,}" if len(digits) <= 12 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def finding_row(finding: Finding) -> list[str]:
    by = finding.exposure.attack if finding.exposure else ""
    figures = [_figure(part) for part in (finding.exposure, finding.memorisation, finding.added)]
    return [finding.model, finding.sensitive, finding.verdict, figures[0], by, *figures[1:]]


def _figure(strongest: Strongest | None) -> str:
    if strongest is None:
        return "not measured"
    return str(strongest) if strongest.exact else f"{strongest} sampled"
