"""Contingency tables and their measures, against pandas, scipy and scikit-learn."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import normalized_mutual_info_score

from attrisk.analyses.proxies import association
from attrisk.analyses.proxies.association import measure_codes
from attrisk.analyses.proxies.search import associate
from attrisk.core.progress import Progress
from attrisk.data.levels import levels_of
from attrisk.data.staging import stage
from attrisk.runtime.executor import IN_PROCESS


def associations_of(**splits):
    table = stage(splits)
    sample = table.read("train", 0, table.sizes["train"])
    levels = {name: levels_of(column, sample[name], most=255) for name, column in table.columns.items()}
    return associate(table, levels, IN_PROCESS, Progress(quiet=True).stage)


def related_texts(records, sizes, seed):
    random = np.random.default_rng(seed)
    common = random.integers(0, 1000, records)
    codes = [np.where(random.random(records) < 0.3, common, random.permutation(common)) % n for n in sizes]
    frame = pd.DataFrame(
        {f"c{index}": np.char.add("v", values.astype(str)) for index, values in enumerate(codes)}
    )
    return frame.assign(c1=frame["c1"].mask(random.random(records) < 0.1))


@pytest.mark.parametrize(
    ("records", "sizes"),
    [(60, [2, 3, 2, 5]), (5_000, [2, 3, 4, 255, 2, 17, 5]), (70_000, [2, 3, 32, 16, 16])],
)
def test_measures_equal_scipys_and_scikit_learns(records, sizes):
    frame = related_texts(records, sizes, seed=records)
    found = associations_of(train=frame)
    codes = [pd.factorize(frame[name], use_na_sentinel=False)[0] for name in frame]
    for i, j in itertools.combinations(range(len(sizes)), 2):
        table = stats.contingency.crosstab(codes[i], codes[j]).count
        pearson = stats.chi2_contingency(table, correction=False)
        g_test = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
        assert (
            found.measures["chi_square"][i, j]
            == found.measures["chi_square"][j, i]
            == pytest.approx(pearson.statistic)
        )
        assert found.measures["cramers_v"][i, j] == pytest.approx(stats.contingency.association(table))
        assert found.measures["uncertainty"][i, j] == pytest.approx(
            normalized_mutual_info_score(codes[i], codes[j])
        )
        p_value = max(pearson.pvalue, g_test.pvalue)
        assert found.measures["p_value"][i, j] == pytest.approx(p_value, rel=1e-6, abs=1e-300)


def test_shards_passes_and_splits_change_nothing(monkeypatch):
    frame = related_texts(2_000, [2, 3, 4, 9, 2, 2, 5, 3], seed=1)
    whole = associations_of(train=frame)
    monkeypatch.setattr(association, "SHARD_ROWS", 333)
    monkeypatch.setattr(association, "PASS_CELLS", 300)
    assert len(association.plan_passes([2, 4, 4, 9, 2, 2, 5, 3], 2_000)) > 1
    pieces = associations_of(train=frame[:1_500], holdout=frame[1_500:])
    np.testing.assert_array_equal(pieces.measures, whole.measures)


def test_a_wide_table_of_many_valued_columns_is_counted_in_bounded_memory():
    passes = association.plan_passes([200] * 300, 1_000_000)
    assert sum(reading.leading for reading in passes) == 300
    for reading in passes[-5:]:
        cells = sum(200 * 200 * (len(reading.packs) - index) for index in range(reading.leading))
        assert cells <= association.PASS_CELLS


def test_strength_takes_out_what_chance_gives():
    random = np.random.default_rng(0)
    many, few = random.integers(0, 200, 2_000), random.integers(0, 3, 2_000)
    unrelated, determined = measure_codes(many, few)[0], measure_codes(many, many % 3)[0]
    assert unrelated["cramers_v"] > 0.25
    assert unrelated["strength"] < 0.12
    assert determined["strength"] == pytest.approx(1, abs=0.06)
