"""CatBoost classifiers, live or saved as `.cbm`."""

import io
from collections.abc import Sequence
from typing import Any

import catboost
import numpy as np
import pandas as pd

from attrisk.data.column import Column
from attrisk.errors import InputError
from attrisk.targets.adapter import Adapter, Feature, usable_thresholds
from attrisk.targets.answers import RawAnswers
from attrisk.targets.model_source import ModelFile

_CLASSIFYING = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll", "Focal")


class CatBoostAdapter(Adapter):
    """A CatBoost classifier."""

    kind = "CatBoost"
    has_scores = True

    def __init__(self, model: Any) -> None:
        if not model.is_fitted():
            raise InputError("It is not trained. Give the fitted model.")
        self.loss = str(model.get_all_params().get("loss_function")).partition(":")[0]
        if self.loss not in _CLASSIFYING and len(model.classes_) < 2:
            raise InputError(f"Its loss is {self.loss}: it is a regressor or ranker, not a classifier.")
        self.model = model
        self.classes = tuple(np.asarray(model.classes_).tolist()) or (0, 1)
        self.features = tuple(map(Feature, model.feature_names_))
        self.threshold = float(dict(model.get_metadata()).get("binclass_probability_threshold", 0.5))
        self.threads = -1

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...]:
        texts = {*self.model.get_cat_feature_indices(), *self.model.get_text_feature_indices()}
        borders = self.model.get_borders()
        return tuple(
            Feature(feature.name, "text")
            if place in texts
            else Feature(
                feature.name, "number", split_thresholds=usable_thresholds(np.array(borders.get(place, [])))
            )
            for place, feature in enumerate(self.features or ())
        )

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        scores = self.model.predict(frame, prediction_type="Probability", thread_count=self.threads)
        if self.loss == "MultiClassOneVsAll":
            scores = scores / scores.sum(axis=1, keepdims=True)
        if self.threshold == 0.5:
            return RawAnswers(probabilities=scores)
        return RawAnswers(np.array(self.classes)[(scores[:, 1] > self.threshold).astype(int)], scores)

    def use_one_thread(self) -> None:
        self.threads = 1


def load(file: ModelFile) -> Adapter:
    return CatBoostAdapter(catboost.CatBoost().load_model(stream=io.BytesIO(file.content)))


def wrap(live: Any) -> Adapter:
    return CatBoostAdapter(live)
