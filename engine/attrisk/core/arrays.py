"""Array types, and the operations on per-record arrays that all layers use.

numpy reduces a short last axis (values, candidates, classes) slowly, and adds in an order that depends on the
array's layout. The reductions here add in one order, so a record's result has the same bits in any batch.

For the same reason the attacks keep their arrays in Fortran order, where each value's numbers lie together.
Arithmetic keeps that order, and so does everything here. It changes the speed, and never a result.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

_SHORT = 12  # the longest axis that a loop over it reduces faster than numpy does


class PerRecord:
    """A base for dataclasses whose arrays, nested ones included, have a row for each record."""

    def take(self, which: Ints) -> Self:
        """Select some of the records."""
        return cast(Self, map_arrays([self], lambda arrays: take_first(arrays[0], which)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Join the records of several parts, in Fortran order however they were cut."""
        return cast(Self, map_arrays(parts, lambda arrays: np.asfortranarray(np.concatenate(arrays))))


def map_arrays(parts: Sequence[Any], combine: Callable[[Sequence[Array]], Array]) -> Any:
    """Apply `combine` to the matching arrays of some equally shaped dataclasses or mappings."""
    first = parts[0]
    if first is None or isinstance(first, np.ndarray):
        return None if first is None else combine(parts)
    if isinstance(first, dict):
        assert all(part.keys() == first.keys() for part in parts), "every part has the same keys"
        return {key: map_arrays([part[key] for part in parts], combine) for key in first}
    return type(first)(
        *(map_arrays([getattr(part, one.name) for part in parts], combine) for one in fields(first))
    )


def take_first(array: Array, which: Ints) -> Array:
    """Select along the first axis. numpy's `take` would first copy an array that is in Fortran order."""
    return array.take(which, axis=0) if array.flags.c_contiguous else array.T.take(which, axis=-1).T


def stack_last(parts: Sequence[Array]) -> Array:
    """Stack arrays along a new last axis, in Fortran order."""
    stacked = np.empty((*parts[0].shape, len(parts)), np.result_type(*parts), order="F")
    for index, part in enumerate(parts):
        stacked[..., index] = part
    return stacked


def sum_last(parts: Array) -> Floats:
    if parts.shape[-1] > _SHORT:
        return np.asarray(np.ascontiguousarray(parts, float).sum(axis=-1))
    result = parts[..., 0].astype(float)
    for index in range(1, parts.shape[-1]):
        result += parts[..., index]
    return result


def mean_last(parts: Floats) -> Floats:
    result = sum_last(parts)
    result /= parts.shape[-1]
    return result


def max_last(parts: Floats) -> Floats:
    if parts.shape[-1] > _SHORT:
        return np.asarray(parts.max(axis=-1))
    result = parts[..., 0].copy(order="K")
    for index in range(1, parts.shape[-1]):
        np.maximum(result, parts[..., index], out=result)
    return result


def normalised(weights: Floats) -> Floats:
    """Scale weights so that they add up to 1 over the last axis. All zeros stay zeros."""
    sums = sum_last(weights)
    return weights / np.where(sums > 0, sums, 1)[..., None]


def softmax(logits: Floats) -> Floats:
    """Turn logits into probabilities over the last axis."""
    return normalised(np.exp(logits - max_last(logits)[..., None]))


def first_places(codes: Ints) -> Ints:
    """Find where each code first occurs, among codes that are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def distinct(numbers: Array) -> Array:
    """Sort some numbers, and drop the repeats. For millions that is far quicker than `np.unique`."""
    ranked = np.sort(numbers)
    return np.delete(ranked, np.flatnonzero(ranked[1:] == ranked[:-1]))


def exactly_summable(shares: Floats) -> Floats:
    """Round shares up to multiples of 2^-22. Two billion of those add up exactly, and so in any order."""
    return np.asarray(np.ceil(shares * 2.0**22) * 2.0**-22)


def capped(sizes: Floats, share: float = 0.99) -> Floats:
    """Cap sizes at a quantile of those that are not 0, so that no outlier decides their mean."""
    return np.minimum(sizes, np.quantile(sizes[sizes > 0], share, method="lower")) if sizes.any() else sizes


def namespace(array: Any) -> Any:
    """Give the library of an array or a tensor: numpy or PyTorch."""
    return sys.modules["torch"] if hasattr(array, "detach") else np


def on_host(array: Any) -> Array:
    """Give a tensor, wherever it lies, or anything like an array, as numpy's."""
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def beside(other: Any, array: Array) -> Any:
    """Put an array where another lies."""
    return array if (xp := namespace(other)) is np else xp.as_tensor(array, device=other.device)
