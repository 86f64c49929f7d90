"""The changes that make a candidate of the original: to its settings, its inputs or its answers."""

import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from attrisk.core.errors import InputError, did_you_mean, listing
from attrisk.core.text import amount
from attrisk.data.column import match
from attrisk.feed.converter import InputConverter
from attrisk.feed.target import Target
from attrisk.models.adapter import type_names
from attrisk.models.diagnostics import short_names
from attrisk.models.function import UserFunction
from attrisk.models.pickling import state_digest
from attrisk.models.recipe import Learner, Recipe, python_call
from attrisk.models.regression import Regression
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.references.refitting import load_trainer
from attrisk.spec.audit import AuditSpec
from attrisk.spec.harden import CandidateSpec
from attrisk.store.checkpoints import key_of


@dataclass(frozen=True)
class CoarserAnswers:
    """Answers that say less: a classifier's label alone, or a regressor's number rounded to some decimals.

    The report's what-ifs round to finer steps. These are whole decimals, which `numpy.round` can apply in a
    model that loads without attrisk.
    """

    decimals: int | None = None

    def __str__(self) -> str:
        return (
            "labels only" if self.decimals is None else f"answers rounded to {amount(10.0**-self.decimals)}"
        )


@dataclass(frozen=True)
class Candidate:
    """The original model, but for these changes."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    without: tuple[str, ...] = ()
    answers: CoarserAnswers | None = None
    trainer: Recipe | UserFunction | None = None
    """Another recipe altogether, which the user listed."""
    rung: int = 0
    title: str | None = None
    """The name of one that the user listed."""

    @property
    def is_original(self) -> bool:
        return not (self.settings or self.without or self.answers or self.trainer)

    @property
    def ladder(self) -> str:
        changes = [f"without {listing(self.without)}"] if self.without else []
        changes += [str(self.answers)] if self.answers else []
        return self.title or ", ".join(changes) or "stricter settings"

    @property
    def name(self) -> str:
        if self.title or self.is_original:
            return self.title or "the original settings"
        settings = [f"{name}={value}" for name, value in short_names(self.settings).items()]
        return ", ".join([*settings, self.ladder] if self.without or self.answers else settings)

    @functools.cached_property
    def key(self) -> str:
        """Names the model that it gives, among those of one original and one table."""
        own = self.trainer.digest() if isinstance(self.trainer, UserFunction) else state_digest(self.trainer)
        return key_of(dict(self.settings), self.without, self.answers, own, self.title)


def ladder_of(rungs: Sequence[Mapping[str, Any]], base: Candidate) -> list[Candidate]:
    """Put a candidate on each rung, from its own settings to the strictest."""
    return [base, *(replace(base, settings=settings, rung=rung) for rung, settings in enumerate(rungs, 1))]


def coarser_answers(target: Target, recipe: Recipe | None) -> CoarserAnswers | None:
    """Choose how answers could say less. Only scikit-learn has wrappers that need nothing of attrisk's."""
    if not isinstance(recipe, EstimatorRecipe) or "sklearn.BaseEstimator" not in type_names(recipe.estimator):
        return None
    if isinstance(target.task, Regression):
        return CoarserAnswers(-math.floor(math.log10(target.task.scale)))
    return CoarserAnswers() if target.has_scores or target.with_margins() else None


def listed_candidates(spec: AuditSpec, target: Target, recipe: Recipe | None) -> list[Candidate]:
    """Make the candidates that the spec lists, or refuse one that cannot be meant."""
    found: list[Candidate] = []
    for index, entry in enumerate(spec.harden.candidates):
        try:
            candidate = _listed(entry, spec.folder, target, recipe)
        except InputError as error:
            raise spec.error(f"harden.candidates[{index}]", str(error)) from None
        own = entry.trainer if isinstance(entry.trainer, str) else getattr(entry.trainer, "__name__", None)
        usual = type(entry.estimator).__name__ if entry.estimator is not None else own or candidate.name
        title = entry.name or f"yours: {usual}"
        is_taken = any(title == other.title for other in found)
        found.append(replace(candidate, title=f"{title} ({index + 1})" if is_taken else title))
    return found


def _listed(entry: CandidateSpec, folder: str | None, target: Target, recipe: Recipe | None) -> Candidate:
    without = tuple(_input(name, target) for name in entry.without)
    if len(set(without)) == len(target.inputs):
        raise InputError("it leaves out every input. Keep at least one.")
    if entry.estimator is not None:
        from sklearn.base import clone

        return Candidate(without=without, trainer=EstimatorRecipe(clone(entry.estimator, safe=False)))
    if entry.trainer is not None:
        return Candidate(without=without, trainer=load_trainer(entry.trainer, folder))
    if entry.settings and recipe is None:
        raise InputError("the model has no settings that can be changed. Give this candidate a `trainer`.")
    learners = recipe.learners() if recipe else []
    return Candidate({_setting(name, learners): value for name, value in entry.settings.items()}, without)


def _input(name: str, target: Target) -> str:
    if (found := match(name, target.inputs)) is None:
        raise InputError(f"the model takes no column {name!r}.{did_you_mean(name, target.inputs)}")
    return found


def _setting(name: str, learners: Sequence[Learner]) -> str:
    """Find a setting's whole name, by which the innermost learner that has it knows it."""
    inner_first = learners[::-1]
    if whole := [one.prefix + name for one in inner_first if name in one.settings]:
        return whole[0]
    if "__" in name and name.partition("__")[0] in _steps(learners[0]):
        return name
    if open_ended := [one for one in inner_first if one.is_open_ended]:
        return open_ended[0].prefix + name
    known = [own for one in learners for own in one.settings]
    raise InputError(f"the model has no setting {name!r}.{did_you_mean(name.rpartition('__')[2], known)}")


def _steps(outermost: Learner) -> set[str]:
    named = outermost.settings.get("steps") or outermost.settings.get("estimators") or ()
    return {*outermost.settings, *(name for name, _ in named)}


@dataclass(frozen=True)
class Recipes:
    """How the original is fitted. It has one of the two, or both."""

    function: UserFunction | None
    """The spec's `trainer`."""
    own: Recipe | None
    """The settings of the model, or of the one that its `trainer` returns."""
    spelling: Mapping[str, Any] | None = None
    """How `own` spells each class, if not as the original does."""

    def of(
        self, candidate: Candidate, converters: Sequence[InputConverter], *, for_release: bool
    ) -> Recipe | UserFunction:
        """Give a candidate's recipe. `converters` are the original's."""
        recipe = (
            candidate.trainer
            or (self.function if candidate.is_original else None)
            or self.own
            or self.function
        )
        assert recipe is not None
        if isinstance(recipe, UserFunction):
            return recipe
        recipe = recipe.for_release() if for_release else recipe
        if candidate.settings:
            recipe = recipe.with_settings(candidate.settings)
        if candidate.without and not candidate.trainer:
            dropped = [place for place, one in enumerate(converters) if one.column.name in candidate.without]
            recipe = recipe.without([one.feature.name for one in converters], dropped)
        return _coarsened(recipe, candidate.answers) if candidate.answers else recipe

    def code(self, candidate: Candidate, converters: Sequence[InputConverter]) -> Iterator[str]:
        """Write the change as Python, for a model or parameters that have not been fitted yet."""
        names = [one.feature.name for one in converters if one.column.name in candidate.without]
        if names:
            if isinstance(names[0], int):
                yield from ("import numpy", f"X = numpy.delete(X, {names}, axis=1)")
            else:
                yield f"X = X.drop(columns={names!r})"
            yield "# Also remove them from any step that lists columns, such as a ColumnTransformer."
        if candidate.trainer:
            yield f"# Train it as your candidate {candidate.name!r} does."
            return
        estimator = self.own.estimator if isinstance(self.own, EstimatorRecipe) else None
        if self.own:
            yield from self.own.with_settings(candidate.settings).preamble()
        if settings := {name: one for name, one in candidate.settings.items() if name != "num_boost_round"}:
            yield from python_call("params.update" if estimator is None else "model.set_params", settings)
            if estimator is None:
                yield "# With the library's scikit-learn classes, give the same to model.set_params."
        if candidate.answers:
            yield from _coarsening_code(estimator, candidate.answers)


def kept_converters(converters: Sequence[InputConverter], candidate: Candidate) -> tuple[InputConverter, ...]:
    """List the converters of the inputs that a candidate takes. Numbered inputs are numbered again."""
    kept = (one for one in converters if one.column.name not in candidate.without)
    return tuple(
        replace(one, feature=replace(one.feature, name=place)) if isinstance(one.feature.name, int) else one
        for place, one in enumerate(kept)
    )


def _coarsened(recipe: Recipe, answers: CoarserAnswers) -> Recipe:
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.ensemble import VotingClassifier

    assert isinstance(recipe, EstimatorRecipe)
    model = copy.deepcopy(recipe.estimator)
    if answers.decimals is not None:
        rounded = functools.partial(np.round, decimals=answers.decimals)
        model = TransformedTargetRegressor(model, func=np.positive, inverse_func=rounded, check_inverse=False)
        return replace(recipe, estimator=model)
    if hasattr(model, "steps"):  # a vote of one gives its label and nothing else
        model.steps[-1] = (model.steps[-1][0], VotingClassifier([("model", model[-1])]))
    else:
        model = VotingClassifier([("model", model)])
    return replace(recipe, estimator=model, fit_params={})


def _coarsening_code(estimator: Any, answers: CoarserAnswers) -> list[str]:
    if answers.decimals is not None:
        return [
            "import functools, numpy, sklearn.compose",
            f"rounded = functools.partial(numpy.round, decimals={answers.decimals})",
            "model = sklearn.compose.TransformedTargetRegressor(",
            "    model, func=numpy.positive, inverse_func=rounded, check_inverse=False",
            ")",
        ]
    imported = "from sklearn.ensemble import VotingClassifier  # a vote of one gives only the label"
    if hasattr(estimator, "steps"):
        vote = 'VotingClassifier([("model", model[-1])])'
        return [imported, f"model.steps[-1] = ({estimator.steps[-1][0]!r}, {vote})"]
    return [imported, 'model = VotingClassifier([("model", model)])']
