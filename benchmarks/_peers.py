"""Runs in the peers' own environment: `python _peers.py sacroml|art|lira|dp_ebm ARRAYS.npz` prints figures.

Each gets what it needs for free: encoded arrays, coded labels and a fitted model. Only the attack is timed.
"""

import json
import sys
import tempfile
import time

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import matthews_corrcoef, roc_auc_score, roc_curve
from sklearn.tree import DecisionTreeClassifier

LEARNT_FROM = 200_000  # as attrisk's learners are


def sacroml(model, x, y, train):
    """The secret, in column 0, is the only feature declared, so it is the only one attacked."""
    from sacroml.attacks.attribute_attack import AttributeAttack
    from sacroml.attacks.target import Target

    splits = {"X_train": x[:train], "y_train": y[:train], "X_test": x[train:], "y_test": y[train:]}
    target = Target(model=model, **splits, **{f"{name}_orig": array for name, array in splits.items()})
    target.add_feature("secret", [0], "int")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        AttributeAttack(output_dir=folder, write_report=False, n_cpu=1).attack(target)
        return {"seconds": time.perf_counter() - started}


def art(model, x, y, train):
    """It learns from some records, guesses all, and is scored on those that it did not learn from."""
    from art.attacks.inference.attribute_inference import AttributeInferenceBlackBox
    from art.estimators.classification.scikitlearn import ScikitlearnDecisionTreeClassifier

    classifier, known = ScikitlearnDecisionTreeClassifier(model), min(LEARNT_FROM, train // 2)
    started = time.perf_counter()
    attack = AttributeInferenceBlackBox(classifier, attack_model_type="gb", attack_feature=0)
    attack.fit(x[:known], y[:known])
    predicted = classifier.predict(x).argmax(axis=1).reshape(-1, 1)
    guesses = attack.infer(x[:, 1:], y, pred=predicted, values=[0.0, 1.0])
    seconds = time.perf_counter() - started
    # What ART's documentation offers an attacker who cannot see the answers on the real records.
    unseen = attack.infer(x[:, 1:], y, pred=y.reshape(-1, 1), values=[0.0, 1.0])
    mcc, mcc_unseen = (
        matthews_corrcoef(x[known:train, 0], np.ravel(one)[known:train]) for one in (guesses, unseen)
    )
    return {"seconds": seconds, "mcc": mcc, "mcc_unseen": mcc_unseen}


def lira(model, x, y, train):
    """Online LiRA with its default of 100 shadow models. The figure is read off its scores as ours is."""
    from sacroml.attacks.likelihood_attack import LIRAAttack
    from sacroml.attacks.target import Target

    target = Target(model=model, X_train=x[:train], y_train=y[:train], X_test=x[train:], y_test=y[train:])
    with tempfile.TemporaryDirectory() as folder:
        attack = LIRAAttack(folder, write_report=False, mode="online-carlini", report_individual=True)
        started = time.process_time()
        attack.attack(target)
        seconds = time.process_time() - started
    rates, found, _ = roc_curve(
        attack.result["member"], attack.result["member_prob"], drop_intermediate=False
    )
    return {"seconds": seconds, "found": found[rates <= 0.01].max()}


def dp_ebm(x, y, train, arrays):
    """InterpretML's private boosting, which is told each column's true bounds and categories."""
    from interpret.privacy import DPExplainableBoostingClassifier

    model = DPExplainableBoostingClassifier(
        feature_types=np.where(arrays["nominal"], "nominal", "continuous").tolist(),
        privacy_bounds=np.column_stack([x.min(axis=0), x.max(axis=0)]),
        epsilon=float(arrays["epsilon"]),
        delta=float(arrays["delta"]),
        n_jobs=1,
    )
    return {"auc": roc_auc_score(y[train:], model.fit(x[:train], y[:train]).predict_proba(x[train:])[:, 1])}


def main(name, arrays):
    x, y, train = arrays["x"], arrays["y"], int(arrays["train"])
    if name == "dp_ebm":
        return dp_ebm(x, y, train, arrays)
    attack = {"sacroml": sacroml, "art": art, "lira": lira}[name]
    tree = DecisionTreeClassifier(min_samples_leaf=20, random_state=0)
    model = RandomForestClassifier(50, random_state=0) if attack is lira else tree
    model.fit(x[: int(arrays["fitted"])], y[: int(arrays["fitted"])])
    return attack(model, x, y, train)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], np.load(sys.argv[2]))))
