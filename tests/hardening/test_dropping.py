"""Settings stay with their columns when an input is dropped, in the saved model and in the lines to paste."""

import copy
import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingRegressor, VotingRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from attrisk.models.diagnostics import error_summary_without_values
from attrisk.models.kinds import adapt
from attrisk.models.recipe import NoRecipe, TrainingData
from tests.hardening.support import CODES, INPUTS, LIGHT
from tests.hardening.test_pasting import X, Y, assert_same, cat, change, light, xgb
from tests.models.helpers import load

pytestmark = pytest.mark.filterwarnings("ignore")

REST = X.drop(columns="x1")
SIGNS, KEPT_SIGNS = [1, -1, 0, -1], [1, 0, -1]
GROUPS, KEPT_GROUPS = [[0, 1], [1], [2, 3]], [[0], [1, 2]]


def histogram(**settings):
    return HistGradientBoostingRegressor(max_iter=5, **settings)


def tree(**settings):
    return DecisionTreeRegressor(max_depth=4, random_state=0, **settings)


def small_cat(**settings):
    return cat(iterations=4, depth=3, learning_rate=0.5, **settings)


XGBOOST = [
    ("monotone_constraints", tuple(SIGNS), tuple(KEPT_SIGNS)),
    ("monotone_constraints", "(1, -1, 0,-1)", tuple(KEPT_SIGNS)),
    ("monotone_constraints", (0, 1, -1), (0, -1)),
    ("monotone_constraints", {"x1": 1, "x3": -1}, {"x3": -1}),
    ("interaction_constraints", str(GROUPS), str(KEPT_GROUPS)),
    ("interaction_constraints", [["x0", "x1"], ["x2", "x3"]], [["x0"], ["x2", "x3"]]),
    ("interaction_constraints", "[[1]]", "[[0], [1], [2]]"),
]
LIGHTGBM = [
    ("monotone_constraints", SIGNS, KEPT_SIGNS),
    ("mc", "1,-1,0,-1", KEPT_SIGNS),
    ("interaction_constraints", GROUPS, KEPT_GROUPS),
    ("interaction_constraints", "[0,1],[2,3]", KEPT_GROUPS),
    ("feature_penalty", [1, 1, 0.1, 1], [1, 0.1, 1]),
    ("max_bin_by_feature", np.array([9, 9, 3, 20]), [9, 3, 20]),
    ("cegb_penalty_feature_coupled", [0, 0, 90, 0], [0, 90, 0]),
]
CATBOOST = [
    ("monotone_constraints", SIGNS, KEPT_SIGNS),
    ("monotone_constraints", "(1,-1,0,-1)", KEPT_SIGNS),
    ("monotone_constraints", "1:1,3:-1", {2: -1}),
    ("monotone_constraints", {"x1": 1, "x3": -1}, {2: -1}),
    ("monotone_constraints", {1: 1}, None),
    ("feature_weights", [1, 1, 0.1, 1], [1, 0.1, 1]),
    ("first_feature_use_penalties", "x1:2,x2:9.5", {1: 9.5}),
    ("ignored_features", [1, 2], [1]),
    ("ignored_features", ["x1"], None),
    ("per_float_feature_quantization", ["1:border_count=9", "2:border_count=1"], ["1:border_count=1"]),
]
ESTIMATORS = [
    *((xgb, *one) for one in XGBOOST),
    *((light, *one) for one in LIGHTGBM),
    *((small_cat, *one) for one in CATBOOST),
    (tree, "monotonic_cst", np.array(SIGNS), KEPT_SIGNS),
    (histogram, "monotonic_cst", {"x1": 1, "x3": -1}, {"x3": -1}),
    (histogram, "interaction_cst", [{0, 1}, {1}, (2, 3)], KEPT_GROUPS),
    (histogram, "interaction_cst", "no_interactions", "no_interactions"),
]


def check(original, meant, frame=X):
    """Drop the second input, and compare with the model that its owner would write."""
    rest = frame.drop(columns=frame.columns[1])
    recipe = adapt(copy.deepcopy(original).fit(frame, Y)).recipe()
    saved, pasted = change(recipe, {}, frame, [1], model=copy.deepcopy(original))
    searched = recipe.with_own_seeds().without(list(frame), [1]).fit(TrainingData(rest, Y), 0)
    assert_same(meant.fit(rest, Y), saved, searched, pasted["model"].fit(rest, Y), frame=rest)
    return recipe


@pytest.mark.parametrize(
    ("make", "name", "own", "meant"), ESTIMATORS, ids=lambda one: getattr(one, "__name__", str(one))
)
def test_an_estimators_setting_stays_with_its_columns(make, name, own, meant):
    check(make(**{name: own}), make(**{name: meant}))


@pytest.mark.parametrize(("name", "own", "meant"), CATBOOST, ids=str)
def test_a_catboost_files_setting_does(name, own, meant, tmp_path):
    small_cat(**{name: own}).fit(X, Y).save_model(tmp_path / "m.cbm")
    saved, pasted = change(
        load(tmp_path / "m.cbm").adapter.recipe(), {}, X, [1], model=small_cat(**{name: own})
    )
    assert_same(small_cat(**{name: meant}).fit(REST, Y), saved, pasted["model"].fit(REST, Y), frame=REST)


@pytest.mark.parametrize(
    ("library", "name", "own", "meant"),
    [*((xgboost, *one) for one in XGBOOST), *((lightgbm, *one) for one in LIGHTGBM)],
    ids=lambda one: getattr(one, "__name__", str(one)),
)
def test_a_bare_boosters_setting_does(library, name, own, meant):
    def train(params, frame):
        return library.train(
            params, (xgboost.DMatrix if library is xgboost else lightgbm.Dataset)(frame, Y), 6
        )

    common = {"nthread": 1} if library is xgboost else LIGHT
    saved, pasted = change(
        adapt(train(common | {name: own}, X)).recipe(), {}, X, [1], params=common | {name: own}
    )
    assert_same(train(common | {name: meant}, REST), saved, train(pasted["params"], REST), frame=REST)


@pytest.mark.parametrize(
    ("make", "name"),
    [(light, "categorical_feature"), (small_cat, "cat_features")],
    ids=["lightgbm", "catboost"],
)
def test_categories_that_fit_was_given_become_a_variable(make, name):
    frame = CODES.astype({"smoker": int, "ward": int})
    rest, recipe = frame.drop(columns="smoker"), adapt(make().fit(frame, Y, **{name: [1, 2]})).recipe()
    saved, pasted = change(recipe, {}, frame, [1], model=make())
    assert pasted[name] == [1]
    assert_same(make().fit(rest, Y, **{name: [1]}), saved, frame=rest)


@pytest.mark.parametrize(("own", "meant"), [("1,2", [1]), ([1], [])])
def test_categories_in_lightgbms_params_stay(own, meant):
    params, rest = {"min_data_per_group": 5, "cat_feature": own, **LIGHT}, CODES.drop(columns="smoker")
    recipe = adapt(lightgbm.train(params, lightgbm.Dataset(CODES, Y), 6)).recipe()
    saved, pasted = change(recipe, {}, CODES, [1], params=dict(params))
    assert pasted["params"]["cat_feature"] == meant
    assert_same(saved, lightgbm.train(pasted["params"], lightgbm.Dataset(rest, Y), 6), frame=rest)


def columns(*branches, **options):
    return make_column_transformer(*branches, remainder="passthrough", **options)


AROUND = {
    "scaler": lambda inner: make_pipeline(SimpleImputer(), make_pipeline(StandardScaler(), inner)),
    "imputer": lambda inner: make_pipeline(KNNImputer(), inner),
    "search": lambda inner: GridSearchCV(make_pipeline(StandardScaler(), inner), {}, cv=2),
    "calibrator": lambda inner: CalibratedClassifierCV(make_pipeline(StandardScaler(), inner), cv=2),
}


@pytest.mark.parametrize("name", AROUND)
def test_constraints_stay_inside_wrappers(name):
    check(*(AROUND[name](xgb(monotone_constraints=tuple(signs))) for signs in (SIGNS, KEPT_SIGNS)))


def test_constraints_stay_in_every_member_of_an_ensemble():
    def new(signs):
        return VotingRegressor([("a", tree(monotonic_cst=signs)), ("b", histogram(monotonic_cst=signs))])

    check(new(SIGNS), new(KEPT_SIGNS))


def test_constraints_stay_behind_steps_that_widen_reorder_and_mix_columns():
    def new(texts, signs):
        mixed = make_pipeline(FunctionTransformer(np.asarray), PCA(1))
        branches = columns((OneHotEncoder(), texts), (mixed, ["age", "weight"]))
        return make_pipeline(make_union(branches), tree(monotonic_cst=signs))

    check(new(["ward", "smoker"], [0, 1, -1, 1, 1, -1]), new(["ward"], [0, 1, -1, -1]), INPUTS)


def test_constraints_by_the_names_of_an_encoders_columns_stay():
    def new(texts, signs):
        encoded = columns((OneHotEncoder(sparse_output=False), texts), verbose_feature_names_out=False)
        return make_pipeline(encoded.set_output(transform="pandas"), histogram(monotonic_cst=signs))

    recipe = check(new([1, 2], {"smoker_yes": 1, "age": -1}), new([1], {"age": -1}), INPUTS)
    assert b"north" not in pickle.dumps(recipe)


def test_an_encoders_categories_follow_their_columns_and_stay_out_of_the_lines():
    def new(texts, categories):
        return make_pipeline(columns((OrdinalEncoder(categories=categories), texts)), Ridge())

    wards = ["west", "east", "north"]
    recipe = check(new(["smoker", "ward"], [["no", "yes"], wards]), new(["ward"], [wards]), INPUTS)
    assert "north" not in "".join(recipe.lines({}, list(INPUTS), [1]))


def test_a_function_that_selects_by_place_keeps_its_columns_in_the_saved_model():
    def new(chosen):
        return make_pipeline(columns((PCA(1), chosen)), Ridge())

    recipe = adapt(new(lambda frame: [1, 2]).fit(X, Y)).recipe().for_release().without(list(X), [1])
    assert_same(new(["x2"]).fit(REST, Y), recipe.fit(TrainingData(REST, Y), 0), frame=REST)


def test_columns_by_name_stay_behind_any_step():
    def new(*names):
        return make_pipeline(
            FunctionTransformer(lambda frame: frame * 2), columns((PCA(1), [*names])), Ridge()
        )

    check(new("x0", "x1", "x2"), new("x0", "x2"))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SelectKBest(k=3), tree(monotonic_cst=[1, 0, -1])),
        make_pipeline(PCA(2), tree(monotonic_cst=[1, 0])),
        make_pipeline(columns((PCA(1), [0, 1])), tree(monotonic_cst=[1, 0, -1])),
        make_pipeline(FunctionTransformer(np.fliplr), xgb(monotone_constraints=(1, 0))),
        BaggingRegressor(tree(monotonic_cst=[1, 0]), n_estimators=2, max_features=2),
    ],
    ids=["selector", "mixer", "mixing branch", "function", "bagging"],
)
def test_places_that_are_not_sure_fail_the_candidate(model):
    recipe = adapt(model.fit(X, Y)).recipe().without(list(X), [1])
    with pytest.raises(NoRecipe) as raised:
        recipe.fit(TrainingData(REST, Y), 0)
    assert "refers to columns by place" in error_summary_without_values(raised.value, list(X))
