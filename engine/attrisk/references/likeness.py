"""Compare a model with copies of it: is it one more of them, and has it seen the holdout?

The first copy is fitted on the whole training split, and each of the others lacks a part of it. They show how
far apart honest trainings lie, and what a model gains on the people that it has seen.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints

_LEAST_DISTANCE = 1e-3  # between copies. Those of a very stable model lie closer, and that matters to nobody.
_FEWEST = 30  # records of a group that is compared by itself
_MOST_DISTANCE, _UNEVEN = 1.15, 3  # times the copies' own, and so many standard deviations of theirs on top
_MOST_SHIFT, _MOST_SPREAD = 1.8, 3  # times the noise in the copies' own means, and in their spreads
_SYSTEMATIC = 0.05  # of the copies' distance: a mean moves by about this with the number of records
_CLEAR = 2.5  # standard errors
_SMALL_GAP = 0.005
_OUTLIER = 4  # times the label's spread


@dataclass(frozen=True)
class Likeness:
    """How a model compares with its copies."""

    distance: float
    """How far it lies from them on its members, as a multiple of how far they lie from each other."""
    unlike: str | None
    """A way in which it is unlike them, as a clause; None if it is one more of them."""
    knows_holdout: bool
    ignores_records: bool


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
    is_typical: Bools
    """The splits are set against each other only by these."""

    def likeness(self) -> Likeness:
        unlike = self._unlikeness_among(self.is_member) or self._shift_in(self._groups(~self.is_member))
        distance = self._group(self.is_member).distance
        arrays = [(one.name, getattr(self, one.name)) for one in fields(self)]
        typical = replace(self, **{name: own[self.is_typical] for name, own in arrays if own is not None})
        return Likeness(distance, unlike, typical._knows_holdout(), typical._ignores_records())

    def _unlikeness_among(self, rows: Bools) -> str | None:
        groups = self._groups(rows)
        if distance := max((one.distance for one in groups if one.is_far), default=0):
            return (
                f"its answers lie up to {distance:.1f} times as far from theirs as theirs do from each other"
            )
        if any(one.excess(np.std) > _MOST_SPREAD for one in groups):
            return "its answers are spread more or less widely than theirs"
        return self._shift_in(groups)

    @staticmethod
    def _shift_in(groups: Sequence["_Group"]) -> str | None:
        is_shifted = any(one.excess(np.mean) > _MOST_SHIFT for one in groups)
        return "its answers are higher or lower than theirs on average" if is_shifted else None

    def _groups(self, rows: Bools) -> list["_Group"]:
        """Take some records together, and each label's apart, since a step may touch only a rare one."""
        labels = np.flatnonzero(np.bincount(self.labels[rows]) >= _FEWEST)
        return [
            self._group(one)
            for one in (rows, *(rows & (self.labels == label) for label in labels))
            if one.any()
        ]

    def _ignores_records(self) -> bool:
        """Tell whether the copies gain nothing on the records that they get, while the model surely does."""
        first, *others = self.copies.T
        if (
            np.ptp(first) > 0
            and not self._has_only_labels
            and all(np.array_equal(first, one) for one in others)
        ):
            return True
        gain, scores = self._gain(self._accord), self._accord(self.own)
        gap, error = _difference(scores[self.is_member], scores[~self.is_member])
        return gap - _CLEAR * error > 4 * max(gain, 0) + 4 * _SMALL_GAP

    def _knows_holdout(self) -> bool:
        """Tell whether the model beats the copies on the holdout by much of what seeing a record gains them.

        A model that is merely bolder gains only in accord, and one that is more cautious only in its error.
        """
        return all(map(self._gains_on_holdout, (self._accord, self._closeness)))

    def _gains_on_holdout(self, score: Callable[[Floats], Floats]) -> bool:
        if (gain := self._gain(score)) < _SMALL_GAP or self.is_member.all():
            return False
        own, theirs = score(self.own), np.column_stack([score(one) for one in self.copies.T])
        ahead = (own - theirs[:, 0])[~self.is_member]
        record, copy = np.nonzero(~self.had & self.is_member[:, None])
        # A model that is just better than the copies is ahead on its members too, by their gain on top.
        gap, error = _difference(
            own[record] - theirs[record, copy], (own - theirs[:, 1:].mean(axis=1))[~self.is_member]
        )
        is_ahead = ahead.mean() - _CLEAR * ahead.std() / np.sqrt(len(ahead)) > max(
            0.15 * gain, _SMALL_GAP / 2
        )
        return bool(is_ahead and (gap + error < 0.9 * gain or self._unlikeness_among(self.is_member) is None))

    def _gain(self, score: Callable[[Floats], Floats]) -> float:
        """Measure how much better the copies score on a training record with it than without it."""
        scores = np.column_stack([score(one) for one in self.copies.T[1:]])
        had = self.had[:, 1:]
        rows = self.is_member & had.any(axis=1) & ~had.all(axis=1)
        if not rows.any():
            return 0
        inside, outside = (np.average(scores[rows], axis=1, weights=own[rows]) for own in (had, ~had))
        return float(np.mean(inside - outside))

    def _accord(self, signal: Floats) -> Floats:
        """Score answers by how far they lean towards the labels."""
        if self.amounts is None:
            return signal
        middle = np.median(self.amounts)
        return np.asarray(np.clip([signal - middle, self.amounts - middle], -_OUTLIER, _OUTLIER).prod(axis=0))

    def _closeness(self, signal: Floats) -> Floats:
        """Score answers by their squared error."""
        errors = signal - (1 if self.amounts is None else self.amounts)
        return np.asarray(-np.square(errors.clip(-_OUTLIER, _OUTLIER)))

    @cached_property
    def _has_only_labels(self) -> bool:
        return self.amounts is None and bool(np.isin(self.own, (0, 1)).all())

    def _group(self, rows: Bools) -> "_Group":
        least = max(_LEAST_DISTANCE, 5 / rows.sum() * self._has_only_labels)
        return _Group(self.own[rows].clip(*self._ends), self.copies[rows].clip(*self._ends), least)

    @cached_property
    def _ends(self) -> Floats:
        """The bounds within which signals are compared, so that no few extreme numbers decide."""
        if self.amounts is None:
            return np.array([0.0, 1.0])
        return np.asarray(np.quantile(np.column_stack([self.own, self.copies]), [0.01, 0.99]))


@dataclass(frozen=True)
class _Group:
    """The signals of some records."""

    own: Floats
    copies: Floats
    least: float
    """The least distance that counts."""

    @cached_property
    def _between(self) -> Floats:
        """The differences within each pair of the copies that lack a part, as (record, pair)."""
        first, second = np.triu_indices(self.copies.shape[1] - 1, 1)
        return np.asarray(self.copies[:, first + 1] - self.copies[:, second + 1])

    @cached_property
    def _apart(self) -> float:
        return max(float(np.abs(self._between).mean()), self.least)

    @property
    def distance(self) -> float:
        return float(np.abs(self.own[:, None] - self.copies[:, 1:]).mean()) / self._apart

    @property
    def is_far(self) -> bool:
        """Whether chance cannot explain the distance. A model of few parameters varies by fits and starts."""
        unevenness = np.abs(self._between).mean(axis=0).std(ddof=1) / self._apart
        return bool(self.distance > _MOST_DISTANCE + _UNEVEN * unevenness)

    def excess(self, statistic: Callable[..., Any]) -> float:
        """Measure how far the model's mean or spread lies outside the copies', in units of their noise."""
        own, theirs = statistic(self.own), statistic(self.copies, axis=0)
        error = np.sqrt(np.square(self._between).mean() / len(self.own))
        noise = theirs[1:].std(ddof=1) + error + _SYSTEMATIC * self._apart
        return float(max(own - theirs.max(), theirs.min() - own) / noise)


def _difference(first: Floats, second: Floats) -> tuple[float, float]:
    """Give the difference of two means, and its standard error."""
    if not (len(first) and len(second)):
        return 0, np.inf
    return float(first.mean() - second.mean()), float(
        np.sqrt(first.var() / len(first) + second.var() / len(second))
    )
