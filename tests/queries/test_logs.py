"""What the logs hold, and how they commit and resume."""

import itertools
import stat
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from attrisk.core.errors import RunError
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.data.records import Shard
from attrisk.formats.tables import LogLayout
from attrisk.queries import planner
from attrisk.queries.log import read_shard
from attrisk.queries.tallies import ClassTallies
from attrisk.runtime.executor import IN_PROCESS, open_executor
from attrisk.store.run_folder import RunFolder
from tests.queries.scenes import Scene, assert_tallies, every_answer, fitted, one_hot, people
from tests.support import run_queries

KEY = ["model", "sensitive", "unknown", "split", "row", "candidate", "point"]


@pytest.fixture(scope="module")
def scene():
    frame = people(classes=3, candidates=3)
    return Scene(fitted(one_hot(LogisticRegression()), frame), frame, holdout=people(1, 90, 3, 3))


def stop_after(patch, units):
    """Die after a few units, with one more written but never committed."""
    commit, counted = RunFolder.commit, itertools.count()

    def commit_or_die(*arguments):
        if next(counted) == units:
            raise KeyboardInterrupt
        commit(*arguments)

    patch.setattr(RunFolder, "commit", commit_or_die)


def logs(folder):
    frame = pd.read_parquet(folder / "queries")
    assert not frame.duplicated(KEY).any()
    return frame.sort_values(KEY, ignore_index=True)


def files(folder):
    return sorted((folder / "queries").rglob("*.parquet"))


def test_full_knowledge_holds_each_candidates_answer_and_the_real_one(scene, tmp_path):
    plan = scene.plan(shard_rows=70)
    (counts,) = scene.run(tmp_path, plan)
    assert (counts.querying.logical, counts.units, counts.reused) == (390 * 3, 5 + 2, 0)
    for split, frame in (("train", scene.frame), ("holdout", scene.holdout)):
        logged, real = (
            scene.read(tmp_path, plan, split),
            scene.model.predict_proba(frame.drop(columns="label")),
        )
        assert np.array_equal(logged.rows, np.arange(len(frame)))
        assert_tallies(logged.tallies, every_answer(scene.model.predict_proba, frame))
        np.testing.assert_allclose(logged.real.probability[:, 0], real, atol=1e-12)
        assert np.array_equal(logged.real.share[:, 0].argmax(axis=1), real.argmax(axis=1))
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if path.is_dir()} == {0o700}


def test_single_queries_are_logged_while_they_are_few(scene, tmp_path):
    size = 390 * 3 * 6 * 3
    scene.run(tmp_path / "few", scene.plan("town", "job", log_each_up_to=size))
    scene.run(tmp_path / "many", scene.plan("town", "job", log_each_up_to=size - 1))
    few, many = logs(tmp_path / "few"), logs(tmp_path / "many")
    pd.testing.assert_frame_equal(few[few.point < 0].reset_index(drop=True), many, atol=1e-12)
    singles = few[(few.point >= 0) & (few.split == "train")].filter(regex="^probability_").to_numpy()
    expected = every_answer(scene.model.predict_proba, scene.frame, ["town", "job"])
    np.testing.assert_allclose(singles.reshape(expected.shape), expected, atol=1e-12)
    assert set(few.unknown) == {"job+town"}


def test_many_single_queries_are_cut_into_small_units(scene, tmp_path, monkeypatch):
    scene.run(tmp_path / "whole", scene.plan("job"))
    monkeypatch.setattr(planner, "_UNIT_SINGLES", 5000)
    scene.run(tmp_path / "cut", scene.plan("job"))
    assert max(pq.read_metadata(file).num_rows for file in files(tmp_path / "cut")) * 3 <= 5000
    pd.testing.assert_frame_equal(logs(tmp_path / "cut"), logs(tmp_path / "whole"), atol=1e-14)


def test_records_without_label_or_secret_are_left_out(tmp_path):
    frame = people()
    model = fitted(one_hot(DecisionTreeClassifier(min_samples_leaf=5)), frame)
    holes = frame.assign(
        label=frame.label.mask(frame.index < 50), secret=frame.secret.mask(frame.index % 7 == 0)
    )
    scene = Scene(model, holes, holdout=holes.head(20))
    kept = holes.dropna()
    for unknown in ((), ("job",)):
        plan = scene.plan(*unknown, shard_rows=25)
        scene.run(tmp_path, plan)
        logged = scene.read(tmp_path, plan)
        assert np.array_equal(logged.rows, kept.index)
        assert_tallies(logged.tallies, every_answer(model.predict_proba, kept, unknown))
        assert scene.read(tmp_path, plan, "holdout").tallies.share.shape == (0, 2, 2)


def test_a_binned_secret_has_its_real_answer_though_it_is_no_candidate(tmp_path):
    frame = people().assign(gain=np.random.default_rng(0).random(300))
    model = fitted(one_hot(LogisticRegression()), frame)
    scene = Scene(model, frame, {"column": "gain", "bins": 2})
    plan = scene.plan()
    assert plan.log.candidates < 300
    scene.run(tmp_path, plan)
    real = model.predict_proba(frame.drop(columns="label"))
    np.testing.assert_allclose(scene.read(tmp_path, plan).real.probability[:, 0], real, atol=1e-12)


def test_a_secret_that_the_model_does_not_take_logs_only_real_answers(scene, tmp_path):
    apart = Scene(scene.model, scene.frame.assign(faith=["a", "b"] * 150), {"column": "faith"})
    plan = apart.plan()
    (counts,) = apart.run(tmp_path, plan)
    logged = apart.read(tmp_path, plan)
    assert (logged.tallies, counts.physical, set(logs(tmp_path).candidate)) == (None, 300, {-1})
    assert np.array_equal(
        logged.real.share[:, 0].argmax(axis=1), scene.model.predict(scene.frame.drop(columns="label"))
    )


def test_one_schema_spans_models_of_other_classes_and_without_scores(scene, tmp_path):
    two = scene.frame.assign(label=scene.frame.label % 2)
    narrow = Scene(fitted(one_hot(VotingClassifier([("only", LinearSVC())])), two), two, name="narrow")
    wide = replace(scene, holdout=None)
    plans = [narrow.plan(), narrow.plan("job")]
    narrow.run(tmp_path, *plans)
    assert list(logs(tmp_path)) == LogLayout(2).schema.names
    before = narrow.read(tmp_path, plans[1]).tallies
    assert before.confidence is None

    # A model with a third class joins: the old files are widened, and not queried again.
    targets = {"narrow": narrow.target, "model": wide.target}
    stage = RunFolder(Location.of(tmp_path)), IN_PROCESS, Progress(quiet=True)
    counts = run_queries(plans, narrow.table, targets, *stage)
    run_queries([wide.plan()], wide.table, targets, *stage)
    assert [count.physical for count in counts.values()] == [0, 0]
    assert all(pq.read_schema(file).equals(LogLayout(3).schema) for file in files(tmp_path))
    assert logs(tmp_path).groupby("model").probability_2.count().to_dict() == {"model": 900, "narrow": 0}
    assert np.array_equal(narrow.read(tmp_path, plans[1]).tallies.share, before.share)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("shortcuts", [True, False])
def test_the_shard_size_changes_no_bit(classes, shortcuts, tmp_path):
    frame = people(classes=classes, candidates=3).assign(gain=np.random.default_rng(0).random(300))
    scene = Scene(fitted(one_hot(MLPClassifier((64, 32), max_iter=3)), frame), frame)
    for size in (65_536, 37):
        scene.run(
            tmp_path / str(size),
            *(scene.plan(*u, shard_rows=size, shortcuts=shortcuts) for u in ([], ["job"])),
        )
    pd.testing.assert_frame_equal(logs(tmp_path / "37"), logs(tmp_path / "65536"), check_exact=True)


@pytest.mark.parametrize("unknown", [(), ("job", "town")])
def test_a_stopped_run_resumes_even_with_other_unit_sizes(scene, unknown, tmp_path, monkeypatch):
    scene.run(tmp_path / "whole", scene.plan(*unknown))
    monkeypatch.setattr(planner, "_UNIT_QUERIES", 400)
    plan = scene.plan(*unknown, shard_rows=70)
    stop_after(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        scene.run(tmp_path / "cut", plan)
    kept = {file: file.stat().st_mtime_ns for file in files(tmp_path / "cut")}
    assert len(kept) == 3
    with pytest.raises(RunError, match="incomplete"):
        scene.read(tmp_path / "cut", plan)

    monkeypatch.setattr(planner, "_UNIT_QUERIES", 900)
    plan = scene.plan(*unknown, shard_rows=110)
    (counts,) = scene.run(tmp_path / "cut", plan)
    assert counts.reused == 3 < counts.units
    assert {file: file.stat().st_mtime_ns for file in kept} == kept
    pd.testing.assert_frame_equal(logs(tmp_path / "cut"), logs(tmp_path / "whole"), atol=1e-14)

    shards = [
        read_shard(Location.of(tmp_path / "cut"), plan.log, b) for b in plan.shards if b.split == "train"
    ]
    assert np.array_equal(np.concatenate([shard.rows for shard in shards]), np.arange(300))
    expected = every_answer(scene.model.predict_proba, scene.frame, unknown)
    assert_tallies(ClassTallies.concat([shard.tallies for shard in shards]), expected)
    assert scene.run(tmp_path / "cut", plan)[0].physical == 0


def test_actors_write_the_same_logs(scene, shared_ray, tmp_path):
    tree = replace(scene, model=fitted(one_hot(DecisionTreeClassifier(min_samples_leaf=4)), scene.frame))
    plans = [tree.plan(shard_rows=70), tree.plan("job"), tree.plan("job", "age", log_each_up_to=0)]
    tree.run(tmp_path / "here", *plans)
    with open_executor("ray", 1) as executor:
        tree.run(tmp_path / "away", *plans, executor=executor)
    pd.testing.assert_frame_equal(logs(tmp_path / "away"), logs(tmp_path / "here"), check_exact=True)


def flip(place):
    def damage(file, other):
        content = bytearray(file.read_bytes())
        content[int(place * len(content))] ^= 1
        file.write_bytes(content)

    return damage


DAMAGE = {
    "emptied": lambda file, other: file.write_bytes(b""),
    "cut short": lambda file, other: file.write_bytes(file.read_bytes()[:-100]),
    "a bit in a page": flip(0.3),
    "a bit in the footer": flip(0.97),
    "another unit's content": lambda file, other: file.write_bytes(other.read_bytes()),
    "deleted": lambda file, other: file.unlink(),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_file_is_never_read_and_alone_is_queried_again(scene, name, tmp_path, capsys):
    plan = scene.plan(shard_rows=100)
    scene.run(tmp_path, plan)
    before = logs(tmp_path)
    DAMAGE[name](*files(tmp_path)[-2:])
    with pytest.raises(RunError, match="Run the same command again"):
        read_shard(Location.of(tmp_path), plan.log, Shard("train", 100, 200))
    (counts,) = scene.run(tmp_path, plan, progress=Progress())
    assert counts.units - counts.reused == 1
    assert ("is damaged" in capsys.readouterr().err) == (name != "deleted")
    pd.testing.assert_frame_equal(logs(tmp_path), before)


def test_logs_of_earlier_settings_are_hidden_and_come_back(scene, tmp_path):
    exact, sampled = scene.plan("job", "age"), scene.plan("job", "age", budget=18 * 3 * 2 * 16)
    scene.run(tmp_path, exact, sampled)
    scene.run(tmp_path, sampled, finish=True)
    assert len(logs(tmp_path)) == 390 * 3
    assert scene.run(tmp_path, exact)[0].physical == 0


def test_a_table_of_several_blocks_is_read_by_any_range(tmp_path):
    small = people()
    model = fitted(one_hot(DecisionTreeClassifier(min_samples_leaf=5)), small)
    scene = Scene(model, small.iloc[np.arange(66_000) % 300])
    for unknown in ((), ("job", "age")):
        plan = scene.plan(*unknown, shard_rows=50_000)
        scene.run(tmp_path, plan)
        logged = read_shard(Location.of(tmp_path), plan.log, Shard("train", 65_400, 65_700))
        assert np.array_equal(logged.rows, np.arange(65_400, 65_700))
        assert_tallies(logged.tallies, every_answer(model.predict_proba, small, unknown))
