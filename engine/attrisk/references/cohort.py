"""The cohort: the records of both splits whose membership is tested, and that references are fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class Cohort:
    """Labelled records: those of the training split, and then the holdout's."""

    records: Records
    is_member: Bools
    labels: Ints
    """Each record's class, or the fifth that its number lies in."""
    people: Ints
    """A number for each record's person, which no sample or shard changes."""
    is_matched: bool = False
    """Whether some of the holdout was left out, to give it the training split's mix of labels."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: Bools | slice) -> "Cohort":
        return Cohort(self.records.take(which), self.is_member[which], self.labels[which], self.people[which])

    def half(self, seed: int, reference: int) -> Bools:
        """Choose the records that a reference is fitted on. References 2k and 2k + 1 get opposite halves."""
        is_first = seeds.uniform(seed, f"pair {reference // 2}", self.people) < 0.5
        return is_first if reference % 2 else ~is_first

    def members_but(self, seed: int, part: int, share: float) -> Bools:
        """Choose the training split without one of its parts, each of which is this share of the people."""
        return np.asarray(self.is_member & (seeds.uniform(seed, "copies", self.people) // share != part))

    def with_rare_labels(self, is_chosen: Bools, fewest: int, among: Bools | bool) -> Bools:
        """Add all records of each label that has under `fewest` chosen ones.

        A model must know every class, and may set some of each aside.
        """
        is_lacking = np.bincount(self.labels, is_chosen) < fewest
        return np.asarray(is_chosen | (is_lacking[self.labels] & among))


@dataclass(frozen=True)
class CohortPeople:
    """The people behind a cohort's records, numbered from 0."""

    of_record: Ints
    is_member: Bools
    records: Ints
    """How many each person has."""

    @staticmethod
    def of(people: Ints, is_member: Bools) -> "CohortPeople":
        _, first, person, records = np.unique(
            people, return_index=True, return_inverse=True, return_counts=True
        )
        return CohortPeople(person, is_member[first], records)

    def mean(self, by_record: Floats) -> Floats:
        """Average each person's records."""
        return np.asarray(np.bincount(self.of_record, by_record) / self.records)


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
    shards = run.table.blocks(["train", "holdout"])
    shared = run.table.share(choice)
    await run.table.over_shards(
        run.executor, "sample", shared, choose_records, shards, choice.names, parts.update
    )
    records = Records.concat([parts[shard] for shard in shards])
    is_member = np.concatenate([np.full(len(parts[shard]), shard.split == "train") for shard in shards])
    labels, people = choice.task.of_labels(records[choice.label]), choice.people(records, is_member)
    # Somebody who is in both splits is a member, and the model never saw their other records.
    cohort = Cohort(records, is_member, labels, people).take(is_member | ~np.isin(people, people[is_member]))
    if not cohort.is_member.any():
        raise InputError("No sampled training record has a label. Raise `membership.sample`.")
    return _with_members_mix(cohort, choice.seed)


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


def _with_members_mix(cohort: Cohort, seed: int) -> Cohort:
    """Thin the holdout to the training split's mix of labels, if it has another, as after undersampling.

    The label alone would otherwise tell members apart. A person counts with their first record's label.
    """
    _, first, person = np.unique(cohort.people, return_index=True, return_inverse=True)
    labels, is_member, size = cohort.labels[first], cohort.is_member[first], cohort.labels.max() + 1
    inside, outside = counts = np.array([np.bincount(labels, own, size) for own in (is_member, ~is_member)])
    if outside.max() < limits.SMALLEST_GROUP or not differs(counts):
        return cohort
    wanted = inside / np.maximum(outside, 1)
    if not (most := wanted[outside >= limits.SMALLEST_GROUP].max()):
        return cohort
    is_kept = seeds.uniform(seed, "label mix", cohort.people) < (wanted / most)[labels[person]]
    return replace(cohort.take(cohort.is_member | is_kept), is_matched=True)
