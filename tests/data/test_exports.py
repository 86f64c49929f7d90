"""What Spark, Delta, R, survey tools and spreadsheets write."""

import csv
import errno
import json
import sys

import deltalake
import pandas as pd
import pytest

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.data.pieces import SourcePiece
from attrisk.data.sources import as_source
from attrisk.data.staging import stage
from tests.data.reading import contents, expected, people, refusal, staged, values

PEOPLE = people()
CLEAN = PEOPLE.to_csv(index=False)


def test_a_delta_table_is_read_without_its_replaced_files(tmp_path, monkeypatch):
    frame = PEOPLE.assign(part=["a/b c", "d"] * 30)
    deltalake.write_deltalake(tmp_path / "t", frame, partition_by=["part"])
    deltalake.DeltaTable(tmp_path / "t").delete("age < 40")
    read = pd.DataFrame(contents(staged(tmp_path / "t"))).sort_values("pay")
    assert expected(read) == expected(frame.query("age >= 40").sort_values("pay"))
    for around in (tmp_path, tmp_path / "t/*/*.parquet"):
        assert "Delta format" in refusal(around)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert "attrisk[delta]" in refusal(tmp_path / "t")


@pytest.mark.parametrize(
    ("marker", "name"), [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_other_table_formats_are_refused_by_name(marker, name, write, tmp_path):
    write(PEOPLE.to_parquet(), "data/0.parquet")
    write("{}", marker)
    assert f"{name} format" in refusal(tmp_path)


@pytest.mark.parametrize(("write_file", "name"), [(PEOPLE.to_feather, "Feather"), (PEOPLE.to_orc, "ORC")])
def test_other_file_formats_are_refused_by_name(write_file, name, tmp_path):
    write_file(tmp_path / "people")
    assert name in refusal(tmp_path / "people")


def test_no_file_in_a_folder_is_skipped_in_silence(write, tmp_path):
    write(PEOPLE[:20].to_parquet(), "000000_0")
    write(PEOPLE[20:40].to_csv(index=False), "part-1.txt")
    write(PEOPLE[40:].to_parquet(), "part-2.parquet")
    write(PEOPLE[40:].to_parquet(), "part-2.parquet.bak")
    write("# Staff\n\nExported in March, by HR.\n", "README.md")
    table = staged(tmp_path)
    assert contents(table) == expected(PEOPLE)
    assert [note.split()[0] for note in table.notes] == ["README.md", "part-2.parquet.bak"]


def test_a_file_without_an_ending_that_cannot_be_opened_is_not_taken_for_a_stray(tmp_path, monkeypatch):
    for name in ("part-0.csv", "part-1"):
        (tmp_path / name).write_text("age,town\n30,Ayr\n40,Ely\n")
    opened = Location.open

    def refusing(file):
        if file.name == "part-1":
            raise PermissionError(errno.EACCES, "refused")
        return opened(file)

    monkeypatch.setattr(Location, "open", refusing)
    with pytest.raises(InputError, match="Cannot read part-1: Permission denied"):
        stage({"train": as_source(str(tmp_path))})


def test_sparks_csv_folder_with_partitions_empty_parts_and_backslashes(write, tmp_path):
    write("", "_SUCCESS")
    write("", "year=2023/part-0.csv")
    write(PEOPLE[:0].to_csv(index=False), "year=2023/part-1.csv")
    escaped = PEOPLE.to_csv(index=False, doublequote=False, escapechar="\\", quoting=csv.QUOTE_NONNUMERIC)
    write(escaped, "year=2024/part-0.csv")
    assert contents(staged(tmp_path)) == expected(PEOPLE.assign(year=2024))


def test_a_late_backslash_is_named_with_its_setting(write):
    path = write("n,size\n" + "1,big\n" * 300 + '2,"5\\" disk"\n')
    assert "line 302: a quote is escaped with a backslash" in refusal(path)
    assert values(staged(path, escape="backslash"), "size")[-1] == '5" disk'
    assert values(staged(write('n,folder\n1,"C:\\"\n2,"a ""b"""\n')), "folder") == ["C:\\", 'a "b"']


def test_rs_row_names_have_no_cell_in_the_header(write):
    text = PEOPLE.set_axis((PEOPLE.index + 1).astype(str)).to_csv(
        sep="\t", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    )
    assert contents(staged(write(text))) == {"Unnamed: 0": list(range(1, 61)), **expected(PEOPLE)}
    assert "row names" in refusal(write("id,name,n\n" + "".join(f"{n},Doe, J,1\n" for n in range(30))))


def test_a_survey_tools_three_header_rows_are_counted(write):
    header, body = CLEAN.split("\n", 1)
    rows = pd.DataFrame(
        [[f"Tell us,\nyour {name}" for name in PEOPLE], [json.dumps({"ImportId": name}) for name in PEOPLE]]
    )
    path = write(f"{header}\n{rows.to_csv(index=False, header=False)}{body}")
    assert "data.header_rows to 3" in refusal(path)
    assert contents(staged(path, header_rows=3)) == expected(PEOPLE)


def test_a_line_break_in_a_cell_stays_as_it_was_written(write):
    assert values(staged(write('n,note\r\n1,"a\r\nb"\r\n2,"c\nd"\r\n')), "note") == ["a\r\nb", "c\nd"]


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    frame = PEOPLE.sort_values("home town")
    frame.set_index(["home town", "pay"]).to_excel(tmp_path / "people.xlsx")
    table = staged(tmp_path / "people.xlsx")
    assert contents(table) == expected(frame)
    assert "merged" in table.notes[0]


def test_a_file_that_is_cut_short_while_it_is_read_is_refused(write, monkeypatch):
    path, chunks = write(CLEAN), SourcePiece.chunks

    def cutting(self, names):
        path.write_text("".join(CLEAN.splitlines(keepends=True)[:40]))
        return chunks(self, names)

    monkeypatch.setattr(SourcePiece, "chunks", cutting)
    assert "changed while it was being read" in refusal(path)


@pytest.mark.parametrize("text", ["\u22124 €", "Ã é", "東京", "😀 ½", "Łódź"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_odd_text_does_not_mislead_about_the_encoding(text, encoding, write):
    path = write(f"n,sign\n1,{text}\n2,x\n".encode(encoding))
    assert values(staged(path, tidy=False), "sign") == [text, "x"]


def test_a_backslash_escapes_only_a_quote_and_itself(write):
    path = write("n,said,pay\n" + '1,"say \\"hi\\" in C:\\tmp \\\\",\\N\n' * 30 + "2,x,5\n")
    assert contents(staged(path))["said"][0] == 'say "hi" in C:\\tmp \\'
    assert values(staged(path), "pay")[-2:] == [None, 5]


@pytest.mark.parametrize(
    ("train", "holdout", "read"),
    [(["0,5", "2,5"], ["1,100", "1,250"], [1.1, 1.25]), (["7"] * 300 + ["1,5"], ["2,5", "3"], [2.5, 3])],
)
def test_one_files_decimal_mark_settles_anothers(train, holdout, read, write):
    files = [
        write("a;b\n" + "".join(f"{cell};x\n" for cell in cells), name)
        for cells, name in ((train, "t"), (holdout, "h"))
    ]
    assert values(staged(*files, wanted=["a"]), "a", "holdout") == read
