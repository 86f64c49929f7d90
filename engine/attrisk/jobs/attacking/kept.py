"""Cut and join outcomes, to gather those of a sample from many shards."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from attrisk.arrays import Array, Ints
from attrisk.scoring.outcomes import Outcomes


def take(outcomes: Outcomes, which: Ints) -> Outcomes:
    taken: Outcomes = _combine([outcomes], lambda arrays: arrays[0].take(which, axis=0))
    return taken


def join(parts: Sequence[Outcomes]) -> Outcomes:
    joined: Outcomes = _combine(parts, np.concatenate)
    return joined


def _combine(parts: Sequence[Any], combine: Callable[[Sequence[Array]], Array]) -> Any:
    """Apply `combine` to the matching arrays of some equally shaped dataclasses or mappings."""
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, np.ndarray):
        return combine(parts)
    if isinstance(first, dict):
        return {key: _combine([part[key] for part in parts], combine) for key in first}
    return type(first)(
        *(_combine([getattr(part, one.name) for part in parts], combine) for one in fields(first))
    )
