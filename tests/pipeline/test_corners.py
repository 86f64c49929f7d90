"""Odd but real audits: leaks that are easy to miss, values that must not be told, and careless specs."""

import numpy as np
import pandas as pd
import pytest

import attrisk
from tests.pipeline.people import QUICK, overall, people, tree, write_spec
from tests.support import run_command


def audit(model, frame, **settings):
    return attrisk.audit(
        model, frame, **{"label": "y", "sensitive": "secret", "executor": "local", **settings}
    )


def audit_rule(rule, frame, **settings):
    """Audit a function that gives the labels exactly, so that all it uses of the secret leaks."""
    return audit(lambda asked: np.where(rule(asked), 0.99, 0.01), frame.assign(y=rule(frame)), **settings)


def test_a_model_that_singles_out_a_thin_tail_is_asked_about_it():
    frame = people().assign(secret=np.arange(900))
    entry = {"column": "secret", "bins": 2}
    result = audit_rule(lambda f: (f.x == "p") ^ (f.secret >= 880), frame, sensitive=entry, attacks=QUICK)
    assert overall(result).case_1_right["csmia"] == 20


@pytest.mark.parametrize("pinned", [["no", "yes"], ["yes"]])
def test_a_few_people_who_are_pinned_down_are_a_leak_though_no_slice_holds_them(pinned):
    frame = people(20_000).assign(number=np.arange(20_000))
    chosen = frame.number[frame.secret.isin(pinned)][::300]

    def rule(frame):
        return (frame.x == "p") ^ (frame.number.isin(chosen) & (frame.secret == "yes"))

    attacks = ["fjrmia", "csmia", "lomia", "posterior", "posterior-labels"]
    result = audit_rule(rule, frame, attacks=attacks, policy={"max_exposure": 0.2})
    (finding,) = result.findings
    assert (finding.verdict, finding.hot_spots, result.exit_status) == ("inferable", (), 4)
    assert "Case 1" in result.summary.policy.checks[0].reason
    assert f"for {len(chosen)} of them it is the true one" in finding.reasons[0]


def test_nothing_passes_while_the_model_can_read_the_secret_from_a_twin():
    def rule(frame):
        return (frame.x == "p") ^ frame.secret_yes

    frame = pd.get_dummies(people(4_000), columns=["secret"])
    alone = audit_rule(rule, frame, sensitive="secret_no", policy={"max_exposure": 0.3})
    assert alone.findings[0].scenarios[0].exposure.abs_bound < 0.1
    assert (alone.findings[0].verdict, alone.exit_status) == ("inferable", 3)
    assert "'secret_yes'" in alone.findings[0].reasons[-1]
    both = audit_rule(rule, frame, sensitive=["secret_no", "secret_yes"], attacks=QUICK)
    assert [finding.linked for finding in both.findings] == [("secret_yes",), ("secret_no",)]


def test_an_all_clear_says_when_a_shown_score_would_give_the_secret_away():
    frame = people(4_000).assign(y=lambda frame: frame.x == "p")
    result = audit(lambda f: np.where(f.x == "p", 0.9, 0.1) + 0.001 * (f.secret == "yes"), frame)
    assert result.findings[0].verdict == "none-detected"
    assert any("1.00" in warning and "count_observed" in warning for warning in result.summary.warnings)


def test_the_summary_and_the_report_name_no_rare_value():
    frame = people().assign(secret=np.where(np.arange(900) < 19, "Ada Lovelace", "no"))
    result = audit_rule(lambda f: (f.x == "p") ^ (f.secret == "no"), frame, attacks=QUICK)
    assert result.findings[0].values == ("(rare)", "no")
    assert "Lovelace" not in result.summary.model_dump_json() + result.to_html()


def test_a_hot_spot_is_not_put_down_to_the_population():
    def rule(frame):
        return (frame.x == "p") ^ ((frame.age < 20) & (frame.secret == "yes"))

    holdout = people(6_000, 1).assign(y=rule)
    result = audit_rule(rule, people(6_000), holdout=holdout, attacks=["csmia"], subgroups="age")
    (finding,) = result.findings
    assert (finding.verdict, finding.memorisation.high < 0.1) == ("inferable", True)
    assert "neither shown nor ruled out" in result.summary.rulings[0].meaning


def test_an_error_names_no_rare_value():
    frame = people()
    frame.loc[:18, "secret"] = "Ada Lovelace"
    with pytest.raises(attrisk.InputError, match=r"Its common values are 'no', 'yes'\.$"):
        audit(tree(), frame, sensitive={"column": "secret", "merge": {"other": ["Ada Lovelac"]}})


def test_a_blank_limit_does_not_switch_the_gate_off(tmp_path, capsys):
    spec = write_spec(tmp_path, policy={"max_exposure": None})
    status, _, errors = run_command(capsys, "run", spec, "--out", tmp_path / "run")
    assert (status, "policy.max_exposure: it has no value" in errors) == (2, True)


def test_keys_with_nothing_under_them_take_their_defaults(tmp_path):
    spec = write_spec(tmp_path)
    spec.write_text(
        spec.read_text() + "name:\npolicy:\n  # max_exposure: 0.3\nunknown:\nqueries:\nproxies:\n"
    )
    summary = attrisk.run(spec, executor="local").summary
    assert (summary.name, summary.policy, summary.findings[0].verdict) == ("audit", None, "inferable")


def test_single_names_and_numbered_columns_need_no_list():
    frame = people().set_axis(range(5), axis=1)
    result = attrisk.audit(
        lambda asked: np.where((asked["0"] == "p") ^ (asked["3"] == "yes"), "good", "bad"),
        frame,
        label=4,
        sensitive=3,
        unknown=1,
        data={"also_known": 2},
        attacks=QUICK,
    )
    assert [scenario.unknown for scenario in result.findings[0].scenarios] == [(), ("1",)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sensitive": ["secret", "SECRET"]}, r"sensitive\[1\]: an earlier entry has 'secret'"),
        ({"unknown": [["town", "x"], ["town+x"]], "data": {"also_known": "town+x"}}, "both be called"),
        ({"holdout": people(50).drop(columns="age")}, "no column 'age' in the holdout"),
        ({"data": people()}, "Give the table as `train`"),
        ({"sensitive": (), "private": "code"}, "private: 'code' has 300 values"),
        ({"sensitive": "place", "subgroups": "code"}, "too many to count"),
    ],
)
def test_a_muddled_audit_is_refused_before_its_folder_is_made(tmp_path, settings, message):
    rows = pd.Series(range(900))
    frame = people().assign(**{"town+x": 1}, code=(rows % 300).map("c{}".format), place=(rows % 90).map(str))
    with pytest.raises(attrisk.InputError, match=message):
        audit(tree(), frame, out=tmp_path / "run", attacks=QUICK, **settings)
    assert not (tmp_path / "run").exists()


def test_a_search_for_proxies_has_metrics_and_a_page_like_an_audit():
    result = attrisk.find_proxies(people().assign(copy=people().secret), "secret", executor="local")
    assert result.metrics.set_index(["target", "predictor"]).distance["secret", "copy"] == 0
    assert "copy" in result.to_html()
