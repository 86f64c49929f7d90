"""Find the leaves that a record can reach with some columns unknown, and the grid points that each admits."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attrisk.core.arrays import Array, Bools, Ints
from attrisk.data.records import Records
from attrisk.feed.target import Target
from attrisk.models.kinds import tree_reader_for
from attrisk.models.trees import NEAR_ZERO, NoShortcut, Trees
from attrisk.queries.enumeration import DistinctRows, deduplicate, shifted, slices
from attrisk.queries.grid import Axis
from attrisk.queries.shortcuts.features import (
    CELLS,
    MANY_FEATURES,
    FeatureEncoder,
    FeatureTable,
    HoldsCategories,
    InputDomain,
    estimator_of,
)

# Following one record to one node costs about as much as deciding this many nodes for it in bulk.
_VISIT_COST = 8


_CACHED_BITS = 1 << 28


class Traversal:
    """Descends all trees for each record and candidate. The encoder's first axis holds the candidates."""

    def __init__(self, trees: Trees, encoder: FeatureEncoder) -> None:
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
        """Yield runs of at most `most` (record, candidate) pairs, each with a 0/1 matrix of (leaf, pair)."""
        candidates = self.encoder.axes[0]
        count = len(candidates.table)
        for chunk in slices(len(records), self.encoder.max_records):
            known = self.encoder.for_records(records.take(chunk))
            for pairs in slices((chunk.stop - chunk.start) * count, min(most, self.batch)):
                record, candidate = np.divmod(np.arange(pairs.start, pairs.stop), count)
                features = known.features(record)
                features[:, candidates.place] = candidates.table[candidate]
                descend = self._node_by_node if self.is_dense else self._pair_by_pair
                yield shifted(pairs, chunk.start * count), descend(features)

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
            values = features.take(pair * features.shape[1] + nodes.feature[node])
            blind, right_child = self.axis[node] >= 0, nodes.right[node]
            taken = np.where(trees.goes_left(node, values[:, None])[:, 0] | blind, left_child, right_child)
            both = np.flatnonzero(blind)
            pair, node = np.concatenate([pair, pair[both]]), np.concatenate([taken, right_child[both]])
        places = self._leaf_number[np.concatenate(leaves)], np.concatenate(pairs)
        return sparse.csr_matrix((np.ones(len(places[0])), places), shape=(len(trees.leaves), len(features)))


def most_visits(trees: Trees, blind: Bools) -> int:
    """Count the most nodes that one record can visit."""
    below = np.ones(len(trees), np.int64)
    for level in reversed(trees.levels):
        left, right = below[trees.nodes.left[level]], below[trees.nodes.right[level]]
        below[level] = 1 + np.where(blind[level], left + right, np.maximum(left, right))
    return int(below[trees.roots].sum())


def has_trees(target: Target) -> bool:
    """Tell whether the target's estimator is made of trees that can be read."""
    return target.native is not None and tree_reader_for(estimator_of(target)) is not None


def read_trees(target: Target, domain: InputDomain, axes: Sequence[Axis]) -> tuple[Trees, FeatureEncoder]:
    """Read a target's trees, and make an encoder of the features as those trees compare them."""
    estimator = estimator_of(target)
    reader = tree_reader_for(estimator)
    if reader is None:
        raise NoShortcut("it is not made of trees")
    trees, used = reader.read(), None
    if getattr(estimator, "n_features_in_", 0) > MANY_FEATURES:  # such as one-hot postcodes, mostly unused
        used, places = np.unique(trees.nodes.feature, return_inverse=True)
        trees = replace(trees, nodes=replace(trees.nodes, feature=places))
    input_format, recoding = reader.input_format, reader.recoding
    if recoding is None or recoding.order is None:
        with contextlib.suppress(HoldsCategories):
            return trees, FeatureEncoder(target, domain, axes, input_format, only=used)
    return trees, FeatureEncoder(target, domain, axes, input_format, recoding, used)


def regions(
    trees: Trees, axis_of: Ints, axes: Sequence[FeatureTable]
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield each reachable leaf, with the values that it admits on each axis as an integer's bits."""
    nodes = trees.nodes
    columns = {
        int(feature): column
        for encoded in axes
        for feature, column in zip(encoded.outputs, np.ascontiguousarray(encoded.table.T), strict=True)
    }
    # Many splits ask the same question, so each is answered through the first that asks it.
    parts = [nodes.feature, nodes.threshold, nodes.missing_left, nodes.zero_is_missing]
    blind = np.flatnonzero(axis_of >= 0)
    own = np.where(nodes.is_categorical[blind], blind, -1)
    questions = deduplicate([own, *(part[blind] for part in parts)], len(blind))
    asked_by = dict(zip(blind.tolist(), blind[questions.first[questions.of]].tolist(), strict=True))

    @functools.lru_cache(_CACHED_BITS // max((len(encoded.table) for encoded in axes), default=1))
    def going_left(split: int) -> int:
        left = trees.goes_left(np.array([split]), columns[int(nodes.feature[split])][None])
        return int.from_bytes(np.packbits(left[0], bitorder="little").tobytes(), "little")

    lefts, rights, axis_at = nodes.left.tolist(), nodes.right.tolist(), axis_of.tolist()
    whole = tuple((1 << len(encoded.table)) - 1 for encoded in axes)
    stack = [(root, whole) for root in trees.roots.tolist()]
    while stack:
        node, region = stack.pop()
        axis = axis_at[node]
        if lefts[node] < 0:
            yield node, region
        elif axis < 0:
            stack += (lefts[node], region), (rights[node], region)
        else:
            left = region[axis] & going_left(asked_by[node])
            for child, bits in ((lefts[node], left), (rights[node], region[axis] ^ left)):
                if bits:
                    stack.append((child, (*region[:axis], bits, *region[axis + 1 :])))


def as_masks(sets: Sequence[int], size: int) -> Bools:
    """Unpack sets of bits as a matrix of (set, value)."""
    packed = np.frombuffer(b"".join(bits.to_bytes(-(-size // 8), "little") for bits in sets), np.uint8)
    return np.unpackbits(packed.reshape(len(sets), -1), axis=1, count=size, bitorder="little").view(bool)


def equivalent_values(trees: Trees, encoded: FeatureTable) -> DistinctRows:
    """Group the values of an axis so that no split parts a group."""
    nodes = trees.nodes
    splits = np.flatnonzero((nodes.left >= 0) & np.isin(nodes.feature, encoded.outputs))
    splits = splits[np.argsort(nodes.feature[splits], kind="stable")]
    features, starts = np.unique(nodes.feature[splits], return_index=True)
    columns = dict(zip(encoded.outputs.tolist(), encoded.table.T, strict=True))

    def signs() -> Iterator[Array]:
        for feature, its in zip(features.tolist(), np.split(splits, starts[1:]), strict=False):
            values = columns[feature].astype(np.float64)
            if nodes.is_categorical[its].any():
                yield values
                continue
            yield np.where(np.isnan(values), -1, np.searchsorted(np.unique(nodes.threshold[its]), values))
            if nodes.zero_is_missing[its].any():
                yield np.abs(values) <= NEAR_ZERO

    return deduplicate(signs(), len(encoded.table))
