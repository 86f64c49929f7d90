"""Render the summary for a pull request, as Markdown."""

import re
from collections.abc import Sequence

from attrisk.formats.summary import Summary
from attrisk.report import advice
from attrisk.report.terminal import FINDING_HEADS, MCC_LEGEND, finding_row, unmet_limits
from attrisk.report.text import printable

_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~&$!#]")
# GitHub links these even when they are escaped, so a joiner that does not show breaks them up.
_LINKED = re.compile(r"(@|#|:(?=//|[a-z_+-]+:)|www(?=\.))", re.IGNORECASE)


def markdown_summary(summary: Summary) -> str:
    lines = [f"## attrisk: {_text(summary.name)}", ""]
    if summary.policy is not None:
        lines += [f"**{advice.POLICY_WORDS[summary.policy.outcome]}**", ""]
        lines += _bullets(unmet_limits(summary.policy))
    rows = [
        FINDING_HEADS,
        ["---"] * len(FINDING_HEADS),
        *(map(_text, finding_row(one)) for one in summary.findings),
    ]
    lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    lines += [MCC_LEGEND, ""]
    for finding in summary.findings:
        lines += [f"### {_text(finding.model)}, {_text(finding.sensitive)}: {finding.verdict}", ""]
        lines += [_text(advice.meaning(finding, summary)), "", *_bullets(advice.actions(finding, summary))]
    if summary.feeds:
        lines += ["### How each model's feed was verified", ""]
        lines += _bullets([f"{feed.model}: {feed.description}" for feed in summary.feeds])
    if summary.warnings:
        lines += ["### Warnings", "", *_bullets(summary.warnings)]
    return "\n".join(lines)


def _bullets(sentences: Sequence[str]) -> list[str]:
    return [*(f"- {_text(sentence)}" for sentence in sentences), ""] if sentences else []


def _text(text: str) -> str:
    """Escape text so that Markdown shows it as it is: no markup, image, link or mention can come from it."""
    return _LINKED.sub("\\1\u2060", _MARKUP.sub(r"\\\g<0>", printable(text)))
