"""Known columns that give the secret away, and those that only seem to."""

import numpy as np
import pytest
from sklearn.metrics import matthews_corrcoef

from attrisk.analyses.attribute.stand_ins import find_giveaways
from attrisk.data.secret_building import build_secret
from attrisk.data.staging import stage
from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.sections import ReadOptions
from tests.analyses.proxies.support import ADULT_COLUMNS, adult_files, noise, noisy_copy


def found_in(table, column, one_hot=(), **spec):
    secret = build_secret(SensitiveSpec(column=column, **spec), table, one_hot)
    return {found.column: found for found in find_giveaways(table, secret, list(table.columns))}


def test_relationship_gives_away_marriage_in_adult_and_nothing_gives_away_race():
    table = stage({"train": adult_files()[0]}, ReadOptions(columns=ADULT_COLUMNS))
    (found,) = found_in(table, "marital-status").values()
    assert (found.column, found.value) == ("relationship", "Married-civ-spouse")
    assert "'relationship'" in found.warning
    assert not found_in(table, "race")


@pytest.mark.parametrize("records", [36, 50_000])
def test_the_other_half_of_a_one_hot_pair_unless_the_spec_groups_them(records):
    female = np.arange(records) % 2
    table = stage({"train": noise(records, 7, 0).assign(sex_F=female, sex_M=1 - female)})
    found = found_in(table, "sex_F")
    assert list(found) == ["sex_M"]
    assert found["sex_M"].mcc == pytest.approx(1)
    assert not found_in(table, "sex", ["sex_F", "sex_M"])


def test_numbers_gaps_and_rare_values_give_secrets_away():
    random = np.random.default_rng(0)
    level = random.normal(size=10_000)
    ill = level > 2.3
    frame = noise(10_000, 3, 0).assign(
        ill=ill, level=level, dose=np.where(ill, random.random(10_000), np.nan)
    )
    assert set(found_in(stage({"train": frame}), "ill")) == {"level", "dose"}


def test_the_score_is_the_look_ups_mcc():
    frame = noise(10_000, 1, 0)
    frame = frame.assign(close=noisy_copy(frame["c0"], 0.1, 0), loose=noisy_copy(frame["c0"], 0.4, 1))
    (found,) = found_in(stage({"train": frame}), "c0").values()
    assert found.mcc == pytest.approx(matthews_corrcoef(frame["c0"], frame["close"]))
    assert found.accuracy == pytest.approx((frame["c0"] == frame["close"]).mean())


@pytest.mark.parametrize("records", [8, 30, 200, 5_000])
def test_identifiers_and_noise_never_warn(records):
    for seed in range(5):
        frame = noise(records, 14, seed).assign(row=range(records), name=[f"n{n}" for n in range(records)])
        assert not found_in(stage({"train": frame}), "c0")


def test_a_row_number_warns_only_when_the_file_was_sorted_by_the_secret():
    frame = noise(2_000, 3, 0).assign(before=range(2_000)).sort_values("c0").assign(after=range(2_000))
    assert list(found_in(stage({"train": frame}), "c0")) == ["after"]
