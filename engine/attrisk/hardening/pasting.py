"""Write a change as lines for the owner's own training code, and prove that they give the confirmed model."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attrisk.core.errors import AttriskError
from attrisk.feed.converter import InputConverter
from attrisk.hardening.changes import Candidate, coarsening_lines, dropped_inputs
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.usefulness import EvaluationSet
from attrisk.models.adapter import type_names
from attrisk.models.answers import TOLERANCE, ClassAnswers
from attrisk.models.kinds import library_of
from attrisk.models.preprocess import is_preprocessed, joining_lines
from attrisk.models.recipe import run_lines
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.models.sklearn.thresholds import with_importable_class, wrapping_lines
from attrisk.models.thresholds import Thresholds
from attrisk.runtime.executor import Executor


@dataclass(frozen=True)
class Code:
    """Python that makes a change."""

    on_records: Sequence[str] = ()
    before_fit: Sequence[str] = ()
    after_fit: Sequence[str] = ()


def threshold_lines(model: Any, thresholds: Thresholds) -> list[str] | None:
    """Write the lines that move the thresholds inside a fitted model; None if it cannot hold any."""
    if own := library_of(model).threshold_lines(model, thresholds):
        return own
    return (
        wrapping_lines(model, thresholds, is_fitted=True)
        if "sklearn.BaseEstimator" in type_names(model)
        else None
    )


def after_running(lines: Sequence[str], fitted: Any) -> Any:
    """Run lines that follow the fit, on a copy of a model."""
    return with_importable_class(run_lines(lines, model=copy.deepcopy(fitted))["model"]) if lines else fitted


def proven_code(
    model: Any,
    candidate: Candidate,
    after_fit: Sequence[str],
    fitter: CandidateFitter,
    evaluation: EvaluationSet,
    executor: Executor,
) -> Code | None:
    """Write a candidate's changes; None if they do not give its model. `after_fit` moved its thresholds.

    The lines name the seeds that the owner left open only if the model depends on those.
    """
    seed = fitter.audit.spec.seed
    seeds = fitter.recipes.base(candidate).missing_seeds(seed)
    attempts = [(candidate, seed + 1)] if seeds else []
    for changes, used in [*attempts, (replace(candidate, settings=seeds | dict(candidate.settings)), seed)]:
        code = _code(fitter, changes, after_fit)
        if _gives(code, model, candidate, fitter, evaluation, executor, used):
            return code
    return None


def _code(fitter: CandidateFitter, candidate: Candidate, after_fit: Sequence[str]) -> Code:
    inputs, dropped = dropped_inputs(fitter.original.converters, candidate)
    on_records = _record_lines(fitter.original.converters, dropped)
    if candidate.trainer:
        return Code(on_records, [f"# Train it as your candidate {candidate.name!r} does."], after_fit)

    recipe, refitter = fitter.recipes.base(candidate), fitter.refitter(candidate)
    try:
        lines = recipe.lines(candidate.settings, inputs, dropped)
    except Exception:  # whatever the library raises; `_gives` then finds that they are missing
        lines = []
    if not isinstance(recipe, EstimatorRecipe):
        return Code(() if recipe.picks_its_columns else on_records, lines, after_fit)
    if fitter.original.model.encoder is not None and is_preprocessed(recipe.estimator):
        on_records += joining_lines(recipe.estimator)
    if candidate.answers:
        return Code(on_records, [*lines, *coarsening_lines(recipe.estimator, candidate)])
    # scikit-learn's wrapper passes no argument of `fit` on, so it can go first only if there is none.
    has_arguments = refitter.weight or refitter.balancing or recipe.fit_params or recipe.stopped_early
    if candidate.thresholds and not has_arguments and any("estimator_" in line for line in after_fit):
        return Code(
            on_records,
            [*lines, *(wrapping_lines(recipe.estimator, candidate.thresholds, is_fitted=False) or ())],
        )
    return Code(on_records, lines, after_fit)


def _record_lines(converters: Sequence[InputConverter], dropped: Sequence[int]) -> list[str]:
    """Write the lines that drop some columns of X. Boosters make up names for those of an array."""
    if not dropped:
        return []
    made_up = [str(one.feature.name) for one in converters if one.feature.name != one.column.name]
    if [name.removeprefix("Column_") for name in made_up] == list(map(str, range(len(converters)))):
        return ["import numpy", f"X = numpy.delete(X, {list(dropped)}, axis=1)"]
    pairs = [(converters[place].feature.name, converters[place].column.name) for place in dropped]
    names = [column if column.replace(" ", "_") == own else own for own, column in pairs]  # as LightGBM does
    return [f"X = X.drop(columns={names!r})"]


def _gives(
    code: Code,
    model: Any,
    candidate: Candidate,
    fitter: CandidateFitter,
    evaluation: EvaluationSet,
    executor: Executor,
    seed: int,
) -> bool:
    """Run the lines on the original as its owner wrote it, fit the result, and compare that with a model.

    The model of a `trainer` was fitted by the owner's own code already.
    """
    refitter = replace(fitter.refitter(candidate, for_release=True), shift=None)
    if candidate.trainer or refitter.is_users_own:
        return True
    try:
        pasted = replace(refitter, recipe=fitter.recipes.base(candidate).after_running(code.before_fit))
    except Exception:  # whatever the library raises
        return False
    ((_, fitted),) = fitter.fit_with({"the lines to paste": pasted}, executor, seed)
    if fitted.problem:
        return False
    try:
        ours, theirs = (
            evaluation.answers(fitter.bind_fitted(candidate, one, fitter.original.name))
            for one in (model, after_running(code.after_fit, fitted.model))
        )
    except AttriskError:
        return False
    task = fitter.original.task
    if (
        isinstance(ours, ClassAnswers)
        and isinstance(theirs, ClassAnswers)
        and (ours.labels != theirs.labels).any()
    ):
        return False
    return bool(np.abs(task.scores(ours) - task.scores(theirs)).max() <= TOLERANCE)
