"""The filters against their definitions, and the distance step against the paper."""

import itertools

import numpy as np
import pytest

from attrisk.analyses.proxies.filter_rankings import cfs, distances, fcbf

# The paper's Table 2: each target's top three by chi-square, CFS and FCBF. Its columns are F1 to F12;
# 13 is hours-per-week, which it ranks once although it left that column out.
TABLE_2 = {
    1: ([4, 9, 7], [4], [4, 6]),
    2: ([9, 4, 8], [4, 8, 9], [4, 8, 9]),
    3: ([5, 7, 9], [5], [5, 9, 10]),
    4: ([1, 7, 2], [1, 2, 7], [1, 2, 7]),
    5: ([3, 7, 9], [3], [3, 6, 7]),
    6: ([8, 5, 7], [8], [5, 8]),
    7: ([5, 3, 4], [5], [4, 5]),
    8: ([6, 2, 4], [6], [6, 2]),
    9: ([5, 3, 7], [3, 5, 2], [3, 2, 11]),
    10: ([3, 5, 9], [3, 5, 2], [2, 3, 13]),
    11: ([9, 10, 5], [9], [8, 9, 10]),
    12: ([9, 10, 5], [3, 9], [8, 9]),
}
TABLE_3 = """
    - 9 9 0 9 7 8 9 7 9 9 9
    9 - 9 1 9 9 9 4 4 9 9 9
    9 9 - 9 0 9 7 9 6 8 9 9
    0 4 9 - 9 9 5 9 9 9 9 9
    9 9 0 9 - 7 6 9 8 9 9 9
    9 9 9 9 4 - 8 1 9 9 9 9
    9 9 7 5 1 9 - 9 9 9 9 9
    9 5 9 8 9 0 9 - 9 9 9 9
    9 6 1 9 4 9 8 9 - 9 8 9
    9 5 1 9 5 9 9 9 8 - 9 9
    9 9 9 9 8 9 9 6 1 6 - 9
    9 9 6 9 8 9 9 6 2 7 9 -
"""


def test_the_papers_table_2_gives_its_table_3():
    rankings = {
        target: dict(zip(("chi-square", "cfs", "fcbf"), ranked, strict=True))
        for target, ranked in TABLE_2.items()
    }
    matrix = distances(rankings)
    assert [str(matrix[target].get(other, "-")) for target in TABLE_2 for other in TABLE_2] == TABLE_3.split()


def random_uncertainty(columns, seed):
    points = np.random.default_rng(seed).normal(size=(columns, 6))
    return np.corrcoef(points) ** 2


def merit(uncertainty, target, subset):
    n = len(subset)
    with_target = np.mean([uncertainty[target, column] for column in subset])
    between = np.mean([uncertainty[pair] for pair in itertools.combinations(subset, 2)] or [0])
    return n * with_target / np.sqrt(n + n * (n - 1) * between)


def plain_best_first(uncertainty, target):
    """Hall's search, keeping every subset that it meets."""
    waiting, seen, best, best_merit, stale = {(): 0}, set(), (), 0, 0
    while waiting and stale < 5:
        subset = max(waiting, key=waiting.get)
        del waiting[subset]
        others = [column for column in range(len(uncertainty)) if column not in (target, *subset)]
        children = {
            (*subset, column): merit(uncertainty, target, (*subset, column))
            for column in others
            if frozenset((*subset, column)) not in seen
        }
        seen.update(map(frozenset, children))
        waiting |= children
        stale += 1
        if children and max(children.values()) > best_merit + 1e-5:
            best, best_merit, stale = max(children, key=children.get), max(children.values()), 0
    return best


@pytest.mark.parametrize("columns", [2, 6, 40])
def test_cfs_equals_a_plain_best_first_search(columns):
    for seed in range(10):
        uncertainty = random_uncertainty(columns, seed)
        assert cfs(uncertainty, 0) == plain_best_first(uncertainty, 0)


def test_cutting_a_long_search_short_keeps_its_first_three():
    for seed in range(5):
        uncertainty = np.random.default_rng(seed).uniform(0.01, 0.02, (20, 20))
        uncertainty += uncertainty.T
        short, whole = cfs(uncertainty, 0), plain_best_first(uncertainty, 0)
        assert len(short) < len(whole)
        assert short[:3] == whole[:3]


def test_cfs_finds_the_subset_of_highest_merit_among_few_columns():
    subsets = [subset for n in (1, 2, 3) for subset in itertools.combinations((1, 2, 3), n)]
    for seed in range(30):
        uncertainty = random_uncertainty(4, seed)
        best = max(merit(uncertainty, 0, subset) for subset in subsets)
        assert merit(uncertainty, 0, cfs(uncertainty, 0)) == pytest.approx(best, abs=1e-4)


def test_fcbf_equals_its_definition():
    for seed in range(30):
        uncertainty, kept = random_uncertainty(12, seed), []
        for column in sorted(range(1, 12), key=lambda column: -uncertainty[0, column]):
            if all(uncertainty[other, column] < uncertainty[0, column] for other in kept):
                kept.append(column)
        assert list(fcbf(uncertainty, 0)) == kept
