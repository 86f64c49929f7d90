"""Workers scan and read their own files, and the table is the same as when the driver reads it."""

import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import attrisk
from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.data import scanning, staging
from attrisk.data.pieces import HeldPiece, SourcePiece
from attrisk.data.records import Shard
from attrisk.data.sampling import Sample
from attrisk.runtime.executor import Executor
from attrisk.spec.sections import ReadOptions
from tests.data.reading import contents, staged
from tests.models.brute_force import one_hot_forest, patients

MARK = "a-private-ward"


@pytest.fixture(autouse=True)
def _share_small_tables(monkeypatch):
    monkeypatch.setattr(staging, "_FEWEST_SHARED_BYTES", 0)


class Elsewhere(Executor):
    """Runs units in reverse, through pickles as Ray does, and keeps what they were sent."""

    def __init__(self, is_blind=False):
        self.sent, self.is_blind = [], is_blind

    def as_tasks(self, shared, work, units):
        for unit in reversed([pickle.dumps(unit) for unit in units]):
            self.sent.append(unit)
            with pytest.MonkeyPatch.context() as patch:
                if self.is_blind:
                    patch.setattr(Location, "stamp", lambda file: (-1, -1))
                result = work(shared, pickle.loads(unit))
            yield pickle.loads(pickle.dumps(result))


def drawn(seed):
    """Columns whose type, blanks and spellings show only late, and places at which to cut them into files."""
    random = np.random.default_rng(seed)
    count = int(random.integers(40, 400))
    late = np.arange(count) == random.integers(count // 2, count)
    frame = pd.DataFrame(
        {
            "amount": random.normal(size=count).round(3),
            "late blank": np.where(late, "", random.integers(0, 9, count).astype(str)),
            "late word": np.where(late, "many", random.integers(0, 9, count).astype(str)),
            "spelt": random.choice([MARK, "Other", "other", " other", "?"], count),
        }
    )
    return frame, [0, *sorted(random.integers(20, count - 10, 3)), count]


def saved(frame, cuts, folder, suffix):
    folder.mkdir()
    for place, (start, stop) in enumerate(pairwise(cuts)):
        path = folder / f"{place}.{suffix}"
        frame[start:stop].to_csv(path, index=False) if suffix == "csv" else frame[start:stop].to_parquet(path)
    return folder


def on_workers(source, workers):
    return staging.stage({"train": source}, ReadOptions(header_rows=1), workers=lambda seconds: workers)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("seed", range(5))
def test_types_values_and_digests_do_not_depend_on_the_files_or_on_who_reads_them(seed, suffix, tmp_path):
    frame, cuts = drawn(seed)
    whole = staged(saved(frame, [0, len(frame)], tmp_path / "whole", suffix))
    workers = Elsewhere()
    table = on_workers(saved(frame, cuts, tmp_path / "parts", suffix), workers)
    assert all(isinstance(piece, SourcePiece) for piece in table.pieces["train"])
    assert (table.columns, contents(table)) == (whole.columns, contents(whole))
    shards = Shard("train", 3, len(frame)).cut(seed + 7)
    for ours, theirs in (
        (table.read_shards(shards, ["amount"]), whole.read("train", 3, len(frame))),
        [Sample.of(one, ["train"], 25, seed).records(["amount"]) for one in (table, whole)],
    ):
        assert (ours.rows.tolist(), ours["amount"].tolist()) == (
            theirs.rows.tolist(),
            theirs["amount"].tolist(),
        )
    assert not any(
        frame["amount"].to_numpy()[5:8].tobytes() in unit or MARK.encode() in unit for unit in workers.sent
    )


def test_the_row_groups_of_a_large_file_are_scanned_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_LARGE_FILE_BYTES", 0)
    frame, workers = pd.DataFrame({"n": np.arange(150_000), "m": 1}), Elsewhere()
    frame.to_parquet(tmp_path / "large.parquet", row_group_size=35_000)
    table = on_workers(tmp_path / "large.parquet", workers)
    assert (len(workers.sent), [piece.rows for piece in table.pieces["train"]]) == (
        3,
        [70_000, 70_000, 10_000],
    )
    assert table.columns == staged(frame).columns
    assert np.array_equal(table.read("train", 69_990, 140_010)["n"], np.arange(69_990, 140_010))


def test_the_driver_reads_what_workers_cannot_see(tmp_path):
    frame, cuts = drawn(0)
    folder = saved(frame, cuts, tmp_path / "parts", "parquet")
    unseen_from_the_start = on_workers(folder, Elsewhere(is_blind=True))
    assert all(isinstance(piece, HeldPiece) for piece in unseen_from_the_start.pieces["train"])
    unseen_by_a_new_node = replace(on_workers(folder, Elsewhere()), executor=Elsewhere(is_blind=True))
    assert contents(unseen_from_the_start) == contents(unseen_by_a_new_node) == contents(staged(folder))


def test_a_file_that_changes_after_the_scan_stops_the_run(tmp_path):
    frame, cuts = drawn(0)
    table = on_workers(saved(frame, cuts, tmp_path / "parts", "parquet"), Elsewhere())
    frame[:5].to_parquet(tmp_path / "parts/0.parquet")
    with pytest.raises(InputError, match=r"0\.parquet changed while it was being read"):
        table.read("train", 0, 10)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_audit_on_ray_equals_one_in_process_and_the_driver_reads_no_record(
    suffix, shared_ray, tmp_path, monkeypatch
):
    frame = patients(900).assign(part=["train", "train", "test"] * 300).replace({"ward": {"north": MARK}})
    model = one_hot_forest(frame.query("part == 'train'").drop(columns="part"))
    folder = saved(frame, [0, 250, 700, 900], tmp_path / "parts", suffix)
    settings = {"attacks": ["csmia", "lomia"], "unknown": ["tier"], "subgroups": "age", "shard_rows": 200}
    settings["data"] = {"split": {"column": "part", "train": "train", "holdout": "test"}}
    local = attrisk.audit(model, folder, label="y", sensitive="ill", executor="local", **settings)
    monkeypatch.delattr(SourcePiece, "chunks")
    monkeypatch.setattr("attrisk.analyses.attribute.fit._SHARDS_IN_A_PART", 2)
    shared = attrisk.audit(
        model, folder, label="y", sensitive="ill", executor="ray", out=tmp_path / "run", **settings
    )
    for table in ("guesses", "metrics", "risk"):
        pd.testing.assert_frame_equal(getattr(shared, table), getattr(local, table))
    assert shared.findings[0].scenarios[0].attacks == local.findings[0].scenarios[0].attacks
    assert shared.summary.provenance.hashes == local.summary.provenance.hashes
    assert not any(MARK.encode() in path.read_bytes() for path in (tmp_path / "run").rglob("*.parquet"))
