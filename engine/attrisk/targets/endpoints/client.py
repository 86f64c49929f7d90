"""Send JSON to one endpoint, within the run's limits on rate, size and number of queries.

Servers echo the rows that they were sent, and HTTP libraries quote headers in their errors. So no message
here holds a body, a header or the text of another library's exception.
"""

import json
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import httpx

from attrisk import limits
from attrisk.errors import InputError, RunError
from attrisk.http_clients import unreachable
from attrisk.spec.model import EndpointOptions, without_parameters
from attrisk.targets.endpoints.credentials import RequestHeaders, credential_advice
from attrisk.targets.endpoints.http import TransientError, connect, is_transient, retrying, status_words

Request = TypeVar("Request")
Parsed = TypeVar("Parsed")

LONGEST_RETRY_AFTER = 600.0
RESUME = "The same command resumes the run."

_ADVICE = {
    404: "Check the URL and the model's name.",
    405: "Check the URL.",
    407: "The proxy wants a user name and password: put them in its URL in HTTP_PROXY.",
    413: "Lower batch_size.",
}


class Garbled(Exception):
    """An answer that cannot be used. Its text describes the fault without quoting the answer."""


class Refused(InputError):
    """The server understood a request and would not answer it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """All of one run's traffic to one endpoint."""

    def __init__(self, url: str, options: EndpointOptions) -> None:
        self.name = without_parameters(url)
        self.queries = 0
        """How many queries were sent, repeated ones included."""
        self.retries = options.retries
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

    def post(self, url: str, body: object, queries: int, read: Callable[[Any], Parsed]) -> Parsed:
        """Send some queries until `read` accepts the answer. It raises `Garbled` when it does not."""
        content = json.dumps(body, allow_nan=False, separators=(",", ":")).encode()

        def attempt() -> Parsed:
            self._await_turn()
            self._count(queries)
            try:
                return read(self._exchange("POST", url, content))
            except Garbled as garbled:
                raise TransientError(f"gave an answer that {garbled}") from None

        return self._with_retries(attempt)

    def get(self, url: str) -> Any | None:
        """Fetch a JSON document that the server need not offer; None when it does not."""

        def attempt() -> Any:
            self._await_turn()
            return self._exchange("GET", url, None)

        try:
            return self._with_retries(attempt)
        except (Refused, Garbled):
            return None

    def _with_retries(self, attempt: Callable[[], Parsed]) -> Parsed:
        tries = self.retries + 1
        try:
            return retrying(tries, self._pause)(attempt)
        except TransientError as error:
            raise RunError(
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
        cap = self._options.max_queries
        with self._counting:
            if cap is not None and self.queries + queries > cap:
                raise InputError(
                    f"{self.name}: the audit needs more than max_queries ({cap:,}), and stopped after "
                    f"{self.queries:,}. Raise it, or lower queries.budget; the answers so far are kept."
                )
            self.queries += queries

    def _exchange(self, method: str, url: str, content: bytes | None) -> Any:
        deadline = time.monotonic() + self._options.timeout
        own = self._headers.current()
        headers = own if content is None else own | {"Content-Type": "application/json"}
        try:
            with self._http.stream(method, url, content=content, headers=headers) as response:
                if response.status_code in (401, 403) and self._headers.current() != own:
                    raise TransientError("refused a token that has since been replaced")
                self._check_status(response)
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
        except httpx.HTTPError:
            raise TransientError("broke off or garbled its answer") from None
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise Garbled("is not JSON") from None

    def _check_status(self, response: httpx.Response) -> None:
        status = response.status_code
        if status == 200:
            return
        said = f"answered {status_words(status)}"
        if status == 500:
            said += ", as servers also do for columns that the model cannot take; its log has the cause"
        if is_transient(status):
            raise TransientError(said, response)
        if 300 <= status < 400:
            advice = "Redirects are not followed, since they would get the records: give the final URL."
        elif status in (401, 403):
            advice = credential_advice(self._options)
        else:
            advice = _ADVICE.get(status, "Check `inputs` and their types; the server's log has the cause.")
        raise Refused(f"{self.name} {said}. {advice}", status)

    def _read(self, response: httpx.Response, deadline: float) -> bytearray:
        # One layer of gzip inflates a chunk a thousand times at most; anything else has no such bound.
        if response.headers.get("Content-Encoding", "").lower() not in ("", "identity", "gzip"):
            raise Garbled("is compressed in a way that was not asked for")
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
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
