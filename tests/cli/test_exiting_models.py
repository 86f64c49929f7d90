"""A model that calls `sys.exit()` has failed. It never ends a command with status 0."""

import pickle
import sys

import pytest

import attrisk
from tests.pipeline.people import people, write_spec
from tests.support import attrisk_command, run_command

MODEL = """
import os, sys

def predict(frame):
    if os.path.exists({signal!r}):
        sys.exit({argument})
    return ((frame.x == "p") ^ (frame.secret == "yes")).map({{True: "good", False: "bad"}})
"""


def exiting_spec(folder, signal, argument):
    (folder / "exiting.py").write_text(MODEL.format(signal=str(folder / signal), argument=argument))
    return write_spec(folder, models={"m": "exiting:predict"}, policy={"max_exposure": 0.1})


@pytest.mark.parametrize("argument", ["", "0", "f'age {frame.age[0]}, says {frame.secret[0]}'"])
@pytest.mark.parametrize(
    ("command", "signal", "status"), [("plan", ".", 2), ("run", ".", 2), ("run", "run", 1)]
)
def test_on_a_query(capsys, tmp_path, command, signal, status, argument):
    """The model exits if `signal` exists: at once, or after the checks, when the run folder is made."""
    options = ["--out", tmp_path / "run"] if command == "run" else []
    code, out, err = run_command(capsys, command, exiting_spec(tmp_path, signal, argument), *options)
    assert (code, out) == (status, "")
    assert "Model 'm': It failed on a query (SystemExit" in err
    assert not any(f"says {value}" in err for value in ("yes", "no"))
    assert not (tmp_path / "run/summary.json").exists()


def test_in_a_program():
    with pytest.raises(attrisk.InputError, match="SystemExit"):
        attrisk.audit(lambda _: sys.exit(), people(), label="y", sensitive="secret")


class ExitsWhenLoaded:
    def __reduce__(self):
        return sys.exit, (0,)


def test_while_it_is_loaded(capsys, tmp_path):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(ExitsWhenLoaded()))
    code, _, err = run_command(capsys, "plan", write_spec(tmp_path, models={"m": "m.pkl"}))
    assert code == 2
    assert "SystemExit" in err


def test_anywhere_else_in_a_command(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("attrisk.pipeline.run.summarise", lambda *_: sys.exit(0))
    code, _, err = run_command(capsys, "run", write_spec(tmp_path), "--out", tmp_path / "run")
    assert code == 1
    assert "tried to end the process" in err


def test_ending_the_process_at_once(tmp_path):
    spec = exiting_spec(tmp_path, "run", "0")
    model = tmp_path / "exiting.py"
    model.write_text(model.read_text().replace("sys.exit", "os._exit"))
    done = attrisk_command("run", spec, "--out", tmp_path / "run", "--executor", "local")
    assert (done.returncode, done.stdout) == (1, "")
    assert "The audit is not done" in done.stderr
