"""Count guesses against the truth, overall and in each group.

Counts add across shards, and every metric and interval comes from them. They need not be whole: a tie counts
in equal parts for each tied guess, and a record for its part of a person.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import cast

import numpy as np

from attrisk import limits
from attrisk.arrays import Array, Bools, Floats, Ints, PerRecord, exactly_summable, map_arrays
from attrisk.attacks import WITH_MODEL, WITHOUT_MODEL
from attrisk.attacks.shared.fit_and_guess import Guesses
from attrisk.errors import InputError
from attrisk.formats.summary import GroupKind
from attrisk.scoring.certainty import lift_histogram

_MOST_CELLS = 1_000_000


@dataclass(frozen=True)
class Codebook:
    """The names behind the codes in `Outcomes`."""

    values: tuple[str, ...]
    positive: int | None
    """The value that precision and recall refer to, when there are two."""
    label: str
    classes: tuple[str, ...]
    groupings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each subgroup column's groups."""
    intersections: tuple[tuple[str, str], ...] = ()
    """Pairs of `groupings` to cross. Each becomes a grouping named `a+b`."""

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
    """Whether the target predicts the record's label. None where that was not logged."""
    cases: Ints | None = None
    """1, 2 or 3. None when the model does not take the sensitive column."""
    case_one_values: Ints | None = None
    """The only value that predicts the label in Case 1, and -1 in the other cases."""
    reacts: Bools | None = None
    """Whether any candidate changes the answer. None when the model does not take the sensitive column."""
    lift: Floats | None = None
    """How much likelier the model finds the label with the true value than with the others."""
    people: Ints | None = None
    """A number for each record's person. None, as are the weights, when each record is a person."""
    weights: Floats | None = None
    """The part of a person that each record counts for."""
    likeliest: Guesses | None = None
    """The value with which the model finds the label likeliest, where no attack guesses that already."""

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
        counts = _count(cells * (self.values + 2) + self.codes, self.weights, prod(shape), self.values + 2)
        table = counts[:, :-2] + counts[:, -2:-1] * exactly_summable(np.array(1 / self.values))
        for guess, shares in enumerate(self.shares.T if len(self.partial) else ()):
            table[:, guess] += np.bincount(cells[self.partial], shares, len(table))
        return table.reshape(*shape, -1), counts[:, -2:].sum(axis=1).reshape(shape)


@dataclass(frozen=True)
class Grouping:
    """One way of splitting the records into groups: a `group_by` of the metrics."""

    kind: GroupKind
    name: str
    columns: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    """Each group's level in each of the columns."""

    def __len__(self) -> int:
        return len(self.levels)

    def group(self, index: int) -> str:
        return "+".join(self.levels[index])

    def describe(self, index: int) -> str:
        if self.kind == "case":
            return f"Case {self.group(index)}"
        pairs = zip(self.columns, self.levels[index], strict=True)
        return " and ".join(f"{column} = {level}" for column, level in pairs)

    def codes(self, outcomes: Outcomes, codebook: Codebook) -> Ints | None:
        """Find each record's group; None for the cases of a model that has none."""
        if self.kind == "case":
            return None if outcomes.cases is None else outcomes.cases.astype(np.intp) - 1
        if self.kind == "label":
            return outcomes.labels.astype(np.intp, copy=False)
        codes = np.zeros(len(outcomes), np.intp)
        for column in self.columns:
            codes = codes * len(codebook.groupings[column]) + outcomes.groups[column]
        return codes


def groupings_of(codebook: Codebook) -> tuple[Grouping, ...]:
    """List cases, labels, subgroups and the intersections that fit, each under a name of its own."""
    found: dict[str, Grouping] = {}

    def add(kind: GroupKind, columns: tuple[str, ...], *levels: tuple[str, ...]) -> None:
        name = "+".join(columns)
        while not name or name in found:
            name += f" ({kind})"
        found[name] = Grouping(kind, name, columns, tuple(product(*levels)))

    add("case", ("case",), ("1", "2", "3"))
    for column, groups in codebook.groupings.items():
        if not _fits(len(groups), codebook):
            raise InputError(
                f"subgroups: {column!r} has {len(groups):,} groups, too many to count against "
                f"{len(codebook.values)} sensitive values and {len(codebook.classes)} labels. "
                "Choose a coarser column."
            )
        add("subgroup", (column,), groups)
    if codebook.label not in codebook.groupings:
        add("label", (codebook.label,), codebook.classes)
    for pair in codebook.intersections:
        if _can_cross(pair, codebook):
            add("intersection", pair, *(codebook.groupings[column] for column in pair))
    return tuple(found.values())


def _can_cross(pair: tuple[str, str], codebook: Codebook) -> bool:
    groups = len(codebook.groupings[pair[0]]) * len(codebook.groupings[pair[1]])
    return groups <= limits.GROUPS and _fits(groups, codebook)


def _fits(groups: int, codebook: Codebook) -> bool:
    values = len(codebook.values)
    return groups * values * max(values, len(codebook.classes)) <= _MOST_CELLS


@dataclass(frozen=True)
class Breakdown:
    """The counts in each group of one grouping. The group is always the first axis."""

    population: Floats
    """(group, label, value). The label's axis has length 1 when the groups are the labels."""
    confusions: Mapping[str, Floats]
    """For each attack, (group, value, guess)."""
    ties: Mapping[str, Floats]
    right: Floats | None
    """Records whose label the target predicts."""
    case_one: Floats | None
    case_one_right: Floats | None

    @staticmethod
    def of(
        outcomes: Outcomes, codebook: Codebook, codes: Ints, groups: int, by_label: bool = False
    ) -> "Breakdown":
        """Count some outcomes in so many `groups`. `codes` gives each record's group."""
        values, classes, weights = len(codebook.values), len(codebook.classes), outcomes.weights
        cell = codes * values + outcomes.truth
        if by_label:
            population = _count(cell, weights, groups, 1, values)
        else:
            population = _count(cell * classes + outcomes.labels, weights, groups, values, classes).swapaxes(
                1, 2
            )
        counted = {name: one.count(cell, groups, values) for name, one in outcomes.expected.items()}

        def where(chosen: Array) -> Floats:
            return _count(codes * 2 + chosen, weights, groups, 2)[:, 1]

        one = outcomes.case_one_values
        return Breakdown(
            population,
            {name: confusions for name, (confusions, _) in counted.items()},
            {name: ties.sum(axis=1) for name, (_, ties) in counted.items()},
            None if outcomes.right is None else where(outcomes.right),
            None if one is None else where(one >= 0),
            None if one is None else where(one == outcomes.truth),
        )

    @property
    def sizes(self) -> Floats:
        return np.asarray(self.population.sum(axis=(1, 2)))

    def pooled_labels(self) -> "Breakdown":
        """Pool a breakdown by label into one group of everybody."""
        pooled: Breakdown = map_arrays([self], lambda counts: counts[0].sum(axis=0, keepdims=True))
        return replace(pooled, population=self.population.swapaxes(0, 1))


@dataclass(frozen=True)
class Counts:
    """The counts of any number of records of one model, sensitive column, scenario and split."""

    by_label: Breakdown
    by: Mapping[str, Breakdown]
    """By the grouping's name."""
    out_of_fold: Mapping[str, Floats]
    """(label, value, guess) for each cross-fitted guess."""
    likeliest: Floats | None
    """The same for the value with which the model finds the label likeliest."""
    stored: Mapping[str, Floats]
    """(value, guess) for each attack's stored guesses, whose ties the seed has broken."""
    paired: Floats | None
    """(value, guess with the model, guess without it), for the added leakage."""
    lifts: Floats | None
    """The histogram of the lifts."""
    rows: Ints
    """How many records there are, and how many of those have an answer that a candidate changes."""

    @staticmethod
    def of(outcomes: Outcomes, codebook: Codebook) -> "Counts":
        """Count some outcomes, overall and in each of the codebook's groupings."""
        values, classes = len(codebook.values), len(codebook.classes)
        guesses, weights = outcomes.guesses, outcomes.weights
        labels, truth = outcomes.labels.astype(np.intp), outcomes.truth.astype(np.intp)
        by_label = Breakdown.of(outcomes, codebook, labels, classes, True)
        by = {}
        for grouping in groupings_of(codebook):
            if grouping.kind == "label":
                by[grouping.name] = by_label
            elif (codes := grouping.codes(outcomes, codebook)) is not None:
                by[grouping.name] = Breakdown.of(outcomes, codebook, codes, len(grouping))
        out_of_fold = {name: outcomes.by_stratum(one, codebook) for name, one in outcomes.out_of_fold.items()}
        likeliest = None if outcomes.likeliest is None else outcomes.by_stratum(outcomes.likeliest, codebook)
        cells = {name: truth * values + one.values for name, one in guesses.items()}
        paired = lifts = None
        if WITH_MODEL in guesses and WITHOUT_MODEL in guesses:
            both = cells[WITH_MODEL] * values + guesses[WITHOUT_MODEL].values
            paired = _count(both, weights, values, values, values)
        if outcomes.lift is not None:
            lifts = lift_histogram(outcomes.lift, labels, truth, weights, classes, values)
        reacting = 0 if outcomes.reacts is None else np.count_nonzero(outcomes.reacts)
        stored = {name: _count(cell, weights, values, values) for name, cell in cells.items()}
        return Counts(
            by_label,
            by,
            out_of_fold,
            likeliest,
            stored,
            paired,
            lifts,
            np.array([len(outcomes), reacting]),
        )

    @functools.cached_property
    def overall(self) -> Breakdown:
        """One group, of everybody."""
        return self.by_label.pooled_labels()

    @property
    def n(self) -> int:
        """How many people there are."""
        return int(self.overall.sizes[0])

    @property
    def records(self) -> int:
        return int(self.rows[0])

    @property
    def reacts(self) -> bool:
        return bool(self.rows[1])

    @property
    def strata(self) -> Floats:
        """The people in each (label, value)."""
        return self.by_label.population[:, 0]

    @property
    def attacks(self) -> tuple[str, ...]:
        return tuple(self.by_label.confusions)

    def confusion(self, attack: str) -> Floats:
        return np.asarray(self.overall.confusions[attack][0])

    def cross_fitted(self, attack: str) -> Floats:
        """Give (label, value, guess) for an attack that was not fitted on the records that it guesses."""
        return self.out_of_fold.get(attack, self.by_label.confusions[attack])

    def __add__(self, other: "Counts") -> "Counts":
        if not self.records or not other.records:
            return self if self.records else other
        return cast(Counts, map_arrays([self, other], lambda both: both[0] + both[1]))


def confusion(truth: Ints, guess: Ints, values: int) -> Floats:
    """Count the records in each (value, guess)."""
    return _count(truth.astype(np.intp) * values + guess, None, values, values)


def expected_confusion(truth: Ints, guesses: Guesses, weights: Floats | None = None) -> Floats:
    """Count the people in each (value, guess), with each tie shared out evenly."""
    expected = ExpectedGuesses.of(guesses, weights)
    return expected.count(truth.astype(np.intp), expected.values)[0]


def _count(cells: Ints, weights: Floats | None, *shape: int) -> Floats:
    return np.bincount(cells, weights, prod(shape)).reshape(shape).astype(float, copy=False)
