"""Fan records out over candidates and grid points, and sum the answers a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from attrisk.arrays import Floats, Ints
from attrisk.data.table import Records
from attrisk.queries.asking import Asker
from attrisk.queries.grid import Grid, Points
from attrisk.queries.tallies import Tallies
from attrisk.targets.target import Answers


@dataclass(frozen=True)
class Enumeration:
    """Brute force in bounded memory. The asker's axes are the candidates, then those of the grid."""

    asker: Asker
    grid: Grid
    candidates: int
    classes: int
    has_scores: bool

    def tally(self, records: Records) -> tuple[Tallies, int]:
        """The tallies, and how many queries they took."""
        tallies = Tallies.zeros(len(records), self.candidates, self.classes, has_scores=self.has_scores)
        for which, points, answers in self._batches(records):
            add_answers(tallies, which, answers, points.weights)
        return tallies, len(records) * self.candidates * self.grid.size

    def each(self, records: Records) -> Answers:
        """Every answer, by record, then candidate, then point."""
        size = self.grid.size
        each = Answers.empty(len(records) * self.candidates * size, self.classes, has_scores=self.has_scores)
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
        for stretch in slices(len(records), self.asker.stretch):
            ask = self.asker.about(records.take(stretch))
            for points in self.grid.chunks(max(1, self.asker.batch // self.candidates)):
                candidates = np.repeat(np.arange(self.candidates), len(points))
                picks = [candidates, *(np.tile(pick, self.candidates) for pick in points.picks)]
                for run in slices(stretch.stop - stretch.start, self.asker.batch // len(candidates)):
                    yield shifted(run, stretch.start), points, ask(run, picks)


def slices(count: int, size: int) -> Iterator[slice]:
    """Runs of `size`, or of one if that is 0, that cover `count` items."""
    return (slice(start, min(start + max(size, 1), count)) for start in range(0, count, max(size, 1)))


def shifted(run: slice, by: int) -> slice:
    return slice(run.start + by, run.stop + by)


def add_answers(tallies: Tallies, which: slice, answers: Answers, weights: Floats) -> None:
    """Add weighted answers, ordered by record, candidate and point, to a run of records' tallies."""
    _, candidates, classes = tallies.share.shape
    labels = answers.labels.reshape(-1, candidates, len(weights))
    for index in range(classes):
        chosen = labels == index
        tallies.share[which, :, index] += chosen @ weights
        if answers.probabilities is None or tallies.confidence is None or tallies.probability is None:
            continue
        scores = np.ascontiguousarray(answers.probabilities[:, index]).reshape(labels.shape)
        tallies.confidence[which, :, index] += (chosen * scores) @ weights
        tallies.probability[which, :, index] += scores @ weights
