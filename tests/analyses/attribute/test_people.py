"""Tables in which a person has several records."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef

import attrisk
from tests.analyses.attribute.populations import Population

BY_PERSON = {"data": {"person": "person"}}


def visits(people, records):
    """Up to 12 records for each person, which differ in x2."""
    rows = records.loc[records.index.repeat(people.random.integers(1, 13, len(records)))]
    return rows.assign(x2=people.random.normal(size=len(rows)), person=[f"p{at}" for at in rows.index])


@pytest.fixture(scope="module")
def clinic():
    people = Population(300)
    people.table["y"] = people.drawn(people.table.x0 + 2 * people.table.s - 1)
    model = people.fit(LogisticRegression())
    return people, model, visits(people, people.train), visits(people, people.holdout)


def test_each_person_counts_once_and_lies_in_one_fold(clinic):
    people, model, train, holdout = clinic
    result = people.audit(model, attacks=["csmia", "imputation"], train=train, holdout=holdout, **BY_PERSON)
    (finding,) = result.findings
    assert (finding.people["train"], finding.records["train"]) == (300, len(train))
    guesses = (
        result.guesses.query("split == 'train' and attack == 'csmia'").sort_values("row").guess.astype(int)
    )
    weights = 1 / train.groupby("person").s.transform("size")
    assert finding.exposure.value == pytest.approx(
        matthews_corrcoef(train.s, guesses, sample_weight=weights), abs=1e-4
    )
    assert finding.exposure.high - finding.exposure.low > 0.18  # as for 300 records
    assert finding.imputation.value < 0.55  # by rows, it would look each person up
    assert not finding.linked


def test_the_shard_size_changes_nothing(clinic):
    people, model, train, holdout = clinic
    whole, cut = (
        people.audit(model, train=train, holdout=holdout, shard_rows=size, **BY_PERSON)
        for size in (65_536, 700)
    )
    pd.testing.assert_frame_equal(whole.metrics, cut.metrics, check_exact=True)
    assert whole.findings == cut.findings


def test_a_group_of_many_records_and_few_people_is_not_shown(clinic):
    people, model, train, _ = clinic
    ward = np.where(train.index < 19, "small ward", "large ward")
    result = people.audit(model, train=train.assign(ward=ward), holdout=None, subgroups=["ward"], **BY_PERSON)
    assert (ward == "small ward").sum() > 100
    assert "small ward" not in result.summary.model_dump_json()


def test_a_holdout_that_shares_people_is_refused_or_else_in_doubt(clinic):
    people, model, train, _ = clinic
    split = {"train": train[::2], "holdout": train[1::2], **BY_PERSON}
    with pytest.raises(attrisk.InputError, match="holdout's people are in the training split too"):
        people.audit(model, **split)
    waived = people.audit(model, model_options={"waive": ["overlap"]}, **split)
    assert "hides memorisation" in waived.findings[0].holdout_doubts[0]


def test_the_copies_in_an_oversampled_file_are_one_person(clinic):
    people, model, _, _ = clinic
    oversampled = pd.concat([people.train, *[people.train.query("y == 1")] * 4])
    plain, repeated = (people.audit(model, train=train).findings[0] for train in (people.train, oversampled))
    assert (plain.people, repeated.people["train"]) == ({}, 300)
    assert repeated.exposure.value == pytest.approx(plain.exposure.value, abs=1e-4)
