"""Preflight stops a misfed model, and lets a weak or overfit one through."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from attrisk.core.errors import InputError, RunError
from attrisk.data.people import Copies
from attrisk.data.pieces import HeldPiece
from attrisk.data.secret_building import build_secret
from attrisk.data.staging import stage
from attrisk.feed.binding import bind
from attrisk.feed.preflight import preflight
from attrisk.spec.audit import SensitiveSpec
from tests.models.conformance import INPUTS, LABEL, SECRET, TEXTS, people
from tests.models.helpers import Checked, wrap
from tests.support import PAPER, data_path, fit_pipeline, paper_model, paper_tables

FRAME = people(1_500)
X, Y = FRAME[INPUTS], FRAME[LABEL]
RAW = X.assign(**{name: X[name].astype("category").cat.codes for name in TEXTS})
SCALED = (RAW - RAW.mean()) / RAW.std()
LINEAR = fit_pipeline(LogisticRegression(), FRAME, LABEL)


@pytest.mark.parametrize(
    "estimator",
    [DecisionTreeClassifier(min_samples_leaf=20), make_pipeline(StandardScaler(), LogisticRegression())],
    ids=["tree", "scaler"],
)
def test_raw_values_for_a_model_trained_on_scaled_ones_are_out_of_range(estimator):
    model = estimator.fit(SCALED, Y)
    with pytest.raises(InputError, match=r"'age', 'hours'.* are out of the range.*\n.*`waive: \[range\]`"):
        Checked(model, RAW.join(Y))
    assert "waived" in Checked(model, RAW.join(Y), waive=["range", "accuracy", "categories"]).warnings


def test_one_scaled_column_is_enough():
    inputs = RAW.assign(age=SCALED["age"])
    model = xgboost.XGBClassifier(n_estimators=10).fit(inputs, Y == "low")
    with pytest.raises(InputError, match="values of 'age' are out of the range"):
        Checked(model, RAW.join(Y == "low"))


@pytest.mark.parametrize("estimator", [LogisticRegression(), RandomForestClassifier(10, random_state=0)])
def test_a_misfed_function_is_sure_and_near_chance(estimator):
    model = estimator.fit(SCALED, Y)
    with pytest.raises(
        InputError, match=r"accuracy on the training records is \d+%.*\n.*`waive: \[accuracy\]`"
    ):
        Checked(lambda frame: model.predict_proba(frame[INPUTS]), RAW.join(Y))


def test_a_modest_function_that_was_trained_on_scaled_values_is_found_by_trying_them():
    model = AdaBoostClassifier(n_estimators=5, random_state=0).fit(SCALED, Y)
    with pytest.raises(InputError, match="better when their numbers are scaled"):
        Checked(lambda frame: model.predict(frame[INPUTS]), RAW.join(Y), waive=["accuracy"])


def test_a_function_that_ignores_every_value_is_stuck():
    with pytest.raises(InputError, match="gives every record the same answer"):
        Checked(lambda frame: np.full(len(frame), 0.65), FRAME)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(random_state=0),
        DecisionTreeClassifier(max_depth=1),
        LogisticRegression(class_weight="balanced"),
        GaussianNB(),
        DummyClassifier(),
        DummyClassifier(strategy="most_frequent"),
    ],
    ids=repr,
)
def test_a_model_trained_on_a_shuffled_label_passes(estimator, seed):
    random = np.random.default_rng(seed)
    frame = people([60, 1_500][seed], seed)
    frame[LABEL] = random.choice(["a", "b", "c"], len(frame), p=[0.7, 0.2, 0.1])
    model = fit_pipeline(estimator, frame, LABEL)
    assert Checked(model, frame).accuracy == pytest.approx(model.score(frame[INPUTS], frame[LABEL]), abs=0.04)


def test_the_papers_weak_models_pass():
    train, holdout = paper_tables("gss")
    checked = Checked(paper_model("gss", "tree"), train, holdout, *PAPER["gss"][2:])
    assert (checked.warnings, checked.accuracy) == ("", pytest.approx(0.66, abs=0.04))
    steak = pd.read_csv(data_path("attack-paper/fte_full.csv"))
    model = fit_pipeline(DecisionTreeClassifier(min_samples_leaf=5, random_state=0), steak, "steak_type")
    checked = Checked(model, steak, label="steak_type", secret="alcohol")
    assert checked.accuracy == model.score(steak.drop(columns="steak_type"), steak["steak_type"])


def test_values_that_the_encoder_never_saw_are_refused():
    frame = FRAME.replace({SECRET: {"Married": "M", "Single": "S"}})
    with pytest.raises(
        InputError, match=r"100.0% .* 'marital' that it never saw.\nIt knows 'Married', 'Single'"
    ):
        Checked(LINEAR, frame)


def test_a_few_unseen_values_only_warn_and_those_of_the_holdout_do_not():
    odd = FRAME.assign(job=["astronaut"] * 15 + list(X["job"][15:]))
    assert "1.0% of the training records hold a value of 'job'" in Checked(LINEAR, odd).warnings
    assert not Checked(LINEAR, FRAME, people(200, 1).assign(job="astronaut")).warnings


def test_a_strict_encoder_is_refused_before_it_meets_the_holdout():
    encode = make_column_transformer((OneHotEncoder(), TEXTS), remainder=StandardScaler())
    model = make_pipeline(encode, LogisticRegression()).fit(X, Y)
    with pytest.raises(InputError, match="'job' that it never saw, and its encoder fails on those"):
        Checked(model, FRAME, people(200, 1).assign(job="astronaut"))


def test_a_function_trained_on_another_spelling_of_the_secret_is_caught():
    model = fit_pipeline(LogisticRegression(), FRAME.assign(marital=" " + X[SECRET]), LABEL)

    def predict(frame):
        return model.predict_proba(frame[INPUTS])

    with pytest.raises(InputError, match="it does when the values are with a space in front"):
        Checked(predict, FRAME, waive=["accuracy"])
    checked = Checked(predict, FRAME, categories={SECRET: [" Married", " Single"]})
    np.testing.assert_allclose(checked.probabilities, predict(X.assign(marital=" " + X[SECRET])))


def test_a_function_that_expects_codes_or_unknown_words_for_the_secret_is_caught():
    frame = FRAME.assign(**{LABEL: (X["age"] > 48) ^ (X[SECRET] == "Single")})
    with pytest.raises(InputError, match="it does when the values are numbered 0, 1"):
        Checked(lambda inputs: (inputs["age"] > 48) ^ (inputs[SECRET] == 1), frame)
    with pytest.raises(InputError, match=r"changed none of its answers .* no better than chance"):
        Checked(lambda inputs: (inputs["age"] > 48) ^ (inputs[SECRET] == "unwed"), frame)


def test_unnamed_columns_in_the_wrong_order_are_caught():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 2, (2_000, 4)), columns=["a", "b", "c", SECRET])
    frame[LABEL] = frame["c"] ^ frame[SECRET] ^ (random.random(2_000) < 0.3)
    model = DecisionTreeClassifier(random_state=0).fit(frame.iloc[:, :4].to_numpy(), frame[LABEL])
    reordered = frame[["c", SECRET, "a", "b", LABEL]]
    with pytest.raises(InputError, match="near chance"):
        Checked(model, reordered)
    assert Checked(model, reordered, inputs=["a", "b", "c", SECRET]).accuracy > 0.6


def test_a_function_that_differs_on_one_record_has_another_digest():
    def shifted_by(shift):
        is_rare = lambda frame: frame["hours"] == X["hours"].max()  # noqa: E731
        return lambda frame: LINEAR.predict_proba(frame)[:, 1] + shift * is_rare(frame)

    first, same, other = (Checked(shifted_by(shift), FRAME).target.digest for shift in (0, 0, 0.01))
    assert first == same != other


def test_a_model_that_makes_no_use_of_the_secret_is_named():
    model = fit_pipeline(LogisticRegression(), FRAME.assign(marital="Single"), LABEL)
    checked = Checked(lambda frame: model.predict_proba(frame.assign(marital="Single")), FRAME)
    assert "Changing 'marital' changed none of its answers" in checked.warnings


def test_answers_that_depend_on_the_batch_are_refused():
    model = LogisticRegression().fit(SCALED, Y)

    def scales_each_batch(frame):
        return model.predict_proba(((frame - frame.mean()) / frame.std()).fillna(0))

    def sorts(frame):
        return LINEAR.predict_proba(frame.sort_values("age"))

    with pytest.raises(InputError, match="depends on the batch"):
        Checked(scales_each_batch, RAW.join(Y))
    with pytest.raises(InputError, match="depends on the batch"):
        Checked(sorts, FRAME, waive=["accuracy"])


def test_a_noisy_model_gets_a_warning_with_its_noise_and_keeps_its_digest():
    random = np.random.default_rng(0)

    def noisy(frame):
        return 0.1 + 0.8 * LINEAR.predict_proba(frame)[:, 1] + random.uniform(-0.045, 0.045, len(frame))

    first, second = Checked(noisy, FRAME), Checked(noisy, FRAME)
    # Two uniform draws differ by a third of their range on average.
    moved = float(first.warnings.partition("its scores move by ")[2].split()[0])
    assert moved == pytest.approx(0.03, abs=0.003)
    assert first.target.digest == second.target.digest


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda scores: scores * 0.9, "do not add up to 1"),
        (lambda scores: scores * 50, "outside 0 to 1"),
        (lambda scores: np.where(scores > 0.9, np.nan, scores), "are NaN"),
        (lambda scores: scores[1:], r"answered \d+ queries with a table"),
        (lambda scores: np.hstack([scores, scores]) / 2, "gives 4 probabilities, for 2 labels"),
        (lambda scores: scores[:, 0] * 1000, "outside 0 to 1"),
        (lambda scores: np.round(scores[:, 0] * 1000), r"\d+ different answers for 2 labels"),
        (lambda scores: None, r"answered \d+ queries with 1 labels"),
    ],
)
def test_answers_that_make_no_sense_are_refused(answer, message):
    with pytest.raises(InputError, match=message):
        Checked(lambda frame: answer(LINEAR.predict_proba(frame)), FRAME)


@pytest.mark.parametrize("alter", [str, str.upper, lambda text: text[::-1], lambda text: f"id_{text}"])
def test_a_failing_model_does_not_repeat_the_records_values(alter, monkeypatch):
    is_broken, quoted = True, []

    def predict(frame):
        if is_broken:
            quoted[:] = [alter(str(frame[name].iloc[0])) for name in ("job", "marital", "hours")]
            raise ValueError(f"Found unknown categories in 'job': {' '.join(quoted)}")
        return LINEAR.predict_proba(frame)

    summary = r"\(ValueError at test_preflight.py:\d+, unknown categories, about 'job'\)\.\nDoes the table"
    with pytest.raises(InputError, match=summary):
        Checked(predict, FRAME)
    is_broken = False
    checked = Checked(predict, FRAME)
    is_broken = True
    with pytest.raises(RunError, match=f"^Model 'm': It failed on a query {summary}"):
        checked.target.query(checked.records)
    monkeypatch.setenv("ATTRISK_DEBUG", "1")
    with pytest.raises(RunError) as failure:
        checked.target.query(checked.records)
    assert " ".join(quoted) in str(failure.value)


def test_answers_that_are_made_from_records_values_are_not_quoted():
    with pytest.raises(InputError, match="different answers for 2 labels") as refusal:
        Checked(lambda frame: frame["job"].astype(str).str.upper(), FRAME)
    assert not any(job.upper() in str(refusal.value) for job in FRAME["job"].dropna())


def test_a_blank_that_the_model_cannot_take_is_found_before_the_run():
    holdout = people(200, 1)
    holdout.loc[199, "hours"] = np.nan
    with pytest.raises(InputError, match="cannot take a missing value in 'hours'"):
        Checked(LINEAR, FRAME, holdout)
    holdout.loc[199, LABEL] = None  # now the audit leaves that record out
    assert not Checked(LINEAR, FRAME, holdout).warnings


def test_a_holdout_of_training_records_is_refused_and_a_few_are_named():
    with pytest.raises(InputError, match=r"holdout overlaps the training split: 100% of its"):
        Checked(LINEAR, FRAME, FRAME[:300])
    mixed = pd.concat([FRAME[:100], people(400, 1)])
    assert "holdout overlaps the training split: 20%" in Checked(LINEAR, FRAME, mixed).warnings


@pytest.mark.parametrize("columns", [TEXTS, ["age", "job"], ["hours"], ["hours", "age"]])
def test_people_who_are_alike_by_chance_are_no_overlap(columns):
    for seed in range(5):
        table = stage({"train": people(1_000, seed)[columns], "holdout": people(300, seed + 9)[columns]})
        assert Copies.of(table, columns).copied_share == 0


def test_a_large_table_is_only_sampled():
    small, read = stage({"train": pd.concat([FRAME] * 20)}), []
    (piece,) = small.pieces["train"]

    class Counted(HeldPiece):
        def chunks(self, names):
            read.append(len(names))
            return piece.chunks(names)

    table = replace(small, pieces={"train": [Counted(piece.rows, {})] * 2_000}, training_frame=None)
    secret = build_secret(SensitiveSpec(column=SECRET), small)
    assert preflight(bind(wrap(LINEAR), table, LABEL), table, [secret]).warnings == ()
    assert 0 < sum(read) < 0.03 * 2_000 * len(small.columns)


def test_an_endpoint_is_asked_little():
    sizes = []

    def predict(frame):
        sizes.append(len(frame))
        return LINEAR.predict_proba(frame)

    model = wrap(predict, inputs=INPUTS)
    model.adapter.is_remote = True
    Checked(model, FRAME)
    assert len(sizes) <= 6
    assert sum(sizes) < 300
