"""What independent attacks find in the files of tree models before and after `harden` scrubs them."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import onnxruntime
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import attrisk
from benchmarks.support import Figure, Target, at_most, public_table
from tests.file_attacks import attack, share_found, wood_of

MEMBERS, CANDIDATES = 5_000, 10_000
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
MODELS = {
    "tree": lambda: DecisionTreeClassifier(min_samples_leaf=80, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(min_samples_leaf=80, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(min_samples_leaf=40, random_state=0),
    "gradient boosting": lambda: ensemble.GradientBoostingClassifier(min_samples_leaf=40, random_state=0),
    "histogram boosting": lambda: ensemble.HistGradientBoostingClassifier(
        max_leaf_nodes=8, learning_rate=0.07
    ),
    "XGBoost": lambda: XGBClassifier(max_depth=3, min_child_weight=10, learning_rate=0.1, n_jobs=1),
    "LightGBM": lambda: LGBMClassifier(num_leaves=8, learning_rate=0.07, verbose=-1, n_jobs=1),
    "CatBoost": lambda: CatBoostClassifier(300, 0.03, 4, **QUIET),
    "ONNX forest": lambda: ensemble.RandomForestClassifier(min_samples_leaf=80, random_state=0),
}


def tables() -> Iterator[tuple[str, pd.DataFrame]]:
    t = public_table("people/taiwan_credit.csv")
    yield "credit", t.rename(columns={"default payment": "y", "SEX": "s"})
    t = public_table("people/nhanes_2009_2012.csv", low_memory=False)
    inputs = t[["Age", "Poverty", "BMI", "Weight", "Height", "Pulse", "TotChol", "BPSysAve"]]
    yield "NHANES", inputs.assign(s=(t.Sex == "male") * 1, y=t.Diabetes.map({"No": 0, "Yes": 1})).dropna()


def scores_of(model, x: pd.DataFrame) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(x)[:, 1]
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": x.to_numpy("f")})[1][:, 1]


def measure(scale: float) -> Iterable[Figure]:
    warnings.simplefilter("ignore")
    for title, whole in tables():
        table = whole.sample(frac=1, random_state=0).astype({"y": int}).reset_index(drop=True)
        members, candidates = (max(int(size * scale), size // 10) for size in (MEMBERS, CANDIDATES))
        x, y, is_member = table.drop(columns="y"), table.y, np.arange(candidates) < members
        for name, make in MODELS.items():
            model = make().fit(x[:members], y[:members])
            if name.startswith("ONNX"):
                model = to_onnx(model, x[:1].to_numpy("f"), options={"zipmap": False})
            # Every model meets this policy, so `harden` does nothing but scrub.
            settings = {"label": "y", "sensitive": "s", "policy": {"max_exposure": 1}, "executor": "local"}
            new = attrisk.harden(model, table[:members], **settings).model
            yield from _figures(f"{title}, {name}", model, new, table[:candidates], is_member)
            auc = [roc_auc_score(y[members:], scores_of(one, x[members:])) for one in (model, new)]
            yield Figure(
                f"{title}, {name}: fall of the AUC from {auc[0]:.3f}", auc[0] - auc[1], at_most(0.003)
            )
            if not name.startswith("ONNX"):
                queried = attrisk.audit(
                    new, table[:members], label="y", membership=True, release="service", executor="local"
                )
                yield Figure(
                    f"{title}, {name}: after, by our queries", 100 * queried.membership[0].tpr.value, unit="%"
                )


def _figures(title: str, model, new, table: pd.DataFrame, is_member: np.ndarray) -> Iterator[Figure]:
    def best(when: str, one, damping: float, target: Target | None) -> Figure:
        scores = attack(wood_of(one), table.drop(columns="y"), table.y, damping=damping)
        found = {key: 100 * share_found(own, is_member) for key, own in scores.items()}
        return Figure(f"{title}: {when}, by {max(found, key=found.get)}", max(found.values()), target, "%")

    yield best("before", model, 0.3, None)
    yield best("after", new, 0.3, at_most(2))
    yield best("after, damped", new, 3, at_most(2))
