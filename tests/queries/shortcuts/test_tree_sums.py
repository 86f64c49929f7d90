"""Every exact tree path equals brute force, over random small tables and models."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from attrisk.models.trees import NoShortcut
from attrisk.queries import planner
from attrisk.queries.method_choice import Method, self_check
from attrisk.queries.shortcuts import tree_traversal as traversal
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


def imputed(estimator):
    parts = [("texts", OrdinalEncoder(encoded_missing_value=-1), TEXTS)]
    return make_pipeline(ColumnTransformer(parts, remainder=SimpleImputer(add_indicator=True)), estimator)


def framed(estimator):
    parts = [("numbers", StandardScaler(), NUMBERS)]
    return make_pipeline(
        ColumnTransformer(parts, remainder="passthrough").set_output(transform="pandas"), estimator
    )


def lgb(**options):
    small = {"min_child_samples": 4, "min_data_per_group": 4, "cat_smooth": 1, "max_cat_to_onehot": 2}
    return lightgbm.LGBMClassifier(n_estimators=6, num_leaves=12, n_jobs=1, verbose=-1, **small, **options)


def histogram(**options):
    return HistGradientBoostingClassifier(max_iter=6, min_samples_leaf=4, max_leaf_nodes=12, **options)


# Each is a model, and whether it is given pandas categories.
MODELS = {
    "tree": (lambda: one_hot(DecisionTreeClassifier(min_samples_leaf=2)), False),
    "tree, imputed": (lambda: imputed(DecisionTreeClassifier(class_weight="balanced", max_depth=7)), False),
    "tree, missing values": (lambda: raw_numbers(DecisionTreeClassifier(min_samples_leaf=2)), False),
    "forest, missing values": (lambda: raw_numbers(RandomForestClassifier(3, min_samples_leaf=2)), False),
    "extra tree": (lambda: imputed(ExtraTreeClassifier(min_samples_leaf=3)), False),
    "forest with ties": (lambda: one_hot(RandomForestClassifier(4)), False),
    "extra trees": (lambda: imputed(ExtraTreesClassifier(3, min_samples_leaf=3)), False),
    "gradient boosting": (lambda: imputed(GradientBoostingClassifier(n_estimators=5, subsample=0.7)), False),
    "histogram": (lambda: raw_numbers(histogram()), False),
    "histogram, categories": (lambda: histogram(categorical_features="from_dtype"), True),
    "histogram, codes": (lambda: imputed(histogram(categorical_features=[1, 2])), False),
    "xgboost": (lambda: one_hot(xgb()), False),
    "xgboost, sparse": (lambda: raw_numbers(xgb(), sparse=True), False),
    "xgboost, zero is missing": (lambda: raw_numbers(xgb(missing=0.0)), False),
    "xgboost, dart": (lambda: one_hot(xgb(booster="dart", rate_drop=0.4)), False),
    "xgboost, forest": (lambda: one_hot(xgb(num_parallel_tree=2, subsample=0.6)), False),
    "xgboost, categories": (lambda: xgb(enable_categorical=True, max_cat_to_onehot=3), True),
    "xgboost, categories in a pipeline": (lambda: framed(xgb(enable_categorical=True)), True),
    "lightgbm": (lambda: raw_numbers(lgb(sigmoid=0.7), sparse=True), False),
    "lightgbm, zero is missing": (lambda: raw_numbers(lgb(zero_as_missing=True)), False),
    "lightgbm, forest": (lambda: one_hot(lgb(boosting_type="rf", subsample=0.6, subsample_freq=1)), False),
    "lightgbm, categories": (lgb, True),
}
TWO_CLASSES = {
    "tree": (lambda: DecisionTreeClassifier(max_depth=6, categorical_features=TEXTS), True),
    "forest": (lambda: RandomForestClassifier(3, categorical_features="from_dtype"), True),
    "forest, codes": (lambda: imputed(RandomForestClassifier(3, categorical_features=[1, 2])), False),
}
"""These take categories from scikit-learn 1.10, and only for two classes."""


def assert_exact(scene, predict, unknown, monkeypatch, records=25):
    """Both ways of descending agree with brute force."""
    answers = every_answer(predict, scene.frame, unknown, records=records)
    strategy = replace(scene.plan(*unknown, shortcuts=False).strategy, method=Method.TREES)
    tolerance = 1e-6 if "XGB" in scene.target.kind else 1e-9
    for visit_cost in (0, 10**6):
        monkeypatch.setattr(traversal, "_VISIT_COST", visit_cost)
        assert_tallies(strategy.tallier(scene.target).tally(scene.records(records))[0], answers, tolerance)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("classes", "missing"), [(2, True), (3, False)])
def test_sums_equal_brute_force(name, classes, missing, monkeypatch):
    seed = list(MODELS).index(name) * 10 + classes
    random = np.random.default_rng(seed)
    make, takes_categories = MODELS[name]
    frame = people(seed, classes=classes, candidates=int(random.integers(2, 4)), missing=missing)
    frame = with_categories(frame) if takes_categories else frame
    model = fitted(make(), frame)
    unknown = random.permutation(["job", "town", *NUMBERS])[: random.integers(1, 5)].tolist()
    assert_exact(Scene(model, frame), model.predict_proba, unknown, monkeypatch)


if "categorical_features" in DecisionTreeClassifier().get_params():

    @pytest.mark.parametrize("missing", [False, True])
    @pytest.mark.parametrize("name", TWO_CLASSES)
    def test_sums_over_plain_trees_with_categories(name, missing, monkeypatch):
        make, takes_categories = TWO_CLASSES[name]
        frame = with_categories(people(missing=missing)) if takes_categories else people(missing=missing)
        model = fitted(make(), frame)
        assert_exact(Scene(model, frame), model.predict_proba, ["job", "town", "age"], monkeypatch)


def test_exponential_loss(monkeypatch):
    frame = people()
    model = fitted(
        one_hot(GradientBoostingClassifier(loss="exponential", n_estimators=5, init="zero")), frame
    )
    assert_exact(Scene(model, frame), model.predict_proba, ["job", "age"], monkeypatch)


def test_a_tree_without_splits(monkeypatch):
    frame = people()
    for estimator in (DecisionTreeClassifier(min_samples_leaf=200), lgb(min_split_gain=1e9), xgb(gamma=1e9)):
        model = fitted(one_hot(estimator), frame)
        assert_exact(Scene(model, frame), model.predict_proba, ["job", "age"], monkeypatch, records=3)


def test_early_stopping_leaves_out_the_later_trees(monkeypatch):
    frame, later = (with_categories(people(seed, missing=True)) for seed in (0, 1))
    inputs, check = frame.drop(columns="label"), [(later.drop(columns="label"), later["label"])]
    model = xgboost.XGBClassifier(
        early_stopping_rounds=4, learning_rate=0.9, enable_categorical=True, n_jobs=1
    )
    model.fit(inputs, frame["label"], eval_set=check, verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    for given in (model, model.get_booster()):
        assert_exact(Scene(given, frame), model.predict_proba, ["job", "gain"], monkeypatch)

    booster = fitted(lgb(), frame).booster_
    booster.best_iteration = 3
    assert_exact(Scene(booster, frame), booster.predict, ["job", "gain"], monkeypatch)


def test_a_tree_trained_on_a_bare_array(monkeypatch):
    frame = people().assign(**{name: lambda f, name=name: f[name].str[-1].astype(int) for name in TEXTS})
    model = DecisionTreeClassifier(random_state=0).fit(frame.drop(columns="label").to_numpy(), frame["label"])
    assert_exact(
        Scene(model, frame), lambda f: model.predict_proba(f.to_numpy()), ["age", "job"], monkeypatch
    )


def test_a_sampled_grid_gives_the_same_sums_by_either_path():
    frame = people(missing=True)
    scene = Scene(fitted(raw_numbers(histogram()), frame), frame)
    plan = scene.plan("job", "age", "gain", budget=300, shortcuts=False)
    assert not plan.exact
    (plain, asked_plainly), (summed, asked) = (
        replace(plan.strategy, method=path).tallier(scene.target).tally(scene.records())
        for path in (Method.PLAIN, Method.TREES)
    )
    np.testing.assert_allclose(summed.confidence, plain.confidence, atol=1e-12)
    assert asked == 0 < asked_plainly


def test_a_tree_is_exact_over_a_grid_beyond_64_bits(tmp_path):
    """Where the tree looks at two of many unknown columns, brute force over those two is the truth."""
    frame = people()
    noise = {f"noise{index}": np.arange(len(frame)) * (index + 1.0) for index in range(9)}
    training = frame.assign(**dict.fromkeys(noise, 0.0))
    model = fitted(raw_numbers(DecisionTreeClassifier(min_samples_leaf=3)), training)
    scene = Scene(model, frame.assign(**noise))
    plan = scene.plan("age", "job", *noise, budget=1)
    (counts,) = scene.run(tmp_path, plan)
    assert (plan.exact, counts.physical, counts.querying.logical) == (True, 0, 300 * 2 * 7 * 6 * 300**9)
    assert_tallies(
        scene.read(tmp_path, plan).tallies, every_answer(model.predict_proba, training, ["age", "job"])
    )


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (lgb(linear_tree=True), "linear models"),
        (GradientBoostingClassifier(n_estimators=3, init=LogisticRegression()), "another model"),
        (xgboost.XGBClassifier(n_estimators=3, booster="gblinear"), "no trees"),
    ],
)
def test_what_is_no_sum_of_leaves_is_enumerated(estimator, reason):
    frame = people()
    model = fitted(one_hot(estimator), frame)
    scene = Scene(model, frame)
    plan = scene.plan("job", "age", log_each_up_to=0)
    assert plan.strategy.method is not Method.TREES
    assert reason in plan.notes[0]
    tallies = plan.strategy.tallier(scene.target).tally(scene.records(10))[0]
    assert_tallies(tallies, every_answer(model.predict_proba, frame, ["job", "age"], records=10), 1e-6)


@pytest.mark.parametrize("unknown", [("job", "town"), ("gain", "job", "town")], ids=["known", "unknown"])
@pytest.mark.parametrize("name", ["tree, missing values", "histogram", "xgboost"])
def test_the_self_check_catches_inverted_missing_directions(name, unknown, monkeypatch):
    """In each of 20 tables, a few records have no gain, which bears on their label."""
    own = traversal.read_trees

    def inverted(*arguments):
        trees, encoder = own(*arguments)
        return replace(trees, nodes=replace(trees.nodes, missing_left=~trees.nodes.missing_left)), encoder

    for seed in range(20):
        frame = people(seed, 1_000)
        blank = frame.sample(8, random_state=seed).index
        frame.loc[blank, ["gain", "label"]] = np.nan, 1
        scene = Scene(fitted(MODELS[name][0](), frame), frame)
        plan = scene.plan(*unknown, shortcuts=False)
        strategy = replace(plan.strategy, method=Method.TREES)
        probe = planner._probe(scene.target, scene.table, scene.secret, scene.target.inputs)
        self_check(strategy, scene.target, probe)
        with monkeypatch.context() as patch:
            patch.setattr("attrisk.queries.method_choice.read_trees", inverted)
            with pytest.raises(NoShortcut, match="differed"):
                self_check(strategy, scene.target, probe)
