"""What a model is attacked on: each secret as the model can read it, and the records as attacks see them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrisk.analyses.attribute.stand_ins import GiveawayColumn, StandIns, StandInSearch, find_giveaways
from attrisk.analyses.audit import Audit, attributes_of
from attrisk.core import limits, seeds
from attrisk.core.arrays import Floats, Ints
from attrisk.core.errors import AttriskError, InputError, RunError
from attrisk.data.column import Column
from attrisk.data.levels import Levels
from attrisk.data.people import People, count_people
from attrisk.data.records import Records, Split
from attrisk.data.sampling import Sample, labelled_records, records_with_blanks, shuffled_sample
from attrisk.data.secret import BlankSecret, Secret
from attrisk.data.secret_building import blank_secret, with_linked
from attrisk.data.table import Table
from attrisk.feed.rivals import Probe, Rival
from attrisk.feed.target import Target
from attrisk.learners.known import KnownRecords
from attrisk.models.error_model import ErrorModel
from attrisk.models.task import Task
from attrisk.queries.log import LoggedAnswers
from attrisk.queries.planner import audited
from attrisk.queries.recompute import Recompute

_LEARNT_FROM, _TESTED_ON = 6_000, 3_000  # records in the search for stand-ins
_FEWEST_TESTED = 200
_MOST_CELLS = 1 << 24
_DETERMINES = 0.999  # the MCC from which a column is another way to write the secret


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


@dataclass(frozen=True)
class Subject:
    """What one finding is about: a secret, as one model can read it."""

    target: Target
    secret: Secret
    """Its candidates also set the linked inputs that the spec names, unless `recompute` does."""
    recompute: Recompute | None
    known: tuple[str, ...]
    """The columns that the attacker knows, under full knowledge."""
    people: People | None
    """None when each record is a person."""
    giveaways: tuple[GiveawayColumn, ...]
    stand_ins: StandIns
    blank_of: str | None = None

    @property
    def is_read(self) -> bool:
        """Whether the model takes the secret, or a column that is linked to it."""
        return not {*self.secret.columns, *self.secret.linked}.isdisjoint(self.target.inputs)


def named_subject(audit: Audit, target: Target, secret: Secret) -> Subject:
    """Make the subject for a secret that the spec asks for."""
    return _subject(audit, target, secret, secret)


def blank_subject(audit: Audit, target: Target, secret: Secret) -> Subject | None:
    """Make the subject for a secret's being blank, if enough are and the model can tell.

    Raises `InputError` if the model takes blanks, and the secret's `recompute` does not.
    """
    blank = blank_secret(secret, audit.table)
    if not (blank and _tells_blanks(audit, target, blank, audit.recomputes.get(secret.name))):
        return None
    subject = _subject(audit, target, replace(blank, linked=secret.linked), secret)
    return replace(subject, blank_of=secret.name)


def _subject(audit: Audit, target: Target, secret: Secret, named: Secret) -> Subject:
    table, recompute = audit.table, audit.recomputes.get(named.name)
    hidden = {*secret.columns, *secret.linked}
    known = tuple(name for name in dict.fromkeys([*target.inputs, *audit.also_known]) if name not in hidden)
    linked = tuple(name for name in secret.linked if name in target.inputs)
    secret, recompute = replace(secret, linked=linked), recompute if linked else None
    people = _people(audit, target, secret)
    giveaways = find_giveaways(table, secret, known, audit.spec.seed, people.key if people else None)
    others = [name for name in known if name in target.inputs]
    view = RecordView.of(table, target, secret, others, people=people)
    stand_ins = _search(audit, view).find([one.column for one in giveaways if one.column in others])
    if linked and not recompute:
        secret = with_linked(secret, (), table)
    return Subject(target, secret, recompute, known, people, giveaways, stand_ins)


def _people(audit: Audit, target: Target, secret: Secret) -> People | None:
    """Count the audited records of each person who has several."""
    table, needed = audit.table, [target.label, *secret.columns]
    if (key := audit.person_key(list(dict.fromkeys([*target.inputs, *needed])))) is None:
        return None
    kept = functools.partial(audited, task=target.task, label=target.label, secret=secret)
    people = count_people(table, key, needed, kept)
    return people if len(people.repeated) else None


def _search(audit: Audit, view: RecordView) -> StandInSearch:
    """Set up the search. It is tested on the holdout, or else on a third of the training split's people."""

    def sampled(split: Split, size: int) -> AuditedRecords:
        # Most records may lack the secret. The seed is fixed, so that a new one reuses the logs.
        table, read = audit.table, 4 * size
        records = view(Sample.of(table, [split], read).records(view.names))
        if len(records.rows) < size / 2 and read < table.sizes[split]:
            read = max(read, min(read * size // (len(records.rows) + 1), _MOST_CELLS // len(view.names)))
            records = view(Sample.of(table, [split], read).records(view.names))
        return records.take(seeds.subsample(records.rows, size, 0))

    def without_labels(records: AuditedRecords) -> KnownRecords:
        return replace(records.known, labels=np.zeros(len(records.rows), np.intp), n_classes=1, amounts=None)

    learning = sampled("train", _LEARNT_FROM)
    testing = sampled("holdout", _TESTED_ON) if "holdout" in audit.table.sizes else None
    if testing is None or not _can_test(learning, testing):
        people = learning.rows if learning.known.people is None else learning.known.people
        is_tested = seeds.uniform(0, "stand-ins", people) < 1 / 3
        learning, testing = (learning.take(np.flatnonzero(part)) for part in (~is_tested, is_tested))
    return StandInSearch(without_labels(learning), learning.truth, without_labels(testing), testing.truth)


def _can_test(learning: AuditedRecords, testing: AuditedRecords) -> bool:
    """Tell whether a holdout is large enough to test on, and has a fair part of each common value."""
    ours, theirs = (np.bincount(part.truth, minlength=part.known.n_values) for part in (learning, testing))
    is_scarce = (ours >= 3 * limits.SMALLEST_GROUP) & (theirs < limits.SMALLEST_GROUP)
    return len(testing.rows) >= _FEWEST_TESTED and not is_scarce.any()


def _tells_blanks(audit: Audit, target: Target, blank: BlankSecret, recompute: Recompute | None) -> bool:
    """Tell whether the model answers about records that lack the value, and can see that they do."""
    table = audit.table
    names = list(dict.fromkeys([*target.inputs, *blank.columns, *(recompute.columns if recompute else ())]))
    model = Probe(target, labelled_records(table, names, target.label))
    lacking = model.pool.take(blank.truth(model.pool) == 1)
    odd = records_with_blanks(table, names, list(model.pool.columns), target.label, 2)
    sample = Records.concat(
        [shuffled_sample(part, model.size // 2) for part in (model.pool, lacking)] + [odd]
    )
    tried = [blank.put_in(sample, [pick]) for pick in (-1, 0, -2)]  # the blank, the lowest and the highest
    try:
        blanked, *others = map(recompute, tried) if recompute else tried
    except AttriskError:
        real = sample.take(blank.truth(sample) == 1)
        if model.ask(real, retries=False) is None:
            return False
        raise InputError("`recompute` fails on a blank. Make it accept missing values.") from None
    found = model.compare([Rival(columns=one.columns) for one in others], blanked, retries=False)
    if found[0].is_rejected:
        return False
    is_linked = not set(blank.given.linked).isdisjoint(target.inputs)
    if is_linked or any(one.moved.any() for one in found):
        return True
    markers = find_giveaways(table, blank, [name for name in target.inputs if name not in blank.columns])
    return any(one.mcc >= _DETERMINES for one in markers)
