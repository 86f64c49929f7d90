"""posterior against csmia, on real and generated tables and ten kinds of model.

posterior's constants were not chosen on these cases. They use other seeds, and the holdouts of Adult and GSS.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.stats import binom, chi2_contingency

from benchmarks.support import Figure, adult, at_least, at_most
from tests.analyses.attacks.populations import MODELS, fit, population
from tests.analyses.attacks.scenes import scene_of
from tests.support import paper_tables

FAMILIES = {
    "calibrated": ("tree", "logistic", "boosted", "mlp"),
    "miscalibrated": ("reweighted", "naive Bayes", "AdaBoost", "shallow forest"),
    "memorising": ("forest", "overfitted boosted"),
}
CLEAR = 0.02  # a difference in MCC beyond the noise of these table sizes
SEED = 1000

Task = tuple[pd.DataFrame, str, str]
"""A table, its label and its sensitive column."""


def real_tasks() -> Iterator[Task]:
    people = adult()[1][:6000]
    people = people.assign(hoursperweek=np.where(people.hoursperweek > 40, "long", "short"))
    survey = paper_tables("gss")[1].drop(columns="marital")
    survey = survey.assign(age=np.where(survey.age > 45, "older", "younger"), educ=(survey.educ > 12) * 1)
    yield people, "income", "hoursperweek"
    yield survey, "xmovie", "age"
    yield people, "marital", "sex"
    yield survey, "educ", "race"
    yield people, "hoursperweek", "marital"
    yield survey, "age", "xmovie"
    yield people, "sex", "income"
    yield survey, "hapmar", "educ"


def generated_tasks(kind: str, count: int) -> Iterator[Task]:
    for index in range(count):
        values, classes = 2 + (index % 3 == 2), 2 + (index % 4 == 1)
        yield population(kind, 3000, SEED + index, values=values, classes=classes), "y", "s"


def compare(tasks: Iterable[Task], models: Iterable[str]) -> pd.DataFrame:
    rows = []
    for frame, label, secret in tasks:
        for model in models:
            scene = scene_of(fit(model, frame, label), frame, label, secret)
            rows.append((model, scene.mcc("csmia"), scene.mcc("posterior")))
    return pd.DataFrame(rows, columns=["model", "csmia", "posterior"])


def means(title: str, results: pd.DataFrame) -> Iterator[Figure]:
    yield Figure(f"{title}: csmia, mean of {len(results)}", results.csmia.mean(), unit="MCC")
    yield Figure(f"{title}: posterior", results.posterior.mean(), unit="MCC")


def false_alarms(populations: int) -> Figure:
    """On new people, whom no model can have memorised, no guess may track an independent secret."""
    alarms = 0
    for index in range(populations):
        people = population("independent", 3000, SEED + index)
        model = fit(("tree", "logistic", "naive Bayes")[index % 3], people[:1500])
        train, holdout = (
            scene_of(model, part, "y", "s", like=people) for part in (people[:1500], people[1500:])
        )
        guesses = holdout.guess(train.fit("posterior"), "holdout").values
        alarms += chi2_contingency(pd.crosstab(holdout.truth, guesses), correction=False).pvalue < 0.05
    by_chance = float(binom.ppf(0.99, populations, 0.05))
    return Figure(f"independent secret: alarms at the 5% level, of {populations}", alarms, at_most(by_chance))


def measure(scale: float) -> Iterator[Figure]:
    def scaled(count: int) -> int:
        return max(round(count * scale), 1)

    for kind in ("correlated", "label only", "interaction"):
        results = compare(generated_tasks(kind, scaled(4)), MODELS)
        yield from means(f"generated, {kind}", results)
    yield false_alarms(scaled(100))

    results = compare(list(real_tasks())[: scaled(8)], MODELS)
    for family, models in FAMILIES.items():
        yield from means(f"real, {family} models", results[results.model.isin(models)])
    honest = results[~results.model.isin(FAMILIES["memorising"])]
    lead = honest.posterior - honest.csmia
    yield Figure("real, not memorising: share where posterior is ahead", (lead > 0).mean())
    yield Figure(f"real, not memorising: share ahead by over {CLEAR}", (lead > CLEAR).mean())
    yield Figure(
        f"real, not memorising: share not behind by over {CLEAR}", (lead > -CLEAR).mean(), at_least(0.9)
    )
