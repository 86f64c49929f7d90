"""Rank each column's predictors by three filters, and turn the ranks into distances and relevant pairs.

Each filter puts the best predictor first. Ties go to the earlier column.
"""

import heapq
from collections.abc import Iterable, Mapping

import numpy as np

from attrisk.analyses.proxies.association import Associations
from attrisk.core.arrays import Array, Bools, Floats, Ints
from attrisk.formats.proxies import Pair, Rankings
from attrisk.spec.sections import ProxySpec

TOP = 3

_PATIENCE = 5  # subsets expanded in a row without a better merit, as in Hall's CFS
_LEAST_GAIN = 1e-5
_LARGEST_SUBSET = 12  # only the first three to enter count, and among noise a subset would grow to hundreds
_CHILDREN_KEPT = 32  # of each subset; the search ends long before it could turn to a worse one

FARTHEST = 3 * TOP
SIGNIFICANCE = 0.01
WEAKEST = 0.05
STRONG = 0.5


def rank(associations: Associations, *, raw_chi_square: bool) -> dict[str, Rankings]:
    """Find each filter's top three predictors, with every column as the target."""
    names = associations.names
    # Rounding lets equal scores tie, whatever order their sums were taken in.
    chi_square = associations.measures["chi_square" if raw_chi_square else "cramers_v"].round(10)
    uncertainty = associations.measures["uncertainty"].round(12)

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
    """Rank the other columns that have any association with the target, by their score."""
    order = np.argsort(-scores[target], kind="stable")
    return np.asarray(order[(order != target) & (scores[target, order] > 0)])


def cfs(uncertainty: Floats, target: int) -> tuple[int, ...]:
    """Select features by correlation (CFS): the subset of highest merit that a best-first search finds.

    The columns come in the order in which they entered.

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
    """Rank columns by FCBF: by uncertainty with the target, less those as close to one already kept."""
    waiting = by_score(uncertainty, target)
    while len(waiting):
        kept, waiting = int(waiting[0]), waiting[1:]
        yield kept
        waiting = waiting[uncertainty[kept, waiting] < uncertainty[target, waiting]]


def distances(rankings: Mapping[str, Rankings]) -> dict[str, dict[str, int]]:
    """Add each column's three ranks into its distance from each target. Absence costs 3."""
    matrix = {}
    for target, by_filter in rankings.items():
        matrix[target] = row = {name: FARTHEST for name in rankings if name != target}
        for ranked in by_filter.values():
            for place, predictor in enumerate(ranked[:TOP]):
                if predictor in row:
                    row[predictor] -= TOP - place
    return matrix


def above_noise(measures: Array, columns: int) -> Bools:
    """Tell which pairs are associated beyond chance, allowing for how many pairs the columns make."""
    return np.asarray((_corrected(measures, columns) < SIGNIFICANCE) & (measures["strength"] >= WEAKEST))


def relevant_pairs(
    associations: Associations,
    rankings: Mapping[str, Rankings],
    distance: Mapping[str, Mapping[str, int]],
    options: ProxySpec,
) -> tuple[Pair, ...]:
    """List the pairs that are near in either direction, after the absolute rules; the strongest first."""
    names = associations.names
    directed = np.array([[distance[target].get(other, FARTHEST) for other in names] for target in names])
    nearest = np.minimum(directed, directed.T)
    relevant = nearest <= options.threshold
    if options.absolute_rules:
        relevant |= associations.measures["strength"] >= STRONG
        relevant &= above_noise(associations.measures, len(names))
    p_values = _corrected(associations.measures, len(names))
    pairs = []
    for i, j in np.argwhere(np.triu(relevant, 1)).tolist():
        one, other = rankings[names[i]], rankings[names[j]]
        pairs.append(
            Pair(
                columns=(names[i], names[j]),
                distance=nearest[i, j],
                filters=tuple(name for name in one if names[j] in one[name] or names[i] in other[name]),
                strength=round(associations.measures["strength"][i, j], 6),
                p_value=float(f"{p_values[i, j]:.3g}"),
            )
        )
    return tuple(sorted(pairs, key=lambda pair: -pair.strength))


def _corrected(measures: Array, columns: int) -> Array:
    return np.asarray(np.minimum(measures["p_value"] * max(1, columns * (columns - 1) // 2), 1))
