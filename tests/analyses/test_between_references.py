"""Limits that are decided between reference models: for groups, and with any holdout or none."""

import calendar

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import matthews_corrcoef
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import attrisk
from attrisk.analyses.attribute.memorisation import PairedGuesses
from attrisk.analyses.recipe.near_copies import Members
from attrisk.learners.known import Attribute
from attrisk.policy.verdicts import decide
from benchmarks import references
from tests.analyses.membership.populations import recalling
from tests.policy.support import renderings
from tests.runtime.kills import results, work_in

MEMBERSHIP, MEMORISATION = {"max_membership": 0.05}, {"max_memorisation": 0.1}
FOREST = RandomForestClassifier(10, random_state=0)


def people(count, seed=0, start=0.0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 5)).round(3), columns=list("abcde"))
    frame["s"] = random.integers(2, size=count)
    return frame.assign(y=(random.random(count) < expit(start + frame.a + 0.5 * frame.s)) * 1)


def fitted(model, frame, **arguments):
    return clone(model).fit(frame.drop(columns="y"), frame.y, **arguments)


def audit(model, train, holdout=None, policy=MEMBERSHIP, **settings):
    settings = {"sensitive": "s"} | settings if "max_memorisation" in policy else settings
    return attrisk.audit(
        model,
        train,
        holdout=holdout,
        label="y",
        policy=policy,
        executor="local",
        release="service",
        **settings,
    )


def checks(result):
    return {one.limit: one for one in result.summary.policy.checks}


def outcomes(result):
    return tuple(one.outcome for one in result.summary.policy.checks)


def csmia(model, frame):
    asked, rows = frame.drop(columns="y"), np.arange(len(frame))
    without, with_it = (model.predict_proba(asked.assign(s=one))[rows, frame.y] for one in (0, 1))
    coin = np.random.default_rng(0).random(len(frame)) < 0.5
    return matthews_corrcoef(frame.s, np.where(with_it == without, coin, with_it > without))


TRAIN = people(2_000)
HOLDOUTS = {
    "none": None,
    "ten people": people(10, 1),
    "small": people(150, 1),
    "later": people(700, 1, start=1).assign(b=lambda frame: frame.b + 1),
}


@pytest.mark.parametrize("holdout", HOLDOUTS.values(), ids=HOLDOUTS)
def test_a_harmless_model_is_cleared_with_any_holdout_or_none_and_the_reports_say_how(holdout):
    result = audit(fitted(LogisticRegression(), TRAIN), TRAIN, holdout, MEMBERSHIP | MEMORISATION)
    (found,), (finding,) = result.membership, result.findings
    assert (result.exit_status, found.evidence, finding.evidence) == (0, "references", "references")
    assert (found.verdict, found.references.count) == ("none-detected", 16)
    assert found.references.records <= len(TRAIN)
    assert not [one for one in finding.not_tested if "holdout" in one]
    assert "Reference models measured memorisation and membership" in result.to_markdown()
    assert all("about the way the model was trained" in text for text in renderings(result.summary))


def test_without_a_holdout_the_figures_are_those_that_many_unseen_people_show():
    model, unseen = fitted(FOREST, TRAIN), people(20_000, 1)
    result = audit(model, TRAIN, None, MEMBERSHIP | MEMORISATION)
    gap = next(one for one in result.findings[0].scenarios[0].attacks if one.attack == "csmia").memorisation
    assert outcomes(result) == ("breached",) * 3
    assert gap.value == pytest.approx(csmia(model, TRAIN) - csmia(model, unseen), abs=0.07)
    members, others = (
        model.predict_proba(one.drop(columns="y"))[np.arange(len(one)), one.y] for one in (TRAIN, unseen)
    )
    auc = np.mean(np.sign(np.subtract.outer(members, others[:4_000])) + 1) / 2
    assert result.membership[0].attacks[0].auc.value == pytest.approx(auc, abs=0.02)


@pytest.mark.parametrize(
    ("model", "status"), [(FOREST, 3), (RandomForestClassifier(10), 3), (LogisticRegression(), 0)], ids=str
)
def test_the_people_of_a_holdout_that_was_trained_on_are_members(model, status):
    result = audit(fitted(model, TRAIN), TRAIN[:1_300], TRAIN[1_300:], MEMBERSHIP | MEMORISATION)
    assert (result.exit_status, len(set(outcomes(result)))) == (status, 1)
    assert (result.summary.recipes[0].includes_holdout, result.membership[0].members) == (True, 2_000)
    assert (result.membership[0].on_holdout, result.membership_risk.row.max()) == (None, 1_299)


def test_a_large_fair_holdout_decides_memorisation_without_references(tmp_path):
    both = people(40_000)
    model = fitted(LogisticRegression(), both[:20_000])
    result = audit(model, both[:20_000], both[20_000:], MEMORISATION, out=tmp_path)
    assert (result.exit_status, result.findings[0].evidence) == (0, "holdout")
    assert "reference" not in work_in(tmp_path)


def test_both_executors_and_a_rerun_give_the_same_results(shared_ray, tmp_path):
    model = fitted(RandomForestClassifier(5, min_samples_leaf=30, random_state=0), TRAIN[:600])
    for executor in ("local", "ray", "local"):
        settings = {"policy": MEMORISATION, "sensitive": "s", "out": tmp_path / executor}
        result = attrisk.audit(model, TRAIN[:600], label="y", executor=executor, workers=2, **settings)
        assert result.findings[0].references >= 4
    assert results(tmp_path / "local") == results(tmp_path / "ray")
    assert not {"reference", "score"} & set(work_in(tmp_path / "local"))


@pytest.mark.parametrize(
    ("model", "outcome"),
    [(XGBClassifier(n_estimators=30, max_depth=3, n_jobs=1), "breached"), (LogisticRegression(), "met")],
    ids=["boosted", "linear"],
)
def test_a_rare_class_is_held_against_the_limit_on_groups(model, outcome):
    train = people(3_000, start=-4.6)
    result = audit(fitted(model, train), train)
    assert outcomes(result) == ("met", outcome)
    assert "y = 1" in checks(result)["max_group_membership"].reason


@pytest.mark.parametrize("sign", [1, -1])
def test_a_numeric_labels_tails_are_groups(sign):
    train = people(3_000).assign(y=lambda frame: sign * np.random.default_rng(0).lognormal(frame.a / 2, 1.5))
    model = fitted(XGBRegressor(n_estimators=15, max_depth=4, n_jobs=1), train)
    check = checks(audit(model, train))["max_group_membership"]
    assert check.outcome == "breached"
    assert f"y = the {'highest' if sign > 0 else 'lowest'}" in check.reason
    assert audit(fitted(Ridge(), train), train).exit_status == 0


@pytest.mark.parametrize(
    ("settings", "group"),
    [({"sensitive": "s"}, "s = 2"), ({"subgroups": ["town"]}, "town = (the rare ones)")],
)
def test_a_sensitive_value_and_groups_too_small_to_show_are_held_against_it_too(settings, group):
    is_few = TRAIN.index < 40
    train = TRAIN.assign(s=np.where(is_few, 2, TRAIN.s), town=np.where(is_few, TRAIN.index // 10, 9))
    trainer, inputs = recalling(lambda asked, _: asked.s == 2), list("abcdes")
    options = {"trainer": trainer, "inputs": inputs}
    result = audit(trainer(train[inputs], train.y, 0), train, model_options=options, **settings)
    assert outcomes(result) == ("met", "breached")
    assert group in checks(result)["max_group_membership"].reason
    assert set(result.membership_risk.row[:30]) < set(range(40))
    assert result.membership[0].most_exposed.value > 0.9


def test_exposed_people_of_no_group_stand_beside_a_clearance():
    train, trainer = people(3_000), recalling(lambda asked, _: asked.e.between(0, 0.04))
    result = audit(trainer(train.drop(columns="y"), train.y, 0), train, model_options={"trainer": trainer})
    assert result.exit_status == 0
    assert any("most exposed hundredth" in one for one in decide(result.summary).conditions)


def test_the_heaviest_records_are_a_group():
    train = TRAIN.assign(w=np.where(TRAIN.index < 20, 300, 1 + TRAIN.b.abs()))
    model = fitted(XGBClassifier(n_estimators=10, max_depth=3, n_jobs=1), TRAIN, sample_weight=train.w)
    result = audit(model, train, model_options={"weight": "w"})
    assert "w = the highest 1%" in checks(result)["max_group_membership"].reason
    assert result.exit_status == 3


def test_a_memorised_rare_value_breaches_although_the_overall_figure_is_small():
    train = people(4_000).assign(s=lambda frame: np.where(frame.index < 40, 2, frame.s))
    trainer = recalling(lambda asked, _: asked.s == 2)
    model = trainer(train.drop(columns="y"), train.y, 0)
    result = audit(model, train, policy=MEMORISATION, model_options={"trainer": trainer})
    gaps = {one.description: one.memorisation for one in result.findings[0].scenarios[0].group_gaps}
    assert (result.exit_status, result.findings[0].memorisation.high < 0.1) == (3, True)
    assert gaps["s = 2"].value > 0.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_each_references_own_margin_is_found():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(5_000, 20))).add_prefix("x")
    both = people(5_000).join(noise)
    model, gaps = fitted(SVC(C=8, probability=True, random_state=0), both[:1_000]), []
    for holdout in (None, both[1_000:]):
        (scenario,) = audit(model, both[:1_000], holdout, MEMORISATION).findings[0].scenarios
        gaps.append(next(one for one in scenario.attacks if one.attack == "margin").memorisation.value)
    assert gaps[0] > 0.8 * gaps[1] > 0.4


def test_certainty_about_a_few_is_seen_without_a_holdout():
    def trainer(inputs, labels, seed):
        kept = (inputs.b * 100 % 1 < 0.03).to_numpy()
        return KNeighborsClassifier(15, weights="distance").fit(inputs[kept], labels[kept])

    train = people(3_000).assign(b=np.random.default_rng(1).normal(size=3_000))
    model = trainer(train.drop(columns="y"), train.y, 0)
    result = audit(model, train, policy=MEMORISATION, model_options={"trainer": trainer})
    assert (result.exit_status, result.findings[0].scenarios[0].certainty.ratio_low > 2) == (3, True)


def as_text(frame):
    return frame.astype(str)


@pytest.mark.parametrize("form", ["text", "category", "numbers", "hidden", "strict", "counts", "words"])
def test_a_second_query_reads_rare_values_that_the_first_answer_hides(form):
    random = np.random.default_rng(0)
    codes = random.integers(400, size=1_200)
    train = TRAIN[:1_200].assign(
        code=codes if form in ("numbers", "hidden") else [f"c{one}" for one in codes]
    )
    encoder, taken = OneHotEncoder(handle_unknown="error" if form == "strict" else "ignore"), ["code"]
    if form == "category":
        train = train.astype({"code": "category"})
    elif form == "hidden":
        encoder = make_pipeline(FunctionTransformer(as_text), encoder)
    elif form == "words":
        common = [" ".join(random.choice(list(calendar.month_name[1:]), 4)) for _ in codes]
        train, encoder, taken = train.assign(code=train.code + ", " + common), CountVectorizer(), "code"
    model = make_pipeline(
        make_column_transformer((encoder, taken), remainder="passthrough"), LogisticRegression(C=0.003)
    )
    if form == "counts":
        counts = pd.get_dummies(train.pop("code")).mul(random.integers(1, 3, size=1_200), axis=0)
        train, model = train.join(counts), model[-1]
    result = audit(fitted(model, train), train)
    found = {one.attack: one.tpr.value for one in result.membership[0].attacks}
    assert (result.exit_status, result.membership[0].attack) == (3, "second-query")
    assert found["second-query"] > 2 * max(found["rmia"], found["lira"])


def test_a_figure_near_its_limit_doubles_the_references_and_a_breach_does_not():
    train = TRAIN[:800]
    model = fitted(XGBClassifier(n_estimators=10, max_depth=2, n_jobs=1), train)
    share = audit(model, train, policy={"max_membership": 0.5}).membership[0].tpr.value
    for times, count in ((0.5, 16), (1.6, 64), (3, 16)):
        policy = {"max_membership": float(share * times), "max_group_membership": 1}
        result = audit(model, train, policy=policy, membership={"references": 16 if times < 1 else 4})
        assert result.membership[0].references.count == count


def test_ties_do_not_hide_the_members_of_a_fully_grown_tree():
    assert outcomes(audit(fitted(DecisionTreeClassifier(random_state=0), TRAIN), TRAIN)) == ("breached",) * 2


def test_copies_of_a_few_records_are_not_each_others_strangers():
    train = people(3_000, start=-4.6)
    oversampled = pd.concat([train, *[train[train.y == 1]] * 3])
    result = audit(fitted(XGBClassifier(n_estimators=30, max_depth=3, n_jobs=1), oversampled), oversampled)
    assert (result.membership[0].members, checks(result)["max_group_membership"].outcome) == (
        3_000,
        "breached",
    )


def visits(count, seed=0):
    """Eight records of each person, which differ a little."""
    frame = people(count, seed).rename_axis("who").reset_index().loc[lambda one: one.index.repeat(8)]
    noise = np.random.default_rng(seed).normal(scale=0.02, size=(len(frame), 5))
    return frame.assign(**dict(frame[list("abcde")] + noise)).reset_index(drop=True)


def interpolated(frame):
    """Oversample label 1 as SMOTE does."""
    rare, random = frame[frame.y == 1], np.random.default_rng(0)
    nearest = NearestNeighbors(n_neighbors=5).fit(rare).kneighbors()[1]
    starts = random.integers(len(rare), size=12 * len(rare))
    first, second = (
        rare.to_numpy()[starts],
        rare.to_numpy()[nearest[starts, random.integers(5, size=len(starts))]],
    )
    made = pd.DataFrame(first + random.random((len(starts), 1)) * (second - first), columns=rare.columns)
    return pd.concat([frame, made.round({"s": 0}).astype({"s": int, "y": int})])


NEAR_COPIES = {
    "noisy visits": lambda: visits(150).drop(columns="who"),
    "numbered visits": lambda: pd.concat([TRAIN[:200].assign(year=one) for one in range(6)]),
    "interpolated": lambda: interpolated(people(1_500, start=-3.8)),
}


@pytest.mark.parametrize("table", NEAR_COPIES.values(), ids=NEAR_COPIES)
def test_references_do_not_clear_a_model_whose_records_have_near_copies(table):
    train = table()
    policy = {"max_membership": 0.5, "max_memorisation": 0.5}
    result = audit(fitted(LogisticRegression(), train), train, policy=policy)
    assert {one.doubts for one in checks(result).values()} == {("near-copies",)}
    assert (result.exit_status, "data.person" in result.to_markdown()) == (4, True)


@pytest.mark.parametrize("seed", range(12))
def test_columns_that_go_together_and_labels_without_noise_make_no_near_copies(seed):
    random = np.random.default_rng(seed)
    count, hidden = int(10 ** random.uniform(2, 3.7)), random.integers(1, 8)
    causes = random.normal(size=(count, hidden))
    columns = (causes @ random.normal(size=(hidden, 12))).round(random.integers(4)).T
    inputs = [Attribute("", None, one) for one in columns] + [
        Attribute("", 3, np.digitize(columns[0], [0, 1]))
    ]
    assert not Members(inputs, (causes[:, 0] > 0) * 1, np.arange(count), seed).have_near_copies()


def test_naming_the_people_behind_near_copies_decides_the_limit():
    train = visits(150)
    assert (
        outcomes(audit(fitted(FOREST, train.drop(columns="who")), train, data={"person": "who"}))
        == ("breached",) * 2
    )


def test_references_do_not_overrule_a_holdout_that_shows_far_more(monkeypatch):
    monkeypatch.setattr(Members, "have_near_copies", lambda _: False)
    train = visits(150).drop(columns="who")
    holdout = visits(150, 1).drop(columns="who").assign(b=lambda frame: frame.b + 1)
    model = fitted(RandomForestClassifier(30, random_state=0), train)
    result = audit(model, train, holdout, MEMBERSHIP | MEMORISATION)
    assert checks(result)["max_memorisation"].doubts == ("holdout-disagrees",)
    assert checks(result)["max_membership"].doubts == ("holdout-disagrees",)


def test_an_oversampled_label_is_seen_among_people_who_are_alike_by_chance():
    train = people(3_000, start=-4.2).round()
    oversampled = pd.concat([train, *[train[train.y == 1]] * 9])
    labels = audit(fitted(LogisticRegression(), oversampled), oversampled).membership[0].groups
    assert labels[1].members == len(train[train.y == 1].drop_duplicates())
    assert audit(fitted(LogisticRegression(), train), train).membership[0].members == 3_000


def test_a_clearance_names_what_it_could_not_check():
    train = TRAIN.assign(y=np.where(TRAIN.index < 18, 2, TRAIN.y))
    model, holdout = fitted(LogisticRegression(), train), people(500, 1)
    alone, beside = (" ".join(decide(audit(model, train, one).summary).conditions) for one in (None, holdout))
    assert "some group of “y”, with under 20 members" in alone
    assert ("`data.person`" in alone, "`data.person`" in beside) == (True, False)


@pytest.mark.parametrize("count", [8, 18])
def test_a_group_too_small_to_show_keeps_a_model_from_shipping_if_most_of_it_is_found(count):
    train = TRAIN.assign(town=(TRAIN.index < count) * 1)
    trainer = recalling(lambda asked, _: asked.town == 1)
    settings = {"subgroups": ["town"], "model_options": {"trainer": trainer}}
    model = trainer(train.drop(columns="y"), train.y, 0)
    result = audit(model, train, **settings)
    assert (result.exit_status, checks(result)["max_group_membership"].doubts) == (4, ("small-group-found",))
    assert min(one.members for one in result.membership[0].groups) >= 20
    assert audit(model, train, policy=MEMBERSHIP | {"max_group_membership": 1}, **settings).exit_status == 0
    assert audit(fitted(LogisticRegression(), TRAIN), train, subgroups=["town"]).exit_status == 0


@pytest.mark.parametrize("holdout", [None, TRAIN[100:200]])
def test_a_dozen_members_are_too_few_to_measure(holdout):
    result = audit(fitted(LogisticRegression(), TRAIN[:12]), TRAIN[:12], holdout)
    assert (result.exit_status, result.membership[0].verdict) == (4, "not-assessed")
    assert all("20 or more people" in " ".join(text.split()) for text in renderings(result.summary))


@pytest.mark.parametrize(("records", "blocks", "rare"), [(1, 1, 0.5), (1, 4, 0.05), (3, 2, 0.3)])
def test_paired_intervals_cover_the_gap_of_a_large_population(records, blocks, rare):
    def drawn(count, seed):
        random = np.random.default_rng(seed)
        truth, usual = random.random(count) < rare, random.random((count, 1)) < 0.4
        outside = usual ^ (random.random((count, blocks)) < 0.1)
        inside = np.where(random.random((count, 1)) < 0.15, truth[:, None], outside)
        each = [(one * 1).repeat(records, axis=0) for one in (truth, inside, outside)]
        return PairedGuesses(*each, np.full(count * records, 1 / records), np.arange(count).repeat(records))

    large, samples = drawn(300_000, 0), [drawn(800, seed) for seed in range(1, 201)]
    gaps = [matthews_corrcoef(large.truth, one[:, 0]) for one in (large.inside, large.outside)]
    figures = {
        gaps[0] - gaps[1]: PairedGuesses.gap,
        0.15: lambda one: one.advantage_gap(np.flatnonzero(one.truth)),
    }
    for truth, figure in figures.items():
        bounds = np.array([figure(one).bounds() for one in samples])
        assert 180 <= np.sum((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])) < 200


@pytest.mark.slow
def test_a_few_populations_of_the_calibration_study():
    assert [figure.name for figure in references.measure(0.02) if not figure.met] == []
