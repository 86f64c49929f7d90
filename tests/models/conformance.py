"""What every adapter must do, whatever its kind of model, and the people that it is tried on."""

import pickle
import re

import numpy as np
import pandas as pd

from attrisk.data.secret_building import build_secret
from attrisk.data.staging import stage
from attrisk.feed.binding import bind
from attrisk.feed.preflight import preflight
from attrisk.feed.target import pack
from attrisk.spec.audit import SensitiveSpec

INPUTS = ["age", "hours", "marital", "job"]
TEXTS = ["marital", "job"]
LABEL = "income"
SECRET = "marital"


def people(n=600, seed=0):
    """Records whose label depends on every input, and strongly on the secret."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, n),
            "hours": random.normal(40, 9, n).round(2),
            "marital": random.choice(["Married", "Single"], n),
            "job": random.choice(["clerk", "farmer", "nurse", "pilot"], n),
        }
    )
    pay = frame["job"].map({"clerk": 0.0, "farmer": -1.0, "nurse": 0.5, "pilot": 1.5}).astype(float)
    score = (frame["age"] - 50) / 20 + (frame["hours"] - 40) / 9 + 3 * (frame["marital"] == "Married") + pay
    frame[LABEL] = np.where(score + random.logistic(0, 0.5, n) > 2, "high", "low")
    return frame


def earners(n=600, seed=0):
    """The same people, with a positive number for a label."""
    frame = people(n, seed)
    pay = frame["job"].map({"clerk": 0.0, "farmer": -1.0, "nurse": 0.5, "pilot": 1.5}).astype(float)
    score = (frame["age"] - 50) / 20 + (frame["hours"] - 40) / 9 + 3 * (frame["marital"] == "Married") + pay
    return frame.assign(
        **{LABEL: (40 * np.exp((score + np.random.default_rng(seed + 1).normal(size=n)) / 5)).round(2)}
    )


def check_conformance(model, frame, expected_labels, expected_probabilities, tolerance=1e-5):
    """Check a classifier. The expected answers are its own library's, with columns in sorted label order."""

    def check(target, answers, rows):
        classes = np.array(target.task.names)
        assert sorted(classes) == sorted(map(str, frame[LABEL].unique()))
        assert list(classes[answers.labels]) == list(map(str, np.ravel(expected_labels)[rows]))
        assert (
            target.has_scores == (expected_probabilities is not None) == (answers.probabilities is not None)
        )
        if target.has_scores:
            assert answers.probabilities.dtype == np.float64
            in_sorted_order = answers.probabilities[:, np.argsort(classes)]
            np.testing.assert_allclose(
                in_sorted_order, np.asarray(expected_probabilities)[rows], atol=tolerance
            )

    target, records = _check_any(model, frame, check)
    assert list(np.array(target.task.names)[target.task.of_labels(records[LABEL])]) == list(
        map(str, frame[LABEL])
    )
    return target


def check_regressor_conformance(model, frame, expected, tolerance=1e-5):
    """Check a regressor. The expected numbers are its own library's."""

    def check(target, answers, rows):
        assert answers.values.dtype == np.float64
        np.testing.assert_allclose(answers.values, np.ravel(expected)[rows], rtol=tolerance)

    target, records = _check_any(model, frame, check)
    np.testing.assert_array_equal(target.task.numbers(records[LABEL]), frame[LABEL])
    return target


def _check_any(model, frame, check_answers):
    # The table has its columns in another order than the model, and one that the model does not take.
    given = frame[frame.columns[::-1]].assign(row_id=np.arange(len(frame)))
    table = stage({"train": given if model.input_names or model.spec.inputs else frame})
    target = bind(model, table, LABEL)
    records = table.read("train", 0, len(frame))
    assert set(target.inputs) == set(frame.columns) - {LABEL}

    def check(asked, rows):
        check_answers(asked, asked.query(records.take(rows)), rows)

    everyone = np.arange(len(frame))
    before = {name: values.copy() for name, values in records.columns.items()}
    one_category = np.flatnonzero(records[SECRET] == records[SECRET].max())
    for rows in (everyone, everyone[::-3], everyone[:1], everyone[:0], one_category):
        check(target, rows)
    for name, values in before.items():
        np.testing.assert_array_equal(records[name], values)

    whole = target.frame(records)
    for place, name in enumerate(target.inputs):
        pd.testing.assert_frame_equal(target.frame(records.select([name])), whole.iloc[:, [place]])

    checked = preflight(target, table, [build_secret(SensitiveSpec(column=SECRET), table)])
    assert all(re.search("does not name its inputs|has several outputs", one) for one in checked.warnings)

    assert bind(model, table, LABEL).digest == target.digest
    if not target.is_remote:
        travelled = pickle.loads(pickle.dumps(pack(target))).open()
        assert travelled is not target
        assert travelled.digest == target.digest
        check(travelled, everyone)
    return target, records
