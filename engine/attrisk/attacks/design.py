"""Known attributes as a sparse matrix for a linear model: one-hot categories and standardised numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from attrisk.arrays import Array
from attrisk.attacks.attack import Attribute, Victims
from attrisk.attacks.common import Common, common_in

Sparse: TypeAlias = Any

MOST_LEVELS = 2_000
FURTHEST = 4.0  # standard deviations: an outlier must not decide its own prior
LARGEST = 1e100  # its square is still finite


@dataclass(frozen=True)
class Scale:
    mean: float
    deviation: float
    has_missing: bool


@dataclass(frozen=True)
class Design:
    """The first feature is constant, and the attributes follow in order."""

    codings: tuple[Common | Scale, ...]

    def matrix(self, victims: Victims) -> Sparse:
        from scipy.sparse import csr_array

        blocks = list(self._blocks(victims))
        places = np.empty((len(blocks), len(victims)), np.int32)
        entries = np.empty(places.shape)
        start = 0
        for index, (width, place, entry) in enumerate(blocks):
            places[index], entries[index] = start + place, entry
            start += width
        bounds = np.arange(len(victims) + 1) * len(blocks)
        return csr_array((entries.T.ravel(), places.T.ravel(), bounds), shape=(len(victims), start))

    def _blocks(self, victims: Victims) -> Iterator[tuple[int, Array | int, Array | int]]:
        """Runs of features in which each record has one entry: their number, its place, and the entry."""
        yield 1, 0, 1
        for attribute, coding in zip(victims.attributes, self.codings, strict=True):
            if isinstance(coding, Common):
                yield len(coding), coding.levels(attribute.held), 1
                continue
            missing = np.isnan(attribute.held)
            standard = (attribute.held.clip(-LARGEST, LARGEST) - coding.mean) / coding.deviation
            yield 1, 0, np.where(missing, 0, standard.clip(-FURTHEST, FURTHEST))
            if coding.has_missing:
                yield 1, 0, missing


def design_for(victims: Victims) -> Design:
    return Design(tuple(map(_coding, victims.attributes)))


def _coding(attribute: Attribute) -> Common | Scale:
    if attribute.levels is not None:
        return common_in(attribute.held, MOST_LEVELS)
    finite = attribute.held[np.abs(attribute.held) < LARGEST]
    if not len(finite):
        return Scale(0, np.inf, False)
    return Scale(float(finite.mean()), float(finite.std()) or np.inf, bool(np.isnan(attribute.held).any()))
