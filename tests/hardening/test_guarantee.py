"""`harden` with a guarantee."""

import hashlib
import json
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import xgboost
import yaml
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import attrisk
from attrisk.core.errors import InputError, RunError
from attrisk.guarantee import boosting
from attrisk.hardening import guarantee
from tests.hardening.support import HOLDOUT, TREE, harden, patients
from tests.support import fit_pipeline, run_command, status_of

TRAIN = patients(4_000, 5)
FOREST = fit_pipeline(RandomForestClassifier(10, random_state=0), TRAIN, "ill")
ASKED = {"guarantee": True, "policy": {"max_membership": 0.05}, "membership": {"references": 0}}


@pytest.fixture(autouse=True)
def fewer_trees(monkeypatch):
    monkeypatch.setattr(boosting, "TREES", 60)


def private(model=FOREST, train=TRAIN, holdout=HOLDOUT, **settings):
    return harden(model, train, holdout, **ASKED | settings)


def write_files(folder, **changes):
    for name, table in {"train": TRAIN, "holdout": HOLDOUT}.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    joblib.dump(FOREST, folder / "own.joblib")
    spec = {
        "data": {"train": "train.csv", "holdout": "holdout.csv", "label": "ill"},
        "models": {"own": "own.joblib"},
        "trust_pickle": True,
        "policy": {"max_membership": 0.05},
        "membership": {"references": 0},
    }
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec | changes))
    return "harden", folder / "audit.yaml", "--out", folder / "out", "--executor", "local", "--guarantee"


@pytest.mark.slow
def test_the_command_hands_back_a_model_with_its_guarantee_which_an_audit_clears_again(tmp_path, capsys):
    command = write_files(tmp_path, membership={}, sensitive=["smoker"])
    status, printed, _ = run_command(capsys, *command)
    summary = json.loads((tmp_path / "out/harden.json").read_text())
    file, said = tmp_path / "out" / summary["model_file"], " ".join(printed.split())

    assert (status, summary["outcome"]) == (0, "hardened")
    assert summary["guarantee"] == {"epsilon": 2.886, "delta": 1e-6, "unit": "record", "max_membership": 0.05}
    assert summary["model_sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    for text in said, (tmp_path / "out/report.html").read_text():
        for part in (
            "no attack finds more than 5%",
            summary["model_sha256"],
            "does not cover",
            "epsilon 2.886",
        ):
            assert part in text
    auc = roc_auc_score(HOLDOUT.ill, joblib.load(file).predict_proba(HOLDOUT)[:, 1])
    assert auc == pytest.approx(summary["confirmations"][0]["after"]["score"]["value"])
    assert auc > 0.7
    again = attrisk.run(tmp_path / "out/audit.yaml", executor="local")
    assert again.summary.recipes[0].proof == "alike"
    assert again.exit_status == 0


@pytest.mark.slow
def test_a_release_is_drawn_once_whatever_stops_or_changes_beside_its_records(tmp_path, monkeypatch, capsys):
    command, file = write_files(tmp_path), tmp_path / "out/model.joblib"

    def stop(*arguments):
        raise RunError("Stopped.")

    with monkeypatch.context() as patch:
        patch.setattr(guarantee.Comparison, "check_skill", stop)
        assert status_of(*command) == RunError.exit_status
    (draw,) = (tmp_path / "out/draws").iterdir()
    assert not file.exists()
    with monkeypatch.context() as patch:
        patch.setattr(guarantee, "train", stop)
        assert status_of(*command) == 0
        first = file.read_bytes()
        write_files(tmp_path, seed=9, harden={"max_loss": 0.5})
        TRAIN.iloc[::-1, ::-1].to_csv(tmp_path / "train.csv", index=False)
        HOLDOUT[:900].to_csv(tmp_path / "holdout.csv", index=False)
        assert status_of(*command) == 0
        assert file.read_bytes() == first

        draw.write_text(draw.read_text()[:99])
        status, _, error = run_command(capsys, *command)
        assert (status, "is damaged" in error) == (2, True)

    write_files(tmp_path, policy={"max_membership": 0.04})
    assert status_of(*command) == 0
    assert file.read_bytes() != first


def test_a_function_needs_no_recipe_and_no_holdout_and_a_stricter_group_limit_sets_the_budget():
    policy = {"max_membership": 0.1, "max_group_membership": 0.04}
    result = private(FOREST.predict_proba, holdout=None, policy=policy)

    assert result.exit_status == 0
    assert result.summary.guarantee.max_membership == 0.04
    assert result.summary.guarantee.epsilon < 2.6
    assert "flatters" in result.summary.notes[0]


def test_without_a_holdout_the_original_is_judged_by_refits():
    last = private(holdout=None).summary.last

    assert last.is_passed
    assert last.before.value == pytest.approx(
        roc_auc_score(HOLDOUT.ill, FOREST.predict_proba(HOLDOUT)[:, 1]), abs=0.05
    )


def test_a_model_that_passes_is_replaced_too_and_thresholds_stay_out_of_the_file():
    model = fit_pipeline(LogisticRegression(class_weight={0: 1, 1: 2}, max_iter=999), TRAIN, "ill")
    result = private(model, membership={"references": 4})
    scores, (_, threshold) = result.model.predict_proba(HOLDOUT)[:, 1], result.summary.last.thresholds

    assert {one.outcome for one in result.summary.before} == {"met"}
    assert result.summary.guarantee
    assert (result.model.predict(HOLDOUT) == (scores > 0.5)).all()
    assert (scores >= threshold).mean() == pytest.approx(model.predict(HOLDOUT).mean(), abs=0.05)
    assert f"threshold of {threshold:g}" in result.summary.conditions[0]


def test_a_person_with_many_records_leaves_no_category_and_counts_once(monkeypatch):
    crowd = patients(600, 6).assign(who="x", ward="private wing")
    train, counted = (
        pd.concat([TRAIN.assign(who=TRAIN.index.map("p{}".format)), crowd], ignore_index=True),
        [],
    )
    real = guarantee.train
    monkeypatch.setattr(guarantee, "train", lambda *given: counted.append(len(set(given[2]))) or real(*given))
    model = fit_pipeline(RandomForestClassifier(10), train.drop(columns="who"), "ill")
    holdout = HOLDOUT.assign(who=HOLDOUT.index.map("h{}".format))

    result = private(model, train, holdout, data={"person": "who"}, membership={"references": 4})

    assert (result.summary.guarantee.unit, counted) == ("person", [4_001])
    assert result.model[0].named_transformers_["categories"][-1].categories_[1].tolist() == [
        "east",
        "north",
        "west",
    ]
    assert result.audit.summary.membership[0].evidence == "references"


def test_near_copies_without_a_person_void_it():
    base = patients(1_500, 7).assign(
        **{f"x{i}": np.random.default_rng(i).normal(size=1_500) for i in range(5)}
    )
    train = pd.concat(
        [base.assign(weight=base.weight + visit / 100) for visit in range(3)], ignore_index=True
    )
    result = private(fit_pipeline(LogisticRegression(max_iter=999), train, "ill"), train, None)

    assert (result.model, result.summary.guarantee, result.exit_status) == (None, None, 4)
    assert "`data.person`" in " ".join(result.summary.obstacles)


@pytest.mark.parametrize("label", ["grade", "amount"])
def test_several_classes_and_a_regressor_with_weights(label):
    def labelled(table):
        amount = table.age + 9 * (table.smoker == "yes") + table.weight / 2
        values = {
            "amount": amount,
            "grade": pd.cut(amount, [0, 88, 99, 999], labels=["low", "mid", "high"]).astype(str),
        }
        return table.drop(columns="ill").assign(**{label: values[label]})

    train, holdout = labelled(TRAIN), labelled(HOLDOUT)
    model = fit_pipeline(Ridge() if label == "amount" else RandomForestClassifier(10), train, label)
    result = private(
        model, train.assign(w=2.0), holdout, label=label, model_options={"weight": "w"}, max_recall_loss=0.5
    )
    answers = result.model.predict(holdout)

    assert result.summary.guarantee
    assert (
        np.corrcoef(answers, holdout.amount)[0, 1] > 0.85
        if label == "amount"
        else (answers == holdout.grade).mean() > 0.7
    )


def test_the_other_limits_still_decide_and_a_column_can_be_left_out():
    def with_secret(table):
        return table.assign(ill=table.ill | (table.smoker == "yes"))

    train, holdout = with_secret(TRAIN), with_secret(HOLDOUT)
    model = fit_pipeline(LogisticRegression(max_iter=999), train, "ill")
    asked = {
        "sensitive": "smoker",
        "policy": {"max_membership": 0.05, "max_exposure": 0.3},
        "max_recall_loss": 1,
    }
    refused = private(model, train, holdout, **asked)
    asked["policy"] = {"max_membership": 0.05}
    without = private(model, train, holdout, candidates=[{"without": ["smoker"]}], **asked)

    assert (refused.exit_status, refused.model, refused.summary.guarantee) == (3, None, None)
    assert "max_exposure" in refused.summary.obstacles[0]
    assert len(without.model.predict(holdout.drop(columns="smoker"))) == len(holdout)


def test_max_loss_decides_too():
    train, holdout = (
        one.assign(ill=(one.age * 10 % 2).round().astype(int) % 2 | (one.age > 60))
        for one in (TRAIN, HOLDOUT)
    )
    result = private(
        fit_pipeline(RandomForestClassifier(10, max_features=None), train, "ill"),
        train,
        holdout,
        max_loss=0.02,
    )

    assert (result.exit_status, result.model) == (3, None)
    assert "max_loss" in result.summary.obstacles[-1]


@pytest.mark.parametrize(
    ("train", "words"),
    [(TRAIN[:60], "too few people"), (TRAIN.assign(ill=[2, *TRAIN.ill[1:]]), "Some class")],
)
def test_too_few_people_give_no_model(train, words):
    result = private(fit_pipeline(RandomForestClassifier(5), train, "ill"), train)

    assert (result.exit_status, result.model, result.summary.guarantee) == (4, None, None)
    assert words in result.summary.obstacles[0]


def test_text_is_taken_as_the_file_has_it(tmp_path):
    for name, table in {"train": TRAIN, "holdout": HOLDOUT}.items():
        spelt = table.assign(smoker=" " + table.smoker, ward=table.ward.replace("east", "?"))
        spelt.assign(sure=(table.age > 50).astype(object).mask(table.weight > 90)).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    train, holdout = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("train", "holdout"))
    result = private(
        fit_pipeline(RandomForestClassifier(5), train, "ill"),
        tmp_path / "train.csv",
        tmp_path / "holdout.csv",
    )

    auc = roc_auc_score(holdout.ill, result.model.predict_proba(holdout)[:, 1])
    assert auc == pytest.approx(result.summary.last.after.score.value)
    assert len(result.summary.notes) == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"policy": {"max_memorisation": 0.1}, "sensitive": "smoker"}, "Add it"),
        ({"policy": {"max_membership": 0.01}}, "chance alone"),
        ({"candidates": [{"settings": {"max_depth": 2}}]}, "no choice among models"),
        ({"candidates": [{"without": ["smokes"]}]}, "Did you mean"),
        (
            {"train": TRAIN.assign(who=[None, *TRAIN.index[1:]]), "holdout": None, "data": {"person": "who"}},
            "is blank",
        ),
        ({"train": pd.concat([TRAIN, TRAIN[:2_000]])}, "copies of each other"),
        (
            {
                "model": fit_pipeline(
                    GradientBoostingRegressor(loss="quantile", n_estimators=5), TRAIN, "age"
                ),
                "label": "age",
            },
            "quantile",
        ),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        private(**settings)


def test_without_the_extra_it_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "opendp", None)
    monkeypatch.delitem(sys.modules, "attrisk.guarantee.curator")
    with pytest.raises(InputError, match="pip install opendp"):
        private()


@pytest.mark.slow
def test_the_advice_names_it_when_nothing_else_passes():
    policy = {"max_membership": 0.011}
    result = harden(TREE, policy=policy, membership={"references": 4}, budget=2)

    assert (result.summary.outcome, result.summary.guarantee) == ("none", None)
    assert "--guarantee" in repr(result)
    with pytest.raises(InputError, match="--guarantee"):
        harden(TREE.predict_proba, policy=policy)


def test_without_a_holdout_the_new_model_is_not_scored_on_its_own_records(monkeypatch):
    sizes, real = [], guarantee.train
    monkeypatch.setattr(
        guarantee, "train", lambda frame, *rest: sizes.append(len(frame)) or real(frame, *rest)
    )
    result = private(holdout=None)

    assert sum(sizes[1:]) == 2 * sizes[0] == 2 * len(TRAIN)
    assert result.summary.last.after.score.value != roc_auc_score(
        TRAIN.ill, result.model.predict_proba(TRAIN)[:, 1]
    )


def test_an_offset_becomes_an_input():
    train, holdout = (
        one.assign(off=one.weight / 4, y=one.age / 4 + one.weight / 4 + one.ill / 9 + one.index / 1e4)
        for one in (TRAIN, HOLDOUT)
    )
    model = xgboost.XGBRegressor(n_estimators=30).fit(train[["age"]], train.y, base_margin=train.off)
    result = private(model, train, holdout, label="y", model_options={"offset": "off"})

    assert list(result.model.feature_names_in_) == ["age", "off"]
    assert np.corrcoef(result.model.predict(holdout), holdout.y)[0, 1] > 0.9


def test_a_threshold_names_its_class_where_the_original_has_another_order():
    model = fit_pipeline(LogisticRegression(class_weight={0: 1, 1: 2}, max_iter=999), TRAIN, "ill")
    train, holdout = (one.assign(ill=one.ill.map({0: "well", 1: "ill"})) for one in (TRAIN, HOLDOUT))
    result = private(model, train, holdout, model_options={"classes": ["well", "ill"]})
    is_well = result.model.predict_proba(holdout)[:, 1] >= result.summary.last.thresholds[1]

    assert "probability of “well”" in result.summary.conditions[0]
    assert is_well.mean() == pytest.approx(1 - model.predict(HOLDOUT).mean(), abs=0.05)


def test_no_spelling_is_chosen_by_a_majority(tmp_path):
    def tidying(frame):
        return FOREST.predict_proba(frame.assign(ward=frame.ward.str.strip().str.lower()))

    spelt = TRAIN.assign(ward=TRAIN.ward.mask((TRAIN.ward == "east") & (TRAIN.age > 50), "East "))
    spelt.to_csv(file := tmp_path / "train.csv", index=False)
    encoder = private(tidying, file, None).model[0].named_transformers_["categories"][-1]

    assert encoder.categories_[1].tolist() == ["East ", "east", "north", "west"]
    with pytest.raises(InputError, match="'ward' are written in several ways"):
        private(tidying, file, None, data={"tidy": True})
    TRAIN.assign(ill=np.where(TRAIN.ill, np.where(TRAIN.age > 50, "Yes", "yes"), "no")).to_csv(
        file, index=False
    )
    with pytest.raises(InputError, match="'ill' are written in several ways"):
        private(FOREST, file, None, model_options={"classes": ["no", "yes"]})


def test_codes_with_leading_zeros_and_a_padded_header_are_taken_as_pandas_reads_them(tmp_path):
    for name, table in {"train": TRAIN, "holdout": HOLDOUT}.items():
        coded = table.assign(smoker=table.smoker.map({"no": "01234", "yes": "13456"}))
        coded.rename(columns={"age": " age"}).to_csv(tmp_path / f"{name}.csv", index=False)
    train, holdout = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("train", "holdout"))
    model = fit_pipeline(RandomForestClassifier(5), train, "ill")
    result = private(model, tmp_path / "train.csv", tmp_path / "holdout.csv")

    auc = roc_auc_score(holdout.ill, result.model.predict_proba(holdout)[:, 1])
    assert auc == pytest.approx(result.summary.last.after.score.value)


@pytest.mark.slow
def test_other_people_or_other_labels_get_a_draw_of_their_own(tmp_path):
    train = TRAIN.assign(pairs=TRAIN.index // 2, halves=TRAIN.index % 2_000)
    holdout = HOLDOUT.assign(pairs=-1 - HOLDOUT.index, halves=-1 - HOLDOUT.index)
    for person, kind in ("pairs", int), ("halves", int), ("halves", bool):
        tables = (one.astype({"ill": kind}) for one in (train, holdout))
        result = private(FOREST, *tables, data={"person": person}, out=tmp_path, max_recall_loss=1)

    assert len(list((tmp_path / "draws").iterdir())) == 3
    assert result.model.classes_.dtype == bool


def test_a_few_equal_records_are_no_obstacle():
    assert private(train=pd.concat([TRAIN, TRAIN[:60]], ignore_index=True)).summary.guarantee.unit == "record"


def test_a_draw_keeps_its_name_with_every_release_and_library(tmp_path):
    rows = np.arange(600)
    train = pd.DataFrame({"x": rows / 7, "town": np.where(rows % 3, "a", "b"), "ill": (rows > 300) * 1})
    private(
        fit_pipeline(RandomForestClassifier(5), train, "ill"),
        train,
        train.assign(x=train.x + 0.01),
        out=tmp_path,
    )

    assert [one.stem for one in (tmp_path / "draws").iterdir()] == ["099b7113bb7e4d396d93dc10"]


def test_a_recall_that_the_user_asks_for_decides_without_a_holdout_or_a_recipe():
    result = private(FOREST.predict_proba, holdout=None, max_recall_loss=0.1)

    assert (result.exit_status, result.model) == (3, None)
    assert "max_recall_loss" in result.summary.obstacles[0]
