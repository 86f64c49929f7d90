"""The cohort: the records whose membership is tested, and how they are dealt to reference models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from attrisk.core import limits, seeds
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.errors import InputError
from attrisk.core.metrics import differs
from attrisk.data.people import PersonKey
from attrisk.data.records import Records, Shard, Split
from attrisk.data.secret import Secret, has_any_value
from attrisk.models.task import Task
from attrisk.store.units import RunContext

BLOCK = 4
"""The people are dealt into so many parts, and one reference is fitted without each. That is a block."""
Dealing: TypeAlias = Literal["members", "filled", "halves"]
"""Who is dealt: the members alone, or with as much of a fair holdout as gives a reference the model's size.

References that are unlike the model only help to set its members against its holdout. So for those everybody
is dealt, and each lacks two parts.
"""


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
    seed: int

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: Bools | slice) -> "Cohort":
        parts = {name: getattr(self, name)[which] for name in ("in_holdout", "is_member", "labels", "people")}
        return replace(self, records=self.records.take(which), **parts)

    def all_members(self) -> "Cohort":
        """Take the model to be trained on the holdout too."""
        return replace(self, is_member=np.ones(len(self), bool))

    @cached_property
    def by_person(self) -> "CohortPeople":
        return CohortPeople.of(self.people, self.is_member)

    @cached_property
    def is_matched(self) -> Bools:
        """The members, and as much of the holdout as has their mix of labels.

        The label alone would otherwise tell members apart, as after undersampling.
        """
        people, size = self.by_person, self.labels.max() + 1
        labels = self.labels[people.first]
        counts = np.array([np.bincount(labels, own, size) for own in (people.is_member, ~people.is_member)])
        inside, outside = counts
        wanted = inside / np.maximum(outside, 1)
        if not (most := wanted[outside >= limits.SMALLEST_GROUP].max(initial=0)) or not differs(counts):
            return np.ones(len(self), bool)
        chances = (wanted / most)[labels[people.of_record]]
        return np.asarray(self.is_member | (seeds.uniform(self.seed, "label mix", self.people) < chances))

    def parts(self, block: int, dealing: Dealing) -> Ints:
        """Deal people into a block's parts, evenly within each label. Those who are not dealt get -1."""
        first, others = self.by_person.first, self.is_matched & ~self.is_member
        filling = self.is_member.sum() / (BLOCK - 1) / max(others.sum(), 1)
        share = {"members": 0, "filled": filling, "halves": 1}[dealing]
        is_dealt = self.is_member | (others & (seeds.uniform(self.seed, "filling", self.people) < share))
        dealt = np.flatnonzero(is_dealt[first])
        draws = seeds.uniform(self.seed, f"block {block}", self.people[first[dealt]])
        parts = np.full(len(first), -1)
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
        _, first, person, records = np.unique(
            people, return_index=True, return_inverse=True, return_counts=True
        )
        return CohortPeople(person, first, is_member[first], records)

    def mean(self, by_record: Floats) -> Floats:
        """Average each person's records, in each row of (model, record)."""
        if len(self.first) == len(self.of_record):
            return by_record[:, self.first]
        return np.array([np.bincount(self.of_record, row) / self.records for row in by_record])


@dataclass(frozen=True)
class CohortChoice:
    """Which records of a table join a cohort. A person's records join or stay out together."""

    names: Sequence[str]
    label: str
    task: Task
    person: PersonKey | None
    shares: Mapping[Split, float]
    training_records: int
    seed: int
    needed: Mapping[Split, Sequence[Secret]]
    """A record joins only with a value of one of these, since the model may fail on others."""

    def people(self, records: Records, is_member: Bools | bool) -> Ints:
        """Give each record its person's number. A record without one is a person of its own."""
        numbered = Records(records.rows + np.where(is_member, 0, self.training_records), records.columns)
        return self.person(numbered) if self.person else numbered.rows


async def read_cohort(run: RunContext, choice: CohortChoice) -> Cohort:
    """Read the cohort in one pass over both splits."""
    parts: dict[Shard, Records] = {}
    shards = run.table.blocks(list(run.table.sizes))
    shared = run.table.share(choice)
    await run.table.over_shards(
        run.executor, "sample", shared, choose_records, shards, choice.names, parts.update
    )
    records = Records.concat([parts[shard] for shard in shards])
    is_member = np.concatenate([np.full(len(parts[shard]), shard.split == "train") for shard in shards])
    labels, people = choice.task.of_labels(records[choice.label]), choice.people(records, is_member)
    # Somebody who is in both splits is a member, and the model never saw their other records.
    is_kept = is_member | ~np.isin(people, people[is_member])
    cohort = Cohort(records, ~is_member, is_member, labels, people, choice.seed).take(is_kept)
    if not cohort.is_member.any():
        raise InputError("No sampled training record has a label. Raise `membership.sample`.")
    return cohort


def choose_records(choice: CohortChoice, shard: Shard, records: Records) -> dict[Shard, Records]:
    draws = seeds.uniform(choice.seed, "cohort", choice.people(records, shard.split == "train"))
    has_label = choice.task.of_labels(records[choice.label]) >= 0
    return {
        shard: records.take(
            has_label
            & has_any_value(records, choice.needed[shard.split])
            & (draws < choice.shares[shard.split])
        )
    }
