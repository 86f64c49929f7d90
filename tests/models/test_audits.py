"""Whole audits: the form that a model comes in changes no guess, and bad models stop the command early."""

import joblib
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import skops.io
import yaml
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import attrisk
from tests.models.conformance import INPUTS, LABEL, SECRET, people
from tests.models.helpers import dumped, save_with_mlflow
from tests.support import fit_pipeline, run_command

FRAME = people()
MODEL = fit_pipeline(LogisticRegression(), FRAME, LABEL)
FAST = {"attacks": ["fjrmia", "csmia"], "executor": "local"}


def guesses_by_model(result):
    guesses = result.guesses
    return guesses[guesses["attack"].isin(FAST["attacks"])].pivot(
        index=["attack", "row"], columns="model", values="guess"
    )


@pytest.mark.filterwarnings("ignore:::mlflow")
def test_the_same_model_gives_the_same_guesses_in_every_form(tmp_path):
    skops.io.dump(MODEL, tmp_path / "m.skops")
    sample = FRAME[INPUTS].astype({"age": "float32", "hours": "float32", "marital": object, "job": object})
    (tmp_path / "m.onnx").write_bytes(skl2onnx.to_onnx(MODEL, sample[:1]).SerializeToString())
    models = {
        "live": MODEL,
        "function": lambda frame: MODEL.predict_proba(frame),  # noqa: PLW0108
        "pickle": dumped(MODEL, tmp_path),
        "skops": tmp_path / "m.skops",
        "onnx": tmp_path / "m.onnx",
        "mlflow": save_with_mlflow("sklearn", MODEL, tmp_path, serialization_format="cloudpickle"),
    }
    result = attrisk.audit(models, FRAME, label=LABEL, sensitive=SECRET, trust_pickle=True, **FAST)
    guesses = guesses_by_model(result)
    assert guesses.shape == (2 * len(FRAME), len(models))
    assert (guesses.nunique(axis=1) == 1).all()
    assert (guesses.loc["csmia", "onnx"] == FRAME[SECRET]).mean() > 0.7


def test_the_spelling_of_the_labels_changes_no_guess():
    found = []
    for high, low in ((1, 0), (2, 1), ("10", "2"), ("high", "low")):
        frame = FRAME.assign(**{LABEL: FRAME[LABEL].map({"high": high, "low": low})})
        model = fit_pipeline(LogisticRegression(), frame, LABEL)
        found.append(guesses_by_model(attrisk.audit(model, frame, label=LABEL, sensitive=SECRET, **FAST)))
    assert all(guesses.equals(found[0]) for guesses in found[1:])


def test_a_one_hot_group_is_hidden_whole_and_a_column_left_behind_is_named():
    frame = pd.get_dummies(FRAME, columns=[SECRET], dtype=int)
    model = fit_pipeline(LogisticRegression(), frame, LABEL)
    whole = attrisk.audit(model, frame, label=LABEL, sensitive={"column": SECRET, "one_hot": True}, **FAST)
    csmia = whole.metrics.query("attack == 'csmia' and group_by == ''")["mcc"].item()
    assert 0.4 < csmia < 0.9
    assert not whole.findings[0].giveaways
    half = attrisk.audit(model, frame, label=LABEL, sensitive="marital_Single", **FAST)
    assert any("marital_Married" in warning for warning in half.summary.warnings)


def test_a_secret_that_is_no_input_has_no_exposure():
    frame = people(200)
    model = fit_pipeline(LogisticRegression(), frame.drop(columns=SECRET), LABEL)
    result = attrisk.audit(model, frame, label=LABEL, sensitive=SECRET, executor="local")
    assert result.findings[0].exposure.high == 0
    assert {"imputation", "informed", "observed"} <= set(result.metrics["attack"])
    assert "csmia" not in set(result.metrics["attack"])


def test_a_model_without_scores_gets_the_label_only_attacks():
    frame = people(200)
    model = fit_pipeline(VotingClassifier([("only", LinearSVC())]), frame, LABEL)
    result = attrisk.audit(model, frame, label=LABEL, sensitive=SECRET, executor="local")
    assert {"fjrmia", "lomia", "posterior-labels"} <= set(result.metrics["attack"])
    assert not {"csmia", "posterior"} & set(result.metrics["attack"])
    assert "csmia" in " ".join(result.findings[0].not_tested)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": {"m": "absent.joblib"}}, "There is no file"),
        ({"trust_pickle": False}, "trust_pickle: true"),
        ({"data": {"train": "people.csv", "label": "other"}}, "classes are 'high', 'low', but"),
    ],
)
def test_a_bad_model_is_status_2_in_two_lines_before_ray_starts(
    tmp_path, capsys, monkeypatch, change, message
):
    monkeypatch.setattr("attrisk.runtime.embedded.embedded_ray", None)
    FRAME.assign(other=np.where(FRAME["age"] > 40, "x", "y")).to_csv(tmp_path / "people.csv", index=False)
    joblib.dump(MODEL, tmp_path / "m.joblib")
    spec = {
        "data": {"train": "people.csv", "label": LABEL},
        "models": {"m": "m.joblib"},
        "sensitive": [SECRET],
    }
    (tmp_path / "audit.yaml").write_text(yaml.safe_dump({**spec, "trust_pickle": True, **change}))
    status, _, errors = run_command(
        capsys, "run", tmp_path / "audit.yaml", "--out", tmp_path / "out", "--executor", "ray"
    )
    lines = [line for line in errors.splitlines() if not line.startswith("Reading")]
    assert (status, len(lines) <= 2) == (2, True)
    assert message in errors
    assert not (tmp_path / "out").exists()
