"""What goes with a model that has passed: what its owner must know, and the spec that audits it again."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from attrisk.core import limits
from attrisk.core.text import quoted
from attrisk.hardening.changes import Recipes
from attrisk.hardening.confirmation import AuditedCandidate
from attrisk.hardening.usefulness import EvaluationSet
from attrisk.hardening.validation import class_change
from attrisk.models.adapter import parts_of
from attrisk.models.answers import ClassAnswers
from attrisk.models.kinds import SavedModel
from attrisk.models.recipe import STORED_SETTINGS
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.policy.verdicts import decide
from attrisk.report.terminal import stored_sentence
from attrisk.spec.audit import AuditSpec
from attrisk.spec.loading import dump_yaml
from attrisk.spec.model import ModelSpec
from attrisk.spec.sections import FUNCTION_NAME
from attrisk.store.run_folder import REPORT

_MOST_CLASSES = 3


def conditions(audited: AuditedCandidate, evaluation: EvaluationSet) -> list[str]:
    """List what may keep the owner from shipping a model although it meets the policy."""
    return [*decide(audited.result.summary).conditions, *_rarer_labels(audited, evaluation)]


def caveats(
    audited: AuditedCandidate, saved: SavedModel | None, recipes: Recipes, evaluation: EvaluationSet
) -> Iterator[str]:
    """List how the new model answers, was trained or is loaded otherwise than its owner would expect."""
    original, candidate = evaluation.original.model, audited.candidate
    stored = audited.result.summary.stored_in_models
    yield from (stored_sentence(one) for one in stored if one.kind == "records")
    if candidate.answers:
        yield "Coarser answers hinder only those who query the model. Its file still holds the finer ones."
    if not candidate.trainer:
        yield from _about_training(recipes)
    elif change := class_change(evaluation.original, *audited.audit.targets.values()):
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
    if isinstance(recipes.own, EstimatorRecipe) and recipes.own.searches:
        yield "The new model is what the hyperparameter search chose, without the search around it."
    if recipes.own and recipes.own.description != STORED_SETTINGS:
        yield (
            "The original's file keeps no training settings, so the new model lacks any constraints, such "
            "as monotone ones, and any sampling of rows or columns. To keep them, give a `trainer`."
        )


def hardened_spec(spec: AuditSpec, saved: SavedModel, original: ModelSpec) -> bytes | None:
    """Point a spec at the saved model; None if it has something that only lives in memory."""
    given = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"harden", "data"})
    given = {"data": spec.data.model_dump(mode="json", exclude_defaults=True), **given}
    (entry,) = given["models"].values()
    entry["path"] = saved.name
    (model,) = spec.models.values()
    if callable(model.trainer) and isinstance(original.trainer, str):
        entry["trainer"] = original.trainer  # the file keeps no settings, so the user's own must be changed
    if saved.is_pickle_instead:
        given["trust_pickle"] = True
    if spec.imports:
        given["imports"] = [_beside(spec, module) for module in spec.imports]
    owners: list[tuple[dict[str, Any], str]] = [(one, "recompute") for one in given.get("sensitive", ())]
    for owner, key in [*owners, (entry, "trainer")]:
        module, _, function = owner.get(key, "").rpartition(":")
        if module and FUNCTION_NAME.fullmatch(moved := f"{_beside(spec, module)}:{function}"):
            owner[key] = moved
    text = dump_yaml(given)
    if "trainer" in entry:
        text = f"# Its `trainer` must train the hardened model, not the original. See {REPORT}.\n{text}"
    return None if "memory://" in text else text.encode()


def _beside(spec: AuditSpec, module: str) -> str:
    """Give a module's whole path if it lies beside the original spec, since the new one lies elsewhere."""
    file = Path(spec.folder or ".", module if module.endswith(".py") else f"{module}.py")
    return str(file) if file.is_file() else module
