"""Refit LightGBM boosters and estimators. A model's text keeps the settings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import pandas as pd
from sklearn.base import clone

from attrisk import seeds
from attrisk.arrays import Array
from attrisk.targets.adapters.sklearn_trainer import EstimatorTrainer
from attrisk.targets.trainer import STORED_SETTINGS, Learner, NoTrainer, Trainer, controlled, renumbered

_aliases = lightgbm.basic._ConfigAliases.get

# Left to itself, LightGBM chooses between rows and columns by timing both.
_ISOLATED = {"verbosity": -1, "deterministic": True, "force_col_wise": True}
_REPLACED = _aliases("num_iterations", "early_stopping_round", "categorical_feature")
_SEEDS = (
    "seed", "bagging_seed", "feature_fraction_seed", "extra_seed", "drop_seed", "data_random_seed",
    "objective_seed",
)  # fmt: skip
_SURROUNDINGS = _aliases(
    *_ISOLATED, *_SEEDS, "force_row_wise", "num_threads", "device_type", "tree_learner",
    "num_machines", "machines", "machine_list_filename", "local_listen_port",
    "data", "valid", "forcedsplits_filename", "forcedbins_filename", "parser_config_file",
)  # fmt: skip


@dataclass
class LightGBMTrainer(Trainer):
    """The arguments of `lightgbm.train`."""

    params: dict[str, Any]
    rounds: int
    categorical: list[int]
    own_seeds: dict[str, int]
    description: str = STORED_SETTINGS
    is_for_release: bool = False

    def fit(self, frame: pd.DataFrame, labels: Array, seed: int) -> Any:
        chosen = self.own_seeds if self.is_for_release else {"seed": seeds.derive(seed, "booster")}
        params = self.params | _ISOLATED | {"num_threads": 1} | chosen
        with controlled(seed):
            records = lightgbm.Dataset(frame, labels, categorical_feature=self.categorical)
            return lightgbm.train(params, records, self.rounds)

    def preamble(self) -> list[str]:
        return [f"num_boost_round = {self.rounds}  # without early stopping"]

    def for_release(self) -> Trainer:
        return replace(self, is_for_release=True)

    def learners(self) -> list[Learner]:
        return [Learner("", {"lightgbm.Booster"}, self.params | {"num_boost_round": self.rounds})]

    def with_settings(self, settings: Mapping[str, Any]) -> Trainer:
        # The stored name of a setting would win over any other that it is given by.
        kept = {name: value for name, value in self.params.items() if _aliases(name).isdisjoint(settings)}
        params = kept | dict(settings)
        return replace(self, rounds=params.pop("num_boost_round", self.rounds), params=params)

    def without(self, inputs: Sequence[str | int], dropped: Collection[int]) -> Trainer:
        return replace(self, categorical=renumbered(self.categorical, dropped))


def booster_trainer(booster: Any) -> Trainer:
    """Take a booster's recipe."""
    settings = _stored_settings(booster)
    if "learning_rate" not in settings:
        raise NoTrainer("it does not keep its settings")
    params = {name: value for name, value in settings.items() if name not in _REPLACED | _SURROUNDINGS}
    own_seeds = {name: settings[name] for name in _SEEDS if name in settings}
    return LightGBMTrainer(params, _rounds(booster), _categorical(booster), own_seeds)


def recipe(model: Any) -> EstimatorTrainer:
    """Copy an estimator's settings, with its rounds and the categorical features that `fit` was given."""
    estimator = clone(model).set_params(n_estimators=_rounds(model.booster_))
    _drop(estimator, _REPLACED)
    places = _categorical(model.booster_)
    has_categories = places or model.booster_.pandas_categorical
    return EstimatorTrainer(estimator, {"categorical_feature": places} if has_categories else {})


def stopped_early(model: Any) -> bool:
    return bool(getattr(model, "best_iteration_", 0) > 0)


def isolate(estimator: Any) -> None:
    _drop(estimator, _SURROUNDINGS)
    estimator.set_params(n_jobs=1, **_ISOLATED)


def _drop(estimator: Any, names: set[str]) -> None:
    """Drop settings that were given as extra keywords, under any of their names."""
    for name in names & estimator._other_params.keys():
        del estimator._other_params[name]


def _rounds(booster: Any) -> int:
    return int(booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration())


def _stored_settings(booster: Any) -> dict[str, Any]:
    """Read the settings under their main names. A live booster's `params` has them as the user spelt them."""
    text = booster.model_to_string(num_iteration=1)
    return dict(lightgbm.Booster(model_str=text)._get_loaded_param())


def _categorical(booster: Any) -> list[int]:
    """Find the features that were split as categories: they list their values where others give a range."""
    infos = booster.model_to_string(num_iteration=1).partition("\nfeature_infos=")[2].partition("\n")[0]
    # One that had a single value reads "none", and is of no use either way.
    return [place for place, info in enumerate(infos.split()) if info[0] not in "[n"]
