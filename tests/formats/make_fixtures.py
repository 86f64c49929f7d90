"""Write the fixtures of the second release: `runs-v1-method-2.tar.xz` and `history-v1-method-2/`.

They show what that release wrote, so they are never written again. A later release gets fixtures of its own.
The runs record the paths of their inputs, so the argument is a new folder with a neutral name, such as /demo.
"""

import contextlib
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import skops.io
import yaml
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

from attrisk.workflows.demo.inputs import generate_people
from tests.support import fit_pipeline, status_of

RUNS, HISTORY = "runs-v1-method-2.tar.xz", "history-v1-method-2"
ACCEPTED = {
    "sensitive": "diabetes",
    "limit": "max_exposure",
    "reason": "r",
    "by": "DPO",
    "until": "2999-01-01",
}
SPEC = {
    "name": "cover",
    "data": {"train": "train.csv", "holdout": "holdout.csv", "label": "decision", "person": "member"},
    "models": {"model": "model.skops"},
    "sensitive": ["diabetes"],
    "private": ["diabetes"],
    "subgroups": ["sex"],
    "membership": {"references": 4},
    "policy": {"max_exposure": 0.1, "max_memorisation": 0.1, "max_membership": 0.05, "accepted": [ACCEPTED]},
}


def write_inputs(estimator, label="decision"):
    """Write 300 training records, 150 others, a model and its spec into the working folder."""
    people = generate_people(450)
    train, data = people[:300].drop(columns="diet_plan"), SPEC["data"] | {"label": label}
    skops.io.dump(fit_pipeline(estimator, train, label), "model.skops")
    people = pd.concat([people, pd.Series(np.arange(450) * 9 // 10, name="member")], axis=1)
    people[:300].to_csv("train.csv", index=False)
    people[300:].to_csv("holdout.csv", index=False)
    Path("audit.yaml").write_text(yaml.safe_dump(SPEC | {"data": data}))


def make_fixtures(destination):
    forest = RandomForestClassifier(20, random_state=0)
    with tarfile.open(destination / RUNS, "x:xz") as archive:
        for name, estimator, label in (
            ("classifier", forest, "decision"),
            ("regressor", RandomForestRegressor(20, random_state=0), "income"),
        ):
            write_inputs(estimator, label)
            assert status_of("run", "audit.yaml", "--out", name, "--executor", "local") == 3
            archive.add(name)
    statuses = []
    for estimator in (LogisticRegression(), None, forest):
        if estimator is not None:
            write_inputs(estimator)
        statuses.append(status_of("scan", "audit.yaml", "--history", "history", "--executor", "local"))
    assert statuses == [4, 4, 3], statuses
    shutil.copytree("history", destination / HISTORY, ignore=shutil.ignore_patterns("run-*", "index.html"))


if __name__ == "__main__":
    here, work = Path(__file__).resolve().parent, Path(sys.argv[1])
    work.mkdir()
    with contextlib.chdir(work):
        make_fixtures(here)
