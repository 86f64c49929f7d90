"""The ROC figures against scikit-learn's, and their intervals against a known truth."""

import numpy as np
import pytest
from scipy.stats import binom, norm
from sklearn.metrics import roc_auc_score, roc_curve

from attrisk.analyses.membership.roc import Roc


def drawn(random, members, others, lead):
    is_member = np.arange(members + others) < members
    return random.normal(size=len(is_member)) + lead * is_member, is_member


@pytest.mark.parametrize("seed", range(30))
def test_the_figures_are_those_of_a_threshold_and_ties_stand_in_a_random_order(seed):
    random = np.random.default_rng(seed)
    scores, is_member = drawn(random, *random.integers(20, 900, 2), random.uniform(0, 3))
    rates, found, _ = roc_curve(is_member, scores, drop_intermediate=False)
    assert np.isin(np.round(Roc.of(scores, is_member).points(), 9), np.round([rates, found], 9)).all()
    tied = scores.round(seed % 3 - 1)
    shuffled = [Roc.of(tied + random.random(len(tied)) * 1e-6, is_member) for _ in range(400)]
    for rate in (0.001, 0.01, 0.2):
        assert Roc.of(scores, is_member).tpr(rate) == found[rates <= rate].max()
        share, draws = Roc.of(tied, is_member).tpr_interval(rate), [one.tpr(rate) for one in shuffled]
        assert 0 <= share.low <= share.value <= share.high <= 1
        assert share.value == pytest.approx(np.mean(draws), abs=np.std(draws) / 5 + 1e-9)
    assert Roc.of(tied, is_member).auc().value == pytest.approx(roc_auc_score(is_member, tied))


@pytest.mark.parametrize(
    ("members", "others", "lead"),
    [(2_000, 150, 1), (2_000, 40, 0), (500, 60, 3), (100, 4_000, 2), (1_000, 1_000, 0)],
)
def test_intervals_cover_although_the_threshold_is_estimated(members, others, lead):
    random, trials = np.random.default_rng(0), 200
    rocs = [Roc.of(*drawn(random, members, others, lead)) for _ in range(trials)]
    truths = {
        norm.cdf(lead - norm.ppf(0.99)): lambda roc: roc.tpr_interval(0.01),
        norm.cdf(lead / 2**0.5): Roc.auc,
    }
    for truth, estimate in truths.items():
        assert sum(one.low <= truth <= one.high for one in map(estimate, rocs)) >= binom.ppf(
            0.01, trials, 0.95
        )


def test_the_figure_is_that_of_an_attacker_who_picks_among_ties():
    # Half of the members and 5% of the others tie at the top. Naming a fifth of those finds 10%.
    scores = np.repeat([1, 0, 1, 0], [2_000, 2_000, 200, 3_800])
    share = Roc.of(scores, np.arange(8_000) < 4_000).tpr_interval(0.01)
    assert 0.06 < share.low < 0.1 < share.high < 0.15
    assert share.value == pytest.approx(0.1, abs=0.003)


def test_a_choice_among_attacks_lowers_only_the_lower_bound():
    roc = Roc.of(*drawn(np.random.default_rng(0), 1_000, 1_000, 1))
    alone, chosen, family = (roc.tpr_interval(0.01, *widening) for widening in ((), (1, 4), (4, 1)))
    assert family.low == chosen.low < alone.low
    assert family.high > chosen.high == alone.high


def test_a_small_holdout_can_still_show_a_large_leak():
    share = Roc.of(*drawn(np.random.default_rng(0), 1_000, 100, 10)).tpr_interval(0.01)
    # No non-member of 100 is above the threshold, so its false-positive rate is under 3.6%.
    assert share.low == pytest.approx(0.01 / (1 - 0.025 ** (1 / 100)), rel=0.15)
