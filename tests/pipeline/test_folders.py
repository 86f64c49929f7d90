"""A run folder resumes and is reused, but never mixes runs or touches other people's files."""

import json

import joblib
import pandas as pd
import pytest

import attrisk
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.pipeline.run import run_audit
from attrisk.runtime.executor import Execution
from attrisk.spec.loading import load_spec
from tests.pipeline.people import in_order, people, tree_of, write_spec
from tests.support import snapshot


@pytest.fixture
def first(tmp_path):
    return attrisk.run(write_spec(tmp_path, shard_rows=300, unknown=[["town"]]), tmp_path / "run")


def again(tmp_path, **changes):
    return attrisk.run(write_spec(tmp_path, **{"unknown": [["town"]], **changes}), tmp_path / "run")


def analysis_hash(tmp_path):
    return json.loads((tmp_path / "run/manifest.json").read_text())["analysis_hash"]


@pytest.mark.parametrize(
    "change",
    [{"subgroups": ["town"]}, {"attacks": ["lomia"]}, {"policy": {"max_exposure": 0.1}}, {"seed": 7}],
)
def test_a_change_of_analysis_reuses_the_logs(first, tmp_path, change):
    logs, before = snapshot(tmp_path / "run/queries"), analysis_hash(tmp_path)
    second = again(tmp_path, **change)
    assert first.summary.physical_queries > 0 == second.summary.physical_queries
    assert snapshot(tmp_path / "run/queries") == logs
    assert analysis_hash(tmp_path) != before
    assert set(second.guesses.attack) == set(second.metrics.attack)


def test_turning_the_shortcuts_off_queries_the_model_again(first, tmp_path):
    def asked(result):
        return [(one.querying.method, one.querying.physical > 0) for one in result.findings[0].scenarios]

    assert asked(first) == [("queries assembled by look-up", True)] * 2
    assert asked(again(tmp_path, queries={"shortcuts": False})) == [("batched queries", True)] * 2
    assert asked(again(tmp_path)) == [("queries assembled by look-up", False)] * 2


def test_only_a_lost_unit_is_queried_again(first, tmp_path):
    guesses, before = in_order(first.guesses), analysis_hash(tmp_path)
    min((tmp_path / "run/queries").rglob("*.parquet")).unlink()
    second = again(tmp_path)
    assert 0 < second.summary.physical_queries < first.summary.physical_queries
    assert analysis_hash(tmp_path) == before
    pd.testing.assert_frame_equal(in_order(second.guesses), guesses)


def test_a_dropped_scenario_leaves_the_tables_and_comes_back_without_queries(first, tmp_path):
    again(tmp_path, unknown=[])
    for table in ("queries", "guesses"):
        assert set(pd.read_parquet(tmp_path / "run" / table).unknown) == {""}
    assert again(tmp_path).summary.physical_queries == 0


def other_data(folder):
    frame = people()
    frame.loc[899, "age"] += 1
    frame.to_csv(folder / "train.csv", index=False)


def other_model(folder):
    joblib.dump(tree_of(people(), leaf=11), folder / "tree.joblib")


@pytest.mark.parametrize(("change", "message"), [(other_data, "other data"), (other_model, "another model")])
def test_logs_of_other_inputs_are_refused_and_left_untouched(first, tmp_path, change, message):
    before = snapshot(tmp_path / "run")
    change(tmp_path)
    with pytest.raises(attrisk.InputError, match=message):
        again(tmp_path)
    assert snapshot(tmp_path / "run") == before


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "queries/mine.sql", ".git/HEAD"])
def test_a_folder_of_other_files_is_refused_and_left_untouched(tmp_path, name):
    (tmp_path / "run" / name).parent.mkdir(parents=True)
    (tmp_path / "run" / name).write_text('{"format_version": 3}')
    before, mode = snapshot(tmp_path / "run"), (tmp_path / "run").stat().st_mode
    with pytest.raises(attrisk.InputError, match="holds other files"):
        again(tmp_path)
    assert (snapshot(tmp_path / "run"), (tmp_path / "run").stat().st_mode) == (before, mode)


def test_bad_input_leaves_a_finished_run_as_it_was(first, tmp_path):
    before = snapshot(tmp_path / "run")
    with pytest.raises(attrisk.InputError):
        again(tmp_path, unknown=[["nowhere"]])
    assert snapshot(tmp_path / "run") == before


def test_a_failed_run_shows_no_earlier_verdict_and_resumes(first, tmp_path, monkeypatch):
    def fail(*_):
        raise attrisk.RunError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr("attrisk.analyses.attribute.guess.guess_shard", fail)
        with pytest.raises(attrisk.RunError):
            again(tmp_path, seed=1)
    left = sorted(path.name for path in (tmp_path / "run").iterdir())
    assert left == ["checkpoints", "guesses", "manifest.json", "queries"]
    with pytest.raises(attrisk.InputError, match="has not finished"):
        attrisk.load(tmp_path / "run")
    assert again(tmp_path).summary.physical_queries == 0


def test_wherever_a_run_is_killed_no_verdict_lies_beside_an_unfinished_manifest(first, tmp_path, monkeypatch):
    """The folder is looked at after each change, as a kill at that moment would leave it."""
    folder, seen = tmp_path / "run", set()

    def watched(change):
        def watch(*arguments):
            change(*arguments)
            has_verdict = any(
                (folder / name).exists() for name in ("summary.json", "summary.md", "report.html")
            )
            seen.add((json.loads((folder / "manifest.json").read_text())["status"], has_verdict))

        return watch

    for name in ("write_bytes", "move_to", "remove"):
        monkeypatch.setattr(Location, name, watched(getattr(Location, name)))
    again(tmp_path, seed=1)
    assert seen == {("done", True), ("done", False), ("running", False)}


def test_timings_are_one_runs_own_when_a_progress_is_reused(tmp_path):
    progress, spec = Progress(quiet=True), load_spec(write_spec(tmp_path))
    stages = []
    for _ in range(2):
        run_audit(spec, Location.of(tmp_path / "run"), Execution("local"), progress, draw_report=False)
        stages.append(set(json.loads((tmp_path / "run/manifest.json").read_text())["timings"]))
    assert stages[0] - stages[1] == {"Querying"}  # the second run reuses the logs


def test_a_newer_format_is_refused_clearly(first, tmp_path):
    manifest = tmp_path / "run/manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 2}))
    with pytest.raises(attrisk.InputError, match="Upgrade attrisk"):
        attrisk.load(tmp_path / "run")
