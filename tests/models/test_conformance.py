"""Every kind of model passes the one conformance suite, against its own library's answers."""

import pickle
from decimal import Decimal

import catboost
import joblib
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import skops.io
import xgboost
from scipy.special import expit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from tests.models.conformance import INPUTS, LABEL, TEXTS, check_conformance, people
from tests.models.helpers import QUIET_CATBOOST, as_categories, load, wrap
from tests.support import fit_pipeline

FRAME = people()
X, Y = FRAME[INPUTS], FRAME[LABEL]
CATEGORIES = as_categories(FRAME)
CLASSES = ("high", "low")
ENCODED = (Y == "low").astype(int)
NUMERIC = FRAME.assign(**{name: CATEGORIES[name].cat.codes for name in TEXTS})


def conforms(model, estimator, inputs=X, frame=FRAME, names=None):
    """`names` are the labels that the estimator's encoded classes stand for."""
    labels = np.ravel(estimator.predict(inputs))
    scores = estimator.predict_proba(inputs) if hasattr(estimator, "predict_proba") else None
    if scores is None and hasattr(estimator, "decision_function") and model.adapter.has_scores:
        scores = expit(np.outer(estimator.decision_function(inputs), [-1, 1]))
    return check_conformance(model, frame, labels if names is None else np.array(names)[labels], scores)


@pytest.fixture(scope="module")
def tree():
    return fit_pipeline("tree", FRAME, LABEL)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("model.joblib", joblib.dump),
        ("packed.joblib", lambda model, path: joblib.dump(model, path, compress=3)),
        ("model.pkl", lambda model, path: path.write_bytes(pickle.dumps(model))),
        ("no-suffix", lambda model, path: path.write_bytes(pickle.dumps(model))),
        ("model.skops", skops.io.dump),
    ],
)
def test_scikit_learn_files(tree, tmp_path, name, save):
    save(tree, tmp_path / name)
    target = conforms(load(tmp_path / name, trust=name != "model.skops"), tree)
    assert target.native is not None


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(3, random_state=0),
        MLPClassifier((4,), learning_rate_init=0.1, tol=0.01, random_state=0),
        KNeighborsClassifier(),
        CalibratedClassifierCV(LinearSVC(), cv=2),
        GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2, scoring="f1_macro"),
        VotingClassifier([("a", LogisticRegression()), ("b", DecisionTreeClassifier())], voting="soft"),
        lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_skops_loads_plain_models_without_trust(estimator, tmp_path):
    model = fit_pipeline(estimator, FRAME, LABEL)
    skops.io.dump(model, tmp_path / "m.skops")
    conforms(load(tmp_path / "m.skops", trust=False), model)


def test_histogram_boosting_on_category_columns(tmp_path):
    model = HistGradientBoostingClassifier(max_iter=15, categorical_features="from_dtype").fit(CATEGORIES, Y)
    skops.io.dump(model, tmp_path / "m.skops")
    conforms(load(tmp_path / "m.skops", trust=False), model, CATEGORIES)


def test_a_model_without_probabilities_is_scored_by_its_margins():
    model = fit_pipeline(SVC(), FRAME, LABEL)
    assert conforms(wrap(model), model).native is None


def test_a_tuned_threshold_decides_the_label():
    model = fit_pipeline(FixedThresholdClassifier(LogisticRegression(), threshold=0.8), FRAME, LABEL)
    assert (model.predict(X) != model.classes_[model.predict_proba(X).argmax(axis=1)]).any()
    assert conforms(wrap(model), model).native is None


def test_an_estimator_trained_on_an_array():
    model = LogisticRegression(max_iter=500).fit(NUMERIC[INPUTS].to_numpy(), Y)
    conforms(wrap(model), model, NUMERIC[INPUTS].to_numpy(), NUMERIC)
    conforms(wrap(model, inputs=INPUTS), model, NUMERIC[INPUTS].to_numpy(), NUMERIC)


def test_a_pipeline_that_starts_with_the_users_own_step(tree):
    decades = FunctionTransformer(lambda frame: frame.assign(age=frame["age"] // 10))
    model = make_pipeline(decades, clone(tree)).fit(X, Y)
    conforms(wrap(model), model)


@pytest.fixture(scope="module")
def xgb():
    return xgboost.XGBClassifier(n_estimators=10, max_depth=3, enable_categorical=True).fit(
        CATEGORIES, ENCODED
    )


@pytest.mark.parametrize("form", ["json", "ubj", "joblib", "skops", "wrapper", "booster"])
def test_xgboost(xgb, tmp_path, form):
    # Before 3.1, XGBoost does not keep the training categories.
    keeps = hasattr(xgboost.Booster, "get_categories")
    lists = {} if keeps else {name: list(CATEGORIES[name].cat.categories) for name in TEXTS}
    options, path = {"classes": CLASSES, "categories": lists}, tmp_path / f"m.{form}"
    if form in ("wrapper", "booster"):
        model = wrap(xgb if form == "wrapper" else xgb.get_booster(), **options)
    else:
        {"joblib": joblib.dump, "skops": skops.io.dump}.get(form, type(xgb).save_model)(xgb, path)
        model = load(path, trust=form == "joblib", **options)
    assert conforms(model, xgb, CATEGORIES, names=CLASSES).native is not None


@pytest.mark.parametrize(
    "options", [{"objective": "multi:softmax"}, {"booster": "dart"}, {"booster": "gblinear"}]
)
def test_xgboost_with_three_classes_and_no_names(options):
    frame = NUMERIC.assign(**{LABEL: ENCODED + (ENCODED & (X["age"] > 45))})
    inputs = frame[INPUTS].to_numpy()
    model = xgboost.XGBClassifier(n_estimators=30, n_jobs=1, **options).fit(inputs, frame[LABEL])
    conforms(wrap(model.get_booster()), model, inputs, frame)


@pytest.mark.parametrize("form", ["file", "windows", "wrapper", "booster"])
def test_lightgbm(tmp_path, form):
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(CATEGORIES, Y)
    path = tmp_path / "m.txt"
    model.booster_.save_model(path)
    if form == "windows":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    loaded = {"wrapper": lambda: wrap(model), "booster": lambda: wrap(model.booster_, classes=CLASSES)}
    conforms(loaded.get(form, lambda: load(path, trust=False, classes=CLASSES))(), model, CATEGORIES)


def test_lightgbm_with_ordered_and_numbered_categories():
    frame = FRAME.assign(age=FRAME["age"] // 20 * 20)
    inputs = as_categories(frame).astype({"age": "category"})
    inputs["job"] = inputs["job"].cat.as_ordered()
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(inputs, Y)
    conforms(wrap(model), model, inputs, frame)


@pytest.mark.parametrize("form", ["file", "live", "pipeline"])
def test_catboost(tmp_path, form):
    if form == "pipeline":
        model = fit_pipeline(catboost.CatBoostClassifier(**QUIET_CATBOOST), FRAME, LABEL)
    else:
        model = catboost.CatBoostClassifier(cat_features=TEXTS, **QUIET_CATBOOST).fit(X, Y)
    if form == "file":
        model.save_model(tmp_path / "m.cbm")
    conforms(load(tmp_path / "m.cbm", trust=False) if form == "file" else wrap(model), model)


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), MLPClassifier((4,), learning_rate_init=0.1, tol=0.01, random_state=0), SVC()],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore:Attribute `prob")
def test_onnx_with_an_input_for_each_column(tmp_path, estimator, zipmap):
    frame = FRAME.astype({"age": float})
    model = fit_pipeline(estimator, frame, LABEL)
    sample = frame[INPUTS].astype({"age": "float32", "hours": "float32", "marital": object, "job": object})
    options = None if zipmap else {"zipmap": False}
    graph = skl2onnx.to_onnx(model, sample[:1], options=options)
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    conforms(load(tmp_path / "m.onnx", trust=False), model)


@pytest.mark.parametrize("form", ["graph", "session"])
def test_onnx_with_one_float32_matrix(form):
    inputs = NUMERIC[INPUTS].to_numpy(np.float32)
    model = RandomForestClassifier(5, min_samples_leaf=7, random_state=0).fit(inputs, Y)
    graph = skl2onnx.to_onnx(model, inputs[:1])
    live = graph if form == "graph" else onnxruntime.InferenceSession(graph.SerializeToString())
    conforms(wrap(live, inputs=INPUTS), model, inputs, NUMERIC)


def columns(model, frame, names):
    return pd.DataFrame(model.predict_proba(frame), columns=names)


SHAPES = {
    "table": lambda model, frame: model.predict_proba(frame),
    "second class": lambda model, frame: model.predict_proba(frame)[:, 1],
    "one column": lambda model, frame: model.predict_proba(frame)[:, 1:],
    "pair": lambda model, frame: (model.predict(frame), model.predict_proba(frame)),
    "maps": lambda model, frame: [{"low": low, "high": high} for high, low in model.predict_proba(frame)],
    "label and map": lambda model, frame: [
        {"label": label, "probabilities": {"low": low, "high": high}}
        for label, (high, low) in zip(model.predict(frame), model.predict_proba(frame), strict=True)
    ],
    "decimals": lambda model, frame: columns(model, frame, ["high", "low"]).map(Decimal),
    "numbers as text": lambda model, frame: columns(model, frame, ["high", "low"]).astype(str),
    "generators": lambda model, frame: dict(
        zip(["high", "low"], map(iter, model.predict_proba(frame).T), strict=True)
    ),
    "a repeated name": lambda model, frame: columns(model, frame, ["p", "p"]),
    "names of no class": lambda model, frame: columns(model, frame, ["p_other", "p_low"]),
    "numbers out of order": lambda model, frame: columns(model, frame, ["1", "0"]),
    "label and list": lambda model, frame: [
        {"label": label, "scores": list(row)}
        for label, row in zip(model.predict(frame), model.predict_proba(frame), strict=True)
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_function_that_gives_probabilities(tree, shape):
    answer = SHAPES[shape]
    conforms(wrap(lambda frame: answer(tree, frame)), tree)


def test_a_function_that_gives_labels_or_their_codes(tree):
    check_conformance(wrap(lambda frame: list(tree.predict(frame))), FRAME, tree.predict(X), None)
    coded = wrap(lambda frame: tree.predict(frame) == "high", classes=["low", "high"])
    check_conformance(coded, FRAME, tree.predict(X), None)
