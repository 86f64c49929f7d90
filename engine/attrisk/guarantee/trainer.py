"""Train a private model. Stored specs name `fit` as their `trainer`, so its name and settings are fixed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core.arrays import Floats, Ints
from attrisk.formats.hardening import Draw
from attrisk.guarantee.boosting import boost
from attrisk.guarantee.curator import Curator, rho_for
from attrisk.guarantee.exporting import draw_of, pipeline_of


def train(
    frame: pd.DataFrame, labels: pd.Series, people: Ints, weights: Floats | None, settings: Mapping[str, Any]
) -> Draw:
    """Fit with the budget that proves the `max_membership` among the `settings`, for their `task`."""
    if settings.get("person"):  # the curator makes all people count alike, and the model is for their records
        _, whose, records = np.unique(people, return_inverse=True, return_counts=True)
        weights = records[whose] * (1.0 if weights is None else weights)
    curator = Curator(rho_for(settings["max_membership"]), people)
    return draw_of(boost(frame, labels, weights, curator, is_regressor=settings["task"] == "regression"))


def fit(X: pd.DataFrame, y: pd.Series, seed: int, records: pd.DataFrame, settings: Mapping[str, Any]) -> Any:
    """Fit an audit's reference model. The `settings` may name a `person` and a `weight`. No seed is used."""
    person, weight = settings.get("person"), settings.get("weight")
    named = pd.factorize(records[person])[0] if person else np.full(len(X), -1)
    people = np.where(named < 0, -1 - np.arange(len(X)), named)
    return pipeline_of(train(X, y, people, records[weight].to_numpy(float) if weight else None, settings))
