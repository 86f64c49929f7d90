"""Whole audits of a served model."""

import itertools
import json

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import attrisk
from attrisk.core.errors import InputError, RunError
from tests.models.conformance import LABEL, SECRET, people
from tests.models.endpoints.servers import Response, Server, frame_of, serving
from tests.support import fit_pipeline, run_command

TRAIN = people(600)
TOKEN = "tok-5f2a-never-shown"


@pytest.fixture(scope="module")
def model():
    return fit_pipeline(LogisticRegression(), TRAIN, LABEL)


@pytest.fixture
def server(model):
    with Server(serving(model.predict_proba)) as server:
        yield server


def audit(server, out=None, attacks=("csmia",), **options):
    url = f"{server.url}/invocations"
    settings = {"attacks": attacks, "shard_rows": 100, "executor": "local"}
    return attrisk.audit(
        url, TRAIN, label=LABEL, sensitive=SECRET, out=out, model_options=options, **settings
    )


def queries_sent(server):
    return sum(len(frame_of(request.body)) for request in server.requests)


def test_an_endpoint_that_goes_down_stops_the_run_and_it_resumes(server, tmp_path):
    whole = audit(server)
    requests, queries = len(server.requests), queries_sent(server)
    healthy, count = server.answer, itertools.count()
    server.answer = lambda body: healthy(body) if next(count) < requests - 2 else Response(status=503)
    with pytest.raises(RunError, match=r"503.*resumes"):
        audit(server, tmp_path, retries=0)

    server.answer = healthy
    server.requests.clear()
    resumed = audit(server, tmp_path, timeout=30)
    pd.testing.assert_frame_equal(resumed.guesses, whole.guesses)
    assert queries_sent(server) == queries - 4 * 100 * 2  # four shards were logged before it went down


def test_max_queries_is_one_cap_across_resumes(server, tmp_path):
    audit(server, max_queries=10**6)
    requests, cap = len(server.requests), queries_sent(server) + 250
    server.requests.clear()
    healthy, count = server.answer, itertools.count()
    server.answer = lambda body: healthy(body) if next(count) < requests - 2 else Response(status=503)
    with pytest.raises(RunError, match="503"):
        audit(server, tmp_path, max_queries=cap, retries=0)
    assert json.loads((tmp_path / "sent.json").read_text()) == {"model": queries_sent(server)}

    server.answer = healthy
    with pytest.raises(InputError, match="max_queries"):
        audit(server, tmp_path, max_queries=cap)
    assert queries_sent(server) <= cap
    audit(server, tmp_path, max_queries=2 * cap)
    assert audit(server, tmp_path, max_queries=cap).summary.physical_queries == 0


def test_another_model_behind_the_same_url_does_not_join_old_logs(server, tmp_path):
    audit(server, tmp_path)
    server.answer = serving(fit_pipeline(LogisticRegression(C=0.5), TRAIN, LABEL).predict_proba)
    with pytest.raises(InputError, match="another model"):
        audit(server, tmp_path)


def test_other_credentials_resume_a_run_and_another_plain_header_does_not(server, tmp_path, monkeypatch):
    out, routing = tmp_path / "run", {"X-Deployment": "blue"}
    monkeypatch.setenv("MODEL_TOKEN", "first")
    audit(server, out, token_env="MODEL_TOKEN", headers=routing)
    whole = queries_sent(server)
    server.requests.clear()
    (token := tmp_path / "token").write_text("second")
    audit(server, out, token_file=str(token), headers_env={"X-Api-Key": "MODEL_TOKEN"}, headers=routing)
    assert queries_sent(server) == whole - 2 * len(TRAIN)
    with pytest.raises(InputError, match="another model"):
        audit(server, out, headers={"X-Deployment": "green"})


def test_a_plan_above_the_cap_is_refused_before_the_fan_out(server):
    with pytest.raises(InputError, match="max_queries"):
        audit(server, max_queries=1000)
    assert queries_sent(server) < 600


def test_labels_alone_are_audited_and_the_skipped_attacks_named(server, model):
    server.answer = serving(model.predict)
    (finding,) = audit(server, attacks=["csmia", "fjrmia"]).findings
    assert "csmia" in finding.scenarios[0].skipped
    assert finding.exposure.attack == "fjrmia"
    assert finding.exposure.low > 0.2


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ("{{url: 'http://{host}/invocations', token_env: MODEL_TOKEN}}", 0),
        ("{{url: 'http://{host}/invocations', token_env: {token}}}", 2),
        ("{{url: 'http://{host}/invocations', token: {token}}}", 2),
        ("{{url: 'http://{host}/invocations', token_file: token, headers_env: {{X-Key: MODEL_TOKEN}}}}", 0),
        ("{{url: 'http://{host}/invocations', token_file: {token}}}", 2),
        ("{{url: 'http://{host}/invocations', headers: {{X-Api-Key: {token}}}}}", 2),
        ("{{url: 'http://{host}/invocations', headers: {{X-Caller: Bearer {token}}}}}", 2),
        ("{{url: 'http://{host}/invocations', headers: {{'X-Api-Key: {token}'}}}}", 2),
        ("{{url: 'http://{host}/invocations', headers_env: {{X-Api-Key: {token}}}}}", 2),
        ("'http://me:{token}@{host}/invocations'", 2),
        ("{{path: 'http://me:{token}@{host}/invocations'}}", 2),
    ],
)
def test_the_token_reaches_no_file_and_no_message(server, tmp_path, monkeypatch, capsys, entry, status):
    monkeypatch.setenv("MODEL_TOKEN", TOKEN)
    (tmp_path / "token").write_text(TOKEN)
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "audit.yaml").write_text(
        f"data: {{train: train.csv, label: {LABEL}}}\nsensitive: {SECRET}\nattacks: csmia\n"
        f"models:\n  api: {entry.format(host=server.url.removeprefix('http://'), token=TOKEN)}\n"
    )
    ended, *output = run_command(
        capsys, "run", tmp_path / "audit.yaml", "--out", tmp_path / "run", "--executor", "local"
    )
    assert ended == status
    assert TOKEN not in "".join(output)
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert bool(files) == bool(server.requests) == (status == 0)
    assert not [file for file in files if TOKEN.encode() in file.read_bytes()]
