"""Add a model's answers up into tallies, a run of pairs and some grid points at a time.

A pair is one distinct row of the known columns with one candidate. Records that are equal on those columns
share their pairs, and so their queries.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from attrisk.arrays import Array, Floats, Ints
from attrisk.queries.tallies import ClassTallies, NumericTallies, Tallies
from attrisk.targets.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.targets.classes import Classes
from attrisk.targets.task import Task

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

    def __init__(self, pairs: Pairs, classes: Classes) -> None:
        self._pairs = pairs
        self._parts = [np.zeros((len(pairs), classes.width)) for _ in range(3 if classes.has_scores else 1)]

    def add(self, pairs: slice, answers: Answers, weights: Floats) -> None:
        """Add weighted answers, ordered by pair and point. One labelled -1 adds only its probabilities."""
        assert isinstance(answers, ClassAnswers)
        (share, *scored), labels = self._parts, answers.labels.reshape(-1, 1, len(weights))
        for index in range(share.shape[1]):
            chosen = labels == index
            share[pairs, index] += (chosen @ weights)[:, 0]
            if answers.probabilities is not None:
                scores = np.ascontiguousarray(answers.probabilities[:, index]).reshape(labels.shape)
                scored[0][pairs, index] += ((chosen * scores) @ weights)[:, 0]
                scored[1][pairs, index] += (scores @ weights)[:, 0]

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
        self._mean[pairs] += (values * weights).sum(axis=1)
        for cells in self._cells(pairs, len(weights)):
            errors = values[self._pair_of[cells] - pairs.start] - self._labels[cells, None]
            starts = np.arange(len(errors)) * len(weights)
            self._add_errors(cells, errors.ravel(), np.tile(weights, len(errors)), starts)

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

    def _cells(self, pairs: slice, answers: int) -> Iterator[slice]:
        """Cover the cells of a run of pairs, each of which has up to so many answers."""
        first, last = self._pair_of.searchsorted([pairs.start, pairs.stop]).tolist()
        step = max(1, _CELLS // answers)
        return (slice(start, min(start + step, last)) for start in range(first, last, step))

    def _add_errors(self, cells: slice, errors: Floats, weights: Floats, starts: Ints) -> None:
        """Add weighted errors, ordered by cell. `starts` has where each cell's begin."""
        assert self._sigma is not None
        halves = np.square(errors / self._sigma) / 2
        self._near[cells] += np.add.reduceat(weights * (halves <= 0.5), starts)
        least = np.minimum(self._least[cells], np.minimum.reduceat(halves, starts))
        densities = np.exp(np.repeat(least, np.diff(starts, append=len(errors))) - halves)
        self._density[cells] *= np.exp(least - self._least[cells])
        self._density[cells] += np.add.reduceat(weights * densities, starts)
        self._least[cells] = least


Sums: TypeAlias = ClassSums | NumericSums


def sums_for(task: Task, pairs: Pairs, labels: Array, sigma: float | None) -> Sums:
    """Start the sums for records with these values of the label column.

    `sigma` is a regressor's error. Without it, only its mean answers are tallied.
    """
    if isinstance(task, Classes):
        return ClassSums(pairs, task)
    return NumericSums(pairs, task.numbers(labels), sigma)
