"""The groups that a limit must hold for, besides everybody."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints

_TAILS = (0.01, 0.05)
_WIDEST_TAIL = 10  # percent
_RARE = "(the rare ones)"


class RecordGroup(NamedTuple):
    """Some records."""

    kind: Literal["label", "subgroup", "value", "tail"]
    column: str
    name: str
    places: Ints


def levels(
    kind: Literal["label", "subgroup", "value"], column: str, names: Sequence[str], codes: Ints, counts: Bools
) -> Iterator[RecordGroup]:
    """Give a group for each level, and one for all those together that are too small to show.

    `counts` tells the records that count towards a group's size.
    """
    order = np.argsort(codes, kind="stable")
    _, *parts = np.split(order, codes[order].searchsorted(np.arange(len(names))))
    yield from (RecordGroup(kind, column, name, part) for name, part in zip(names, parts, strict=True))
    if len(rare := [part for part in parts if 0 < counts[part].sum() < limits.SMALLEST_GROUP]) > 1:
        yield RecordGroup(kind, column, _RARE, np.concatenate(rare))


def tails(column: str, numbers: Floats | None, counts: Bools) -> Iterator[RecordGroup]:
    """Give the highest and the lowest few, with any that tie with them. No name holds a number of theirs."""
    if numbers is None or np.isnan(numbers[counts]).all():
        return
    for name, signed in (("highest", numbers), ("lowest", -numbers)):
        ranked, found = np.sort(signed[counts & ~np.isnan(signed)]), {}
        for share in _TAILS:
            # In a small table a hundredth is too few to show, and the fewest that can be shown stand for it.
            count = min(max(round(share * len(ranked)), limits.SMALLEST_GROUP), len(ranked))
            places = np.flatnonzero(signed >= ranked[-count])
            found[max(round(100 * counts[places].sum() / len(ranked)), 1)] = places
        yield from (
            RecordGroup("tail", column, f"the {name} {percent}%", places)
            for percent, places in found.items()
            if percent <= _WIDEST_TAIL
        )
