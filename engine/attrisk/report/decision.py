"""The one decision at the top of a report: whether each model may ship, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attrisk.formats.summary import Check, Finding, Outcome, Summary, Verdict
from attrisk.report.attackers import scores_give_it_away
from attrisk.report.plain_words import subject_of
from attrisk.report.text import quoted
from attrisk.scoring.policy import WORST_FIRST, worst_outcome
from attrisk.spec.policy import LimitName

TONES: dict[Verdict | Outcome, str] = {
    "memorised": "bad",
    "inferable": "warn",
    "not-assessed": "info",
    "inconclusive": "info",
    "none-detected": "good",
    "breached": "bad",
    "undecided": "info",
    "accepted": "warn",
    "met": "good",
}
_TOO_MUCH: dict[LimitName, str] = {
    "max_exposure": "gives away {} more than the policy allows",
    "max_memorisation": "has memorised {} for people it was trained on",
    "max_subgroup_exposure": "gives away {} for one group more than the policy allows",
    "max_value_advantage": "gives away one value of {} more than the policy allows",
}
_LIMITED: dict[LimitName, str] = {
    "max_exposure": "what queries give away",
    "max_memorisation": "what it has memorised",
    "max_subgroup_exposure": "what queries give away in each group",
    "max_value_advantage": "what queries give away about each value",
}
_MOST_REASONS = 4


@dataclass(frozen=True)
class Decision:
    """What a reader needs first."""

    tone: str
    headline: str
    reasons: tuple[str, ...]


def decide(summary: Summary) -> Decision:
    """Put the policy's result in words. Without a policy nothing is cleared."""
    if summary.policy is None:
        return _without_limits(summary)
    checks = summary.policy.checks
    by_model = {check.model: [one for one in checks if one.model == check.model] for check in checks}
    headline = " ".join(
        _ruling(own, quoted([model]) if len(by_model) > 1 else "this model")
        for model, own in by_model.items()
    )
    unmet = sorted(
        (one for one in checks if one.outcome != "met"), key=lambda one: WORST_FIRST.index(one.outcome)
    )
    reasons = [_why(check, summary, is_named=len(by_model) > 1) for check in unmet[:_MOST_REASONS]]
    if len(unmet) > _MOST_REASONS:
        reasons.append(f"{len(unmet) - _MOST_REASONS} more limits are not met.")
    if not unmet:
        reasons.append(f"Every limit of the policy is met: {_limits(checks)}.")
        if free := [one for one in summary.findings if _is_exposed_freely(one, summary)]:
            reasons.append(f"The policy sets no limit on what queries give away about {subject_of(free[0])}.")
    shown = dict.fromkeys(
        one.sensitive for one in summary.findings if not one.blank_of and scores_give_it_away(one, summary)
    )
    if shown and summary.exit_status == 0:
        reasons.append(
            f"That holds while people's own scores stay private, since a score gives away {quoted(shown)}."
        )
    if ungated := dict.fromkeys(one.sensitive for one in summary.findings if not checks_of(one, summary)):
        reasons.append(f"No limit is set for {quoted(ungated)}, so the decision leaves that out.")
    return Decision(TONES[summary.policy.outcome], headline, tuple(reasons))


def checks_of(finding: Finding, summary: Summary) -> list[Check]:
    """List the limits that were held against a finding."""
    checks = summary.policy.checks if summary.policy else ()
    return [one for one in checks if (one.model, one.sensitive) == (finding.model, finding.sensitive)]


def tone_of(finding: Finding, summary: Summary) -> str:
    """Colour a finding as the gate judges it, or by its verdict where there is no limit."""
    checks = checks_of(finding, summary)
    return TONES[worst_outcome(checks) if checks else finding.verdict]


def _is_exposed_freely(finding: Finding, summary: Summary) -> bool:
    """Tell whether a column can be inferred, and only its memorisation is limited."""
    limited = {check.limit for check in checks_of(finding, summary)}
    return finding.verdict in ("memorised", "inferable") and limited == {"max_memorisation"}


def _ruling(checks: Sequence[Check], model: str) -> str:
    outcome = worst_outcome(checks)
    if outcome == "breached":
        return f"Do not ship {model}."
    if outcome == "undecided":
        return f"Do not ship {model} yet."
    subject = model[0].upper() + model[1:]
    if ends := [check.acceptance.until for check in checks if check.acceptance]:
        return f"{subject} may ship until {min(ends)}, as an accepted risk."
    return f"{subject} may ship."


def _why(check: Check, summary: Summary, *, is_named: bool) -> str:
    finding = next(one for one in summary.findings if check in checks_of(one, summary))
    model, secret = quoted([check.model]) if is_named else "It", subject_of(finding)
    signed = check.acceptance
    if (signed.instead_of if signed else check.outcome) == "breached":
        plain = f"{model} {_TOO_MUCH[check.limit].format(secret)}."
    else:
        plain = f"{model} is not shown to keep {_LIMITED[check.limit]} within the limit, for {secret}."
    if signed is None:
        return f"{plain} {check.reason}"
    if check.outcome == "accepted":
        return f"{plain} {signed.by} accepts that until {signed.until}: “{signed.reason}”."
    return f"{plain} {signed.by} accepted that until {signed.until}, which has passed. {check.reason}"


def _limits(checks: Sequence[Check]) -> str:
    return "; ".join(dict.fromkeys(f"{_LIMITED[one.limit]} is within {one.at_most:g}" for one in checks))


def _without_limits(summary: Summary) -> Decision:
    how = (
        "No model is cleared until the audit has limits. `policy: {max_memorisation: 0.1}` fails one that "
        "reveals more about its training records than about other people."
    )
    reasons = (*_memorisers(summary), how)
    if len(reasons) > 1:
        models = dict.fromkeys(one.model for one in summary.findings if one.verdict == "memorised")
        is_one = len({one.model for one in summary.findings}) == 1
        which = "this model" if is_one else quoted(models)
        return Decision("bad", f"No limits are set, but we advise against shipping {which}.", reasons)
    return Decision("info", "Not cleared to ship yet: no limits are set.", reasons)


def _memorisers(summary: Summary) -> Iterator[str]:
    for finding in [one for one in summary.findings if one.verdict == "memorised"][:_MOST_REASONS]:
        yield f"{quoted([finding.model])} {_TOO_MUCH['max_memorisation'].format(subject_of(finding))}."
