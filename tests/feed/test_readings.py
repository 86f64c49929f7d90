"""Each kind of table that can be misfed, audited whole and compared with brute force."""

import datetime
import decimal

import catboost
import category_encoders
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import xgboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from attrisk.core.errors import InputError
from tests.models.brute_force import (
    assert_equals_brute_force,
    audit,
    hidden,
    one_hot_forest,
    patients,
    small_forest,
)
from tests.models.helpers import QUIET_CATBOOST

FRAME = patients()
COUNT = len(FRAME)


@pytest.fixture
def csv(tmp_path):
    def save(frame, **options):
        frame.to_csv(tmp_path / "people.csv", index=False, **options)
        return tmp_path / "people.csv"

    return save


def cycled(values, dtype=None):
    return pd.Series([values[place % len(values)] for place in range(COUNT)], dtype=dtype)


OWN = {
    "whole floats": cycled([1.0, 2.0]),
    "single precision": cycled([0.1, 2.5], "float32"),
    "bytes": cycled([1, 200], "uint8"),
    "nullable": cycled([1, None], "Int64"),
    "nullable booleans": cycled([True, None, False], "boolean"),
    "huge": cycled([2**60 + 1, 3]),
    "untidy": cycled([" a", "A", "a", "?", "", None], "string"),
    "categories": cycled(["z", None, "b"], pd.CategoricalDtype(["z", "unused", "b"], ordered=True)),
    "moments": cycled(pd.to_datetime(["2020-01-01 08:00:00.000000001", None])),
    "zoned": cycled(pd.to_datetime(["2020-01-01 08:00", "2021-07-01 00:00"]).tz_localize("Asia/Tokyo")),
    "spans": cycled(pd.to_timedelta(["1 days", "3 min"])),
    "days": cycled([datetime.date(2020, 1, 31), None]),
    "months": cycled(pd.period_range("2024-01", periods=2, freq="M")),
    "times": cycled([datetime.time(8, 30), datetime.time(9)]),
    "decimals": cycled([decimal.Decimal("1.10"), decimal.Decimal("22.35"), None]),
}
ONLY_IN_MEMORY = {
    "mixed": cycled([1, "1", 2.5, "3+"], object),
    "mixed numbers": cycled([1, 2.5], object),
    "two blanks": cycled(["a", None, np.nan], object),
    "numbered categories": cycled([30, 1], pd.CategoricalDtype([30, 2, 1])),
    "arrow texts": cycled(["a", "b"], pd.ArrowDtype(pa.string())),
    "arrow numbers": cycled([1, None], "int64[pyarrow]"),
    "bands": pd.cut(cycled([1, 7, 99]), [0, 5, 10]),
    "sparse": cycled([0, 3]).astype(pd.SparseDtype(int, 0)),
}


@pytest.mark.parametrize("form", ["frame", "parquet"])
def test_every_query_holds_the_sources_own_values_and_types(form, tmp_path):
    table = frame = FRAME.assign(**OWN, **(ONLY_IN_MEMORY if form == "frame" else {}), row=range(COUNT))
    if form == "parquet":
        frame.to_parquet(table := tmp_path / "people.parquet", row_group_size=250)
        frame = pd.read_parquet(table)
    asked = []

    def predict(inputs):
        asked.append(inputs)
        return 0.2 + 0.5 * FRAME["y"].to_numpy()[inputs["row"]] + 0.1 * (inputs["ill"] == "yes")

    audit(predict, table, data={"tidy": False})
    fed = asked[-1].drop(columns="ill")
    own = frame.loc[fed["row"], list(fed)].reset_index(drop=True)
    assert {str(inputs.dtypes.to_dict()) for inputs in asked} == {str(frame.dtypes.drop("y").to_dict())}
    assert fed.astype(object).map(repr).to_dict("list") == own.astype(object).map(repr).to_dict("list")
    assert set(fed["row"]) == set(range(COUNT))


def test_decimals_in_parquet_are_the_numbers_that_they_spell(tmp_path):
    tenths = [decimal.Decimal(tenth) / 10 for tenth in range(10)]
    FRAME.assign(rate=cycled(tenths)).to_parquet(tmp_path / "t.parquet")
    result = audit(
        lambda inputs: np.where(inputs["age"] > 50, 0.6, 0.4), tmp_path / "t.parquet", subgroups="rate"
    )
    assert set(result.metrics.query("group_by == 'rate'")["group"]) == set(map(str, tenths))


def test_sparks_timestamps_keep_their_far_dates(tmp_path):
    until = pa.array(
        cycled([datetime.datetime(9999, 12, 31), datetime.datetime(2020, 1, 1)], object), pa.timestamp("us")
    )
    table = pa.Table.from_pandas(FRAME).append_column("until", until)
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    years = set()

    def predict(inputs):
        years.update(inputs["until"].dt.year)
        return np.where(inputs["age"] > 50, 0.6, 0.4)

    result = audit(predict, tmp_path / "t.parquet", subgroups="until")
    assert years == {9999, 2020}
    assert set(result.metrics.query("group_by == 'until'")["group"]) == {"9999-12-31", "2020-01-01"}


@pytest.mark.parametrize("convert", [polars.from_pandas, pa.table, lambda frame: pa.table(frame).to_reader()])
def test_arrow_tables_are_audited(convert):
    model = one_hot_forest(FRAME)
    result = audit(model, convert(FRAME), holdout=convert(patients(100, 1)))
    assert_equals_brute_force(result, model.predict_proba, FRAME)
    assert result.findings[0].records == {"train": COUNT, "holdout": 100}


def with_target_encoder(frame):
    return make_pipeline(category_encoders.TargetEncoder(), small_forest()).fit(
        frame.drop(columns="y"), frame["y"]
    )


@pytest.mark.parametrize("wrap", [lambda model: model, hidden], ids=["listed", "tried"])
@pytest.mark.parametrize(
    ("written", "learnt", "secret"),
    [
        (["1", "2", "3"], ["1", "2", "3"], "ill"),
        (["1", "2", "3"], ["1", "2", "3"], "tier"),
        (["250.1", "250.10", "401.9"], ["250.1", "250.10", "401.9"], "tier"),
        (["01", "02", "03"], [1, 2, 3], "ill"),
        (["Gold", "gold", "Base"], ["Gold", "gold", "Base"], "ill"),
    ],
)
def test_codes_reach_the_model_as_it_learnt_them(written, learnt, secret, wrap, csv):
    frame = FRAME.assign(tier=[learnt[tier - 1] for tier in FRAME["tier"]])
    model = with_target_encoder(frame)
    result = audit(wrap(model), csv(FRAME.assign(tier=[written[tier - 1] for tier in FRAME["tier"]])), secret)
    assert_equals_brute_force(result, model.predict_proba, frame, secret)


def test_a_spelling_that_a_strict_encoder_accepts_is_kept_though_it_says_nothing(csv):
    frame = FRAME.assign(ill=FRAME["ill"].mask((FRAME.index % 5 == 0) & (FRAME["ill"] == "yes"), "Yes"))
    model = one_hot_forest(frame)
    model[0].named_transformers_["onehotencoder"].handle_unknown = "error"
    result = audit(hidden(model), csv(frame))
    assert_equals_brute_force(result, model.predict_proba, frame)
    assert result.findings[0].values == ("no", "yes")


def test_two_readings_that_fit_alike_are_refused_until_a_setting_decides(csv):
    frame = FRAME.assign(tier=cycled(["01", "02"]))

    def predict(inputs):  # it knows both readings, and the label follows neither
        shift = inputs["tier"].map({"01": 0.03, "02": -0.03, 1: -0.03, 2: 0.03}).fillna(0)
        scores = 0.5 + (inputs["age"] - 50) / 100 + 0.05 * (inputs["ill"] == "yes") + shift
        return np.column_stack([1 - scores, scores])

    with pytest.raises(InputError, match=r"'tier' can be read in two ways(.|\n)*data\.as_text"):
        audit(predict, csv(frame))
    assert_equals_brute_force(audit(predict, csv(frame), data={"as_text": "tier"}), predict, frame)
    numbers = frame.astype({"tier": int})
    assert_equals_brute_force(
        audit(predict, csv(frame), model_options={"categories": {"tier": [1, 2]}}), predict, numbers
    )
    saved = csv(frame.assign(score=predict(numbers)[:, 1]))
    assert_equals_brute_force(
        audit(predict, saved, model_options={"saved_answers": "score"}), predict, numbers
    )


def boosted(frame):
    model = catboost.CatBoostClassifier(cat_features=["ward", "tier", "ill"], **QUIET_CATBOOST)
    return model.fit(frame.drop(columns="y"), frame["y"])


@pytest.mark.parametrize("learnt", [bool, str])
@pytest.mark.parametrize("as_file", [False, True])
def test_catboost_gets_booleans_in_its_own_spelling(learnt, as_file, csv):
    given = FRAME.assign(tier=FRAME["tier"] == 2, ill=FRAME["ill"] == "yes")
    frame = given.astype({"tier": learnt, "ill": learnt})
    model = boosted(frame)
    assert_equals_brute_force(audit(model, csv(given) if as_file else given), model.predict_proba, frame)


@pytest.mark.parametrize("filler", [-999, "Unknown", "not asked"])
def test_catboosts_filler_is_found_or_asked_for(filler, csv):
    file = csv(FRAME.replace({"ward": {"annex": ""}}))
    frame = FRAME.assign(ward=FRAME["ward"].astype(object).replace("annex", filler))
    model, data = boosted(frame), {}
    if filler == "not asked":
        with pytest.raises(InputError, match=r"usual fillers(.|\n)*data\.replace: \{ward"):
            audit(model, file)
        data = {"replace": {"ward": {"": filler}}}
    assert_equals_brute_force(audit(model, file, data=data), model.predict_proba, frame)


def test_an_encoders_one_spare_category_is_the_filler(csv):
    frame = FRAME.replace({"ward": {"annex": "not asked"}})
    model = one_hot_forest(frame)
    assert_equals_brute_force(
        audit(model, csv(FRAME.replace({"ward": {"annex": ""}}))), model.predict_proba, frame
    )


@pytest.mark.parametrize("options", [{}, {"missing": 0}])
def test_zeros_are_missing_for_a_booster_trained_on_a_sparse_matrix(options):
    frame = pd.get_dummies(FRAME, columns=["ward"], dtype=int).assign(ill=(FRAME["ill"] == "yes").astype(int))
    inputs = frame.drop(columns="y")
    sparse = xgboost.XGBClassifier(n_estimators=20, max_depth=4).fit(
        scipy.sparse.csr_matrix(inputs), frame["y"]
    )
    result = audit(sparse, frame, model_options=options)
    assert_equals_brute_force(
        result, lambda asked: sparse.predict_proba(scipy.sparse.csr_matrix(asked)), frame
    )
    assert any("sparse matrix" in warning for warning in result.summary.warnings) == (not options)
    dense = xgboost.XGBClassifier(n_estimators=20, max_depth=4).fit(inputs, frame["y"])
    assert_equals_brute_force(audit(dense, frame), dense.predict_proba, frame)


@pytest.mark.parametrize("wrap", [lambda model: model, hidden], ids=["listed", "tried"])
@pytest.mark.parametrize(("column", "word"), [("ill", "NA"), ("ill", "\\N"), ("y", "NULL"), ("tier", ".a")])
def test_other_tools_words_for_missing_are_missing_where_they_were_in_training(column, word, wrap, csv):
    frame = FRAME.assign(y=FRAME["y"].map({0: "low", 1: "high"}))
    frame[column] = frame[column].mask((FRAME["y"] == 1) & (frame.index % 4 == 0))
    model = one_hot_forest(frame.dropna(subset="y"))
    secret = "ill" if column == "y" else column
    result = audit(wrap(model), csv(frame, na_rep=word), secret)
    assert_equals_brute_force(result, model.predict_proba, frame, secret)


def test_such_a_word_stays_a_value_where_the_model_learnt_it(csv):
    frame = FRAME.replace({"ill": {"no": "None"}})
    model = one_hot_forest(frame)
    for given in (model, hidden(model)):
        assert_equals_brute_force(audit(given, csv(frame)), model.predict_proba, frame)


def by_date(inputs):
    return inputs.assign(age=inputs["age"].dt.year + inputs["age"].dt.month / 12)


DATED = FRAME.assign(age=pd.Timestamp("1940-01-05") + pd.to_timedelta(FRAME["age"] * 371, "D"))
BY_DATE = one_hot_forest(DATED, first=[FunctionTransformer(by_date)])


@pytest.mark.parametrize("data", [{}, {"dates": "age"}])
@pytest.mark.parametrize("written", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d %b %Y"])
def test_dates_in_a_text_file_reach_a_model_that_takes_timestamps(written, data, csv):
    result = audit(BY_DATE, csv(DATED, date_format=written), data=data)
    assert_equals_brute_force(result, BY_DATE.predict_proba, DATED)


@pytest.mark.parametrize(
    ("frame", "cell", "data", "words"),
    [
        (FRAME, "forty", {}, "takes numbers in 'age', but record 412 of the training split"),
        (FRAME, "inf", {}, "infinite number in 'age', and record 412 of the training split"),
        (DATED, "2001-13-45", {"dates": "age"}, "In 'age', record 412 of the training split is no date"),
        (DATED, "2001-13-45", {}, "In 'age', record 412 of the training split is no date"),
    ],
)
def test_one_faulty_cell_is_named_by_its_column_and_row(frame, cell, data, words, csv):
    model = BY_DATE if frame is DATED else one_hot_forest(FRAME)
    faulty = frame.assign(age=frame["age"].astype(str).mask(frame.index == 411, cell))
    with pytest.raises(InputError, match=words) as refusal:
        audit(model, csv(faulty), data=data)
    assert cell == "inf" or cell not in str(refusal.value)


def with_wards(*names):
    return FRAME.assign(
        ward=pd.Series([names[["north", "south", "annex"].index(one)] for one in FRAME["ward"]], dtype=object)
    )


@pytest.mark.parametrize(
    ("stored", "learnt", "wrap"),
    [
        ((" n", " s", " x"), ("n", "s", "x"), hidden),
        (("n", "s", "?"), ("n", "s", np.nan), hidden),
        (("n", np.nan, ""), ("n", np.nan, ""), None),
    ],
)
def test_parquet_text_reaches_the_model_as_it_was_learnt(stored, learnt, wrap, tmp_path):
    with_wards(*stored).to_parquet(tmp_path / "t.parquet")
    model = one_hot_forest(frame := with_wards(*learnt))
    assert_equals_brute_force(
        audit(wrap(model) if wrap else model, tmp_path / "t.parquet"), model.predict_proba, frame
    )


@pytest.mark.parametrize("names", [("n", "s", None), ("n", np.nan, "")])
def test_a_text_holdout_does_not_change_how_the_training_frame_is_fed(names, csv):
    model = one_hot_forest(frame := with_wards(*names))
    result = audit(hidden(model), frame[:500], holdout=csv(frame[500:]))
    assert_equals_brute_force(result, model.predict_proba, frame[:500])
    assert result.summary.feeds[0].proof == "own-rows"


def test_a_setting_changes_only_the_cells_that_it_names():
    frame = with_wards("n", "s", None).assign(age=FRAME["age"].mask(FRAME.index % 5 == 0))
    model, given = one_hot_forest(frame), frame.fillna({"age": -9})
    given.loc[given.index[given["ward"].isna()][:4], "ward"] = "n/a"
    assert_equals_brute_force(
        audit(hidden(model), given, data={"missing": [-9, "n/a"]}), model.predict_proba, frame
    )


def test_a_word_among_the_holdouts_numbers_is_named_and_not_shown():
    holdout = FRAME[500:].assign(age=FRAME["age"].astype(object).mask(FRAME.index == 503, "Smith"))
    with pytest.raises(InputError, match="numbers in 'age', but record 4 of the holdout") as refusal:
        audit(hidden(one_hot_forest(FRAME)), FRAME[:500], holdout=holdout)
    assert "Smith" not in str(refusal.value)


def test_booleans_are_tried_as_the_file_spells_them(csv):
    frame = FRAME.assign(tier=np.where(FRAME["tier"] == 2, "true", "false"))
    model = with_target_encoder(frame)
    assert_equals_brute_force(audit(hidden(model), csv(frame)), model.predict_proba, frame)
