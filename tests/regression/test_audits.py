"""Whole audits of regressors: on real tables, in every workflow, and on both executors."""

import functools
import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import matthews_corrcoef, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

import attrisk
from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.spec.loading import load_spec
from tests.regression.support import audit, doses
from tests.support import data_path, fit_pipeline, is_pinned, run_command


def patients(count, seed):
    return doses(count, seed).assign(height=np.random.default_rng(seed).normal(170, 9, count).round(1))


TRAIN, HOLDOUT = patients(600, 0), patients(1_200, 1)
FOREST = fit_pipeline(ExtraTreesRegressor(10, min_samples_split=3, random_state=0), TRAIN, "dose")
RIDGE = fit_pipeline(Ridge(), TRAIN, "dose")


@functools.cache
def nhanes():
    names = ["Age", "Sex", "Race1", "BMI", "Pulse", "TotChol", "Poverty", "Diabetes", "BPSysAve"]
    people = pd.read_csv(data_path("people/nhanes_2009_2012.csv"), usecols=names).dropna()
    return train_test_split(people, test_size=1 / 3, random_state=0)


@pytest.mark.parametrize(
    ("estimator", "csmia", "rmia", "verdicts"),
    [
        (Ridge(), (0.18, 0.16), (0.51, 0.015), ("inferable", "none-detected")),
        (HistGradientBoostingRegressor(random_state=0), (0.27, 0.17), (0.69, 0.078), None),
        (
            RandomForestRegressor(50, random_state=0),
            (0.65, 0.15),
            (0.91, 0.31),
            ("memorised", "identifiable"),
        ),
    ],
    ids=["ridge", "boosting", "forest"],
)
@pytest.mark.slow
def test_blood_pressure_on_nhanes(estimator, csmia, rmia, verdicts):
    train, holdout = nhanes()
    options = {
        "attacks": ["csmia", "imputation", "informed"],
        "membership": {"references": 4},
        "executor": "local",
    }
    model = fit_pipeline(estimator, train, "BPSysAve")
    result = attrisk.audit(model, train, holdout=holdout, label="BPSysAve", sensitive="Sex", **options)
    (finding,), (membership,) = result.findings, result.membership
    ours, found = (
        finding.scenarios[0].attacks[0],
        next(one for one in membership.on_holdout.attacks if one.attack == "rmia"),
    )
    near = 0.04 if is_pinned(sklearn) else 0.06  # another version fits another model
    assert (ours.train.mcc.value, ours.holdout.mcc.value) == pytest.approx(csmia, abs=near)
    assert (found.auc.value, found.tpr.value) == pytest.approx(rmia, abs=0.04)
    assert verdicts in (None, (finding.verdict, membership.verdict))


def test_a_skewed_income_blinds_no_attack():
    names = ["AGEP", "SEX", "MSP", "RAC1P", "EDU", "INDP_CAT", "DPHY", "DENSITY", "PINCP"]
    people = pd.read_csv(data_path("people/acs_national_2019.csv"), usecols=names, dtype={"PINCP": str})
    people = people.assign(PINCP=pd.to_numeric(people.PINCP, errors="coerce")).dropna()
    train, holdout = train_test_split(people, train_size=5_000, test_size=3_000, random_state=0)
    model, attacks = (
        fit_pipeline(RandomForestRegressor(15, random_state=0), train, "PINCP"),
        ["csmia", "posterior", "informed"],
    )
    result = attrisk.audit(
        model, train, holdout=holdout, label="PINCP", sensitive="SEX", attacks=attacks, executor="local"
    )
    (finding,) = result.findings
    assert (train.PINCP.skew() > 3, finding.verdict) == (True, "memorised")
    assert min(one.memorisation.low for one in finding.scenarios[0].attacks) > 0.25
    assert finding.scenarios[0].certainty.ratio_low > 2


def whole(out, names=("forest", "ridge"), **options):
    models = {name: {"forest": FOREST, "ridge": RIDGE}[name] for name in names}
    settings = {"attacks": None, "subgroups": ["ward"], "unknown": [["age"]], "membership": {"references": 4}}
    return audit(models, TRAIN, holdout=HOLDOUT, out=out, **settings, **options)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return whole(tmp_path_factory.mktemp("run"))


def test_every_attack_runs_and_beats_chance(result):
    scenario = result.findings[1].scenarios[0]
    assert [one.attack for one in scenario.attacks] == [name for name in ATTACKS if name != "margin"]
    assert min(one.holdout.mcc.low for one in scenario.attacks[2:]) > 0.3
    assert [one.verdict for one in result.findings] == ["memorised", "inferable"]
    assert result.membership[0].verdict == "identifiable" != result.membership[1].verdict


def test_the_error_stands_in_for_the_accuracy_and_labels_are_grouped_in_fifths(result):
    finding, page = result.findings[0], Path(result.folder, "report.html").read_text("utf-8")
    errors = {
        name: root_mean_squared_error(part.dose, FOREST.predict(part))
        for name, part in {"train": TRAIN, "holdout": HOLDOUT}.items()
    }
    assert (finding.target_accuracy, finding.target_error) == ({}, pytest.approx(errors, rel=5e-3))
    assert result.membership[0].error == finding.target_error
    rows = result.metrics.query(
        "model == 'forest' and attack == 'csmia' and split == 'train' and unknown == ''"
    )
    annex = TRAIN.query("ward == 'annex'")
    assert rows.query("group == 'annex'").target_error.item() == pytest.approx(
        root_mean_squared_error(annex.dose, FOREST.predict(annex)), rel=5e-3
    )
    assert list(rows.query("group_by == 'dose'").n) == pytest.approx([120] * 5, abs=2)
    assert rows.target_accuracy.isna().all()
    assert [one.error for one in result.summary.comparison] == [
        one.target_error["holdout"] for one in result.findings
    ]
    assert f"root mean squared error is {errors['holdout']:.3g}." in page


def test_a_what_if_is_the_audit_of_a_model_that_answers_so(result):
    what_ifs = {one.change: one.exposure for one in result.findings[0].what_ifs}
    assert list(what_ifs) == [
        "answers rounded to the nearest 1",
        "answers rounded to the nearest 5",
        "answers in 5 bands",
    ]
    rounding = audit(
        lambda frame: (FOREST.predict(frame) / 5).round() * 5,
        TRAIN,
        attacks=attrisk.analyses.attribute.attacks.EXPOSURE,
    )
    assert what_ifs["answers rounded to the nearest 5"].value == pytest.approx(
        rounding.findings[0].exposure.value
    )
    assert what_ifs["answers in 5 bands"].value < what_ifs["answers rounded to the nearest 1"].value


def test_the_results_are_the_same_on_ray_in_small_shards_and_on_a_rerun(result, shared_ray, tmp_path):
    def told(one):
        return one.findings[0].model_dump(exclude={"scenarios": {"__all__": {"querying"}}}), one.membership[0]

    assert told(whole(tmp_path, ["forest"], executor="ray", shard_rows=256)) == told(result)
    again = whole(tmp_path, ["forest"])
    assert (told(again), again.summary.physical_queries) == (told(result), 0)
    assert json.loads((tmp_path / "manifest.json").read_text())["work"] == {}


@pytest.mark.parametrize(
    "change", [lambda dose: dose / 2.2, lambda dose: dose + 15, lambda dose: 15 * np.log(dose)], ids=range(3)
)
def test_answers_in_other_units_hide_no_leak(change, result):
    model = fit_pipeline(clone(FOREST[-1]), TRAIN.assign(dose=change(TRAIN.dose)), "dose")
    options = {
        "attacks": ["posterior"],
        "membership": {"references": 4},
        "model_options": {"waive": ["accuracy"]},
    }
    found = audit(model, TRAIN, holdout=HOLDOUT, **options)
    assert found.findings[0].exposure.value > result.findings[0].exposure.value - 0.1
    assert found.findings[0].verdict == "memorised"
    assert found.membership[0].auc.value > 0.8
    assert "a transformed label" in found.membership[0].doubts[0]


def test_an_error_that_one_person_makes_up_is_not_shown():
    train = TRAIN.assign(dose=TRAIN.dose.mask(TRAIN.index == 0, 5_000))
    result = audit(RIDGE, train, holdout=HOLDOUT, subgroups=["ward"], membership={"references": 0})
    (finding,), own = result.findings, TRAIN.ward[0]
    assert (finding.target_error["train"], result.membership[0].error["train"]) == (None, None)
    wards = [group for group in finding.scenarios[0].groups if group.kind == "subgroup"]
    assert [group.group for group in wards if group.target_error is None] == [own]
    assert result.metrics.query("split == 'train' and group in ('', @own)").target_error.isna().all()
    assert result.to_html().count("root mean squared error is") == 1


def test_a_model_that_makes_no_error_on_its_training_records():
    tree = fit_pipeline(DecisionTreeRegressor(random_state=0), TRAIN, "dose")
    result = audit(
        tree, TRAIN, holdout=HOLDOUT, attacks=None, unknown=[["ward"]], membership={"references": 4}
    )
    assert (result.findings[0].verdict, result.membership[0].verdict) == ("memorised", "identifiable")
    assert min(one.train.mcc.value for one in result.findings[0].scenarios[0].attacks[2:4]) > 0.9
    assert np.isfinite(result.guesses.score).all()


def test_a_secret_that_is_read_through_another_column_or_not_at_all():
    train, holdout = (part.assign(alleles=part.gene.str.count("B")) for part in (TRAIN, HOLDOUT))
    through = fit_pipeline(Ridge(), train.drop(columns="gene"), "dose")
    (finding,) = audit(through, train, holdout=holdout).findings
    answers = np.transpose([through.predict(train.assign(alleles=count)) for count in range(3)])
    expected = matthews_corrcoef(train.alleles, np.abs(answers - train[["dose"]].to_numpy()).argmin(axis=1))
    assert (finding.linked, finding.scenarios[1].attacks[1].train.mcc.value) == (
        ("alleles",),
        pytest.approx(expected),
    )

    without = fit_pipeline(Ridge(), TRAIN.drop(columns="gene"), "dose")
    result = audit(without, TRAIN, holdout=HOLDOUT, attacks=None, policy={"max_exposure": 0.2})
    assert (result.findings[0].exposure.value, result.exit_status) == (0, 0)


def test_a_function_is_refitted_by_its_trainer_on_the_labels_numbers():
    options = {"holdout": patients(2_000, 1), "membership": {"references": 4}, "sensitive": ()}
    trainer = {
        "trainer": lambda inputs, labels, seed: (
            clone(FOREST).set_params(model__random_state=seed).fit(inputs, labels)
        )
    }
    (alone,), (refitted,) = (
        audit(functools.partial(FOREST.predict), TRAIN, model_options=one, **options).membership
        for one in ({}, trainer)
    )
    assert (alone.references, refitted.verdict, refitted.doubts) == (None, "identifiable", ())
    assert refitted.auc.value > alone.auc.value > 0.6


def test_init_then_run_and_diff(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, part in {"train": TRAIN, "test": HOLDOUT}.items():
        rows = np.arange(len(part))
        part.assign(id=rows, visits=rows % 4, cost=rows % 97 * 1.5).to_csv(f"{name}.csv", index=False)
    joblib.dump(RIDGE, "dose.joblib")
    arguments = "train.csv --holdout test.csv --model dose.joblib --trust-pickle --sensitive gene"
    assert run_command(capsys, "init", *arguments.split())[0] == 0
    assert load_spec("audit.yaml").data.label == "dose"
    with Path("audit.yaml").open("a") as file:
        file.write("attacks: [csmia]\n")

    for run, model in {"before": RIDGE, "after": FOREST}.items():
        joblib.dump(model, "dose.joblib")
        run_command(capsys, "run", "audit.yaml", "--out", run, "--executor", "local")
    output = run_command(capsys, "diff", "before", "after")[1]
    errors = [root_mean_squared_error(HOLDOUT.dose, model.predict(HOLDOUT)) for model in (RIDGE, FOREST)]
    assert "error {:.3g} to error {:.3g} on the holdout".format(*errors) in output
    assert "rose" in output
