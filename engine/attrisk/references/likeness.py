"""Compare a model with copies of it: is it one more of them, and has it seen the holdout?

The first copy is fitted on the whole training split, and each of the others lacks a part of it. They show how
far apart honest trainings lie, and what a model gains on the people that it has seen.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints

_ROUNDING = 1e-4  # a model's file may hold single precision
_CLEAR = 2.5  # standard errors
_SMALL_GAP = 0.005
MOST_DISTANCE = 1.5


@dataclass(frozen=True)
class Signals:
    """What a model and its copies say about a cohort. Each array has a row for each record.

    A signal is the probability of the true label, or a regressor's answer in units of the label's spread.
    """

    own: Floats
    copies: Floats
    """Of (record, copy)."""
    had: Bools
    """Of (record, copy): whether the copy was fitted on the record."""
    is_member: Bools
    labels: Ints
    amounts: Floats | None
    """A regressor's labels, in the same units."""

    @property
    def are_equal(self) -> bool:
        """Whether the first copy gives the model's own answers."""
        return bool(np.abs(self.own - self.copies[:, 0]).max() < _ROUNDING)

    @cached_property
    def distance(self) -> float:
        parts = self.copies[self.is_member]
        own = np.abs(self.own[self.is_member, None] - parts).mean()
        return float(own / max(np.abs(parts[:, 1:] - np.roll(parts[:, 1:], 1, axis=1)).mean(), _ROUNDING))

    def unlikeness(self) -> str | None:
        """Name a way in which the model is unlike its copies, as a clause; None if it is one more of them."""
        return "it is far" if self.distance > MOST_DISTANCE else None

    def ignores_records(self) -> bool:
        return False

    def knows_holdout(self) -> bool:
        return False
