"""The lines to paste work on a model as its owner spelt it, and give the model that harden saves."""

import copy
import json

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import attrisk
from attrisk.models.kinds import adapt
from attrisk.models.recipe import TrainingData, python_call, whole_names
from attrisk.models.trainer import Trainer
from tests.hardening.support import HOLDOUT, INPUTS, LIGHT, MEMBERSHIP, NOISE, PEOPLE, TRAIN, harden
from tests.models.helpers import load

pytestmark = pytest.mark.filterwarnings("ignore")

X, Y = NOISE.iloc[:, :4], PEOPLE.ill.to_numpy()
QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
WATCHED = (X[:99] + 1, Y[:99])


def answers(model, frame=X):
    raw = adapt(model).predict(frame)
    return np.reshape(raw.labels if raw.probabilities is None else raw.probabilities, (len(frame), -1))[:, -1]


def change(recipe, listed, frame=X, dropped=(), **variables):
    """Make a change as harden does, and by its lines on our copy of the owner's code, which must agree.

    Returns the saved model, and the owner's own variables after those lines.
    """
    settings, rest = whole_names(listed, recipe), frame.drop(columns=frame.columns[list(dropped)])
    changed = recipe.for_release().with_settings(settings)
    saved = (changed.without(list(frame), dropped) if dropped else changed).fit(TrainingData(rest, Y), 0)
    lines = recipe.lines(settings, list(frame), dropped)
    checked = recipe.after_running(lines).fit(TrainingData(rest, Y), 0)
    np.testing.assert_allclose(answers(checked, rest), answers(saved, rest), atol=1e-6)
    exec("\n".join(lines), variables)
    return saved, variables


def assert_same(*models, frame=X):
    for model in models[1:]:
        np.testing.assert_allclose(answers(model, frame), answers(models[0], frame), atol=1e-6)


def light(**settings):
    return lightgbm.LGBMClassifier(**{"n_estimators": 8} | settings, **LIGHT)


def xgb(**settings):
    return xgboost.XGBClassifier(**{"n_estimators": 8} | settings, n_jobs=1)


def cat(**settings):
    return catboost.CatBoostClassifier(**settings, **QUIET)


@pytest.mark.parametrize(
    ("make", "own", "listed", "meant"),
    [
        (light, {"min_data": 5}, {"min_child_samples": 40}, {"min_child_samples": 40}),
        (light, {"min_data_per_leaf": 5, "min_data": 3}, {"min_data_in_leaf": 40}, {"min_child_samples": 40}),
        (light, {}, {"eta": 0.01, "lambda_l2": 9}, {"learning_rate": 0.01, "reg_lambda": 9}),
        (light, {"num_trees": 30}, {"n_estimators": 3}, {"n_estimators": 3}),
        (xgb, {"eta": 0.5, "lambda": 2}, {"learning_rate": 0.1, "lambda": 100}, {"eta": 0.1, "lambda": 100}),
        (xgb, {"reg_alpha": 0.1}, {"alpha": 3, "num_boost_round": 3}, {"reg_alpha": 3, "n_estimators": 3}),
        (xgb, {"min_split_loss": 0.1}, {"gamma": 2}, {"gamma": 2}),
        (
            cat,
            {"n_estimators": 5, "max_depth": 4, "eta": 0.5, "reg_lambda": 1},
            {"depth": 2, "l2_leaf_reg": 30, "learning_rate": 0.1, "iterations": 4},
            {"depth": 2, "l2_leaf_reg": 30, "learning_rate": 0.1, "iterations": 4},
        ),
    ],
    ids=lambda one: getattr(one, "__name__", None) or ",".join(one),
)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_setting_takes_effect_whatever_its_names(make, own, listed, meant, in_pipeline):
    def new(settings):
        return make_pipeline(StandardScaler(), make(**settings)) if in_pipeline else make(**settings)

    saved, pasted = change(adapt(new(own).fit(X, Y)).recipe(), listed, model=new(own))
    assert_same(new(meant).fit(X, Y), saved, pasted["model"].fit(X, Y))


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (light(max_leaf=40, num_leaves=50, min_data=2), {"num_leaves", "min_data", "learning_rate"}),
        (xgb(eta=0.9), {"max_depth", "min_child_weight", "eta"}),
        (cat(num_trees=8, max_depth=3, eta=0.9, reg_lambda=1), {"max_depth", "reg_lambda", "eta"}),
    ],
)
def test_a_ladder_names_settings_as_the_owner_did(model, names):
    model = model.set_params(learning_rate=0.9) if "min_data" in names else model
    assert set(adapt(model.fit(X, Y)).recipe().ladder(300)[-1]) == names


def test_a_live_lightgbm_boosters_ladder_does_so_too():
    params = {"objective": "binary", "max_leaves": 40, "min_data": 2, "shrinkage_rate": 0.9, **LIGHT}
    recipe = adapt(lightgbm.train(params, lightgbm.Dataset(X, Y), 8)).recipe()
    assert recipe.ladder(300)[-1] == {"max_leaves": 3, "min_data": 40, "shrinkage_rate": 0.375}


@pytest.mark.parametrize("form", ["live", "file"])
@pytest.mark.parametrize(
    "own",
    [{"n_estimators": 9}, {"num_trees": 300, "early_stopping": 3}, {"num_iterations": 9, "random_state": 4}],
    ids=",".join,
)
def test_nothing_in_lightgbms_params_overrules_the_lines(own, form, tmp_path):
    common = {"objective": "binary", "colsample_bytree": 0.5, **LIGHT}
    params = {"min_data": 5, "eta": 0.123456789 if form == "live" else 0.125} | common | own
    booster = lightgbm.train(params, lightgbm.Dataset(X, Y), valid_sets=[lightgbm.Dataset(*WATCHED)])
    booster.save_model(tmp_path / "m.txt")
    recipe = (adapt(booster) if form == "live" else load(tmp_path / "m.txt").adapter).recipe()
    assert recipe.stopped_early == ("early_stopping" in own)
    saved, pasted = change(recipe, {"min_child_samples": 40, "num_round": 4}, params=dict(params))
    theirs = lightgbm.train(pasted["params"], lightgbm.Dataset(X, Y), pasted["num_boost_round"])
    meant = common | {"min_data_in_leaf": 40, "eta": params["eta"], "seed": own.get("random_state")}
    assert_same(lightgbm.train(meant, lightgbm.Dataset(X, Y), 4), saved, theirs)


@pytest.mark.parametrize("own", [{"eta": 0.5, "lambda": 2, "min_split_loss": 0.1}, {"learning_rate": 0.5}])
def test_nothing_in_xgboosts_params_overrules_the_lines(own):
    listed = {"eta": 0.1, "lambda": 100, "gamma": 0.3, "monotone_constraints": (1, 0, 0, -1)}
    recipe = adapt(xgboost.train(own, xgboost.DMatrix(X, Y), 9)).recipe()
    saved, pasted = change(recipe, json.loads(json.dumps(listed)) | {"n_estimators": 4}, params=dict(own))
    theirs = xgboost.train(pasted["params"], xgboost.DMatrix(X, Y), pasted["num_boost_round"])
    assert_same(xgboost.train(listed, xgboost.DMatrix(X, Y), 4), saved, theirs)


@pytest.mark.parametrize("form", ["live", "file", "loaded"])
@pytest.mark.parametrize("own", [{"iterations": 8}, {"n_estimators": 8, "max_depth": 4, "random_state": 3}])
def test_catboosts_automatic_rate_stays_when_a_penalty_is_set(own, form, tmp_path):
    model = cat(**own).fit(X, Y)
    model.save_model(tmp_path / "m.cbm")
    given = cat().load_model(tmp_path / "m.cbm") if form == "loaded" else model
    recipe = (load(tmp_path / "m.cbm").adapter if form == "file" else adapt(given)).recipe()
    saved, pasted = change(recipe, {"depth": 2, "reg_lambda": 30}, model=cat(**own))
    assert_same(saved, pasted["model"].fit(X, Y))
    assert saved.learning_rate_ == model.learning_rate_ != cat(**own, l2_leaf_reg=30).fit(X, Y).learning_rate_


@pytest.mark.parametrize(
    ("model", "watching"),
    [
        (light(n_estimators=5, num_iterations=90, n_iter_no_change=3), {"eval_set": [WATCHED]}),
        (xgb(n_estimators=90, early_stopping_rounds=3), {"eval_set": [WATCHED], "verbose": False}),
        (
            xgb(n_estimators=90, callbacks=[xgboost.callback.EarlyStopping(3)]),
            {"eval_set": [WATCHED], "verbose": False},
        ),
        (cat(num_trees=90, eta=0.5, early_stopping_rounds=3, use_best_model=True), {"eval_set": WATCHED}),
        (cat(iterations=90, eta=0.5, od_type="Iter", od_wait=3, use_best_model=False), {"eval_set": WATCHED}),
    ],
)
def test_the_lines_repeat_an_early_stop_with_or_without_the_eval_set(model, watching):
    recipe = adapt(copy.deepcopy(model).fit(X, Y, **watching)).recipe()
    assert recipe.stopped_early
    saved, pasted = change(recipe, {"max_depth": 2}, model=copy.deepcopy(model))
    assert_same(saved, copy.deepcopy(pasted["model"]).fit(X, Y), pasted["model"].fit(X, Y, **watching))


def test_lines_that_would_not_work_for_the_owner_fail_on_our_copy():
    training = TrainingData(X, Y)
    with pytest.raises(catboost.CatBoostError, match="only one of"):
        adapt(cat(iterations=3, max_depth=3).fit(X, Y)).recipe().after_running(
            ["model.set_params(depth=2)"]
        ).fit(training, 0)
    booster = lightgbm.train({"objective": "binary", "num_trees": 9, **LIGHT}, lightgbm.Dataset(X, Y))
    assert adapt(booster).recipe().after_running(["num_boost_round = 2"]).fit(training, 0).num_trees() == 9
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2).fit(X, Y)
    assert isinstance(adapt(search).recipe().after_running([]).estimator, GridSearchCV)


def searches():
    tree = DecisionTreeRegressor(random_state=0)
    steps = Pipeline([("pick", SelectKBest(k=3)), ("learn", Ridge())])
    grids = [
        {"pick__score_func": [f_regression, f_classif], "learn": [tree], "learn__max_depth": np.arange(3, 5)}
    ]
    return [
        GridSearchCV(steps, grids, cv=KFold(2).split(X)),
        RandomizedSearchCV(tree, {"max_depth": [3, 4], "ccp_alpha": [0.0]}, n_iter=2, cv=2, random_state=0),
        GridSearchCV(make_pipeline(GridSearchCV(tree, {"max_depth": [3, 4]}, cv=2)), {}, cv=2),
        GridSearchCV(RandomForestRegressor(3), {"max_depth": [3]}, cv=2).set_params(
            estimator__random_state=1
        ),
    ]


@pytest.mark.parametrize("place", range(4))
def test_the_lines_put_a_searchs_choice_in_its_place(place):
    recipe = adapt(searches()[place].fit(X, Y)).recipe()
    saved, pasted = change(recipe, {"min_samples_leaf": 30}, model=searches()[place])
    assert_same(saved, pasted["model"].fit(X, Y))
    assert "Search" not in repr(pasted["model"])


@pytest.mark.parametrize(
    "branches",
    [
        [("drop", [0]), (OneHotEncoder(), [2, 3]), ("passthrough", [1, 4])],
        [
            (OneHotEncoder(), slice("smoker", "ward")),
            ("passthrough", make_column_selector(dtype_include=float)),
        ],
    ],
)
def test_the_lines_count_the_columns_that_the_owners_pipeline_drops_unread(branches):
    def new():
        return make_pipeline(make_column_transformer(*copy.deepcopy(branches)), Ridge())

    whole = INPUTS.assign(id=np.arange(300))[["id", *INPUTS]]
    saved, pasted = change(adapt(new().fit(whole, Y)).recipe(), {}, INPUTS, [1], model=new())
    rest = whole.drop(columns="smoker")
    np.testing.assert_allclose(pasted["model"].fit(rest, Y).predict(rest), saved.predict(rest))
    assert saved[-1].n_features_in_ == 5


def test_any_name_and_number_can_be_pasted():
    given = {"lambda": np.float32(2), "a b": np.arange(2), "C": np.inf}
    exec("\n".join(python_call("found = dict", given)), names := {})
    assert names["found"] == {"lambda": 2, "a b": [0, 1], "C": np.inf}


def test_a_trainers_lines_do_no_more_than_its_settings():
    returned = adapt(cat(iterations=3, max_depth=3).fit(X, Y)).recipe()
    trainer = Trainer(None, takes_records=False, takes_settings=True, returned=returned)
    assert trainer.lines({"max_depth": 2}, list(X), []) == ["model.set_params(max_depth=2)"]


@pytest.mark.parametrize("form", ["booster", "estimator"])
def test_what_an_xgboost_file_loses_gives_it_again(form, tmp_path):
    own = {"eta": 0.2, "subsample": 0.6, "monotone_constraints": (1, 0, -1, 0), "random_state": np.int64(5)}
    model = xgb(**own, num_parallel_tree=2).fit(X, Y)
    recipe = adapt(model.get_booster() if form == "booster" else model).recipe()
    hardened = recipe.for_release().with_settings({"max_depth": 2}).without(list(X), [0])
    rest = X.iloc[:, 1:]
    saved = hardened.fit(TrainingData(rest, Y), 0)
    saved.save_model(tmp_path / "m.json")
    settings = json.loads(json.dumps(hardened.lost_in_a_file()))
    again = load(tmp_path / "m.json").adapter.recipe_beside(settings)
    again = again.with_settings(whole_names(settings, again)).with_own_seeds()
    assert_same(saved, again.fit(TrainingData(rest, Y), 1), frame=rest)


@pytest.mark.slow
def test_the_spec_of_a_hardened_xgboost_file_proves_it(tmp_path):
    for name, table in {"train": TRAIN, "holdout": HOLDOUT}.items():
        table[["age", "weight", "ill"]].to_csv(tmp_path / f"{name}.csv", index=False)
    own = {"max_depth": 9, "subsample": 0.8, "min_child_weight": 0, "seed": 4}
    xgb(n_estimators=40, **own).fit(TRAIN[["age", "weight"]], TRAIN.ill).save_model(tmp_path / "m.json")
    tables = tmp_path / "train.csv", tmp_path / "holdout.csv"
    options = {"model_options": {"settings": own}, "budget": 3, "out": tmp_path / "out"}
    result = harden(tmp_path / "m.json", *tables, **MEMBERSHIP, **options)
    assert any("params.update" in line for line in result.summary.code)
    assert attrisk.run(tmp_path / "out/audit.yaml", executor="local").summary.recipes[0].proof == "equal"


@pytest.mark.slow
def test_the_lines_give_the_seed_that_the_owner_left_open_if_the_model_depends_on_it():
    inputs, code = ["age", "weight"], {}
    for model in (
        RandomForestRegressor(5),
        make_pipeline(RBFSampler(n_components=300, random_state=0), Ridge(1e-3)),
    ):
        fitted = copy.deepcopy(model).fit(TRAIN[inputs], TRAIN.ill * 1.5)
        tables = (one.assign(ill=one.ill * 1.5) for one in (TRAIN, HOLDOUT))
        result, scope = (
            harden(
                fitted,
                *tables,
                **MEMBERSHIP | {"policy": {"max_membership": 0.05}},
                release="service",
                budget=3,
            ),
            {"model": model},
        )
        exec(code.setdefault(type(model), "\n".join(result.summary.code)), scope)
        pasted = scope["model"].fit(TRAIN[inputs], TRAIN.ill * 1.5)
        np.testing.assert_allclose(pasted.predict(HOLDOUT[inputs]), result.model.predict(HOLDOUT[inputs]))
    assert ["random_state" in lines for lines in code.values()] == [True, False]
