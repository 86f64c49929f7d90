"""Private boosting sees people only through the curator, learns, and comes out as an ordinary model."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import r2_score, roc_auc_score

from attrisk.guarantee import boosting, trainer
from attrisk.guarantee.boosting import boost
from attrisk.guarantee.curator import LIST_DELTA, SENSITIVITY, Curator, rho_for
from attrisk.guarantee.exporting import draw_of, pipeline_of
from attrisk.guarantee.trainer import fit

TASKS = ["two", "three", "amount"]


def people(count, seed):
    random = np.random.default_rng(seed)
    age, town = random.normal(50, 12, count), random.choice(["a", "b", "c"], count)
    is_blank = random.random(count) < 0.2
    amount = (age - 50) / 6 + 2 * (town == "b") - 2 * is_blank + random.normal(size=count)
    return pd.DataFrame(
        {
            "age": age,
            "town": pd.Series(town, dtype=object).mask(random.random(count) < 0.05),
            "pay": np.where(is_blank, np.nan, random.lognormal(10, 1, count)),
            "id": [f"p{seed}-{place}" for place in range(count)],
            "weight": random.uniform(1, 9, count),
            "two": np.where(amount > 0.5, "yes", "no"),
            "three": np.digitize(amount, [-1, 1.5]) + 0.5,
            "amount": 1e6 + 1e3 * amount,
        }
    )


INPUTS = ["age", "town", "pay", "id"]


def boosted(table, task, weights=None):
    curator = Curator(rho_for(0.05), np.arange(len(table)))
    return boost(table[INPUTS], table[task], weights, curator, is_regressor=task == "amount")


class Taped(Curator):
    """Notes each exact answer. With `earlier`, it gives that one's noisy answers again."""

    def __init__(self, table, earlier=None):
        super().__init__(rho_for(0.05), pd.factorize(table.id)[0])
        self.exact, self.noisy, self.earlier = [], [], earlier

    def _released(self, mechanism, exact, *cost):
        noisy = super()._released(mechanism, exact, *cost)
        self.exact.append(exact)
        self.noisy.append(self.earlier.noisy[len(self.noisy)] if self.earlier else noisy)
        return self.noisy[-1]


def odd_person(random, task):
    """Make one to 300 records, each with values that are ordinary or far beyond that."""
    count = random.choice([1, 2, 7, 300])
    numbers = [np.nan, 0, -0.0, 50, 1e-40, -1e12, 1e300, np.inf, -np.inf]
    labels = {"two": ["yes", "no", "own"], "three": [0.5, 2.5, 9.0], "amount": [0, 1e6, 1e300, -1e20]}
    cells = {
        "age": numbers,
        "pay": numbers,
        "town": ["a", "own", None],
        "weight": [0, 1, 1e30],
        task: labels[task],
    }
    return pd.DataFrame({name: random.choice(own, count) for name, own in cells.items()}).assign(id="odd")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(8))
def test_one_person_moves_each_answer_within_its_sensitivity_and_reaches_the_model_in_no_other_way(
    task, seed, monkeypatch
):
    random, seeded = np.random.default_rng(seed), np.random.default_rng
    others = people(1_500, seed)
    others["id"] = others.id.take(random.integers(1_500, size=1_500)).to_numpy()  # some have several records
    everybody = pd.concat([others, odd_person(random, task)], ignore_index=True)
    monkeypatch.setattr(boosting, "TREES", 20)
    monkeypatch.setattr(np.random, "default_rng", lambda: seeded(seed))

    def trained(table, curator):
        monkeypatch.setattr(trainer, "Curator", lambda rho, people: curator)
        settings = {"max_membership": 0.05, "task": "regression" * (task == "amount"), "person": "id"}
        weights = table.weight.to_numpy() if seed % 2 else None
        return trainer.train(table[INPUTS], table[task], pd.factorize(table.id)[0], weights, settings)

    first = trained(others, without := Taped(others))
    second = trained(everybody, with_them := Taped(everybody, without))

    assert first.booster
    assert first == second
    moved = []
    for before, after in zip(without.exact, with_them.exact, strict=True):
        if isinstance(before, dict):
            assert sum(abs(before.get(key, 0) - after.get(key, 0)) for key in before | after) <= 1
        else:
            moved.append(np.linalg.norm(after - before))
    assert 0.1 * SENSITIVITY < max(moved) <= SENSITIVITY
    assert 0.98 * without.rho < without.spent <= without.rho
    assert without.failure <= LIST_DELTA


@pytest.fixture(scope="module", params=TASKS)
def learnt(request):
    found = boosted(people(6_000, 0), request.param)
    return request.param, found, pipeline_of(draw_of(found))


def test_it_learns_from_numbers_categories_and_blanks(learnt):
    (task, found, model), new = learnt, people(3_000, 1)

    if task == "amount":
        assert r2_score(new.amount, model.predict(new)) > 0.75
    else:
        scores, truth = model.predict_proba(new), new[task].to_numpy()[:, None] == model.classes_
        assert roc_auc_score(truth, scores) > 0.88
        assert (model.predict(new) == new[task]).mean() > 0.7
        assert scores.mean(axis=0) == pytest.approx(truth.mean(axis=0), abs=0.04)
    assert [one.name for one in found.columns] == ["age", "town", "pay"]


def test_xgboost_gives_the_answers_of_the_trees_that_were_learnt(learnt):
    (task, found, model), new = learnt, people(500, 2)
    new.loc[:20, ["age", "town"]] = [1e300, "unseen"]
    new.loc[30 : 29 + len(found.columns[0].cuts), "age"] = found.columns[0].cuts
    bins = [one.bins(new[one.name]) for one in found.columns]
    margins = found.start
    for tree in found.trees:
        sides = [one.goes_right[bins[one.column]].astype(int) for one in tree.splits]
        margins = margins + tree.values[:, np.ravel_multi_index(sides, [2] * len(sides))]

    with np.errstate(over="ignore"):
        if task == "amount":
            assert model.predict(new) == pytest.approx(margins[0], rel=1e-5)
        else:
            last = softmax(margins, axis=0)[-1] if task == "three" else expit(margins[0])
            assert model.predict_proba(new)[:, -1] == pytest.approx(last, abs=1e-4)


@pytest.mark.parametrize("types", [{}, {"town": "category"}, {"town": "string", "pay": "Float64"}])
def test_it_takes_columns_in_any_order_and_with_any_kind_of_blank(learnt, types):
    model, new = learnt[2], people(200, 3)
    blank = new[new.town.isna()][:1]

    assert (model.predict(new.astype(types).iloc[:, ::-1]) == model.predict(new)).all()
    assert model.predict(blank.assign(town=np.nan)) == model.predict(blank.assign(town="unseen"))


def test_its_pickle_needs_nothing_of_ours_and_holds_no_seed(learnt, tmp_path):
    model, new = learnt[2], people(50, 4)
    (tmp_path / "both").write_bytes(pickle.dumps((model, new)))
    code = (
        "import json, pickle, sys; sys.modules.update(attrisk=None, opendp=None); "
        "model, new = pickle.load(open('both', 'rb')); print(json.dumps(model.predict(new).tolist()))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)

    assert json.loads(done.stdout) == model.predict(new).tolist()
    assert {own for name, own in model.get_params().items() if name.endswith("random_state")} == {None}


def test_the_same_seeds_give_other_noise():
    table, settings = people(1_000, 0), {"max_membership": 0.05, "task": "classification"}
    answers = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        answers.append(fit(table[INPUTS], table.two, 0, table, settings).predict_proba(table))

    assert np.abs(answers[0] - answers[1]).mean() > 0.005


def test_weights_count():
    table = people(6_000, 0)
    model = pipeline_of(draw_of(boosted(table, "two", weights=np.where(table.two == "yes", 800.0, 200.0))))

    assert model.predict_proba(table)[:, 1].mean() > (table.two == "yes").mean() + 0.07


def test_a_long_tail_keeps_its_mean():
    table = people(40_000, 0)
    table["amount"] = np.random.default_rng(1).lognormal(table.age / 50, 1.3)

    assert pipeline_of(draw_of(boosted(table, "amount"))).predict(table).mean() == pytest.approx(
        table.amount.mean(), 0.1
    )


def test_scores_suit_the_records_where_people_of_one_class_have_more():
    table = people(6_000, 0)
    table = pd.concat([table, *[table[table.two == "yes"]] * 2], ignore_index=True)
    settings = {"max_membership": 0.05, "task": "classification", "person": "id"}
    scores = fit(table[INPUTS], table.two, 0, table, settings).predict_proba(table)[:, 1]

    assert scores.mean() == pytest.approx((table.two == "yes").mean(), abs=0.04)
