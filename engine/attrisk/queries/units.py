"""Work units: cutting what a log lacks into them, and answering one."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from attrisk.data.table import BLOCK_ROWS, Records, Table
from attrisk.locations import Location
from attrisk.queries.asking import ask_evenly
from attrisk.queries.log import Log
from attrisk.queries.log_files import Block, Piece, checksum_of, gaps, missing_parts
from attrisk.queries.log_writing import (
    Columns,
    answer_columns,
    encode_log,
    key_columns,
    record_columns,
    tally_columns,
)
from attrisk.queries.patterns import find_patterns
from attrisk.queries.plan import QueryPlan, audited
from attrisk.queries.recipe import Recipe
from attrisk.queries.tallier import Tallier
from attrisk.targets.target import Target


@dataclass(frozen=True)
class WorkUnit:
    """The records of one piece of a log."""

    log: Log
    piece: Piece
    records: Records = field(repr=False)

    def __str__(self) -> str:
        block, log = self.piece.block, self.log
        scenario = f" without {'+'.join(log.unknown)}" if log.unknown else ""
        part = f", part {self.piece.part + 1} of {self.piece.parts}" if self.piece.parts > 1 else ""
        rows = f"{block.split} rows {block.start} to {block.stop - 1}"
        return f"{log.model} on {log.sensitive}{scenario}, {rows}{part}"


@dataclass(frozen=True)
class Attempt:
    """A whole file that a worker wrote. It counts only once the driver publishes it."""

    log: Log
    piece: Piece
    location: Location
    checksum: int
    asked: int


def pending_pieces(plan: QueryPlan, block: Block, done: list[Piece]) -> list[Piece]:
    """What a block still lacks. Committed pieces stand, even if they were cut to another size."""
    blocks = [
        small for gap in gaps(block, done) for one in gap.cut(BLOCK_ROWS) for small in one.cut(plan.unit_rows)
    ]
    fresh = [
        Piece(one, part, plan.parts.get(one, 1)) for one in blocks for part in range(plan.parts.get(one, 1))
    ]
    return missing_parts(done) + fresh


def units_of(plan: QueryPlan, pieces: Sequence[Piece], table: Table, target: Target) -> Iterator[WorkUnit]:
    """Read the records of each piece. Those of one pattern fall in one part, and so share queries."""
    recipe = plan.recipe
    sent = [*recipe.known, *recipe.secret.columns] if plan.log.has_answers else list(recipe.known)
    by_block: dict[Block, list[Piece]] = {}
    for piece in pieces:
        by_block.setdefault(piece.block, []).append(piece)
    for block, parts in by_block.items():
        records = audited(table, block, target, recipe.secret, sent)
        if parts[0].parts == 1:
            yield WorkUnit(plan.log, parts[0], records)
            continue
        part_of = find_patterns(records.columns.values(), len(records)).of % parts[0].parts
        for piece in parts:
            yield WorkUnit(plan.log, piece, records.take(part_of == piece.part))


class Worker:
    """Holds the targets, answers work units and writes each as an attempt."""

    def __init__(
        self, targets: Mapping[str, Target], recipes: Mapping[str, Recipe], attempts: Location, width: int
    ) -> None:
        self._targets = targets
        self._recipes = recipes
        self._attempts = attempts
        self._width = width
        self._last: tuple[str, Tallier] | None = None

    def answer(self, unit: WorkUnit) -> Attempt:
        log, piece = unit.log, unit.piece
        answer = self._in_full if log.has_answers else self._in_part
        groups, asked = answer(log, unit.records)
        content = encode_log(log, piece.block.split, groups, self._width)
        location = self._attempts / f"{uuid.uuid4().hex}.parquet"
        with location.create() as file:
            file.write(content)
        return Attempt(log, piece, location, checksum_of(log.hash, piece, content), asked)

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
            return [columns | record_columns(ask_evenly(target, records), 0)], len(records)
        each, asked = self._tallier(log).each(records)
        own = self._recipes[log.hash].secret.candidate(records)
        real = each.take(np.arange(len(records)) * log.candidates + np.maximum(own, 0))
        apart = np.flatnonzero(own < 0)
        if len(apart):
            real.put(apart, ask_evenly(target, records.take(apart)))
        columns |= answer_columns(each, log.classes) | record_columns(real, log.candidates)
        return [columns], asked + len(apart)

    def _in_part(self, log: Log, records: Records) -> tuple[list[Columns], int]:
        keys, recipe = key_columns(records.rows, log.candidates), self._recipes[log.hash]
        if not len(records):
            return [keys], 0
        tallier = self._tallier(log)
        if not recipe.logs_each:
            tallied = tallier.tally(records)
            return [keys | tally_columns(tallied.tallies)], tallied.asked
        each, asked = tallier.each(records)
        singles = key_columns(records.rows, log.candidates, recipe.grid.size)
        return [
            keys | tally_columns(tallier.sum_of(each)),
            singles | answer_columns(each, log.classes),
        ], asked
