"""A model bound to a table: records in, answers out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from attrisk.arrays import Floats, Ints
from attrisk.data.table import Records


@dataclass(frozen=True)
class Answers:
    """What a target says about some records."""

    labels: Ints
    """Each predicted label, as an index into the target's classes."""
    probabilities: Floats | None
    """Float64, of (record, class); None when the model gives only labels."""

    def scores(self, classes: int) -> Floats:
        """The probabilities, or for a model that has none, 1 for its label and 0 for the others."""
        return np.eye(classes)[self.labels] if self.probabilities is None else self.probabilities

    def take(self, which: Ints) -> "Answers":
        scores = self.probabilities
        return Answers(self.labels.take(which), None if scores is None else scores.take(which, axis=0))

    def put(self, where: slice | Ints, answers: "Answers") -> None:
        self.labels[where] = answers.labels
        if self.probabilities is not None:
            self.probabilities[where] = answers.probabilities

    @staticmethod
    def empty(count: int, classes: int, *, has_scores: bool) -> "Answers":
        """Room for so many answers."""
        return Answers(np.empty(count, np.int64), np.empty((count, classes)) if has_scores else None)

    @staticmethod
    def concat(parts: Sequence["Answers"]) -> "Answers":
        labels = np.concatenate([part.labels for part in parts])
        scores = [part.probabilities for part in parts if part.probabilities is not None]
        return Answers(labels, np.concatenate(scores) if scores else None)


class Target(Protocol):
    """The one view of a model that the rest of attrisk has."""

    name: str
    kind: str
    """The kind of model, for people to read."""
    digest: str
    """Names the model and every setting that changes its answers."""
    inputs: tuple[str, ...]
    """The table's columns that the model takes, in the model's order."""
    label: str
    """The table's column that the model predicts."""
    classes: tuple[str, ...]
    """The model's classes in its own order, spelt as the table spells them."""
    has_scores: bool
    is_remote: bool
    """A remote target is asked from the driver alone, which keeps one rate limit and the token there."""
    native: Any | None
    """For shortcuts: the estimator, pipeline or booster whose probabilities on `frame` are the answers."""

    def frame(self, records: Records) -> pd.DataFrame:
        """The inputs that `records` holds, under the model's names, in its order, types and spelling."""

    def ask(self, records: Records) -> Answers:
        """Query the model once for each record."""

    def true_labels(self, records: Records) -> Ints:
        """Each record's label as an index into `classes`, or -1 when it has none."""
