"""Grids, the budget, the counts and the query hash."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from attrisk.core.errors import InputError
from attrisk.data.secret_building import build_secret
from attrisk.queries import planner
from attrisk.queries.enumeration import deduplicate
from attrisk.queries.grid import Axis, Grid
from attrisk.queries.method_choice import Method
from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.sections import QuerySpec
from tests.queries.scenes import Scene, assert_tallies, every_answer, fitted, one_hot, people, raw_numbers


@pytest.fixture(scope="module")
def scene():
    frame = people()
    return Scene(fitted(one_hot(LogisticRegression()), frame), frame)


@pytest.mark.parametrize("seed", range(5))
def test_patterns_equal_a_groupby(seed):
    """Enough wide columns to overflow one 64-bit key."""
    random = np.random.default_rng(seed)
    distinct = pd.DataFrame({index: random.integers(-1, 10**6, 40, np.int32) for index in range(8)})
    frame = distinct.sample(500, replace=True, random_state=seed).assign(
        x=random.choice([np.nan, 0.5, 2], 500)
    )
    patterns = deduplicate([frame[name].to_numpy() for name in frame], 500)
    assert np.array_equal(patterns.of, frame.groupby(list(frame), sort=False, dropna=False).ngroup())
    assert np.array_equal(patterns.first, np.flatnonzero(~frame.duplicated()))


def test_a_sample_is_balanced_on_each_axis_and_spread_over_pairs():
    grid = Grid(tuple(Axis({f"c{index}": np.arange(size)}) for index, size in enumerate([4, 4, 50, 10**6])))
    sampled = grid.sampled(1000)
    (points,) = sampled.chunks(1000)
    values = [axis.columns[f"c{index}"][points.picks[index]] for index, axis in enumerate(sampled.axes)]
    np.testing.assert_allclose(np.bincount(values[2], points.weights), 1 / 50)
    np.testing.assert_allclose(np.bincount(values[3] // 10_000, points.weights), 1 / 100)
    # Independent draws would stray by 0.008 on average.
    np.testing.assert_allclose(np.bincount(values[0] * 4 + values[1], points.weights), 1 / 16, atol=0.004)


@pytest.mark.parametrize("budget", [10**8, 600])
def test_the_counts_are_what_the_model_sees(scene, budget, tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "_UNIT_QUERIES", 200)
    seen = []

    def counting(frame):
        seen.append(frame)
        return scene.model.predict_proba(frame)

    counted = Scene(counting, scene.frame)
    plan = counted.plan("job", "age", budget=budget)
    seen.clear()
    (counts,) = counted.run(tmp_path, plan)
    queries = pd.concat(seen)
    assert counts.querying.logical == 300 * 2 * 6 * 7
    assert counts.physical == plan.physical == len(queries) <= budget
    assert not queries.duplicated().any()
    assert counts.units > 1
    assert plan.exact == (budget > 600) == ("sample" not in plan.method)
    per_candidate = [
        set(part.drop(columns="secret").itertuples(index=False)) for _, part in queries.groupby("secret")
    ]
    assert per_candidate[0] == per_candidate[1]


def test_a_sample_is_near_the_whole(scene):
    whole, sampled = (scene.plan("job", "age", "gain", budget=budget) for budget in (10**8, 6 * 64))
    assert sampled.points <= 64 < whole.points
    ours, truth = (plan.strategy.tallier(scene.target).tally(scene.records())[0] for plan in (sampled, whole))
    np.testing.assert_allclose(ours.probability, truth.probability, atol=0.02)


def test_a_budget_too_small_is_refused_with_the_number_needed(scene):
    patterns = len(scene.frame.drop_duplicates(["town", "gain"]))
    with pytest.raises(
        InputError, match=rf"(?s)'age', 'job' unknown.* {patterns * 2 * 16} .*queries\.budget"
    ):
        scene.plan("job", "age", budget=patterns * 2 * 16 - 1)
    assert not scene.plan("job", "age", budget=patterns * 2 * 16).exact
    with pytest.raises(InputError, match="the budget is 100"):
        scene.plan(budget=100)


def test_hundreds_of_unknown_columns_still_have_a_count_that_fits_a_float():
    frame = pd.DataFrame(np.random.default_rng(0).random((100, 200))).add_prefix("x")
    frame = frame.assign(secret=frame.index % 2, label=(frame.x0 + frame.index % 2 / 2 > 0.7).astype(int))
    plan = Scene(fitted(DecisionTreeClassifier(), frame), frame).plan(*frame.filter(like="x"))
    assert (plan.exact, plan.points, float(plan.logical)) == (True, 100**200, 1e300)


def test_an_ensemble_is_exact_beyond_the_budget_until_that_costs_too_much():
    frame = people().assign(gain=np.random.default_rng(0).random(300), age=np.arange(300))
    scene = Scene(fitted(one_hot(HistGradientBoostingClassifier(max_iter=10)), frame), frame)
    roomy, tight = (scene.plan("age", "gain", budget=budget) for budget in (10**6, 10**3))
    assert (roomy.exact, roomy.strategy.method, roomy.physical) == (True, Method.TREES, 0)
    assert not tight.exact


def test_unknown_columns_can_be_sent_as_missing(scene, tmp_path):
    frame = people(missing=True)
    model = fitted(raw_numbers(HistGradientBoostingClassifier(max_iter=10)), frame)
    complete = Scene(model, frame.dropna())
    plan = complete.plan("job", "age", unknown_as_missing=True)
    assert (plan.points, plan.exact) == (1, True)
    assert plan.hash != complete.plan("job", "age").hash
    complete.run(tmp_path, plan)
    blanked = complete.frame.assign(job=np.nan, age=np.nan).astype({"job": object})
    assert_tallies(complete.read(tmp_path, plan).tallies, every_answer(model.predict_proba, blanked))
    with pytest.raises(InputError, match="does not take missing values in 'age'"):
        scene.plan("age", unknown_as_missing=True)


@pytest.mark.parametrize("path", [Method.PLAIN, Method.LOOK_UP, Method.TREES])
def test_one_hot_groups_change_together(path):
    frame = people(candidates=3).drop(columns="town")
    dummies = pd.get_dummies(frame, dtype=int)
    model = fitted(DecisionTreeClassifier(min_samples_leaf=3), dummies)
    scene = Scene(model, dummies, {"column": "age"})
    secret, job = (
        build_secret(SensitiveSpec(column=name), scene.table, [c for c in dummies if c.startswith(name)])
        for name in ("secret", "job")
    )
    plan = planner.plan_queries(
        scene.target, scene.table, secret, ("job",), QuerySpec(), others=[secret, job]
    )
    assert plan.points == 6

    def predict(queries):
        return model.predict_proba(pd.get_dummies(queries, dtype=int)[model.feature_names_in_])

    tallies = replace(plan.strategy, method=path).tallier(scene.target).tally(scene.records())[0]
    assert_tallies(tallies, every_answer(predict, frame, ["job"]))


def test_the_hash_names_what_decides_the_answers_and_nothing_else(scene):
    frame, own = scene.frame, scene.plan("job").hash
    same = [
        scene.plan("job", shard_rows=7, log_each_up_to=0, budget=10**7),
        Scene(scene.model, frame.assign(subgroup=frame.index % 2)).plan("job"),
    ]
    assert {plan.hash for plan in same} == {own}
    other = [
        scene.plan(),
        scene.plan("town"),
        scene.plan("job", shortcuts=False),
        replace(scene, name="renamed").plan("job"),
        replace(scene, holdout=frame.head(5)).plan("job"),
        replace(scene, sensitive={"column": "town"}).plan("job"),
        replace(scene, model=fitted(one_hot(LogisticRegression(C=0.1)), frame)).plan("job"),
        replace(scene, frame=frame.assign(age=frame.age.where(frame.index != 299, 99))).plan("job"),
        replace(scene, frame=frame.assign(label=frame.label.mask(frame.index == 0))).plan("job"),
    ]
    assert len({own, *(plan.hash for plan in other)}) == 1 + len(other)
