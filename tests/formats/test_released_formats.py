"""`run-v1.tar.xz` is the demo on 450 people, as format version 1 wrote it. Never write it again."""

import html
import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import attrisk
from attrisk.workflows.demo.inputs import write_inputs
from tests.support import run_command, snapshot


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).with_name("run-v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "run"


def holds(whole, part):
    """Whether `whole` has all that `part` has. Later versions may add keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], one) for key, one in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def assert_rulings_are_as_stored(result):
    rulings = [one for one in result.summary.rulings if one.verdict]
    assert [(one.model, one.verdict, one.reasons) for one in rulings] == [
        (one.model, one.verdict, one.reasons) for one in (*result.findings, *result.membership)
    ]
    assert tuple(check for one in rulings for check in one.checks) == result.summary.policy.checks
    assert all(one.meaning and one.remedies for one in rulings)
    assert rulings[0].lead in html.unescape(result.to_html())
    assert rulings[0].lead in result.to_markdown()


def test_version_1_opens_whole(folder):
    stored = {name: json.loads((folder / f"{name}.json").read_text()) for name in ("summary", "proxies")}
    result = attrisk.load(folder)
    assert holds(result.summary.model_dump(mode="json"), stored["summary"])
    assert holds(result.proxies.model_dump(mode="json"), stored["proxies"])
    assert (result.findings[0].verdict, result.exit_status) == ("memorised", 3)
    assert len(result.guesses) == 450 * 10 * 2 * 2  # records, attacks, models, scenarios
    assert len(result.risk) == 300 * 2
    pd.testing.assert_frame_equal(result.metrics, pd.read_parquet(folder / "metrics.parquet"))
    assert (pd.read_parquet(folder / "queries").point == -1).sum() == 450 * 2 * 2 * 2


def test_version_1_is_drawn_again_and_compared_with_a_new_run(capsys, folder, demo_run):
    (folder / "report.html").unlink()
    assert run_command(capsys, "report", folder)[0] == 0
    assert "diet_plan" in (folder / "report.html").read_text()
    status, out, _ = run_command(capsys, "diff", folder, demo_run.folder)
    assert status == 0
    assert "forest" in out


def test_a_run_into_a_version_1_folder_is_refused_and_leaves_it_whole(capsys, folder, tmp_path):
    (tmp_path / "inputs").mkdir()
    spec, before = write_inputs(tmp_path / "inputs", 300), snapshot(folder)
    status, _, errors = run_command(capsys, "run", spec, "--out", folder, "--executor", "local")
    assert (status, "first release" in errors, "new folder" in errors) == (2, True, True)
    assert snapshot(folder) == before


def test_version_1_gets_rulings_that_keep_its_verdicts_and_checks(folder):
    result = attrisk.load(folder)
    assert_rulings_are_as_stored(result)
    assert "Do not ship" in repr(result)
