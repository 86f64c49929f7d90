"""Check that a spec can be hardened: find how its model is fitted and scored, and fit it again."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from attrisk.analyses.audit import Audit
from attrisk.core import limits
from attrisk.core.errors import AttriskError, InputError, did_you_mean, first_line, listing
from attrisk.core.locations import Location
from attrisk.data.sampling import labelled_records, shuffled_sample
from attrisk.feed.target import Target
from attrisk.hardening.changes import Candidate, Recipes
from attrisk.hardening.fitting import CandidateFitter
from attrisk.hardening.usefulness import EvaluationSet, Replicates, Scorer, default_scorer, named_scorer
from attrisk.models.diagnostics import ModelError, with_model_name
from attrisk.models.function import UserFunction
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.references.answers import trainer_error
from attrisk.references.refitting import Refitter
from attrisk.runtime.executor import Executor
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import DEMO_INPUTS

GIVE_A_TRAINER = (
    "Give it a `trainer`: a function fit(X, y, seed) that returns a new model, trained as this one was."
)
_COMPARED_RECORDS = 2_000
_MOST_CLASSES = 3  # in a message
_LEAST_LIKENESS = 0.5  # the correlation of two models' answers on the records that both were fitted on
_MOST_SHIFT = 0.1  # in the mean probability, or in standard deviations of the label


def one_model(spec: AuditSpec, out: Location) -> AuditSpec:
    """Keep only the model that is to be hardened, and refuse a spec that gives nothing to aim at."""
    name = spec.harden.model
    if name is None and len(spec.models) > 1:
        raise spec.error("harden.model", f"say which of {listing(spec.models)} to harden.")
    if name is not None and name not in spec.models:
        hint = did_you_mean(name, spec.models) or f" It has {listing(spec.models)}."
        raise spec.error("harden.model", f"`models` has no {name!r}.{hint}")
    name = name or next(iter(spec.models))
    own_limits = any(entry.policy and entry.policy.limits for entry in spec.sensitive)
    if not (spec.policy.limits or own_limits or spec.policy.max_membership is not None):
        fix = 'Add some, such as {"max_memorisation": 0.1}.'
        if not (spec.data.holdout or spec.data.split):
            fix += " It also takes a holdout: records that the model never saw."
        raise spec.error("policy", f"there is no limit to meet. {fix}")
    path = spec.models[name].path
    if path and f"{Location.of(path)}/".startswith(f"{out}/") and f"/{DEMO_INPUTS}/" not in path:
        raise InputError(f"The model lies in {out}, where the new one would replace it. Give another folder.")
    if spec.folder and str(Location.of(spec.folder)) == str(out):
        raise InputError(f"The spec lies in {out}, where a new one would replace it. Give another folder.")
    accepted = tuple(
        risk for risk in spec.policy.accepted if risk.model == name or risk.model not in spec.models
    )
    policy = spec.policy.model_copy(update={"accepted": accepted}) if spec.policy.accepted else spec.policy
    return spec.model_copy(update={"models": {name: spec.models[name]}, "policy": policy})


def original_recipes(audit: Audit) -> Recipes:
    """Find how the original is fitted, or say why it cannot be hardened on this table."""
    spec, sizes, original = audit.spec, audit.table.sizes, audit.target
    try:
        trainer = Refitter.of(original, audit.table, spec.folder).trainer
    except NoRecipe as reason:
        problem = f"It cannot be fitted again: {reason}.\n{GIVE_A_TRAINER}"
        raise InputError(with_model_name(original.name, problem)) from None
    except InputError as error:
        raise spec.error(f"models.{original.name}.trainer", str(error)) from None
    if sizes.get("holdout", 0) < limits.SMALLEST_GROUP:
        fix = f"Give {limits.SMALLEST_GROUP} or more records that the model never saw."
        raise spec.error("data.holdout", f"a new model is confirmed on a holdout. {fix}")
    if (cells := sizes["train"] * len(original.inputs)) > limits.HARDENED_CELLS:
        raise InputError(
            f"The training split has {cells:,} cells, and the limit for fitting a model is "
            f"{limits.HARDENED_CELLS:,}. Harden a model of a sample, and carry its settings over."
        )
    if spec.policy.limits and not audit.secrets:
        raise spec.error(
            "sensitive",
            f"list {listing([one.name for one in audit.flagged])} here. A flagged column is attacked only "
            "in a model that takes it, so a model without them would have nothing to pass.",
        )
    return Recipes(None, trainer) if isinstance(trainer, Recipe) else Recipes(trainer, None)


def holdout_evaluation(audit: Audit) -> EvaluationSet:
    """Set up scoring on the holdout, and refuse a scorer that does not suit the model."""
    spec, original = audit.spec, audit.target
    evaluation = EvaluationSet(audit, _scorer(spec, original))
    if len(evaluation.records) < limits.SMALLEST_GROUP:
        raise spec.error(
            "data.holdout", f"fewer than {limits.SMALLEST_GROUP} of its records have a label. Add more."
        )
    evaluation.constant_score()
    return evaluation


def _scorer(spec: AuditSpec, original: Target) -> Scorer:
    given = spec.harden.scorer
    try:
        if given is None:
            return default_scorer(is_regressor=original.task.is_regressor)
        if isinstance(given, str) and ":" not in given:
            return named_scorer(given)
        if not (function := UserFunction(given, spec.folder)).takes(3):
            raise InputError(
                "it must take three arguments: (estimator, X, y). `make_scorer` makes one of a metric."
            )
    except InputError as error:
        raise spec.error("harden.scorer", str(error)) from None
    if not isinstance(given, str):
        name = getattr(getattr(given, "_score_func", given), "__name__", "")
        given = name if name.isidentifier() else "score"
    return Scorer(given, function, function.digest())


def learn_recipes(
    fitter: CandidateFitter, evaluation: EvaluationSet, executor: Executor
) -> tuple[Recipes, list[str], Replicates]:
    """Fit the original again, and refuse to go on if the result is unlike it.

    Returns the recipes, with the settings of the model that any `trainer` returns; notes for the user; and
    the new model's scores, by which a later run knows that the recipe and the scorer are the same.
    """
    recipes, original, candidate = fitter.recipes, fitter.original, Candidate()
    ((_, fitted),) = fitter.fit([candidate], executor)
    try:
        if fitted.problem:
            raise ModelError(fitted.problem)
        target = fitter.bind_fitted(candidate, fitted.model, original.name)
        answers = evaluation.answers(target)
    except AttriskError as error:
        if recipes.function:
            raise trainer_error(original.name, ModelError(str(error))) from None
        problem = f"It cannot be fitted again. {first_line(error)}\n{GIVE_A_TRAINER}"
        raise InputError(with_model_name(original.name, problem)) from None
    notes = []
    if recipes.function:
        if change := class_change(original, target):
            problem = f"Its `trainer` gives {change} Make it spell the classes as the original does."
            raise InputError(with_model_name(original.name, problem))
        with contextlib.suppress(NoRecipe):
            recipes = replace(recipes, own=target.model.adapter.recipe(), spelling=_spelling(target))
            notes.append(
                "Candidates are fitted with the settings of the model that your `trainer` returns. Whatever "
                "else it does, such as weighting records, is not repeated."
            )
    return recipes, [*notes, *_compare(evaluation, target)], evaluation.replicates(answers)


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


def _compare(evaluation: EvaluationSet, refitted: Target) -> list[str]:
    """Refuse a recipe whose model is unlike the original, since a change to it would mend something else."""
    original, task = evaluation.original, evaluation.original.task
    pool = labelled_records(evaluation.audit.table, original.inputs, original.label)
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
