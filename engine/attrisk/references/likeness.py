"""Compare how closely a model fits its members with how closely its reference models fit theirs.

The attacks take for granted that the references are trained as the model was, on the training split alone. A
gap is how much more confident a model is, on average, about the people that it was fitted on.
"""

import math
from dataclasses import dataclass

import numpy as np

from attrisk.core.arrays import Bools, Floats, sum_last
from attrisk.references.answers import CohortAnswers
from attrisk.references.cohort import CohortPeople

_CLEAR = 2.5  # standard errors
_SMALL_GAP = 0.005
_FAR_WIDER, _FAR_NARROWER = 2, 0.3  # times the references' gap


@dataclass(frozen=True)
class ReferenceMismatch:
    """The ways in which a model is surely unlike its references."""

    are_looser: bool = False
    """Its gap is far wider than theirs, as with a simpler recipe, or a trainer that ignores its records."""
    knows_holdout: bool = False
    """Its gap is far narrower, and it treats the holdout as they treat their own records."""
    lacks_members: bool = False
    """Its gap is far narrower, and it treats the training split as they treat strangers."""


def reference_mismatch(
    model: CohortAnswers, references: CohortAnswers, people: CohortPeople
) -> ReferenceMismatch:
    """Compare the model's gap with the references'. More records narrow a gap about in step."""
    if not references.confidence.size:
        return ReferenceMismatch()
    is_member = people.is_member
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
    gap = members.mean() - others.mean()
    error = math.sqrt(members.var() / len(members) + others.var() / len(others))
    return float(gap - _CLEAR * error), float(gap + _CLEAR * error)
