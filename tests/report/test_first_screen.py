"""The decision, the words on each card, the advice, and what makes a report fit to be filed."""

import hashlib
import json
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from attrisk.report.plain_words import meaning
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import precision_score, recall_score

import attrisk
from attrisk.analyses.attribute.advice import actions, regularisation_advice
from attrisk.analyses.attribute.attacks import EXPOSURE
from attrisk.formats.summary import Provenance
from attrisk.policy.verdicts import decide, tone_of
from attrisk.report.attackers import in_people
from attrisk.spec.policy import PolicySpec
from attrisk.workflows.demo.inputs import generate_people
from tests.analyses.attribute.support import planted, summary_of_evidence
from tests.pipeline.people import write_spec
from tests.support import data_path, fit_pipeline, paper_tables

PATTERN = {**dict.fromkeys(EXPOSURE, 0.4), "imputation": 0.45, "informed": 0.45}


def summary_of(evidence, **policy):
    provenance = Provenance(model_types={"tree": "scikit-learn RandomForestClassifier"})
    return summary_of_evidence("audit", [evidence], PolicySpec(**policy), provenance)


@pytest.mark.parametrize(
    ("evidence", "policy", "headline", "lead", "first_step"),
    [
        (
            (6_000, PATTERN),
            {"max_memorisation": 0.1},
            "This model may ship.",
            "The data's doing.",
            "Nothing now.",
        ),
        (
            (6_000, PATTERN),
            {"max_exposure": 0.3},
            "Do not ship this model.",
            "The data's doing.",
            "Retrain it without",
        ),
        ((6_000, 0.4), {}, "Not cleared to ship yet", "The model's doing.", "Decide whether"),
        (
            (300, 0),
            {"max_exposure": 0.1},
            "Do not ship this model yet.",
            "Not clear yet.",
            "Audit with more records",
        ),
    ],
)
def test_the_decision_the_cause_and_the_advice_agree(evidence, policy, headline, lead, first_step):
    summary = summary_of(planted(*evidence), **policy)
    (finding,) = summary.findings
    assert decide(summary).headline.startswith(headline)
    assert meaning(finding, summary).lead == lead
    assert actions(finding, summary)[0].startswith(first_step)
    assert not policy or tone_of(finding, summary) == decide(summary).tone


def test_a_limit_below_what_needs_no_model_is_called_out():
    summary = summary_of(planted(6_000, PATTERN), max_exposure=0.3)
    assert re.search(
        r"With no model, .* at 0\.4\d, above the limit of 0\.3",
        " ".join(actions(summary.findings[0], summary)),
    )


def test_each_model_has_its_own_decision():
    evidence = [replace(planted(6_000, skill), model=name) for name, skill in (("a", 0.6), ("b", 0.1))]
    summary = summary_of_evidence("audit", evidence, PolicySpec(max_exposure=0.3), Provenance())
    assert decide(summary).headline == "Do not ship “a”. “b” may ship."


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
    step = actions(first.findings[0], first.summary)[0]
    settings = {name: int(value) for name, value in re.findall(r"`(\w+)=(\d+)`", step)}
    assert audited(re.findall("“(.*?)”", step), **settings).exit_status == 0


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("SVC", "lower `C`"),
        ("NuSVC", "stronger penalty"),
        ("RidgeCV", "stronger penalty"),
        ("Ridge", "`alpha`"),
    ],
)
def test_the_advice_names_only_a_setting_that_the_model_has(kind, words, demo_run):
    provenance = demo_run.summary.provenance.model_copy(update={"model_types": {"m": f"scikit-learn {kind}"}})
    assert words in regularisation_advice(
        "m", 1_000, demo_run.summary.model_copy(update={"provenance": provenance})
    )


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
    assert "This model may ship. The trees of “model” have tiny leaves" in said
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
