"""Check that a spec can be hardened, and find how its model is fitted and scored."""

from attrisk import limits
from attrisk.errors import InputError, did_you_mean, listing
from attrisk.locations import Location
from attrisk.pipeline.load import Inputs
from attrisk.scoring.usefulness import Scorer, default_scorer, named_scorer
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import DEMO_INPUTS
from attrisk.targets.diagnostics import with_model_name
from attrisk.targets.refitting import Refitter
from attrisk.targets.regression import Regression
from attrisk.targets.target import Target
from attrisk.targets.trainer import NoTrainer, Trainer
from attrisk.targets.user_function import UserFunction
from attrisk.workflows.harden.evaluation import EvaluationSet
from attrisk.workflows.harden.recipes import Recipes

GIVE_A_TRAINER = (
    "Give it a `trainer`: a function fit(X, y, seed) that returns a new model, trained as this one was."
)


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


def original_recipes(inputs: Inputs) -> Recipes:
    """Find how the original is fitted, or say why it cannot be hardened on this table."""
    spec, sizes, (original,) = inputs.spec, inputs.table.sizes, inputs.targets.values()
    try:
        trainer = Refitter.of(original, inputs.table, spec.folder).trainer
    except NoTrainer as reason:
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
    if spec.policy.limits and not inputs.secrets:
        raise spec.error(
            "sensitive",
            f"list {listing([one.name for one in inputs.flagged])} here. A flagged column is attacked only "
            "in a model that takes it, so a model without them would have nothing to pass.",
        )
    return Recipes(None, trainer) if isinstance(trainer, Trainer) else Recipes(trainer, None)


def holdout_evaluation(inputs: Inputs) -> EvaluationSet:
    """Set up scoring on the holdout, and refuse a scorer that does not suit the model."""
    spec, (original,) = inputs.spec, inputs.targets.values()
    evaluation = EvaluationSet(inputs, _scorer(spec, original))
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
