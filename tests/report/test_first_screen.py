"""The decision, the words on each card, the advice, and what makes a report fit to be filed."""

import hashlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import precision_score, recall_score

import attrisk
from attrisk.report.attackers import in_people
from attrisk.workflows.demo.inputs import generate_people
from tests.pipeline.people import write_spec
from tests.support import data_path, fit_pipeline, paper_tables


def test_the_card_speaks_in_people_and_says_what_a_seen_score_gives_away(demo_run):
    finding = demo_run.findings[1]
    told = dict(in_people(finding, demo_run.summary))
    best = finding.exposure
    rows = demo_run.guesses.query("model == 'logistic' and split == 'train' and attack == @best.attack")
    guess = rows[rows.unknown == "+".join(best.unknown)].sort_values("row").guess == "yes"
    truth = (
        pd.read_csv(
            json.loads(Path(demo_run.folder, "manifest.json").read_text())["spec"]["data"]["train"]
        ).diabetes
        == "yes"
    )
    assert told["By querying the model,"] == (
        f"an attacker finds {recall_score(truth, guess):.0%} of those with “yes”, and is right "
        f"{precision_score(truth, guess):.0%} of the time; by chance, {truth.mean():.0%}."
    )
    assert re.search(
        r"MCC (1\.00|0\.9\d).*`policy.count_observed`", told["Seeing the model's score for a person too,"]
    )


def test_a_report_names_its_date_files_checksums_and_model(tmp_path):
    before = datetime.now(UTC).date()
    result = attrisk.run(write_spec(tmp_path), executor="local")
    assert before <= result.summary.provenance.date <= datetime.now(UTC).date()
    for text in (result.to_html(), result.to_markdown()):
        assert str(result.summary.provenance.date) in text
        assert "DecisionTreeClassifier" in text
        for name in ("train.csv", "holdout.csv", "tree.joblib"):
            assert name in text
            assert hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() in text


def nhanes():
    columns = ["Age", "Sex", "Race1", "BMI", "Pulse", "Poverty", "Depressed", "Diabetes"]
    path = data_path("people/nhanes_2009_2012.csv")
    table = pd.read_csv(path, usecols=columns, keep_default_na=False, na_values=["", "NA"])
    table = table.dropna().sample(frac=1, random_state=0)
    return table[:6_000], table[6_000:], "Diabetes", "Depressed"


def adult():
    train, holdout = paper_tables("adult")
    return train[:6_000], holdout[:4_000], "income", "marital"


@pytest.mark.parametrize(
    ("tables", "policy"),
    [(nhanes, {"max_exposure": 0.3, "max_memorisation": 0.1}), (adult, {"max_memorisation": 0.1})],
)
@pytest.mark.slow
def test_following_the_advice_from_a_forest_ends_in_status_0(tables, policy):
    train, holdout, label, secret = tables()

    def audited(without=(), **settings):
        model = fit_pipeline(
            RandomForestClassifier(20, random_state=0, **settings), train.drop(columns=without), label
        )
        return attrisk.audit(
            model, train, holdout=holdout, label=label, sensitive=secret, policy=policy, executor="local"
        )

    first = audited([])
    assert first.exit_status == 3
    step = first.summary.rulings[0].remedies[0].sentence
    settings = {name: int(value) for name, value in re.findall(r"`(\w+)=(\d+)`", step)}
    assert audited(re.findall("“(.*?)”", step), **settings).exit_status == 0


def insured(train, holdout, without=(), **settings):
    model = fit_pipeline(
        RandomForestClassifier(20, random_state=0), PEOPLE[:1_500].drop(columns=list(without)), "decision"
    )
    about = {"label": "decision", "sensitive": "diabetes", "executor": "local"}
    return attrisk.audit(model, train, holdout=holdout, **about | settings)


PEOPLE = generate_people(3_000).drop(columns="diet_plan")


def test_the_terminal_says_why_a_model_is_cleared_and_what_that_leaves_out():
    result = insured(PEOPLE[:1_500], PEOPLE[1_500:], ["diabetes"], policy={"max_memorisation": 0.1})
    said = " ".join(repr(result).split())
    assert "The model does not use “diabetes”" in said
    assert "This model may ship. The policy does not test who was in the training data" in said
    assert "swapped" not in said


def test_swapped_tables_are_named_and_so_is_a_missing_gate():
    said = " ".join(repr(insured(PEOPLE[1_500:], PEOPLE[:1_500], attacks=["csmia"])).split())
    assert "Are the two tables swapped?" in said
    assert "the exit status is 0 whatever is found" in said


def test_scikit_learns_habits_get_a_pointer():
    with pytest.raises(attrisk.InputError, match=r"X.assign\(target=y\)"):
        insured(PEOPLE, None, label=PEOPLE.decision)
    with pytest.raises(attrisk.InputError, match=r"test: unknown key.*'holdout'"):
        insured(PEOPLE, None, test=PEOPLE)
