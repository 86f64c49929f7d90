"""`data.split` and `data.person`, and what is said about two tables."""

import numpy as np
import pandas as pd
import pytest

from attrisk.core.errors import InputError
from attrisk.core.progress import Progress
from attrisk.pipeline.load import InMemory, load_audit
from attrisk.spec.audit import AuditSpec
from attrisk.spec.policy import PolicySpec
from attrisk.workflows.diff import diff
from tests.models.brute_force import audit, hidden, one_hot_forest, patients

FRAME = patients()
IS_TRAINING, IS_HOLDOUT = FRAME.index % 4 < 2, FRAME.index % 4 == 2
MODEL = one_hot_forest(FRAME[IS_TRAINING])


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
@pytest.mark.parametrize("names", [("Train", "test", "validation"), (1, 0, 2), (True, False, None)])
def test_one_table_with_a_split_column_equals_two_tables(names, form, tmp_path):
    table = frame = FRAME.assign(part=[names[0], *names] * 150)
    if form != "frame":
        getattr(frame, f"to_{form}")(table := tmp_path / "all", index=False)
    split = {"column": "Part", "train": str(names[0]).lower(), "holdout": names[1]}
    result = audit(hidden(MODEL), table, data={"split": split})
    pd.testing.assert_frame_equal(
        result.guesses, audit(MODEL, FRAME[IS_TRAINING], holdout=FRAME[IS_HOLDOUT]).guesses
    )


@pytest.mark.parametrize(
    ("split", "more", "words"),
    [
        ({"column": "prat", "train": "a"}, {}, r"data\.split\.column: no column 'prat'.*Did you mean 'part'"),
        ({"column": "part", "train": "a", "holdout": "c"}, {}, r"No record .* has 'c' in 'part'"),
        ({"column": "part", "train": "a", "holdout": "A"}, {}, "the same value"),
        (
            {"column": "part", "train": "a", "holdout": "b"},
            {"holdout": FRAME},
            "both `holdout` and `split.holdout`",
        ),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(split, more, words):
    with pytest.raises(InputError, match=words):
        audit(MODEL, FRAME.assign(part=["a", "b"] * 300), data={"split": split}, **more)


def test_people_are_told_apart_across_splits_without_keeping_their_identifiers(monkeypatch):
    monkeypatch.setattr("attrisk.core.limits.CATEGORIES", 50)
    frame = FRAME.assign(member=[f"M-{row // 3}" for row in FRAME.index])
    data = {"train": "memory://table", "holdout": "memory://table", "label": "y", "person": "member"}
    spec = AuditSpec.model_validate({"data": data, "models": {"m": {}}, "sensitive": "ill"})
    tables = {"train": frame[:400], "holdout": frame[400:]}
    inputs = load_audit(spec, InMemory(tables, {"m": hidden(MODEL)}), Progress(quiet=True))
    people = np.concatenate([inputs.table.read(split, 0, 400)[inputs.person] for split in tables])
    assert pd.factorize(people)[0].tolist() == (FRAME.index // 3).tolist()
    assert inputs.targets["m"].inputs == ("age", "ward", "tier", "ill")
    assert "M-1" not in repr([inputs.table.encoders, vars(inputs.table.columns["member"].originals)])


@pytest.mark.parametrize("seed", range(3))
def test_a_random_holdout_does_not_differ_in_a_column_of_many_values(seed):
    frame = patients(9_000, seed)
    frame["town"] = np.random.default_rng(seed).integers(0, 1_400, len(frame)).astype(str)
    frame["town"] = "t" + frame["town"]
    settings = {"data": {"also_known": "town"}}
    assert audit(MODEL, frame[:6_000], holdout=frame[6_000:], **settings).findings[0].shifted == ()
    moved = frame[6_000:].assign(town=frame["town"].where(frame.index % 2 == 0, "t7"))
    assert audit(MODEL, frame[:6_000], holdout=moved, **settings).findings[0].shifted == ("town",)


def test_diff_does_not_say_that_the_same_data_differs(tmp_path):
    FRAME.to_csv(tmp_path / "people.csv", index=False)
    audit(MODEL, FRAME, out=tmp_path / "a")
    audit(one_hot_forest(FRAME.drop(columns="age")), tmp_path / "people.csv", out=tmp_path / "b")
    audit(MODEL, FRAME.assign(age=FRAME["age"].mask(FRAME.index == 7, 21)), out=tmp_path / "c")
    same, other = (diff(str(tmp_path / "a"), str(tmp_path / name)).inputs for name in "bc")
    assert same == ("Only one of the runs reads 'age'.", "The model 'model' changed.")
    assert other == ("The data differs in 'age'.",)


def test_a_positive_value_may_have_its_accents_apart():
    frame = FRAME.replace({"ill": {"yes": "fi\xe8vre"}})
    secret = {"column": "ill", "positive": "fie\u0300vre"}
    assert audit(one_hot_forest(frame), frame, secret).findings[0].positive == "fi\xe8vre"


def test_a_limit_may_stand_in_quotes():
    assert PolicySpec(max_exposure="0.95", margin="0.1") == PolicySpec(max_exposure=0.95, margin=0.1)


def test_words_in_records_of_neither_split_do_not_count():
    frame = FRAME.assign(part=pd.Series([0, 0.0, 1, "other"] * 150, dtype=object))
    frame["age"] = frame["age"].astype(object).mask(frame["part"] == "other", "unknown")
    result = audit(MODEL, frame, data={"split": {"column": "part", "train": 0, "holdout": 1}})
    assert result.findings[0].records == {"train": 300, "holdout": 150}
