"""Rulings on planted figures."""

from datetime import date

from attrisk.analyses.attribute.advice import Advisor
from attrisk.analyses.attribute.evidence import finding_evidence
from attrisk.formats.summary import Provenance
from attrisk.policy.gate import check_limits
from attrisk.policy.verdicts import rule
from attrisk.spec.policy import PolicySpec
from tests.analyses.attribute.support import summary_of_evidence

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
    assert not (finding.gaps or finding.holdout_doubts), "a finding keeps only the words of those doubts"
    evidence = finding_evidence(Advisor(finding, [finding], PolicySpec().margin), (), limits)
    return rule(evidence, check_limits(evidence, (), TODAY))


def codes(coded):
    """Of doubts or of remedies."""
    return [one.code for one in coded]
