"""DataFrames, Parquet, Excel and JSON Lines, and tables of several files."""

import datetime
import decimal
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pyarrow import fs

from attrisk.core import locations
from tests.data.reading import contents, expected, people, refusal, staged, values

PEOPLE = people()


def json_lines(frame):
    return frame.to_json(orient="records", lines=True)


WRITERS = {
    "people.csv": lambda path: PEOPLE.to_csv(path, index=False),
    "people.tsv.gz": lambda path: PEOPLE.to_csv(path, index=False, sep="\t"),
    "people.parquet": lambda path: PEOPLE.set_axis(PEOPLE.index.to_numpy() ** 2).to_parquet(
        path, row_group_size=7
    ),
    "categories.parquet": lambda path: PEOPLE.astype({"marital": "category"}).to_parquet(
        path, row_group_size=7
    ),
    "people.xlsx": lambda path: PEOPLE.to_excel(path, index=False, startrow=2, startcol=1),
    "people.jsonl": lambda path: path.write_text(json_lines(PEOPLE)),
    "unnamed": lambda path: path.write_bytes(gzip.compress(json_lines(PEOPLE).encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_values_and_digests(name, tmp_path, small_blocks):
    WRITERS[name](tmp_path / name)
    table = staged(tmp_path / name)
    assert contents(table) == expected(PEOPLE)
    assert table.columns == staged(PEOPLE).columns


def test_any_range_of_a_long_table_comes_back(tmp_path):
    numbers = np.arange(140_000)
    frame = pd.DataFrame({"n": numbers, "text": [f"t{n // 500:03d}" for n in numbers[::-1]]})
    frame.to_parquet(tmp_path / "long.parquet")
    table = staged(frame[:5], tmp_path / "long.parquet")
    for start, stop in [(0, 3), (65_000, 132_000), (139_990, 150_000)]:
        records = table.read("holdout", start, stop)
        assert (records["text"].dtype, records["n"].dtype) == (np.int32, np.float64)
        assert np.array_equal(records["n"], numbers[start:stop])
        assert np.array_equal(records["text"], numbers[::-1][start:stop] // 500)
    assert len(table.read("train", 0, 100)["n"]) == 5


@pytest.mark.parametrize(
    ("series", "kind", "read"),
    [
        (pd.Categorical(["b", None, "a"], ["z", "b", "a"]), "text", ["b", None, "a"]),
        (pd.Categorical([10, 2, None]), "integer", [10, 2, None]),
        (pd.array([1, None], "Int64"), "integer", [1, None]),
        (pd.array([0.5, None], "Float32"), "number", [0.5, None]),
        (pd.array([True, None], "boolean"), "boolean", ["True", None]),
        (pd.array(["1", None, "2"], "string"), "text", ["1", None, "2"]),
        (pd.Series([" a", "A", "?", "", np.nan], dtype=object), "text", [" a", "A", "?", "", None]),
        (pd.Series([1, "two", 3.0, None]), "text", ["1", "two", "3", None]),
        (pd.Series([1, "2", 3.5]), "number", [1, 2, 3.5]),
        (np.array([0.5, 1], np.float16), "number", [0.5, 1]),
        (np.array([2**63 + 1, 1], np.uint64), "text", [str(2**63 + 1), "1"]),
        ([10**30, 1], "text", [str(10**30), "1"]),
        ([decimal.Decimal("1.50"), None], "number", [1.5, None]),
        (pd.arrays.SparseArray([0, 3]), "integer", [0, 3]),
        ([None, None], "integer", [None, None]),
        (
            pd.to_datetime(["2024-01-31 00:00", "2024-01-31 12:30"]),
            "text",
            ["2024-01-31", "2024-01-31 12:30:00"],
        ),
        (pd.to_datetime(["2024-01-31 12:00+02:00", None]), "text", ["2024-01-31 10:00:00Z", None]),
        ([datetime.date(2024, 1, 31)], "text", ["2024-01-31"]),
        (pd.cut([1, 7], [0, 5, 10]), "text", ["(0, 5]", "(5, 10]"]),
        (pd.period_range("2024-01", periods=1, freq="M"), "text", ["2024-01"]),
    ],
)
def test_a_dataframe_column_is_read_as(series, kind, read):
    frame = pd.DataFrame({7: series})
    before = frame.copy()
    table = staged(frame, wanted=["7"])
    assert (table.columns["7"].kind, values(table, "7")) == (kind, read)
    if kind == "text":
        assert table.columns["7"].values == tuple(sorted(set(read) - {None}))
    pd.testing.assert_frame_equal(frame, before)


def test_a_dataframe_is_cleaned_on_request_and_never_changed():
    frame = pd.DataFrame({"a": [" x", "?"], "b": [-1.0, 2.0]}, index=[9, 3])
    assert contents(staged(frame, tidy=True, missing=["?", -1])) == {"a": ["x", None], "b": [None, 2]}
    assert frame["b"].tolist() == [-1, 2]


@pytest.mark.parametrize(
    "source", ["", "part-*.parquet", "**/*.parquet", ["part-0.parquet", "part-1.parquet"]]
)
def test_several_files_are_one_table(source, tmp_path):
    PEOPLE[25:].iloc[:, ::-1].to_parquet(tmp_path / "part-1.parquet")
    PEOPLE[:25].to_parquet(tmp_path / "part-0.parquet")
    for other in ("_SUCCESS", ".part-0.parquet.crc", "part-2.parquet.tmp"):
        (tmp_path / other).write_text("not a table")
    given = [tmp_path / name for name in source] if isinstance(source, list) else tmp_path / source
    assert contents(staged(given)) == expected(PEOPLE)


def test_addresses_in_object_storage_go_through_its_file_system(tmp_path, monkeypatch):
    monkeypatch.setattr(
        locations, "_remote", lambda *_: fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    )
    (tmp_path / "bucket/set").mkdir(parents=True)
    PEOPLE[:25].to_parquet(tmp_path / "bucket/set/0.parquet")
    PEOPLE[25:].to_csv(tmp_path / "bucket/set/1.csv.gz", index=False)
    for address in ("s3://bucket/set/", "s3://bucket/*/[01].*"):
        assert contents(staged(address)) == expected(PEOPLE)
    assert "No such file: s3://bucket/other.csv" in refusal("s3://bucket/other.csv")


def test_partition_folders_are_columns(tmp_path):
    pd.DataFrame({"year": [2023, 2024], "town": ["a/b", None], "n": [1, 2]}).to_parquet(
        tmp_path / "set", partition_cols=["year", "town"]
    )
    assert contents(staged(tmp_path / "set")) == {"n": [1, 2], "year": [2023, 2024], "town": ["a/b", None]}
    assert contents(staged(tmp_path / "set", wanted=["year"])) == {"year": [2023, 2024]}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_is_found_and_its_cells_keep_their_meaning(tmp_path):
    rows = [
        ["Staff list"],
        [],
        ["code", "score", 2024, "since"],
        ["007", 1.234, 1, datetime.datetime(2024, 1, 31)],
        [],
        [12, "?", "2", datetime.datetime(2024, 1, 31, 8, 30)],
    ]
    assert contents(staged(workbook(tmp_path / "a.xlsx", about=[["Read me"]], staff=rows))) == {
        "code": ["007", "12"],
        "score": [1.234, None],
        "2024": [1, 2],
        "since": ["2024-01-31", "2024-01-31 08:30:00"],
    }


def test_two_sheets_with_tables_need_a_choice(tmp_path):
    path = workbook(tmp_path / "a.xlsx", old=[["a", "b"], [1, 2]], new=[["a", "b"], [3, 4]])
    assert "--sheet, or data.sheet" in refusal(path)
    assert "'old', 'new'" in refusal(path, sheet="newer")
    assert "no records" in refusal(path, sheet="Sheet")
    assert values(staged(path, sheet="New"), "a") == [3]


def test_json_values_survive_changes_of_type_in_later_blocks(write, small_blocks):
    early = '{"n": 1, "id": 1.0, "day": "2024-01-31T00:00:00", "more": 1}\n' * 20
    late = '{"n": 2.5, "id": 9007199254740993, "day": null, "more": [1]}\n\n{"n": "?", "late": 1}\n'
    table = staged(write(early + late, "a.jsonl"))
    assert values(table, "n")[-3:] == [1, 2.5, None]
    assert values(table, "id")[-3:] == ["1", "9007199254740993", None]
    assert table.columns["day"].values == ("2024-01-31T00:00:00",)
    assert table.left_out == {"more": "neither numbers nor text"}
    assert "'late'" in table.notes[0]


@pytest.mark.parametrize(
    "line", ['{"a": secret}', '["secret"]', "null", pytest.param('{"a":' * 50_000, id="deep")]
)
def test_a_bad_json_line_is_named(line, write, small_blocks):
    message = refusal(write('{"a": 1}\n' * 50 + line + "\n", "a.jsonl"))
    assert "line 51" in message
    assert "secret" not in message


def test_json_keys_are_columns_wherever_they_first_occur(write, small_blocks):
    file = write('{"a": 1}\n' * 100 + '{"a": 2, "late": "x"}\n' * 2 + '{"a": 3}\n' * 100, "a.jsonl")
    assert values(staged(file, wanted=["late"]), "late") == [None] * 100 + ["x"] * 2 + [None] * 100
    write('{"a": 1}\n' * 100 + '{"b": 2}\n', "a.jsonl")
    assert list(staged(file).columns) == ["a", "b"]


def test_columns_that_only_later_files_have_are_named(write):
    files = [write('{"a": 1}\n', "0.jsonl"), write('{"A": 2, "b": 1}\n', "1.jsonl"), write("a,c\n3,1\n")]
    assert staged(files).notes == ("Not read, as 0.jsonl lacks them: 2 columns of later files, 'b', 'c'.",)
    assert staged(files[0], files[1]).notes == ()
