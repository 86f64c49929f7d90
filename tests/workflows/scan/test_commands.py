"""`attrisk scan` and `attrisk diff` with real audits, each in its own process."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

from attrisk.core.errors import InputError, RunError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.formats.history import ScanLog
from attrisk.runtime.executor import Execution
from attrisk.spec.loading import load_spec, ready_spec
from attrisk.workflows.scan.audit_process import audit_in_subprocess
from tests.models.endpoints.servers import Server
from tests.runtime.servers import is_alive, wait_for
from tests.support import status_of
from tests.workflows.scan.make_history import three_scans
from tests.workflows.scan.support import write_spec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    with contextlib.chdir(folder), Server() as hook:
        steps = [(status, len(hook.requests)) for status in three_scans(hook.url)]
    return folder / "history" / "audits" / "loans", steps, hook.requests


def test_three_scans_give_a_baseline_a_skip_and_an_alert(scanned):
    audit_history, steps, requests = scanned
    assert steps == [(0, 0), (0, 0), (3, 1)]
    scans = ScanLog.model_validate_json((audit_history / "scans.json").read_bytes()).scans
    assert [(each.outcome, each.run) for each in scans] == [("baseline", 1), ("skipped", 1), ("audited", 2)]
    alert = requests[0].body
    assert alert["text"].startswith("attrisk: loans: significant rise")
    rise = alert["rises"][0]
    assert (rise["model"], rise["sensitive"], rise["figure"]) == ("tree", "marital", "exposure")
    for run, side in (("run-000001", "before"), ("run-000002", "after")):
        (finding,) = json.loads((audit_history / run / "summary.json").read_text())["findings"]
        assert rise[side]["value"] == finding["exposure"]["value"]
        assert (audit_history / run / "report.html").is_file()
    assert audit_history.parent.parent.stat().st_mode & 0o077 == 0


def test_diff_names_what_changed_and_what_rose(scanned, capsys):
    before, after = (scanned[0] / run for run in ("run-000001", "run-000002"))
    assert status_of("diff", before, after, "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["inputs"] == ["The model 'tree' changed."]
    assert (found["changes"][0]["figure"], found["changes"][0]["direction"]) == ("exposure", "rose")
    assert status_of("diff", after, after) == 0
    text = capsys.readouterr().out
    assert "are the same" in text
    assert "Significant rises: none." in text
    assert status_of("diff", before, scanned[0]) == 2
    assert "not a run folder" in capsys.readouterr().err


def test_an_audits_refusal_reaches_the_scan(tmp_path):
    with pytest.raises(InputError, match=r"^There is no spec file -x\.yaml"):
        audit_in_subprocess("-x.yaml", Location.of(tmp_path), Execution(), Progress(quiet=True))


def spec_that_runs(folder, code):
    (folder / "scoring.py").write_text(f"import os, pathlib, time\n{code}\n")
    return write_spec(folder, 0, models={"m": "scoring:predict"})


def test_a_model_that_kills_its_process_is_one_failure_and_never_saw_the_webhook(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTRISK_WEBHOOK", "http://127.0.0.1:9/")
    spec = spec_that_runs(tmp_path, "assert 'ATTRISK_WEBHOOK' not in os.environ\nos.kill(os.getpid(), 9)")
    with pytest.raises(RunError, match=r"^Loading the model 'm' was killed \(SIGKILL\), .* memory"):
        audit_in_subprocess(spec, Location.of(tmp_path / "run"), Execution(), Progress(quiet=True))


@pytest.mark.parametrize("status", [0, 2])
def test_what_a_model_prints_is_never_taken_for_the_audits_error(tmp_path, status):
    spec = spec_that_runs(
        tmp_path, f"os.write(2, b'attrisk: Ann, 43\\n')\nimport ctypes\nctypes.CDLL(None)._exit({status})"
    )
    with pytest.raises(
        RunError, match=f"^Loading the model 'm' did not finish: .* status {status}"
    ) as failure:
        audit_in_subprocess(spec, Location.of(tmp_path / "run"), Execution(), Progress(quiet=True))
    assert "Ann" not in str(failure.value)


def test_a_hung_model_fails_its_own_audit_only(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTRISK_STALL_SECONDS", "0.5")
    spec = spec_that_runs(tmp_path, "time.sleep(600)")
    with pytest.raises(RunError, match=r"^Loading the model 'm' has not finished in 0\.5 s"):
        audit_in_subprocess(spec, Location.of(tmp_path / "run"), Execution(), Progress(quiet=True))


def test_a_killed_scan_leaves_no_orphan(tmp_path):
    spec = spec_that_runs(tmp_path, "pathlib.Path('begun').touch()\ntime.sleep(600)")
    command = [sys.executable, "-m", "attrisk", "scan", spec, "--history", "history"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            wait_for((tmp_path / "begun").exists)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert family
    wait_for(lambda: not any(map(is_alive, family)), 20)


def test_sigterm_during_a_scheduled_audit_leaves_nothing_behind(tmp_path):
    spec = spec_that_runs(tmp_path, "pathlib.Path('begun').touch()\ntime.sleep(600)")
    every_second = (
        "import datetime; from attrisk.cli.main import main; from attrisk.workflows.scan import schedule\n"
        "schedule.Schedule.parse = lambda *_: schedule.Schedule('* * * * * *', datetime.UTC); main()"
    )
    command = [sys.executable, "-c", every_second, "scan", spec, "--history", "history", "--cron", "@daily"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (tmp_path / "begun").exists():
                assert process.poll() is None
                assert not list(tmp_path.rglob("index.html")), "the audit ended before it loaded the model"
                time.sleep(0.1)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=120)[1]
    assert process.returncode == 0
    assert said.startswith("Next scan at ")
    assert said.endswith("Stopped.\n")
    assert family
    assert not any(map(is_alive, family))
    assert not list(tmp_path.rglob("_lock"))


def test_the_ready_nightly_spec_is_valid_and_gates():
    spec = load_spec(ready_spec("nightly.yaml"))
    assert spec.policy.limits
    assert spec.models["served"].token_env
