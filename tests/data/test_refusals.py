"""Tables that cannot be read, and the stated limits."""

import errno
import gzip
import os
import tempfile

import numpy as np
import pandas as pd
import pydantic
import pytest

from attrisk.core import limits
from attrisk.core.errors import RunError
from attrisk.data import pieces
from attrisk.spec.sections import ReadOptions
from tests.data.reading import people, refusal, staged

CSV = people().to_csv(index=False)


def test_a_missing_file_folder_or_match(write, tmp_path):
    assert "holds no files" in refusal(tmp_path)
    write(CSV)
    assert (
        refusal(tmp_path / "poeple.csv") == f"No such file: {tmp_path}/poeple.csv. Did you mean 'people.csv'?"
    )
    assert "No such file" in refusal(tmp_path / "people.csv" / "deeper" / "a.csv")
    assert "No file matches" in refusal(tmp_path / "nowhere" / "*.parquet")


def test_brackets_in_a_real_name_are_no_pattern(write):
    assert staged(write(CSV, "old [1]/people [2].csv")).sizes == {"train": 60}


def test_an_unknown_column_names_the_file_and_the_nearest(write):
    train = write(CSV)
    assert refusal(train, wanted=["martial"]) == "no column 'martial' in people.csv. Did you mean 'marital'?"
    assert "'pay' in holdout.csv" in refusal(
        train, write("age,x\n1,2\n", "holdout.csv"), wanted=["age", "pay"]
    )
    assert "data.replace" in refusal(train, replace={"martial": {"a": "b"}})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", ""),
        ("a.csv", "\n\n"),
        ("a.csv", "a,b\n"),
        ("a.csv", "a,b\n,\n"),
        ("a.jsonl", ""),
        ("a.parquet", people()[:0].to_parquet()),
    ],
    ids=range(6),
)
def test_an_empty_table(name, content, write):
    assert refusal(write(content, name)).startswith(f"{name} holds no records")


def test_dataframes_that_are_no_table():
    assert "no records" in refusal(people(), people()[:0])
    assert "no columns" in refusal(pd.DataFrame())
    assert "not ndarray" in refusal(np.zeros((2, 2)))
    assert "more than one column named '1'" in refusal(pd.DataFrame({1: [0], "1": [0]}))
    assert "lists" in refusal(pd.DataFrame({"a": [[1], [2]]}), wanted=["a"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv.gz", gzip.compress(CSV.encode())[:-20], "cut short"),
        ("a.parquet", people().to_parquet()[:-20], "cut short"),
        ("a.parquet", CSV, "not a Parquet file"),
        ("a.xlsx", b"PK\x03\x04 and no more", "workbook"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "not text"),
    ],
    ids=range(5),
)
def test_a_damaged_file(name, content, words, write):
    assert words in refusal(write(content, name))


def test_too_many_columns(write):
    frame = pd.DataFrame(np.zeros((1, limits.COLUMNS + 1))).add_prefix("c")
    for source in (
        frame,
        write(frame.to_csv(index=False)),
        write(frame.to_json(orient="records", lines=True), "j"),
    ):
        assert "the limit is 5,000" in refusal(source)


def test_a_cell_at_the_limit_is_read_and_a_longer_one_refused(write):
    assert staged(write(f"a,b\n1,{'x' * limits.CELL_BYTES}\n"), wanted=["b"]).sizes == {"train": 1}
    path = write(f"a,b\n1,{'x' * (limits.CELL_BYTES + 1)}\n")
    assert "limit of 1 MiB" in refusal(path, wanted=["b"])
    assert list(staged(path).left_out) == ["b"]


def test_an_endless_line(write):
    assert "line 2: the line passes the limit" in refusal(
        write(gzip.compress(b"a,b\n" + b"x" * (20 << 20), 1))
    )


def test_identifiers_are_left_out_unless_they_are_wanted(monkeypatch):
    rows = range(24_000)
    frame = pd.DataFrame({"id": [f"p{n}" for n in rows], "zip": [f"{n % 11_000:05d}" for n in rows], "s": 1})
    table = staged(frame, wanted=["S"], others=True)
    assert list(table.columns) == ["zip", "S"]
    assert table.left_out == {"id": "identifier-like or free text"}
    assert len(staged(frame, wanted=["id"]).columns["id"].values) == 24_000
    monkeypatch.setattr(limits, "CATEGORIES", 20_000)
    assert "'id' passes the limit of 20,000 distinct texts" in refusal(frame, wanted=["id"])


def test_an_unwanted_column_that_the_holdout_lacks_is_left_out():
    assert staged(people(), people().drop(columns="pay")).left_out == {"pay": "not in the DataFrame"}


def test_a_full_temporary_folder(write, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(pieces, "_MOST_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(RunError, match="TMPDIR"):
        staged(write(CSV))


@pytest.mark.parametrize(
    "options", [{"separator": "::"}, {"encoding": "hex"}, {"decimal": ";"}, {"skip_rows": -1}]
)
def test_settings_are_checked(options):
    with pytest.raises(pydantic.ValidationError):
        ReadOptions(**options)
