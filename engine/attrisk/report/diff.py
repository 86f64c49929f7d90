"""Two runs side by side, as plain text."""

from attrisk.report.text import plain_table, wrapped
from attrisk.scoring.change import Change, Comparison
from attrisk.scoring.findings import Estimate


def diff_text(comparison: Comparison) -> str:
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
        parts.append(plain_table(heads, [_row(change) for change in comparison.changes]))
    rises = sum(change.direction == "rose" for change in comparison.changes)
    closing = f"Significant rises: {rises or 'none'}."
    if comparison.policy_before or comparison.policy_after:
        was, now = comparison.policy_before or "none", comparison.policy_after or "none"
        closing += f" Policy: {was} before, {now} after."
    return "\n\n".join([*parts, closing])


def _row(change: Change) -> list[str]:
    is_renamed = change.earlier_model not in (None, change.model)
    return [
        f"{change.model} (against {change.earlier_model})" if is_renamed else change.model,
        change.sensitive,
        change.figure,
        _figure(change.before),
        _figure(change.after),
        "" if change.difference is None else f"{change.difference.value:+z.2f}",
        change.direction or "",
    ]


def _figure(estimate: Estimate | None) -> str:
    return "not measured" if estimate is None else str(estimate)
