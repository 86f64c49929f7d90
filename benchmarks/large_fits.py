"""Membership on five million records: the verdicts, what the driver uses, and what a second worker adds."""

import functools
import tempfile
from pathlib import Path

import joblib
import yaml
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import attrisk
from attrisk.runtime.embedded import embedded_ray
from benchmarks.scale import audit_command
from benchmarks.support import LABEL, Figure, adult_shaped, at_least, at_most, seconds, usage_of

LIMIT = 0.05
MODELS = {
    "logistic": (LogisticRegression(), 0),
    "xgboost": (XGBClassifier(n_estimators=30, max_depth=4, n_jobs=1), 0),
    "unpruned-tree": (DecisionTreeClassifier(random_state=0), 3),
}
"""Each with the exit status that it should get."""
JOBS = (("a membership audit", attrisk.audit, 100_000), ("a hardening", attrisk.harden, 30_000))


def write_inputs(folder, records, learners):
    """Write a table, a holdout a tenth its size, and for each learner its model and its spec."""
    folder.mkdir()
    train, holdout = (
        one.assign(**{LABEL: (one[LABEL] == ">50K").astype(int)})
        for one in (adult_shaped(records), adult_shaped(records // 10, seed=1))
    )
    train.to_parquet(folder / "train.parquet", row_group_size=250_000)
    holdout.to_parquet(folder / "holdout.parquet")
    texts = list(train.select_dtypes(exclude="number"))
    for name, learner in learners.items():
        encoder = OneHotEncoder(handle_unknown="ignore") if name == "logistic" else OrdinalEncoder()
        model = make_pipeline(make_column_transformer((encoder, texts), remainder=StandardScaler()), learner)
        joblib.dump(model.fit(train.drop(columns=LABEL), train[LABEL]), folder / f"{name}.joblib")
        spec = {
            "data": {"train": "train.parquet", "holdout": "holdout.parquet", "label": LABEL},
            "models": {name: f"{name}.joblib"},
            "trust_pickle": True,
            "subgroups": ["race"],
            "policy": {"max_membership": LIMIT},
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(spec))
    return folder


def by_size(home, scale):
    learners = {name: learner for name, (learner, _) in MODELS.items()}
    folders = [write_inputs(home / str(size), int(size * scale), learners) for size in (500_000, 5_000_000)]
    for name, (_, status) in MODELS.items():
        small, large = (usage_of(audit_command(one, name, one / name), status=status) for one in folders)
        (found,) = attrisk.load(folders[-1] / name).membership
        if status:
            yield Figure(f"{name}: members found at 5M, lower bound", found.tpr.low, at_least(LIMIT))
        else:
            yield Figure(f"{name}: members found at 5M, upper bound", found.tpr.high, at_most(LIMIT))
        yield Figure(f"{name}: records in each reference", found.references.records)
        yield Figure(f"{name}: time", large.seconds, unit="s")
        yield Figure(f"{name}: the driver's peak", large.peaks["driver"] / 2**30, unit="GiB")
        growth = large.peaks["driver"] / small.peaks["driver"]
        yield Figure(f"{name}: that over its peak at 500,000", growth, at_most(1.3), "times")
        yield Figure(
            f"{name}: the driver's share of the CPU", large.driver_cpu / large.total_cpu, at_most(0.03)
        )
        worker = max(peak for process, peak in large.peaks.items() if process.startswith("ray::"))
        yield Figure(f"{name}: a worker's peak", worker / 2**30, unit="GiB")


def by_workers(home, scale, jobs=JOBS):
    """Ray is started beforehand. Its workers' own start is counted."""
    forest = RandomForestClassifier(min_samples_leaf=5, random_state=0)
    given = {"label": LABEL, "policy": {"max_membership": LIMIT}, "subgroups": ["race"]}
    given |= {"trust_pickle": True, "executor": "ray"}
    with embedded_ray(2):
        for name, command, records in jobs:
            folder = write_inputs(home / f"workers-{records}", int(records * scale), {"forest": forest})
            files = folder / "forest.joblib", folder / "train.parquet"
            call = functools.partial(command, *files, holdout=folder / "holdout.parquet", **given)
            two, one = (seconds(functools.partial(call, workers=workers)) for workers in (2, 1))
            yield Figure(f"{name}: one worker", one, unit="s")
            yield Figure(f"{name}: two workers over one", one / two, at_least(1.7), "times")


def measure(scale):
    with tempfile.TemporaryDirectory() as home:
        yield from by_size(Path(home), scale)
        yield from by_workers(Path(home), scale)
