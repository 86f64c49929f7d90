"""Encode the known attributes and the label: as features for trees, and a sparse matrix for linear models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from attrisk.core.arrays import Array, Floats, Ints
from attrisk.learners.known import Attribute, KnownRecords

FEWEST_RECORDS = 5  # rarer categories are pooled, or an identifier would look like the best predictor

SMOOTHING = 10.0  # records' worth of pull towards the overall shares
SIGNIFICANT = 3.0  # standard deviations of the chi-square statistic

MOST_LEVELS = 255
LARGEST = 1e30  # trees work in float32

MOST_INTERACTIONS = 6
MOST_INTERACTING_LEVELS = 31
MOST_LABELS = 7
BINS = 8
Sparse: TypeAlias = Any

_MOST_LINEAR_LEVELS = 2_000
FURTHEST = 4.0  # standard deviations: an outlier must not decide its own prior
_LARGEST_LINEAR = 1e100  # its square is still finite

_BLOCKS_AT_ONCE = 32


@dataclass(frozen=True)
class FrequentLevels:
    """Gives each frequent code of a column a level of its own, and pools all the others in a last level.

    The missing value counts as a code.
    """

    codes: Ints

    def __len__(self) -> int:
        return len(self.codes) + 1

    def levels(self, values: Array) -> Ints:
        return self.look_up(np.arange(len(self)), values)

    def look_up(self, by_level: Array, values: Array) -> Array:
        """Give each record its level's entry in the last axis of `by_level`."""
        levels = np.full(max(self.codes.max(initial=0), values.max(initial=0)) + 2, len(self.codes))
        levels[self.codes] = np.arange(len(self.codes))
        return by_level.take(levels, axis=-1).take(values, axis=-1, mode="wrap")


def frequent_levels(values: Array, most: int, fewest: int = FEWEST_RECORDS) -> FrequentLevels:
    """Find a column's `most` commonest codes, among those that at least `fewest` records hold."""
    sizes = np.bincount(values.astype(int) + 1)
    commonest = np.argsort(-sizes, kind="stable")[:most]
    return FrequentLevels(commonest[sizes[commonest] >= fewest] - 1)


@dataclass(frozen=True)
class CategoryRanks:
    """Encodes a category as one number: its rank by what it says about the value being learnt.

    One split can then part many categories, and the matrix stays narrow however many there are.
    """

    frequent: FrequentLevels
    ranks: Ints

    def feature(self, values: Array) -> Array:
        return self.frequent.look_up(self.ranks.astype(np.float32), values)


def rank_categories(frequent: FrequentLevels, encoded: Array, values: Ints) -> CategoryRanks:
    """Order levels along the first principal component of their value shares (Coppersmith et al., 1999).

    Levels that differ only by chance keep their order, since sorted noise would look like a signal.
    """
    counts = tabulate(frequent.levels(encoded), len(frequent), values)
    records = counts.sum(axis=1, keepdims=True)
    expected = records * counts.sum(axis=0) / len(values)
    if standardised_chi_square(counts, expected, int(np.count_nonzero(records)) - 1) < SIGNIFICANT:
        return CategoryRanks(frequent, np.arange(len(frequent)))
    excess = (counts - expected) / (records + SMOOTHING)
    axis = np.linalg.svd(excess * np.sqrt(records), full_matrices=False)[2][0]
    axis *= np.sign(axis[np.abs(axis) > 1e-6][0])  # LAPACK may give either sign
    return CategoryRanks(frequent, np.argsort(np.argsort(np.round(excess @ axis, 9), kind="stable")))


def tabulate(levels: Ints, size: int, values: Ints) -> Ints:
    """Count the records in each (level, value)."""
    width = int(values.max()) + 1
    return np.bincount(levels * width + values, minlength=size * width).reshape(size, width)


def standardised_chi_square(counts: Ints, expected: Floats, free_levels: int) -> float:
    """Measure how many standard deviations chi-square lies above its mean. Values are the last axis."""
    freedom = max(free_levels * (counts.shape[-1] - 1), 1)
    return float((np.sum((counts - expected) ** 2 / (expected + 0.5)) - freedom) / np.sqrt(2 * freedom))


@dataclass(frozen=True)
class CentredNumbers:
    """Encodes a numeric column for trees, which work in float32."""

    centre: float
    """Taken off, so that float32 still tells apart large numbers that lie close, such as timestamps."""
    missing: float
    """Below every number seen."""

    def feature(self, values: Array) -> Array:
        """Centre the numbers, and put the missing ones below all others."""
        centred: Array = values.clip(-LARGEST, LARGEST) - self.centre
        centred[np.isnan(values)] = self.missing
        return centred


@dataclass(frozen=True)
class OrdinalEncoding:
    """Encodes records for trees: one feature for each column in order, and then one for the label."""

    columns: Mapping[str, CategoryRanks | CentredNumbers]
    label: CategoryRanks | CentredNumbers

    def matrix(self, records: KnownRecords, extra: Sequence[Array] = ()) -> Floats:
        """Build the (record, feature) matrix, `extra` last. A column that the records lack stays 0."""
        width = len(self.columns) + 1
        matrix = np.zeros((len(records), width + len(extra)), np.float32, order="F")
        known = {attribute.name: attribute.values for attribute in records.attributes}
        for place, (name, coding) in enumerate(self.columns.items()):
            if name in known:
                matrix[:, place] = coding.feature(known[name])
        matrix[:, width - 1] = self.label.feature(records.label_attribute.values)
        for place, feature in enumerate(extra, width):
            matrix[:, place] = feature
        return matrix


def fit_ordinal_encoding(records: KnownRecords, values: Ints) -> OrdinalEncoding:
    """Fit the encoding that suits learning `values` from these records."""

    def coding(attribute: Attribute) -> CategoryRanks | CentredNumbers:
        if attribute.levels is None:
            return _numbers(attribute.values)
        return rank_categories(frequent_levels(attribute.values, MOST_LEVELS), attribute.values, values)

    columns = {attribute.name: coding(attribute) for attribute in records.attributes}
    if records.amounts is not None:
        return OrdinalEncoding(columns, _numbers(records.amounts))
    labels = frequent_levels(records.labels, records.n_classes, fewest=1)
    return OrdinalEncoding(columns, rank_categories(labels, records.labels, values))


def _numbers(values: Array) -> CentredNumbers:
    present = values[~np.isnan(values)].clip(-LARGEST, LARGEST)
    if not len(present):
        return CentredNumbers(0, 0)
    centre = float(np.median(present))
    return CentredNumbers(centre, 2 * (float(present.min()) - centre) - 1)


@dataclass(frozen=True)
class Bins:
    """Cuts numbers into quantile bins. Missing numbers have a bin of their own, the last."""

    edges: Floats

    def __len__(self) -> int:
        return len(self.edges) + 2

    def levels(self, values: Array) -> Ints:
        levels = np.zeros(len(values), np.uint8)
        for edge in self.edges:
            levels += values > edge
        levels[np.isnan(values)] = len(self) - 1
        return levels.astype(np.intp)


def quantile_bins(values: Array, bins: int) -> Bins:
    present = np.sort(values[~np.isnan(values)]).astype(float)
    return Bins(np.unique(present[np.arange(1, bins) * len(present) // bins]) if len(present) else present)


@dataclass(frozen=True)
class LevelsByLabel:
    """The pairs of one column's level and the label."""

    place: int
    column: FrequentLevels | Bins
    label: FrequentLevels

    def of(self, records: KnownRecords) -> Ints:
        """Give a number to each record's pair of level and label."""
        levels = self.column.levels(records.attributes[self.place].values)
        return levels * len(self.label) + self.label.levels(records.labels)


@dataclass(frozen=True)
class Interaction:
    """A feature for a column whose bearing on the value depends on the label.

    Greedy trees miss such a pair when neither part says anything alone. Imputation would then fall short of
    informed, and a pattern in the population would be reported as something that the model added.
    """

    cells: LevelsByLabel
    ranks: CategoryRanks

    def feature(self, records: KnownRecords) -> Array:
        """Map each record to the rank of its pair of level and label."""
        return self.ranks.feature(self.cells.of(records))


def find_interactions(records: KnownRecords, values: Ints) -> tuple[Interaction, ...]:
    """Find the few columns that most surely interact with the label, if any do."""
    label = frequent_levels(records.labels, MOST_LABELS)
    found = []
    for place, attribute in enumerate(records.attributes):
        cells = LevelsByLabel(place, _levels(attribute), label)
        counts = tabulate(cells.of(records), len(cells.column) * len(label), values)
        found.append((_interaction_strength(counts.reshape(len(cells.column), len(label), -1)), cells))
    best = sorted(found, key=lambda item: -item[0])[:MOST_INTERACTIONS]
    return tuple(
        _fit_interaction(cells, records, values) for strength, cells in best if strength >= SIGNIFICANT
    )


def _levels(attribute: Attribute) -> FrequentLevels | Bins:
    if attribute.levels is not None:
        return frequent_levels(attribute.values, MOST_INTERACTING_LEVELS)
    return quantile_bins(attribute.values, BINS)


def _interaction_strength(counts: Ints) -> float:
    """Measure how badly (level, label, value) counts fit a model of pairs alone, by proportional fitting."""
    expected = np.ones(counts.shape)
    for axis in (0, 1, 2) * 8:
        expected *= counts.sum(axis, keepdims=True) / (expected.sum(axis, keepdims=True) + 1e-12)
    filled = np.asarray(counts.any(axis=2))
    free = filled.sum() - filled.any(axis=0).sum() - filled.any(axis=1).sum() + 1
    return standardised_chi_square(counts, expected, int(free))


def _fit_interaction(cells: LevelsByLabel, records: KnownRecords, values: Ints) -> Interaction:
    encoded = cells.of(records)
    return Interaction(
        cells,
        rank_categories(frequent_levels(encoded, len(cells.column) * len(cells.label)), encoded, values),
    )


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
            standard = (
                attribute.values.clip(-_LARGEST_LINEAR, _LARGEST_LINEAR) - coding.mean
            ) / coding.deviation
            yield 1, 0, np.where(missing, 0, standard.clip(-FURTHEST, FURTHEST))
            if coding.has_missing:
                yield 1, 0, missing


def fit_design_matrix(records: KnownRecords, most_levels: int = _MOST_LINEAR_LEVELS) -> DesignMatrix:
    """Learn each attribute's frequent levels, or its mean and deviation."""
    return DesignMatrix(tuple(_coding(one, most_levels) for one in records.attributes))


def _coding(attribute: Attribute, most_levels: int) -> FrequentLevels | Scale:
    if attribute.levels is not None:
        return frequent_levels(attribute.values, most_levels)
    finite = attribute.values[np.abs(attribute.values) < _LARGEST_LINEAR]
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
