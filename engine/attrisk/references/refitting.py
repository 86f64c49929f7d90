"""Fit a target's recipe on other records, and query the new model as the target itself is queried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from attrisk.contents.leaves import Outcomes
from attrisk.contents.scrubbing import scrub
from attrisk.core import limits, seeds
from attrisk.core.arrays import Array, Floats
from attrisk.core.errors import AttriskError, InputError, first_line
from attrisk.core.text import joined
from attrisk.core.threads import one_thread
from attrisk.data.column import Column
from attrisk.data.records import BLOCK_ROWS, Records
from attrisk.data.table import Table
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import as_in_table
from attrisk.feed.target import Target, bytes_to_hold, frame_of, needs_of, raw_answers_to
from attrisk.models.adapter import Adapter
from attrisk.models.answers import Answers, Reader
from attrisk.models.diagnostics import ModelError, error_summary_without_values, with_model_name
from attrisk.models.kinds import adapt, library_of
from attrisk.models.pickling import state_digest
from attrisk.models.preprocess import whole_model
from attrisk.models.recipe import Recipe, TrainingData, run_lines
from attrisk.models.task import Task
from attrisk.models.thresholds import Thresholds
from attrisk.models.trainer import ADVICE, Trainer
from attrisk.runtime.pool import Needs

Balancing: TypeAlias = Literal["mean", "commonest"]
"""Weights that make all classes count alike, with 1 as the mean weight or as the commonest class's."""
_TELLING_HOLDOUT = 200  # records
_BYTES_OF_A_CELL = 80  # the population, the part that is dealt, its frame, and each step's own copies


@dataclass(frozen=True)
class Refitter:
    """A recipe, bound to the table as its target is. It does not hold the target's model."""

    recipe: Recipe
    converters: tuple[InputConverter, ...]
    task: Task
    label: Column
    weight: str | None = None
    offset: InputConverter | None = None
    whole_rows: tuple[InputConverter, ...] = ()
    """Of all the table's columns, for a trainer that takes `records`."""
    balancing: Balancing | None = None
    shift: Thresholds | None = None
    """Thresholds that go into each new model's scores, where its library has no other place for them."""
    scrubs: bool = False
    """Whether each new model is scrubbed."""
    is_only_queried: bool = False
    """Nobody reads its models, so scrubbing need only forget their rare categories."""
    is_proven: bool = False
    """We fitted the target with it ourselves."""
    encoder: Any = None
    """The target's `preprocess`, for a `trainer` that returns a bare model."""
    has_holdout: bool = False
    """One that is large enough to show whether the copies ignore their records."""

    @staticmethod
    def of(recipe: Recipe, target: Target, table: Table) -> "Refitter":
        names = table.columns if isinstance(recipe, Trainer) and recipe.takes_records else ()
        rows = tuple(as_in_table(table.columns[name]) for name in names)
        label = table.columns[target.label]
        refitter = Refitter(recipe, target.converters, target.task, label, target.weight, target.offset, rows)
        if isinstance(recipe, Trainer):
            has_holdout = table.sizes.get("holdout", 0) >= _TELLING_HOLDOUT
            refitter = replace(refitter, encoder=target.model.encoder, has_holdout=has_holdout)
        shifted_by = target.model.spec.shifted_by
        return replace(refitter, shift=Thresholds(shifted_by)) if shifted_by else refitter

    @property
    def is_users_own(self) -> bool:
        return isinstance(self.recipe, Trainer)

    def is_sealed(self, target: Target) -> bool:
        """Tell whether fitting or asking a copy of a target runs code that we cannot read."""
        return self.is_users_own or target.model.runs_other_code

    @property
    def columns(self) -> list[str]:
        """Those of the table that it reads."""
        fed = (one.column.name for one in (*self.converters, self.offset, *self.whole_rows) if one)
        return list(dict.fromkeys([*fed, self.label.name, *filter(None, [self.weight])]))

    @property
    def description(self) -> str:
        """What it fits with, in words."""
        weighted = self.weight and not self.is_users_own
        extras = {
            "its weights": weighted,
            "balanced class weights": self.balancing,
            "its offset": self.offset,
        }
        return joined([self.recipe.description, *(words for words, is_used in extras.items() if is_used)])

    @property
    def digest(self) -> str:
        """Names what it does besides repeating the settings of a model, which has a digest of its own."""
        recipe = self.recipe
        own = [recipe.function.digest(), dict(recipe.settings)] if isinstance(recipe, Trainer) else None
        return seeds.digest(
            own or state_digest(recipe),
            self.weight,
            self.balancing,
            self.shift and self.shift.by_class,
            self.scrubs,
        )

    def for_release(self) -> "Refitter":
        return replace(self, recipe=self.recipe.for_release())

    def train(self, records: Records, seed: int) -> Any:
        """Fit a new model. If that fails, raise a `ModelError` without records' values."""
        training = self.training_set(records)
        try:
            model = self.recipe.fit(training, seed)
            if self.is_users_own:
                model = whole_model(model, self.encoder, is_checked=self.has_holdout or self.is_proven)
            if self.scrubs:
                outcomes = Outcomes.of(self.task, records, self.label.name, training.weight)
                model = scrub(model, training.frame, None if self.is_only_queried else outcomes).model
            lines = self.shift and library_of(model).threshold_lines(model, self.shift)
            return run_lines(lines, model=model)["model"] if lines else model
        except (MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:
            cause = error_summary_without_values(error, training.frame.columns)
            raise ModelError(f"Fitting failed ({cause}).") from None

    def fit(self, records: Records, seed: int) -> "Refitted":
        """Do the same, and make the new model answer as the target does."""
        model, labels = self.train(records, seed), records[self.label.name]
        try:
            adapter = adapt(model)
        except AttriskError as error:
            raise ModelError(f"Fitting gave no model that can be queried. {error}") from None
        return Refitted(model, *self.task.of_refit(adapter, labels, by_name=self.is_users_own))

    def frames(self, records: Records) -> list[pd.DataFrame]:
        """Convert records, block by block, to what its models are asked."""
        feed = (*self.converters, *filter(None, [self.offset]))
        starts = range(0, len(records), BLOCK_ROWS)
        return [frame_of(feed, records.take(slice(at, at + BLOCK_ROWS))) for at in starts]

    def training_set(self, records: Records) -> TrainingData:
        labels, weight = records[self.label.name], self.weights(records)
        if self.weight and weight is not None:
            records = records.replace({self.weight: weight})
        return TrainingData(
            frame_of(self.converters, records),
            self._as_in_table(labels) if self.is_users_own else self.task.as_trained(labels),
            weight,
            records[self.offset.column.name] if self.offset else None,
            frame_of(self.whole_rows, records) if self.whole_rows else None,
        )

    def weights(self, records: Records) -> Floats | None:
        """Give each record's weight. One of the holdout's may have none, and gets the mean of its label."""
        groups = self.task.of_labels(records[self.label.name])
        if self.balancing:
            sizes = np.bincount(groups)
            return np.asarray(
                (sizes[sizes > 0].mean() if self.balancing == "mean" else sizes.max()) / sizes[groups]
            )
        if self.weight is None:
            return None
        given = pd.Series(records[self.weight])
        return np.asarray(given.fillna(given.groupby(groups).transform("mean")).fillna(given.mean()))

    def _as_in_table(self, labels: Array) -> pd.Series:
        """Give the labels as the table spells them, which is what the user's own training code reads."""
        kind = {"integer": np.int64, "boolean": bool}.get(self.label.kind, float)
        values = (
            np.array(self.label.values, object)[labels] if self.label.kind == "text" else labels.astype(kind)
        )
        return pd.Series(values, name=self.label.name)


def fit_needs(target: Target, cells: int) -> Needs:
    """Give what a worker reserves to fit a model on so many cells."""
    return needs_of(target, cells * _BYTES_OF_A_CELL + bytes_to_hold(target))


def beyond_the_limit(target: Target, cells: int) -> str:
    """Say why no model is fitted on so many cells, if none is."""
    if cells <= limits.FITTED_CELLS or target.model.spec.resources.memory:
        return ""
    memory = f"{{memory: {cells * _BYTES_OF_A_CELL >> 30}GiB}}"
    return (
        f"It has {cells:,} cells, and a model is fitted on more than {limits.FITTED_CELLS:,} only if it says "
        f"what one fit takes, such as `resources: {memory}`."
    )


def trainer_error(model: str, error: ModelError) -> InputError:
    return InputError(with_model_name(model, f"Its `trainer` does not work. {first_line(error)}\n{ADVICE}"))


@dataclass(frozen=True)
class Refitted:
    """A new model, fitted by a target's recipe."""

    model: Any
    adapter: Adapter
    read: Reader

    def answer(self, frames: Sequence[pd.DataFrame]) -> Answers:
        """Query it with its refitter's frames. They stay as they are, although a step may work in place."""
        with one_thread():
            return Answers.concat(
                [self.read(raw_answers_to(self.adapter, one.copy()), len(one)) for one in frames]
            )
