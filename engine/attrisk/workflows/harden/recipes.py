"""Turn a candidate into a recipe that can be fitted, and into lines for the user's own training code."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attrisk.targets.adapters.sklearn_trainer import EstimatorTrainer
from attrisk.targets.converter import InputConverter
from attrisk.targets.trainer import Trainer, python_call
from attrisk.targets.user_function import UserFunction
from attrisk.workflows.harden.candidates import Candidate, CoarserAnswers


@dataclass(frozen=True)
class Recipes:
    """How the original is fitted. It has one of the two, or both."""

    function: UserFunction | None
    """The spec's `trainer`."""
    own: Trainer | None
    """The settings of the model, or of the one that its `trainer` returns."""
    spelling: Mapping[str, Any] | None = None
    """How `own` spells each class, if not as the original does."""

    def of(
        self, candidate: Candidate, converters: Sequence[InputConverter], *, for_release: bool
    ) -> Trainer | UserFunction:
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
        estimator = self.own.estimator if isinstance(self.own, EstimatorTrainer) else None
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


def _coarsened(recipe: Trainer, answers: CoarserAnswers) -> Trainer:
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.ensemble import VotingClassifier

    assert isinstance(recipe, EstimatorTrainer)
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
