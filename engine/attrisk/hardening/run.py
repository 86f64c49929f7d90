"""Harden one model.

1. `validation` checks the spec, and the original is audited. If it passes, it comes back as it is.
   That audit proves its recipe, and without a proof nothing is fitted. A holdout that it was trained on
   is a part of the training split from then on.
2. `shortlist` cuts the training split in two. Nothing before step 4 chooses by the holdout.
3. `search` picks a few candidates among the `changes`, by running `trials`.
4. `confirmation` fits the first on the whole training split, keeps its `operating_point`, and audits it.
5. `pasting` writes the change as Python, and checks that this gives the same model.

Steps 3 and 4 share `fitting`, and `usefulness`, which measures what a change costs.
"""

import os
from dataclasses import replace
from typing import Any, TypeAlias

from attrisk.analyses.attribute.planning import check_attacks
from attrisk.core.errors import ExitStatus
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.formats.hardening import Hardening
from attrisk.hardening.changes import Recipes, listed_candidates
from attrisk.hardening.confirmation import Confirmer, caveats, conditions, hardened_spec
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.pasting import Code, proven_code
from attrisk.hardening.shortlist import find_shortlist, search_obstacles
from attrisk.hardening.trials import Workshop
from attrisk.hardening.usefulness import EvaluationSet
from attrisk.hardening.validation import evaluation_of, hopeless, one_model, original_recipe
from attrisk.models.kinds import copy_of, save_like
from attrisk.models.loading import LoadedModel, model_file
from attrisk.models.recipe import Recipe
from attrisk.models.trainer import Trainer
from attrisk.pipeline.load import InMemory, as_one_split, load_audit
from attrisk.policy.gate import unmet
from attrisk.policy.remedies import obstacles
from attrisk.policy.verdicts import basis, decide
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
    folder, in_memory = HardeningFolder(out), in_memory or InMemory()
    spec = one_model(spec, out)
    check_attacks(spec)
    folder.check()
    with stall_limit():
        audit = load_audit(
            spec, in_memory, progress, workers.for_reading, folder.before.queries_sent(), must_prove=True
        )
        if not folder.before.is_of(audit.data_identity, audit.model_digests):
            with folder.claimed() as claimed:  # whatever comes next, its model stands for other inputs
                claimed.start_afresh()
                claimed.before.clear()
                claimed.after.clear()
        recipe, evaluation = original_recipe(audit), evaluation_of(audit)
        if not isinstance(recipe, Trainer):
            listed_candidates(spec, evaluation.original, recipe)  # a mistake there is refused at once
        with folder.claimed() as folder:
            folder.start_afresh()
            folder.refuse_to_replace([HARDENING, REPORT, HARDENED_SPEC])
            progress.say("Auditing the original")
            shop = Workshop(folder, workers, progress, is_kept)
            result = _as_it_is(
                evaluation,
                audited if audited and audited.summary.recipes else shop.run(audit, folder.before),
                folder,
            )
            if unmet(result.summary.before):
                if result.summary.recipe and result.summary.recipe.includes_holdout:
                    both = as_one_split(spec, in_memory)
                    audit = load_audit(*both, progress, workers.for_reading, must_prove=True)
                    recipe, evaluation = original_recipe(audit), evaluation_of(audit)
                result, files = _mended(result, evaluation, recipe, shop)
            else:
                result, files = _unchanged(result, audit.target.model, in_memory, is_kept=is_kept)
            folder.remove_search_audits()
            if result.summary.last is None:
                folder.after.clear()
            if is_kept:
                files[REPORT] = hardening_page(result.summary).encode()
            folder.write_result(files, result.summary)
    return result


def _as_it_is(evaluation: EvaluationSet, before: Result, folder: HardeningFolder) -> HardenResult:
    """Describe the original's audit, with no model to hand back so far."""
    spec, name = evaluation.audit.spec, evaluation.original.name
    summary = Hardening(
        name=spec.name,
        outcome="none",
        exit_status=before.exit_status,
        scorer=evaluation.scorer.name,
        max_loss=spec.harden.max_loss,
        budget=spec.harden.budget,
        before=tuple(check for one in before.summary.rulings if one.model == name for check in one.checks),
        recipe=next(one for one in before.summary.recipes if one.model == name),
        before_folder=os.path.relpath(before.folder, str(folder)),
    )
    return HardenResult(None, summary, before, str(folder))


def _with(result: HardenResult, **fields: Any) -> HardenResult:
    return replace(result, summary=Hardening.model_validate({**dict(result.summary), **fields}))


def _unchanged(
    result: HardenResult, loaded: LoadedModel, in_memory: InMemory, *, is_kept: bool
) -> tuple[HardenResult, Files]:
    """Hand back the original, which meets the policy."""
    entry, file, fitted = loaded.spec, model_file(loaded.spec), loaded.adapter.fitted()
    model = in_memory.models.get(
        loaded.name, (entry.path or entry.url or entry.function) if fitted is None else fitted
    )
    told = (*decide(result.audit.summary).conditions, *basis(result.audit.summary))
    result = _with(replace(result, model=model), outcome="unchanged", conditions=told)
    if not is_kept or (file is None and fitted is None):
        return result, {}
    saved = copy_of(file) if file else save_like(model, None)
    return _with(result, model_file=saved.name), dict(saved.files)


def _mended(
    result: HardenResult, evaluation: EvaluationSet, recipe: Recipe, shop: Workshop
) -> tuple[HardenResult, Files]:
    """Search, confirm, and give the result with the files that go with it."""
    audit, proof = evaluation.audit, result.summary.recipe
    assert proof is not None
    if in_the_way := hopeless(audit, recipe, proof, result.audit.summary):
        return _with(result, obstacles=in_the_way), {}

    is_fixed = isinstance(recipe, Trainer) and not recipe.takes_settings
    recipes = Recipes(recipe, None if is_fixed else recipe, proof.balancing, proof.proof == "equal")
    found = find_shortlist(audit, recipes, evaluation.scorer, shop)
    confirmer = Confirmer(CandidateFitter(audit, found.recipes), evaluation, found.search.trials, shop)
    confirmations, audited = confirmer.first_to_pass(found.candidates)
    result = _with(
        replace(result, audit=audited.result) if audited else result,
        candidates=found.tried,
        shortlist=[one.name for one in found.candidates],
        confirmations=confirmations,
        measured_on="holdout" if confirmer.has_holdout else "search",
        notes=found.notes,
    )
    if not (audited and confirmations[-1].is_passed):
        in_the_way = [*obstacles(result.audit.summary), *search_obstacles(found, result.summary)]
        return _with(
            result, exit_status=result.audit.exit_status or ExitStatus.BREACHED, obstacles=in_the_way
        ), {}

    saved = audited.saved if shop.is_kept else None
    files = dict(saved.files) if saved else {}
    if saved and (text := hardened_spec(audited.audit.spec, saved)):
        files[HARDENED_SPEC] = text
    notes = [*found.notes, *caveats(audited, saved, found.recipes, evaluation)]
    executor = shop.workers.for_reading(0)
    code = proven_code(
        audited.model, audited.candidate, audited.after_fit, confirmer.fitter, evaluation, executor
    )
    if code is None:
        code = Code(after_fit=audited.after_fit if audited.is_threshold_stated else ())
        notes.append("There are no lines to paste: those that we wrote did not give this model.")
    return _with(
        replace(result, model=audited.model),
        outcome="hardened",
        exit_status=ExitStatus.DONE,
        code=[*code.on_records, *code.before_fit],
        code_after_fit=code.after_fit,
        conditions=conditions(audited, confirmer.evaluation),
        model_file=saved.name if saved else None,
        notes=notes,
    ), files
