"""Tallies: a model's answers for each record and candidate, averaged over the grid of unknown values."""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, PerRecord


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
