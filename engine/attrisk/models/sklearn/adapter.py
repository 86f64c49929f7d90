"""scikit-learn's estimators and their trees, and other libraries' estimators with the same interface."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from attrisk.core.arrays import Floats, softmax
from attrisk.core.errors import InputError
from attrisk.data.column import Column
from attrisk.models import function
from attrisk.models.adapter import (
    NOT_AUDITED,
    SEVERAL_OUTPUTS,
    Adapter,
    Feature,
    StoredRecords,
    parts_of,
    type_names,
)
from attrisk.models.answers import RawAnswers, read_output
from attrisk.models.recipe import Recipe
from attrisk.models.sklearn import pipelines
from attrisk.models.sklearn.recipe import estimator_trainer
from attrisk.models.stored_records import find_stored_records
from attrisk.models.trees import (
    InputFormat,
    Nodes,
    NoShortcut,
    Recoding,
    Tree,
    TreeReader,
    Trees,
    as_they_are,
    logistic,
    with_complement,
)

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

SINGLE_TREES = (
    "DecisionTreeClassifier",
    "ExtraTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeRegressor",
)

_HISTOGRAM = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
_ROUNDING = 1e-10


class SklearnAdapter(Adapter):
    """An estimator or pipeline with scikit-learn's interface."""

    choice: Mapping[str, Any] | None = None
    """The settings that a hyperparameter search chose, if the model was taken out of one."""

    def __init__(self, model: Any) -> None:
        self.model, self.last = model, pipelines.last_step(model)
        library = type(self.last).__module__.partition(".")[0]
        self.kind = f"{_LIBRARIES.get(library, 'scikit-learn')} {type(self.last).__name__}"
        self.features = pipelines.named_features(model)
        self.options: dict[str, int] = {}
        self.may_be_sparse = library == "xgboost" and pipelines.first_step(model) is self.last

    def features_for(self, columns: Sequence[Column | None]) -> tuple[Feature, ...] | None:
        return self.features and pipelines.traced_features(self.model, self.features, columns)

    def recipe(self) -> Recipe:
        trainer = estimator_trainer(self.model, self.features)
        return trainer if self.choice is None else trainer.chosen_by_search(self.choice)

    def fitted(self) -> Any:
        return self.model

    def stored_records(self) -> list[StoredRecords]:
        return find_stored_records(self.model)

    def use_one_thread(self) -> None:
        for part in parts_of(self.model):
            if "n_jobs" in getattr(part, "__dict__", ()):
                part.n_jobs = 1
            if "xgboost.Booster" in type_names(part):
                part.set_param({"nthread": 1})
        if "catboost.CatBoost" in type_names(self.last):
            self.options = {"thread_count": 1}


class ClassifierAdapter(SklearnAdapter):
    """A classifier, which gives its labels and any probabilities."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        last, module = self.last, type(self.last).__module__
        self.classes = _classes_of(model, last)
        self.has_scores = hasattr(model, "predict_proba")
        self.is_overconfident = module in _OVERCONFIDENT
        self.is_one_against_all = module.startswith(("lightgbm.", "catboost.")) and _is_one_against_all(last)
        is_plain = _is_plain(model, last) and not self.is_one_against_all and not _has_own_threshold(last)
        if self.has_scores and is_plain and module.startswith(_LIKELIEST_CLASS_WINS):
            self.native = model

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        with _quietly():
            scores = self.model.predict_proba(frame, **self.options) if self.has_scores else None
            labels = None if self.native is not None else read_output(self.model.predict(frame)).labels
        if self.is_one_against_all and scores is not None:
            scores = scores / scores.sum(axis=1, keepdims=True)
        return RawAnswers(labels, scores)

    def with_margins(self) -> Adapter | None:
        is_by_pair = (
            getattr(self.last, "decision_function_shape", None) == "ovo" and len(self.classes or ()) > 2
        )
        if self.has_scores or is_by_pair or not hasattr(self.model, "decision_function"):
            return None
        return MarginAdapter(self.model)


class RegressorAdapter(SklearnAdapter):
    """A regressor. The shortcuts go past any `TransformedTargetRegressor`, and undo it afterwards."""

    is_regressor = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        inner, self.transformers = pipelines.without_label_transforms(model)
        if _is_plain(inner, self.last) and not _is_foreign(self.last):
            self.native = inner

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        with _quietly():
            return RawAnswers(np.asarray(self.model.predict(frame, **self.options)))

    def from_native(self, output: Floats) -> Floats:
        for transformer in self.transformers:
            with _quietly():
                output = np.asarray(transformer.inverse_transform(output[:, -1:]), float).reshape(-1, 1)
        return output


class MarginAdapter(ClassifierAdapter):
    """A classifier such as `SVC`, whose `decision_function` is read as log-odds."""

    def predict(self, frame: pd.DataFrame) -> RawAnswers:
        with warnings.catch_warnings(action="ignore"):
            margins = np.asarray(self.model.decision_function(frame), float)
        by_class = margins if margins.ndim > 1 else np.column_stack([np.zeros(len(margins)), margins])
        return RawAnswers(super().predict(frame).labels, softmax(by_class))


def wrap(live: Any) -> Adapter:
    """Adapt a fitted estimator, or the best one of a hyperparameter search."""
    model = pipelines.unwrapped(live)
    adapter = _adapter_of(model)
    if model is not live and isinstance(adapter, SklearnAdapter):
        adapter.choice = live.best_params_
    return adapter


def _adapter_of(model: Any) -> Adapter:
    last = pipelines.last_step(model)
    is_fitted = any(name.endswith("_") and not name.startswith("_") for name in getattr(last, "__dict__", ()))
    if pipelines.says_it_is_a_regressor(last):
        if not (_is_foreign(last) or _is_trained(last)):
            raise InputError(f"{type(last).__name__} is not trained. Give the fitted model.")
        return RegressorAdapter(model)
    if _is_foreign(last) and is_fitted and not hasattr(last, "classes_") and hasattr(last, "predict"):
        return function.wrap(model)  # such as fairlearn's, which do not name their classes
    return ClassifierAdapter(model)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Drop the warnings that each batch would repeat. Preflight says it better."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories|X (has|does not have valid) feature")
        yield


def _is_foreign(estimator: Any) -> bool:
    return type(estimator).__module__.partition(".")[0] not in ("sklearn", *_LIBRARIES)


def _is_plain(model: Any, last: Any) -> bool:
    return model is last or type(model).__module__ in ("sklearn.pipeline", "imblearn.pipeline")


def _is_trained(estimator: Any) -> bool:
    if "catboost.CatBoost" in type_names(estimator):
        return bool(estimator.is_fitted())
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _is_one_against_all(booster: Any) -> bool:
    """Tell whether a booster scores each class by itself, so that its probabilities do not add up to 1."""
    objective = (
        booster.get_all_params()["loss_function"]
        if hasattr(booster, "get_all_params")
        else booster.objective_
    )
    return str(objective).lower() in ("multiclassova", "multiclass_ova", "ova", "ovr", "multiclassonevsall")


def _has_own_threshold(estimator: Any) -> bool:
    return "catboost.CatBoost" in type_names(estimator) and "binclass_probability_threshold" in dict(
        estimator.get_metadata()
    )


def _classes_of(model: Any, last: Any) -> tuple[Any, ...]:
    name = type(last).__name__
    if name.endswith("Ranker"):
        raise InputError(f"{name} ranks records and predicts no label. {NOT_AUDITED}")
    classes = getattr(model, "classes_", None)
    if classes is None or not hasattr(model, "predict") or len(classes) == 0:
        raise InputError(f"{name} is neither a trained classifier nor a regressor. Give the fitted model.")
    if np.ndim(classes[0]) > 0:
        raise InputError(SEVERAL_OUTPUTS)
    return tuple(np.asarray(classes).tolist())


def _tree(estimator: Any, value: Floats, output: int = 0) -> Tree:
    tree = estimator.tree_
    never, missing_left = np.zeros(tree.node_count, bool), tree.missing_go_to_left.astype(bool)
    sides = tree.children_left, tree.children_right
    return Tree(Nodes(*sides, tree.feature, tree.threshold, missing_left, value, never, never), output)


def _single(model: Any) -> Trees:
    value = model.tree_.value[:, 0]
    return Trees.of([_tree(model, value)], np.zeros(value.shape[1]), as_they_are, _ROUNDING)


def _forest(model: Any) -> Trees:
    width = getattr(model, "n_classes_", 1)
    first = int(width == 2)
    trees = [
        _tree(tree, tree.tree_.value[:, 0, first:] / len(model.estimators_)) for tree in model.estimators_
    ]
    link = with_complement if first else as_they_are
    return Trees.of(trees, np.zeros(width - first), link, _ROUNDING)


def _boosted(model: Any) -> Trees:
    if not (model.init is None or isinstance(model.init, str)):
        raise NoShortcut("it starts from another model's predictions")
    scale = 2 if model.loss == "exponential" else 1
    trees = [
        _tree(tree, tree.tree_.value[:, 0] * model.learning_rate * scale, output)
        for stage in model.estimators_
        for output, tree in enumerate(stage)
    ]
    with warnings.catch_warnings(action="ignore"):  # that the features have no names
        base = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0] * scale
    return Trees.of(trees, base, _link(model), _ROUNDING)


def _histogram_tree(predictor: Any, output: int) -> Tree:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"].astype(bool)
    is_categorical = nodes["is_categorical"].astype(bool) & ~is_leaf
    bitsets = predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
    categories = {
        int(node): np.flatnonzero(np.unpackbits(bitsets[nodes["bitset_idx"][node]], bitorder="little"))
        for node in np.flatnonzero(is_categorical)
    }
    read = Nodes(
        left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        missing_left=nodes["missing_go_to_left"].astype(bool),
        value=nodes["value"][:, None],
        zero_is_missing=np.zeros(len(nodes), bool),
        is_categorical=is_categorical,
    )
    return Tree(read, output, categories)


def _histogram(model: Any) -> Trees:
    trees = [
        _histogram_tree(tree, output) for stage in model._predictors for output, tree in enumerate(stage)
    ]
    return Trees.of(trees, model._baseline_prediction.ravel(), _link(model), _ROUNDING)


def _link(boosted: Any) -> Callable[[Floats], Floats]:
    if hasattr(boosted, "classes_"):
        return logistic
    return np.exp if boosted.loss in ("poisson", "gamma") else as_they_are


def _recoding(model: Any) -> Recoding | None:
    """Find histogram boosting's own last step, which numbers its categories and moves them to the front."""
    if pipelines.sklearn_class(model) not in _HISTOGRAM or model.is_categorical_ is None:
        return None
    return Recoding(model._preprocessor.transform, np.argsort(~model.is_categorical_, kind="stable"))


_READERS = {
    **dict.fromkeys(SINGLE_TREES, _single),
    **dict.fromkeys(("RandomForestClassifier", "RandomForestRegressor"), _forest),
    **dict.fromkeys(("ExtraTreesClassifier", "ExtraTreesRegressor"), _forest),
    **dict.fromkeys(("GradientBoostingClassifier", "GradientBoostingRegressor"), _boosted),
    **dict.fromkeys(_HISTOGRAM, _histogram),
}

TREE_READER = TreeReader(
    has=lambda model: pipelines.sklearn_class(model) in _READERS,
    input_format=lambda model: InputFormat(
        np.float64 if pipelines.sklearn_class(model) in _HISTOGRAM else np.float32
    ),
    recoding=_recoding,
    read=lambda model: _READERS[type(model).__name__](model),
)
