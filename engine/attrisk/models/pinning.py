"""Find the place where a model pins its members: many answers that differ, and lie very close together.

A support vector machine puts many of its members on its margin, and nobody else.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Floats, Ints

_WIDTHS = (0.01, 0.002, 0.0004)  # of a window, as shares of the range in which most answers lie
_BESIDE = 5  # windows on each side, which tell how many answers to expect


def log_odds(probabilities: Floats, labels: Ints) -> Floats:
    """Set each record's label against its likeliest rival. The classes are the last axis."""
    is_own = np.arange(probabilities.shape[-1]) == labels.reshape(-1, *[1] * (probabilities.ndim - 1))
    logs = np.log(probabilities.clip(1e-300))
    return np.asarray((logs * is_own).sum(axis=-1) - np.where(is_own, -np.inf, logs).max(axis=-1))


@dataclass(frozen=True)
class Pin:
    """A narrow window of the answers."""

    place: float = 0
    width: float = 1
    surprise: float = 0
    """By how many standard errors it holds more answers than the windows beside it."""

    @staticmethod
    def among(answers: Floats, repeats: float = 0) -> "Pin":
        """Find the most surprising window. An answer counts as its frequency to the power of `repeats`."""
        values, counts = np.unique(answers.round(10), return_counts=True)
        below = np.append(0, np.cumsum(counts**repeats))
        best, spread = Pin(), float(np.ptp(np.quantile(values, (0.05, 0.95)))) if len(values) else 0
        for width in (share * spread for share in _WIDTHS if spread):
            edges = values.searchsorted(values + width * np.array([[-_BESIDE], [0], [1], [1 + _BESIDE]]))
            before, inside, after = np.diff(below[edges], axis=0)
            expected = np.maximum(before, after) / _BESIDE
            surprise = (inside - expected) / np.sqrt(expected + 1)
            if surprise[at := surprise.argmax()] > best.surprise:
                best = Pin(float(values[(at + edges[2, at]) // 2]), width, float(surprise[at]))
        return best

    def count(self, answers: Floats) -> int:
        """Count the answers that lie here."""
        return int((np.abs(answers - self.place) <= self.width).sum())
