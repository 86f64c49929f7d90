"""scikit-learn's estimators and pipelines, and other libraries' classifiers that follow its interface."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from attrisk.data.table import Column
from attrisk.errors import InputError
from attrisk.targets.adapter import Adapter, Feature, Reply
from attrisk.targets.kinds import scikit_inputs
from attrisk.targets.parts import parts_of, type_names
from attrisk.targets.replies import read_reply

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
    "xgboost.",
    "lightgbm.",
    "catboost.",
)
_OVERCONFIDENT = ("sklearn.dummy", "sklearn.linear_model._stochastic_gradient", "sklearn.naive_bayes")
_LIBRARIES = {"xgboost": "XGBoost", "lightgbm": "LightGBM", "catboost": "CatBoost"}


class Estimator(Adapter):
    def __init__(self, model: Any) -> None:
        self.model = model
        last = scikit_inputs.last_step(model)
        module = type(last).__module__
        self.kind = f"{_LIBRARIES.get(module.partition('.')[0], 'scikit-learn')} {type(last).__name__}"
        self.classes = _classes_of(model, last)
        self.features = scikit_inputs.named_features(model)
        self.has_scores = hasattr(model, "predict_proba")
        self.is_overconfident = module in _OVERCONFIDENT
        self.options: dict[str, int] = {}
        is_plain = model is last or type(model).__module__ in ("sklearn.pipeline", "imblearn.pipeline")
        if self.has_scores and is_plain and module.startswith(_LIKELIEST_CLASS_WINS):
            self.native = model

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...] | None:
        return self.features and scikit_inputs.traced_features(self.model, self.features, columns)

    def predict(self, frame: pd.DataFrame) -> Reply:
        with warnings.catch_warnings():
            # Each batch would repeat these, and preflight says it better.
            warnings.filterwarnings("ignore", "Found unknown categories|X (has|does not have valid) feature")
            scores = self.model.predict_proba(frame, **self.options) if self.has_scores else None
            labels = None if self.native is not None else read_reply(self.model.predict(frame)).labels
        return Reply(labels, scores)

    def use_one_thread(self) -> None:
        for part in parts_of(self.model):
            if "n_jobs" in getattr(part, "__dict__", ()):
                part.n_jobs = 1
            if "xgboost.Booster" in type_names(part):
                part.set_param({"nthread": 1})
        if "catboost.CatBoost" in type_names(scikit_inputs.last_step(self.model)):
            self.options = {"thread_count": 1}


def wrap(live: Any) -> Adapter:
    return Estimator(scikit_inputs.unwrapped(live))


def _classes_of(model: Any, last: Any) -> tuple[Any, ...]:
    name = type(last).__name__
    if "sklearn.BaseEstimator" in type_names(last) and is_regressor(last):
        raise InputError(f"{name} is a regressor. Only classifiers can be audited.")
    classes = getattr(model, "classes_", None)
    if classes is None or not hasattr(model, "predict") or len(classes) == 0:
        raise InputError(f"{name} is not a trained classifier: it has no classes. Give the fitted model.")
    if np.ndim(classes[0]) > 0:
        raise InputError(f"{name} predicts several labels at once. Audit one, through a function.")
    return tuple(np.asarray(classes).tolist())
