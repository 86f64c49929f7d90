"""Trainers: they fit new models as a target was fitted, on other records."""

import contextlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core import seeds
from attrisk.core.arrays import Array
from attrisk.core.threads import one_thread

STORED_SETTINGS = "the settings stored in the model"


class NoRecipe(Exception):
    """A model cannot be fitted again. The message is a clause that says why, such as "it is an endpoint"."""


@dataclass(frozen=True)
class Learner:
    """A part of a recipe that predicts, such as the forest at the end of a pipeline."""

    prefix: str
    """What goes before the name of one of its settings, such as `forest__`."""
    types: Collection[str]
    """Its classes, as `package.Class`."""
    settings: Mapping[str, Any]


class Recipe(ABC):
    """A model's recipe. It can be pickled, and holds nothing that the model learnt from its records."""

    description: str
    """Where the recipe comes from, for the report: "the settings stored in the model"."""

    @abstractmethod
    def fit(self, frame: pd.DataFrame, labels: Array, seed: int) -> Any:
        """Fit a new model on one thread, without printing or writing anything.

        Args:
            frame: The inputs, as the target itself takes them.
            labels: Each record's number, or its class as the target itself spells it. Every class occurs.
            seed: Replaces every seed of the recipe. The same arguments give the same model.

        Returns:
            A live model that takes the target's frames, unseen categories included.
        """

    @abstractmethod
    def learners(self) -> list[Learner]:
        """List the parts that predict, from the outermost in."""

    @abstractmethod
    def with_settings(self, settings: Mapping[str, Any]) -> "Recipe":
        """Copy the recipe with some settings changed. Their names start with a learner's prefix."""

    def without(self, inputs: Sequence[str | int], dropped: Collection[int]) -> "Recipe":
        """Copy the recipe for frames that lack the inputs at the `dropped` places."""
        return self

    def preamble(self) -> list[str]:
        """Write Python that fixes what the original's own training settled, such as its number of rounds."""
        return []

    def for_release(self) -> "Recipe":
        """Give the recipe as its owner wrote it: with their seeds, threads and strict encoders."""
        return self


def python_call(function: str, settings: Mapping[str, Any]) -> list[str]:
    """Write the lines that call a function with some settings."""
    settings = {name: one.item() if isinstance(one, np.generic) else one for name, one in settings.items()}
    if not all(name.isidentifier() for name in settings):
        return [f"{function}(**{settings!r})"]
    arguments = [f"{name}={value!r}" for name, value in settings.items()]
    line = f"{function}({', '.join(arguments)})"
    return [line] if len(line) <= 90 else [f"{function}(", *(f"    {one}," for one in arguments), ")"]


def renumbered(places: Sequence[int], dropped: Collection[int]) -> list[int]:
    """Find where some inputs lie once others are dropped."""
    return [place - sum(gone < place for gone in dropped) for place in places if place not in dropped]


def unnamed(frame: pd.DataFrame) -> Any:
    """Give numbered columns of numbers as an array, so that the model does not learn the numbers as names."""
    is_numbered = all(isinstance(name, int) for name in frame.columns)
    return frame.to_numpy() if is_numbered and all(one.kind in "iuf" for one in frame.dtypes) else frame


@contextlib.contextmanager
def controlled(seed: int) -> Iterator[None]:
    """Fit on one thread and without warnings within this block.

    numpy's global generator is seeded meanwhile, for steps that take no seed, such as `mutual_info_classif`.
    """
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seeds.derive(seed, "numpy"))  # noqa: NPY002
    try:
        with one_thread(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
