"""One type for each column, and what counts as missing."""

import math

import pandas as pd
import pytest

from tests.data.reading import refusal, staged, values


@pytest.fixture
def column(write):
    def save(*cells, separator="\t", name="people.csv"):
        return write(f"n{separator}x\n" + "".join(f"1{separator}{cell}\n" for cell in cells), name)

    return save


@pytest.mark.parametrize(
    ("cells", "options", "kind", "read"),
    [
        (["None", "NA", "Mild", ""], {}, "text", ["None", "NA", "Mild", None]),
        (["None", "NA", "?", ""], {"missing": "NA"}, "text", ["None", None, "?", None]),
        (["1", "NA", "nan", "#DIV/0!", "?"], {}, "integer", [1, None, None, None, None]),
        (["1", "NA"], {"missing": []}, "text", ["1", "NA"]),
        (["1", "None"], {}, "text", ["1", "None"]),
        (["5", "-999", "-999.0"], {"missing": [-999]}, "integer", [5, None, None]),
        (["1.0", " 2 ", "3e2", "\u22124", "+5"], {}, "integer", [1, 2, 300, -4, 5]),
        (["0.1", "0", "-inf"], {}, "number", [0.1, 0, -math.inf]),
        (["007", "7", "10"], {}, "text", ["007", "7", "10"]),
        (["9007199254740993", "9007199254740992"], {}, "text", ["9007199254740993", "9007199254740992"]),
        (["9007199254740991", "1"], {}, "integer", [9007199254740991, 1]),
        (["1.10", "1.1"], {"as_text": "x"}, "text", ["1.10", "1.1"]),
        (["TRUE", "true", ""], {}, "boolean", ["True", "True", None]),
        (["1.234", "5"], {}, "number", [1.234, 5]),
        (["1,234", "5"], {"decimal": "."}, "integer", [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, "number", [1.234, 5]),
        (["1,234", "1,234,567"], {}, "integer", [1234, 1234567]),
        (["1,234", "0,5"], {}, "number", [1.234, 0.5]),
        (["1,2,3", "1.2.3"], {}, "text", ["1,2,3", "1.2.3"]),
        (["4", "5+", "many"], {"replace": {"X": {"5+": 5, "many": None}}}, "integer", [4, 5, None]),
        (["Yes", "YES", "Yes", "No", "no.", "No"], {}, "text", ["Yes", "Yes", "Yes", "No", "No", "No"]),
        ([" Yes", "yes", " ?"], {"tidy": False}, "text", [" Yes", "yes", " ?"]),
        (["M", "m", "M"], {"tidy": True}, "text", ["M", "M", "M"]),
    ],
)
def test_cells_are_read_as(cells, options, kind, read, column):
    table = staged(column(*cells), **options)
    assert (table.columns["x"].kind, values(table, "x")) == (kind, read)
    assert table.columns["x"].has_missing == (None in read)


@pytest.mark.parametrize(("cell", "separator"), [("9,876", "\t"), ('"9,876"', ","), ("9.876", ";")])
def test_decimals_or_thousands_is_asked(cell, separator, column):
    message = refusal(column(cell, "5", separator=separator), wanted=["x"])
    assert "data.decimal" in message
    assert "876" not in message


def test_another_column_settles_the_decimal_mark(write):
    assert values(staged(write("a;b\n1.234;0,5\n"), wanted=["a"]), "a") == [1234]


def test_letter_case_that_may_have_a_meaning_is_never_merged_unasked(column):
    path = column("AA", "Aa", "aa")
    assert "data.tidy" in refusal(path, wanted=["x"])
    assert values(staged(path), "x") == ["AA", "Aa", "aa"]


def test_the_training_split_chooses_the_spelling(column):
    table = staged(column("single", "Married"), column("Single", "Single", name="holdout.csv"))
    assert values(table, "x", "holdout") == ["single", "single"]


def test_the_spelling_in_the_file_is_kept_for_the_model(column):
    read = staged(column(" b", " ?", "a ", "")).columns["x"]
    assert (read.values, read.originals.written) == (("a", "b"), ("a ", " b", " ?"))


def test_a_late_blank_leaves_integers_integers(column, small_blocks):
    read = staged(column(*["1"] * 500, "")).columns["x"]
    assert (read.kind, read.has_missing, read.text(1.0)) == ("integer", True, "1")


def test_a_word_in_the_holdout_makes_both_splits_text_as_written(column):
    numbers = [f"{n}.50" for n in range(9)]
    table = staged(column(*numbers), column("1.50", "secret", name="holdout.csv"))
    assert values(table, "x") == numbers
    (note,) = table.notes
    assert "record 2 of the holdout" in note
    assert "secret" not in note


def test_amounts_with_signs_are_noted(column):
    assert "read as text" in staged(column("$5", "$6.50", "(7)")).notes[0]


def test_splits_of_different_formats_share_one_type(column):
    holdout = column("2", "10", name="holdout.csv")
    assert values(staged(pd.DataFrame({"x": [1.5]}), holdout, ["x"]), "x", "holdout") == [2, 10]
    assert values(staged(pd.DataFrame({"x": ["1"]}), holdout, ["x"]), "x", "holdout") == ["2", "10"]
    assert values(staged(pd.DataFrame({"x": [1.0, None]}), column("a"), ["x"]), "x") == ["1", None]


def test_a_digest_follows_values_order_and_split():
    def digest(train, holdout=None):
        frames = [pd.DataFrame({"x": cells}) for cells in (train, holdout) if cells]
        return staged(*frames).columns["x"].digest

    different = [([1, 2],), ([2, 1],), ([1], [2]), ([1, None],), (["1", "2"],), (["1", "3"],), (["2", "1"],)]
    assert len({digest(*splits) for splits in different}) == len(different)
    assert digest([0, None]) == digest([-0.0, -math.nan])
