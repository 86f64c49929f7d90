"""Harden one model.

1. `validation` checks the spec, and the original is audited. That audit proves its recipe, and without a
   proof nothing is fitted. A holdout that it was trained on is a part of the training split from then on.
   A file is scrubbed, and audited again. If that passes, or the original does, there is no search.
2. `shortlist` cuts the training split in two. Nothing before step 4 chooses by the holdout.
3. `search` picks a few candidates among the `changes`, by running `trials`.
4. `confirmation` fits the first on the whole training split, keeps its `operating_point`, and audits it.
5. `pasting` writes the change as Python, and checks that this gives the same model.

Steps 3 and 4 share `fitting`, and `usefulness`, which measures what a change costs. For a file,
every model that they fit is scrubbed.

With a `guarantee`, one private model takes the place of scrubbing and of steps 2, 3 and 5.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from attrisk.analyses.attribute.planning import check_attacks
from attrisk.core.errors import ExitStatus
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.formats.hardening import Guarantee, Hardening
from attrisk.hardening.changes import SCRUBBING, Recipes, listed_candidates
from attrisk.hardening.confirmation import (
    AuditedCandidate,
    Confirmer,
    Fitted,
    Judge,
    caveats,
    conditions,
    hardened_spec,
    why_failed,
)
from attrisk.hardening.fitting import Binder, CandidateFitter
from attrisk.hardening.pasting import Code, proven_code
from attrisk.hardening.scrubbing import (
    holds_records,
    left_out,
    scrubbed_original,
    still_listed,
    why_records_stay,
    why_unscrubbed,
)
from attrisk.hardening.shortlist import find_shortlist, search_obstacles
from attrisk.hardening.trials import Workshop
from attrisk.hardening.usefulness import EvaluationSet
from attrisk.hardening.validation import (
    TRY_A_GUARANTEE,
    check_for_guarantee,
    evaluation_of,
    guarantee_for,
    hopeless,
    may_need_no_recipe,
    one_model,
    original_recipe,
)
from attrisk.models.loading import LoadedModel, encoder_file, model_file
from attrisk.models.mlflow.registry import pinned_models
from attrisk.models.saving import copy_of, save_like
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
    proven = guarantee_for(spec) if spec.harden.guarantee else None
    folder.check()
    with stall_limit(), pinned_models(spec) as spec:
        workers.require(spec.models)
        audit = load_audit(
            spec, in_memory, progress, workers.for_reading, folder.before.queries_sent(), must_prove=True
        )
        if not folder.before.is_of(audit.data_identity, audit.model_digests):
            with folder.claimed() as claimed:  # whatever comes next, its model stands for other inputs
                claimed.start_afresh()
                claimed.before.clear()
                claimed.after.clear()
        if proven:
            check_for_guarantee(audit)
        elif not may_need_no_recipe(audit) and not isinstance(recipe := original_recipe(audit), Trainer):
            listed_candidates(spec, audit.target, recipe)  # a mistake there is refused at once
        evaluation = evaluation_of(audit)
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
            is_due = proven or unmet(result.summary.before) or audit.release_of(audit.target) == "file"
            if is_due and result.summary.recipe and result.summary.recipe.includes_holdout:
                both = as_one_split(spec, in_memory)
                evaluation = evaluation_of(load_audit(*both, progress, workers.for_reading, must_prove=True))
            if proven:
                result, files = _guaranteed(result, proven, evaluation, shop)
            else:
                result, files = _ordinary(result, evaluation, shop, in_memory)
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
        recipe=next((one for one in before.summary.recipes if one.model == name), None),
        before_folder=os.path.relpath(before.folder, str(folder)),
    )
    return HardenResult(None, summary, before, str(folder))


def _with(result: HardenResult, **fields: Any) -> HardenResult:
    return replace(result, summary=Hardening.model_validate({**dict(result.summary), **fields}))


def _ordinary(
    result: HardenResult, evaluation: EvaluationSet, shop: Workshop, in_memory: InMemory
) -> tuple[HardenResult, Files]:
    """Take the smallest change that passes: scrubbing, none, or a new fit."""
    audit = evaluation.audit
    scrubbed, files = _scrubbed(result, evaluation, shop)
    if scrubbed.summary.outcome == "hardened":
        return scrubbed, files
    if unmet(result.summary.before):
        result, files = _mended(result, scrubbed, evaluation, shop)
        advice = [TRY_A_GUARANTEE] * (result.summary.outcome == "none")
        return _with(result, notes=[*result.summary.notes, *advice]), files
    result, files = _unchanged(result, audit.target.model, in_memory, is_kept=shop.is_kept)
    if audit.release_of(audit.target) == "file":
        result = _with(result, notes=why_unscrubbed(audit.target, scrubbed.summary.last))
    return result, files


def _guaranteed(
    result: HardenResult, proven: Guarantee, evaluation: EvaluationSet, shop: Workshop
) -> tuple[HardenResult, Files]:
    """Train one private model and confirm it, whether or not the original passes."""
    from attrisk.hardening import guarantee  # which needs an extra

    fitter = guarantee.PrivateFitter(
        evaluation.audit, proven.max_membership, shop.folder, shop.workers.for_reading(0)
    )
    shop.progress.say("Training with differential privacy")
    try:
        model = fitter.models([None])[0]
        compared = guarantee.Comparison.of(model, fitter, evaluation, result.summary.recipe)
        compared.check_skill()
    except guarantee.TooFew as reason:
        return _with(result, exit_status=ExitStatus.UNDECIDED, obstacles=[str(reason)]), {}
    fitted, answers = compared.with_thresholds(model, fitter)
    shop.progress.say(f"Confirming: {fitted.candidate.name}")
    audited = (judge := Judge(fitter, compared.evaluation, shop, ())).audited(fitted, answers)
    result = _with(_confirmed(result, audited, judge), notes=compared.notes)
    if not (last := result.summary.confirmations[-1]).is_passed:
        status = audited.result.exit_status or ExitStatus.BREACHED
        return _with(result, exit_status=status, obstacles=why_failed(last)), {}
    notes = guarantee.differences(model, audited.audit.target, fitter)
    result, files = _handed_over(result, audited, judge, notes, Code(after_fit=audited.after_fit))
    checksum = (name := result.summary.model_file) and hashlib.sha256(files[name]).hexdigest()
    return _with(result, guarantee=proven, model_sha256=checksum), files


def _confirmed(result: HardenResult, audited: AuditedCandidate, judge: Judge) -> HardenResult:
    """Describe the confirmation of a model that came from no search."""
    return _with(
        replace(result, audit=audited.result),
        shortlist=[audited.candidate.name],
        confirmations=[judge.judged(audited)],
        measured_on="holdout" if judge.evaluation.split == "holdout" else "train",
    )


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
    saved = copy_of(file, encoder_file(entry)) if file else save_like(model, None)
    return _with(result, model_file=saved.name), dict(saved.files)


def _scrubbed(result: HardenResult, evaluation: EvaluationSet, shop: Workshop) -> tuple[HardenResult, Files]:
    """Scrub the original and confirm that, if it changes something and may be enough."""
    binder, before = Binder(evaluation.audit), result.audit.summary
    if (model := scrubbed_original(binder, before, shop.workers.for_reading(0))) is None:
        return result, {}
    judge = Judge(binder, evaluation, shop, left_out(binder, before))
    shop.progress.say("Confirming: scrubbing")
    audited = judge.audited(Fitted(SCRUBBING, model))
    result = _confirmed(result, audited, judge)
    if not result.summary.confirmations[-1].is_passed:
        return result, {}
    return _handed_over(result, audited, judge, caveats(audited, None, judge), Code())


def _mended(
    result: HardenResult, scrubbed: HardenResult, evaluation: EvaluationSet, shop: Workshop
) -> tuple[HardenResult, Files]:
    """Search, confirm, and give the result with the files that go with it. Scrubbing alone was not enough."""
    audit, proof, earlier = evaluation.audit, result.summary.recipe, scrubbed.summary
    # If scrubbing leaves records in, the model answers from them, and so would a stricter one.
    if (
        holds_records(earlier.last.checks if earlier.last else earlier.before)
        and not audit.spec.harden.candidates
    ):
        status = scrubbed.audit.exit_status
        return _with(
            scrubbed,
            exit_status=status,
            obstacles=[*obstacles(scrubbed.audit.summary), why_records_stay(audit.target)],
        ), {}
    recipe = original_recipe(audit)
    if in_the_way := hopeless(audit, recipe, proof, result.audit.summary):
        return _with(result, obstacles=in_the_way), {}

    assert proof is not None
    is_fixed = isinstance(recipe, Trainer) and not recipe.takes_settings
    recipes = Recipes(recipe, None if is_fixed else recipe, proof.balancing, proof.proof == "equal")
    found = find_shortlist(audit, recipes, evaluation.scorer, shop, still_listed(scrubbed.audit.summary))
    fitter = CandidateFitter(audit, found.recipes)
    confirmer = Confirmer(
        fitter, evaluation, shop, left_out(fitter, result.audit.summary), found.search.trials
    )
    confirmations, audited = confirmer.first_to_pass(found.candidates)
    result = _with(
        replace(result, audit=audited.result) if audited else result,
        candidates=found.tried,
        shortlist=[*earlier.shortlist, *(one.name for one in found.candidates)],
        confirmations=[*earlier.confirmations, *confirmations] if confirmations else [],
        measured_on="holdout" if confirmer.has_holdout else "search",
        notes=found.notes,
    )
    if not (audited and confirmations[-1].is_passed):
        in_the_way = [*obstacles(result.audit.summary), *search_obstacles(found, result.summary)]
        if any(one.analysis == "file" for one in unmet(confirmations[-1].checks if confirmations else ())):
            in_the_way += [one.sentence for one in result.audit.summary.stored_in_models]
        return _with(
            result, exit_status=result.audit.exit_status or ExitStatus.BREACHED, obstacles=in_the_way
        ), {}

    executor = shop.workers.for_reading(0)
    code = proven_code(audited.model, audited.candidate, audited.after_fit, fitter, evaluation, executor)
    return _handed_over(result, audited, confirmer, caveats(audited, found.recipes, confirmer), code)


def _handed_over(
    result: HardenResult, audited: AuditedCandidate, judge: Judge, told: Iterable[str], code: Code | None
) -> tuple[HardenResult, Files]:
    """Complete the result of a model that has passed."""
    saved = audited.saved if judge.shop.is_kept else None
    files = dict(saved.files) if saved else {}
    if saved and (
        text := hardened_spec(audited.audit.spec, saved, is_refitted=audited.candidate != SCRUBBING)
    ):
        files[HARDENED_SPEC] = text
    notes = [*result.summary.notes, *told]
    if code is None:
        code = Code(after_fit=audited.after_fit if audited.is_threshold_stated else ())
        notes.append("There are no lines to paste: those that we wrote did not give this model.")
    return _with(
        replace(result, model=audited.model),
        outcome="hardened",
        exit_status=ExitStatus.DONE,
        code=[*code.on_records, *code.before_fit],
        code_after_fit=code.after_fit,
        conditions=conditions(audited, judge.evaluation),
        model_file=saved.name if saved else None,
        notes=notes,
    ), files
