"""Attack each model's file: look for whole records, and play the membership game with what else it shows."""

import functools
from collections.abc import Sequence
from datetime import date

from attrisk.analyses.analysis import Analysis, Output, Plan
from attrisk.analyses.membership.analysis import MembershipInference, MembershipTest
from attrisk.analyses.membership.scoring import explained_by
from attrisk.analyses.model_file.evidence import file_evidence
from attrisk.analyses.model_file.game import Candidates, FileScore, play
from attrisk.analyses.model_file.stored import file_digest, other_columns, stored_in
from attrisk.contents.leaves import Outcomes
from attrisk.feed.target import Target
from attrisk.formats.summary import FileAudit, StoredInModel
from attrisk.models.loading import Released
from attrisk.models.pickling import Packed
from attrisk.policy.gate import Evidence, check_limits, worst_outcome
from attrisk.queries.completion import Logs
from attrisk.references.population import Population
from attrisk.references.refitting import Refitter
from attrisk.runtime.graph import Step, together
from attrisk.store.units import Checkpointed, RunContext


class ModelFileSearch(Analysis):
    """Finds what whoever gets a model's file can read from it. It limits nothing in a service."""

    goes_first = True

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
            stored = await stored_in(run, audit, target)
            if (test := self.tests.get(target.name)) and test.recipe.choice:
                score = await self._scored(run, test)
                queried = (await test.result(run)).scored.membership
                audited = audited.model_copy(update={"found": score.found, "evidence": score.evidence})
                holders = {one.part for one in stored if one.kind == "records"}
                stored += [one for one in score.stored if (one.kind, one.part in holders) != ("values", True)]
        return audited, stored, file_evidence(audited, stored, audit.spec, queried)

    async def _scored(self, run: RunContext, test: MembershipTest) -> FileScore:
        """Play against a fair holdout, and against the strangers to some copies if that decides nothing."""
        tested = await test.recipe.result(run)
        baseline = await test.baseline(run)
        has_holdout = bool(baseline and not test.recipe.checked.overlaps)
        explained = explained_by(baseline) if baseline else None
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
        others = other_columns(self.audit.table, target, test.recipe.choice.names)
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
            file_digest(target),
            (has_holdout, explained, refitter and (refitter.digest, tested.behaviour)),
            test.recipe.grouping,
        )
        shared = tested.source.shared(candidates, holds_model=True)
        work = functools.partial(play, target.name)
        return await Checkpointed(run, "file", f"the file of {target.name}", given, shared, work)
