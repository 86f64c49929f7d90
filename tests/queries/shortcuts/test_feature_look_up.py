"""The look-up path gives the pipeline's own answers, or stands down and says why."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier

from attrisk.core.errors import RunError
from attrisk.models.sklearn import pipelines as sklearn_pipelines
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
    xgb,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def columns(texts, numbers, **options):
    return make_column_transformer((texts, TEXTS), (numbers, NUMBERS), **options)


def filled(*steps):
    return make_pipeline(SimpleImputer(add_indicator=True), *steps)


def linear(*steps):
    return make_pipeline(*steps, LogisticRegression(max_iter=20))


FITTING = {
    "tree": lambda: make_pipeline(columns(OneHotEncoder(), filled()), DecisionTreeClassifier(max_depth=8)),
    "forest": lambda: make_pipeline(columns(OneHotEncoder(), filled()), RandomForestClassifier(3)),
    "xgboost, sparse": lambda: raw_numbers(xgb(), sparse=True),
    "sparse": lambda: make_pipeline(columns(OneHotEncoder(), filled(), sparse_threshold=1), BernoulliNB()),
    "dropped and rare categories": lambda: linear(
        columns(OneHotEncoder(drop="first", max_categories=4), filled(KBinsDiscretizer(3)))
    ),
    "target encoding and splines": lambda: linear(columns(TargetEncoder(), filled(SplineTransformer()))),
    "steps after the columns": lambda: linear(
        columns(OneHotEncoder(sparse_output=False), filled()),
        MinMaxScaler(),
        VarianceThreshold(),
        SelectKBest(),
    ),
    "frames between steps": lambda: linear(
        columns(OneHotEncoder(sparse_output=False), filled(FunctionTransformer(np.tanh))).set_output(
            transform="pandas"
        )
    ),
    "a union, weighted": lambda: linear(
        columns(
            make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()),
            make_union(SimpleImputer(), MissingIndicator()),
        ).set_params(transformer_weights={"featureunion": 0.5})
    ),
    "a column used twice, and one dropped": lambda: linear(
        make_column_transformer(
            (OneHotEncoder(), ["age", "secret", "job"]),
            (filled(), ["gain", "age"]),
            (OrdinalEncoder(), ["secret"]),
        )
    ),
    "one encoder for all": lambda: linear(OneHotEncoder()),
}


@pytest.mark.parametrize("name", FITTING)
def test_answers_equal_the_pipelines(name):
    frame = people(len(name), classes=3, candidates=3, missing=True)
    model = fitted(FITTING[name](), frame)
    scene = Scene(model, frame)
    for unknown in ((), ("age", "job")):
        plan = scene.plan(*unknown)
        assert (plan.strategy.method, plan.notes) == (Method.LOOK_UP, ())
        # Were look-up to fail on a batch, the plain path would answer it unseen.
        tallier = plan.strategy.tallier(scene.target)
        tallier.querier._plain = enumeration.PlainQuerier(None, ())
        tallies = tallier.tally(scene.records(40))[0]
        assert_tallies(tallies, every_answer(model.predict_proba, frame, unknown, records=40))


@pytest.mark.parametrize("path", [Method.LOOK_UP, Method.PLAIN])
def test_little_memory_changes_no_answer(path, monkeypatch, tmp_path):
    """Tiny limits cut the records, the grid and the tables into many pieces."""
    for module, name in ((features, "CELLS"), (features, "_JOINT_CELLS"), (enumeration, "BATCH_QUERIES")):
        monkeypatch.setattr(module, name, 60)
    monkeypatch.setattr(feature_look_up, "CELLS", 60 * 14)
    frame = people(records=60)
    frame = frame.assign(town="town0", gain=frame["gain"].clip(0, 0.1))
    model = fitted(one_hot(DecisionTreeClassifier()), frame)
    scene = Scene(model, frame)
    plan = scene.plan("job", "age", shortcuts=path is Method.LOOK_UP)
    assert plan.strategy.method is path
    scene.run(tmp_path, plan)
    assert_tallies(
        scene.read(tmp_path, plan).tallies, every_answer(model.predict_proba, frame, ["job", "age"])
    )


class OwnScaler(StandardScaler):
    pass


@pytest.mark.parametrize(
    "step",
    [PCA(2), Normalizer(), PolynomialFeatures(), FunctionTransformer(np.fliplr), OwnScaler()],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_may_mix_columns_takes_the_plain_path(step):
    frame = people()
    model = fitted(linear(columns(OneHotEncoder(), step)), frame)
    scene = Scene(model, frame)
    plan = scene.plan("age")
    assert plan.strategy.method is Method.PLAIN
    (note,) = plan.notes
    assert type(step).__name__ in note
    tallies = plan.strategy.tallier(scene.target).tally(scene.records(20))[0]
    assert_tallies(tallies, every_answer(model.predict_proba, frame, ["age"], records=20))


@pytest.mark.parametrize("estimator", [LogisticRegression(), DecisionTreeClassifier()], ids=repr)
def test_a_shortcut_that_differs_from_the_model_is_not_taken(estimator, monkeypatch):
    monkeypatch.setitem(sklearn_pipelines._RULES, "Normalizer", sklearn_pipelines._RULES["StandardScaler"])
    frame = people()
    scene = Scene(fitted(make_pipeline(columns(OneHotEncoder(), Normalizer()), estimator), frame), frame)
    plan = scene.plan("age", "job", "town", log_each_up_to=0)
    assert plan.strategy.method is Method.PLAIN
    assert "differed from its own" in plan.notes[0]


def test_a_failure_in_one_batch_is_worded_by_the_plain_path(tmp_path):
    frame = people()
    model = fitted(one_hot(LogisticRegression()), frame)
    scene = Scene(model, frame, holdout=frame.assign(gain=frame["gain"].mask(frame.index == 7, np.inf)))
    staged = scene.table.columns
    staged["gain"] = replace(staged["gain"], first_infinite=None)  # or planning would try that record
    plan = scene.plan()
    assert plan.strategy.method is Method.LOOK_UP
    with pytest.raises(RunError, match="failed on a query"):
        scene.run(tmp_path, plan)


def test_a_fault_in_the_look_up_itself_is_not_swallowed(tmp_path, monkeypatch):
    frame = people()
    scene = Scene(fitted(one_hot(LogisticRegression()), frame), frame)
    plan = scene.plan()
    assert plan.strategy.method is Method.LOOK_UP
    monkeypatch.setattr(feature_look_up, "_fanned_out", lambda *_: [].pop())
    with pytest.raises(IndexError):
        scene.run(tmp_path, plan)
