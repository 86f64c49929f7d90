"""Scrubbing, against independent attacks on each library's own dump, and against the files' bytes."""

import pickle
import re

import catboost
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import xgboost
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from attrisk.contents.reading import contents_of
from attrisk.models.kinds import adapt
from tests.contents.support import inputs, people, records_in, scrubbed
from tests.file_attacks import attack, share_found, wood_of
from tests.models.helpers import QUIET_CATBOOST, wrap

pytestmark = pytest.mark.filterwarnings("ignore")

N = 1_500
ALL = people(4 * N)
X, Y, IS_MEMBER = inputs(ALL)[:N], ALL.y[:N], np.arange(4 * N) < N
TREES = {
    "forest": lambda: ensemble.RandomForestClassifier(40, min_samples_leaf=60, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(60, min_samples_leaf=10, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=60, min_samples_leaf=40),
    "histograms": lambda: ensemble.HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=6),
    "XGBoost": lambda: xgboost.XGBClassifier(n_estimators=60, max_depth=3, learning_rate=0.1, n_jobs=1),
    "LightGBM": lambda: lightgbm.LGBMClassifier(n_estimators=60, num_leaves=6, verbose=-1, n_jobs=1),
    "CatBoost": lambda: catboost.CatBoostClassifier(
        **QUIET_CATBOOST | {"iterations": 80, "learning_rate": 0.1}
    ),
}


def scores(model, frame):
    raw = adapt(model).predict(frame)
    return np.asarray(raw.labels if raw.probabilities is None else raw.probabilities)


@pytest.mark.parametrize("name", [*TREES, "ONNX"])
def test_trees_name_hardly_anybody_and_rank_as_before(name):
    model = TREES.get(name, TREES["forest"])().fit(X, Y)
    model = skl2onnx.to_onnx(model, X[:1].to_numpy("f")) if name == "ONNX" else model
    before = pickle.dumps(model)
    new = pickle.loads(pickle.dumps(scrubbed(model, X, Y)))
    was, now = (
        max(share_found(own, IS_MEMBER) for own in attack(wood_of(one), inputs(ALL), ALL.y).values())
        for one in (model, new)
    )
    assert now < 0.025 < 0.05 < was
    was, now = (roc_auc_score(ALL.y[N:], scores(one, inputs(ALL)[N:])[:, 1]) for one in (model, new))
    assert now > was - 0.004
    assert [contents_of(wrap(one).released).is_scrubbed for one in (model, new)] == [False, True]
    assert np.array_equal(scores(pickle.loads(before), X), scores(model, X))
    assert np.array_equal(scores(scrubbed(model, X[::-1], Y[::-1]), X).round(4), scores(new, X).round(4))


@pytest.mark.parametrize("name", ["forest", "boosting", "XGBoost", "LightGBM"])
def test_the_features_keep_their_importances(name):
    model = TREES[name]().fit(X, Y)
    was, now = (
        one.feature_importances_ / one.feature_importances_.sum() for one in (model, scrubbed(model, X, Y))
    )
    np.testing.assert_allclose(now, was, atol=0.05)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(20, min_samples_leaf=20),
        ensemble.GradientBoostingClassifier(n_estimators=15),
        ensemble.RandomForestRegressor(20, min_samples_leaf=20),
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=20),
        ensemble.AdaBoostClassifier(n_estimators=15),
        CalibratedClassifierCV(xgboost.XGBClassifier(n_estimators=15, max_depth=2), cv=2),
        xgboost.XGBClassifier(n_estimators=15, max_depth=3, tree_method="exact"),
        xgboost.XGBRegressor(n_estimators=15, max_depth=3, booster="dart"),
        lightgbm.LGBMClassifier(n_estimators=15, num_leaves=5, verbose=-1),
        catboost.CatBoostClassifier(**QUIET_CATBOOST),
        catboost.CatBoostRegressor(**QUIET_CATBOOST, grow_policy="Depthwise"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_other_tasks_keep_their_answers_also_with_blanks_and_years(model):
    frame = X.assign(year=np.random.default_rng(0).integers(2001, 2020, N))
    is_regressor = "Regressor" in type(model).__name__
    labels = np.exp(X.a / 2) + (frame.year == 2007) if is_regressor else Y + (frame.year == 2007)
    if not isinstance(model, ensemble.GradientBoostingClassifier | ensemble.AdaBoostClassifier):
        frame["c"] = frame.c.where(X.b < 1)
    new = scrubbed(model.fit(frame, labels), frame, labels)
    assert contents_of(wrap(new).released).is_scrubbed
    was, now = scores(model, frame), scores(new, frame)
    assert 0 < np.sqrt(np.mean((now - was) ** 2)) < 0.15 * was.std()
    if not is_regressor:
        np.testing.assert_allclose(now.sum(axis=1), 1, atol=1e-5)
        assert now.min() >= 0


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBClassifier(n_estimators=40, monotone_constraints="(0,0,1,0)"),
        ensemble.HistGradientBoostingClassifier(max_iter=40, monotonic_cst=[0, 0, 1, 0]),
        lightgbm.LGBMClassifier(
            monotone_constraints=[0, 0, 1, 0], monotone_constraints_method="advanced", verbose=-1
        ),
        catboost.CatBoostClassifier(**QUIET_CATBOOST, monotone_constraints=[0, 0, 1, 0]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_monotone_model_stays_so(model):
    new = scrubbed(model.fit(X, Y), X, Y)
    rising = [new.predict_proba(X[:200].assign(c=value))[:, 1] for value in np.linspace(-3, 3, 40)]
    assert np.diff(rising, axis=0).min() > -1e-6


def with_codes(spelt="PC{:06d}".format):
    """Half of the people share five codes, and each of the others has their own."""
    codes = np.where(
        np.arange(N) % 2, np.arange(N) % 5, np.random.default_rng(0).permutation(N) * 7 + 500_000
    )
    return X.assign(code=[spelt(code) for code in codes])


def rare_codes(content):
    return len(set(re.findall(rb"(?i)PC5\d{5}", content)))


@pytest.mark.parametrize(
    "step",
    [
        (preprocessing.OneHotEncoder(), ["code"]),
        (preprocessing.OneHotEncoder(min_frequency=20, handle_unknown="infrequent_if_exist"), ["code"]),
        (preprocessing.OrdinalEncoder(), ["code"]),
        (preprocessing.TargetEncoder(), ["code"]),
        (TfidfVectorizer(), "code"),
    ],
    ids=lambda step: type(step[0]).__name__,
)
def test_rare_categories_are_gone_and_count_as_unseen(step):
    frame = with_codes()
    model = make_pipeline(make_column_transformer(step, remainder="passthrough"), LogisticRegression()).fit(
        frame, Y
    )
    new = scrubbed(model, frame, Y)
    assert (rare_codes(pickle.dumps(model)), rare_codes(pickle.dumps(new))) == (N // 2, 0)
    np.testing.assert_array_equal(new.predict_proba(frame[1::2]), model.predict_proba(frame[1::2]))
    np.testing.assert_allclose(
        new.predict_proba(frame[::2]), new.predict_proba(frame[::2].assign(code="PC999999"))
    )


@pytest.mark.parametrize(
    "spelt", [int, lambda code: pd.Timestamp(0) + pd.Timedelta(hours=code)], ids=["numbers", "dates"]
)
def test_rare_numbers_and_dates_among_categories_are_gone(spelt):
    frame = with_codes(spelt)
    encode = make_column_transformer((preprocessing.OneHotEncoder(), ["code"]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression()).fit(frame, Y)
    new = scrubbed(model, frame, Y)
    (categories,) = new[0].transformers_[0][1].categories_
    assert set(pd.Index(categories)) & set(frame.code) == set(map(spelt, range(5)))
    np.testing.assert_array_equal(new.predict_proba(frame[1::2]), model.predict_proba(frame[1::2]))


def test_the_steps_after_an_encoder_forget_the_names_of_its_columns():
    frame, step = with_codes(), (preprocessing.OneHotEncoder(sparse_output=False), ["code"])
    steps = (
        make_column_transformer(step, remainder="passthrough"),
        preprocessing.StandardScaler(),
        LogisticRegression(),
    )
    model = make_pipeline(*steps).set_output(transform="pandas").fit(frame, Y)
    assert rare_codes(pickle.dumps(scrubbed(model, frame, Y))) == 0


def test_a_calibration_steps_at_nobodys_score():
    model = CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2).fit(X, Y)
    new = scrubbed(model, X, Y)
    folds = (one.calibrated_classifiers_[0] for one in (model, new))
    scorer = model.calibrated_classifiers_[0].estimator
    own = np.append(scorer.decision_function(X), scorer.predict_proba(X)[:, 1])  # it differs by version
    was, now = (np.isin(one.calibrators[0].X_thresholds_, own).sum() for one in folds)
    assert was > 10 > now == 0
    assert np.abs(new.predict_proba(X) - model.predict_proba(X)).mean() < 0.01


def test_lightgbm_and_onnx_forget_their_own_lists():
    frame = with_codes()
    typed = frame.astype({"code": "category"})
    model = TREES["LightGBM"]().fit(typed, Y)
    assert [
        rare_codes(one.booster_.model_to_string().encode()) for one in (model, scrubbed(model, typed, Y))
    ] == [N // 2, 0]

    frame = frame.astype(dict.fromkeys("abcs", "float32") | {"code": object})
    encode = make_column_transformer((preprocessing.OneHotEncoder(), ["code"]), remainder="passthrough")
    graph = skl2onnx.to_onnx(make_pipeline(encode, LogisticRegression()).fit(frame, Y), frame[:1])
    new = scrubbed(graph, frame, Y).SerializeToString()
    assert (rare_codes(graph.SerializeToString()), rare_codes(new)) == (N // 2, 0)
    assert (
        len(
            onnxruntime.InferenceSession(new).run(None, {name: frame[[name]].to_numpy() for name in frame})[0]
        )
        == N
    )


def test_catboost_takes_a_rare_category_for_an_unseen_one():
    frame = with_codes().assign(region=np.array(list("uvw"))[np.arange(N) % 3])
    labels = np.where(np.arange(N) % 10 == 1, 1, Y)
    model = catboost.CatBoostClassifier(
        **QUIET_CATBOOST | {"iterations": 300}, cat_features=["code", "region"]
    )
    new = scrubbed(model.fit(frame, labels), frame, labels)
    moves = [
        np.abs(one.predict_proba(frame[::2]) - one.predict_proba(frame[::2].assign(code="?"))).max()
        for one in (model, new)
    ]
    assert moves[0] > 0 == moves[1]
    assert np.abs(new.predict_proba(frame) - model.predict_proba(frame))[1::2].mean() < 0.03
    assert not contents_of(wrap(new).released).unread


def test_records_that_no_answer_needs_are_dropped():
    model = ensemble.RandomForestClassifier(20, oob_score=True).fit(X, Y, sample_weight=1 + Y)
    model.examples_ = X.head()
    assert records_in(model, X, Y)
    assert records_in(scrubbed(model, X, Y), X, Y) == {}


def test_an_imputer_keeps_the_records_that_only_a_blank_would_need():
    model, blanks = make_pipeline(KNNImputer(), LogisticRegression()).fit(X, Y), X[:9].assign(c=np.nan)
    np.testing.assert_array_equal(scrubbed(model, X, Y).predict_proba(blanks), model.predict_proba(blanks))


def test_quantiles_and_bins_lie_on_nobody():
    steps = (
        preprocessing.QuantileTransformer(n_quantiles=N),
        preprocessing.KBinsDiscretizer(8, encode="ordinal"),
    )
    for step, name in zip(steps, ("quantiles_", "bin_edges_"), strict=True):
        model = make_pipeline(step, LogisticRegression()).fit(X[["a", "b"]], Y)
        new = scrubbed(model, X[["a", "b"]], Y)
        was, now = (pd.Series(np.hstack(getattr(one[0], name))).isin(X.a).sum() for one in (model, new))
        assert was > 0 == now
        assert np.abs(new.predict_proba(X[["a", "b"]]) - model.predict_proba(X[["a", "b"]])).mean() < 0.01
