"""scikit-learn's estimators and their ladders, and other estimators with the same interface."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from attrisk.core.arrays import Floats, on_host
from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.models import function
from attrisk.models.adapter import (
    NOT_AUDITED,
    SEVERAL_OUTPUTS,
    Adapter,
    Feature,
    parts_of,
    type_names,
)
from attrisk.models.answers import RawAnswers, from_log_odds, read_output
from attrisk.models.insides import Inside
from attrisk.models.kinds import Library, is_threaded, library_of, maker_of
from attrisk.models.network import Network, parts_of_input, side_by_side
from attrisk.models.preprocess import PreprocessedAdapter, ends_in_network
from attrisk.models.recipe import (
    BOOSTED_LEAF,
    DEPTH,
    LEAF,
    LEAVES,
    RATE_TIMES_ROUNDS,
    Hyperparameter,
    Ladders,
    Learner,
    Recipe,
    Step,
    at_least,
    at_most,
    fewer_epochs,
    records_at_least,
    total_rate_at_most,
)
from attrisk.models.sklearn import pipelines
from attrisk.models.sklearn.insides import look_into
from attrisk.models.sklearn.recipe import estimator_trainer
from attrisk.models.sklearn.searches import bare_search
from attrisk.models.sklearn.thresholds import without_thresholds
from attrisk.models.sklearn.trees import tree_reader
from attrisk.models.trees import TreeReader

# Classifiers from elsewhere may draw the line at another score, so they are asked for their labels too.
_LIKELIEST_CLASS_WINS = (
    "sklearn.calibration",
    "sklearn.discriminant_analysis",
    "sklearn.ensemble._bagging",
    "sklearn.ensemble._forest",
    "sklearn.ensemble._gb",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.ensemble._voting",
    "sklearn.linear_model._logistic",
    "sklearn.naive_bayes",
    "sklearn.neighbors",
    "sklearn.neural_network",
    "sklearn.tree",
    "skorch.classifier",
    "xgboost.",
    "lightgbm.",
    "catboost.",
)
_NETWORKS = ("sklearn.BaseMultilayerPerceptron", "skorch.NeuralNet")
_OVERCONFIDENT = ("sklearn.dummy", "sklearn.linear_model._stochastic_gradient", "sklearn.naive_bayes")

_FACTORS = (3, 10, 30, 100, 300, 1_000, 10_000, 100_000)


class SklearnAdapter(Adapter):
    """An estimator or pipeline with scikit-learn's interface."""

    search: Any = None
    """The hyperparameter search that the model was taken out of."""

    def __init__(self, model: Any) -> None:
        self.model, self.last = model, pipelines.last_step(model)
        library = maker.title if (maker := maker_of(self.last)) else "scikit-learn"
        self.kind = f"{library} {type(self.last).__name__}"
        self.features = pipelines.named_features(model)
        self.options: dict[str, int] = {}
        self.may_be_sparse = library == "XGBoost" and pipelines.first_step(model) is self.last

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...] | None:
        return self.features and pipelines.traced_features(self.model, self.features, columns)

    @property
    def has_network(self) -> bool:  # type: ignore[override]
        return self.native is not None and not type_names(self.last).isdisjoint(_NETWORKS)

    def encoded(self, frame: pd.DataFrame) -> Any:
        with pipelines.quietly():
            for step in pipelines.steps_of(self.native)[:-1]:
                frame = step.transform(frame)
        return frame

    def network(self, example: Any) -> Network | None:
        return library_of(self.last).network(self.last, example)

    def predict_from(self, frame: pd.DataFrame, offset: Floats) -> RawAnswers:
        with pipelines.quietly():
            return self.answers_of(_from_offset(self.model, frame, offset))

    def recipe(self, *, was_fitted_once: bool = False) -> Recipe:
        whole = self.model if self.search is None else self.search
        return estimator_trainer(whole, self.features, was_fitted_once=was_fitted_once)

    def recipe_of_a_fresh_fit(self) -> Recipe:
        return self.recipe(was_fitted_once=True)

    def fitted(self) -> Any:
        return self.model

    def use_threads(self, threads: int) -> None:
        for part in parts_of(self.model):
            if "n_jobs" in getattr(part, "__dict__", ()):
                part.n_jobs = threads if is_threaded(part) else 1
            if "xgboost.Booster" in type_names(part):
                part.set_param({"nthread": threads})
        if "catboost.CatBoost" in type_names(self.last) and without_thresholds(self.model)[1] is None:
            self.options = {"thread_count": threads}


class ClassifierAdapter(SklearnAdapter):
    """A classifier's labels and scores: its probabilities, or else the softmax of any margins."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        last, module = self.last, type(self.last).__module__
        self.classes = _classes_of(model, last)
        is_by_pair = getattr(last, "decision_function_shape", None) == "ovo" and len(self.classes) > 2
        has_probabilities = hasattr(model, "predict_proba")
        self.has_margins = not (has_probabilities or is_by_pair) and hasattr(model, "decision_function")
        self.has_scores = has_probabilities or self.has_margins
        self.is_uncalibrated = self.has_margins or module in _OVERCONFIDENT
        self.is_one_against_all = module.startswith(("lightgbm.", "catboost.")) and _is_one_against_all(last)
        is_plain = _is_plain(model, last) and not self.is_one_against_all and not _has_own_threshold(last)
        if has_probabilities and is_plain and module.startswith(_LIKELIEST_CLASS_WINS):
            self.native = model

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        frame = pipelines.fed(self.model, frame)
        with pipelines.quietly():
            scores = self._scores(frame) if self.has_scores else None
            labels = None if self.native is not None else read_output(self.model.predict(frame)).labels
        return RawAnswers(labels, scores)

    def _scores(self, frame: pd.DataFrame) -> Floats:
        if self.has_margins:
            margins = np.asarray(self.model.decision_function(frame), float)
            return from_log_odds(margins.reshape(len(frame), -1))
        scores: Floats = self.model.predict_proba(frame, **self.options)
        return scores / scores.sum(axis=1, keepdims=True) if self.is_one_against_all else scores


class RegressorAdapter(SklearnAdapter):
    """A regressor. The shortcuts go past any `TransformedTargetRegressor`, and undo it afterwards."""

    is_regressor = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        inner, self.transformers = pipelines.without_label_transforms(model)
        if _is_plain(inner, self.last) and maker_of(self.last):
            self.native = inner

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        with pipelines.quietly():
            return RawAnswers(
                np.asarray(self.model.predict(pipelines.fed(self.model, frame), **self.options))
            )

    def from_native(self, output: Floats) -> Floats:
        for transformer in self.transformers:
            with pipelines.quietly():
                output = np.asarray(transformer.inverse_transform(on_host(output)[:, -1:]), float).reshape(
                    -1, 1
                )
        return output


def _from_offset(model: Any, inputs: Any, offset: Floats) -> Floats:
    """Query a model whose last step starts from an offset, which no wrapper's `predict` would pass on."""
    model = pipelines.unwrapped(model)
    if pipelines.transforms_label(model):
        inner = _from_offset(model.regressor_, inputs, offset)
        return np.asarray(model.transformer_.inverse_transform(inner[:, None])).ravel()
    if not hasattr(model, "steps"):
        return library_of(model).with_offset(model, inputs, offset)
    for _, step in model.steps[:-1]:
        inputs = step.transform(inputs) if hasattr(step, "transform") else inputs  # samplers have none
    return _from_offset(model.steps[-1][1], inputs, offset)


def _adapter_of(model: Any) -> Adapter:
    last = pipelines.last_step(model)
    names = (name for part in parts_of(last) for name in getattr(part, "__dict__", ()))
    is_fitted = any(name.endswith("_") and not name.startswith("_") for name in names)
    if pipelines.says_it_is_a_regressor(last):
        if maker_of(last) and not pipelines.is_trained(last):
            raise InputError(f"{type(last).__name__} is not trained. Give the fitted model.")
        return RegressorAdapter(model)
    if not maker_of(last) and is_fitted and not hasattr(last, "classes_") and hasattr(last, "predict"):
        return function.LIBRARY.wrap(model)  # such as fairlearn's and NGBoost's, which do not name their task
    return ClassifierAdapter(model)


def _is_plain(model: Any, last: Any) -> bool:
    """Tell whether nothing changes the last step's answers on their way out."""
    is_pipeline = type(model).__module__ in ("sklearn.pipeline", "imblearn.pipeline")
    return _is_plain(pipelines.unwrapped(model.steps[-1][1]), last) if is_pipeline else model is last


def _is_one_against_all(booster: Any) -> bool:
    """Tell whether a booster scores each class by itself, so that its probabilities do not add up to 1."""
    objective = (
        booster.get_all_params()["loss_function"]
        if hasattr(booster, "get_all_params")
        else booster.objective_
    )
    return str(objective).lower() in ("multiclassova", "multiclass_ova", "ova", "ovr", "multiclassonevsall")


def _has_own_threshold(estimator: Any) -> bool:
    if "skorch.NeuralNetBinaryClassifier" in type_names(estimator):
        return bool(estimator.threshold != 0.5)
    return "catboost.CatBoost" in type_names(estimator) and "binclass_probability_threshold" in dict(
        estimator.get_metadata()
    )


def _classes_of(model: Any, last: Any) -> tuple[Any, ...]:
    name = type(last).__name__
    if name.endswith("Ranker"):
        raise InputError(f"{name} ranks records and predicts no label. {NOT_AUDITED}")
    classes = getattr(model, "classes_", None)
    if classes is None or not hasattr(model, "predict") or len(classes) == 0:
        raise InputError(
            f"{name} is neither a trained classifier nor a regressor. Give the fitted model, or a function "
            "that takes a DataFrame and calls it."
        )
    if np.ndim(classes[0]) > 0:
        raise InputError(SEVERAL_OUTPUTS)
    return tuple(np.asarray(classes).tolist())


def _share_at_most(own: Any, rung: float, learner: Learner, records: int) -> Any:
    """Lower a share of the records, which the model may give as their number."""
    return own if (own / max(records, 1) if isinstance(own, int | np.integer) else own) <= rung else rung


def _equal_weights(rung: int, learner: Learner, records: int) -> dict[str, Any]:
    return {} if learner.settings.get("weights") in (None, "uniform") else {"weights": "uniform"}


def _penalty(usual: float, factors: Sequence[float] = _FACTORS) -> list[Step]:
    """Make a ladder that multiplies the penalty: `alpha`, or its inverse `C` where the model sets that.

    A penalty that is off, or so weak that the top rung would not reach the `usual` one, climbs from there.
    """

    def step(rung: int, learner: Learner, records: int) -> dict[str, Any]:
        settings = learner.settings
        name = next((name for name in ("C", "alpha") if isinstance(settings.get(name), Real)), None)
        if name is None:
            return {}
        own, factor = float(settings[name]), factors[rung]
        if name == "C":
            new = (own if own <= factors[-1] / usual else 1 / usual) * (1 / factor)
        else:
            new = (own if own >= usual / factors[-1] else usual) * factor
        switched_on = {"penalty": "l2"} if settings.get("penalty", "l2") is None else {}
        return switched_on | {name: float(f"{new:.3g}")}

    return [step]


_RATE = Hyperparameter(("learning_rate",), RATE_TIMES_ROUNDS, total_rate_at_most, 0.1)
_LADDERS: Ladders = {
    "sklearn.BaseDecisionTree sklearn.BaseForest": [
        Hyperparameter(("min_samples_leaf",), LEAF, records_at_least, 1)
    ],
    "sklearn.BaseBagging": [
        Hyperparameter(("max_samples",), (0.5, 0.3, 0.2, 0.1, 0.05, 0.03, 0.02, 0.01), _share_at_most, 1.0)
    ],
    "sklearn.BaseWeightBoosting": [_RATE],
    "sklearn.BaseGradientBoosting": [
        Hyperparameter(("max_depth",), DEPTH, at_most),
        Hyperparameter(("min_samples_leaf",), BOOSTED_LEAF, records_at_least, 1),
        _RATE,
    ],
    "sklearn.BaseHistGradientBoosting": [
        Hyperparameter(("max_leaf_nodes",), LEAVES, at_most),
        Hyperparameter(("min_samples_leaf",), BOOSTED_LEAF, records_at_least, 20),
        _RATE,
    ],
    "sklearn.LogisticRegression sklearn.LinearSVC sklearn.LinearSVR sklearn.Ridge sklearn.RidgeClassifier "
    "sklearn.HuberRegressor sklearn._BaseDiscreteNB": _penalty(1),
    "sklearn.ElasticNet sklearn.BaseSGD sklearn.KernelRidge sklearn._GeneralizedLinearRegressor "
    "sklearn.QuantileRegressor": _penalty(0.001),
    "sklearn.BaseLibSVM": _penalty(1, (2, 10 / 3, 10, 20, 100 / 3, 100, 1_000 / 3, 1_000)),
    "sklearn.KNeighborsMixin": [Hyperparameter(("n_neighbors",), LEAF, records_at_least, 5), _equal_weights],
    "sklearn.BaseMultilayerPerceptron": [
        Hyperparameter(("alpha",), (0.01, 0.03, 0.1, 0.3, 1.0, 2.0, 5.0, 10.0), at_least),
        fewer_epochs("max_iter"),
    ],
}


class ScikitLearn(Library):
    ladders = _LADDERS
    threaded = ("sklearn.BaseForest", "sklearn.NeighborsBase")

    def wrap(self, live: Any) -> Adapter:
        """Adapt a fitted estimator, or the best one of a hyperparameter search."""
        if ends_in_network(live):
            return PreprocessedAdapter(live)
        model = pipelines.unwrapped(live)
        adapter = _adapter_of(model)
        if model is not live and isinstance(adapter, SklearnAdapter):
            adapter.search = bare_search(live)
        return adapter

    def look_into(self, part: Any) -> Inside | None:
        if ends_in_network(part):  # its file may hold records as they are encoded
            return Inside(
                stages=lambda given: [side_by_side(parts_of_input(PreprocessedAdapter(part).encoded(given)))]
            )
        return look_into(part)

    def network(self, estimator: Any, example: Any) -> Network | None:
        from attrisk.models.sklearn.perceptron import Perceptron  # which other models need not import

        is_perceptron = pipelines.sklearn_class(estimator) in ("MLPClassifier", "MLPRegressor")
        return Perceptron(estimator) if is_perceptron else None

    def tree_reader(self, model: Any) -> TreeReader | None:
        return tree_reader(model)


LIBRARY = ScikitLearn()
