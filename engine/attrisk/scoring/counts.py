"""Confusion counts. They add across shards, and every metric and interval comes from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import TypeVar

import numpy as np

from attrisk.arrays import Array, Ints
from attrisk.scoring.groupings import groupings_of
from attrisk.scoring.outcomes import Layout, Outcomes

_Addable = TypeVar("_Addable", "Breakdown", Array)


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
        outcomes: Outcomes, layout: Layout, codes: Ints, groups: int, by_label: bool = False
    ) -> "Breakdown":
        values = len(layout.values)
        cell = codes * values + outcomes.truth
        if by_label:
            population = _count(cell, groups, 1, values)
        else:
            classes = len(layout.classes)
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
        """The breakdown by label, as one group."""

        def pool(counts: Ints) -> Ints:
            return np.asarray(counts.sum(axis=0, keepdims=True))

        return Breakdown(
            self.population.swapaxes(0, 1),
            {name: pool(counts) for name, counts in self.confusions.items()},
            {name: pool(counts) for name, counts in self.ties.items()},
            *(
                None if part is None else pool(part)
                for part in (self.right, self.case_one, self.case_one_right)
            ),
        )

    def __add__(self, other: "Breakdown") -> "Breakdown":
        return Breakdown(
            self.population + other.population,
            _add_each(self.confusions, other.confusions),
            _add_each(self.ties, other.ties),
            _add(self.right, other.right),
            _add(self.case_one, other.case_one),
            _add(self.case_one_right, other.case_one_right),
        )


@dataclass(frozen=True)
class Counts:
    """Any number of records of one (model, sensitive column, scenario, split)."""

    overall: Breakdown
    """One group, of everybody."""
    by: Mapping[str, Breakdown]
    """By the grouping's name."""
    apart: Mapping[str, Ints]
    """(value, guess) for each cross-fitted guess."""
    paired: Ints | None
    """(value, informed's guess, imputation's guess)."""

    @staticmethod
    def of(outcomes: Outcomes, layout: Layout) -> "Counts":
        values, guesses = len(layout.values), outcomes.guesses
        labels = Breakdown.of(outcomes, layout, outcomes.labels.astype(np.intp), len(layout.classes), True)
        by = {}
        for grouping in groupings_of(layout):
            if grouping.kind == "label":
                by[grouping.name] = labels
            elif (codes := grouping.codes(outcomes, layout)) is not None:
                by[grouping.name] = Breakdown.of(outcomes, layout, codes, len(grouping))
        apart = {name: confusion(outcomes.truth, guess, values) for name, guess in outcomes.apart.items()}
        paired = None
        if "informed" in guesses and "imputation" in guesses:
            cell = outcomes.truth.astype(np.intp) * values + guesses["informed"].values
            paired = _count(cell * values + guesses["imputation"].values, values, values, values)
        return Counts(labels.pooled_labels(), by, apart, paired)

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
        return Counts(
            self.overall + other.overall,
            _add_each(self.by, other.by),
            _add_each(self.apart, other.apart),
            _add(self.paired, other.paired),
        )


def confusion(truth: Ints, guess: Ints, values: int) -> Ints:
    """Counts as (value, guess)."""
    return _count(truth.astype(np.intp) * values + guess, values, values)


def _count(cells: Ints, *shape: int) -> Ints:
    return np.bincount(cells, minlength=prod(shape)).reshape(shape)


def _add(first: Ints | None, second: Ints | None) -> Ints | None:
    return None if first is None or second is None else first + second


def _add_each(first: Mapping[str, _Addable], second: Mapping[str, _Addable]) -> dict[str, _Addable]:
    assert first.keys() == second.keys(), "every shard is counted in the same way"
    return {name: first[name] + second[name] for name in first}
