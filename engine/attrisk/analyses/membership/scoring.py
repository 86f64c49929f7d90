"""Measure how many of a model's members the attacks find: overall, for each group, and record by record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.analyses.membership.roc import Roc
from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.formats.summary import Membership, MembershipAttackResult, MembershipGroup, References, Share
from attrisk.formats.tables import MOST_RANKED
from attrisk.policy.gate import UNRULED
from attrisk.references.answers import CohortAnswers, NumericErrors
from attrisk.references.cohort import CohortPeople

FALSE_POSITIVES = 0.01
STRICT_FALSE_POSITIVES = 0.001
_FEWEST_FOR_STRICT = 3_000  # non-members


@dataclass(frozen=True)
class CohortGroups:
    """The label or a subgroup column, with each record's group."""

    kind: Literal["label", "subgroup"]
    column: str
    names: Sequence[str]
    codes: Ints


@dataclass(frozen=True)
class CohortScores:
    """What was measured on the cohort. Every array has a row for each record."""

    rows: Ints
    people: CohortPeople
    model: CohortAnswers
    references: CohortAnswers
    scores: Mapping[str, Floats]
    """By attack."""
    groupings: Sequence[CohortGroups]
    is_matched: bool = False
    """Whether the holdout was thinned to the training split's mix of labels."""
    errors: NumericErrors | None = None


@dataclass(frozen=True)
class MembershipRisks:
    """Some training records, the most exposed first. This is about individuals, so no report shows it."""

    row: Ints
    score: Floats
    false_positive_rate: Floats


class ScoredMembership(NamedTuple):
    """One model's figures, and its most exposed records."""

    membership: Membership
    risks: MembershipRisks | None = None


def assess_membership(model: str, recipe: str, measured: CohortScores) -> ScoredMembership:
    """Score the attacks, and rank the training records. `recipe` describes the references' settings."""
    people, is_member, errors = measured.people, measured.model.trained_on, measured.errors
    members, non_members = int(people.is_member.sum()), int((~people.is_member).sum())
    if min(members, non_members) < limits.SMALLEST_GROUP:
        return ScoredMembership(Membership(model=model, **UNRULED))

    scores = {name: people.mean(own) for name, own in measured.scores.items()}
    rocs = {name: Roc.of(own, people.is_member) for name, own in scores.items()}
    results = {name: _result(name, roc, non_members) for name, roc in rocs.items()}
    attacks = [name for name in results if MEMBERSHIP_ATTACKS[name].sees_model]
    (baseline,) = (one for name, one in results.items() if name not in attacks)
    best, tpr = _best({name: rocs[name] for name in attacks}, family=1)
    is_right = measured.model.is_right
    is_shifted = baseline.auc.low > 0.5 or baseline.tpr.low > FALSE_POSITIVES
    thinned = (
        "The holdout has another mix of labels than the training split. It was thinned to match, which "
        f"leaves {non_members:,} people."
    )
    membership = Membership(
        model=model,
        **UNRULED,
        attack=best,
        tpr=tpr,
        auc=results[best].auc,
        attacks=tuple(results[name] for name in attacks),
        baseline=baseline,
        explained=max(baseline.tpr.high, FALSE_POSITIVES) if is_shifted else None,
        groups=_groups(people, {name: scores[name] for name in attacks}, measured.groupings),
        members=members,
        non_members=non_members,
        by_person=len(people.is_member) < len(is_member),
        accuracy={"train": is_right[is_member].mean(), "holdout": is_right[~is_member].mean()},
        references=_references(recipe, measured.references, is_member[:, None]),
        notes=(thinned,) if measured.is_matched else (),
        tolerance=errors.tolerance if errors else None,
        error=dict(errors.by_split) if errors else {},
    )
    members_scores = scores[best][people.of_record[is_member]]
    risks = rank_members(measured.rows[is_member], members_scores, scores[best][~people.is_member])
    return ScoredMembership(membership, risks)


def rank_members(rows: Ints, scores: Floats, non_members: Floats) -> MembershipRisks:
    """Keep the records with the highest scores, each with the share of non-members who score as high."""
    top = np.lexsort((rows, -scores))[:MOST_RANKED]
    rates = (len(non_members) - np.searchsorted(np.sort(non_members), scores[top])) / len(non_members)
    return MembershipRisks(rows[top], scores[top], rates)


def _result(attack: str, roc: Roc, non_members: int) -> MembershipAttackResult:
    return MembershipAttackResult(
        attack=attack,
        description=MEMBERSHIP_ATTACKS[attack].description,
        tpr=roc.tpr_interval(FALSE_POSITIVES),
        strict_tpr=roc.tpr_interval(STRICT_FALSE_POSITIVES) if non_members >= _FEWEST_FOR_STRICT else None,
        auc=roc.auc(),
        roc=roc.points(),
    )


def _best(rocs: Mapping[str, Roc], family: int) -> tuple[str, Share]:
    """Pick the attack that finds most members, with bounds that cover whichever is truly the best."""
    shares = {name: roc.tpr_interval(FALSE_POSITIVES, family, len(rocs)) for name, roc in rocs.items()}
    best = max(shares, key=lambda name: (shares[name].value, rocs[name].auc().value))
    low, high = max(one.low for one in shares.values()), max(one.high for one in shares.values())
    return best, Share(value=shares[best].value, low=low, high=high)


def _groups(
    people: CohortPeople, scores: Mapping[str, Floats], groupings: Sequence[CohortGroups]
) -> tuple[MembershipGroup, ...]:
    """Measure each group that has enough members to be shown. The intervals hold together."""
    shown = [
        (grouping, name, among)
        for grouping in groupings
        for name, among in _people_by_group(people, grouping)
        if people.is_member[among].sum() >= limits.SMALLEST_GROUP
    ]

    def measured(grouping: CohortGroups, name: str, among: Ints) -> MembershipGroup:
        members = int(people.is_member[among].sum())
        is_measured = len(among) - members >= limits.SMALLEST_GROUP
        attack, tpr = (
            _best(
                {one: Roc.of(own[among], people.is_member[among]) for one, own in scores.items()}, len(shown)
            )
            if is_measured
            else (None, None)
        )
        return MembershipGroup(
            kind=grouping.kind,
            group_by=grouping.column,
            group=name,
            members=members,
            non_members=len(among) - members if is_measured else None,
            attack=attack,
            tpr=tpr,
        )

    return tuple(measured(*one) for one in shown)


def _people_by_group(people: CohortPeople, grouping: CohortGroups) -> Iterator[tuple[str, Ints]]:
    """List, for each group, the people who have a record in it."""
    count = len(people.is_member)
    groups, who = np.divmod(np.unique(grouping.codes.astype(np.int64) * count + people.of_record), count)
    starts = np.searchsorted(groups, np.arange(1, len(grouping.names)))
    return zip(grouping.names, np.split(who, starts), strict=True)


def _references(recipe: str, answers: CohortAnswers, is_member: Bools) -> References | None:
    if not (count := answers.confidence.shape[1]):
        return None
    alike = {"train": is_member & answers.trained_on, "holdout": ~is_member & ~answers.trained_on}
    return References(
        count=count,
        records=int(answers.trained_on.sum()) // count,
        recipe=recipe,
        accuracy={split: answers.is_right[own].sum() / max(own.sum(), 1) for split, own in alike.items()},
    )
