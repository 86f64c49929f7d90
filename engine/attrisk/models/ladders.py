"""Ladders: for each family of models, its settings from a little stricter than usual to very strict.

A new family is one entry of `LADDERS`. No rung is ever looser than the model's own settings.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from attrisk.models.recipe import Learner

RUNGS = 8
_LEAF = (5, 10, 20, 40, 80, 160, 320, 640)
_DEPTH = (5, 4, 4, 3, 3, 2, 2, 2)
_LEAVES = (24, 16, 12, 8, 6, 4, 4, 3)
_BOOSTED_LEAF = (20, 20, 40, 40, 80, 80, 160, 320)
_RATE_TIMES_ROUNDS = (20, 15, 10, 10, 7, 7, 5, 3)  # the learning rate times the number of rounds
_TIMES = (3, 10, 30, 100, 300, 1_000, 10_000, 100_000)
_FRACTIONS = tuple(1 / times for times in _TIMES)
_ROUNDS = ("num_boost_round", "iterations", "n_estimators", "max_iter")


@dataclass(frozen=True)
class Hyperparameter:
    """One setting, and its value on each rung."""

    names: tuple[str, ...]
    """The first of these that the model sets, or else the last."""
    rungs: Sequence[Any]
    rule: Callable[[Any, Any, "ModelSettings"], Any]
    """From the model's own value and the rung's to the new one."""
    default: Any = None
    """What the library takes where the model sets nothing."""

    def at_rung(self, rung: int, model: "ModelSettings") -> dict[str, Any]:
        """Give the setting on a rung, unless that is what the model has."""
        name = next((one for one in self.names if model.settings.get(one) is not None), self.names[-1])
        own = self.default if model.settings.get(name) is None else model.settings[name]
        new = self.rule(own, self.rungs[rung - 1], model)
        return {} if new == own else {name: float(f"{new:.3g}") if isinstance(new, float) else new}


@dataclass(frozen=True)
class ModelSettings:
    """A model's own settings, and how many records it is fitted on."""

    settings: Mapping[str, Any]
    records: int


def at_least(own: Any, rung: float, model: ModelSettings) -> Any:
    return max(own, rung)


def at_most(own: Any, rung: float, model: ModelSettings) -> Any:
    return rung if own is None or own <= 0 else min(own, rung)  # none, 0 and -1 mean no limit


def records_at_least(own: Any, rung: int, model: ModelSettings) -> Any:
    """Raise a number of records, which the model may give as a share, to at most a sixth of them all."""
    wanted = min(rung, max((size for size in _LEAF if 6 * size <= model.records), default=1))
    return own if (own * model.records if own < 1 else own) >= wanted else wanted


def share_at_most(own: Any, rung: float, model: ModelSettings) -> Any:
    """Lower a share of the records, which the model may give as their number."""
    return own if (own if isinstance(own, float) else own / model.records) <= rung else rung


def times(own: Any, rung: float, model: ModelSettings) -> Any:
    return own * float(rung) if own else float(rung) / 1_000


def total_rate_at_most(own: Any, rung: float, model: ModelSettings) -> Any:
    """Cap the learning rate, so that it times the number of rounds is at most the rung's value."""
    rounds = next(filter(None, map(model.settings.get, _ROUNDS)), 100)
    return min(own, rung / rounds)


def exactly(own: Any, rung: Any, model: ModelSettings) -> Any:
    return rung


_SMALLEST_LEAF = Hyperparameter(("min_samples_leaf",), _LEAF, records_at_least, 1)
_RATE = Hyperparameter(("learning_rate",), _RATE_TIMES_ROUNDS, total_rate_at_most, 0.1)
_PENALTY = Hyperparameter(("alpha",), _TIMES, times)
_INVERSE_PENALTY = Hyperparameter(("C",), _FRACTIONS, times)
_XGBOOST = (
    Hyperparameter(("max_depth",), _DEPTH, at_most, 6),
    Hyperparameter(("min_child_weight",), (3, 5, 10, 10, 20, 20, 40, 80), at_least, 1),
    Hyperparameter(("eta", "learning_rate"), _RATE_TIMES_ROUNDS, total_rate_at_most, 0.3),
)

LADDERS: Mapping[str, Sequence[Hyperparameter]] = {
    "sklearn.BaseDecisionTree sklearn.BaseForest": [_SMALLEST_LEAF],
    "sklearn.BaseBagging": [
        Hyperparameter(("max_samples",), (0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01), share_at_most, 1.0)
    ],
    "sklearn.BaseWeightBoosting": [_RATE],
    "sklearn.BaseGradientBoosting": [
        Hyperparameter(("max_depth",), _DEPTH, at_most),
        Hyperparameter(("min_samples_leaf",), _BOOSTED_LEAF, records_at_least, 1),
        _RATE,
    ],
    "sklearn.BaseHistGradientBoosting": [
        Hyperparameter(("max_leaf_nodes",), _LEAVES, at_most),
        Hyperparameter(("min_samples_leaf",), _BOOSTED_LEAF, records_at_least, 20),
        _RATE,
    ],
    "xgboost.XGBRFClassifier xgboost.XGBRFRegressor": _XGBOOST[:2],
    "xgboost.XGBModel xgboost.Booster": _XGBOOST,
    "lightgbm.LGBMModel lightgbm.Booster": [
        Hyperparameter(("num_leaves",), _LEAVES, at_most, 31),
        Hyperparameter(("min_data_in_leaf", "min_child_samples"), _BOOSTED_LEAF, records_at_least, 20),
        Hyperparameter(("eta", "learning_rate"), _RATE_TIMES_ROUNDS, total_rate_at_most, 0.1),
    ],
    "catboost.CatBoost": [
        Hyperparameter(("max_depth", "depth"), _DEPTH, at_most, 6),
        Hyperparameter(("reg_lambda", "l2_leaf_reg"), (5, 10, 10, 30, 30, 100, 100, 300), at_least, 3),
        Hyperparameter(("eta", "learning_rate"), _RATE_TIMES_ROUNDS, total_rate_at_most, 0.03),
    ],
    "sklearn.LogisticRegressionCV sklearn.NuSVC": [],  # they have no one penalty to raise
    "sklearn.LogisticRegression sklearn.LinearSVC sklearn.LinearSVR": [_INVERSE_PENALTY],
    "sklearn.BaseLibSVM": [Hyperparameter(("C",), (0.5, 0.3, 0.1, 0.05, 0.03, 0.01, 0.003, 0.001), times)],
    "sklearn.Ridge sklearn.RidgeClassifier sklearn.ElasticNet sklearn.BaseSGD sklearn.KernelRidge "
    "sklearn._GeneralizedLinearRegressor sklearn.HuberRegressor sklearn.QuantileRegressor "
    "sklearn._BaseDiscreteNB": [_PENALTY],
    "sklearn.KNeighborsMixin": [
        Hyperparameter(("n_neighbors",), _LEAF, records_at_least, 5),
        Hyperparameter(("weights",), ("uniform",) * RUNGS, exactly),
    ],
    "sklearn.BaseMultilayerPerceptron": [
        Hyperparameter(("alpha",), (0.01, 0.03, 0.1, 0.3, 1.0, 2.0, 5.0, 10.0), at_least)
    ],
}
"""By the classes that they apply to. The first entry that names one of a model's classes is its ladder."""


def rungs(learners: Sequence[Learner], records: int) -> list[dict[str, Any]]:
    """List the settings of each rung, from loose to strict. An ensemble's learners all climb together."""
    found: list[dict[str, Any]] = []
    for rung in range(1, RUNGS + 1):
        settings = {
            learner.prefix + name: value
            for learner in learners
            for hyperparameter in _hyperparameters(learner)
            for name, value in hyperparameter.at_rung(rung, ModelSettings(learner.settings, records)).items()
        }
        if settings and settings not in found:
            found.append(settings)
    return found


def _hyperparameters(learner: Learner) -> Sequence[Hyperparameter]:
    return next((own for types, own in LADDERS.items() if set(types.split()) & set(learner.types)), ())
