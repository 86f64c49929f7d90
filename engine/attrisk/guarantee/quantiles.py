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
    numbers: Array, at: ArrayLike, curator: Curator, share: float, *, sure: float, most_in_a_cell: float = 1
) -> Array:
    """Give points of the grid near some quantiles, for a share of the budget. Blanks lie above all numbers.

    A cell holds people if its count lies `sure` standard deviations above 0. If none does, all points are 0.
    """
    starts, people = _cells(_places(numbers), curator, share / len(_BITS), sure)
    if not len(starts):
        return np.zeros(np.shape(at), np.float32)
    order = starts.argsort()
    below = np.minimum(people[order], most_in_a_cell * people.sum()).cumsum()
    return _numbers(starts[order][below.searchsorted(np.multiply(at, below[-1]))])


def _cells(places: Ints, curator: Curator, share: float, sure: float) -> tuple[Ints, Floats]:
    """List where the cells start that hold people, and about how many each holds."""
    starts, people, found = np.zeros(1, np.int64), None, []
    cells, width = np.zeros(len(places), np.intp), 32
    for bits in _BITS:
        width, parts = width - bits, 1 << bits
        cells = cells * parts + ((places >> width) & (parts - 1))
        noisy = curator.sums(cells, (len(starts) + 1) * parts, share)  # the last parts hold all the rest
        counts, least = noisy.sums[0, :-parts].reshape(-1, parts), sure * noisy.noise
        if people is None:
            people = np.where(counts > least, counts, 0).ravel()
        else:  # a cell's people are dealt to its parts
            above = np.maximum(counts - noisy.noise, 1e-3)
            people = (people[:, None] * above / above.sum(axis=1, keepdims=True)).ravel()
        starts = (starts[:, None] + (np.arange(parts) << width)).ravel()
        is_full, is_done = people > least, (people > 0) & (people <= least)
        found.append((starts[is_done], people[is_done]))
        starts, people = starts[is_full], people[is_full]
        cells = np.append(np.where(is_full, is_full.cumsum() - 1, len(starts)), [len(starts)] * parts)[cells]
    all_starts, all_people = zip(*found, (starts, people), strict=True)
    return np.concatenate(all_starts), np.concatenate(all_people)


def _places(numbers: Array) -> Ints:
    bits = np.where(np.isnan(numbers), np.float32("inf"), numbers).view(np.uint32).astype(np.int64)
    return np.where(bits < _SIGN, bits + _SIGN, 2 * _SIGN - bits)


def _numbers(places: Ints) -> Array:
    bits = np.where(places < _SIGN, 2 * _SIGN - places, places - _SIGN)
    return single(
        np.fmax(bits.astype(np.uint32).view(np.float32), -_LARGEST)
    )  # the grid's ends are not numbers
