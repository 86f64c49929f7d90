"""Every family's ladder, leaving out inputs, and coarser answers."""

import catboost
import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from attrisk.core.locations import Location
from attrisk.data.staging import stage
from attrisk.feed.binding import bind
from attrisk.hardening.changes import (
    Candidate,
    CoarserAnswers,
    Recipes,
    coarsening_lines,
    dropped_inputs,
    kept_converters,
)
from attrisk.models.kinds import adapt, load_file
from attrisk.models.loading import wrap_model
from attrisk.models.recipe import TrainingData
from attrisk.models.sources import ModelFile
from attrisk.references.refitting import Refitter
from attrisk.spec.model import ModelSpec
from tests.hardening.support import (
    CAT,
    CATEGORIES,
    CODES,
    INPUTS,
    LIGHT,
    NOISE,
    PEOPLE,
    booster,
    light_booster,
)
from tests.support import fit_pipeline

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
    linear_model.LogisticRegression(C=np.inf),
    linear_model.LogisticRegression(C=1e10),
    *(
        linear_model.LogisticRegression(**off)
        for off in ({"penalty": None}, {"alpha": 0})
        if off.keys() <= linear_model.LogisticRegression().get_params().keys()  # scikit-learn 1.10 swaps them
    ),
    linear_model.SGDRegressor(penalty=None, random_state=0),
    linear_model.Ridge(),
    linear_model.Ridge(alpha=0),
    svm.SVR(C=1e4),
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
    recipe = adapt(model).recipe()
    ladder = recipe.ladder(300)
    assert len(ladder) >= 4
    assert (
        learnt(recipe.with_settings(ladder[-1]).fit(TrainingData(NOISE, PEOPLE.ill.to_numpy()), 0))
        < learnt(model) / 2
    )


def test_no_rung_is_looser_than_the_model_and_no_preparing_step_changes():
    strict = xgboost.XGBClassifier(
        max_depth=3, min_child_weight=30, learning_rate=0.01, n_estimators=5, n_jobs=1
    )
    model = make_pipeline(SelectFromModel(tree.DecisionTreeClassifier()), strict).fit(NOISE, PEOPLE.ill)
    depth, weight = "xgbclassifier__max_depth", "xgbclassifier__min_child_weight"
    expected = [{depth: 2}, {depth: 2, weight: 40}, {depth: 2, weight: 80}]
    assert adapt(model).recipe().ladder(300) == expected


def test_a_stack_with_the_default_final_estimator_has_its_members_ladders():
    model = ensemble.StackingClassifier([("a", tree.DecisionTreeClassifier())], cv=2).fit(NOISE, PEOPLE.ill)
    assert adapt(model).recipe().ladder(300)[0] == {"a__min_samples_leaf": 5}


class FixedTree(tree.DecisionTreeClassifier):
    def __init__(self):
        super().__init__(min_samples_leaf=100)


@pytest.mark.parametrize(
    "model",
    [FixedTree(), naive_bayes.MultinomialNB(alpha=np.ones(12)), linear_model.LinearRegression()],
    ids=lambda model: type(model).__name__,
)
def test_a_setting_that_cannot_be_compared_or_changed_gives_no_rung(model):
    assert adapt(model.fit(NOISE.abs(), PEOPLE.ill)).recipe().ladder(300) == []


@pytest.mark.parametrize("name", ["min_data_in_leaf", "min_data", "min_samples_leaf", "min_child_samples"])
def test_lightgbms_ladder_changes_the_names_that_count(name):
    model = lightgbm.LGBMClassifier(n_estimators=50, eta=0.5, **{name: 30}, **LIGHT).fit(NOISE, PEOPLE.ill)
    recipe = adapt(model).recipe()
    refits = [
        recipe.with_settings(rung).fit(TrainingData(NOISE, PEOPLE.ill), 0) for rung in recipe.ladder(300)
    ]
    used = [adapt(refit.booster_).recipe().params for refit in refits]
    assert {params["min_data_in_leaf"] for params in used} == {30, 40}
    assert used[-1]["learning_rate"] == 0.06


def test_rounding_makes_no_rate_higher():
    model = ensemble.AdaBoostClassifier(n_estimators=300, learning_rate=0.06668).fit(
        NOISE[:20], PEOPLE.ill[:20]
    )
    assert max(rung["learning_rate"] for rung in adapt(model).recipe().ladder(300)) < 0.06668


@pytest.mark.parametrize("own", [60, 0.2])
def test_baggings_samples_may_be_a_number_or_a_share(own):
    model = ensemble.BaggingClassifier(n_estimators=2, max_samples=own).fit(NOISE, PEOPLE.ill)
    shares = [rung.get("max_samples") for rung in adapt(model).recipe().ladder(300)]
    assert [share for share in shares if share] == [0.1, 0.05, 0.03, 0.02, 0.01]


def refitted(model, records, candidate):
    table = stage({"train": records.assign(ill=PEOPLE.ill)})
    target = bind(wrap_model("m", model, ModelSpec()), table, "ill")
    recipes = Recipes(None, target.model.adapter.recipe())
    recipe = recipes.of(candidate, target.converters, for_release=True)
    refitter = Refitter(
        recipe, kept_converters(target.converters, candidate), target.task, table.columns["ill"]
    )
    lines = recipes.changeable.lines(candidate.settings, *dropped_inputs(target.converters, candidate))
    lines += coarsening_lines(recipes.changeable.estimator, candidate) if candidate.answers else []
    return refitter.train(table.read("train", 0, 300), 0), "\n".join(lines)


def by_place(*places):
    encode = ColumnTransformer([("texts", OneHotEncoder(), list(places))], remainder="passthrough")
    return make_pipeline(encode, tree.DecisionTreeClassifier(random_state=0))


HISTOGRAM = ensemble.HistGradientBoostingClassifier


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("records", "form", "original", "expected"),
    [
        (INPUTS, lambda frame: frame, by_place(1, 2), by_place(1)),
        (CODES, np.asarray, by_place(1, 2), by_place(1)),
        (
            INPUTS,
            lambda frame: frame,
            *(make_pipeline(make_union(one[0]), one[1]) for one in (by_place(1, 2), by_place(1))),
        ),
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
    np.testing.assert_allclose(model.predict_proba(rest), own)


def test_catboosts_threshold_is_kept():
    original = catboost.CatBoostClassifier(**CAT).fit(NOISE, PEOPLE.ill)
    original.set_probability_threshold(0.3)
    model, _ = refitted(original, NOISE, Candidate({"depth": 2}))
    np.testing.assert_array_equal(model.predict(NOISE), model.predict_proba(NOISE)[:, 1] > 0.3)


def searched(estimator, setting):
    return GridSearchCV(estimator, {setting: np.array([2, 3])}, cv=2)


FOREST = ensemble.RandomForestRegressor(5, random_state=3)
BY_PLACE = ColumnTransformer([("all", StandardScaler(), slice(12))])
WATCHED = {"eval_set": [(NOISE[:99] + 1, PEOPLE.ill[:99])], "verbose": False}


@pytest.mark.parametrize(
    ("original", "setting", "fit_params"),
    [
        (searched(Pipeline([("m", FOREST)]), "m__max_features"), "m__max_depth", {}),
        (make_pipeline(StandardScaler(), searched(FOREST, "max_features")), "gridsearchcv__max_depth", {}),
        (TransformedTargetRegressor(searched(FOREST, "max_features")), "regressor__max_depth", {}),
        (xgboost.XGBRegressor(early_stopping_rounds=2, subsample=0.7, random_state=3), "max_depth", WATCHED),
        (catboost.CatBoostRegressor(**CAT, random_seed=3), "depth", {}),
        (Pipeline([("by_place", BY_PLACE), ("m", FOREST)]), "m__max_depth", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_lines_to_paste_give_the_new_model_whatever_its_training_settled(original, setting, fit_params):
    scope = {"model": clone(original)}
    fitted = clone(original).fit(NOISE, PEOPLE.ill, **fit_params)
    model, code = refitted(fitted, NOISE, Candidate({setting: 2}))
    exec(code, scope)
    own = scope["model"].fit(NOISE, PEOPLE.ill, **fit_params)
    np.testing.assert_allclose(model.predict(NOISE.to_numpy()), own.predict(NOISE))


@pytest.mark.parametrize("seed", [{}, {"seed": 3}])
@pytest.mark.parametrize(
    ("train", "records", "params"),
    [
        (xgboost.train, xgboost.DMatrix, {"objective": "binary:logistic", "subsample": 0.7}),
        (lightgbm.train, lightgbm.Dataset, {"objective": "binary", "feature_fraction": 0.5, **LIGHT}),
    ],
)
def test_the_lines_to_paste_give_the_new_booster(train, records, params, seed):
    scope = {"params": params | seed}
    original = train(scope["params"], records(NOISE, PEOPLE.ill), 7)
    model, code = refitted(original, NOISE, Candidate({"max_depth": 2}))
    exec(code, scope)
    own = train(scope["params"], records(NOISE, PEOPLE.ill), scope["num_boost_round"])
    np.testing.assert_allclose(*(adapt(one).predict(NOISE).probabilities for one in (model, own)), atol=1e-6)


@pytest.mark.parametrize(
    ("estimator", "answers", "allowed"),
    [
        (linear_model.LogisticRegression(), CoarserAnswers(), {0, 1}),
        (linear_model.Ridge(), CoarserAnswers(1), set(np.arange(-9, 19) / 10)),
    ],
)
def test_coarser_answers_are_what_the_lines_to_paste_give(estimator, answers, allowed, tmp_path):
    original = fit_pipeline(estimator, PEOPLE, "ill")
    model, code = refitted(original, INPUTS, Candidate(answers=answers))
    assert not hasattr(model, "predict_proba")
    assert set(model.predict(INPUTS)) <= allowed
    scope = {"model": original}
    exec(code, scope)
    np.testing.assert_array_equal(
        scope["model"].fit(INPUTS, PEOPLE.ill).predict(INPUTS), model.predict(INPUTS)
    )
    skops.io.dump(model, tmp_path / "m.skops")
    assert load_file(ModelFile(Location.of(tmp_path / "m.skops"))).kind
