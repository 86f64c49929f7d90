"""The most exposed records of each finding, gathered shard by shard."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from attrisk.store.tables import Cells

MOST_RANKED = 100_000


@dataclass
class Ranking:
    """Keeps the `MOST_RANKED` highest risks. Among equals the earlier row wins, whenever it comes."""

    model: str
    sensitive: str
    _parts: list[pd.DataFrame] = field(default_factory=list)
    _floor: float = -np.inf

    def add(self, risks: pd.DataFrame) -> None:
        self._parts.append(risks[risks["risk"].to_numpy() >= self._floor])
        if sum(map(len, self._parts)) > 3 * MOST_RANKED:
            self._cut()

    def cells(self) -> dict[str, Cells]:
        kept = self._cut()
        order = np.lexsort((kept["row"].to_numpy(), -kept["risk"].to_numpy()))
        columns = {name: kept[name].to_numpy()[order] for name in ("row", "risk", "attacks_right")}
        return {"model": self.model, "sensitive": self.sensitive, "rank": np.arange(len(kept)) + 1, **columns}

    def _cut(self) -> pd.DataFrame:
        kept = pd.concat(self._parts, ignore_index=True)
        if len(kept) > MOST_RANKED:
            risk, row = kept["risk"].to_numpy(), kept["row"].to_numpy()
            self._floor = np.partition(risk, -MOST_RANKED)[-MOST_RANKED]
            above, level = risk > self._floor, risk == self._floor
            room = MOST_RANKED - int(above.sum())
            kept = kept[above | (level & (row <= np.partition(row[level], room - 1)[room - 1]))]
        self._parts = [kept]
        return kept
