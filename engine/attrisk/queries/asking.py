"""The plain path: put every query to the target, in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from attrisk.arrays import Ints
from attrisk.data.table import BLOCK_ROWS, Records
from attrisk.queries.grid import Axis
from attrisk.targets.target import Answers, Target

BATCH_QUERIES = 65_536
_BATCH_CELLS = 1 << 22

Ask: TypeAlias = Callable[[slice, Sequence[Ints]], Answers]
"""Answers a run of records, each with every variant in turn. A variant picks one value on each axis."""


class Asker(Protocol):
    """Gets the target's answers about records whose sensitive and unknown columns are overwritten."""

    @property
    def batch(self) -> int:
        """How many queries to put at once."""

    @property
    def stretch(self) -> int:
        """The most records to give to `about`."""

    def about(self, records: Records) -> Ask:
        """Get ready to ask about these records, which need hold only their known columns."""


@dataclass(frozen=True)
class PlainAsker:
    """Asks the target itself, so it fits any model."""

    target: Target
    axes: Sequence[Axis]
    stretch: int = BLOCK_ROWS

    @property
    def batch(self) -> int:
        return min(BATCH_QUERIES, _BATCH_CELLS // max(len(self.target.inputs), len(self.target.classes)))

    def about(self, records: Records) -> Ask:
        def ask(which: slice, picks: Sequence[Ints]) -> Answers:
            some, variants = records.take(which), len(picks[0])
            columns = {name: np.repeat(held, variants) for name, held in some.columns.items()}
            for axis, pick in zip(self.axes, picks, strict=True):
                columns |= {name: np.tile(held[pick], len(some)) for name, held in axis.columns.items()}
            return self.target.ask(Records(np.repeat(some.rows, variants), columns))

        return ask


def take_answers(answers: Answers, which: Ints) -> Answers:
    scores = answers.probabilities
    return Answers(answers.labels.take(which), None if scores is None else scores.take(which, axis=0))


def no_answers(count: int, classes: int, *, has_scores: bool) -> Answers:
    """Room for answers."""
    return Answers(np.empty(count, np.int64), np.empty((count, classes)) if has_scores else None)


def put_answers(into: Answers, where: slice | Ints, answers: Answers) -> None:
    into.labels[where] = answers.labels
    if into.probabilities is not None:
        into.probabilities[where] = answers.probabilities
