"""Private boosting at the budget that proves 5%: its usefulness, a worst-case attack on it, and its speed."""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import numpy as np
import pandas as pd
import xgboost
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from attrisk.core.threads import one_thread
from attrisk.guarantee import curator
from attrisk.guarantee.boosting import TREES
from attrisk.guarantee.exporting import pipeline_of
from attrisk.guarantee.trainer import train
from benchmarks.peers import run_peer
from benchmarks.support import LABEL, Figure, adult, adult_shaped, at_least, at_most, public_table, seconds

FOUND, RUNS, FITS = 0.05, 5, 2_000
NHANES = ["Gender", "Race1", "Age", "BMI", "Pulse", "TotChol", "Poverty", "BPSysAve"]


def private(frame, labels, people=None):
    settings = {"max_membership": FOUND, "task": "classification", "person": people is not None}
    people = np.arange(len(frame)) if people is None else people
    return pipeline_of(train(frame, labels, people, None, settings))


def as_categories(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def tables():
    people = adult()[0]
    yield "Adult", people.drop(columns=LABEL), people[LABEL] == ">50K", 0.900
    people = public_table("people/taiwan_credit.csv")
    yield "credit", people.drop(columns="default payment"), people["default payment"] == 1, 0.772
    people = public_table("people/nhanes_2009_2012.csv", low_memory=False).dropna(
        subset=[*NHANES, "Diabetes"]
    )
    yield "NHANES", people[NHANES], people.Diabetes == "Yes", 0.850


def usefulness():
    """Each run has its own random split, with two thirds for training."""
    epsilon = curator.epsilon_for(curator.rho_for(FOUND))
    for name, frame, labels, least in tables():
        found, cut = [], len(frame) * 2 // 3
        for run in range(RUNS):
            order = np.random.default_rng(run).permutation(len(frame))
            x, y = as_categories(frame).iloc[order], labels.iloc[order].astype(int)
            models = (
                private(x[:cut], y[:cut]),
                xgboost.XGBClassifier(enable_categorical=True).fit(x[:cut], y[:cut]),
            )
            texts = x.select_dtypes("category")
            coded = x.assign(**{column: texts[column].cat.codes for column in texts}).to_numpy(float)
            given = {"nominal": x.columns.isin(texts.columns), "epsilon": epsilon, "delta": curator.DELTA}
            peer = run_peer("dp_ebm", coded, y.to_numpy(), cut, **given)["auc"]
            found.append(
                [*(roc_auc_score(y[cut:], one.predict_proba(x[cut:])[:, 1]) for one in models), peer]
            )
        ours, default, peer = np.mean(found, axis=0)
        yield Figure(f"{name}: AUC", ours, at_least(least))
        yield Figure(f"{name}: AUC of default XGBoost", default)
        yield Figure(
            f"{name}: lead over DP-EBM with true bounds, at epsilon {epsilon}", ours - peer, at_least(0)
        )


def planted_table():
    """Give 600 people whose label follows from `x`, and four whom nothing in the others explains."""
    random = np.random.default_rng(0)
    x = random.choice([-1, 1], 600) * random.uniform(1, 2, 600)
    others = pd.DataFrame(
        {"x": x, "z": random.uniform(1, 2, 600), "town": random.choice(["a", "b"], 600), "y": x > 0}
    )
    planted = {
        "an outlier": [(1e9, -1e9, "a", False)],
        "a flipped label": [(-1.9, 1.9, "b", True)],
        "a unique category": [(1.9, 1.9, "nowhere", False)],
        "a person with 200 records": [(-1.5, 1.1, "hamlet", True)] * 200,
    }
    rows = [pd.DataFrame(own, columns=others.columns).assign(who=name) for name, own in planted.items()]
    return pd.concat([others.assign(who=others.index.astype(str)), *rows], ignore_index=True), list(planted)


def evidence(model, table, is_member, planted):
    """Score each planted person as somebody would who has the file, the code, and everybody else's records.

    The leaves give away each noisy sum. Less the others' part, that is noise with or without this person's,
    and the likelihood ratio of the two is the strongest test. A category or a cut of their own settles it.
    """
    booster, features = model[-1].estimators_[0].get_booster(), model[0].transform(table)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    values, weights = (np.array([tree[key] for tree in trees]) for key in ("split_conditions", "sum_hessian"))
    matrix = xgboost.DMatrix(features, feature_types=booster.feature_types, enable_categorical=True)
    leaves = booster.predict(matrix, pred_leaf=True).astype(int)
    steps, damping = values[np.arange(TREES), leaves], weights[:, 15:].min()
    chances = expit(steps.cumsum(axis=1) - steps)
    parts = 1 / table.groupby("who").who.transform("size").to_numpy()[:, None]
    parts = parts / np.hypot(np.maximum(chances, 1 - chances), chances * (1 - chances))
    terms = [(table.y.to_numpy()[:, None] - chances) * parts, chances * (1 - chances) * parts]
    released = np.array([values * weights / 0.3, weights - damping])
    is_whole = np.array([np.abs(values) < 0.599, weights > damping])

    def sums(rows):
        cells = (leaves[rows] + 31 * np.arange(TREES)).ravel()
        return np.reshape(
            [np.bincount(cells, one[rows].ravel(), 31 * TREES) for one in terms], released.shape
        )

    rest, categories = (
        released - sums(is_member),
        model[0].named_transformers_["categories"][-1].categories_[0],
    )
    for name in planted:
        own = sums(rows := (table.who == name).to_numpy()) * is_whole
        ratio = (own * (rest + own * is_member[rows][0] - own / 2)).sum()
        is_named = table.town[rows].iloc[0] in set(categories) - {"a", "b"}
        is_cut_off = name == "an outlier" and ((values[:, :15] > 9e8) & (values[:, :15] < 2e9)).any()
        yield np.inf if is_named or is_cut_off else ratio


def one_fit(fit, noise):
    table, planted = planted_table()
    is_in = np.random.default_rng(fit).random(len(planted)) < 0.5
    is_member = ~table.who.isin(np.array(planted)[~is_in]).to_numpy()
    members, real = table[is_member], curator.rho_for
    with one_thread(), mock.patch("attrisk.guarantee.trainer.rho_for", lambda found: real(found) / noise**2):
        model = private(members[["x", "z", "town"]], members.y, pd.factorize(members.who)[0])
        return is_in, list(evidence(model, table, is_member, planted))


def attack(fits, noise):
    """Give for each planted person the share of fits that find them, its lower bound, and the AUC."""
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        is_in, scores = map(np.array, zip(*pool.map(one_fit, range(fits), [noise] * fits), strict=True))
    for name, truth, own in zip(planted_table()[1], is_in.T, scores.T.clip(max=1e30), strict=True):
        bar = np.quantile(own[~truth], 0.99, method="higher")
        found = binomtest(int((own[truth] > bar).sum()), int(truth.sum()))
        yield name, found.statistic, found.proportion_ci().low, roc_auc_score(truth, own)


def measure(scale):
    people = adult_shaped(int(1_000_000 * scale))
    frame, labels = people.drop(columns=LABEL), people[LABEL]
    default = xgboost.XGBClassifier(n_estimators=TREES, enable_categorical=True)
    ours, theirs = (
        seconds(lambda: private(frame, labels)),
        seconds(lambda: default.fit(as_categories(frame), labels == ">50K")),
    )
    yield Figure(
        f"time for {len(frame):,} records over default XGBoost's ({theirs:.1f} s)",
        ours / theirs,
        at_most(2),
        "x",
    )
    yield from usefulness()
    for fits, noise, target in (FITS, 1, at_most(FOUND)), (FITS / 2, 0.1, at_least(FOUND)):
        for name, found, low, auc in attack(max(int(fits * scale), 40), noise):
            yield Figure(f"{name}, noise x{noise}: found {found:.1%}, AUC {auc:.2f}; surely", low, target)
