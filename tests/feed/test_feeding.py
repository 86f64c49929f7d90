"""A model gets what it was trained on: its labels, columns, spelling, types and missing marker."""

import json

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skl2onnx
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from attrisk.core import limits
from attrisk.core.errors import InputError
from attrisk.data.staging import stage
from attrisk.feed.binding import bind
from tests.models.conformance import INPUTS, LABEL, TEXTS, people
from tests.models.helpers import QUIET_CATBOOST, Checked, as_categories, load, wrap
from tests.support import data_path, fit_pipeline

FRAME = people()
X, Y = FRAME[INPUTS], FRAME[LABEL]
ENCODED = (Y == "low").astype(int)


def linear(frame):
    return fit_pipeline(LogisticRegression(), frame, LABEL)


def saved(frame, folder, **options):
    frame.to_csv(folder / "people.csv", index=False, **options)
    return folder / "people.csv"


def assert_fed_as_trained(checked, model, frame):
    np.testing.assert_allclose(
        checked.probabilities, model.predict_proba(frame.drop(columns=LABEL)), atol=1e-5
    )


@pytest.mark.parametrize("names", [("1", "2", "10"), (1, 2, 10), (0.0, 1.0, 2.0), (" b", " a", " C")])
def test_labels_are_matched_by_value_and_not_by_position(tmp_path, names):
    frame = FRAME.assign(**{LABEL: np.array(names)[ENCODED + (ENCODED & (X["age"] > 45))]})
    model = linear(frame)
    checked = Checked(model, saved(frame, tmp_path))
    truth = checked.target.task.of_labels(checked.records[checked.target.label])
    assert list(model.classes_[truth]) == list(frame[LABEL])
    assert list(model.classes_[checked.target.query(checked.records).labels]) == list(model.predict(X))


def test_boolean_labels_match_a_model_trained_on_0_and_1():
    model = linear(FRAME.assign(**{LABEL: ENCODED}))
    checked = Checked(model, FRAME.assign(**{LABEL: ENCODED == 1}))
    assert checked.labels == [str(label == 1) for label in model.predict(X)]


def test_an_unmatched_label_lists_both_sets():
    with pytest.raises(InputError, match=r"classes are 'high', 'low', but .* holds 'high', 'medium'"):
        Checked(linear(FRAME), FRAME.replace({LABEL: {"low": "medium"}}))


def test_encoded_labels_need_their_order_and_a_wrong_order_is_caught():
    model = fit_pipeline(xgboost.XGBClassifier(n_estimators=10), FRAME.assign(**{LABEL: 1 - ENCODED}), LABEL)
    with pytest.raises(InputError, match=r"'0', '1', but .* 'high', 'low'.*\n.*`classes: \["):
        Checked(model, FRAME)
    with pytest.raises(InputError, match=r"seem to stand for \['low', 'high'\]"):
        Checked(model, FRAME, classes=["high", "low"])
    checked = Checked(model, FRAME, classes=["low", "high"])
    assert checked.labels == [["low", "high"][code] for code in model.predict(X)]


def test_unnamed_probability_columns_in_another_order_are_caught():
    model = linear(FRAME)

    def flipped(frame):
        return model.predict_proba(frame)[:, ::-1]

    with pytest.raises(InputError, match=r"seem to stand for \['low', 'high'\]"):
        Checked(flipped, FRAME)
    assert Checked(flipped, FRAME, classes=["low", "high"]).labels == list(model.predict(X))


def test_a_label_with_too_many_values_is_refused_without_showing_them():
    frame = people(limits.CLASSES + 1).assign(**{LABEL: [f"person {n}" for n in range(limits.CLASSES + 1)]})
    with pytest.raises(InputError, match="1,001 values; the limit is 1,000 classes") as refusal:
        Checked(linear(FRAME), frame)
    assert "person" not in str(refusal.value)


def test_a_model_with_too_many_classes_is_refused():
    with pytest.raises(InputError, match="It has 1,001 classes"):
        Checked(lambda frame: pd.DataFrame(1 / 1001, frame.index, ["high", "low", *range(999)]), FRAME)


def test_columns_are_found_by_name_whatever_their_order_and_spelling(tmp_path):
    inputs = as_categories(FRAME).rename(columns={"hours": "hours a week"})
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(inputs, Y)
    assert "hours_a_week" in model.feature_name_
    shuffled = FRAME.assign(id=range(len(FRAME)))[["id", "job", LABEL, "hours", "marital", "age"]]
    checked = Checked(model, saved(shuffled.rename(columns={"hours": "Hours a week"}), tmp_path))
    np.testing.assert_allclose(checked.probabilities, model.predict_proba(inputs))


def test_inputs_renames_columns_by_position():
    model = linear(FRAME)
    renamed = FRAME.rename(columns={"job": "occupation"})
    with pytest.raises(InputError, match=r"the table lacks: 'job'.*\n.*`inputs`"):
        Checked(model, renamed)
    assert_fed_as_trained(Checked(model, renamed, inputs=[*INPUTS[:3], "occupation"]), model, FRAME)


def test_a_column_that_the_pipeline_drops_is_no_input():
    encode = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", [0, 1]))
    model = make_pipeline(encode, LogisticRegression(max_iter=500)).fit(FRAME, Y)
    checked = Checked(model, FRAME)
    assert checked.target.inputs == ("age", "hours", "job")
    np.testing.assert_allclose(checked.probabilities, model.predict_proba(FRAME))


def test_the_label_may_not_be_an_input():
    with pytest.raises(InputError, match="The label 'job' is one of its inputs"):
        Checked(linear(FRAME), FRAME, label="job")


def test_a_model_without_stored_categories_asks_for_them():
    inputs = as_categories(FRAME)
    model = xgboost.XGBClassifier(n_estimators=10, enable_categorical=True).fit(inputs, ENCODED)
    saved = json.loads(model.get_booster().save_raw("json"))
    saved["learner"]["gradient_booster"]["model"].pop("cats", None)  # as in a file from before 3.1
    bare = xgboost.Booster(model_file=bytearray(json.dumps(saved).encode()))
    frame = FRAME.assign(**{LABEL: ENCODED})
    with pytest.raises(InputError, match=r"has not kept the training categories.\n.*`categories: \{marital"):
        Checked(bare, frame)
    lists = {name: list(inputs[name].cat.categories) for name in TEXTS}
    singles = (frame["marital"] == "Married").to_numpy()
    for checked in (Checked(bare, frame, categories=lists), Checked(bare, inputs.join(frame[LABEL]))):
        answers = checked.target.query(checked.records.take(singles))
        np.testing.assert_allclose(answers.probabilities, model.predict_proba(inputs)[singles], atol=1e-6)


@pytest.mark.skipif(
    not hasattr(xgboost.Booster, "get_categories"), reason="XGBoost < 3.1 stores no categories"
)
def test_xgboost_categories_beyond_ascii():
    frame = FRAME.replace({"job": {"clerk": "employé", "nurse": "infirmière"}}).assign(**{LABEL: ENCODED})
    inputs = frame[INPUTS].astype(dict.fromkeys(TEXTS, "category"))
    model = xgboost.XGBClassifier(n_estimators=10, enable_categorical=True).fit(inputs, ENCODED)
    np.testing.assert_allclose(Checked(model, frame).probabilities, model.predict_proba(inputs), atol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_numbered_categories_keep_their_type(dtype):
    frame = FRAME.assign(age=(X["age"] // 10).astype(dtype), **{LABEL: ENCODED})
    inputs = as_categories(frame).astype({"age": "category"})
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True).fit(inputs, ENCODED)
    given = frame if hasattr(xgboost.Booster, "get_categories") else inputs.join(frame[LABEL])
    np.testing.assert_array_equal(Checked(model, given).probabilities, model.predict_proba(inputs))


def test_text_for_a_model_trained_on_codes_needs_their_order():
    order = {"marital": ["Single", "Married"], "job": ["pilot", "clerk", "nurse", "farmer"]}
    coded = X.assign(**{name: X[name].map(values.index) for name, values in order.items()})
    model = DecisionTreeClassifier(max_depth=6, random_state=0).fit(coded, Y)
    with pytest.raises(InputError, match="takes numbers in 'marital', but the table has text"):
        Checked(model, FRAME)
    np.testing.assert_array_equal(
        Checked(model, FRAME, categories=order).probabilities, model.predict_proba(coded)
    )


def test_a_model_trained_on_dummies_says_so():
    with pytest.raises(InputError, match=r"lacks: 'marital_Married'.*\nIt was trained on encoded columns"):
        Checked(DecisionTreeClassifier().fit(pd.get_dummies(X), Y), FRAME)


def test_early_stopping_uses_the_trees_up_to_the_best(tmp_path):
    numbers = pd.get_dummies(X).astype(float)
    model = xgboost.XGBClassifier(n_estimators=60, learning_rate=1, early_stopping_rounds=20)
    model.fit(numbers[:200], ENCODED[:200], eval_set=[(numbers[200:], ENCODED[200:])], verbose=False)
    model.save_model(tmp_path / "m.json")
    expected = model.predict_proba(numbers[:200])
    assert np.abs(model.get_booster().inplace_predict(numbers[:200]) - expected[:, 1]).max() > 0.05
    checked = Checked(
        load(tmp_path / "m.json"), numbers.assign(**{LABEL: ENCODED})[:200], secret="marital_Single"
    )
    np.testing.assert_allclose(checked.probabilities, expected, atol=1e-6)


def with_gaps(token):
    """People whose job is often missing, and missing mostly where the label is high."""
    gaps = (Y == "high") & (np.arange(len(Y)) % 3 == 0)
    return FRAME.assign(job=FRAME["job"].astype(object).mask(gaps, token))


def as_function(frame):
    model = linear(frame)
    return model, lambda inputs: model.predict_proba(inputs[INPUTS])


def as_pipeline(frame):
    model = linear(frame)
    return model, model


def as_catboost(frame):
    model = catboost.CatBoostClassifier(cat_features=TEXTS, **QUIET_CATBOOST).fit(frame[INPUTS], frame[LABEL])
    return model, model


def as_lightgbm(frame):
    typed = FunctionTransformer(lambda inputs: inputs.astype(dict.fromkeys(TEXTS, "category")))
    model = make_pipeline(typed, lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1))
    return model.fit(frame[INPUTS], frame[LABEL]), model[-1]


def as_onnx(frame):
    model = linear(frame)
    sample = frame[INPUTS].astype({"age": "float32", "hours": "float32", "marital": object, "job": object})
    return model, skl2onnx.to_onnx(model, sample[:1])


@pytest.mark.parametrize("train", [as_pipeline, as_function, as_catboost, as_lightgbm, as_onnx])
@pytest.mark.parametrize("trimmed", [False, True])
def test_a_file_with_a_space_after_each_comma_and_question_marks(tmp_path, train, trimmed):
    header, *rows = with_gaps("?").to_csv(index=False).splitlines()
    (tmp_path / "people.csv").write_text("\n".join([header, *(row.replace(",", ", ") for row in rows)]))
    frame = pd.read_csv(tmp_path / "people.csv", skipinitialspace=trimmed)
    assert ("?" if trimmed else " ?") in set(frame["job"])
    model, live = train(frame)
    assert_fed_as_trained(Checked(live, tmp_path / "people.csv"), model, frame)


@pytest.mark.parametrize("train", [as_pipeline, as_function, as_lightgbm])
@pytest.mark.parametrize("token", ["?", "", "None"])
@pytest.mark.parametrize("as_nan", [False, True])
def test_a_token_is_missing_only_if_it_was_in_training(tmp_path, train, token, as_nan):
    file = saved(with_gaps(token), tmp_path)
    frame = pd.read_csv(file, na_values=[token] if as_nan or not token else [], keep_default_na=False)
    model, live = train(frame)
    assert_fed_as_trained(Checked(live, file), model, frame)


@pytest.mark.parametrize("train", [as_pipeline, as_catboost])
def test_a_filler_for_missing_categories_is_found(train):
    frame = with_gaps("missing")
    model, live = train(frame)
    assert_fed_as_trained(Checked(live, with_gaps(None)), model, frame)


@pytest.mark.parametrize("marker", [np.nan, "?"])
def test_an_imputer_gets_its_own_marker(tmp_path, marker):
    fill = SimpleImputer(missing_values=marker, strategy="constant", fill_value="idle")
    encode = make_column_transformer((make_pipeline(fill, OneHotEncoder()), TEXTS), remainder="passthrough")
    frame = with_gaps(marker)
    model = make_pipeline(encode, LogisticRegression(max_iter=500)).fit(frame[INPUTS], Y)
    assert_fed_as_trained(Checked(model, saved(with_gaps("?"), tmp_path)), model, frame)


def test_spellings_that_the_model_tells_apart_are_not_merged_in_silence(tmp_path):
    frame = with_gaps("Pilot")
    model, file = linear(frame), saved(frame, tmp_path)
    with pytest.raises(InputError, match=r"data\.tidy to false"):
        Checked(model, file, read={"tidy": True})
    assert_fed_as_trained(Checked(model, file), model, frame)
    assert_fed_as_trained(Checked(model, file, read={"tidy": False}), model, frame)


def test_one_late_blank_does_not_turn_an_integer_category_into_a_float(tmp_path):
    codes = FRAME["job"].map({"clerk": "1", "farmer": "2", "nurse": "3", "pilot": "4"})
    frame = FRAME.assign(job=[*codes[:-1], "nan"])
    model, _ = as_catboost(frame)
    checked = Checked(model, saved(frame.replace({"job": {"nan": ""}}), tmp_path))
    assert checked.table.columns["job"].kind == "integer"
    assert_fed_as_trained(checked, model, frame)


def test_a_function_gets_the_same_types_in_every_batch(tmp_path):
    frame = FRAME.assign(children=[*[1] * (len(FRAME) - 1), None], member=ENCODED == 1)
    types = set()

    def predict(inputs):
        types.add(tuple(str(inputs[name].dtype) for name in ("age", "children", "member", "job")))
        return np.where(inputs["member"], "low", "high")

    checked = Checked(predict, saved(frame, tmp_path))
    types.clear()  # other readings were tried
    checked.target.query(checked.records)
    checked.target.query(checked.records.take(slice(5)))
    assert types == {("int64", "float64", "bool", "object")}


def test_a_live_model_gets_its_dataframes_categories_and_dates():
    frame = as_categories(FRAME).assign(
        born=pd.Timestamp("2020-06-01") - pd.to_timedelta(X["age"] * 365, "D")
    )
    frame["seen"] = frame["born"].dt.tz_localize("Asia/Tokyo")
    target = bind(wrap(lambda inputs: ["low"] * len(inputs)), stage({"train": frame.join(Y)}), LABEL)
    fed = target.frame(stage({"train": frame}).read("train", 0, len(frame)))
    for name in ("job", "born", "seen"):
        assert list(fed[name]) == list(frame[name])
    assert list(fed["job"].cat.categories) == list(frame["job"].cat.categories)


def test_an_input_that_must_be_whole_refuses_a_blank():
    model = DecisionTreeClassifier(max_depth=3).fit(X[["age"]].to_numpy(), Y)
    graph = skl2onnx.to_onnx(model, X[["age"]].to_numpy(np.int64)[:1])
    holdout = FRAME.assign(age=[*X["age"][:-1], None])
    with pytest.raises(InputError, match="cannot take a missing value in 'age'"):
        Checked(graph, FRAME, holdout, inputs=["age"])


VALUES = st.one_of(
    st.lists(
        st.sampled_from(["a", " b", "C c", "10", "None", "é", np.nan]), min_size=2, max_size=4, unique=True
    ),
    st.lists(st.sampled_from([-3, 0, 7, 2**60 + 1]), min_size=2, unique=True),
    st.lists(st.sampled_from([0.5, 1.0, -2.25, np.nan]), min_size=2, unique=True),
    st.just([True, False]),
)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(first=VALUES, second=VALUES)
def test_any_encoded_column_comes_back_as_it_was_trained(first, second):
    random = np.random.default_rng(0)
    columns = {"a": first, "b": second}
    inputs = pd.DataFrame(
        {name: [each[n] for n in random.integers(0, len(each), 40)] for name, each in columns.items()}
    )
    labels = random.integers(0, 2, 40)
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(inputs, labels)
    table = stage({"train": inputs.assign(y=labels)})
    answers = bind(wrap(model), table, "y").query(table.read("train", 0, 40))
    np.testing.assert_allclose(answers.probabilities, model.predict_proba(inputs))


def test_adult_as_published_feeds_a_model_trained_on_it_through_pandas():
    names = [*"abcde", "marital", *"fghijklm", LABEL]
    file = data_path("uci-adult/adult.data")
    frame = pd.read_csv(file, names=names)
    model = fit_pipeline(DecisionTreeClassifier(max_depth=7, random_state=0), frame, LABEL)
    checked = Checked(model, file, data_path("uci-adult/adult.test"), read={"columns": names})
    assert_fed_as_trained(checked, model, frame)
    assert checked.target.task.names == ("<=50K", ">50K")
    assert not checked.warnings


@pytest.mark.parametrize("joiner", ["union", "columns"])
def test_weighted_branches_are_not_taken_for_values_out_of_range(joiner):
    frame = FRAME.drop(columns=list(TEXTS)).assign(owner=np.arange(len(FRAME)) % 2)
    inputs, weights = frame.drop(columns=LABEL), {"all": 100}
    joined = {
        "union": FeatureUnion([("all", "passthrough")], transformer_weights=weights),
        "columns": ColumnTransformer([("all", "passthrough", list(inputs))], transformer_weights=weights),
    }
    model = make_pipeline(joined[joiner], DecisionTreeClassifier(random_state=0)).fit(inputs, Y)
    assert_fed_as_trained(Checked(model, frame, secret="owner"), model, frame)
