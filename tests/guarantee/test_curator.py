"""The curator's noise, its bounds and its accounts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import minimize_scalar
from scipy.stats import kstest, norm

from attrisk.guarantee.curator import DELTA, SENSITIVITY, Curator, epsilon_for, rho_for
from attrisk.guarantee.quantiles import quantiles, single


class Exact(Curator):
    def _released(self, mechanism, exact, rho, failure=0):
        return exact


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_a_person_moves_the_sums_by_no_more_than_the_sensitivity_whatever_is_passed(data):
    count, width = data.draw(st.integers(2, 40)), data.draw(st.integers(1, 5))
    people, cells = (data.draw(arrays(np.intp, count, elements=st.integers(0, most))) for most in (4, 2))
    terms = data.draw(arrays(np.float32, (width, count), elements=st.floats(width=32)))
    rest = people != people[0]

    with np.errstate(all="ignore"):
        with_them = Exact(1, people).sums(cells, 3, 1, terms).sums
        without = Exact(1, people[rest]).sums(cells[rest], 3, 1, terms[:, rest]).sums

    assert np.linalg.norm(with_them - without) <= 1


def test_the_noise_is_gaussian_with_the_scale_that_the_share_pays_for():
    curator, nobody = Curator(0.2, np.zeros(0, int)), np.zeros(0, int)
    first, second = (curator.sums(nobody, 10_000, 0.25) for _ in range(2))

    assert first.noise == pytest.approx((2 * 0.05) ** -0.5, 1e-3)
    assert kstest(first.sums[0] / first.noise, "norm").pvalue > 1e-6
    assert abs(np.corrcoef(first.sums[0], second.sums[0])[0, 1]) < 0.06
    assert (first.sums * SENSITIVITY % 1 == 0).all()
    assert curator.spent == pytest.approx(0.1, 1e-3)


def test_it_answers_nothing_beyond_the_budget():
    curator, cells = Curator(0.2, np.arange(5)), np.zeros(5, int)
    curator.sums(cells, 1, 0.6)
    with pytest.raises(RuntimeError, match="budget"):
        curator.common(pd.Series(list("aaaaa")), 0.41)


def test_a_list_names_common_values_in_order_and_none_of_one_person():
    values = pd.Series([*"z" * 300, *"b" * 300, *["crowd of one"] * 5_000, None, None, "rare", "rare"])
    people = np.where(values == "crowd of one", -1, np.arange(len(values)))

    assert Curator(0.1, people).common(values, 0.1) == ["b", "z"]


@pytest.mark.parametrize("found", [0.011, 0.02, 0.05, 0.2, 0.9])
def test_the_budget_proves_the_limit(found):
    rho = rho_for(found)
    # Renyi divergence of order a bounds the share found by (0.01 exp(a rho))^(1 - 1/a).
    best = minimize_scalar(
        lambda a: (1 - 1 / a) * (np.log(0.01) + a * rho), bounds=(1, 1e3), method="bounded"
    )

    assert found * 0.999 < np.exp(best.fun) < found
    assert norm.cdf(norm.ppf(0.01) + np.sqrt(2 * rho)) < found  # the best test of Gaussian noise


@pytest.mark.parametrize("rho", [0.001, 0.17, 4])
def test_epsilon_lies_between_that_of_gaussian_noise_and_the_simple_bound(rho):
    epsilon, shift = epsilon_for(rho), np.sqrt(2 * rho)
    delta = norm.cdf(shift / 2 - epsilon / shift) - np.exp(epsilon) * norm.cdf(-shift / 2 - epsilon / shift)

    assert delta < DELTA
    assert epsilon < rho + 2 * np.sqrt(rho * np.log(1 / DELTA))


@pytest.mark.parametrize("found", [0, 0.005, 0.01])
def test_no_budget_proves_what_chance_finds(found):
    assert rho_for(found) == 0


@pytest.mark.parametrize(
    ("middle", "spread"), [(0, 1), (-5e-9, 1e-9), (2_010, 8), (1.7e9, 1e7), (-3e30, 1e30)]
)
def test_quantiles_are_found_at_any_scale_and_an_outlier_moves_none(middle, spread):
    numbers = np.append(np.random.default_rng(0).normal(middle, spread, 20_000), [1e300, -np.inf])
    found = quantiles(single(numbers), [0.1, 0.5, 0.9], Curator(0.17, np.arange(len(numbers))), 0.05)

    assert [(numbers < one).mean() for one in found] == pytest.approx([0.1, 0.5, 0.9], abs=0.05)


@pytest.mark.parametrize("below", [0, 50, 90, 130])
def test_a_narrow_range_is_not_widened_by_noise_or_by_a_few_people_across_a_line_of_the_grid(below):
    numbers = single(983_040 + np.random.default_rng(0).uniform(-below, 3_000 - below, 3_000))
    for _ in range(10):
        low, high = quantiles(numbers, [0.005, 0.995], Curator(0.17, np.arange(3_000)), 0.05)
        assert 1_500 < high - low < 6_000
