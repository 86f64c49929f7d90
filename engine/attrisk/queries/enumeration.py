"""Query a target with every candidate and grid point, in batches, asking each distinct query once.

A pair is one distinct row of the known columns with one candidate. Records that are equal on those columns
share their pairs, and so their queries.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from attrisk.core.arrays import Array, Floats, Ints, beside, first_places, namespace, on_host
from attrisk.data.records import BLOCK_ROWS, Records
from attrisk.feed.target import Target
from attrisk.models.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.models.sklearn.pipelines import stored_features
from attrisk.models.task import Task
from attrisk.queries.grid import Axis, Grid, Points
from attrisk.queries.tallies import ClassTallies, NumericTallies, Tallies

BATCH_QUERIES = 65_536
_BATCH_CELLS = 1 << 22
ROUND_ROWS = 16

QueryFunction: TypeAlias = Callable[[slice, Sequence[Ints]], Answers]
"""Answers a run of records, each with every variant in turn. A variant picks one value on each axis."""
LABELS_PER_QUERY = 16
"""Against how many labels a regressor's answer can be set in the time of one cheap query."""
_CELLS = 1 << 17  # worked on at once


AddLeaves: TypeAlias = Callable[[slice, Any], None]
"""Adds the leaves that a run of pairs reach, given as a 0/1 matrix of (leaf, pair)."""


@dataclass(frozen=True)
class Pairs:
    """The pairs of some records."""

    rows: int
    candidates: int
    row_of: Ints | None = None
    """Each record's distinct row; None when each has its own."""

    def __len__(self) -> int:
        return self.rows * self.candidates

    def by_record(self, by_pair: Array) -> Array:
        """Give each record its pairs' entries, as (record, candidate, ...)."""
        by_row = by_pair.reshape(self.rows, self.candidates, *by_pair.shape[1:])
        return by_row if self.row_of is None else by_row.take(self.row_of, axis=0)


class ClassSums:
    """A classifier's answers, summed for each pair and class."""

    def __init__(self, pairs: Pairs, task: Task) -> None:
        self._pairs = pairs
        self._parts = [np.zeros((len(pairs), task.width)) for _ in range(3 if task.has_scores else 1)]

    def add(self, pairs: slice, answers: Answers, weights: Floats) -> None:
        """Add weighted answers, ordered by pair and point. One labelled -1 adds only its probabilities."""
        assert isinstance(answers, ClassAnswers)
        (share, *scored), labels = self._parts, answers.labels.reshape(-1, len(weights))
        weights = beside(labels, weights)
        for index in range(share.shape[1]):
            chosen = (labels == index) * weights
            share[pairs, index] += on_host(chosen.sum(1))
            if answers.probabilities is not None:
                scores = answers.probabilities[:, index].reshape(labels.shape)
                scored[0][pairs, index] += on_host((chosen * scores).sum(1))
                scored[1][pairs, index] += on_host((weights * scores).sum(1))

    def add_labels(self, pairs: Ints, answers: Answers, weights: Floats) -> None:
        """Add the labels and confidences of single answers, whose probabilities were added already."""
        assert isinstance(answers, ClassAnswers)
        assert answers.probabilities is not None
        share, confidence, _ = self._parts
        np.add.at(share, (pairs, answers.labels), weights)
        np.add.at(confidence, (pairs, answers.labels), weights * answers.probabilities.max(axis=1))

    def of_leaves(self, answers: Answers, weights: Floats) -> AddLeaves:
        """Get ready to add a single tree's leaves, which have these answers and weights."""
        assert isinstance(answers, ClassAnswers)
        assert answers.probabilities is not None
        probabilities, weight = answers.probabilities, weights[:, None]
        share = weight * (answers.labels[:, None] == np.arange(probabilities.shape[1]))
        by_leaf = np.hstack([share, share * probabilities, weight * probabilities])

        def add(pairs: slice, reached: Any) -> None:
            for part, added in zip(self._parts, np.split(reached.T @ by_leaf, 3, axis=1), strict=True):
                part[pairs] = added

        return add

    def tallies(self) -> Tallies:
        share, *scored = map(self._pairs.by_record, self._parts)
        return ClassTallies(share, *scored) if scored else ClassTallies(share, None, None)


class NumericSums:
    """A regressor's answers, summed for each pair, and set against each of its records' labels.

    A cell is one record with one candidate. Its densities are kept relative to that of its nearest answer so
    far, since one that lies many sigmas off would otherwise count as 0.
    """

    def __init__(self, pairs: Pairs, labels: Floats, sigma: float | None) -> None:
        self._pairs, self._sigma, self._mean = pairs, sigma, np.zeros(len(pairs))
        pair_of = pairs.by_record(np.arange(len(pairs))).ravel() if sigma else np.arange(0)
        self._order = np.argsort(pair_of, kind="stable")
        self._pair_of, self._labels = pair_of[self._order], labels[self._order // pairs.candidates]
        self._near, self._density = np.zeros((2, len(pair_of)))
        self._least = np.full(len(pair_of), np.inf)
        """Half the squared error of the nearest answer, in sigmas."""

    def add(self, pairs: slice, answers: Answers, weights: Floats) -> None:
        """Add weighted answers, ordered by pair and point."""
        assert isinstance(answers, NumericAnswers)
        values = answers.values.reshape(-1, len(weights))
        xp, weights = namespace(values), beside(values, weights)
        self._mean[pairs] += on_host((values * weights).sum(1))
        for cells in self._cells(pairs, len(weights), max(_CELLS, len(answers.values))):
            own = values[beside(values, self._pair_of[cells] - pairs.start)]
            halves = ((own - beside(values, self._labels[cells, None])) / self._sigma) ** 2 / 2
            least = xp.amin(halves, 1)
            near, density = (
                (one * weights).sum(1) for one in (halves <= 0.5, xp.exp(least[:, None] - halves))
            )
            self._merge(cells, on_host(near), on_host(least), on_host(density))

    def of_leaves(self, answers: Answers, weights: Floats) -> AddLeaves:
        """Get ready to add a single tree's leaves, which have these answers and weights."""
        from scipy import sparse

        assert isinstance(answers, NumericAnswers)

        def add(pairs: slice, reached: Any) -> None:
            by_pair = sparse.csr_matrix(sparse.csr_matrix(reached).T.multiply(weights))
            by_pair.eliminate_zeros()
            self._mean[pairs] = by_pair @ answers.values
            for cells in self._cells(pairs, int(np.diff(by_pair.indptr).max())):
                own = by_pair[self._pair_of[cells] - pairs.start]
                errors = answers.values[own.indices] - np.repeat(self._labels[cells], np.diff(own.indptr))
                self._add_errors(cells, errors, own.data, own.indptr[:-1])

        return add

    def tallies(self) -> Tallies:
        mean = self._pairs.by_record(self._mean)
        if not self._sigma:
            return NumericTallies(mean)
        near, distance = np.empty((2, mean.size))
        near[self._order] = self._near
        distance[self._order] = self._sigma * np.sqrt(2 * (self._least - np.log(self._density)).clip(0))
        return NumericTallies(mean, near.reshape(mean.shape), distance.reshape(mean.shape))

    def _cells(self, pairs: slice, answers: int, at_once: int = _CELLS) -> Iterator[slice]:
        """Cover the cells of a run of pairs, each of which has up to so many answers."""
        first, last = self._pair_of.searchsorted([pairs.start, pairs.stop]).tolist()
        step = max(1, at_once // answers)
        return (slice(start, min(start + step, last)) for start in range(first, last, step))

    def _add_errors(self, cells: slice, errors: Floats, weights: Floats, starts: Ints) -> None:
        """Add weighted errors, ordered by cell. `starts` has where each cell's begin."""
        assert self._sigma is not None
        halves = np.square(errors / self._sigma) / 2
        least = np.minimum.reduceat(halves, starts)
        densities = np.exp(np.repeat(least, np.diff(starts, append=len(errors))) - halves)
        near, density = (np.add.reduceat(weights * one, starts) for one in (halves <= 0.5, densities))
        self._merge(cells, near, least, density)

    def _merge(self, cells: slice, near: Floats, least: Floats, density: Floats) -> None:
        """Add the sums over some answers, whose densities are relative to their own nearest."""
        nearest = np.minimum(self._least[cells], least)
        self._near[cells] += near
        self._density[cells] *= np.exp(nearest - self._least[cells])
        self._density[cells] += density * np.exp(nearest - least)
        self._least[cells] = nearest


Sums: TypeAlias = ClassSums | NumericSums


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
    spare = -count % ROUND_ROWS
    return np.minimum(np.arange(count + spare), count - 1) if spare else slice(count)


def query_padded(target: Target, records: Records) -> Answers:
    """Query a target with the batch padded to a round size.

    Only an estimator in this process is sent the spare rows: others may count or charge for them.
    """
    if target.native is None or len(records) % ROUND_ROWS == 0:
        return target.query(records)
    return target.query(records.take(padded_rows(len(records)))).take(np.arange(len(records)))


def slices(count: int, size: int) -> Iterator[slice]:
    """Cover `count` items with slices of `size`, or of one if that is 0."""
    return (slice(start, min(start + max(size, 1), count)) for start in range(0, count, max(size, 1)))


def shifted(run: slice, by: int) -> slice:
    return slice(run.start + by, run.stop + by)


class Summation(Protocol):
    """A shortcut that sums the target's answers over a grid."""

    def add_to(self, sums: Sums, records: Records) -> int:
        """Add the answers about distinct records to their sums, and count the queries put to the model."""


@dataclass(frozen=True)
class Tallier:
    """Answers one scenario for one target: every candidate and grid point, which are the querier's axes."""

    known: tuple[str, ...]
    label: str
    task: Task
    querier: Querier
    grid: Grid
    candidates: int
    summation: Summation | None = None
    """Takes the queries' place in `tally`."""
    shares_queries: bool = True
    """False where a query costs less than finding its duplicates."""
    within_memory: Callable[[Callable[[], Any]], Any] = operator.call
    """Does some work, and again in smaller batches if the model's device runs out of memory."""

    def tally(self, records: Records, sigma: float | None = None) -> tuple[Tallies, int]:
        """Sum the answers over the grid, and count the queries that it took. `sigma` is a regressor's error.

        Records that are equal on the known columns share their queries.
        """
        distinct, row_of = self._distinct(records)

        def summed() -> tuple[Tallies, int]:
            sums = self._sums(Pairs(len(distinct), self.candidates, row_of), records, sigma)
            if self.summation:
                asked = self.summation.add_to(sums, distinct)
            else:
                asked = len(distinct) * self.candidates * self.grid.size
                for pairs, points, answers in self._batches(distinct):
                    sums.add(pairs, answers, points.weights)
            return sums.tallies(), asked

        return self.within_memory(summed)  # type: ignore[no-any-return]

    def each(self, records: Records) -> tuple[Answers, int]:
        """Collect every answer, by record, then candidate, then point, and count the queries that it took."""
        (distinct, row_of), size = self._distinct(records), self.grid.size
        fan = self.candidates * size
        each = self.task.empty(len(distinct) * fan)

        def collect() -> None:
            for pairs, points, answers in self._batches(distinct):
                where: slice | Ints = slice(pairs.start * size, pairs.stop * size)
                if len(points) < size:
                    firsts = np.arange(pairs.start, pairs.stop) * size
                    where = np.add.outer(firsts, points.start + np.arange(len(points))).ravel()
                each.put(where, answers)

        self.within_memory(collect)
        if row_of is None:
            return each, len(each)
        return each.take(np.add.outer(row_of * fan, np.arange(fan)).ravel()), len(each)

    def sum_of(self, records: Records, each: Answers, sigma: float | None) -> Tallies:
        """Sum over the grid what `each` returned for some records."""
        pairs = Pairs(len(records), self.candidates)
        sums = self._sums(pairs, records, sigma)
        sums.add(slice(0, len(pairs)), each, next(self.grid.chunks(self.grid.size)).weights)
        return sums.tallies()

    def _batches(self, records: Records) -> Iterator[tuple[slice, Points, Answers]]:
        """Query in bounded memory. Each batch is of a run of pairs, at some points."""
        for chunk in slices(len(records), self.querier.max_records):
            query = self.querier.for_records(records.take(chunk))
            for points in self.grid.chunks(max(1, self.querier.batch // self.candidates)):
                candidates = np.repeat(np.arange(self.candidates), len(points))
                picks = [candidates, *(np.tile(pick, self.candidates) for pick in points.picks)]
                for run in slices(chunk.stop - chunk.start, self.querier.batch // len(candidates)):
                    first, last = ((chunk.start + end) * self.candidates for end in (run.start, run.stop))
                    yield slice(first, last), points, query(run, picks)

    def _sums(self, pairs: Pairs, records: Records, sigma: float | None) -> Sums:
        """Start the sums. Without `sigma`, only a regressor's mean answers are tallied."""
        amounts = self.task.numbers(records[self.label])
        return ClassSums(pairs, self.task) if amounts is None else NumericSums(pairs, amounts, sigma)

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
