"""The ROC curve of a membership attack's scores, and the intervals of the figures that are read off it."""

import math
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.metrics import Z_95
from attrisk.formats.summary import Estimate, Share

_TAIL = 0.025
_DRAWN_RATES = np.logspace(-4, 0, 41)


@dataclass(frozen=True)
class Roc:
    """The scores of members and of non-members, negated and sorted. Ties stand in a random order."""

    members: Floats
    non_members: Floats

    @staticmethod
    def of(scores: Floats, is_member: Bools) -> "Roc":
        """Sort some scores. Those that are NaN take no part."""
        is_scored = ~np.isnan(scores)
        members, others = (np.sort(-scores[own & is_scored]) for own in (is_member, ~is_member))
        return Roc(members, others)

    def tpr(self, rate: float) -> float:
        """Give the share of members that an attacker names before more than this share of non-members."""
        return float(self._found_before(self._allowed(rate) + 1))

    def tpr_interval(self, rate: float, family: int = 1, chosen_from: int = 1) -> Share:
        """Estimate that share, allowing for the threshold's having been estimated.

        The number k of non-members above the true threshold is binomial, and the threshold lies between the
        k-th and the next. Each bound is Clopper and Pearson's at one of those two, averaged over k.

        Args:
            rate: The false-positive rate.
            family: How many such intervals must hold at once.
            chosen_from: How many attacks this is the best of. That lowers only the lower bound.
        """
        from scipy.special import gammaln

        members, others = len(self.members), len(self.non_members)
        reach = 8 + 7 * math.sqrt(rate * others)
        alarms = np.arange(max(int(rate * others - reach), 0), min(int(rate * others + reach), others) + 1)
        logs = alarms * math.log(rate / (1 - rate)) - gammaln(alarms + 1) - gammaln(others - alarms + 1)
        weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()

        # With few non-members, k may be 0: even the highest lies at a higher false-positive rate than the one
        # allowed. An attacker then names a random part of the people above it, which keeps to the rate.
        chances, is_beyond = 0.5 ** np.arange(1, 25), alarms == 0
        kept = rate / (1 - (1 - rate) * chances ** (1 / others))
        low = _lower_bound(
            members,
            _TAIL / (family * chosen_from),
            members * self._found_before(np.append(np.ones(len(chances), int), alarms[~is_beyond])),
            np.append(weights[is_beyond].sum() * chances, weights[~is_beyond]),
            np.append(kept, np.ones(np.count_nonzero(~is_beyond))),
        )
        missed = members * (1 - self._found_before(alarms + 1))
        high, value = 1 - _lower_bound(members, _TAIL / family, missed, weights), self.tpr(rate)
        return Share(value=value, low=min(low, value), high=max(high, value))

    def auc(self) -> Estimate:
        """Estimate how often a member outscores a non-member, a tie counting half, with DeLong's interval."""
        sides = self.members, self.non_members
        beaten, beating = (
            (other.searchsorted(own) + other.searchsorted(own, "right")) / (2 * len(other))
            for own, other in (sides, sides[::-1])
        )
        # The half record keeps the interval from vanishing when one side outscores the other entirely.
        variance = sum((one.var() + 0.5 / len(one)) / len(one) for one in (beaten, beating))
        value, half = float(beating.mean()), Z_95 * math.sqrt(variance)
        return Estimate(value=value, low=max(value - half, 0), high=min(value + half, 1))

    def points(self) -> tuple[tuple[float, float], ...]:
        """List some (false-positive rate, share found), spaced for a log scale."""
        alarms = np.unique([self._allowed(rate) for rate in _DRAWN_RATES])
        rates, found = alarms / len(self.non_members), self._found_before(alarms + 1)
        return tuple(zip(rates.tolist(), found.tolist(), strict=True))

    def _allowed(self, rate: float) -> int:
        return math.floor(rate * len(self.non_members) + 1e-9)

    def _found_before(self, places: Ints | int) -> Floats:
        """Give the share of members that is expected before the non-members at some places, from 1."""
        scores = self.non_members[np.minimum(places, len(self.non_members)) - 1]
        (above, through), (rivals_above, rivals_through) = (
            (own.searchsorted(scores), own.searchsorted(scores, "right"))
            for own in (self.members, self.non_members)
        )
        hits = above + (through - above) * (places - rivals_above) / (rivals_through - rivals_above + 1)
        return np.where(places > len(self.non_members), 1, hits / len(self.members))


def _lower_bound(
    trials: float, tail: float, hits: Floats, weights: Floats, scales: Floats | float = 1
) -> float:
    """Find the share at which a weighted mix of scaled Clopper-Pearson lower tails comes to `tail`."""
    from scipy.optimize import brentq
    from scipy.special import betainc

    def excess(share: float) -> float:
        below = betainc(np.where(hits > 0, hits, 1), trials - hits + 1, np.minimum(share / scales, 1))
        return float(weights @ np.where(hits > 0, below, 1)) - tail

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, 1, xtol=1e-7))
