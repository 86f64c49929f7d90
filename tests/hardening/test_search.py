"""The search, on made-up trials whose best candidate is known, and the interval of a score."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer

from attrisk.core.errors import InputError
from attrisk.formats.summary import Check, Estimate
from attrisk.hardening.search import Search
from attrisk.hardening.trials import Trial
from attrisk.hardening.usefulness import (
    FOLDS,
    Evaluator,
    Scorer,
    can_be_shown,
    jackknife_estimate,
    named_scorer,
)
from attrisk.models.answers import ClassAnswers, NumericAnswers
from attrisk.spec.harden import HardenSpec

RUNGS = [{"leaf": size} for size in range(1, 9)]


class TrialRunner:
    """Each rung has a score and a leak. Leaving out the secret costs `price`, and ends the leak."""

    def __init__(self, scores, leaks, price=0.2, width=0):
        self.width = width
        self.scores, self.leaks, self.price, self.audited = scores, leaks, price, []

    def __getitem__(self, candidate):
        leak = 0 if candidate.without else self.leaks[candidate.rung]
        high = leak + self.width * bool(leak)
        check = Check(
            model="m",
            sensitive="s",
            limit="max_exposure",
            at_most=0.1,
            outcome="met" if high <= 0.1 else "breached" if leak > 0.1 else "undecided",
            measured=Estimate(value=leak, low=leak, high=high),
            more_records=1_000 if leak <= 0.1 < high else None,
            reason="",
        )
        score = self.scores[candidate.rung] - self.price * bool(candidate.without)
        return Trial(scores=(score,) * (FOLDS + 1), checks=(check,), leaking=("s",) if leak > 0.1 else ())

    def measure(self, candidates):
        pass

    def audit(self, candidates):
        self.audited += candidates


def shortlist(laboratory, **spec):
    search = Search(laboratory, HardenSpec(**spec), 1, np.full(FOLDS + 1, 0.5))
    return search.shortlist(RUNGS, [], ["s", "x"], None)


@pytest.mark.parametrize("seed", range(40))
def test_it_finds_the_most_useful_rung_that_passes_and_falls_back_on_stricter_ones(seed):
    random = np.random.default_rng(seed)
    scores, leaks = random.uniform(0.8, 0.9, 9), np.sort(np.r_[0.5, random.uniform(0, 0.2, 7), 0])[::-1]
    laboratory = TrialRunner(scores, leaks)
    first, *others = shortlist(laboratory)
    assert (first.rung, first.without) == (np.where(leaks <= 0.1, scores, 0).argmax(), ())
    assert 1 <= len(others) <= 2
    assert all(one.rung > first.rung or one.without for one in others)
    assert len({one.key for one in laboratory.audited}) == len(laboratory.audited) <= 9


@pytest.mark.parametrize(("price", "without"), [(0.01, ("s",)), (0.068, ())])
def test_the_secret_is_left_out_only_if_that_is_clearly_more_useful(price, without):
    scores, leaks = 0.9 - np.arange(9) / 100, [0.5] * 7 + [0.05, 0.01]
    assert shortlist(TrialRunner(scores, leaks, price))[0].without == without


@pytest.mark.parametrize(("strict", "without"), [(0.83, ()), (0.79, ()), (0.77, ("s",))])
def test_a_model_that_takes_the_same_inputs_and_is_as_good_as_the_original_wins(strict, without):
    scores, leaks = [0.79, *[0.85] * 6, strict, strict - 0.001], [0.5] * 7 + [0.05, 0.01]
    assert shortlist(TrialRunner(scores, leaks, price=0))[0].without == without


@pytest.mark.parametrize(("leak", "is_tried"), [(0.05, True), (0.09, False)])
def test_a_far_more_useful_model_that_may_well_pass_is_tried_before_the_secret_is_left_out(leak, is_tried):
    found = shortlist(TrialRunner([0.9] * 9, [0.5] * 8 + [leak], width=0.06))
    assert [one.without for one in found[:2]] == [() if is_tried else ("s",), ("s",)][: len(found)]
    assert len(found) >= 1 + is_tried


def test_the_budget_and_the_limit_on_loss_hold():
    scores, leaks = 0.9 - np.arange(9) / 100, [0.5] * 7 + [0.05, 0.01]
    shortlist(frugal := TrialRunner(scores, leaks), budget=3)
    assert len(frugal.audited) == 3
    for max_loss in (0.045, "5%"):
        assert max(one.rung for one in shortlist(TrialRunner(scores, leaks), max_loss=max_loss)) <= 4


def test_a_model_that_has_learnt_nothing_is_not_offered():
    (closest,) = shortlist(TrialRunner([0.9] * 8 + [0.51], [0.5] * 8 + [0], price=0.4))
    assert closest.rung < 8


def evaluator(scorer, labels, classes=None):
    rows = np.arange(len(labels))
    return Evaluator(scorer, pd.DataFrame(index=rows), labels, classes, rows % FOLDS)


def test_the_interval_covers_the_true_score_as_often_as_it_says():
    random, covered = np.random.default_rng(0), 0
    scorer = Scorer("error", lambda model, records, labels: -np.abs(model.predict(records) - labels).mean())
    for _ in range(200):
        found = jackknife_estimate(
            evaluator(scorer, random.normal(size=400)).replicates(NumericAnswers(np.zeros(400)))
        )
        covered += found.low <= -np.sqrt(2 / np.pi) <= found.high
    assert 182 <= covered <= 198


def test_a_scorer_may_renumber_or_pick_its_records_and_may_not_change_them():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=100)})

    def replicates(asked):
        scorer = Scorer("own", lambda model, records, labels: model.predict(asked(records)).mean(), "digest")
        own = Evaluator(scorer, frame, np.zeros(100), None, np.arange(100) % FOLDS)
        return own.replicates(NumericAnswers(frame.x.to_numpy()), np.arange(50, 100))

    assert replicates(lambda records: records.reset_index(drop=True))[0] == pytest.approx(frame.x[50:].mean())
    assert replicates(lambda records: records[records.x > 0])[0] == pytest.approx(
        frame[50:].query("x > 0").x.mean()
    )
    with pytest.raises(InputError, match="only about rows of X"):
        replicates(lambda records: records.assign(x=0.0))


def test_a_scorer_that_fails_on_a_group_leaves_it_undefined_and_one_that_fails_on_all_is_refused():
    scorer = Scorer("inverse", lambda model, records, labels: 1 / int(labels.sum()))
    labels, answers = np.repeat([0.0, 1.0], 50), NumericAnswers(np.zeros(100))
    assert evaluator(scorer, labels).replicates(answers)[0] == 1 / 50
    assert np.isnan(evaluator(scorer, labels).replicates(answers, np.arange(50))).all()
    with pytest.raises(InputError, match="ZeroDivisionError"):
        evaluator(scorer, labels * 0).replicates(answers)


@pytest.mark.parametrize("name", ["roc_auc", "neg_log_loss", "f1_macro"])
def test_a_score_is_scikit_learns_own_with_three_classes(name):
    random = np.random.default_rng(0)
    labels = random.choice(3, 300, p=(0.6, 0.3, 0.1))
    model = LogisticRegression().fit(records := labels[:, None] + random.normal(size=(300, 2)), labels)
    answers = ClassAnswers(model.predict(records), model.predict_proba(records))
    found = evaluator(named_scorer(name), labels, np.arange(3)).replicates(answers)[0]
    assert found == pytest.approx(get_scorer(name.replace("auc", "auc_ovr_weighted"))(model, records, labels))


@pytest.mark.parametrize(("extreme", "is_shown"), [(3, True), (1e4, False)])
def test_an_error_that_one_person_makes_up_is_not_shown(extreme, is_shown):
    labels = np.append(np.random.default_rng(0).normal(size=399), extreme)
    found = evaluator(named_scorer("neg_root_mean_squared_error"), labels).replicates(
        NumericAnswers(np.zeros(400))
    )
    assert can_be_shown(found, is_regressor=True) == is_shown
