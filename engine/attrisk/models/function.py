"""The user's own functions: a model from a DataFrame to answers, and the others that workers call."""

import contextlib
import inspect
import operator
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core import seeds
from attrisk.core.errors import InputError, did_you_mean
from attrisk.models.adapter import Adapter, Feature, call_problem
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.kinds import Library
from attrisk.models.pickling import state_digest
from attrisk.models.recipe import NoRecipe, Recipe
from attrisk.models.sklearn.pipelines import last_step, says_it_is_a_regressor
from attrisk.models.sklearn.recipe import estimator_trainer
from attrisk.models.sources import UserCode


class FunctionAdapter(Adapter):
    """A function from a DataFrame to answers. A method's owner may name the classes and inputs."""

    kind = "Python function"
    is_sealed = True

    def __init__(
        self, function: Callable[[pd.DataFrame], Any], owner: Any, *, with_labels: bool = False
    ) -> None:
        self.function, self.owner = function, owner
        # A method that was given by itself may answer otherwise than a refitted owner would.
        self.is_refittable = with_labels and hasattr(owner, "get_params") and hasattr(owner, "fit")
        # Its own labels may draw the line elsewhere than at the likeliest class.
        is_scoring = getattr(function, "__name__", "") == "predict_proba" and owner is not None
        self.labelling = getattr(owner, "predict", None) if is_scoring and with_labels else None
        self.gives_labels = self.labelling is not None
        self.is_regressor = getattr(function, "__name__", "") == "predict" and says_it_is_a_regressor(
            last_step(owner)
        )
        if hasattr(owner, "classes_"):
            self.classes = tuple(np.asarray(owner.classes_).tolist())
        if hasattr(owner, "feature_names_in_"):
            self.features = tuple(Feature(str(name)) for name in owner.feature_names_in_)

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        scored = read_output(self.function(frame))
        labels = None if self.labelling is None else read_output(self.labelling(frame)).labels
        if labels is None or scored.probabilities is None:
            return scored
        return replace(scored, labels=labels)

    def recipe(self, *, was_fitted_once: bool = False) -> Recipe:
        if not self.is_refittable:
            raise NoRecipe("it is a Python function, which does not say how its model was trained")
        return estimator_trainer(self.owner, self.features, was_fitted_once=was_fitted_once)

    def recipe_of_a_fresh_fit(self) -> Recipe:
        return self.recipe(was_fitted_once=True)

    def identity(self) -> Any:
        """Give the function's code alone. What it closes over may be a counter or a cache."""
        code = getattr(self.function, "__code__", None)
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)] if code else []
        return (code.co_code, code.co_names, constants) if code else type(self.function).__name__


class Functions(Library):
    """Any function, and any object that can predict."""

    def wrap(self, live: Any) -> Adapter:
        """Adapt a function, or an object with `predict_proba` or `predict`."""
        for method in ("predict_proba", "predict"):
            if hasattr(live, method):
                _check_arguments(live, method)
                return FunctionAdapter(getattr(live, method), live, with_labels=True)
        if not callable(live):
            raise InputError(
                f"It is a {type(live).__name__}, which cannot predict. Give the trained model itself, "
                "or a function that takes a DataFrame."
            )
        return FunctionAdapter(live, getattr(live, "__self__", None))


LIBRARY = Functions()


def _check_arguments(live: Any, method: str) -> None:
    if problem := call_problem(getattr(live, method), 1):
        raise InputError(
            f"{type(live).__name__}.{method} takes more than the records ({problem}). "
            "Give a function that takes a DataFrame and calls it."
        )


def find_function(reference: str, code: UserCode, folder: str | None) -> Any:
    """Import what `module:function` names."""
    module, _, path = reference.rpartition(":")
    found: Any = code.add(module, folder)
    for name in path.split("."):
        if not hasattr(found, name):
            raise InputError(f"There is no {path!r} in {module}.{did_you_mean(name, dir(found))}")
        found = getattr(found, name)
    return found


@dataclass
class UserFunction:
    """One of the user's functions. One that is named in the spec is imported again by each worker."""

    given: str | Callable[..., Any]
    folder: str | None = None
    code: UserCode = field(default_factory=UserCode)

    def __post_init__(self) -> None:
        self._function: Callable[..., Any] | None = (
            find_function(self.given, self.code, self.folder) if isinstance(self.given, str) else self.given
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_function": None} if isinstance(self.given, str) else self.__dict__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._function is None:
            self.code.restore()
            self._function = operator.attrgetter(str(self.given).rpartition(":")[2])(self.code.modules()[-1])
        return self._function(*arguments, **keywords)

    def has_parameter(self, name: str, after: int) -> bool:
        """Tell whether it has a parameter of this name, after so many that are given by position."""
        assert self._function is not None, "this is asked in the driver"
        with contextlib.suppress(TypeError, ValueError):  # it is no function, or does not say
            return name in list(inspect.signature(self._function).parameters)[after:]
        return False

    def takes(self, arguments: int, *keywords: str) -> bool:
        """Tell whether it can be called with so many arguments and these keywords, as far as it says."""
        assert self._function is not None, "this is asked in the driver"
        return call_problem(self._function, arguments, *keywords) is None

    def digest(self) -> str:
        """Hash the function's module, or in Python its code and all that it closes over."""
        if isinstance(self.given, str):
            return seeds.digest(self.given, [(text or b"").hex() for text in self.code.sources.values()])
        # A function of an importable module pickles as its name alone.
        code = getattr(self.given, "__code__", None)
        body = code and (code.co_code, code.co_names, state_digest(code.co_consts))
        return state_digest((self.given, body)) or uuid.uuid4().hex
