"""Small files are read in bundles, and the table is the same as when each is read alone."""

import gzip
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

from attrisk.core.errors import InputError
from attrisk.data import scanning, staging
from attrisk.data import scanning as bundling
from attrisk.data.column_types import Encoder
from attrisk.data.readers import delimited, parquet
from attrisk.spec.sections import ReadOptions, SplitSpec
from tests.data.reading import contents, expected, people, refusal, staged, values
from tests.data.test_scanning import Elsewhere

HEADER = "age;pay;town\n"


def lines(first, count=6, pay="{}"):
    return "".join(f"{20 + n};{pay.format(n + 1)};town{n % 3}\n" for n in range(first, first + count))


def described(source, **options):
    """All that staging gives, with the cells that a model would be fed from."""
    try:
        table = staged(source, **options)
    except InputError as error:
        return str(error)
    cells = [(one.originals.written, one.originals.first_rows) for one in table.columns.values()]
    return table.columns, cells, contents(table), table.notes, table.left_out


def assert_as_if_alone(monkeypatch, source, **options):
    bundled = described(source, **options)
    monkeypatch.setattr(bundling, "BUNDLE_FILES", 1)
    assert bundled == described(source, **options)
    return bundled


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_the_fixed_costs_are_paid_for_each_bundle_and_not_for_each_file(suffix, tmp_path, monkeypatch):
    frame = people(130 * 4).astype({"marital": "string"}).assign(year=np.repeat(np.arange(1900, 1965), 8))
    for place in range(130):
        path = tmp_path / f"year={1900 + place // 2}" / f"{place:03}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        part = frame[4 * place : 4 * place + 4].drop(columns="year")
        part.to_parquet(path) if suffix == "parquet" else part.to_csv(path, index=False)
    calls = Counter()

    def count(owner, name):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **more: calls.update([name]) or own(*args, **more))

    count(scanning, "profile_of")
    count(delimited, "find_layout")
    count(pyarrow.csv, "read_csv")
    count(parquet, "_pandas_types")
    count(Encoder, "__call__")
    monkeypatch.setattr(staging, "_FEWEST_SHARED_BYTES", 0)
    workers = Elsewhere()
    table = staging.stage({"train": tmp_path}, workers=lambda seconds: workers)
    parsing = {"_pandas_types": 2} if suffix == "parquet" else {"read_csv": 2}
    sniffing = {} if suffix == "parquet" else {"find_layout": 3}  # once more for the table's header
    assert (len(workers.sent), calls) == (2, {"profile_of": 2 * 6, **parsing, **sniffing})
    assert not any("Zürich".encode() in unit for unit in workers.sent)
    calls.clear()
    table.read("train", 0, len(frame))
    assert calls == {"__call__": 2 * 6, **parsing}
    assert not any("Zürich".encode() in unit for unit in workers.sent)
    assert contents(table) == expected(frame)


ODD = {
    "nothing": HEADER + lines(50),
    "no records": HEADER,
    "no bytes": "",
    "no last newline": HEADER + lines(50)[:-1],
    "other line ends": HEADER + lines(50).replace("\n", "\r"),
    "a blank line": HEADER + lines(50) + "\n" + lines(60),
    "a cell of two lines": HEADER + '30;1;"two\nlines"\n' + lines(50),
    "a quote after spaces": HEADER + lines(50) + '30;1;  "town1"\n',
    "an escaped quote": HEADER + lines(50) + '30;1;"a \\"b\\" c"\n',
    "an open quote": HEADER + lines(50) + '30;1;"town\n',
    "a cell too many": HEADER + lines(50) + "30;1;town;more\n",
    "an empty row": HEADER + ";;\n" + lines(50),
    "the header again": HEADER + lines(50) + HEADER + lines(60),
    "a second header row": HEADER + "years;euros;name\n" + lines(50),
    "a total": HEADER + lines(50) + "Total;12;\n",
    "a title": "Our people\n" + HEADER + lines(50),
    "other columns": "pay;age;town\n" + lines(50),
    "decimal commas": HEADER + lines(50, pay="{},5") + "30;1.234;town1\n",
    "decimal points": HEADER + lines(50, pay="{}.5") + "30;1,234;town1\n",
    "a doubtful mark": HEADER + lines(50, pay="{},234"),
    "another encoding": (HEADER + lines(50) + "30;1;Köln\n").encode("cp1252"),
    "compression": gzip.compress((HEADER + lines(50)).encode()),
}


@pytest.mark.parametrize("odd", ODD)
def test_an_odd_text_file_among_plain_ones_is_read_as_it_would_be_alone(odd, write, monkeypatch):
    for place in range(9):
        path = write(ODD[odd] if place == 6 else HEADER + lines(place), f"{place}.csv")
    found = assert_as_if_alone(monkeypatch, path.parent, wanted=["age", "pay", "town"])
    assert isinstance(found, str) == (
        odd in ("an open quote", "a cell too many", "a second header row", "a doubtful mark")
    )


@pytest.mark.parametrize("start", ["", "\ufeff", HEADER, "AGE;Pay;town\n"])
def test_files_without_a_header_are_bundled_unless_one_starts_with_something_else(start, write, monkeypatch):
    for place in range(3):
        path = write((start if place == 1 else "") + lines(place), f"{place}.csv")
    options = {"columns": ("age", "pay", "town")}
    assert len(staged(path.parent, **options).pieces["train"]) == (3 if start else 1)
    assert len(assert_as_if_alone(monkeypatch, path.parent, **options)[2]["age"]) == 18


def test_a_column_without_a_name_counts_only_where_it_is_filled(write, monkeypatch):
    for place, pay in enumerate(["{}", "{}", ""]):
        path = write("age;;town\n" + lines(place, pay=pay), f"{place}.csv")
    assert assert_as_if_alone(monkeypatch, path.parent)[4] == {"Unnamed: 1": "not in 2.csv"}


def test_varied_codes_in_short_files_keep_their_spellings(write):
    for place in range(3):
        path = write(HEADER + lines(500 * place, 500, pay="{}.10"), f"{place}.csv")
    assert staged(path.parent).columns["pay"].originals.written[:2] == ("1.10", "2.10")


def test_parquet_files_keep_their_own_types_and_categories(tmp_path, monkeypatch):
    for place in range(5):
        codes = [f"c{60 * (4 - place) + n}" for n in range(60)]
        frame = pd.DataFrame({"code": pd.Categorical(codes), "n": 0.5 if place == 3 else place})
        frame.assign(part="train" if place else "test").to_parquet(tmp_path / f"{place}.parquet")
    split = SplitSpec(column="part", train="train", holdout="test")

    def categories():
        tables = staged(tmp_path), staging.stage({"train": tmp_path}, ReadOptions(), split=split)
        return [list(table.columns["code"].originals.dtype.categories) for table in tables]

    table, bundled = staged(tmp_path), categories()
    assert [piece.rows for piece in table.pieces["train"]] == [180, 60, 60]
    assert values(table, "n")[::60] == [0, 1, 2, 0.5, 4]
    assert_as_if_alone(monkeypatch, tmp_path)
    assert bundled == categories()


def test_a_damaged_or_changed_file_in_a_bundle_is_named(tmp_path, monkeypatch):
    for place in range(3):
        people(5).to_parquet(tmp_path / f"{place}.parquet")
    monkeypatch.setattr(staging, "_FEWEST_SHARED_BYTES", 0)
    table = staging.stage({"train": tmp_path}, workers=lambda seconds: Elsewhere())
    (tmp_path / "1.parquet").write_bytes((tmp_path / "1.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"1\.parquet changed while it was being read"):
        table.read("train", 0, 15)
    assert refusal(tmp_path).startswith("Cannot read 1.parquet")
