"""Candidates: the changes to the original model that the search may try."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from attrisk.data.names import match
from attrisk.errors import InputError, did_you_mean, listing
from attrisk.report.text import amount
from attrisk.spec.audit import AuditSpec
from attrisk.spec.harden import CandidateSpec
from attrisk.store.checkpoints import key_of
from attrisk.targets.adapter import type_names
from attrisk.targets.adapters.sklearn_trainer import EstimatorTrainer
from attrisk.targets.refitting import load_trainer
from attrisk.targets.regression import Regression
from attrisk.targets.state_digest import state_digest
from attrisk.targets.target import Target
from attrisk.targets.trainer import Learner, Trainer
from attrisk.targets.user_function import UserFunction

_OPEN_ENDED = {"xgboost.Booster", "lightgbm.Booster", "lightgbm.LGBMModel", "catboost.CatBoost"}
"""These list only the settings that were given, so another name may still be right."""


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
    trainer: Trainer | UserFunction | None = None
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
        short = {name: name.rpartition("__")[2] for name in self.settings}
        is_clear = len(set(short.values())) == len(short)
        settings = [f"{short[name] if is_clear else name}={value}" for name, value in self.settings.items()]
        return ", ".join([*settings, self.ladder] if self.without or self.answers else settings)

    @functools.cached_property
    def key(self) -> str:
        """Names the model that it gives, among those of one original and one table."""
        own = self.trainer.digest() if isinstance(self.trainer, UserFunction) else state_digest(self.trainer)
        return key_of(dict(self.settings), self.without, self.answers, own, self.title)


def ladder_of(rungs: Sequence[Mapping[str, Any]], base: Candidate) -> list[Candidate]:
    """Put a candidate on each rung, from its own settings to the strictest."""
    return [base, *(replace(base, settings=settings, rung=rung) for rung, settings in enumerate(rungs, 1))]


def coarser_answers(target: Target, recipe: Trainer | None) -> CoarserAnswers | None:
    """Choose how answers could say less. Only scikit-learn has wrappers that need nothing of attrisk's."""
    if not isinstance(recipe, EstimatorTrainer) or "sklearn.BaseEstimator" not in type_names(
        recipe.estimator
    ):
        return None
    if isinstance(target.task, Regression):
        return CoarserAnswers(-math.floor(math.log10(target.task.scale)))
    return CoarserAnswers() if target.has_scores or target.with_margins() else None


def listed_candidates(spec: AuditSpec, target: Target, recipe: Trainer | None) -> list[Candidate]:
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


def _listed(entry: CandidateSpec, folder: str | None, target: Target, recipe: Trainer | None) -> Candidate:
    without = tuple(_input(name, target) for name in entry.without)
    if len(set(without)) == len(target.inputs):
        raise InputError("it leaves out every input. Keep at least one.")
    if entry.estimator is not None:
        from sklearn.base import clone

        return Candidate(without=without, trainer=EstimatorTrainer(clone(entry.estimator, safe=False)))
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
    if open_ended := [one for one in inner_first if _OPEN_ENDED & set(one.types)]:
        return open_ended[0].prefix + name
    known = [own for one in learners for own in one.settings]
    raise InputError(f"the model has no setting {name!r}.{did_you_mean(name.rpartition('__')[2], known)}")


def _steps(outermost: Learner) -> set[str]:
    named = outermost.settings.get("steps") or outermost.settings.get("estimators") or ()
    return {*outermost.settings, *(name for name, _ in named)}
