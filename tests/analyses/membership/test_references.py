"""Reference models as work units: their trainers, their logs, and what a second run reuses."""

import json

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder

import attrisk
from attrisk.core.errors import InputError
from attrisk.models.pickling import state_digest
from tests.analyses.membership.populations import INPUTS, Population, audit, fitted, write_files
from tests.models.endpoints.servers import Server, frame_of, serving
from tests.runtime.kills import results, work_in
from tests.support import fit_pipeline, run_command, snapshot

POPULATION = Population(3)
TRAIN, HOLDOUT = POPULATION.draw(700), POPULATION.draw(600)
LINEAR = fitted("linear", TRAIN)
TRAINER = """
from sklearn.ensemble import RandomForestClassifier

def fit(X, y, seed):
    return RandomForestClassifier({trees}, random_state=seed).fit(X, y)
"""


def with_trainer(folder, trees=15, **keys):
    (folder / "member_trainer.py").write_text(TRAINER.format(trees=trees))
    models = {"model": {"path": "model.joblib", "trainer": "member_trainer:fit"}}
    return write_files(folder, "forest", 600, models=models, **keys)


def test_both_executors_give_the_same_results(shared_ray, tmp_path):
    spec = with_trainer(tmp_path, sensitive="group", attacks=["csmia"], subgroups=["group"])
    given = json.loads(spec.read_text())
    joblib.dump(fitted("boosted", pd.read_csv(tmp_path / "train.csv")), tmp_path / "boosted.joblib")
    spec.write_text(json.dumps(given | {"models": given["models"] | {"boosted": "boosted.joblib"}}))
    for executor in ("local", "ray"):
        result = attrisk.run(spec, tmp_path / executor, executor=executor, workers=2)
        assert [one.references.count for one in result.membership] == [16, 16]
    assert results(tmp_path / "local") == results(tmp_path / "ray")


@pytest.mark.slow
def test_a_rerun_does_only_what_changed_and_equals_a_new_run(tmp_path):
    steps = [  # one of a trainer's references is fitted again, to see that the others still stand
        ({}, {"copy": 5, "proof": 2, "reference": 8, "query": 1, "fit": 1, "score": 1, "file": 1}),
        ({"policy": {"max_membership": 0.02}}, {"copy": 2, "reference": 1}),
        ({"subgroups": ["group"]}, {"copy": 2, "reference": 1, "score": 1, "file": 1}),
        ({"membership": {"references": 10}}, {"copy": 2, "reference": 1 + 4, "score": 1}),
        ({"trees": 7}, {"copy": 6, "proof": 1, "reference": 12, "score": 1}),
        ({"seed": 1}, {"copy": 6, "proof": 2, "reference": 12, "query": 1, "fit": 1, "score": 1, "file": 1}),
    ]
    keys = {"membership": {"references": 4}}
    for step, (change, expected) in enumerate(steps):
        keys |= change
        spec = with_trainer(tmp_path, **keys)
        for out in ("run", f"new-{step}"):
            attrisk.run(spec, tmp_path / out, executor="local")
        assert {
            kind: units for kind, units in work_in(tmp_path / "run").items() if kind != "sample"
        } == expected
        assert results(tmp_path / "run") == results(tmp_path / f"new-{step}")
    before = snapshot(tmp_path / "run")
    with pytest.raises(InputError, match="another model"):
        attrisk.run(write_files(tmp_path, "linear", 600), tmp_path / "run", executor="local")
    assert snapshot(tmp_path / "run") == before


def test_membership_changes_no_finding_and_is_off_unless_asked_for(tmp_path):
    off, on = (
        audit(LINEAR, TRAIN, HOLDOUT, sensitive="group", membership=asked, out=tmp_path / str(asked))
        for asked in (False, True)
    )
    assert off.findings == on.findings
    assert (off.membership, len(off.membership_risk), len(on.membership_risk)) == ((), 0, 700)
    assert not list((tmp_path / "False").glob("membership*"))
    assert on.summary.physical_queries == off.summary.physical_queries + 1_300


def test_the_model_is_unchanged_and_no_file_holds_a_reference_or_a_record(tmp_path):
    model = fitted(KNeighborsClassifier(algorithm="brute"), TRAIN)
    before = state_digest(model)
    result = audit(model, TRAIN, HOLDOUT, out=tmp_path)
    assert state_digest(model) == before
    assert [(one.part, one.kind, one.count) for one in result.summary.stored_in_models] == [
        ("KNeighborsClassifier", "records", 700)
    ]
    logged = pd.read_parquet(tmp_path / "membership_answers")
    assert list(logged) == [
        "model",
        "reference",
        "split",
        "row",
        "trained_on",
        "confidence",
        "is_right",
        "answer",
        "moves",
    ]
    assert set(logged.query("reference >= 0 and split == 'train'").groupby("row").trained_on.sum()) == {12}
    assert not np.isin(logged.confidence, TRAIN.a[~TRAIN.a.isin(np.arange(6) / 5)]).any()
    assert (len(result.guesses), len(result.metrics), len(result.risk)) == (0, 0, 0)
    risk = result.membership_risk
    assert risk.score.is_monotonic_decreasing
    assert risk.false_positive_rate.is_monotonic_increasing


@pytest.mark.parametrize("suffix", ["json", "txt", "cbm"])
def test_saved_boosters_are_refitted_and_their_labels_may_be_encoded(suffix, tmp_path):
    inputs, file = TRAIN[INPUTS], str(tmp_path / f"model.{suffix}")
    if suffix == "json":
        xgboost.XGBClassifier(n_estimators=30, max_depth=5, learning_rate=0.4, n_jobs=1).fit(
            inputs, TRAIN.y
        ).save_model(file)
    elif suffix == "txt":
        settings = {"objective": "binary", "min_data_in_leaf": 3, "verbose": -1, "num_threads": 1}
        lightgbm.train(settings, lightgbm.Dataset(inputs, TRAIN.y), 30).save_model(file)
    else:
        settings = {
            "learning_rate": 0.8,
            "depth": 7,
            "verbose": 0,
            "thread_count": 1,
            "allow_writing_files": False,
        }
        CatBoostClassifier(80, **settings).fit(inputs, TRAIN.y).save_model(file)
    train, holdout = (part.assign(y=part.y.map({0: "yes", 1: "no"})) for part in (TRAIN, HOLDOUT))
    (found,) = audit(
        file, train, holdout, model_options={"classes": ["yes", "no"]}, membership={"references": 4}
    ).membership
    assert (found.verdict, found.doubts) == ("identifiable", ())


def test_a_reference_may_lack_a_label_or_a_category():
    train = TRAIN.assign(kind=["rare"] + ["x", "y", "z"] * 233, y=[2, *TRAIN.y[1:]])
    model = fit_pipeline(xgboost.XGBClassifier(n_estimators=5, n_jobs=1), train.drop(columns="person"), "y")
    model[0].named_transformers_["texts"].handle_unknown = "error"
    model[0].transformers[0] = ("texts", OneHotEncoder(sparse_output=False), ["kind"])
    (found,) = audit(model, train, HOLDOUT.assign(kind=["x", "y", "z"] * 200)).membership
    assert (found.references.count, found.notes) == (16, ())


@pytest.mark.parametrize("encode", [lambda labels: labels, lambda labels: (labels == "yes").astype(int)])
def test_a_trainer_gets_the_tables_labels_and_may_encode_them_itself(encode):
    train, holdout = (part.assign(y=part.y.map({0: "no", 1: "yes"})) for part in (TRAIN, HOLDOUT))
    given = []

    def trainer(inputs, labels, seed):
        given.append((tuple(inputs), frozenset(labels), seed))
        return LogisticRegression().fit(inputs, encode(labels))

    own, theirs = (
        audit(LINEAR, train, holdout, model_options={"classes": ["no", "yes"], **more}).membership[0]
        for more in ({}, {"trainer": trainer})
    )
    assert own.attacks == theirs.attacks
    assert {one[:2] for one in given} == {(tuple(INPUTS), frozenset({"no", "yes"}))}
    assert len({seed for _, _, seed in given}) == 16 + 5  # the references, and the proof's copies


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise ValueError(f'cannot take {X.iloc[0, 0]}')", "Fitting failed (ValueError"),
        ("raise SystemExit(0)", "Fitting failed (SystemExit"),
        ("return None", "NoneType, which cannot predict"),
    ],
)
@pytest.mark.parametrize("command", ["plan", "run"])
def test_a_trainer_that_does_not_work_is_bad_input(body, words, command, tmp_path, capsys):
    spec = with_trainer(tmp_path)
    (tmp_path / "member_trainer.py").write_text(f"def fit(X, y, seed):\n    {body}\n")
    status, _, error = run_command(capsys, command, spec, *(["--out", tmp_path / "run"] * (command == "run")))
    assert (status, "Its `trainer` does not work" in error, words in error) == (2, True, True)
    assert "cannot take" not in error


def test_a_trainer_that_takes_no_seed_is_refused_before_anything_runs():
    with pytest.raises(InputError, match="trainer: a `trainer` must take three arguments"):
        audit(LINEAR, TRAIN, HOLDOUT, model_options={"trainer": lambda inputs, labels: LINEAR})


def test_a_recipe_that_fails_on_a_part_of_the_records_leaves_the_model_unassessed(tmp_path):
    result = audit(fitted(KNeighborsClassifier(690), TRAIN), TRAIN, HOLDOUT[:100], out=tmp_path)
    (found,) = result.membership
    assert (found.verdict, "Too few reference models could be fitted" in found.doubts[0]) == (
        "not-assessed",
        True,
    )
    assert not list(tmp_path.glob("membership_answers/reference-*"))


def test_an_endpoint_is_asked_once_for_each_record_within_its_cap(tmp_path):
    options = {
        "inputs": INPUTS,
        "trainer": lambda inputs, labels, seed: LogisticRegression().fit(inputs, labels),
    }
    with Server(serving(LINEAR.predict_proba)) as server:

        def sent(**more):
            server.requests.clear()
            result = audit(
                f"{server.url}/invocations", TRAIN, HOLDOUT, model_options=options | more, out=tmp_path
            )
            return result.membership[0], sum(len(frame_of(request.body)) for request in server.requests)

        with pytest.raises(InputError, match="needs about 1,300 queries"):
            sent(max_queries=1_200)
        (first, asked), (second, again) = sent(), sent()
    assert (first, asked - again) == (second, 1_300)
    assert first.attacks == audit(LINEAR, TRAIN, HOLDOUT).membership[0].attacks


def test_plan_counts_the_references_and_says_when_none_can_clear_the_model(tmp_path, capsys, monkeypatch):
    spec = write_files(tmp_path, "forest", membership={"references": 6})
    (planned,) = json.loads(run_command(capsys, "plan", spec, "--json")[1])["membership"]
    assert (planned["references"], planned["records"], planned["obstacle"]) == (8, 3_000, None)
    spec = write_files(tmp_path, "forest", membership={"sample": 1_000})
    (sampled,) = json.loads(run_command(capsys, "plan", spec, "--json")[1])["membership"]
    assert (sampled["records"] < 3_000, sampled["reference_records"], sampled["obstacle"]) == (
        True,
        1_500,
        None,
    )
    monkeypatch.setattr("attrisk.core.limits.FITTED_CELLS", 100)
    assert "`resources: {memory: " in " ".join(run_command(capsys, "plan", spec)[1].split())
