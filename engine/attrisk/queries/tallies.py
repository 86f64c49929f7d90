"""Tallies: a model's answers for each record and candidate, averaged over the grid of unknown values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Floats, Ints, PerRecord

_ROUNDING = 1e-12  # what the order of adding can change
_SINGLE_PRECISION = 2e-5  # a shortcut may round otherwise than the model does
_THROUGH_LAYERS, _FEW = 1e-4, 2


@dataclass(frozen=True)
class Tallies(PerRecord, ABC):
    """A model's answers over a grid of unknown values: `ClassTallies` or `NumericTallies`.

    They are averages and not sums, since counts pass 64 bits. Under full knowledge the grid has one point.
    """

    @property
    @abstractmethod
    def scores(self) -> Floats:
        """The mean answers, as (record, candidate, score)."""

    @abstractmethod
    def reacts(self, real: "Tallies | None" = None) -> bool:
        """Tell whether any candidate changes any record's answer, or differs from the one `real` answer."""

    @abstractmethod
    def is_close(self, other: "Tallies", *, through_layers: bool = False) -> bool:
        """Tell whether other tallies are the same within single precision.

        Rounding grows `through_layers`, and may tip a few labels where two classes all but tie.
        """

    def without_probabilities(self) -> "Tallies":
        """Keep what a model's `predict` would give."""
        return self

    def rounded(self, decimals: int) -> "Tallies":
        """Round any probabilities."""
        return self

    def predicted(self) -> Ints | None:
        """Give the class that each record's first answer names; None for a regressor."""
        return None


@dataclass(frozen=True)
class ClassTallies(Tallies):
    """A classifier's tallies, as float64 arrays of (record, candidate, class).

    With one point, `share` is 1 for the predicted label and 0 elsewhere. A model that gives only labels has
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

    def reacts(self, real: Tallies | None = None) -> bool:
        if any(_differ(part[:, 1:], part[:, :1], _ROUNDING) for part in (self.scores, self.share)):
            return True
        return real is not None and _differ(self.scores[:, :1], real.scores, _SINGLE_PRECISION)

    def is_close(self, other: Tallies, *, through_layers: bool = False) -> bool:
        assert isinstance(other, ClassTallies)
        if through_layers:
            tipped = (np.abs(self.share - other.share) > _SINGLE_PRECISION).any(axis=2).sum()
            return bool(
                tipped <= _FEW and np.allclose(self.scores, other.scores, rtol=0, atol=_THROUGH_LAYERS)
            )
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.allclose(ours, theirs, rtol=0, atol=_SINGLE_PRECISION) for ours, theirs in pairs)

    def without_probabilities(self) -> "ClassTallies":
        return ClassTallies(self.share, None, None)

    def rounded(self, decimals: int) -> "ClassTallies":
        scores = (None if one is None else one.round(decimals) for one in (self.confidence, self.probability))
        return ClassTallies(self.share, *scores)

    def predicted(self) -> Ints:
        return np.asarray(self.share[:, 0].argmax(axis=1))


@dataclass(frozen=True)
class NumericTallies(Tallies):
    """A regressor's tallies, as float64 arrays of (record, candidate).

    How well many answers fit a label does not follow from their mean. So over a grid the two other parts are
    tallied against each record's own label and the model's error, sigma. With one point they are None.
    """

    mean: Floats
    share_near: Floats | None = None
    """The share of answers within sigma of the label."""
    distance: Floats | None = None
    """How far from the label one answer would lie to have the mean of the answers' normal densities."""

    @property
    def scores(self) -> Floats:
        return self.mean[..., None]

    def reacts(self, real: Tallies | None = None) -> bool:
        size = np.abs(self.mean).max(initial=0)
        if _differ(self.mean[:, 1:], self.mean[:, :1], _ROUNDING * size):
            return True
        if self.distance is not None:  # a square root, so its rounding is too
            tolerance = _ROUNDING**0.5 * max(size, self.distance.max(initial=0))
            if _differ(self.distance[:, 1:], self.distance[:, :1], tolerance):
                return True
        return real is not None and _differ(self.scores[:, :1], real.scores, _SINGLE_PRECISION * size)

    def is_close(self, other: Tallies, *, through_layers: bool = False) -> bool:
        """Compare all but the shares, which rounding moves by a whole answer at the edge of sigma."""
        assert isinstance(other, NumericTallies)
        tolerance = (_THROUGH_LAYERS if through_layers else _SINGLE_PRECISION) * np.abs(other.mean).max(
            initial=0
        )
        pairs = (self.mean, other.mean), (self.distance, other.distance)
        return all(
            np.allclose(ours, theirs, rtol=_SINGLE_PRECISION, atol=tolerance)
            for ours, theirs in pairs
            if ours is not None and theirs is not None
        )


def _differ(answers: Floats, others: Floats, tolerance: float) -> bool:
    # Most models show it on the first few records.
    return any((np.abs(answers[:stop] - others[:stop]) > tolerance).any() for stop in (256, None))
