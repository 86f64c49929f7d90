"""Gather whom a file names, and by what."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from attrisk.contents.views import Coded, View, Views
from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints, distinct

Signal: TypeAlias = Literal["values", "thresholds"]

_ENOUGH = 0.75  # of the members


class Source(NamedTuple):
    """What in a file names people."""

    signal: Signal
    part: str
    column: str | None


class Names:
    """For each record, the chance that a value or a threshold in a file is owed to it."""

    def __init__(self, views: Views, people: Ints, is_member: Bools) -> None:
        # The truth only tells when to stop, and of how many records a quantile is.
        self.views, self.people, self.is_member = views, people, is_member
        self.by_source: dict[Source, Floats] = {}
        self._is_sure = np.zeros(len(people), bool)
        self._columns: dict[tuple[View, int], str | None] = {}
        self._holders: dict[tuple[View, int], Ints] = {}

    @property
    def scores(self) -> Floats:
        """Join the chances, so that more evidence ranks higher. With none the score is 0."""
        unnamed = np.ones(len(self.people))
        for own in self.by_source.values():
            unnamed *= 1 - 0.9 * own
        return 1 - unnamed

    @property
    def are_enough(self) -> bool:
        """Whether so many more members than strangers are named that no more of the file need be read."""
        members, strangers = (
            self._is_sure[own].sum() / max(own.sum(), 1) for own in (self.is_member, ~self.is_member)
        )
        return bool(members - strangers > _ENOUGH)

    def source(self, signal: Signal, part: str, view: View, column: int) -> Source:
        if (view, column) not in self._columns:
            self._columns[view, column] = self.views.source(view, column)
        return Source(signal, part, self._columns[view, column])

    def add(self, source: Source, records: Ints, chances: Floats) -> None:
        own = self.by_source.setdefault(source, np.zeros(len(self.people), np.float32))
        np.maximum.at(own, records, chances)
        self._is_sure[records[chances == 1]] = True

    def add_values(self, signal: Signal, part: str, view: View, column: int, chances: Floats) -> None:
        """Name those who have some rare values, given the chance for each that a member has it."""
        holders = self.holders(view, column)
        shared = np.append(np.where(holders < limits.SMALLEST_GROUP, chances / holders, 0), 0)
        if shared.any():
            own = shared[view.column(column).codes]
            self.add(self.source(signal, part, view, column), np.flatnonzero(own), own[own > 0])

    def holders(self, view: View, column: int) -> Ints:
        if (view, column) not in self._holders:
            self._holders[view, column] = people_by_code(view.column(column), self.people)
        return self._holders[view, column]


def people_by_code(column: Coded, people: Ints) -> Ints:
    """Count the people who have each of a column's values."""
    has_one = column.codes >= 0
    pairs = distinct(column.codes[has_one].astype(np.int64) * len(people) + people[has_one])
    return np.bincount(pairs // len(people), minlength=len(column.values))
