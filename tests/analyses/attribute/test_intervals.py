"""Intervals against populations whose true figures are known."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import matthews_corrcoef

from attrisk.analyses import intervals
from attrisk.analyses.intervals import (
    advantage_interval,
    difference,
    mcc_interval,
    paired_interval,
    strongest,
)
from attrisk.formats.summary import Estimate

DRAWS = 300


def shares(prior, skill):
    """Of (value, guess), for a guess whose MCC and whose advantage on each value are `skill`."""
    return skill * np.diag(prior) + (1 - skill) * np.outer(prior, prior)


def tables(cells, n, seed=0):
    return np.random.default_rng(seed).multinomial(n, cells.ravel(), DRAWS).reshape(DRAWS, *cells.shape)


def assert_covers(bounds, truth):
    """Often enough, and not by being needlessly wide."""
    low, high = np.array(bounds).T
    covered = int(((low <= truth) & (truth <= high)).sum())
    assert binomtest(covered, len(low), 0.95, alternative="less").pvalue > 0.01
    assert covered < len(low)


@pytest.mark.parametrize(
    ("prior", "skill", "n"),
    [
        ((0.5, 0.5), 0.0, 36),
        ((0.8, 0.2), 0.5, 300),
        ((0.97, 0.03), 0.3, 2_000),
        ((0.5, 0.3, 0.15, 0.05), 0.2, 200),
        ((0.05,) * 20, 0.1, 500),
    ],
)
def test_mcc_intervals_cover(prior, skill, n):
    assert_covers([mcc_interval(table).bounds() for table in tables(shares(prior, skill), n)], skill)


def test_advantage_intervals_cover():
    found = [advantage_interval(table, 2) for table in tables(shares((0.6, 0.35, 0.05), 0.4), 800)]
    assert_covers([interval.bounds() for interval in found], 0.4)


def test_differences_of_splits_cover():
    pairs = zip(tables(shares((0.7, 0.3), 0.6), 900), tables(shares((0.7, 0.3), 0.2), 200, 1), strict=True)
    assert_covers([(mcc_interval(train) - mcc_interval(holdout)).bounds() for train, holdout in pairs], 0.4)


@pytest.mark.parametrize("values", [2, 13])
def test_paired_intervals_cover_and_are_narrower_than_unpaired_ones(values):
    """The first guess copies the second, except on the tenth of records that it knows."""
    second, same = shares((1 / values,) * values, 0.5), np.eye(values)
    drawn = tables(second[:, None, :] * (0.9 * same[None] + 0.1 * same[:, :, None]), 2_000)
    assert_covers([paired_interval(table).bounds() for table in drawn], 0.05)
    unpaired = mcc_interval(drawn[0].sum(axis=2)) - mcc_interval(drawn[0].sum(axis=1))
    assert paired_interval(drawn[0]).below < unpaired.below / 2


def test_a_family_of_intervals_holds_together():
    drawn = np.random.default_rng(0).multinomial(150, shares((0.7, 0.3), 0).ravel(), (100, 20))
    intervals = [{str(at): mcc_interval(one.reshape(2, 2)) for at, one in enumerate(row)} for row in drawn]

    def misses(family):
        return sum(one.low > 0 or one.floor > 0 for one in (strongest(row, family) for row in intervals))

    assert misses(20) <= 5 < 25 <= misses(1)


def test_the_normal_approximation_agrees_with_the_draws(monkeypatch):
    table = tables(shares((0.4, 0.3, 0.2, 0.1), 0.5), 1_000)[0]
    drawn = mcc_interval(table)
    monkeypatch.setattr(intervals, "_MOST_VALUES_DRAWN", 2)
    assert mcc_interval(table).bounds() == pytest.approx(drawn.bounds(), abs=0.005)
    truth, guess = np.divmod(np.repeat(np.arange(16), table.ravel()), 4)
    assert mcc_interval(table).value == pytest.approx(matthews_corrcoef(truth, guess))


def test_billions_of_records_do_not_overflow():
    interval = mcc_interval((shares((0.5, 0.5), 0.5) * 8e12).astype(np.int64))
    assert interval.bounds() == pytest.approx((0.5, 0.5), abs=1e-5)


def test_a_difference_of_estimates_adds_their_errors_in_squares():
    change = difference(Estimate(value=0.5, low=0.47, high=0.56), Estimate(value=0.2, low=0.12, high=0.24))
    assert (change.value, change.low, change.high) == pytest.approx((0.3, 0.25, 0.4))
