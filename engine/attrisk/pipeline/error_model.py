"""Measure how a regressor errs on the training split, from its log of full knowledge.

Its attacks need that as a classifier's need the confusion matrix, and so do its tallies over a grid.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks.shared.error_model import MOST_RECORDS, ErrorModel
from attrisk.data.records import BLOCK_ROWS, Records, Shard
from attrisk.locations import Location
from attrisk.pipeline.units import Checkpointed, RunContext
from attrisk.queries.log import Log, read_shard
from attrisk.queries.planner import QueryPlan, splits_of
from attrisk.runtime.graph import Node, Step
from attrisk.runtime.pool import Shared
from attrisk.seeds import subsample
from attrisk.targets.regression import Regression

_MOST_ANSWERS = 1 << 21  # read at once


@dataclass(frozen=True)
class _ErrorState:
    folder: Location
    log: Log
    label: str
    task: Regression
    training_records: int


@dataclass(frozen=True)
class _ShardErrors:
    start: int
    records: int
    squared_error: float
    answers: Floats
    labels: Floats
    """With `answers`, of a sample of its records."""


def measure_errors(
    run: RunContext, plan: QueryPlan, digest: str, label: str, task: Regression
) -> Node[ErrorModel]:
    """Lay out the unit that measures the errors in a complete log, whose answers have this digest."""
    reading = _ErrorState(run.folder.location, plan.log, label, task, run.table.sizes["train"])

    async def read() -> Shared[tuple[Regression, list[_ShardErrors]]]:
        # These shards are not the spec's, so the sum has the same bits whatever `shard_rows` is.
        shards = splits_of(run.table)[0].cut(min(BLOCK_ROWS, _MOST_ANSWERS // max(plan.log.candidates, 1)))
        parts: list[_ShardErrors] = []
        runs = run.table.runs(((shard, shard) for shard in shards), [label])
        await run.over_shards("sample", run.for_shards(lambda: reading), shard_errors, runs, parts.append)
        return Shared.of((task, sorted(parts, key=lambda part: part.start)))

    return Checkpointed(run, "fit", f"the errors of {plan.log}", (digest, task), Step(read), _error_model)


def shard_errors(reading: _ErrorState, shard: Shard, records: Records) -> _ShardErrors:
    """Sum a shard's squared errors, and pick its part of the sample. It runs on a worker."""
    logged = read_shard(reading.folder, reading.log, shard)
    assert logged.real is not None
    answers, labels = (
        logged.real.scores.ravel(),
        reading.task.numbers(records[reading.label][logged.rows - shard.start]),
    )
    kept = subsample(logged.rows, math.ceil(MOST_RECORDS * len(shard) / reading.training_records), 0)
    return _ShardErrors(
        shard.start, len(labels), float(np.square(answers - labels).sum()), answers[kept], labels[kept]
    )


def _error_model(state: tuple[Regression, Sequence[_ShardErrors]]) -> ErrorModel:
    task, parts = state
    sigma = math.sqrt(sum(part.squared_error for part in parts) / sum(part.records for part in parts))
    answers = np.concatenate([part.answers for part in parts])[:MOST_RECORDS]
    labels = np.concatenate([part.labels for part in parts])[:MOST_RECORDS]
    return ErrorModel.of(answers, labels, task.groups.codes(labels), len(task.names), sigma)
