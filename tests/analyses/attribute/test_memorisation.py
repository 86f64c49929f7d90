"""The gap's interval, added leakage beyond the holdout's, and certainty, on draws whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from attrisk.analyses.attribute.certainty import certainty_about_a_few, lift_histogram
from attrisk.analyses.attribute.memorisation import _gap
from attrisk.policy.doubts import doubt
from tests.analyses.attribute.support import finding_of, planted
from tests.policy.support import ruling_of


@pytest.mark.parametrize(
    ("labels", "values", "records"), [(2, 2, 60), (2, 2, 3_000), (3, 4, 400), (10, 20, 1_000)]
)
def test_the_gaps_interval_covers_0_whatever_the_two_mixes(labels, values, records):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        guessing = random.dirichlet(np.full(values, 0.7), (labels, values))
        mixes = random.dirichlet(np.full(labels * values, 3), 2).reshape(2, labels, values, 1)
        train, holdout = (random.multinomial(records, (mix * guessing).ravel()) for mix in mixes)
        if gap := _gap(*(1.0 * counts.reshape(guessing.shape) for counts in (train, holdout))):
            covered.append(gap.bounds()[0] <= 0 <= gap.bounds()[1])
    assert len(covered) > 250
    assert 0.92 <= np.mean(covered) <= (0.98 if records == 3_000 else 1)


@pytest.mark.parametrize(
    ("on_holdout", "added", "verdict"),
    [(0.6, 0, "inferable"), (0.3, 0.3, "memorised"), (0, 0.3, "memorised")],
)
def test_added_counts_only_beyond_the_holdouts(on_holdout, added, verdict):
    skills = {"informed": 0.6, "imputation": 0.3}
    finding = finding_of(planted(8_000, skills, holdout={**skills, "informed": on_holdout}))
    assert (finding.verdict, finding.added.value) == (verdict, pytest.approx(added, abs=0.05))
    assert finding.scenarios[0].added_on_train.value == pytest.approx(0.3, abs=0.04)


def test_a_holdout_in_doubt_meets_no_limit_on_memorisation_and_leaves_the_others():
    measured = replace(planted(8_000), overlaps=(doubt("holdout-overlaps", problem="The holdout overlaps."),))
    checks = ruling_of(measured, max_exposure=0.3, max_memorisation=0.3).checks
    assert [(one.outcome, one.doubts) for one in checks] == [
        ("met", ()),
        ("undecided", ("holdout-overlaps",)),
    ]


def histogram(random, records, share_of_ones, singled_out=0):
    """The model favours the value 1, so its holders have the high lifts."""
    truth = 1 * (random.random(records) < share_of_ones)
    lifts = (truth - 0.5) * random.random(records)
    lifts[:singled_out] = 0.9
    return lift_histogram(lifts, random.integers(0, 2, records), truth, None, 2, 2)


def test_certainty_is_not_fooled_by_another_mix_of_values_and_finds_100_among_20_000():
    random = np.random.default_rng(0)

    def ratio(singled_out):
        splits = histogram(random, 20_000, 0.5, singled_out), histogram(random, 10_000, 0.1)
        return certainty_about_a_few(*splits, ["a", "b"]).ratio_low

    assert np.mean([ratio(0) > 1 for _ in range(40)]) <= 0.05
    assert ratio(100) > 2
