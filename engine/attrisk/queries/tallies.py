"""Tallies: a model's answers for each record and candidate, averaged over the grid of unknown values."""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, PerRecord

_ROUNDING = 1e-12  # what the order of adding can change
_SINGLE_PRECISION = 2e-5  # a shortcut may round otherwise than the model does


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

    def reacts(self, real: Floats | None = None) -> bool:
        """Tell whether any candidate changes any record's answer, or differs from the `real` one."""

        def differ(answers: Floats, others: Floats, tolerance: float) -> bool:
            # Most models show it on the first few records.
            return any((np.abs(answers[:stop] - others[:stop]) > tolerance).any() for stop in (256, None))

        if any(differ(part[:, 1:], part[:, :1], _ROUNDING) for part in (self.scores, self.share)):
            return True
        return real is not None and differ(self.scores[:, 0], real, _SINGLE_PRECISION)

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
