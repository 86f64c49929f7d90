"""Send JSON to one endpoint, within the run's limits on rate, size and number of queries.

Servers echo the rows that they were sent, and HTTP libraries quote headers in their errors. So no message
here holds a body, a header or the text of another library's exception.
"""

import contextlib
import json
import math
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import httpx

from attrisk.core import limits
from attrisk.core.errors import InputError, RunError
from attrisk.core.http_clients import TransientError, connect, retrying, status_words, unreachable
from attrisk.models.adapter import QueryCount
from attrisk.models.endpoints.access import Refused, RequestHeaders, ServerFailed, error_for
from attrisk.spec.model import EndpointOptions, without_parameters

Request = TypeVar("Request")
Parsed = TypeVar("Parsed")

LONGEST_RETRY_AFTER = 600.0
RESUME = "The same command resumes the run."

_ERROR_BYTES = 4_096


class Garbled(Exception):
    """An answer that cannot be used. Its text describes the fault without quoting the answer."""


class QueryFailed(RunError):
    """The server kept failing on a request in a way that the queries in it may have caused."""


class Client:
    """All of one run's traffic to one endpoint."""

    def __init__(self, url: str, options: EndpointOptions) -> None:
        self.name = without_parameters(url)
        self.query_count = QueryCount()
        self._has_answered = False
        self._options = options
        self._rate_limiter = RateLimiter(options.requests_per_second)
        self._counting = threading.Lock()
        self._given_up = threading.Event()
        self._headers = RequestHeaders(options)
        self._http = connect(url, options.timeout, options.ca_file)
        weakref.finalize(self, self._http.close)

    def each(self, ask: Callable[[Request], Parsed], batches: Sequence[Request]) -> list[Parsed]:
        """Ask about every batch, a few at a time. After one has failed for good, nothing more is sent."""
        if len(batches) < 2:
            return [ask(batch) for batch in batches]
        failures: list[Exception] = []

        def attempt(batch: Request) -> Parsed:
            try:
                return ask(batch)
            except Exception as error:
                failures.append(error)
                self._given_up.set()
                raise failures[0] from None

        pool = ThreadPoolExecutor(self._options.concurrency, "attrisk-endpoint")
        try:
            return list(pool.map(attempt, batches))
        finally:
            self._given_up.set()
            pool.shutdown(cancel_futures=True)
            self._given_up.clear()

    def post(
        self, url: str, body: object, queries: int, read: Callable[[Any], Parsed], *, insist: bool = True
    ) -> Parsed:
        """Send some queries until `read` accepts the answer. It raises `Garbled` when it does not.

        Unless told to `insist`, it does not retry a failure that the queries may have caused.
        """
        content = json.dumps(body, separators=(",", ":")).encode()

        def attempt() -> Parsed:
            self._await_turn()
            self._count(queries)
            try:
                parsed = read(self._exchange("POST", url, content))
            except Garbled as garbled:
                raise ServerFailed(f"gave an answer that {garbled}") from None
            self._has_answered = True
            return parsed

        return self._with_retries(attempt, insist=insist)

    def get(self, url: str) -> Any | None:
        """Fetch a JSON document that the server need not offer; None when it does not."""

        def attempt() -> Any:
            self._await_turn()
            return self._exchange("GET", url, None)

        try:
            return self._with_retries(attempt, insist=True)
        except (Refused, Garbled):
            return None

    def _with_retries(self, attempt: Callable[[], Parsed], *, insist: bool) -> Parsed:
        caller = retrying(self._options.retries + 1, self._pause, unless=() if insist else ServerFailed)
        try:
            return caller(attempt)
        except TransientError as error:
            tries = caller.statistics["attempt_number"]
            kind = QueryFailed if isinstance(error, ServerFailed) else RunError
            raise kind(
                f"{self.name} {error} ({tries} {'try' if tries == 1 else 'tries'}). {RESUME}"
            ) from None

    def _pause(self, error: TransientError, seconds: float) -> None:
        """Wait before the next try. A busy server makes every thread wait."""
        if seconds > LONGEST_RETRY_AFTER:
            raise RunError(f"{self.name} asked for a pause of {seconds:,.0f} seconds. {RESUME}")
        if error.is_busy:
            self._rate_limiter.hold(seconds)
        else:
            self._given_up.wait(seconds)

    def _await_turn(self) -> None:
        seconds = 0.0
        while not self._given_up.wait(seconds):
            if not (seconds := self._rate_limiter.claim()):
                return
        raise RunError(f"Another request to {self.name} failed. {RESUME}")

    def _count(self, queries: int) -> None:
        cap, count = self._options.max_queries, self.query_count
        with self._counting:
            if cap is not None and count.sent + queries > cap:
                raise InputError(
                    f"{self.name}: the audit needs more than max_queries ({cap:,}), and stopped after "
                    f"{count.sent:,}. Raise it, or lower queries.budget; the answers so far are kept."
                )
            count.sent += queries
            count.before_sending()

    def _exchange(self, method: str, url: str, content: bytes | None) -> Any:
        deadline = time.monotonic() + self._options.timeout
        own = self._headers.current()
        headers = own if content is None else own | {"Content-Type": "application/json"}
        try:
            with self._http.stream(method, url, content=content, headers=headers) as response:
                if response.status_code in (401, 403) and self._headers.current() != own:
                    raise TransientError("refused a token that has since been replaced")
                self._check_status(response, deadline)
                body = self._read(response, deadline)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            if _is_untrusted(error):
                raise InputError(
                    f"{self.name}: its certificate cannot be verified. "
                    "For a private authority, name its certificate file in ca_file."
                ) from None
            raise TransientError(unreachable(url)) from None
        except httpx.TimeoutException:
            raise TransientError(f"did not answer within {self._options.timeout:g} seconds") from None
        except httpx.HTTPError:  # a plain server hangs up when its model raises
            raise ServerFailed("broke off or garbled its answer") from None
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise Garbled("is not JSON") from None

    def _check_status(self, response: httpx.Response, deadline: float) -> None:
        status = response.status_code
        if status == 200:
            return
        if status == 404 and self._has_answered:  # the URL is right, so the model is being replaced
            raise TransientError(f"answered {status_words(status)}, although it had the model before")
        body = b""
        if status in (400, 500):
            with contextlib.suppress(Garbled, httpx.DecodingError):
                body = bytes(self._read(response, deadline, enough=_ERROR_BYTES))
        raise error_for(self.name, response, body, self._options)

    def _read(self, response: httpx.Response, deadline: float, enough: float = math.inf) -> bytearray:
        # One layer of gzip inflates a chunk a thousand times at most; anything else has no such bound.
        if response.headers.get("Content-Encoding", "").lower() not in ("", "identity", "gzip"):
            raise Garbled("is compressed in a way that was not asked for")
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) >= enough:
                break
            if len(body) > limits.RESPONSE_BYTES:
                raise InputError(
                    f"{self.name} gave an answer above the limit of {limits.RESPONSE_BYTES >> 20} MiB. "
                    "Lower batch_size."
                )
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the answer came too slowly")
        return body


def _is_untrusted(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


class RateLimiter:
    """Spaces the requests of all threads evenly. Idle time earns no burst."""

    def __init__(self, per_second: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._gap = 1 / per_second if per_second else 0.0
        self._clock = clock
        self._next = clock()
        self._lock = threading.Lock()

    def claim(self) -> float:
        """Take the next turn and return 0, or return the seconds to wait before asking again."""
        with self._lock:
            now = self._clock()
            if now < self._next:
                return self._next - now
            self._next = now + self._gap
            return 0.0

    def hold(self, seconds: float) -> None:
        """Give no thread a turn for this long."""
        with self._lock:
            self._next = max(self._next, self._clock() + seconds)
