"""Turn what a file shows of each person into a share of members found, as for any other signal."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from attrisk.analyses.groups import RecordGroup
from attrisk.analyses.membership.scoring import FALSE_POSITIVES, Game
from attrisk.analyses.model_file.signals import Look, Signals
from attrisk.contents.reading import contents_of
from attrisk.contents.views import Views
from attrisk.core import limits
from attrisk.core.arrays import Bools, Floats, Ints
from attrisk.feed.converter import InputConverter
from attrisk.feed.target import frame_of
from attrisk.formats.summary import MembersFound, MembershipGroup, Share, StoredInModel, Strangers
from attrisk.models.diagnostics import ModelError
from attrisk.models.loading import Released
from attrisk.models.pickling import Packed
from attrisk.references.answers import Refit
from attrisk.references.cohort import Cohort
from attrisk.references.refitting import Refitter

NAMES, COUNTS = "file-names", "file-counts"
_DESCRIPTIONS = {
    NAMES: "Names those whose rare values the file lists, or has a threshold on or halfway between.",
    COUNTS: "Solves for the candidates who would give the counts in the file's leaves.",
}
_FEW = 5  # named members, who need no game to bound them
_MOST_COLUMNS = 3  # that are listed for one part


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
    groups: Sequence[RecordGroup]
    explained: float | None

    @staticmethod
    def of(packed: Packed[tuple[Any, Mapping[str, Any], Refitter | None]], *rest: Any) -> "Candidates":
        model, other_files, refitter = packed.open()
        return Candidates(Released(model, other_files), refitter, *rest)

    def signals(self, released: Released, had: Bools) -> Signals:
        contents, records = contents_of(released), self.cohort.records
        views = Views(contents, frame_of(self.converters, records), frame_of(self.others, records))
        return Look(contents, views, self.cohort.by_person.of_record, had).signals()

    def by_person(self, scores: Floats) -> Floats:
        """Give each person their records' highest score, as (1, person)."""
        highest = np.full(len(self.cohort.by_person.first), -np.inf)
        np.maximum.at(highest, self.cohort.by_person.of_record, scores)
        return highest[None]


class FileScore(NamedTuple):
    """What the attacks on a file find."""

    found: MembersFound
    evidence: Strangers | None
    """None if no strangers were needed or to be had, so that the figures are upper bounds."""
    stored: Sequence[StoredInModel]


def play(model: str, candidates: Candidates) -> FileScore:
    """Attack a file, and set its members' scores against strangers'."""
    cohort, people = candidates.cohort, candidates.cohort.by_person
    groups = [(one, np.unique(people.of_record[one.places])) for one in candidates.groups]
    own = candidates.signals(candidates.released, cohort.is_member)
    names, counts, had = own.named(len(cohort)), own.counts, cohort.is_member
    is_named = (candidates.by_person(names)[0] > 0) & people.is_member
    bound = _bounded(is_named, people.is_member, groups)
    unread = [
        StoredInModel(model=model, part=part, kind="unread", what=what)
        for part, what in {place.part: what for place, what in own.unread}.items()
    ]
    if is_named.sum() < _FEW and counts is None:
        return FileScore(bound, None, unread)

    if refitter := candidates.refitter:
        with contextlib.suppress(ModelError):
            copy, had = Refit(0).fitted(
                refitter, cohort, lambda fitted, had: (candidates.signals(Released(fitted.model), had), had)
            )
            names = np.where(had, names, copy.named(len(cohort)))
            counts = None if counts is None else copy.counts
    scores = {NAMES: candidates.by_person(names)} if is_named.any() else {}
    scores |= {} if counts is None else {COUNTS: cohort.by_person.mean(counts[None])}
    found = Game(scores, had[people.first][None], _DESCRIPTIONS).found(groups) if scores else MembersFound()
    if found.tpr is None:
        anybody = people.is_member if own.counts is not None else is_named
        return FileScore(_bounded(anybody, people.is_member, groups), None, unread)

    if own.counts is None:
        found = _within(found, bound)
    found = found.model_copy(update={"explained": None if refitter else candidates.explained})
    stored = _sources(model, own, found, candidates)
    return FileScore(found, "references" if refitter else "holdout", [*stored, *unread])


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
    working = {one.attack for one in found.attacks if one.tpr.low > FALSE_POSITIVES}
    working |= {
        one.attack for one in found.groups if one.attack and one.tpr and one.tpr.low > 2 * FALSE_POSITIVES
    }
    is_member = candidates.cohort.by_person.is_member
    parts: dict[tuple[Any, str], list[tuple[str | None, Bools]]] = {}
    for source, weights in own.names.items() if NAMES in working else ():
        is_named = (candidates.by_person(weights)[0] > 0) & is_member
        parts.setdefault((source.signal, source.part), []).append((source.column, is_named))
    counts = {key: int(np.any([named for _, named in each], axis=0).sum()) for key, each in parts.items()}
    for (kind, part), each in parts.items():
        if counts[kind, part] >= max(_FEW, max(counts.values()) // 10):
            ranked = sorted(each, key=lambda one: -one[1].sum())
            most = (name for name, named in ranked if name and 10 * named.sum() >= ranked[0][1].sum())
            columns = tuple(most)[:_MOST_COLUMNS]
            yield StoredInModel(model=model, part=part, kind=kind, count=counts[kind, part], columns=columns)
    for part in own.counting_parts if COUNTS in working else ():
        yield StoredInModel(model=model, part=part, kind="counts")
