"""One pass over the training split's logs: the learners' sample, and the model's confusion matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.jobs.attacking.shards import Logs, People, Source
from attrisk.queries.log import Block, Logged
from attrisk.queries.tallies import Tallies
from attrisk.runtime.executor import Executor
from attrisk.targets.target import Answers


@dataclass(frozen=True)
class _Draw:
    block: Block
    labels: Ints
    """Of all the block's people."""
    sampled: Ints
    """The rows to bring back."""

    def __str__(self) -> str:
        return f"the sample of rows {self.block.start:,} to {self.block.stop - 1:,}"


@dataclass(frozen=True)
class _Drawn:
    start: int
    logged: Logged
    confusion: Ints


def answer_sample(sample: People, source: Source, logs: Logs, executor: Executor) -> tuple[People, Floats]:
    """The sample with its logged answers, and P(the model says y' | y) over the whole training split."""
    classes = sample.victims.classes
    parts = sorted(
        executor.as_tasks((logs, classes), _draw, _draws(sample, source)), key=lambda part: part.start
    )
    counts = np.sum([part.confusion for part in parts], axis=0)
    confusion = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return sample.answered(_concat([part.logged for part in parts])), confusion


def _draws(sample: People, source: Source) -> Iterator[_Draw]:
    bare = Source(source.table, source.subject, (), {})
    for shard in bare.shards("train"):
        first, last = np.searchsorted(sample.rows, [shard.block.start, shard.block.stop])
        yield _Draw(shard.block, shard.people.victims.labels, sample.rows[first:last])


def _draw(shared: tuple[Logs, int], unit: _Draw) -> _Drawn:
    logs, classes = shared
    logged = logs.read(unit.block)
    assert logged.answers is not None
    pairs = unit.labels.astype(np.int64) * classes + logged.answers.labels
    confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    which = np.searchsorted(logged.rows, unit.sampled)
    scores = logged.answers.probabilities
    answers = Answers(logged.answers.labels[which], None if scores is None else scores[which])
    tallies = None if logged.tallies is None else logged.tallies.take(which)
    return _Drawn(unit.block.start, Logged(logged.rows[which], tallies, answers), confusion)


def _concat(parts: list[Logged]) -> Logged:
    tallies = [part.tallies for part in parts if part.tallies is not None]
    answers = [part.answers for part in parts if part.answers is not None]
    scores = [part.probabilities for part in answers if part.probabilities is not None]
    return Logged(
        np.concatenate([part.rows for part in parts]),
        Tallies.concat(tallies) if tallies else None,
        Answers(
            np.concatenate([part.labels for part in answers]), np.concatenate(scores) if scores else None
        ),
    )
