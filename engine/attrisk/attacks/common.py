"""The categories of a column that are common enough to learn from."""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Ints

FEWEST_RECORDS = 5  # rarer categories are pooled, or an identifier would look like the best predictor


@dataclass(frozen=True)
class Common:
    """One level for each common code, of which the missing one may be one, and a last for all the others."""

    codes: Ints

    def __len__(self) -> int:
        return len(self.codes) + 1

    def levels(self, held: Array) -> Ints:
        lookup = np.full(max(self.codes.max(initial=0), held.max(initial=0)) + 2, len(self.codes))
        lookup[self.codes] = np.arange(len(self.codes))
        return lookup.take(held)


def common_in(held: Array, most: int, fewest: int = FEWEST_RECORDS) -> Common:
    sizes = np.bincount(held.astype(int) + 1)
    commonest = np.argsort(-sizes, kind="stable")[:most]
    return Common(commonest[sizes[commonest] >= fewest] - 1)
