"""Set up the search on the training split alone, run it, and give the candidates to confirm."""

from collections.abc import Sequence
from dataclasses import dataclass

from attrisk.errors import InputError
from attrisk.formats.hardening import Tried
from attrisk.pipeline.load import Inputs
from attrisk.report.progress import Progress
from attrisk.report.text import quoted
from attrisk.runtime.executor import Workers
from attrisk.scoring.usefulness import Scorer, can_be_shown, usefulness
from attrisk.store.hardening_folder import HardeningFolder
from attrisk.targets.regression import Regression
from attrisk.workflows.harden.candidates import Candidate, coarser_answers, listed_candidates
from attrisk.workflows.harden.evaluation import EvaluationSet
from attrisk.workflows.harden.fitting import CandidateFitter
from attrisk.workflows.harden.ladders import rungs
from attrisk.workflows.harden.recipes import Recipes
from attrisk.workflows.harden.refit_check import learn_recipes
from attrisk.workflows.harden.search import ORIGINAL, Search
from attrisk.workflows.harden.search_table import narrowing, search_inputs
from attrisk.workflows.harden.trials import Trials


@dataclass(frozen=True)
class Shortlist:
    """What the search found."""

    candidates: Sequence[Candidate]
    """To be confirmed in this order."""
    recipes: Recipes
    tried: Sequence[Tried]
    notes: Sequence[str]
    search: Search
    has_ladder: bool


def find_shortlist(
    inputs: Inputs,
    recipes: Recipes,
    scorer: Scorer,
    folder: HardeningFolder,
    workers: Workers,
    progress: Progress,
) -> Shortlist:
    """Search for candidates that should meet the policy. Of the holdout, this reads only the size."""
    spec, (original,), own = inputs.spec, inputs.targets.values(), search_inputs(inputs)
    evaluation = EvaluationSet(own, scorer)
    recipes, notes = learn_recipes(CandidateFitter(own, recipes), evaluation, workers.for_reading(0))
    fitter = CandidateFitter(own, recipes)
    trials = Trials(fitter, evaluation, folder, workers, progress)
    trials.measure([ORIGINAL])
    if problem := trials[ORIGINAL].problem:
        raise InputError(
            f"The original cannot be scored on a third of its training records. {problem}\n"
            "Choose another `harden.scorer`, or give the model a `trainer`."
        )

    search = Search(trials, spec.harden, narrowing(own, inputs), evaluation.constant_score())
    ladder = rungs(recipes.own.learners(), len(fitter.training_records)) if recipes.own else []
    listed = listed_candidates(spec, original, recipes.own)
    chosen = search.shortlist(ladder, listed, original.inputs, coarser_answers(original, recipes.own))
    for one in listed:
        if problem := trials[one].problem:
            notes.append(f"{quoted([one.name])} cannot be used. {problem}")
    tried = [_tried(one, search, isinstance(original.task, Regression)) for one in search.candidates]
    return Shortlist(chosen, recipes, tried, notes, search, has_ladder=bool(ladder))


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
