"""From the filters' rankings to distances, and from distances to the relevant pairs."""

from collections.abc import Mapping

import numpy as np

from attrisk.arrays import Array, Bools
from attrisk.proxies.association import Associations
from attrisk.proxies.filters import TOP
from attrisk.proxies.model import Pair, Rankings
from attrisk.spec.proxies import ProxySpec

FARTHEST = 3 * TOP
SIGNIFICANCE = 0.01
WEAKEST = 0.05
STRONG = 0.5


def distances(rankings: Mapping[str, Rankings]) -> dict[str, dict[str, int]]:
    """From each target to each other column: the sum of its three ranks, where absence costs 3."""
    matrix = {}
    for target, by_filter in rankings.items():
        matrix[target] = row = {name: FARTHEST for name in rankings if name != target}
        for ranked in by_filter.values():
            for place, predictor in enumerate(ranked[:TOP]):
                if predictor in row:
                    row[predictor] -= TOP - place
    return matrix


def above_noise(measures: Array, columns: int) -> Bools:
    """Whether pairs with these measures, in a table of so many columns, are more than chance gives."""
    return np.asarray((_corrected(measures, columns) < SIGNIFICANCE) & (measures["strength"] >= WEAKEST))


def relevant_pairs(
    associations: Associations,
    rankings: Mapping[str, Rankings],
    distance: Mapping[str, Mapping[str, int]],
    options: ProxySpec,
) -> tuple[Pair, ...]:
    """The pairs that are near in either direction, after the absolute rules; the strongest first."""
    names = associations.names
    directed = np.array([[distance[target].get(other, FARTHEST) for other in names] for target in names])
    nearest = np.minimum(directed, directed.T)
    relevant = nearest <= options.threshold
    if options.absolute_rules:
        relevant |= associations.strength >= STRONG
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
                strength=round(associations.strength[i, j], 6),
                p_value=float(f"{p_values[i, j]:.3g}"),
            )
        )
    return tuple(sorted(pairs, key=lambda pair: -pair.strength))


def _corrected(measures: Array, columns: int) -> Array:
    return np.asarray(np.minimum(measures["p_value"] * max(1, columns * (columns - 1) // 2), 1))
