"""Measure how many members the attacks find: overall, for each group, and record by record.

The game is played twice. The audited model's members are set against its holdout. And each member is set
against themselves, in the references that had them and in those that did not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.analyses.membership.attacks.knowledge import MembershipAttack, MembershipKnowledge
from attrisk.analyses.membership.roc import Roc
from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.limits import FALSE_POSITIVES
from attrisk.formats.summary import (
    MembersFound,
    Membership,
    MembershipAttackResult,
    MembershipGroup,
    References,
    Share,
)
from attrisk.formats.tables import MOST_RANKED
from attrisk.learners.known import KnownRecords
from attrisk.policy.gate import UNRULED
from attrisk.references.answers import AnswerLog, CohortAnswers, read_answers
from attrisk.references.cohort import BLOCK, Cohort
from attrisk.references.groups import RecordGroup

STRICT_FALSE_POSITIVES = 0.001
MOST = 0.5  # of a group that is too small for a figure of its own
_DESCRIPTIONS = {name: one.description for name, one in MEMBERSHIP_ATTACKS.items()}
_FEWEST_FOR_STRICT = 3_000  # non-members


@dataclass(frozen=True)
class Suspects:
    """A cohort as an attacker knows it."""

    cohort: Cohort
    known: KnownRecords

    def knowledge(self, answers: CohortAnswers | None, among: Bools) -> MembershipKnowledge:
        """Gather what can be known of some records, with some models' answers or with none."""
        places, nothing = np.flatnonzero(among), np.zeros((0, 1, len(among)), np.float32)
        confidence, signals, trained_on = (
            (answers.confidence.astype(np.float32), answers.signals, answers.trained_on[:-1])
            if answers
            else (nothing[:, 0], nothing, nothing[:, 0] > 0)
        )
        return MembershipKnowledge(
            self.known.take(places),
            confidence.take(places, axis=-1),
            signals.take(places, axis=-1),
            trained_on.take(places, axis=-1),
            BLOCK,
            self.cohort.is_member[places],
            self.cohort.seed,
        )

    def scores(self, attack: MembershipAttack, known: MembershipKnowledge, among: Bools) -> Floats:
        """Run an attack on some records, and give (model, person). The other people get NaN."""
        found = attack.run(known)
        scores = np.full((len(found), len(among)), np.nan, found.dtype)
        scores[:, among] = found
        return self.cohort.by_person.mean(scores)


@dataclass(frozen=True)
class Answered:
    """What the model and its references say about the suspects."""

    suspects: Suspects
    own: Sequence[AnswerLog]
    references: Sequence[AnswerLog]
    """In whole blocks."""
    reference_records: int
    recipe: str
    is_repeated: bool
    """Whether the references were trained as the model was."""
    baseline: MembershipAttackResult | None
    """None without a holdout."""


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


@dataclass(frozen=True)
class Game:
    """Some attacks' scores of (model, person), and whether each model had each person."""

    scores: Mapping[str, Floats]
    had: Bools
    descriptions: Mapping[str, str] = field(default_factory=lambda: _DESCRIPTIONS)

    def roc(self, attack: str, people: Ints | slice = slice(None)) -> Roc:
        return Roc.of(self.scores[attack][:, people], self.had[:, people])

    def result(self, attack: str, roc: Roc) -> MembershipAttackResult:
        has_enough = len(roc.non_members) >= _FEWEST_FOR_STRICT
        return MembershipAttackResult(
            attack=attack,
            description=self.descriptions[attack],
            tpr=roc.tpr_interval(FALSE_POSITIVES),
            strict_tpr=roc.tpr_interval(STRICT_FALSE_POSITIVES) if has_enough else None,
            auc=roc.auc(),
            roc=roc.points(),
        )

    def found(
        self, groups: Sequence[tuple[RecordGroup, Ints]], everybody: Ints | slice = slice(None)
    ) -> MembersFound:
        """Measure everybody, and each group that has enough members to be shown, as one family."""
        is_scored = np.any([~np.isnan(one[0]) for one in self.scores.values()], axis=0)
        is_member, is_stranger = (is_scored & own.any(axis=0) for own in (self.had, ~self.had))
        if not (rocs := self.rocs(everybody)):
            return MembersFound()
        results = {name: self.result(name, roc) for name, roc in rocs.items()}
        best, tpr = _best(rocs, family=1)
        shown = [(one, people) for one, people in groups if is_member[people].sum() >= limits.SMALLEST_GROUP]

        # Between references a group's sample is small by design. Those far below the highest figure cannot be
        # the one that breaches a limit by chance, so they do not widen its interval.
        curves = [self.rocs(people) for _, people in shown]
        figures = [max((one.tpr(FALSE_POSITIVES) for one in own.values()), default=0) for own in curves]
        family = sum(len(self.had) == 1 or one >= max(figures) / 2 for one in figures)

        def measured(group: RecordGroup, people: Ints, own: Mapping[str, Roc]) -> MembershipGroup:
            attack, share = _best(own, family) if own else (None, None)
            return MembershipGroup(
                kind=group.kind,
                group_by=group.column,
                group=group.name,
                members=is_member[people].sum(),
                non_members=is_stranger[people].sum() if own else None,
                attack=attack,
                tpr=share,
            )

        return MembersFound(
            attack=best,
            tpr=tpr,
            auc=results[best].auc,
            attacks=tuple(results.values()),
            groups=tuple(measured(*one, own) for one, own in zip(shown, curves, strict=True)),
            members=is_member[everybody].sum(),
            non_members=is_stranger[everybody].sum(),
        )

    def finds_most(self, people: Ints) -> bool:
        return any(one.tpr(FALSE_POSITIVES) > MOST for one in self.rocs(people).values())

    def rocs(self, people: Ints | slice) -> dict[str, Roc]:
        rocs = {name: self.roc(name, people) for name in self.scores}
        return {
            name: roc
            for name, roc in rocs.items()
            if min(len(roc.members), len(roc.non_members)) >= limits.SMALLEST_GROUP
        }


def blind_baseline(suspects: Suspects) -> MembershipAttackResult | None:
    """Measure how far the holdout can be told from the members with no model; None if either is too small."""
    cohort, (blind,) = suspects.cohort, (one for one in MEMBERSHIP_ATTACKS.values() if not one.sees_model)
    among = cohort.is_matched
    is_member = cohort.by_person.is_member[among[cohort.by_person.first]]
    if min(is_member.sum(), (~is_member).sum()) < limits.SMALLEST_GROUP:
        return None
    scores = suspects.scores(blind, suspects.knowledge(None, among), among)
    game = Game({blind.name: scores}, cohort.by_person.is_member[None])
    return game.result(blind.name, game.roc(blind.name))


def explained_by(baseline: MembershipAttackResult) -> float | None:
    """Give the most that the baseline may find, if it shows that the holdout differs."""
    is_shifted = baseline.auc.low > 0.5 or baseline.tpr.low > FALSE_POSITIVES
    return max(baseline.tpr.high, FALSE_POSITIVES) if is_shifted else None


def assess_membership(model: str, answered: Answered) -> ScoredMembership:
    """Run the attacks, measure what they find, and rank the training records."""
    suspects, cohort, baseline = answered.suspects, answered.suspects.cohort, answered.baseline
    answers = read_answers(cohort, suspects.known.amounts, answered.own, answered.references)
    people, count = cohort.by_person, len(answered.references)
    is_dealt = np.asarray(answers.trained_on[:-1].any(axis=0))
    is_between = answered.is_repeated and count > BLOCK
    judges_holdout = bool((is_dealt & ~cohort.is_member).any())

    dealt = replace(suspects.knowledge(answers, is_dealt), is_member=cohort.is_member[:0])
    matched = suspects.knowledge(answers, cohort.is_matched)
    own, between = {}, {}
    for name, attack in MEMBERSHIP_ATTACKS.items():
        if attack.needs_references and count > BLOCK and (len(answers.signals) > 1 or not attack.asks_again):
            scores = suspects.scores(attack, dealt, is_dealt)
        elif attack.needs_references or not attack.sees_model:
            continue
        elif attack.knows_examples and (not baseline or (is_between and judges_holdout)):
            continue  # the references do better what it is for
        else:
            scores = suspects.scores(attack, matched, cohort.is_matched)
        if not attack.knows_examples:
            between[name] = np.where(people.is_member, scores[:-1], np.nan)
        if not attack.asks_again and (judges_holdout or not attack.needs_references):
            own[name] = scores[-1:]

    groups, typical = cohort.people_by_group, np.flatnonzero(cohort.is_typical[people.first])
    game = Game(own, people.is_member[None])
    found = on_holdout = (
        game.found(groups, typical).model_copy(update={"explained": explained_by(baseline)})
        if baseline
        else MembersFound()
    )
    if is_between:
        game = Game(between, answers.trained_on[:-1, people.first])
        found = game.found(groups, typical)
    if found.attack is None or people.is_member.sum() < limits.SMALLEST_GROUP:
        return ScoredMembership(Membership(model=model, **UNRULED))

    is_right, had = (own[:-1, is_dealt & cohort.is_typical] for own in (answers.is_right, answers.trained_on))
    small = _in_small_groups(groups, people.is_member)
    splits = {"train": cohort.is_member, "holdout": cohort.is_matched & ~cohort.is_member}
    thinned = (
        "The holdout has another mix of labels than the training split. It was thinned to match, which "
        f"leaves {on_holdout.non_members:,} people."
    )
    membership = Membership(
        model=model,
        **UNRULED,
        **dict(found),
        evidence="references" if is_between else "holdout",
        on_holdout=on_holdout if is_between and on_holdout.tpr else None,
        most_exposed=_most_exposed(game, suspects, dealt, is_dealt) if is_between else None,
        small_groups=tuple(small),
        small_exposed=tuple(column for column, own in small.items() if is_between and game.finds_most(own)),
        baseline=baseline,
        by_person=len(people.first) < len(cohort),
        accuracy={
            split: answers.is_right[-1, among & cohort.is_typical].mean()
            for split, among in splits.items()
            if among.sum() >= limits.SMALLEST_GROUP
        },
        references=References(
            count=count,
            records=answered.reference_records,
            recipe=answered.recipe,
            accuracy={
                "train": is_right[had].mean(),
                "holdout": is_right[~had].mean() if not had.all() else 0,
            },
        )
        if count
        else None,
        notes=(thinned,) if on_holdout.tpr and not cohort.is_matched.all() else (),
        tolerance=answers.tolerance,
        error=dict(answers.error),
    )
    return ScoredMembership(membership, _risks(game.scores[found.attack], game.had, cohort))


def _in_small_groups(groups: Sequence[tuple[RecordGroup, Ints]], is_member: Bools) -> dict[str, Ints]:
    """Find, by column, the members who are only in groups that are too small to show."""
    is_left: dict[str, Bools] = {}
    for size, column, people in sorted(
        ((is_member[people].sum(), one.column, people) for one, people in groups if one.kind != "tail"),
        key=lambda one: one[0],
    ):
        is_left.setdefault(column, np.zeros_like(is_member))[people] = size < limits.SMALLEST_GROUP
    found = {column: np.flatnonzero(is_left[column] & is_member) for column in sorted(is_left)}
    return {column: own for column, own in found.items() if len(own)}


def _best(rocs: Mapping[str, Roc], family: int) -> tuple[str, Share]:
    """Pick the attack that finds most members, with bounds that cover whichever is truly the best."""
    shares = {name: roc.tpr_interval(FALSE_POSITIVES, family, len(rocs)) for name, roc in rocs.items()}
    best = max(shares, key=lambda name: (shares[name].value, shares[name].low))
    low, high = max(one.low for one in shares.values()), max(one.high for one in shares.values())
    return best, Share(value=shares[best].value, low=low, high=high)


def _most_exposed(
    game: Game, suspects: Suspects, dealt: MembershipKnowledge, is_dealt: Bools
) -> Share | None:
    """Attack only those whose answers membership moves most. For each block, the others choose them."""
    people = suspects.cohort.by_person
    is_counted = people.is_member & suspects.cohort.is_typical[people.first]
    if (count := int(is_counted.sum()) // 100) < limits.SMALLEST_GROUP:
        return None
    is_chosen = np.zeros(game.had.shape, bool)
    for turn in dealt.turns[:-1]:
        moved = np.zeros((1, len(is_dealt)))
        moved[0, is_dealt] = (np.square(turn.inside.mean - turn.outside.mean) / turn.variance).sum(axis=0)
        is_chosen[turn.models, np.argpartition(-people.mean(moved)[0] * is_counted, count)[:count]] = True
    ever = np.flatnonzero(is_chosen.any(axis=0))
    scores = {name: np.where(is_chosen[:, ever], own[:, ever], np.nan) for name, own in game.scores.items()}
    rocs = Game(scores, game.had[:, ever]).rocs(slice(None))
    return _best(rocs, 1)[1] if rocs else None


def _risks(scores: Floats, had: Bools, cohort: Cohort) -> MembershipRisks:
    """Rank the training records by their mean score as members, against all scores of strangers."""
    strangers, places = np.sort(scores[~had & ~np.isnan(scores)]), np.flatnonzero(~cohort.in_holdout)
    means = np.where(had, scores, 0).sum(axis=0) / had.sum(axis=0).clip(1)
    rows, own = cohort.records.rows[places], means[cohort.by_person.of_record[places]]
    top = np.lexsort((rows, -own))[:MOST_RANKED]
    return MembershipRisks(rows[top], own[top], 1 - strangers.searchsorted(own[top]) / len(strangers))
