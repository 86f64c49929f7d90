"""Whole hardenings, of real models."""

import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import skops.io
import yaml
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, make_scorer, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import attrisk
from attrisk.core.errors import InputError
from attrisk.hardening import trials
from attrisk.report.hardening import score_text
from tests.contents.support import scrubbed
from tests.hardening.support import HOLDOUT, MEMBERSHIP, SERVED, TRAIN, TREE, harden, patients
from tests.support import fit_pipeline, run_command, status_of

NEIGHBOUR = fit_pipeline(KNeighborsClassifier(3, weights="distance"), TRAIN, "ill")
NUMBERS = ["age", "weight"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tree that leaks, hardened from its files."""
    folder = tmp_path_factory.mktemp("files")
    both = pd.concat([TRAIN.assign(part="fit"), HOLDOUT.assign(part="test")])
    both.to_csv(folder / "both.csv", index=False)
    skops.io.dump(TREE, folder / "tree.skops")
    spec = {
        "data": {
            "train": "both.csv",
            "label": "ill",
            "split": {"column": "part", "train": "fit", "holdout": "test"},
        },
        "models": {"tree": "tree.skops"},
        "sensitive": "smoker",
        "subgroups": "ward",
        "membership": {"references": 4},
        "policy": {"max_memorisation": 0.2, "max_membership": 0.08},
        "harden": {"budget": 4},
    }
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec))
    assert status_of("harden", folder / "audit.yaml", "--out", folder / "out", "--executor", "local") == 0
    return folder


@pytest.fixture(scope="module")
def mended():
    return harden(NEIGHBOUR, **SERVED)


def saved(folder):
    file = folder / "out/model.skops"
    return skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))


@pytest.mark.slow
def test_a_separate_run_passes_the_saved_model_and_advises_this_command_for_the_original(folder, capsys):
    status, shown, _ = run_command(capsys, "run", folder / "out/audit.yaml", "--out", folder / "again")
    assert (status, "attrisk harden" in shown) == (0, False)
    assert attrisk.load(folder / "again").summary.policy == attrisk.load(folder / "out/after").summary.policy
    before = attrisk.load(folder / "out/before")
    assert before.exit_status == 3
    assert all("attrisk harden" in text for text in (repr(before), before.to_html(), before.to_markdown()))


def test_the_lines_to_paste_give_the_saved_model(folder):
    scope = {"model": clone(TREE)}
    exec("\n".join(json.loads((folder / "out/harden.json").read_text())["code"]), scope)
    own = scope["model"].fit(TRAIN.drop(columns="ill"), TRAIN.ill)
    assert repr(own[-1]) == repr(saved(folder)[-1]) != repr(TREE[-1])
    own = scrubbed(own, TRAIN.drop(columns="ill"), TRAIN.ill)
    np.testing.assert_array_equal(own.predict(HOLDOUT), saved(folder).predict(HOLDOUT))
    np.testing.assert_array_equal(own.predict_proba(HOLDOUT), saved(folder).predict_proba(HOLDOUT))


def test_usefulness_is_the_holdouts_auc_overall_and_in_each_group(folder):
    last = json.loads((folder / "out/harden.json").read_text())["confirmations"][-1]
    measured = {"": last} | {group["description"]: group for group in last["groups"]}
    assert len(measured) == 6
    for description, figures in measured.items():
        column, _, value = description.partition(" = ")
        people = HOLDOUT[HOLDOUT[column] == value] if column else HOLDOUT
        before, after = (
            roc_auc_score(people.ill, one.predict_proba(people)[:, 1]) for one in (TREE, saved(folder))
        )
        assert figures["before"]["value"] == pytest.approx(before)
        assert figures["after"]["loss"]["value"] == pytest.approx(before - after)


def test_the_page_has_the_frontier_and_before_beside_after(folder):
    page = (folder / "out/report.html").read_text()
    for part in ("may ship", "Usefulness against leakage", "Before and after", "ward = east", "set_params"):
        assert part in page


def test_a_small_score_keeps_its_digits():
    assert [score_text(0.00012), score_text(0.00012, beside=0.5), score_text(12_345)] == [
        "0.00012",
        "0.000",
        "12,300",
    ]


@pytest.mark.slow
def test_a_rerun_repeats_no_trial_and_a_stricter_policy_withdraws_the_model(folder, monkeypatch, capsys):
    arguments = "harden", folder / "audit.yaml", "--out", folder / "out", "--executor", "local"
    first = (folder / "out/harden.json").read_text()
    with monkeypatch.context() as patched:
        patched.setattr(trials, "run_plan", None)
        status, shown, told = run_command(capsys, *arguments, "--json")
    assert (status, json.loads(shown), "Fitting" in told) == (0, json.loads(first), False)
    assert json.loads((folder / "out/after/manifest.json").read_text())["work"] == {}

    spec = yaml.safe_load((folder / "audit.yaml").read_text())
    spec |= {"sensitive": [], "policy": {"max_membership": 0.005}, "harden": {"budget": 2}}
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec))
    (folder / "out/model.py").write_text("# the user's own")
    status, shown, _ = run_command(capsys, *arguments)
    assert status in (3, 4)
    assert [file.name for file in (folder / "out").glob("model*")] == ["model.py"]
    assert re.search("No model was found.*Chance alone finds 1%", shown, re.DOTALL)


@pytest.mark.slow
def test_the_holdouts_values_change_no_choice(mended):
    other = patients(len(HOLDOUT), 5)
    other.loc[:5, "ward"] = "annex"
    changed = harden(NEIGHBOUR, holdout=other, **SERVED)
    assert changed.summary.before != mended.summary.before
    assert changed.summary.candidates == mended.summary.candidates
    assert changed.summary.shortlist == mended.summary.shortlist
    pd.testing.assert_frame_equal(changed.candidates, mended.candidates)


@pytest.mark.slow
def test_a_proxy_that_only_the_holdout_shows_is_not_attacked_in_the_search():
    holdout = HOLDOUT.assign(ward=np.where(HOLDOUT.smoker == "yes", "east", "west"))
    spec = {"private": "smoker", "proxies": {"attack": True}, "policy": {"max_exposure": 0.02}, "budget": 2}
    summary = harden(TREE, holdout=holdout, **spec).summary
    assert {check.sensitive for check in summary.before} == {"smoker", "ward"}
    assert {check.sensitive for one in summary.candidates for check in one.checks} == {"smoker"}


def test_a_trainer_that_spells_the_classes_otherwise_is_refused():
    train, holdout = (one.assign(ill=np.where(one.ill, "ill", "well")) for one in (TRAIN, HOLDOUT))

    def trainer(records, labels, seed):
        return clone(NEIGHBOUR).fit(records, labels)

    options = {"classes": ["well", "ill"], "trainer": trainer}
    with pytest.raises(InputError, match="'ill', 'well', where the original has 0 for 'well', 1 for 'ill'"):
        harden(NEIGHBOUR, train, holdout, **SERVED, model_options=options)


def test_the_result_has_the_model_its_audit_and_the_candidates(mended):
    assert (mended.exit_status, mended.audit.exit_status) == (0, 0)
    assert mended.model[-1].weights == "uniform"
    assert NEIGHBOUR[-1].get_params()["n_neighbors"] == 3 < mended.model[-1].n_neighbors
    table = mended.candidates.set_index("name")
    assert (
        table.membership["the original settings"] > 0.3 > 0.08 > table.membership[mended.summary.shortlist[0]]
    )
    assert "holds 1,500 training records" in repr(mended)


def test_ray_makes_the_same_choice(mended, shared_ray):
    assert harden(NEIGHBOUR, **SERVED, executor="ray").summary == mended.summary


def test_a_model_that_passes_comes_back_unchanged(tmp_path):
    model = fit_pipeline(LogisticRegression(), TRAIN, "ill")
    result = harden(model, **MEMBERSHIP)
    assert (result.model is model, result.exit_status, len(result.candidates)) == (True, 0, 0)
    (tmp_path / "own.pkl").write_bytes(pickle.dumps(model))
    harden(tmp_path / "own.pkl", **MEMBERSHIP, trust_pickle=True, out=tmp_path / "out")
    assert (tmp_path / "out/model.pkl").read_bytes() == (tmp_path / "own.pkl").read_bytes()


def test_a_pattern_in_the_population_is_mended_by_leaving_the_secret_out_unless_that_costs_too_much():
    model = fit_pipeline(DecisionTreeClassifier(min_samples_leaf=100), TRAIN, "ill")
    options = {"sensitive": "smoker", "policy": {"max_exposure": 0.02}, "budget": 4}
    result = harden(model, **options)
    assert (result.exit_status, result.summary.code[0]) == (0, "X = X.drop(columns=['smoker'])")
    assert result.model.predict(HOLDOUT[["age", "ward", "weight"]]).shape == (len(HOLDOUT),)

    refused = harden(model, **options, max_loss=0.001)
    assert (refused.model, refused.exit_status) == (None, 3)
    assert "harden.max_loss" in repr(refused)


def test_a_regressor_with_a_trainer_and_the_users_own_candidates():
    def trainer(records, labels, seed):
        return DecisionTreeRegressor(random_state=seed).fit(records, labels)

    train, holdout = (
        one.assign(dose=one.age + 20 * np.sin(one.weight * 99))[[*NUMBERS, "dose"]]
        for one in (TRAIN, HOLDOUT)
    )
    model = trainer(train[NUMBERS], train.dose, 0)
    listed = [DecisionTreeRegressor(max_depth=1), {"settings": {"max_depth": 3}, "name": "shallow"}]
    listed.append({"settings": {"max_depth": "deep"}, "name": "mistaken"})
    options = {"label": "dose", "model_options": {"trainer": trainer}, "candidates": listed, "budget": 4}
    result = harden(model.predict, train, holdout, **MEMBERSHIP, **options)
    assert "“mistaken” cannot be used. Fitting failed" in repr(result)
    assert result.candidates.name.tolist()[:3] == [
        "the original settings",
        "yours: DecisionTreeRegressor",
        "shallow",
    ]
    assert (result.model.max_depth, result.summary.code) == (3, ("model.set_params(max_depth=3)",))
    error = np.sqrt(np.mean((result.model.predict(holdout[NUMBERS]) - holdout.dose) ** 2))
    assert result.summary.last.after.score.value == pytest.approx(-error)


def test_a_scorer_of_the_users_own_is_used_and_a_class_that_would_become_rare_is_kept():
    train, holdout = (one.assign(ill=one.ill * (one.index % 3 == 0)) for one in (TRAIN, HOLDOUT))
    model = fit_pipeline(KNeighborsClassifier(1), train, "ill")
    scorer = make_scorer(brier_score_loss, response_method="predict_proba", greater_is_better=False)
    result = harden(model, train, holdout, **SERVED, scorer=scorer, budget=2)
    assert result.summary.last.before.value == pytest.approx(scorer(model, holdout, holdout.ill))
    before, after = (one.predict(holdout).mean() for one in (model, result.model))
    assert after == pytest.approx(before, rel=0.2)


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (lambda frame: TREE.predict_proba(frame)[:, 1], {}, "cannot be fitted again.*`trainer`"),
        (TREE, {"policy": None}, "policy: there is no limit"),
        ({"a": TREE, "b": TREE}, {}, "harden.model: say which"),
        (TREE, {"scorer": "roc_uac"}, "harden.scorer.*Did you mean 'roc_auc'"),
        (TREE, {"scorer": lambda model, records, labels: records["nothing"]}, "harden.scorer: it fails"),
        (
            TREE,
            {"private": "ill", "proxies": {"attack": True}, "policy": {"max_exposure": 0.01}},
            "sensitive: list .*age",
        ),
        (TREE, {"max_loss": "little"}, "harden.max_loss: give a number"),
        (TREE, {"candidates": [{"settings": {"max_dept": 3}}]}, r"candidates\[0\].*Did you mean 'max_depth'"),
        (TREE, {"candidates": [{"without": "wait"}]}, r"candidates\[0\]: the model takes no column"),
        (TREE, {"candidates": [{"without": "age"}] * 2, "budget": 2}, "Raise `budget`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(model, settings, words, tmp_path):
    with pytest.raises(InputError, match=re.compile(words, re.DOTALL)):
        harden(model, **MEMBERSHIP | settings, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_the_users_is_refused_even_if_it_holds_an_audit_called_before(folder, tmp_path):
    shutil.copytree(folder / "out/before", tmp_path / "before")
    (tmp_path / "report.html").write_text("the user's own")
    with pytest.raises(InputError, match="holds other files"):
        harden(TREE, **MEMBERSHIP, out=tmp_path)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["before", "report.html"]


def test_memorisation_that_no_limit_covers_stands_beside_a_model_that_comes_back_unchanged(tmp_path):
    result = harden(TREE, sensitive="smoker", policy={"max_exposure": 0.9}, release="service", out=tmp_path)
    assert (result.summary.outcome, result.audit.findings[0].verdict) == ("unchanged", "memorised")
    for text in (" ".join(result.summary.conditions), repr(result), (tmp_path / "report.html").read_text()):
        assert "although “model” has memorised “smoker”" in " ".join(text.split())
