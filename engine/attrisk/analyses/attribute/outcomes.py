"""Each record's guesses beside its true value: how a tie counts, and how exposed the record is.

This is about individuals, so it stays out of the summary and the report.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from attrisk.analyses.attribute.attacks import EXPOSURE
from attrisk.analyses.attribute.attacks.fitting import Guesses
from attrisk.core.arrays import Bools, Floats, Ints, PerRecord, exactly_summable
from attrisk.formats.tables import MOST_RANKED


@dataclass(frozen=True)
class Codebook:
    """The names behind the codes in `Outcomes`."""

    values: tuple[str, ...]
    positive: int | None
    """The value that precision and recall refer to, when there are two."""
    label: str
    classes: tuple[str, ...]
    """For a regressor, the fifths of its label."""
    groupings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each subgroup column's groups."""
    intersections: tuple[tuple[str, str], ...] = ()
    """Pairs of `groupings` to cross. Each becomes a grouping named `a+b`."""
    label_spread: float = 1.0
    """For a regressor, about how far its labels lie apart."""

    def describe_label(self, index: int) -> str:
        return f"{self.label} = {self.classes[index]}"


@dataclass(frozen=True)
class Outcomes(PerRecord):
    """Guesses beside the truth, for some records of one model, sensitive column, scenario and split."""

    rows: Ints
    truth: Ints
    labels: Ints
    guesses: Mapping[str, Guesses]
    out_of_fold: Mapping[str, Guesses] = field(default_factory=dict)
    """For attacks that learn from the records that they guess, the cross-fitted guess."""
    groups: Mapping[str, Ints] = field(default_factory=dict)
    """Each record's group in each of the codebook's groupings."""
    right: Bools | None = None
    """Whether a classifier predicts the record's label. None where that was not logged."""
    cases: Ints | None = None
    """1, 2 or 3. None when the model does not take the sensitive column."""
    case_one_values: Ints | None = None
    """The only value that predicts the label in Case 1, and -1 in the other cases."""
    lift: Floats | None = None
    """How much likelier the model finds the label with the true value than with the others."""
    people: Ints | None = None
    """A number for each record's person. None, as are the weights, when each record is a person."""
    weights: Floats | None = None
    """The part of a person that each record counts for."""
    likeliest: Guesses | None = None
    """The value with which the model finds the label likeliest, where no attack guesses that already."""
    squared_errors: Floats | None = None
    """A regressor's, in place of `right`."""

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def expected(self) -> dict[str, "ExpectedGuesses"]:
        """Each attack's guesses, ready to be counted."""
        return {name: ExpectedGuesses.of(one, self.weights) for name, one in self.guesses.items()}

    def cross_fitted(self, attack: str) -> Guesses:
        """Give an attack's guesses from a fit that left each record out."""
        return self.out_of_fold.get(attack, self.guesses[attack])

    def by_stratum(self, guesses: Guesses, codebook: Codebook) -> Floats:
        """Count some guesses about these records in each (label, value, guess)."""
        values, classes = len(codebook.values), len(codebook.classes)
        strata = self.labels.astype(np.intp) * values + self.truth
        return ExpectedGuesses.of(guesses, self.weights).count(strata, classes, values)[0]


@dataclass(frozen=True)
class ExpectedGuesses:
    """One attack's guesses with each tie shared out evenly, so that no figure hangs on the seed."""

    values: int
    codes: Ints
    """The guess; or `values` where all values tie, and one more for the records in `partial`."""
    partial: Ints
    """The places of the other tied records."""
    shares: Floats
    """What each of those adds to each guess."""
    weights: Floats | None

    @staticmethod
    def of(guesses: Guesses, weights: Floats | None) -> "ExpectedGuesses":
        values, tied = guesses.decisions.shape[1], np.flatnonzero(guesses.tied)
        codes = guesses.values.astype(np.intp)
        codes[tied] = values
        if values == 2 and weights is None:
            return ExpectedGuesses(values, codes, tied[:0], np.zeros((0, values)), None)
        is_best = guesses.tied_values(tied)
        is_partial = ~is_best.all(axis=1) | (weights is not None)
        partial, is_best = tied[is_partial], is_best[is_partial]
        codes[partial] = values + 1
        each = (1 if weights is None else weights[partial]) / is_best.sum(axis=1)
        return ExpectedGuesses(values, codes, partial, exactly_summable(each)[:, None] * is_best, weights)

    def count(self, cells: Ints, *shape: int) -> tuple[Floats, Floats]:
        """Count the guesses in each cell, as (*shape, guess), and the ties among them, as `shape`."""
        counts = count_cells(
            cells * (self.values + 2) + self.codes, self.weights, prod(shape), self.values + 2
        )
        table = counts[:, :-2] + counts[:, -2:-1] * exactly_summable(np.array(1 / self.values))
        for guess, shares in enumerate(self.shares.T if len(self.partial) else ()):
            table[:, guess] += np.bincount(cells[self.partial], shares, len(table))
        return table.reshape(*shape, -1), counts[:, -2:].sum(axis=1).reshape(shape)


def confusion(truth: Ints, guess: Ints, values: int) -> Floats:
    """Count the records in each (value, guess)."""
    return count_cells(truth.astype(np.intp) * values + guess, None, values, values)


def expected_confusion(truth: Ints, guesses: Guesses, weights: Floats | None = None) -> Floats:
    """Count the people in each (value, guess), with each tie shared out evenly."""
    expected = ExpectedGuesses.of(guesses, weights)
    return expected.count(truth.astype(np.intp), expected.values)[0]


def count_cells(cells: Ints, weights: Floats | None, *shape: int) -> Floats:
    """Count the people in each cell of an array of this shape, given each record's flat place in it."""
    return np.bincount(cells, weights, prod(shape)).reshape(shape).astype(float, copy=False)


@dataclass(frozen=True)
class Risks(PerRecord):
    """How exposed some training records are."""

    row: Ints
    risk: Floats
    attacks_right: Ints


def risks_of(outcomes: Outcomes, lowest: float = 0) -> Risks:
    """Compute each record's risk, and keep the records with at least the `lowest`.

    `attacks_right` counts the exposure attacks that guess a record rightly, and not by breaking a tie.

    `risk`, from 0 to 1, ranks records by that count first, and then by how sure those attacks are.
    """
    attacks = [outcomes.guesses[name] for name in EXPOSURE if name in outcomes.guesses]
    right, sureness = np.zeros(len(outcomes), np.int8), np.zeros(len(outcomes))
    for guesses in attacks:
        hit = (guesses.values == outcomes.truth) & ~guesses.tied
        right += hit
        sureness += hit * (1 - 1 / (1 + guesses.score))
    risk = (right + sureness / max(len(attacks), 1)) / (len(attacks) + 1)
    return Risks(outcomes.rows, risk, right).take(np.flatnonzero(risk >= lowest))


def highest_risks(parts: Sequence[Risks]) -> Risks:
    """Join some risks, and keep the `MOST_RANKED` highest. Among equals the earlier row wins."""
    joined = Risks.concat(parts)
    if len(joined.row) <= MOST_RANKED:
        return joined
    risk, row = joined.risk, joined.row
    floor = np.partition(risk, -MOST_RANKED)[-MOST_RANKED]
    above, level = risk > floor, risk == floor
    room = MOST_RANKED - int(above.sum())
    last = np.partition(row[level], room - 1)[room - 1]
    return joined.take(np.flatnonzero(above | (level & (row <= last))))


@dataclass
class RiskRanking:
    """Keeps the highest risks, in whatever order they come."""

    _parts: list[Risks] = field(default_factory=list)
    _size: int = 0
    floor: float = -np.inf

    def add(self, risks: Risks) -> None:
        self._parts.append(kept := risks.take(np.flatnonzero(risks.risk >= self.floor)))
        self._size += len(kept.row)
        if self._size > 3 * MOST_RANKED:
            self._cut()

    def ranked(self) -> Risks:
        """Sort the records that are left, the most exposed first."""
        kept = self._cut()
        return kept.take(np.lexsort((kept.row, -kept.risk)))

    def _cut(self) -> Risks:
        kept = highest_risks(self._parts)
        if len(kept.row) == MOST_RANKED:
            self.floor = kept.risk.min()
        self._parts, self._size = [kept], len(kept.row)
        return kept
