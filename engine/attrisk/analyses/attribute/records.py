"""A table's records as the attacks and the counts get them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrisk.core.arrays import Floats, Ints
from attrisk.core.errors import RunError
from attrisk.data.column import Column
from attrisk.data.levels import Levels
from attrisk.data.people import People
from attrisk.data.records import Records
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.feed.target import Target
from attrisk.learners.known import Attribute, KnownRecords
from attrisk.models.error_model import ErrorModel
from attrisk.models.task import Task
from attrisk.queries.log import LoggedAnswers


@dataclass(frozen=True)
class AuditedRecords:
    """Records that have a label and a true value. Only `known` is ever shown to an attack."""

    rows: Ints
    known: KnownRecords
    truth: Ints
    groups: Mapping[str, Ints]
    weights: Floats | None = None
    """The part of a person that each record counts for; None when each is a person."""

    def with_answers(self, logged: LoggedAnswers, errors: ErrorModel | None) -> "AuditedRecords":
        """Join the records with the model's logged answers about them, and a regressor's `errors`."""
        if not np.array_equal(logged.rows, self.rows):
            raise RunError("A query log does not hold the records that it should. Run into a new folder.")
        return replace(
            self, known=replace(self.known, tallies=logged.tallies, observed=logged.real, errors=errors)
        )

    def take(self, which: Ints) -> "AuditedRecords":
        groups = {name: codes[which] for name, codes in self.groups.items()}
        weights = None if self.weights is None else self.weights[which]
        return AuditedRecords(self.rows[which], self.known.take(which), self.truth[which], groups, weights)


@dataclass(frozen=True)
class RecordView:
    """Turns a table's records into audited ones. It holds no model, so tasks can be sent it."""

    label: str
    task: Task
    secret: Secret
    known: Sequence[Column]
    subgroups: Mapping[str, Levels] = field(default_factory=dict)
    people: People | None = None

    @staticmethod
    def of(
        table: Table, target: Target, secret: Secret, known: Sequence[str], people: People | None = None
    ) -> "RecordView":
        """Make a view with these known columns."""
        columns = [table.columns[name].without_originals() for name in known]
        return RecordView(target.label, target.task, secret, columns, people=people)

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        person = self.people.key.names if self.people else ()
        return [
            self.label,
            *self.secret.columns,
            *(column.name for column in self.known),
            *self.subgroups,
            *person,
        ]

    def __call__(self, records: Records) -> AuditedRecords:
        labels, truth = self.task.of_labels(records[self.label]), self.secret.truth(records)
        usable = (labels >= 0) & (truth >= 0)
        if not usable.all():
            records, labels, truth = records.take(usable), labels[usable], truth[usable]
        numbers = weights = None
        if self.people:
            numbers = self.people.key(records)
            weights = self.people.weights(numbers)
        known = KnownRecords(
            attributes_of(self.known, records),
            labels,
            len(self.task.names),
            self.secret.value_of,
            people=numbers,
            amounts=self.task.numbers(records[self.label]),
        )
        groups = {name: levels.codes(records[name]) for name, levels in self.subgroups.items()}
        return AuditedRecords(records.rows, known, truth, groups, weights)


def attributes_of(columns: Sequence[Column], records: Records) -> tuple[Attribute, ...]:
    """Give some columns of the records as an attacker knows them."""
    return tuple(
        Attribute(one.name, len(one.values) if one.is_coded else None, one.tidy(records[one.name]))
        for one in columns
    )
