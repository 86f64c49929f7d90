"""What the user's code prints may show records, and would break `--json`. It is discarded."""

import json
import logging
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import attrisk
from attrisk.core.progress import Progress
from attrisk.core.streams import silenced
from tests.pipeline.people import people, write_spec
from tests.support import attrisk_command

NOISY = """
import atexit, ctypes, logging, os, subprocess, sys, threading, warnings
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

def shout(*_):
    print("NOISE")
    print("NOISE", file=sys.stderr)
    sys.__stdout__.write("NOISE")
    sys.stdout.buffer.write(b"NOISE")
    os.write(1, b"NOISE"), os.write(2, b"NOISE")
    ctypes.CDLL(None).printf(b"NOISE")
    subprocess.run("echo NOISE; echo NOISE >&2", shell=True)
    logging.warning("NOISE"), warnings.warn("NOISE")
    thread = threading.Thread(target=print, args=["NOISE"])
    thread.start(), thread.join()

class Model:
    def __init__(self, inner):
        self.inner, self.classes_, self.feature_names_in_ = inner, inner.classes_, inner.feature_names_in_
    def __setstate__(self, state):
        shout()
        vars(self).update(state)
    def predict_proba(self, X):
        shout()
        return self.inner.predict_proba(X)
    def predict(self, X):
        shout()
        return self.inner.predict(X)

def fit(X, y, seed):
    shout()
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["x", "secret"]))
    return Model(make_pipeline(encode, DecisionTreeClassifier()).fit(X, y))

shout()
if os.environ.get("AT_EXIT"):
    atexit.register(print, "NOISE"), atexit.register(os.write, 2, b"NOISE")
"""
TRAIN = """
import pickle, noisy, pandas
frame = pandas.read_pickle("frame.pkl")
pickle.dump(noisy.fit(frame.drop(columns="y"), frame.y, 0), open("m.pkl", "wb"))
"""


@pytest.fixture(autouse=True)
def buffered(monkeypatch):
    """What waits in a buffer could come out after the silence."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def python(program, folder):
    return subprocess.run(
        [sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, check=True
    )


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    (folder / "noisy.py").write_text(NOISY)
    people().to_pickle(folder / "frame.pkl")
    assert "NOISE" in python(TRAIN, folder).stdout
    models = {"m": {"path": "m.pkl", "trainer": "noisy:fit"}}
    return write_spec(folder, models=models, imports=["noisy"], membership={"references": 2})


def test_through_the_command_line(spec, tmp_path):
    options = ["--out", tmp_path / "run", "--executor", "local", "--json"]
    done = attrisk_command("run", spec, *options, env=os.environ | {"AT_EXIT": "1"})
    assert json.loads(done.stdout)["findings"], done.stderr
    assert "NOISE" not in done.stderr
    assert "Report: " in done.stderr


def test_through_python(spec):
    done = python(
        "import attrisk, ctypes, os\n"
        "print('a'), ctypes.CDLL(None).puts(b'b')\n"
        f"attrisk.run({str(spec)!r}, executor='local', progress=True)\n"
        "print('c', flush=True), os.system('echo d')",
        spec.parent,
    )
    assert done.stdout.split() == ["a", "b", "c", "d"]
    assert "NOISE" not in done.stderr
    assert "done in" in done.stderr


class PrintsAndFails:
    def __reduce__(self):
        return exec, ("print('NOISE'); 1 / 0",)


@pytest.mark.parametrize("debug", ["", "1"])
def test_an_error_is_still_shown_and_debugging_shows_the_rest(tmp_path, debug):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(PrintsAndFails()))
    spec = write_spec(tmp_path, models={"m": "m.pkl"})
    done = attrisk_command("plan", spec, env=os.environ | {"ATTRISK_DEBUG": debug})
    assert (done.stdout, "NOISE\n" in done.stderr) == ("", bool(debug))
    assert "ZeroDivisionError" in done.stderr


def test_the_streams_come_back_after_an_error(capfd):
    before = sys.stdout, sys.stderr
    with pytest.raises(attrisk.InputError):
        attrisk.audit(lambda _: print("NOISE") or 1 / 0, people(), label="y", sensitive="secret")
    os.write(1, b"after")
    assert (sys.stdout, sys.stderr) == before
    assert tuple(capfd.readouterr()) == ("after", "")


def test_own_messages_pass_and_a_kept_stream_works_afterwards(capfd):
    with silenced():
        kept = sys.stderr  # as a library's log handler keeps it when it is imported
        kept.write("NOISE")
        Progress().say("one")
        logging.getLogger("attrisk").warning("two")
    print("three", file=kept)
    assert capfd.readouterr().err.split() == ["one", "two", "three"]


def test_a_models_own_threads_are_silent_even_if_they_started_earlier(capfd):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(print, "before").result()
        with silenced():
            pool.submit(print, "NOISE").result()
    assert capfd.readouterr().out.split() == ["before"]


def test_audits_may_overlap_and_the_main_thread_keeps_its_output(capfd):
    entered, may_leave = threading.Event(), threading.Event()

    def audit():
        with silenced():
            entered.set()
            may_leave.wait()
            print("NOISE")
            os.write(1, b"NOISE")

    thread = threading.Thread(target=audit)
    with silenced():
        thread.start()
        entered.wait()
    print("beside")
    may_leave.set()
    thread.join()
    os.write(1, b"after")
    assert capfd.readouterr().out.split() == ["beside", "after"]


def test_a_busy_main_thread_keeps_its_output_and_no_descriptor_is_left_open(tmp_path):
    program = """
import io, os, sys, threading
from attrisk.core.streams import silenced
counts, is_done = [], threading.Event()
def jobs():
    while not is_done.is_set() or len(counts) < 3:
        with silenced():
            print("NOISE")
            sys.stderr = io.TextIOWrapper(sys.stderr.detach())
        counts.append(len(os.listdir("/dev/fd")))
thread = threading.Thread(target=jobs)
thread.start()
for _ in range(100_000):
    sys.stdout.write("line\\n")
is_done.set()
thread.join()
assert counts[-1] <= counts[0] + 1
print(len(counts), file=sys.stderr)
"""
    done = python(program, tmp_path)
    lines = done.stdout.split()
    assert set(lines) == {"line"}
    assert len(lines) >= 100_000 - int(
        done.stderr
    )  # a write that is under way as a silence begins may be lost
