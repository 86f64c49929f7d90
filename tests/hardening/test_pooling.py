"""Ladders pool rare categories, so that a second query with an unseen value finds nobody."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from attrisk.models.kinds import adapt
from tests.contents.support import scrubbed
from tests.hardening.support import MEMBERSHIP, TREE, harden, patients

INPUTS = ["code", "age"]


def coded(count, seed):
    """Half of the people have one of three common codes, and most of the others one of their own."""
    random = np.random.default_rng(seed)
    codes = np.where(
        random.random(count) < 0.5, random.integers(3, size=count), random.integers(9_999, size=count)
    )
    return patients(count, seed).assign(code=[f"c{one}" for one in codes])[[*INPUTS, "ill"]]


TRAIN, HOLDOUT = coded(1_200, 0), coded(1_000, 1)
CODES = [sorted({*TRAIN.code, *HOLDOUT.code})]


def pipeline(encoder, *steps):
    columns = "code" if isinstance(encoder, TfidfVectorizer) else ["code"]
    return make_pipeline(make_column_transformer((encoder, columns), remainder="passthrough"), *steps)


def fitted(model):
    return clone(model).fit(TRAIN[INPUTS], TRAIN.ill)


def one_hot(**settings):
    return OneHotEncoder(**{"handle_unknown": "ignore", "sparse_output": False} | settings)


def found_by_a_second_query(model):
    """The share of the members with a code of their own whose answer changes with an unseen one."""
    own = TRAIN[~TRAIN.code.duplicated(keep=False)][INPUTS]
    first, second = (model.predict_proba(one)[:, 1] for one in (own, own.assign(code="unseen")))
    return np.mean(np.abs(first - second) > 1e-12)


LINEAR = pipeline(one_hot(), LogisticRegression())
ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
MODELS = {
    "one-hot": LINEAR,
    "dropped": pipeline(one_hot(drop="first"), LogisticRegression()),
    "given": pipeline(one_hot(categories=CODES), LogisticRegression()),
    "words": pipeline(TfidfVectorizer(), LogisticRegression()),
    "ordinal": pipeline(ORDINAL, RandomForestClassifier(10, random_state=0)),
    "nested": pipeline(make_pipeline(one_hot()), LogisticRegression()),
    "vote": VotingClassifier([("a", LINEAR), ("b", LINEAR)], voting="soft"),
    "search": GridSearchCV(LINEAR, {"logisticregression__C": [1.0]}, cv=2),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_the_lines_of_the_first_rung_leave_a_second_query_nothing(name):
    recipe = adapt(model := fitted(MODELS[name])).recipe()
    scope = {"model": clone(model)}
    exec("\n".join(recipe.lines(recipe.ladder(len(TRAIN))[0], INPUTS, ())), scope)
    assert found_by_a_second_query(model) > 0.8
    assert found_by_a_second_query(fitted(scope["model"])) == 0


def names_on_the_ladder(model):
    return {name.rpartition("__")[2] for rung in adapt(model).recipe().ladder(len(TRAIN)) for name in rung}


def test_few_categories_are_left_alone():
    assert names_on_the_ladder(TREE) == {"min_samples_leaf"}


def test_columns_that_a_later_step_finds_by_place_are_not_pooled():
    rising = HistGradientBoostingClassifier(max_iter=1, monotonic_cst=[0] * len(CODES[0]) + [1])
    picking = make_column_transformer(("passthrough", [5, 6]))
    for later in ([rising], [picking, LogisticRegression()]):
        assert "min_frequency" not in names_on_the_ladder(fitted(pipeline(one_hot(categories=CODES), *later)))


@pytest.mark.slow
def test_a_hardened_model_and_its_pasted_lines_leave_a_second_query_nothing():
    model = fitted(pipeline(one_hot(), LogisticRegression(C=100, max_iter=500)))
    result = harden(model, TRAIN, HOLDOUT, **MEMBERSHIP, budget=3)
    assert found_by_a_second_query(result.model) == 0
    scope = {"model": clone(model)}
    exec("\n".join(result.summary.code), scope)
    own = scrubbed(fitted(scope["model"]), TRAIN.drop(columns="ill"), TRAIN.ill)
    np.testing.assert_allclose(*(one.predict_proba(HOLDOUT) for one in (own, result.model)))


def tried(result):
    return pd.DataFrame(one.settings for one in result.summary.candidates if one.rung and not one.problem)


@pytest.mark.slow
def test_a_model_that_cannot_be_fitted_on_fewer_columns_climbs_its_ladder_without_pooling():
    model = fitted(pipeline(one_hot(), PCA(8, random_state=0), KNeighborsClassifier(3, weights="distance")))
    rungs = tried(harden(model, TRAIN, HOLDOUT, **MEMBERSHIP, release="service", budget=2))
    assert ({name.partition("__")[0] for name in rungs}, len(rungs) > 3) == ({"kneighborsclassifier"}, True)


@pytest.mark.slow
@pytest.mark.parametrize("reaches_encoder", [True, False])
def test_a_trainer_pools_only_if_it_hands_the_settings_to_its_encoder(reaches_encoder):
    def trainer(records, labels, seed, settings):
        model = pipeline(one_hot(), DecisionTreeClassifier(random_state=0))
        (model if reaches_encoder else model[-1]).set_params(**settings)
        return model.fit(records, labels)

    model = trainer(TRAIN[INPUTS], TRAIN.ill, 0, {})
    rungs = tried(harden(model, TRAIN, HOLDOUT, **MEMBERSHIP, budget=2, model_options={"trainer": trainer}))
    assert (any("min_frequency" in name for name in rungs), len(rungs) > 3) == (reaches_encoder, True)


@pytest.mark.slow
def test_an_onnx_file_stays_one_and_so_is_not_pooled(tmp_path):
    skl2onnx = pytest.importorskip("skl2onnx")
    types = skl2onnx.common.data_types

    def trainer(records, labels, seed):
        return pipeline(one_hot(), RandomForestClassifier(5, random_state=0)).fit(records, labels)

    inputs = [("code", types.StringTensorType([None, 1])), ("age", types.FloatTensorType([None, 1]))]
    graph = skl2onnx.to_onnx(trainer(TRAIN[INPUTS], TRAIN.ill, 0), initial_types=inputs)
    (file := tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    result = harden(file, TRAIN, HOLDOUT, **MEMBERSHIP, budget=2, model_options={"trainer": trainer})
    assert list(tried(result)) == ["randomforestclassifier__min_samples_leaf"]
