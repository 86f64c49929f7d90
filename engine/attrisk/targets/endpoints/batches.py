"""Cut a frame into requests in such a way that no answer depends on the cut.

JSON has one null, and a server infers a column's type from each request. Among values a null becomes NaN,
but a column of nothing else becomes None, which an encoder takes for another category. Such a batch gets
one more query, with a value there, whose answer is dropped.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Batch:
    frame: pd.DataFrame
    wanted: int
    """How many of its rows were asked for. They come first."""


class Batcher:
    def __init__(self, most: int) -> None:
        self._most = most
        self._examples: dict[Hashable, object] = {}

    def cut(self, frame: pd.DataFrame) -> list[Batch]:
        for name, column in frame.items():
            if name not in self._examples and len(present := column.dropna()):
                self._examples[name] = present.iloc[0]
        size = max(1, self._most - 1) if frame.isna().any(axis=None) else self._most
        return [self._padded(frame.iloc[start : start + size]) for start in range(0, len(frame), size)]

    def _padded(self, rows: pd.DataFrame) -> Batch:
        blank = [name for name in rows.columns[rows.isna().all()] if name in self._examples]
        if not blank or len(rows) == self._most:
            return Batch(rows, len(rows))
        padded = rows.iloc[[*range(len(rows)), 0]].reset_index(drop=True)
        for name in blank:
            padded.at[len(rows), name] = self._examples[name]
        return Batch(padded, len(rows))
