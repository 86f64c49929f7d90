"""The groups that a limit must hold for, besides everybody."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.data.levels import Levels
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.models.task import Task

_TAILS = (0.01, 0.05)
_WIDEST_TAIL = 10  # percent
_RARE = "(the rare ones)"


class RecordGroup(NamedTuple):
    """Some records."""

    kind: Literal["label", "subgroup", "value", "tail"]
    column: str
    name: str
    places: Ints


@dataclass(frozen=True)
class Grouping:
    """Tells the groups in any records of one table."""

    label: str
    task: Task
    weight: str | None = None
    subgroups: Mapping[str, Levels] = field(default_factory=dict)
    secrets: Sequence[Secret] = ()

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        secret = (name for one in self.secrets for name in one.columns)
        return [self.label, *filter(None, [self.weight]), *self.subgroups, *secret]

    @property
    def most(self) -> int:
        """How many groups there may be."""
        sizes = [len(self.task.names), *(len(one.names) for one in self.subgroups.values())]
        sizes += [len(one.values) for one in self.secrets]
        return sum(sizes) + len(sizes) + 2 * len(_TAILS) * (self.task.is_regressor + bool(self.weight))

    def __call__(self, records: Records, counts: Bools) -> Iterator[RecordGroup]:
        task, labels = self.task, records[self.label]
        yield from levels("label", self.label, task.names, task.of_labels(labels), counts)
        yield from tails(self.label, task.numbers(labels), counts)
        if self.weight:
            yield from tails(self.weight, records[self.weight], counts)
        for name, cut in self.subgroups.items():
            yield from levels("subgroup", name, cut.names, cut.codes(records[name]), counts)
        for one in (one for one in self.secrets if one.name not in self.subgroups):
            yield from levels("value", one.name, one.values, one.truth(records), counts)


def levels(
    kind: Literal["label", "subgroup", "value"], column: str, names: Sequence[str], codes: Ints, counts: Bools
) -> Iterator[RecordGroup]:
    """Give a group for each level, and one for all those together that are too small to show.

    `counts` tells the records that count towards a group's size.
    """
    order = np.argsort(codes, kind="stable")
    _, *parts = np.split(order, codes[order].searchsorted(np.arange(len(names))))
    yield from (RecordGroup(kind, column, name, part) for name, part in zip(names, parts, strict=True))
    if len(rare := [part for part in parts if 0 < counts[part].sum() < limits.SMALLEST_GROUP]) > 1:
        yield RecordGroup(kind, column, _RARE, np.concatenate(rare))


def tails(column: str, numbers: Floats | None, counts: Bools) -> Iterator[RecordGroup]:
    """Give the highest and the lowest few, with any that tie with them. No name holds a number of theirs."""
    if numbers is None or np.isnan(numbers[counts]).all():
        return
    for name, signed in (("highest", numbers), ("lowest", -numbers)):
        ranked, found = np.sort(signed[counts & ~np.isnan(signed)]), {}
        for share in _TAILS:
            # In a small table a hundredth is too few to show, and the fewest that can be shown stand for it.
            count = min(max(round(share * len(ranked)), limits.SMALLEST_GROUP), len(ranked))
            places = np.flatnonzero(signed >= ranked[-count])
            found[max(round(100 * counts[places].sum() / len(ranked)), 1)] = places
        yield from (
            RecordGroup("tail", column, f"the {name} {percent}%", places)
            for percent, places in found.items()
            if percent <= _WIDEST_TAIL
        )
