"""The commands' output and exit statuses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pipeline.people import people, write_spec
from tests.support import run_command


def test_help_lists_every_command_and_imports_no_heavy_library():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import attrisk.__main__"
    shown = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)
    words = set(shown.stdout.split())
    commands = {"demo", "init", "plan", "run", "report", "proxies", "submit", "scan", "diff", "reproduce"}
    assert commands <= words
    assert not words & {"numpy", "pandas", "pyarrow", "pydantic", "sklearn", "ray"}


@pytest.mark.parametrize(
    ("policy", "status"),
    [({}, 0), ({"max_exposure": 0.95}, 0), ({"max_exposure": 0.3}, 3), ({"max_memorisation": 0.001}, 4)],
)
def test_the_status_is_the_policys_and_json_goes_alone_to_standard_output(capsys, tmp_path, policy, status):
    spec = write_spec(
        tmp_path, attacks=["fjrmia", "csmia", "lomia", "posterior", "posterior-labels"], policy=policy
    )
    code, out, err = run_command(capsys, "run", spec, "--out", tmp_path / "run", "--json")
    assert code == status
    assert json.loads(out) == json.loads((tmp_path / "run/summary.json").read_text())
    assert "Querying" in err
    assert "\x1b" not in err


def test_plan_counts_queries_and_writes_nothing(capsys, tmp_path):
    spec = write_spec(tmp_path, unknown=[["town"]])
    before = set(tmp_path.iterdir())
    _, out, _ = run_command(capsys, "plan", spec, "--json")
    assert [one["logical"] for one in json.loads(out)["scenarios"]] == [1_300 * 2, 1_300 * 2 * 4]
    code, out, _ = run_command(capsys, "plan", spec)
    assert (code, set(tmp_path.iterdir())) == (0, before)
    assert all(word in out for word in ("10,400", "physical", "exact", "of disk"))


def test_report_draws_the_same_page_again(capsys, demo_run):
    report = Path(demo_run.folder, "report.html")
    drawn = report.read_bytes()
    report.unlink()
    code, out, _ = run_command(capsys, "report", demo_run.folder, "--markdown")
    assert (code, report.read_bytes()) == (0, drawn)
    assert out.startswith("## attrisk: demo")


def test_the_demo_tells_its_two_models_apart(demo_run):
    assert {one.model: one.verdict for one in demo_run.findings} == {
        "forest": "memorised",
        "logistic": "inferable",
    }
    assert "diet_plan" in demo_run.proxies.flagged


def data(**changes):
    return {"data": {"train": "train.csv", "label": "y", **changes}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (data(train="trian.csv"), "Did you mean 'train.csv'?"),
        ({"models": {"tree": "gone.joblib"}}, "gone.joblib"),
        (
            {"sensitive": ["secert"]},
            "audit.yaml, sensitive[0].column: no column 'secert' in train.csv. Did you mean 'secret'?",
        ),
        ({"subgroup": ["town"]}, "unknown key. Did you mean 'subgroups'?"),
        ({"attacks": ["csmai"]}, "Did you mean 'csmia'?"),
        (data(train="relabelled.csv"), "'awful'"),
        (data(train="empty.csv"), "empty.csv"),
        ({"trust_pickle": False}, "trust_pickle"),
        ({"sensitive": ["age"]}, "continuous"),
        ({"sensitive": ["y"]}, "is the label"),
        ({"unknown": [["y"]]}, "needs the label"),
        ({"unknown": [["age"]], "queries": {"budget": 10, "shortcuts": False}}, "budget"),
        ({"sweep": True}, "lomia"),
    ],
)
def test_bad_input_gets_two_lines_at_most_and_status_2_before_ray_starts(
    capsys, tmp_path, monkeypatch, changes, message
):
    monkeypatch.setattr(
        "attrisk.runtime.executor.open_executor", lambda *_: pytest.fail("an executor was opened")
    )
    spec = write_spec(tmp_path, **changes)
    people().replace("bad", "awful").to_csv(tmp_path / "relabelled.csv", index=False)
    people()[:0].to_csv(tmp_path / "empty.csv", index=False)
    code, out, err = run_command(capsys, "run", spec, "--out", tmp_path / "run", "--executor", "ray")
    assert (code, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) <= 2
    assert not (tmp_path / "run").exists()


def test_an_unexpected_error_does_not_repeat_a_librarys_message(capsys, monkeypatch):
    monkeypatch.setattr("attrisk.spec.loading.load_spec", lambda _: float("cell-4711"))
    code, _, err = run_command(capsys, "plan", "audit.yaml")
    assert code == 1
    assert "ValueError" in err
    assert "4711" not in err


def test_the_terminal_says_why_a_column_is_inferable(capsys, demo_run):
    _, out, _ = run_command(capsys, "report", demo_run.folder)
    (finding,) = [one for one in demo_run.findings if one.verdict == "inferable"]
    assert finding.reasons[0] in " ".join(out.split())
