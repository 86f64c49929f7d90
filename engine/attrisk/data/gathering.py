"""Whole splits, for work that needs all their records at once, as a fit does.

The driver only names them. Each worker reads them for itself, and keeps the last ones for its next unit.
"""

import functools
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Generic, TypeAlias

from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.data.column_types import Encoder
from attrisk.data.pieces import in_files
from attrisk.data.records import Records, Shard, Split
from attrisk.data.shard_runs import ShardRun
from attrisk.data.table import Table
from attrisk.runtime.graph import Value
from attrisk.runtime.pool import Needs, OutOfSight, Shared, State

Blocks: TypeAlias = Iterator[tuple[Shard, Records]]

_MOST_CARRIED_CELLS = 1 << 22  # sending so few costs less than parsing them again
_last: dict[str, "Gathered[Any]"] = {}


@dataclass(frozen=True, eq=False)
class Gathered(Generic[Value]):
    """What `join` makes of some runs of records, in whichever process first asks for its `value`."""

    join: Callable[[Blocks], Value]
    runs: Sequence[ShardRun[Shard]]
    encoders: Mapping[str, Encoder]
    is_carried: bool = False
    """Whether workers are sent the records, and not the names of their files."""
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def of(
        table: Table, splits: Sequence[Split], names: Sequence[str], join: Callable[[Blocks], Value]
    ) -> "Gathered[Value]":
        runs = [table.whole(split, names) for split in splits]
        return Gathered(join, runs, {name: table.encoders[name] for name in names})

    @staticmethod
    def of_read(
        blocks: Sequence[tuple[Shard, Records]], join: Callable[[Blocks], Value]
    ) -> "Gathered[Value]":
        """Take records that have been read already, as a sample's are."""
        run = ShardRun([(shard, shard) for shard, _ in blocks], (), (), [own for _, own in blocks])
        return Gathered(join, [run], {})

    @functools.cached_property
    def value(self) -> Value:
        return self.join(block for run in self.runs for block in run.loaded(self.encoders))

    def shared(self, set_up: Callable[[Value], State], needs: Needs, *, holds_model: bool) -> Shared[State]:
        """Make the state of some units from it. If a worker does not see the files, the driver reads them."""

        def by(gathered: Gathered[Value], instead: Shared[State] | None) -> Shared[State]:
            return Shared(lambda: set_up(gathered.value), holds_model, needs, instead)

        return by(self, by(replace(self, is_carried=True), None))

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.join, [*map(self._sent, self.runs)], self.encoders, self.is_carried, self.key)

    def _sent(self, run: ShardRun[Shard]) -> ShardRun[Shard]:
        if run.carried is not None:
            return run
        is_small = run.is_held and len(run.names) * run.work[-1][0].stop <= _MOST_CARRIED_CELLS
        if self.is_carried or is_small or not (pieces := in_files([piece for _, piece in run.pieces])):
            return run.carrying(self.encoders)
        return replace(
            run, pieces=list(zip(accumulate((one.rows for one in pieces), initial=0), pieces, strict=False))
        )


def labelled(label: Column, blocks: Blocks) -> Records:
    """Join the records that have a label."""
    return Records.concat([own.take(label.present(own[label.name])) for _, own in blocks])


def _arrived(*fields: Any) -> Gathered[Any]:
    """Take it on a worker, unless that has read it already."""
    new = Gathered(*fields)
    if new.key not in _last:
        _last.clear()  # so that memory never holds two
        try:
            for run in new.runs:
                run.check()
        except (InputError, OSError):
            raise OutOfSight from None
    return _last.setdefault(new.key, new)
