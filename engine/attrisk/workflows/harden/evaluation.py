"""Measure how useful models are on one table's holdout."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from attrisk import seeds
from attrisk.arrays import Ints
from attrisk.data.people import PersonKey
from attrisk.data.records import BLOCK_ROWS, Records
from attrisk.data.sampling import Sample, only_labelled
from attrisk.errors import InputError
from attrisk.pipeline.load import Inputs
from attrisk.scoring.usefulness import FOLDS, Evaluator, Replicates, Scorer
from attrisk.targets.answers import Answers, ClassAnswers
from attrisk.targets.classes import Classes
from attrisk.targets.target import Target

_MOST_RECORDS = 100_000


@dataclass(frozen=True)
class EvaluationSet:
    """The labelled records of a holdout, or a sample of them, with the scorer that judges models on them."""

    inputs: Inputs
    scorer: Scorer

    @property
    def original(self) -> Target:
        (target,) = self.inputs.targets.values()
        return target

    @cached_property
    def records(self) -> Records:
        inputs, table, label = self.inputs, self.inputs.table, self.inputs.label
        secrets = (column for secret in inputs.secrets for column in secret.columns)
        names = [*self.original.inputs, label, *inputs.subgroups, *secrets, *filter(None, [inputs.person])]
        sample = Sample.of(table, ["holdout"], _MOST_RECORDS, inputs.spec.seed).records(names)
        return only_labelled(table, sample, label)

    @cached_property
    def people(self) -> Ints:
        """Each record's person."""
        records, person = self.records, self.inputs.person
        return pd.factorize(PersonKey.of(self.inputs.table, [person])(records))[0] if person else records.rows

    @cached_property
    def original_answers(self) -> Answers:
        return self.answers(self.original)

    def answers(self, target: Target, records: Records | None = None) -> Answers:
        """Query a model about these records or others, with its classes in the original's order.

        A model that has no probabilities is asked for its margins.
        """
        records = self.records if records is None else records
        target, task = target.with_margins() or target, self.original.task
        blocks = (records.take(slice(at, at + BLOCK_ROWS)) for at in range(0, len(records), BLOCK_ROWS))
        answers = Answers.concat([target.query(block) for block in blocks])
        if not isinstance(answers, ClassAnswers) or target.task.names == task.names:
            return answers
        places = np.array([task.names.index(name) for name in target.task.names])
        scores = np.zeros((len(records), task.width))
        scores[:, places] = target.task.scores(answers)
        return ClassAnswers(places[answers.labels], scores)

    def replicates(self, answers: Answers, rows: Ints | None = None) -> Replicates:
        """Score a model's answers about all the records, or about those at some `rows`."""
        try:
            return self._evaluator.replicates(answers, rows)
        except InputError as error:
            raise self.inputs.spec.error("harden.scorer", str(error)) from None

    def constant_score(self) -> Replicates:
        """Score a model that gives everybody the same answer."""
        return self.replicates(self._evaluator.without_a_model())

    @cached_property
    def _evaluator(self) -> Evaluator:
        records, original, people = self.records, self.original, self.people
        task, values, is_own = original.task, records[original.label], self.scorer.is_users_own
        frame = original.frame(records) if is_own else pd.DataFrame(index=pd.RangeIndex(len(records)))
        folds: Ints = (seeds.uniform(self.inputs.spec.seed, "usefulness", people) * FOLDS).astype(np.intp)
        if not isinstance(task, Classes):
            return Evaluator(self.scorer, frame, task.numbers(values), None, folds)
        classes = np.asarray(task.own) if is_own else np.arange(task.width)
        return Evaluator(self.scorer, frame, task.of_labels(values), classes, folds)
