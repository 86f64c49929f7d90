"""What the scoring of a membership test is given."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from attrisk.arrays import Bools, Floats, Ints, map_arrays
from attrisk.data.records import Split


@dataclass(frozen=True)
class CohortAnswers:
    """What one model says about each record of a cohort; or several, as (record, model)."""

    confidence: Floats
    is_right: Bools
    trained_on: Bools
    by_sigma: Floats | None = None
    """A regressor's confidence by the normal density alone."""

    def of_models(self, which: int | slice) -> "CohortAnswers":
        """Select one or some of several models."""
        chosen: CohortAnswers = map_arrays([self], lambda parts: np.ascontiguousarray(parts[0][:, which]))
        return chosen


@dataclass(frozen=True)
class NumericErrors:
    """How far a regressor's answers lie from the labels."""

    tolerance: float
    """Within this, an answer counts as right."""
    by_split: Mapping[str, float | None]
    """The audited model's root mean squared error, where it may be shown."""


@dataclass(frozen=True)
class CohortGroups:
    """The label or a subgroup column, with each record's group."""

    kind: Literal["label", "subgroup"]
    column: str
    names: Sequence[str]
    codes: Ints


@dataclass(frozen=True)
class CohortPeople:
    """The people behind a cohort's records, numbered from 0."""

    of_record: Ints
    is_member: Bools
    records: Ints
    """How many each person has."""

    def mean(self, by_record: Floats) -> Floats:
        """Average each person's records."""
        return np.asarray(np.bincount(self.of_record, by_record) / self.records)


@dataclass(frozen=True)
class MembershipEvidence:
    """What was measured on the cohort. Every array has a row for each record."""

    rows: Ints
    people: Ints
    model: CohortAnswers
    references: CohortAnswers
    scores: Mapping[str, Floats]
    """By attack."""
    groupings: Sequence[CohortGroups]
    is_matched: bool = False
    """Whether the holdout was thinned to the training split's mix of labels."""
    errors: NumericErrors | None = None

    @functools.cached_property
    def by_person(self) -> CohortPeople:
        _, first, person, records = np.unique(
            self.people, return_index=True, return_inverse=True, return_counts=True
        )
        return CohortPeople(person, self.model.trained_on[first], records)


@dataclass(frozen=True)
class MembershipSetup:
    """What else bears on the verdict."""

    model: str
    recipe: str | None
    """Where the references' settings come from."""
    no_trainer: str | None
    """Why the model cannot be refitted."""
    failure: str | None
    """Why some reference could not be fitted."""
    shares: Mapping[Split, float]
    """How much of each split the cohort has."""
    full_sample_size: int | None
    """If it has only part of the training split, the `membership.sample` that would take all."""
    overlaps: Sequence[str]
    """What the holdout shares with the training split."""
    reads_margins: bool
    """Whether the model's margins stand in for its probabilities."""
