"""A target: a model bound to a table, so that it can be queried with the table's records."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats
from attrisk.core.errors import AttriskError
from attrisk.core.threads import allowed
from attrisk.data.column import Column
from attrisk.data.records import Records
from attrisk.feed.converter import InputConverter
from attrisk.formats.manifest import result_versions
from attrisk.models.adapter import Adapter
from attrisk.models.answers import Answers, RawAnswers
from attrisk.models.diagnostics import Diagnostics, ModelError, error_summary_without_values, with_model_name
from attrisk.models.loading import LoadedModel
from attrisk.models.network import Network
from attrisk.models.pickling import Packed
from attrisk.models.task import Task
from attrisk.runtime.pool import Needs
from attrisk.runtime.watchdog import doing

NOISY = "noisy"
"""The behaviour of a model that answers one query differently each time."""
OFFSET = "\0offset"
"""The column of a frame that holds the offsets. No model has an input of this name."""


@dataclass(frozen=True)
class SavedAnswers:
    """The answers that a model gave when it was trained or served, saved in the table beside its inputs.

    They are one column of labels, numbers or probabilities, or a column of probabilities for each class.
    """

    columns: Sequence[Column]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def has_answer(self, records: Records) -> Bools:
        return np.asarray(np.all([column.present(records[column.name]) for column in self.columns], axis=0))

    def gaps(self, records: Records, answers: Answers, task: Task) -> Floats:
        """Measure how far each answer lies from the saved one: 0 within rounding, or where none is saved."""
        gaps, saved = np.zeros(len(records)), np.flatnonzero(self.has_answer(records))
        gaps[saved] = task.gaps(answers.take(saved), self.columns, records.take(saved))
        return gaps


@dataclass
class Target:
    """A model bound to a table. It is the one view of a model that the rest of attrisk has.

    Attributes:
        name: The model's name in the spec.
        kind: The kind of model, for people to read.
        digest: A hash of the model and of its own settings.
        inputs: The table's columns that the model takes, in the model's order.
        label: The table's column that the model predicts.
        task: Its classes or its numeric label, matched with the table.
        has_scores: Whether it gives more than a class: probabilities, or a number.
        is_remote: Whether it is an endpoint. That is queried from the driver alone.
        native: For shortcuts, the estimator whose output on `frame` gives the answers.
    """

    model: LoadedModel
    converters: tuple[InputConverter, ...]
    task: Task
    label: str
    saved: SavedAnswers | None = None
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    """What binding it has found."""
    digest: str = ""
    behaviour: str = ""
    """A hash of its answers to some records, or `NOISY`."""
    weight: str | None = None
    """The table's column that weighted its training records."""
    offset: InputConverter | None = None
    """Feeds the column that its sums start from. That is among its `inputs`, and not its `converters`."""

    def __post_init__(self) -> None:
        adapter = self.model.adapter
        self.name: str = self.model.name
        self.kind: str = adapter.kind
        self.feed: tuple[InputConverter, ...] = (*self.converters, *filter(None, [self.offset]))
        self.inputs: tuple[str, ...] = tuple(dict.fromkeys(one.column.name for one in self.feed))
        self.has_scores: bool = self.task.has_scores
        self.is_remote: bool = adapter.is_remote
        self.native: Any | None = None if self.offset else adapter.native
        self.has_network: bool = adapter.has_network and not self.offset

    def frame(self, records: Records) -> pd.DataFrame:
        """Convert the inputs that `records` holds to the model's names, order, types and spelling."""
        return frame_of(self.feed, records)

    def query(self, records: Records) -> Answers:
        """Query the model once for each record."""
        if len(records) == 0:
            return self.task.empty(0)
        try:
            return self.answers_on(self.frame(records))
        except ModelError as error:
            raise ModelError(with_model_name(self.name, str(error))) from None

    def answers_on(self, frame: pd.DataFrame) -> Answers:
        """Query the model with a frame that is in its own form already."""
        return self.task.answers(raw_answers_to(self.model.adapter, frame), len(frame))

    def network(self, example: Records) -> Network | None:
        """Give the model's network on the running unit's device, if it has one that gives its answers."""
        adapter = self.model.adapter
        return adapter.network(adapter.encoded(self.frame(example))) if self.has_network else None

    def from_native(self, output: Floats) -> Answers:
        """Turn the (record, column) output of `native` into answers."""
        return self.task.of_table(self.model.adapter.from_native(output))

    @functools.cached_property
    def key(self) -> tuple[object, ...]:
        """Names all that decides its answers. An endpoint's behaviour is part of its digest."""
        own = () if self.is_remote else (self.behaviour, result_versions(), self.model.versions)
        return self.name, self.digest, self._feed_digest(), *own

    def _feed_digest(self) -> str:
        """Hash what each input's values become, which decides the answers as much as the model does."""
        fed = []
        for one in self.converters:
            values = (
                [*(one.by_number or {}).items(), one.blank] if one.lookup is None else one.lookup.tolist()
            )
            fed.append(
                hashlib.sha256(
                    repr([one.dtype, one.feature.missing, one.has_point, values]).encode(errors="replace")
                ).hexdigest()
            )
        return seeds.digest(fed)


def frame_of(converters: Sequence[InputConverter], records: Records) -> pd.DataFrame:
    """Convert records to the frame that a model takes."""
    values = records.columns
    columns = {
        converter.feature.name: converter(values[converter.column.name])
        for converter in converters
        if converter.column.name in values
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(records)), copy=False)


def raw_answers_to(adapter: Adapter, frame: pd.DataFrame) -> RawAnswers:
    """Call the model. If it fails, raise a `ModelError` that holds no record's values."""
    try:
        with doing("A query to the model", may_be_slow=adapter.is_remote):
            if OFFSET in frame.columns:
                return adapter.predict_from(frame.drop(columns=OFFSET), frame[OFFSET].to_numpy())
            return adapter.predict(frame)
    except (AttriskError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a model's own `sys.exit()` must not end the audit as if it had passed
        raise ModelError(
            f"It failed on a query ({error_summary_without_values(error, frame.columns)}).\n"
            "Does the table hold the columns as they were in training? ATTRISK_DEBUG=1 shows the whole error."
        ) from None


def needs_of(target: Target, estimate: int) -> Needs:
    """Give what a worker reserves for a model, if the plan expects its work to take so many bytes."""
    return Needs(target.name, target.model.spec.resources, estimate)


def bytes_to_hold(target: Target) -> int:
    """Estimate a worker's memory for a model from its files: the pickle, the model, and room to load it."""
    return 3 * sum(file.size for file in target.model.files)


def pack(target: Target) -> Packed[Target]:
    return Packed(target.name, target.model.code, target, _use_threads)


def _use_threads(target: Target) -> None:
    target.model.adapter.use_threads(allowed())
