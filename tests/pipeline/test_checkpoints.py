"""A run into a used folder redoes only what changed, and finds what a run into a new folder finds."""

import json
import os
import pickle
import shutil

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import attrisk
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.pipeline.run import run_audit
from attrisk.queries.log import ClassColumns
from attrisk.runtime.executor import Execution
from attrisk.spec.loading import load_spec
from attrisk.store.checkpoints import pickled, unpickled, with_checksum
from tests.pipeline.people import people, tree_of, write_spec
from tests.runtime.kills import committed_files, results

ATTACKS = ["fjrmia", "csmia", "lomia", "imputation"]
SHARDS = 3 + 2


def run(folder, out="run", quiet=True, **changes):
    """Gives how many units of each kind ran."""
    spec = write_spec(folder, **{"attacks": ATTACKS, "shard_rows": 300, **changes})
    run_audit(
        load_spec(spec), Location.of(folder / out), Execution("local"), Progress(quiet), draw_report=False
    )
    work = json.loads((folder / out / "manifest.json").read_text())["work"]
    return {kind: one["units"] for kind, one in work.items() if kind != "sample"}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    fits, reruns = 1 + 4 + 3, 3 + 3
    assert run(folder) == {
        "query": SHARDS,
        "attack set": 3,
        "fit": fits,
        "guess": SHARDS,
        "rerun": reruns,
        "score": 1,
        "file": 1,
    }
    return folder


@pytest.fixture
def folder(template, tmp_path):
    return shutil.copytree(template, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("change", "work"),
    [
        ({"policy": {"max_exposure": 0.1}}, {}),
        ({"sensitive": [{"column": "secret", "policy": {"max_exposure": 0.1}}]}, {}),
        ({"policy": {"margin": 0.3}}, {"score": 1}),
        ({"subgroups": ["town"]}, {"guess": SHARDS, "score": 1, "file": 1}),
        ({"attacks": ["csmia"]}, {"guess": SHARDS, "score": 1}),
        ({"attacks": [*ATTACKS, "informed"]}, {"fit": 3, "guess": SHARDS, "score": 1}),
        ({"ensemble": "xgboost"}, {"fit": 4, "guess": SHARDS, "rerun": 3, "score": 1}),
        ({"seed": 1}, {"fit": 8, "guess": SHARDS, "rerun": 6, "score": 1}),
        ({"unknown": [["town"]]}, {"query": 2, "fit": 4, "guess": SHARDS, "score": 1, "file": 1}),
        ({"sweep": True}, {"query": 6, "rerun": 3, "score": 1}),
    ],
    ids=str,
)
def test_a_changed_spec_redoes_only_what_changed_and_equals_a_new_run(folder, change, work):
    assert run(folder, **change) == work
    run(folder, "new", **change)
    assert results(folder / "run") == results(folder / "new")
    kept, new = ({file.name[:-12] for file in committed_files(folder / out)} for out in ("run", "new"))
    assert kept == new
    assert run(folder, **change) == {}


def test_every_attack_and_the_joint_score_come_back_from_their_checkpoints(tmp_path, capsys):
    settings = {"attacks": None, "sensitive": ["secret", "x"], "shard_rows": 1_000}
    run(tmp_path, **settings)
    first = results(tmp_path / "run")
    assert first[0]["all_right"]
    shutil.rmtree(tmp_path / "run/guesses")
    for file in (tmp_path / "run/checkpoints").glob("score-*"):
        file.unlink()
    assert run(tmp_path, quiet=False, **settings) == {"guess": 2 * 2 * 2, "score": 3}
    assert results(tmp_path / "run") == first
    assert "done again" not in capsys.readouterr().err


def test_another_model_is_added_without_touching_the_first(folder):
    before = committed_files(folder / "run")
    joblib.dump(tree_of(people(), 50), folder / "small.joblib")
    work = run(folder, models={"tree": "tree.joblib", "small": "small.joblib"})
    assert (work["query"], work["fit"], work["score"]) == (SHARDS, 8, 1)
    assert before.items() <= committed_files(folder / "run").items()


def test_other_answers_under_the_same_query_hash_are_attacked_anew(folder, monkeypatch):
    """An endpoint's hash does not change with every model behind it."""
    before = results(folder / "run")[1]
    shutil.rmtree(folder / "run/queries")
    columns = ClassColumns.of_answers
    monkeypatch.setattr(
        ClassColumns, "of_answers", lambda own, each: columns(own, each.take(np.arange(len(each))[::-1]))
    )
    assert run(folder)["fit"] == 8
    assert results(folder / "run")[1]["guesses"] != before["guesses"]


@pytest.mark.parametrize(
    ("pattern", "work"),
    [
        ("attack_sets/*", {"attack set": 1}),
        ("guesses/*", {"guess": 1}),
        ("checkpoints/*-train-*", {"guess": 1}),
        ("checkpoints/score-*", {"score": 1}),
    ],
)
def test_a_damaged_file_is_made_again(folder, capsys, pattern, work):
    before, file = results(folder / "run"), min((folder / "run").glob(pattern))
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert run(folder, quiet=False) == work
    assert capsys.readouterr().err.count("is damaged") == 1
    assert results(folder / "run") == before


def replace_content(file, content):
    file.unlink()
    with_checksum(Location.of(file.with_stem(file.stem[:-9])), content).write_bytes(content)


def test_lomia_trains_from_the_attack_set_that_was_written(folder):
    for file in list((folder / "run/attack_sets").iterdir()):
        table = pd.read_parquet(file)
        replace_content(file, table.assign(value="yes").iloc[:10].to_parquet())
    shutil.rmtree(folder / "run/checkpoints")
    run(folder)
    result = attrisk.load(folder / "run")
    assert result.findings[0].scenarios[0].attack_set.size == 30
    assert set(result.guesses.query("attack == 'lomia'").guess) == {"yes"}


def test_a_checkpoint_cannot_run_code(folder, capsys):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(folder / "planted"),)

    (file,) = (folder / "run/checkpoints").glob("score-*")
    replace_content(file, pickled(Planted()))
    assert run(folder, quiet=False) == {"score": 1}
    assert "mkdir has no place in a checkpoint" in capsys.readouterr().err
    assert not (folder / "planted").exists()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("attrisk.analyses.attribute.attacks.fitting", "contextlib"),
        ("attrisk.analyses.attribute.attacks.fitting", "contextlib.sys.exit"),
        ("attrisk.analyses.attribute.attacks", "__builtins__"),
        ("attrisk.analyses.attribute.stand_ins", "Table"),
        ("attrisk.core.locations", "Location"),
        ("numpy", "load"),
    ],
)
def test_a_checkpoint_cannot_reach_out_through_our_own_modules(module, name):
    planted = b"\x80\x04c%s\n%s\n." % (module.encode(), name.encode())
    with pytest.raises(pickle.UnpicklingError):
        unpickled(pa.compress(planted, "lz4", asbytes=True))
