"""How often ordinary models on small public tables get a decision, and whether an independent check agrees.

The check shares nothing with attrisk. It attacks the model itself, against up to 10,000 people whom it never
saw, with 64 shadow models of the model's own size. It also plays an attacker who knows that the members are
among the table's people: 64 more are fitted on those alone, and each is attacked with the others. It agrees
unless either attacker is surely beyond a limit that was met, or both are surely within one that was breached.
"""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import attrisk
from benchmarks.support import Figure, at_least, at_most, public_table
from tests.support import fit_pipeline

Bounds = tuple[str, float, float]  # of a figure, after the limit that applies to it

POLICY = {"max_memorisation": 0.1, "max_membership": 0.05, "max_group_membership": 0.2}
SIZES = (2_000, 5_000, 10_000)
SHADOWS, UNSEEN, RESAMPLES = 64, 10_000, 200
MODELS = {
    "logistic": lambda: LogisticRegression(max_iter=500),
    "XGBoost": lambda: XGBClassifier(max_depth=2, n_jobs=1),
}


def tables() -> Iterator[tuple[str, pd.DataFrame]]:
    """Each has the label `y` and the secret `s`, both 0 or 1."""

    def made(table, inputs, label, secret):
        return table[inputs.split()].assign(s=secret * 1, y=label * 1).dropna()

    t = public_table("attack-paper/Adult_35222.csv")
    inputs = "work education occupation sex capitalgain capitalloss hoursperweek race"
    yield "Adult", made(t, inputs, t.income == ">50K", t.marital == "Married")
    t = pd.concat(public_table(f"attack-paper/GSS_{size}.csv") for size in (15235, 5079))
    inputs = "year divorce childs age educ sex race relig"
    yield "GSS", made(t, inputs, t.hapmar == "veryhappy", t.xmovie == "x_yes")
    t = public_table("people/nhanes_2009_2012.csv", low_memory=False).dropna(subset="Diabetes")
    yield "NHANES", made(t, "Age Race1 Poverty BMI HomeRooms", t.Diabetes == "Yes", t.Sex == "male")
    t = public_table("people/acs_national_2019.csv", dtype={"EDU": str, "MSP": str}).query("PINCP != 'N'")
    inputs = "AGEP SEX MSP EDU OWN_RENT DENSITY"
    yield "ACS", made(t, inputs, t.PINCP.astype(float) > 50_000, t.DPHY.astype(str) == "1")
    t = public_table("people/taiwan_credit.csv")
    inputs = " ".join(t.columns.drop(["SEX", "default payment"]))
    yield "credit", made(t, inputs, t["default payment"] == 1, t.SEX.max() == t.SEX)
    t = public_table("people/diabetes_130_hospitals.csv.gz").drop_duplicates("patient_nbr")
    inputs = "age time_in_hospital num_lab_procedures num_medications number_inpatient number_diagnoses"
    yield "hospitals", made(t, inputs, t.readmitted != "NO", t.insulin != "No")


def membership_bounds(model, people: pd.DataFrame, members: int) -> Iterator[Bounds]:
    """Bound the share found, for everybody and for each label and value."""
    random, labels = np.random.default_rng(0), people.y.to_numpy()
    encoded, is_member = model[0].transform(people), np.arange(len(people)) < members
    had = np.array([random.permutation(is_member) for _ in range(SHADOWS)])
    fits = [model[-1], *(clone(model[-1]).fit(encoded[own], labels[own]) for own in had)]
    own, *others = (one.predict_proba(encoded)[np.arange(len(labels)), labels].astype(float) for one in fits)
    outside = np.ma.array(others, mask=had)
    odds = np.ma.array(logit(np.clip(others, 1e-9, 1 - 1e-9)), mask=had)
    usual = (outside.mean(0) + np.ma.array(others, mask=~had).mean(0)).filled(2 * np.mean(others, 0)) / 2
    scores = [own / usual, own / outside.mean(0).data, ((logit(own) - odds.mean(0)) / odds.std(0)).data]
    yield from shares_found(np.array(scores)[:, None], is_member[None], people)


def bounds_within_the_table(model, people: pd.DataFrame, members: int) -> Iterator[Bounds]:
    """The same between shadow models, each set against the mean of the others that had a person or not."""
    random, labels = np.random.default_rng(0), people.y.to_numpy()
    encoded, rows = model[0].transform(people), np.arange(len(people))
    had = np.array([random.permutation(rows < members) for _ in range(SHADOWS)])
    fits = (clone(model[-1]).fit(encoded[own], labels[own]) for own in had)
    sure = np.array([one.predict_proba(encoded)[rows, labels] for one in fits], float)
    inside, outside = (
        ((sure * side).sum(axis=0) - sure * side) / (side.sum(axis=0) - side).clip(1) for side in (had, ~had)
    )
    yield from shares_found(np.array([2 * sure / (inside + outside)]), had, people)


def shares_found(scores: np.ndarray, had: np.ndarray, people: pd.DataFrame) -> Iterator[Bounds]:
    """Bound the best of some scores, which are of (attack, model, person)."""
    random, groups = np.random.default_rng(0), [("max_membership", np.ones(len(people), bool))]
    groups += [
        ("max_group_membership", people[name].to_numpy() == value) for name in "ys" for value in (0, 1)
    ]
    for limit, among in groups:
        ends = []
        for one in scores:
            inside, strangers = np.sort(one[among & had]), one[among & ~had]
            rates = random.beta(0.99 * len(strangers), 0.01 * len(strangers), RESAMPLES)
            missed = inside.searchsorted(np.quantile(strangers, rates), "right")
            ends.append(np.quantile(random.beta(len(inside) - missed + 0.5, missed + 0.5), [0.025, 0.975]))
        yield limit, *np.max(ends, axis=0)


def memorisation_bounds(model, people: pd.DataFrame, members: int) -> Iterator[Bounds]:
    """The same for the gap in CSMIA's MCC, for everybody and for each label."""
    labels, truth = people.y.to_numpy(), people.s.to_numpy()
    without, with_it = (
        model.predict_proba(people.assign(s=value))[np.arange(len(labels)), labels] for value in (0, 1)
    )
    guess, is_member = with_it > without, np.arange(len(people)) < members
    for among in (labels >= 0, labels == 0, labels == 1):
        sides = among & is_member, among & ~is_member
        inside, outside = (matthews_corrcoef(truth[one], guess[one]) for one in sides)
        half = 1.96 * np.sqrt(sum(1 / one.sum() for one in sides))
        yield "max_memorisation", inside - outside - half, inside - outside + half


def agree(check, bounds: Iterable[Bounds]) -> bool:
    low, high = np.max([ends for limit, *ends in bounds if limit == check.limit], axis=0)
    return {"met": low <= check.at_most, "breached": high > check.at_most}.get(check.outcome, True)


def measure(scale: float) -> Iterable[Figure]:
    counts = Counter()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name, table in tables():
            for size, (kind, made) in product((max(int(one * scale), 500) for one in SIZES), MODELS.items()):
                people, members = table.sample(frac=1, random_state=size), size * 4 // 5
                model = fit_pipeline(made(), people[:members], "y")
                splits = {"holdout": people[members:size], "label": "y", "sensitive": "s"}
                result = attrisk.audit(model, people[:members], **splits, policy=POLICY, executor="local")
                checked = model, people[: members + UNSEEN], members
                unseen = list(membership_bounds(*checked))
                within = list(bounds_within_the_table(model, people[:size], members))
                bounds = [*unseen, *within, *memorisation_bounds(*checked)]
                agrees = all(agree(one, bounds) for one in result.summary.policy.checks)
                counts.update([result.exit_status, "audits", *["disagree"] * (not agrees)])
                (found,), (finding,) = result.membership, result.findings
                ours = f"{found.tpr.value:.1%} found, memorisation {finding.memorisation.value:.2f}"
                theirs = " and ".join(f"{low:.1%} to {high:.1%}" for _, low, high in (unseen[0], within[0]))
                theirs = f"checked {theirs}{'' if agrees else ', DISAGREES'}"
                yield Figure(f"{name}, {size:,}, {kind}: {ours}; {theirs}", result.exit_status, unit="status")
    of = f"of {counts['audits']}"
    yield Figure("decided", counts[0] + counts[3], at_least(32), of)
    yield Figure("cleared", counts[0], unit=of)
    yield Figure("decisions that the check contradicts", counts["disagree"], at_most(0), of)
