"""From records to what the log holds about them, with each distinct query asked once."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from attrisk.arrays import Ints
from attrisk.data.table import Records
from attrisk.queries.enumerating import Enumeration, add_answers
from attrisk.queries.patterns import find_patterns
from attrisk.queries.tallies import Tallies
from attrisk.targets.target import Answers


class Summation(Protocol):
    """A way to sum the target's answers over a grid."""

    def tally(self, records: Records) -> tuple[Tallies, int]:
        """The tallies, and how many queries were put to the model for them."""


@dataclass(frozen=True)
class Tallied:
    """Some records' tallies."""

    tallies: Tallies
    asked: int


@dataclass(frozen=True)
class Tallier:
    """Answers one scenario for one target."""

    known: tuple[str, ...]
    enumeration: Enumeration
    summation: Summation
    shares_queries: bool = True
    """False where a query costs less than finding its twins."""

    def tally(self, records: Records) -> Tallied:
        distinct, pattern = self._distinct(records)
        tallies, asked = self.summation.tally(distinct)
        return Tallied(tallies if pattern is None else tallies.take(pattern), asked)

    def each(self, records: Records) -> tuple[Answers, int]:
        """Every answer, by record, then candidate, then point; and how many queries they took."""
        distinct, pattern = self._distinct(records)
        answers = self.enumeration.each(distinct)
        if pattern is None:
            return answers, len(answers.labels)
        fan = self.enumeration.candidates * self.enumeration.grid.size
        return answers.take(np.add.outer(pattern * fan, np.arange(fan)).ravel()), len(answers.labels)

    def sum_of(self, each: Answers) -> Tallies:
        """The tallies of what `each` returned."""
        grid, candidates = self.enumeration.grid, self.enumeration.candidates
        records = len(each.labels) // (candidates * grid.size)
        scored = each.probabilities is not None
        tallies = Tallies.zeros(records, candidates, self.enumeration.classes, has_scores=scored)
        add_answers(tallies, slice(None), each, next(grid.chunks(grid.size)).weights)
        return tallies

    def _distinct(self, records: Records) -> tuple[Records, Ints | None]:
        known = records.select(self.known)
        if self.shares_queries:
            patterns = find_patterns(known.columns.values(), len(known))
            if len(patterns) < len(known):
                return known.take(patterns.first), patterns.of
        return known, None
