"""Invented people whose numbers are all their own, and short ways to look into a model or scrub it."""

import numpy as np
import pandas as pd

import attrisk
from attrisk.contents.leaves import Outcomes
from attrisk.contents.reading import contents_of
from attrisk.contents.records import stored_records
from attrisk.contents.scrubbing import scrub
from attrisk.contents.views import Views
from tests.models.helpers import wrap


def people(count, seed=0, **more):
    """`y` follows from `a`, `b` and the secret `s`. Each of `more` is made from the generator."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(count, 3)), columns=list("abc"))
    table = table.assign(
        s=random.integers(2, size=count), **{name: make(random) for name, make in more.items()}
    )
    return table.assign(y=(table.a + table.b * table.s + random.logistic(size=count) > 0) * 1)


def inputs(table):
    return table.drop(columns="y")


def records_in(model, frame, labels=None):
    """Count the matched records by part. None stands for a row for each, in an unknown order."""
    contents, frame = contents_of(wrap(model).released), pd.DataFrame(frame)
    table = None if labels is None else frame.assign(label=np.asarray(labels))
    found = {}
    for one in stored_records(contents, Views(contents, frame, table)):
        found.setdefault(one.place.part, set()).update(() if one.records is None else one.records.tolist())
    return {part: len(own) or None for part, own in found.items()}


def scrubbed(model, frame, labels):
    values, is_class = np.asarray(labels, float)[:, None], np.asarray(labels).dtype.kind != "f"
    if is_class and values.max() > 1:
        values = np.eye(int(values.max()) + 1)[np.asarray(labels)]
    return scrub(model, pd.DataFrame(frame), Outcomes(values, np.ones(len(values)), is_class)).model


def released(model, train, holdout=None, command=attrisk.audit, **more):
    settings = {"policy": {"max_membership": 0.06}, "executor": "local", "label": "y", "trust_pickle": True}
    return command(model, train, holdout=holdout, **settings | more)


def of_file(result, limit="max_membership"):
    checks = result.summary.policy.checks
    return next((one for one in checks if (one.analysis, one.limit) == ("file", limit)), None)
