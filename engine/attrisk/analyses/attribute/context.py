"""What a scenario's attacks work with: its plan, its records and its logs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.planning import FindingPlan, ScenarioPlan
from attrisk.analyses.attribute.subjects import AuditedRecords, RecordView
from attrisk.analyses.audit import Audit
from attrisk.core.locations import Location
from attrisk.data.records import Records, Shard, Split
from attrisk.models.error_model import ErrorModel
from attrisk.queries.completion import CompletedLog
from attrisk.queries.log import Log, LoggedAnswers, read_shard
from attrisk.store.checkpoints import key_of
from attrisk.store.units import RunContext


@dataclass(frozen=True)
class ShardReader:
    """Joins a shard's records with the model's answers about them. Workers can be sent it."""

    view: RecordView
    folder: Location
    scenario: Log
    observed: Log | None
    """Full knowledge's log, if the answers on the real records are to be read from there."""
    errors: ErrorModel | None

    def answers(self, shard: Shard) -> LoggedAnswers:
        logged = read_shard(self.folder, self.scenario, shard)
        if self.observed is None:
            return logged
        return replace(logged, real=read_shard(self.folder, self.observed, shard).real)

    def read(self, shard: Shard, records: Records) -> AuditedRecords:
        return self.view(records).with_answers(self.answers(shard), self.errors)


@dataclass(frozen=True)
class ShardUnit:
    """Some work on one shard."""

    what: str
    shard: Shard
    places: tuple[Location, ...] = ()
    """Those of the files that it commits."""

    def __str__(self) -> str:
        return f"{self.what}, {self.shard}"


@dataclass(frozen=True)
class AttackContext:
    """What the attack stages work with in one scenario, once its log is whole. It stays in the driver."""

    run: RunContext
    audit: Audit
    planned: FindingPlan
    scenario: ScenarioPlan
    log: CompletedLog
    full_log: CompletedLog
    """That of full knowledge, which has the answers on the real records."""

    def __str__(self) -> str:
        return str(self.log.plan.log)

    @property
    def evaluation_share(self) -> float:
        """The share of the training split that is in the evaluation sample."""
        return self.planned.evaluation_size / self.audit.table.sizes["train"]

    @functools.cached_property
    def key(self) -> str:
        """Names the records, all that the attacker knows of them, and the model's answers."""
        return self.key_with(self.view(self.scenario.known))

    def key_with(self, view: RecordView) -> str:
        """Name the model's answers, and the records in one view."""
        columns = [self.audit.table.columns[name] for name in view.names]
        return key_of(self.log.digest, self.full_log.digest, view, columns)

    def reader(self, view: RecordView, *, with_observed: bool) -> ShardReader:
        """Make a reader of this scenario's log, and of the records in one view."""
        observed = self.full_log.plan.log if with_observed and self.log is not self.full_log else None
        return ShardReader(view, self.run.folder.location, self.log.plan.log, observed, self.full_log.errors)

    def view(self, known: Sequence[str], *, with_subgroups: bool = False) -> RecordView:
        """Make a view of the records, with these known columns."""
        planned = self.planned
        view = RecordView.of(self.audit.table, planned.target, self.scenario.secret, known, planned.people)
        return replace(view, subgroups=planned.subgroups) if with_subgroups else view

    def shards(self, split: Split) -> list[Shard]:
        return [shard for shard in self.scenario.queries.shards if shard.split == split]

    def file_stem(self, shard: Shard, key: str) -> str:
        """Name a shard's file so that a folder of them reads by scenario, split and row."""
        return f"{self.log.plan.hash[:16]}-{shard.split}-{shard.start:012}-{shard.stop:012}-{key}"


def columns_to_read(scenario: ScenarioPlan) -> tuple[str, ...]:
    """Name the known columns that a scenario's attacks look at. One that does not learn looks at none."""
    return scenario.known if any(ATTACKS[name].learns for name in scenario.attacks) else ()
