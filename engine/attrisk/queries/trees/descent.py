"""The leaves that records can reach when a split on an unknown column goes both ways."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from attrisk.arrays import Array, Bools, Ints
from attrisk.data.table import Records
from attrisk.queries.encoder import CELLS, Encoder
from attrisk.queries.enumerating import shifted, slices
from attrisk.queries.trees.trees import Trees

# Following one record to one node costs about as much as deciding this many nodes for it in bulk.
_VISIT_COST = 8


class Descent:
    """Descends all trees for each record and candidate. The encoder's first axis holds the candidates."""

    def __init__(self, trees: Trees, encoder: Encoder) -> None:
        self.trees, self.encoder = trees, encoder
        axis_of_feature = np.full(encoder.width, -1)
        for axis, encoded in enumerate(encoder.axes[1:]):
            axis_of_feature[encoded.outputs] = axis
        self.axis: Ints = np.where(trees.nodes.left < 0, -1, axis_of_feature[trees.nodes.feature])
        """The grid's axis that each node splits on, or -1."""
        self.visits = most_visits(trees, self.axis >= 0)
        self.is_dense = len(trees) <= _VISIT_COST * self.visits
        self.work = len(trees) if self.is_dense else _VISIT_COST * self.visits
        """What one record and candidate costs, in nodes decided in bulk."""
        self.batch = max(16, CELLS // max(len(trees) if self.is_dense else self.visits, encoder.width))
        self._leaf_number = np.cumsum(trees.nodes.left < 0) - 1

    def reached(self, records: Records, most: int = CELLS) -> Iterator[tuple[slice, Any]]:
        """Runs of at most `most` (record, candidate) pairs, each with a 0/1 matrix of (leaf, pair)."""
        candidates = self.encoder.axes[0]
        count = len(candidates.table)
        for stretch in slices(len(records), self.encoder.stretch):
            known = self.encoder.about(records.take(stretch))
            for pairs in slices((stretch.stop - stretch.start) * count, min(most, self.batch)):
                record, candidate = np.divmod(np.arange(pairs.start, pairs.stop), count)
                features = known.features(record)
                features[:, candidates.place] = candidates.table[candidate]
                descend = self._node_by_node if self.is_dense else self._pair_by_pair
                yield shifted(pairs, stretch.start * count), descend(features)

    def _node_by_node(self, features: Array) -> Array:
        trees, by_feature = self.trees, np.ascontiguousarray(features.T)
        reached = np.zeros((len(trees), len(features)), bool)
        reached[trees.roots] = True
        for level in trees.levels:
            blind, seen = level[self.axis[level] >= 0], level[self.axis[level] < 0]
            reached[trees.nodes.left[blind]] = reached[trees.nodes.right[blind]] = reached[blind]
            here, left = reached[seen], trees.goes_left(seen, by_feature[trees.nodes.feature[seen]])
            reached[trees.nodes.left[seen]] = here & left
            reached[trees.nodes.right[seen]] = here & ~left
        return reached[trees.leaves].astype(np.float64)

    def _pair_by_pair(self, features: Array) -> Any:
        from scipy import sparse

        trees, nodes = self.trees, self.trees.nodes
        pair = np.tile(np.arange(len(features)), len(trees.roots))
        node = np.repeat(trees.roots, len(features))
        pairs, leaves = [], []
        while len(node):
            left_child = nodes.left[node]
            ended, going = np.flatnonzero(left_child < 0), np.flatnonzero(left_child >= 0)
            pairs.append(pair[ended])
            leaves.append(node[ended])
            pair, node, left_child = pair[going], node[going], left_child[going]
            held = features.take(pair * features.shape[1] + nodes.feature[node])
            blind, right_child = self.axis[node] >= 0, nodes.right[node]
            taken = np.where(trees.goes_left(node, held[:, None])[:, 0] | blind, left_child, right_child)
            both = np.flatnonzero(blind)
            pair, node = np.concatenate([pair, pair[both]]), np.concatenate([taken, right_child[both]])
        places = self._leaf_number[np.concatenate(leaves)], np.concatenate(pairs)
        return sparse.csr_matrix((np.ones(len(places[0])), places), shape=(len(trees.leaves), len(features)))


def most_visits(trees: Trees, blind: Bools) -> int:
    """The most nodes that one record can visit."""
    below = np.ones(len(trees), np.int64)
    for level in reversed(trees.levels):
        left, right = below[trees.nodes.left[level]], below[trees.nodes.right[level]]
        below[level] = 1 + np.where(blind[level], left + right, np.maximum(left, right))
    return int(below[trees.roots].sum())
