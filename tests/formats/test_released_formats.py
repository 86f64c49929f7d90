"""`run-v1.tar.xz` is the demo on 450 people, as format version 1 wrote it. Never write it again."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml

import attrisk
from attrisk.workflows.demo.inputs import write_inputs
from tests.support import run_command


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


def test_the_same_audit_runs_again_into_a_version_1_folder(capsys, folder, tmp_path):
    before = shutil.copytree(folder, tmp_path / "before")
    (tmp_path / "inputs").mkdir()
    spec = write_inputs(tmp_path / "inputs", 300)
    spec.write_text(yaml.safe_dump({**yaml.safe_load(spec.read_text()), "sweep": False}))
    assert run_command(capsys, "run", spec, "--out", folder, "--executor", "local")[0] in (0, 3)
    old, new = attrisk.load(before), attrisk.load(folder)
    assert new.summary.physical_queries > 0
    assert [one.records for one in new.findings] == [one.records for one in old.findings]
    assert all((folder / "queries" / f"_{log.name}").is_dir() for log in (before / "queries").iterdir())
    compared = run_command(capsys, "diff", before, folder)[1]
    assert "data differs" not in compared
    assert "measure differently" in compared
    assert "Significant rises: none." in compared
    assert not re.search("spec differs in .*sensitive", compared)
    status, _, errors = run_command(capsys, "run", write_inputs(tmp_path / "inputs", 400), "--out", before)
    assert (status, "logs of other data" in errors) == (2, True)
