"""A stand-in for Triton, with the statuses and words of its errors."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import attrisk
from attrisk.core.errors import InputError
from attrisk.models.endpoints.adapter import open_endpoint
from attrisk.spec.model import EndpointOptions
from tests.models.conformance import LABEL, SECRET, people
from tests.models.endpoints.servers import Response, Server
from tests.support import fit_pipeline

NULL_ERRORS = {"FP64": "non-number as double", "BYTES": "non-string as string"}


def triton(predict, inputs, max_batch_size=1_000, null_status=500):
    def answer(body):
        for tensor in body["inputs"]:
            if None in tensor["data"]:
                error = f"Unable to parse 'data': attempt to access JSON {NULL_ERRORS[tensor['datatype']]}"
                return Response({"error": error}, null_status)
        frame = pd.DataFrame({tensor["name"]: tensor["data"] for tensor in body["inputs"]})
        if len(frame) > max_batch_size:
            error = (
                f"[request id: <id_unknown>] inference request batch-size must be <= {max_batch_size} for 'm'"
            )
            return Response({"error": error}, 400)
        scores = predict(frame)
        return {"outputs": [{"name": "output__0", "shape": scores.shape, "data": scores.ravel().tolist()}]}

    declared = [
        {"name": name, "datatype": "FP64" if column.dtype.kind in "if" else "BYTES", "shape": [-1, 1]}
        for name, column in inputs.items()
    ]
    return Server(answer, {"inputs": declared, "outputs": [{"name": "output__0"}]})


def audit(model, train, **settings):
    model = f"{model.url}/v2/models/m" if isinstance(model, Server) else model
    return attrisk.audit(
        model, train, label=LABEL, sensitive=SECRET, attacks="csmia", executor="local", **settings
    )


def test_missing_numbers_reach_the_model_as_they_do_in_process():
    train = people(300)
    train.loc[train[LABEL].eq("high") & (train.index % 2 == 0), "hours"] = np.nan
    model = fit_pipeline(HistGradientBoostingClassifier(max_iter=10), train, LABEL)
    with triton(model.predict_proba, train.drop(columns=LABEL)) as server:
        pd.testing.assert_frame_equal(audit(server, train).guesses, audit(model, train).guesses)
    assert sum(None in tensor["data"] for each in server.requests for tensor in each.body["inputs"]) == 1


@pytest.mark.parametrize("status", [400, 500])
def test_requests_in_flight_all_change_to_nan(status):
    frame = pd.DataFrame({"pay": [1.0, np.nan] * 8})
    with triton(lambda sent: sent["pay"].isna().to_numpy(), frame, null_status=status) as server:
        served = open_endpoint(f"{server.url}/v2/models/m", EndpointOptions(batch_size=3, retries=0))
        served.predict(frame[:1])
        assert served.predict(frame).labels.tolist() == [False, True] * 8


def test_missing_text_is_named_with_a_fix_that_works():
    filled = people(300)
    model = fit_pipeline(LogisticRegression(), filled, LABEL)
    train = filled.assign(job=filled["job"].mask(filled["job"] == "pilot"))
    with triton(model.predict_proba, filled.drop(columns=LABEL)) as server:
        server.metadata = None  # with it, blanks in a text input are sent as a filler
        with pytest.raises(InputError, match=r"no missing text.*blanks in 'job'\..*data\.replace"):
            audit(server, train)
        mended = audit(server, train, data={"replace": {"job": {"": "pilot"}}})
    pd.testing.assert_frame_equal(mended.guesses, audit(model, filled).guesses)


def test_the_batch_limit_is_named_with_a_fix_that_works():
    most = 64  # above the first request's size, so that a check meets it
    train = people(100)
    model = fit_pipeline(LogisticRegression(), train, LABEL)
    with triton(model.predict_proba, train.drop(columns=LABEL), most) as server:
        with pytest.raises(InputError, match=f"max_batch_size is {most}.*`batch_size: {most}`"):
            audit(server, train)
        assert sum(request.body["inputs"][0]["shape"][0] > most for request in server.requests) == 1
        assert audit(server, train, model_options={"batch_size": most}).findings[0].exposure.low > 0
