"""Models from a real MLflow server on loopback, and results logged back to it."""

import functools
import json
import pickle
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import attrisk
from attrisk.core.progress import Progress
from attrisk.data.sampling import spaced_sample
from attrisk.feed.target import pack
from attrisk.models.mlflow import registry
from attrisk.pipeline import load
from attrisk.spec.loading import load_spec
from attrisk.workflows.publish import publish
from attrisk.workflows.scan import audit_process
from tests.models.endpoints.servers import Server, running
from tests.models.helpers import save_with_mlflow
from tests.runtime.servers import DROP, HANG, free_ports, gateway
from tests.support import fit_pipeline, run_command, snapshot, status_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("mlflow-server"),
    pytest.mark.filterwarnings("ignore:::mlflow", "ignore:(?s).*type hints", "ignore::FutureWarning"),
]

mlflow = registry.import_mlflow()
PASSWORD = "hunter2hunter2"
REPORTS = ["report.html", "summary.json", "summary.md"]


def people(seed, count=1_500):
    """Only a model that has memorised them tells their `secret`. No two have one `income`."""
    random = np.random.default_rng(seed)
    income, age = random.choice(np.arange(10**6, 10**7), count, replace=False), random.integers(18, 80, count)
    y = np.where(random.random(count) < 0.2 + age / 130, "high", "low")
    return pd.DataFrame({"income": income, "age": age, "secret": random.choice(["a", "b"], count), "y": y})


TRAIN = people(0)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Gives its URL, and the folder in which it keeps artifacts."""
    folder, (port,) = tmp_path_factory.mktemp("server"), free_ports(1)
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/db", f"--artifacts-destination={folder}/artifacts"]
    url, quiet = f"http://127.0.0.1:{port}", {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(command, [f"{url}/health"], folder, MLFLOW_DISABLE_TELEMETRY="true", **quiet):
        yield url, folder / "artifacts"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    estimators = {"safe": LogisticRegression(), "leaky": DecisionTreeClassifier(random_state=0)}
    return {
        name: save_with_mlflow(
            "sklearn",
            fit_pipeline(one, TRAIN, "y"),
            tmp_path_factory.mktemp(name),
            serialization_format="pickle",
        )
        for name, one in estimators.items()
    }


class Registered:
    """A registered model of one test's own."""

    def __init__(self, saved):
        self.client, self.saved, self.name = mlflow.MlflowClient(), saved, f"risk-{uuid.uuid4().hex[:6]}"
        self.client.create_registered_model(self.name)
        self.champion = f"models:/{self.name}@champion"

    def logged(self, model, path="model"):
        run = self.client.create_run("0").info
        self.client.log_artifacts(run.run_id, str(self.saved.get(model, model)), path or None)
        return run

    def promote(self, model, path="model"):
        """Register a new version, make it the champion, and give its run's id."""
        run = self.logged(model, path)
        source = f"{run.artifact_uri}/{path}".rstrip("/")
        version = self.client.create_model_version(self.name, source, run.run_id)
        self.client.set_registered_model_alias(self.name, "champion", version.version)
        return run.run_id

    def at(self, version):
        return f"models:/{self.name}/{version}"

    def tags(self, version):
        tags = self.client.get_model_version(self.name, str(version)).tags
        return {key.removeprefix("attrisk_"): value for key, value in tags.items()}

    def decisions(self, *versions):
        return [self.tags(version).get("decision") for version in versions]


@pytest.fixture
def risk(server, saved, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server[0])
    monkeypatch.setenv("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    return Registered(saved)


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    people(1).to_csv("holdout.csv", index=False)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", tempfile.tempdir)


def downloads():
    return list(Path("tmp").glob("attrisk-mlflow-*"))


def write_spec(models, stem="audit", **keys):
    spec = {
        "data": {"train": "train.csv", "holdout": "holdout.csv", "label": "y"},
        "models": models if isinstance(models, dict) else {"risk": models},
        "trust_pickle": True,
        "sensitive": "secret",
        "release": "service",
        "policy": {"max_exposure": 0.2},
    }
    Path(f"{stem}.yaml").write_text(json.dumps(spec | keys))
    return f"{stem}.yaml"


def logged(spec, out=None):
    return attrisk.run(spec, out, mlflow=True, executor="local")


def scan(capsys, *options):
    return run_command(capsys, "scan", "audit.yaml", "--history", "history", "--executor", "local", *options)


@pytest.fixture
def _scans_in_this_process(monkeypatch):
    monkeypatch.setattr(
        audit_process,
        "audit_in_subprocess",
        lambda spec, out, **_: attrisk.run(spec, out.uri, executor="local"),
    )


def test_a_scan_skips_then_alerts_when_the_alias_moves_and_the_verdict_stands_on_that_version(risk, capsys):
    risk.promote("safe")
    write_spec(risk.champion)
    with Server() as hook:
        status, out, err = scan(capsys, "--mlflow", "--webhook", hook.url)
        assert (status, out.splitlines()[0]) == (0, "audit: baseline; policy met"), err
        status, out, err = scan(capsys, "--mlflow", "--webhook", hook.url)
        assert (status, hook.requests) == (0, [])
        assert "skipped" in out
        assert risk.at(1) in out
        assert "Tagged" not in err

        run = risk.promote("leaky")
        status, out, _ = scan(capsys, "--mlflow", "--webhook", hook.url)
    (alert,) = (request.body for request in hook.requests)
    assert (status, out.splitlines()[0]) == (3, "audit: significant rise; policy breached")
    assert alert["mlflow"] == {"risk": {"address": risk.at(2), "asked": risk.champion}}
    assert all(f"{risk.at(2)}, asked for as {risk.champion}" in text for text in (out, alert["text"]))
    assert risk.decisions(1, 2) == ["met", "breached"]
    assert [risk.tags(2)[key] for key in ("exit_status", "version")] == ["3", attrisk.__version__]
    exposure = attrisk.load("history/audits/audit/run-000002").findings[0].exposure
    metrics = risk.client.get_run(run).data.metrics
    assert metrics[f"attrisk/{risk.name}/2/audit/secret/exposure_low"] == pytest.approx(exposure.low)
    assert downloads() == []


def test_an_alias_that_moves_during_a_scan_changes_nothing_in_it(risk, capsys, monkeypatch):
    def after_a_move(*arguments, audit=audit_process.audit_in_subprocess, **options):
        risk.promote("safe")
        audit(*arguments, **options)

    risk.promote("leaky")
    write_spec(risk.champion)
    monkeypatch.setattr(audit_process, "audit_in_subprocess", after_a_move)
    status, out, _ = scan(capsys, "--mlflow")
    assert (status, risk.decisions(1, 2)) == (3, ["breached", None])
    assert risk.at(1) in out


@pytest.mark.usefixtures("_scans_in_this_process")
def test_a_skip_logs_what_was_never_logged_and_never_replaces_a_later_verdict(risk, capsys):
    risk.promote("leaky")
    write_spec(risk.champion, policy={"max_exposure": 1})
    assert (scan(capsys)[0], risk.tags(1)) == (0, {})
    assert "skipped" in scan(capsys, "--mlflow")[1]
    assert risk.decisions(1) == ["met"]

    logged(write_spec(risk.champion, "strict", name="audit"))
    assert "skipped" in scan(capsys, "--mlflow")[1]
    assert risk.decisions(1) == ["breached"]

    risk.promote("leaky")  # the same bytes
    assert "no significant rise" in scan(capsys)[1]
    shutil.rmtree("history/audits/audit/run-000002")
    assert (scan(capsys, "--mlflow")[0], risk.decisions(1, 2)) == (0, ["breached", "met"])


def test_the_reports_name_the_version_and_only_they_are_uploaded(risk, server, capsys):
    run, command = risk.promote("leaky"), ["run", "audit.yaml", "--out", "run", "--executor", "local"]
    write_spec(risk.champion, private=["secret"], membership={"references": 4})
    status, out, _ = run_command(capsys, *command, "--mlflow")
    assert status == 3
    for text in (out, *(Path("run", name).read_text().replace("\u2060", "") for name in REPORTS)):
        assert risk.at(1) in text
        assert risk.champion in text

    stored = server[1] / "0" / run / "artifacts"
    new = {
        path: own[0].decode()
        for path, own in snapshot(stored).items()
        if stored / "model" not in path.parents
    }
    assert sorted(new) == [
        stored / f"attrisk/{risk.name}/1/audit" / name for name in ["proxies.json", *REPORTS]
    ]
    assert all(text == Path("run", path.name).read_text() for path, text in new.items())
    data = risk.client.get_run(run).data
    assert f"attrisk/{risk.name}/1/audit/members/membership" in data.metrics
    words = set(re.findall(r"(?<![\w.])\d+", " ".join([*new.values(), str(data), str(risk.tags(1))])))
    assert words.isdisjoint(map(str, TRAIN.income))

    risk.promote("safe")
    status, _, err = run_command(capsys, *command, "--mlflow")
    assert (status, risk.tags(2)) == (2, {})
    assert "holds logs of another model" in err


def test_each_version_gets_its_own_decision_and_no_audit_clears_anothers_breach(risk):
    risk.promote("safe")
    risk.promote("leaky")
    models = {"old": risk.at(1), "new": risk.at("latest")}
    assert logged(write_spec(models, name="a/../b <é>")).exit_status == 3
    assert [(risk.tags(one)["decision"], risk.tags(one)["exit_status"]) for one in (1, 2)] == [
        ("met", "0"),
        ("breached", "3"),
    ]
    assert "The policy does not test" in risk.tags(1)["summary"]

    assert logged(write_spec(risk.at(2), "lenient", policy={"max_exposure": 1})).exit_status == 0
    assert (risk.decisions(2), risk.tags(2)["audit"]) == (["breached"], "a/../b <é>")
    assert logged(write_spec(risk.at(1), name="a/../b <é>", policy=None)).exit_status == 0
    assert (risk.decisions(1), risk.tags(1)["exit_status"]) == (["undecided"], "4")


def test_a_version_is_tagged_whatever_became_of_its_run_and_its_folder_stays_as_it_is(risk, server):
    if hasattr(risk.client, "create_logged_model"):
        model = risk.client.create_logged_model("0").model_id
        risk.client.log_model_artifacts(model, str(risk.saved["safe"]))
        risk.client.create_model_version(risk.name, f"models:/{model}", model_id=model)
    else:
        risk.client.create_model_version(risk.name, f"{risk.logged('safe').artifact_uri}/model")
    assert not risk.client.get_model_version(risk.name, "1").run_id
    runs = [risk.promote("safe"), risk.promote("safe", path="")]
    risk.client.delete_run(runs[0])
    before = [snapshot(server[1] / "0" / run) for run in runs]
    assert logged(write_spec({str(one): risk.at(one) for one in (1, 2, 3)})).exit_status == 0
    assert risk.decisions(1, 2, 3) == ["met"] * 3
    assert [snapshot(server[1] / "0" / run) for run in runs] == before


def test_a_runs_model_is_read_anew_by_each_audit_and_its_run_is_tagged(risk):
    run = risk.logged("safe").run_id
    spec = write_spec(f"runs:/{run}/model")
    risk.client.log_artifact(run, str(risk.saved["leaky"] / "model.pkl"))
    assert attrisk.run(write_spec(f"runs:/{run}/model.pkl", "file"), executor="local").exit_status == 3
    assert logged(spec).exit_status == 0
    risk.client.log_artifacts(run, str(risk.saved["leaky"]), "model")
    result = logged(spec)
    assert (result.exit_status, risk.client.get_run(run).data.tags["attrisk/model/decision"]) == (
        3,
        "breached",
    )

    risk.client.delete_run(run)
    with pytest.raises(attrisk.InputError, match="is deleted") as raised:
        publish(result, Progress(quiet=True))
    assert raised.value.result is result


def test_a_model_is_found_where_mlflow_itself_logs_it(risk):
    run = risk.client.create_run("0").info.run_id
    with mlflow.start_run(run):
        model = mlflow.sklearn.load_model(str(risk.saved["leaky"]))
        info = mlflow.sklearn.log_model(model, "model", pip_requirements=[], serialization_format="pickle")
    mlflow.register_model(info.model_uri, risk.name)
    risk.client.transition_model_version_stage(risk.name, "1", "Staging")
    models = {"own": info.model_uri, "run": f"runs:/{run}/model", "staged": risk.at("staging")}
    summary = logged(write_spec(models)).summary
    assert summary.provenance.mlflow["staged"].address == risk.at(1)
    assert len({summary.provenance.hashes[f"model {name}"] for name in models}) == 1
    assert risk.decisions(1) == ["breached"]
    if info.model_uri.startswith("models:/m-"):
        assert risk.client.get_logged_model(info.model_id).tags["attrisk_decision"] == "breached"


@pytest.mark.usefixtures("_scans_in_this_process")
def test_a_failure_to_log_is_no_success_and_the_next_scan_makes_up_for_it(risk, server, capsys, monkeypatch):
    run, command = risk.promote("safe"), ["run", "audit.yaml", "--executor", "local", "--mlflow", "--out"]
    write_spec(risk.champion)
    with gateway(server[0], lambda request, _: "log-batch" in request.path and 403) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        status, out, err = run_command(capsys, *command, "run")
        assert (status, attrisk.load("run").exit_status) == (2, 0)
        assert "may ship" in out
        assert "was not logged" in err
        assert scan(capsys, "--mlflow")[0] == 1
        risk.promote("leaky")
        assert (status_of(*command, "other"), risk.decisions(2)) == (3, ["breached"])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server[0])
    risk.client.set_registered_model_alias(risk.name, "champion", "1")
    status, out, _ = scan(capsys, "--mlflow")
    assert (status, "skipped" in out) == (0, True)
    assert len(risk.client.list_artifacts(run, f"attrisk/{risk.name}/1/audit")) == len(REPORTS)


def test_init_and_plan_take_an_alias(risk, capsys):
    risk.promote("safe")
    options = ["--model", risk.champion, "--trust-pickle", "--sensitive", "secret", "--out", "specs/a.yaml"]
    assert status_of("init", "train.csv", *options) == 0
    assert load_spec("specs/a.yaml").models[risk.name].path == risk.champion
    assert status_of("plan", "specs/a.yaml") == 0


def test_harden_keeps_to_one_version_and_its_folder_needs_no_server(risk, monkeypatch):
    def then_a_move(*arguments, original=load._load_models):
        models = original(*arguments)
        assert [stat.S_IMODE(folder.stat().st_mode) for folder in downloads()] == [0o700]
        risk.promote("leaky")
        return models

    risk.promote("safe")
    settings = {"label": "y", "sensitive": "secret", "holdout": "holdout.csv", "trust_pickle": True}
    harden = functools.partial(attrisk.harden, risk.champion, "train.csv", executor="local", **settings)
    with monkeypatch.context() as patch:
        patch.setattr(load, "_load_models", then_a_move)
        same = harden(policy={"max_exposure": 0.2}, release="service", out="same")
    assert (same.summary.outcome, same.audit.summary.provenance.mlflow["model"].address) == (
        "unchanged",
        risk.at(1),
    )
    assert Path("same/model/model.pkl").read_bytes() == (risk.saved["safe"] / "model.pkl").read_bytes()

    new = harden(policy={"max_exposure": 0.2}, release="service", out="new", budget=2)
    assert (new.summary.outcome, new.audit.summary.provenance.mlflow) == ("hardened", {})
    assert yaml.safe_load(Path("new/audit.yaml").read_text())["models"]["model"]["path"] == "model"
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert (attrisk.run("new/audit.yaml", executor="local").exit_status, downloads()) == (0, [])


CODE = {
    "pyfunc": """
import mlflow.pyfunc
class Model(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input):
        return (model_input.age > AGE).map({True: "high", False: "low"})
""",
    "sklearn": """
from sklearn.linear_model import LogisticRegression
class Model(LogisticRegression):
    age = AGE
""",
}


@pytest.mark.parametrize("flavour", CODE)
def test_a_models_code_reaches_a_worker_that_cannot_see_the_download(risk, flavour, tmp_path, monkeypatch):
    def promote(age):
        (folder := tmp_path / str(age)).mkdir()
        (code := folder / f"{name}.py").write_text(CODE[flavour].replace("AGE", str(age)))
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            model, options = __import__(name).Model(), {"code_paths": [str(code)]}
            if flavour == "sklearn":
                model = fit_pipeline(model, TRAIN, "y")
                options["serialization_format"] = "pickle"
            risk.promote(save_with_mlflow(flavour, model, folder, **options))
        del sys.modules[name]

    name = f"steps_for_{flavour}"
    promote(40)
    promote(50)
    with registry.pinned_models(load_spec(write_spec(risk.at(1)))) as spec:
        audit = load.load_audit(spec, load.InMemory(), Progress(quiet=True))
        records = spaced_sample(audit.table, "train", audit.target.inputs, 1_000)
        sent, labels = pickle.dumps((pack(audit.target), records)), audit.target.query(records).labels
    assert downloads() == []
    worker = (
        "import pickle, sys; t, x = pickle.load(sys.stdin.buffer); print(t.open().query(x).labels.tolist())"
    )
    done = subprocess.run([sys.executable, "-c", worker], input=sent, capture_output=True, check=False)
    assert done.stdout.decode().strip() == str(labels.tolist()), done.stderr.decode()
    with pytest.raises(attrisk.InputError, match=f"code/{name}.py differs"):
        attrisk.run(write_spec(risk.at(2)))


def refusal(capsys, address, *options, **keys):
    capsys.readouterr()
    started = time.monotonic()
    status, out, err = run_command(capsys, "run", write_spec(address, **keys), "--out", "run", *options)
    assert time.monotonic() - started < 20
    assert (out, Path("run").exists(), downloads()) == ("", False, [])
    assert PASSWORD not in err
    assert len(err) < 300
    return status, err


def test_what_mlflow_does_not_have_is_bad_input(risk, capsys):
    run, name = risk.promote("safe"), risk.name
    models = [
        "nobody/1",
        "nobody@champion",
        f"{name}@other",
        f"{name}/9",
        f"{name}/Production",
        f"{name}/odd",
    ]
    for address in [*(f"models:/{one}" for one in models), f"runs:/{'0' * 32}/model", f"runs:/{run}/typo"]:
        status, err = refusal(capsys, address)
        assert (status, f"MLflow has no {address}." in err) == (2, True), err
    status, err = refusal(capsys, risk.champion, trust_pickle=False)
    assert (status, f"{risk.at(1)}/model.pkl" in err) == (2, True), err


@pytest.mark.parametrize("stage", ["/mlflow/", "model.pkl"])
@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (401, 2, "MLFLOW_TRACKING_TOKEN"),
        (503, 1, "status 503"),
        (DROP, 1, "connection lost"),
        (HANG, 1, "timed out"),
    ],
)
def test_a_refusal_is_bad_input_and_a_busy_server_is_not(
    risk, server, capsys, monkeypatch, stage, fault, status, words
):
    risk.promote("safe")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    if fault == HANG:
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with gateway(server[0], lambda request, _: stage in request.path and fault) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url.replace("//", f"//me:{PASSWORD}@"))
        found, err = refusal(capsys, risk.champion)
    assert (found, words in err) == (status, True), err


def test_a_part_of_a_runs_model_is_not_audited(risk, server, capsys, monkeypatch):
    run = risk.client.create_run("0").info.run_id
    with mlflow.start_run(run):
        model = mlflow.sklearn.load_model(str(risk.saved["safe"]))
        mlflow.sklearn.log_model(model, "model", pip_requirements=[], serialization_format="pickle")
    risk.client.log_artifact(run, "train.csv", "model/extra")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with gateway(server[0], lambda request, _: request.path.endswith("train.csv") and 503) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        status, err = refusal(capsys, f"runs:/{run}/model")
    assert (status, "out of reach" in err) == (1, True), err


def test_without_a_server_nothing_is_created(capsys, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    status, err = refusal(capsys, "models:/risk/1")
    assert (status, "Set MLFLOW_TRACKING_URI" in err) == (2, True)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"http://me:{PASSWORD}@127.0.0.1:{free_ports(1)[0]}")
    status, err = refusal(capsys, "models:/risk@champion")
    assert (status, "does not answer" in err) == (2, True), err
    assert sorted(path.name for path in Path().iterdir()) == ["audit.yaml", "holdout.csv", "tmp", "train.csv"]
    assert scan(capsys)[0] == 2
    assert not any(PASSWORD.encode() in content for content, _ in snapshot("history").values())


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("models:/x", "models:/NAME@ALIAS"),
        ("runs:/abc", "runs:/ID/PATH"),
        ("models:/x/1/part", "models:/NAME@ALIAS"),
        (f"models://me:{PASSWORD}@databricks/x/1", "models:/NAME@ALIAS"),
        ("models:/x/1", 'pip install "attrisk[mlflow]"'),
    ],
)
def test_a_malformed_address_or_a_missing_extra_is_bad_input(address, words, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    status, err = refusal(capsys, address)
    assert (status, words in err) == (2, True), err


def test_logging_with_no_model_in_mlflow_is_refused_before_any_work(capsys):
    status, err = refusal(capsys, "model.skops", "--mlflow")
    assert (status, "needs a model whose path is a models:/" in err) == (2, True)
    assert (scan(capsys, "--mlflow", "--cron", "@daily")[0], Path("history").exists()) == (2, False)
