"""A column's own limits, and accepted risks."""

from datetime import date

import pytest

import attrisk
from attrisk.policy.gate import judge
from attrisk.spec.policy import Limits, PolicySpec
from tests.analyses.attribute.support import example_summary, finding_of, planted
from tests.pipeline.people import people, tree, write_spec
from tests.support import run_command

SIGNED = {
    "sensitive": "secret",
    "limit": "max_exposure",
    "reason": "Staff only",
    "by": "DPO",
    "until": "2027-06-30",
}


def outcomes(result):
    return {(one.model, one.sensitive, one.limit): one.outcome for one in result.checks}


def test_a_columns_own_limit_replaces_that_limit_alone():
    findings, policy = example_summary().findings, PolicySpec(max_exposure=0.2, max_memorisation=0.15)
    found = outcomes(judge(findings, policy, own_limits={"health": Limits(max_exposure=0.99)}))
    assert [found["forest", name, "max_exposure"] for name in ("marital", "health")] == ["breached", "met"]
    assert found["forest", "health", "max_memorisation"] == "breached"
    alone = judge(findings, PolicySpec(), own_limits={"health": Limits(max_exposure=0.99)})
    assert ({key[1] for key in outcomes(alone)}, alone.outcome) == ({"health"}, "met")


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
    policy = PolicySpec(max_exposure=0.3, max_memorisation=0.2, accepted=[{**SIGNED, **changes}])
    result = judge([finding_of(planted(4_000, 0.6))], policy, today=today)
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
        return judge([finding_of(planted(records, 0.2))], PolicySpec(max_exposure=0.3)).checks[0]

    undecided = check(400)
    assert undecided.outcome == "undecided"
    assert check(400 + undecided.more_records).outcome == "met"
