"""LightGBM boosters, live or saved as text. The `LGBMClassifier` wrapper counts as scikit-learn."""

import re
from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from attrisk.data.table import Column
from attrisk.errors import InputError
from attrisk.targets.adapter import Adapter, Feature, Reply, as_landmarks
from attrisk.targets.stored import Stored

_CLASSIFYING = ("binary", "multiclass", "multiclassova", "cross_entropy")


class Booster(Adapter):
    kind = "LightGBM"
    has_scores = True

    def __init__(self, booster: Any) -> None:
        self.booster = booster
        self.summary = booster.model_to_string(num_iteration=10)
        self.objective = self._line("objective=").partition(" ")[0]
        if self.objective not in _CLASSIFYING:
            raise InputError(
                f"Its objective is {self.objective or 'custom'}, so it gives no probabilities.\n"
                "A regressor cannot be audited. For a classifier, give a function that computes them."
            )
        self.native = None if self.objective == "multiclassova" else booster
        self.classes = tuple(range(max(2, booster.num_model_per_iteration())))
        self.features = tuple(map(Feature, booster.feature_name()))
        self.options: dict[str, int] = {}

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...]:
        lists = self._category_lists(columns)
        places, thresholds = (
            np.array(" ".join(re.findall(rf"(?m)^{key}=(.*)", self.summary)).split(), dtype=float)
            for key in ("split_feature", "threshold")
        )
        is_range = [info.startswith("[") for info in self._line("feature_infos=").split()]
        return tuple(
            Feature(feature.name, "category", tuple(lists[place]))
            if place in lists
            else Feature(feature.name, "number", landmarks=as_landmarks(thresholds[places == place]))
            if is_range[place]
            else Feature(feature.name, "number")
            for place, feature in enumerate(self.features or ())
        )

    def predict(self, frame: pd.DataFrame) -> Reply:
        scores = self.booster.predict(frame, **self.options)
        if self.objective == "multiclassova":
            scores = scores / scores.sum(axis=1, keepdims=True)
        return Reply(probabilities=scores)

    def use_one_thread(self) -> None:
        self.options = {"num_threads": 1}

    def _line(self, start: str) -> str:
        found = re.search(rf"(?m)^{re.escape(start)}(.*)", self.summary)
        return found[1] if found else ""

    def _category_lists(self, columns: Sequence[Column | None]) -> dict[int, list[Any]]:
        """LightGBM keeps a list for each pandas category column, but not which columns those were."""
        lists = self.booster.pandas_categorical or []
        if not lists:
            return {}
        infos = self._line("feature_infos=").split()
        declared = set(map(int, re.findall(r"\b\d+\b", self._line("[categorical_feature: "))))
        declared |= {place for place, info in enumerate(infos) if info[0] not in "[n"}
        texts = {place for place, column in enumerate(columns) if column and column.kind == "text"}
        # An ordered category is not declared: it is split like a number, on its codes.
        spans = {f"[0:{len(values) - 1}]" for values in lists}
        coded = {place for place, info in enumerate(infos) if info in spans}
        for places in (declared | texts, declared, texts, declared | texts | coded):
            if len(places) == len(lists):
                return dict(zip(sorted(places), lists, strict=True))
        raise InputError(
            f"It was trained on {len(lists)} category columns, and does not say which they were.\n"
            "Give it as a function (module:function) that sets the columns' types and predicts."
        )


def load(stored: Stored) -> Adapter:
    text = re.sub(r"\r\n?", "\n", stored.content.decode("utf-8-sig")).strip() + "\n"
    # The category lists come last, so a file that is cut short would load and then be fed wrong codes.
    has_tail = "pandas_categorical:" in text or text.endswith("end of parameters\n")
    if not (text.startswith("tree") and "\nend of trees\n" in text and has_tail):
        raise ValueError("it lacks the start or the end of a model")
    if sizes := re.search(r"(?m)^tree_sizes=(.*)", text):
        length = text.index("\nend of trees\n") - text.find("\nTree=0\n")
        if sizes[1].strip() and length != sum(map(int, sizes[1].split())):
            raise ValueError("its trees are not of the sizes that it states")
    # Given those sizes, LightGBM parses the trees in threads, where any fault aborts the process.
    return Booster(lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text)))


def wrap(live: Any) -> Adapter:
    return Booster(live)
