"""`attrisk init`, used as a newcomer would."""

import json
import re
import sys
import types
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from attrisk.spec import loading as yaml_text
from attrisk.spec.loading import load_spec
from attrisk.workflows.demo.inputs import write_inputs
from attrisk.workflows.init.spec_text import _list
from tests.models.conformance import INPUTS, LABEL, SECRET, TEXTS, people
from tests.models.helpers import as_categories
from tests.support import data_path, fit_pipeline, run_command

FRAME = people()
TREE = fit_pipeline("tree", FRAME, LABEL)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("people.csv", index=False)


def test_init_then_run_on_lightgbm_with_categories_and_an_excel_sheet(tmp_path, capsys):
    inputs = as_categories(FRAME).rename(columns={"hours": "hours a week"})
    model = lightgbm.train(
        {"objective": "binary", "verbose": -1, "num_threads": 1},
        lightgbm.Dataset(inputs, FRAME[LABEL] == "high"),
        30,
    )
    model.save_model("pay.txt")
    random = np.random.default_rng(1)
    sheet = FRAME.rename(columns={"hours": "hours a week"})[[LABEL, "job", "hours a week", SECRET, "age"]]
    sheet = sheet.assign(id=range(len(sheet)), Sex=random.choice(["F", "M"], len(sheet)))
    sheet.to_excel("people.xlsx", index=False)

    status, output, _ = run_command(capsys, "init", "people.xlsx", "--model", "pay.txt")
    assert (status, output.splitlines()[0]) == (0, "Wrote audit.yaml. Label: income. Sensitive: marital.")
    spec = load_spec("audit.yaml")
    assert (spec.models["pay"].classes, spec.subgroups) == (("low", "high"), ("Sex", "age"))
    assert len((tmp_path / "audit.yaml").read_text().splitlines()) < 20

    status, output, _ = run_command(
        capsys, "run", "audit.yaml", "--out", "audit", "--executor", "local", "--json"
    )
    (finding,) = json.loads(output)["findings"]
    accuracy = np.mean((model.predict(inputs) > 0.5) == (FRAME[LABEL] == "high"))
    assert (status, finding["verdict"]) == (3, "memorised")
    assert finding["target_accuracy"]["train"] == pytest.approx(accuracy, abs=1e-4)


def test_a_pickle_is_opened_only_when_trusted(capsys):
    joblib.dump(TREE, "tree.joblib")
    status, _, errors = run_command(capsys, "init", "people.csv", "--model", "tree.joblib")
    assert (status, load_spec("audit.yaml").trust_pickle) == (0, False)
    assert "was not opened" in errors
    assert "--trust-pickle --force" in errors
    run_command(capsys, "init", "people.csv", "--model", "tree.joblib", "--trust-pickle", "--force")
    assert load_spec("audit.yaml").trust_pickle
    assert run_command(capsys, "plan", "audit.yaml")[0] == 0


def test_nothing_is_overwritten_unasked(tmp_path, capsys):
    (tmp_path / "audit.yaml").write_text("mine")
    status, _, errors = run_command(capsys, "init", "people.csv", "--model", "http://127.0.0.1:9/invocations")
    assert (status, (tmp_path / "audit.yaml").read_text()) == (2, "mine")
    assert "--force" in errors
    assert (
        run_command(capsys, "init", "people.csv", "--model", "m:f", "--out", "people.csv", "--force")[0] == 2
    )
    assert len(pd.read_csv("people.csv")) == len(FRAME)


def test_a_spec_in_another_folder_finds_its_files_and_function(tmp_path, capsys):
    joblib.dump(TREE, "tree.joblib")
    people(100, 1).to_csv("test: #2.csv", index=False)
    (tmp_path / "my_model.py").write_text(
        f"import joblib\npredict = joblib.load({str(tmp_path / 'tree.joblib')!r}).predict_proba\n"
    )
    options = ["--model", "my_model:predict", "--holdout", "test: #2.csv", "--out", "specs/a.yaml"]
    assert run_command(capsys, "init", "people.csv", *options)[0] == 0
    assert run_command(capsys, "plan", "specs/a.yaml")[0] == 0
    assert load_spec("specs/a.yaml").data.holdout.endswith("specs/../test: #2.csv")


def test_guessed_category_codes_must_be_confirmed(tmp_path, capsys):
    coded = FRAME[INPUTS].assign(**{name: FRAME[name].astype("category").cat.codes for name in TEXTS})
    skops.io.dump(DecisionTreeClassifier(max_depth=5).fit(coded, FRAME[LABEL]), "tree.skops")
    assert "uncomment" in run_command(capsys, "init", "people.csv", "--model", "tree.skops")[2]
    assert run_command(capsys, "plan", "audit.yaml")[0] == 2
    spec = tmp_path / "audit.yaml"
    spec.write_text(re.sub(r"(?m)^    # ", "    ", spec.read_text()))
    assert load_spec(spec).models["tree"].categories[SECRET] == ("Married", "Single")
    assert run_command(capsys, "plan", "audit.yaml")[0] == 0


def test_one_hot_and_continuous_columns_are_proposed_in_a_form_that_runs(capsys):
    frame = pd.get_dummies(FRAME, columns=[SECRET], dtype=int).rename(columns={"hours": "salary: net"})
    frame.to_csv("people.csv", index=False)
    skops.io.dump(fit_pipeline("tree", frame, LABEL), "tree.skops")
    run_command(capsys, "init", "people.csv", "--model", "tree.skops")
    marital, salary = load_spec("audit.yaml").sensitive
    assert (marital.one_hot, salary.column, salary.bins) == (
        ("marital_Married", "marital_Single"),
        "salary: net",
        4,
    )
    assert run_command(capsys, "plan", "audit.yaml")[0] == 0


def test_init_says_what_would_stop_the_audit(capsys):
    skops.io.dump(TREE, "tree.skops")
    FRAME.replace({SECRET: {"Married": "M"}}).to_csv("people.csv", index=False)
    status, _, errors = run_command(capsys, "init", "people.csv", "--model", "tree.skops")
    assert status == 0
    assert "The audit will stop until this is settled" in errors


TRICKY = ["No", "null", "~", "1", "1e3", ".5", "a: b", "#c", "<<", "*x", "a\nb", "", " a", "\x85", "\u2028"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text(), max_size=3))
def test_any_name_reads_back_as_the_same_text(names):
    written = _list([*TRICKY, *names])
    assert len(written.splitlines()) == 1
    assert yaml_text.parse_yaml(written.encode(), "audit.yaml") == [*TRICKY, *names]


def test_the_column_that_holds_the_models_classes_is_the_label(capsys, tmp_path):
    write_inputs(tmp_path, 2_000)
    assert (
        "Label: decision."
        in run_command(capsys, "init", "train.csv", "--model", "logistic.skops", "--force")[1]
    )
    assert load_spec("audit.yaml").models["logistic"].classes is None


def test_a_label_that_is_a_close_guess_is_asked_about(capsys):
    skops.io.dump(
        fit_pipeline("tree", FRAME.assign(**{LABEL: FRAME[LABEL] == "high"}).astype({LABEL: int}), LABEL),
        "tree.skops",
    )
    FRAME.assign(band=TREE.predict(FRAME[INPUTS])).to_csv("people.csv", index=False)
    status, _, errors = run_command(capsys, "init", "people.csv", "--model", "tree.skops")
    assert (status, "'band' or 'income'. Name it with --label" in errors) == (2, True)
    assert run_command(capsys, "init", "people.csv", "--model", "tree.skops", "--label", LABEL)[0] == 0


def test_a_split_column_and_an_identifier_that_repeats_are_proposed(capsys):
    skops.io.dump(TREE, "tree.skops")
    frame = pd.concat([FRAME.assign(part="TRAIN"), people(200, 1).assign(part="test")], ignore_index=True)
    frame.assign(row_id=frame.index, shop_id=frame.index % 7, member_id=frame.index // 2).to_csv(
        "people.csv", index=False
    )
    run_command(capsys, "init", "people.csv", "--model", "tree.skops", "--sensitive", "Job,age")
    spec = load_spec("audit.yaml")
    assert (spec.data.split.model_dump(), spec.data.person) == (
        {"column": "part", "train": "TRAIN", "holdout": "test"},
        "member_id",
    )
    assert [(entry.column, entry.bins) for entry in spec.sensitive] == [("job", None), ("age", 4)]
    assert "600 train and 200 holdout" in run_command(capsys, "plan", "audit.yaml")[1]


@pytest.mark.parametrize("module", ["__main__", "own_steps"])
def test_a_pickles_own_code_is_found_or_asked_for(module, capsys, tmp_path, monkeypatch):
    (tmp_path / "own_steps.py").write_text("def unchanged(inputs):\n    return inputs\n")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, home := types.ModuleType(module))
        exec((tmp_path / "own_steps.py").read_text(), vars(home))
        joblib.dump(
            make_pipeline(FunctionTransformer(home.unchanged), TREE).fit(FRAME[INPUTS], FRAME[LABEL]),
            "m.joblib",
        )
    monkeypatch.delitem(sys.modules, "own_steps", raising=False)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if "own_code" not in folder])
    command = ["init", "people.csv", "--model", "m.joblib", "--trust-pickle", "--out", "specs/a.yaml"]
    if module == "__main__":
        assert "--imports" in run_command(capsys, *command)[2]
        command += ["--imports", "own_steps"]
    assert run_command(capsys, *command)[0] == 0
    assert load_spec("specs/a.yaml").imports == ("../own_steps.py",)
    assert run_command(capsys, "plan", "specs/a.yaml")[0] == 0


def test_each_private_topic_of_nhanes_is_proposed_before_a_second_of_any(capsys):
    table = data_path("people/nhanes_2009_2012.csv")
    output = run_command(
        capsys, "init", table, "--model", "http://127.0.0.1:9/invocations", "--label", "Diabetes"
    )[1]
    assert {"Depressed", "HardDrugs", "SexOrientation"} <= {
        entry.column for entry in load_spec("audit.yaml").sensitive
    }, output


def test_the_policy_has_the_limits_that_a_holdout_or_a_refit_can_decide(capsys):
    joblib.dump(TREE, "tree.joblib")
    people(seed=1).to_csv("holdout.csv", index=False)
    command = ("init", "people.csv", "--model", "tree.joblib", "--force")
    holdout, opened = ("--holdout", "holdout.csv"), ("--trust-pickle",)
    both = (0.1, 0.05)
    for more, limits in (
        ((), (None, None)),
        (holdout, (0.1, None)),
        (opened, both),
        (holdout + opened, both),
    ):
        status, out, errors = run_command(capsys, *command, *more)
        policy = load_spec("audit.yaml").policy
        assert (status, policy.max_memorisation, policy.max_membership) == (0, *limits)
        assert ("no --holdout" in out + errors) == (not more)
        assert "# max_exposure: 0.30" in Path("audit.yaml").read_text()


def test_init_says_when_the_holdout_shares_people(capsys):
    skops.io.dump(TREE, "tree.skops")
    FRAME.assign(member_id=FRAME.index // 2).to_csv("people.csv", index=False)
    people(200, 1).assign(member_id=range(200)).to_csv("holdout.csv", index=False)
    status, out, errors = run_command(
        capsys, "init", "people.csv", "--model", "tree.skops", "--holdout", "holdout.csv"
    )
    assert (status, "holdout's people are in the training split" in " ".join((out + errors).split())) == (
        0,
        True,
    )
