"""Features for columns whose bearing on the value depends on the label.

Greedy trees miss such a pair when neither part says anything alone. Imputation would then fall short of
informed, and a pattern in the population would be reported as something that the model added.
"""

from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.attacks.attack import Attribute, Victims
from attrisk.attacks.common import Common, common_in
from attrisk.attacks.ranks import SIGNIFICANT, Ranks, rank, surprise, tabulate

MOST_CROSSINGS = 6
MOST_LEVELS = 31
MOST_LABELS = 7
BINS = 8


@dataclass(frozen=True)
class Bins:
    """Quantile bins, and a last for missing numbers."""

    edges: Floats

    def __len__(self) -> int:
        return len(self.edges) + 2

    def levels(self, held: Array) -> Ints:
        levels = np.zeros(len(held), int)
        for edge in self.edges:
            levels += held > edge
        levels[np.isnan(held)] = len(self) - 1
        return levels


@dataclass(frozen=True)
class Cells:
    """The pairs of one column's level and the label."""

    place: int
    column: Common | Bins
    label: Common

    def of(self, victims: Victims) -> Ints:
        levels = self.column.levels(victims.attributes[self.place].held)
        return levels * len(self.label) + self.label.levels(victims.labels)


@dataclass(frozen=True)
class Crossing:
    cells: Cells
    ranks: Ranks

    def feature(self, victims: Victims) -> Array:
        return self.ranks.feature(self.cells.of(victims))


def crossings(victims: Victims, values: Ints) -> tuple[Crossing, ...]:
    """The columns that most surely interact with the label, of those that do."""
    label = common_in(victims.labels, MOST_LABELS)
    found = []
    for place, attribute in enumerate(victims.attributes):
        cells = Cells(place, _levels(attribute), label)
        counts = tabulate(cells.of(victims), len(cells.column) * len(label), values)
        found.append((_interaction(counts.reshape(len(cells.column), len(label), -1)), cells))
    best = sorted(found, key=lambda item: -item[0])[:MOST_CROSSINGS]
    return tuple(_crossing(cells, victims, values) for strength, cells in best if strength >= SIGNIFICANT)


def _levels(attribute: Attribute) -> Common | Bins:
    if attribute.levels is not None:
        return common_in(attribute.held, MOST_LEVELS)
    present = np.sort(attribute.held[~np.isnan(attribute.held)]).astype(float)
    return Bins(np.unique(present[np.arange(1, BINS) * len(present) // BINS]) if len(present) else present)


def _interaction(counts: Ints) -> float:
    """How badly (level, label, value) counts fit a model of pairs alone, by proportional fitting."""
    expected = np.ones(counts.shape)
    for axis in (0, 1, 2) * 8:
        expected *= counts.sum(axis, keepdims=True) / (expected.sum(axis, keepdims=True) + 1e-12)
    filled = np.asarray(counts.any(axis=2))
    free = filled.sum() - filled.any(axis=0).sum() - filled.any(axis=1).sum() + 1
    return surprise(counts, expected, int(free))


def _crossing(cells: Cells, victims: Victims, values: Ints) -> Crossing:
    held = cells.of(victims)
    return Crossing(cells, rank(common_in(held, len(cells.column) * len(cells.label)), held, values))
