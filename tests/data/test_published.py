"""Public data sets as they were published, against pandas told exactly how to read them."""

import pandas as pd

from tests.data.reading import contents, expected, refusal, staged, values
from tests.support import data_path

ADULT = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country class"
)


def test_uci_adult():
    train, holdout = data_path("uci-adult/adult.data"), data_path("uci-adult/adult.test")
    assert "data.columns" in refusal(train, holdout)
    table = staged(train, holdout, columns=ADULT.split())
    assert table.sizes == {"train": 32_561, "holdout": 16_281}
    assert table.columns["class"].values == ("<=50K", ">50K")
    assert values(table, "class", "holdout").count(">50K") == 3_846
    assert contents(table) == expected(
        pd.read_csv(train, names=ADULT.split(), skipinitialspace=True, na_values="?")
    )


def test_steak_survey():
    path = data_path("steak-raw/steak-risk-survey.csv")
    assert "data.header_rows" in refusal(path)
    table = staged(path, header_rows=2)
    assert table.sizes == {"train": 550}
    assert contents(table) == expected(pd.read_csv(path, skiprows=[1]))
