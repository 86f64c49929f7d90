"""`attrisk harden`: find the most useful model that meets the policy. Start reading at `harden`.

1. `validation` checks the spec, and the original is audited. If it passes, it comes back as it is.
2. `search_table` cuts the training split in two. Nothing before step 4 sees the holdout again.
3. `search` picks a `shortlist` of `candidates`, most of them from the `ladders`, by running `trials`.
4. `confirmation` fits the first on the whole training split, and audits it against the holdout.

Steps 3 and 4 share `fitting`, which follows the candidates' `recipes`, and `evaluation`, which measures their
usefulness. `obstacles` says why none passed, and `caveats` what to know about one that did.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from attrisk.analyses.attribute.planning import check_attacks
from attrisk.analyses.audit import Audit
from attrisk.core.errors import ExitStatus
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.formats.hardening import Confirmation, Hardening
from attrisk.formats.summary import Check
from attrisk.hardening.changes import Recipes, listed_candidates
from attrisk.hardening.confirmation import Confirmer
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.handover import caveats, conditions, hardened_spec
from attrisk.hardening.shortlist import FEWEST_RECORDS, Shortlist, find_shortlist, search_obstacles
from attrisk.hardening.usefulness import EvaluationSet
from attrisk.hardening.validation import holdout_evaluation, one_model, original_recipes
from attrisk.models.kinds import SavedModel, copy_of, save_like
from attrisk.models.loading import model_file
from attrisk.pipeline.load import InMemory, load_audit
from attrisk.pipeline.run import run_resolved
from attrisk.policy.gate import unmet
from attrisk.policy.remedies import obstacles
from attrisk.policy.verdicts import decide
from attrisk.report.hardening import hardening_page
from attrisk.result import HardenResult, Result
from attrisk.runtime.executor import Workers
from attrisk.runtime.watchdog import stall_limit
from attrisk.spec.audit import AuditSpec
from attrisk.store.hardening_folder import HARDENED_SPEC, HARDENING, HardeningFolder
from attrisk.store.run_folder import REPORT

Files: TypeAlias = dict[str, bytes]

USUAL_AUDITS = 6
"""About how many audits a search runs, which `Workers` should be told."""


def harden(
    spec: AuditSpec,
    out: Location,
    workers: Workers,
    progress: Progress,
    *,
    in_memory: InMemory | None = None,
    is_kept: bool = True,
    audited: Result | None = None,
) -> HardenResult:
    """Harden a spec's model, and write the folder `out`. What an earlier run committed there is reused.

    Unless the folder `is_kept`, neither the model nor a report is written to it. If the spec has been
    `audited` just now, that stands for the original's audit.
    """
    started, folder, in_memory = datetime.now(UTC), HardeningFolder(out), in_memory or InMemory()
    spec = one_model(spec, out)
    check_attacks(spec)
    folder.check()
    with stall_limit():
        audit = load_audit(spec, in_memory, progress, workers.for_reading, folder.before.queries_sent())
        if not folder.before.is_of(audit.data_identity, audit.model_digests):
            with folder.claimed() as claimed:  # whatever comes next, its model stands for other inputs
                claimed.start_afresh()
                claimed.before.clear()
                claimed.after.clear()
        recipes, evaluation = original_recipes(audit), holdout_evaluation(audit)
        if recipes.own:
            listed_candidates(spec, evaluation.original, recipes.own)  # a mistake there is refused at once
        with folder.claimed() as folder:
            folder.start_afresh()
            folder.refuse_to_replace([HARDENING, REPORT, HARDENED_SPEC])
            progress.say("Auditing the original")
            before = audited or run_resolved(
                audit, folder.before, workers, progress, draw_report=is_kept, started=started
            )
            hardener = _Hardener(evaluation, folder, before, is_kept)
            if not unmet(_checks(before, evaluation.original.name)):
                result, files = hardener.unchanged(in_memory)
            else:
                result, files = hardener.mended(recipes, workers, progress)
            folder.remove_search_audits()
            if result.summary.last is None:
                folder.after.clear()
            if is_kept:
                files[REPORT] = hardening_page(result.summary).encode()
            folder.write_result(files, result.summary)
    return result


def _checks(before: Result, model: str) -> tuple[Check, ...]:
    assert before.summary.policy is not None
    return tuple(one for one in before.summary.policy.checks if one.model == model)


def _labelled_count(audit: Audit) -> int:
    values, counts = audit.table.distinct(audit.label, "train")
    return int(counts[audit.table.columns[audit.label].present(values)].sum())


@dataclass(frozen=True)
class _Hardener:
    """Finds the model to hand back, once the original has been audited."""

    evaluation: EvaluationSet
    folder: HardeningFolder
    before: Result
    is_kept: bool

    def unchanged(self, in_memory: InMemory) -> tuple[HardenResult, Files]:
        """Hand back the original, which meets the policy."""
        loaded = self.evaluation.original.model
        entry, file, fitted = loaded.spec, model_file(loaded.spec), loaded.adapter.fitted()
        model = in_memory.models.get(
            loaded.name, (entry.path or entry.url or entry.function) if fitted is None else fitted
        )
        saved: SavedModel | None = None
        if self.is_kept and (file or fitted is not None):
            saved = copy_of(file) if file else save_like(model, None)
        provisos = decide(self.before.summary).conditions
        summary = self._summary("unchanged", self.before.exit_status, conditions=provisos, saved=saved)
        return HardenResult(model, summary, self.before, str(self.folder)), dict(saved.files) if saved else {}

    def mended(self, recipes: Recipes, workers: Workers, progress: Progress) -> tuple[HardenResult, Files]:
        """Search, confirm, and give the result with the files that go with it."""
        evaluation, audit, folder = self.evaluation, self.evaluation.audit, self.folder
        if _labelled_count(audit) < FEWEST_RECORDS:
            too_few = f"There are too few records: a search takes {FEWEST_RECORDS} in the training split."
            summary = self._summary("none", self.before.exit_status, obstacles=[too_few])
            return HardenResult(None, summary, self.before, str(folder)), {}

        found = find_shortlist(audit, recipes, evaluation.scorer, folder, workers, progress)
        fitter = CandidateFitter(audit, found.recipes)
        confirmer = Confirmer(fitter, evaluation, folder, workers, progress, self.is_kept)
        confirmations, audited = confirmer.first_to_pass(found.candidates, found.trials)
        last, result = (confirmations[-1], audited.result) if audited else (None, self.before)
        if not (audited and last and last.is_passed):
            in_the_way = [*obstacles(result.summary), *search_obstacles(found, last)]
            status = result.exit_status or int(ExitStatus.BREACHED)
            summary = self._summary("none", status, found, confirmations, obstacles=in_the_way)
            return HardenResult(None, summary, result, str(folder)), {}

        saved = audited.saved if self.is_kept else None
        files = dict(saved.files) if saved else {}
        if saved and (text := hardened_spec(audited.audit.spec, saved, fitter.original.model.spec)):
            files[HARDENED_SPEC] = text
        summary = self._summary(
            "hardened",
            int(ExitStatus.DONE),
            found,
            confirmations,
            code=found.recipes.code(audited.candidate, fitter.original.converters),
            conditions=conditions(audited, evaluation),
            saved=saved,
            notes=caveats(audited, saved, found.recipes, evaluation),
        )
        return HardenResult(audited.model, summary, result, str(folder)), files

    def _summary(
        self,
        outcome: Literal["hardened", "unchanged", "none"],
        exit_status: int,
        found: Shortlist | None = None,
        confirmations: Iterable[Confirmation] = (),
        *,
        obstacles: Iterable[str] = (),
        code: Iterable[str] = (),
        conditions: Iterable[str] = (),
        saved: SavedModel | None = None,
        notes: Iterable[str] = (),
    ) -> Hardening:
        spec = self.evaluation.audit.spec
        return Hardening(
            name=spec.name,
            outcome=outcome,
            exit_status=exit_status,
            scorer=self.evaluation.scorer.name,
            max_loss=spec.harden.max_loss,
            budget=spec.harden.budget,
            before=_checks(self.before, self.evaluation.original.name),
            before_folder=os.path.relpath(self.before.folder, str(self.folder)),
            candidates=tuple(found.tried) if found else (),
            shortlist=tuple(one.name for one in found.candidates) if found else (),
            confirmations=tuple(confirmations),
            obstacles=tuple(obstacles),
            code=tuple(code),
            conditions=tuple(conditions),
            model_file=saved.name if saved else None,
            notes=(*(found.notes if found else ()), *notes),
        )
