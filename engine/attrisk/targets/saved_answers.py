"""The answers that a model gave when it was trained or served, saved in the table beside its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Bools, Floats, Ints
from attrisk.data.column import Column
from attrisk.data.records import Records
from attrisk.errors import InputError, listing
from attrisk.targets.answers import Answers
from attrisk.targets.classes import Classes
from attrisk.targets.vocabulary import Vocabulary

TOLERANCE = 1e-4  # float32 arithmetic differs a little with the batch and the machine


@dataclass(frozen=True)
class SavedAnswers:
    """One column of labels or of probabilities, or a column of probabilities for each class."""

    columns: Sequence[Column]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def has_answer(self, records: Records) -> Bools:
        return np.asarray(np.all([column.present(records[column.name]) for column in self.columns], axis=0))

    def gaps(self, records: Records, answers: Answers, classes: Classes) -> Floats:
        """Measure how far each answer lies from the saved one: 0 within rounding, or where none is saved."""
        gaps, has_answer = np.zeros(len(records)), self.has_answer(records)
        records, answers = records.take(has_answer), answers.take(np.flatnonzero(has_answer))
        if (labels := self._labels(records, classes)) is not None:
            gaps[has_answer] = np.sign(answers.labels - labels)
            return gaps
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
        gaps[has_answer] = np.where(np.abs(widest) > _rounding(saved) + TOLERANCE, widest, 0)
        return gaps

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
