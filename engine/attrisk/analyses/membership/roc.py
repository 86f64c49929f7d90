"""The ROC curve of a membership attack's scores, and the intervals of the figures that are read off it."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.metrics import Z_95
from attrisk.formats.summary import Estimate, Share

_TAIL = 0.025
_NEGLIGIBLE = 1e-12
_DRAWN_RATES = np.logspace(-4, 0, 41)


@dataclass(frozen=True)
class Roc:
    """A histogram of scores with a bin for each distinct one, the highest first. Ties are never split."""

    members: Ints
    non_members: Ints

    @staticmethod
    def of(scores: Floats, is_member: Bools) -> "Roc":
        distinct, places = np.unique(-scores, return_inverse=True)
        return Roc(*(np.bincount(places[own], minlength=len(distinct)) for own in (is_member, ~is_member)))

    @functools.cached_property
    def _hits(self) -> Ints:
        """The members in the first 0, 1, 2 ... bins."""
        return np.append(0, self.members.cumsum())

    @functools.cached_property
    def _alarms(self) -> Ints:
        return np.append(0, self.non_members.cumsum())

    def tpr(self, rate: float) -> float:
        """Give the share of members above the lowest threshold that this share of non-members may pass."""
        return float(self._hits[self._bins_within(self._allowed(rate))] / self._hits[-1])

    def tpr_interval(self, rate: float, family: int = 1, chosen_from: int = 1) -> Share:
        """Estimate that share in the population, allowing for the threshold's having been estimated.

        The number k of non-members above the population's own threshold is binomial, and the threshold lies
        between the k-th and the next. Each bound is Clopper and Pearson's at one of those two, averaged over
        k. The upper one also covers an attacker who picks at random among people who tie.

        Args:
            rate: The false-positive rate.
            family: How many such intervals must hold at once.
            chosen_from: How many attacks this is the best of. That lowers only the lower bound.
        """
        from scipy.stats import binom

        alarms = np.arange(self._alarms[-1] + 1)
        weights = binom.pmf(alarms, self._alarms[-1], rate)
        alarms, weights = alarms[weights > _NEGLIGIBLE], weights[weights > _NEGLIGIBLE]
        members, value = int(self._hits[-1]), self.tpr(rate)
        low = _lower_bound(
            members, _TAIL / (family * chosen_from), *self._surely_found(rate, alarms, weights)
        )
        high = 1 - _lower_bound(members, _TAIL / family, members - self._hits_with_ties(alarms), weights)
        return Share(value=value, low=min(low, value), high=max(high, value))

    def auc(self) -> Estimate:
        """Estimate how often a member outscores a non-member, a tie counting half, with DeLong's interval."""
        members, non_members = self._hits[-1], self._alarms[-1]
        beats = 1 - (self._alarms[1:] - self.non_members / 2) / non_members
        beaten = (self._hits[1:] - self.members / 2) / members
        value = float(self.members @ beats / members)
        # The half record keeps the interval from vanishing when one split outscores the other entirely.
        variance = sum(
            (counts @ (shares - value) ** 2 + 0.5) / float(size) ** 2
            for counts, shares, size in (
                (self.members, beats, members),
                (self.non_members, beaten, non_members),
            )
        )
        half = Z_95 * math.sqrt(variance)
        return Estimate(value=value, low=max(value - half, 0), high=min(value + half, 1))

    def points(self) -> tuple[tuple[float, float], ...]:
        """List some (false-positive rate, share found) that thresholds reach, spaced for a log scale."""
        bins = np.unique(self._bins_within(np.array([self._allowed(rate) for rate in _DRAWN_RATES])))
        rates, found = self._alarms[bins] / self._alarms[-1], self._hits[bins] / self._hits[-1]
        return tuple(zip(rates.tolist(), found.tolist(), strict=True))

    def _allowed(self, rate: float) -> int:
        return math.floor(rate * int(self._alarms[-1]) + 1e-9)

    def _bins_within(self, alarms: Ints | int) -> Ints:
        """Count the top bins that together hold no more than so many non-members."""
        return np.asarray(np.searchsorted(self._alarms, alarms, side="right") - 1)

    def _surely_found(self, rate: float, alarms: Ints, weights: Floats) -> tuple[Ints, Floats, Floats]:
        """Give the members above each k-th non-member, with its weight, and the share of them that counts.

        With few non-members, k may be 0: even the highest lies at a higher false-positive rate than the one
        allowed. An attacker then names a random part of the people above it, which keeps to the rate.
        """
        hits, is_beyond = self._hits[self._bins_within(np.maximum(alarms - 1, 0))], alarms == 0
        # Each of these rates is passed half as often as the one before.
        chances = 0.5 ** np.arange(1, 25)
        rates = 1 - (1 - rate) * chances ** (1 / self._alarms[-1])
        return (
            np.append(np.full(len(rates), hits[0]), hits[~is_beyond]),
            np.append(weights[is_beyond].sum() * chances, weights[~is_beyond]),
            np.append(rate / rates, np.ones(np.count_nonzero(~is_beyond))),
        )

    def _hits_with_ties(self, alarms: Ints) -> Floats:
        """Count the members expected before the non-member after so many, if ties stand in a random order."""
        bins = self._bins_within(alarms)
        tied, rivals = np.append(self.members, 0)[bins], np.append(self.non_members, 0)[bins]
        return np.asarray(self._hits[bins] + tied * (alarms + 1 - self._alarms[bins]) / (rivals + 1))


def _lower_bound(
    trials: int, tail: float, hits: Floats | Ints, weights: Floats, scales: Floats | float = 1
) -> float:
    """Find the share at which a weighted mix of scaled Clopper-Pearson lower tails comes to `tail`."""
    from scipy.optimize import brentq
    from scipy.special import betainc

    def excess(share: float) -> float:
        below = betainc(np.where(hits > 0, hits, 1), trials - hits + 1, np.minimum(share / scales, 1))
        return float(weights @ np.where(hits > 0, below, 1)) - tail

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, 1))
