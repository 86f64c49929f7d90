"""The one comparison of a model's feed with rivals: other ways to give it the same training records.

Detectors propose rivals, and read off how the answers moved and which fit the labels better.
"""

import contextlib
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core.arrays import Floats
from attrisk.core.errors import AttriskError
from attrisk.data.records import Records
from attrisk.feed.converter import InputConverter
from attrisk.feed.target import Target
from attrisk.models.answers import Answers

MATERIAL = 0.01
"""The share of records, or the mean change in the answers, from which a choice may not be left to chance."""
CLEAR_LEAD = 3.0
"""The lead, in standard errors, from which one feed counts as better than another."""

_UNMOVED = 1e-7
_LOCAL_RECORDS, _REMOTE_RECORDS = 1_000, 64


@dataclass(frozen=True)
class Rival:
    """Another way to feed a model. One that changes nothing is the present feed."""

    words: str = ""
    """What names it in a refusal."""
    converters: tuple[InputConverter, ...] = ()
    """Each takes the place of its column's own."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Other values for some of the records' columns: an array, or one value for all."""
    reframe: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    """Changes the frame that the model gets, as by exchanging two columns."""

    def changed(self, records: Records) -> Records:
        return records.replace({name: np.full(len(records), one) for name, one in self.columns.items()})


def with_text(own: InputConverter, text: str = "no such value 4f9c") -> Rival:
    """Give every record one text in a column: by default, one that the model cannot have seen."""
    constant = InputConverter(own.column, own.feature, np.dtype(object), np.array([text], object))
    return Rival(converters=(constant,), columns={own.column.name: np.int32(0)})


@dataclass(frozen=True)
class Probe:
    """A target, and the labelled training records that it may be asked about."""

    target: Target
    pool: Records
    _answered: dict[bytes, Answers | None] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        """How many records to ask about at once."""
        return _REMOTE_RECORDS if self.target.is_remote else _LOCAL_RECORDS

    def fed_by(self, converters: Sequence[InputConverter]) -> "Probe":
        """Make these converters part of the present feed."""
        by_name = {one.column.name: one for one in (*self.target.converters, *converters)}
        return Probe(replace(self.target, converters=tuple(by_name.values())), self.pool)

    def compare(
        self, rivals: Sequence[Rival], records: Records, *, ours: Answers | None = None, retries: bool = True
    ) -> list["Comparison"]:
        """Set rivals against the present feed, whose answers are `ours` if the caller has them already."""
        if ours is None and not any(one.converters or one.reframe for one in rivals):
            ours, *theirs = self.ask_each([Rival(), *rivals], records, retries=retries)
        else:
            theirs = self.ask_each(rivals, records, retries=retries)
            if ours is None and theirs[0] is not None:
                ours = self._ask_once(records)
        return [
            Comparison(self, records, rival, ours, one) for rival, one in zip(rivals, theirs, strict=True)
        ]

    def ask_each(
        self, rivals: Sequence[Rival], records: Records, *, retries: bool = True
    ) -> list[Answers | None]:
        """Query the model in each of these ways; None for all if it rejects any. An outage ends the run.

        That is one call, since a pipeline's fixed cost is that of thousands of records. So the rivals must
        have the same converters, and all or none of them reframe.
        """
        (converters,) = {id(one.converters): one.converters for one in rivals}.values()
        target, adapter = self.fed_by(converters).target, self.target.model.adapter
        parts = np.arange(len(rivals) * len(records)).reshape(len(rivals), -1)
        try:
            frame = target.frame(Records.concat([one.changed(records) for one in rivals]))
            if reframes := [one.reframe for one in rivals if one.reframe]:
                frames = (reframe(frame.iloc[part]) for reframe, part in zip(reframes, parts, strict=True))
                frame = pd.concat(frames, ignore_index=True)
            with contextlib.nullcontext() if retries else adapter.without_retries():
                answers = target.answers_on(frame)
        except AttriskError:
            adapter.raise_if_unavailable()
            return [None] * len(rivals)
        return [answers.take(part) for part in parts]

    def ask(self, records: Records, rival: Rival | None = None, *, retries: bool = True) -> Answers | None:
        """Query the model in one way, by default the present one."""
        return self.ask_each([rival or Rival()], records, retries=retries)[0]

    def _ask_once(self, records: Records) -> Answers | None:
        key = hashlib.sha256(b"".join(records[name].tobytes() for name in self.target.inputs)).digest()
        if key not in self._answered:
            self._answered[key] = self.ask(records)
        return self._answered[key]

    def moved(self, first: Answers, second: Answers) -> Floats:
        """Measure how far each record's answer has moved."""
        task = self.target.task
        change = np.abs(task.scores(first) - task.scores(second)).max(axis=1)
        return np.where(change > _UNMOVED, change, 0)


@dataclass(frozen=True)
class Comparison:
    """The answers about some records under the present feed and under a rival; None where it rejects them."""

    probe: Probe
    records: Records
    rival: Rival
    ours: Answers | None
    theirs: Answers | None

    @property
    def is_rejected(self) -> bool:
        return self.ours is None or self.theirs is None

    @property
    def is_ignored(self) -> bool:
        """The model takes both feeds, and answers alike."""
        return not (self.is_rejected or self.moved.any())

    @cached_property
    def moved(self) -> Floats:
        """How far each record's answer moved. None did, if either feed was rejected."""
        if self.ours is None or self.theirs is None:
            return np.zeros(len(self.records))
        return self.probe.moved(self.ours, self.theirs)

    @cached_property
    def lead(self) -> float:
        """By how many standard errors the rival fits better. A rejection or saved answers leave no doubt."""
        if self.ours is None or self.theirs is None:
            return -np.inf if self.theirs is None else np.inf
        target, records, task = self.probe.target, self.records, self.probe.target.task
        if saved := target.saved:
            ours, theirs = (np.abs(saved.gaps(records, one, task)).sum() for one in (self.ours, self.theirs))
            if ours != theirs:
                return np.inf if theirs < ours else -np.inf
            if saved.has_answer(records).all() and not ours:
                return -np.inf
        return _lead(
            task.scores(self.theirs), task.scores(self.ours), task.true_scores(records[target.label])
        )


def _lead(scores: Floats, rival: Floats, true_scores: Floats) -> float:
    """Measure by how many standard errors some records' scores fit their labels better than a rival's.

    That goes by the squared error, which for a classifier is the Brier score. A regressor may lie to one side
    by design, and a wrong feed may then bring it nearer. So the order of its answers overrules that.
    """
    tables = scores, rival, true_scores
    lead = _lead_by_squares(*tables)
    if true_scores.shape[1] > 1:
        return lead
    by_order = _lead_by_squares(*(ranks(one[:, 0])[:, None] for one in tables))
    return by_order if lead * by_order < 0 else lead


def ranks(numbers: Floats) -> Floats:
    return np.asarray(pd.Series(numbers).rank())


def _lead_by_squares(scores: Floats, rival: Floats, truth: Floats) -> float:
    gains = np.square(rival - truth).sum(axis=1) - np.square(scores - truth).sum(axis=1)
    return float(gains.sum() / max(np.linalg.norm(gains), 1e-12))
