"""Does a column's neighbourhood predict it about as well as all the columns do?"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from attrisk import seeds
from attrisk.arrays import Array, Ints
from attrisk.proxies.model import Check
from attrisk.proxies.tree import FOLDS, cross_validate

_BUDGET = 2_000_000  # records x predictors x neighbourhoods
_FEWEST_RECORDS = 1_000


@dataclass(frozen=True)
class Folded:
    """The records that the trees are cross-validated on."""

    names: tuple[str, ...]
    codes: Array
    """Levels, as bytes of (column, record)."""
    folds: Ints

    @classmethod
    def of(cls, sample: Mapping[str, Array], neighbourhoods: int, seed: int) -> "Folded":
        """As much of the sample as the budget allows, in folds of equal size."""
        size = max(_FEWEST_RECORDS, _BUDGET // (len(sample) * max(1, neighbourhoods)))
        places = np.arange(len(next(iter(sample.values()))))
        chosen = np.argsort(seeds.uniform(seed, "neighbourhood folds", places))[:size]
        codes = np.stack([held[chosen] for held in sample.values()])
        return cls(tuple(sample), codes, np.arange(len(chosen)) % FOLDS)


@dataclass(frozen=True)
class Neighbourhood:
    """A work unit: one column, and those that it forms a relevant pair with."""

    column: str
    neighbours: tuple[str, ...]

    def __str__(self) -> str:
        return f"the neighbourhood of {self.column!r}"


def check(folded: Folded, around: Neighbourhood) -> tuple[str, Check]:
    target = folded.codes[folded.names.index(around.column)]

    def accuracy(names: set[str]) -> float:
        predictors = folded.codes[[name in names for name in folded.names]]
        return round(cross_validate(predictors, target, folded.folds), 4)

    return around.column, Check(
        neighbours=around.neighbours,
        records=len(target),
        from_neighbours=accuracy(set(around.neighbours)),
        from_all=accuracy(set(folded.names) - {around.column}),
        from_none=accuracy(set()),
    )
