"""The answers that a model gave when it was trained or served, saved in the table beside its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints, capped
from attrisk.core.errors import InputError, listing
from attrisk.data.column import Column
from attrisk.data.records import Records
from attrisk.models.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.models.classes import Classes
from attrisk.models.regression import Regression
from attrisk.models.task import Task
from attrisk.models.vocabulary import Vocabulary

TOLERANCE = 1e-4  # float32 arithmetic differs a little with the batch and the machine
_SINGLE_PRECISION = 5e-7


@dataclass(frozen=True)
class SavedAnswers:
    """One column of labels, numbers or probabilities, or a column of probabilities for each class."""

    columns: Sequence[Column]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def has_answer(self, records: Records) -> Bools:
        return np.asarray(np.all([column.present(records[column.name]) for column in self.columns], axis=0))

    def gaps(self, records: Records, answers: Answers, task: Task) -> Floats:
        """Measure how far each answer lies from the saved one: 0 within rounding, or where none is saved."""
        gaps, has_answer = np.zeros(len(records)), self.has_answer(records)
        records, answers = records.take(has_answer), answers.take(np.flatnonzero(has_answer))
        if isinstance(task, Regression):
            gaps[has_answer] = self._numeric_gaps(records, answers, task)
        else:
            gaps[has_answer] = self._class_gaps(records, answers, task)
        return gaps

    def _numeric_gaps(self, records: Records, answers: Answers, task: Regression) -> Floats:
        assert isinstance(answers, NumericAnswers)
        if len(self.columns) > 1 or self.columns[0].is_coded:
            raise InputError(
                f"`saved_answers` names {listing(self.names)}, which must be one column of its numbers."
            )
        saved = records[self.names[0]]
        gaps = answers.values - saved
        if not len(saved):
            return gaps
        is_single = any(np.array_equal(one, one.astype(np.float32)) for one in (saved, answers.values))
        precision = (_SINGLE_PRECISION if is_single else 1e-12) * np.abs(saved)
        allowed = (
            _rounding_of_amounts(saved, precision)
            + precision
            + TOLERANCE * capped(np.abs(saved - np.median(saved))).mean()
        )
        return np.where(np.abs(gaps) > allowed, gaps / task.scale, 0)

    def _class_gaps(self, records: Records, answers: Answers, classes: Classes) -> Floats:
        assert isinstance(answers, ClassAnswers)
        if (labels := self._labels(records, classes)) is not None:
            return np.asarray(np.sign(answers.labels - labels), float)
        saved, scores = np.column_stack([records[name] for name in self.names]), answers.probabilities
        is_fraction = (
            not any(column.is_coded for column in self.columns) and ((saved >= 0) & (saved <= 1)).all()
        )
        if scores is None or not is_fraction or len(self.columns) not in (1, len(classes.names)):
            what = (
                "its labels" if scores is None else "its labels, or probabilities: of one class, or of each"
            )
            raise InputError(f"`saved_answers` names {listing(self.names)}, which must hold {what}.")
        # One column may be any class's probability, or that of the predicted class.
        meanings = (
            [scores] if len(self.columns) > 1 else [*scores.T[::-1, :, None], scores.max(axis=1)[:, None]]
        )
        closest = min((meaning - saved for meaning in meanings), key=lambda gap: np.abs(gap).sum())
        widest = closest[np.arange(len(closest)), np.abs(closest).argmax(axis=1)]
        return np.where(np.abs(widest) > _rounding(saved) + TOLERANCE, widest, 0)

    def _labels(self, records: Records, classes: Classes) -> Ints | None:
        """Read the saved answers as classes; None if they are not."""
        column = self.columns[0]
        if len(self.columns) > 1 or column.kind == "number":
            return None
        values, places = np.unique(records[column.name], return_inverse=True)
        for spelling in (classes.names, classes.own):
            found = list(map(Vocabulary(spelling).find, map(column.text, values)))
            if None not in found:
                return np.array(found, np.intp)[places]
        return None


def _rounding(saved: Floats) -> Floats:
    """Bound each record's error from rounding, to a few decimals or to a few significant digits."""
    magnitudes = 10 ** np.minimum(np.floor(np.log10(np.where(saved > 0, saved, 1))) + 1, 0)
    for digits in range(1, 5):
        for scale in (np.ones_like(saved), magnitudes):
            if np.allclose(saved / scale, (saved / scale).round(digits), 0, 1e-7):
                return np.asarray(0.5 * 10.0**-digits * scale.max(axis=1))
    return np.zeros(len(saved))


def _rounding_of_amounts(saved: Floats, precision: Floats) -> Floats:
    """Bound each amount's error from rounding: to a power of ten, or to a few significant digits.

    Rounding that would leave only a few values is not allowed for, since it would let a wrong feed pass.
    """
    sizes = 10 ** np.floor(np.log10(np.where(saved != 0, np.abs(saved), 1)))
    coarsest = 10 ** np.floor(np.log10(np.ptp(saved) / 2)) if 0 < np.ptp(saved) < np.inf else 0
    steps = [np.full(len(saved), coarsest / 10**digits) for digits in range(6) if coarsest]
    steps += [sizes / 10**digits for digits in range(1, 9)]
    fitting = (step for step in steps if (np.abs(saved - (saved / step).round() * step) <= precision).all())
    return np.asarray(np.max([np.zeros(len(saved)), *fitting], axis=0) / 2)
