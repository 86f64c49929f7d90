"""The population: everybody whom new models are fitted on, and the cohort of them that is scored.

Workers read it for themselves. The driver holds only what chooses it, and the answers about the cohort.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.core import limits, seeds
from attrisk.core.arrays import Bools, Floats, Ints, distinct
from attrisk.core.errors import InputError
from attrisk.core.metrics import differs
from attrisk.data.gathering import Blocks, Gathered
from attrisk.data.people import PersonKey
from attrisk.data.records import Records, Shard, Split
from attrisk.data.secret import Secret, has_any_value
from attrisk.references.cohort import Cohort
from attrisk.references.groups import Grouping
from attrisk.runtime.graph import Node, Step
from attrisk.runtime.pool import Needs, Shared, State
from attrisk.store.units import RunContext

_FEWEST_OF_A_GROUP, _ENOUGH_OF_A_GROUP = 200, 2_000  # people


@dataclass(frozen=True)
class Scoring:
    """Who is scored: a share of each split's people, and more of any group that would have too few."""

    shares: Mapping[Split, float]
    enough: int
    """Of each group's members, and of its non-members."""

    @staticmethod
    def of(dealt: Mapping[Split, int], scored: Mapping[Split, int], groups: int) -> "Scoring":
        shares = {split: scored[split] / size if size else 1 for split, size in dealt.items()}
        return Scoring(
            shares, int(np.clip(sum(scored.values()) // groups, _FEWEST_OF_A_GROUP, _ENOUGH_OF_A_GROUP))
        )

    @property
    def takes_all(self) -> bool:
        return all(share == 1 for share in self.shares.values())

    def sampled(self, everybody: Cohort, *, is_pooled: bool) -> Cohort:
        """Mark who is typical, and cut each group down. If `is_pooled`, both splits get the lower share."""
        draws = seeds.uniform(everybody.seed, "scored", everybody.people)
        strata = everybody.in_holdout.astype(np.int8) + ~everybody.is_matched
        shares = self.shares["train"], self.shares["holdout"], self.shares["holdout"]

        def some(places: Ints) -> Ints:
            own, within = draws[places], strata[places]
            bars = np.array([self._bar(own[within == at], share) for at, share in enumerate(shares)])
            return places[own < (bars.min() if is_pooled else bars[within])]

        is_typical = np.zeros(len(everybody), bool)
        is_typical[some(np.arange(len(everybody)))] = True
        groups = [one._replace(places=some(one.places)) for one in everybody.groups]
        return replace(everybody, is_typical=is_typical, groups=groups)

    def _bar(self, draws: Floats, share: float) -> float:
        """Raise a share until enough people's draws lie below it. Each person has one draw."""
        if len(distinct(draws[draws < share])) >= self.enough:
            return share
        return float(np.append(distinct(draws), 1)[: self.enough + 1][-1])


@dataclass(frozen=True)
class Population:
    """All who are dealt to new models. Only the `cohort` is asked about."""

    everybody: Cohort
    is_scored: Bools
    cohort: Cohort
    scoring: Scoring

    @staticmethod
    def of(everybody: Cohort, scoring: Scoring) -> "Population":
        if scoring.takes_all:
            return Population(everybody, np.ones(len(everybody), bool), everybody, scoring)
        sampled, people = scoring.sampled(everybody, is_pooled=False), everybody.by_person
        is_chosen = np.zeros(len(people.first), bool)
        for places in (np.flatnonzero(sampled.is_typical), *(one.places for one in sampled.groups)):
            is_chosen[people.of_record[places]] = True
        return Population(
            everybody, is_scored := is_chosen[people.of_record], sampled.take(is_scored), scoring
        )

    @functools.cached_property
    def all_members(self) -> "Population":
        """Take the model to be trained on both splits. Its figures must then weigh their people alike."""
        pooled = (
            self.everybody if self.scoring.takes_all else self.scoring.sampled(self.everybody, is_pooled=True)
        )
        return replace(
            self, everybody=self.everybody.all_members(), cohort=pooled.take(self.is_scored).all_members()
        )


@dataclass(frozen=True)
class PopulationChoice:
    """Which records of a table join, and which are scored. A person's records stay together."""

    names: Sequence[str]
    grouping: Grouping
    person: PersonKey | None
    shares: Mapping[Split, float]
    """Of each split, that join."""
    scoring: Scoring
    training_records: int
    seed: int
    needed: Mapping[Split, Sequence[Secret]]
    """A record joins only with a value of one of these, since the model may fail on others."""

    def chosen(self, shard: Shard, records: Records) -> tuple[Shard, Records]:
        is_chosen = (self._labels(records) >= 0) & has_any_value(records, self.needed[shard.split])
        if (share := self.shares[shard.split]) < 1:
            is_chosen &= (
                seeds.uniform(self.seed, "cohort", self._people(records, shard.split == "train")) < share
            )
        return shard, records.take(is_chosen)

    def population(self, blocks: Blocks) -> Population:
        parts = dict(self.chosen(*block) for block in blocks)
        is_member = np.concatenate(
            [np.full(len(own), shard.split == "train") for shard, own in parts.items()]
        )
        records = Records.concat([parts.pop(shard) for shard in list(parts)])
        if not is_member.any():
            raise InputError("No sampled training record has a label. Raise `membership.sample`.")
        people = self._people(records, is_member)
        if self.person:
            # Somebody who is in both splits is a member, and the model never saw their other records.
            is_kept = is_member | ~np.isin(people, people[is_member])
            records, is_member, people = records.take(is_kept), is_member[is_kept], people[is_kept]
        groups, each = list(self.grouping(records, is_member)), np.ones(len(records), bool)
        found = Cohort(
            records, ~is_member, is_member, self._labels(records), people, each, each, groups, self.seed
        )
        return Population.of(replace(found, is_matched=_matched(found)), self.scoring)

    def _labels(self, records: Records) -> Ints:
        return self.grouping.task.of_labels(records[self.grouping.label])

    def _people(self, records: Records, is_member: Bools | bool) -> Ints:
        """Give each record its person's number. A record without one is a person of its own."""
        numbered = Records(records.rows + np.where(is_member, 0, self.training_records), records.columns)
        return self.person(numbered) if self.person else numbered.rows


def _matched(cohort: Cohort) -> Bools:
    """Thin the holdout to the members' mix of labels, which would otherwise tell them apart."""
    people, size = cohort.by_person, cohort.labels.max() + 1
    labels = cohort.labels[people.first]
    counts = np.array([np.bincount(labels, own, size) for own in (people.is_member, ~people.is_member)])
    inside, outside = counts
    wanted = inside / np.maximum(outside, 1)
    if not (most := wanted[outside >= limits.SMALLEST_GROUP].max(initial=0)) or not differs(counts):
        return np.ones(len(cohort), bool)
    chances = (wanted / most)[labels[people.of_record]]
    return np.asarray(cohort.is_member | (seeds.uniform(cohort.seed, "label mix", cohort.people) < chances))


@dataclass(frozen=True)
class PopulationSource:
    """Stands for a population in the driver, and gives its workers what they make of it."""

    gathered: Node[Gathered[Population]]
    needs: Needs
    is_all_members: bool = False

    @staticmethod
    def of(run: RunContext, choice: PopulationChoice, needs: Needs) -> "PopulationSource":
        return PopulationSource(Step(_gathered, run, choice), needs)

    def shared(
        self, set_up: Callable[[Population], State], *, holds_model: bool = False
    ) -> Node[Shared[State]]:
        """Lay out the state of some units. `set_up` runs on their workers."""
        is_all_members = self.is_all_members

        def of_members(population: Population) -> State:
            return set_up(population.all_members if is_all_members else population)

        async def state() -> Shared[State]:
            return (await self.gathered).shared(of_members, self.needs, holds_model=holds_model)

        return Step(state)


async def _gathered(run: RunContext, choice: PopulationChoice) -> Gathered[Population]:
    """Leave the reading to each worker. A mere sample of the table is drawn by all, in one pass."""
    table, parts = run.table, dict[Shard, Records]()
    if choice.shares["train"] == 1:
        return Gathered.of(table, list(table.sizes), choice.names, choice.population)
    shards, work = table.blocks(), PopulationChoice.chosen
    await table.over_shards(
        run.executor,
        "sample",
        table.share(choice),
        work,
        shards,
        choice.names,
        lambda one: parts.update([one]),
    )
    return Gathered.of_read([(shard, parts[shard]) for shard in shards], choice.population)
