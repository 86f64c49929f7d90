"""Turn what a file shows of each person into a share of members found, as for any other signal."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from attrisk.analyses.membership.scoring import Game
from attrisk.analyses.model_file.equations import systems_of
from attrisk.analyses.model_file.names import Names
from attrisk.analyses.model_file.rare_values import name_by_values
from attrisk.analyses.model_file.thresholds import name_by_thresholds
from attrisk.contents.leaves import Outcomes
from attrisk.contents.reading import Contents, Place, contents_of
from attrisk.contents.views import Features, Views
from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.core.limits import FALSE_POSITIVES
from attrisk.data.records import Records
from attrisk.feed.converter import InputConverter
from attrisk.feed.target import frame_of
from attrisk.formats.summary import MembersFound, MembershipGroup, Share, StoredInModel, Strangers
from attrisk.models.diagnostics import ModelError
from attrisk.models.insides import Splits
from attrisk.models.loading import Released
from attrisk.references.answers import Refit
from attrisk.references.cohort import BLOCK, Cohort
from attrisk.references.groups import RecordGroup
from attrisk.references.refitting import Refitted, Refitter

NAMES = "file-names"
_DESCRIPTIONS = {
    NAMES: "Names those whose rare values the file lists, or has a threshold on or halfway between.",
    "file-counts": "Solves for the candidates who would give the counts in the file's leaves.",
    "file-leaves": "Solves for the candidates who would give the values in the file's leaves.",
}
_STRANGERS, _MOST_COPIES = 4_000, 2 * BLOCK
_FEW = 5  # named members, who need no game to bound them
_MOST_COLUMNS = 3  # that are listed for one part


class Signals(NamedTuple):
    """What one file shows of each candidate."""

    names: Names
    solved: Mapping[str, Floats]
    """By the kind of equation. Every record has a score."""
    parts: Mapping[str, Sequence[str]]
    """Those that each kind comes from."""
    hidden: Sequence[Place]
    """The splits on inputs that are out of sight."""


@dataclass(frozen=True)
class Candidates:
    """A file, and the people of whom an attacker wants to know whether it was trained on them."""

    released: Released
    refitter: Refitter | None
    """If all are members, it fits a copy to which some are strangers."""
    converters: Sequence[InputConverter]
    others: Sequence[InputConverter]
    """Of the columns that the model does not take."""
    cohort: Cohort
    outcomes: Outcomes
    explained: float | None

    def signals(self, released: Released, had: Bools) -> Signals:
        contents = contents_of(released)
        views = views_of(contents, self.converters, self.others, self.cohort.records)
        names, (woods, hidden) = Names(views, self.cohort.by_person.of_record, had), views.woods()
        name_by_values(names, contents, is_copy=released is not self.released)
        alike: dict[tuple[str, Features], list[Splits]] = defaultdict(list)
        for place, splits, features in woods:
            alike[place.part, features].append(splits)
        for (part, features), own in alike.items():
            name_by_thresholds(names, part, features, own)
        wanted = [] if names.are_enough else [(place.part, splits, own) for place, splits, own in woods]
        systems = systems_of(wanted, self.outcomes, had)
        solved = {kind: system.solved() for kind, system in systems.items()}
        return Signals(names, solved, {kind: system.parts for kind, system in systems.items()}, hidden)

    def copies(self) -> Iterator[tuple[Signals, Bools]]:
        """Attack the files of as many copies as give enough strangers, and say whom each one had."""

        def attacked(fitted: Refitted, had: Bools) -> tuple[Signals, Bools]:
            return self.signals(Released(fitted.model), had), had

        count = min(-(-BLOCK * _STRANGERS // len(self.cohort.by_person.first)), _MOST_COPIES)
        for number in range(count if self.refitter else 0):
            with contextlib.suppress(ModelError):
                yield Refit(number, is_for_its_file=True).fitted(
                    cast(Refitter, self.refitter), self.cohort, attacked
                )

    def by_person(self, scores: Floats) -> Floats:
        """Give each person their records' highest score."""
        highest = np.full(len(self.cohort.by_person.first), -np.inf)
        np.maximum.at(highest, self.cohort.by_person.of_record, scores)
        return highest


def views_of(
    contents: Contents,
    converters: Sequence[InputConverter],
    others: Sequence[InputConverter],
    records: Records,
) -> Views:
    """Show some records to a model, beside the `others` of their columns."""
    frame = frame_of(converters, records)
    named = frame.set_axis([one.column.name for one in converters], axis=1)
    return Views(contents, frame, pd.concat([named, frame_of(others, records)], axis=1))


class FileScore(NamedTuple):
    """What the attacks on a file find."""

    found: MembersFound
    evidence: Strangers | None
    """None if no strangers were needed or to be had, so that the figures are upper bounds."""
    stored: Sequence[StoredInModel]


def play(model: str, candidates: Candidates) -> FileScore:
    """Attack a file, and set its members' scores against strangers'."""
    cohort, people = candidates.cohort, candidates.cohort.by_person
    groups = cohort.people_by_group
    own = candidates.signals(candidates.released, cohort.is_member)
    names = candidates.by_person(own.names.scores)
    is_named = (names > 0) & people.is_member
    bound = _bounded(
        people.is_member if own.solved or own.names.are_enough else is_named, people.is_member, groups
    )
    unread = [
        StoredInModel(
            model=model, part=part, kind="unread", what="thresholds on inputs that are out of sight"
        )
        for part in dict.fromkeys(place.part for place in own.hidden)
    ]
    if is_named.sum() < _FEW and not own.solved:
        return FileScore(bound, None, unread)

    # The file may name more than a copy's does, so its own members stand against the copies' strangers.
    played = list(candidates.copies()) or [(own, cohort.is_member)]
    had = np.array([chosen[people.first] for _, chosen in played])
    named = np.where(had, names, [candidates.by_person(one.names.scores) for one, _ in played])
    scores = {NAMES: named} if is_named.any() else {}
    for kind in (kind for kind in own.solved if all(kind in one.solved for one, _ in played)):
        scores[f"file-{kind}"] = people.mean(np.array([one.solved[kind] for one, _ in played]))
    found = Game(scores, had, _DESCRIPTIONS).found(groups) if scores else MembersFound()
    if found.tpr is None:
        return FileScore(bound, None, unread)

    is_between = played[0][0] is not own
    found = found if own.solved else _within(found, bound)
    if own.names.are_enough and found.tpr:  # the rest of the file may name everybody
        found = found.model_copy(update={"tpr": found.tpr.model_copy(update={"high": 1})})
    found = found.model_copy(update={"explained": None if is_between else candidates.explained})
    stored = _sources(model, own, found, candidates)
    return FileScore(found, "references" if is_between else "holdout", [*stored, *unread])


def _bounded(is_named: Bools, is_member: Bools, groups: Sequence[tuple[RecordGroup, Ints]]) -> MembersFound:
    """Bound what an attacker finds: all who may be named, and the others by chance."""

    def share(people: Ints | slice) -> Share:
        most = FALSE_POSITIVES + (1 - FALSE_POSITIVES) * is_named[people].sum() / is_member[people].sum()
        return Share(value=most, low=FALSE_POSITIVES, high=most)

    shown = (
        MembershipGroup(
            kind=one.kind,
            group_by=one.column,
            group=one.name,
            members=members,
            non_members=None,
            attack=NAMES,
            tpr=share(people),
        )
        for one, people in groups
        if (members := is_member[people].sum()) >= limits.SMALLEST_GROUP
    )
    return MembersFound(attack=NAMES, tpr=share(slice(None)), groups=tuple(shown), members=is_member.sum())


def _within(found: MembersFound, bound: MembersFound) -> MembersFound:
    """Cut the intervals to the bounds, which also stand in for the groups that lack strangers."""

    def cut(share: Share | None, most: Share | None) -> Share | None:
        if share is None or most is None:
            return share or most
        return Share(**{name: min(own, most.high) for name, own in share})

    bounds = {one.description: one.tpr for one in bound.groups}
    groups = (
        one.model_copy(update={"tpr": cut(one.tpr, bounds.get(one.description))}) for one in found.groups
    )
    return found.model_copy(update={"tpr": cut(found.tpr, bound.tpr), "groups": tuple(groups)})


def _sources(
    model: str, own: Signals, found: MembersFound, candidates: Candidates
) -> Iterator[StoredInModel]:
    """Name the parts and the columns behind each attack that surely does better than chance."""
    working = {one.attack for one in found.attacks if one.tpr.low > 1.5 * FALSE_POSITIVES}
    working |= {
        one.attack for one in found.groups if one.attack and one.tpr and one.tpr.low > 2 * FALSE_POSITIVES
    }
    is_member = candidates.cohort.by_person.is_member
    parts: dict[tuple[Any, str], list[tuple[str | None, Bools]]] = {}
    for source, weights in own.names.by_source.items() if NAMES in working else ():
        is_named = (candidates.by_person(weights) > 0) & is_member
        parts.setdefault((source.signal, source.part), []).append((source.column, is_named))
    counts = {key: int(np.any([named for _, named in each], axis=0).sum()) for key, each in parts.items()}
    for (kind, part), each in parts.items():
        if counts[kind, part] >= max(_FEW, max(counts.values()) // 10):
            ranked = sorted(each, key=lambda one: -one[1].sum())
            most = (name for name, named in ranked if name and 10 * named.sum() >= ranked[0][1].sum())
            columns = tuple(most)[:_MOST_COLUMNS]
            yield StoredInModel(model=model, part=part, kind=kind, count=counts[kind, part], columns=columns)
    for kind in (kind for kind in own.parts if f"file-{kind}" in working):
        yield from (StoredInModel(model=model, part=part, kind=kind) for part in own.parts[kind])
