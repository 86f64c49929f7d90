"""A server that is busy, slow, broken or careless with what it was sent."""

import gzip
import logging
import pickle
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from attrisk.core import http_clients as http
from attrisk.core import limits
from attrisk.core.errors import InputError, RunError
from attrisk.models.endpoints import client
from attrisk.models.endpoints.adapter import open_endpoint
from attrisk.spec.model import EndpointOptions
from tests.models.endpoints.servers import Response, Server, frame_of, serving
from tests.runtime.servers import free_ports

TOKEN = "tok-5f2a-never-shown"
VALUE = "Wilhelmina"
ECHO = f"could not score {VALUE} for Bearer {TOKEN}".encode()
FRAME = pd.DataFrame({"name": VALUE, "number": np.arange(40)})
thirds = serving(lambda frame: frame["number"] % 3)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0.001)
    monkeypatch.setenv("MODEL_TOKEN", TOKEN)


@pytest.fixture
def server():
    with Server(thirds) as server:
        yield server


def endpoint(server, **options):
    return open_endpoint(f"{server.url}/invocations", EndpointOptions(token_env="MODEL_TOKEN", **options))


def assert_right(reply):
    assert reply.labels.tolist() == [number % 3 for number in range(40)]


def assert_discreet(error):
    shown = "".join(traceback.format_exception(error))
    assert TOKEN not in shown
    assert VALUE not in shown
    assert "\n" not in str(error)


PASSING_FAULTS = {
    "429": (Response(ECHO, 429), "429 Too Many Requests"),
    "503": (Response(ECHO, 503, {"Retry-After": "soon"}), "503 Service Unavailable"),
    "500": (Response(ECHO, 500), "500"),
    "504 in HTML": (Response(b"<html>" + ECHO, 504), "504"),
    "time-out": (Response(delay=60), "within 0.3 seconds"),
    "a byte at a time": (Response(b" " * 5000, drip=0.02), "within 0.3 seconds"),
    "cut off": (Response(ECHO, cut_after=30), "broke off"),
    "not JSON": (Response(ECHO), "not JSON"),
    "not text": (Response(b"\xff\xfe\x00" + ECHO), "not JSON"),
    "nested without end": (Response(b"[" * 100_000), "not JSON"),
    "bad gzip": (Response(ECHO, headers={"Content-Encoding": "gzip"}), "garbled"),
    "gzip twice": (Response(ECHO, headers={"Content-Encoding": "gzip, gzip"}), "compressed"),
    "no predictions": ({"error": VALUE}, "no predictions"),
    "empty": ({"predictions": []}, "0 rows for 40"),
    "short": ({"predictions": [1] * 39}, "39 rows for 40"),
    "long": ({"predictions": [1] * 41}, "41 rows for 40"),
    "null": ({"predictions": [1] * 39 + [None]}, "missing"),
    "NaN": ({"predictions": [0.5] * 39 + [float("nan")]}, "missing"),
    "ragged": ({"predictions": [[0.5, 0.5]] * 39 + [[1.0]]}, "ragged"),
    "mixed": ({"predictions": [1] * 39 + [VALUE]}, "mixed"),
    "uneven objects": ({"predictions": [{"a": 1}] * 39 + [{VALUE: 1}]}, "different keys"),
}


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_retried(server, fault):
    server.script.append(PASSING_FAULTS[fault][0])
    assert_right(endpoint(server, timeout=0.3).predict(FRAME))
    assert server.requests[1].body == server.requests[0].body


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_lasting_fault_stops_the_run_resumably(server, fault, caplog):
    caplog.set_level(logging.DEBUG)
    response, words = PASSING_FAULTS[fault]
    server.answer = lambda body: response
    timeout = 0.3 if "within" in words else 60
    with pytest.raises(RunError, match=f"{words}.*2 tries.*resumes") as caught:
        endpoint(server, timeout=timeout, retries=1).predict(FRAME)
    assert_discreet(caught.value)
    assert TOKEN not in caplog.text
    assert VALUE not in caplog.text


def test_nothing_listening_stops_the_run_resumably():
    url = f"http://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(RunError, match="could not be reached"):
        open_endpoint(f"{url}/invocations", EndpointOptions()).predict(FRAME)
    with pytest.raises(RunError, match="could not be reached"):
        open_endpoint(f"{url}/v2/models/m", EndpointOptions())


@pytest.mark.parametrize(
    ("status", "advice"),
    [(400, "inputs"), (401, "token_env"), (404, "URL"), (413, "batch_size"), (415, "server's log")],
)
def test_a_refusal_is_bad_input_and_not_repeated(server, status, advice):
    server.answer = lambda body: Response(ECHO, status)
    with pytest.raises(InputError, match=f"{status}.*{advice}") as caught:
        endpoint(server).predict(FRAME)
    assert len(server.requests) == 1
    assert_discreet(caught.value)


def test_an_answer_that_changes_its_form_is_not_believed(server):
    served = endpoint(server)
    served.predict(FRAME)
    server.script.append({"predictions": [[0.5, 0.5]] * 40})
    assert_right(served.predict(FRAME))


def test_after_one_batch_fails_for_good_the_rest_are_not_sent(server):
    served = endpoint(server, batch_size=1, concurrency=2, retries=0)
    served.predict(FRAME[:1])
    server.answer = lambda body: Response(status=502, delay=0.2)
    with pytest.raises(RunError, match="502"):
        served.predict(FRAME)
    server.answer = thirds
    with pytest.raises(RunError, match="502"):
        served.predict(FRAME)
    assert len(server.requests) <= 3


def test_retry_after_is_obeyed(server):
    server.script.append(Response(status=429, headers={"Retry-After": "0.4"}))
    assert_right(endpoint(server).predict(FRAME))
    assert server.requests[1].at - server.requests[0].at >= 0.4


def test_a_very_long_retry_after_stops_the_run(server):
    server.script.append(Response(status=503, headers={"Retry-After": "86400"}))
    with pytest.raises(RunError, match="86,400 seconds"):
        endpoint(server).predict(FRAME)


def test_retry_after_is_seconds_or_a_date():
    in_an_hour = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3000 < http.retry_after(in_an_hour) <= 3600
    assert http.retry_after("Sun, 06 Nov 1994 08:49:37 GMT") == 0
    assert http.retry_after(" 12 ") == 12
    assert {http.retry_after(text) for text in (None, "", "-1", "nan", "inf", "soon")} == {None}


def test_backoff_doubles_with_jitter_up_to_a_ceiling(monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 1)
    for failures, longest in [(1, 1), (2, 2), (4, 8), (5000, 30)]:
        waits = {http.backoff(failures) for _ in range(50)}
        assert len(waits) > 1
        assert longest / 2 <= min(waits) <= max(waits) <= longest


def test_idle_time_earns_no_burst_and_a_hold_stops_everyone():
    now = 0
    pace = client.RateLimiter(4, lambda: now)
    now = 100
    assert [pace.claim(), pace.claim()] == [0, 0.25]
    pace.hold(3)
    pace.hold(1)
    assert pace.claim() == 3
    now = 103
    assert pace.claim() == 0


def test_one_rate_limit_covers_all_threads_calls_and_retries(server):
    served = endpoint(server, batch_size=8, concurrency=8, requests_per_second=25)
    server.script.extend([Response(status=500)] * 2)
    started = time.monotonic()
    assert_right(served.predict(FRAME))
    assert_right(served.predict(FRAME))
    assert len(server.requests) == 12
    assert all(at - started >= place / 25 for place, at in enumerate(sorted(r.at for r in server.requests)))


def test_batches_run_side_by_side_within_the_bound_and_keep_their_order(server):
    served = endpoint(server, batch_size=7, concurrency=3, retries=0)
    served.predict(FRAME[:1])
    together, slots = threading.Barrier(3, timeout=30), threading.Semaphore(3)

    def answer(body):
        if not slots.acquire(blocking=False):
            return Response(status=500)
        together.wait()
        slots.release()
        return Response(thirds(body), delay=0.05 * (frame_of(body)["number"][0] == 0))

    server.answer = answer
    assert_right(served.predict(FRAME))
    assert sorted(len(frame_of(request.body)) for request in server.requests[1:]) == [5, 7, 7, 7, 7, 7]


def test_the_query_cap_is_never_passed(server):
    served = endpoint(server, batch_size=4, concurrency=8, max_queries=70)
    server.script.append(Response(status=500))
    assert_right(served.predict(FRAME))
    with pytest.raises(InputError, match=r"max_queries \(70\)"):
        served.predict(FRAME)
    assert 44 < sum(len(frame_of(request.body)) for request in server.requests) <= 70


@pytest.mark.parametrize("compressed", [False, True])
def test_a_huge_answer_is_refused(server, monkeypatch, compressed):
    monkeypatch.setattr(limits, "RESPONSE_BYTES", 1 << 20)
    huge = b" " * (2 << 20)
    zipped = Response(gzip.compress(huge), headers={"Content-Encoding": "gzip"})
    server.script.append(zipped if compressed else Response(huge))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        endpoint(server).predict(FRAME)


def test_the_token_is_sent_and_stays_in_this_process(server):
    served = endpoint(server)
    served.predict(FRAME)
    assert server.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    with pytest.raises(TypeError, match="driver"):
        pickle.dumps(served)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_gets_neither_token_nor_records(server, status):
    with Server(thirds) as elsewhere:
        server.script.append(Response(status=status, headers={"Location": f"{elsewhere.url}/{TOKEN}"}))
        with pytest.raises(InputError, match="final URL") as caught:
            endpoint(server).predict(FRAME)
    assert not elsewhere.requests
    assert_discreet(caught.value)


@pytest.mark.parametrize("token", ["", f"{TOKEN}\nX-Other: 1", f"{TOKEN}é"])
def test_an_unusable_token_is_named_by_its_variable(server, monkeypatch, token):
    monkeypatch.setenv("MODEL_TOKEN", token)
    with pytest.raises(InputError, match="MODEL_TOKEN") as caught:
        endpoint(server)
    assert_discreet(caught.value)


def test_a_token_in_place_of_its_variable_is_refused():
    with pytest.raises(ValidationError, match="not the token"):
        EndpointOptions(token_env=TOKEN)


@pytest.mark.parametrize(
    "form",
    [
        "http://me:{token}@{host}/invocations",
        "http://{token}@{host}/invocations",
        "http://me:{token}/x@{host}/invocations",
        "http://me:12/{token}@{host}/invocations",
        "http://{host}/invocations?api_key={token}",
        "http://{host}/invocations?v=1&code={token}",
    ],
)
def test_credentials_in_a_url_are_refused(server, form):
    url = form.format(token=TOKEN, host=server.url.removeprefix("http://"))
    with pytest.raises(InputError, match="token_env") as caught:
        open_endpoint(url, EndpointOptions())
    assert_discreet(caught.value)
