"""Say what the owner must know before shipping a model that has passed."""

from collections.abc import Iterator

import numpy as np

from attrisk import limits
from attrisk.report.decision import decide
from attrisk.report.membership import stored_sentence
from attrisk.report.text import quoted
from attrisk.targets.adapter import parts_of
from attrisk.targets.adapters.sklearn_trainer import EstimatorTrainer
from attrisk.targets.answers import ClassAnswers
from attrisk.targets.saving import SavedModel
from attrisk.targets.trainer import STORED_SETTINGS
from attrisk.workflows.harden.confirmation import AuditedCandidate
from attrisk.workflows.harden.evaluation import EvaluationSet
from attrisk.workflows.harden.recipes import Recipes
from attrisk.workflows.harden.refit_check import class_change

_MOST_CLASSES = 3


def conditions(audited: AuditedCandidate, evaluation: EvaluationSet) -> list[str]:
    """List what may keep the owner from shipping a model although it meets the policy."""
    return [*decide(audited.audit.summary).conditions, *_rarer_labels(audited, evaluation)]


def caveats(
    audited: AuditedCandidate, saved: SavedModel | None, recipes: Recipes, evaluation: EvaluationSet
) -> Iterator[str]:
    """List how the new model answers, was trained or is loaded otherwise than its owner would expect."""
    original, candidate = evaluation.original.model, audited.candidate
    stored = audited.audit.summary.stored_in_models
    yield from (stored_sentence(one) for one in stored if one.kind == "records")
    if candidate.answers:
        yield "Coarser answers hinder only those who query the model. Its file still holds the finer ones."
    if not candidate.trainer:
        yield from _about_training(recipes)
    elif change := class_change(evaluation.original, *audited.inputs.targets.values()):
        yield f"Your candidate has {change} Change the code that reads its answers."
    if original.spec.inputs and candidate.without:
        yield f"The new model does not take {quoted(candidate.without)}. Change `inputs` in your own spec."
    if original.spec.saved_answers:
        yield "The `saved_answers` in your own spec are the original's. Renew them for the new model."
    if saved is None:
        return
    used = {getattr(part, "__module__", None) for part in parts_of(audited.model)}
    if modules := [name for name in original.code.sources if name in used]:
        yield f"Whatever loads the new model must be able to import {quoted(modules)}."
    if saved.is_pickle_instead and (original.spec.path or original.spec.url or original.spec.function):
        yield "The original's format cannot hold the new model, so it is saved as a pickle."


def _rarer_labels(audited: AuditedCandidate, evaluation: EvaluationSet) -> Iterator[str]:
    """Name the classes that the new model gives far less often, which a score of ranks does not show."""
    task, answers = evaluation.original.task, (evaluation.original_answers, audited.answers)
    if not (labels := [one.labels for one in answers if isinstance(one, ClassAnswers)]):
        return
    before, after = (np.bincount(one, minlength=task.width) for one in labels)
    is_rarer = (before >= limits.SMALLEST_GROUP) & (after < before / 2)
    for place in np.flatnonzero(is_rarer)[:_MOST_CLASSES].tolist():
        yield (
            f"The new model answers {task.names[place]!r} for {after[place] / after.sum():.1%} of the "
            f"holdout, and the original for {before[place] / before.sum():.1%}. If you use its labels, "
            "choose your threshold again, or harden with a `scorer` such as `f1_macro`."
        )


def _about_training(recipes: Recipes) -> Iterator[str]:
    if recipes.function:
        yield "Make the same change in your `trainer` before you audit the new model with it."
    if isinstance(recipes.own, EstimatorTrainer) and recipes.own.searches:
        yield "The new model is what the hyperparameter search chose, without the search around it."
    if recipes.own and recipes.own.description != STORED_SETTINGS:
        yield (
            "The original's file keeps no training settings, so the new model lacks any constraints, such "
            "as monotone ones, and any sampling of rows or columns. To keep them, give a `trainer`."
        )
