"""Array types, and reductions over a short last axis, such as values, candidates or classes.

numpy reduces a short axis slowly, and adds in an order that depends on the array's layout. These reductions
go from left to right, so a record's result has the same bits in any batch.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def sum_last(parts: Array) -> Floats:
    """Sum over the last axis."""
    result = parts[..., 0].astype(float)
    for index in range(1, parts.shape[-1]):
        result += parts[..., index]
    return result


def mean_last(parts: Floats) -> Floats:
    """Average over the last axis."""
    result = sum_last(parts)
    result /= parts.shape[-1]
    return result


def max_last(parts: Floats) -> Floats:
    """Take the maximum over the last axis."""
    result = parts[..., 0].copy()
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
