"""What many tests share: the public data sets, the reference models, and the command line."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from attrisk.queries.completion import Logs
from attrisk.runtime.graph import Step
from attrisk.store.units import RunContext

ROOT = Path(__file__).parent.parent

PAPER = {
    "adult": ("Adult_35222.csv", "Adult_10000.csv", "income", "marital"),
    "gss": ("GSS_15235.csv", "GSS_5079.csv", "hapmar", "xmovie"),
}

ESTIMATORS = {
    "tree": lambda: DecisionTreeClassifier(min_samples_leaf=20, random_state=0),
    "mlp": lambda: MLPClassifier((64, 32, 16), learning_rate_init=0.005, early_stopping=True, random_state=0),
    "boosted": lambda: HistGradientBoostingClassifier(random_state=0),
    "forest": lambda: RandomForestClassifier(50, random_state=0),
}


def require(available, reason):
    """Skip on a user's machine, and fail in CI, where everything must be there."""
    if not available:
        if os.environ.get("CI"):
            pytest.fail(f"{reason}, and CI must not skip")
        pytest.skip(reason)


def data_path(name=""):
    folder = os.environ.get("ATTRISK_DATA")
    require(folder and (Path(folder) / name).exists(), "ATTRISK_DATA does not hold the public data sets")
    return Path(folder).resolve() / name


def fit_pipeline(estimator, frame, label):
    """An estimator, or the name of a reference one, behind one-hot encoding and standard scaling."""
    inputs = frame.drop(columns=label)
    numbers = list(inputs.select_dtypes("number"))
    texts = [name for name in inputs if name not in numbers]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encode = ColumnTransformer([("texts", one_hot, texts), ("numbers", StandardScaler(), numbers)])
    model = ESTIMATORS[estimator]() if isinstance(estimator, str) else estimator
    return Pipeline([("encode", encode), ("model", model)]).fit(inputs, frame[label])


@functools.cache
def paper_tables(name):
    """The attack paper's training split and holdout. They are shared, so copy before changing them."""
    return tuple(pd.read_csv(data_path(f"attack-paper/{file}")) for file in PAPER[name][:2])


@functools.cache
def paper_model(name, estimator):
    return fit_pipeline(estimator, paper_tables(name)[0], PAPER[name][2])


def attrisk_command(*arguments, **options):
    """Run the command line in a process of its own."""
    command = [sys.executable, "-m", "attrisk", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)


def status_of(*arguments):
    """Run the command line in this process, and give its exit status."""
    from attrisk.cli.main import main

    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code or 0


def run_command(capsys, *arguments):
    """The same, with its standard output and standard error."""
    return (status_of(*arguments), *capsys.readouterr())


def is_pinned(module):
    """Whether the library is at its version in constraints.txt, as it is in CI."""
    return f"{module.__name__}=={module.__version__}" in (ROOT / "constraints.txt").read_text().split()


def snapshot(folder):
    """Every file's content and time, to show that a folder was left untouched."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def run_queries(plans, table, targets, folder, executor, progress, finish=False):
    """Complete some query logs as an audit would, and nothing else. Gives them by query hash."""
    run = RunContext(table, folder, executor, progress)
    with run.scheduler as scheduler:
        logs = Logs(run, targets)
        scheduler.run(Step(logs.resume, plans))
        if finish:
            scheduler.run(Step(logs.finish))
        return dict(zip(logs.steps, run.wait_for(logs.steps.values(), run.querying), strict=True))
