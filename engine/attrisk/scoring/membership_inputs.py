"""What the scoring of a membership test is given."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from attrisk.arrays import Bools, Floats, Ints, map_arrays
from attrisk.attacks.shared.error_model import ErrorModel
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
    """Within this, an answer counts as right. It is the error on records that a model never saw."""
    by_split: Mapping[str, float]
    """The audited model's root mean squared error."""


def judge_numbers(
    answers: Floats, trained_on: Bools, labels: Floats, groups: Ints
) -> tuple[CohortAnswers, NumericErrors]:
    """Set regressors' answers, of (record, model) with the audited model first, against the labels.

    The usual error is the references' on the records that they left out; without any, the model's own.
    """
    judges = slice(1 if answers.shape[1] > 1 else 0, None)
    is_unseen = ~trained_on[:, judges]
    record, model = np.nonzero(is_unseen | ~is_unseen.any())
    errors = ErrorModel.of(
        answers[:, judges][record, model], labels[record], groups[record], groups.max() + 1
    )
    distances, splits = (
        np.abs(answers - labels[:, None]),
        {"train": trained_on[:, 0], "holdout": ~trained_on[:, 0]},
    )
    judged = CohortAnswers(
        errors.likelihood(distances, answers[:, judges].mean(axis=1)),
        distances <= errors.sigma,
        trained_on,
        np.exp(-np.square(distances / errors.sigma) / 2),
    )
    by_split = {
        name: float(np.sqrt(np.mean(distances[own, 0] ** 2))) for name, own in splits.items() if own.any()
    }
    return judged, NumericErrors(errors.sigma, by_split)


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
class Circumstances:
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
    whole: int | None
    """If it has only part of the training split, the `membership.sample` that would take all."""
    overlaps: Sequence[str]
    """What the holdout shares with the training split."""
    reads_margins: bool
    """Whether the model's margins stand in for its probabilities."""
