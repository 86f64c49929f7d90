"""Public data sets as they were published, against pandas told exactly how to read them."""

import joblib
import pandas as pd
import yaml

import attrisk
from tests.data.reading import contents, expected, refusal, staged, values
from tests.support import data_path, fit_pipeline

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


def guesses(folder, model, data, sensitive):
    folder.mkdir()
    joblib.dump(model, folder / "tree.joblib")
    spec = {"name": "published", "data": data, "models": {"tree": "tree.joblib"}, "trust_pickle": True}
    spec |= {"sensitive": [{"column": sensitive}], "attacks": ["csmia"]}
    (folder / "audit.yaml").write_text(yaml.safe_dump(spec))
    attrisk.run(folder / "audit.yaml", out=folder / "run", executor="local")
    return pd.read_parquet(folder / "run/guesses").sort_values(["unknown", "split", "row"], ignore_index=True)


def test_uci_adult_is_audited_as_published_and_as_its_cleaned_copy(tmp_path):
    published = {
        "train": str(data_path("uci-adult/adult.data")),
        "holdout": str(data_path("uci-adult/adult.test")),
    }
    cleaned = {split: str(tmp_path / f"{split}.parquet") for split in published}
    for split, path in published.items():
        frame = pd.read_csv(path, names=ADULT.split(), skipinitialspace=True, na_values="?", comment="|")
        frame.assign(**{"class": frame["class"].str.rstrip(".")}).to_parquet(cleaned[split])
    model = fit_pipeline("tree", pd.read_parquet(cleaned["train"])[:5_000], "class")
    found = guesses(
        tmp_path / "a", model, {**published, "label": "class", "columns": ADULT.split()}, "relationship"
    )
    assert (found.unknown == "").sum() == 32_561 + 16_281
    pd.testing.assert_frame_equal(
        found, guesses(tmp_path / "b", model, {**cleaned, "label": "class"}, "relationship")
    )


def test_a_parquet_file_reads_the_same_every_time(tmp_path):
    """Arrow 17's buffered reader damages about one reading in four of this file."""
    frame = pd.read_csv(
        data_path("uci-adult/adult.test"), names=ADULT.split(), skipinitialspace=True, comment="|"
    )
    frame.to_parquet(tmp_path / "people.parquet")
    for _ in range(40):
        assert (
            staged(tmp_path / "people.parquet").read("train", 0, len(frame))["fnlwgt"] == frame.fnlwgt
        ).all()


def test_the_steak_survey_is_audited_as_published(tmp_path):
    path = data_path("steak-raw/steak-risk-survey.csv")
    label, secret = "How do you like your steak prepared?", "Do you ever drink alcohol?"
    answered = pd.read_csv(path, skiprows=[1]).drop(columns="RespondentID").dropna(subset=[label, secret])
    data = {"train": str(path), "label": label, "header_rows": 2}
    found = guesses(tmp_path / "a", fit_pipeline("tree", answered, label), data, secret)
    assert found["row"].tolist() == answered.index.tolist()
