"""The changes that make a candidate of the original: to its settings, its inputs or its answers."""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from attrisk.core.errors import InputError, did_you_mean, listing
from attrisk.core.text import amount
from attrisk.data.column import match
from attrisk.feed.converter import InputConverter
from attrisk.feed.target import Target
from attrisk.models.adapter import type_names
from attrisk.models.diagnostics import short_names
from attrisk.models.pickling import state_digest
from attrisk.models.recipe import Recipe, run_lines, whole_names
from attrisk.models.regression import Regression
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.models.sklearn.thresholds import with_importable_class, wrapping_lines
from attrisk.models.thresholds import Thresholds
from attrisk.models.trainer import Trainer
from attrisk.references.refitting import Balancing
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
    trainer: Recipe | None = None
    """Another recipe altogether, which the user listed."""
    rung: int = 0
    title: str | None = None
    """The name of one that the user listed."""
    thresholds: Thresholds | None = None
    """They follow from the other changes, and so are no part of its name or its key."""
    is_shifted: bool = False
    """Its library holds them by shifting its scores."""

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
        own = (
            self.trainer.function.digest()
            if isinstance(self.trainer, Trainer)
            else state_digest(self.trainer)
        )
        return key_of(dict(self.settings), self.without, self.answers, own, self.title)


SCRUBBING = Candidate(title="scrubbing")
"""The original itself, scrubbed and not fitted again."""


def ladder_of(rungs: Sequence[Mapping[str, Any]], base: Candidate) -> list[Candidate]:
    """Put a candidate on each rung, from its own settings to the strictest."""
    distinct = [one for place, one in enumerate(rungs) if one and one not in rungs[:place]]
    return [base, *(replace(base, settings=settings, rung=rung) for rung, settings in enumerate(distinct, 1))]


def coarser_answers(target: Target, recipe: Recipe | None) -> CoarserAnswers | None:
    """Choose how answers could say less. Only scikit-learn has wrappers that need nothing of attrisk's."""
    if not isinstance(recipe, EstimatorRecipe) or "sklearn.BaseEstimator" not in type_names(recipe.estimator):
        return None
    if target.offset:
        return None
    if isinstance(target.task, Regression):
        return CoarserAnswers(-math.floor(math.log10(target.task.scale)))
    return CoarserAnswers() if target.has_scores else None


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
    if len(set(without)) == len(target.converters):
        raise InputError("it leaves out every input. Keep at least one.")
    if entry.estimator is not None:
        from sklearn.base import clone

        return Candidate(without=without, trainer=EstimatorRecipe(clone(entry.estimator, safe=False)))
    if entry.trainer is not None:
        return Candidate(without=without, trainer=Trainer.load(entry.trainer, folder))
    if entry.settings and recipe is None:
        raise InputError(
            "the model has no settings that can be changed. Give its `trainer` a parameter `settings`, or "
            "give this candidate a `trainer`."
        )
    return Candidate(whole_names(entry.settings, recipe) if recipe else {}, without)


def _input(name: str, target: Target) -> str:
    taken = [one.column.name for one in target.converters]
    if (found := match(name, taken)) is None:
        raise InputError(f"the model takes no column {name!r}.{did_you_mean(name, taken)}")
    return found


@dataclass(frozen=True)
class Recipes:
    """The proven ways to fit the original."""

    given: Recipe
    """Its `trainer`, or else its own settings."""
    changeable: Recipe | None
    """One whose settings can be changed: the same, or that of the model which a plain `trainer` returns."""
    balancing: Balancing | None = None
    """The class weights that the proof of `changeable` found."""
    is_exact: bool = False
    """A copy gave the original's very answers."""
    spelling: Mapping[str, Any] | None = None
    """How `changeable` spells each class, if not as the original does."""

    def base(self, candidate: Candidate) -> Recipe:
        """Give the recipe that a candidate's changes are made to."""
        return candidate.trainer or (None if candidate.is_original else self.changeable) or self.given

    def of(self, candidate: Candidate, converters: Sequence[InputConverter], *, for_release: bool) -> Recipe:
        """Give a candidate's recipe. `converters` are the original's."""
        recipe = self.base(candidate).for_release() if for_release else self.base(candidate)
        if candidate.settings:
            recipe = recipe.with_settings(candidate.settings)
        if candidate.without and not candidate.trainer:
            recipe = recipe.without(*dropped_inputs(converters, candidate))
        if candidate.answers:
            assert isinstance(recipe, EstimatorRecipe)
            recipe = replace(wrapped(recipe, coarsening_lines(recipe.estimator, candidate)), fit_params={})
        return recipe


def wrapped(recipe: EstimatorRecipe, lines: Sequence[str]) -> EstimatorRecipe:
    """Copy a recipe, with the wrapper that some lines put around its estimator."""
    model = run_lines(lines, model=copy.deepcopy(recipe.estimator))["model"]
    return replace(recipe, estimator=with_importable_class(model))


def dropped_inputs(
    converters: Sequence[InputConverter], candidate: Candidate
) -> tuple[list[str | int], list[int]]:
    """List the original's inputs as it names them, and the places of those that a candidate lacks."""
    places = [place for place, one in enumerate(converters) if one.column.name in candidate.without]
    return [one.feature.name for one in converters], places


def kept_converters(converters: Sequence[InputConverter], candidate: Candidate) -> tuple[InputConverter, ...]:
    """List the converters of the inputs that a candidate takes. Numbered inputs are numbered again."""
    kept = (one for one in converters if one.column.name not in candidate.without)
    return tuple(
        replace(one, feature=replace(one.feature, name=place)) if isinstance(one.feature.name, int) else one
        for place, one in enumerate(kept)
    )


def coarsening_lines(estimator: Any, candidate: Candidate) -> list[str]:
    """Write the Python that wraps an unfitted `model`, so that it gives a candidate's coarser answers."""
    assert candidate.answers is not None
    if candidate.answers.decimals is not None:
        return [
            "import functools, numpy, sklearn.compose",
            f"rounded = functools.partial(numpy.round, decimals={candidate.answers.decimals})",
            "model = sklearn.compose.TransformedTargetRegressor(",
            "    model, func=numpy.positive, inverse_func=rounded, check_inverse=False",
            ")",
        ]
    moved = candidate.thresholds and wrapping_lines(estimator, candidate.thresholds, is_fitted=False)
    imported = "from sklearn.ensemble import VotingClassifier  # a vote of one gives only the label"
    if hasattr(estimator, "steps"):
        vote = 'VotingClassifier([("model", model[-1])])'
        return [*(moved or ()), imported, f"model.steps[-1] = ({estimator.steps[-1][0]!r}, {vote})"]
    return [*(moved or ()), imported, 'model = VotingClassifier([("model", model)])']
