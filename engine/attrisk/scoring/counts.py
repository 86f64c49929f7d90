"""Count guesses against the truth, overall and in each group.

Counts add across shards, and every metric and interval comes from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import cast

import numpy as np

from attrisk import limits
from attrisk.arrays import Array, Bools, Ints, PerRecord, map_arrays
from attrisk.attacks import WITH_MODEL, WITHOUT_MODEL
from attrisk.attacks.shared.fit_and_guess import Guesses
from attrisk.errors import InputError
from attrisk.formats.summary import GroupKind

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


@dataclass(frozen=True)
class Outcomes(PerRecord):
    """Guesses beside the truth, for some records of one model, sensitive column, scenario and split."""

    rows: Ints
    truth: Ints
    labels: Ints
    guesses: Mapping[str, Guesses]
    out_of_fold: Mapping[str, Ints] = field(default_factory=dict)
    """For attacks that learn from the records that they guess, the cross-fitted guess."""
    groups: Mapping[str, Ints] = field(default_factory=dict)
    """Each record's group in each of the codebook's groupings."""
    right: Bools | None = None
    """Whether the target predicts the record's label. None where that was not logged."""
    cases: Ints | None = None
    """1, 2 or 3. None when the model does not take the sensitive column."""
    case_one_values: Ints | None = None
    """The only value that predicts the label in Case 1, and -1 in the other cases."""

    def __len__(self) -> int:
        return len(self.rows)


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

    population: Ints
    """(group, label, value). The label's axis has length 1 when the groups are the labels."""
    confusions: Mapping[str, Ints]
    """For each attack, (group, value, guess)."""
    ties: Mapping[str, Ints]
    right: Ints | None
    """Records whose label the target predicts."""
    case_one: Ints | None
    case_one_right: Ints | None

    @staticmethod
    def of(
        outcomes: Outcomes, codebook: Codebook, codes: Ints, groups: int, by_label: bool = False
    ) -> "Breakdown":
        """Count some outcomes in so many `groups`. `codes` gives each record's group."""
        values = len(codebook.values)
        cell = codes * values + outcomes.truth
        if by_label:
            population = _count(cell, groups, 1, values)
        else:
            classes = len(codebook.classes)
            population = _count(cell * classes + outcomes.labels, groups, values, classes).swapaxes(1, 2)
        cell *= values
        guesses = outcomes.guesses.items()

        def where(chosen: Array) -> Ints:
            return _count(codes * 2 + chosen, groups, 2)[:, 1]

        one = outcomes.case_one_values
        return Breakdown(
            population,
            {name: _count(cell + guessed.values, groups, values, values) for name, guessed in guesses},
            {name: where(guessed.tied) for name, guessed in guesses},
            None if outcomes.right is None else where(outcomes.right),
            None if one is None else where(one >= 0),
            None if one is None else where(one == outcomes.truth),
        )

    @property
    def sizes(self) -> Ints:
        return np.asarray(self.population.sum(axis=(1, 2)))

    def pooled_labels(self) -> "Breakdown":
        """Pool a breakdown by label into one group of everybody."""
        pooled: Breakdown = map_arrays([self], lambda counts: counts[0].sum(axis=0, keepdims=True))
        return replace(pooled, population=self.population.swapaxes(0, 1))


@dataclass(frozen=True)
class Counts:
    """The counts of any number of records of one model, sensitive column, scenario and split."""

    overall: Breakdown
    """One group, of everybody."""
    by: Mapping[str, Breakdown]
    """By the grouping's name."""
    out_of_fold: Mapping[str, Ints]
    """(value, guess) for each cross-fitted guess."""
    paired: Ints | None
    """(value, guess with the model, guess without it), for the added leakage."""

    @staticmethod
    def of(outcomes: Outcomes, codebook: Codebook) -> "Counts":
        """Count some outcomes, overall and in each of the codebook's groupings."""
        values, guesses = len(codebook.values), outcomes.guesses
        labels = Breakdown.of(
            outcomes, codebook, outcomes.labels.astype(np.intp), len(codebook.classes), True
        )
        by = {}
        for grouping in groupings_of(codebook):
            if grouping.kind == "label":
                by[grouping.name] = labels
            elif (codes := grouping.codes(outcomes, codebook)) is not None:
                by[grouping.name] = Breakdown.of(outcomes, codebook, codes, len(grouping))
        out_of_fold = {
            name: confusion(outcomes.truth, guess, values) for name, guess in outcomes.out_of_fold.items()
        }
        paired = None
        if WITH_MODEL in guesses and WITHOUT_MODEL in guesses:
            cell = outcomes.truth.astype(np.intp) * values + guesses[WITH_MODEL].values
            paired = _count(cell * values + guesses[WITHOUT_MODEL].values, values, values, values)
        return Counts(labels.pooled_labels(), by, out_of_fold, paired)

    @property
    def n(self) -> int:
        return int(self.overall.sizes[0])

    @property
    def attacks(self) -> tuple[str, ...]:
        return tuple(self.overall.confusions)

    def confusion(self, attack: str) -> Ints:
        return np.asarray(self.overall.confusions[attack][0])

    def __add__(self, other: "Counts") -> "Counts":
        if not self.n or not other.n:
            return self if self.n else other
        return cast(Counts, map_arrays([self, other], lambda both: both[0] + both[1]))


def confusion(truth: Ints, guess: Ints, values: int) -> Ints:
    """Count the records in each (value, guess)."""
    return _count(truth.astype(np.intp) * values + guess, values, values)


def _count(cells: Ints, *shape: int) -> Ints:
    return np.bincount(cells, minlength=prod(shape)).reshape(shape)
