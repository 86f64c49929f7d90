"""Remedies: what to do about some evidence. They follow the gate's checks, and the doubts' own table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from attrisk.core.text import uncapitalised
from attrisk.formats.summary import AnyVerdict, Check, Doubt, Remedy, Ruling, Summary
from attrisk.policy.doubts import DOUBTS, SCRUB, blocks, worded
from attrisk.policy.gate import Evidence, unmet

_AUDIT_AGAIN = "Audit again whenever the model or its data changes."
REMEDIES = {
    "nothing": f"Nothing now. {_AUDIT_AGAIN}",
    "audit-again": _AUDIT_AGAIN,
    "read-untested": f"Read what was not tested. {_AUDIT_AGAIN}",
    "renew": "Mend it or renew the acceptance by {until}. After that day the audit fails.",
    "more-records": (
        "Audit with more records: about {records:,} more, and any holdout grown in step, should decide it."
    ),
    "treat-as-leak": "Until it is decided, treat the model as one that may leak.",
    "stricter": "Retrain it to fit less closely: set {settings:joined}.",
    "regularise": "Retrain it to fit less closely: regularise it more strongly, or stop it earlier.",
    "leave-out": "Retrain it without {columns:quoted}.",
    "scrub": SCRUB,
    "restrict": "Restrict who may see the model's answers.",
    "hide-scores": "Do not show people's scores, or restrict who sees them.",
    "check-training": "Check whether training let the column into its scores, or restrict who may query it.",
    "below-baseline": (
        "With no model, {source} it at {figure:.2f}, above the limit of {limit:g}. "
        "To keep the column, restrict who may query the model, and record that in `policy.accepted`."
    ),
    "coarser": "Or return {answers}: exposure then falls to {figure:z.2f}.",
    "other-model": "Consider “{model}” instead: as accurate or more, and less exposed.",
}


def remedy(code: str, **facts: Any) -> Remedy:
    return Remedy(code=code, facts=to_jsonable_python(facts), sentence=worded(REMEDIES[code], **facts))


def framed(step: Remedy, before: str = "", after: str = "") -> Remedy:
    """Put words before a remedy's sentence, or a sentence after it."""
    sentence = f"{before} {uncapitalised(step.sentence)}" if before else step.sentence
    return step.model_copy(update={"sentence": f"{sentence} {after}".rstrip()})


def remedies(
    evidence: Evidence, verdict: AnyVerdict, checks: Sequence[Check], more: int | None
) -> list[Remedy]:
    """List what to do, the surest step first. `more` records would decide what is undecided."""
    if failed := unmet(checks):
        # Breaches go first, and among them exposure: leaving the column out mends memorisation too.
        failed.sort(key=lambda one: (one.outcome != "breached", one.limit == "max_memorisation"))
        steps = [step for check in failed for step in _to_meet(evidence, verdict, check, checks)]
    elif ends := [check.acceptance.until for check in checks if check.acceptance]:
        steps = [remedy("renew", until=min(ends))]
    elif checks:
        steps = _against(
            one for one in evidence.doubts if not (DOUBTS[one.code].blocks or DOUBTS[one.code].verdict)
        )
        steps.append(remedy("audit-again" if steps else "nothing"))
    elif verdict == "none-detected":
        steps = [remedy("read-untested")]
    else:
        is_open = verdict in ("inconclusive", "not-assessed")
        steps = [] if is_open else _mends(evidence, verdict, None, ())
        steps += [remedy("more-records", records=more)] if more else []
        steps += _against(one for one in evidence.doubts if DOUBTS[one.code].blocks)
        steps += [remedy("treat-as-leak")] * is_open
    return list({step.sentence: step for step in steps}.values())


def _to_meet(
    evidence: Evidence, verdict: AnyVerdict, check: Check, checks: Sequence[Check]
) -> Iterator[Remedy]:
    if check.doubts and (steps := _against(one for one in evidence.doubts if blocks(one, check.limit))):
        yield from steps
        return
    if check.more_records:
        yield remedy("more-records", records=check.more_records)
    yield from _mends(evidence, verdict, check, checks)


def _mends(
    evidence: Evidence, verdict: AnyVerdict, check: Check | None, checks: Sequence[Check]
) -> list[Remedy]:
    return list(evidence.mends(verdict, check, checks)) if evidence.mends else [remedy("regularise")]


def _against(doubts: Iterable[Doubt]) -> list[Remedy]:
    return [
        Remedy(
            code=one.code, facts=one.facts, sentence=worded(step, **{**one.facts, "sentence": one.sentence})
        )
        for one in doubts
        if (step := DOUBTS[one.code].remedy)
    ]


def columns_to_leave_out(ruling: Ruling) -> list[str]:
    """Name the columns without which a model is advised to be retrained, to meet a limit that it fails."""
    advised = (step.facts["columns"] for step in ruling.remedies if step.code == "leave-out")
    return [
        str(name) for names in advised if isinstance(names, list) and unmet(ruling.checks) for name in names
    ]


def hardening_advice(summary: Summary) -> list[str]:
    """Name the command that looks for a mended model, if a limit is unmet and another model could meet it."""
    checks = summary.policy.checks if summary.policy else ()
    unproven = {one.model for one in summary.recipes if one.proof == "none" and one.copies}
    mendable = (
        one
        for one in unmet(checks)
        if one.model not in unproven and not any(DOUBTS[code].remedy for code in one.doubts if code in DOUBTS)
    )
    if not any(one.outcome == "breached" or one.measured for one in mendable):
        return []
    which = " Name the model under `harden.model`." if len({check.model for check in checks}) > 1 else ""
    command = "`attrisk harden YOUR_SPEC --out hardened`, or `attrisk.harden` in Python"
    return [f"To find a model that meets the policy, run {command}.{which}"]


def obstacles(summary: Summary) -> tuple[str, ...]:
    """Explain the limits that an audit leaves unmet, to somebody who has tried other models already."""
    return tuple(
        dict.fromkeys(_obstacle(check, one) for one in summary.rulings for check in unmet(one.checks))
    )


def lasting_obstacles(rulings: Iterable[Ruling]) -> list[str]:
    """Name the doubts that would keep any model from meeting a limit for which nobody has signed."""
    found = {}
    for ruling, check in ((one, check) for one in rulings for check in unmet(one.checks)):
        for one in (one for one in ruling.doubts if DOUBTS[one.code].lasts and blocks(one, check.limit)):
            fixes = [step.sentence for step in _against([one]) if step.sentence not in one.sentence]
            found[one.sentence] = " ".join([f"No model can meet {_limit(check)}.", one.sentence, *fixes])
    return list(found.values())


def _limit(check: Check) -> str:
    about = f" for “{check.sensitive}”" if check.sensitive else " for the file" * (check.analysis == "file")
    return f"`{check.limit}: {check.at_most:g}`{about}"


def _obstacle(check: Check, ruling: Ruling) -> str:
    limit = _limit(check)
    figure, steps = check.measured, {step.code: step for step in ruling.remedies}
    if check.limit == "max_exposure" and (step := steps.get("below-baseline")):
        return (
            f"{limit} lies below what the data gives away with no model: "
            f"{worded('{source} it at {figure:.2f}', **step.facts)}. A model that uses the column can hardly "
            "do better. Raise the limit, or accept the risk in `policy.accepted`."
        )
    if check.outcome == "undecided" and figure and not check.doubts:
        too_few = f"There are too few records to show that {limit} is met"
        if check.more_records and figure.value < check.at_most:
            return f"{too_few}. {enough(check.more_records)}"
        if figure.high - figure.value > check.at_most:
            return f"{too_few}: the interval alone is wider than that. Add records, or raise the limit."
    fixes = [steps[code].sentence for code in check.doubts if code in steps]
    return " ".join(
        [f"{limit} is {check.outcome}. {check.reason}", *(one for one in fixes if one not in check.reason)]
    )


def enough(records: int) -> str:
    return f"About {records:,} more training records, and any holdout grown in step, should decide it."
