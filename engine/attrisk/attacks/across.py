"""Reductions over an array's last axis, which here is short: values, candidates or classes.

numpy reduces a short axis slowly, and adds in an order that depends on the array's layout. These go from
left to right, so a record's result has the same bits in any batch.
"""

import numpy as np

from attrisk.arrays import Array, Floats


def total(parts: Array) -> Floats:
    result = parts[..., 0].astype(float)
    for index in range(1, parts.shape[-1]):
        result += parts[..., index]
    return result


def mean(parts: Floats) -> Floats:
    result = total(parts)
    result /= parts.shape[-1]
    return result


def largest(parts: Floats) -> Floats:
    result = parts[..., 0].copy()
    for index in range(1, parts.shape[-1]):
        np.maximum(result, parts[..., index], out=result)
    return result


def normalised(weights: Floats) -> Floats:
    """Weights scaled to add up to 1. All zeros stay zeros."""
    sums = total(weights)
    return weights / np.where(sums > 0, sums, 1)[..., None]


def softmax(logits: Floats) -> Floats:
    return normalised(np.exp(logits - largest(logits)[..., None]))
