"""`find_proxies` on tables whose answer is known."""

import numpy as np
import pandas as pd
import pytest

from attrisk.analyses.proxies import column_screening
from attrisk.api import find_proxies
from attrisk.core.errors import InputError
from tests.analyses.proxies.support import ADULT_COLUMNS, adult_files, chain, noise, noisy_copy


def test_the_papers_experiment_on_the_raw_files():
    result = find_proxies(
        adult_files(),
        ["workclass", "marital-status", "occupation", "race"],
        data={"columns": ADULT_COLUMNS},
        exclude=["fnlwgt", "education-num", "hours-per-week"],
    )
    assert result.summary.records == 48_842
    assert set(result.flagged) == {"relationship", "sex", "native-country", "class", "age", "education"}
    assert result.summary.having("review") == ("capital-gain", "capital-loss")
    check = result.summary.checks["class"]
    assert set(check.neighbours) == {
        "education",
        "marital-status",
        "relationship",
        "capital-gain",
        "capital-loss",
    }
    assert check.from_none + 0.05 < check.from_neighbours
    assert abs(check.from_neighbours - check.from_all) < 0.025
    (link,) = result.summary.stands_in_for["native-country"]
    assert (link.column, link.distance, link.filters) == ("race", 0, ("chi-square", "cfs", "fcbf"))


@pytest.mark.parametrize("records", [40, 300, 5_000])
def test_independent_columns_flag_nothing(records):
    for seed in range(8):
        result = find_proxies(noise(records, 15, seed), ["c0", "c1", "c2"])
        assert not result.summary.pairs
        assert set(result.status.values()) == {"private", "not-flagged"}


def test_the_ranks_alone_do_flag_noise():
    assert find_proxies(noise(2_000, 10, 0), "c0", absolute_rules=False).flagged


def test_two_rare_values_that_meet_once_are_no_pair():
    rare = np.zeros((2, 20_000), int)
    rare[0, :10] = rare[1, 9:19] = 1
    frame = noise(20_000, 5, 0).assign(first=rare[0], second=rare[1])
    assert not find_proxies(frame, "first").flagged


@pytest.mark.parametrize("column", ["c0", "c2", "c3"])
def test_each_of_five_noisy_copies_is_flagged(column):
    frame = noise(4_000, 10, 1)
    copies = {f"copy{n}": noisy_copy(frame[column], 0.05 * n, n) for n in range(1, 6)}
    frame = frame.assign(**copies)
    result = find_proxies(frame, column)
    assert result.flagged == tuple(copies)
    assert list(result.findings["stands_in_for"]) == [column] * 5
    assert result.findings["strength"].is_monotonic_decreasing


def test_strength_keeps_a_stand_in_that_the_filters_discard():
    frame = noise(4_000, 3, 1)
    copy = frame["c0"]
    for n in range(6):  # each is a copy of the last, so the later ones rank one another first
        frame[f"copy{n}"] = copy = noisy_copy(copy, 0.05, n)
    result = find_proxies(frame, "c0")
    assert len(result.flagged) == 6
    assert result.summary.stands_in_for["copy5"][0].filters == ()
    assert "copy5" not in find_proxies(frame, "c0", absolute_rules=False).flagged


@pytest.mark.parametrize(
    "written", [lambda code: code + 10_000, lambda code: np.char.add("P", code.astype(str))]
)
def test_a_postcode_is_not_hidden_by_its_levels(written):
    random = np.random.default_rng(0)
    postcode = random.integers(0, 4_000, 30_000)
    group = noisy_copy(random.integers(0, 3, 4_000)[postcode], 0.3, 0)
    frame = noise(30_000, 3, 0).assign(group=group, postcode=written(postcode))
    result = find_proxies(frame.assign(unrelated=written(random.permutation(postcode))), "group")
    assert result.flagged == ("postcode",)
    assert result.summary.stands_in_for["postcode"][0].strength == pytest.approx(0.7, abs=0.06)


def test_a_birth_date_stands_in_for_age_and_a_gap_for_what_causes_it():
    days = np.random.default_rng(1).integers(0, 25_000, 2_000)
    frame = noise(2_000, 3, 0).assign(
        age=days // 365, born=pd.Timestamp("2020-01-01") - pd.to_timedelta(days, "D")
    )
    frame["pension"] = np.where(frame["age"] > 55, 1, np.nan)
    assert find_proxies(frame, "age").flagged == ("born", "pension")


@pytest.mark.parametrize("records", [500, 12_000])
def test_columns_that_cannot_be_compared_are_named(records):
    random = np.random.default_rng(0)
    words = ["the", "patient", "was", "seen", "today", "and", "felt", "well"]
    unfit = {
        "constant": {"same": "x", "all_but_one": np.arange(records) == 0},
        "empty": {"blank": np.nan, "none": None},
        "identifier-like": {
            "row": np.arange(records),
            "customerId": random.integers(0, 10**12, records) ** 0.9 // 1,
            "account": random.integers(10**8, 10**9, records),
            "email": [f"person{n}@example.org" for n in range(records)],
        },
        "free": {"remarks": [" ".join(row) for row in random.choice(words, (records, 9))]},
    }
    frame = noise(records, 2, 0).assign(salary=random.lognormal(15, 1, records).astype(int))
    result = find_proxies(frame.assign(**{k: v for kind in unfit.values() for k, v in kind.items()}), "c0")
    assert list(result.status) == list(result.distance) == ["c0", "c1", "salary"]
    for why, columns in unfit.items():
        assert all(why in result.left_out[name] and name in str(result) for name in columns)


def test_a_rare_value_that_the_sample_misses_is_still_counted(monkeypatch):
    monkeypatch.setattr(column_screening, "_SAMPLE_RECORDS", 50)
    rare = (np.arange(20_000) % 1_000 == 0).astype(int)
    assert find_proxies(pd.DataFrame({"ill": rare, "dose": 2.5 * rare}), "ill").flagged == ("dose",)


def test_a_private_column_is_checked_even_without_neighbours():
    check = find_proxies(noise(1_000, 4, 0), "c0").summary.checks["c0"]
    assert check.neighbours == ()
    assert check.from_neighbours == check.from_none == pytest.approx(1 / 3, abs=0.05)


def test_a_status_spreads_two_steps_and_no_further():
    assert find_proxies(chain(), "secret").status == {
        "secret": "private",
        "near": "potentially-private",
        "far": "review",
        "farther": "not-flagged",
        "other": "not-flagged",
    }


@pytest.mark.parametrize(
    ("column", "status", "expected"),
    [
        ("near", "not-flagged", ["not-flagged", "not-flagged", "not-flagged"]),
        ("far", "potentially-private", ["potentially-private", "potentially-private", "review"]),
        ("near", "private", ["private", "potentially-private", "review"]),
    ],
)
def test_an_override_holds_and_spreads(column, status, expected):
    result = find_proxies(
        chain(), "secret", overrides={column.upper(): {"status": status, "reason": "policy"}}
    )
    assert [result.status[name] for name in ("near", "far", "farther")] == expected
    assert result.summary.options.overrides[column].reason == "policy"


def test_a_private_column_that_cannot_be_compared_stays_private_and_is_noted():
    result = find_proxies(chain().assign(row=range(3_000)), ["secret", "row"])
    assert result.status["row"] == "private"
    assert any("'row' is identifier-like" in note for note in result.summary.notes)


@pytest.mark.parametrize(
    ("private", "settings", "message"),
    [
        ("secrte", {}, "private: no column 'secrte' .* Did you mean 'secret'"),
        ([], {}, "no column is named"),
        ("same", {}, "'same' is constant"),
        ("secret", {"exclude": ["secret"]}, "private, and also excluded"),
        ("secret", {"exclude": ["near", "far", "farther", "other"]}, "nothing to compare"),
        ("secret", {"treshold": 3}, "Did you mean 'threshold'"),
        ("secret", {"overrides": {"near": {"status": "review"}}}, "'reason' is missing"),
        ("secret", {"attack": True}, "needs a model"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, private, settings, message):
    with pytest.raises(InputError, match=message):
        find_proxies(chain(100).assign(same=1), private, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_three_hundred_columns_work_and_too_many_are_refused():
    frame = noise(2_000, 150, 0)
    copies = {f"copy of {name}": noisy_copy(frame[name], 0.2, seed) for seed, name in enumerate(frame, 1)}
    result = find_proxies(frame.join(pd.DataFrame(copies)), "c7")
    assert result.flagged == ("copy of c7",)
    assert len(result.distance) == 300
    assert len(result.summary.pairs) == 150
    assert list(result.summary.checks) == ["c7", "copy of c7"]
    with pytest.raises(InputError, match="at most 1,000 columns"):
        find_proxies(pd.DataFrame(np.zeros((2, 1_001))), 0)


def test_ray_gives_the_same_result(shared_ray):
    assert find_proxies(chain(), "secret", executor="ray").summary == find_proxies(chain(), "secret").summary
