"""Each what-if against an audit of the model that was really changed in that way."""

import pytest
from sklearn.linear_model import LogisticRegression

import attrisk
from attrisk.workflows.demo import generate_people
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
