"""XGBoost boosters, live or saved. Its estimators count as scikit-learn."""

import json
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xgboost
from sklearn.base import clone

from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.models.adapter import NOT_AUDITED, SEVERAL_OUTPUTS, Adapter, Feature
from attrisk.models.answers import RawAnswers
from attrisk.models.dropping import ByColumn
from attrisk.models.insides import Inside
from attrisk.models.kinds import Library
from attrisk.models.recipe import (
    STORED_SETTINGS,
    Aliases,
    Ladders,
    Recipe,
)
from attrisk.models.sklearn.recipe import EstimatorRecipe
from attrisk.models.sources import ModelFile
from attrisk.models.thresholds import Thresholds
from attrisk.models.trees import (
    InputFormat,
    Recoding,
    TreeReader,
    category_codes,
    split_thresholds,
)
from attrisk.models.xgboost.insides import look_into
from attrisk.models.xgboost.recipe import XGBoostRecipe, configuration, settings_of
from attrisk.models.xgboost.settings import ALIASES, BY_COLUMN, FURTHER_SETTINGS, LADDER, for_a_spec
from attrisk.models.xgboost.trees import REGRESSING, base_score, categories_in, parse, read_trees, tree_of

_CLASSIFYING = (
    "binary:logistic",
    "reg:logistic",
    "binary:logitraw",
    "binary:hinge",
    "multi:softprob",
    "multi:softmax",
)

_UBJSON_SIZES = {"i": 1, "U": 1, "C": 1, "I": 2, "l": 4, "d": 4, "L": 8, "D": 8, "T": 0, "F": 0, "Z": 0}


class XGBoostAdapter(Adapter):
    """An XGBoost booster."""

    kind = "XGBoost"
    may_be_sparse = True

    def __init__(self, booster: Any) -> None:
        if not booster.num_features():
            raise ValueError("it is not fitted")
        learner = configuration(booster)
        objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
        self.is_regressor = objective not in _CLASSIFYING
        self.may_be_regressor = objective == "reg:logistic"
        if self.is_regressor and not objective.startswith(REGRESSING):
            raise InputError(
                f"Its objective is {objective}, so it ranks records and predicts no label. {NOT_AUDITED}"
            )
        if int(sizes.get("num_target", 1)) > 1:
            raise InputError(SEVERAL_OUTPUTS)
        self.is_linear = learner["gradient_booster"]["name"] == "gblinear"
        self.whole = self.booster = booster
        if objective == "multi:softmax":
            self.booster = booster.copy()
            self.booster.set_param({"objective": "multi:softprob"})  # the same trees, with probabilities
        self.gives_labels = objective in ("binary:hinge", "multi:softmax")
        self.gives_logits = objective == "binary:logitraw"
        self.has_scores = objective != "binary:hinge"
        self.native = self.booster if self.has_scores and not self.gives_logits else None
        self.classes = None if self.is_regressor else tuple(range(max(2, int(sizes["num_class"]))))
        self.features = tuple(map(Feature, booster.feature_names or range(booster.num_features())))

    def choose_trees(self, trees: str | None) -> list[str]:
        best, rounds = self.whole.attr("best_iteration"), self.whole.num_boosted_rounds()
        if best is None or self.is_linear or int(best) + 1 >= rounds:
            return []
        if (trees or self.served_trees) != "all":
            self.booster = self.booster[: int(best) + 1]
            self.native = None if self.native is None else self.booster
        if trees or self.served_trees:
            return []
        return [
            f"It stopped early, and is audited with the first {int(best) + 1} of its {rounds} rounds, "
            "as XGBClassifier and XGBRegressor use them. "
            "Booster.predict and most servers use all: for those, give this model `trees: all`."
        ]

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...]:
        _, model = parse(self.whole)
        stored = model.get("cats", {}).get("enc") or [{}] * len(columns)
        types = self.whole.feature_types or ["float"] * len(columns)
        splits = split_thresholds([tree_of(tree) for tree in model.get("trees", [])[:20]], len(columns))
        return tuple(
            Feature(feature.name, "category", categories_in(stored[place], columns[place]))
            if types[place] == "c"
            else Feature(feature.name, "number", split_thresholds=splits[place])
            for place, feature in enumerate(self.features or ())
        )

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        return self.predict_from(frame, None)

    def predict_from(self, frame: pd.DataFrame, offset: Floats | None) -> RawAnswers:
        if self.is_linear:
            output = self.booster.predict(xgboost.DMatrix(frame, base_margin=offset), validate_features=False)
        else:
            output = self.booster.inplace_predict(frame, base_margin=offset, validate_features=False)
        if self.is_regressor:
            return RawAnswers(output)
        if self.gives_logits:
            output = (1 + np.tanh(output / 2)) / 2
        return RawAnswers(probabilities=output) if self.has_scores else RawAnswers(labels=output.astype(int))

    def recipe(self) -> Recipe:
        return self.recipe_beside({})

    def recipe_beside(self, settings: Mapping[str, Any]) -> Recipe:
        params, description = settings_of(self.whole, stated=settings)
        return XGBoostRecipe(
            params,
            self.booster.num_boosted_rounds(),
            {"seed": int(configuration(self.whole)["generic_param"]["seed"])},
            description,
            stopped_early=self.whole.attr("best_iteration") is not None,
        )

    def fitted(self) -> Any:
        return self.whole

    def use_threads(self, threads: int) -> None:
        self.booster.set_param({"nthread": threads})


class XGBoost(Library):
    threaded = ("xgboost.XGBModel",)
    ladders: ClassVar[Ladders] = {
        "xgboost.XGBRFClassifier xgboost.XGBRFRegressor": LADDER[:2],
        "xgboost.XGBModel": LADDER,
    }
    aliases: ClassVar[Aliases] = ALIASES
    further_settings = FURTHER_SETTINGS
    by_column: ClassVar[ByColumn] = BY_COLUMN
    seeds = ("seed", "random_state")
    offset_keyword = "base_margin"

    def load(self, file: ModelFile) -> Adapter:
        """Read a model that was saved as JSON or UBJSON."""
        content = file.content
        if content.startswith(b"{L"):
            if not _is_whole_ubjson(content):
                raise ValueError("it is not a whole UBJSON document")
        elif file.location.name.lower().endswith(".json") or b'"learner"' in content[:64].replace(b"\0", b""):
            # Python's parser reads any encoding, and says where a damaged file breaks.
            model = json.loads(content)
            if not isinstance(model, dict) or "learner" not in model:
                raise InputError(
                    f"{file} is JSON, but not an XGBoost model.\n"
                    "Use save_model rather than a dump: XGBoost as .json, LightGBM as .txt, CatBoost as .cbm."
                )
            content = json.dumps(model, ensure_ascii=False).encode()
        else:
            raise ValueError("it is neither JSON nor UBJSON")
        booster = xgboost.Booster()
        with warnings.catch_warnings(action="ignore"):
            booster.load_model(bytearray(content))
        return XGBoostAdapter(booster)

    def wrap(self, live: Any) -> Adapter:
        return XGBoostAdapter(live)

    def save(self, model: Any, original: ModelFile, dropped: Collection[str]) -> bytes | None:
        if (booster := self.booster(model)) is None:
            return None
        return bytes(booster.save_raw("ubj" if original.content.startswith(b"{L") else "json"))

    def with_offset(self, model: Any, inputs: Any, offset: Floats) -> Floats:
        if isinstance(model, xgboost.XGBClassifier):
            return np.asarray(model.predict_proba(inputs, base_margin=offset)[:, 1])
        return np.asarray(model.predict(inputs, base_margin=offset))

    def threshold_lines(self, model: Any, thresholds: Thresholds) -> list[str] | None:
        """Shift a bare booster's base score, since it has no threshold. That moves its scores too."""
        if not isinstance(model, xgboost.Booster):
            return None
        learner = configuration(model)
        objective, base, by_class = learner["objective"]["name"], base_score(learner), thresholds.by_class
        if objective.endswith(":logistic"):
            odds = base[0] / (1 - base[0]) * by_class[0] / by_class[1]
            return [f'model.set_param("base_score", {odds / (1 + odds):.7g})']
        # Before version 3.1, all classes share one base score.
        if objective.startswith("multi:") and learner["learner_model_param"]["base_score"].startswith("["):
            return [f'model.set_param("base_score", "{(base - np.log(by_class)).round(6).tolist()}")']
        return None

    def look_into(self, part: Any) -> Inside | None:
        return look_into(part) if isinstance(part, xgboost.Booster) else None

    def tree_reader(self, model: Any) -> TreeReader:
        missing = getattr(model, "missing", None)
        intake = InputFormat(np.float32, np.nan if missing is None else missing, sparse_zero_is_missing=True)
        return TreeReader(lambda: read_trees(model), intake, Recoding(category_codes))

    def booster(self, estimator: Any) -> Any | None:
        booster = estimator.get_booster() if isinstance(estimator, xgboost.XGBModel) else estimator
        return booster if isinstance(booster, xgboost.Booster) else None

    def estimator_recipe(self, fitted: Any) -> EstimatorRecipe:
        """Copy an estimator's settings, with the number of rounds that it answers with."""
        booster, spelt, description = fitted.get_booster(), clone(fitted), STORED_SETTINGS
        # `load_model` sets the base score, and leaves most other settings unknown.
        if fitted.base_score is not None and fitted.booster is not None:
            params, description = settings_of(booster)
            own = fitted.get_params()
            lost = {name: value for name, value in params.items() if name in own and own[name] is None}
            spelt.set_params(**lost | {"base_score": params.get("base_score")})
        settled: dict[str, Any] = {}
        if self.stopped_early(fitted):
            settled = {name: None for name in ("early_stopping_rounds", "callbacks") if getattr(fitted, name)}
        if not isinstance(fitted, xgboost.XGBRFClassifier | xgboost.XGBRFRegressor):  # which count trees
            is_cut = self.stopped_early(fitted) and fitted.booster != "gblinear"
            rounds = fitted.best_iteration + 1 if is_cut else booster.num_boosted_rounds()
            settled |= {} if rounds == fitted.get_num_boosting_rounds() else {"n_estimators": rounds}
        recipe = EstimatorRecipe.settling(
            spelt, settled, description=description, knows_spelling=description == STORED_SETTINGS
        )
        for model in (recipe.estimator, recipe.spelt):
            model.set_params(callbacks=None)  # they hold what they saw in training
        return recipe

    def stopped_early(self, estimator: Any) -> bool:
        return hasattr(estimator, "best_iteration")

    def isolate(self, unfitted: Any) -> None:
        getattr(unfitted, "kwargs", {}).pop("nthread", None)
        unfitted.set_params(n_jobs=1, device="cpu", verbosity=None)

    def set_threads(self, estimator: Any, threads: int | None) -> None:
        estimator.n_jobs = threads
        if estimator.__sklearn_is_fitted__():
            estimator.get_booster().set_param({"nthread": threads or 0})

    def lost_in_a_file(self, unfitted: Any) -> dict[str, Any]:
        weights = getattr(unfitted, "feature_weights", None)
        return for_a_spec(unfitted.get_xgb_params() | {"feature_weights": weights})


LIBRARY = XGBoost()


def _is_whole_ubjson(content: bytes) -> bool:
    """Tell whether a UBJSON document is whole.

    XGBoost's own loader reads on past the end of one that is cut short or damaged, and may crash or hang.
    """
    try:
        return _end_of_ubjson(content, 1, chr(content[0])) == len(content)
    except (KeyError, IndexError, RecursionError):
        return False


def _end_of_ubjson(content: bytes, at: int, marker: str) -> int:
    """Find the end of a value that starts at `at`, after its marker. XGBoost counts every array's items."""
    if marker == "{":
        while content[at] != ord("}"):
            at = _end_of_ubjson(content, at, "S")
            at = _end_of_ubjson(content, at + 1, chr(content[at]))
        return at + 1
    if marker not in "S[":
        return at + _UBJSON_SIZES[marker]
    size = 1 if marker == "S" else _UBJSON_SIZES[chr(content[at + 1])] if content[at] == ord("$") else None
    at += 0 if marker == "S" else 1 if size is None else 3  # past "#", or "$", the type and "#"
    end = at + 1 + _UBJSON_SIZES[chr(content[at])]
    count = int.from_bytes(content[at + 1 : end])
    for _ in range(count if size is None else 0):
        end = _end_of_ubjson(content, end + 1, chr(content[end]))
    return end + count * (size or 0)
