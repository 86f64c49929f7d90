"""Tallies: a model's answers for each record and candidate, averaged over the grid of unknown values."""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Bools, Floats, PerRecord

_ROUNDING = 1e-12  # what the order of adding can change
_SINGLE_PRECISION = 2e-5


@dataclass(frozen=True)
class Tallies(PerRecord):
    """The answers over a grid of unknown values, as float64 arrays of (record, candidate, class).

    They are averages and not sums, since counts pass 64 bits. Under full knowledge the grid has one
    point, so `share` is 1 for the predicted label and 0 elsewhere. A model that gives only labels has
    neither `confidence` nor `probability`.
    """

    share: Floats
    """The share of answers that predict the class. Exactly 0 when none does."""
    confidence: Floats | None
    """The mean confidence over all the answers, counting 0 for those that predict another class."""
    probability: Floats | None
    """The class's mean probability over all the answers."""

    @property
    def scores(self) -> Floats:
        """The probabilities, or for a model that gives only labels, the shares."""
        return self.share if self.probability is None else self.probability

    def reacts(self, real: Floats | None = None) -> Bools:
        """Tell for each record whether any candidate changes the answer, or differs from the `real` one."""
        gaps = [np.abs(part[:, 1:] - part[:, :1]) > _ROUNDING for part in (self.share, self.scores)]
        if real is not None:  # which a shortcut may round otherwise
            gaps.append(np.abs(self.scores[:, :1] - real[:, None]) > _SINGLE_PRECISION)
        return np.asarray(np.logical_or.reduce([gap.any(axis=(1, 2)) for gap in gaps]))

    def coarsened(self, decimals: int | None) -> "Tallies":
        """Round the scores, or with None drop them. Averages over a grid cannot be rounded afterwards."""
        if decimals is None or self.confidence is None or self.probability is None:
            return Tallies(self.share, None, None)
        return Tallies(self.share, self.confidence.round(decimals), self.probability.round(decimals))

    @staticmethod
    def zeros(records: int, candidates: int, classes: int, *, has_scores: bool) -> "Tallies":
        shape = (records, candidates, classes)
        if not has_scores:
            return Tallies(np.zeros(shape), None, None)
        return Tallies(np.zeros(shape), np.zeros(shape), np.zeros(shape))
