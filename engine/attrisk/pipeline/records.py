"""One scenario's records as the attack stages get them: read from the table, and joined with the logs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.arrays import Ints
from attrisk.attacks import ATTACKS
from attrisk.attacks.shared import Attribute, KnownRecords
from attrisk.data.column import Column, Originals
from attrisk.data.levels import Levels
from attrisk.data.records import Records, Shard
from attrisk.data.sampling import Sample
from attrisk.data.secret import Secret
from attrisk.errors import RunError
from attrisk.locations import Location
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.plan import FindingPlan, ScenarioPlan
from attrisk.queries.log import Log, LoggedAnswers, read_shard
from attrisk.runtime.executor import Executor
from attrisk.store.run_folder import RunFolder
from attrisk.targets.answers import Answers
from attrisk.targets.classes import Classes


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
class RecordView:
    """Turns a table's records into audited ones. It holds no model, so tasks can be sent it."""

    label: str
    classes: Classes
    secret: Secret
    known: Sequence[Column]
    subgroups: Mapping[str, Levels]

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        return [self.label, *self.secret.columns, *(column.name for column in self.known), *self.subgroups]

    def __call__(self, records: Records) -> AuditedRecords:
        labels, truth = self.classes.of_labels(records[self.label]), self.secret.truth(records)
        usable = (labels >= 0) & (truth >= 0)
        if not usable.all():
            records, labels, truth = records.take(usable), labels[usable], truth[usable]
        attributes = tuple(
            Attribute(
                column.name,
                len(column.values) if column.is_coded else None,
                column.tidy(records[column.name]),
            )
            for column in self.known
        )
        known = KnownRecords(attributes, labels, len(self.classes.names), self.secret.value_of)
        groups = {name: levels.codes(records[name]) for name, levels in self.subgroups.items()}
        return AuditedRecords(records.rows, known, truth, groups)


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

    @property
    def shards(self) -> Sequence[Shard]:
        return self.planned.scenarios[0].queries.shards

    def view(self, known: Sequence[str], *, with_subgroups: bool = False) -> RecordView:
        """Make a view of the records with these known columns."""
        planned, columns = self.planned, self.inputs.table.columns
        subgroups = planned.subgroups if with_subgroups else {}
        attributes = [replace(columns[name], originals=Originals()) for name in known]
        return RecordView(planned.target.label, planned.target.matched, planned.secret, attributes, subgroups)

    def sample(self, known: Sequence[str], size: int) -> AuditedRecords:
        """Read a seeded sample of about `size` training records, with these known columns."""
        table, view = self.inputs.table, self.view(known)
        if not size:
            return view(table.read("train", 0, 0, view.names))
        return view(Sample.of(table, ["train"], size, self.inputs.spec.seed).records(view.names))


def columns_to_read(scenario: ScenarioPlan, attacks: Iterable[str]) -> tuple[str, ...]:
    """Name the known columns that these attacks look at. One that does not learn looks at none."""
    return scenario.known if any(ATTACKS[name].learns for name in attacks) else ()
