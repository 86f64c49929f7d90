"""The same trained model gives the same guesses from its file and behind the real servers."""

import contextlib
import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import attrisk
from attrisk.models.endpoints.adapter import open_endpoint
from attrisk.models.loading import load_model
from attrisk.spec.model import EndpointOptions, ModelSpec
from tests.models.conformance import (
    INPUTS,
    LABEL,
    SECRET,
    check_conformance,
    check_regressor_conformance,
    earners,
    people,
)
from tests.models.endpoints.servers import running
from tests.runtime.servers import free_ports
from tests.support import fit_pipeline, require

pytestmark = pytest.mark.filterwarnings("ignore:Hint. Inferred schema contains integer")

ATTACKS = ["fjrmia", "csmia", "lomia", "posterior"]


def with_blanks(frame):
    """As a server hands them to its model: `None` with pandas 2, which pandas 3 turns into NaN."""
    return frame.assign(job=[None if job == "farmer" else job for job in frame["job"]])


TRAIN, HOLDOUT = with_blanks(people(400)), with_blanks(people(100, seed=1))
EARNERS = with_blanks(earners(400))


@pytest.fixture(scope="module")
def models():
    return {
        "scores": fit_pipeline(LogisticRegression(), TRAIN, LABEL),
        "labels": fit_pipeline(VotingClassifier([("only", LinearSVC())]), TRAIN, LABEL),
        "numbers": fit_pipeline(Ridge(), EARNERS, LABEL),
    }


@contextlib.contextmanager
def mlserver(models, folder):
    program = shutil.which(os.environ.get("ATTRISK_MLSERVER", "mlserver"))
    require(program, "ATTRISK_MLSERVER does not name MLServer's program")
    http, grpc = free_ports(2)
    settings = {"host": "127.0.0.1", "http_port": http, "grpc_port": grpc}
    (folder / "settings.json").write_text(
        json.dumps({**settings, "parallel_workers": 0, "metrics_endpoint": None})
    )
    for name, model in models.items():
        (folder / name).mkdir()
        joblib.dump(model, folder / name / "model.joblib")
        served = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel"}
        (folder / name / "model-settings.json").write_text(json.dumps(served))
    urls = {name: f"http://127.0.0.1:{http}/v2/models/{name}" for name in models}
    with running([program, "start", folder], [f"{url}/ready" for url in urls.values()], folder):
        yield urls


@contextlib.contextmanager
def mlflow_server(models, folder):
    require(importlib.util.find_spec("mlflow"), "MLflow is not installed")
    import mlflow.sklearn

    mlflow.sklearn.save_model(
        models["scores"],
        folder / "model",
        pyfunc_predict_fn="predict_proba",
        signature=mlflow.models.infer_signature(TRAIN[INPUTS]),
        serialization_format="cloudpickle",
        pip_requirements=[],
    )
    (port,) = free_ports(1)
    programs = Path(sys.executable).parent
    command = f"models serve -m model --env-manager local --host 127.0.0.1 --port {port}".split()
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    with running([programs / "mlflow", *command], [f"http://127.0.0.1:{port}/ping"], folder, PATH=path):
        yield {"scores": f"http://127.0.0.1:{port}/invocations"}


@pytest.fixture(scope="module", params=[mlserver, mlflow_server])
def urls(request, models, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        with request.param(models, tmp_path_factory.mktemp("server")) as urls:
            yield urls


def test_conformance(urls, models):
    for name, url in urls.items():
        model = load_model(name, ModelSpec(url=url, batch_size=150), trust_pickle=False)
        if name == "numbers":
            check_regressor_conformance(model, EARNERS, models[name].predict(EARNERS), tolerance=1e-12)
            continue
        scores = models[name].predict_proba(TRAIN) if name == "scores" else None
        check_conformance(model, TRAIN, models[name].predict(TRAIN), scores, tolerance=1e-12)


def test_a_batch_of_blanks_gets_the_same_answers(urls, models):
    served = open_endpoint(urls["scores"], EndpointOptions(batch_size=10))
    served.predict(TRAIN[INPUTS][:9])
    blanks = TRAIN[TRAIN["job"].isna()][:25]
    np.testing.assert_allclose(
        served.predict(blanks[INPUTS]).probabilities, models["scores"].predict_proba(blanks)
    )


def test_the_same_guesses_as_the_model_itself(urls, models):
    urls = {name: url for name, url in urls.items() if name != "numbers"}
    result = attrisk.audit(
        {**{f"{name} served": url for name, url in urls.items()}, **{name: models[name] for name in urls}},
        TRAIN,
        holdout=HOLDOUT,
        label=LABEL,
        sensitive=SECRET,
        attacks=ATTACKS,
        unknown=[["job"]],
        executor="local",
    )
    guesses = result.guesses.astype({"model": str, "attack": str})
    guesses = guesses.set_index(["model", "unknown", "split", "attack", "row"]).sort_index()
    for name in urls:
        served, own = guesses.loc[f"{name} served"], guesses.loc[name]
        assert len(own) == 2 * 500 * (4 if name == "scores" else 2)
        assert own["guess"].nunique() == 2
        pd.testing.assert_frame_equal(served[["guess", "case"]], own[["guess", "case"]])
        np.testing.assert_allclose(served["score"], own["score"], atol=1e-5)


def test_what_the_server_says_about_a_bad_table_is_not_repeated(urls):
    table = TRAIN.assign(age="Wilhelmina")
    with pytest.raises(attrisk.AttriskError, match=r"answered [45]00") as caught:
        attrisk.audit(urls["scores"], table, label=LABEL, sensitive=SECRET, model_options={"retries": 0})
    assert "Wilhelmina" not in str(caught.value)
