"""The summary for a pull request."""

import re
from collections.abc import Sequence

from attrisk.report import advice
from attrisk.report.progress import printable
from attrisk.report.terminal import FINDING_HEADS, finding_row
from attrisk.scoring.summary import Summary

_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~&$!#]")
# GitHub links these even when they are escaped, so a joiner that does not show breaks them up.
_LINKED = re.compile(r"(@|#|:(?=//|[a-z_+-]+:)|www(?=\.))", re.IGNORECASE)


def markdown_summary(summary: Summary) -> str:
    lines = [f"## attrisk: {_text(summary.name)}", ""]
    if summary.policy is not None:
        lines += [f"**{advice.POLICY_WORDS[summary.policy.outcome]}**", ""]
        failed = [check for check in summary.policy.checks if check.outcome != "met"]
        lines += _bullets(
            [f"{one.model}, {one.sensitive}, {one.limit} {one.outcome}: {one.reason}" for one in failed]
        )
    rows = [
        FINDING_HEADS,
        ["---"] * len(FINDING_HEADS),
        *(map(_text, finding_row(one)) for one in summary.findings),
    ]
    lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    lines += ["Figures are MCC (0 is chance, 1 is perfect) with 95% intervals.", ""]
    for finding in summary.findings:
        lines += [f"### {_text(finding.model)}, {_text(finding.sensitive)}: {finding.verdict}", ""]
        lines += [_text(advice.meaning(finding, summary)), "", *_bullets(advice.actions(finding, summary))]
    if summary.warnings:
        lines += ["### Warnings", "", *_bullets(summary.warnings)]
    return "\n".join(lines)


def _bullets(sentences: Sequence[str]) -> list[str]:
    return [*(f"- {_text(sentence)}" for sentence in sentences), ""] if sentences else []


def _text(text: str) -> str:
    """Text that Markdown shows as it is: no markup, image, link or mention can come from it."""
    return _LINKED.sub("\\1\u2060", _MARKUP.sub(r"\\\g<0>", printable(text)))
