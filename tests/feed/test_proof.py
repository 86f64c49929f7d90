"""How a feed is proven, and what a doubt about it does to the gate."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from attrisk.core.errors import InputError
from attrisk.feed.converter import InputConverter
from tests.models.brute_force import audit, hidden, one_hot_forest, patients, small_forest
from tests.models.endpoints.servers import Server, serving

FRAME = patients()
MODEL = one_hot_forest(FRAME)
SCORES = MODEL.predict_proba(FRAME.drop(columns="y"))
LENIENT = {
    "attacks": None,
    "policy": {"max_exposure": 1, "max_value_advantage": 1, "max_subgroup_exposure": 1},
    "subgroups": "ward",
}


def test_a_live_frame_is_proven_by_its_own_rows_and_a_file_is_not(tmp_path):
    FRAME.to_csv(tmp_path / "people.csv", index=False)
    result = audit(MODEL, FRAME.set_axis(FRAME.index[::-1] * 3), out=tmp_path / "run")
    (feed,) = result.summary.feeds
    assert (feed.proof, feed.records, feed.doubts) == ("own-rows", len(FRAME), ())
    for name in ("report.html", "summary.md"):
        assert "it answers 600 records as it does on the DataFrame" in (tmp_path / "run" / name).read_text()
    assert audit(MODEL, tmp_path / "people.csv").summary.feeds[0].proof == "none"


def test_a_fault_in_the_conversion_is_caught_and_its_column_named(monkeypatch):
    convert = InputConverter.__call__

    def faulty(self, encoded):
        return convert(self, encoded) + 3 if self.column.name == "age" else convert(self, encoded)

    monkeypatch.setattr(InputConverter, "__call__", faulty)
    with pytest.raises(InputError, match=r"otherwise than on the DataFrame's own rows.\n.* cause is 'age'"):
        audit(MODEL, FRAME)


@pytest.mark.parametrize(
    "saved",
    [
        {"score": SCORES[:, 1]},
        {"score": SCORES[:, 0].round(2)},
        {"score": np.where(FRAME.index % 3, SCORES.max(axis=1), np.nan)},
        {"score": [float(f"{score:.2g}") for score in SCORES[:, 1]]},
        {"score": SCORES.argmax(axis=1)},
        {"p0": SCORES[:, 0], "p1": SCORES[:, 1]},
    ],
    ids=["second class", "rounded", "confidence with blanks", "two digits", "labels", "each class"],
)
def test_saved_answers_prove_the_feed_and_are_no_input(saved):
    options = {"saved_answers": list(saved)}
    (feed,) = audit(
        hidden(MODEL), FRAME.assign(**saved), holdout=patients(50, 1), model_options=options
    ).summary.feeds
    assert (feed.proof, feed.records) == ("saved-answers", pd.DataFrame(saved).notna().all(axis=1).sum())


@pytest.mark.parametrize(
    ("column", "changed"),
    [
        ("age", FRAME["age"] + 8),
        ("ward", FRAME["ward"].replace("annex", "Wing B")),
        ("tier", FRAME["tier"].clip(2)),
    ],
)
def test_a_mismatch_with_saved_answers_names_the_likely_column(column, changed):
    with Server(serving(MODEL.predict_proba)) as server:
        for model in (hidden(MODEL), f"{server.url}/invocations"):
            with pytest.raises(
                InputError, match=rf"differ from those saved in 'score'(.|\n)* cause is '{column}'"
            ):
                audit(
                    model,
                    FRAME.assign(score=SCORES[:, 1], **{column: changed}),
                    model_options={"saved_answers": "score"},
                )


def test_saved_answers_must_be_answers():
    with pytest.raises(InputError, match="must hold its labels, or probabilities"):
        audit(MODEL, FRAME.assign(score=100 * SCORES[:, 1]), model_options={"saved_answers": "score"})


def test_a_doubt_keeps_a_policy_from_being_met_until_saved_answers_settle_it():
    assert audit(MODEL, FRAME, **LENIENT).exit_status == 0
    renamed = FRAME.replace({"ward": {"annex": "Wing B"}})
    result = audit(MODEL, renamed, model_options={"waive": ["categories", "accuracy"]}, **LENIENT)
    assert result.exit_status == 4
    assert "may not be fed as it was trained" in result.summary.policy.checks[0].reason
    served = renamed.assign(score=MODEL.predict_proba(renamed.drop(columns="y"))[:, 1])
    options = {"waive": ["categories", "accuracy"], "saved_answers": "score"}
    assert audit(MODEL, served, model_options=options, **LENIENT).exit_status == 0


RANDOM = np.random.default_rng(0)
NUMBERS = pd.DataFrame({name: RANDOM.integers(0, 2, 500) for name in ("ill", "urban", "owner")})
NUMBERS["y"] = (RANDOM.logistic(size=500) < NUMBERS @ [4, -3, 1] - 1).astype(int)
SWAPPED = NUMBERS[["owner", "urban", "ill", "y"]]


def test_swapped_columns_are_refused_for_a_model_that_takes_them_by_position():
    model = LogisticRegression().fit(NUMBERS.to_numpy()[:, :3], NUMBERS["y"])
    with Server(serving(lambda inputs: model.predict_proba(inputs.to_numpy()))) as server:
        for given in (model, f"{server.url}/invocations"):
            with pytest.raises(InputError, match=r"'owner' and 'ill' exchanged.\n.*`inputs`"):
                audit(given, SWAPPED)
            right = audit(given, NUMBERS)
            mended = audit(given, SWAPPED, model_options={"inputs": ["ill", "urban", "owner"]})
            assert mended.findings[0].exposure == right.findings[0].exposure
            assert right.summary.feeds[0].doubts == ()


def test_an_endpoints_order_is_in_doubt_unless_it_is_verified_or_the_server_goes_by_name():
    twins = NUMBERS.assign(urban=NUMBERS["ill"].mask(NUMBERS.index % 40 == 0, 1))
    model = small_forest().fit(twins.drop(columns="y"), twins["y"])

    def by_position(inputs):
        return model.predict_proba(inputs.set_axis(model.feature_names_in_, axis=1))

    def by_name(inputs):
        return model.predict_proba(inputs.reindex(columns=model.feature_names_in_, fill_value=0))

    for predict, doubts in ((by_position, 1), (by_name, 0)):
        with Server(serving(predict)) as server:
            assert len(audit(f"{server.url}/invocations", twins).summary.feeds[0].doubts) == doubts
