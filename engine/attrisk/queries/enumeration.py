"""Query a target with every candidate and grid point, in batches, asking each distinct query once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Ints, first_places
from attrisk.data.records import BLOCK_ROWS, Records
from attrisk.queries.grid import Axis, Grid, Points
from attrisk.queries.sums import Pairs, Sums, sums_for
from attrisk.queries.tallies import Tallies
from attrisk.targets.adapters.sklearn_pipelines import stored_features
from attrisk.targets.answers import Answers
from attrisk.targets.target import Target
from attrisk.targets.task import Task

BATCH_QUERIES = 65_536
_BATCH_CELLS = 1 << 22
_ROUND_ROWS = 16

QueryFunction: TypeAlias = Callable[[slice, Sequence[Ints]], Answers]
"""Answers a run of records, each with every variant in turn. A variant picks one value on each axis."""


class Querier(Protocol):
    """Gets the target's answers about records whose sensitive and unknown columns are overwritten."""

    @property
    def batch(self) -> int:
        """How many queries to put at once."""

    @property
    def max_records(self) -> int:
        """The most records to give to `for_records`."""

    def for_records(self, records: Records) -> QueryFunction:
        """Get ready to query these records, which need hold only their known columns."""


@dataclass(frozen=True)
class PlainQuerier:
    """Queries the target itself, so it fits any model."""

    target: Target
    axes: Sequence[Axis]
    recompute: Callable[[Records], Records] | None = None
    max_records: int = BLOCK_ROWS

    @property
    def batch(self) -> int:
        return plain_batch(self.target)

    def for_records(self, records: Records) -> QueryFunction:
        def query(which: slice, picks: Sequence[Ints]) -> Answers:
            some, variants = records.take(which), len(picks[0])
            columns = {name: np.repeat(values, variants) for name, values in some.columns.items()}
            for axis, pick in zip(self.axes, picks, strict=True):
                columns |= {name: np.tile(values[pick], len(some)) for name, values in axis.columns.items()}
            asked = Records(np.repeat(some.rows, variants), columns)
            return query_padded(self.target, self.recompute(asked) if self.recompute else asked)

        return query


def plain_batch(target: Target) -> int:
    """Count the queries to put to the whole model at once.

    As many as memory allows, since an encoder goes through all of its categories in each call.
    """
    last_step = getattr(target.native, "steps", [(None, None)])[-1][1]
    encoded = stored_features(target.native) or getattr(last_step, "n_features_in_", 0)
    widest = max(len(target.inputs), target.task.width, encoded // 8)
    return max(1, min(BATCH_QUERIES, _BATCH_CELLS // widest))


def padded_rows(count: int) -> slice | Ints:
    """Index `count` rows, with the last repeated up to a round number.

    BLAS rounds a batch's leftover rows differently, so an answer's last bit would depend on the shard size.
    """
    spare = -count % _ROUND_ROWS
    return np.minimum(np.arange(count + spare), count - 1) if spare else slice(count)


def query_padded(target: Target, records: Records) -> Answers:
    """Query a target with the batch padded to a round size.

    Only an estimator in this process is sent the spare rows: others may count or charge for them.
    """
    if target.native is None or len(records) % _ROUND_ROWS == 0:
        return target.query(records)
    return target.query(records.take(padded_rows(len(records)))).take(np.arange(len(records)))


@dataclass(frozen=True)
class Enumeration:
    """Queries every candidate and grid point, which are the querier's axes, in bounded memory."""

    querier: Querier
    grid: Grid
    candidates: int
    task: Task

    def add_to(self, sums: Sums, records: Records) -> int:
        for which, points, answers in self._batches(records):
            sums.add(
                slice(which.start * self.candidates, which.stop * self.candidates), answers, points.weights
            )
        return len(records) * self.candidates * self.grid.size

    def each(self, records: Records) -> Answers:
        """Collect every answer, by record, then candidate, then point."""
        size = self.grid.size
        each = self.task.empty(len(records) * self.candidates * size)
        for which, points, answers in self._batches(records):
            first, last = which.start * self.candidates * size, which.stop * self.candidates * size
            where: slice | Ints = slice(first, last)
            if len(points) < size:
                where = np.add.outer(
                    np.arange(first, last, size), points.start + np.arange(len(points))
                ).ravel()
            each.put(where, answers)
        return each

    def _batches(self, records: Records) -> Iterator[tuple[slice, Points, Answers]]:
        for chunk in slices(len(records), self.querier.max_records):
            query = self.querier.for_records(records.take(chunk))
            for points in self.grid.chunks(max(1, self.querier.batch // self.candidates)):
                candidates = np.repeat(np.arange(self.candidates), len(points))
                picks = [candidates, *(np.tile(pick, self.candidates) for pick in points.picks)]
                for run in slices(chunk.stop - chunk.start, self.querier.batch // len(candidates)):
                    yield shifted(run, chunk.start), points, query(run, picks)


def slices(count: int, size: int) -> Iterator[slice]:
    """Cover `count` items with slices of `size`, or of one if that is 0."""
    return (slice(start, min(start + max(size, 1), count)) for start in range(0, count, max(size, 1)))


def shifted(run: slice, by: int) -> slice:
    return slice(run.start + by, run.stop + by)


class Summation(Protocol):
    """A way to sum the target's answers over a grid."""

    def add_to(self, sums: Sums, records: Records) -> int:
        """Add the answers about distinct records to their sums, and count the queries put to the model."""


@dataclass(frozen=True)
class Tallier:
    """Answers one scenario for one target, by enumeration or by a shortcut."""

    known: tuple[str, ...]
    label: str
    enumeration: Enumeration
    summation: Summation
    shares_queries: bool = True
    """False where a query costs less than finding its duplicates."""

    def tally(self, records: Records, sigma: float | None = None) -> tuple[Tallies, int]:
        """Sum the answers over the grid, and count the queries that it took. `sigma` is a regressor's error.

        Records that are equal on the known columns share their queries.
        """
        distinct, row_of = self._distinct(records)
        sums = self._sums(Pairs(len(distinct), self.enumeration.candidates, row_of), records, sigma)
        asked = self.summation.add_to(sums, distinct)
        return sums.tallies(), asked

    def each(self, records: Records) -> tuple[Answers, int]:
        """Collect every answer, by record, then candidate, then point, and count the queries that it took."""
        distinct, row_of = self._distinct(records)
        answers = self.enumeration.each(distinct)
        if row_of is None:
            return answers, len(answers)
        fan = self.enumeration.candidates * self.enumeration.grid.size
        return answers.take(np.add.outer(row_of * fan, np.arange(fan)).ravel()), len(answers)

    def sum_of(self, records: Records, each: Answers, sigma: float | None) -> Tallies:
        """Sum over the grid what `each` returned for some records."""
        grid, pairs = self.enumeration.grid, Pairs(len(records), self.enumeration.candidates)
        sums = self._sums(pairs, records, sigma)
        sums.add(slice(0, len(pairs)), each, next(grid.chunks(grid.size)).weights)
        return sums.tallies()

    def _sums(self, pairs: Pairs, records: Records, sigma: float | None) -> Sums:
        return sums_for(self.enumeration.task, pairs, records[self.label], sigma)

    def _distinct(self, records: Records) -> tuple[Records, Ints | None]:
        known = records.select(self.known)
        if self.shares_queries:
            distinct_rows = deduplicate(known.columns.values(), len(known))
            if len(distinct_rows) < len(known):
                return known.take(distinct_rows.first), distinct_rows.of
        return known, None


@dataclass(frozen=True)
class DistinctRows:
    """The distinct rows of some columns, numbered in order of first appearance."""

    of: Ints
    """The number of each row's distinct row."""
    first: Ints
    """Where each distinct row first occurs."""

    def __len__(self) -> int:
        return len(self.first)


def deduplicate(columns: Iterable[Array], rows: int) -> DistinctRows:
    """Group equal rows. Integer columns hold codes from -1 up, and NaN equals NaN."""
    key, span = np.zeros(rows, np.int64), 1
    for values in columns:
        codes = pd.factorize(values)[0] if values.dtype.kind == "f" else values.astype(np.int64, copy=False)
        size = int(codes.max(initial=0)) + 2
        if span * size >= 2**62:
            key, span = pd.factorize(key)[0], rows
        key, span = key * size + codes + 1, span * size
    of = pd.factorize(key)[0]
    return DistinctRows(of, first_places(of))
