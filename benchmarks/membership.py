"""Members found in real models, what `plan` expects that to cost, and the same against SACRO-ML's LiRA."""

import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import joblib
import pandas as pd
import yaml
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import attrisk
from attrisk.core.progress import Progress
from attrisk.pipeline.run import forecast_audit
from attrisk.spec.loading import load_spec
from benchmarks.peers import run_peer
from benchmarks.support import Figure, Target, adult, at_least, at_most, public_table
from tests.support import PAPER, fit_pipeline, paper_tables

LABEL = PAPER["gss"][2]


def audited(model, train, holdout, **membership):
    """A membership audit from files: its result, its CPU seconds, and those that `plan` expects."""
    spec = {
        "data": {"train": "train.parquet", "holdout": "holdout.parquet", "label": LABEL},
        "models": {"model": "model.joblib"},
        "trust_pickle": True,
        "membership": membership,
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        train.to_parquet(folder / "train.parquet")
        holdout.to_parquet(folder / "holdout.parquet")
        joblib.dump(model, folder / "model.joblib")
        (file := folder / "audit.yaml").write_text(yaml.safe_dump(spec))
        started = time.process_time()
        (found,) = attrisk.run(file, folder / "run", executor="local").membership
        return (
            found,
            time.process_time() - started,
            forecast_audit(load_spec(file), Progress(quiet=True)).seconds,
        )


def on_gss(train, holdout) -> Iterable[Figure]:
    estimators = {
        "forest": "forest",
        "XGBoost": XGBClassifier(n_jobs=1),
        "boosted": "boosted",
        "logistic": LogisticRegression(max_iter=500),
    }
    for name, estimator in estimators.items():
        model = fit_pipeline(estimator, train, LABEL)
        found, taken, expected = audited(model, train, holdout)
        for attack in found.attacks:
            yield Figure(f"{name}: found by {attack.attack}", 100 * attack.tpr.value, unit="%")
        yield Figure(f"{name}: found in the model itself", 100 * found.on_holdout.tpr.value, unit="%")
        yield Figure(f"{name}: CPU", taken, unit="s")
        yield Figure(f"{name}: plan's estimate over that", expected / taken, Target(1 / 3, 3))
        sampled = audited(model, train, holdout, sample=max((len(train) + len(holdout)) // 4, 1_000))[0]
        yield Figure(f"{name}: found with a quarter scored", 100 * sampled.tpr.value, unit="%")


def against_lira(train, holdout) -> Iterable[Figure]:
    model, both = fit_pipeline("forest", train, LABEL), pd.concat([train, holdout])
    theirs = run_peer("lira", model[0].transform(both), both[LABEL].to_numpy(), len(train))
    yield Figure("forest: found by SACRO-ML's online LiRA, with 100 models", 100 * theirs["found"], unit="%")
    yield Figure("its CPU", theirs["seconds"], unit="s")
    ours, taken, _ = audited(model, train, holdout)
    found = 100 * ours.tpr.value
    yield Figure("found by us, between 16 references", found, at_least(100 * theirs["found"]), "%")
    yield Figure("and in the model itself", 100 * ours.on_holdout.tpr.value, unit="%")
    yield Figure("our whole audit's speed over its attack's", theirs["seconds"] / taken, at_least(5), "times")


def hospital_stays(scale: float) -> pd.DataFrame:
    table = public_table("people/diabetes_130_hospitals.csv.gz").drop_duplicates("patient_nbr")
    numbers = table.select_dtypes("number").drop(columns=["encounter_id", "patient_nbr"])
    people = numbers.join(pd.get_dummies(table[["race", "gender", "insulin"]], dtype=int))
    return people.assign(**{LABEL: (table.readmitted != "NO") * 1}).sample(
        int(62_500 * scale), random_state=0
    )


def beside_bare_fits(scale: float) -> Iterable[Figure]:
    """Set a whole audit against fitting as many models on as many records, and asking each about all."""
    people = hospital_stays(scale)
    inputs, members = people.drop(columns=LABEL), len(people) * 4 // 5
    for name, model in {"forest": RandomForestClassifier(), "XGBoost": XGBClassifier(n_jobs=1)}.items():
        model.fit(inputs[:members], people[LABEL][:members])
        found, taken, _ = audited(model, people[:members], people[members:])
        started, references = time.process_time(), found.references
        for seed in range(references.count):
            some = people.sample(references.records, random_state=seed)
            clone(model).fit(some.drop(columns=LABEL), some[LABEL]).predict_proba(inputs)
        bare = time.process_time() - started
        yield Figure(f"{name}, {members:,} records: the references' bare fits and answers", bare, unit="s")
        yield Figure("the whole audit over that", taken / bare, at_most(1.5), "times")


def measure(scale: float) -> Iterable[Figure]:
    adult()  # which skips this without the data
    classes = sorted(paper_tables("gss")[0][LABEL].unique())
    train, holdout = (
        one[: int(len(one) * scale)].assign(**{LABEL: one[LABEL].map(classes.index)})
        for one in paper_tables("gss")
    )
    with threadpool_limits(1):
        yield from on_gss(train, holdout)
        yield from beside_bare_fits(scale)
        yield from against_lira(train, holdout)
