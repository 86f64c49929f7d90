"""A trainer refits a model as its own library fitted it, or says why it cannot."""

import pickle
import re

import catboost
import category_encoders
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import sklearn
import skops.io
import xgboost
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, PredefinedSplit
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from attrisk.core.errors import InputError
from attrisk.models.diagnostics import error_summary_without_values
from attrisk.models.kinds import adapt
from attrisk.models.pickling import state_digest
from attrisk.models.recipe import NoRecipe, TrainingData
from tests.models.conformance import INPUTS, LABEL, TEXTS, people
from tests.models.helpers import QUIET_CATBOOST, Checked, as_categories, load, save_with_mlflow, wrap
from tests.support import fit_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")

FRAME = people()
X, Y = FRAME[INPUTS], (FRAME[LABEL] == "low").to_numpy(int)
CATEGORIES = as_categories(FRAME)
NUMBERS = X.assign(**{name: CATEGORIES[name].cat.codes for name in TEXTS}).astype(float)
NOISY = (NUMBERS[:150], np.where(np.arange(150) % 4, Y[:150], 1 - Y[:150]))
"""An eval set on which boosting soon gets worse."""
XGB = {"n_estimators": 15, "max_depth": 3, "learning_rate": 0.2, "n_jobs": 1}
LGBM = {"n_estimators": 15, "num_leaves": 6, "min_child_samples": 7, "verbose": -1, "n_jobs": 1}


class Bayes:
    """A look-alike that inherits nothing from scikit-learn."""

    def __init__(self, smoothing=0.1):
        self.smoothing, self.inner_ = smoothing, GaussianNB(var_smoothing=smoothing)

    def get_params(self, deep=True):
        return {"smoothing": self.smoothing}

    def fit(self, frame, labels):
        self.classes_ = self.inner_.fit(frame, labels).classes_
        return self

    def predict_proba(self, frame):
        return self.inner_.predict_proba(frame)


def scores(model, frame):
    return adapt(model).predict(frame).probabilities


def check_refit(adapter, frame, labels=Y, tolerance=1e-6):
    """The recipe draws nothing at random, so on the same records it must give the same model."""
    before = state_digest(adapter)
    refit = pickle.loads(pickle.dumps(adapter.recipe())).fit(TrainingData(frame, labels), 0)
    assert state_digest(adapter) == before
    np.testing.assert_allclose(scores(refit, frame), adapter.predict(frame).probabilities, atol=tolerance)
    return refit


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(C=0.01),
        Bayes(0.3),
        CalibratedClassifierCV(GaussianNB(), cv=3),
        VotingClassifier([("a", GaussianNB()), ("b", xgboost.XGBClassifier(**XGB))], voting="soft"),
        GradientBoostingClassifier(n_estimators=3, max_depth=1, init=GaussianNB().fit(*NOISY)),
        make_pipeline(StandardScaler(), "passthrough", GridSearchCV(GaussianNB(), {"var_smoothing": [0.5]})),
        xgboost.XGBClassifier(**XGB, base_score=0.3, booster="gbtree"),
        xgboost.XGBRFClassifier(n_estimators=3, subsample=1, colsample_bynode=1, n_jobs=1),
        lightgbm.LGBMClassifier(**LGBM, class_weight="balanced", num_iterations=4),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_is_refitted_as_it_was(estimator):
    model = estimator.fit(NUMBERS, Y)
    assert type(check_refit(adapt(model), NUMBERS)) is type(model)


def test_a_search_is_refitted_with_its_choice_on_other_records():
    search = GridSearchCV(LogisticRegression(), {"C": [1e-6, 0.5]}, cv=2)
    for model in (search, make_pipeline(StandardScaler(), search)):
        refit = adapt(model.fit(NUMBERS, Y)).recipe().fit(TrainingData(NUMBERS[:99], Y[:99]), 0)
        assert (refit if model is search else refit[-1]).C == 0.5


@pytest.mark.parametrize("dump", [joblib.dump, skops.io.dump])
def test_a_pipeline_from_a_file(tmp_path, dump):
    dump(fit_pipeline(LogisticRegression(C=0.1), FRAME, LABEL), tmp_path / "m")
    check_refit(load(tmp_path / "m").adapter, X, FRAME[LABEL].to_numpy())


@pytest.mark.parametrize(
    "branches",
    [
        [("drop", [0]), (OneHotEncoder(), [3, 4])],
        [("drop", "id"), (OneHotEncoder(), make_column_selector("marital|job"))],
    ],
)
def test_columns_that_a_pipeline_drops_are_not_needed(branches):
    whole = X.assign(id=np.arange(len(X)))[["id", *INPUTS]]
    columns = make_column_transformer(*branches, remainder=StandardScaler())
    model = make_pipeline(columns, LogisticRegression()).fit(whole, Y)
    assert [feature.name for feature in adapt(model).features] == INPUTS
    refit = adapt(model).recipe().fit(TrainingData(X, Y), 0)
    np.testing.assert_allclose(scores(refit, X), model.predict_proba(whole))


def test_histogram_boosting_on_fewer_records_still_stops_early():
    many = pd.concat([NUMBERS] * 17)
    model = HistGradientBoostingClassifier(max_iter=2).fit(many, np.tile(Y, 17))
    assert adapt(model).recipe().fit(TrainingData(NUMBERS, Y), 0).do_early_stopping_


RANDOM = {
    "forest": lambda: make_pipeline(
        RandomForestClassifier(3, n_jobs=2, verbose=2), verbose=True, memory="cache"
    ),
    "folds": lambda: CalibratedClassifierCV(GaussianNB(), cv=KFold(2, shuffle=True, random_state=1)),
    "stack": lambda: StackingClassifier([("a", RandomForestClassifier(2, random_state=1))], cv=2),
    "xgboost": lambda: xgboost.XGBClassifier(**XGB, subsample=0.5, seed=1, verbosity=2),
    "lightgbm": lambda: lightgbm.LGBMClassifier(
        n_estimators=5, subsample=0.5, subsample_freq=1, bagging_seed=1
    ),
    "catboost": lambda: catboost.CatBoostClassifier(iterations=5, random_seed=1, verbose=1),
}


@pytest.mark.parametrize("name", [*RANDOM, "xgboost booster", "lightgbm booster"])
def test_the_seed_alone_decides_and_nothing_is_printed_or_written(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    model = RANDOM[name.split()[0]]().fit(NUMBERS, Y)
    if name.endswith("booster"):
        model = model.get_booster() if name.startswith("xgboost") else model.booster_
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    before, trainer = state_digest(model), adapt(model).recipe()
    capfd.readouterr()
    refits = [trainer.fit(TrainingData(NUMBERS, Y), seed) for seed in (1, 1, 2)]
    first, again, other = (scores(refit, NUMBERS) for refit in refits)
    assert capfd.readouterr() == ("", "")
    assert not list((tmp_path / "empty").iterdir())
    assert (first == again).all()
    assert (first != other).any()
    assert type(refits[0]) is type(model)
    assert state_digest(model) == before


SEEDED = {
    **{name: RANDOM[name] for name in ("folds", "stack", "xgboost", "lightgbm", "catboost")},
    "xgboost by default": lambda: xgboost.XGBClassifier(**XGB, subsample=0.5),
    "lightgbm by default": lambda: lightgbm.LGBMClassifier(**LGBM, colsample_bytree=0.5),
    "lightgbm by an alias": lambda: lightgbm.LGBMClassifier(**LGBM, colsample_bytree=0.5, random_seed=8),
    "catboost by default": lambda: catboost.CatBoostClassifier(iterations=5),
    "catboost in a calibrator": lambda: CalibratedClassifierCV(
        catboost.CatBoostClassifier(iterations=5, random_state=4), cv=2
    ),
}


@pytest.mark.parametrize("name", SEEDED)
def test_with_its_own_seeds_a_copy_is_the_model_and_is_as_quiet(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    model = SEEDED[name]().fit(NUMBERS, Y)
    booster = getattr(model, "_Booster", model)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    capfd.readouterr()
    for one in (model, booster):
        refit = adapt(one).recipe().with_own_seeds().fit(TrainingData(NUMBERS, Y), 9)
        assert capfd.readouterr() == ("", "")
        np.testing.assert_allclose(scores(refit, NUMBERS), scores(one, NUMBERS), atol=1e-6)
        capfd.readouterr()
    assert not list((tmp_path / "empty").iterdir())


@pytest.mark.parametrize(
    "steps",
    [
        (OneHotEncoder(drop="first"), LogisticRegression()),
        (OrdinalEncoder(), DecisionTreeClassifier()),
        (OrdinalEncoder(), CategoricalNB()),
        (make_column_transformer((OneHotEncoder(), TEXTS)), LogisticRegression()),
        (category_encoders.OrdinalEncoder(handle_unknown="error"), LogisticRegression()),
        (category_encoders.TargetEncoder(handle_unknown="error"), LogisticRegression()),
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_a_refit_takes_unseen_categories_and_its_trainer_holds_none(steps):
    trainer = adapt(make_pipeline(*steps).fit(X[TEXTS], Y)).recipe()
    assert b"pilot" not in pickle.dumps(trainer)
    seen = (X["job"] != "pilot").to_numpy()
    assert np.isfinite(scores(trainer.fit(TrainingData(X[TEXTS][seen], Y[seen]), 0), X[TEXTS])).all()


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_booster_that_stopped_early_is_refitted_with_the_rounds_that_answer(library, in_pipeline):
    options = {"n_estimators": 60, "learning_rate": 0.5}
    if library == "xgboost":
        model = xgboost.XGBClassifier(**XGB | options, early_stopping_rounds=5)
        best = model.fit(NUMBERS, Y, eval_set=[NOISY], verbose=False).best_iteration
    elif library == "lightgbm":
        model = lightgbm.LGBMClassifier(**LGBM | options, early_stopping_rounds=5)
        best = model.fit(NUMBERS, Y, eval_set=[NOISY], categorical_feature=["age"]).best_iteration_
    else:
        model = steady_catboost(**options).fit(NUMBERS, Y, eval_set=NOISY, early_stopping_rounds=5)
        best = model.best_iteration_
    assert best < 30
    check_refit(adapt(make_pipeline(model) if in_pipeline else model), NUMBERS)


def steady_catboost(**options):
    steady = {"bootstrap_type": "No", "random_strength": 0, "has_time": True, "max_depth": 3}
    return catboost.CatBoostClassifier(**steady, **options, silent=True, allow_writing_files=False)


@pytest.mark.parametrize("form", ["live", "file"])
def test_catboost_keeps_its_categories_and_the_rate_that_it_chose(tmp_path, form):
    labels = FRAME[LABEL].to_numpy()
    model = steady_catboost(iterations=40, auto_class_weights="Balanced").fit(X, labels, cat_features=TEXTS)
    model.save_model(tmp_path / "m.cbm")
    adapter = adapt(model) if form == "live" else load(tmp_path / "m.cbm").adapter
    check_refit(adapter, X, labels)
    assert (
        steady_catboost(iterations=40).fit(NUMBERS[:99], Y[:99]).learning_rate_ < 0.9 * model.learning_rate_
    )
    assert adapter.recipe().fit(TrainingData(X[:99], labels[:99]), 0).learning_rate_ == pytest.approx(
        model.learning_rate_
    )


class FlatLoss:
    def calc_ders_range(self, margins, targets, weights):
        return [(targets[row] - 1 / (1 + np.exp(-margins[row])), -0.25) for row in range(len(targets))]


def test_a_custom_objective_is_kept_by_a_live_model_and_lost_by_its_file(tmp_path):
    model = steady_catboost(iterations=2, loss_function=FlatLoss(), eval_metric="Logloss").fit(NUMBERS, Y)
    check_refit(adapt(model), NUMBERS)
    model.save_model(tmp_path / "m.cbm")
    with pytest.raises(NoRecipe, match="custom objective"):
        load(tmp_path / "m.cbm").adapter.recipe()


@pytest.mark.parametrize("form", ["live", "file"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_lightgbm_booster(tmp_path, form, classes):
    labels = Y + (classes == 3) * (Y & (X["age"] > 45).to_numpy())
    params = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": 3}
    params |= {
        "eta": 0.25,
        "min_data": 4,
        "max_bin": 20,
        "monotone_constraints": [0, -1, 0, 0],
        "verbose": -1,
    }
    records = lightgbm.Dataset(CATEGORIES, labels, categorical_feature=["age", *TEXTS])
    booster = lightgbm.train(params, records, 6)
    booster.save_model(tmp_path / "m.txt")
    check_refit(adapt(booster) if form == "live" else load(tmp_path / "m.txt").adapter, CATEGORIES, labels)


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 2, "max_bin": 8, "monotone_constraints": "(0,-1,0,0)", "scale_pos_weight": 2},
        {"objective": "multi:softmax", "num_class": 2, "tree_method": "exact", "gamma": 3},
        {"num_parallel_tree": 2, "lambda": 7, "base_score": 0.2, "interaction_constraints": "[[0, 3]]"},
    ],
)
def test_a_live_xgboost_booster_has_its_settings(params):
    booster = xgboost.train({"objective": "binary:logistic"} | params, xgboost.DMatrix(NUMBERS, Y), 5)
    check_refit(adapt(booster), NUMBERS)
    assert "stored" in adapt(booster).recipe().description


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_depth": 1, "learning_rate": 0.05},
        {"max_depth": 3, "learning_rate": 0.1, "reg_lambda": 10, "reg_alpha": 0.5},
        {"max_depth": 9, "reg_lambda": 0, "min_child_weight": 0},
        {"min_child_weight": 4, "scale_pos_weight": 2},
        {"gamma": 1, "learning_rate": 0.1},
        {"gamma": 1, "learning_rate": 0.1, "tree_method": "exact"},
        {"max_leaves": 5, "max_depth": 0, "grow_policy": "lossguide"},
    ],
    ids=str,
)
def test_xgboost_settings_are_read_off_the_trees_of_a_file(tmp_path, settings):
    model = xgboost.XGBClassifier(n_estimators=40, n_jobs=1, **settings).fit(NUMBERS, Y)
    model.save_model(tmp_path / "m.ubj")
    reloaded = xgboost.XGBClassifier()
    reloaded.load_model(tmp_path / "m.ubj")
    for adapter in (load(tmp_path / "m.ubj").adapter, adapt(reloaded)):
        trainer = adapter.recipe()
        assert "read off" in trainer.description
        found = getattr(trainer, "params", None) or trainer.estimator.get_params()
        assert found.get("base_score") is None
        defaults = {"learning_rate": 0.3, "reg_lambda": 1, "reg_alpha": 0, "min_child_weight": 1, "gamma": 0}
        for name, default in defaults.items():
            value = default if found.get(name) is None else found[name]
            assert value == pytest.approx(settings.get(name, default), rel=0.03, abs=0.01), name
        gaps = scores(trainer.fit(TrainingData(NUMBERS, Y), 0), NUMBERS).reshape(len(Y), -1)[:, -1]
        gaps = np.abs(gaps - model.predict_proba(NUMBERS)[:, 1])
        assert gaps.mean() < 0.01


@pytest.mark.parametrize("blanks", [0, 1], ids=["complete", "blanks in one column"])
@pytest.mark.parametrize("method", ["hist", "exact"])
def test_an_xgboost_file_shows_whether_its_tree_method_was_exact(tmp_path, method, blanks):
    records = NUMBERS.assign(age=NUMBERS["age"].mask(NUMBERS.index % 5 < blanks))
    xgboost.XGBClassifier(**XGB, tree_method=method).fit(records, Y).save_model(tmp_path / "m.json")
    assert load(tmp_path / "m.json").adapter.recipe().params.get("tree_method", "hist") == method


TAKING_CATEGORIES = [
    one.set_params(categorical_features="from_dtype")
    for one in (
        HistGradientBoostingClassifier(max_iter=5),
        DecisionTreeClassifier(max_depth=2),
        RandomForestClassifier(2, max_depth=2, max_features=None, bootstrap=False),
    )
    if "categorical_features" in one.get_params()  # the last two from scikit-learn 1.10
]


@pytest.mark.parametrize("estimator", TAKING_CATEGORIES, ids=lambda one: type(one).__name__)
def test_trees_that_found_their_categories_by_type_are_refitted_on_text(estimator):
    refit = adapt(estimator.fit(CATEGORIES, Y)).recipe().fit(TrainingData(X, Y), 0)
    np.testing.assert_allclose(refit.predict_proba(X), estimator.predict_proba(CATEGORIES))


def test_an_xgboost_file_with_categories_is_refitted(tmp_path):
    xgboost.XGBClassifier(**XGB, enable_categorical=True).fit(CATEGORIES, Y).save_model(tmp_path / "m.json")
    check_refit(load(tmp_path / "m.json").adapter, CATEGORIES, tolerance=1e-3)


@pytest.mark.parametrize("trees", ["best", "all"])
def test_xgboost_is_refitted_with_the_chosen_trees(trees):
    model = xgboost.XGBClassifier(**XGB | {"n_estimators": 60}, early_stopping_rounds=5)
    booster = model.fit(NUMBERS, Y, eval_set=[NOISY], verbose=False).get_booster()
    refit = check_refit(wrap(booster, trees=trees).adapter, NUMBERS)
    assert refit.num_boosted_rounds() == model.best_iteration + (1 if trees == "best" else 6)


def test_an_mlflow_folder_gives_the_trainer_of_the_model_inside(tmp_path):
    model = DecisionTreeClassifier(max_leaf_nodes=4).fit(NUMBERS.to_numpy()[:12], Y[:12])
    folder = save_with_mlflow("sklearn", model, tmp_path, signed=NUMBERS, serialization_format="pickle")
    adapter = load(folder).adapter
    assert adapter.signature == list(NUMBERS)
    assert adapter.recipe().fit(TrainingData(NUMBERS, Y), 0).get_n_leaves() == 4


def test_listed_folds_become_as_many_plain_ones():
    model = LogisticRegressionCV(Cs=1, cv=list(KFold(3).split(X))).fit(NUMBERS, Y)
    assert adapt(model).recipe().fit(TrainingData(NUMBERS[:99], Y[:99]), 0).cv == 3


def test_folds_that_were_replaced_are_a_departure_also_inside_a_pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        grouped = make_pipeline(make_pipeline(CalibratedClassifierCV(GaussianNB(), cv=GroupKFold(3))))
        grouped.fit(NUMBERS, Y, groups=np.arange(len(Y)) % 9)
    fixed = fitted(CalibratedClassifierCV(GaussianNB(), cv=PredefinedSplit(np.arange(len(Y)) % 3)))
    for model in (grouped, fixed):
        recipe = adapt(model).recipe()
        assert "folds of its CalibratedClassifierCV" in recipe.for_release().departure
        assert scores(recipe.fit(TrainingData(NUMBERS[:99], Y[:99]), 0), NUMBERS).shape == (len(Y), 2)
    search = GridSearchCV(GaussianNB(), {}, cv=GroupKFold(2)).fit(NUMBERS, Y, groups=np.arange(len(Y)) % 9)
    for model in (search, fitted(CalibratedClassifierCV(GaussianNB(), cv=KFold(3)))):
        assert adapt(model).recipe().departure is None


def test_a_model_that_was_fitted_once_may_have_warm_start():
    adapter = adapt(fitted(RandomForestClassifier(3, warm_start=True)))
    assert adapter.recipe_of_a_fresh_fit().ladder(600)[0] == {"randomforestclassifier__min_samples_leaf": 5}
    with pytest.raises(NoRecipe, match="earlier fit"):
        adapt(calibrated_afterwards()).recipe_of_a_fresh_fit()


def test_a_failed_fit_names_its_step_and_no_value():
    steps = make_column_transformer((make_pipeline(StandardScaler(), KMeans(50)), ["age"]))
    recipe = adapt(fitted(steps, GaussianNB())).recipe()
    with pytest.raises(ValueError, match="n_samples=13") as raised:
        recipe.fit(TrainingData(NUMBERS[:13], Y[:13]), 0)
    summary = error_summary_without_values(raised.value, INPUTS)
    assert re.fullmatch(r"ValueError at \w+\.py:\d+ in its KMeans", summary)


class Untold(BaseEstimator):
    """Like NGBoost, it names no task, and none of its own attributes shows that it is fitted."""

    def fit(self, frame, labels):
        self.trees = [DecisionTreeRegressor(max_depth=2).fit(frame, labels)]
        return self

    def predict(self, frame):
        return self.trees[0].predict(frame)


def test_a_model_that_names_no_task_is_queried_or_sent_to_a_function():
    model = Untold().fit(NUMBERS, Y)
    refit = adapt(model).recipe().fit(TrainingData(NUMBERS, Y), 0)
    np.testing.assert_array_equal(refit.predict(NUMBERS), model.predict(NUMBERS))
    with pytest.raises(InputError, match="or a function"):
        adapt(Untold())


@pytest.mark.parametrize("library", [xgboost, lightgbm])
def test_a_custom_objectives_margins_are_refused_as_such(library):
    def objective(margins, records):
        chance = 1 / (1 + np.exp(-margins))
        return chance - records.get_label(), chance * (1 - chance)

    if library is xgboost:
        booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(NUMBERS, Y), 30, obj=objective)
    else:
        booster = lightgbm.train({"objective": objective, "verbose": -1}, lightgbm.Dataset(NUMBERS, Y), 30)
    with pytest.raises(InputError, match=r"logit|objective") as raised:
        Checked(booster, NUMBERS.assign(y=Y), label="y", secret="marital")
    assert "logarithm" not in str(raised.value)


@pytest.mark.parametrize("loss", ["Poisson", "Tweedie:variance_power=1.5", "RMSE", "Logloss"])
def test_a_catboost_file_and_its_copies_predict_as_the_original_does(tmp_path, loss):
    kind = catboost.CatBoostClassifier if loss == "Logloss" else catboost.CatBoostRegressor
    model = kind(loss_function=loss, **QUIET_CATBOOST).fit(NUMBERS, Y)
    model.save_model(tmp_path / "m.cbm")
    adapter = load(tmp_path / "m.cbm").adapter
    for other in (adapter.fitted(), adapter.recipe().for_release().fit(TrainingData(NUMBERS, Y), 0)):
        assert type(other) is kind
        np.testing.assert_allclose(other.predict(NUMBERS), model.predict(NUMBERS))


def fitted(*steps):
    return make_pipeline(*steps).fit(NUMBERS, Y)


def calibrated_afterwards():
    inner = GaussianNB().fit(NUMBERS, Y)
    try:
        from sklearn.frozen import FrozenEstimator
    except ImportError:  # before scikit-learn 1.6
        return fitted(CalibratedClassifierCV(inner, cv="prefit"))
    return fitted(CalibratedClassifierCV(FrozenEstimator(inner)))


def hidden_in_a_closure():
    inner = GaussianNB().fit(NUMBERS, Y)
    return fitted(FunctionTransformer(lambda frame: inner.predict_proba(frame)), GaussianNB())  # noqa: PLW0108


def stopped_inside_a_wrapper():
    inner = xgboost.XGBClassifier(**XGB, early_stopping_rounds=2)
    return CalibratedClassifierCV(inner, cv=2).fit(NUMBERS, Y, eval_set=[NOISY], verbose=False)


def saved_xgboost(**params):
    booster = xgboost.train({"objective": "binary:logistic"} | params, xgboost.DMatrix(NUMBERS, Y), 4)
    return xgboost.Booster(model_file=booster.save_raw())


def with_renamed_setting():
    model = Bayes().fit(NUMBERS, Y)
    model.get_params = lambda deep: {"other": 1}
    return model


class Network:
    """Like a PyTorch module, it is trained in place."""

    def __init__(self, weights):
        self.weights = weights

    def parameters(self):
        return iter(self.weights)


class Net(Bayes):
    def __init__(self, smoothing):
        self.smoothing, self.inner_ = smoothing, GaussianNB()


class Searching(Bayes):
    def fit(self, frame, labels, time_budget=None):
        return super().fit(frame, labels)


def test_a_part_without_weights_is_no_earlier_fit():
    check_refit(adapt(Net(Network([])).fit(NUMBERS, Y)), NUMBERS)


def selector():
    return SelectFromModel(LogisticRegression().fit(NUMBERS, Y), prefit=True)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (calibrated_afterwards, "earlier fit"),
        (hidden_in_a_closure, "GaussianNB builds on an earlier fit"),
        (lambda: fitted(selector(), GaussianNB()), "SelectFromModel builds on an earlier fit"),
        (lambda: fitted(KMeans(2, init=NUMBERS[:2].to_numpy()), GaussianNB()), "KMeans builds on"),
        (lambda: fitted(LogisticRegression(warm_start=True)), "earlier fit"),
        (lambda: fitted(LogisticRegressionCV(Cs=1, cv=PredefinedSplit(np.arange(600) % 2 - 1))), "fixed way"),
        (lambda: Net(Network([np.ones(2)])).fit(NUMBERS, Y), "Network builds on an earlier fit"),
        (lambda: Searching().fit(NUMBERS, Y, time_budget=1), "Searching searches for a model"),
        (stopped_inside_a_wrapper, "stopped early"),
        (with_renamed_setting, "cannot copy its Bayes"),
        (lambda: saved_xgboost(booster="gblinear"), "does not keep its settings"),
        (lambda: saved_xgboost(num_parallel_tree=2, subsample=0.5), "does not keep its settings"),
        (lambda: saved_xgboost(booster="dart", rate_drop=0.9), "does not keep its settings"),
        (lambda: saved_xgboost(gamma=1e6), "do not show them"),
        (
            lambda: skl2onnx.to_onnx(GaussianNB().fit(NUMBERS.to_numpy(), Y), NUMBERS.to_numpy("f")[:1]),
            "ONNX",
        ),
        (lambda: lambda frame: frame["age"] > 40, "function"),
    ],
)
def test_a_model_that_cannot_be_refitted_says_why(make, reason):
    model = make()
    before = state_digest(model)
    with pytest.raises(NoRecipe, match=reason):
        adapt(model).recipe()
    assert state_digest(model) == before
