"""The interface that every kind of model implements: a frame goes in, and raw answers come out."""

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.models.answers import RawAnswers
from attrisk.models.network import Network
from attrisk.models.recipe import NoRecipe, Recipe

Takes: TypeAlias = Literal["any", "number", "integer", "boolean", "text", "category"]

SEVERAL_OUTPUTS = "It predicts several outputs at once. Audit one, through a function that returns it alone."
NO_OFFSET = (
    "`offset` is for XGBoost, LightGBM, CatBoost and statsmodels. Give any other model as a function that "
    "takes that column too, with a `trainer`."
)
NOT_AUDITED = "Only classifiers and regressors can be audited."

PLAIN_TYPES = (str, bytes, int, float, type(None), np.generic, type)


@dataclass(frozen=True)
class Feature:
    """What a model says about one of its inputs."""

    name: str | int
    """Its position, in a model that was trained without names."""
    takes: Takes = "any"
    """`text` is strings and nothing else. `category` is a pandas category column in the training order."""
    categories: tuple[Any, ...] | None = None
    """The values that it was trained on, in its own spelling, types and order."""
    is_ordered: bool = False
    is_strict: bool = False
    """The model fails on a value outside `categories`."""
    has_forgotten: bool = False
    """Its rare categories were scrubbed, so it takes some training values for unseen ones."""
    imputes: tuple[Any, ...] = ()
    """The markers of a missing value that the model fills in by itself."""
    split_thresholds: tuple[float, ...] = ()
    """Numbers that lie within the range that it was trained on, such as split points or a mean."""
    missing: float | None = None
    """A number that it took for a missing value in training, and must be given as NaN."""


def usable_thresholds(thresholds: Floats) -> tuple[float, ...]:
    """List a feature's distinct split thresholds, if it has more than two.

    One or two prove nothing about its range, since the split for missing values lies outside.
    """
    distinct = np.unique(thresholds[np.abs(thresholds) < 1e30])
    return tuple(distinct.tolist()) if len(distinct) > 2 else ()


@dataclass
class QueryCount:
    """How many queries an endpoint has been sent, repeated ones included."""

    sent: int = 0
    before_sending: Callable[[], object] = lambda: None
    """Called whenever `sent` has grown."""


class Adapter(ABC):
    """One kind of model. A local adapter is picklable, and carries its model with it."""

    kind: str
    """The kind of model, for people to read."""
    features: tuple[Feature, ...] | None = None
    """None when the model does not say what it takes."""
    signature: Sequence[str | int] = ()
    """The names of numbered features, if something that came with the model gives them."""
    classes: tuple[Any, ...] | None = None
    """The classes in the model's own spelling and order; None when it does not name them."""
    is_regressor: bool = False
    """It says that it is one. Its numbers, in the label's own units, are then its raw labels."""
    may_be_regressor: bool = False
    """Its objective fits a rate between 0 and 1 as well as its two `classes`, so the label decides."""
    has_scores: bool | None = None
    """None when only an answer can tell."""
    has_margins: bool = False
    """Its scores are the softmax of its margins, since it has no probabilities."""
    gives_labels: bool = True
    """False if those who serve it get only scores, and draw the line themselves."""
    has_offset: bool = False
    """It says that it was fitted with one, and so must not be queried without."""
    native: Any | None = None
    """An estimator or booster that gives the answers: numbers, or probabilities of which the highest wins."""
    has_network: bool = False
    """Whether to ask for its `network`."""
    is_remote: bool = False
    query_count: QueryCount | None = None
    is_sealed: bool = False
    """Nothing that can be read pins its behaviour down, so its answers become part of its digest."""
    libraries: tuple[str, ...] = ()
    """The libraries that give its answers, where its own objects do not show them."""
    is_uncalibrated: bool = False
    """Its scores do not say how often it is right, even when it is fed rightly."""
    may_be_sparse: bool = False
    """If it was trained on a sparse matrix it took zeros for missing values, and it does not say."""
    served_trees: str | None = None
    """Whether an early-stopped booster is served with its `best` trees or `all`, if that is known."""
    was_on_gpu: bool = False
    """It was given in a GPU's memory."""

    @abstractmethod
    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        """Query the model once for each row. The frame has at least one."""

    def predict_from(self, frame: pd.DataFrame, offset: Floats) -> RawAnswers:
        """Query it with each row's sum starting from an offset, as it did in training."""
        raise InputError(NO_OFFSET)

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...] | None:
        """Describe the inputs. Some models can tell more once they see the columns that feed them."""
        return self.features

    def encoded(self, frame: pd.DataFrame) -> Any:
        """Put a frame through any steps that stand in front of its `network`."""
        return frame

    def network(self, example: Any) -> Network | None:
        """Give the part of it that takes numbers, on the running unit's device. `example` is `encoded`."""
        return None

    def from_native(self, output: Floats) -> Floats:
        """Undo any transformation of the label in the (record, column) output of `native`."""
        return output

    def choose_trees(self, trees: str | None) -> list[str]:
        """Apply the spec's `trees` to an early-stopped booster, and return what the user should be told."""
        return []

    def recipe(self) -> Recipe:
        """Take the recipe by which the model was fitted, or raise `NoRecipe`. The model is not changed."""
        what = "an endpoint" if self.is_remote else f"this kind of model ({self.kind})"
        raise NoRecipe(f"{what} does not say how it was trained")

    def recipe_of_a_fresh_fit(self) -> Recipe:
        """Do the same for a model that is known to have been fitted once, whatever its settings allow."""
        return self.recipe()

    def recipe_beside(self, settings: Mapping[str, Any]) -> Recipe:
        """Do the same for a model whose spec gives `settings`, which may spare working any out."""
        return self.recipe()

    def fitted(self) -> Any | None:
        """Give the library's own object for the model, if it has one that can be handed to the user."""
        return None

    def answers_of(self, output: Floats) -> RawAnswers:
        """Take a regressor's numbers, or the second class's probabilities, for its answers."""
        return RawAnswers(output) if self.is_regressor else RawAnswers(probabilities=output)

    def identity(self) -> Any:
        """Give the object that a live model's digest is taken from."""
        return self

    def without_retries(self) -> AbstractContextManager[None]:
        """Take a failure for a rejection sooner within this block. An outage is still waited out."""
        return contextlib.nullcontext()

    def raise_if_unavailable(self) -> None:  # noqa: B027
        """Raise the error of an earlier query if its records were not the cause, as in an outage."""

    def use_threads(self, threads: int) -> None:  # noqa: B027
        """Limit a worker's own copy of the model to so many threads, since workers fill the cores."""


def type_names(live: Any) -> set[str]:
    """Name an object's classes as `package.Class`, to tell what it is without importing any library."""
    roots = ((base.__module__.partition(".")[0].removesuffix("_ml_pb2"), base) for base in type(live).__mro__)
    return {f"{root}.{base.__name__}" for root, base in roots}


def parts_of(model: Any) -> Iterator[Any]:
    """Yield the model and every object that its attributes and their containers hold, each once."""
    seen: set[int] = set()
    waiting = [model]
    while waiting:
        part = waiting.pop()
        if isinstance(part, PLAIN_TYPES) or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dict):
            waiting.extend(part.values())
        elif isinstance(part, list | tuple):
            waiting.extend(part)
        elif isinstance(part, np.ndarray):
            waiting.extend(part.flat if part.dtype == object else ())
        elif not isinstance(part, type(np)):
            yield part
            waiting.extend(getattr(part, "__dict__", {}).values())


def call_problem(function: Callable[..., Any], count: int, *keywords: str) -> str | None:
    """Say why a function cannot be called with so many arguments; None if it can, as far as it says."""
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    except ValueError:  # it is built in, and does not say
        pass
    return None
