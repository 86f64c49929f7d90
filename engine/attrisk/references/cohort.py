"""A cohort: some people of both splits, and how they are dealt to reference models."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints, distinct
from attrisk.data.records import Records
from attrisk.references.groups import RecordGroup

BLOCK = 4
"""The people are dealt into so many parts, and one reference is fitted without each. That is a block."""
Dealing: TypeAlias = Literal["members", "filled", "halves"]
"""Who is dealt: the members alone, or with as much of a fair holdout as gives a reference the model's size.

References that are unlike the model only help to set its members against its holdout. So for those everybody
is dealt, and each lacks two parts.
"""
_BY_RECORD = ("in_holdout", "is_member", "labels", "people", "is_matched", "is_typical")


@dataclass(frozen=True)
class Cohort:
    """Labelled records: those of the training split, and then the holdout's."""

    records: Records
    in_holdout: Bools
    is_member: Bools
    labels: Ints
    """Each record's class, or the fifth that its number lies in."""
    people: Ints
    """A number for each record's person, which no sample or shard changes."""
    is_matched: Bools
    """The members, and as much of the holdout as has their mix of labels."""
    is_typical: Bools
    """Whether it stands for everybody. The others are there only to give some group enough people."""
    groups: Sequence[RecordGroup]
    """Each with all its records, or a fair sample of them."""
    seed: int
    _dealt: dict[tuple[int, Dealing], Ints] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, is_kept: Bools) -> "Cohort":
        if is_kept.all():
            return self
        places = is_kept.cumsum() - 1
        groups = [one._replace(places=places[one.places[is_kept[one.places]]]) for one in self.groups]
        arrays = {name: getattr(self, name)[is_kept] for name in _BY_RECORD}
        return replace(self, records=self.records.take(is_kept), groups=groups, **arrays)

    def all_members(self) -> "Cohort":
        """Take the model to be trained on the holdout too."""
        return replace(self, is_member=np.ones(len(self), bool), is_matched=np.ones(len(self), bool))

    @cached_property
    def by_person(self) -> "CohortPeople":
        return CohortPeople.of(self.people, self.is_member)

    @property
    def people_by_group(self) -> list[tuple[RecordGroup, Ints]]:
        return [(one, distinct(self.by_person.of_record[one.places])) for one in self.groups]

    def parts(self, block: int, dealing: Dealing) -> Ints:
        """Deal people into a block's parts, evenly within each label. Those who are not dealt get -1."""
        if (block, dealing) not in self._dealt:
            self._dealt[block, dealing] = self._parts(block, dealing)
        return self._dealt[block, dealing]

    def _parts(self, block: int, dealing: Dealing) -> Ints:
        first, others = self.by_person.first, self.is_matched & ~self.is_member
        filling = self.is_member.sum() / (BLOCK - 1) / max(others.sum(), 1)
        share = {"members": 0, "filled": filling, "halves": 1}[dealing]
        is_dealt = self.is_member | (others & (seeds.uniform(self.seed, "filling", self.people) < share))
        dealt = np.flatnonzero(is_dealt[first])
        draws = seeds.uniform(self.seed, f"block {block}", self.people[first[dealt]])
        parts = np.full(len(first), -1, np.int8)
        parts[dealt[np.argsort(self.labels[first[dealt]] + draws)]] = np.arange(len(dealt)) % BLOCK
        return parts[self.by_person.of_record]

    def members_but(self, part: int, share: float) -> Bools:
        """Choose the training split without one of its parts, each of which is this share of the people."""
        return np.asarray(self.is_member & (seeds.uniform(self.seed, "copies", self.people) // share != part))

    def with_rare_labels(self, is_chosen: Bools, fewest: int, among: Bools) -> Bools:
        """Add all records of each label that has under `fewest` chosen ones.

        A model must know every class, and may set some of each aside.
        """
        is_lacking = np.bincount(self.labels, is_chosen) < fewest
        return np.asarray(is_chosen | (is_lacking[self.labels] & among))


@dataclass(frozen=True)
class CohortPeople:
    """The people behind a cohort's records, numbered from 0."""

    of_record: Ints
    first: Ints
    """The place of each one's first record, whose label stands for them."""
    is_member: Bools
    records: Ints
    """How many each person has."""

    @staticmethod
    def of(people: Ints, is_member: Bools) -> "CohortPeople":
        if (np.diff(people) > 0).all():  # which spares a large table the sorting
            return CohortPeople(each := np.arange(len(people)), each, is_member, np.ones(len(each), int))
        _, first, person, records = np.unique(
            people, return_index=True, return_inverse=True, return_counts=True
        )
        return CohortPeople(person, first, is_member[first], records)

    def mean(self, by_record: Floats) -> Floats:
        """Average each person's records, in each row of (model, record)."""
        if len(self.first) == len(self.of_record):
            return by_record[:, self.first]
        return np.array([np.bincount(self.of_record, row) / self.records for row in by_record])
