"""The records of one scenario as the reducer tasks get them, joined with their logged answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks.attack import Attribute, Victims
from attrisk.data.levels import Levels
from attrisk.data.table import Records, Split, Table
from attrisk.errors import RunError
from attrisk.jobs.planning import Subject
from attrisk.locations import Location
from attrisk.queries.log import Log, Logged, read_block
from attrisk.queries.log_files import Block


@dataclass(frozen=True)
class People:
    """Records that have a label and a true value. Only `victims` is ever shown to an attack."""

    rows: Ints
    victims: Victims
    truth: Ints
    groups: Mapping[str, Ints]

    def answered(self, logged: Logged) -> "People":
        if not np.array_equal(logged.rows, self.rows):
            raise RunError("A query log does not hold the records that it should. Run into a new folder.")
        observed = None if logged.answers is None else logged.answers.scores(self.victims.classes)
        return replace(self, victims=replace(self.victims, tallies=logged.tallies, observed=observed))

    def take(self, which: Ints) -> "People":
        groups = {name: codes[which] for name, codes in self.groups.items()}
        return People(self.rows[which], self.victims.take(which), self.truth[which], groups)


@dataclass(frozen=True)
class Shard:
    """A reducer's work unit."""

    block: Block
    people: People

    def __str__(self) -> str:
        return f"the attacks on {self.block.split} rows {self.block.start:,} to {self.block.stop - 1:,}"


@dataclass(frozen=True)
class Logs:
    """Where a scenario's answers are. Those on the real records are logged under full knowledge alone."""

    folder: Location
    scenario: Log
    real: Log | None = None

    def read(self, block: Block) -> Logged:
        logged = read_block(self.folder, self.scenario, block)
        if self.real is None:
            return logged
        return replace(logged, answers=read_block(self.folder, self.real, block).answers)


@dataclass(frozen=True)
class Source:
    """Draws people from the table, in the driver."""

    table: Table
    subject: Subject
    known: Sequence[str]
    groupings: Mapping[str, Levels]

    @property
    def columns(self) -> list[str]:
        needed = [self.subject.target.label, *self.subject.secret.columns, *self.known, *self.groupings]
        return list(dict.fromkeys(needed))

    def shards(self, split: Split | None = None) -> Iterator[Shard]:
        for block in self.subject.scenarios[0].queries.blocks:
            if split in (None, block.split):
                records = self.table.read(block.split, block.start, block.stop, self.columns)
                yield Shard(block, self.people(records))

    def people(self, records: Records) -> People:
        target, secret = self.subject.target, self.subject.secret
        labels, truth = target.true_labels(records), secret.truth(records)
        usable = (labels >= 0) & (truth >= 0)
        if not usable.all():
            records, labels, truth = records.take(usable), labels[usable], truth[usable]
        attributes = tuple(self._attribute(name, records) for name in self.known)
        groups = {name: levels.codes(records[name]) for name, levels in self.groupings.items()}
        return People(
            records.rows, Victims(attributes, labels, len(target.classes), secret.value_of), truth, groups
        )

    def sample(self, split: Split, size: int, seed: int) -> People:
        return self.people(self.table.sample(split, size, seed, self.columns))

    def _attribute(self, name: str, records: Records) -> Attribute:
        column = self.table.columns[name]
        return Attribute(name, len(column.values) if column.is_coded else None, records[name])
