"""Generated people for membership tests: shifted holdouts, several records each, and a known leak."""

import json
from dataclasses import dataclass

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import attrisk

INPUTS = ["a", "b", "c", "d", "group"]
SHIFTS = ("means", "spread", "labels", "relation", "noise", "region")
MODELS = {
    "forest": lambda: RandomForestClassifier(15, random_state=0),
    "boosted": lambda: XGBClassifier(n_estimators=20, n_jobs=1),
    "linear": LogisticRegression,
    "tree": lambda: DecisionTreeClassifier(min_samples_leaf=3, random_state=0),
    "neighbours": lambda: KNeighborsClassifier(7),
}


@dataclass
class Population:
    """A label that follows from four numbers and a group. A person's records resemble each other."""

    seed: int = 0
    most_records: int = 1

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)
        self.weights = self.random.normal(0, 0.8, 4)
        self.drawn = 0

    def draw(self, people, shift=None, strength=1.0):
        """Draw new people. `shift` is one of SHIFTS."""
        random, by = self.random, dict.fromkeys(SHIFTS, 0.0) | {shift: strength}
        own = random.normal(by["means"] / 2, 1 - by["spread"] / 2, (people, 4))
        own[:, 0] = (
            np.where(own[:, 0] > 3 - 2.5 * by["region"], -own[:, 0], own[:, 0]) if by["region"] else own[:, 0]
        )
        group, luck = random.integers(3, size=people), random.logistic(size=people)
        person = np.repeat(np.arange(people), random.integers(1, self.most_records + 1, people))
        numbers = own[person] + random.normal(0, 0.1, (len(person), 4))
        odds = numbers @ (self.weights * [1 - 2 * by["relation"], 1, 1, 1]) + 0.5 * (group[person] - 1)
        label = odds * (1 - by["noise"]) + 2 * by["labels"] > luck[person]
        self.drawn += people
        frame = pd.DataFrame(numbers.round(4), columns=INPUTS[:4])
        return frame.assign(group=group[person], person=person + self.drawn - people, y=label.astype(int))


def fitted(kind, frame):
    return (MODELS[kind]() if isinstance(kind, str) else kind).fit(frame[INPUTS], frame.y)


def audit(model, train, holdout, **settings):
    settings = {"membership": True, "executor": "local", "data": {"person": "person"}, **settings}
    return attrisk.audit(model, train, holdout=holdout, label="y", **settings)


def write_files(folder, kind, people=1_500, **keys):
    """Write a population's two splits, a model and a spec. Gives the spec's path."""
    population = Population()
    train, holdout = population.draw(people), population.draw(people)
    train.to_csv(folder / "train.csv", index=False)
    holdout.to_csv(folder / "holdout.csv", index=False)
    joblib.dump(fitted(kind, train), folder / "model.joblib")
    data = {"train": "train.csv", "holdout": "holdout.csv", "label": "y"}
    spec = {"data": data, "models": {"model": "model.joblib"}, "trust_pickle": True, "membership": True}
    (folder / "audit.yaml").write_text(json.dumps(spec | keys))
    return folder / "audit.yaml"


def audit_of_strangers(seed, *, is_shifted=False, most_records=1):
    """Audit a model that was trained on other people of the training split's population."""
    population = Population(seed, most_records)
    members, others = (int(population.random.integers(300, 3_000) / most_records**0.5) for _ in range(2))
    shift = SHIFTS[seed % len(SHIFTS)] if is_shifted else None
    model = fitted(list(MODELS)[seed % len(MODELS)], population.draw(members))
    train, holdout = (
        population.draw(members),
        population.draw(others, shift, population.random.uniform(0.1, 1)),
    )
    return audit(model, train, holdout, model_options={"waive": ["accuracy"]})


def audit_of_a_known_leak(seed, *, records=1, least_lead=0.3, **settings):
    """Audit a model whose log-odds of the true label are normal, and higher for members by a known amount.

    The loss attack is then the best there is. Also gives its true share found, and its true AUC.
    """
    random = np.random.default_rng(seed)
    members, others, lead = *random.integers(200, 3_000, 2), random.uniform(least_lead, 2.5)
    person = np.repeat(np.arange(members + others), records)
    own, noise = random.normal(size=members + others), random.normal(size=len(person))
    right = expit(0.4 * (2 + lead * (person < members) + own[person] + noise))
    serial, label = random.permutation(len(person)), random.integers(2, size=len(person))
    chance = np.empty(len(person))
    chance[serial] = np.where(label, right, 1 - right)
    frame = pd.DataFrame({"serial": serial, "person": person, "y": label})
    result = audit(
        lambda asked: chance[asked["serial"]], frame[person < members], frame[person >= members], **settings
    )
    distance = lead / np.sqrt(1 + 1 / records)
    return result, norm.cdf(distance - norm.ppf(0.99)), norm.cdf(distance / np.sqrt(2))


def recalling(is_recalled):
    """Make a trainer whose linear model also recalls some records' labels, by all their inputs."""

    def trainer(inputs, labels, seed):
        linear, kept = LogisticRegression().fit(inputs, labels), is_recalled(inputs, labels)
        known = pd.Series(labels[kept].to_numpy(), pd.MultiIndex.from_frame(inputs[kept]))
        known = known[~known.index.duplicated()]

        def predict(asked):
            recalled = known.reindex(pd.MultiIndex.from_frame(asked)).to_numpy(float)
            return np.where(np.isnan(recalled), linear.predict_proba(asked)[:, 1], 0.001 + 0.998 * recalled)

        return predict

    return trainer


FAMILIES = ("no holdout", "a later holdout", "a rare class")


def audit_in_family(family, kind, seed, people=None):
    """Audit a `harmless` linear model, one that was trained on `strangers`, or one with a `planted` leak.

    That recalls a fifth of its members, or where a class is rare, half of that class alone.
    """
    population, is_rare = Population(seed), family == "a rare class"
    people = people or int(population.random.integers(2_000, 4_000))

    def drawn(count, *shift):
        frame = population.draw(count, *shift)
        luck = frame.y + 3 * population.random.random(count)
        return frame.assign(y=(luck.rank(pct=True) > 0.97) * 1) if is_rare else frame

    train, holdout = drawn(people), None
    if family != "no holdout":
        shift = () if is_rare else (SHIFTS[seed % len(SHIFTS)], population.random.uniform(0.3, 1))
        holdout = drawn(people // 4, *shift)
    model = fitted("linear", drawn(people) if kind == "strangers" else train)
    options = {"waive": ["accuracy"]} if kind == "strangers" else {}
    if kind == "planted":
        trainer = recalling(lambda x, y: (y == 1) & (x.b * 100 % 1 < 0.5) if is_rare else x.b * 100 % 1 < 0.2)
        model, options = trainer(train[INPUTS], train.y, 0), {"trainer": trainer, "inputs": INPUTS}
    policy = {"max_membership": 0.05, "max_memorisation": 0.1}
    return audit(model, train, holdout, sensitive="group", policy=policy, model_options=options, seed=seed)
