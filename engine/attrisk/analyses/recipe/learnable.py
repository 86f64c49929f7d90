"""Tell, without a recipe, whether a model knows the holdout better than anything could learn to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core import seeds
from attrisk.core.arrays import Bools, Floats, Ints, capped
from attrisk.core.threads import one_thread
from attrisk.learners.encoding import frequent_levels
from attrisk.learners.known import Attribute

_MOST_RECORDS = 30_000
_MOST_TREES = 600
_MOST_LEVELS = 200
_CLEAR = 2.5  # standard errors
_LEAST_LEAD = 0.1  # of a constant answer's error
_MOST_ERROR = 0.8  # of our learners'
_DOUBLINGS = 3


@dataclass(frozen=True)
class Scored:
    """A cohort, with what the model says about each record."""

    inputs: tuple[Attribute, ...]
    labels: Ints
    amounts: Floats | None
    is_member: Bools
    people: Ints
    signal: Floats
    """The probability of the true label, or a regressor's number in the units of `amounts`."""

    def errors(self, signal: Floats) -> Floats:
        """Square the errors of such signals. Against a model that gives only labels, ours give only those."""
        if self.amounts is not None:
            return np.square(capped(np.abs(signal - self.amounts)))
        return np.square(1 - (signal.round() if np.isin(self.signal, (0, 1)).all() else signal))


def is_beyond_learning(scored: Scored) -> bool:
    """Tell whether the model errs on the holdout about as on its members, and far less than our learners.

    It may be the better learner. So its lead must also pass what ours would gain from eight times the
    records, if they went on gaining as they did from the last doubling.
    """
    draws = seeds.uniform(0, "learnable", scored.people) * max(1, scored.is_member.sum() / _MOST_RECORDS)
    is_taught, is_asked = scored.is_member & (draws < 1), ~scored.is_member
    if not is_asked.any() or len(np.unique(scored.labels[is_taught & (draws < 0.5)])) < 2:
        return False
    own = scored.errors(scored.signal)
    shares = np.bincount(scored.labels) / len(own)
    usual = shares[scored.labels] if scored.amounts is None else np.full(len(own), scored.amounts.mean())
    constant = scored.errors(usual)[is_asked]
    least = max(_LEAST_LEAD * constant.mean(), own[is_asked].mean() - own[scored.is_member].mean())

    def leads(theirs: Floats, by: float) -> bool:
        lead = theirs - own[is_asked]
        is_sure = lead.mean() - _CLEAR * lead.std() / np.sqrt(len(lead)) > by
        return bool(is_sure and own[is_asked].mean() < _MOST_ERROR * theirs.mean())

    def of_learner(is_linear: bool, taught: Bools = is_taught) -> Floats:
        return scored.errors(_learnt(scored, taught, is_linear=is_linear))[is_asked]

    if not (leads(constant, least) and leads(trees := of_learner(False), least)):
        return False
    gain = max(of_learner(False, is_taught & (draws < 0.5)).mean() - trees.mean(), 0)
    return leads(trees, least + _DOUBLINGS * gain) and leads(of_learner(True), least)


def _learnt(scored: Scored, is_taught: Bools, *, is_linear: bool) -> Floats:
    """Fit boosted trees or a linear model on some records, and give its signal for all."""
    import xgboost

    frame = pd.DataFrame({str(place): _feature(one) for place, one in enumerate(scored.inputs)})
    classes = int(scored.labels.max()) + 1 if scored.amounts is None else 1
    settings: dict[str, Any] = (
        {"objective": "multi:softprob", "num_class": classes} if scored.amounts is None else {}
    )
    settings |= (
        {"booster": "gblinear", "updater": "coord_descent"} if is_linear else {"max_depth": 5, "eta": 0.15}
    )
    if is_linear:
        frame = pd.get_dummies(frame, dtype=np.float32)
        frame = ((frame - frame.mean()) / frame.std()).fillna(0)
    truth = scored.labels if scored.amounts is None else scored.amounts
    is_watched = seeds.uniform(0, "watched", scored.people) < 0.15
    is_watched[np.flatnonzero(is_taught)[:2]] = True, False

    def matrix(rows: Bools | slice) -> Any:
        return xgboost.DMatrix(frame[rows], truth[rows], enable_categorical=True, nthread=1)

    with one_thread():
        booster = xgboost.train(
            settings | {"nthread": 1},
            matrix(is_taught & ~is_watched),
            max(_MOST_TREES // classes, 5),
            evals=[(matrix(is_taught & is_watched), "watched")],
            early_stopping_rounds=10,
            verbose_eval=False,
        )
        answers = np.asarray(booster.predict(matrix(slice(None))), float)
    return answers if scored.amounts is not None else answers[np.arange(len(answers)), scored.labels]


def _feature(attribute: Attribute) -> Any:
    if attribute.levels is None:
        return attribute.values.clip(-1e30, 1e30)
    return pd.Categorical(frequent_levels(attribute.values, _MOST_LEVELS).levels(attribute.values))
