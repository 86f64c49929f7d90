"""The part of the grid that each leaf admits: a set of values on each axis."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from attrisk.arrays import Array, Bools, Ints
from attrisk.queries.encoder import Encoded
from attrisk.queries.patterns import Patterns, find_patterns
from attrisk.queries.trees.trees import NEAR_ZERO, Trees

_CACHED_BITS = 1 << 28


def regions(trees: Trees, axis_of: Ints, axes: Sequence[Encoded]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each leaf that some point reaches, with its admitted values on each axis as the bits of an integer."""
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
    questions = find_patterns([own, *(part[blind] for part in parts)], len(blind))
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
    """Sets of bits as a matrix of (set, value)."""
    packed = np.frombuffer(b"".join(bits.to_bytes(-(-size // 8), "little") for bits in sets), np.uint8)
    return np.unpackbits(packed.reshape(len(sets), -1), axis=1, count=size, bitorder="little").view(bool)


def told_apart(trees: Trees, encoded: Encoded) -> Patterns:
    """Group the values of an axis so that no split parts a group."""
    nodes = trees.nodes
    splits = np.flatnonzero((nodes.left >= 0) & np.isin(nodes.feature, encoded.outputs))
    splits = splits[np.argsort(nodes.feature[splits], kind="stable")]
    features, starts = np.unique(nodes.feature[splits], return_index=True)
    columns = dict(zip(encoded.outputs.tolist(), encoded.table.T, strict=True))

    def signs() -> Iterator[Array]:
        for feature, its in zip(features.tolist(), np.split(splits, starts[1:]), strict=False):
            held = columns[feature].astype(np.float64)
            if nodes.is_categorical[its].any():
                yield held
                continue
            yield np.where(np.isnan(held), -1, np.searchsorted(np.unique(nodes.threshold[its]), held))
            if nodes.zero_is_missing[its].any():
                yield np.abs(held) <= NEAR_ZERO

    return find_patterns(signs(), len(encoded.table))
