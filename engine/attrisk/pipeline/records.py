"""One scenario's records as the attack stages get them: read from the table, and joined with the logs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks.shared.interface import Attribute, KnownRecords
from attrisk.data.levels import Levels
from attrisk.data.table import Records, Split, Table
from attrisk.errors import RunError
from attrisk.locations import Location
from attrisk.pipeline.plan import FindingPlan
from attrisk.queries.log import Log, LoggedAnswers, Shard, read_shard


@dataclass(frozen=True)
class AuditedRecords:
    """Records that have a label and a true value. Only `known` is ever shown to an attack."""

    rows: Ints
    known: KnownRecords
    truth: Ints
    groups: Mapping[str, Ints]

    def answered(self, logged: LoggedAnswers) -> "AuditedRecords":
        if not np.array_equal(logged.rows, self.rows):
            raise RunError("A query log does not hold the records that it should. Run into a new folder.")
        observed = None if logged.answers is None else logged.answers.scores(self.known.n_classes)
        return replace(self, known=replace(self.known, tallies=logged.tallies, observed=observed))

    def take(self, which: Ints) -> "AuditedRecords":
        groups = {name: codes[which] for name, codes in self.groups.items()}
        return AuditedRecords(self.rows[which], self.known.take(which), self.truth[which], groups)


@dataclass(frozen=True)
class ShardRecords:
    """A reducer's work unit."""

    shard: Shard
    audited: AuditedRecords

    def __str__(self) -> str:
        return f"the attacks on {self.shard.split} rows {self.shard.start:,} to {self.shard.stop - 1:,}"


@dataclass(frozen=True)
class LogReader:
    """Where a scenario's answers are. Those on the real records are logged under full knowledge alone."""

    folder: Location
    scenario: Log
    real: Log | None = None

    def read(self, shard: Shard) -> LoggedAnswers:
        logged = read_shard(self.folder, self.scenario, shard)
        if self.real is None:
            return logged
        return replace(logged, answers=read_shard(self.folder, self.real, shard).answers)


@dataclass(frozen=True)
class RecordReader:
    """Draws people from the table, in the driver."""

    table: Table
    planned: FindingPlan
    known: Sequence[str]
    groupings: Mapping[str, Levels]

    @property
    def columns(self) -> list[str]:
        needed = [self.planned.target.label, *self.planned.secret.columns, *self.known, *self.groupings]
        return list(dict.fromkeys(needed))

    def shards(self, split: Split | None = None) -> Iterator[ShardRecords]:
        for shard in self.planned.scenarios[0].queries.shards:
            if split in (None, shard.split):
                records = self.table.read(shard.split, shard.start, shard.stop, self.columns)
                yield ShardRecords(shard, self.audited(records))

    def audited(self, records: Records) -> AuditedRecords:
        target, secret = self.planned.target, self.planned.secret
        labels, truth = target.true_labels(records), secret.truth(records)
        usable = (labels >= 0) & (truth >= 0)
        if not usable.all():
            records, labels, truth = records.take(usable), labels[usable], truth[usable]
        attributes = tuple(self._attribute(name, records) for name in self.known)
        groups = {name: levels.codes(records[name]) for name, levels in self.groupings.items()}
        return AuditedRecords(
            records.rows,
            KnownRecords(attributes, labels, len(target.classes), secret.value_of),
            truth,
            groups,
        )

    def sample(self, split: Split, size: int, seed: int) -> AuditedRecords:
        return self.audited(self.table.sample(split, size, seed, self.columns))

    def _attribute(self, name: str, records: Records) -> Attribute:
        column = self.table.columns[name]
        return Attribute(name, len(column.values) if column.is_coded else None, records[name])
