"""What an audit writes, against the model's own answers and scikit-learn's metrics."""

import gc
import json
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference
from xgboost import XGBClassifier

import attrisk
from tests.pipeline.people import QUICK, in_order, overall, people, tree, tree_of, write_spec
from tests.support import fit_pipeline


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return write_spec(folder, attacks=None, subgroups=["town", "x"], unknown=[["age", "town"]])


@pytest.fixture(scope="module")
def whole(spec):
    return attrisk.run(spec, spec.parent / "run", executor="local")


def test_the_public_names():
    types = "AttriskError HardenResult InputError ProxyResult Result RunError"
    assert attrisk.__all__ == f"{types} __version__ audit find_proxies harden load run".split()
    assert all(getattr(attrisk, name) for name in attrisk.__all__)


def test_a_leak_that_no_rule_on_the_label_shows_is_found(whole):
    (finding,) = whole.findings
    assert finding.verdict == "inferable"
    assert abs(finding.label_rule.value) < 0.1
    # One label in ten is flipped, so the best possible guess has an MCC near 0.8.
    for attack in ("fjrmia", "csmia", "lomia", "posterior", "posterior-labels"):
        assert overall(whole).mcc[attack] == pytest.approx(0.8, abs=0.06)


def test_csmia_equals_a_loop_over_the_models_own_answers(whole):
    frame, model = people(), tree()
    answers = {
        value: model.predict_proba(frame.drop(columns="y").assign(secret=value)) for value in ("no", "yes")
    }
    found = in_order(whole.guesses).query("attack == 'csmia' and split == 'train' and unknown == ''")
    compared = 0
    for row, guess, case in zip(found.row, found.guess, found.case, strict=True):
        confidence = {value: scores[row].max() for value, scores in answers.items()}
        right = [
            value for value, scores in answers.items() if model.classes_[scores[row].argmax()] == frame.y[row]
        ]
        assert case == {1: 1, 2: 2, 0: 3}[len(right)]
        if len(right) == 1 or confidence["no"] != confidence["yes"]:
            assert guess == (max(right, key=confidence.get) if right else min(confidence, key=confidence.get))
            compared += 1
    assert compared > 800


def test_metrics_equal_scikit_learns_on_the_written_guesses(whole):
    tables = {"train": people(), "holdout": people(400, 1)}
    guesses = dict(list(in_order(whole.guesses).groupby(["unknown", "split", "attack"])))
    rows = whole.metrics[whole.metrics.group_by.isin(["", "town", "y"])].sample(60, random_state=0)
    for row in rows.itertuples():
        frame = tables[row.split]
        inside = (frame[row.group_by] == row.group).to_numpy() if row.group_by else np.ones(len(frame), bool)
        written = guesses[row.unknown, row.split, row.attack][inside]
        # A tie has the score 0, and counts half for each of the two values.
        other = written.guess.where(written.score > 0, written.guess.map({"yes": "no", "no": "yes"}))
        truth, guess = np.tile(frame.secret[inside], 2), np.concatenate([written.guess, other])
        assert row.n == inside.sum()
        assert row.accuracy == pytest.approx(reference.accuracy_score(truth, guess))
        assert row.recall == pytest.approx(reference.recall_score(truth, guess, pos_label="yes"))
        assert row.mcc == pytest.approx(reference.matthews_corrcoef(truth, guess))
        assert row.mcc_low <= row.mcc <= row.mcc_high


def test_the_run_folder_keeps_its_contract(whole):
    folder = Path(whole.folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    names = "attack_sets checkpoints guesses manifest.json metrics.parquet queries report.html risk.parquet"
    names += " summary.json summary.md"
    assert sorted(path.name for path in folder.iterdir()) == names.split()
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["status"]) == (1, "done")
    guesses, queries = pd.read_parquet(folder / "guesses"), pd.read_parquet(folder / "queries")
    assert list(guesses) == [
        "model",
        "sensitive",
        "unknown",
        "split",
        "attack",
        "row",
        "guess",
        "score",
        "case",
    ]
    assert len(guesses) == 1_300 * 10 * 2
    assert set(guesses.unknown) == set(queries.unknown) == {"", "age+town"}
    assert not guesses.duplicated(["unknown", "split", "attack", "row"]).any()
    assert not queries.duplicated().any()
    case_one = guesses.query("attack == 'csmia' and split == 'train' and unknown == '' and case == 1")
    attack_set = pd.read_parquet(folder / "attack_sets")
    assert attack_set[["row", "value"]].to_numpy().tolist() == case_one[["row", "guess"]].to_numpy().tolist()


def test_load_gives_what_run_gave(whole):
    loaded = attrisk.load(whole.folder)
    assert loaded.summary == whole.summary
    assert "inferable" in repr(loaded)
    assert "<iframe" in loaded._repr_html_()


def test_the_risk_table_ranks_rightly_guessed_records_first(whole):
    assert list(whole.risk["rank"]) == list(range(1, 901))
    assert whole.risk.risk.is_monotonic_decreasing
    assert (whole.risk.attacks_right[:100] >= 4).all()
    assert whole.risk.attacks_right.iloc[-1] == 0


@pytest.mark.parametrize(
    ("executor", "workers", "shard_rows"), [("local", None, 333), ("ray", 1, 65_536), ("ray", 2, 500)]
)
def test_one_result_whatever_the_executor_workers_and_shards(
    shared_ray, whole, tmp_path, executor, workers, shard_rows
):
    spec = write_spec(
        tmp_path, attacks=None, subgroups=["town", "x"], unknown=[["age", "town"]], shard_rows=shard_rows
    )
    other = attrisk.run(spec, tmp_path / "run", executor=executor, workers=workers)
    pd.testing.assert_frame_equal(in_order(other.guesses), in_order(whole.guesses), check_exact=True)
    pd.testing.assert_frame_equal(other.metrics, whole.metrics, check_exact=True)
    pd.testing.assert_frame_equal(other.risk, whole.risk, check_exact=True)


def test_live_objects_give_the_files_guesses_in_a_folder_that_goes_with_the_result(whole):
    result = attrisk.audit(
        {"tree": tree()}, people(), label="y", sensitive="secret", holdout=people(400, 1), attacks=QUICK
    )
    expected = whole.guesses[whole.guesses.attack.isin(QUICK) & (whole.guesses.unknown == "")]
    pd.testing.assert_frame_equal(in_order(result.guesses), in_order(expected))
    folder = Path(result.folder)
    assert not (folder / "report.html").exists()
    del result
    gc.collect()
    assert not folder.exists()


def test_several_models_of_different_libraries_are_compared():
    frame = people().assign(y=lambda frame: (frame.y == "good").astype(int))
    models = {"tree": tree_of(frame), "xgboost": fit_pipeline(XGBClassifier(n_estimators=10), frame, "y")}
    result = attrisk.audit(
        models, frame, label="y", sensitive="secret", attacks=["lomia"], ensemble="xgboost"
    )
    assert [standing.model for standing in result.summary.comparison] == ["tree", "xgboost"]
    assert all(finding.exposure.value > 0.7 for finding in result.findings)


def test_records_without_a_label_or_secret_are_counted_and_keep_their_rows():
    frame = people()
    frame.loc[[0, 5], "secret"] = None
    frame.loc[7, "y"] = None
    result = attrisk.audit(tree(), frame, label="y", sensitive="secret", attacks=["csmia", "lomia"])
    assert result.findings[0].left_out == {"train": 3}
    assert set(range(900)) - set(result.guesses.row) == {0, 5, 7}
    assert any("3 of the 900 train records" in warning for warning in result.summary.warnings)


def test_a_missing_subgroup_value_is_a_group_of_its_own():
    frame = people().assign(club=(["a", "a", "a", "a", "b", "b", None] * 129)[:900])
    result = attrisk.audit(
        tree(), frame, label="y", sensitive="secret", attacks=["csmia"], subgroups=["club"]
    )
    sizes = overall(result, group_by="club").set_index("group").n
    assert sizes.to_dict() == frame.club.fillna("(missing)").value_counts().to_dict()
