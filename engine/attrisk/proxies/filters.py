"""The three filters. Each ranks a target's predictors, the best first; ties go to the earlier column."""

import heapq
from collections.abc import Iterable

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.proxies.association import Associations
from attrisk.proxies.model import Rankings

TOP = 3

_PATIENCE = 5  # subsets expanded in a row without a better merit, as in Hall's CFS
_LEAST_GAIN = 1e-5
_LARGEST_SUBSET = 12  # only the first three to enter count, and among noise a subset would grow to hundreds
_CHILDREN_KEPT = 32  # of each subset; the search ends long before it could turn to a worse one


def rank(associations: Associations, *, raw_chi_square: bool) -> dict[str, Rankings]:
    """Each filter's top three predictors, with every column as the target."""
    names = associations.names
    # Rounding lets equal scores tie, whatever order their sums were taken in.
    chi_square = (associations.chi_square if raw_chi_square else associations.cramers_v).round(10)
    uncertainty = associations.uncertainty.round(12)

    def top(ranked: Iterable[int]) -> tuple[str, ...]:
        return tuple(names[index] for index, _ in zip(ranked, range(TOP), strict=False))

    return {
        name: {
            "chi-square": top(by_score(chi_square, target)),
            "cfs": top(cfs(uncertainty, target)),
            "fcbf": top(fcbf(uncertainty, target)),
        }
        for target, name in enumerate(names)
    }


def by_score(scores: Floats, target: int) -> Ints:
    """The other columns that have any association with the target, by their score."""
    order = np.argsort(-scores[target], kind="stable")
    return np.asarray(order[(order != target) & (scores[target, order] > 0)])


def cfs(uncertainty: Floats, target: int) -> tuple[int, ...]:
    """The subset of highest merit that a best-first search finds, in the order that its columns entered.

    The merit of n columns is n mean(r_cf) / sqrt(n + n (n - 1) mean(r_ff)).
    """
    relevance = uncertainty[target]
    best: tuple[int, ...] = ()
    best_merit, stale = 0.0, 0
    queue = [(0.0, best, 0.0)]  # minus the merit, the subset, the square of the merit's denominator
    seen: set[frozenset[int]] = set()
    while queue and stale < _PATIENCE and len(best) < _LARGEST_SUBSET:
        _, subset, spread = heapq.heappop(queue)
        members = list(subset)
        spreads = spread + 1 + 2 * uncertainty[members].sum(axis=0)
        merits = (relevance[members].sum() + relevance) / np.sqrt(spreads)
        merits[[*members, target]] = -1
        stale += 1
        for column in np.argsort(-merits, kind="stable")[:_CHILDREN_KEPT].tolist():
            child = (*subset, column)
            if merits[column] <= 0 or frozenset(child) in seen:
                continue
            seen.add(frozenset(child))
            heapq.heappush(queue, (-merits[column], child, spreads[column]))
            if merits[column] > best_merit + _LEAST_GAIN:
                best, best_merit, stale = child, merits[column], 0
    return best


def fcbf(uncertainty: Floats, target: int) -> Iterable[int]:
    """By uncertainty with the target, without the columns that are at least as close to one already kept."""
    waiting = by_score(uncertainty, target)
    while len(waiting):
        kept, waiting = int(waiting[0]), waiting[1:]
        yield kept
        waiting = waiting[uncertainty[kept, waiting] < uncertainty[target, waiting]]
