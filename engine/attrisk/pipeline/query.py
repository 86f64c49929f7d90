"""Stage 3: complete the query logs. Committed work units are kept, and the rest go to workers."""

import contextlib
import functools
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from attrisk.data.table import BLOCK_ROWS, Records, Table
from attrisk.locations import Location
from attrisk.queries.enumeration import Tallier, deduplicate, query_padded
from attrisk.queries.log import (
    Columns,
    Log,
    LogFile,
    Shard,
    WorkUnit,
    answer_columns,
    checksum_of,
    committed,
    encode_log,
    gaps,
    key_columns,
    missing_parts,
    record_columns,
    tally_columns,
    with_width,
)
from attrisk.queries.planner import QueryPlan, audited, splits_of
from attrisk.queries.strategy import Strategy
from attrisk.report.progress import Progress
from attrisk.runtime.executor import Executor, LocalExecutor
from attrisk.store.run_folder import ATTEMPTS, QUERIES
from attrisk.targets.target import PickledTarget, Target, pack


@dataclass(frozen=True)
class LoadedUnit:
    """The records of one piece of a log."""

    log: Log
    unit: WorkUnit
    records: Records = field(repr=False)

    def __str__(self) -> str:
        shard, log = self.unit.shard, self.log
        scenario = f" without {'+'.join(log.unknown)}" if log.unknown else ""
        part = f", part {self.unit.part + 1} of {self.unit.parts}" if self.unit.parts > 1 else ""
        rows = f"{shard.split} rows {shard.start} to {shard.stop - 1}"
        return f"{log.model} on {log.sensitive}{scenario}, {rows}{part}"


@dataclass(frozen=True)
class Attempt:
    """A whole file that a worker wrote. It counts only once the driver publishes it."""

    log: Log
    unit: WorkUnit
    location: Location
    checksum: int
    asked: int


def pending_units(plan: QueryPlan, shard: Shard, done: list[WorkUnit]) -> list[WorkUnit]:
    """What a block still lacks. Committed pieces stand, even if they were cut to another size."""
    shards = [
        small for gap in gaps(shard, done) for one in gap.cut(BLOCK_ROWS) for small in one.cut(plan.unit_rows)
    ]
    fresh = [
        WorkUnit(one, part, plan.parts.get(one, 1))
        for one in shards
        for part in range(plan.parts.get(one, 1))
    ]
    return missing_parts(done) + fresh


def load_units(
    plan: QueryPlan, units: Sequence[WorkUnit], table: Table, target: Target
) -> Iterator[LoadedUnit]:
    """Read the records of each piece. Those of one pattern fall in one part, and so share queries."""
    strategy = plan.strategy
    sent = [*strategy.known, *strategy.secret.columns] if plan.log.has_answers else list(strategy.known)
    by_shard: dict[Shard, list[WorkUnit]] = {}
    for unit in units:
        by_shard.setdefault(unit.shard, []).append(unit)
    for shard, parts in by_shard.items():
        records = audited(table, shard, target, strategy.secret, sent)
        if parts[0].parts == 1:
            yield LoadedUnit(plan.log, parts[0], records)
            continue
        part_of = deduplicate(records.columns.values(), len(records)).of % parts[0].parts
        for unit in parts:
            yield LoadedUnit(plan.log, unit, records.take(part_of == unit.part))


class QueryWorker:
    """Holds the targets, answers work units and writes each as an attempt."""

    def __init__(
        self,
        targets: Mapping[str, Target],
        strategies: Mapping[str, Strategy],
        attempts: Location,
        width: int,
    ) -> None:
        self._targets = targets
        self._recipes = strategies
        self._attempts = attempts
        self._width = width
        self._last: tuple[str, Tallier] | None = None

    def answer(self, unit: LoadedUnit) -> Attempt:
        log, work_unit = unit.log, unit.unit
        answer = self._in_full if log.has_answers else self._in_part
        groups, asked = answer(log, unit.records)
        content = encode_log(log, work_unit.shard.split, groups, self._width)
        location = self._attempts / f"{uuid.uuid4().hex}.parquet"
        with location.create() as file:
            file.write(content)
        return Attempt(log, work_unit, location, checksum_of(log.hash, work_unit, content), asked)

    def _tallier(self, log: Log) -> Tallier:
        """Units come one log after another, so only the last tallier is worth its memory."""
        if self._last is None or self._last[0] != log.hash:
            self._last = log.hash, self._recipes[log.hash].tallier(self._targets[log.model])
        return self._last[1]

    def _in_full(self, log: Log, records: Records) -> tuple[list[Columns], int]:
        """The answer on a real record is that on its own candidate, and is asked apart where it has none."""
        columns, target = key_columns(records.rows, log.candidates), self._targets[log.model]
        if not len(records):
            return [columns], 0
        if not log.candidates:
            return [columns | record_columns(query_padded(target, records), 0)], len(records)
        each, asked = self._tallier(log).each(records)
        own = self._recipes[log.hash].secret.candidate(records)
        real = each.take(np.arange(len(records)) * log.candidates + np.maximum(own, 0))
        unlisted = np.flatnonzero(own < 0)
        if len(unlisted):
            real.put(unlisted, query_padded(target, records.take(unlisted)))
        columns |= answer_columns(each, log.classes) | record_columns(real, log.candidates)
        return [columns], asked + len(unlisted)

    def _in_part(self, log: Log, records: Records) -> tuple[list[Columns], int]:
        keys, strategy = key_columns(records.rows, log.candidates), self._recipes[log.hash]
        if not len(records):
            return [keys], 0
        tallier = self._tallier(log)
        if not strategy.logs_each:
            tallied = tallier.tally(records)
            return [keys | tally_columns(tallied.tallies)], tallied.asked
        each, asked = tallier.each(records)
        singles = key_columns(records.rows, log.candidates, strategy.grid.size)
        return [
            keys | tally_columns(tallier.sum_of(each)),
            singles | answer_columns(each, log.classes),
        ], asked


@dataclass(frozen=True)
class QueryCounts:
    """What one plan took."""

    logical: int
    """The queries that an attacker with no shortcuts would send."""
    physical: int
    """The queries put to the model just now. Those of reused units are not among them."""
    units: int
    reused: int
    """The work units that were committed already."""


def run_queries(
    plans: Sequence[QueryPlan],
    table: Table,
    targets: Mapping[str, Target],
    folder: Location,
    executor: Executor,
    progress: Progress,
) -> Mapping[str, QueryCounts]:
    """Complete each plan's log in the run folder. The counts are keyed by query hash."""
    plans = list({plan.hash: plan for plan in plans}.values())
    width = max(len(target.classes) for target in targets.values())
    reused, pending = {}, {}
    for plan in plans:
        _move_log(folder / QUERIES / f"_{plan.hash}", plan.log.location(folder))
        done = {shard: _intact_units(plan, shard, folder, width, progress) for shard in splits_of(table)}
        reused[plan.hash] = sum(map(len, done.values()))
        pending[plan.hash] = [unit for shard in done for unit in pending_units(plan, shard, done[shard])]

    asked: Counter[str] = Counter()
    if any(pending.values()):
        attempts = folder / ATTEMPTS / QUERIES
        attempts.make_folder()
        stage = _Stage(table, targets, pending, attempts, width)
        total = sum(map(len, pending.values()))
        with (
            progress.stage("Querying", total) as advance,
            contextlib.closing(stage.run(plans, executor)) as run,
        ):
            for attempt in run:
                published = LogFile(attempt.log.location(folder), attempt.unit, attempt.checksum).location
                published.parent.make_folder()
                attempt.location.move_to(published)
                asked[attempt.log.hash] += attempt.asked
                advance(1)
        attempts.remove()
    return {
        plan.hash: QueryCounts(
            plan.logical, asked[plan.hash], reused[plan.hash] + len(pending[plan.hash]), reused[plan.hash]
        )
        for plan in plans
    }


def set_aside_other_logs(folder: Location, plans: Sequence[QueryPlan]) -> None:
    """Hide the logs of earlier settings from readers of the folder, and keep them for a later run."""
    current = {plan.hash for plan in plans}
    for name in (folder / QUERIES).names():
        if name not in current and not name.startswith(("_", ".")):
            _move_log(folder / QUERIES / name, folder / QUERIES / f"_{name}")


@dataclass(frozen=True)
class _Stage:
    table: Table
    targets: Mapping[str, Target]
    pending: Mapping[str, list[WorkUnit]]
    attempts: Location
    width: int

    def run(self, plans: Sequence[QueryPlan], executor: Executor) -> Generator[Attempt, None, None]:
        """Remote targets are asked from here, which keeps their token and their one rate limit here."""
        unfinished = [plan for plan in plans if self.pending[plan.hash]]
        in_process = executor.name == LocalExecutor.name
        here = [plan for plan in unfinished if in_process or self.targets[plan.model].is_remote]
        away = [plan for plan in unfinished if not (in_process or self.targets[plan.model].is_remote)]
        if away:
            pickled_targets = {name: pack(self.targets[name]) for name in {plan.model for plan in away}}
            yield from self._on(executor, functools.partial(_unpack, pickled_targets), away)
        if here:
            local = executor if in_process else LocalExecutor()
            yield from self._on(local, functools.partial(QueryWorker, self.targets), here)

    def _on(
        self, executor: Executor, factory: Callable[..., QueryWorker], plans: list[QueryPlan]
    ) -> Iterator[Attempt]:
        strategies = {plan.hash: plan.strategy for plan in plans}
        units = (
            unit
            for plan in plans
            for unit in load_units(plan, self.pending[plan.hash], self.table, self.targets[plan.model])
        )
        set_up = functools.partial(factory, strategies, self.attempts, self.width)
        return executor.on_actors(set_up, QueryWorker.answer, units)


def _unpack(
    pickled_targets: Mapping[str, PickledTarget],
    strategies: Mapping[str, Strategy],
    attempts: Location,
    width: int,
) -> QueryWorker:
    return QueryWorker(
        {name: pickled.open() for name, pickled in pickled_targets.items()}, strategies, attempts, width
    )


def _intact_units(
    plan: QueryPlan, shard: Shard, folder: Location, width: int, progress: Progress
) -> list[WorkUnit]:
    """The committed pieces that can stand. A damaged file is dropped, one of another width rewritten."""
    units: list[WorkUnit] = []
    for file in committed(plan.log.location(folder), shard):
        content = file.content()
        if content is None:
            progress.say(f"The query log {file.location} is damaged, so its records are queried again.")
        if content is None or (units and units[-1] == file.unit):  # a rewrite was cut short
            file.location.remove()
            continue
        rewritten = with_width(plan.log, shard.split, content, width)
        if rewritten is not None:
            checksum = checksum_of(plan.hash, file.unit, rewritten)
            LogFile(file.log, file.unit, checksum).location.write_bytes(rewritten.to_pybytes())
            file.location.remove()
        units.append(file.unit)
    return units


def _move_log(source: Location, destination: Location) -> None:
    """Move file by file, since object storage cannot rename a folder."""
    names = source.files()
    for name in names:
        (destination / name).parent.make_folder()
        (source / name).move_to(destination / name)
    if names:
        source.remove()
