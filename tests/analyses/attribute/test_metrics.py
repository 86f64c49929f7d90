"""metrics.parquet against scikit-learn's metrics, record by record."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

from attrisk.analyses.attribute.attacks.fitting import choose_guesses
from attrisk.analyses.attribute.counts import Counts, Measurements
from attrisk.analyses.attribute.outcomes import Codebook, Outcomes
from attrisk.core.errors import InputError
from attrisk.core.metrics import proportion
from attrisk.formats.tables import METRICS_COLUMNS
from tests.analyses.attribute.support import COLUMNS as LEVELS
from tests.analyses.attribute.support import codebook_of, evidence_of, metrics_of, outcomes_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def table_of(truth, guess, groups=None, names=(), column="g", values=2):
    truth, rows = np.array(truth), np.arange(len(truth))
    guesses = {"csmia": choose_guesses(np.eye(values)[guess], 0, "train", rows)}
    outcomes = Outcomes(rows, truth, rows % 2, guesses, groups={column: np.array(groups)}, cases=rows % 3 + 1)
    codebook = Codebook(tuple(map(str, range(values))), 1, "y", ("0", "1"), {column: names} if names else {})
    return metrics_of([Measurements("m", "s", (), codebook, counts={"train": Counts.of(outcomes, codebook)})])


def part_of(outcomes, which):
    return outcomes.take(np.arange(len(outcomes))[which])


def members(outcomes, group_by, group):
    texts = {name: np.array(levels, object)[outcomes.groups[name]] for name, levels in LEVELS.items()}
    texts |= {
        "": np.full(len(outcomes), ""),
        "case": outcomes.cases.astype(str),
        "income": np.array(["low", "high"])[outcomes.labels],
        "sex+town": texts["sex"] + "+" + texts["town"],
    }
    return texts[group_by] == group


@pytest.mark.parametrize("most_crossed", [0, 10**6], ids=["grouping by grouping", "pooled"])
@pytest.mark.parametrize("prior", [(0.7, 0.3), (0.5, 0.3, 0.15, 0.05), (1 / 15,) * 15])
def test_every_row_equals_scikit_learn(prior, most_crossed, monkeypatch):
    monkeypatch.setattr("attrisk.analyses.attribute.counts._MOST_CROSSED", most_crossed)
    outcomes = outcomes_of(700, 0.4, prior=prior, attacks=["csmia"])
    tied = np.arange(700) % 5 == 0
    # A tie is between all the values or some, and counts for each of those in equal parts.
    is_best = np.eye(len(prior), dtype=bool)[outcomes.guesses["csmia"].values]
    is_best[tied] = np.random.default_rng(0).random((tied.sum(), len(prior))) < 0.8
    is_best[tied, :2] = True
    outcomes = replace(outcomes, guesses={"csmia": choose_guesses(1.0 * is_best, 0, "train", outcomes.rows)})
    table = metrics_of([evidence_of(outcomes)])
    assert table.groupby("group_by").n.sum().to_dict() == dict.fromkeys(
        ["", "case", "income", "sex", "town", "sex+town"], 700
    )
    for row in table.itertuples():
        inside = members(outcomes, row.group_by, row.group)
        records, guess = np.nonzero(is_best & inside[:, None])
        truth, every = outcomes.truth[records], np.arange(len(prior))
        parts = {"sample_weight": 1 / is_best.sum(axis=1)[records]}
        scores = sk.precision_recall_fscore_support(
            truth, guess, labels=every, zero_division=np.nan, **parts
        )[:3]
        table_by_hand = sk.confusion_matrix(truth, guess, labels=every, **parts)
        wrongly = table_by_hand.sum(axis=0) - table_by_hand.diagonal()
        fpr = wrongly / (table_by_hand.sum() - table_by_hand.sum(axis=1))
        wanted = [one[1] if len(prior) == 2 else np.nanmean(one) for one in (*scores, fpr)]
        recalls = scores[1][~np.isnan(scores[1])]
        assert [row.precision, row.recall, row.f1, row.fpr] == pytest.approx(wanted, abs=1e-5, nan_ok=True)
        assert row.g_mean == pytest.approx(recalls.prod() ** (1 / len(recalls)), abs=1e-5)
        assert row.accuracy == pytest.approx(sk.accuracy_score(truth, guess, **parts), abs=1e-5)
        assert row.mcc == pytest.approx(sk.matthews_corrcoef(truth, guess, **parts), abs=1e-5)
        assert (row.n, row.tied) == (inside.sum(), pytest.approx(tied[inside].mean()))
        assert row.target_accuracy == pytest.approx(outcomes.right[inside].mean())
        assert row.case_1_right == (outcomes.case_one_values[inside] == outcomes.truth[inside]).sum()
    for metric in ("accuracy", "precision", "recall", "f1", "fpr", "g_mean", "mcc"):
        assert (table[f"{metric}_low"] <= table[metric]).all()
        assert (table[metric] <= table[f"{metric}_high"] + 1e-12).all()
        assert (table[f"{metric}_low"] < table[f"{metric}_high"]).all()


def test_the_promised_columns_come_first():
    promised = "model sensitive unknown split attack group_by group n accuracy precision recall f1 fpr g_mean"
    table = table_of([0, 1], [0, 1])
    assert list(table) == list(METRICS_COLUMNS)
    assert list(table)[:17] == [*promised.split(), "mcc", "mcc_low", "mcc_high"]
    assert table.loc[0, ["unknown", "group_by", "group"]].tolist() == ["", "", ""]


def test_a_scenario_is_named_by_its_sorted_columns_and_borrows_the_targets_accuracy():
    outcomes = outcomes_of(200, attacks=["csmia"])
    partial = evidence_of(replace(outcomes, right=None), unknown=("town", "job"))
    table = metrics_of([evidence_of(outcomes), partial]).query("group_by != 'case'")
    full, hidden = (table[table.unknown == unknown] for unknown in ("", "job+town"))
    assert hidden.target_accuracy.tolist() == full.target_accuracy.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_shards_add_up_to_the_whole(seed):
    outcomes, codebook = outcomes_of(300, 0.3, prior=(0.5, 0.3, 0.2), seed=seed), codebook_of(3)
    outcomes = replace(outcomes, out_of_fold={"lomia": outcomes.guesses["csmia"]})
    cuts = np.sort(np.random.default_rng(seed).integers(0, 300, 4))
    shards = [part_of(outcomes, which) for which in np.split(np.arange(300), [0, *cuts])]
    first, *others = [pickle.loads(pickle.dumps(Counts.of(shard, codebook))) for shard in shards]
    added, whole = sum(others[::-1], first), evidence_of(outcomes)
    np.testing.assert_array_equal(added.paired, whole.counts["train"].paired)
    np.testing.assert_array_equal(
        added.out_of_fold["lomia"].sum(axis=0), whole.counts["train"].confusion("csmia")
    )
    pd.testing.assert_frame_equal(metrics_of([replace(whole, counts={"train": added})]), metrics_of([whole]))


def test_narrow_integer_codes_do_not_overflow():
    truth = np.arange(1_000).astype(np.int16) % 100
    outcomes = outcomes_of(1_000, prior=(0.01,) * 100, attacks=["informed", "imputation"])
    perfect = choose_guesses(np.eye(100)[truth], 0, "train", outcomes.rows)
    outcomes = replace(
        outcomes, truth=truth.astype(np.int8), guesses=dict.fromkeys(outcomes.guesses, perfect)
    )
    counts = Counts.of(outcomes, codebook_of(100))
    assert (
        np.einsum("iii->", counts.paired)
        == np.einsum("gii->", counts.by["case"].confusions["informed"])
        == 1_000
    )


def test_a_constant_guess_has_mcc_0_with_a_real_interval_and_no_precision():
    row = table_of([0, 1] * 18, [0] * 36).iloc[0]
    assert (row.mcc, row.recall, row.f1, row.g_mean) == (0, 0, 0, 0)
    assert np.isnan(row.precision)
    assert row.mcc_low < -0.2 < 0.2 < row.mcc_high


def test_a_constant_truth_has_no_mcc():
    row = table_of([1] * 10, [0, 1] * 5).iloc[0]
    assert row[["mcc", "mcc_low", "mcc_high", "fpr", "g_mean"]].isna().all()
    assert (row.accuracy, row.recall) == (0.5, 0.5)


@pytest.mark.parametrize(("guess", "mcc"), [([0, 1] * 5, 1), ([1, 0] * 5, -1)])
def test_none_right_and_all_right_have_finite_intervals(guess, mcc):
    row = table_of([0, 1] * 5, guess).iloc[0]
    assert row.mcc == mcc
    assert 0.2 < row.mcc_high - row.mcc_low < 1
    assert 0.2 < row.accuracy_high - row.accuracy_low < 0.5


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (2, 10), (10, 10), (333, 1_000)])
def test_proportions_have_wilsons_interval(hits, trials):
    found = proportion(np.array(hits), np.array(trials))
    assert (found.low, found.high) == pytest.approx(binomtest(hits, trials).proportion_ci(method="wilson"))


def test_a_subgroup_called_case_is_kept_apart_from_the_cases():
    table = table_of([0, 1] * 3, [0, 1] * 3, [0, 0, 1, 1, 1, 1], ("a", "b"), column="case")
    assert table[table.group_by == "case"].group.tolist() == ["1", "2", "3"]
    assert table[table.group_by == "case (subgroup)"].n.tolist() == [2, 4]


def test_too_many_cells_are_refused():
    with pytest.raises(InputError, match="'g' has 1,000 groups"):
        table_of([0, 1], [0, 1], [0, 1], tuple(map(str, range(1_000))), values=100)
