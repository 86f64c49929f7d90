"""Real scans of one table, and the history of format 1 that they leave.

`tests/formats/history-v1/` was made by running this module with that folder as its argument. Every later
version must open it, so it is never made again: a new format gets a folder of its own.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import joblib
from sklearn.tree import DecisionTreeClassifier

from tests.models.conformance import LABEL, SECRET, people
from tests.models.endpoints.servers import Response, Server
from tests.support import fit_pipeline, status_of

SPEC = f"""\
name: loans
data: {{train: train.csv, holdout: holdout.csv, label: {LABEL}}}
models: {{tree: model.joblib}}
trust_pickle: true
sensitive: {SECRET}
attacks: [csmia, fjrmia]
subgroups: job
"""


def write_inputs(*, leaky):
    """In the working folder. The model that is not leaky was trained with the secret shuffled."""
    train = people(1_000)
    train.to_csv("train.csv", index=False)
    people(400, seed=1).to_csv("holdout.csv", index=False)
    taught = train if leaky else train.assign(**{SECRET: people(1_000, seed=2)[SECRET]})
    joblib.dump(
        fit_pipeline(DecisionTreeClassifier(max_depth=2, random_state=0), taught, LABEL), "model.joblib"
    )
    Path("audit.yaml").write_text(SPEC)


def scan(webhook):
    return status_of(
        "scan", "audit.yaml", "--history", "history", "--webhook", webhook, "--executor", "local"
    )


def three_scans(webhook):
    """First, unchanged, and with a leakier model. Yields each one's exit status."""
    write_inputs(leaky=False)
    yield scan(webhook)
    yield scan(webhook)
    write_inputs(leaky=True)
    yield scan(webhook)


def make_history(destination):
    """Run folders are left out: they hold paths, and their format has a fixture of its own."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), Server() as hook:
        assert list(three_scans(hook.url)) == [0, 0, 3]
        hook.answer = lambda body: Response(status=404)
        Path("audit.yaml").write_text(f"{SPEC}sead: 1\n")
        assert scan(hook.url) == 2
        shutil.copytree("history", destination, ignore=shutil.ignore_patterns("run-*", "index.html"))


if __name__ == "__main__":
    make_history(Path(sys.argv[1]).resolve())
