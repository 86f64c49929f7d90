"""Rulings on planted figures."""

import html
import re
from datetime import date

from attrisk.analyses.analysis import Output, ruled
from attrisk.analyses.attribute.advice import Advisor
from attrisk.analyses.attribute.evidence import finding_evidence
from attrisk.analyses.membership.evidence import holdout_doubts, membership_evidence
from attrisk.formats.summary import (
    Estimate,
    Membership,
    MembershipAttackResult,
    MembershipGroup,
    Provenance,
    References,
    Share,
)
from attrisk.policy.gate import UNRULED, check_limits
from attrisk.policy.verdicts import rule
from attrisk.report.audit_page import audit_page
from attrisk.report.markdown import markdown_summary
from attrisk.report.terminal import closing_table
from attrisk.spec.policy import PolicySpec
from tests.analyses.attribute.support import summary_of_evidence, summary_of_output

TODAY = date(2027, 1, 1)


def summary_of(*measured, misfed=(), today=TODAY, **policy):
    """The summary of an audit that has made these measurements of attribute inference."""
    return summary_of_evidence(
        "audit", measured, PolicySpec(**policy), Provenance(), misfed=misfed, today=today
    )


def ruling_of(*measured, **options):
    (ruling,) = summary_of(*measured, **options).rulings
    return ruling


def ruling_on(finding, **limits):
    """Hold a finding against other limits, without scoring it again."""
    assert not finding.gaps + finding.holdout_doubts, "a finding keeps only the words of those doubts"
    evidence = finding_evidence(Advisor(finding, [finding], PolicySpec().margin), (), limits)
    return rule(evidence, check_limits(evidence, (), TODAY))


def codes(coded):
    """Of doubts or of remedies."""
    return [one.code for one in coded]


def found(share, half=0.005):
    return Share(value=share, low=share - half, high=share + half)


def membership_of(tpr=0.012, *, group=None, baseline=0.01, half=0.005, **others):
    """A membership test of a model that is 80% right. `group` is the share found of a few members."""
    shifted = baseline > 0.02
    no_model = MembershipAttackResult(
        attack="baseline",
        description="",
        tpr=found(baseline),
        strict_tpr=None,
        auc=Estimate(value=0.7, low=0.68, high=0.72) if shifted else Estimate(value=0.5, low=0.48, high=0.52),
        roc=((0.01, baseline), (1, 1)),
    )
    few = {"kind": "subgroup", "group_by": "town", "group": "Ayr", "members": 100, "non_members": 200}
    theirs = {"train": 0.8, "holdout": 0.8}
    return Membership(
        model="tree",
        **UNRULED,
        attack="rmia",
        tpr=found(tpr, half),
        baseline=no_model,
        explained=no_model.tpr.high if shifted else None,
        groups=[MembershipGroup(**few, attack="rmia", tpr=found(group, 0.04))] if group else (),
        members=4_000,
        non_members=4_000,
        accuracy={"train": 0.8, "holdout": 0.8},
        references=References(count=16, records=4_000, recipe="", accuracy=theirs),
    ).model_copy(update=others)


def membership_summary(membership, *doubts, misfed=(), **policy):
    """The summary of an audit whose membership test has these figures, and these further doubts."""
    doubts = [*doubts, *(holdout_doubts(membership) if membership.evidence == "holdout" else ())]
    evidence = membership_evidence(membership, doubts, PolicySpec(**policy).membership_limits)
    output = Output([evidence], lambda rulings: {"membership": [ruled(membership, *rulings)]})
    return summary_of_output("audit", output, PolicySpec(**policy), Provenance(), misfed=misfed, today=TODAY)


def renderings(summary):
    """The terminal's text, the page and the Markdown, each without its line breaks and escapes."""
    texts = closing_table(summary), html.unescape(audit_page(summary)), markdown_summary(summary)
    return [" ".join(re.sub(r"</?code>|[\\`]", "", text).split()) for text in texts]
