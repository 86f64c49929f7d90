"""Runs of shards: what a worker is sent in place of records, and how it reads them.

A piece of a file can only be read from its start. So neighbouring shards travel together, until their work
outweighs that reading, and what the driver spends on sending it.
"""

import functools
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from attrisk.core.errors import InputError
from attrisk.data.cells import Cells
from attrisk.data.column_types import Encoder, UnknownCellError
from attrisk.data.pieces import HeldPiece, Piece, SourcePiece
from attrisk.data.records import BLOCK_ROWS, Records, Shard
from attrisk.runtime.graph import Node, Units
from attrisk.runtime.pool import Shared, State

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORK_PER_READING = 10
_LEAST_SECONDS = 0.5  # of work, beside which the driver's time for a run is small
_LONG_RUN_ROWS = 4 * BLOCK_ROWS


@dataclass(frozen=True)
class ShardRun(Generic[Item]):
    """Work on some shards of one split, in row order, with the pieces that hold their records."""

    work: Sequence[tuple[Shard, Item]]
    names: Sequence[str]
    pieces: Sequence[tuple[int, Piece]]
    """Each with its first row."""
    carried: Sequence[Records] | None = field(default=None, repr=False)
    """The records themselves, for a worker that cannot read the pieces."""

    def __str__(self) -> str:
        more = f", and {len(self.work) - 1} more" if len(self.work) > 1 else ""
        return f"{self.work[0][1]}{more}"

    @property
    def is_held(self) -> bool:
        return any(isinstance(piece, HeldPiece) for _, piece in self.pieces)

    def check(self) -> None:
        """Refuse files that are not as the driver saw them."""
        for _, piece in self.pieces:
            assert isinstance(piece, SourcePiece)
            piece.check()

    def carrying(self, encoders: Mapping[str, Encoder]) -> "ShardRun[Item]":
        """Read the records here, and send those in place of the pieces."""
        return replace(self, pieces=(), carried=list(self._records(encoders)))

    def loaded(self, encoders: Mapping[str, Encoder]) -> Iterator[tuple[Item, Records]]:
        """Pair each item of work with its shard's records."""
        return zip((item for _, item in self.work), self._records(encoders), strict=True)

    def _records(self, encoders: Mapping[str, Encoder]) -> Iterator[Records]:
        """Read each shard's records, going through the pieces once."""
        if self.carried is not None:
            yield from self.carried
            return
        chunks, window = self._chunks(), deque[tuple[int, int, list[Cells]]]()
        for shard, _ in self.work:
            while not window or window[-1][1] < shard.stop or window[0][1] <= shard.start:
                if window and window[0][1] <= shard.start:
                    window.popleft()
                else:
                    window.append(next(chunks))
            columns = {}
            for place, name in enumerate(self.names):
                spans = [
                    (cells[place], shard.start - start, shard.stop - start) for start, _, cells in window
                ]
                try:
                    parts = [
                        encoders[name](cells.take(slice(max(low, 0), high)))
                        for cells, low, high in spans
                        if high > 0
                    ]
                except UnknownCellError:
                    raise InputError(f"The column {name!r} changed during the audit. Run it again.") from None
                columns[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
            yield Records(np.arange(shard.start, shard.stop), columns)

    def _chunks(self) -> Iterator[tuple[int, int, list[Cells]]]:
        for first, piece in self.pieces:
            start = first
            for cells in piece.chunks(self.names):
                yield start, (start := start + len(cells[0])), cells


def runs_of(
    work: Iterable[tuple[Shard, Item]],
    names: Sequence[str],
    pieces: Mapping[Any, Sequence[Piece]],
    starts: Mapping[Any, Sequence[int]],
    seconds_per_record: float,
) -> Iterator[ShardRun[Item]]:
    """Gather work into runs. `starts` has each piece's first row, and the work takes so long for a record."""
    gathered: list[tuple[Shard, Item]] = []
    places: dict[int, None] = {}

    def run() -> ShardRun[Item]:
        split = gathered[0][0].split
        return ShardRun(gathered, names, [(starts[split][place], pieces[split][place]) for place in places])

    for shard, item in work:
        own = range(
            bisect_right(starts[shard.split], shard.start) - 1, bisect_left(starts[shard.split], shard.stop)
        )
        if gathered:
            first, last = gathered[0][0], gathered[-1][0]
            piece, rows = pieces[first.split][next(iter(places))], sum(len(one) for one, _ in gathered)
            is_next = shard.split == last.split and shard.start >= last.start and own[0] <= max(places) + 1
            has_enough = isinstance(piece, HeldPiece) or rows * seconds_per_record >= max(
                _WORK_PER_READING * piece.seconds, _LEAST_SECONDS
            )
            is_long = rows >= _LONG_RUN_ROWS and last.start < starts[shard.split][own[0]]
            if has_enough or is_long or not is_next:
                yield run()
                gathered, places = [], {}
        gathered.append((shard, item))
        places |= dict.fromkeys(own)
    if gathered:
        yield run()


@dataclass(frozen=True)
class _RunResults(Generic[Result]):
    results: Sequence[Result] = ()
    returned: ShardRun[Any] | None = None
    """The run itself, from a worker that does not see its files as the driver saw them."""


@dataclass(frozen=True)
class _LoadedItem:
    item: Any
    records: Records

    def __str__(self) -> str:
        return str(self.item)


async def deliver(
    kind: str,
    shared: Shared[tuple[Mapping[str, Encoder], State]],
    work: Callable[[State, Item, Records], Result],
    runs: Iterable[ShardRun[Item]],
    encoders: Mapping[str, Encoder],
    accept: Callable[[Result], object],
    commit: Callable[[Result], object] | None,
    combine: Callable[[Sequence[Result]], Result] | None,
    *,
    in_driver: bool,
) -> None:
    """Do the work of some runs, as `Table.over_shards` describes.

    Workers are sent runs. A run carries its records if the driver holds those, or if a worker handed it back.
    In the driver each item is a unit, so that it is committed as soon as it is done.
    """
    returned: list[ShardRun[Item]] = []

    def accept_all(done: _RunResults[Result]) -> None:
        returned.extend([done.returned] if done.returned else ())
        for result in done.results:
            accept(result)

    def commit_all(done: _RunResults[Result]) -> None:
        assert commit is not None
        for result in done.results:
            commit(result)

    def send(units: Iterable[ShardRun[Item] | _LoadedItem]) -> Node[None]:
        on_run = functools.partial(_work_on, work, combine)
        return Units(kind, shared, on_run, units, accept_all, commit and commit_all, in_driver)

    if in_driver:
        await send(_LoadedItem(*pair) for run in runs for pair in run.loaded(encoders))
        return
    await send(run.carrying(encoders) if run.is_held else run for run in runs)
    if returned:
        await send(run.carrying(encoders) for run in returned)


def _work_on(
    work: Callable[[Any, Any, Records], Result],
    combine: Callable[[Sequence[Result]], Result] | None,
    shared: tuple[Mapping[str, Encoder], Any],
    unit: ShardRun[Any] | _LoadedItem,
) -> _RunResults[Result]:
    encoders, state = shared
    if isinstance(unit, _LoadedItem):
        return _RunResults([work(state, unit.item, unit.records)])
    try:
        unit.check()
    except (InputError, OSError):
        return _RunResults(returned=unit)
    results = [work(state, item, records) for item, records in unit.loaded(encoders)]
    return _RunResults([combine(results)] if combine else results)
