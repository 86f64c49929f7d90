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
_ROUND_ROWS = 16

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
        last_step = getattr(self.target.native, "steps", [(None, None)])[-1][1]
        encoded = getattr(last_step, "n_features_in_", 0) // 8  # these may well be sparse
        widest = max(len(self.target.inputs), len(self.target.classes), encoded)
        return max(1, min(BATCH_QUERIES, _BATCH_CELLS // widest))

    def about(self, records: Records) -> Ask:
        def ask(which: slice, picks: Sequence[Ints]) -> Answers:
            some, variants = records.take(which), len(picks[0])
            columns = {name: np.repeat(held, variants) for name, held in some.columns.items()}
            for axis, pick in zip(self.axes, picks, strict=True):
                columns |= {name: np.tile(held[pick], len(some)) for name, held in axis.columns.items()}
            return ask_evenly(self.target, Records(np.repeat(some.rows, variants), columns))

        return ask


def evened(count: int) -> slice | Ints:
    """Rows 0..count - 1, with the last repeated up to a round number.

    BLAS rounds a batch's leftover rows differently, so an answer's last bit would depend on the shard size.
    """
    spare = -count % _ROUND_ROWS
    return np.minimum(np.arange(count + spare), count - 1) if spare else slice(count)


def ask_evenly(target: Target, records: Records) -> Answers:
    """Only an estimator in this process is sent the spare rows: others may count or charge for them."""
    if target.native is None or len(records) % _ROUND_ROWS == 0:
        return target.ask(records)
    return target.ask(records.take(evened(len(records)))).take(np.arange(len(records)))
