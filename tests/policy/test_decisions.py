"""The verdict, the decision and the remedies tell one story, on guesses with a planted MCC."""

import re
import string
from dataclasses import replace

import pytest

from attrisk.formats.summary import Doubt
from attrisk.policy.doubts import DOUBTS, as_reason, doubt, worded
from attrisk.policy.remedies import REMEDIES, obstacles, remedy
from attrisk.policy.verdicts import decide
from attrisk.report.audit_page import audit_page
from tests.analyses.attribute.support import EXPOSURE, evidence_of, outcomes_of, planted
from tests.policy.support import codes, renderings, ruling_of, summary_of

PATTERN = {**dict.fromkeys(EXPOSURE, 0.4), "imputation": 0.45, "informed": 0.45}


@pytest.mark.parametrize(
    ("measured", "policy", "headline", "lead", "first_step"),
    [
        ((6_000, PATTERN), {"max_memorisation": 0.1}, "This model may ship.", "The data's doing.", "nothing"),
        (
            (6_000, PATTERN),
            {"max_exposure": 0.3},
            "Do not ship this model.",
            "The data's doing.",
            "leave-out",
        ),
        ((6_000, 0.4), {}, "Not cleared to ship yet", "The model's doing.", "leave-out"),
        ((300, 0), {"max_exposure": 0.1}, "Do not ship this model yet.", "Not clear yet.", "more-records"),
    ],
)
def test_the_decision_the_cause_and_the_advice_agree(measured, policy, headline, lead, first_step):
    summary = summary_of(planted(*measured), **policy)
    (ruling,) = summary.rulings
    assert decide(summary).headline.startswith(headline)
    assert (ruling.lead, ruling.remedies[0].code) == (lead, first_step)
    if policy:
        gate, card = re.findall(r'<section class="card (?:gate )?(\w+)"', audit_page(summary))[:2]
        assert gate == card
    else:
        assert ruling.remedies[0].sentence.startswith("Decide whether")


def test_a_limit_below_what_needs_no_model_is_called_out():
    steps = {one.code: one for one in ruling_of(planted(6_000, PATTERN), max_exposure=0.3).remedies}
    facts = steps["below-baseline"].facts
    assert (facts["figure"], facts["limit"]) == (pytest.approx(0.45, abs=0.04), 0.3)


def test_each_model_has_its_own_decision():
    measured = [replace(planted(6_000, skill), model=name) for name, skill in (("a", 0.6), ("b", 0.1))]
    assert decide(summary_of(*measured, max_exposure=0.3)).headline == "Do not ship “a”. “b” may ship."


def unused():
    outcomes = replace(
        outcomes_of(12_000, attacks=["imputation", "informed"]), cases=None, case_one_values=None
    )
    return evidence_of(outcomes, skipped=dict.fromkeys(EXPOSURE, "no input"), is_input=False)


@pytest.mark.parametrize("policy", [{}, {"max_exposure": 0.3}])
@pytest.mark.parametrize("measure", [unused, lambda: planted(12_000)], ids=["unused", "used"])
def test_a_model_that_may_be_misfed_is_never_said_to_have_no_leak(measure, policy):
    measured = measure()
    assert ruling_of(measured, **policy).lead == "No leak found."
    summary = summary_of(measured, misfed=[doubt("check-waived", problem="Its accuracy is poor.")], **policy)
    assert summary.findings[0].verdict == "inconclusive"
    assert [check.doubts for check in summary.rulings[0].checks] == [("check-waived",)] * len(policy)
    for text in renderings(summary):
        assert not re.search("No leak found|does not use|may ship", text)
        assert "This check is waived" in text


@pytest.mark.parametrize("policy", [{}, {"max_memorisation": 0.3}, {"max_exposure": 0.3}])
def test_a_shifted_holdout_is_never_said_to_show_no_leak(policy):
    train, holdout = outcomes_of(12_000), outcomes_of(12_000, seed=1)
    assert ruling_of(evidence_of(train, holdout), **policy).verdict == "none-detected"
    shifted = replace(holdout, groups={**holdout.groups, "job": holdout.groups["job"] // 3})
    ruling = ruling_of(evidence_of(train, shifted), **policy)
    assert (ruling.verdict, codes(ruling.doubts)) == ("inconclusive", ["holdout-differs"])
    assert [one.outcome for one in ruling.checks] == [
        "met" if "max_exposure" in policy else "undecided"
    ] * len(policy)


@pytest.mark.parametrize(
    ("limit", "holdout", "verdict"),
    [
        ("max_exposure", "same", "inferable"),
        ("max_subgroup_exposure", "same", "inferable"),
        ("max_value_advantage", "same", "inferable"),
        ("max_memorisation", 0, "memorised"),
    ],
)
def test_a_breach_of_a_limit_below_the_margin_is_a_leak(limit, holdout, verdict):
    measured = planted(12_000, 0.1, holdout=holdout)
    assert ruling_of(measured, margin=0.2).verdict == "none-detected"
    summary = summary_of(measured, margin=0.2, **{limit: 0.02})
    assert (summary.findings[0].verdict, summary.exit_status) == (verdict, 3)
    assert summary.findings[0].reasons
    assert not any("No leak found" in text for text in renderings(summary))


def test_memorisation_that_no_limit_covers_stands_beside_the_decision_wherever_that_is_shown():
    summary = summary_of(planted(6_000, 0.7, holdout=0.1), max_exposure=0.9)
    assert (summary.exit_status, codes(summary.rulings[0].doubts)) == (0, ["unlimited-memorised"])
    assert codes(summary.rulings[0].remedies) == ["unlimited-memorised", "audit-again"]
    for text in renderings(summary):
        assert re.search("may ship.*no max_memorisation, although “tree” has memorised “secret”", text)


def test_a_leak_that_its_limit_allows_is_no_condition():
    measured = planted(6_000, 0.7, holdout=0.1)
    assert decide(summary_of(measured, max_exposure=0.9, max_memorisation=0.9)).conditions == (
        "The policy does not test who was in the training data (`max_membership`).",
    )
    assert codes(ruling_of(measured, max_memorisation=0.9).doubts) == ["unlimited-inferable"]


@pytest.mark.parametrize("limit", [0.05, 0.1, 0.2, 0.3, 0.4])
def test_only_an_interval_that_holds_the_limit_may_lie_on_either_side_of_it(limit):
    limits = dict.fromkeys(
        ["max_exposure", "max_memorisation", "max_subgroup_exposure", "max_value_advantage"], limit
    )
    checks = [
        check
        for measured in (planted(600, 0.25, holdout=0.1), planted(600, -0.25), planted(600, limit))
        for check in ruling_of(measured, **limits).checks
    ]
    either = [check.measured for check in checks if "either side" in check.reason]
    assert either
    assert all(one.low <= limit <= one.high for one in either)


@pytest.mark.parametrize("records", [100, 400, 1_000])
def test_one_finding_names_one_number_of_more_records(records):
    summary = summary_of(planted(records), max_exposure=0.08, max_memorisation=0.12)
    more = summary.findings[0].more_records
    assert {check.more_records for check in summary.policy.checks} - {None} == {more}
    for text in (*renderings(summary), " ".join(obstacles(summary))):
        assert set(re.findall(r"bout ([\d,]+) more", text)) <= {f"{more:,}"}
    assert f"{more:,} more" in renderings(summary)[0]


def facts_for(*templates):
    """Make up a fact of the right type for each field of some templates."""
    fields = [(name, form) for one in templates for _, name, form, _ in string.Formatter().parse(one) if name]
    texts = {"problem": "It is odd.", "cause": "It is odd.", "sentence": "It is odd.", "fix": ""}
    made = {}
    for name, form in fields:
        is_list = form in ("listed", "quoted", "joined") or "[" in name
        made[name.partition("[")[0]] = ["a", "b"] if is_list else 25 if form else texts.get(name, "some")
    return made


def is_a_sentence(text):
    return bool(re.fullmatch(r"[A-Z`“][^{}\[\]]*[.?]", text)) and not re.search(r"  |\.\.| \.", text)


@pytest.mark.parametrize("code", DOUBTS)
def test_every_doubt_and_its_remedy_word_into_sentences(code):
    row = DOUBTS[code]
    facts = facts_for(row.sentence)
    facts |= {"figure": "It is high."} if code == "unlimited-figure" else {}
    raised = Doubt.model_validate_json(doubt(code, **facts).model_dump_json())
    assert is_a_sentence(raised.sentence)
    assert is_a_sentence(as_reason(raised))
    # A remedy has only the facts that the doubt stores.
    assert row.remedy is None or is_a_sentence(
        worded(row.remedy, **raised.facts | {"sentence": raised.sentence})
    )


@pytest.mark.parametrize("code", REMEDIES)
def test_every_remedy_words_into_a_sentence(code):
    assert is_a_sentence(remedy(code, **facts_for(REMEDIES[code])).sentence)
