"""Generated people whose secret `s` is tied to their attributes and label `y` in a known way, and models."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from tests.support import fit_pipeline

MODELS = {
    "tree": lambda: DecisionTreeClassifier(min_samples_leaf=50, random_state=0),
    "logistic": lambda: LogisticRegression(max_iter=300),
    "boosted": lambda: HistGradientBoostingClassifier(max_iter=50, max_depth=4, random_state=0),
    "mlp": lambda: MLPClassifier((32, 16), learning_rate_init=0.005, early_stopping=True, random_state=0),
    "reweighted": lambda: HistGradientBoostingClassifier(
        max_iter=50, max_depth=4, class_weight="balanced", random_state=0
    ),
    "naive Bayes": BernoulliNB,
    "AdaBoost": lambda: AdaBoostClassifier(n_estimators=30, random_state=0),
    "shallow forest": lambda: RandomForestClassifier(20, max_depth=5, random_state=0),
    "forest": lambda: RandomForestClassifier(30, random_state=0),
    "overfitted boosted": lambda: HistGradientBoostingClassifier(
        max_iter=60, learning_rate=0.3, early_stopping=False, random_state=0
    ),
}

KINDS = ("correlated", "label only", "interaction", "independent")


def population(kind, size, seed, *, values=2, classes=2):
    """`correlated`: s follows x and moves y. `label only`: s moves y, and is independent of x.
    `interaction`: s is independent of x and of y, but turns x's effect on y round. `independent`: s is noise.
    """
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"n{index}": rng.normal(size=size).round(2) for index in range(3)})
    for index, levels in enumerate((3, 6, 12)):
        frame[f"c{index}"] = rng.choice(levels, size, p=rng.dirichlet(np.full(levels, 4))).astype(str)
    design = pd.get_dummies(frame).to_numpy(float)

    def effect(outputs, spread):
        bent = np.column_stack([design, np.abs(frame.n1), frame.n1 * (frame.c0 == "0")])
        logits = bent @ rng.normal(size=(bent.shape[1], outputs))
        return (logits - logits.mean(axis=0)) / logits.std(axis=0) * spread

    def draw(logits):
        return (softmax(logits, axis=1).cumsum(axis=1)[:, :-1] < rng.random((size, 1))).sum(axis=1)

    tie = rng.uniform(0.3, 1.2) if kind == "correlated" else 0
    secret = draw(effect(values, tie) + rng.normal(0, 0.5, values))
    logits = effect(classes, rng.uniform(0.3, 1.0)) + rng.normal(0, 0.6, classes)
    pull = rng.normal(size=(values, classes))
    pull -= pull.mean(axis=0) + pull.mean(axis=1, keepdims=True) - pull.mean()
    pull *= rng.uniform(0.2, 0.6) / pull.std()
    if kind == "interaction":
        frame["n3"] = rng.normal(size=size).round(2)
        logits += pull[secret] * np.sign(frame.n3.to_numpy())[:, None]
    elif kind != "independent":
        logits += pull[secret]
    return frame.assign(s=[f"v{value}" for value in secret], y=draw(logits))


def fit(model, frame, label="y"):
    with warnings.catch_warnings(action="ignore"):
        return fit_pipeline(MODELS[model](), frame, label)
