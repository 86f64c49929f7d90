"""Attack each model's file: look for whole records, and play the membership game with what else it shows."""

import functools
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date

import numpy as np

from attrisk.analyses.analysis import Analysis, Output, Plan
from attrisk.analyses.membership.analysis import MembershipInference, MembershipTest
from attrisk.analyses.membership.scoring import explained_by
from attrisk.analyses.model_file.evidence import file_evidence
from attrisk.analyses.model_file.game import Candidates, FileScore, play, views_of
from attrisk.analyses.recipe.analysis import MOST_CELLS, MOST_RECORDS
from attrisk.contents.leaves import Outcomes
from attrisk.contents.reading import Contents, Place, contents_of
from attrisk.contents.records import may_hold_records, stored_records
from attrisk.contents.views import Views
from attrisk.core.arrays import Ints, distinct
from attrisk.data.gathering import Gathered, labelled
from attrisk.data.records import Records, Shard
from attrisk.data.sampling import Sample
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import as_in_table
from attrisk.feed.target import Target
from attrisk.formats.summary import FileAudit, StoredInModel
from attrisk.models.loading import Released
from attrisk.models.pickling import Packed, state_digest
from attrisk.policy.gate import Evidence, check_limits, worst_outcome
from attrisk.queries.completion import Logs
from attrisk.references.population import Population
from attrisk.references.refitting import Refitter, beyond_the_limit, fit_needs
from attrisk.runtime.graph import Step, together
from attrisk.runtime.pool import Shared
from attrisk.store.units import Checkpointed, RunContext

_UNMATCHED = "an entry for each training record, in an order that is not the table's"


class ModelFileSearch(Analysis):
    """Finds what whoever gets a model's file can read from it. It limits nothing in a service."""

    def __init__(self, earlier: Plan) -> None:
        super().__init__(earlier)
        self.tests = {one.target.name: one for one in earlier.analysis(MembershipInference).tests}

    async def run(self, run: RunContext, logs: Logs) -> Output:
        done = await together(Step(self._attack, run, target) for target in self.audit.targets.values())
        stored: dict[str, Sequence[object]] = {
            "files": [audited for audited, _, _ in done],
            "stored_in_models": [one for _, own, _ in done for one in own],
        }
        return Output([evidence for _, _, evidence in done if evidence], lambda rulings: stored)

    async def _attack(
        self, run: RunContext, target: Target
    ) -> tuple[FileAudit, list[StoredInModel], Evidence | None]:
        audit, released = self.audit, target.model.released
        audited, stored, queried = FileAudit(model=target.name, release=audit.release_of(target)), [], None
        is_for_nobody = audit.is_brief and audited.release == "service"
        if (released.model is not None or released.other_files) and not is_for_nobody:
            stored = await self._stored(run, target)
            if (test := self.tests.get(target.name)) and test.recipe.choice:
                score = await self._scored(run, test)
                queried = (await test.result(run)).scored.membership
                audited = audited.model_copy(update={"found": score.found, "evidence": score.evidence})
                holders = {one.part for one in stored if one.kind == "records"}
                stored += [one for one in score.stored if (one.kind, one.part in holders) != ("values", True)]
        return audited, stored, file_evidence(audited, stored, audit.spec, queried)

    async def _stored(self, run: RunContext, target: Target) -> list[StoredInModel]:
        """List the parts that hold records, and those that cannot be looked into.

        A sample would miss a few stored records, so wherever they decide the release all are searched for.
        """
        audit, table, released = self.audit, self.audit.table, target.model.released
        name, names, converters = target.name, list(table.columns), target.converters
        sizes, others = {table.sizes["train"], sum(table.sizes.values())}, self._others(target, names)
        if not may_hold_records(contents := contents_of(released), sizes):
            return list(_unread(name, contents.unread))
        size, label = table.sizes["train"], table.columns[audit.label]
        if not (audit.spec.is_gated and audit.release_of(target) == "file") or beyond_the_limit(
            target, size * len(names)
        ):
            size = min(size, MOST_RECORDS, MOST_CELLS // len(names))
        packed = Packed(name, target.model.code, (released.model, released.other_files))

        def found(records: Records) -> list[StoredInModel]:
            own = contents_of(Released(*packed.open()))
            return list(_parts_with_records(name, own, views_of(own, converters, others, records), sizes))

        async def searched() -> Shared[Records]:
            gathered = Gathered.of(table, ["train"], names, join := functools.partial(labelled, label))
            if size < table.sizes["train"]:
                sample = Sample.of(table, ["train"], size).records(names)
                gathered = Gathered.of_read([(Shard("train", 0, len(sample)), sample)], join)
            return gathered.shared(
                lambda records: records, fit_needs(target, size * len(names)), holds_model=True
            )

        given = "stored", name, target.key, _digest(target), list(table.columns.values()), size
        return await Checkpointed(
            run, "file", f"the records in the file of {name}", given, Step(searched), found
        )

    def _others(self, target: Target, names: Iterable[str]) -> list[InputConverter]:
        """Spell the columns that the model does not take as the table does."""
        taken = {one.column.name for one in target.converters}
        return [as_in_table(self.audit.table.columns[name]) for name in names if name not in taken]

    async def _scored(self, run: RunContext, test: MembershipTest) -> FileScore:
        """Play against a fair holdout, and against the strangers to some copies if that decides nothing."""
        tested = await test.recipe.result(run)
        baseline = await test.baseline(run)
        has_holdout, explained = (
            bool(baseline and not test.recipe.checked.overlaps),
            explained_by(baseline) if baseline else None,
        )
        refitter = tested.refitter if tested.is_repeated else None
        if not refitter or (has_holdout and not explained):
            score = await self._played(run, test, None, explained, has_holdout=has_holdout)
            if self.audit.is_brief or not (refitter and self._is_undecided(test.target, score)):
                return score
        return await self._played(run, test, refitter, None, has_holdout=False)

    def _is_undecided(self, target: Target, score: FileScore) -> bool:
        audited = FileAudit(model=target.name, release=self.audit.release_of(target), found=score.found)
        evidence = file_evidence(audited, (), self.audit.spec, None)
        checks = check_limits(evidence, (), date.min) if evidence else []
        return bool(checks) and worst_outcome(checks) == "undecided"

    async def _played(
        self,
        run: RunContext,
        test: MembershipTest,
        refitter: Refitter | None,
        explained: float | None,
        *,
        has_holdout: bool,
    ) -> FileScore:
        target, tested, released = test.target, await test.recipe.result(run), test.target.model.released
        task, label, converters = target.task, target.label, target.converters
        assert test.recipe.choice is not None
        others = self._others(target, test.recipe.choice.names)
        packed = Packed(
            target.name, target.model.code, (released.model, released.other_files, tested.refitter)
        )
        fits_copies = refitter is not None

        def candidates(found: Population) -> Candidates:
            model, other_files, own = packed.open()
            cohort = found.everybody.take(
                found.everybody.is_matched if has_holdout else found.everybody.is_member
            )
            outcomes = Outcomes.of(task, cohort.records, label, own.weights(cohort.records) if own else None)
            own = own if fits_copies else None
            return Candidates(
                Released(model, other_files), own, converters, others, cohort, outcomes, explained
            )

        given = (
            tested.given,
            _digest(target),
            (has_holdout, explained, refitter and (refitter.digest, tested.behaviour)),
            test.recipe.grouping,
        )
        shared, work = (
            tested.source.shared(candidates, holds_model=True),
            functools.partial(play, target.name),
        )
        return await Checkpointed(run, "file", f"the file of {target.name}", given, shared, work)


def _digest(target: Target) -> str:
    """Name all that a model's file holds, or would."""
    if target.model.spec.path:
        return target.digest
    return state_digest(target.model.released.model) or uuid.uuid4().hex


def _parts_with_records(
    model: str, contents: Contents, views: Views, sizes: Collection[int]
) -> Iterator[StoredInModel]:
    unread = list(contents.unread)
    found: dict[str, list[tuple[str, Ints]]] = defaultdict(list)
    for one in stored_records(contents, views, sizes):
        if one.records is None:
            unread.append((one.place, _UNMATCHED))
        else:
            found[one.place.part].append((one.place.attribute, one.records))
    for part, own in found.items():
        attributes, places = zip(*own, strict=True)
        count, within = len(distinct(np.concatenate(places))), sorted(set(attributes) - {""})
        yield StoredInModel(model=model, part=part, kind="records", count=count, attributes=within)
    yield from _unread(model, [(place, what) for place, what in unread if place.part not in found])


def _unread(model: str, unread: Iterable[tuple[Place, str]]) -> Iterator[StoredInModel]:
    for part, (place, what) in {place.part: (place, what) for place, what in unread}.items():
        within = [place.attribute] * bool(place.attribute)
        yield StoredInModel(model=model, part=part, kind="unread", attributes=within, what=what)
