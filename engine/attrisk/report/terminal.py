"""The tables that `run` and `diff` print on the terminal."""

from collections.abc import Iterator, Mapping, Sequence

from attrisk.core.text import amount, count, plain_table, quoted, wrapped
from attrisk.formats.history import Change, RunComparison, VerdictChange
from attrisk.formats.summary import (
    Check,
    Finding,
    InMLflow,
    Membership,
    PolicyResult,
    Ruling,
    Strongest,
    Summary,
)
from attrisk.policy.gate import worst_outcome
from attrisk.policy.remedies import hardening_advice
from attrisk.policy.verdicts import decide

FINDING_HEADS = ("model", "sensitive", "verdict", "exposure", "by", "memorisation", "added")

MEMBERSHIP_HEADS = ("model", "membership", "members found", "by", "AUC", "references")

MCC_LEGEND = "Figures are MCC (0 is chance, 1 is perfect) with 95% intervals."
MEMBERSHIP_LEGEND = "Members are found at 1% false positives, so chance gives 1%. Intervals are 95%."


def closing_table(summary: Summary) -> str:
    """Render an audit's findings, warnings and policy result."""
    lines: list[str] = []
    for heads, rows, legend in tables(summary):
        lines += [*([""] if lines else []), plain_table(heads, rows), "", legend]
    lines[-1] += (
        f" Queries: {count(summary.logical_queries)} logical, {count(summary.physical_queries)} physical."
    )
    lines += map(wrapped, in_mlflow(summary.provenance.mlflow))
    for ruling in summary.rulings:
        if told := _beyond_the_table(ruling, document_of(ruling, summary)):
            lines.append(wrapped(f"{ruling.model}, {ruling.topic}: {' '.join(told)}"))
    lines += [wrapped(f"In the file: {one}") for one in in_the_files(summary)]
    lines += [wrapped(f"Warning: {warning}") for warning in summary.warnings]
    if summary.policy is not None:
        lines.append(f"Policy: {summary.policy.outcome}")
        lines += [wrapped(f"  {line}") for line in unmet_limits(summary.policy)]
    decision = decide(summary)
    lines += ["", wrapped(decision.headline), *(wrapped(f"  {one}") for one in decision.conditions)]
    for one in summary.rulings:
        is_due = (
            worst_outcome(one.checks) != "met" if one.checks else one.verdict in ("memorised", "identifiable")
        )
        if is_due and one.remedies and (step := one.remedies[0].sentence) not in one.reasons:
            lines.append(wrapped(f"  {one.model}, {one.topic}: {step}"))
    return "\n".join([*lines, *map(wrapped, hardening_advice(summary))])


def in_mlflow(pins: Mapping[str, InMLflow]) -> list[str]:
    """Name the version of each model that came from MLflow."""
    return [f"Model {name} is {pin}" for name, pin in pins.items()]


def _beyond_the_table(ruling: Ruling, document: Finding | Membership | None) -> Sequence[str]:
    """Give what the table alone does not explain: a verdict may rest on a few people, or on a doubt."""
    if isinstance(document, Membership):  # the first reason repeats the table, unless nothing was measured
        return list(dict.fromkeys([*ruling.reasons[bool(document.tpr) :], *document.doubts]))
    if document and ruling.verdict == "none-detected":
        return [] if document.is_used else [ruling.meaning]
    if document is None and ruling.verdict:
        return [f"{ruling.verdict}.", *ruling.reasons]
    return ruling.reasons[:1] if ruling.verdict == "memorised" else ruling.reasons


def tables(summary: Summary) -> Iterator[tuple[Sequence[str], list[list[str]], str]]:
    """Yield the heads, rows and legend of the findings' table and of membership's, if they have rows."""
    if summary.findings:
        yield FINDING_HEADS, [_finding_row(one) for one in summary.findings], MCC_LEGEND
    if summary.membership:
        yield MEMBERSHIP_HEADS, [_membership_row(one) for one in summary.membership], MEMBERSHIP_LEGEND


def _membership_row(one: Membership) -> list[str]:
    auc, references = f"{one.auc.value:.2f}" if one.auc else "", one.references.count if one.references else 0
    return [one.model, one.verdict, str(one.tpr or "not measured"), one.attack or "", auc, str(references)]


def _finding_row(finding: Finding) -> list[str]:
    by = finding.exposure.attack if finding.exposure else ""
    figures = [_figure(part) for part in (finding.exposure, finding.memorisation, finding.added)]
    return [finding.model, finding.sensitive, finding.verdict, figures[0], by, *figures[1:]]


def unmet_limits(policy: PolicyResult) -> list[str]:
    """Describe each limit that is not met."""
    unmet = [check for check in policy.checks if check.outcome != "met"]
    return [
        f"{one.model}, {one.topic}, {one.limit} {one.outcome}: {one.reason}{_signed(one)}" for one in unmet
    ]


def _signed(check: Check) -> str:
    signed = check.acceptance
    return f" Accepted by {signed.by} until {signed.until}." if signed else ""


def _figure(strongest: Strongest | None) -> str:
    if strongest is None:
        return "not measured"
    return str(strongest) if strongest.exact else f"{strongest} sampled"


def diff_text(comparison: RunComparison) -> str:
    inputs = comparison.inputs or ("The data, models and settings are the same.",)
    verdicts = [
        [each.model, each.topic, each.before or "absent", each.after or "absent", _accuracies(each)]
        for each in comparison.verdicts
    ]
    has_errors = any({each.error_before, each.error_after} != {None} for each in comparison.verdicts)
    quality = "model's accuracy or error" if has_errors else "model's accuracy"
    heads = ["model", "sensitive", "before", "after", quality]
    parts = ["\n".join(map(wrapped, inputs)), plain_table(heads, verdicts)]
    if comparison.changes:
        heads = ["model", "sensitive", "figure", "before", "after", "change", ""]
        parts.append(plain_table(heads, [_change_row(change) for change in comparison.changes]))
    rises = sum(change.direction == "rose" for change in comparison.changes)
    closing = f"Significant rises: {rises or 'none'}." if comparison.changes else "No figure was compared."
    if comparison.policy_before or comparison.policy_after:
        was, now = comparison.policy_before or "none", comparison.policy_after or "none"
        closing += f" Policy: {was} before, {now} after."
    return "\n\n".join([*parts, closing])


def _accuracies(change: VerdictChange) -> str:
    where = "holdout" if change.accuracy_on == "holdout" else "training split"
    both = ((change.accuracy_before, change.error_before), (change.accuracy_after, change.error_after))
    return f"{' to '.join(_accuracy(*one) for one in both)} on the {where}"


def _accuracy(share: float | None, error: float | None) -> str:
    if error is not None:
        return f"error {amount(error)}"
    return "unknown" if share is None else f"{share:.1%}"


def _change_row(change: Change) -> list[str]:
    is_renamed = change.earlier_model not in (None, change.model)
    return [
        f"{change.model} (against {change.earlier_model})" if is_renamed else change.model,
        change.topic,
        change.figure,
        change.shown(change.before),
        change.shown(change.after),
        ""
        if change.difference is None
        else format(change.difference.value, "+z.1%" if change.sensitive is None else "+z.2f"),
        change.direction or "",
    ]


def in_the_files(summary: Summary) -> list[str]:
    """Say what the models' files hold, as far as no verdict does."""
    told = {reason for one in summary.rulings for reason in one.reasons}
    held = [one.sentence for one in summary.stored_in_models if one.sentence not in told]
    return held + [
        f"An attack on the file of {quoted([one.model])} finds {one.found.tpr} of the members. That limits "
        "nothing in a service."
        for one in summary.files
        if one.release == "service"
        and one.found
        and any(own.model == one.model for own in summary.stored_in_models)
    ]


def document_of(ruling: Ruling, summary: Summary) -> Finding | Membership | None:
    """Find the figures behind a ruling, if its analysis stores any."""
    if ruling.analysis == "membership":
        return next(one for one in summary.membership if one.model == ruling.model)
    findings = summary.findings if ruling.analysis == "attribute" else ()
    about = ruling.model, ruling.sensitive
    return next((one for one in findings if (one.model, one.sensitive) == about), None)
