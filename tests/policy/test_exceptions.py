"""A column's own limits, and accepted risks."""

from datetime import date

import pytest

import attrisk
from attrisk.policy.verdicts import decide, policy_result
from tests.analyses.attribute.support import example_summary, planted
from tests.pipeline.people import people, tree, write_spec
from tests.policy.support import ruling_of, ruling_on, summary_of
from tests.support import run_command

SIGNED = {
    "sensitive": "secret",
    "limit": "max_exposure",
    "reason": "Staff only",
    "by": "DPO",
    "until": "2027-06-30",
}


def test_a_columns_own_limit_replaces_that_limit_alone():
    def limits(**policy):
        sensitive = ["secret", {"column": "town", "policy": {"max_exposure": 0.99}}]
        settings = {"sensitive": sensitive, "attacks": ["csmia"], "policy": policy, "executor": "local"}
        checks = attrisk.audit(tree(), people(), label="y", **settings).summary.policy.checks
        return {(one.sensitive, one.limit): one.at_most for one in checks}

    assert limits(max_exposure=0.2, max_memorisation=0.15) == {
        ("secret", "max_exposure"): 0.2,
        ("secret", "max_memorisation"): 0.15,
        ("town", "max_exposure"): 0.99,
        ("town", "max_memorisation"): 0.15,
    }
    assert limits() == {("town", "max_exposure"): 0.99}


def test_a_column_without_a_limit_is_left_out_of_the_decision_and_named_beside_it():
    summary = example_summary()
    rulings = [
        ruling_on(one, **{"max_exposure": 0.99} if one.sensitive == "health" else {})
        for one in summary.findings
    ]
    policy = policy_result(rulings)
    assert ({one.sensitive for one in policy.checks}, policy.outcome) == ({"health"}, "met")
    decision = decide(summary.model_copy(update={"rulings": rulings, "policy": policy}))
    assert "No limit is set for “marital”" in decision.conditions[-1]


@pytest.mark.parametrize(
    ("changes", "today", "outcome", "status"),
    [
        ({}, date(2027, 6, 30), "accepted", 0),
        ({}, date(2027, 7, 1), "breached", 3),
        ({"model": "another"}, date(2027, 1, 1), "breached", 3),
        ({"limit": "max_memorisation"}, date(2027, 1, 1), "breached", 3),
    ],
)
def test_an_accepted_risk_covers_one_limit_until_it_lapses(changes, today, outcome, status):
    policy = {"max_exposure": 0.3, "max_memorisation": 0.2, "accepted": [{**SIGNED, **changes}]}
    result = summary_of(planted(4_000, 0.6), today=today, **policy).policy
    assert (result.outcome, result.exit_status) == (outcome, status)
    assert [check.outcome for check in result.checks] == [outcome, "met"]


@pytest.mark.parametrize(
    ("until", "status", "words"), [("2999-01-01", 0, "as an accepted risk"), ("2020-01-01", 3, "has passed")]
)
def test_an_accepted_risk_is_shown_as_such(capsys, tmp_path, until, status, words):
    spec = write_spec(tmp_path, policy={"max_exposure": 0.3, "accepted": [{**SIGNED, "until": until}]})
    assert run_command(capsys, "run", spec, "--out", tmp_path / "run")[0] == status
    for name in ("report.html", "summary.md"):
        text = (tmp_path / "run" / name).read_text()
        assert (words in text, "DPO" in text, "Every limit" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensitive": "secert"}, r"accepted\[0\].sensitive: .*Did you mean 'secret'"),
        ({"limit": "max_memorisation"}, "max_memorisation is not set for 'secret'"),
        ({"until": "30/06/2027"}, "year-month-day"),
        ({"until": 2027}, "year-month-day"),
        ({"reason": " "}, r"accepted\[0\].reason"),
    ],
)
def test_an_acceptance_that_would_do_nothing_is_refused(changes, message):
    policy = {"max_exposure": 0.3, "accepted": [{**SIGNED, **changes}]}
    with pytest.raises(attrisk.InputError, match=message):
        attrisk.audit(tree(), people(), label="y", sensitive="secret", policy=policy)


def test_the_records_that_an_undecided_limit_asks_for_decide_it():
    def check(records):
        return ruling_of(planted(records, 0.2), max_exposure=0.3).checks[0]

    undecided = check(400)
    assert undecided.outcome == "undecided"
    assert check(400 + undecided.more_records).outcome == "met"
