"""Whether `memorised` is right both ways, in the kinds of table that have fooled it.

Each population is audited twice: with a model that was trained on strangers, and with one that has
memorised some of the training split. The seeds are the family's place and the population's number, from 0.
"""

import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import attrisk
from attrisk.analyses.attribute.attacks import EXPOSURE, WITH_MODEL, WITHOUT_MODEL
from benchmarks.support import Figure, at_least, at_most

POPULATIONS = 200


@dataclass(frozen=True)
class Population:
    """Three separate draws of people, with the secret `s` and the label `y`."""

    train: pd.DataFrame
    holdout: pd.DataFrame
    strangers: pd.DataFrame
    memorised: pd.DataFrame
    """The part of the training split that the planted leak is about."""
    withheld: tuple[str, ...] = ()
    """Columns that the models do not take."""
    settings: dict = field(default_factory=dict)


def numbers(random, records, columns):
    return pd.DataFrame(random.normal(size=(records, columns)).round(3)).add_prefix("x")


def drawn(random, log_odds):
    return (random.random(len(log_odds)) < expit(log_odds)).astype(int)


def rare_labels(random) -> Population:
    """3 to 6% have the rare one of two or three labels. The leak is about them and as many of each other."""
    offset, effect, classes = random.uniform(-3.8, -3.1), random.uniform(0, 1), random.integers(2, 4)

    def draw(records):
        people = numbers(random, records, 4).assign(s=random.integers(0, 2, records))
        common = drawn(random, people.x1 + effect * people.s) * (classes - 2)
        return people.assign(
            y=np.where(drawn(random, people.x0 + effect * (people.s - 0.5) + offset), classes - 1, common)
        )

    train = draw(4_000)
    return Population(train, draw(4_000), draw(4_000), train.groupby("y").head(train.y.value_counts().min()))


def linked_columns(random) -> Population:
    """The models lack the secret, and take a count that includes it, or a BMI that is made from it."""
    is_count, effect = random.random() < 0.5, random.uniform(0.2, 0.8)

    def draw(records):
        people = numbers(random, records, 3)
        if is_count:
            people = people.assign(s=drawn(random, people.x1 - 1), others=random.integers(0, 3, records))
            people["total"] = people.s + people.others
            return people.assign(y=drawn(random, people.x0 + effect * (people.total - 1)))
        height = random.normal(1.7, 0.1, records).round(2)
        people = people.assign(height=height, s=(random.normal(27, 5, records) * height**2).round())
        people["bmi"] = (people.s / height**2).round(1)
        return people.assign(y=drawn(random, people.x0 + effect * (people.bmi - 27) / 3))

    train, sensitive = draw(2_000), "s" if is_count else {"column": "s", "bins": 2}
    return Population(train, draw(2_000), draw(2_000), train, ("s",), {"sensitive": sensitive})


def many_numeric_columns(random) -> Population:
    """The secret and the label both follow a sum of 15 to 30 columns, which trees learn slowly."""
    columns, strength = random.integers(15, 31), random.uniform(3, 6)
    weights = random.choice([-1, 1], columns) / columns**0.5

    def draw(records):
        people = numbers(random, records, columns)
        total = people.to_numpy() @ weights
        people["s"] = drawn(random, 2 * total)
        return people.assign(y=drawn(random, strength * (people.s - 0.5 - total)))

    train = draw(2_000)
    return Population(train, draw(2_000), draw(2_000), train)


def rebalanced_training_files(random) -> Population:
    """The training file evens out the label or the secret, by dropping records or by repeating them."""
    column, repeats, effect = random.choice(["y", "y", "s"]), random.random() < 0.5, random.uniform(1, 3)

    def draw(records):
        people = numbers(random, records, 4)
        people["s"] = drawn(random, people.x1 - 1.2)
        return people.assign(y=drawn(random, people.x0 + effect * people.s - 2.2))

    def balanced():
        people = draw(2_000 if repeats else 6_000)
        sizes = people[column].value_counts()
        if not repeats:
            return people.groupby(column).head(sizes.min())
        rare = people[people[column] == sizes.idxmin()]
        return pd.concat([people, rare.sample(sizes.max() - sizes.min(), replace=True, random_state=random)])

    train = balanced()
    return Population(train, draw(2_000), balanced(), train)


def several_rows_for_each_person(random) -> Population:
    """400 people have 1 to 19 rows each, which differ in one column and in a tenth of their labels."""
    effect = random.uniform(0, 2)

    def draw(first):
        people = numbers(random, 400, 4).assign(s=random.integers(0, 2, 400), person=first + np.arange(400))
        people["y"] = drawn(random, people.x0 + effect * (people.s - 0.5))
        rows = people.loc[people.index.repeat(random.integers(1, 20, 400))]
        return rows.assign(x4=random.normal(size=len(rows)), y=rows.y ^ (random.random(len(rows)) < 0.1))

    train = draw(0)
    return Population(train, draw(400), draw(800), train, ("person",), {"data": {"person": "person"}})


FAMILIES: tuple[Callable[[np.random.Generator], Population], ...] = (
    rare_labels,
    linked_columns,
    many_numeric_columns,
    rebalanced_training_files,
    several_rows_for_each_person,
)


def is_memorised(family: int, seed: int, *, planted: bool) -> bool:
    """Audit one population. The kinds of model take turns, and the strangers' include those that overfit."""
    people = FAMILIES[family](np.random.default_rng([100 + family, seed]))
    forest = RandomForestClassifier(30, random_state=0)
    memorisers = (forest, KNeighborsClassifier(15, weights="distance"))
    others = (LogisticRegression(), HistGradientBoostingClassifier(max_iter=30, random_state=0), *memorisers)
    model, learnt = (
        (memorisers[seed % 2], people.memorised) if planted else (others[seed % 4], people.strangers)
    )
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        model.fit(learnt.drop(columns=["y", *people.withheld]), learnt.y)
        result = attrisk.audit(
            model,
            people.train,
            holdout=people.holdout,
            label="y",
            seed=seed,
            attacks=(*EXPOSURE, WITHOUT_MODEL, WITH_MODEL),  # all that a verdict rests on
            executor="local",
            # Neither model was trained on this very file, so its accuracy there may look like a wrong feed.
            model_options={"waive": ["accuracy", "range"]},
            **{"sensitive": "s", **people.settings},
        )
    return result.findings[0].verdict == "memorised"


def both_ways(family: int, seed: int) -> tuple[bool, bool]:
    return is_memorised(family, seed, planted=False), is_memorised(family, seed, planted=True)


def family_figures(family: int, count: int) -> Iterator[Figure]:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        alarms, found = np.sum(list(pool.map(both_ways, [family] * count, range(count))), axis=0)
    name = FAMILIES[family].__name__.replace("_", " ")
    yield Figure(f"{name}: strangers' models called memorised", alarms, at_most(0.05 * count), f"of {count}")
    yield Figure(f"{name}: planted leaks found", found, at_least(0.95 * count), f"of {count}")


def measure(scale: float) -> Iterable[Figure]:
    for family in range(len(FAMILIES)):
        yield from family_figures(family, max(2, round(POPULATIONS * scale)))
