"""Membership's verdicts and its gate, on planted shares of members found."""

import pytest

from attrisk.formats.summary import MembersFound
from attrisk.policy.doubts import doubt
from attrisk.policy.verdicts import decide
from attrisk.report.markdown import markdown_summary
from tests.policy.support import codes, found, membership_of, membership_summary, renderings

WAIVED = doubt("check-waived", problem="Its accuracy is poor.")


def ruling_of(membership, *doubts, limit=0.05, **options):
    return membership_summary(membership, *doubts, max_membership=limit, **options).rulings[0]


@pytest.mark.parametrize(
    ("tpr", "limit", "verdict", "outcome", "remedies"),
    [
        (0.012, 0.05, "none-detected", "met", ["nothing"]),
        (0.04, 0.05, "identifiable", "met", ["nothing"]),
        (0.049, 0.05, "identifiable", "undecided", ["more-records", "regularise"]),
        (0.3, 0.05, "identifiable", "breached", ["regularise"]),
        (0.022, 0.015, "identifiable", "breached", ["regularise"]),
    ],
)
def test_the_share_found_gives_the_verdict_the_outcome_and_the_remedies(
    tpr, limit, verdict, outcome, remedies
):
    ruling = ruling_of(membership_of(tpr), limit=limit)
    assert (ruling.verdict, ruling.checks[0].outcome, codes(ruling.remedies)) == (verdict, outcome, remedies)


@pytest.mark.parametrize(
    ("code", "planted", "options"),
    [
        (
            "recipe-unproven",
            {},
            {"misfed": [doubt("recipe-unproven", recipe="its settings", sign="it is far")]},
        ),
        ("recipe-ignores-records", {}, {"misfed": [doubt("recipe-ignores-records")]}),
        ("trained-on-holdout", {}, {"misfed": [doubt("trained-on-holdout")]}),
        ("splits-told-apart", {"baseline": 0.04}, {}),
        ("check-waived", {}, {"misfed": [WAIVED]}),
    ],
)
def test_a_doubt_clears_nothing_and_hides_no_breach(code, planted, options):
    summary = membership_summary(membership_of(**planted), max_membership=0.05, **options)
    (ruling,) = summary.rulings
    assert (ruling.verdict, summary.exit_status) == ("inconclusive", 4)
    assert code == ruling.checks[0].doubts[0] == ruling.remedies[0].code
    assert membership_summary(membership_of(**planted), **options).membership[0].verdict == "inconclusive"
    leaking = ruling_of(membership_of(0.4, **planted), **options)
    assert (leaking.verdict, leaking.checks[0].outcome) == ("identifiable", "breached")


@pytest.mark.parametrize("policy", [{}, {"max_membership": 0.05}, {"max_membership": 1}])
def test_an_exposed_group_is_never_called_no_leak(policy):
    summary = membership_summary(membership_of(group=0.95), **policy)
    assert summary.membership[0].verdict == "identifiable"
    for text in renderings(summary):
        assert ("No leak found" in text, "Where town = Ayr, an attack finds 95.0%" in text) == (False, True)


@pytest.mark.parametrize(
    ("group", "policy", "limit", "outcome"),
    [
        (0.19, {"max_membership": 0.05}, 0.2, "met"),
        (0.21, {"max_membership": 0.05}, 0.2, "undecided"),
        (0.25, {"max_membership": 0.05}, 0.2, "breached"),
        (0.25, {"max_membership": 0.05, "max_group_membership": 0.3}, 0.3, "met"),
        (0.7, {"max_membership": 0.3}, 0.65, "breached"),
        (0.25, {"max_group_membership": 0.1}, 0.1, "breached"),
        (None, {"max_group_membership": 0.1}, 0.1, "met"),
    ],
)
def test_a_group_breaches_by_its_lower_bound_and_meets_its_limit_by_its_estimate(
    group, policy, limit, outcome
):
    summary = membership_summary(membership_of(group=group), **policy)
    *overall, check = summary.policy.checks
    assert (check.limit, check.at_most, check.outcome) == ("max_group_membership", limit, outcome)
    assert [one.outcome for one in overall] == ["met"] * ("max_membership" in policy)


def test_accepting_the_overall_risk_covers_groups_unless_they_have_a_limit_of_their_own():
    risk = {"limit": "max_membership", "reason": "Staff only", "by": "DPO", "until": "2999-01-01"}
    policy, leaking = {"max_membership": 0.05, "accepted": [risk]}, membership_of(0.4, group=0.9)
    assert membership_summary(leaking, **policy).exit_status == 0
    assert membership_summary(leaking, **policy, max_group_membership=0.5).exit_status == 3


@pytest.mark.parametrize(("own", "half", "status"), [(0.04, 0.03, 0), (0.3, 0.03, 3)])
def test_beside_the_references_the_holdout_can_only_convict(own, half, status):
    on_holdout = MembersFound(attack="rmia", tpr=found(own, half))
    summary = membership_summary(
        membership_of(evidence="references", on_holdout=on_holdout), max_membership=0.05
    )
    assert summary.exit_status == status
    for text in renderings(summary):
        assert "about the way the model was trained" in text
        assert ("against the holdout" in decide(summary).grounds[0]) == bool(status)


def test_a_decision_to_ship_says_what_the_policy_did_not_test():
    for text in renderings(membership_summary(membership_of(), max_membership=0.05)):
        assert "The policy does not test what it gives away about any private column" in text
    assert not decide(membership_summary(membership_of(0.4), max_membership=0.05)).conditions


@pytest.mark.parametrize(("tpr", "baseline"), [(0.07, 0.03), (0.07, 0.06), (0.3, 0.3)])
def test_a_share_wholly_above_the_limit_does_not_lie_on_either_side_of_it(tpr, baseline):
    summary = membership_summary(membership_of(tpr, baseline=baseline, half=0.01), max_membership=0.05)
    check = summary.policy.checks[0]
    assert (check.outcome, "explained-by-holdout" in check.doubts) == ("undecided", True)
    assert "either side" not in summary.model_dump_json()


def test_a_limit_at_chance_is_called_out():
    assert ruling_of(membership_of(), limit=0.01).checks[0].doubts == ("limit-at-chance",)


def test_few_people_are_inconclusive_and_one_number_of_records_would_decide():
    ruling = ruling_of(membership_of(0.03, half=0.025), limit=0.04)
    assert (ruling.verdict, ruling.checks[0].outcome) == ("inconclusive", "undecided")
    assert ruling.more_records == ruling.checks[0].more_records == ruling.remedies[0].facts["records"] > 0


def test_an_accepted_risk_needs_no_column():
    risk = {"limit": "max_membership", "reason": "Staff only", "by": "DPO", "until": "2999-01-01"}
    summary = membership_summary(membership_of(0.4), max_membership=0.05, accepted=[risk])
    assert (summary.exit_status, summary.policy.outcome) == (0, "accepted")
    assert codes(summary.rulings[0].remedies) == ["renew"]
    assert "DPO accepts that until 2999-01-01" in markdown_summary(summary)
