"""Cut what a query log lacks into work units, and answer one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from attrisk.core.locations import Location
from attrisk.data.records import BLOCK_ROWS, Records, Shard
from attrisk.feed.target import Target
from attrisk.formats.tables import LogLayout
from attrisk.models.pickling import Packed
from attrisk.queries.enumeration import Tallier, deduplicate, query_padded
from attrisk.queries.log import (
    Columns,
    Log,
    LogFile,
    WorkUnit,
    checksum_of,
    encode_log,
    gaps,
    key_columns,
    missing_parts,
)
from attrisk.queries.method_choice import Strategy
from attrisk.queries.planner import QueryPlan, audited
from attrisk.store.run_folder import write_attempt
from attrisk.store.units import Done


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


def pending_units(plan: QueryPlan, shard: Shard, done: list[WorkUnit]) -> list[WorkUnit]:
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
