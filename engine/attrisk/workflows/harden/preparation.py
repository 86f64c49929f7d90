"""Check that a spec can be hardened, and find how its model is fitted and scored."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from attrisk import limits
from attrisk.data.sampling import labelled_records, shuffled_sample
from attrisk.errors import AttriskError, InputError, did_you_mean, listing
from attrisk.locations import Location
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.membership.answers import trainer_error
from attrisk.runtime.executor import Executor
from attrisk.scoring.usefulness import Scorer, default_scorer, named_scorer
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import DEMO_INPUTS
from attrisk.targets.classes import Classes
from attrisk.targets.diagnostics import ModelError, error_summary_without_values, with_model_name
from attrisk.targets.refitting import Refitter
from attrisk.targets.regression import Regression
from attrisk.targets.target import Target
from attrisk.targets.trainer import NoTrainer, Trainer
from attrisk.targets.user_function import UserFunction
from attrisk.workflows.harden.candidates import Candidate
from attrisk.workflows.harden.caveats import class_change
from attrisk.workflows.harden.recipes import Recipes
from attrisk.workflows.harden.workbench import Workbench

_GIVE_A_TRAINER = (
    "Give it a `trainer`: a function fit(X, y, seed) that returns a new model, trained as this one was."
)
_COMPARED_RECORDS = 2_000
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
        raise spec.error("policy", "there is no limit to meet. Add some, such as {max_memorisation: 0.1}.")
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


def whole_bench(inputs: Inputs) -> Workbench:
    """Set the original on the whole table, or say why it cannot be hardened."""
    spec, sizes, (original,) = inputs.spec, inputs.table.sizes, inputs.targets.values()
    try:
        trainer = Refitter.of(original, inputs.table, spec.folder).trainer
    except NoTrainer as reason:
        problem = f"It cannot be fitted again: {reason}.\n{_GIVE_A_TRAINER}"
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
    recipes = Recipes(None, trainer) if isinstance(trainer, Trainer) else Recipes(trainer, None)
    bench = Workbench(inputs, recipes, _scorer(spec, original))
    _try_scorer(bench)
    return bench


def _scorer(spec: AuditSpec, original: Target) -> Scorer:
    given = spec.harden.scorer
    try:
        if given is None:
            return default_scorer(is_regressor=isinstance(original.task, Regression))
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


def _try_scorer(bench: Workbench) -> None:
    """Refuse a scorer that does not suit the model, before any long work."""
    examination, spec = bench.examination, bench.inputs.spec
    if len(examination.labels) < limits.SMALLEST_GROUP:
        raise spec.error(
            "data.holdout", f"fewer than {limits.SMALLEST_GROUP} of its records have a label. Add more."
        )
    try:
        examination.replicates(examination.without_a_model())
    except InputError as error:
        raise spec.error("harden.scorer", str(error)) from None
    except Exception as error:
        cause = error_summary_without_values(error, examination.frame.columns)
        raise spec.error(
            "harden.scorer", f"it fails on this model's answers ({cause}). Choose another."
        ) from None


def learn_recipes(bench: Workbench, executor: Executor) -> tuple[Recipes, list[str]]:
    """Fit the original's recipe once, to see that it is the original's and what a `trainer` returns.

    Also gives what the user should be told.
    """
    recipes, original, candidate = bench.recipes, bench.original, Candidate()
    ((_, fitted),) = bench.fit([candidate], executor)
    try:
        if fitted.problem:
            raise ModelError(fitted.problem)
        target = bench.target(candidate, fitted.model, original.name)
        bench.answers(target, bench.examined_records)
    except AttriskError as error:
        if recipes.function:
            raise trainer_error(original.name, ModelError(str(error))) from None
        problem = f"It cannot be fitted again. {str(error).splitlines()[0]}\n{_GIVE_A_TRAINER}"
        raise InputError(with_model_name(original.name, problem)) from None
    if recipes.function:
        if change := class_change(original, target):
            problem = f"Its `trainer` gives {change} Make it spell the classes as the original does."
            raise InputError(with_model_name(original.name, problem))
        try:
            recipes = replace(recipes, own=target.model.adapter.trainer(), spelling=_spelling(target))
        except NoTrainer:
            return recipes, _compare(bench, target)
        note = (
            "Candidates are fitted with the settings of the model that your `trainer` returns. Whatever "
            "else it does, such as weighting records, is not repeated."
        )
        return recipes, [note, *_compare(bench, target)]
    return recipes, _compare(bench, target)


def _spelling(target: Target) -> Mapping[str, Any] | None:
    task = target.task
    return dict(zip(task.names, task.own, strict=True)) if isinstance(task, Classes) else None


def _compare(bench: Workbench, refitted: Target) -> list[str]:
    """Refuse a recipe whose model is unlike the original, since a change to it would mend something else."""
    original, task = bench.original, bench.original.task
    pool = labelled_records(bench.inputs.table, original.inputs, original.label)
    sample = shuffled_sample(pool, _COMPARED_RECORDS)
    own, new = (task.scores(bench.answers(one, sample)) for one in (original, refitted))
    shift = np.abs(own.mean(axis=0) - new.mean(axis=0)).max()
    own, new = own - own.mean(axis=0), new - new.mean(axis=0)
    spread = np.sqrt((own**2).sum() * (new**2).sum())
    if own.std() > 0.05 and (own * new).sum() <= _LEAST_LIKENESS * spread:
        problem = f"Fitted again on its training records, it gives quite other answers.\n{_GIVE_A_TRAINER}"
        raise InputError(with_model_name(original.name, problem))
    if shift > _MOST_SHIFT:
        return [
            "Fitted again, the original answers higher or lower on average. If it was trained with weights "
            "or on resampled records, the new model is not: check its thresholds, or list a `trainer` "
            "as a candidate."
        ]
    return []
