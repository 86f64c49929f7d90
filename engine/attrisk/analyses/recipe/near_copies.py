"""Find near-copies among the members, such as one patient's visits or what oversampling made of a record.

A reference that has a near-copy of a record is no stranger to it, and hides what the model gives away.

Two records are alike by how few others lie as close, column by column, as in record linkage. Columns that go
together make all neighbours more alike. So a record's nearest one is judged by how fast likeness falls off
among its own more distant ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attrisk.core import limits, seeds
from attrisk.core.arrays import Floats, Ints
from attrisk.learners.known import Attribute

_BATCH, _ASKED = 25, 100  # records of each label
_MOST_LABELS = 20
_FAR = 256  # the place of the most distant neighbour
_BEYOND_CHANCE = 2  # as a logarithm. About a tenth of unrelated records pass it.
_MANY = 0.3


@dataclass(frozen=True)
class Members:
    """The records that a model was trained on."""

    inputs: Sequence[Attribute]
    labels: Ints
    people: Ints
    seed: int

    def have_near_copies(self) -> bool:
        """Tell whether many records of some label have a near-copy that gives their label away."""
        sizes = np.bincount(self.labels)
        labels = [one for one in np.argsort(sizes) if sizes[one] >= limits.SMALLEST_GROUP][:_MOST_LABELS]
        return any(self._have_near_copies(np.flatnonzero(self.labels == one)) for one in labels)

    def _have_near_copies(self, places: Ints) -> bool:
        asked = places[np.argsort(seeds.uniform(self.seed, "kin", places))[:_ASKED]]
        found: list[tuple[bool, float]] = []
        for count, place in enumerate(asked, 1):
            found += filter(None, [self._near_copy(place)])
            if count % _BATCH == 0 and len(found) < _MANY / 2 * count:
                return False
        if len(found) < _MANY * len(asked):
            return False
        missed, expected = np.sum(found, axis=0)
        return bool(missed < expected / 2 - math.sqrt(expected) / 2)

    def _near_copy(self, place: int) -> tuple[bool, float] | None:
        """If a record has one, tell whether that has another label, and how many distant neighbours do."""
        likeness = self._likeness(place)
        likeness[self.people == self.people[place]] = -1
        far = min(_FAR, len(likeness) // 4)
        nearest, near = np.argpartition(-likeness, far)[: far + 1], far // 4
        nearest = nearest[np.argsort(-likeness[nearest], kind="stable")]
        first, middle, last = likeness[nearest[[0, near, far]]]
        fall = max((middle - last) / math.log(far / near), 1)
        if last < 0 or (first - middle) / fall < math.log(near) + _BEYOND_CHANCE:
            return None
        differs = self.labels[nearest] != self.labels[place]
        return differs[0], differs[near:].mean()

    def _likeness(self, place: int) -> Floats:
        """Sum, for each record, the surprise that each column's value lies so close to that of one."""
        total = np.zeros(len(self.labels), np.float32)
        for one, (middle, width) in zip(self.inputs, self._spans, strict=True):
            if one.levels is None:
                total -= np.log(np.abs(middle - middle[place]) + (width + width[place]) / 2)
            else:
                total -= (middle == middle[place]) * np.log(width[place])
        return total

    @cached_property
    def _spans(self) -> list[tuple[Floats, Floats]]:
        """For each column: where each record's value lies among all, and the share that has it."""
        found = []
        for one in self.inputs:
            _, codes, counts = np.unique(one.values, return_inverse=True, return_counts=True)
            middles, widths = np.array([counts.cumsum() - counts / 2, counts], np.float32) / len(codes)
            found.append((middles[codes], widths[codes]))
        return found
