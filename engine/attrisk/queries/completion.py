"""Complete the query logs. Committed work units are kept, and the rest go to workers.

A regressor's errors are then measured. Its attacks need them as a classifier's need the confusion matrix, and
so do its tallies over a grid.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Floats
from attrisk.core.locations import Location
from attrisk.core.seeds import subsample
from attrisk.data.records import BLOCK_ROWS, Records, Shard
from attrisk.data.table import ForShards
from attrisk.feed.target import Target, bytes_to_hold, needs_of, pack
from attrisk.formats.summary import Querying
from attrisk.formats.tables import LogLayout
from attrisk.models.error_model import MOST_RECORDS, ErrorModel
from attrisk.models.pickling import Packed
from attrisk.models.regression import Regression
from attrisk.queries.enumeration import Tallier, deduplicate, query_padded
from attrisk.queries.log import (
    Columns,
    Log,
    LogFile,
    WorkUnit,
    all_committed,
    checksum_of,
    encode_log,
    gaps,
    key_columns,
    missing_parts,
    read_shard,
    with_layout,
)
from attrisk.queries.method_choice import Strategy
from attrisk.queries.planner import QueryPlan, audited, splits_of
from attrisk.runtime.executor import IN_PROCESS
from attrisk.runtime.graph import InThread, Node, Step, in_threads, together
from attrisk.runtime.pool import Shared
from attrisk.store.run_folder import QUERIES, RunFolder, write_attempt
from attrisk.store.units import Checkpointed, Done, RunContext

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


@dataclass(frozen=True)
class LogUnit:
    """A work unit of one log. It names its shard, and the worker reads the records."""

    log: Log
    unit: WorkUnit
    sigma: float | None = None
    """A regressor's error, against which its answers over a grid are tallied."""

    @property
    def shard(self) -> Shard:
        return self.unit.shard

    def __str__(self) -> str:
        shard = self.shard
        part = f", part {self.unit.part + 1} of {self.unit.parts}" if self.unit.parts > 1 else ""
        rows = f"{shard.split} rows {shard.start} to {shard.stop - 1}"
        return f"{self.log}, {rows}{part}"


class Answered(NamedTuple):
    """A unit's file, and the queries that it took."""

    file: LogFile
    asked: int


def _pending_units(plan: QueryPlan, shard: Shard, done: list[WorkUnit]) -> list[WorkUnit]:
    """List the work units that a shard still lacks. Committed ones stand, even if they have another size."""
    shards = [
        small for gap in gaps(shard, done) for one in gap.cut(BLOCK_ROWS) for small in one.cut(plan.unit_rows)
    ]
    fresh = [
        WorkUnit(one, part, plan.parts.get(one, 1))
        for one in shards
        for part in range(plan.parts.get(one, 1))
    ]
    return missing_parts(done) + fresh


class QueryWorker:
    """Holds a target, answers work units and writes each as an attempt."""

    def __init__(
        self, target: Packed[Target], strategies: Mapping[str, Strategy], folder: Location, layout: LogLayout
    ) -> None:
        self._target = target.open()
        self._strategies = strategies
        self._folder = folder
        self._layout = layout
        self._last: tuple[str, Tallier] | None = None

    def answer(self, unit: LogUnit, records: Records) -> Done[Answered]:
        """Query the model about one unit of a shard's records, and write the answers as an attempt."""
        log, work_unit = unit.log, unit.unit
        target, strategy = self._target, self._strategies[log.hash]
        records = audited(records, target.task, target.label, strategy.secret)
        if work_unit.parts > 1:  # equal records fall in one part, and so share their queries
            distinct = deduplicate(records.select(strategy.known).columns.values(), len(records))
            records = records.take(distinct.of % work_unit.parts == work_unit.part)
        groups, asked = (
            self._in_full(log, records) if log.has_answers else self._in_part(log, records, unit.sigma)
        )
        content = encode_log(log, work_unit.shard.split, groups, self._layout)
        file = LogFile(log.location(self._folder), work_unit, checksum_of(log.hash, work_unit, content))
        return Done(Answered(file, asked), [write_attempt(self._folder, file.location, content)])

    def _tallier(self, log: Log) -> Tallier:
        """Build a log's tallier. Units come one log after another, so only the last one is kept."""
        if self._last is None or self._last[0] != log.hash:
            self._last = log.hash, self._strategies[log.hash].tallier(self._target)
        return self._last[1]

    def _in_full(self, log: Log, records: Records) -> tuple[list[Columns], int]:
        """Answer under full knowledge. A real record is queried only if its value is no candidate."""
        columns, target = key_columns(records.rows, log.candidates), self._target
        if not len(records):
            return [columns], 0
        if not log.candidates:
            return [columns | log.columns.of_real(query_padded(target, records))], len(records)
        each, asked = self._tallier(log).each(records)
        strategy = self._strategies[log.hash]
        # A recomputed column may be rounded otherwise than the real record's.
        own = np.full(len(records), -1) if strategy.recompute else strategy.secret.candidate(records)
        real = each.take(np.arange(len(records)) * log.candidates + np.maximum(own, 0))
        unlisted = np.flatnonzero(own < 0)
        if len(unlisted):
            real.put(unlisted, query_padded(target, records.take(unlisted)))
        repeated = {name: np.repeat(one, log.candidates) for name, one in log.columns.of_real(real).items()}
        return [columns | log.columns.of_answers(each) | repeated], asked + len(unlisted)

    def _in_part(self, log: Log, records: Records, sigma: float | None) -> tuple[list[Columns], int]:
        keys, strategy = key_columns(records.rows, log.candidates), self._strategies[log.hash]
        if not len(records):
            return [keys], 0
        tallier = self._tallier(log)
        if not strategy.logs_each:
            tallies, asked = tallier.tally(records, sigma)
            return [keys | log.columns.of_tallies(tallies)], asked
        each, asked = tallier.each(records)
        singles = key_columns(records.rows, log.candidates, strategy.grid.size)
        return [
            keys | log.columns.of_tallies(tallier.sum_of(records, each, sigma)),
            singles | log.columns.of_answers(each),
        ], asked


class Logs:
    """The query logs of one run, each with the step that completes it."""

    def __init__(self, run: RunContext, targets: Mapping[str, Target]) -> None:
        self._run, self._targets = run, targets
        classes = [len(target.task.own) for target in targets.values()]
        self._layout = LogLayout(max(classes, default=0), has_regressor=0 in classes)
        self._full: dict[tuple[str, str], Step[CompletedLog]] = {}
        self.steps: dict[str, Step[CompletedLog]] = {}
        """By query hash."""

    def __getitem__(self, plan: QueryPlan) -> Step[CompletedLog]:
        return self.steps[plan.hash]

    async def resume(self, plans: Iterable[QueryPlan]) -> None:
        """Check what each plan's log holds already. A finding's plan of full knowledge comes first."""
        run, layout = self._run, self._layout
        new = list({plan.hash: plan for plan in plans if plan.hash not in self.steps}.values())
        workers = {name: self._worker(name, new) for name in {plan.model for plan in new}}
        found = await together(Step(_intact_files, run, plan, layout) for plan in new)
        for plan, files in zip(new, found, strict=True):
            pending = [
                unit
                for split in splits_of(run.table)
                for unit in _pending_units(
                    plan, split, [one.unit for one in files if one.unit.shard.split == split.split]
                )
            ]
            run.querying.total += len(pending)
            self.steps[plan.hash] = Step(self._complete, plan, workers[plan.model], files, pending)
            self._full.setdefault((plan.model, plan.sensitive), self.steps[plan.hash])

    async def finish(self) -> list[CompletedLog]:
        """Complete all, hide those of earlier settings from readers, and keep them for a later run."""
        folder = self._run.folder
        for name in (folder / QUERIES).names():
            if name not in self.steps and not name.startswith(("_", ".")):
                await _move_log(folder, folder / QUERIES / name, folder / QUERIES / f"_{name}")
        return await together(self.steps.values())

    def _worker(self, model: str, plans: Sequence[QueryPlan]) -> ForShards[QueryWorker]:
        strategies = {plan.hash: plan.strategy for plan in plans if plan.model == model}
        target = self._targets[model]
        given = pack(target), strategies, self._run.folder.location, self._layout
        encoders, needs = self._run.table.encoders, needs_of(target, bytes_to_hold(target))
        return Shared(lambda: (encoders, QueryWorker(*given)), holds_model=True, needs=needs)

    async def _complete(
        self,
        plan: QueryPlan,
        worker: ForShards[QueryWorker],
        reused: Sequence[LogFile],
        pending: Sequence[WorkUnit],
    ) -> CompletedLog:
        """Run the pending units. An endpoint is queried from the driver, which keeps its token and limits."""
        run, target, answered = self._run, self._targets[plan.model], list[Answered]()
        # A regressor's answers over a grid are tallied against its error, so they wait for full knowledge.
        is_tallied = plan.points > 1 and target.task.is_regressor
        errors = (await self._full[plan.model, plan.sensitive]).errors if is_tallied else None

        def accept(done: Done[Answered]) -> None:
            answered.append(done.value)
            run.querying.advance()

        await run.table.over_shards(
            IN_PROCESS if target.is_remote else run.executor,
            "query",
            worker,
            QueryWorker.answer,
            (LogUnit(plan.log, unit, errors.sigma if errors else None) for unit in pending),
            [*plan.strategy.known, *plan.strategy.secret.columns, target.label],
            accept,
            run.commit,
            seconds_per_record=plan.seconds / sum(run.table.sizes.values()),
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
        shared = run.table.share(reading)
        await run.table.over_shards(
            run.executor, "sample", shared, shard_errors, shards, [label], parts.append
        )
        return Shared.of((task, sorted(parts, key=lambda part: part.start)))

    return Checkpointed(run, "fit", f"the errors of {plan.log}", (digest, task), Step(read), _error_model)


def shard_errors(reading: _ErrorState, shard: Shard, records: Records) -> _ShardErrors:
    """Sum a shard's squared errors, and pick its part of the sample. It runs on a worker."""
    logged = read_shard(reading.folder, reading.log, shard)
    assert logged.real is not None
    answers = logged.real.scores.ravel()
    labels = reading.task.numbers(records[reading.label][logged.rows - shard.start])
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
