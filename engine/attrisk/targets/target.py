"""A target: a model bound to a table, so that it can be queried with the table's records."""

import functools
import hashlib
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import pandas as pd
from threadpoolctl import threadpool_limits

from attrisk import seeds
from attrisk.arrays import Floats, Ints
from attrisk.data.records import Records
from attrisk.errors import AttriskError, InputError
from attrisk.runtime.watchdog import doing
from attrisk.targets.adapter import Adapter
from attrisk.targets.answers import Answers, RawAnswers
from attrisk.targets.classes import Classes
from attrisk.targets.converter import InputConverter
from attrisk.targets.diagnostics import (
    Diagnostics,
    ModelError,
    error_summary,
    error_summary_without_values,
    naming_model,
    with_model_name,
)
from attrisk.targets.loading import LoadedModel
from attrisk.targets.model_source import UserCode
from attrisk.targets.saved_answers import SavedAnswers

_THIS_PROCESS = os.urandom(8)


@dataclass
class Target:
    """A model bound to a table. It is the one view of a model that the rest of attrisk has.

    Attributes:
        name: The model's name in the spec.
        kind: The kind of model, for people to read.
        digest: A hash of the model and of its own settings.
        inputs: The table's columns that the model takes, in the model's order.
        label: The table's column that the model predicts.
        classes: The model's classes in its own order, spelt as the table spells them.
        has_scores: Whether it gives probabilities.
        is_remote: Whether it is an endpoint. That is queried from the driver alone.
        native: For shortcuts, the estimator whose probabilities on `frame` are the answers.
    """

    model: LoadedModel
    converters: tuple[InputConverter, ...]
    matched: Classes
    label: str
    saved: SavedAnswers | None = None
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    """What binding it has found."""
    digest: str = ""

    def __post_init__(self) -> None:
        adapter = self.model.adapter
        self.name: str = self.model.name
        self.kind: str = adapter.kind
        self.inputs: tuple[str, ...] = tuple(converter.column.name for converter in self.converters)
        self.classes: tuple[str, ...] = self.matched.names
        self.has_scores: bool = self.matched.has_scores
        self.is_remote: bool = adapter.is_remote
        self.native: Any | None = adapter.native

    def frame(self, records: Records) -> pd.DataFrame:
        """Convert the inputs that `records` holds to the model's names, order, types and spelling."""
        return frame_of(self.converters, records)

    def query(self, records: Records) -> Answers:
        """Query the model once for each record."""
        if len(records) == 0:
            return Answers.empty(0, len(self.classes), has_scores=self.has_scores)
        try:
            return self.matched.answers(raw_answers_to(self.model.adapter, self.frame(records)), len(records))
        except ModelError as error:
            raise ModelError(with_model_name(self.name, str(error))) from None

    def scores_on(self, frame: pd.DataFrame) -> Floats:
        """Query the model with a frame that is in its own form already, and give its scores."""
        return self.matched.answers(raw_answers_to(self.model.adapter, frame), len(frame)).scores(
            len(self.classes)
        )

    def true_labels(self, records: Records) -> Ints:
        """Give each record's label as an index into `classes`, or -1 when it has none."""
        return self.matched.of_labels(records[self.label])

    @functools.cached_property
    def feed_digest(self) -> str:
        """A hash of what each input's values become, which decides the answers as much as the model does."""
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
            return adapter.predict(frame)
    except (AttriskError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a model's own `sys.exit()` must not end the audit as if it had passed
        raise ModelError(
            f"It failed on a query ({error_summary_without_values(error, frame.columns)}).\n"
            "Does the table hold the columns as they were in training? ATTRISK_DEBUG=1 shows the whole error."
        ) from None


@dataclass
class PickledTarget:
    """A target on its way to a worker, which may see none of the driver's files.

    It holds the target itself until it is pickled, so an audit that stays in one process copies nothing.
    """

    name: str
    code: UserCode
    target: Target | None = None
    content: bytes = field(default=b"", repr=False)
    packed_by: bytes = _THIS_PROCESS

    def __getstate__(self) -> dict[str, Any]:
        if not self.content:
            try:
                self.content = cloudpickle.dumps(self.target)
            except Exception as error:
                raise InputError(
                    f"Model {self.name!r} cannot be sent to workers ({error_summary(error)}).\n"
                    "Audit it in this process with the local executor, or give it as module:function."
                ) from None
        return {**self.__dict__, "target": None}

    def open(self) -> Target:
        """Unpickle the target on a worker, and limit it to one thread."""
        if self.target is None:
            with naming_model(self.name):
                self.target = self._unpack()
            self.target.model.adapter.use_one_thread()
            if self.packed_by != _THIS_PROCESS:  # the limit is for the whole process, so spare the user's own
                threadpool_limits(1)
        return self.target

    def _unpack(self) -> Target:
        try:
            self.code.restore()
            target: Target = pickle.loads(self.content)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker cannot load it ({error_summary(error)}).\n"
                "Install its libraries on every node, and list your own modules under `imports:`."
            ) from None
        return target


def pack(target: Target) -> PickledTarget:
    return PickledTarget(target.name, target.model.code, target)
