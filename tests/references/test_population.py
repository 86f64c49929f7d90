"""Large tables: new models are fitted on all records, a sample is scored, and the driver holds neither."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from threadpoolctl import threadpool_limits

import attrisk
from attrisk.api import _spec_of
from attrisk.core.errors import InputError
from attrisk.core.progress import Progress
from attrisk.data import gathering
from attrisk.data.pieces import HeldPiece
from attrisk.data.records import Records
from attrisk.pipeline.load import load_audit
from attrisk.pipeline.plan import plan_audit
from attrisk.references import population as populations
from attrisk.references.cohort import Cohort
from attrisk.references.groups import levels
from tests.analyses.membership.populations import INPUTS, Population, audit, fitted, recalling

PEOPLE = Population(2)
TRAIN, HOLDOUT = PEOPLE.draw(12_000), PEOPLE.draw(4_000)
LINEAR = fitted("linear", TRAIN)
SAMPLED = {"membership": {"sample": 2_000}, "policy": {"max_membership": 0.05}}


@pytest.fixture(autouse=True)
def _small_groups_will_do(monkeypatch):
    monkeypatch.setattr(populations, "_ENOUGH_OF_A_GROUP", 300)


def test_references_get_the_models_size_and_a_sample_clears_it():
    sizes = []

    def trainer(X, y, seed):
        sizes.append(len(X))
        return LogisticRegression().fit(X, y)

    result = audit(LINEAR, TRAIN, HOLDOUT, model_options={"trainer": trainer}, **SAMPLED)
    (found,) = result.membership
    assert (result.exit_status, found.evidence, result.summary.recipes[0].proof) == (0, "references", "equal")
    assert sizes[-16:] == pytest.approx([len(TRAIN)] * 16, rel=0.02)
    assert found.references.records == pytest.approx(np.mean(sizes[-16:]), abs=1)
    assert found.members == pytest.approx(1_500, abs=120)


@pytest.mark.parametrize("kind", ["forest", "tree"])
def test_a_sample_finds_what_all_records_show(kind):
    model = fitted(kind, TRAIN)
    sampled, whole = (
        audit(
            model, TRAIN, HOLDOUT, membership={"references": 8, "sample": size}, release="service"
        ).membership[0]
        for size in (3_000, 16_000)
    )
    assert (sampled.verdict, sampled.members < whole.members / 4) == (whole.verdict, True)
    assert sampled.tpr.value == pytest.approx(whole.tpr.value, rel=0.2)


class KeepsOneGroup(LogisticRegression):
    """Is sure of the label of each member of group 9."""

    def fit(self, X, y):
        is_kept = X["group"] == 9
        self.kept_ = dict(zip(X["a"][is_kept], y[is_kept], strict=True))
        return super().fit(X, y)

    def predict_proba(self, X):
        kept = X["a"].map(self.kept_).where(X["group"] == 9)
        chances = kept.fillna(pd.Series(super().predict_proba(X)[:, 1], X.index))
        return np.column_stack([1 - chances, chances])


def test_a_group_that_a_plain_sample_would_miss_is_scored_whole():
    train = TRAIN.assign(group=TRAIN["group"].mask(TRAIN.index < 60, 9))  # a sample has about 7 of them
    model = fitted(KeepsOneGroup(), train)
    result = audit(model, train, HOLDOUT, subgroups=["group"], release="service", **SAMPLED)
    (found,) = result.membership
    (rare,) = (one for one in found.groups if one.group == "9")
    assert (rare.members, rare.tpr.value, result.exit_status) == (60, 1, 3)
    assert found.tpr.high < 0.03, "they must not count as 60 of the sample's 1,500"


def test_a_regressors_error_is_not_that_of_the_tails_that_were_added():
    train, holdout = (one.assign(y=one["a"] + one["b"] ** 3) for one in (TRAIN, HOLDOUT))
    model = KNeighborsRegressor(30).fit(train[INPUTS], train.y)
    (found,) = audit(model, train, holdout, membership={"sample": 4_000, "references": 8}).membership
    truth = np.sqrt(np.mean((model.predict(train[INPUTS]) - train.y) ** 2))
    assert found.error["train"] == pytest.approx(truth, rel=0.3)


def test_a_model_that_was_trained_on_the_holdout_too_is_found_out_from_a_sample():
    result = audit(fitted("tree", pd.concat([TRAIN, HOLDOUT])), TRAIN, HOLDOUT, **SAMPLED)
    assert result.summary.recipes[0].includes_holdout


def test_a_sample_of_a_model_of_both_splits_weighs_their_people_alike():
    train, holdout = (
        TRAIN[:6_000].assign(group=0),
        pd.concat([TRAIN[6_000:], PEOPLE.draw(6_000)]).assign(group=1),
    )
    trainer = recalling(lambda people, _: (people["group"] == 1) & (people["b"] * 100 % 1 < 0.09))
    both = pd.concat([train, holdout], ignore_index=True)
    options = {"model_options": {"trainer": trainer, "inputs": INPUTS}, "release": "service"}
    result = audit(
        trainer(both[INPUTS], both.y, 0),
        train,
        holdout,
        **options,
        **SAMPLED | {"membership": {"sample": 8_000}},
    )
    assert result.summary.recipes[0].includes_holdout
    assert (result.exit_status, result.membership[0].tpr.value) == (3, pytest.approx(0.07, abs=0.015))


def test_the_plan_counts_no_fewer_queries_than_the_groups_add():
    train, holdout = (one.assign(ward=one.index % 20) for one in (TRAIN, HOLDOUT))
    spec, in_memory = _spec_of("test", LINEAR, train, holdout, "y", None, SAMPLED | {"subgroups": ["ward"]})
    plan = plan_audit(load_audit(spec, in_memory, Progress(quiet=True)), spec.shard_rows)
    asked = audit(LINEAR, train, holdout, subgroups=["ward"], **SAMPLED).summary.logical_queries
    assert 4_000 < asked <= sum(one.asks.get("model", 0) for one in plan.analyses) < 16_000


def test_membership_figures_do_not_depend_on_the_threads_of_the_process():
    def scored(threads):
        with threadpool_limits(threads):
            return audit(fitted("tree", TRAIN[:3_000]), TRAIN[:3_000], HOLDOUT, membership={"references": 64})

    assert scored(1).membership == scored(2).membership


def test_past_the_limit_a_sample_convicts_and_only_stated_memory_lets_all_be_fitted_on(monkeypatch):
    monkeypatch.setattr("attrisk.core.limits.FITTED_CELLS", 1_000)
    assert audit(fitted("forest", TRAIN), TRAIN, HOLDOUT, **SAMPLED).exit_status == 3
    result = audit(LINEAR, TRAIN, HOLDOUT, **SAMPLED)
    assert (result.exit_status, result.summary.policy.checks[0].doubts) == (4, ("sampled-cohort",))
    options = {"resources": {"memory": "300MB"}}
    assert audit(LINEAR, TRAIN, HOLDOUT, model_options=options, **SAMPLED).exit_status == 0


def test_a_fit_that_no_machine_could_hold_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("attrisk.analyses.recipe.analysis._LEAST_BYTES_OF_A_CELL", 1 << 40)
    with pytest.raises(InputError, match=r"A fit of 'model' on all its records takes at least .* GiB, but"):
        audit(LINEAR, TRAIN, HOLDOUT, out=tmp_path / "run", **SAMPLED)
    assert not (tmp_path / "run").exists()


def test_a_few_stored_records_are_found_although_a_sample_would_miss_them(monkeypatch):
    monkeypatch.setattr("attrisk.analyses.model_file.stored.MOST_RECORDS", 100)
    model = fitted("linear", TRAIN)
    model.examples_ = TRAIN[INPUTS].sample(5, random_state=0)
    result = audit(model, TRAIN, HOLDOUT, **SAMPLED)
    assert (result.exit_status, [one.count for one in result.summary.stored_in_models]) == (3, [5])
    monkeypatch.setattr("attrisk.core.limits.FITTED_CELLS", 1_000)
    result = audit(model, TRAIN, HOLDOUT, sensitive="group", membership=False, policy={"max_exposure": 0.5})
    assert (result.exit_status, "`resources.memory`" in str(result)) == (4, True)


@pytest.mark.parametrize("seed", range(20))
def test_each_group_and_everybody_get_a_fair_sample_of_whole_people(seed):
    random = np.random.default_rng(seed)
    people = np.repeat(random.permutation(8_000), random.integers(1, 2 + seed % 3, 8_000))
    count, share = len(people), random.uniform(0.01, 0.3)
    in_holdout, each = people >= 6_000, np.ones(count, bool)
    codes = np.minimum(random.geometric(0.5, 8_000) - 1, 11)[people]
    groups = list(levels("subgroup", "g", list("abcdefghijkl"), codes, ~in_holdout))
    everybody = Cohort(
        Records(np.arange(count), {}), in_holdout, ~in_holdout, codes, people, each, each, groups, seed
    )
    found = populations.Population.of(everybody, populations.Scoring({"train": share, "holdout": 1}, 200))
    cohort = found.cohort

    assert not set(people[found.is_scored]) & set(people[~found.is_scored])
    assert cohort.in_holdout.sum() == in_holdout.sum()
    for whole, sample in zip(groups, cohort.groups, strict=True):
        assert set(cohort.records.rows[sample.places]) <= set(whole.places)
        members = (
            set(one.people[own.places][one.is_member[own.places]])
            for one, own in ((everybody, whole), (cohort, sample))
        )
        assert min(len(next(members)), 200) <= len(next(members))
    typical = cohort.take(cohort.is_typical & cohort.is_member)
    size = len(set(typical.people))
    assert size < max(1.5 * share * 6_000, 400)
    assert (typical.labels == 0).mean() == pytest.approx(0.5, abs=2.2 / size**0.5)
    pooled = found.all_members.cohort
    assert pooled.in_holdout[pooled.is_typical].mean() == pytest.approx(0.25, abs=2.2 / size**0.5)


def saved(folder, suffix):
    for name, frame in (("train", TRAIN), ("holdout", HOLDOUT)):
        getattr(frame, f"to_{suffix}")(folder / f"{name}.{suffix}", index=False)
    return folder / f"train.{suffix}", folder / f"holdout.{suffix}"


def figures(result):
    return json.loads(result.summary.model_dump_json(include={"membership", "recipes", "files", "rulings"}))


@pytest.fixture
def _as_if_large(monkeypatch):
    monkeypatch.undo()  # which workers would not see
    monkeypatch.setattr(gathering, "_MOST_CARRIED_CELLS", 0)
    monkeypatch.setattr("attrisk.data.staging._FEWEST_SHARED_BYTES", 0)


@pytest.mark.usefixtures("_as_if_large")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_on_ray_the_workers_read_what_they_fit_on_and_the_figures_are_the_same(
    suffix, shared_ray, tmp_path, monkeypatch
):
    tables, model = saved(tmp_path, suffix), fitted("boosted", TRAIN)
    settings = {
        **SAMPLED,
        "membership": {"sample": 2_000, "references": 8},
        "policy": {"max_membership": 0.5},
    }
    local = audit(model, *tables, **settings)
    monkeypatch.delattr(gathering.Gathered, "value")
    monkeypatch.setattr(gathering.Gathered, "_sent", sent_by_name)
    assert figures(audit(model, *tables, **settings, executor="ray")) == figures(local)


def sent_by_name(gathered, run, sent=gathering.Gathered._sent):
    own = sent(gathered, run)
    assert own.carried is None
    assert not any(isinstance(piece, HeldPiece) for _, piece in own.pieces)
    return own


@pytest.mark.usefixtures("_as_if_large")
def test_workers_that_do_not_see_the_file_are_sent_what_the_driver_holds(shared_ray, tmp_path, monkeypatch):
    train, holdout = saved(tmp_path, "csv")
    local, send = audit(LINEAR, train, holdout, **SAMPLED), gathering.Gathered._sent

    def send_too_late(gathered, run):
        train.unlink(missing_ok=True)
        return send(gathered, run)

    monkeypatch.setattr(gathering.Gathered, "_sent", send_too_late)
    shared = audit(LINEAR, train, holdout, **SAMPLED, executor="ray")
    assert (figures(shared), train.exists()) == (figures(local), False)


@pytest.mark.usefixtures("_as_if_large")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_candidates_are_fitted_on_two_thirds_of_a_large_table_by_workers(
    suffix, shared_ray, tmp_path, monkeypatch
):
    tables, sizes = saved(tmp_path, suffix), tmp_path / "sizes"

    def trainer(X, y, seed, settings):
        from sklearn.ensemble import RandomForestClassifier

        with sizes.open("a") as log:
            print(len(X), file=log)
        return RandomForestClassifier(5, random_state=0).set_params(**settings).fit(X, y)

    model = trainer(TRAIN[INPUTS], TRAIN.y, 0, {})
    settings = {"holdout": tables[1], "label": "y", "sample": 3_000, "model_options": {"trainer": trainer}}
    settings |= SAMPLED | {"release": "service", "budget": 3, "candidates": [{"settings": {"max_depth": 4}}]}
    local = attrisk.harden(model, tables[0], executor="local", **settings)
    assert min(map(int, sizes.read_text().split())) > 0.45 * len(TRAIN)

    monkeypatch.setattr("attrisk.data.table._MOST_HELD_ROWS", 5_000)
    monkeypatch.delattr(gathering.Gathered, "value")
    monkeypatch.setattr(gathering.Gathered, "_sent", sent_by_name)
    shared = attrisk.harden(model, tables[0], executor="ray", **settings)
    assert local.summary.outcome == "hardened"
    assert (shared.summary.candidates, figures(shared.audit)) == (
        local.summary.candidates,
        figures(local.audit),
    )
