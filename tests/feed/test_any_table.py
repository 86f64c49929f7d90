"""On drawn tables, encoders and formats, the audit equals brute force, or names the setting it needs."""

import os
import re

import catboost
import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import polars
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from attrisk.core.errors import InputError
from tests.models.brute_force import assert_equals_brute_force, audit, hidden, small_forest
from tests.models.helpers import QUIET_CATBOOST

RECORDS = 300
SEEDS = range(int(os.environ.get("ATTRISK_TABLES", "40")))
DAYS = ["2021-03-04", "2022-11-30", "2023-01-02"]

CATEGORIES = {
    "words": (["east", "north", "west"], "str"),
    "objects with None": (["east", None, "west"], object),
    "objects with NaN": (["east", np.nan, "west"], object),
    "words like missing": (["NA", "US", "EU"], object),
    "question marks": (["?", "own", "rent"], object),
    "padded": ([" own", " rent", " free"], object),
    "two spellings": (["Rent", "rent", "own"], object),
    "ordered": (["low", "mid", "high"], pd.CategoricalDtype(["low", "mid", "high"], ordered=True)),
    "codes": ([1, 2, 30], "int64"),
    "small codes": ([1, 2, 30], "int8"),
    "codes as floats": ([1, 2, 30], "float64"),
    "codes with blanks": ([1, np.nan, 30], "float64"),
    "codes as text": (["1", "2", "30"], object),
    "codes with zeros": (["01", "02", "30"], object),
    "codes with decimals": (["250.1", "250.10", "401.9"], object),
    "codes and words": (["1", "2", "3+"], object),
    "booleans": ([True, False, True], bool),
    "days as text": (DAYS, object),
}
AMOUNTS = {
    "whole": lambda amounts: (amounts * 50).astype("int64"),
    "single precision": lambda amounts: amounts.round(2).astype("float32"),
    "with blanks": lambda amounts: amounts.round(3).mask(amounts < 0.1),
    "moments": lambda amounts: pd.Timestamp("2020-01-01") + pd.to_timedelta((amounts * 9_000).round(), "h"),
}
CODED = ["a", "b", "secret"]


def drawn_table(random):
    levels = {name: random.integers(0, 3, RECORDS) for name in CODED}
    kinds = {name: str(random.choice(list(CATEGORIES))) for name in CODED} | {
        "amount": random.choice(list(AMOUNTS))
    }
    amounts = pd.Series(random.random(RECORDS))
    frame = pd.DataFrame({"amount": AMOUNTS[kinds["amount"]](amounts)})
    for name in CODED:
        values, dtype = CATEGORIES[kinds[name]]
        frame[name] = pd.Series([values[level] for level in levels[name]], dtype=dtype)
    sign = np.where((levels["a"] == 1) ^ (levels["b"] == 1), -1, 1)
    odds = (1 + 2 * sign) * (levels["secret"] - 1) + 3 * amounts + levels["a"] - levels["b"] - 1.5
    return frame.assign(y=(odds > random.logistic(size=RECORDS)).astype(int)), kinds


def to_numbers(inputs):
    amounts = inputs["amount"]
    return inputs.assign(amount=amounts.dt.dayofyear + amounts.dt.hour / 24)


def to_texts(inputs):
    return inputs.assign(**{name: inputs[name].map(str) for name in CODED})


def filled(inputs):
    """As people prepare categories for CatBoost, which takes neither blanks nor floats."""
    gapped = [name for name in CODED if inputs[name].hasnans or inputs[name].dtype.kind == "f"]
    return inputs.assign(**{name: inputs[name].astype(object).fillna("missing").map(str) for name in gapped})


def trained(encoder, frame):
    """The model to audit, and its answers on inputs like the frame's."""
    inputs, labels = frame.drop(columns="y"), frame["y"]
    steps = [FunctionTransformer(to_numbers)] if inputs["amount"].dtype.kind == "M" else []
    if encoder in ("catboost", "lightgbm") and not steps:
        if encoder == "catboost":
            model = catboost.CatBoostClassifier(cat_features=CODED, **QUIET_CATBOOST).fit(
                filled(inputs), labels
            )
            return model, lambda asked: model.predict_proba(filled(asked))
        as_categories = dict.fromkeys(CODED, "category")
        model = lightgbm.LGBMClassifier(n_estimators=15, min_data_per_group=5, verbose=-1, n_jobs=1)
        model.fit(inputs.astype(as_categories), labels)
        return model, lambda asked: model.predict_proba(asked.astype(as_categories))
    steps += [FunctionTransformer(to_texts)] if encoder == "cast to text" else []
    if "target" in encoder:
        steps.append(category_encoders.TargetEncoder(cols=CODED))
    else:
        steps.append(
            make_column_transformer(
                (OneHotEncoder(handle_unknown="ignore", sparse_output=False), CODED), remainder="passthrough"
            )
        )
    model = make_pipeline(*steps, small_forest()).fit(inputs, labels)
    return hidden(model) if "function" in encoder else model, model.predict_proba


ENCODERS = [
    "one-hot",
    "target",
    "one-hot in a function",
    "target in a function",
    "cast to text",
    "catboost",
    "lightgbm",
]


def stored(form, frame, path):
    """The table in this form, and the frame that pandas reads back from it."""
    dates = ["amount"] if frame["amount"].dtype.kind == "M" else False
    if form == "frame":
        return frame, frame
    if form == "polars":
        table = polars.from_pandas(frame)
        return table, table.to_pandas()
    if form == "parquet":
        frame.to_parquet(path, row_group_size=128)
        return path, pd.read_parquet(path)
    if form == "excel":
        frame.to_excel(path := path.with_suffix(".xlsx"), index=False)
        return path, pd.read_excel(path)
    if form == "json":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
        return path, pd.read_json(path, lines=True, convert_dates=dates, precise_float=True)
    options = {"sep": ";", "decimal": ","} if form == "european csv" else {}
    frame.to_csv(path, index=False, **options)
    return path, pd.read_csv(path, parse_dates=dates, **options)


FORMS = ["frame", "polars", "parquet", "excel", "json", "csv", "csv", "european csv"]


def setting_for(refusal, frame):
    """What the owner of this training frame answers to a refusal."""
    texts = [name for name in CODED if frame[name].dtype.kind == "O"]
    if "data.as_text" in refusal and (named := [name for name in texts if repr(name) in refusal]):
        return {"as_text": named}
    if "data.tidy" in refusal:
        return {"tidy": False}
    if "data.missing" in refusal:
        return {"missing": sorted({"NA", "?"} - set(frame[texts].to_numpy().flat))}
    if found := re.search(r"data\.replace: \{(\w+):", refusal):
        return {"replace": {found[1]: {"": "missing"}}}
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_the_audit_equals_brute_force_on_the_training_frame(seed, tmp_path):
    random = np.random.default_rng(seed)
    frame, kinds = drawn_table(random)
    form, encoder = FORMS[seed % len(FORMS)], ENCODERS[seed % len(ENCODERS)]
    table, read_back = stored(form, frame, tmp_path / "table")
    # A text file's model was trained on what pandas read from it, or on the frame that it was saved from.
    is_lossy = kinds["amount"] == "single precision" or "objects with None" in kinds.values()
    frame = read_back if form in ("polars", "parquet") or is_lossy or random.random() < 0.5 else frame
    model, predict = trained(encoder, frame)
    print(form, encoder, kinds, "read back" * (frame is read_back))
    # `?` is missing for the attacks, whatever the model made of it, and two spellings are one value.
    settings = {"missing": []} if kinds["secret"] == "question marks" else {}
    while True:
        try:
            result = audit(model, table, "secret", data=settings)
            break
        except InputError as error:
            setting = setting_for(str(error), frame)
            if setting is None or setting.items() <= settings.items():
                raise
            settings |= setting
    assert_equals_brute_force(result, predict, frame, "secret")
