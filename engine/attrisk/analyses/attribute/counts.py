"""Count guesses against the truth, overall and in each group.

Counts add across shards, and every metric and interval comes from them. They need not be whole: a tie counts
in equal parts for each tied guess, and a record for its part of a person.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import cast

import numpy as np

from attrisk.analyses.attribute.attacks import WITH_MODEL, WITHOUT_MODEL
from attrisk.analyses.attribute.certainty import lift_histogram
from attrisk.analyses.attribute.outcomes import Codebook, Outcomes, count_cells
from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints, map_arrays
from attrisk.core.errors import InputError
from attrisk.core.metrics import shown_error
from attrisk.data.records import Split
from attrisk.formats.summary import AttackSet, Doubt, Giveaway, GroupKind, Querying

_MOST_CELLS = 1_000_000
_MOST_CROSSED = 2_000  # crossed groups times values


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
    error_sums: Floats | None
    """Of (group, 2): a regressor's squared errors, and the squares of those. It has no `right`."""

    @staticmethod
    def of(
        outcomes: Outcomes, codebook: Codebook, codes: Ints, groups: int, by_label: bool = False
    ) -> "Breakdown":
        """Count some outcomes in so many `groups`. `codes` gives each record's group."""
        values, classes, weights = len(codebook.values), len(codebook.classes), outcomes.weights
        cell = codes * values + outcomes.truth
        if by_label:
            population = count_cells(cell, weights, groups, 1, values)
        else:
            population = count_cells(
                cell * classes + outcomes.labels, weights, groups, values, classes
            ).swapaxes(1, 2)
        counted = {name: one.count(cell, groups, values) for name, one in outcomes.expected.items()}

        def where(chosen: Array) -> Floats:
            return count_cells(codes * 2 + chosen, weights, groups, 2)[:, 1]

        one = outcomes.case_one_values
        return Breakdown(
            population,
            {name: confusions for name, (confusions, _) in counted.items()},
            {name: ties.sum(axis=1) for name, (_, ties) in counted.items()},
            None if outcomes.right is None else where(outcomes.right),
            None if one is None else where(one >= 0),
            None if one is None else where(one == outcomes.truth),
            _summed_errors(outcomes, codebook, codes, groups),
        )

    @property
    def sizes(self) -> Floats:
        return np.asarray(self.population.sum(axis=(1, 2)))

    @property
    def accuracy(self) -> Floats:
        """A classifier's in each group; NaN where it is not known."""
        sizes = np.where(self.sizes > 0, self.sizes, np.nan)
        return np.full(len(sizes), np.nan) if self.right is None else self.right / sizes

    def error(self, group: int) -> float | None:
        """Give a regressor's root mean squared error in a group, if it may be shown."""
        if self.error_sums is None:
            return None
        return shown_error(self.error_sums[group, 0], self.error_sums[group, 1], self.sizes[group])

    def pooled(self, into: Ints, groups: int) -> "Breakdown":
        """Add the groups up to so many coarser ones. `into` gives the one that each belongs to."""
        membership = 1.0 * (into == np.arange(groups)[:, None])
        return cast(Breakdown, map_arrays([self], lambda counts: np.tensordot(membership, counts[0], 1)))

    def pooled_labels(self) -> "Breakdown":
        """Pool a breakdown by label into one group of everybody."""
        pooled: Breakdown = map_arrays([self], lambda counts: counts[0].sum(axis=0, keepdims=True))
        return replace(pooled, population=self.population.swapaxes(0, 1))


def _breakdowns(outcomes: Outcomes, codebook: Codebook) -> tuple[Breakdown, dict[str, Breakdown]]:
    """Count some outcomes by label, and in each grouping.

    Where the groupings cross in few ways, the records are counted once, in those cells, and each grouping is
    pooled from them. Both ways give the same counts.
    """
    labels, classes = outcomes.labels.astype(np.intp), len(codebook.classes)
    groupings = groupings_of(codebook)
    cuts = {
        one.name: (codes, len(one))
        for one in groupings
        if one.kind != "label" and (codes := one.codes(outcomes, codebook)) is not None
    }
    cells, size = labels, classes
    for one in groupings:
        if one.name in cuts and one.kind != "intersection" and size <= _MOST_CROSSED:
            cells, size = cells * len(one) + cuts[one.name][0], size * len(one)
    if size * len(codebook.values) <= _MOST_CROSSED and len(outcomes):
        crossed, example = Breakdown.of(outcomes, codebook, cells, size), np.zeros(size, np.intp)
        example[cells] = np.arange(len(cells))
        by = {name: crossed.pooled(codes[example], groups) for name, (codes, groups) in cuts.items()}
        by_label = crossed.pooled(labels[example], classes)
        by_label = replace(by_label, population=by_label.population.sum(axis=1, keepdims=True))
    else:
        by = {name: Breakdown.of(outcomes, codebook, *cut) for name, cut in cuts.items()}
        by_label = Breakdown.of(outcomes, codebook, labels, classes, True)
    by |= {one.name: by_label for one in groupings if one.kind == "label"}
    return by_label, {one.name: by[one.name] for one in groupings if one.name in by}


def _summed_errors(outcomes: Outcomes, codebook: Codebook, codes: Ints, groups: int) -> Floats | None:
    """Sum the squared errors in each group. They are rounded to a power of two, to add up in any order."""
    if outcomes.squared_errors is None:
        return None
    step = 2.0 ** (np.floor(2 * np.log2(codebook.label_spread)) - 22)
    weighted = outcomes.squared_errors * (1 if outcomes.weights is None else outcomes.weights)
    rounded = np.round(weighted / step) * step
    return np.column_stack([count_cells(codes, part, groups) for part in (rounded, rounded**2)])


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
    record_count: Ints
    """One number, as an array so that it adds up with the rest."""
    reacting_shards: Ints
    """Likewise, in how many shards a candidate changed an answer."""

    @staticmethod
    def of(outcomes: Outcomes, codebook: Codebook, *, reacts: bool = True) -> "Counts":
        """Count some outcomes, overall and in each grouping. `reacts`: a candidate changed some answer."""
        values, classes = len(codebook.values), len(codebook.classes)
        guesses, weights = outcomes.guesses, outcomes.weights
        labels, truth = outcomes.labels.astype(np.intp), outcomes.truth.astype(np.intp)
        by_label, by = _breakdowns(outcomes, codebook)
        out_of_fold = {name: outcomes.by_stratum(one, codebook) for name, one in outcomes.out_of_fold.items()}
        likeliest = None if outcomes.likeliest is None else outcomes.by_stratum(outcomes.likeliest, codebook)
        cells = {name: truth * values + one.values for name, one in guesses.items()}
        paired = lifts = None
        if WITH_MODEL in guesses and WITHOUT_MODEL in guesses:
            both = cells[WITH_MODEL] * values + guesses[WITHOUT_MODEL].values
            paired = count_cells(both, weights, values, values, values)
        if outcomes.lift is not None:
            lifts = lift_histogram(outcomes.lift, labels, truth, weights, classes, values)
        stored = {name: count_cells(cell, weights, values, values) for name, cell in cells.items()}
        return Counts(
            by_label,
            by,
            out_of_fold,
            likeliest,
            stored,
            paired,
            lifts,
            np.array([len(outcomes)]),
            np.array([reacts], int),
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
        return int(self.record_count[0])

    @property
    def reacts(self) -> bool:
        return bool(self.reacting_shards[0])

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


@dataclass(frozen=True)
class Cut:
    """One way to cut a column into levels, on the samples of both splits."""

    column: str
    levels: tuple[str, ...]
    codes: tuple[Ints, ...]
    """For each split, in step with its sample's outcomes."""


@dataclass(frozen=True)
class Rerun:
    """Attacks run again on some training records, with one thing changed."""

    confusions: Mapping[str, Floats]
    """For each attack, (value, guess)."""
    exact: bool = True
    """False when the answers come from a sample of the grid."""


@dataclass(frozen=True)
class Measurements:
    """What scoring is given about one scenario: first what its plan tells, and then what was measured."""

    model: str
    sensitive: str
    unknown: tuple[str, ...]
    codebook: Codebook
    querying: Querying | None = field(default=None, compare=False)
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Why the model does not allow an attack. Any other attack that is absent was left out by the user."""
    giveaways: tuple[Giveaway, ...] = ()
    unvaried_stand_ins: tuple[str, ...] = ()
    """Inputs of the model that help to determine the sensitive value, and that no scenario moves."""
    gaps: tuple[Doubt, ...] = ()
    """Attacks that were due and could not be made."""
    linked: tuple[str, ...] = ()
    """The inputs that move with each candidate."""
    through_hints: bool = False
    """Whether they only hint at a column that the model lacks."""
    is_input: bool = True
    is_pinned: bool = False
    """Whether the model pins its members, as a support vector machine does."""
    blank_of: str | None = None
    """For a finding on who left a column blank, that column."""
    has_people: bool = False
    """Whether some people have several records."""
    repeats_records: bool = False
    overlaps: tuple[Doubt, ...] = ()
    """What the holdout shares with the training split."""

    counts: Mapping[Split, Counts] = field(default_factory=dict)
    """Scoring needs only these; the rest add to the finding."""
    left_out: Mapping[Split, int] = field(default_factory=dict)
    """How many records lack a label or a sensitive value."""
    attack_set: AttackSet | None = None
    sample: Outcomes | None = None
    """The seeded sample of the training split: for AUC, the top 1%, slices and all-right-at-once."""
    holdout_sample: Outcomes | None = None
    cuts: Sequence[Cut] = ()
    """The levels in which to look for memorisation. Exposed slices are sought in each column's first cut."""
    by_split: Mapping[str, Floats] = field(default_factory=dict)
    """To test a column for a shift, its people in (split, level), at one mix of labels and values."""
    what_ifs: Mapping[str, Rerun] = field(default_factory=dict)
    """By what the model would return instead, in words, such as "labels only"."""
    sweep: Mapping[tuple[str, ...], Rerun] = field(default_factory=dict)
    """By the columns hidden."""
    curve: Mapping[int, Rerun] = field(default_factory=dict)
    """Imputation, by the number of labelled records that it learnt from."""

    @property
    def key(self) -> tuple[str, str]:
        """What the scenarios of one finding share."""
        return self.model, self.sensitive

    @property
    def is_used(self) -> bool:
        """Whether any candidate changed any answer, in either split."""
        return any(counts.reacts for counts in self.counts.values())

    @property
    def exact(self) -> bool:
        return self.querying is None or self.querying.exact
