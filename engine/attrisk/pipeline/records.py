"""One scenario's records as the attack stages get them: read from the table, and joined with the logs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks import ATTACKS
from attrisk.attacks.shared import Attribute, KnownRecords
from attrisk.data.sampling import Sample
from attrisk.data.table import Records, Split
from attrisk.errors import RunError
from attrisk.locations import Location
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.plan import FindingPlan, ScenarioPlan
from attrisk.queries.log import Log, LoggedAnswers, Shard, read_shard
from attrisk.runtime.executor import Executor
from attrisk.store.run_folder import RunFolder
from attrisk.targets.answers import Answers


@dataclass(frozen=True)
class AuditedRecords:
    """Records that have a label and a true value. Only `known` is ever shown to an attack."""

    rows: Ints
    known: KnownRecords
    truth: Ints
    groups: Mapping[str, Ints]
    logged: LoggedAnswers | None = None

    def with_answers(self, logged: LoggedAnswers) -> "AuditedRecords":
        """Join the records with the model's logged answers about them."""
        if not np.array_equal(logged.rows, self.rows):
            raise RunError("A query log does not hold the records that it should. Run into a new folder.")
        observed = None if logged.answers is None else logged.answers.scores(self.known.n_classes)
        return replace(
            self, known=replace(self.known, tallies=logged.tallies, observed=observed), logged=logged
        )

    def take(self, which: Ints) -> "AuditedRecords":
        groups = {name: codes[which] for name, codes in self.groups.items()}
        logged = self.logged and self.logged.take(which)
        return AuditedRecords(self.rows[which], self.known.take(which), self.truth[which], groups, logged)

    def coarsened(self, decimals: int | None) -> "AuditedRecords":
        """Answer as a model would that rounds its scores, or with None gives only labels."""
        assert self.logged is not None, "the records were not joined with their answers"
        tallies, observed = self.logged.tallies, self.logged.answers
        scores = (
            None
            if decimals is None or observed is None or observed.probabilities is None
            else observed.probabilities.round(decimals)
        )
        coarse = LoggedAnswers(
            self.rows, tallies and tallies.coarsened(decimals), observed and Answers(observed.labels, scores)
        )
        return self.with_answers(coarse)


@dataclass(frozen=True)
class ShardRecords:
    """One shard's records, as a task is sent them."""

    shard: Shard
    audited: AuditedRecords

    def __str__(self) -> str:
        return f"the attacks on {self.shard.split} rows {self.shard.start:,} to {self.shard.stop - 1:,}"


@dataclass(frozen=True)
class LogReader:
    """Reads a scenario's tallies, and the answers observed on the real records from full knowledge's log."""

    folder: Location
    scenario: Log
    observed: Log | None = None

    def read(self, shard: Shard) -> LoggedAnswers:
        logged = read_shard(self.folder, self.scenario, shard)
        if self.observed is None:
            return logged
        return replace(logged, answers=read_shard(self.folder, self.observed, shard).answers)


@dataclass(frozen=True)
class AttackContext:
    """What the attack stages work with for one model and sensitive column. It stays in the driver."""

    inputs: Inputs
    planned: FindingPlan
    folder: RunFolder
    executor: Executor

    @property
    def evaluation_share(self) -> float:
        """The share of the training split that is in the evaluation sample."""
        return self.planned.evaluation_size / self.inputs.table.sizes["train"]

    def logs(self, scenario: ScenarioPlan, *, with_observed: bool) -> LogReader:
        """Make a reader of a scenario's log, which workers can be sent."""
        full = self.planned.scenarios[0]
        observed = full.queries.log if with_observed and scenario is not full else None
        return LogReader(self.folder.location, scenario.queries.log, observed)

    def shards(
        self, known: Sequence[str], subgroups: Sequence[str] = (), split: Split | None = None
    ) -> Iterator[ShardRecords]:
        """Read each shard of one split or of both, with these known and subgroup columns."""
        columns = self._columns(*known, *subgroups)
        for shard in self.planned.scenarios[0].queries.shards:
            if split in (None, shard.split):
                records = self.inputs.table.read(shard.split, shard.start, shard.stop, columns)
                yield ShardRecords(shard, self._audited(records, known, subgroups))

    def sample(self, known: Sequence[str], size: int) -> AuditedRecords:
        """Read a seeded sample of about `size` training records, with these known columns."""
        table, columns = self.inputs.table, self._columns(*known)
        seed = self.inputs.spec.seed
        records = (
            Sample.of(table, ["train"], size, seed).records(columns)
            if size
            else table.read("train", 0, 0, columns)
        )
        return self._audited(records, known, ())

    def _columns(self, *names: str) -> list[str]:
        return list(dict.fromkeys([self.planned.target.label, *self.planned.secret.columns, *names]))

    def _audited(self, records: Records, known: Sequence[str], subgroups: Sequence[str]) -> AuditedRecords:
        target, secret, columns = self.planned.target, self.planned.secret, self.inputs.table.columns
        labels, truth = target.true_labels(records), secret.truth(records)
        usable = (labels >= 0) & (truth >= 0)
        if not usable.all():
            records, labels, truth = records.take(usable), labels[usable], truth[usable]
        attributes = tuple(
            Attribute(name, len(columns[name].values) if columns[name].is_coded else None, records[name])
            for name in known
        )
        groups = {name: self.planned.subgroups[name].codes(records[name]) for name in subgroups}
        return AuditedRecords(
            records.rows,
            KnownRecords(attributes, labels, len(target.classes), secret.value_of),
            truth,
            groups,
        )


def columns_to_read(scenario: ScenarioPlan, attacks: Iterable[str]) -> tuple[str, ...]:
    """Name the known columns that these attacks look at. One that does not learn looks at none."""
    return scenario.known if any(ATTACKS[name].learns for name in attacks) else ()
