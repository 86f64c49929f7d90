"""The gate on a model's file: each signal in each kind of file, services, and what the user is told."""

import json
import pickle
import re

import catboost
import joblib
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import skops.io
import xgboost
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import attrisk
from tests.contents.support import inputs, of_file, people, released
from tests.contents.test_scrubbing import TREES
from tests.file_attacks import attack, share_found, wood_of
from tests.models.helpers import QUIET_CATBOOST, save_with_mlflow

pytestmark = pytest.mark.filterwarnings("ignore")

N = 1_500
ALL = people(2 * N)
TRAIN, HOLDOUT = ALL[:N], ALL[N:]
X, Y = inputs(TRAIN), TRAIN.y
QUICK = {"membership": {"references": 0}}
ANY_POLICY = {"policy": {"max_exposure": 1}, "sensitive": "s", "attacks": None}


def stored(result):
    return {one.kind: one for one in result.summary.stored_in_models}


def saved(name, model, folder):
    """Save a model in its library's own format."""
    path = folder / {"XGBoost": "m.json", "LightGBM": "m.txt", "CatBoost": "m.cbm", "ONNX": "m.onnx"}.get(
        name, "m.skops"
    )
    if name == "ONNX":
        path.write_bytes(skl2onnx.to_onnx(model, X[:1].to_numpy("f")).SerializeToString())
    elif path.suffix == ".skops":
        skops.io.dump(model, path)
    else:
        getattr(model, "booster_", model).save_model(str(path))
    return path


@pytest.mark.parametrize("name", [*TREES, "ONNX"])
def test_each_kind_of_trees_gives_away_as_much_as_an_independent_attack_finds(name, tmp_path):
    model = TREES.get(name, TREES["forest"])().fit(X, Y)
    scores = attack(wood_of(model), inputs(ALL), ALL.y)
    independent = max(share_found(own, np.arange(2 * N) < N) for own in scores.values())
    result = released(saved(name, model, tmp_path), TRAIN, HOLDOUT, policy={"max_membership": 0.03}, **QUICK)
    assert (result.exit_status, of_file(result).outcome) == (3, "breached")
    assert of_file(result).measured.high > 0.9 * independent
    if name != "extra trees":
        assert {"a"} <= set(stored(result)["thresholds"].columns) <= set("abc")


@pytest.mark.parametrize("name", ["forest", "XGBoost", "CatBoost"])
def test_a_file_of_strangers_names_nobody(name):
    others = people(N, seed=1)
    result = released(TREES[name]().fit(inputs(others), others.y), TRAIN, HOLDOUT, **QUICK)
    assert of_file(result).measured.low < 0.015
    assert not stored(result)


def test_without_a_holdout_copies_give_the_strangers():
    result = released(TREES["forest"]().fit(X, Y), TRAIN)
    assert (of_file(result).outcome, result.summary.files[0].evidence) == ("breached", "references")
    assert "Only the file fails." in (text := result.to_markdown())
    assert "release: service" in text
    assert "`release: service`" in " ".join(str(result).split())


def test_a_service_is_cleared_as_one_and_its_file_is_only_shown():
    result = released(TREES["forest"]().fit(X, Y), TRAIN, HOLDOUT, release="service")
    assert (result.exit_status, of_file(result)) == (0, None)
    assert result.summary.files[0].found.tpr.low > 0.06
    assert "That holds for a service" in str(result)


def test_a_function_is_a_service_whatever_the_spec_says():
    model = KNeighborsClassifier(200).fit(X, Y)
    statuses = [
        released(one, TRAIN, **ANY_POLICY)
        for one in (model, model.predict_proba, lambda x: model.predict_proba(x)[:, 1])
    ]
    assert [(one.exit_status, one.summary.files[0].release) for one in statuses] == [
        (3, "file"),
        (0, "service"),
        (0, "service"),
    ]
    assert all("That holds for a service" in str(one) for one in statuses[1:])


def test_whole_records_can_be_accepted_only_by_name():
    model, risk = (
        KNeighborsClassifier(200).fit(X, Y),
        {"reason": "public data", "by": "the owner", "until": "2999-01-01"},
    )
    for limit, sensitive, status in (("max_stored_records", None, 0), ("max_exposure", "s", 3)):
        policy = {"max_exposure": 1, "accepted": [{"limit": limit, "sensitive": sensitive, **risk}]}
        assert released(model, TRAIN, **ANY_POLICY | {"policy": policy}).exit_status == status


class Lowered:
    """A step of the user's own, which no list of classes knows."""

    def fit(self, frame, labels=None):
        self.rate_ = dict.fromkeys((f"seen_{code.lower()}" for code in frame.code), 0.5)
        return self

    def transform(self, frame):
        return frame.drop(columns="code")


@pytest.mark.parametrize(
    ("step", "spelt"),
    [
        (Lowered(), "PC {:06d}".format),
        (
            make_column_transformer((preprocessing.TargetEncoder(), ["code"]), remainder="passthrough"),
            "PC{:06d}".format,
        ),
        (make_column_transformer((preprocessing.TargetEncoder(), ["code"]), remainder="passthrough"), int),
    ],
    ids=["own step", "texts", "numbers"],
)
def test_rare_values_are_named_by_part_and_column_and_never_shown(step, spelt, tmp_path):
    table = people(
        2 * N, code=lambda random: [spelt(one) for one in random.integers(500_000, 600_000, 2 * N)]
    )
    model = make_pipeline(step, LogisticRegression()).fit(inputs(table[:N]), table.y[:N])
    result = released(model, table[:N], table[N:], out=tmp_path, **QUICK)
    assert of_file(result).measured.low > 0.9
    assert (stored(result)["values"].part, stored(result)["values"].columns) in [
        ("Lowered", ("code",)),
        ("TargetEncoder", ("code",)),
    ]
    codes = {str(code)[-6:] for code in table.code}
    for text in (str(result), *((tmp_path / name).read_text() for name in ("summary.json", "summary.md"))):
        assert not codes & set(re.findall(r"(?<![\d.])\d{6}(?![\d.])", re.sub(r"[0-9a-f]{16,}", "", text)))


def test_rare_dates_are_values_too():
    table = people(2 * N, born=lambda random: pd.to_datetime(random.integers(30_000, size=2 * N), unit="D"))
    encode = make_column_transformer((preprocessing.OneHotEncoder(handle_unknown="ignore"), ["born"]))
    model = make_pipeline(encode, LogisticRegression()).fit(inputs(table[:N]), table.y[:N])
    assert of_file(released(model, table[:N], table[N:], **QUICK)).measured.low > 0.8


@pytest.mark.parametrize("has_holdout", [True, False])
def test_the_names_of_dummy_columns_list_their_members(has_holdout):
    train = pd.get_dummies(TRAIN.assign(code=np.maximum(np.arange(N), N - 200)), columns=["code"])
    holdout = HOLDOUT.reindex(columns=train.columns, fill_value=False) if has_holdout else None
    model = LogisticRegression(C=0.01).fit(inputs(train), train.y)
    result = released(model, train, holdout, membership={"references": 4})
    assert of_file(result).measured.value == pytest.approx(200 / N, abs=0.02)


def test_a_column_whose_categories_cannot_be_forgotten_is_left_out():
    table = people(2 * N, code=lambda random: [f"c{one}" for one in random.integers(3_000, size=2 * N)])
    train = table[:N].astype({"code": "category"})
    holdout = table[N:].astype({"code": "category"})
    model = xgboost.XGBClassifier(n_estimators=10, max_depth=2, enable_categorical=True, n_jobs=1)
    result = released(model.fit(inputs(train), train.y), train, holdout, attrisk.harden, budget=3)
    assert (result.exit_status, result.summary.code[0]) == (0, "X = X.drop(columns=['code'])")


@pytest.mark.parametrize(
    ("step", "least", "most"),
    [
        (preprocessing.QuantileTransformer(n_quantiles=300), 0.3, 1),
        (preprocessing.MinMaxScaler(), 0.011, 0.02),
    ],
)
def test_quantiles_name_many_and_extremes_few(step, least, most):
    result = released(make_pipeline(step, LogisticRegression()).fit(X, Y), TRAIN, HOLDOUT, **QUICK)
    assert least < of_file(result).measured.value < most


def test_what_cannot_be_looked_into_clears_nothing():
    model = LogisticRegression().fit(X, Y)
    assert released(model, TRAIN, **ANY_POLICY).exit_status == 0
    model.cache_ = pickle.dumps(X)
    result = released(model, TRAIN, **ANY_POLICY)
    assert (result.exit_status, of_file(result, "max_stored_records").doubts) == (4, ("file-unread",))

    table = TRAIN.assign(code=[f"c{label}{place % 200}" for place, label in enumerate(Y)])
    model = catboost.CatBoostClassifier(**QUIET_CATBOOST, cat_features=["code"]).fit(inputs(table), table.y)
    assert released(model, table, **ANY_POLICY).exit_status == 4


EXTRAS = {
    "sample.csv": TRAIN[:9].to_csv,
    "sample.parquet": TRAIN[:9].to_parquet,
    "sample.json": lambda path: path.write_text(json.dumps({"rows": TRAIN[:9].to_dict("records")})),
    "sample.npy": lambda path: np.save(path, X[:9]),
    "explainer.pkl": lambda path: joblib.dump({"background": X[:9]}, path),
}


@pytest.mark.parametrize("name", EXTRAS)
def test_any_file_in_a_folder_is_searched(name, tmp_path):
    folder = save_with_mlflow("sklearn", LogisticRegression().fit(X, Y), tmp_path)
    EXTRAS[name](folder / name)
    result = released(folder, TRAIN, **ANY_POLICY)
    assert (result.exit_status, stored(result)["records"].part, stored(result)["records"].count) == (
        3,
        name,
        9,
    )


def test_harden_needs_no_recipe_to_scrub_a_folder(tmp_path):
    graph = skl2onnx.to_onnx(TREES["forest"]().fit(X, Y), X[:1].to_numpy("f"), options={"zipmap": False})
    folder = save_with_mlflow("onnx", graph, tmp_path, input_example=X[:5].to_numpy("f"))
    (folder / "plot.png").write_bytes(bytes(range(256)))
    (folder / "README.md").write_text("A forest.")
    assert released(folder, TRAIN, **ANY_POLICY).exit_status == 3
    result = released(folder, TRAIN, command=attrisk.harden, out=tmp_path / "out", **ANY_POLICY)
    assert (result.exit_status, result.summary.last.candidate, result.summary.measured_on) == (
        0,
        "scrubbing",
        "train",
    )
    names = {one.name for one in (tmp_path / "out/model").iterdir()}
    assert "README.md" in names
    assert not [name for name in names if "example" in name or "plot" in name]


@pytest.mark.parametrize("name", ["forest", "XGBoost", "LightGBM", "CatBoost"])
def test_scrubbing_comes_first_and_its_file_passes_on_its_own(name, tmp_path):
    path, policy = saved(name, TREES[name]().fit(X, Y), tmp_path), {"max_membership": 0.08}
    result = released(path, TRAIN, HOLDOUT, attrisk.harden, out=tmp_path / "out", policy=policy)
    assert (result.exit_status, result.summary.shortlist, result.summary.candidates) == (
        0,
        ("scrubbing",),
        (),
    )
    new = tmp_path / "out" / result.summary.model_file
    assert b"attrisk" not in new.read_bytes()
    again = released(new, TRAIN, HOLDOUT, attrisk.harden, policy=policy)
    assert (again.exit_status, again.summary.outcome, again.summary.recipe.proof) == (0, "unchanged", "equal")


@pytest.mark.slow
def test_a_stricter_model_is_scrubbed_and_so_is_one_from_the_pasted_lines():
    model = xgboost.XGBClassifier(n_estimators=40, n_jobs=1).fit(X, Y)
    result = released(model, TRAIN, HOLDOUT, attrisk.harden, budget=3)
    assert result.exit_status == 0
    exec("\n".join(result.summary.code), own := {"model": xgboost.XGBClassifier(n_estimators=40, n_jobs=1)})
    again = released(own["model"].fit(X, Y), TRAIN, HOLDOUT, attrisk.harden)
    assert (again.exit_status, again.summary.shortlist) == (0, ("scrubbing",))
    np.testing.assert_array_equal(again.model.predict_proba(X), result.model.predict_proba(X))


def test_no_search_is_run_for_a_model_that_answers_from_its_records():
    result = released(KNeighborsClassifier().fit(X, Y), TRAIN, HOLDOUT, attrisk.harden)
    assert (result.exit_status, result.model, result.summary.candidates) == (3, None, ())
    assert "release: service" in result.summary.obstacles[-1]
