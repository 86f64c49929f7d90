"""What every kind of model implements: a frame in, a reply out, and what it knows of its own inputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Floats
from attrisk.data.table import Column

Takes: TypeAlias = Literal["any", "number", "integer", "boolean", "text", "category", "date"]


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
    imputes: tuple[Any, ...] = ()
    """The markers of a missing value that the model fills in by itself."""
    landmarks: tuple[float, ...] = ()
    """Numbers that lie within the range that it was trained on, such as split points or a mean."""
    zone: tzinfo | None = None
    """The time zone of a `date`."""


def as_landmarks(thresholds: Floats) -> tuple[float, ...]:
    """A tree's split points. One or two prove nothing, since the split for missing values lies outside."""
    distinct = np.unique(thresholds[np.abs(thresholds) < 1e30])
    return tuple(distinct.tolist()) if len(distinct) > 2 else ()


@dataclass(frozen=True)
class Reply:
    """A model's output as it came: labels, probabilities or both. The target checks it."""

    labels: Array | None = None
    """One for each record, in the model's own spelling. Without them the likeliest class is the label."""
    probabilities: Array | None = None
    """Of (record, class), or only the second class's when there are two."""
    classes: tuple[Any, ...] | None = None
    """The probability columns' names, if they came with the reply."""


class Adapter(ABC):
    """One kind of model. A local adapter is picklable, and carries its model with it."""

    kind: str
    """The kind of model, for people to read."""
    features: tuple[Feature, ...] | None = None
    """None when the model does not say what it takes."""
    classes: tuple[Any, ...] | None = None
    """The classes in the model's own spelling and order; None when it does not name them."""
    has_scores: bool | None = None
    """None when only a reply can tell."""
    native: Any | None = None
    """An estimator or booster whose probabilities are the reply, and whose label is the likeliest class."""
    is_remote: bool = False
    is_sealed: bool = False
    """Nothing that can be read pins its behaviour down, so its answers become part of its digest."""
    is_overconfident: bool = False
    """Models of this kind are far too sure of themselves even when they are fed rightly."""

    @abstractmethod
    def predict(self, frame: pd.DataFrame) -> Reply:
        """Query the model once for each row. The frame has at least one."""

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...] | None:
        """The features, for a model that can tell more once it sees the columns that feed them."""
        return self.features

    def identity(self) -> Any:
        """What a live model's digest is taken from."""
        return self

    def use_one_thread(self) -> None:  # noqa: B027
        """Called on a worker's own copy, since workers already fill the cores."""
