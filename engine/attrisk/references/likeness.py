"""Compare how closely a model fits its members with how closely its reference models fit theirs.

The attacks take for granted that the references are trained as the model was, on the training split alone. A
gap is how much more confident a model is, on average, about the people that it was fitted on.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from attrisk.core.arrays import Bools, Floats, Ints, sum_last
from attrisk.data.records import Split
from attrisk.references.answers import CohortAnswers, NumericErrors

_CLEAR = 2.5  # standard errors
_SMALL_GAP = 0.005
_FAR_WIDER, _FAR_NARROWER = 2, 0.3  # times the references' gap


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


@dataclass(frozen=True)
class ReferenceMismatch:
    """The ways in which a model is surely unlike its references."""

    are_looser: bool = False
    """Its gap is far wider than theirs, as with a simpler recipe, or a trainer that ignores its records."""
    knows_holdout: bool = False
    """Its gap is far narrower, and it treats the holdout as they treat their own records."""
    lacks_members: bool = False
    """Its gap is far narrower, and it treats the training split as they treat strangers."""


def reference_mismatch(evidence: MembershipEvidence) -> ReferenceMismatch:
    """Compare the model's gap with the references'. More records narrow a gap about in step."""
    model, references = evidence.model, evidence.references
    if not references.confidence.size:
        return ReferenceMismatch()
    people, is_member = evidence.by_person, evidence.by_person.is_member
    own = people.mean(model.confidence)
    inside = people.mean(_mean_of(references.confidence, references.trained_on))
    outside = people.mean(_mean_of(references.confidence, ~references.trained_on))
    theirs = max(float(np.mean(inside - outside)), 0)
    more_records = references.trained_on.mean() / model.trained_on.mean()
    # Taking off what is usual for each person is more precise, unless the references know the members too.
    (low, high), (plain_low, _) = _gap_bounds(own - outside, is_member), _gap_bounds(own, is_member)
    is_narrow = theirs > _SMALL_GAP and high < _FAR_NARROWER * theirs * min(more_records, 1)
    is_at_home = np.mean((own - outside)[~is_member]) > theirs * min(more_records, 1) / 3
    return ReferenceMismatch(
        are_looser=_answer_alike(references.confidence)
        or max(low, plain_low) > _FAR_WIDER * theirs * max(more_records, 1) + _SMALL_GAP,
        knows_holdout=bool(is_narrow and is_at_home),
        lacks_members=bool(is_narrow and not is_at_home),
    )


def _answer_alike(confidence: Floats) -> bool:
    """Tell whether a pair gives the same varied scores, as when a trainer hands back the audited model."""
    first, second = confidence.T[:2]
    return np.array_equal(first, second) and not np.isin(first, (0, 1)).all() and np.ptp(first) > 0


def _mean_of(confidence: Floats, which: Bools) -> Floats:
    """Average some of each record's references; all of them, for a rare label that every one was given."""
    which = which | ~which.any(axis=1, keepdims=True)
    return sum_last(confidence * which) / sum_last(which)


def _gap_bounds(values: Floats, is_member: Bools) -> tuple[float, float]:
    members, others = values[is_member], values[~is_member]
    gap, error = (
        members.mean() - others.mean(),
        math.sqrt(members.var() / len(members) + others.var() / len(others)),
    )
    return float(gap - _CLEAR * error), float(gap + _CLEAR * error)
