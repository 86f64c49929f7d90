"""Every family's ladder, leaving out inputs, coarser answers, and saving in the original's format."""

import gzip
import pickle
import subprocess
import sys

import catboost
import joblib
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skops.io
import xgboost
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from attrisk.data.staging import stage
from attrisk.locations import Location
from attrisk.spec.model import ModelSpec
from attrisk.targets.adapters import adapt, load_file
from attrisk.targets.binding import bind
from attrisk.targets.loading import wrap_model
from attrisk.targets.model_source import ModelFile
from attrisk.targets.refitting import Refitter
from attrisk.targets.saving import save_like
from attrisk.workflows.harden.candidates import Candidate, Coarser
from attrisk.workflows.harden.ladders import rungs
from attrisk.workflows.harden.recipes import Recipes, kept_converters
from tests.harden.support import TRAIN
from tests.support import fit_pipeline

RANDOM = np.random.default_rng(0)
PEOPLE = TRAIN[:300]
INPUTS = PEOPLE.drop(columns="ill")
CATEGORIES = INPUTS.astype({"smoker": "category", "ward": "category"})
NOISE = INPUTS[[]].assign(**{f"x{place}": RANDOM.normal(size=300) for place in range(12)})
LIGHT = {"verbose": -1, "n_jobs": 1}
CAT = {
    "verbose": False,
    "allow_writing_files": False,
    "thread_count": 1,
    "iterations": 20,
    "learning_rate": 0.5,
}


def booster(records=NOISE):
    return xgboost.train(
        {"objective": "binary:logistic", "nthread": 1}, xgboost.DMatrix(records, PEOPLE.ill), 40
    )


def light_booster(records=NOISE):
    return lightgbm.train({"objective": "binary", **LIGHT}, lightgbm.Dataset(records, PEOPLE.ill), 40)


FAMILIES = [
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(10),
    ensemble.ExtraTreesRegressor(10, min_samples_leaf=0.005),
    ensemble.BaggingClassifier(n_estimators=10),
    ensemble.GradientBoostingRegressor(n_estimators=30, learning_rate=0.3, max_depth=4),
    ensemble.HistGradientBoostingClassifier(max_iter=30),
    ensemble.VotingClassifier(
        [("a", tree.DecisionTreeClassifier()), ("b", neighbors.KNeighborsClassifier(1))], voting="soft"
    ),
    xgboost.XGBClassifier(n_estimators=20, n_jobs=1),
    xgboost.XGBRFRegressor(n_estimators=10, n_jobs=1),
    lightgbm.LGBMRegressor(n_estimators=30, min_data_in_leaf=2, **LIGHT),
    catboost.CatBoostClassifier(**CAT),
    linear_model.LogisticRegression(),
    linear_model.Ridge(),
    linear_model.PoissonRegressor(alpha=0),
    svm.SVR(),
    neighbors.KNeighborsRegressor(weights="distance"),
    neural_network.MLPClassifier(30, solver="lbfgs", max_iter=40),
    TransformedTargetRegressor(
        make_pipeline(StandardScaler(), tree.DecisionTreeRegressor()), transformer=StandardScaler()
    ),
    booster,
    light_booster,
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", FAMILIES, ids=lambda one: getattr(one, "__name__", type(one).__name__))
def test_the_top_of_each_ladder_learns_less_noise(family):
    def learnt(model):
        raw = adapt(model).predict(NOISE)
        answers = np.reshape(raw.labels if raw.probabilities is None else raw.probabilities, (300, -1))
        return np.cov(answers[:, -1], PEOPLE.ill)[0, 1]

    model = family() if family in (booster, light_booster) else family.fit(NOISE, PEOPLE.ill)
    recipe = adapt(model).trainer()
    ladder = rungs(recipe.learners(), 300)
    assert len(ladder) >= 4
    assert learnt(recipe.with_settings(ladder[-1]).fit(NOISE, PEOPLE.ill.to_numpy(), 0)) < learnt(model) / 2


def test_no_rung_is_looser_than_the_model_and_no_preparing_step_changes():
    strict = xgboost.XGBClassifier(
        max_depth=3, min_child_weight=30, learning_rate=0.01, n_estimators=5, n_jobs=1
    )
    model = make_pipeline(SelectFromModel(tree.DecisionTreeClassifier()), strict).fit(NOISE, PEOPLE.ill)
    depth, weight = "xgbclassifier__max_depth", "xgbclassifier__min_child_weight"
    expected = [{depth: 2}, {depth: 2, weight: 40}, {depth: 2, weight: 80}]
    assert rungs(adapt(model).trainer().learners(), 300) == expected


def refitted(model, records, candidate):
    table = stage({"train": records.assign(ill=PEOPLE.ill)})
    target = bind(wrap_model("m", model, ModelSpec()), table, "ill")
    recipes = Recipes(None, target.model.adapter.trainer())
    recipe = recipes.of(candidate, target.converters, for_release=True)
    refitter = Refitter(
        recipe, kept_converters(target.converters, candidate), target.task, table.columns["ill"]
    )
    return refitter.train(table.read("train", 0, 300), 0), "\n".join(
        recipes.code(candidate, target.converters)
    )


def by_place(*places):
    encode = ColumnTransformer([("texts", OneHotEncoder(), list(places))], remainder="passthrough")
    return make_pipeline(encode, tree.DecisionTreeClassifier(random_state=0))


CODES = INPUTS.assign(smoker=CATEGORIES.smoker.cat.codes, ward=CATEGORIES.ward.cat.codes).astype(float)
HISTOGRAM = ensemble.HistGradientBoostingClassifier


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("records", "form", "original", "expected"),
    [
        (INPUTS, lambda frame: frame, by_place(1, 2), by_place(1)),
        (CODES, np.asarray, by_place(1, 2), by_place(1)),
        (
            CODES,
            np.asarray,
            HISTOGRAM(max_iter=5, categorical_features=[1, 2]),
            HISTOGRAM(max_iter=5, categorical_features=[1]),
        ),
        (CATEGORIES, lambda frame: frame, *(lightgbm.LGBMClassifier(n_estimators=5, **LIGHT) for _ in "ab")),
        (
            INPUTS,
            lambda frame: frame,
            *(catboost.CatBoostClassifier(cat_features=own, **CAT) for own in ([1, 2], [1])),
        ),
    ],
)
def test_leaving_out_an_input_gives_the_model_that_its_owner_would_write(records, form, original, expected):
    model, _ = refitted(original.fit(form(records), PEOPLE.ill), records, Candidate(without=("smoker",)))
    rest = form(records.drop(columns="smoker"))
    own = expected.fit(rest, PEOPLE.ill).predict_proba(rest)
    if isinstance(model, catboost.CatBoost):  # its seed is not kept
        assert model.get_cat_feature_indices() == [1]
    else:
        np.testing.assert_allclose(model.predict_proba(rest), own)


@pytest.mark.parametrize(
    ("estimator", "answers", "allowed"),
    [
        (linear_model.LogisticRegression(), Coarser(), {0, 1}),
        (linear_model.Ridge(), Coarser(1), set(np.arange(-9, 19) / 10)),
    ],
)
def test_coarser_answers_are_what_the_lines_to_paste_give(estimator, answers, allowed, tmp_path):
    original = fit_pipeline(estimator, PEOPLE, "ill")
    model, code = refitted(original, INPUTS, Candidate(answers=answers))
    assert not hasattr(model, "predict_proba")
    assert set(model.predict(INPUTS)) <= allowed
    scope = {"model": original}
    exec(f"import functools, numpy, sklearn.compose, sklearn.ensemble\n{code}", scope)
    np.testing.assert_array_equal(
        scope["model"].fit(INPUTS, PEOPLE.ill).predict(INPUTS), model.predict(INPUTS)
    )
    skops.io.dump(model, tmp_path / "m.skops")
    assert load_file(ModelFile(Location.of(tmp_path / "m.skops"))).kind


LOAD_WITHOUT_ATTRISK = """
import gzip, pickle, sys
sys.modules["attrisk"] = None
import catboost, joblib, lightgbm, pandas, skops.io, xgboost
records = pandas.read_csv("records.csv")
classifier = xgboost.XGBClassifier()
classifier.load_model("model.json")
answers = {
    "model.pkl": pickle.load(open("model.pkl", "rb")).predict_proba(records)[:, 1],
    "model.pkl.gz": pickle.load(gzip.open("model.pkl.gz")).predict_proba(records)[:, 1],
    "model.joblib": joblib.load("model.joblib").predict_proba(records)[:, 1],
    "model.skops": skops.io.load("model.skops", ["sklearn.tree._tree.Tree"]).predict_proba(records)[:, 1],
    "model.json": classifier.predict_proba(records)[:, 1],
    "model.ubj": xgboost.Booster(model_file="model.ubj").predict(xgboost.DMatrix(records.to_numpy())),
    "model.txt": lightgbm.Booster(model_file="model.txt").predict(records),
    "model.cbm": catboost.CatBoostClassifier().load_model("model.cbm").predict_proba(records)[:, 1],
}
pandas.DataFrame(answers).to_csv("answers.csv")
"""


def test_a_new_model_is_saved_as_the_original_was_and_predicts_without_attrisk(tmp_path):
    old, grown = tmp_path / "old", tree.DecisionTreeClassifier().fit(NOISE, PEOPLE.ill)
    old.mkdir()
    (old / "m.pkl").write_bytes(pickle.dumps(grown))
    (old / "m.pkl.gz").write_bytes(gzip.compress(pickle.dumps(grown)))
    joblib.dump(grown, old / "m.joblib", compress=3)
    skops.io.dump(grown, old / "m.skops")
    xgboost.XGBClassifier(n_estimators=20, n_jobs=1).fit(NOISE, PEOPLE.ill).save_model(old / "m.json")
    booster(NOISE.to_numpy()).save_model(old / "m.ubj")
    light_booster().save_model(old / "m.txt")
    catboost.CatBoostClassifier(**CAT).fit(NOISE, PEOPLE.ill).save_model(str(old / "m.cbm"))
    expected = {}
    for path in old.iterdir():
        file = ModelFile(Location.of(path), is_trusted=True)
        adapter = load_file(file)
        frame = NOISE.set_axis([feature.name for feature in adapter.features], axis=1)
        recipe = adapter.trainer().for_release()
        model = recipe.with_settings(rungs(recipe.learners(), 300)[1]).fit(frame, PEOPLE.ill.to_numpy(), 0)
        saved = save_like(model, file)
        (tmp_path / saved.name).write_bytes(saved.files[saved.name])
        expected[saved.name] = np.reshape(adapt(model).predict(frame).probabilities, (300, -1))[:, -1]
    NOISE.to_csv(tmp_path / "records.csv", index=False)
    subprocess.run([sys.executable, "-I", "-c", LOAD_WITHOUT_ATTRISK], cwd=tmp_path, check=True)
    answers = pd.read_csv(tmp_path / "answers.csv")
    for name, own in expected.items():
        np.testing.assert_allclose(answers[name], own, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("is_one_tensor", [True, False])
def test_an_onnx_file_is_replaced_by_one_that_is_called_the_same_way(is_one_tensor, tmp_path):
    records = CODES.to_numpy(np.float32) if is_one_tensor else INPUTS.astype({"age": "f4", "weight": "f4"})
    rest = np.delete(records, 1, axis=1) if is_one_tensor else records.drop(columns="smoker")

    def fitted(given):
        grown = tree.DecisionTreeClassifier(max_depth=3)
        return (
            grown.fit(given, PEOPLE.ill)
            if is_one_tensor
            else fit_pipeline(grown, given.assign(ill=PEOPLE.ill), "ill")
        )

    (tmp_path / "m.onnx").write_bytes(
        to_onnx(fitted(records), records[:1], options={"zipmap": False}).SerializeToString()
    )
    saved = save_like(model := fitted(rest), ModelFile(Location.of(tmp_path / "m.onnx")), ["smoker"])
    fed = {"X": rest} if is_one_tensor else {name: rest[[name]].to_numpy() for name in rest}
    (scores,) = onnxruntime.InferenceSession(saved.files["model.onnx"]).run(["probabilities"], fed)
    np.testing.assert_allclose(scores, model.predict_proba(rest), atol=1e-6)
