"""Rank the training records by how exposed they are.

This is about individuals, so it stays out of the summary and the report.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from attrisk.attacks import EXPOSURE
from attrisk.scoring.outcomes import Outcomes

MOST_RANKED = 100_000


def risk_table(outcomes: Outcomes, lowest: float = 0) -> pd.DataFrame:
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
    kept = np.flatnonzero(risk >= lowest)
    return pd.DataFrame(
        {"row": outcomes.rows[kept], "risk": risk[kept], "attacks_right": right[kept]}, copy=False
    )


@dataclass
class RiskRanking:
    """Keeps the `MOST_RANKED` highest risks. Among equals the earlier row wins, whenever it comes."""

    _parts: list[pd.DataFrame] = field(default_factory=list)
    floor: float = -np.inf

    def add(self, risks: pd.DataFrame) -> None:
        self._parts.append(risks[risks["risk"].to_numpy() >= self.floor])
        if sum(map(len, self._parts)) > 3 * MOST_RANKED:
            self._cut()

    def ranked(self) -> pd.DataFrame:
        """Sort the records that are left, the most exposed first, and give each its rank."""
        kept = self._cut()
        order = np.lexsort((kept["row"].to_numpy(), -kept["risk"].to_numpy()))
        return kept.take(order).assign(rank=np.arange(len(kept)) + 1)

    def _cut(self) -> pd.DataFrame:
        kept = pd.concat(self._parts, ignore_index=True)
        if len(kept) > MOST_RANKED:
            risk, row = kept["risk"].to_numpy(), kept["row"].to_numpy()
            self.floor = np.partition(risk, -MOST_RANKED)[-MOST_RANKED]
            above, level = risk > self.floor, risk == self.floor
            room = MOST_RANKED - int(above.sum())
            kept = kept[above | (level & (row <= np.partition(row[level], room - 1)[room - 1]))]
        self._parts = [kept]
        return kept
