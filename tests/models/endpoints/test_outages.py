"""An endpoint that is down, told from one that rejects what a check sends it."""

import numpy as np
import pytest

import attrisk
from attrisk.core import http_clients as http
from attrisk.core.errors import InputError, RunError
from tests.analyses.attribute.test_unused_and_blank import with_blanks
from tests.models.endpoints.servers import Response, Server, frame_of, serving

TRAIN = with_blanks().train[["x0", "s", "y"]][:500]
healthy = serving(lambda frame: 1 / (1 + np.exp(3 - frame.x0 - frame.s.astype(float).fillna(20) * 0.3)))

FAULTS = {
    "503": Response(status=503),
    "500": Response(status=500),
    "400": Response({"error": "Model m is not ready yet."}, 400),
    "404": Response(status=404),
    "a maintenance page": Response(b"<html>"),
    "cut off": Response(b"{}", cut_after=1),
}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0.001)
    with Server(healthy) as server:
        yield server


def findings(server, **options):
    url, options = f"{server.url}/invocations", {"retries": 1, "inputs": ["x0", "s"], **options}
    result = attrisk.audit(
        url, TRAIN, label="y", sensitive="s", attacks="csmia", executor="local", model_options=options
    )
    return [finding.sensitive for finding in result.findings]


def is_blank_trial(body):
    """Whether a request tries the secret as a blank in a third of its queries, and as two values."""
    is_blank = frame_of(body)["s"].isna().to_numpy()
    return (
        is_blank.any() and is_blank.tolist() == np.repeat([True, False, False], len(is_blank) // 3).tolist()
    )


def from_the_blank_trial(server, faults):
    """Answer with each of the faults in turn, or rightly for None, once the blank is tried."""
    waiting = []

    def answer(body):
        if not waiting and is_blank_trial(body):
            waiting.append(iter(faults))
        return (waiting and next(waiting[0], None)) or healthy(body)

    server.answer = answer
    return waiting


@pytest.mark.parametrize("fault", FAULTS)
def test_an_outage_during_the_blank_trial_ends_the_run(server, fault):
    # It lasts for just as many requests as are sent before giving up, so only that check can notice it.
    from_the_blank_trial(server, [FAULTS[fault]] * (2 if fault in ("503", "400", "404") else 3))
    with pytest.raises(RunError, match=r"(503|404|is down).*resumes") as caught:
        findings(server)
    assert caught.value.exit_status == 1


@pytest.mark.parametrize(
    "faults",
    [
        [FAULTS["503"]],
        [FAULTS["400"], None, FAULTS["400"]],
        [FAULTS["500"]] * 2,
        [FAULTS["500"], None, FAULTS["500"]],
    ],
    ids=["busy", "one replica of two not ready", "failing", "one broken replica of two"],
)
def test_a_passing_fault_during_the_blank_trial_loses_no_finding(server, faults):
    begun = from_the_blank_trial(server, faults)
    assert findings(server) == ["s", "s (blank)"]
    assert begun


def test_a_token_that_lapses_during_the_blank_trial_is_not_taken_for_a_rejection(server):
    from_the_blank_trial(server, [Response(status=401)])
    with pytest.raises(InputError, match="401"):
        findings(server)


@pytest.mark.parametrize("fault", ["400", "500", "cut off"])
def test_a_server_that_is_up_and_rejects_blanks_is_audited_without_them(server, fault):
    server.answer = lambda body: FAULTS[fault] if frame_of(body)["s"].isna().any() else healthy(body)
    assert findings(server) == ["s"]


def test_an_outage_ends_the_run_whichever_check_it_meets(server):
    server.answer = lambda body: healthy(body) if "s" in frame_of(body) else FAULTS["400"]
    findings(server, inputs=None)
    answers = [server.answer(request.body) for request in server.requests]
    assert FAULTS["400"] in answers  # the check of the columns' order is among them
    for place in range(len(answers)):
        server.script.extend([*answers[:place], FAULTS["503"]])
        with pytest.raises(RunError, match="503"):
            findings(server, inputs=None, retries=0)
