"""Stata, SAS and SPSS files, lazy frames, and well-known files that are no table."""

import contextlib
import gzip
import io
import lzma
import math
import pickle
import sqlite3
import struct
import sys

import numpy as np
import pandas as pd
import polars
import pyreadstat
import pytest
import skops.io
from pyarrow import fs
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import attrisk
from attrisk.core import locations
from attrisk.core.errors import InputError
from attrisk.data.readers import part
from tests.data.reading import contents, expected, people, refusal, staged, values
from tests.support import run_command

PEOPLE = people().rename(columns={"home town": "town"}).astype({"owner": int})
PEOPLE.loc[3, "pay"] = np.nan
NUMBERS = PEOPLE.select_dtypes("number")
MARITAL = {1: "Single", 2: "Married", 3: "Divorced"}


def stata(frame, version=118, **options):
    frame.to_stata(content := io.BytesIO(), write_index=False, version=version, **options)
    return content.getvalue()


def transport(frame, encoding="utf-8"):
    """Write SAS transport, version 5, without the library that reads it."""

    def lines(content):
        return content + b" " * (-len(content) % 80)

    def head(kind, digits="0" * 30):
        return lines(f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{digits}".encode())

    def ibm(number):
        if number == 0 or math.isnan(number):
            return bytes(8) if number == 0 else b"." + bytes(7)
        power = math.ceil(math.frexp(number)[1] / 4)
        return bytes([64 + power]) + int(number / 16**power * 2**56).to_bytes(7)

    day, fields, place = b"01JAN24:00:00:00", b"", 0
    for count, name in enumerate(frame, 1):
        kind, width = (1, 8) if name in NUMBERS else (2, 24)
        names = name.encode().ljust(56)
        fields += struct.pack(">4h56s8x8s4xi52x", kind, 0, width, count, names, b" " * 8, place)
        place += width
    records = b"".join(
        ibm(cell) if name in NUMBERS else (b"" if pd.isna(cell) else cell.encode(encoding)).ljust(24)
        for record in frame.to_dict("records")
        for name, cell in record.items()
    )
    return b"".join(
        [
            *(head("LIBRARY"), b"SAS     SAS     SASLIB  9.4".ljust(64) + day, lines(day)),
            *(head("MEMBER", "000000000000000001600000000140"), head("DSCRPTR")),
            *(b"SAS     PEOPLE  SASDATA 9.4".ljust(64) + day, lines(day)),
            *(
                head("NAMESTR", f"{frame.shape[1]:010}" + "0" * 20),
                lines(fields),
                head("OBS"),
                lines(records),
            ),
        ]
    )


def spss(frame):
    """Write a plain system file in Windows-1252, without the library that reads it."""
    slots = sum(1 if name in NUMBERS else 3 for name in frame)
    product, day = b"@(#) SPSS DATA FILE".ljust(60), b"01 Jan 2400:00:00".ljust(84)
    content = struct.pack("<4s60s5id84s", b"$FL2", product, 2, slots, 0, 0, len(frame), 100, day)
    for name in frame:
        for width, form in [(0, 0x50802)] if name in NUMBERS else [(24, 0x11800), (-1, 0), (-1, 0)]:
            content += struct.pack("<6i8s", 2, width, 0, 0, form, form, name.encode().ljust(8))
    content += struct.pack("<14i", 7, 3, 4, 8, 20, 0, 0, -1, 1, 1, 2, 1252, 999, 0)
    for record in frame.to_dict("records"):
        for name, cell in record.items():
            if name in NUMBERS:
                content += struct.pack("<d", -sys.float_info.max if pd.isna(cell) else cell)
            else:
                content += (b"" if pd.isna(cell) else cell.encode("cp1252")).ljust(24)
    return content


WRITERS = {
    "old.dta": lambda path: path.write_bytes(stata(PEOPLE, 114)),
    "big-endian.dta": lambda path: path.write_bytes(stata(PEOPLE, 114, byteorder=">")),
    "long-texts.dta": lambda path: path.write_bytes(stata(PEOPLE, convert_strl=["town"])),
    "labels.dta": lambda path: path.write_bytes(stata(PEOPLE.astype({"marital": "category"}))),
    "people.dta.gz": lambda path: path.write_bytes(gzip.compress(stata(PEOPLE))),
    "PEOPLE.XPT": lambda path: path.write_bytes(transport(PEOPLE)),
    "people.sav": lambda path: path.write_bytes(spss(PEOPLE)),
    "people.zsav": lambda path: pyreadstat.write_sav(PEOPLE, path, compress=True),
    "people.sas7bdat": lambda path: pyreadstat.write_sas7bdat(PEOPLE, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_what_the_csv_gives(name, tmp_path, write, monkeypatch):
    monkeypatch.setattr(part, "BLOCK_ROWS", 7)
    WRITERS[name](tmp_path / name)
    table = staged(tmp_path / name)
    assert contents(table) == expected(PEOPLE)
    assert table.columns == staged(write(PEOPLE.to_csv(index=False))).columns


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused(name, tmp_path, write):
    WRITERS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for size in (30, len(whole) // 2 + 1):
        assert refusal(write(whole[:size], name)).startswith(
            f"Cannot read {name}: it is damaged or cut short"
        )


def test_a_folder_of_them_in_object_storage(write, tmp_path, monkeypatch):
    monkeypatch.setattr(
        locations, "_remote", lambda *_: fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    )
    write(stata(PEOPLE[:20].astype({"marital": "category"})), "bucket/set/0.DTA")
    write(transport(PEOPLE[20:40]), "bucket/set/1.XPT")
    write(spss(PEOPLE[40:]), "bucket/set/2.sav")
    write("What each code means.\n", "bucket/set/codebook.txt")
    for address in ("s3://bucket/set/", "s3://bucket/*/[012].*"):
        assert contents(staged(address)) == expected(PEOPLE)


def test_labels_and_types_are_those_that_pandas_gives(tmp_path):
    frame = pd.DataFrame(
        {
            "marital": [3, 1, 1],
            "age": [89, 20, 30],
            "height": np.float32([1.7, 1.85, np.nan]),
            "born": pd.to_datetime(["1950-01-02", None, "2001-03-04"]),
        }
    )
    labels = {"marital": MARITAL, "age": {89: "89 or older"}}
    (tmp_path / "a.dta").write_bytes(stata(frame, value_labels=labels, convert_dates={"born": "td"}))
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels)
    for path, read in [(tmp_path / "a.dta", pd.read_stata), (tmp_path / "a.sav", pd.read_spss)]:
        table, theirs = staged(path), read(path)
        assert contents(table) == contents(staged(theirs))
        assert values(table, "age") == ["89 or older", "20", "30"]
        assert values(table, "born") == ["1950-01-02", None, "2001-03-04"]
        assert table.columns["height"].originals.dtype == theirs["height"].dtype
        for name in labels:
            own = table.columns[name].originals.dtype
            assert (list(own.categories), own.ordered) == (
                list(theirs[name].cat.categories),
                theirs[name].cat.ordered,
            )
        assert table.labelled == {"marital", "age"}


def test_shared_labels_are_one_value_and_each_kind_of_missing_is_missing(tmp_path):
    labels = {"vote": {1: "Yes", 2: "No", 3: "No"}, "pay": {99: "Refused"}}
    frame = pd.DataFrame({"vote": [1, 2, 3], "pay": [10, 99, 20], "rooms": [1, 99, 2]})
    gaps = {"pay": [99], "rooms": [99]}
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges=gaps)
    pyreadstat.write_dta(
        frame.astype(object).replace(99, "a"),
        tmp_path / "a.dta",
        variable_value_labels=labels | {"pay": {"a": "Refused"}},
        missing_user_values={"pay": ["a"], "rooms": ["a"]},
    )
    for name in ("a.sav", "a.dta"):
        table = staged(tmp_path / name)
        assert contents(table) == {"vote": ["Yes", "No", "No"], "pay": [10, None, 20], "rooms": [1, None, 2]}


def test_text_in_an_encoding_that_the_file_does_not_state(write):
    path = write(transport(PEOPLE, "cp1252"), "a.xpt")
    assert "data.encoding" in refusal(path)
    for encoding in ("windows-1252", "latin_1"):
        assert contents(staged(path, encoding=encoding)) == expected(PEOPLE)


def test_no_records_and_no_library(write, monkeypatch):
    path = write(stata(NUMBERS[:0]), "a.dta")
    assert "no records" in refusal(path)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert "attrisk[readstat]" in refusal(path)


def survey():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"marital": random.integers(1, 4, 400), "age": random.integers(18, 80, 400)})
    return frame.assign(left=(2 * (frame["marital"] == 1) + random.normal(size=400) > 1).astype(int))


CODES = survey()
TREE = DecisionTreeClassifier(max_depth=3, random_state=0).fit(CODES[["marital", "age"]], CODES["left"])
ABOUT = {"label": "left", "sensitive": "marital", "attacks": ["csmia"], "executor": "local"}


@pytest.fixture
def labelled(write):
    return write(stata(CODES, value_labels={"marital": MARITAL}), "survey.dta")


def test_a_model_that_learnt_the_labels_gets_them(labelled):
    frame = pd.read_stata(labelled)
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["marital"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(frame[["marital", "age"]], frame["left"])
    ours, theirs = (attrisk.audit(model, table, **ABOUT).metrics for table in (labelled, frame))
    pd.testing.assert_frame_equal(ours, theirs)


def test_a_model_that_learnt_the_codes_is_refused_until_it_gets_them(labelled):
    with pytest.raises(
        InputError, match=r"It takes numbers in 'marital', but the table has text(.|\n)*value_labels"
    ):
        attrisk.audit(TREE, labelled, **ABOUT)
    data = {"value_labels": False}
    ours, theirs = attrisk.audit(TREE, labelled, data=data, **ABOUT), attrisk.audit(TREE, CODES, **ABOUT)
    pd.testing.assert_frame_equal(ours.metrics, theirs.metrics)


@pytest.mark.parametrize(
    ("known", "data", "status"),
    [(1, {}, 4), (1, {"value_labels": False}, 0), (MARITAL[1], {}, 0)],
)
def test_a_model_that_lists_no_categories_and_ignores_the_labels_is_not_cleared(write, known, data, status):
    def model(people):
        return (
            0.4 + 0.5 * (people["marital"] == known) + 0.01 * people["sex"] + people["age"] / 2_000
        ).to_numpy()

    table = write(stata(CODES.assign(sex=CODES.index % 2), value_labels={"marital": MARITAL}), "survey.dta")
    about = {"label": "left", "executor": "local", "sensitive": "sex", "policy": {"max_exposure": 0.5}}
    assert attrisk.audit(model, table, data=data, **about).exit_status == status


def test_a_lazy_frame_is_collected_once_and_gives_the_same_results():
    collected = []
    lazy = polars.from_pandas(CODES).lazy().map_batches(lambda frame: collected.append(1) or frame)
    ours, theirs = (attrisk.audit(TREE, table, **ABOUT).metrics for table in (lazy, CODES))
    pd.testing.assert_frame_equal(ours, theirs)
    ours, theirs = (attrisk.find_proxies(table, "marital").findings for table in (lazy, CODES))
    pd.testing.assert_frame_equal(ours, theirs)
    assert len(collected) == 2


def test_hardening_collects_once_although_it_reads_a_holdout_that_was_trained_on_again():
    collected = []
    lazy = polars.from_pandas(CODES[:300]).lazy().map_batches(lambda frame: collected.append(1) or frame)
    model = DecisionTreeClassifier(random_state=0).fit(CODES[["marital", "age"]], CODES["left"])
    result = attrisk.harden(
        model, lazy, holdout=CODES[300:], policy={"max_memorisation": 0.1}, budget=2, **ABOUT
    )
    assert result.summary.recipe.includes_holdout
    assert len(collected) == 1


def test_a_query_that_fails_is_refused_without_its_values():
    lazy = polars.LazyFrame({"name": ["Ada Lovelace"]}).cast(polars.Int64)
    with pytest.raises(InputError, match="The LazyFrame cannot be read") as caught:
        attrisk.find_proxies(lazy, "name")
    assert "Ada" not in str(caught.value)


def test_the_commands_take_them(labelled, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    skops.io.dump(TREE, "tree.skops")
    (tmp_path / "CODES.DTA").write_bytes(stata(CODES))
    status, output, _ = run_command(capsys, "init", "CODES.DTA", "--model", "tree.skops")
    assert (status, output.splitlines()[0]) == (0, "Wrote audit.yaml. Label: left. Sensitive: marital.")
    status, output, _ = run_command(capsys, "proxies", labelled.name, "--private", "marital", "--out", "out")
    assert (status, "left" in output) == (0, True)
    labelled.write_bytes(labelled.read_bytes()[:-900])
    status, _, errors = run_command(capsys, "proxies", labelled.name, "--private", "marital", "--out", "cut")
    assert (status, "cut short" in errors) == (2, True)


def database():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        PEOPLE.to_sql("people", connection)
        return connection.serialize()


R_OBJECT = b"X\n\0\0\0\3\0\4\4\3\0\3\5\0\0\0\0\5UTF-8"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (R_OBJECT, "readRDS"),
        (gzip.compress(R_OBJECT), "readRDS"),
        (gzip.compress(b"RDX3\n" + R_OBJECT), "R workspace"),
        (lzma.compress(R_OBJECT), "xz archive"),
        (database(), "SQLite database"),
        (b"\x01Z\nN\x8d\x14\x9e)DUCK@" + bytes(40), "DuckDB database"),
        (b"\0\1\0\0Standard ACE DB\0", "Access database"),
        (b"**COMPRESSED** " * 5, "CPORT"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (pickle.dumps(PEOPLE), "pickle"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_is_no_table_is_named_with_a_way_to_export_it(content, words, write):
    message = refusal(write(content, "people"))
    assert words in message
    assert "Export its table" in message


@pytest.mark.parametrize("name", ["X", "MALLARD_DUCKS"])
def test_text_that_starts_like_one_of_those_is_read(name, write):
    assert contents(staged(write(f"{name}\n1\n2\n"))) == {name: [1, 2]}
