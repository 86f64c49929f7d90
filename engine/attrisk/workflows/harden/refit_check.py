"""Check that fitting the original's recipe again gives a model like the original."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from attrisk.data.sampling import labelled_records, shuffled_sample
from attrisk.errors import AttriskError, InputError, first_line
from attrisk.pipeline.membership.answers import trainer_error
from attrisk.runtime.executor import Executor
from attrisk.targets.classes import Classes
from attrisk.targets.diagnostics import ModelError, with_model_name
from attrisk.targets.target import Target
from attrisk.targets.trainer import NoTrainer
from attrisk.workflows.harden.candidates import Candidate
from attrisk.workflows.harden.evaluation import EvaluationSet
from attrisk.workflows.harden.fitting import CandidateFitter
from attrisk.workflows.harden.recipes import Recipes
from attrisk.workflows.harden.validation import GIVE_A_TRAINER

_COMPARED_RECORDS = 2_000
_MOST_CLASSES = 3  # in a message
_LEAST_LIKENESS = 0.5  # the correlation of two models' answers on the records that both were fitted on
_MOST_SHIFT = 0.1  # in the mean probability, or in standard deviations of the label


def learn_recipes(
    fitter: CandidateFitter, evaluation: EvaluationSet, executor: Executor
) -> tuple[Recipes, list[str]]:
    """Fit the original again, and refuse to go on if the result is unlike it.

    Returns the recipes, with the settings of the model that any `trainer` returns, and notes for the user.
    """
    recipes, original, candidate = fitter.recipes, fitter.original, Candidate()
    ((_, fitted),) = fitter.fit([candidate], executor)
    try:
        if fitted.problem:
            raise ModelError(fitted.problem)
        target = fitter.bind_fitted(candidate, fitted.model, original.name)
        evaluation.answers(target)
    except AttriskError as error:
        if recipes.function:
            raise trainer_error(original.name, ModelError(str(error))) from None
        problem = f"It cannot be fitted again. {first_line(error)}\n{GIVE_A_TRAINER}"
        raise InputError(with_model_name(original.name, problem)) from None
    if recipes.function:
        if change := class_change(original, target):
            problem = f"Its `trainer` gives {change} Make it spell the classes as the original does."
            raise InputError(with_model_name(original.name, problem))
        try:
            recipes = replace(recipes, own=target.model.adapter.trainer(), spelling=_spelling(target))
        except NoTrainer:
            return recipes, _compare(evaluation, target)
        note = (
            "Candidates are fitted with the settings of the model that your `trainer` returns. Whatever "
            "else it does, such as weighting records, is not repeated."
        )
        return recipes, [note, *_compare(evaluation, target)]
    return recipes, _compare(evaluation, target)


def class_change(original: Target, new: Target) -> str | None:
    """Describe how a model spells or orders the classes otherwise than an original that names its own."""
    before, after = original.task, new.task
    if not (isinstance(before, Classes) and isinstance(after, Classes) and original.model.adapter.classes):
        return None
    kept = [one for one in zip(before.names, before.own, strict=True) if one[0] in after.names]
    if kept == list(zip(after.names, after.own, strict=True)):
        return None
    return f"the classes {_spelt(after)}, where the original has {_spelt(before)}."


def _spelt(classes: Classes) -> str:
    pairs = list(zip(classes.own, classes.names, strict=True))[:_MOST_CLASSES]
    return ", ".join(repr(own) if str(own) == name else f"{own!r} for {name!r}" for own, name in pairs)


def _spelling(target: Target) -> Mapping[str, Any] | None:
    task = target.task
    return dict(zip(task.names, task.own, strict=True)) if isinstance(task, Classes) else None


def _compare(evaluation: EvaluationSet, refitted: Target) -> list[str]:
    """Refuse a recipe whose model is unlike the original, since a change to it would mend something else."""
    original, task = evaluation.original, evaluation.original.task
    pool = labelled_records(evaluation.inputs.table, original.inputs, original.label)
    sample = shuffled_sample(pool, _COMPARED_RECORDS)
    own, new = (task.scores(evaluation.answers(one, sample)) for one in (original, refitted))
    shift = np.abs(own.mean(axis=0) - new.mean(axis=0)).max()
    own, new = own - own.mean(axis=0), new - new.mean(axis=0)
    spread = np.sqrt((own**2).sum() * (new**2).sum())
    if own.std() > 0.05 and (own * new).sum() <= _LEAST_LIKENESS * spread:
        problem = f"Fitted again on its training records, it gives quite other answers.\n{GIVE_A_TRAINER}"
        raise InputError(with_model_name(original.name, problem))
    if shift > _MOST_SHIFT:
        return [
            "Fitted again, the original answers higher or lower on average. If it was trained with weights "
            "or on resampled records, the new model is not: check its thresholds, or list a `trainer` "
            "as a candidate."
        ]
    return []
