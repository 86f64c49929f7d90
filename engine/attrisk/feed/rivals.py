"""Experiments on a model's feed: its answers about training records when one input is given otherwise."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.core.arrays import Array, Floats
from attrisk.core.errors import AttriskError
from attrisk.data.column import Column
from attrisk.data.records import Records
from attrisk.data.sampling import shuffled_sample
from attrisk.feed.converter import InputConverter
from attrisk.feed.sample_fit import lead_of
from attrisk.feed.target import Target
from attrisk.models.answers import Answers

MATERIAL = 0.01
"""The share of records, or the mean change in the answers, from which a choice may not be left to chance."""

_LOCAL_RECORDS, _REMOTE_RECORDS = 1_000, 64
_MOST_SCREENED = 100
_SCREENED_CELLS = 1 << 21
_NONSENSE = "no such value 4f9c"


@dataclass(frozen=True)
class Experiments:
    """A target, and the labelled training records that it may be asked about."""

    target: Target
    pool: Records

    @property
    def size(self) -> int:
        """How many records to ask about at once."""
        return _REMOTE_RECORDS if self.target.is_remote else _LOCAL_RECORDS

    def with_converters(self, converters: Mapping[int, InputConverter]) -> "Experiments":
        """Exchange the converters at some places among the inputs."""
        all_of_them = tuple(converters.get(place, own) for place, own in enumerate(self.target.converters))
        return replace(self, target=replace(self.target, converters=all_of_them))

    def ask(self, records: Records, *, retries: bool = True) -> Answers | None:
        """Query the model; None if it rejects the records. An endpoint that is down ends the run."""
        adapter = self.target.model.adapter
        try:
            with contextlib.nullcontext() if retries else adapter.without_retries():
                return self.target.query(records)
        except AttriskError:
            adapter.raise_if_unavailable()
            return None

    def ask_with_text(self, place: int, records: Records, text: str = _NONSENSE) -> Answers | None:
        """Query the model with one text in a column: by default, one that it cannot have seen."""
        own = self.target.converters[place]
        constant = InputConverter(own.column, own.feature, np.dtype(object), np.array([text], object))
        zeroed = records.replace({own.column.name: np.zeros(len(records), np.int32)})
        return self.with_converters({place: constant}).ask(zeroed, retries=False)

    def change(self, first: Answers, second: Answers) -> Floats:
        """Measure how far each record's answer has moved."""
        task = self.target.task
        change = np.abs(task.scores(first) - task.scores(second)).max(axis=1)
        return np.where(change > 1e-7, change, 0)

    def lead(self, records: Records, answers: Answers, rival: Answers) -> float:
        """Measure by how many standard errors some answers beat a rival's. Saved answers leave no doubt."""
        if self.target.saved:
            own, other = (
                np.abs(self.target.saved.gaps(records, one, self.target.task)).sum()
                for one in (answers, rival)
            )
            if own != other:
                return np.inf if own < other else -np.inf
            if self.target.saved.has_answer(records).all() and not own:
                return -np.inf
        task = self.target.task
        truth = task.true_scores(records[self.target.label])
        return lead_of(task.scores(answers), task.scores(rival), truth)

    def ignored(self, places: Sequence[int], size: int = 0) -> set[int]:
        """Find the columns whose values change no answer. A column in the wrong type is one of those."""
        if self.target.model.spec.max_queries is not None:
            return set()
        base = shuffled_sample(self.pool, size or self.size // (4 if self.target.is_remote else 16))
        step = max(1, _SCREENED_CELLS // (len(base) * len(self.target.inputs)))
        ignored, places = set(), places[:_MOST_SCREENED]
        for start in range(0, len(places), step):
            some = places[start : start + step]
            names = [self.target.inputs[place] for place in some]
            changed = [
                base.replace({name: _other_values(self.target.converters[place].column, base[name])})
                for place, name in zip(some, names, strict=True)
            ]
            if (answers := self.ask(Records.concat([base, *changed]))) is not None:
                first, *others = np.split(self.target.task.scores(answers), len(some) + 1)
                ignored |= {
                    place for place, one in zip(some, others, strict=True) if np.allclose(first, one, 0, 1e-7)
                }
        return ignored

    def tells_apart(self, place: int, texts: Sequence[str]) -> bool:
        """Tell whether the model knows two texts in one column, and as different values."""
        if not texts or self.target.converters[place].column.originals.is_typed:
            return False
        records = shuffled_sample(self.pool, self.size)
        answers = [one for text in texts[:2] if (one := self.ask_with_text(place, records, text)) is not None]
        if len(answers) < 2 or not self.change(*answers).any():
            return False
        unknown = self.ask_with_text(place, records)
        return unknown is None or all(self.change(one, unknown).any() for one in answers)


def _other_values(column: Column, values: Array) -> Array:
    """Give each record another of these values. Blanks stay, since a model may know those alone."""
    changed, is_present = values.copy(), column.present(values)
    distinct, places = np.unique(values[is_present], return_inverse=True)
    changed[is_present] = np.roll(distinct, len(distinct) // 2)[places]
    return changed
