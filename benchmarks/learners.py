"""What the cheaper learners lose: the conditional logit against boosting, and screened columns against all.

The logit's constants were chosen on other sensitive columns than these. Each attack learns from two thirds of
a table and guesses the rest.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef
from threadpoolctl import threadpool_limits

from attrisk.analyses.attribute.attacks import ATTACKS
from attrisk.analyses.attribute.attacks.declaration import cases
from attrisk.analyses.attribute.attacks.fitting import TrainingSet
from attrisk.learners import screening, supervised
from benchmarks.shapes import with_columns
from benchmarks.support import LABEL, SECRET, Figure, adult, at_least
from tests.analyses.attacks.scenes import Scene, scene_of
from tests.support import data_path, fit_pipeline, paper_tables

Task = tuple[pd.DataFrame, str, str]
"""A table, its label and its sensitive column."""


def many_valued() -> Iterator[Task]:
    people, survey = adult()[0], paper_tables("gss")[0]
    credit = pd.read_csv(data_path("people/taiwan_credit.csv"))
    yield people, "income", "occupation"
    yield people.assign(hoursperweek=people.hoursperweek // 4), "income", "hoursperweek"
    yield survey, "hapmar", "educ"
    yield survey.assign(age=survey.age // 2), "hapmar", "age"
    yield survey, "hapmar", "year"
    yield credit.assign(AGE=credit.AGE // 2), "default payment", "AGE"
    bands = pd.qcut(credit.BILL_AMT2, 20, labels=False, duplicates="drop")
    yield credit.assign(BILL_AMT2=bands), "default payment", "BILL_AMT2"


def wide() -> Iterator[Task]:
    """A real table of some 70 columns, real ones among noise and noisy copies, and a generated one."""
    health = pd.read_csv(data_path("people/nhanes_2009_2012.csv"), low_memory=False).drop(
        columns=["ID", "Gender", "DiabetesAge"]
    )
    health = health.dropna(subset=["Diabetes", "Education", "PhysActive"])
    health = health.fillna({name: -1 if health[name].dtype.kind == "f" else "?" for name in health})
    for secret in ("Sex", "Education", "PhysActive"):
        yield health, "Diabetes", secret
    random = np.random.default_rng(0)
    for people, label, secret, copied in (
        (adult()[0][:15_000], "income", "marital", "hoursperweek"),
        (paper_tables("gss")[0], "hapmar", "xmovie", "age"),
    ):
        noise = random.normal(size=(len(people), 300))
        noise[:, :100] += 3 * (people[[copied]] / people[copied].std()).to_numpy()
        yield people.join(pd.DataFrame(noise).add_prefix("x")), label, secret
    yield with_columns(15_000, 300, 0), LABEL, SECRET


def unseen_mcc(scene: Scene, attack: str) -> float:
    learnt, tested = np.split(scene.rows, [2 * len(scene.rows) // 3])
    records = scene.records.take(learnt)
    records = replace(records, inferred=cases(records)[1])
    fitted = TrainingSet(records, learnt, scene.auxiliary, scene.truth[learnt]).fit_model(
        ATTACKS[attack], None
    )
    return matthews_corrcoef(
        scene.truth[tested], fitted.decision_function(scene.records.take(tested)).argmax(axis=1)
    )


def compare(
    title: str, tasks: Iterable[Task], attacks: Iterable[str], costly, scale: float
) -> Iterator[Figure]:
    """`costly` is a patch under which the attacks take the costlier learner."""
    rows = []
    for place, (whole, label, secret) in enumerate(tasks):
        frame = whole.sample(max(int(min(len(whole), 24_000) * scale), 2_000), random_state=0)
        model = fit_pipeline(LogisticRegression(max_iter=500) if place % 2 else "tree", frame, label)
        scene = scene_of(model, frame, label, secret)
        for attack in attacks:
            with costly:
                before = unseen_mcc(scene, attack)
            rows.append((attack, unseen_mcc(scene, attack) - before))
    for attack, gains in pd.DataFrame(rows).groupby(0, sort=False)[1]:
        yield Figure(
            f"{title}, {attack}: mean gain on {len(gains)} tasks", gains.mean(), at_least(-0.005), "MCC"
        )
        yield Figure(f"{title}, {attack}: least gain", gains.min(), unit="MCC")


def measure(scale: float) -> Iterable[Figure]:
    adult()  # which skips this without the data
    boosting = mock.patch.object(supervised, "MOST_BOOSTED_VALUES", math.inf)
    unscreened = mock.patch.object(screening, "MOST_COLUMNS", math.inf)
    with threadpool_limits(1):
        yield from compare(
            "many values", many_valued(), ["imputation", "informed", "observed"], boosting, scale
        )
        yield from compare("many columns", wide(), ["lomia", "imputation", "informed"], unscreened, scale)
