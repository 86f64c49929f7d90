"""Fit a target's recipe on other records, and query the new model as the target itself is queried."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core.arrays import Array
from attrisk.core.errors import AttriskError, InputError
from attrisk.core.threads import one_thread
from attrisk.data.column import Column
from attrisk.data.records import BLOCK_ROWS, Records
from attrisk.data.table import Table
from attrisk.feed.converter import InputConverter
from attrisk.feed.target import Target, frame_of, raw_answers_to
from attrisk.models.adapter import Adapter
from attrisk.models.answers import Answers, Reader
from attrisk.models.diagnostics import ModelError, error_summary_without_values
from attrisk.models.function import UserFunction
from attrisk.models.kinds import adapt
from attrisk.models.recipe import Recipe, controlled
from attrisk.models.task import Task


def load_trainer(given: str | Callable[..., Any], folder: str | None) -> UserFunction:
    """Find a `trainer` of the user's, and check that it can be called as one."""
    if not (trainer := UserFunction(given, folder)).takes(3):
        raise InputError("a `trainer` must take three arguments: fit(X, y, seed).")
    return trainer


@dataclass(frozen=True)
class Refitter:
    """A trainer, bound to the table as its target is. It does not hold the target's model."""

    trainer: Recipe | UserFunction
    converters: tuple[InputConverter, ...]
    task: Task
    label: Column

    @staticmethod
    def of(target: Target, table: Table, folder: str | None) -> "Refitter":
        """Take the spec's `trainer`, or else the model's own recipe. Raises `NoRecipe` without either."""
        given = target.model.spec.trainer
        trainer = load_trainer(given, folder) if given else target.model.adapter.recipe()
        return Refitter(trainer, target.converters, target.task, table.columns[target.label])

    @property
    def is_users_own(self) -> bool:
        return isinstance(self.trainer, UserFunction)

    @property
    def recipe(self) -> str:
        """Where the settings come from, in words."""
        return self.trainer.description if isinstance(self.trainer, Recipe) else "your `trainer`"

    @property
    def digest(self) -> str | None:
        """Names the user's trainer. A model's own recipe is named by the model's digest."""
        return self.trainer.digest() if isinstance(self.trainer, UserFunction) else None

    def train(self, records: Records, seed: int) -> Any:
        """Fit a new model on one thread. If that fails, raise a `ModelError` without records' values."""
        frame, labels = frame_of(self.converters, records), records[self.label.name]
        try:
            if isinstance(self.trainer, Recipe):
                return self.trainer.fit(frame, self.task.as_trained(labels), seed)
            with controlled(seed):
                return self.trainer(frame, self._as_in_table(labels), seed)
        except (MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:
            raise ModelError(
                f"Fitting failed ({error_summary_without_values(error, frame.columns)})."
            ) from None

    def fit(self, records: Records, seed: int) -> "Refitted":
        """Do the same, and make the new model answer as the target does."""
        model, labels = self.train(records, seed), records[self.label.name]
        try:
            adapter = adapt(model)
        except AttriskError as error:
            raise ModelError(f"Fitting gave no model that can be queried. {error}") from None
        return Refitted(self.converters, *self.task.of_refit(adapter, labels, by_name=self.is_users_own))

    def _as_in_table(self, labels: Array) -> pd.Series:
        """Give the labels as the table spells them, which is what the user's own training code reads."""
        kind = {"integer": np.int64, "boolean": bool}.get(self.label.kind, float)
        values = (
            np.array(self.label.values, object)[labels] if self.label.kind == "text" else labels.astype(kind)
        )
        return pd.Series(values, name=self.label.name)


@dataclass(frozen=True)
class Refitted:
    """A new model, fitted by a target's recipe."""

    converters: tuple[InputConverter, ...]
    adapter: Adapter
    read: Reader

    def query(self, records: Records) -> Answers:
        """Query it once for each record."""
        blocks = (records.take(slice(at, at + BLOCK_ROWS)) for at in range(0, len(records), BLOCK_ROWS))
        with one_thread():
            return Answers.concat(
                [
                    self.read(raw_answers_to(self.adapter, frame_of(self.converters, one)), len(one))
                    for one in blocks
                ]
            )
