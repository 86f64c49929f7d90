"""Lay a model's answers and tallies out as a query log's columns, and read them back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from attrisk.arrays import Array, Floats, stack_last
from attrisk.queries.tallies import ClassTallies, NumericTallies, Tallies
from attrisk.targets.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.targets.classes import Classes
from attrisk.targets.task import Task

Columns: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class ClassColumns:
    """The columns of a classifier's log: three for each class, and the answer on the real record."""

    classes: int
    has_scores: bool
    is_averaged: bool
    """Whether its grid has several points. With one, the confidence follows from the other two columns."""

    @property
    def tallied(self) -> list[str]:
        """The columns that the tallies are read from."""
        stems = ["share", "probability", "confidence"][: 1 + self.has_scores * (1 + self.is_averaged)]
        return [f"{stem}_{index}" for stem in stems for index in range(self.classes)]

    @property
    def real(self) -> list[str]:
        """The columns that the answers on the real records are read from."""
        return ["record_label", *(f"record_probability_{c}" for c in range(self.classes * self.has_scores))]

    def of_tallies(self, tallies: Tallies) -> Columns:
        return {
            f"{stem}_{index}": part[:, :, index].ravel()
            for stem, part in vars(tallies).items()
            if part is not None
            for index in range(self.classes)
        }

    def of_answers(self, answers: Answers) -> Columns:
        """Lay single answers out as tallies over one point each."""
        assert isinstance(answers, ClassAnswers)
        columns: Columns = {}
        for index in range(self.classes):
            share = columns[f"share_{index}"] = (answers.labels == index).astype(np.float64)
            if answers.probabilities is not None:
                scores = columns[f"probability_{index}"] = np.ascontiguousarray(
                    answers.probabilities[:, index]
                )
                columns[f"confidence_{index}"] = share * scores
        return columns

    def of_real(self, answers: Answers) -> Columns:
        """Lay out the answers on the real records."""
        assert isinstance(answers, ClassAnswers)
        columns: Columns = {"record_label": answers.labels.astype(np.int32)}
        if answers.probabilities is not None:
            columns |= {f"record_probability_{c}": scores for c, scores in enumerate(answers.probabilities.T)}
        return columns

    def tallies(self, read: Callable[[str], Array]) -> Tallies:
        """Read the tallies. `read` gives a column as (record, candidate)."""
        share = self._by_class(read, "share")
        if not self.has_scores:
            return ClassTallies(share, None, None)
        probability = self._by_class(read, "probability")
        confidence = self._by_class(read, "confidence") if self.is_averaged else share * probability
        return ClassTallies(share, confidence, probability)

    def real_tallies(self, read: Callable[[str], Array]) -> Tallies:
        """Read the answers on the real records. `read` gives a column as (record, 1)."""
        labels = read("record_label")
        share = stack_last([labels == index for index in range(self.classes)]).astype(float)
        if not self.has_scores:
            return ClassTallies(share, None, None)
        probability = self._by_class(read, "record_probability")
        return ClassTallies(share, share * probability, probability)

    def _by_class(self, read: Callable[[str], Array], stem: str) -> Floats:
        return stack_last([read(f"{stem}_{index}") for index in range(self.classes)])


@dataclass(frozen=True)
class NumericColumns:
    """The columns of a regressor's log. Its methods are those of `ClassColumns`."""

    is_averaged: bool
    """Whether its grid has several points. With one, the answer tells all."""

    @property
    def tallied(self) -> list[str]:
        return ["answer", "share_near", "distance"] if self.is_averaged else ["answer"]

    @property
    def real(self) -> list[str]:
        return ["record_answer"]

    def of_tallies(self, tallies: Tallies) -> Columns:
        return {name: part.ravel() for name, part in zip(self.tallied, vars(tallies).values(), strict=False)}

    def of_answers(self, answers: Answers) -> Columns:
        assert isinstance(answers, NumericAnswers)
        return {"answer": answers.values}

    def of_real(self, answers: Answers) -> Columns:
        return {"record_answer": self.of_answers(answers)["answer"]}

    def tallies(self, read: Callable[[str], Array]) -> Tallies:
        return NumericTallies(*map(read, self.tallied))

    def real_tallies(self, read: Callable[[str], Array]) -> Tallies:
        return NumericTallies(read("record_answer"))


LogColumns: TypeAlias = ClassColumns | NumericColumns


def log_columns(task: Task, points: int) -> LogColumns:
    """Choose the columns for a task's answers over a grid of so many points."""
    if isinstance(task, Classes):
        return ClassColumns(task.width, task.has_scores, points > 1)
    return NumericColumns(points > 1)
