"""Tallies: a model's answers for each record and candidate, summed over the grid of unknown values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints

_FIELDS = ("share", "confidence", "probability")


@dataclass(frozen=True)
class Tallies:
    """The answers over a grid of unknown values, as float64 arrays of (record, candidate, class).

    Sums are divided by the grid's size, since counts pass 64 bits. Under full knowledge the grid has one
    point, so `share` is 1 for the predicted label and 0 elsewhere. A model that gives only labels has
    neither `confidence` nor `probability`.
    """

    share: Floats
    """The share of answers that predict the class. Exactly 0 when none does."""
    confidence: Floats | None
    """The summed confidence of the answers that predict the class."""
    probability: Floats | None
    """The class's mean probability over all the answers."""

    def __len__(self) -> int:
        return len(self.share)

    def take(self, which: Ints) -> "Tallies":
        """Select some of the records."""
        confidence, probability = (
            None if part is None else part.take(which, axis=0) for part in (self.confidence, self.probability)
        )
        return Tallies(self.share.take(which, axis=0), confidence, probability)

    def labels_only(self) -> "Tallies":
        """Drop the scores."""
        return Tallies(self.share, None, None)

    @staticmethod
    def zeros(records: int, candidates: int, classes: int, *, has_scores: bool) -> "Tallies":
        """Make empty tallies to add answers to."""
        shape = (records, candidates, classes)
        if not has_scores:
            return Tallies(np.zeros(shape), None, None)
        return Tallies(np.zeros(shape), np.zeros(shape), np.zeros(shape))

    @staticmethod
    def concat(parts: Sequence["Tallies"]) -> "Tallies":
        """Join the tallies of several shards."""

        def join(name: str) -> Floats:
            return np.concatenate([getattr(part, name) for part in parts])

        if parts[0].confidence is None:
            return Tallies(join("share"), None, None)
        return Tallies(*map(join, _FIELDS))
