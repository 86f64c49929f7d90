"""Tokens, headers and certificate authorities."""

import json
import shutil
import ssl
import subprocess
import traceback

import pandas as pd
import pytest

from attrisk.core import http_clients as http
from attrisk.core import seeds
from attrisk.core.errors import InputError
from attrisk.models.loading import load_model
from attrisk.spec.loading import load_spec
from attrisk.spec.model import ModelSpec
from tests.models.endpoints.servers import Response, Server
from tests.support import require
from tests.workflows.scan.support import write_spec

SECRET = "tok-5f2a-never-shown"
FRAME = pd.DataFrame({"age": [40]})
ANSWER = {"predictions": [1], "outputs": [{"name": "predict", "data": [1]}]}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0.001)
    with Server(lambda body: ANSWER) as server:
        yield server


def served(server, folder, **keys):
    """The endpoint of a spec file in the folder."""
    spec = load_spec(write_spec(folder, 0, models={"api": {"url": f"{server.url}/v2/models/m", **keys}}))
    return load_model("api", spec.models["api"], trust_pickle=False).adapter


def tokens(server):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in server.requests]


def test_headers_go_with_the_metadata_and_the_queries(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", f"Basic {SECRET}\n")
    plain = {"Host": "cover.example.com", "X-Version": 2, "user-agent": "audit"}
    served(server, tmp_path, headers=plain, headers_env={"Authorization": "MODEL_KEY"}).predict(FRAME)
    for (request,) in (server.fetches, server.requests):
        sent = [request.headers.get_all(name) for name in (*plain, "Authorization")]
        assert sent == [["cover.example.com"], ["2"], ["audit"], [f"Basic {SECRET}"]]


def test_a_token_file_is_read_again_and_may_be_absent_while_it_is_replaced(server, tmp_path):
    (file := tmp_path / "token").write_text("first\n")
    endpoint = served(server, tmp_path, token_file="token")
    for change in (file.touch, lambda: file.write_text("second"), file.unlink, file.touch):
        change()
        endpoint.predict(FRAME)
    assert tokens(server) == ["first", "second", "second", "second"]


def test_a_token_that_was_rotated_in_flight_is_retried_and_a_wrong_one_is_not(server, tmp_path):
    (file := tmp_path / "token").write_text("first")

    def rotate(body):
        file.write_text("second")
        return ANSWER if tokens(server)[-1] == "second" else Response(status=401)

    server.answer = rotate
    endpoint = served(server, tmp_path, token_file="token")
    assert endpoint.predict(FRAME).labels.tolist() == [1]
    server.answer = lambda body: Response(status=401)
    with pytest.raises(InputError, match=r"401.*from token_file\."):
        endpoint.predict(FRAME)
    assert tokens(server) == ["first", "second", "second"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"token_file": SECRET}, "token_file: the file cannot be read"),
        ({"token_file": "."}, "token_file: the file cannot be read"),
        ({"token_file": "empty"}, "holds no token"),
        ({"token_file": "lines"}, "characters that no token has"),
        ({"token_file": "large"}, "too large"),
        ({"token_file": f"https://vault.test/{SECRET}"}, "machine that runs the audit"),
        ({"token_file": "empty", "token_env": "TWO_LINES"}, "Authorization is set twice"),
        (
            {"token_env": "TWO_LINES", "headers_env": {"authorization": "TWO_LINES"}},
            "Authorization is set twice",
        ),
        ({"headers": {"x-a": "1"}, "headers_env": {"X-A": "TWO_LINES"}}, "X-A is set twice"),
        ({"headers_env": {"X-Api-Key": "NO_SUCH_VARIABLE"}}, "for X-Api-Key is not set"),
        ({"headers_env": {"X-Api-Key": "TWO_LINES"}}, "characters that no header has"),
        ({"headers": {"Cookie": SECRET}}, "under headers_env"),
        ({"headers": {"X-A": f"{SECRET}\r\nX-B: 1"}}, "one line of ASCII"),
        ({"headers": {"Content-Length": 1}}, "by itself"),
        ({"ca_file": "empty"}, "starts with https://"),
        ({"url": None, "path": "m.skops", "headers": {"X-A": "1"}}, "only to an endpoint"),
    ],
)
def test_an_unusable_setting_is_refused_without_showing_it(server, tmp_path, monkeypatch, keys, words):
    monkeypatch.setenv("TWO_LINES", lines := f"{SECRET}\nX-Other: 1")
    for name, content in {"empty": "", "lines": lines, "large": SECRET * 5_000}.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=words) as caught:
        served(server, tmp_path, **keys)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert not server.fetches


def test_an_authority_is_trusted_for_its_own_endpoint_alone(tmp_path, monkeypatch):
    require(shutil.which("openssl"), "openssl is not installed")
    for name in ("ours", "other"):
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout {name}.key "
            f"-out {name}.pem -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ours.pem", tmp_path / "ours.key")
    with Server(lambda body: ANSWER, tls=tls) as server:
        served(server, tmp_path, ca_file="ours.pem").predict(FRAME)
        for file, words in {
            None: "cannot be verified.*ca_file",
            "ours.key": "ca_file names holds no certificate",
            "absent.pem": "ca_file names cannot be read",
        }.items():
            with pytest.raises(InputError, match=words):
                served(server, tmp_path, ca_file=file)

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours.pem"))
        served(server, tmp_path).predict(FRAME)
        with pytest.raises(InputError, match="cannot be verified"):
            served(server, tmp_path, ca_file="other.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
        with pytest.raises(InputError, match="SSL_CERT_FILE names cannot be read"):
            served(server, tmp_path)
    assert len(server.requests) == 2


def test_an_endpoint_without_these_keys_keeps_the_hash_that_its_folders_hold(monkeypatch):
    monkeypatch.setattr(seeds, "digest", lambda *parts: json.dumps(parts))
    endpoint = load_model("api", ModelSpec(url="http://127.0.0.1:9/invocations"), trust_pickle=False)
    assert endpoint.digest == '["http://127.0.0.1:9/invocations", null]'
