"""Hardening with no holdout, a small one, a later one, and one that was trained on."""

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from catboost import CatBoostClassifier
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import attrisk
from attrisk.core.errors import InputError
from attrisk.formats.hardening import Hardening
from tests.hardening.support import CAT, HOLDOUT, SERVED, TRAIN, TREE, harden, patients
from tests.references.trainings import population
from tests.support import status_of

LEAVES = {"candidates": [{"settings": {"min_samples_leaf": 160}}], "budget": 2}
BOTH = pd.concat([TRAIN, HOLDOUT], ignore_index=True)
STRANGERS = patients(20_000, 9)


def by_hand(model, records, summary=None):
    scope = {"model": clone(model)}
    exec("\n".join(summary.code if summary else ()), scope)
    scope["model"].fit(records.drop(columns="ill"), records.ill)
    exec("\n".join(summary.code_after_fit if summary else ()), scope)
    return scope["model"]


def assert_fitted_on(records, model, summary):
    own = by_hand(TREE, records, summary)
    assert "min_samples_leaf=160" in summary.code[0]
    np.testing.assert_array_equal(own.predict_proba(STRANGERS), model.predict_proba(STRANGERS))
    np.testing.assert_array_equal(own.predict(STRANGERS), model.predict(STRANGERS))


@pytest.mark.parametrize(
    ("holdout", "where"),
    [
        (None, "search"),
        (HOLDOUT[:5], "search"),
        (HOLDOUT[:200], "search"),
        (HOLDOUT.assign(ill=HOLDOUT.ill.where(HOLDOUT.index < 200)), "search"),
        (pd.concat([HOLDOUT, TRAIN[:100]]), "search"),
        (HOLDOUT.assign(weight=HOLDOUT.weight + 9), "holdout"),
    ],
    ids=["none", "tiny", "small", "unlabelled", "overlapping", "later"],
)
def test_the_model_is_fitted_on_all_and_measured_on_people_whom_it_never_saw(holdout, where):
    result = harden(TREE, holdout=holdout, **SERVED, **LEAVES)
    summary = result.summary
    assert (result.exit_status, summary.measured_on) == (0, where)
    assert_fitted_on(TRAIN, result.model, summary)
    # On its own records the original has an AUC of 1.
    for model, score in ((TREE, summary.last.before), (result.model, summary.last.after.score)):
        true = roc_auc_score(STRANGERS.ill, model.predict_proba(STRANGERS)[:, 1])
        assert score.value == pytest.approx(true, abs=0.06)
    for text in (" ".join(repr(result).split()), result.to_html()):
        assert ("on the holdout" in text, "third of the training records" in text) == (
            where == "holdout",
            where == "search",
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        (RandomForestClassifier(12, random_state=0), "rare", {"min_samples_leaf": 80}),
        (xgboost.XGBClassifier(n_estimators=30, n_jobs=1), "three", {"max_depth": 3, "learning_rate": 0.02}),
        (CatBoostClassifier(**CAT | {"depth": 9}), "three", {"depth": 3, "learning_rate": 0.03}),
    ],
    ids=["wrapped", "several", "shifted"],
)
def test_without_a_holdout_it_still_flags_about_as_many_strangers(model, task, settings):
    people = population(np.random.default_rng(1), 23_000, task, 5).rename(columns={"y": "ill"})
    people = people[[*(f"x{place}" for place in range(5)), "ill"]]
    train, strangers = people[:3_000], people[3_000:].drop(columns="ill")
    original = by_hand(model, train)
    result = harden(original, train, None, **SERVED, candidates=[{"settings": settings}], budget=2)
    plain = by_hand(clone(model).set_params(**settings), train)
    before, unmoved, after, pasted = (
        one.predict(strangers).ravel()
        for one in (original, plain, result.model, by_hand(model, train, result.summary))
    )
    rarest = train.ill.value_counts().idxmin()
    assert (unmoved == rarest).mean() < 0.3 * (before == rarest).mean()
    assert (after == rarest).mean() == pytest.approx((before == rarest).mean(), rel=0.4)
    np.testing.assert_array_equal(pasted, after)


def test_frames_that_were_both_trained_on_are_both_fitted_on():
    result = harden(by_hand(TREE, BOTH), **SERVED, **LEAVES)
    assert (result.exit_status, result.summary.measured_on) == (0, "search")
    assert_fitted_on(BOTH, result.model, result.summary)
    assert "fitted on both splits" in " ".join(repr(result).split())


def write_files(folder, data):
    marked = BOTH.assign(part=np.where(BOTH.index < len(TRAIN), "fit", "test"))
    tables = {
        "train": TRAIN,
        "holdout": HOLDOUT,
        "marked": pd.concat([marked, STRANGERS[:50].assign(part="x")]),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    joblib.dump(by_hand(TREE, BOTH), folder / "tree.joblib")
    spec = {"data": data | {"label": "ill"}, "models": {"tree": "tree.joblib"}, "trust_pickle": True}
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec | SERVED | {"harden": LEAVES}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        {"train": "train.csv", "holdout": "holdout.csv"},
        {"train": "marked.csv", "split": {"column": "part", "train": "fit", "holdout": "test"}},
    ],
    ids=["files", "split"],
)
def test_the_spec_that_is_handed_over_has_both_splits_as_its_training_data(data, tmp_path):
    write_files(tmp_path, data)
    for _ in ("afresh", "resumed"):
        assert (
            status_of("harden", tmp_path / "audit.yaml", "--out", tmp_path / "out", "--executor", "local")
            == 0
        )
    summary = Hardening.model_validate_json((tmp_path / "out/harden.json").read_bytes())
    assert_fitted_on(BOTH, joblib.load(tmp_path / "out/model.joblib"), summary)
    again = attrisk.run(tmp_path / "out/audit.yaml", executor="local")
    (proof,) = again.summary.recipes
    assert (again.exit_status, proof.proof, proof.includes_holdout) == (0, "equal", False)


def test_a_holdout_that_was_trained_on_must_be_marked_if_the_training_records_are(tmp_path):
    write_files(tmp_path, {})
    data = {"split": {"column": "part", "train": "fit"}}
    with pytest.raises(InputError, match=r"data\.holdout: the model was trained on it too"):
        harden(by_hand(TREE, BOTH), tmp_path / "marked.csv", **SERVED, data=data)


@pytest.mark.slow
def test_a_limit_on_groups_alone_is_one_to_meet():
    result = harden(TREE, holdout=None, policy={"max_group_membership": 0.1}, **LEAVES)
    assert (result.summary.outcome, [one.limit for one in result.summary.last.checks]) == (
        "hardened",
        ["max_group_membership"] * 2,
    )
