"""Render the summary for a pull request, as Markdown."""

import re
from collections.abc import Sequence

from attrisk.core.text import printable
from attrisk.formats.summary import Finding, Provenance, Summary
from attrisk.policy.remedies import hardening_advice
from attrisk.policy.verdicts import decide
from attrisk.report.attackers import in_people
from attrisk.report.terminal import document_of, in_mlflow, in_the_files, tables, unmet_limits

_MOST_FILES = 12
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|~&$!#]")
# GitHub links these even when they are escaped, so a joiner that does not show breaks them up.
_LINKED = re.compile(r"(@|#|:(?=//|[a-z_+-]+:)|www(?=\.))", re.IGNORECASE)


def markdown_summary(summary: Summary) -> str:
    decision = decide(summary)
    lines = [
        f"## attrisk: {_text(summary.name)}",
        "",
        f"**{_text(decision.headline)}**",
        "",
        *_bullets([*decision.reasons, *hardening_advice(summary)]),
    ]
    for heads, cells, legend in tables(summary):
        rows = [heads, ["---"] * len(heads), *(map(_text, row) for row in cells)]
        lines += [*(f"| {' | '.join(row)} |" for row in rows), "", legend, ""]
    for ruling in (one for one in summary.rulings if one.verdict):
        document, steps = document_of(ruling, summary), [one.sentence for one in ruling.remedies]
        if isinstance(document, Finding):
            told = [" ".join(parts) for parts in in_people(document, summary)]
        else:
            more = (*document.doubts, *document.notes) if document else ()
            told = [one for one in dict.fromkeys([*ruling.reasons, *more]) if one not in steps]
        lines += [f"### {_text(ruling.model)}, {_text(ruling.topic)}: {ruling.verdict}", ""]
        lines += [_text(f"{ruling.lead} {ruling.meaning}"), "", *_bullets(told)]
        lines += ["What to do:", "", *_bullets(steps)]
    if held := in_the_files(summary):
        lines += ["### What the model's file holds", "", *_bullets(held)]
    if summary.policy is not None and (unmet := unmet_limits(summary.policy)):
        lines += ["### Limits that are not met", "", *_bullets(unmet)]
    if summary.feeds:
        lines += ["### How each model's feed was verified", ""]
        lines += _bullets([f"{feed.model}: {feed.description}" for feed in summary.feeds])
    if summary.recipes:
        lines += ["### How each model's recipe was verified", ""]
        lines += _bullets([f"{one.model}: {one.description}" for one in summary.recipes])
    if summary.warnings:
        lines += ["### Warnings", "", *_bullets(summary.warnings)]
    if audited := _audited(summary.provenance):
        lines += ["### What was audited", "", *_bullets(audited)]
    return "\n".join(lines)


def _audited(provenance: Provenance) -> list[str]:
    lines = [f"Date: {provenance.date}"] if provenance.date else []
    lines += [f"Model {name}: {kind}" for name, kind in provenance.model_types.items()]
    lines += in_mlflow(provenance.mlflow)
    # A table may have thousands of files, so the models' come first.
    files = sorted(provenance.files, key=lambda file: file.role in ("train", "holdout"))
    lines += [f"File of {file.role}: {file.name}, SHA-256 {file.sha256}" for file in files[:_MOST_FILES]]
    return lines + ["summary.json lists the other files."] * (len(files) > _MOST_FILES)


def _bullets(sentences: Sequence[str]) -> list[str]:
    return [*(f"- {_text(sentence)}" for sentence in sentences), ""] if sentences else []


def _text(text: str) -> str:
    """Escape text so that Markdown shows it as it is: no markup, image, link or mention can come from it."""
    return _LINKED.sub("\\1\u2060", _MARKUP.sub(r"\\\g<0>", printable(text)))
