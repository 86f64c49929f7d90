"""What-ifs against audits of the really changed model, and sweeps that cannot run."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import attrisk
from attrisk.workflows.demo.inputs import generate_people
from tests.models.endpoints.servers import Server, frame_of
from tests.support import fit_pipeline

PEOPLE = generate_people(2_000).drop(columns="diet_plan")
MODEL = fit_pipeline(LogisticRegression(), PEOPLE, "decision")
CHANGED = {
    "scores rounded to 2 decimals": lambda frame: (MODEL.predict(frame), MODEL.predict_proba(frame).round(2)),
    "scores rounded to 1 decimal": lambda frame: (MODEL.predict(frame), MODEL.predict_proba(frame).round(1)),
    "labels only": lambda frame: MODEL.predict(frame),  # noqa: PLW0108
}


@pytest.mark.parametrize("count_observed", [False, True])
def test_each_what_if_equals_an_audit_of_the_changed_model(count_observed):
    policy = {"count_observed": count_observed}
    result = attrisk.audit(
        {"own": MODEL, **CHANGED}, PEOPLE, label="decision", sensitive="diabetes", policy=policy
    )
    own, *changed = result.findings
    assert [what_if.change for what_if in own.what_ifs] == list(CHANGED)
    for what_if, real in zip(own.what_ifs, changed, strict=True):
        assert what_if.exposure == real.exposure
    assert (own.what_ifs[0].exposure.value > 0.9) == count_observed


def swept(tmp_path, model=None, options=None, **queries):
    """Audit a model for which no shortcut applies, and that takes no missing value."""
    model = model or (lambda frame: MODEL.predict_proba(frame))  # noqa: PLW0108
    settings = {"attacks": ["csmia", "lomia"], "sweep": True, "queries": queries, "out": tmp_path / "run"}
    return attrisk.audit(
        model, PEOPLE, label="decision", sensitive="diabetes", model_options=options, **settings
    )


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ({"budget": 20_000}, "the budget is 20,000"),
        ({"unknown_as_missing": True}, "does not take missing values"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused_before_the_folder_is_made(tmp_path, queries, message):
    with pytest.raises(attrisk.InputError, match=f"sweep: .*{message}"):
        swept(tmp_path, **queries)
    assert not (tmp_path / "run").exists()


def lopsided(important):
    """Three columns of 4 values and one of 1,000, with a model that uses only the important ones."""
    random = np.random.default_rng(0)
    sizes = {"a": 4, "b": 4, "c": 4, "wide": 1_000, "secret": 2}
    table = pd.DataFrame({name: random.integers(0, size, 2_000) for name, size in sizes.items()})

    def model(frame):
        is_high = sum(frame[name] >= sizes[name] / 2 for name in important) > len(important) / 2
        return 0.1 + 0.8 * (is_high ^ (frame.secret == 1)).to_numpy(float)

    return model, table.assign(y=(model(table) > 0.5).astype(int))


def sweep_of(model, table, **settings):
    result = attrisk.audit(
        model, table, label="y", sensitive="secret", attacks=["csmia", "lomia"], sweep=True, **settings
    )
    left_out = [warning for warning in result.summary.warnings if "sweep leaves out" in warning]
    return Counter(point.attack for point in result.findings[0].sweep), left_out


def test_a_sweep_whose_real_order_fits_the_budget_runs_whole():
    steps, left_out = sweep_of(*lopsided(["a", "b", "c"]), queries={"budget": 20_000})
    assert (steps["csmia"], left_out) == (steps["lomia"], [])


def test_a_step_that_proves_too_costly_is_left_out_with_a_warning():
    steps, left_out = sweep_of(*lopsided(["wide"]), queries={"budget": 20_000})
    assert 0 < len(left_out) == steps["lomia"] - steps["csmia"]


def test_a_step_that_would_pass_an_endpoints_cap_is_left_out_with_a_warning():
    model, table = lopsided(["a", "b", "c"])
    with Server() as server:
        server.answer = lambda body: {"predictions": model(frame_of(body)).tolist()}
        steps, left_out = sweep_of(
            f"{server.url}/invocations",
            table,
            model_options={"max_queries": 300_000},
            queries={"budget": 150_000},
        )
    assert 0 < len(left_out) == steps["lomia"] - steps["csmia"]
    assert all("max_queries" in warning for warning in left_out)


def test_an_endpoints_cap_counts_the_sweep(tmp_path):
    with Server() as server:
        server.answer = lambda body: {"predictions": MODEL.predict_proba(frame_of(body)).tolist()}
        options = {"max_queries": 10_000}
        with pytest.raises(attrisk.InputError, match="max_queries: the audit needs about"):
            swept(tmp_path, f"{server.url}/invocations", options)
    assert not (tmp_path / "run").exists()
