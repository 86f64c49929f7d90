"""What is sent, and how each form of answer is read."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attrisk.core.errors import InputError, RunError
from attrisk.data.staging import stage
from attrisk.models.adapter import Feature
from attrisk.models.classes import match_classes
from attrisk.models.endpoints.adapter import open_endpoint
from attrisk.models.endpoints.client import Garbled
from attrisk.models.endpoints.protocols import MLflow, to_json
from attrisk.spec.model import EndpointOptions
from tests.models.endpoints.servers import Response, Server, frame_of, serving

FRAME = pd.DataFrame(
    {
        "town": pd.Series(['Zoë\'s "1"', np.nan], dtype=object),
        "age": [2**53 + 1, 40],
        "pay": [0.1234567890123456, np.nan],
        "owner": [True, False],
    }
)
SCORES = [[0.75, 0.25], [0.125, 0.875]]


@pytest.fixture(scope="module")
def shared_server():
    with Server() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    shared_server.metadata = None
    return shared_server


def ask(server, path, answer, frame=FRAME, **options):
    server.answer = answer if callable(answer) else lambda body: answer
    return open_endpoint(server.url + path, EndpointOptions(retries=0, **options)).predict(frame)


def plain(reply):
    arrays = (None if part is None else part.tolist() for part in (reply.labels, reply.probabilities))
    return (*arrays, reply.classes)


def tensor(name, data, shape=None):
    return {"name": name, "shape": shape or list(np.shape(data)), "data": data}


LABELS = {"outputs": [tensor("predict", ["no", "yes"])]}


def test_mlflow_is_sent_every_value_unrounded_and_in_its_own_type(server):
    ask(server, "/invocations", {"predictions": [0, 1]})
    rows = [['Zoë\'s "1"', 2**53 + 1, 0.1234567890123456, True], [None, 40, None, False]]
    expected = {"dataframe_split": {"columns": ["town", "age", "pay", "owner"], "data": rows}}
    assert json.dumps(server.requests[0].body) == json.dumps(expected)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_infinity=False), min_size=1))
def test_numbers_survive_json(numbers):
    sent = json.loads(json.dumps(to_json(pd.Series(numbers)), allow_nan=False))
    np.testing.assert_array_equal(np.array(sent, dtype=float), numbers)


def test_infinity_is_refused(server):
    with pytest.raises(InputError, match="'pay' holds an infinite"):
        ask(server, "/invocations", {}, FRAME.assign(pay=np.inf))


@pytest.mark.parametrize(
    ("predictions", "expected"),
    [
        (["no", "yes"], (["no", "yes"], None, None)),
        ([[1], [2]], ([1, 2], None, None)),
        ([1.0, 0.0], ([1, 0], None, None)),
        ([True, False], ([True, False], None, None)),
        ([{"income": "no"}, {"income": "yes"}], (["no", "yes"], None, None)),
        ([0.25, 1], (None, [0.25, 1], None)),
        (SCORES, (None, SCORES, None)),
        ([{"1": 0.25, "0": 0.75}, {"0": 0.125, "1": 0.875}], (None, SCORES, None)),
        ([{"yes": 0.25, "no": 0.75}, {"no": 0.125, "yes": 0.875}], (None, SCORES, ("no", "yes"))),
        (
            [{"label": "no", "prob_no": no, "prob_yes": yes} for no, yes in SCORES],
            (["no", "no"], SCORES, ("no", "yes")),
        ),
        (
            [{"prediction": 1, "probabilities": {"1": one, "2": two}} for one, two in SCORES],
            ([1, 1], SCORES, ("1", "2")),
        ),
        ({"label": [0, 1], "logits": [[2, 1], [0, 2]], "probabilities": SCORES}, ([0, 1], SCORES, None)),
    ],
)
def test_mlflow_predictions_in_each_form(server, predictions, expected):
    assert plain(ask(server, "/invocations", {"predictions": predictions})) == expected


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from("ab"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(JSON | st.lists(JSON, min_size=2, max_size=2))
def test_any_json_is_garbled_or_has_a_row_for_each_query(predictions):
    try:
        outputs = MLflow(None, None).read({"predictions": predictions}, 2)
    except Garbled:
        return
    assert {len(output.values) for output in outputs.values()} == {2}


def test_a_score_beside_a_label_is_not_guessed_at(server):
    answer = {"predictions": [{"label": "no", "score": 0.75}, {"label": "yes", "score": 0.875}]}
    with pytest.raises(InputError, match="Set `output`"):
        ask(server, "/invocations", answer)
    assert plain(ask(server, "/invocations", answer, output="label")) == (["no", "yes"], None, None)
    with pytest.raises(InputError, match="no 'labl'"):
        ask(server, "/invocations", answer, output="labl")


def test_certain_probabilities_do_not_turn_into_labels(server):
    server.script.extend([{"predictions": [1, 0]}, {"predictions": [0.5, 1]}, {"predictions": [1, 0]}])
    whole = FRAME[["age"]]
    served = open_endpoint(f"{server.url}/invocations", EndpointOptions(batch_size=2))
    first = served.predict(pd.concat([whole, whole]))
    assert plain(first) == (None, [1, 0, 0.5, 1], None)
    classes = match_classes(stage({"train": pd.DataFrame({"y": ["no", "yes"]})}), "y", None, None, first)
    assert classes.answers(served.predict(whole), 2).probabilities.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("given_path", "protocol", "asked"),
    [
        ("/v2/models/m", None, "/v2/models/m/infer"),
        ("/v2/models/m/infer/", None, "/v2/models/m/infer"),
        ("/team/v2/models/m/versions/2?region=eu", None, "/team/v2/models/m/versions/2/infer?region=eu"),
        ("/score", "open-inference", "/score"),
        ("/serving/m/invocations", None, "/serving/m/invocations"),
        ("", "mlflow", "/invocations"),
        ("/score", "mlflow", "/score"),
    ],
)
def test_the_url_tells_the_protocol(server, given_path, protocol, asked):
    ask(server, given_path, {**LABELS, "predictions": [0, 1]}, protocol=protocol)
    assert server.requests[0].path == asked


def test_a_url_that_does_not_tell_asks_for_the_protocol(server):
    with pytest.raises(InputError, match="set `protocol`"):
        ask(server, "/score", {})


def test_open_inference_is_sent_one_typed_input_for_each_column(server):
    ask(server, "/v2/models/m", LABELS)
    body = server.requests[0].body
    assert body["parameters"] == {"content_type": "pd"}
    assert body["inputs"][0]["parameters"] == {"content_type": "str"}
    assert [(each["name"], each["shape"], each["datatype"], each["data"]) for each in body["inputs"]] == [
        ("town", [2, 1], "BYTES", ['Zoë\'s "1"', None]),
        ("age", [2, 1], "INT64", [2**53 + 1, 40]),
        ("pay", [2, 1], "FP64", [0.1234567890123456, None]),
        ("owner", [2, 1], "BOOL", [True, False]),
    ]


def test_a_batch_of_blanks_keeps_its_columns_type(server):
    frame = FRAME.assign(owner=pd.Series([True, np.nan], dtype=object))
    ask(server, "/v2/models/m", {"outputs": [tensor("predict", [1])]}, frame, batch_size=1)
    for request in server.requests:
        assert [each["datatype"] for each in request.body["inputs"]] == ["BYTES", "INT64", "FP64", "FP64"]


def test_no_batch_has_a_column_of_blanks_or_passes_the_size(server):
    frame = pd.DataFrame({"town": pd.Series(["Ayr", *[np.nan] * 6], dtype=object), "number": range(7)})
    reply = ask(server, "/invocations", serving(lambda sent: sent["number"]), frame, batch_size=3)
    assert reply.labels.tolist() == list(range(7))
    sent = [frame_of(request.body) for request in server.requests]
    assert all(len(batch) <= 3 and batch["town"].notna().any() for batch in sent)


@pytest.mark.parametrize("data", [SCORES, [0.75, 0.25, 0.125, 0.875]])
def test_outputs_are_row_major_flat_or_nested(server, data):
    answer = {"outputs": [tensor("predict_proba", data, [2, 2]), tensor("predict", ["no", "yes"], [2, 1])]}
    assert plain(ask(server, "/v2/models/m", answer)) == (["no", "yes"], SCORES, None)


@pytest.mark.parametrize(
    "outputs",
    [
        [],
        "none",
        [tensor("predict", [0.5, 0.5, 0.5], [2, 2])],
        [tensor("predict", [0.5, 0.5], [1, 2])],
        [tensor("predict", [1, 1], [-2, -1])],
        [tensor("predict", [], [2, 0])],
        [tensor("predict", [], [0, 2])],
        [tensor("predict", None, [2])],
    ],
)
def test_a_garbled_tensor_is_not_read(server, outputs):
    with pytest.raises(RunError, match="gave an answer that"):
        ask(server, "/v2/models/m", {"outputs": outputs})


def test_a_server_that_refuses_output_names_is_asked_without_them(server):
    def kserve(body):
        return Response(status=400) if "outputs" in body else {"outputs": [tensor("output-0", [1])]}

    assert plain(ask(server, "/v2/models/m", kserve, batch_size=1)) == ([1, 1], None, None)
    assert ["outputs" in request.body for request in server.requests] == [True, False, False]
    with pytest.raises(InputError, match="400"):
        ask(server, "/v2/models/m", kserve, output="predict_proba")


def test_metadata_names_and_types_the_inputs(server):
    inputs = [
        {"name": "age", "datatype": "INT32", "shape": [-1]},
        {"name": "town", "datatype": "BYTES", "shape": [-1, 1]},
    ]
    server.metadata = {"inputs": inputs, "outputs": [{"name": "label"}]}
    served = open_endpoint(f"{server.url}/v2/models/m", EndpointOptions())
    assert served.features == (Feature("age", "integer"), Feature("town", "text"))
    frame = pd.DataFrame({"age": [1.0, 2.0], "town": ["a", "b"]})
    ask(server, "/v2/models/m", LABELS, frame)
    body = server.requests[0].body
    assert body["outputs"] == [{"name": "label"}]
    assert json.dumps(body["inputs"][0]) == json.dumps(
        {"name": "age", "shape": [2], "datatype": "INT32", "data": [1, 2]}
    )
    for lossy in ({"age": [1.7, 2]}, {"age": [np.nan, 2]}, {"age": 2**40}, {"age": "1"}, {"town": 1}):
        with pytest.raises(InputError, match=f"takes {next(iter(lossy))!r} as"):
            ask(server, "/v2/models/m", LABELS, frame.assign(**lossy))


def test_a_model_of_one_matrix_is_sent_its_rows_in_order(server):
    server.metadata = {"inputs": [{"name": "input__0", "datatype": "FP32", "shape": [-1, 2]}]}
    assert len(open_endpoint(f"{server.url}/v2/models/m", EndpointOptions()).features) == 2
    ask(server, "/v2/models/m", LABELS, pd.DataFrame({0: [1, 2], 1: [0.5, np.nan]}))
    sent = {"name": "input__0", "shape": [2, 2], "datatype": "FP32", "data": [1, 0.5, 2, None]}
    assert server.requests[0].body["inputs"] == [sent]
