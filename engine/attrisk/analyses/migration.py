"""Give a summary from before version 0.3 its rulings. Its verdicts and checks stand as they were stored."""

from collections.abc import Sequence
from dataclasses import replace

from attrisk.analyses.attribute.advice import Advisor
from attrisk.analyses.attribute.evidence import finding_evidence
from attrisk.analyses.membership.evidence import membership_evidence
from attrisk.analyses.model_file.analysis import file_evidence
from attrisk.formats.summary import Doubt, Finding, Membership, Summary
from attrisk.policy.doubts import doubt
from attrisk.policy.gate import Evidence
from attrisk.policy.verdicts import rule


def with_rulings(summary: Summary) -> Summary:
    checks, rulings = summary.policy.checks if summary.policy else (), []

    def add(evidence: Evidence, stored: Finding | Membership) -> None:
        own = [one for one in checks if (one.model, one.sensitive) == (evidence.model, evidence.sensitive)]
        evidence = replace(evidence, limits={one.limit: one.at_most for one in own})
        rulings.append(rule(evidence, own, stored.verdict).model_copy(update={"reasons": stored.reasons}))

    def recorded(model: str, told: Sequence[str]) -> list[Doubt]:
        misfed = (text for feed in summary.feeds if feed.model == model for text in feed.doubts)
        return [doubt("recorded", sentence=text) for text in (*misfed, *told)]

    for one in summary.findings:
        doubts = recorded(one.model, (*one.gaps, *one.holdout_doubts))
        add(finding_evidence(Advisor(one, summary.findings, summary.margin), doubts, {}), one)
    for tested in summary.membership:
        add(membership_evidence(tested, recorded(tested.model, tested.doubts), None), tested)
    files = file_evidence(summary.stored_in_models, tests_membership=bool(summary.membership))
    return summary.model_copy(update={"rulings": (*rulings, *(rule(one, ()) for one in files))})
