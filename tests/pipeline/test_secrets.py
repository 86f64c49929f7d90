"""Every kind of sensitive column, audited end to end."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import confusion_matrix

import attrisk
from tests.pipeline.people import in_order, overall, people, tree, tree_of


def guessed(result, attack="csmia"):
    return in_order(result.guesses).query("attack == @attack and unknown == ''").guess.to_numpy()


def test_a_many_valued_secret_and_the_same_merged():
    frame = people().assign(y=lambda frame: frame.town.map({"a": "low", "b": "low", "c": "mid", "d": "high"}))
    model = tree_of(frame)
    plain = attrisk.audit(model, frame, label="y", sensitive="town")
    stored = next(one for one in plain.findings[0].scenarios[0].attacks if one.attack == "csmia").train
    assert np.array_equal(stored.confusion, confusion_matrix(frame.town, guessed(plain)))
    assert 0.6 < overall(plain).mcc["csmia"] < 0.75  # a and b cannot be told apart
    entry = {"column": "town", "merge": {"west": ["a", "b"], "east": ["c", "d"]}}
    merged = attrisk.audit(model, frame, label="y", sensitive=entry, attacks=["fjrmia", "csmia", "lomia"])
    assert list(guessed(merged)) == list(np.where(frame.town < "c", "west", "east"))
    assert (overall(merged).mcc == 1).all()


def test_a_continuous_secret_is_guessed_by_its_bins():
    frame = people().assign(y=lambda frame: frame.age >= 40)
    entry = {"column": "age", "bins": [40]}
    result = attrisk.audit(tree_of(frame), frame, label="y", sensitive=entry, attacks=["csmia"])
    assert list(guessed(result)) == list(np.where(frame.age >= 40, ">=40", "<40"))


def test_one_hot_hides_the_whole_group_and_without_it_the_twin_is_named():
    frame = pd.get_dummies(people().assign(sex=np.resize(["F", "M", "M"], 900)), columns=["sex"], dtype=int)
    model, options = tree_of(frame), {"label": "y", "attacks": ["csmia", "imputation"]}
    for entry in ({"column": "sex", "one_hot": True}, {"column": "sex_F", "one_hot": ["sex_F", "sex_M"]}):
        hidden = attrisk.audit(model, frame, sensitive=entry, **options)
        assert overall(hidden).mcc.abs().max() < 0.15
        assert not hidden.findings[0].giveaways
    alone = attrisk.audit(model, frame, sensitive="sex_F", **options)
    assert overall(alone).mcc["imputation"] == 1
    assert any("'sex_M' gives away" in warning for warning in alone.summary.warnings)


def test_several_secrets_are_also_attacked_with_each_other_unknown_and_lower_nothing():
    options = {"label": "y", "attacks": ["csmia", "lomia"]}
    one = attrisk.audit(tree(), people(), sensitive="secret", **options)
    both = attrisk.audit(tree(), people(), sensitive=["secret", "x"], **options)
    assert set(zip(both.metrics.sensitive, both.metrics.unknown, strict=True)) == {
        ("secret", ""),
        ("secret", "x"),
        ("x", ""),
        ("x", "secret"),
    }
    assert both.findings[0].scenarios[0] == one.findings[0].scenarios[0]
    assert both.findings[0].exposure.low >= one.findings[0].exposure.low
    assert abs(overall(both, sensitive="secret", unknown="x").mcc["csmia"]) < 0.2
    assert {together.attack for together in both.summary.all_right} == {"csmia", "lomia"}


def test_a_secret_that_follows_from_an_input_is_attacked_through_it():
    frame = people(seed=3).assign(hidden=lambda frame: np.where(frame.town < "c", "u", "v"))
    result = attrisk.audit(tree(), frame, label="y", sensitive="hidden", policy={"max_exposure": 0.9})
    assert (result.findings[0].is_input, result.findings[0].linked) == (False, ("town",))
    assert "csmia" in overall(result, unknown="town").index
    assert set(overall(result).index) == {"naive", "random", "imputation", "informed", "observed"}
    assert overall(result).mcc["imputation"] == 1


def test_columns_outside_the_model_are_known_only_when_listed():
    frame = people().assign(diary=lambda frame: frame.secret.str.upper())
    options = {"label": "y", "sensitive": "secret", "attacks": ["imputation"]}
    assert overall(attrisk.audit(tree(), frame, **options)).mcc["imputation"] < 0.9
    assert (
        overall(attrisk.audit(tree(), frame, data={"also_known": ["diary"]}, **options)).mcc["imputation"]
        == 1
    )


def test_private_columns_are_searched_and_flagged_inputs_attacked_on_request():
    frame = people(2_000)
    frame["twin"] = frame.secret.where(np.arange(2_000) % 10 > 0, "no")
    frame["years"] = np.random.default_rng(0).normal(frame.secret.eq("yes") * 3)
    model, options = tree_of(frame), {"label": "y", "attacks": ["csmia"], "private": ["secret"]}
    frame["outside"] = frame.twin
    searched = attrisk.audit(model, frame, **options)
    assert {"twin", "years", "outside"} <= set(searched.proxies.flagged)
    assert [finding.sensitive for finding in searched.findings] == ["secret"]
    attacked = attrisk.audit(model, frame, proxies={"attack": True}, **options)
    assert {finding.sensitive for finding in attacked.findings} == {"secret", "twin", "years"}


def test_unknown_columns_can_be_sent_as_missing():
    frame = (
        people()
        .assign(x=lambda frame: frame.x.eq("p") * 1.0, secret=lambda frame: frame.secret.eq("yes") * 1)
        .drop(columns="town")
    )
    model = HistGradientBoostingClassifier(max_iter=10).fit(frame.drop(columns="y"), frame.y)
    options = {"unknown": [["age"]], "queries": {"unknown_as_missing": True}, "attacks": ["csmia"]}
    result = attrisk.audit(model, frame, label="y", sensitive="secret", **options)
    assert result.findings[0].scenarios[1].querying.logical == 900 * 2
    assert set(result.guesses.guess) == {"0", "1"}


def test_the_sweep_queries_again_for_csmia_but_not_for_lomia():
    options = {"label": "y", "sensitive": "secret", "attacks": ["csmia", "lomia"]}
    plain, swept = (attrisk.audit(tree(), people(), sweep=sweep, **options) for sweep in (False, True))
    assert [(point.attack, len(point.hidden)) for point in plain.findings[0].sweep] == [
        ("lomia", n) for n in (1, 2, 3)
    ]
    assert plain.summary.logical_queries == 900 * 2
    assert swept.summary.logical_queries > 900 * 2 * 50
    csmia = [point for point in swept.findings[0].sweep if point.attack == "csmia"]
    assert csmia[1].mcc.value > 0.7 > 0.2 > csmia[2].mcc.value  # x matters most, so it is hidden last
    direct = attrisk.audit(tree(), people(), unknown=[csmia[1].hidden], **options)
    assert overall(direct, unknown="age+town").mcc["csmia"] == pytest.approx(csmia[1].mcc.value)
