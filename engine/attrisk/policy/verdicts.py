"""Verdicts and the decision: what some evidence shows, and whether each model may ship.

Both read what the gate reads. Nothing that breaches a limit, and nothing in doubt, is called no leak.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from attrisk.core.text import capitalised, quoted
from attrisk.formats.summary import (
    AnyVerdict,
    Check,
    Doubt,
    Finding,
    Membership,
    Outcome,
    PolicyResult,
    Ruling,
    Share,
    Summary,
)
from attrisk.policy.doubts import DOUBTS, SCRUB, as_reason, doubt, sentences, worded
from attrisk.policy.gate import (
    LIMITS,
    WORST_FIRST,
    Evidence,
    Figure,
    Leak,
    is_breach,
    more_records,
    unmet,
    worst_outcome,
)
from attrisk.policy.remedies import enough, remedies
from attrisk.spec.policy import LimitName

OVERALL_LIMITS: dict[Leak, LimitName] = {
    "memorised": "max_memorisation",
    "identifiable": "max_membership",
    "inferable": "max_exposure",
}
"""The leaks, the gravest first, each with the limit on its overall figure."""

_MEANINGS: dict[AnyVerdict, tuple[str, str]] = {
    "memorised": ("The model's doing.", "It gives away {} for the people that it was trained on."),
    "identifiable": (
        "It shows who was in its training data.",
        "An attacker can tell some of those people from others.",
    ),
    "inferable": ("Cause not known.", "Someone who queries the model can infer {} for some people."),
    "not-assessed": ("Not assessed.", "Some attacks on {} did not run. This is no all-clear."),
    "inconclusive": ("Not clear yet.", "The evidence neither shows a leak of {} nor rules one out."),
    "none-detected": ("No leak found.", "No attack inferred {} noticeably better than chance."),
}
_UNTESTED: dict[Leak, str] = {
    "memorised": "what the model has memorised",
    "identifiable": "who was in the training data",
    "inferable": "what queries give away about anybody",
}
_BY_REFERENCES = "Reference models measured {topics:joined}, so that is about the way the model was trained."
_MOST_GROUNDS = 4


def rule(evidence: Evidence, checks: Sequence[Check], stored: AnyVerdict | None = None) -> Ruling:
    """Give the verdict on some evidence that has been through the gate, and all that follows from both.

    A verdict that was `stored` by an earlier release stands.
    """
    leaks = [one for one in evidence.figures if one.sure > min(one.bar, _limit_on(one, evidence))]
    evidence = replace(evidence, doubts=(*evidence.doubts, *_unlimited(evidence, leaks)))
    verdict, reasons, growth = _verdict(evidence, leaks)
    verdict = stored or verdict

    # One number of records stands for all that is undecided here.
    own = more_records(evidence.records, growth)
    more = max(filter(None, [own, *(check.more_records for check in checks)]), default=None)
    checks = [
        one.model_copy(update={"more_records": more}) if one.more_records and not stored else one
        for one in checks
    ]

    words, (lead, meaning) = evidence.explain(verdict), _MEANINGS[verdict]
    advice = [enough(more)] if own and more else []
    is_attacked = bool(evidence.asks_model or evidence.figures or checks)
    return Ruling(
        analysis=evidence.analysis,
        model=evidence.model,
        sensitive=evidence.sensitive,
        subject=evidence.subject,
        verdict=verdict if is_attacked else None,
        lead=(words.lead or lead) * is_attacked,
        meaning=(words.meaning or meaning.format(evidence.subject)) * is_attacked,
        reasons=tuple(dict.fromkeys([*words.first, *reasons, *words.last, *advice])),
        more_records=more if own else None,
        doubts=tuple(evidence.doubts),
        checks=tuple(checks),
        remedies=tuple(remedies(evidence, verdict, checks, more)) if is_attacked else (),
    )


def _limit_on(figure: Figure, evidence: Evidence) -> float:
    return evidence.limits.get(figure.limit, math.inf) if figure.limit else math.inf


def _verdict(evidence: Evidence, leaks: Sequence[Figure]) -> tuple[AnyVerdict, list[str], float]:
    """Choose the first verdict that fits, with its reasons, and how many times the records decide it."""
    if shown := [leak for leak in OVERALL_LIMITS if any(one.leak == leak for one in leaks)]:
        reasons = [one.says for leak in shown for one in leaks if one.leak == leak and one.says]
        return shown[0], reasons or [_sentence(leaks[0])], math.inf
    if missing := [one for one in evidence.doubts if DOUBTS[one.code].verdict == "not-assessed"]:
        return "not-assessed", list(sentences(missing)), math.inf

    questions = [
        (_unclear(one), one.growth_to_decide(one.clear, one.bar))
        for one in evidence.figures
        if one.bound > one.clear
    ]
    for one in (one for one in evidence.doubts if DOUBTS[one.code].verdict):
        growth = one.facts.get("growth")
        questions.append((as_reason(one), growth if isinstance(growth, float) else math.inf))
    if not questions and not any(one.measured for one in evidence.figures):
        return "not-assessed", [], math.inf
    if not questions:
        return "none-detected", [], math.inf
    return "inconclusive", [reason for reason, _ in questions], max(growth for _, growth in questions)


def _sentence(figure: Figure) -> str:
    return figure.says or capitalised(figure.clause) + "." * bool(figure.measured)


def _unclear(figure: Figure) -> str:
    if isinstance(figure.measured, Share):
        return f"That neither shows a leak nor rules out one of {figure.clear:.0%}."
    return f"{capitalised(figure.clause)}, and could be as far as {figure.bound:.2f} from 0."


def _unlimited(evidence: Evidence, leaks: Sequence[Figure]) -> Iterator[Doubt]:
    """Name each kind of leak that was found, and that no limit covers."""
    about: dict[str, Any] = {"model": evidence.model, "names": [evidence.subject]}
    for leak, overall in OVERALL_LIMITS.items():
        free = [one for one in leaks if one.leak == leak and math.isinf(_limit_on(one, evidence))]
        if free and overall not in evidence.limits:
            yield doubt(f"unlimited-{leak}", **about)
        elif beyond := [one for one in free if one.sure > evidence.limits[overall]]:
            yield doubt("unlimited-figure", figure=_sentence(max(beyond, key=lambda one: one.sure)), **about)


def policy_result(rulings: Sequence[Ruling]) -> PolicyResult | None:
    """Gather the checks of all rulings; None when no limit is set."""
    checks = tuple(check for ruling in rulings for check in ruling.checks)
    return PolicyResult(outcome=worst_outcome(checks), checks=checks) if checks else None


@dataclass(frozen=True)
class Decision:
    """What a reader needs first."""

    outcome: Outcome
    """Without a policy nothing is cleared, and a model that has memorised people counts as a breach."""
    headline: str
    grounds: tuple[str, ...]
    conditions: tuple[str, ...] = ()
    """What a status of 0 does not cover. Wherever the headline is shown, these go with it."""

    @property
    def reasons(self) -> tuple[str, ...]:
        return (*self.grounds, *self.conditions)


def decide(summary: Summary) -> Decision:
    """Put the policy's result in words."""
    if summary.policy is None:
        return _without_limits(summary.rulings)

    checks = summary.policy.checks
    by_model = {check.model: [one for one in checks if one.model == check.model] for check in checks}
    names = {model: quoted([model]) for model in by_model if len(by_model) > 1}
    headline = " ".join(may_ship(own, names.get(model, "this model")) for model, own in by_model.items())
    others = [(check, one) for one in summary.rulings for check in one.checks if check.outcome != "met"]
    others.sort(key=lambda pair: WORST_FIRST.index(pair[0].outcome))
    unmet_words = dict.fromkeys(
        why_not_met(check, one.subject, names.get(one.model, "It")) for check, one in others
    )
    grounds = list(unmet_words)[:_MOST_GROUNDS]
    if len(unmet_words) > _MOST_GROUNDS:
        grounds.append(f"{len(unmet_words) - _MOST_GROUNDS} more limits are not met.")
    if not others:
        met = (
            f"{LIMITS[one.limit].limited} is within {LIMITS[one.limit].shown(one.at_most)}" for one in checks
        )
        grounds.append(f"Every limit of the policy is met: {'; '.join(dict.fromkeys(met))}.")

    if (failed := unmet(checks)) and all(one.analysis == "file" for one in failed):
        grounds.append(f"Only the file fails. {SCRUB}")
    grounds += basis(summary)

    cleared = [one for one in summary.rulings if not unmet(by_model.get(one.model, ()))]
    conditions = [*_conditions(cleared), *_untested(cleared, summary)]
    if ungated := dict.fromkeys(one.sensitive for one in summary.rulings if one.sensitive and not one.checks):
        conditions.append(f"No limit is set for {quoted(ungated)}, so the decision leaves that out.")
    return Decision(summary.policy.outcome, headline, tuple(grounds), tuple(conditions))


def basis(summary: Summary) -> list[str]:
    """Say what reference models decided, if anything."""
    found: dict[str, Sequence[Finding | Membership]] = {
        "memorisation": summary.findings,
        "membership": summary.membership,
    }
    topics = [name for name, own in found.items() if any(one.evidence == "references" for one in own)]
    return [worded(_BY_REFERENCES, topics=topics)] if topics else []


def may_ship(checks: Sequence[Check], model: str) -> str:
    """Say whether one model may ship, from its checks."""
    if failed := unmet(checks):
        return f"Do not ship {model}{'' if worst_outcome(failed) == 'breached' else ' yet'}."
    if ends := [check.acceptance.until for check in checks if check.acceptance]:
        return f"{capitalised(model)} may ship until {min(ends)}, as an accepted risk."
    return f"{capitalised(model)} may ship."


def why_not_met(check: Check, subject: str, model: str = "It") -> str:
    """Say what a limit that is not met means, and who has accepted that."""
    limit, signed = LIMITS[check.limit], check.acceptance
    if is_breach(check):
        plain = f"{model} {limit.breach.format(subject)}."
    elif check.sensitive is None:
        plain = f"{model} may give away who was in its training data."
    else:
        plain = f"{model} may give away {subject}: it is not clear that {limit.limited} is within the limit."
    if signed is None:
        return f"{plain} {check.reason}"
    if check.outcome == "accepted":
        return f"{plain} {signed.by} accepts that until {signed.until}: “{signed.reason.rstrip('.')}”."
    return f"{plain} {signed.by} accepted that until {signed.until}, which has passed. {check.reason}"


def _conditions(rulings: Sequence[Ruling]) -> list[str]:
    """Word the conditions on a release. Those that differ only in their `names` share a sentence."""
    alike: dict[str, list[Doubt]] = {}
    for one in (one for ruling in rulings for one in ruling.doubts):
        if one.code in DOUBTS and DOUBTS[one.code].is_condition:  # a later release may have more codes
            alike.setdefault(repr((one.code, {**one.facts, "names": None})), []).append(one)
    found = []
    for same in alike.values():
        names = dict.fromkeys(name for one in same for name in cast(list[str], one.facts.get("names", [])))
        found.append(worded(DOUBTS[same[0].code].sentence, **{**same[0].facts, "names": names}))
    return found


def _untested(cleared: Sequence[Ruling], summary: Summary) -> Iterator[str]:
    """Name the kinds of leak that the policy has no limit on, unless a condition tells of one already."""
    limited = {check.limit for one in cleared for check in one.checks}
    told = {one.code for ruling in cleared for one in ruling.doubts}
    absent = [
        f"{_UNTESTED[leak]} (`{limit}`)"
        for leak, limit in OVERALL_LIMITS.items()
        if limit not in limited
        and f"unlimited-{leak}" not in told
        and (summary.findings or leak == "identifiable")
    ]
    absent += [] if summary.findings else ["what it gives away about any private column (`sensitive`)"]
    if cleared and absent:
        yield f"The policy does not test {', or '.join(absent)}."


def _without_limits(rulings: Sequence[Ruling]) -> Decision:
    limit = (
        "`policy: {max_memorisation: 0.1}` fails one that reveals more about its training records than about "
        "other people."
        if any(one.sensitive for one in rulings)
        else "`policy: {max_membership: 0.05}` fails one that shows who was in its training data."
    )
    how = f"No model is cleared until the audit has limits. {limit}"
    no_gate = ("Without a `policy`, the exit status is 0 whatever is found.",)
    harms = {
        "memorised": LIMITS["max_memorisation"].breach,
        "identifiable": "shows who was in its training data",
    }
    leaks = [(one.model, harms[one.verdict].format(one.subject)) for one in rulings if one.verdict in harms]
    if not leaks:
        return Decision("undecided", "Not cleared to ship yet: no limits are set.", (how,), no_gate)
    is_one = len({one.model for one in rulings}) == 1
    which = "this model" if is_one else quoted(dict.fromkeys(model for model, _ in leaks))
    grounds = (*(f"“{model}” {leak}." for model, leak in leaks[:_MOST_GROUNDS]), how)
    return Decision(
        "breached", f"No limits are set, but we advise against shipping {which}.", grounds, no_gate
    )
