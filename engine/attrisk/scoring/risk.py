"""Rank the training records by how exposed they are.

This is about individuals, so it stays out of the summary and the report.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from attrisk.arrays import Floats, Ints, PerRecord
from attrisk.attacks import EXPOSURE
from attrisk.scoring.outcomes import Outcomes

MOST_RANKED = 100_000


@dataclass(frozen=True)
class Risks(PerRecord):
    """How exposed some training records are."""

    row: Ints
    risk: Floats
    attacks_right: Ints


def risks_of(outcomes: Outcomes, lowest: float = 0) -> Risks:
    """Compute each record's risk, and keep the records with at least the `lowest`.

    `attacks_right` counts the exposure attacks that guess a record rightly, and not by breaking a tie.

    `risk`, from 0 to 1, ranks records by that count first, and then by how sure those attacks are.
    """
    attacks = [outcomes.guesses[name] for name in EXPOSURE if name in outcomes.guesses]
    right, sureness = np.zeros(len(outcomes), np.int8), np.zeros(len(outcomes))
    for guesses in attacks:
        hit = (guesses.values == outcomes.truth) & ~guesses.tied
        right += hit
        sureness += hit * (1 - 1 / (1 + guesses.score))
    risk = (right + sureness / max(len(attacks), 1)) / (len(attacks) + 1)
    return Risks(outcomes.rows, risk, right).take(np.flatnonzero(risk >= lowest))


def highest_risks(parts: Sequence[Risks]) -> Risks:
    """Join some risks, and keep the `MOST_RANKED` highest. Among equals the earlier row wins."""
    joined = Risks.concat(parts)
    if len(joined.row) <= MOST_RANKED:
        return joined
    risk, row = joined.risk, joined.row
    floor = np.partition(risk, -MOST_RANKED)[-MOST_RANKED]
    above, level = risk > floor, risk == floor
    room = MOST_RANKED - int(above.sum())
    last = np.partition(row[level], room - 1)[room - 1]
    return joined.take(np.flatnonzero(above | (level & (row <= last))))


@dataclass
class RiskRanking:
    """Keeps the highest risks, in whatever order they come."""

    _parts: list[Risks] = field(default_factory=list)
    _size: int = 0
    floor: float = -np.inf

    def add(self, risks: Risks) -> None:
        self._parts.append(kept := risks.take(np.flatnonzero(risks.risk >= self.floor)))
        self._size += len(kept.row)
        if self._size > 3 * MOST_RANKED:
            self._cut()

    def ranked(self) -> Risks:
        """Sort the records that are left, the most exposed first."""
        kept = self._cut()
        return kept.take(np.lexsort((kept.row, -kept.risk)))

    def _cut(self) -> Risks:
        kept = highest_risks(self._parts)
        if len(kept.row) == MOST_RANKED:
            self.floor = kept.risk.min()
        self._parts, self._size = [kept], len(kept.row)
        return kept
