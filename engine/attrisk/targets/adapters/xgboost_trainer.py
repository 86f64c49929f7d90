"""Refit XGBoost boosters and estimators."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import xgboost
from sklearn.base import clone

from attrisk import seeds
from attrisk.arrays import Array
from attrisk.targets.adapters.sklearn_trainer import EstimatorTrainer
from attrisk.targets.adapters.xgboost_settings import settings_of
from attrisk.targets.trainer import Learner, Trainer, controlled, unnamed


@dataclass
class XGBoostTrainer(Trainer):
    """The arguments of `xgboost.train`."""

    params: dict[str, Any]
    rounds: int
    description: str
    own_seed: int
    is_for_release: bool = False

    def fit(self, frame: pd.DataFrame, labels: Array, seed: int) -> Any:
        chosen = self.own_seed if self.is_for_release else seeds.derive(seed, "booster")
        params = self.params | {"nthread": 1, "seed": chosen}
        with controlled(seed):
            records = xgboost.DMatrix(unnamed(frame), labels, enable_categorical=True, nthread=1)
            return xgboost.train(params, records, self.rounds)

    def preamble(self) -> list[str]:
        return [f"num_boost_round = {self.rounds}  # without early stopping"]

    def for_release(self) -> Trainer:
        return replace(self, is_for_release=True)

    def learners(self) -> list[Learner]:
        return [Learner("", {"xgboost.Booster"}, self.params | {"num_boost_round": self.rounds})]

    def with_settings(self, settings: Mapping[str, Any]) -> Trainer:
        params = self.params | dict(settings)
        return replace(self, rounds=params.pop("num_boost_round", self.rounds), params=params)


def booster_trainer(booster: Any, rounds: int) -> Trainer:
    """Take a booster's recipe, for the number of rounds that it answers with."""
    params, description = settings_of(booster)
    own_seed = int(json.loads(booster.save_config())["learner"]["generic_param"]["seed"])
    return XGBoostTrainer(params, rounds, description, own_seed)


def recipe(model: Any) -> EstimatorTrainer:
    """Copy an estimator's settings, with the number of rounds that it answers with."""
    booster = model.get_booster()
    trainer = EstimatorTrainer(clone(model).set_params(early_stopping_rounds=None, callbacks=None))
    # `load_model` sets the base score, and leaves most other settings unknown.
    if model.base_score is not None and model.booster is not None:
        params, trainer.description = settings_of(booster)
        own = model.get_params()
        lost = {name: value for name, value in params.items() if name in own and own[name] is None}
        trainer.estimator.set_params(**lost | {"base_score": params.get("base_score")})
    if not isinstance(model, xgboost.XGBRFClassifier | xgboost.XGBRFRegressor):  # which count trees
        is_cut = stopped_early(model) and model.booster != "gblinear"
        rounds = model.best_iteration + 1 if is_cut else booster.num_boosted_rounds()
        trainer.estimator.set_params(n_estimators=rounds)
    return trainer


def stopped_early(model: Any) -> bool:
    return hasattr(model, "best_iteration")


def isolate(estimator: Any) -> None:
    for name in ("seed", "nthread"):
        getattr(estimator, "kwargs", {}).pop(name, None)
    estimator.set_params(n_jobs=1, device="cpu", verbosity=None)
