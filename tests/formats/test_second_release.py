"""What the second release wrote opens whole, and can be carried on. See `make_fixtures.py`."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import attrisk
from tests.formats.make_fixtures import HISTORY, RUNS, write_inputs
from tests.formats.test_released_formats import assert_rulings_are_as_stored, holds
from tests.support import run_command, status_of

HERE = Path(__file__).parent


@pytest.fixture
def runs(tmp_path, monkeypatch):
    with tarfile.open(HERE / RUNS) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_run_opens_whole_and_is_drawn_again(name, runs, capsys):
    folder, result = runs / name, attrisk.load(name)
    for document in ("summary", "proxies"):
        stored = json.loads((folder / f"{document}.json").read_text())
        assert holds(getattr(result, document).model_dump(mode="json"), stored)
    for table in ("metrics", "risk", "membership_risk"):
        pd.testing.assert_frame_equal(getattr(result, table), pd.read_parquet(folder / f"{table}.parquet"))
    assert len(result.guesses) == 450 * 10  # records, attacks
    verdicts = result.findings[0].verdict, result.membership[0].verdict
    assert (*verdicts, result.exit_status) == ("memorised", "identifiable", 3)
    assert_rulings_are_as_stored(result)

    (folder / "report.html").unlink()
    assert run_command(capsys, "report", folder)[0] == 0
    assert "DPO" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_a_history_opens_whole_and_goes_on(runs):
    log = shutil.copytree(HERE / HISTORY, runs / "history") / "audits/cover/scans.json"
    before = json.loads(log.read_text())["scans"]
    assert [one["outcome"] for one in before] == ["baseline", "skipped", "audited"]
    assert None in [rise["sensitive"] for rise in before[-1]["rises"]]  # of membership

    write_inputs(RandomForestClassifier(20, random_state=0))
    assert status_of("scan", "audit.yaml", "--history", "history", "--executor", "local") == 3
    *earlier, last = json.loads(log.read_text())["scans"]
    assert holds(earlier, before)
    assert (last["run"], last["outcome"], last["rises"]) == (3, "audited", [])
