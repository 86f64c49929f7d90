"""Trainers: they fit new models as a target was fitted, on other records."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

from attrisk.arrays import Array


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
            labels: Each record's class, as the target itself spells it. Every class occurs.
            seed: Replaces every seed of the recipe. The same arguments give the same model.

        Returns:
            A live model that takes the target's frames, unseen categories included.
        """
