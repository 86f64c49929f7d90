"""A staged table: typed once, and then read a shard at a time by whoever works on that shard."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd

from attrisk.core.arrays import Array, Bools, Ints
from attrisk.data.column import Column
from attrisk.data.column_types import Encoder
from attrisk.data.pieces import Piece, SourcePiece, in_files
from attrisk.data.readers.part import Excerpt
from attrisk.data.records import BLOCK_ROWS, Records, Shard, Split
from attrisk.data.shard_runs import Item, Result, ShardRun, deliver, runs_of
from attrisk.runtime.executor import IN_PROCESS, Executor
from attrisk.runtime.graph import Scheduler, Step
from attrisk.runtime.pool import Shared, State

ForShards: TypeAlias = Shared[tuple[Mapping[str, Encoder], State]]

_MOST_HELD_ROWS = 2 * BLOCK_ROWS  # of an excerpt


@dataclass(frozen=True)
class Table:
    """The training split and, if given, the holdout. It stays in the driver, and workers are sent runs."""

    columns: Mapping[str, Column]
    encoders: Mapping[str, Encoder]
    pieces: Mapping[Split, Sequence[Piece]]
    executor: Executor = IN_PROCESS
    """Where its own passes run: on the workers, if they scanned it."""
    notes: tuple[str, ...] = ()
    """What reading decided that the user should know, such as a skipped title row."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Columns that nobody asked for and that could not be staged, each with the reason."""
    training_frame: pd.DataFrame | None = field(default=None, repr=False)
    """The user's own training records, if they came as one DataFrame."""
    labelled: frozenset[str] = frozenset()
    """The columns that were read as their value labels, although a model may know them by their codes."""
    remembered: dict[object, Any] = field(default_factory=dict, repr=False)
    """The small results of passes over it, which several stages ask for."""

    @functools.cached_property
    def _starts(self) -> dict[Split, list[int]]:
        return {split: [0, *accumulate(piece.rows for piece in own)] for split, own in self.pieces.items()}

    @functools.cached_property
    def sizes(self) -> Mapping[Split, int]:
        return {split: starts[-1] for split, starts in self._starts.items()}

    def blocks(self, splits: Iterable[Split] | None = None, size: int = BLOCK_ROWS) -> list[Shard]:
        """Cut some splits, or both, into shards."""
        return [
            shard for split in splits or self.sizes for shard in Shard(split, 0, self.sizes[split]).cut(size)
        ]

    def share(self, state: State) -> ForShards[State]:
        """Pair the state of some work on shards with what a worker needs to read those."""
        return Shared.of((self.encoders, state))

    async def over_shards(
        self,
        executor: Executor,
        kind: str,
        shared: ForShards[State],
        work: Callable[[State, Item, Records], Result],
        items: Iterable[Item],
        names: Iterable[str],
        accept: Callable[[Result], object],
        commit: Callable[[Result], object] | None = None,
        *,
        combine: Callable[[Sequence[Result]], Result] | None = None,
        seconds_per_record: float = 0,
    ) -> None:
        """Do some work on each of some shards' records. This is the one way to go over a table.

        Args:
            executor: Where the work runs.
            kind: The kind of work, such as `guess`.
            shared: The state that all items have in common.
            work: Computes one item's result from that state and its shard's records.
            items: Shards, or things that have a `shard`, in the order of the rows. They are drawn lazily.
            names: The columns to read.
            accept: Takes each result, in the driver and in any order.
            commit: Stores each result first.
            combine: Lets a worker join the results of neighbouring items, which spares the driver that.
            seconds_per_record: About how long the work takes, which decides how many items travel together.
        """
        placed = ((cast(Shard, getattr(item, "shard", item)), item) for item in items)
        runs = runs_of(placed, list(dict.fromkeys(names)), self.pieces, self._starts, seconds_per_record)
        in_driver = executor.pool is None
        await deliver(kind, shared, work, runs, self.encoders, accept, commit, combine, in_driver=in_driver)

    def each(
        self,
        work: Callable[[Records], Result],
        shards: Iterable[Shard],
        names: Iterable[str],
        accept: Callable[[Shard, Result], object],
        executor: Executor | None = None,
    ) -> None:
        """Go over some shards now, outside any graph, and by default where the table was scanned."""
        on = executor or self.executor
        done = self.over_shards(
            on, "read", self.share(work), _apply, shards, names, lambda pair: accept(*pair)
        )
        Scheduler(on.pool).run(Step(lambda: done))

    def map(
        self, work: Callable[[Records], Result], shards: Sequence[Shard], names: Iterable[str]
    ) -> list[Result]:
        """Apply a quick function to each shard's records. The results are in the order of the shards."""
        done: dict[Shard, Result] = {}
        self.each(work, shards, names, done.__setitem__)
        return [done[shard] for shard in shards]

    def whole(self, split: Split, names: Sequence[str]) -> ShardRun[Shard]:
        """Make one run of all a split's blocks."""
        pieces = list(zip(self._starts[split], self.pieces[split], strict=False))
        return ShardRun([(shard, shard) for shard in self.blocks([split])], names, pieces)

    def read(self, split: Split, start: int, stop: int, names: Iterable[str] | None = None) -> Records:
        """Read some consecutive records."""
        chosen = list(self.columns if names is None else names)
        shard = Shard(split, start, min(stop, self.sizes[split]))
        if len(shard) and chosen:
            return self.read_shards([shard], chosen)
        empty = {
            name: np.empty(0, np.int32 if self.columns[name].is_coded else np.float64) for name in chosen
        }
        return Records(np.arange(shard.start, shard.stop), empty)

    def read_shards(self, shards: Sequence[Shard], names: Iterable[str]) -> Records:
        """Read some shards' records, end to end."""
        parts = self.map(_as_they_are, shards, names)
        return parts[0] if len(parts) == 1 else Records.concat(parts)

    def distinct(self, name: str, split: Split | None = None) -> tuple[Array, Ints]:
        """List a column's values, sorted and with the missing one if it occurs, and how often each occurs."""
        if (key := ("distinct", name, split)) not in self.remembered:
            encoder = self.encoders[name]
            if split == "train" and encoder.training_counts is not None:
                counts = pd.Series(encoder.training_counts).groupby(encoder.codes).sum().loc[lambda n: n > 0]
            else:
                counts, shards = pd.Series(dtype=float), self.blocks(split and [split], 16 * BLOCK_ROWS)

                def add(shard: Shard, part: pd.Series) -> None:
                    nonlocal counts
                    counts = counts.add(part, fill_value=0) if len(counts) else part

                self.each(functools.partial(_value_counts, name), shards, [name], add)
                counts = counts.sort_index()
            encoded = counts.index.to_numpy(np.int32 if self.columns[name].is_coded else np.float64)
            self.remembered[key] = encoded, counts.to_numpy(np.int64)
        found: tuple[Array, Ints] = self.remembered[key]
        return found

    def present(self, name: str, split: Split | None = None) -> Array:
        """List a column's values, sorted and without the missing one."""
        encoded = self.distinct(name, split)[0]
        return encoded[self.columns[name].present(encoded)]

    def excerpts(self, kept: Bools, names: Sequence[str]) -> list[Excerpt]:
        """Make a source of some training records. A table staged from it knows nothing of the holdout.

        Many records stay with the workers that read them.
        """
        is_from_file, pieces = self.encoders[names[0]].rules.is_from_file, self.pieces["train"]
        whole = Excerpt("the training split", tuple(names), pieces, kept, is_from_file)
        if self.executor.pool and kept.sum() > _MOST_HELD_ROWS:
            each = zip(pieces, np.split(kept, self._starts["train"][1:-1]), strict=True)
            return [
                replace(whole, pieces=[piece], kept=own, is_for_workers=isinstance(piece, SourcePiece))
                for piece, own in each
            ]
        sources = in_files(pieces)
        return [replace(whole, in_files=replace(whole, pieces=sources) if sources else None)]

    def with_variants_of(self, names: Collection[str]) -> "Table":
        """Merge each value's spellings, except in the named columns."""
        merged = [column for column in self.columns.values() if column.variants and column.name not in names]
        if not merged:
            return self
        encoders = {
            column.name: replace(
                self.encoders[column.name], codes=column.tidy(np.asarray(self.encoders[column.name].codes))
            )
            for column in merged
        }
        columns = {column.name: replace(column, variants=()) for column in merged}
        return replace(
            self, columns={**self.columns, **columns}, encoders={**self.encoders, **encoders}, remembered={}
        )


def _apply(work: Callable[[Records], Result], shard: Shard, records: Records) -> tuple[Shard, Result]:
    return shard, work(records)


def _as_they_are(records: Records) -> Records:
    return records


def _value_counts(name: str, records: Records) -> pd.Series:
    return pd.Series(records[name]).value_counts(dropna=False, sort=False)
