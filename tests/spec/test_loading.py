"""Spec files as people write them, and each way to get one wrong."""

import random
from typing import get_args

import pytest
import yaml

import attrisk
from attrisk import InputError
from attrisk.core import limits
from attrisk.spec.loading import dump_yaml, load_spec, parse_yaml
from attrisk.spec.policy import ColumnLimit, MembershipLimit

GOOD = """\
data: {train: people.csv, label: income}
models: {tree: models/tree.skops}
sensitive: [marital]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "audit.yaml").write_text(text, encoding=encoding, newline="")
        return load_spec(tmp_path / "audit.yaml")

    return load


def test_paths_start_from_the_spec_and_the_name_is_the_files(load, tmp_path):
    spec = load(GOOD)
    assert (spec.name, spec.data.train) == ("audit", str(tmp_path / "people.csv"))
    assert spec.models["tree"].path == str(tmp_path / "models/tree.skops")


@pytest.mark.parametrize("value", ["Yes", "No", "on", "010", "10:30", "2020-01-01", "None", "1", "0x1F"])
def test_values_stay_as_written(load, value):
    spec = load(GOOD.replace("[marital]", f"\n  - column: marital\n    positive: {value}"))
    assert spec.sensitive[0].positive == value


def test_numbers_and_switches_are_read_in_their_usual_spellings(load):
    spec = load(
        GOOD + "trust_pickle: yes\nqueries: {budget: 1e6}\nsample: 10_000\npolicy: {max_exposure: .3}\n"
    )
    assert (spec.trust_pickle, spec.queries.budget, spec.sample) == (True, 10**6, 10_000)
    assert spec.policy.max_exposure == 0.3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_editors_encodings_and_line_ends(load, encoding):
    assert load(GOOD.replace("\n", "\r\n"), encoding) == load(GOOD)


def test_aliases_and_merges_work_within_the_limits(load):
    spec = load(
        GOOD.replace(
            "{tree: models/tree.skops}", "{a: &a {path: a.json, classes: [x, y]}, b: {<<: *a, path: b.json}}"
        )
    )
    assert spec.models["b"].classes == ("x", "y")


BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "subgroup: [sex]", "audit.yaml, subgroup: unknown key. Did you mean 'subgroups'?"),
        (GOOD.replace("label", "lable"), "data.lable: unknown key. Did you mean 'label'?"),
        (
            GOOD.replace("[marital]", "[{column: m, bin: 3}]"),
            "sensitive[0].bin: unknown key. Did you mean 'bins'?",
        ),
        (
            GOOD.replace("tree: models/tree.skops", "path: {pth: t}"),
            "models.path.pth: unknown key. Did you mean 'path'?",
        ),
        (GOOD.replace(", label: income", ""), "data: the key 'label' is missing"),
        (GOOD.replace("sensitive: [marital]", ""), "no column to infer"),
        (GOOD.replace("[marital]", "[a, a]"), "listed twice"),
        (
            GOOD.replace("[marital]", "[{column: a, bins: 1}]"),
            "sensitive[0].bins: should be greater than or equal to 2",
        ),
        (GOOD + "policy: {max_exposure: 30}", "policy.max_exposure: should be less than or equal to 1"),
        (GOOD + "attacks: []", "attacks: should not be empty"),
        (GOOD + "policy: {max_exposure: 0.1}\npolicy: {}", "line 5: not valid YAML: 'policy' is given twice"),
        (GOOD + "seed: [", "not valid YAML"),
        (GOOD + "seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (GOOD + "seed: !!int x", "does not fit its YAML tag"),
        ("", "is not a spec"),
        ("age,sex\n1,2\n", "is not a spec"),
        ("\0\1\2", "is not YAML text"),
        pytest.param(BOMB, "aliases are expanded", id="aliases"),
        ("a: &a [*a]", "refers to itself"),
        pytest.param("[" * 50_000, "nests deeper", id="nesting"),
        pytest.param(GOOD + "#" * limits.SPEC_BYTES, "over the limit", id="size"),
    ],
)
def test_a_wrong_spec_gets_one_line_that_says_where_and_why(load, text, message):
    with pytest.raises(InputError) as caught:
        load(text)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("limit", [*get_args(ColumnLimit), *get_args(MembershipLimit)])
def test_a_blank_limit_is_refused_however_the_spec_is_given(limit):
    policy, data = {limit: None}, {"train": "train.csv", "label": "y"}
    with pytest.raises(InputError, match=f"policy.{limit}: it has no value"):
        attrisk.run({"data": data, "models": {"m": "m.skops"}, "sensitive": "s", "policy": policy})
    with pytest.raises(InputError, match=f"policy.{limit}: it has no value"):
        attrisk.audit("m.skops", "train.csv", label="y", sensitive="s", policy=policy)


PIECES = [
    *("2E50", "1e5", "010", "1_000", "10:30", "0x1F", ".5", ".inf", "2027-06-30", "No", "y", "null", "true"),
    *(
        "<<",
        "---",
        "...",
        ": ",
        " #",
        "a",
        "é",
        "😀",
        *"01-+.eE~=?:,[]{}&*!|>%@`'\"\\ \t\n\r\0\x85\xa0\u2028\ufeff",
    ),
]
NUMBERS = [None, True, False, 0, -7, 10**30, 0.1, -2e50, 1e-7, 1e17, 5.0, float("inf")]


@pytest.mark.parametrize("inline", [False, True])
def test_what_is_written_is_read_back_equal(inline):
    draw = random.Random(0)

    def text():
        return "".join(draw.choices(PIECES, k=draw.choice([0, 1, 1, 2, 3, 6])))

    def value(depth):
        kind = draw.randrange(4 if depth else 2)
        items = [value(depth - 1) for _ in range(draw.randrange(5))] if kind > 1 else []
        return [text(), draw.choice(NUMBERS), items, {text(): item for item in items}][kind]

    for given in ({text(): value(3), "texts": [text(), text()]} for _ in range(1_000)):
        written = dump_yaml(given, inline=inline)
        assert repr(parse_yaml(written.encode(), "a.yaml")) == repr(given)
        assert yaml.safe_load(written) == given
