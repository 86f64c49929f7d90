"""`attrisk harden`: find the most useful model that meets the policy. Start reading at `harden`.

1. `preparation` checks the spec, and the original is audited. If it passes, it comes back as it is.
2. `search_table` cuts the training split in two. Nothing before step 4 sees the holdout again.
3. `search` picks a shortlist of `candidates`, most of them from the `ladders`, by running `trials`.
4. `confirmation` fits the first on the whole training split, and audits it against the holdout.

A `workbench` fits candidates by their `recipes` on either table. `obstacles` says why none passed, and
`caveats` what to know about one that did.
"""

import os
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from attrisk.errors import ExitStatus, InputError
from attrisk.formats.hardening import Hardening, Tried
from attrisk.formats.summary import Check
from attrisk.locations import Location
from attrisk.pipeline import audit_inputs
from attrisk.pipeline.load import InMemory, load_inputs
from attrisk.pipeline.plan import check_attacks
from attrisk.report.hardening import hardening_page
from attrisk.report.progress import Progress
from attrisk.report.text import quoted
from attrisk.result import HardenResult, Result
from attrisk.runtime.executor import Workers
from attrisk.runtime.watchdog import stall_limit
from attrisk.scoring.policy import worst_outcome
from attrisk.scoring.usefulness import can_be_shown, usefulness
from attrisk.spec.audit import AuditSpec
from attrisk.store.hardening_folder import HARDENED_SPEC, HARDENING, HardeningFolder
from attrisk.store.run_folder import REPORT
from attrisk.targets.loading import model_file
from attrisk.targets.regression import Regression
from attrisk.targets.saving import SavedModel, copy_of, save_like
from attrisk.workflows.harden.candidates import Candidate, coarser_answers, listed_candidates
from attrisk.workflows.harden.caveats import caveats
from attrisk.workflows.harden.confirmation import Confirmer
from attrisk.workflows.harden.hardened_spec import hardened_spec
from attrisk.workflows.harden.ladders import rungs
from attrisk.workflows.harden.obstacles import obstacles_in, obstacles_of
from attrisk.workflows.harden.preparation import learn_recipes, one_model, whole_bench
from attrisk.workflows.harden.search import ORIGINAL, Search
from attrisk.workflows.harden.search_table import FEWEST_RECORDS, narrowing, search_inputs
from attrisk.workflows.harden.trials import Trials
from attrisk.workflows.harden.workbench import Workbench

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
        inputs = load_inputs(spec, in_memory, progress, workers.for_reading, folder.before.queries_sent())
        bench = whole_bench(inputs)
        if bench.recipes.own:
            listed_candidates(spec, bench.original, bench.recipes.own)  # a mistake there is refused at once
        folder.before.refuse_other_logs(inputs.data_identity, inputs.model_digests)
        with folder.claimed() as folder:
            folder.start_afresh()
            progress.say("Auditing the original")
            before = audited or audit_inputs(
                inputs, folder.before, workers, progress, started, draw_report=is_kept
            )
            if worst_outcome(_checks(bench, before)) in ("met", "accepted"):
                result, files = _unchanged(bench, before, in_memory, folder, is_kept=is_kept)
            else:
                result, files = _mended(Confirmer(bench, folder, workers, progress, is_kept), before)
            folder.remove_search_audits()
            if result.summary.last is None:
                folder.remove(folder.after.location)
            if is_kept:
                folder.write_result({**files, REPORT: hardening_page(result.summary).encode()})
            folder.write(folder / HARDENING, result.summary.model_dump_json(indent=1).encode())
    return result


def _checks(bench: Workbench, before: Result) -> tuple[Check, ...]:
    assert before.summary.policy is not None
    return tuple(one for one in before.summary.policy.checks if one.model == bench.original.name)


def _summary(bench: Workbench, folder: HardeningFolder, before: Result, **found: Any) -> Hardening:
    spec = bench.inputs.spec
    return Hardening(
        **{"outcome": "none", "exit_status": before.exit_status} | found,
        name=spec.name,
        scorer=bench.scorer.name,
        max_loss=spec.harden.max_loss,
        budget=spec.harden.budget,
        before=_checks(bench, before),
        before_folder=os.path.relpath(before.folder, str(folder)),
    )


def _unchanged(
    bench: Workbench, before: Result, in_memory: InMemory, folder: HardeningFolder, *, is_kept: bool
) -> tuple[HardenResult, dict[str, bytes]]:
    """Hand back the original, which meets the policy."""
    loaded = bench.original.model
    entry, file, fitted = loaded.spec, model_file(loaded.spec), loaded.adapter.fitted()
    model = in_memory.models.get(
        loaded.name, (entry.path or entry.url or entry.function) if fitted is None else fitted
    )
    saved: SavedModel | None = None
    if is_kept and (file or fitted is not None):
        saved = copy_of(file) if file else save_like(model, None)
    summary = _summary(bench, folder, before, outcome="unchanged", model_file=saved and saved.name)
    return HardenResult(model, summary, before, str(folder)), dict(saved.files) if saved else {}


def _mended(confirmer: Confirmer, before: Result) -> tuple[HardenResult, dict[str, bytes]]:
    """Search, confirm, and give the result with the files that go with it."""
    whole, folder, workers = confirmer.bench, confirmer.folder, confirmer.workers
    if len(whole.training_records) < FEWEST_RECORDS:
        too_few = f"There are too few records: a search takes {FEWEST_RECORDS} in the training split."
        return HardenResult(
            None, _summary(whole, folder, before, obstacles=(too_few,)), before, str(folder)
        ), {}
    bench = replace(whole, inputs=search_inputs(whole.inputs))
    recipes, notes = learn_recipes(bench, workers.for_reading(0))
    whole, bench = replace(whole, recipes=recipes), replace(bench, recipes=recipes)

    ladder = rungs(recipes.own.learners(), len(bench.training_records)) if recipes.own else []
    search = _new_search(bench, whole, Trials(bench, folder, workers, confirmer.progress))
    listed = listed_candidates(whole.inputs.spec, whole.original, recipes.own)
    coarser = coarser_answers(whole.original, recipes.own)
    shortlist = search.shortlist(ladder, listed, whole.original.inputs, coarser)
    for one in listed:
        if problem := search.trials[one].problem:
            notes.append(f"{quoted([one.name])} cannot be used. {problem}")
    tried = [_tried(one, search, isinstance(whole.original.task, Regression)) for one in search.candidates]

    confirmer = replace(confirmer, bench=whole)
    confirmations, confirmed = confirmer.first_to_pass(shortlist)
    last, audit = (confirmations[-1], confirmed.audit) if confirmed else (None, before)
    found = {
        "candidates": tried,
        "shortlist": [one.name for one in shortlist],
        "confirmations": confirmations,
    }
    if not (confirmed and last and last.is_passed):
        obstacles = [*obstacles_in(audit.summary), *obstacles_of(search, tried, last, bool(ladder))]
        status = audit.exit_status or int(ExitStatus.BREACHED)
        summary = _summary(
            whole, folder, before, **found, exit_status=status, obstacles=obstacles, notes=notes
        )
        return HardenResult(None, summary, audit, str(folder)), {}

    saved = confirmed.saved if confirmer.is_kept else None
    files = dict(saved.files) if saved else {}
    if saved and (text := hardened_spec(confirmed.inputs.spec, saved, whole.original.model.spec)):
        files[HARDENED_SPEC] = text
    summary = _summary(
        whole,
        folder,
        before,
        **found,
        outcome="hardened",
        exit_status=int(ExitStatus.DONE),
        code=tuple(recipes.code(confirmed.candidate, whole.original.converters)),
        model_file=saved and saved.name,
        notes=[*notes, *caveats(confirmed, saved, whole)],
    )
    return HardenResult(confirmed.model, summary, audit, str(folder)), files


def _new_search(bench: Workbench, whole: Workbench, trials: Trials) -> Search:
    """Score the two models that candidates are compared with: the original, and a constant answer."""
    trials.measure([ORIGINAL])
    if problem := trials[ORIGINAL].problem:
        raise InputError(f"The original cannot be scored on a third of its training records. {problem}")
    constant = bench.examination.replicates(bench.examination.without_a_model())
    return Search(trials, whole.inputs.spec.harden, narrowing(bench.inputs, whole.inputs), constant)


def _tried(candidate: Candidate, search: Search, is_regressor: bool) -> Tried:
    trial, original, prospect = search.trials[candidate], search.trials[ORIGINAL], search.prospect(candidate)
    is_shown = trial.scores and all(
        can_be_shown(one.replicates, is_regressor=is_regressor) for one in (trial, original)
    )
    return Tried(
        name=candidate.name,
        ladder=candidate.ladder,
        rung=candidate.rung,
        settings=dict(candidate.settings),
        without=candidate.without,
        answers=candidate.answers and str(candidate.answers),
        prospect=prospect,
        usefulness=usefulness(trial.replicates, original.replicates) if is_shown else None,
        checks=trial.checks if candidate.key in search.audited else (),
        problem=trial.problem or ("It has learnt next to nothing." if prospect == "unusable" else None),
    )
