"""A model and its trainer. They note each call on their host's disk, and wait there to order."""

import hashlib
import json
import os
import socket
import sys
import time
from pathlib import Path

from sklearn.tree import DecisionTreeClassifier

CALLS, ALLOWED = (Path(os.environ.get("RECORDED_IN", "/tmp"), name) for name in ("calls", "allowed"))


class Model:
    """It hides its tree, so that no shortcut stands in for its answers."""

    def __init__(self, tree):
        self._tree = tree
        self.classes_, self.feature_names_in_ = self._tree.classes_, self._tree.feature_names_in_

    def predict(self, X):
        return self._tree.predict(X)

    def predict_proba(self, X):
        if _is_querying():
            _note("query", X)
        return self._tree.predict_proba(X)


def fit(X, y, seed, leaf=1):
    _note("fit", X, seed, leaf)
    return DecisionTreeClassifier(min_samples_leaf=leaf, random_state=0).fit(X, y)


def _is_querying():
    frame = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "attrisk.queries.completion":
        frame = frame.f_back
    return frame is not None


def _note(kind, X, *more):
    given = hashlib.sha256(f"{X.to_csv()} {more}".encode()).hexdigest()[:16]
    call = {
        "kind": kind,
        "given": given,
        "host": socket.gethostname(),
        "code": sys.modules["attrisk"].__file__,
    }
    with CALLS.open("a") as calls:
        calls.write(json.dumps(call) + "\n")
    number = CALLS.read_text().count(f'"{kind}"')
    while ALLOWED.exists() and number > json.loads(ALLOWED.read_text()).get(kind, number):
        time.sleep(0.05)
