"""The one decision at the top of a report: whether each model may ship, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attrisk.core.text import quoted
from attrisk.formats.summary import Check, Finding, Membership, MembershipVerdict, Outcome, Summary, Verdict
from attrisk.policy.gate import WORST_FIRST, worst_outcome
from attrisk.report.attackers import scores_give_it_away
from attrisk.report.plain_words import subject_of
from attrisk.spec.policy import LimitName

TONES: dict[Verdict | MembershipVerdict | Outcome, str] = {
    "identifiable": "bad",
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
    "max_membership": "gives away who was in its training data more than the policy allows",
}
_LIMITED: dict[LimitName, str] = {
    "max_exposure": "what queries give away",
    "max_memorisation": "what it has memorised",
    "max_subgroup_exposure": "what queries give away in each group",
    "max_value_advantage": "what queries give away about each value",
    "max_membership": "the share of its members that an attack finds",
}
_MOST_REASONS = 4
_NO_GATE = ("Without a `policy`, the exit status is 0 whatever is found.",)


@dataclass(frozen=True)
class Decision:
    """What a reader needs first."""

    tone: str
    headline: str
    grounds: tuple[str, ...]
    conditions: tuple[str, ...] = ()
    """What a status of 0 does not cover. Wherever the headline is shown, these go with it."""

    @property
    def reasons(self) -> tuple[str, ...]:
        return (*self.grounds, *self.conditions)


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
    ungated = dict.fromkeys(one.sensitive for one in summary.findings if not checks_of(one, summary))
    conditions = (
        [f"No limit is set for {quoted(ungated)}, so the decision leaves that out."] if ungated else []
    )
    if summary.policy.exit_status == 0:
        conditions = [*_own_scores(summary), *conditions, *_beyond_the_limits(summary)]
    return Decision(TONES[summary.policy.outcome], headline, tuple(reasons), tuple(conditions))


def _own_scores(summary: Summary) -> Iterator[str]:
    if shown := dict.fromkeys(
        one.sensitive for one in summary.findings if not one.blank_of and scores_give_it_away(one, summary)
    ):
        yield f"That holds while people's own scores stay private, since a score gives away {quoted(shown)}."


def _beyond_the_limits(summary: Summary) -> Iterator[str]:
    """Name the leaks that were found or are likely in a model which may ship, and that no limit covers."""
    if models := [
        one.model
        for one in summary.membership
        if one.verdict == "identifiable" and not checks_of(one, summary)
    ]:
        yield (
            f"The policy has no `max_membership`, although the members of {quoted(models)} are identifiable."
        )
    if holders := dict.fromkeys(one.model for one in summary.stored_in_models if one.kind == "records"):
        yield (
            f"That holds while the file of {quoted(holders)} stays private, since it stores training records."
        )
    elif summary.stored_in_models and not summary.membership:
        yield (
            f"The trees of {quoted(dict.fromkeys(one.model for one in summary.stored_in_models))} have tiny "
            "leaves, which can show who was in the training data. To test that, set `max_membership: 0.05`."
        )


def checks_of(finding: Finding | Membership, summary: Summary) -> list[Check]:
    """List the limits that were held against a finding, or against a model's membership."""
    checks = summary.policy.checks if summary.policy else ()
    sensitive = finding.sensitive if isinstance(finding, Finding) else None
    return [one for one in checks if (one.model, one.sensitive) == (finding.model, sensitive)]


def tone_of(finding: Finding | Membership, summary: Summary) -> str:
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
    secret = next((subject_of(one) for one in summary.findings if check in checks_of(one, summary)), None)
    model = quoted([check.model]) if is_named else "It"
    signed = check.acceptance
    if (signed.instead_of if signed else check.outcome) == "breached":
        plain = f"{model} {_TOO_MUCH[check.limit].format(secret)}."
    elif secret is None:
        plain = f"{model} may give away who was in its training data."
    else:
        plain = f"{model} is not shown to keep {_LIMITED[check.limit]} within the limit, for {secret}."
    if signed is None:
        return f"{plain} {check.reason}"
    if check.outcome == "accepted":
        return f"{plain} {signed.by} accepts that until {signed.until}: “{signed.reason}”."
    return f"{plain} {signed.by} accepted that until {signed.until}, which has passed. {check.reason}"


def _limits(checks: Sequence[Check]) -> str:
    def limit(check: Check) -> str:
        return f"{100 * check.at_most:g}%" if check.sensitive is None else f"{check.at_most:g}"

    return "; ".join(dict.fromkeys(f"{_LIMITED[one.limit]} is within {limit(one)}" for one in checks))


def _without_limits(summary: Summary) -> Decision:
    limit = (
        "`policy: {max_memorisation: 0.1}` fails one that reveals more about its training records than about "
        "other people."
        if summary.findings
        else "`policy: {max_membership: 0.05}` fails one that shows who was in its training data."
    )
    how, leaks = f"No model is cleared until the audit has limits. {limit}", list(_leaks(summary))
    if not leaks:
        return Decision("info", "Not cleared to ship yet: no limits are set.", (how,), _NO_GATE)
    is_one = len({*(one.model for one in summary.findings), *(one.model for one in summary.membership)}) == 1
    which = "this model" if is_one else quoted(dict.fromkeys(model for model, _ in leaks))
    reasons = (*(f"{quoted([model])} {leak}." for model, leak in leaks[:_MOST_REASONS]), how)
    return Decision("bad", f"No limits are set, but we advise against shipping {which}.", reasons, _NO_GATE)


def _leaks(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield each model that has memorised its training records, with a clause that says how."""
    for finding in summary.findings:
        if finding.verdict == "memorised":
            yield finding.model, _TOO_MUCH["max_memorisation"].format(subject_of(finding))
    for membership in summary.membership:
        if membership.verdict == "identifiable":
            yield membership.model, "shows who was in its training data"
