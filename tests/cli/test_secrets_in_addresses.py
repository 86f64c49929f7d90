"""An address's query and fragment may hold a token, so neither reaches a message or a file."""

import pytest

from tests.models.endpoints.servers import Server, frame_of
from tests.pipeline.people import tree, write_spec
from tests.support import run_command

SECRET = "s3cr3t"


@pytest.mark.parametrize(
    "address",
    [f"127.0.0.1:9/invocations{end}" for end in (f"?token={SECRET}", f"#token={SECRET}", f"?{SECRET}")]
    + [f"{user}{SECRET}@127.0.0.1:9/invocations" for user in ("me:", "")],
)
def test_a_url_without_its_scheme(capsys, tmp_path, address):
    spec = write_spec(tmp_path, models={"m": address})
    init = ["init", tmp_path / "train.csv", "--model", address, "--out", tmp_path / "new.yaml"]
    for command in (["plan", spec], init):
        code, out, err = run_command(capsys, *command)
        assert code == 2
        assert "http://" in err
        assert SECRET not in out + err


@pytest.mark.parametrize(
    "address",
    ["files/train.csv?signature={}", "files/train.csv?{}", "files/train.csv#{}", "me:{}@files/train.csv"],
)
def test_an_address_given_as_a_table(capsys, tmp_path, address):
    spec = write_spec(tmp_path, data={"train": address.format(SECRET), "label": "y"})
    code, _, err = run_command(capsys, "plan", spec)
    assert code == 2
    assert "train.csv" in err
    assert SECRET not in err


@pytest.mark.parametrize("end", [f"#token={SECRET}", f"?k={SECRET}", f";k={SECRET}"])
def test_an_audit_of_an_endpoint(capsys, tmp_path, end):
    with Server() as server:
        server.answer = lambda body: {"predictions": tree().predict_proba(frame_of(body)).tolist()}
        spec = write_spec(
            tmp_path,
            models={"m": {"url": f"{server.url}/invocations{end}", "retries": 0, "protocol": "mlflow"}},
        )
        code, out, err = run_command(capsys, "run", spec, "--out", tmp_path / "run")
        assert (SECRET in server.requests[-1].path) != end.startswith("#")
    unreachable = run_command(capsys, "plan", spec)
    assert (code, unreachable[0]) == (0, 1)
    assert SECRET not in out + err + unreachable[2]
    assert not [file for file in (tmp_path / "run").rglob("*.*") if SECRET.encode() in file.read_bytes()]
