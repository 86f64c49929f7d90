"""Check that a spec can be hardened: find how its model is fitted and scored, and what rules a search out."""

import importlib
from dataclasses import replace

from attrisk.analyses.audit import Audit
from attrisk.core import limits
from attrisk.core.errors import InputError, did_you_mean, listing
from attrisk.core.locations import Location
from attrisk.core.text import uncapitalised
from attrisk.data.people import MANY_COPIES, Copies, PersonKey, has_copies, repeats_records, shared_people
from attrisk.feed.target import Target
from attrisk.formats.hardening import Guarantee
from attrisk.formats.summary import RecipeProof, Summary
from attrisk.hardening.changes import listed_candidates
from attrisk.hardening.usefulness import EvaluationSet, Scorer, default_scorer, named_scorer, quantile_of
from attrisk.models.diagnostics import install_advice, with_model_name
from attrisk.models.function import UserFunction
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.policy.remedies import lasting_obstacles
from attrisk.references.refitting import beyond_the_limit
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import DEMO_INPUTS

GIVE_A_TRAINER = (
    "Give it a `trainer`: a function fit(X, y, seed) that returns a new model, trained as this one was."
)
TRY_A_GUARANTEE = (
    "`--guarantee`, or `harden: {guarantee: true}`, trains a model with differential privacy instead. That "
    "needs no recipe, and proves `max_membership`."
)
FEWEST_RECORDS = 150
_ENOUGH_TO_JUDGE = 500


def one_model(spec: AuditSpec, out: Location) -> AuditSpec:
    """Keep only the model that is to be hardened, and refuse a spec that gives nothing to aim at."""
    name = spec.harden.model
    if name is None and len(spec.models) > 1:
        raise spec.error("harden.model", f"say which of {listing(spec.models)} to harden.")
    if name is not None and name not in spec.models:
        hint = did_you_mean(name, spec.models) or f" It has {listing(spec.models)}."
        raise spec.error("harden.model", f"`models` has no {name!r}.{hint}")
    name = name or next(iter(spec.models))
    if not spec.is_gated:
        raise spec.error("policy", 'there is no limit to meet. Add some, such as {"max_membership": 0.05}.')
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


def may_need_no_recipe(audit: Audit) -> bool:
    """Tell whether a model has no recipe, and scrubbing might do. Only references clear membership."""
    policy, original = audit.spec.policy, audit.target
    unsigned = policy.membership_limits.keys() - {risk.limit for risk in policy.exceptions}
    if audit.release_of(original) == "service" or unsigned:
        return False
    try:
        audit.refitter(original)
    except NoRecipe:
        return True
    return False


def original_recipe(audit: Audit) -> Recipe:
    """Find how the original is fitted, or say why it cannot be hardened on this table."""
    original = audit.target
    try:
        recipe = audit.refitter(original).recipe
    except NoRecipe as reason:
        problem = f"It cannot be fitted again: {reason}.\n{GIVE_A_TRAINER}\n{TRY_A_GUARANTEE}"
        raise InputError(with_model_name(original.name, problem)) from None
    _check_size_and_secrets(audit)
    return recipe


def _check_size_and_secrets(audit: Audit) -> None:
    """Refuse a table on which no new model can be fitted, or judged."""
    spec = audit.spec
    if reason := beyond_the_limit(audit.target, audit.table.sizes["train"] * len(audit.table.columns)):
        raise InputError(f"The training split is too large. {reason}")
    if spec.policy.limits and not audit.secrets:
        raise spec.error(
            "sensitive",
            f"list {listing([one.name for one in audit.flagged])} here. A flagged column is attacked only "
            "in a model that takes it, so a model without them would have nothing to pass.",
        )


def guarantee_for(spec: AuditSpec) -> Guarantee:
    """Work out what is to be proven, and refuse a spec that asks for nothing that can be."""
    try:
        curator = importlib.import_module("attrisk.guarantee.curator")
    except ModuleNotFoundError as error:
        raise spec.error("harden.guarantee", f"it needs {install_advice(error)}") from None
    if not (limited := spec.policy.membership_limits):
        raise spec.error("policy", "a guarantee proves `max_membership`. Add it, such as 0.05.")
    name, found = min(limited.items(), key=lambda pair: pair[1])
    if not (rho := curator.rho_for(found)):
        raise spec.error(f"policy.{name}", "chance alone finds 1% of the members. Raise it, such as to 0.05.")
    listed = spec.harden.candidates
    if len(listed) > 1 or any(one.settings or one.trainer or one.estimator is not None for one in listed):
        problem = "a guarantee allows no choice among models. List at most one, with nothing but `without`."
        raise spec.error("harden.candidates", problem)
    return Guarantee(
        epsilon=curator.epsilon_for(rho),
        delta=curator.DELTA,
        unit="person" if spec.data.person else "record",
        max_membership=found,
    )


def check_for_guarantee(audit: Audit) -> None:
    """Refuse a model or a table that private boosting cannot serve."""
    _check_size_and_secrets(audit)
    listed_candidates(audit.spec, audit.target, None)
    original, table = audit.target, audit.table
    tidied = [audit.label, *(original.inputs if audit.spec.data.tidy else ())]
    if original.task.is_regressor and quantile_of(original) not in (None, 0.5):
        problem = "the model aims at a quantile, and private boosting at the mean. Harden it without one."
    elif original.task.width > limits.PRIVATE_CLASSES:
        problem = f"the limit is {limits.PRIVATE_CLASSES} classes. Merge some, or harden it without one."
    elif respelt := [name for name in tidied if table.columns[name].is_respelt]:
        problem = (
            f"values of {listing(respelt)} are written in several ways, and the model would show which is "
            "commonest. Write each in one way."
        )
    elif audit.person and table.columns[audit.person].has_training_blanks:
        problem = f"{audit.person!r} is blank for some training records. Say whose each of those is."
    elif not audit.person and (
        repeats_records(table, [*original.inputs, audit.label])
        or has_copies(table, original.inputs, audit.label, MANY_COPIES)
    ):
        problem = (
            "many training records are copies of each other, and each would count as a person. Name the "
            "column that tells whose each record is as `data.person`, which may just number them if all are "
            "different people. Or give the table without the copies."
        )
    else:
        return
    raise audit.spec.error("harden.guarantee", problem)


def evaluation_of(audit: Audit) -> EvaluationSet:
    """Set up scoring, on the holdout if that can judge usefulness. Refuse a scorer that does not suit."""
    evaluation = EvaluationSet(audit, _scorer(audit.spec, audit.target))
    if not _can_judge(evaluation):
        evaluation = replace(evaluation, split="train")
    evaluation.constant_score()
    return evaluation


def _can_judge(holdout: EvaluationSet) -> bool:
    """Tell whether a holdout is of new people, and not too small beside the third that the search has."""
    audit, table = holdout.audit, holdout.audit.table
    if "holdout" not in table.sizes:
        return False
    is_shared = audit.person and shared_people(table, PersonKey.of(table, [audit.person]))
    if is_shared or Copies.of(table, [*audit.target.inputs, audit.label]).copied_share:
        return False
    return len(holdout.records) >= min(_ENOUGH_TO_JUDGE, max(table.sizes["train"], FEWEST_RECORDS) // 3)


def _scorer(spec: AuditSpec, original: Target) -> Scorer:
    given = spec.harden.scorer
    try:
        if given is None:
            return default_scorer(original)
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
    return Scorer(given, function, function.digest(), function.has_parameter("sample_weight", 3))


def hopeless(audit: Audit, recipe: Recipe, proof: RecipeProof | None, before: Summary) -> list[str]:
    """Say why no search could end in a model to hand back, given the original's audit."""
    # A model that lacks a column is rid of the doubts about it, and may be what the user is after.
    may_drop = any(one.without for one in audit.spec.harden.candidates) or any(
        check.outcome == "breached" and check.limit == "max_exposure"
        for one in before.rulings
        for check in one.checks
    )
    found = lasting_obstacles(one for one in before.rulings if not (may_drop and one.sensitive))
    if proof and proof.proof == "none":
        found.append(f"No new model is fitted, since the recipe is {uncapitalised(proof.description)}")
    elif recipe.departure:
        found.append(
            f"No new model is fitted, since {recipe.departure}. {GIVE_A_TRAINER} With the parameters "
            "`records` and `settings`, it gets the table's rows and each candidate's settings."
        )
    if audit.labelled_count < FEWEST_RECORDS:
        found.insert(0, f"There are too few records: a search takes {FEWEST_RECORDS} in the training split.")
    return found
