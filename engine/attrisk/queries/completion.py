"""Complete the query logs. Committed work units are kept, and the rest go to workers.

Its attacks need that as a classifier's need the confusion matrix, and so do its tallies over a grid.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Floats
from attrisk.core.locations import Location
from attrisk.core.seeds import subsample
from attrisk.data.records import BLOCK_ROWS, Records, Shard
from attrisk.feed.target import Target, pack
from attrisk.formats.summary import Querying
from attrisk.formats.tables import LogLayout
from attrisk.models.classes import Classes
from attrisk.models.error_model import MOST_RECORDS, ErrorModel
from attrisk.models.regression import Regression
from attrisk.queries.log import Log, LogFile, WorkUnit, all_committed, checksum_of, read_shard, with_layout
from attrisk.queries.planner import QueryPlan, splits_of
from attrisk.queries.work_units import Answered, QueryWorker, pending_units, runs_for
from attrisk.runtime.graph import InThread, Node, Step, in_threads, ready, together
from attrisk.runtime.pool import Shared
from attrisk.store.run_folder import QUERIES, RunFolder
from attrisk.store.units import Checkpointed, ForShards, RunContext

_MOST_ANSWERS = 1 << 21  # read at once


@dataclass(frozen=True)
class CompletedLog:
    """A query log that is whole, and what completing it took."""

    plan: QueryPlan
    digest: str
    """Names the answers themselves. An endpoint that is asked again may give others."""
    physical: int
    """The queries put to the model just now. Those of reused units are not among them."""
    units: int
    reused: int
    """The work units that were committed already."""
    errors: ErrorModel | None = None
    """Under full knowledge, how a regressor errs on the training split."""

    @property
    def querying(self) -> Querying:
        """The same, as the summary holds it."""
        plan = self.plan
        return Querying(method=plan.method, exact=plan.exact, logical=plan.logical, physical=self.physical)


Logs: TypeAlias = Mapping[str, Step[CompletedLog]]
"""By query hash."""


async def resume_logs(
    run: RunContext,
    plans: Iterable[QueryPlan],
    targets: Mapping[str, Target],
    full: CompletedLog | None = None,
) -> Logs:
    """Check what each plan's log holds already, and give the steps that complete them.

    Each finding's plan of full knowledge comes before its others, unless its log is `full`.
    """
    distinct = list({plan.hash: plan for plan in plans}.values())
    widths = [target.task.width for target in targets.values() if isinstance(target.task, Classes)]
    layout = LogLayout(max(widths, default=0), has_regressor=len(widths) < len(targets))
    workers = {}
    for name, target in targets.items():
        strategies = {plan.hash: plan.strategy for plan in distinct if plan.model == name}
        set_up = functools.partial(QueryWorker, pack(target), strategies, run.folder.location, layout)
        workers[name] = run.for_shards(set_up, holds_model=True)
    found = await together(Step(_intact_files, run, plan, layout) for plan in distinct)
    logs: dict[str, Step[CompletedLog]] = {}
    fully_known = {(full.plan.model, full.plan.sensitive): ready(full)} if full else {}
    for plan, files in zip(distinct, found, strict=True):
        pending = [
            unit
            for split in splits_of(run.table)
            for unit in pending_units(
                plan, split, [one.unit for one in files if one.unit.shard.split == split.split]
            )
        ]
        run.querying.total += len(pending)
        target, finding = targets[plan.model], (plan.model, plan.sensitive)
        # A regressor's answers over a grid are tallied against its error, so they wait for full knowledge.
        before = fully_known[finding] if plan.points > 1 and isinstance(target.task, Regression) else None
        logs[plan.hash] = Step(_complete, run, plan, target, workers[plan.model], files, pending, before)
        fully_known.setdefault(finding, logs[plan.hash])
    return logs


async def set_aside_other_logs(folder: RunFolder, plans: Iterable[QueryPlan]) -> None:
    """Hide the logs of earlier settings from readers of the folder, and keep them for a later run."""
    current = {plan.hash for plan in plans}
    for name in (folder / QUERIES).names():
        if name not in current and not name.startswith(("_", ".")):
            await _move_log(folder, folder / QUERIES / name, folder / QUERIES / f"_{name}")


async def _complete(
    run: RunContext,
    plan: QueryPlan,
    target: Target,
    worker: ForShards[QueryWorker],
    reused: Sequence[LogFile],
    pending: Sequence[WorkUnit],
    full: Node[CompletedLog] | None,
) -> CompletedLog:
    """Run the pending units. An endpoint is queried from the driver, which keeps its token and limits."""
    answered: list[Answered] = []
    errors = (await full).errors if full else None

    def accept(done: Answered) -> None:
        answered.append(done)
        run.querying.advance()

    await run.over_shards(
        "query",
        worker,
        QueryWorker.answer,
        runs_for(plan, pending, run.table, target.label, errors.sigma if errors else None),
        accept,
        lambda done: run.folder.commit(done.attempt.source, done.attempt.destination),
        in_driver=target.is_remote,
    )
    checksums = sorted(file.checksum for file in (*reused, *(done.file for done in answered)))
    asked = sum(done.asked for done in answered)
    log = CompletedLog(plan, seeds.digest(plan.hash, checksums), asked, len(checksums), len(reused))
    if isinstance(target.task, Regression) and not plan.unknown:
        return replace(log, errors=await measure_errors(run, plan, log.digest, target.label, target.task))
    return log


async def _intact_files(run: RunContext, plan: QueryPlan, layout: LogLayout) -> list[LogFile]:
    """List the committed files that can stand, one for each unit."""
    folder, log = run.folder, plan.log.location(run.folder.location)
    await _move_log(folder, folder / QUERIES / f"_{plan.hash}", log)
    by_unit: dict[WorkUnit, list[LogFile]] = {}
    for file in await InThread(functools.partial(all_committed, log)):
        by_unit.setdefault(file.unit, []).append(file)
    kept = await in_threads(functools.partial(_intact_file, run, plan, layout), by_unit.values())
    return [file for file in kept if file]


def _intact_file(
    run: RunContext, plan: QueryPlan, layout: LogLayout, files: Sequence[LogFile]
) -> LogFile | None:
    """Keep one whole file of a unit, with all of the run's columns. It has two if a rewrite was cut short."""
    kept = None
    for file in files:
        if (content := file.content()) is None:
            run.progress.say(f"The query log {file.location} is damaged, so its records are queried again.")
            continue
        kept = file
        if (rewritten := with_layout(plan.log, file.unit.shard.split, content, layout)) is not None:
            kept = replace(file, checksum=checksum_of(plan.hash, file.unit, rewritten))
            run.folder.write(kept.location, rewritten.to_pybytes())
        break
    for file in files:
        if file != kept:
            run.folder.remove(file.location)
    return kept


async def _move_log(folder: RunFolder, source: Location, destination: Location) -> None:
    """Move file by file, since object storage cannot rename a folder."""
    if names := await InThread(source.files):
        await in_threads(lambda name: folder.commit(source / name, destination / name), names)
        folder.remove(source)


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
