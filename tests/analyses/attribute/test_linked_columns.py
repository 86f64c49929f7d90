"""Secrets that a model reads through other inputs: declared, recomputed, and found by the search."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import attrisk
from tests.analyses.attribute.populations import EXPOSURE_LIMIT, MEMORISATION, Population, outcome
from tests.support import fit_pipeline

WEIGHT = {"column": "s", "bins": 2}


def with_bmi(frame):
    return frame.assign(bmi=frame.s / frame.height**2)


def weighed(size=1_500):
    people = Population(size, columns=2)
    table = people.table
    table["height"] = people.random.normal(1.7, 0.1, len(table)).round(2)
    table["s"] = (people.random.normal(27, 5, len(table)) * table.height**2).round()
    table["bmi"] = with_bmi(table).bmi.round(1)
    table["y"] = people.drawn(0.6 * (table.bmi - 27))
    return people


def counted():
    people = Population(1_500)
    people.table["others"] = people.codes(3)
    people.table["total"] = people.table.s + people.table.others
    return people, people.fit(RandomForestClassifier(15, random_state=0), without=["s"])


def stump(people, without=()):
    return people.fit(DecisionTreeClassifier(max_depth=2, random_state=0), without=without)


def test_weight_is_attacked_through_bmi_unasked():
    people = weighed()
    result = people.audit(stump(people), WEIGHT, ["posterior"], policy=EXPOSURE_LIMIT)
    (finding,) = result.findings
    assert (result.exit_status, finding.exposure.unknown) == (3, ("bmi",))
    assert not finding.scenarios[0].is_used
    assert "Retrain it without “s” and “bmi”." in result.to_markdown()


def test_a_count_that_includes_the_secret_is_memorised_and_needs_a_holdout_to_be_cleared():
    people, model = counted()
    assert outcome(people.audit(model, policy=MEMORISATION)) == ("memorised", 3)
    one_valued = people.audit(model, holdout=people.holdout.query("s == 0")).findings[0]
    assert "total" in one_valued.linked
    assert one_valued.memorisation is None


def paired(people):
    people.table["partner"] = people.codes(2)
    return {"same": people.table.s ^ people.table.partner}


def summed(people):
    parts = {f"part{place}": people.codes(2) for place in range(8)}
    return {**parts, "same": sum(parts.values()) + people.table.s}


@pytest.mark.parametrize(
    "columns",
    [
        paired,
        summed,
        lambda people: {"same": people.table.s * (people.codes(4) == 0)},
        lambda people: {"same": [f"z{code}" for code in 2 * people.codes(150) + people.table.s]},
    ],
    ids=["two columns together", "a sum of many", "a drug that some take", "a postcode"],
)
def test_the_search_finds(columns):
    people = Population(1_500)
    made = columns(people)
    people.table = people.table.assign(**made)
    model = fit_pipeline(LogisticRegression(), people.train.drop(columns="s"), "y")
    assert "same" in people.audit(model).findings[0].linked


def test_a_secret_that_is_spread_over_many_inputs_meets_no_limit_until_they_are_named():
    people = Population(1_000, columns=30)
    names = [f"x{place}" for place in range(1, 30)]
    people.table[names] += 1.1 * people.table[["s"]].to_numpy()
    model = people.fit(LogisticRegression(), without=["s"])
    result = people.audit(model, policy={"max_exposure": 0.9})
    assert result.exit_status == 4
    assert "`linked`" in result.summary.policy.checks[0].reason
    assert people.audit(model, {"column": "s", "linked": names}).findings[0].twins == ()


def test_a_search_that_would_pass_the_budget_is_a_gap_and_no_error():
    people = weighed(600)
    result = people.audit(stump(people), WEIGHT, policy=EXPOSURE_LIMIT, queries={"budget": 25_000})
    assert (result.exit_status, "bmi" in result.findings[0].twins) == (4, True)
    assert any("not attacked through 'bmi'" in warning for warning in result.summary.warnings)


def test_declared_columns_are_unknown_and_take_the_patterns_that_occur():
    people, model = counted()
    result = people.audit(model, {"column": "s", "linked": "total"})
    inputs, merits = people.train.drop(columns=["y", "s"]), []
    for totals in ([0, 1, 2], [1, 2, 3]):
        scores = [model.predict_proba(inputs.assign(total=total)) for total in totals]
        merits.append(
            np.max([np.where(p.argmax(1) == people.train.y, 1, -1) * p.max(1) for p in scores], axis=0)
        )
    assert_guesses(result, merits)
    assert [one.linked for one in result.findings[0].scenarios] == [("total",)]


def assert_guesses(result, merits):
    guesses = result.guesses.query("split == 'train' and unknown == ''").sort_values("row").guess.astype(int)
    is_untied = np.abs(merits[0] - merits[1]) > 1e-9
    assert is_untied.sum() > 100
    assert np.array_equal(guesses[is_untied], np.argmax(merits, axis=0)[is_untied])


def test_recompute_equals_brute_force_and_may_read_any_column():
    def derive(frame):
        total = frame.s + frame.others
        return frame.assign(total=total, band=np.where(total > 1, "high", "low"))

    people = Population(800)
    people.table["others"] = people.codes(3)
    people.table = derive(people.table)
    inputs = ["x0", "x1", "total", "band"]
    model = fit_pipeline(RandomForestClassifier(10, random_state=0), people.train[[*inputs, "y"]], "y")
    result = people.audit(model, {"column": "s", "recompute": derive})
    scores = [model.predict_proba(derive(people.train.assign(s=value))[inputs]) for value in (0, 1)]
    assert_guesses(result, [np.where(p.argmax(1) == people.train.y, 1, -1) * p.max(1) for p in scores])
    assert set(result.findings[0].scenarios[0].linked) == {"total", "band"}


def test_recompute_is_imported_from_beside_the_spec_and_its_logs_follow_it(tmp_path):
    people = weighed(300)
    people.train.to_csv(tmp_path / "train.csv", index=False)
    source = "def derive(frame):\n    return frame.assign(bmi=(frame.s / frame.height**2).round({}))\n"
    entry = {**WEIGHT, "linked": ["bmi"], "recompute": f"{tmp_path}/body_mass.py:derive"}

    def queries(decimals):
        (tmp_path / "body_mass.py").write_text(source.format(decimals))
        settings = {"train": tmp_path / "train.csv", "holdout": None, "out": tmp_path / "run"}
        result = people.audit(stump(people), entry, **settings)
        assert result.findings[0].exposure.low > 0.3
        return result.summary.physical_queries

    assert [count > 0 for count in (queries(1), queries(1), queries(2))] == [True, False, True]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"linked": ["bim"]}, r"linked\[0\]: .*Did you mean 'bmi'"),
        ({"linked": ["y"]}, "'y' is the label"),
        ({"recompute": "derive"}, "module:function"),
        ({"recompute": lambda frame: frame}, "does not change any other column"),
        ({"recompute": with_bmi, "linked": ["bmi", "x1"]}, "does not change 'x1'"),
        (
            {"recompute": lambda frame: frame.assign(bmi=frame.s / frame.height)},
            "another 'bmi' than the table",
        ),
        ({"recompute": lambda frame: with_bmi(frame).sort_values("x0")}, "rows that it was given, in order"),
        ({"recompute": lambda frame: int(f"secret {frame.s[0]}")}, r"`recompute` failed \(ValueError"),
    ],
)
def test_a_wrong_link_is_refused(entry, message):
    people = weighed(200)
    with pytest.raises(attrisk.InputError, match=message) as refusal:
        people.audit(stump(people), {**WEIGHT, **entry})
    assert "secret " not in str(refusal.value)


def test_stand_ins_are_found_when_few_records_have_the_secret():
    people = Population(150_000, columns=1)
    people.table["partner"] = people.codes(2)
    people.table["same"] = people.table.s ^ people.table.partner
    people.table["s"] = people.table.s.where(people.codes(600) == 0)
    model = people.fit(LogisticRegression(), people.train[:2_000], without=["s"])
    assert "same" in people.audit(model, holdout=None).findings[0].linked


@pytest.mark.parametrize("records", [2, 3, 6])
def test_a_table_too_small_to_search_is_still_audited(records):
    people = Population(200)
    tiny = people.train[:records].assign(s=np.arange(records) % 2, y=np.arange(records) % 2)
    result = people.audit(people.fit(LogisticRegression()), train=tiny, attacks=None, policy=MEMORISATION)
    assert outcome(result) == ("inconclusive", 4)
    assert "Do not ship this model yet" in result.to_html()
