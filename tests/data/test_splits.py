"""Records that `data.split` leaves out are counted, and their labels named if they identify nobody."""

import pandas as pd
import pytest

import attrisk
from attrisk.data.staging import stage
from attrisk.spec.sections import SplitSpec
from tests.pipeline.people import people

SPLIT = SplitSpec(column="part", train="train", holdout="test")
START = "data.split left out records with another value in 'part': "


def frame_of(others):
    return pd.DataFrame({"part": ["train", "Test "] * 30 + others, "x": 1})


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "files", "folders"])
def test_they_are_counted_once_in_any_source(form, write, tmp_path):
    source = frame = frame_of(["valid"] * 20 + [None] * 2 + ["Ann Lee"])
    if form == "folders":
        for value, rows in frame.fillna("__HIVE_DEFAULT_PARTITION__").groupby("part"):
            write(rows[["x"]].to_parquet(), f"t/part={value}/0.parquet")
        source = tmp_path / "t"
    elif form == "files":
        source = [write(frame[at::7].to_csv(index=False), f"{at}.csv") for at in range(7)]
    elif form != "frame":
        source = write(getattr(frame, f"to_{form}")(index=False), f"a.{form}")
    table = stage({"train": source}, wanted=["x"], split=SPLIT)
    assert table.sizes == {"train": 30, "holdout": 30}
    assert table.notes == (f"{START}23 in all, 20 with 'valid', 2 blank.",)


@pytest.mark.parametrize("others", [["p1", "p2", "p3"], [f"p{n}" for n in range(50)] * 30])
def test_identifiers_are_not_named(others):
    assert stage({"train": frame_of(others)}, split=SPLIT).notes == (f"{START}{len(others):,} in all.",)


def test_nothing_is_said_if_none_is_left_out():
    assert stage({"train": frame_of([])}, split=SPLIT).notes == ()


def test_the_audit_warns_of_them():
    frame = people(600).assign(part=["train", "test", "valid"] * 200)
    result = attrisk.audit(
        lambda rows: ((rows.x == "p") ^ (rows.secret == "yes")).map({True: "good", False: "bad"}),
        frame,
        label="y",
        sensitive="secret",
        attacks=["lomia"],
        data={"split": SPLIT.model_dump()},
    )
    assert f"{START}200 in all, 200 with 'valid'." in result.summary.warnings
