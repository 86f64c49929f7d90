"""A Delta table's folders hold records that were deleted, and only its log tells them apart."""

import hashlib
import json
import shutil
from pathlib import Path

import deltalake
import pandas as pd
import pyarrow as pa
import pytest

import attrisk
from attrisk.data.sources import listed
from tests.data.reading import contents, people, refusal, staged

FRAME = people(120).assign(year=[2023, 2024] * 60, site=["a/b c", "d", None] * 40)
KEPT = FRAME.query("age >= 40")


@pytest.fixture
def table(tmp_path):
    deltalake.write_deltalake(tmp_path / "t", FRAME, partition_by=["year", "site"])
    deltalake.DeltaTable(tmp_path / "t").delete("age < 40")
    return tmp_path / "t"


def records(source):
    read = contents(staged(source))
    return sorted(zip(read["pay"], read["year"], [site or "" for site in read["site"]], strict=True))


def records_where(condition):
    return sorted(KEPT.fillna({"site": ""}).query(condition)[["pay", "year", "site"]].itertuples(index=False))


def current(table):
    return [Path(file.location.path) for file in listed(table)]


def log(table, *actions):
    number = len(list((table / "_delta_log").glob("*.json")))
    (table / f"_delta_log/{number:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(table, kind):
    lines = [
        line for file in sorted(table.glob("_delta_log/*.json")) for line in file.read_text().splitlines()
    ]
    return [action[kind] for action in map(json.loads, lines) if kind in action][-1]


@pytest.mark.parametrize(
    ("folders", "condition"),
    [
        (["year=2024"], "year == 2024"),
        (["year=2024/site=d/"], "year == 2024 and site == 'd'"),
        (["year=2023/site=__HIVE_DEFAULT_PARTITION__"], "year == 2023 and site == ''"),
        (["year=2023/site=d", "year=2024/site=d"], "site == 'd'"),
    ],
)
def test_a_partition_is_read_through_the_log(table, folders, condition):
    assert records([f"{table}/{folder}" for folder in folders]) == records_where(condition)


def test_a_partition_includes_its_files_that_lie_elsewhere(table):
    added = logged(table, "add")
    shutil.copy(current(table)[0], table / "random.parquet")
    before = staged(table / "year=2024").sizes["train"]
    log(table, {"add": added | {"path": "random.parquet", "partitionValues": {"year": "2024", "site": "d"}}})
    more = len(pd.read_parquet(table / "random.parquet"))
    assert staged(table / "year=2024").sizes["train"] == before + more


def test_a_link_to_a_partition_is_read_through_the_log(table, tmp_path):
    (tmp_path / "link").symlink_to(table / "year=2024")
    assert records(tmp_path / "link") == records_where("year == 2024")


def test_files_are_read_only_if_they_are_current(table):
    assert records(current(table)) == records_where("year > 0")
    assert "not in the latest version" in refusal(sorted(table.rglob("*.parquet")))
    (table / "beside.csv").write_text("a,b\nx,1\n")
    assert contents(staged(table / "beside.csv")) == {"a": ["x"], "b": [1]}


def test_an_emptied_partition_is_refused(table):
    deltalake.DeltaTable(table).delete("year = 2024")
    assert "not in the latest version" in refusal(table / "year=2024")


@pytest.mark.parametrize(
    "given", ["t/year=2024/*/*.parquet", "t/year=2024/**", "t/year=*", "*/year=2024", "."]
)
def test_patterns_and_outer_folders_are_refused(table, given):
    assert "Name the table's own folder" in refusal(table.parent / given)


@pytest.mark.parametrize("given", ["data", "data/0.parquet", "data/*.parquet", "*/*.parquet", "../*/data"])
@pytest.mark.parametrize(
    ("marker", "name"), [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_the_inside_of_other_table_formats_is_refused(marker, name, given, write):
    write(FRAME.to_parquet(), "t/data/0.parquet")
    table = write("{}", f"t/{marker}").parent.parent
    assert f"{name} format" in refusal(table / given)


def test_column_mapping_is_refused_in_a_partition(table):
    about = logged(table, "metaData")
    schema = json.loads(about["schemaString"])
    for number, field in enumerate(schema["fields"], 1):
        field["metadata"] = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": field["name"],
        }
    mapped = {"schemaString": json.dumps(schema), "configuration": {"delta.columnMapping.mode": "name"}}
    log(table, {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": about | mapped})
    assert "column mapping" in refusal(table / "year=2024")


def test_deletion_vectors_are_refused_in_a_partition(table):
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    log(table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert records(table / "year=2024") == records_where("year == 2024")
    inline = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": 44, "cardinality": 6}
    added = logged(table, "add")
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    log(
        table,
        {"remove": removed},
        {"add": added | {"deletionVector": vector, "stats": """{"numRecords": 30}"""}},
    )
    for given in (table / "year=2024", sorted(table.rglob("*.parquet"))[0]):
        assert "deletion vectors" in refusal(given)


@pytest.mark.parametrize("first", ["old", "new"])
def test_a_column_added_by_a_merged_schema_is_blank_in_older_files(tmp_path, first):
    old = pa.table({"part": [first == "new"] * 2, "age": [1, 2]})
    added = {"n": [5, 6], "text": ["x ", "X"], "is": [True, False], "at": pd.to_datetime(["2024-01-31"] * 2)}
    new = pa.table({"part": [first == "old"] * 2, "age": [3, 4], **added})
    deltalake.write_deltalake(tmp_path / "merged", old, partition_by=["part"])
    deltalake.write_deltalake(tmp_path / "merged", new, mode="append", schema_mode="merge")
    whole = deltalake.DeltaTable(tmp_path / "merged").to_pyarrow_table()
    deltalake.write_deltalake(tmp_path / "whole", whole, partition_by=["part"])
    merged, rewritten = (staged(tmp_path / name, wanted=["n"], others=True) for name in ("merged", "whole"))
    assert list(contents(merged).items()) == list(contents(rewritten).items())
    assert sorted(contents(merged)["n"], key=str) == [5, 6, None, None]
    for name, column in merged.columns.items():
        like = rewritten.columns[name]
        assert (column.digest, column.originals.dtype) == (like.digest, like.originals.dtype)
        assert column.originals.is_typed == like.originals.is_typed


def test_the_files_that_are_hashed_are_those_that_are_read(table):
    result = attrisk.audit(
        lambda rows: (rows["age"] > 60) ^ (rows["marital"] == "Single"),
        table / "year=2024",
        label="owner",
        sensitive="marital",
        attacks=["lomia"],
    )
    own = [file for file in current(table) if "year=2024" in file.parts]
    hashed = {file.sha256 for file in result.summary.provenance.files if file.role == "train"}
    assert hashed == {hashlib.sha256(file.read_bytes()).hexdigest() for file in own}
