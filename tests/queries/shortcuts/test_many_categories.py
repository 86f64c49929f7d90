"""A column with many categories is gone through a few times, however many batches there are."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from attrisk.feed.target import Target
from attrisk.models.sklearn.pipelines import stored_features
from attrisk.queries import enumeration
from attrisk.queries.method_choice import Method
from attrisk.queries.shortcuts import feature_look_up, features
from tests.queries.scenes import (
    NUMBERS,
    TEXTS,
    Scene,
    assert_tallies,
    every_answer,
    fitted,
    one_hot,
    people,
    raw_numbers,
    with_categories,
    xgb,
)

pytestmark = pytest.mark.filterwarnings("ignore")

RECORDS = 2_400


def with_postcodes(**options):
    """Half of the people live in a few towns, which trees split on. The others have one each."""
    frame = people(records=RECORDS, **options)
    return frame.assign(town=frame["town"].where(frame.index % 2 == 0, [f"P{n}" for n in frame.index]))


def counted(monkeypatch, owner, name):
    calls, own = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **more: calls.append(given) or own(*given, **more))
    return calls


def lgb():
    return lightgbm.LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1)


SPARSE = {
    "linear": lambda: one_hot(LogisticRegression(max_iter=5), sparse=True),
    "tree": lambda: one_hot(DecisionTreeClassifier(max_depth=6), sparse=True),
    "xgboost, to which an absent zero is missing": lambda: raw_numbers(xgb(), sparse=True),
    "a step after the columns": lambda: make_pipeline(
        make_column_transformer((OneHotEncoder(), TEXTS), (StandardScaler(), NUMBERS)),
        MaxAbsScaler(),
        LogisticRegression(max_iter=5),
    ),
    "one encoder for all": lambda: make_pipeline(OneHotEncoder(), BernoulliNB()),
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_rows_are_assembled_without_encoding_each_batch(name, monkeypatch):
    frame = with_postcodes(classes=3, candidates=3)
    model = fitted(SPARSE[name](), frame)
    scene, calls = Scene(model, frame), counted(monkeypatch, OneHotEncoder, "transform")
    for unknown, records in (((), RECORDS), (("age", "job"), 40), (("town",), 2)):
        plan = scene.plan(*unknown, log_each_up_to=10**8)
        assert (plan.strategy.method, plan.notes) == (Method.LOOK_UP, ())
        wanted = every_answer(model.predict_proba, frame, unknown, records=records)
        tallier = plan.strategy.tallier(scene.target)
        tallier.querier.batch = 1_000
        calls.clear()
        tallies = tallier.tally(scene.records(records))[0]
        assert len(calls) == (name in ("a step after the columns", "one encoder for all"))
        assert_tallies(tallies, wanted)


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=6), lgb()], ids=["tree", "lightgbm"])
def test_sums_over_leaves_encode_only_the_features_that_are_split_on(estimator, monkeypatch):
    monkeypatch.setattr(features, "_TABLE_CELLS", 100_000)  # too few for all towns' features
    frame = with_postcodes()
    model = fitted(one_hot(estimator, sparse=True), frame)
    scene, calls = Scene(model, frame), counted(monkeypatch, OneHotEncoder, "transform")
    plan = scene.plan("job", log_each_up_to=0)
    assert (plan.strategy.method, plan.notes) == (Method.TREES, ())
    tallier, wanted = plan.strategy.tallier(scene.target), every_answer(model.predict_proba, frame, ["job"])
    calls.clear()
    tallies, ties = tallier.tally(scene.records())
    assert len(calls) == bool(ties)
    assert_tallies(tallies, wanted)


@pytest.mark.parametrize("is_bare", [False, True], ids=["classifier", "booster"])
@pytest.mark.parametrize("make", [lambda: xgb(enable_categorical=True), lgb], ids=["xgboost", "lightgbm"])
def test_a_booster_is_given_codes_and_not_its_categories_in_each_batch(make, is_bare, monkeypatch):
    monkeypatch.setattr(feature_look_up, "BATCH_QUERIES", 500)
    frame = with_categories(with_postcodes(missing=True))
    model = fitted(make(), frame)
    booster = model.get_booster() if hasattr(model, "get_booster") else model.booster_
    # The table lists the towns in another order than the model does, and has one that it never saw.
    towns = frame["town"].astype(object).mask(frame.index == 3, "a new town")
    audited = frame.assign(town=pd.Categorical(towns, towns.unique()))
    if hasattr(model, "get_booster") and not hasattr(booster, "get_categories"):
        audited = frame.assign(town=frame["town"].mask(frame.index == 3))  # before 3.1 it keeps no list
    scene = Scene(booster if is_bare else model, audited)
    plan = scene.plan()
    assert (plan.strategy.method, plan.notes) == (Method.LOOK_UP, ())
    tallier = plan.strategy.tallier(scene.target)
    frames = counted(monkeypatch, Target, "frame")
    tallies = tallier.tally(scene.records())[0]
    assert [list(records.columns) for _, records in frames] == [["age"], ["gain"]]
    known = frame.assign(town=frame["town"].mask(frame.index == 3))
    assert_tallies(tallies, every_answer(model.predict_proba, known), 1e-7)  # single precision


def test_plain_batches_stay_large_where_the_features_are_sparse(monkeypatch):
    monkeypatch.setattr(enumeration, "_BATCH_CELLS", 50_000)
    frame = with_postcodes()
    batches = []
    for sparse in (True, False):
        scene = Scene(fitted(one_hot(BernoulliNB(), sparse=sparse), frame), frame)
        batches.append(scene.plan(shortcuts=False).strategy.tallier(scene.target).querier.batch)
    width = scene.model[-1].n_features_in_
    assert batches == [50_000 // len([*TEXTS, *NUMBERS]), 50_000 // (width // 8)]


def test_features_count_as_sparse_only_if_no_later_step_may_make_them_dense():
    frame, densify = people(), FunctionTransformer(lambda rows: rows.toarray(), accept_sparse=True)
    models = (
        make_pipeline(OneHotEncoder(), MaxAbsScaler(), BernoulliNB()),
        make_pipeline(OneHotEncoder(sparse_output=False), BernoulliNB()),
        make_pipeline(OneHotEncoder(), densify, BernoulliNB()),
        make_pipeline(OneHotEncoder(), BaggingClassifier(make_pipeline(densify, BernoulliNB()), 1)),
    )
    stored = [stored_features(fitted(model, frame)) for model in models]
    assert stored == [np.diff(models[0][:-1].transform(frame.iloc[:, :-1]).indptr).max(), None, None, None]
