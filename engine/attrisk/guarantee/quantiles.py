"""Find where a column's numbers lie, with no bounds given.

Single-precision numbers are a fixed grid, and their bits sort as they do. So the records are counted by sign
and exponent first. Each cell that surely holds some is cut into sixteen, and counted again.
"""

import numpy as np
from numpy.typing import ArrayLike

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.guarantee.curator import Curator

_BITS = (9, 4, 4, 4)
"""How many more of a number's 32 bits each count tells apart."""
_SIGN, _LARGEST = 1 << 31, np.finfo(np.float32).max


def single(values: ArrayLike) -> Array:
    """Round numbers to single precision, as XGBoost does, and hold them within its range."""
    return np.asarray(np.clip(np.asarray(values, float), -_LARGEST, _LARGEST), np.float32)


def quantiles(
    numbers: Array, at: ArrayLike, curator: Curator, share: float, *, for_cuts: bool = False
) -> Array:
    """Give points of the grid near some quantiles, for a share of the budget. Blanks lie above all numbers.

    If no cell holds enough people, all are 0. Points `for_cuts` may lie where nobody is, which does no harm,
    and no one value takes up many of them.
    """
    starts, people = _cells(_places(numbers), curator, share / len(_BITS), *((3, 1) if for_cuts else (6, 6)))
    if not len(starts):
        return np.zeros(np.shape(at), np.float32)
    order = starts.argsort()
    below = np.minimum(people[order], people.sum() / (16 if for_cuts else 1)).cumsum()
    return _numbers(starts[order][below.searchsorted(np.multiply(at, below[-1]))])


def _cells(places: Ints, curator: Curator, share: float, sure: int, floor: int) -> tuple[Ints, Floats]:
    """List where the cells start that hold people, and about how many each holds.

    A cell is cut if its count is `sure` standard deviations of the noise. Its people are then dealt to its
    parts, by how far their counts lie above `floor` of those.
    """
    starts, people, found = np.zeros(1, np.int64), None, []
    cells, width = np.zeros(len(places), np.intp), 32
    for bits in _BITS:
        width, parts = width - bits, 1 << bits
        cells = cells * parts + ((places >> width) & (parts - 1))
        noisy = curator.sums(cells, (len(starts) + 1) * parts, share)  # the last parts hold all the rest
        counts, least = noisy.sums[0, :-parts].reshape(-1, parts), sure * noisy.noise
        if people is None:
            people = np.where(counts > least, counts, 0).ravel()
        else:
            above = np.logaddexp(0, 2 * (counts / noisy.noise - floor))  # if none is above, the highest wins
            people = (people[:, None] * above / above.sum(axis=1, keepdims=True)).ravel()
        starts = (starts[:, None] + (np.arange(parts) << width)).ravel()
        is_full = counts.ravel() > least
        is_done = ~is_full & (people > 0)
        found.append((starts[is_done], people[is_done]))
        starts, people = starts[is_full], people[is_full]
        cells = np.append(np.where(is_full, is_full.cumsum() - 1, len(starts)), [len(starts)] * parts)[cells]
    all_starts, all_people = zip(*found, (starts, people), strict=True)
    return np.concatenate(all_starts), np.concatenate(all_people)


def _places(numbers: Array) -> Ints:
    bits = np.where(np.isnan(numbers), np.float32("inf"), numbers).view(np.uint32).astype(np.int64)
    return np.where(bits < _SIGN, bits + _SIGN, 2 * _SIGN - bits)


def _numbers(places: Ints) -> Array:
    places = places.clip(*_places(single([-np.inf, np.inf])))  # the grid's ends are not numbers
    return np.where(places < _SIGN, 2 * _SIGN - places, places - _SIGN).astype(np.uint32).view(np.float32)
