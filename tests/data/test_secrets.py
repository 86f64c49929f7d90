"""Every kind of sensitive column, against pandas."""

import numpy as np
import pandas as pd
import pytest

from attrisk import InputError
from attrisk.data.records import BLOCK_ROWS
from attrisk.data.secret_building import build_secret, is_continuous
from attrisk.data.staging import stage
from attrisk.spec.audit import SensitiveSpec


def built(frame, **entry):
    table = stage({"train": pd.DataFrame(frame)})
    secret = build_secret(SensitiveSpec(**{"column": "s", **entry}), table, entry.get("one_hot", ()))
    truth = secret.truth(table.read("train", 0, table.sizes["train"]))
    return secret, [secret.values[value] if value >= 0 else None for value in truth]


def test_the_positive_value_is_the_rarer_unless_named():
    frame = {"s": ["No", "Yes", "No", None]}
    secret, truth = built(frame)
    assert truth == ["No", "Yes", "No", None]
    assert secret.values[secret.positive] == "Yes"
    assert secret.prior == pytest.approx([2 / 3, 1 / 3])
    assert built(frame, positive="no")[0].positive == 0


def test_integers_read_as_integers_despite_a_blank():
    assert built({"s": [1, 2, None, 10]})[1] == ["1", "2", None, "10"]


def test_merged_values_keep_their_raw_candidates():
    secret, truth = built({"s": list("abcda")}, merge={"ab": ["a", "b"]})
    assert truth == ["ab", "ab", "c", "d", "ab"]
    assert [secret.values[value] for value in secret.value_of] == ["ab", "ab", "c", "d"]


@pytest.mark.parametrize("seed", range(8))
def test_bins_equal_pandas_and_query_only_values_that_occur(seed):
    random = np.random.default_rng(seed)
    numbers = random.lognormal(3, 1, 500).round(seed % 3) * (random.random(500) > seed / 10)
    secret, truth = built({"s": numbers}, bins=4 if seed % 2 else [10, 30])
    expected = pd.cut(numbers, [-np.inf, *secret.edges, np.inf], right=False, labels=secret.values)
    assert truth == list(expected)
    assert np.isin(secret.candidates["s"], numbers).all()
    assert np.array_equal(np.searchsorted(secret.edges, secret.candidates["s"], "right"), secret.value_of)
    assert secret.prior == pytest.approx(expected.value_counts() / 500)


def test_a_bin_is_not_named_after_a_rare_records_value():
    secret, truth = built({"s": [0] * 99 + [987_654]}, bins=4)
    assert secret.values == ("<900000", ">=900000")
    assert truth.count(">=900000") == 1


@pytest.mark.parametrize("kind", [int, bool, float])
def test_a_one_hot_group_is_set_whole_and_may_have_a_dropped_level(kind):
    raw = pd.Series(list("abcab"))
    secret, truth = built(
        pd.get_dummies(raw, prefix="s", drop_first=True, dtype=kind), one_hot=["s_b", "s_c"]
    )
    assert truth == ["(none)", "s_b", "s_c", "(none)", "s_b"]
    assert {name: list(values) for name, values in secret.candidates.items()} == {
        "s_b": [1, 0, 0],
        "s_c": [0, 1, 0],
    }


@pytest.mark.parametrize(
    ("frame", "entry", "message"),
    [
        ({"s": np.arange(100) / 3}, {}, "continuous. Add `bins: 4`"),
        ({"s": np.arange(5_000)}, {"bins": "each"}, "5,000 values; the limits are"),
        ({"s": ["a", "a"]}, {}, "one value"),
        ({"s": [np.nan, np.nan], "x": [1, 2]}, {}, "missing in every"),
        ({"s": ["a", "b"]}, {"bins": 2}, "holds text"),
        ({"s": [1, 2]}, {"bins": [5]}, "no training record has 's' >=5"),
        ({"s": ["Married", "Single"] * 20}, {"positive": "Maried"}, "Did you mean 'Married'"),
        ({"s": list("abc")}, {"positive": "a"}, "needs two values"),
        ({"s": list("abc")}, {"merge": {"x": ["a"], "y": ["a"]}}, "in two groups"),
        ({"a": [1, 0], "b": [1, 0]}, {"one_hot": ["a", "b"]}, "more than one"),
    ],
)
def test_a_secret_that_cannot_be_attacked_is_refused(frame, entry, message):
    with pytest.raises(InputError, match=message):
        built(frame, **entry)


@pytest.mark.parametrize("step", [1, -1], ids=["sorted", "reversed"])
@pytest.mark.parametrize(("distinct", "continuous"), [(20, False), (21, True)])
def test_the_whole_column_decides_whether_it_is_continuous(step, distinct, continuous):
    gains = np.concatenate([np.zeros(BLOCK_ROWS), np.arange(distinct), [np.nan]])[::step]
    assert is_continuous(stage({"train": pd.DataFrame({"gain": gains})}), "gain") is continuous
