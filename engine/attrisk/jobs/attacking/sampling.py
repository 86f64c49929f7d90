"""One pass over the training split's logs: the learners' sample, and the model's confusion matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.jobs.attacking.shards import Logs, People, Source
from attrisk.queries.log import Logged
from attrisk.queries.log_files import Block
from attrisk.runtime.executor import Executor
from attrisk.scoring.counts import confusion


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
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return sample.answered(Logged.concat([part.logged for part in parts])), shares


def _draws(sample: People, source: Source) -> Iterator[_Draw]:
    bare = Source(source.table, source.subject, (), {})
    for shard in bare.shards("train"):
        first, last = np.searchsorted(sample.rows, [shard.block.start, shard.block.stop])
        yield _Draw(shard.block, shard.people.victims.labels, sample.rows[first:last])


def _draw(shared: tuple[Logs, int], unit: _Draw) -> _Drawn:
    logs, classes = shared
    logged = logs.read(unit.block)
    assert logged.answers is not None
    counts = confusion(unit.labels, logged.answers.labels, classes)
    return _Drawn(unit.block.start, logged.take(np.searchsorted(logged.rows, unit.sampled)), counts)
