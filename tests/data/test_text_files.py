"""CSV and TSV as people and spreadsheets save them."""

import bz2
import csv
import gzip
import io
import random

import pytest

from attrisk.data.readers import text as text_files
from attrisk.data.staging import header
from tests.data.reading import contents, expected, people, refusal, staged, values

PEOPLE = people()
CLEAN = PEOPLE.to_csv(index=False)
HEADER, *RECORDS = CLEAN.splitlines(keepends=True)
BODY = "".join(RECORDS)


def spaced():
    rows = csv.reader(io.StringIO(CLEAN))
    return "".join(", ".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in rows)


def grouped(marks):
    pay = [f"{pay:,.2f}".translate(str.maketrans(",.", marks)) for pay in PEOPLE["pay"]]
    return PEOPLE.assign(pay=pay).to_csv(index=False, sep=";")


SAME = {
    "clean": CLEAN,
    "tabs": PEOPLE.to_csv(index=False, sep="\t"),
    "bars": PEOPLE.to_csv(index=False, sep="|"),
    "semicolons and decimal commas": PEOPLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": PEOPLE.to_csv(index=False, decimal=","),
    "thousands with commas": grouped(",."),
    "thousands with points": grouped(".,"),
    "thousands with spaces": grouped("\u202f,"),
    "declared separator": "sep=^\n" + PEOPLE.to_csv(index=False, sep="^"),
    "all quoted": PEOPLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces before quotes": spaced(),
    "question marks": PEOPLE.to_csv(index=False, na_rep="?"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "utf-16 in gzip": gzip.compress(CLEAN.encode("utf-16")),
    "windows-1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "title": "Staff, as of March\n\nExported by HR\n" + CLEAN,
    "padded title": "Staff,,,,\nAs of,March,,,\n,,,,\n" + CLEAN,
    "empty rows": HEADER + "\n" + "".join(RECORDS[:9]) + ",,,,\n  \n" + "".join(RECORDS[9:]) + ",,,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on records": HEADER + BODY.replace("\n", ",\n"),
    "decimal commas and some trailing separators": PEOPLE.to_csv(index=False, sep=";", decimal=",").replace(
        "True\n", "True;\n"
    ),
    "header again": HEADER + "".join(RECORDS[:30]) + HEADER + "".join(RECORDS[30:]),
    "total": CLEAN + "Total,,123.5,,\n",
    "spaces and case": CLEAN.replace("Married", " MARRIED ", 2).replace("Single", "single\xa0", 1),
    "booleans in capitals": CLEAN.replace("True", "TRUE").replace("False", "false"),
}


@pytest.mark.parametrize("form", SAME)
def test_it_reads_as_the_clean_file(form, write, small_blocks):
    assert contents(staged(write(SAME[form]))) == expected(PEOPLE)


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("title", "above line 4"),
        ("empty rows", "empty rows"),
        ("header again", "repeated header"),
        ("total", "total rows"),
        ("windows-1252", "data.encoding"),
        ("spaces and case", "data.tidy"),
    ],
)
def test_what_was_decided_is_noted(form, words, write):
    (note,) = staged(write(SAME[form])).notes
    assert words in note


def test_a_clean_file_has_no_notes(write):
    assert staged(write(CLEAN)).notes == ()


def test_columns_are_found_whatever_their_case_spaces_and_order(write):
    train = write(" AGE ,Home_Town,Pay,MARITAL,owner\n" + BODY)
    holdout = write(PEOPLE.iloc[:, ::-1].to_csv(index=False), "holdout.csv")
    table = staged(train, holdout, ["home town", "age"])
    assert header(train) == ("AGE", "Home_Town", "Pay", "MARITAL", "owner")
    assert list(table.columns) == ["home town", "age"]
    assert values(table, "age") == values(table, "age", "holdout") == PEOPLE["age"].tolist()


def test_a_name_that_fits_two_columns_is_refused_unless_exact(write):
    path = write("a b,A_B\n1,2\n")
    assert "could mean" in refusal(path, wanted=["ab"])
    assert values(staged(path, wanted=["A_B"]), "A_B") == [2]


def test_blank_and_repeated_names_read_as_in_pandas(write):
    assert header(write(",a,a,b\n0,1,2,3\n")) == ("Unnamed: 0", "a", "a.1", "b")


def test_a_file_without_a_header_needs_its_columns_named(write):
    assert "line 1 looks like a record" in refusal(write(BODY))
    for text in (BODY, CLEAN, "| a comment\n" + BODY):
        assert contents(staged(write(text), columns=list(PEOPLE))) == expected(PEOPLE)
    assert "data.columns names 4" in refusal(write(BODY), columns=list("abcd"))
    assert "from line 2" in staged(write(BODY), columns=list(PEOPLE), skip_rows=1).notes[0]


def test_columns_can_rename_a_header_but_never_make_it_a_record(write):
    assert "data.header_rows" in refusal(write(CLEAN), columns=list("abcde"))
    assert values(staged(write(CLEAN), columns=list("abcde"), header_rows=1), "a") == PEOPLE["age"].tolist()


@pytest.mark.parametrize("names", ["0,1,2,3,4,5", "0,1,2,3,4,label"])
def test_numbered_columns_are_a_header(names, write):
    assert staged(write(names + "\n" + "7,8,9,7,8,1\n" * 30)).sizes == {"train": 30}


def test_a_second_header_row_is_asked_about(write):
    path = write(HEADER + "years,,EUR,,\n" + BODY)
    assert "line 2 looks like a second header row" in refusal(path)
    assert contents(staged(path, header_rows=2)) == expected(PEOPLE)


def test_settings_overrule_detection(write):
    text = "a~b~c~d~e\n" + PEOPLE.to_csv(index=False, sep="~")
    path = write(text.encode("cp850"))
    assert contents(staged(path, skip_rows=1, separator="~", encoding="cp850")) == expected(PEOPLE)
    assert "not valid utf-8" in refusal(path, encoding="utf-8")


def test_an_accent_far_into_the_file_decides_the_encoding(write):
    text = "town,n\n" + "Paris,1\n" * 300_000 + "Zürich,2\n"
    assert staged(write(text.encode("cp1252"))).columns["town"].values == ("Paris", "Zürich")


def test_mixed_encodings_are_refused_by_line(write):
    assert "line 62" in refusal(write(CLEAN.encode() + "30,Zürich,1,Single,True\n".encode("cp1252")))


@pytest.mark.parametrize("record", ["30,Secretville,1", "30,Secretville,1,Single,True,more", "Secretville"])
def test_a_ragged_row_is_named_by_its_line_and_not_quoted(record, write, small_blocks):
    message = refusal(
        write("Title\n" + HEADER + '30,"two\nlines",1,Single,True\n\n' + BODY + record + "\n" + BODY)
    )
    assert message.startswith("people.csv, line 66:")
    assert "Secretville" not in message


@pytest.mark.parametrize("later", ["", '4,"another\n'])
def test_an_open_quote_swallows_no_records(later, write):
    assert "line 3: a quote" in refusal(write('n,note\n1,fine\n2,"open\n3,fine\n' + later + "5,fine\n"))


def test_a_quote_inside_a_cell_is_a_character(write):
    assert values(staged(write("n,height\n1,5'10\"\n2,6'\n3,6'1\"\n")), "height") == ["5'10\"", "6'", "6'1\""]


@pytest.mark.parametrize("seed", range(20))
def test_any_cells_that_the_csv_module_writes_come_back(seed, write, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", draw.choice([1, 30, 500]))
    rows = [
        ["x" + "".join(draw.choices('ab,;\t"\n é', k=draw.randrange(8))) for _ in "abc"] for _ in range(40)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=draw.choice(",;\t")).writerows([list("abc"), *rows])
    table = staged(write(text.getvalue()), tidy=False, header_rows=1)
    assert [list(row) for row in zip(*contents(table).values(), strict=True)] == rows


def test_one_column_is_a_table(write):
    assert contents(staged(write("label\nyes\nno\n"))) == {"label": ["yes", "no"]}


def test_a_record_that_says_total_is_kept(write):
    assert staged(write("loss,n,m\nTotal,1,2\nPartial,2,\nTotal,3,\n")).sizes == {"train": 3}
