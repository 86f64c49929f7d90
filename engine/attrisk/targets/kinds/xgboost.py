"""XGBoost boosters, live or saved as JSON or UBJ. The `XGBClassifier` wrapper counts as scikit-learn."""

import json
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from attrisk.data.table import Column
from attrisk.errors import InputError
from attrisk.targets.adapter import Adapter, Feature, Reply, as_landmarks
from attrisk.targets.kinds import ubjson
from attrisk.targets.stored import Stored

_CLASSIFYING = (
    "binary:logistic",
    "reg:logistic",
    "binary:logitraw",
    "binary:hinge",
    "multi:softprob",
    "multi:softmax",
)

_INTEGERS = dict(enumerate(("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"), 9))
"""XGBoost's numbers for the types of numbered categories. It accepts only the type used in training."""


class Booster(Adapter):
    kind = "XGBoost"

    def __init__(self, booster: Any) -> None:
        learner = json.loads(booster.save_config())["learner"]
        objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
        if objective not in _CLASSIFYING:
            raise InputError(f"Its objective is {objective}: it is a regressor or ranker, not a classifier.")
        if int(sizes.get("num_target", 1)) > 1:
            raise InputError("It predicts several labels at once. Audit one, through a function.")
        self.is_linear = learner["gradient_booster"]["name"] == "gblinear"
        self.whole = self.booster = booster
        if (best := booster.attr("best_iteration")) is not None and not self.is_linear:
            self.booster = booster[: int(best) + 1]
        if objective == "multi:softmax":
            self.booster = self.booster.copy()
            self.booster.set_param({"objective": "multi:softprob"})  # the same trees, with probabilities
        self.gives_logits = objective == "binary:logitraw"
        self.has_scores = objective != "binary:hinge"
        self.native = self.booster if self.has_scores and not self.gives_logits else None
        self.classes = tuple(range(max(2, int(sizes["num_class"]))))
        self.features = tuple(map(Feature, booster.feature_names or range(booster.num_features())))

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...]:
        trees = json.loads(self.whole.save_raw("json"))["learner"]["gradient_booster"]
        model = trees.get("gbtree", trees)["model"]
        stored = model.get("cats", {}).get("enc") or [{}] * len(columns)
        types = self.whole.feature_types or ["float"] * len(columns)
        splits = _splits(model.get("trees", [])[:20], len(columns))
        return tuple(
            Feature(feature.name, "category", _categories(stored[place], columns[place]))
            if types[place] == "c"
            else Feature(feature.name, "number", landmarks=splits[place])
            for place, feature in enumerate(self.features or ())
        )

    def predict(self, frame: pd.DataFrame) -> Reply:
        if self.is_linear:
            output = self.booster.predict(xgboost.DMatrix(frame), validate_features=False)
        else:
            output = self.booster.inplace_predict(frame, validate_features=False)
        if self.gives_logits:
            output = (1 + np.tanh(output / 2)) / 2
        return Reply(probabilities=output) if self.has_scores else Reply(labels=output.astype(int))

    def use_one_thread(self) -> None:
        self.booster.set_param({"nthread": 1})


def load(stored: Stored) -> Adapter:
    content = stored.content
    if content.startswith(b"{L"):
        if not ubjson.is_whole(content):
            raise ValueError("it is not a whole UBJSON document")
    elif stored.location.name.lower().endswith(".json") or b'"learner"' in content[:64].replace(b"\0", b""):
        # Python's parser reads any encoding, and says where a damaged file breaks.
        model = json.loads(content)
        if not isinstance(model, dict) or "learner" not in model:
            raise InputError(
                f"{stored} is JSON, but not an XGBoost model.\n"
                "Use save_model rather than a dump: XGBoost as .json, LightGBM as .txt, CatBoost as .cbm."
            )
        content = json.dumps(model, ensure_ascii=False).encode()
    else:
        raise ValueError("it is neither JSON nor UBJSON")
    booster = xgboost.Booster()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        booster.load_model(bytearray(content))
    return Booster(booster)


def wrap(live: Any) -> Adapter:
    return Booster(live)


def _splits(trees: list[dict[str, Any]], width: int) -> list[tuple[float, ...]]:
    if not trees:
        return [()] * width
    children, columns, thresholds = (
        np.concatenate([tree[key] for tree in trees])
        for key in ("left_children", "split_indices", "split_conditions")
    )
    return [as_landmarks(thresholds[(columns == place) & (children >= 0)]) for place in range(width)]


def _categories(stored: dict[str, Any], column: Column | None) -> tuple[Any, ...] | None:
    """The training categories, which XGBoost keeps from version 3.1."""
    if not stored.get("values"):
        return None
    if "offsets" not in stored:
        return tuple(np.array(stored["values"], _INTEGERS.get(stored.get("type", 0))))
    text, offsets = bytes(value & 0xFF for value in stored["values"]), stored["offsets"]
    if text.isascii():
        return tuple(text[start:stop].decode() for start, stop in pairwise(offsets))
    # XGBoost counts letters but keeps bytes, which garbles the list. It can still confirm the sorted one.
    values = column.values if column else ()
    return values if len(values) == len(offsets) - 1 and "".join(values).encode().startswith(text) else None
