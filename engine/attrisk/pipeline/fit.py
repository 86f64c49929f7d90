"""Stage 4: fit the attacks on a sample of the training split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.attacks import ATTACKS
from attrisk.attacks.shared.fitting import FittedAttack, fit_attack
from attrisk.attacks.shared.interface import AuxiliaryKnowledge
from attrisk.pipeline.records import AuditedRecords, LogReader, RecordReader
from attrisk.queries.log import LoggedAnswers, Shard
from attrisk.report.progress import Advance
from attrisk.runtime.executor import Executor
from attrisk.scoring.counts import confusion


@dataclass(frozen=True)
class TrainingSet:
    """All that any attack may learn from. `fit_attack` keeps from each what it is not granted."""

    sample: AuditedRecords
    auxiliary: AuxiliaryKnowledge
    cross_fit: bool = False

    def fit(self, name: str) -> FittedAttack:
        audited = self.sample
        return fit_attack(
            ATTACKS[name],
            audited.known,
            audited.rows,
            self.auxiliary,
            audited.truth,
            cross_fit=self.cross_fit,
            most=len(audited.rows),
        )


def fit_attacks(
    names: Sequence[str], training_set: TrainingSet, executor: Executor, advance: Advance
) -> dict[str, FittedAttack]:
    fitted = {name: training_set.fit(name) for name in names if not ATTACKS[name].learns}
    for learnt in executor.as_tasks(
        training_set, TrainingSet.fit, [name for name in names if name not in fitted]
    ):
        fitted[learnt.attack.name] = learnt
        advance(1)
    return fitted


@dataclass(frozen=True)
class _Draw:
    shard: Shard
    labels: Ints
    """Of all the block's people."""
    sampled: Ints
    """The rows to bring back."""

    def __str__(self) -> str:
        return f"the sample of rows {self.shard.start:,} to {self.shard.stop - 1:,}"


@dataclass(frozen=True)
class _Drawn:
    start: int
    logged: LoggedAnswers
    confusion: Ints


def answer_sample(
    sample: AuditedRecords, source: RecordReader, logs: LogReader, executor: Executor
) -> tuple[AuditedRecords, Floats]:
    """The sample with its logged answers, and P(the model says y' | y) over the whole training split."""
    classes = sample.known.n_classes
    parts = sorted(
        executor.as_tasks((logs, classes), _draw, _draws(sample, source)), key=lambda part: part.start
    )
    counts = np.sum([part.confusion for part in parts], axis=0)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return sample.answered(LoggedAnswers.concat([part.logged for part in parts])), shares


def _draws(sample: AuditedRecords, source: RecordReader) -> Iterator[_Draw]:
    bare = RecordReader(source.table, source.planned, (), {})
    for shard in bare.shards("train"):
        first, last = np.searchsorted(sample.rows, [shard.shard.start, shard.shard.stop])
        yield _Draw(shard.shard, shard.audited.known.labels, sample.rows[first:last])


def _draw(shared: tuple[LogReader, int], unit: _Draw) -> _Drawn:
    logs, classes = shared
    logged = logs.read(unit.shard)
    assert logged.answers is not None
    counts = confusion(unit.labels, logged.answers.labels, classes)
    return _Drawn(unit.shard.start, logged.take(np.searchsorted(logged.rows, unit.sampled)), counts)
