"""Trainers: they fit new models as a target was fitted, on other records."""

import contextlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from attrisk import seeds
from attrisk.arrays import Array

STORED_SETTINGS = "the settings stored in the model"


class NoTrainer(Exception):
    """A model cannot be fitted again. The message is a clause that says why, such as "it is an endpoint"."""


class Trainer(ABC):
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


@contextlib.contextmanager
def controlled(seed: int) -> Iterator[None]:
    """Fit on one thread and without warnings within this block.

    numpy's global generator is seeded meanwhile, for steps that take no seed, such as `mutual_info_classif`.
    """
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seeds.derive(seed, "numpy"))  # noqa: NPY002
    try:
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
