"""CatBoost models, live or saved as `.cbm`, which keeps the settings too."""

import functools
import io
import json
import math
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import catboost
import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError
from attrisk.core.threads import allowed
from attrisk.data.column import Column
from attrisk.models.adapter import NOT_AUDITED, Adapter, Feature, usable_thresholds
from attrisk.models.answers import RawAnswers
from attrisk.models.dropping import ByColumn, Dropping
from attrisk.models.insides import Inside, Rounding, Splits, coarse_counts, increasing
from attrisk.models.kinds import Library
from attrisk.models.recipe import (
    DEPTH,
    RATE_TIMES_ROUNDS,
    Aliases,
    Hyperparameter,
    Ladders,
    NoRecipe,
    Recipe,
    at_least,
    at_most,
    names_of,
    respelt,
    total_rate_at_most,
)
from attrisk.models.sklearn.recipe import EstimatorRecipe, estimator_trainer
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds
from attrisk.models.trees import InputFormat, logistic

_CLASSIFYING = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll", "Focal")
_LOG_LINKS = ("Poisson", "Tweedie")
_RANKING = ("Pair", "Yeti", "Query", "Group", "Stochastic", "LambdaMart", "Cox")
_CHOSEN = ("learning_rate", "leaf_estimation_iterations", "max_ctr_complexity", "boosting_type")
"""CatBoost chooses these by the records and by other settings, so a copy might choose others."""

_NO_HASH = str(2**64 - 1)
_THRESHOLD = "binclass_probability_threshold"
_DETECTOR = ("od_type", "od_wait", "od_pval", "early_stopping_rounds")
_EVALUATION = (*_DETECTOR, "best_model_min_trees", "eval_metric", "custom_metric", "custom_loss")
_SURROUNDINGS = (
    "verbose", "verbose_eval", "silent", "metric_period", "task_type", "devices", "train_dir",
    "save_snapshot", "snapshot_file", "snapshot_interval", "input_borders", "output_borders", "roc_file",
)  # fmt: skip
_ALIASES = (
    ("iterations", "n_estimators", "num_boost_round", "num_trees"),
    ("learning_rate", "eta"),
    ("depth", "max_depth"),
    ("l2_leaf_reg", "reg_lambda"),
    ("border_count", "max_bin"),
    ("rsm", "colsample_bylevel"),
    ("max_leaves", "num_leaves"),
    ("min_data_in_leaf", "min_child_samples"),
    ("random_seed", "random_state"),
    ("loss_function", "objective"),
    ("od_wait", "early_stopping_rounds"),
)
_LADDER = (
    Hyperparameter(names_of("depth", _ALIASES), DEPTH, at_most, 6),
    Hyperparameter(names_of("l2_leaf_reg", _ALIASES), (5, 10, 10, 30, 30, 100, 100, 300), at_least, 3),
    Hyperparameter(names_of("learning_rate", _ALIASES), RATE_TIMES_ROUNDS, total_rate_at_most, 0.03),
)
_KINDS_OF_COLUMN = ("cat", "text", "embedding")


def _columns(key: str | int) -> Sequence[str | int]:
    """Read a column's name, or places that may be given as text, such as "3" or "3-5"."""
    span = re.fullmatch(r"(\d+)(?:-(\d+))?", str(key))
    return range(int(span[1]), int(span[2] or span[1]) + 1) if span else [key]


def _selection_without(dropping: Dropping, chosen: Sequence[str | int]) -> Any:
    return dropping.selection([column for key in chosen for column in _columns(key)])


def _each_without(dropping: Dropping, values: Any) -> Any:
    """Rewrite a list, a dict, or text such as "(1,0,-1)" or "0:1,age:-1"."""
    if isinstance(values, str):
        pairs = [item.strip().rpartition(":") for item in values.strip("() ").split(",") if item.strip()]
        numbers = [(key, int(text) if text.strip("+- ").isdigit() else float(text)) for key, _, text in pairs]
        values = dict(numbers) if ":" in values else [number for _, number in numbers]
    if not isinstance(values, dict):
        return dropping.each(values)
    return dropping.each({column: one for key, one in values.items() for column in _columns(key)})


def _described_without(dropping: Dropping, texts: Sequence[str]) -> list[str]:
    """Rewrite texts that each start with a column, such as "0:border_count=1024"."""
    pairs = [
        (column, text.partition(":")[2]) for text in texts for column in _columns(text.partition(":")[0])
    ]
    return [f"{new}:{rest}" for column, rest in pairs if (new := dropping.moved(column)) is not None]


_SELECTIONS = ("ignored_features", "fixed_binary_splits", *(f"{kind}_features" for kind in _KINDS_OF_COLUMN))
_ONE_FOR_EACH = (
    "monotone_constraints", "feature_weights", "first_feature_use_penalties", "per_object_feature_penalties",
)  # fmt: skip
_BY_COLUMN: ByColumn = {
    **dict.fromkeys(_SELECTIONS, _selection_without),
    **dict.fromkeys(_ONE_FOR_EACH, _each_without),
    **dict.fromkeys(("per_float_feature_quantization", "per_feature_ctr"), _described_without),
    "input_borders": Dropping.opaque,
}


class CatBoostAdapter(Adapter):
    """A CatBoost classifier or regressor."""

    kind = "CatBoost"
    has_scores = True

    def __init__(self, model: Any) -> None:
        if not model.is_fitted():
            raise InputError("It is not trained. Give the fitted model.")
        self.loss = _loss(model)
        if self.loss.startswith(_RANKING):
            raise InputError(
                f"Its loss is {self.loss}, so it ranks records and predicts no label. {NOT_AUDITED}"
            )
        self.model = model
        self.is_regressor = self.loss not in _CLASSIFYING and len(model.classes_) < 2
        self.may_be_regressor = self.loss == "CrossEntropy"
        self.classes = None if self.is_regressor else tuple(np.asarray(model.classes_).tolist()) or (0, 1)
        self.features = tuple(map(Feature, model.feature_names_))
        self.threshold = float(dict(model.get_metadata()).get(_THRESHOLD, 0.5))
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
        if self.is_regressor:  # once it is loaded from a file, it forgets its link
            kind = "Exponent" if self.loss in _LOG_LINKS else "RawFormulaVal"
            return RawAnswers(self.model.predict(frame, prediction_type=kind, thread_count=self.threads))
        scores = self.model.predict(frame, prediction_type="Probability", thread_count=self.threads)
        if self.loss == "MultiClassOneVsAll":
            scores = scores / scores.sum(axis=1, keepdims=True)
        if self.threshold == 0.5:
            return RawAnswers(probabilities=scores[:, 1] if self.may_be_regressor else scores)
        return RawAnswers(np.array(self.classes)[(scores[:, 1] > self.threshold).astype(int)], scores)

    def predict_from(self, frame: pd.DataFrame, offset: Floats) -> RawAnswers:
        return self.answers_of(LIBRARY.with_offset(self.model, frame, offset))

    def recipe(self) -> Recipe:
        return estimator_trainer(self.model, self.features)

    def fitted(self) -> Any:
        return self.model

    def use_threads(self, threads: int) -> None:
        self.threads = threads


class CatBoost(Library):
    ladders: ClassVar[Ladders] = {"catboost.CatBoost": _LADDER}
    is_open_ended = True
    aliases: ClassVar[Aliases] = _ALIASES
    by_column: ClassVar[ByColumn] = _BY_COLUMN
    seeds = names_of("random_seed", _ALIASES)
    offset_keyword = "baseline"
    threaded = ("catboost.CatBoost",)

    def load(self, file: ModelFile) -> Adapter:
        """Read a model as a classifier or regressor, whose `predict` answers in the label's own terms."""
        bare = CatBoostAdapter(catboost.CatBoost().load_model(stream=io.BytesIO(file.content)))
        kind = catboost.CatBoostRegressor if bare.is_regressor else catboost.CatBoostClassifier
        model = kind(loss_function=bare.model.get_all_params().get("loss_function"))
        return CatBoostAdapter(model.load_model(stream=io.BytesIO(file.content)))

    def wrap(self, live: Any) -> Adapter:
        return CatBoostAdapter(live)

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        return bytes(model._serialize_model()) if isinstance(model, catboost.CatBoost) else None

    def with_offset(self, model: Any, inputs: Any, offset: Floats) -> Floats:
        sums: Floats = model.predict(inputs, prediction_type="RawFormulaVal", thread_count=allowed()) + offset
        if (loss := _loss(model)) in _CLASSIFYING:
            return np.asarray(logistic(sums[None])[-1])
        return np.exp(sums) if loss in _LOG_LINKS else sums

    def threshold_lines(self, model: Any, thresholds: Thresholds) -> list[str]:
        """Set its own threshold. With several classes it has none, so their scores are shifted."""
        if thresholds.is_binary:
            return [f"model.set_probability_threshold({thresholds.by_class[1]!r})"]
        shifts = [round(-math.log(one), 4) for one in thresholds.by_class]
        return [
            "scale, bias = model.get_scale_and_bias()",
            f"model.set_scale_and_bias(scale, [own + shift for own, shift in zip(bias, {shifts!r})])",
        ]

    def look_into(self, part: Any) -> Inside | None:
        return _look_into(part) if part.is_fitted() else None

    def booster(self, estimator: Any) -> Any:
        return estimator

    def estimator_recipe(self, fitted: Any) -> EstimatorRecipe:
        """Copy a model's settings, with those that CatBoost chose and the kinds of its columns."""
        # Only `fit` leaves importances. A loaded model lists its settings in part, and by their main names.
        is_live = getattr(fitted, "_prediction_values_change", None) is not None
        spelt, used = type(fitted)(), fitted.get_all_params()
        own = spelt._init_params = fitted.get_params() if is_live else _stored_settings(fitted)
        own.pop("callbacks", None)  # they hold what they saw in training
        if threshold := dict(fitted.get_metadata()).get(_THRESHOLD):
            own["metadata"] = {_THRESHOLD: threshold}
        listed = {
            f"{kind}_features": getattr(fitted, f"get_{kind}_feature_indices")() for kind in _KINDS_OF_COLUMN
        }
        arguments = {name: list(places) for name, places in listed.items() if places and name not in own}
        own |= {} if is_live else arguments

        chosen = respelt({name: used[name] for name in _CHOSEN if name in used}, own, _ALIASES)
        settled = {name: value for name, value in chosen.items() if name not in own}
        if self.stopped_early(fitted):
            settled |= {"iterations": fitted.tree_count_, "use_best_model": False}
            if own.keys() & _DETECTOR:  # it waits for longer than the fit takes
                settled["od_wait"] = fitted.tree_count_
        recipe = EstimatorRecipe.settling(spelt, settled, fit_params=arguments, knows_spelling=is_live)

        ours, needed = recipe.estimator._init_params, ["eval_metric"] * ("UserDefined" in _loss(fitted))
        for name in set(_EVALUATION).difference(needed):
            ours.pop(name, None)
        ours |= respelt({"iterations": fitted.tree_count_}, ours, _ALIASES) | arguments
        return recipe

    def stopped_early(self, estimator: Any) -> bool:
        used = estimator.get_all_params() if estimator.is_fitted() else {}
        return bool(
            used and (used.get("use_best_model") or estimator.tree_count_ < used.get("iterations", 0))
        )

    def isolate(self, unfitted: Any) -> None:
        for name in _SURROUNDINGS:
            unfitted._init_params.pop(name, None)
        unfitted.set_params(thread_count=1, logging_level="Silent", allow_writing_files=False)

    def set_threads(self, estimator: Any, threads: int | None) -> None:
        estimator._init_params["thread_count"] = threads
        if estimator.is_fitted():
            noted = estimator.get_metadata()
            noted["params"] = re.sub(r'(?<="thread_count":)\d+', str(threads), noted["params"])


LIBRARY = CatBoost()


def _stored_settings(model: Any) -> dict[str, Any]:
    """Read the settings that a model was given off its metadata."""
    given: dict[str, Any] | None = json.loads(dict(model.get_metadata()).get("params", "{}")).get(
        "flat_params"
    )
    if given is None:
        raise NoRecipe("it does not keep its settings")
    if "UserDefined" not in _loss(model):
        return given | {"loss_function": model.get_all_params()["loss_function"]}
    own = model.get_params()
    if isinstance(loss := own.get("loss_function") or own.get("objective"), str | None):
        raise NoRecipe("it was trained with a custom objective, which it does not keep")
    return given | {"loss_function": loss, "eval_metric": own.get("eval_metric")}


def _loss(model: Any) -> str:
    return str(model.get_all_params().get("loss_function")).partition(":")[0]


def _look_into(model: Any) -> Inside:
    state = {name: own for name, own in model.__getstate__().items() if name != "__model"}
    state |= {"metadata": dict(model.get_metadata()), "feature_names": model.feature_names_}
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        return Inside(state, unread="what it has learnt from texts or embeddings")
    whole = _as_json(model)
    if trees := whole.get("oblivious_trees"):
        counts = [np.array(tree.get("leaf_weights", ())) for tree in trees]
        values = [np.reshape(tree["leaf_values"], (2 ** len(tree["splits"] or ()), -1)) for tree in trees]
    else:
        each = [list(_with_key(tree, "weight")) for tree in whole["trees"]]
        counts = [np.array([leaf["weight"] for leaf in own]) for own in each]
        values = [np.reshape([leaf["value"] for leaf in own], (len(own), -1)) for own in each]
    splits = Splits(
        len(model.feature_names_),
        functools.partial(_scrub, model),
        cuts={place: np.array(own) for place, own in model.get_borders().items()},
        counts=counts if all(map(len, counts)) else (),
        values=values,
        is_monotone=bool(model.get_all_params().get("monotone_constraints")),
        leaves=lambda given: np.asarray(model.calc_leaf_indexes(given, thread_count=1)),
        input_format=InputFormat(np.float32),
    )
    has_rare = any(
        _is_rare(entry) for table in whole.get("ctr_data", {}).values() for entry in _entries(table)
    )
    unread = "its tables of rare categories, which it knows by their hashes" if has_rare else None
    return Inside(state, [splits], unread, forget=functools.partial(_forget, model) if has_rare else None)


def _as_json(model: Any) -> Any:
    with tempfile.TemporaryDirectory(prefix="attrisk-") as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        return json.loads(path.read_bytes())


def _replace_by(model: Any, whole: Any) -> None:
    """Load a JSON form into a model, which keeps its own spelling of its settings."""
    settings, metadata = dict(model._init_params), dict(model.get_metadata())
    with tempfile.TemporaryDirectory(prefix="attrisk-") as folder:
        (path := Path(folder, "model.json")).write_text(json.dumps(whole))
        model.load_model(str(path), format="json")
    model._init_params = settings
    for key, value in metadata.items():
        model.get_metadata()[key] = value


def _with_key(part: Any, key: str) -> Iterator[dict[str, Any]]:
    """Yield the objects inside some JSON that have a key, from left to right."""
    if isinstance(part, dict):
        yield from [part] * (key in part)
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _with_key(inner, key) if isinstance(inner, dict | list) else ()


def _entries(table: dict[str, Any]) -> list[list[Any]]:
    """Split a table of categories into entries: a hash, and then its counts."""
    cells, stride = table["hash_map"], int(table["hash_stride"])
    return [cells[at : at + stride] for at in range(0, len(cells), stride) if cells[at] != _NO_HASH]


def _is_rare(entry: list[Any]) -> bool:
    """Tell whether few records have a category. A mean stands as a sum that is not whole, and a count."""
    return bool(sum(one for one in entry[1:] if isinstance(one, int)) < limits.SMALLEST_GROUP)


def _forget(model: Any, given: Any) -> bool:
    whole = _as_json(model)
    for table in whole["ctr_data"].values():
        kept = [entry for entry in _entries(table) if not _is_rare(entry)]
        nobody = ["0", *[0] * (int(table["hash_stride"]) - 2), limits.SMALLEST_GROUP]  # none may be empty
        table["hash_map"] = [cell for entry in kept or [nobody] for cell in entry]
    _replace_by(model, whole)
    return True


def _scrub(model: Any, rounding: Rounding, noise: Sequence[Floats]) -> None:
    """Round the borders wherever they stand. No two may become one, since splits go by their places."""
    whole, moved = _as_json(model), dict[tuple[int, np.float32], float]()
    for feature in whole["features_info"].get("float_features", ()):
        old = np.array(feature.get("borders") or (), np.float32)
        new = increasing(rounding(feature["flat_feature_index"], old))
        feature["borders"] = new.tolist()
        moved |= {(feature["feature_index"], was): now for was, now in zip(old, new.tolist(), strict=True)}

    def with_moved_borders(part: Any) -> Any:
        for split in _with_key(part, "float_feature_index"):
            split["border"] = moved[split["float_feature_index"], np.float32(split["border"])]
        return part

    def renamed(name: str) -> str:
        return json.dumps(with_moved_borders(json.loads(name)), separators=(",", ":"))

    with_moved_borders(whole)
    for table in whole["features_info"].get("ctrs", ()):
        table["identifier"] = renamed(table["identifier"])
    if "ctr_data" in whole:
        whole["ctr_data"] = {renamed(name): table for name, table in whole["ctr_data"].items()}
    for tree, added in zip(whole.get("oblivious_trees") or whole["trees"], noise, strict=True):
        if "leaf_values" in tree:
            tree["leaf_values"] = (tree["leaf_values"] + added.ravel()).tolist()
            tree["leaf_weights"] = coarse_counts(tree.get("leaf_weights", ())).tolist()
        for leaf, own in zip(_with_key(tree, "weight"), added, strict=False):
            leaf["value"] = (leaf["value"] + own).reshape(np.shape(leaf["value"])).tolist()
            leaf["weight"] = coarse_counts(leaf["weight"]).tolist()
    _replace_by(model, whole)
