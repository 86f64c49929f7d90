"""One tree: each reachable leaf weighs the product of its admitted shares, however large the grid."""

import math

import numpy as np

from attrisk.data.table import Records
from attrisk.queries.tallies import Tallies
from attrisk.queries.trees.descent import Descent
from attrisk.queries.trees.regions import regions


class LeafShares:
    """Sums a single tree's answers over the whole product of its encoder's axes, without a query."""

    def __init__(self, descent: Descent) -> None:
        self._descent = descent
        trees, axes = descent.trees, descent.encoder.axes[1:]
        sizes = [len(encoded.table) for encoded in axes]
        weights = np.zeros(len(trees))
        for leaf, region in regions(trees, descent.axis, axes):
            weights[leaf] = math.prod(
                bits.bit_count() / size for bits, size in zip(region, sizes, strict=True)
            )
        weight, probabilities = weights[trees.leaves, None], trees.nodes.value[trees.leaves]
        share = weight * (probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1]))
        self._by_leaf = np.hstack([share, share * probabilities, weight * probabilities])

    def tally(self, records: Records) -> tuple[Tallies, int]:
        candidates = len(self._descent.encoder.axes[0].table)
        sums = np.empty((len(records) * candidates, self._by_leaf.shape[1]))
        for pairs, reached in self._descent.reached(records):
            sums[pairs] = reached.T @ self._by_leaf
        parts = np.split(sums.reshape(len(records), candidates, sums.shape[1]), 3, axis=2)
        return Tallies(*map(np.ascontiguousarray, parts)), 0
