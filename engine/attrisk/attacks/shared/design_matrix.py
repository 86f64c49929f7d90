"""The design matrix of the linear models: the known columns, as a sparse matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from attrisk.arrays import Array, Floats
from attrisk.attacks.shared import Attribute, KnownRecords
from attrisk.attacks.shared.encoding import FrequentLevels, frequent_levels

Sparse: TypeAlias = Any

MOST_LEVELS = 2_000
FURTHEST = 4.0  # standard deviations: an outlier must not decide its own prior
LARGEST = 1e100  # its square is still finite

_BLOCKS_AT_ONCE = 32


@dataclass(frozen=True)
class Scale:
    """How one numeric attribute is standardised."""

    mean: float
    deviation: float
    has_missing: bool


@dataclass(frozen=True)
class DesignMatrix:
    """Encodes the known attributes for a linear model: one-hot categories and standardised numbers.

    The first feature is constant, and the attributes follow in order.
    """

    codings: tuple[FrequentLevels | Scale, ...]

    def matrix(self, records: KnownRecords) -> Sparse:
        from scipy.sparse import csr_array, hstack

        return csr_array(hstack(list(self._parts(records)), "csr"))

    def product(self, records: KnownRecords, weights: Floats) -> Floats:
        """Multiply the matrix by (feature, score) weights, without building it."""
        total, start = np.zeros((weights.shape[1], len(records))), 0
        for width, place, entry in self._blocks(records):
            own = weights[start : (start := start + width)].T
            total += own * entry if width == 1 else own.take(place, axis=1, mode="wrap")
        return total.T

    def _parts(self, records: KnownRecords) -> Iterator[Sparse]:
        """Yield the matrix a few attributes at a time."""
        from scipy.sparse import csr_array

        remaining = self._blocks(records)
        while blocks := list(islice(remaining, _BLOCKS_AT_ONCE)):
            places = np.empty((len(blocks), len(records)), np.int32)
            entries = np.empty(places.shape)
            start = 0
            for index, (width, place, entry) in enumerate(blocks):
                places[index], entries[index] = start + place, entry
                start += width
            bounds = np.arange(len(records) + 1, dtype=np.int32) * len(blocks)
            yield csr_array((entries.T.ravel(), places.T.ravel(), bounds), shape=(len(records), start))

    def _blocks(self, records: KnownRecords) -> Iterator[tuple[int, Array | int, Array | int]]:
        """Yield each run of features in which a record has one entry: its width, the place, and the entry."""
        yield 1, 0, 1
        for attribute, coding in zip(records.attributes, self.codings, strict=True):
            if isinstance(coding, FrequentLevels):
                yield len(coding), coding.levels(attribute.values), 1
                continue
            missing = np.isnan(attribute.values)
            standard = (attribute.values.clip(-LARGEST, LARGEST) - coding.mean) / coding.deviation
            yield 1, 0, np.where(missing, 0, standard.clip(-FURTHEST, FURTHEST))
            if coding.has_missing:
                yield 1, 0, missing


def fit_design_matrix(records: KnownRecords, most_levels: int = MOST_LEVELS) -> DesignMatrix:
    """Learn each attribute's frequent levels, or its mean and deviation."""
    return DesignMatrix(tuple(_coding(one, most_levels) for one in records.attributes))


def _coding(attribute: Attribute, most_levels: int) -> FrequentLevels | Scale:
    if attribute.levels is not None:
        return frequent_levels(attribute.values, most_levels)
    finite = attribute.values[np.abs(attribute.values) < LARGEST]
    if not len(finite):
        return Scale(0, np.inf, False)
    return Scale(float(finite.mean()), float(finite.std()) or np.inf, bool(np.isnan(attribute.values).any()))


def with_label(records: KnownRecords) -> KnownRecords:
    """Add the label to the attributes. A number comes with its fifth, since its effect need not be linear."""
    fifths = () if records.amounts is None else (Attribute("\0label", records.n_classes, records.labels),)
    return replace(records, attributes=(*records.attributes, *fifths, records.label_attribute))


def centres_and_variances(matrix: Sparse) -> tuple[Floats, Floats]:
    means = matrix.mean(axis=0)
    return means, np.maximum(matrix.multiply(matrix).mean(axis=0) - means**2, 0)
