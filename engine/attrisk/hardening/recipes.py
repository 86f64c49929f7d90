"""Find the recipe whose settings the search changes. With a `trainer`, that takes a fit and maybe a proof."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from attrisk.analyses.audit import Audit
from attrisk.analyses.recipe.analysis import RecipeProofs
from attrisk.core.errors import AttriskError, InputError, first_line
from attrisk.core.progress import Progress
from attrisk.feed.target import Target
from attrisk.hardening.changes import Candidate, Recipes
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.traces import lost_step
from attrisk.hardening.trials import Workshop
from attrisk.hardening.usefulness import EvaluationSet
from attrisk.hardening.validation import GIVE_A_TRAINER
from attrisk.models.answers import Answers
from attrisk.models.diagnostics import ModelError, with_model_name
from attrisk.models.kinds import adapt
from attrisk.models.recipe import WEIGHT_DECAY, NoRecipe, Recipe, network_ladder, unpooled
from attrisk.models.trainer import Trainer
from attrisk.pipeline.plan import plan_audit
from attrisk.pipeline.run import run_plan
from attrisk.references.refitting import Refitter, trainer_error
from attrisk.store.checkpoints import key_of

_MOST_CLASSES = 3  # in a message
_TAKE_SETTINGS = "Give it a parameter `settings`, and have it set those on the model before it fits."
_TAKE_WEIGHT_DECAY = (
    "No stricter settings were tried. Give your `trainer` a parameter `settings`, and its optimiser "
    '`settings.get("weight_decay", 0)`. Or list settings of your own under `harden.candidates`.'
)
_EPOCHS = ("epochs", "max_epochs", "n_epochs", "num_epochs")


@dataclass(frozen=True)
class RefittedOriginal:
    """The original, fitted again on the search's table."""

    recipes: Recipes
    answers: Answers
    """About the search's test records. By these a later run knows that the recipe is the same."""
    obstacle: str | None = None
    """Why its settings cannot be changed, if it has some."""
    can_pool: bool = True
    """False for a `trainer` that does not hand settings to its encoders."""


def refit_original(
    whole: Audit, fitter: CandidateFitter, evaluation: EvaluationSet, shop: Workshop
) -> RefittedOriginal:
    """Fit the original for the search, and learn the ladder of the model that any `trainer` returns."""
    recipes, original, trainer = fitter.recipes, fitter.original, fitter.recipes.given
    try:
        target = _refitted(fitter, shop)
        refit = RefittedOriginal(recipes, evaluation.answers(target))
    except AttriskError as error:
        if isinstance(trainer, Trainer):
            raise trainer_error(original.name, ModelError(str(error))) from None
        problem = f"It cannot be fitted again. {first_line(error)}\n{GIVE_A_TRAINER}"
        raise InputError(with_model_name(original.name, problem)) from None
    if not isinstance(trainer, Trainer):
        if not recipes.is_exact and (lost := lost_step(original, target, evaluation.records)):
            raise InputError(with_model_name(original.name, lost))
        return refit

    if change := class_change(original, target):
        problem = f"Its `trainer` gives {change} Make it spell the classes as the original does."
        raise InputError(with_model_name(original.name, problem))
    try:
        returned = target.model.adapter.recipe_of_a_fresh_fit()
    except NoRecipe:
        is_torch = "torch" in target.model.adapter.libraries
        return _with_weight_decay(refit, trainer, fitter, evaluation, shop) if is_torch else refit
    if trainer.takes_settings:
        return _with_its_ladder(refit, replace(trainer, returned=returned), fitter, shop)
    return _with_settings_alone(refit, returned, _spelling(target), whole, fitter, evaluation, shop)


def _refitted(fitter: CandidateFitter, shop: Workshop, candidate: Candidate | None = None) -> Target:
    candidate = candidate or Candidate()
    ((_, fitted),) = fitter.fit([candidate], shop.workers.for_reading(0))
    if fitted.problem:
        raise ModelError(fitted.problem)
    return fitter.bind_fitted(candidate, fitted.model, fitter.original.name)


def _with_its_ladder(
    refit: RefittedOriginal, trainer: Trainer, fitter: CandidateFitter, shop: Workshop
) -> RefittedOriginal:
    """Find the names by which a trainer applies settings: with a pipeline's steps, or without."""
    rungs = trainer.ladder(fitter.audit.labelled_count)

    def failure_of(one: Trainer, settings: Mapping[str, Any]) -> str | None:
        changed = replace(fitter, recipes=replace(refit.recipes, changeable=one))
        ((_, fitted),) = changed.fit([Candidate(settings)], shop.workers.for_reading(0))
        is_applied = not fitted.problem and _has_any(fitted.model, settings)
        return None if is_applied else fitted.problem or "The model that it returns does not have them."

    top = unpooled(rungs[-1]) if rungs else {}
    pooling = {name: own for name, own in rungs[0].items() if not unpooled({name: own})} if rungs else {}
    for one in (trainer, replace(trainer, wants_short_names=True)):
        if not (failure := top and failure_of(one, top)):
            pools = bool(pooling) and not failure_of(one, pooling)
            return replace(refit, recipes=replace(refit.recipes, changeable=one), can_pool=pools)
    obstacle = (
        f"Your `trainer` was given stricter `settings`. {failure} It must set them on the model before it "
        "fits."
    )
    return replace(refit, recipes=replace(refit.recipes, changeable=None), obstacle=obstacle)


def _with_weight_decay(
    refit: RefittedOriginal,
    trainer: Trainer,
    fitter: CandidateFitter,
    evaluation: EvaluationSet,
    shop: Workshop,
) -> RefittedOriginal:
    """Give a ladder to a trainer of networks, if it heeds `weight_decay`. Only the answers can show that."""
    if trainer.takes_settings:
        laddered = replace(trainer, ladder_steps=network_ladder("weight_decay", *_EPOCHS))
        changed = replace(fitter, recipes=replace(refit.recipes, changeable=laddered))
        with contextlib.suppress(AttriskError):
            decayed = _refitted(changed, shop, Candidate({"weight_decay": WEIGHT_DECAY[-1]}))
            scores = fitter.original.task.scores
            if not np.allclose(scores(evaluation.answers(decayed)), scores(refit.answers)):
                return replace(refit, recipes=changed.recipes)
    return replace(refit, obstacle=_TAKE_WEIGHT_DECAY)


def _has_any(model: Any, settings: Mapping[str, Any]) -> bool:
    try:
        learners = adapt(model).recipe_of_a_fresh_fit().learners()
    except (NoRecipe, InputError):
        return False
    own = {one.prefix + name: value for one in learners for name, value in one.settings.items()}
    return any(own.get(name) == value for name, value in settings.items())


def _with_settings_alone(
    refit: RefittedOriginal,
    returned: Recipe,
    spelling: Mapping[str, Any],
    whole: Audit,
    fitter: CandidateFitter,
    evaluation: EvaluationSet,
    shop: Workshop,
) -> RefittedOriginal:
    """Take the settings of a plain trainer's model in its place, if they are proven to be all it does."""
    original = whole.target
    refitter = replace(Refitter.of(returned, original, whole.table), task=original.task.spelt(spelling))
    plan = plan_audit(
        replace(whole, fitted_by={original.name: refitter}), whole.spec.shard_rows, RecipeProofs
    )
    folder = shop.folder.search_audit(key_of("recipe", whole.model_digests, whole.data_identity))
    result = run_plan(plan, folder, shop.workers, Progress(quiet=True), datetime.now(UTC), draw_report=False)
    (proof,) = result.summary.recipes
    if proof.proof != "none" and not returned.departure:
        alone = replace(fitter, recipes=Recipes(returned, returned, proof.balancing, spelling=spelling))
        if proof.proof == "equal" or not lost_step(
            fitter.original, _refitted(alone, shop), evaluation.records
        ):
            return replace(refit, recipes=replace(alone.recipes, given=refit.recipes.given))
    obstacle = (
        f"Your `trainer` does more than fit the settings of the model that it returns. {_TAKE_SETTINGS}"
    )
    return replace(refit, obstacle=obstacle)


def class_change(original: Target, new: Target) -> str | None:
    """Describe how a model spells or orders the classes otherwise than an original that names its own."""
    before, after = _spelling(original), _spelling(new)
    if not original.model.adapter.classes or [one for one in before.items() if one[0] in after] == [
        *after.items()
    ]:
        return None
    return f"the classes {_spelt(after)}, where the original has {_spelt(before)}."


def _spelt(spelling: Mapping[str, Any]) -> str:
    pairs = [*spelling.items()][:_MOST_CLASSES]
    return ", ".join(repr(own) if str(own) == name else f"{own!r} for {name!r}" for name, own in pairs)


def _spelling(target: Target) -> Mapping[str, Any]:
    return dict(zip(target.task.names, target.task.own, strict=False))  # a regressor has no classes
