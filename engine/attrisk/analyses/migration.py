"""Give a summary from before version 0.3 its rulings. Its verdicts and checks stand as they were stored."""

from collections.abc import Sequence

from attrisk.analyses.attribute.advice import Advisor
from attrisk.analyses.attribute.evidence import finding_evidence
from attrisk.analyses.membership.evidence import membership_evidence
from attrisk.analyses.model_file.evidence import served_evidence
from attrisk.formats.summary import Check, Doubt, Finding, Membership, Summary
from attrisk.policy.doubts import blocks, doubt
from attrisk.policy.gate import Evidence
from attrisk.policy.verdicts import rule


def with_rulings(summary: Summary) -> Summary:
    rulings = []
    tested: list[Finding | Membership] = [*summary.findings, *summary.membership]
    for stored in tested:
        about = stored.model, stored.sensitive if isinstance(stored, Finding) else None
        checks = [
            one
            for one in (summary.policy.checks if summary.policy else ())
            if (one.model, one.sensitive) == about
        ]
        limited = {one.limit: one.at_most for one in checks}
        told = [text for feed in summary.feeds if feed.model == stored.model for text in feed.doubts]
        if isinstance(stored, Finding):
            advisor = Advisor(stored, summary.findings, summary.margin)
            evidence = finding_evidence(
                advisor, _recorded([*told, *stored.gaps, *stored.holdout_doubts]), limited
            )
        else:
            evidence = membership_evidence(stored, _recorded([*told, *stored.doubts]), limited)
        coded = [_with_codes(one, evidence) for one in checks]
        rulings.append(rule(evidence, coded, stored.verdict).model_copy(update={"reasons": stored.reasons}))
    holders = {one.model: [one] for one in summary.stored_in_models if one.kind == "records"}
    files = (served_evidence(*one) for one in holders.items())
    return summary.model_copy(update={"rulings": (*rulings, *(rule(one, ()) for one in files))})


def _recorded(sentences: Sequence[str]) -> list[Doubt]:
    return [doubt("recorded", sentence=text) for text in sentences]


def _with_codes(check: Check, evidence: Evidence) -> Check:
    codes = dict.fromkeys(one.code for one in evidence.doubts if blocks(one, check.limit))
    return check.model_copy(update={"doubts": tuple(codes)}) if check.outcome == "undecided" else check
