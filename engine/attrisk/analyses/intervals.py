"""Intervals from joint counts, and their widening so that a family of them holds together.

The cell shares are drawn from a Dirichlet distribution: the counts plus two imagined records, one rightly and
one wrongly guessed, spread over the cells. With two values that is Jeffreys' prior. Unlike a bootstrap it
leaves room for cells that happen to be empty. The draws are seeded by the counts themselves, so a table has
the same interval wherever it turns up.
"""

import functools
import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Array, Floats
from attrisk.core.metrics import Z_95, advantage, mcc, proportion
from attrisk.formats.summary import Estimate, Strongest

_DRAWS = 1_000
_MOST_VALUES_DRAWN = 12
"""With more values the draws cost too much, and the Dirichlet's normal approximation stands in for them."""


@dataclass(frozen=True)
class ConfidenceInterval:
    """A figure and its own 95% interval, as distances from the median."""

    value: float
    median: float
    below: float
    above: float
    limit: float = 1.0
    """The largest size that the figure can have."""

    def estimate(self, family: int = 1) -> Estimate:
        """Make an estimate, widened by Bonferroni's rule so that `family` such intervals hold at once."""
        low, high = self.bounds(family)
        return Estimate(value=self.value, low=low, high=high)

    def bounds(self, family: int = 1) -> tuple[float, float]:
        """Give the lower and upper bound, widened for a family of so many intervals."""
        factor = _bonferroni_factor(family)
        low = max(self.median - factor * self.below, -self.limit)
        high = min(self.median + factor * self.above, self.limit)
        return min(low, self.value), max(high, self.value)

    def widened(self, factor: float) -> "ConfidenceInterval":
        return replace(self, below=self.below * factor, above=self.above * factor)

    def __sub__(self, other: "ConfidenceInterval") -> "ConfidenceInterval":
        """Subtract an independent figure."""
        below, above = math.hypot(self.below, other.above), math.hypot(self.above, other.below)
        return ConfidenceInterval(self.value - other.value, self.median - other.median, below, above, limit=2)


def mcc_interval(table: Array) -> ConfidenceInterval | None:
    """Estimate a confusion matrix's MCC; None if the true value is constant."""
    if np.count_nonzero(table.sum(axis=1)) < 2:
        return None
    if len(table) <= _MOST_VALUES_DRAWN:
        return _drawn(mcc, table)
    weights = smoothed(table)
    return _normal(float(mcc(table)), float(mcc(weights)), weights, mcc_slopes(weights))


def shown_mcc(table: Array) -> ConfidenceInterval | None:
    """Estimate a confusion matrix's MCC; None if it is undefined, or the records are too few to show."""
    return mcc_interval(table) if table.sum() >= limits.SMALLEST_GROUP else None


def advantage_interval(table: Array, value: int) -> ConfidenceInterval | None:
    """Estimate one value's recall minus its false-positive rate."""
    hits, truth, guessed, total = table[value, value], table[value].sum(), table[:, value].sum(), table.sum()
    if truth in (0, total):
        return None
    return _drawn(
        advantage, np.array([[hits, truth - hits], [guessed - hits, total - truth - guessed + hits]])
    )


def paired_interval(paired: Array) -> ConfidenceInterval | None:
    """Estimate one guess's MCC minus another's, from counts of (value, first guess, second guess)."""
    if np.count_nonzero(paired.sum(axis=(1, 2))) < 2:
        return None
    if len(paired) <= _MOST_VALUES_DRAWN:
        return _drawn(_mcc_gain, paired)
    weights = smoothed(paired)
    slopes = mcc_slopes(weights.sum(axis=2))[:, :, None] - mcc_slopes(weights.sum(axis=1))[:, None, :]
    return _normal(float(_mcc_gain(paired)), float(_mcc_gain(weights)), weights, slopes)


def share(hits: float, trials: float) -> Estimate:
    """Estimate a proportion, with Wilson's interval."""
    found = proportion(np.array(hits), np.array(trials))
    return Estimate(value=float(found.value), low=float(found.low), high=float(found.high))


def estimate(interval: ConfidenceInterval | None, family: int = 1) -> Estimate | None:
    """Turn an interval into an estimate for a family of so many; None stays None."""
    return None if interval is None else interval.estimate(family)


def strongest(
    intervals: Mapping[str, ConfidenceInterval | None],
    family: int,
    unknown: tuple[str, ...] = (),
    exact: bool = True,
) -> Strongest | None:
    """Pick the largest of several attacks' figures. `family` counts the intervals that hold together."""
    defined = {attack: interval for attack, interval in intervals.items() if interval is not None}
    if not defined:
        return None
    attack = max(defined, key=lambda name: defined[name].value)
    lows, highs = zip(*(interval.bounds(family) for interval in defined.values()), strict=True)
    return Strongest(
        value=defined[attack].value,
        low=max(lows),
        high=max(highs),
        floor=min(lows),
        ceiling=min(highs),
        attack=attack,
        unknown=unknown,
        exact=exact,
    )


def worst(figures: Iterable[Strongest | None]) -> Strongest | None:
    """Pick the largest of several such figures, with bounds that cover whichever is truly the largest."""
    defined = [figure for figure in figures if figure is not None]
    if not defined:
        return None
    bounds = {
        "low": max(figure.low for figure in defined),
        "high": max(figure.high for figure in defined),
        "floor": min(figure.floor for figure in defined),
        "ceiling": min(figure.ceiling for figure in defined),
    }
    return max(defined, key=lambda figure: figure.value).model_copy(update=bounds)


def difference(after: Estimate, before: Estimate) -> Estimate:
    """Subtract one figure from another, taken as independent. A lower bound above 0 is a significant rise."""
    change = after.value - before.value
    below = math.hypot(after.value - after.low, before.high - before.value)
    above = math.hypot(after.high - after.value, before.value - before.low)
    return Estimate(value=change, low=change - below, high=change + above)


@functools.cache
def _bonferroni_factor(family: int) -> float:
    return NormalDist().inv_cdf(1 - 0.025 / max(family, 1)) / Z_95


def _mcc_gain(paired: Array) -> Floats:
    return mcc(np.einsum("...ijk->...ij", paired)) - mcc(np.einsum("...ijk->...ik", paired))


def smoothed(counts: Array) -> Floats:
    values = len(counts)
    guess = np.where(np.eye(values, dtype=bool), 1, 1 / (values - 1)) / 2
    guesses = guess if counts.ndim == 2 else guess[:, :, None] * guess[:, None, :]
    return np.asarray(counts + guesses * 2 / values)


def _drawn(figure: Callable[[Array], Floats], counts: Array) -> ConfidenceInterval:
    return _drawn_once(figure, counts.astype("<f8").tobytes(), counts.shape)


@functools.lru_cache(maxsize=8_192)
def _drawn_once(
    figure: Callable[[Array], Floats], cells: bytes, shape: tuple[int, ...]
) -> ConfidenceInterval:
    counts = np.frombuffer(cells, "<f8").reshape(shape)
    random = np.random.default_rng(zlib.crc32(cells))
    # Each cell's draws lie side by side in memory, which makes the sums over cells several times quicker.
    weights = random.standard_gamma(smoothed(counts)[..., None], (*shape, _DRAWS))
    draws = np.sort(figure(np.moveaxis(weights, -1, 0)))
    tail = round(0.025 * _DRAWS) - 1
    low, median, high = draws[[tail, _DRAWS // 2, -1 - tail]].tolist()
    return ConfidenceInterval(
        float(figure(counts)), median, median - low, high - median, limit=len(shape) - 1
    )


def mcc_slopes(weights: Floats) -> Floats:
    """Compute how the MCC changes with each cell's share."""
    shares = weights / weights.sum()
    truth, guess = shares.sum(axis=1), shares.sum(axis=0)
    truth_varies, guess_varies = 1 - truth @ truth, 1 - guess @ guess
    covariance = (np.eye(len(shares)) - guess[:, None] - truth) / math.sqrt(truth_varies * guess_varies)
    return np.asarray(covariance + mcc(shares) * (truth[:, None] / truth_varies + guess / guess_varies))


def _normal(value: float, median: float, weights: Floats, slopes: Floats) -> ConfidenceInterval:
    shares = weights / weights.sum()
    variance = (shares * (slopes - (shares * slopes).sum()) ** 2).sum() / (weights.sum() + 1)
    half = Z_95 * math.sqrt(variance)
    return ConfidenceInterval(value, median, half, half, limit=weights.ndim - 1)
