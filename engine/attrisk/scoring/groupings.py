"""The ways in which records are split up for counting."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from attrisk import limits
from attrisk.arrays import Ints
from attrisk.errors import InputError
from attrisk.scoring.findings import GroupKind
from attrisk.scoring.outcomes import Layout, Outcomes

_MOST_CELLS = 1_000_000


@dataclass(frozen=True)
class Grouping:
    """One `group_by` of the metrics."""

    kind: GroupKind
    name: str
    columns: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    """Each group's level in each of the columns."""

    def __len__(self) -> int:
        return len(self.levels)

    def group(self, index: int) -> str:
        return "+".join(self.levels[index])

    def describe(self, index: int) -> str:
        if self.kind == "case":
            return f"Case {self.group(index)}"
        pairs = zip(self.columns, self.levels[index], strict=True)
        return " and ".join(f"{column} = {level}" for column, level in pairs)

    def codes(self, outcomes: Outcomes, layout: Layout) -> Ints | None:
        """Each record's group; None for the cases of a model that has none."""
        if self.kind == "case":
            return None if outcomes.cases is None else outcomes.cases.astype(np.intp) - 1
        if self.kind == "label":
            return outcomes.labels.astype(np.intp, copy=False)
        codes = np.zeros(len(outcomes), np.intp)
        for column in self.columns:
            codes = codes * len(layout.groupings[column]) + outcomes.groups[column]
        return codes


def groupings_of(layout: Layout) -> tuple[Grouping, ...]:
    """Cases, labels, subgroups and the intersections that fit, each under a name of its own."""
    found: dict[str, Grouping] = {}

    def add(kind: GroupKind, columns: tuple[str, ...], *levels: tuple[str, ...]) -> None:
        name = "+".join(columns)
        while not name or name in found:
            name += f" ({kind})"
        found[name] = Grouping(kind, name, columns, tuple(product(*levels)))

    add("case", ("case",), ("1", "2", "3"))
    for column, groups in layout.groupings.items():
        if not _fits(len(groups), layout):
            raise InputError(
                f"subgroups: {column!r} has {len(groups):,} groups, too many to count against "
                f"{len(layout.values)} sensitive values and {len(layout.classes)} labels. "
                "Choose a coarser column."
            )
        add("subgroup", (column,), groups)
    if layout.label not in layout.groupings:
        add("label", (layout.label,), layout.classes)
    for pair in layout.intersections:
        if _can_cross(pair, layout):
            add("intersection", pair, *(layout.groupings[column] for column in pair))
    return tuple(found.values())


def _can_cross(pair: tuple[str, str], layout: Layout) -> bool:
    groups = len(layout.groupings[pair[0]]) * len(layout.groupings[pair[1]])
    return groups <= limits.GROUPS and _fits(groups, layout)


def _fits(groups: int, layout: Layout) -> bool:
    values = len(layout.values)
    return groups * values * max(values, len(layout.classes)) <= _MOST_CELLS
