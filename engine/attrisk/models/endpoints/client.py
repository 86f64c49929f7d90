"""Send JSON to one endpoint, within the run's limits on rate, size and number of queries.

Servers echo the rows that they were sent, and HTTP libraries quote headers in their errors. So no message
here holds a body, a header or the text of another library's exception. A secret may have been pasted where
its path or variable belongs, so messages repeat as little of those as they can.
"""

import contextlib
import json
import math
import os
import re
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import httpx

from attrisk.core import limits
from attrisk.core.errors import InputError, RunError
from attrisk.core.http_clients import (
    TransientError,
    connect,
    is_transient,
    retrying,
    status_words,
    unreachable,
)
from attrisk.models.adapter import QueryCount
from attrisk.spec.model import HEADER_VALUE, EndpointOptions, without_parameters

Request = TypeVar("Request")
Parsed = TypeVar("Parsed")

LONGEST_RETRY_AFTER = 600.0
RESUME = "The same command resumes the run."

_ERROR_BYTES = 4_096
_MOST_TOKEN_BYTES = 1 << 16
_ADVICE = {
    404: "Check the URL and the model's name.",
    405: "Check the URL.",
    407: "The proxy wants a user name and password: put them in its URL in HTTP_PROXY.",
    413: "Lower batch_size.",
}

# Triton's words. It sends those about null with 500, or in older versions with 400.
_BATCH_LIMIT = re.compile(rb"inference request batch-size must be <= (\d{1,9}) for ")
_NULL_NUMBER = b"attempt to access JSON non-number as double"
_NULL_TEXT = b"attempt to access JSON non-string as string"


class Garbled(Exception):
    """An answer that cannot be used. Its text describes the fault without quoting the answer."""


class QueryFailed(RunError):
    """The server kept failing on a request in a way that the queries in it may have caused."""


class Refused(InputError):
    """The server will not answer a request. Unless it is `Rejected`, other queries would fare no better."""


class Rejected(Refused):
    """The endpoint does not take these queries, and may take others."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NullNumberRejected(Rejected):
    """The server takes no null among numbers."""


class NullTextRejected(Rejected):
    """The server takes no null among texts."""


class ServerFailed(TransientError):
    """The server failed on a request. It may be broken, or the model may have failed on the queries."""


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
                    f"{count.sent:,}. Raise it, or lower queries.budget or membership.sample. "
                    "The answers so far are kept."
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
        raise self._error_for(response, body)

    def _error_for(self, response: httpx.Response, body: bytes) -> Exception:
        """Make the error for an answer other than 200, by any known cause in its body's first bytes."""
        name, status = self.name, response.status_code
        said = f"answered {status_words(status)}"
        if limit := _BATCH_LIMIT.search(body):
            most = int(limit[1])
            return Refused(
                f"{name} {said}: the model's max_batch_size is {most}. Give this model `batch_size: {most}`."
            )
        if _NULL_NUMBER in body:
            return NullNumberRejected(f"{name} {said}: it takes no null among numbers.")
        if _NULL_TEXT in body:
            return NullTextRejected(f"{name} {said}: it takes no missing text.")
        if status == 500:
            cause = "as servers also do for columns that the model cannot take; its log has the cause"
            return ServerFailed(f"{said}, {cause}", response)
        if is_transient(status):
            return TransientError(said, response)
        if 300 <= status < 400:
            advice = "Redirects are not followed, since they would get the records: give the final URL."
        elif status in (401, 403):
            advice = _credential_advice(self._options)
        elif status in _ADVICE:
            advice = _ADVICE[status]
        else:
            return Rejected(
                f"{name} {said}. Check `inputs` and their types; the server's log has the cause.", status
            )
        return Refused(f"{name} {said}. {advice}")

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


class RequestHeaders:
    """The headers that the spec asks for. A token file is read again for every request."""

    def __init__(self, options: EndpointOptions) -> None:
        self._token_file = options.token_file
        self._headers = {**options.headers}
        for name, variable in options.headers_env.items():
            self._headers[name] = _header_value(name, variable)
        if options.token_env is not None:
            source = f"token_env: the environment variable {options.token_env}"
            self._headers |= _bearer(os.environ.get(options.token_env, ""), source)
        if self._token_file is not None:
            self._headers |= _bearer_from(self._token_file)

    def current(self) -> dict[str, str]:
        """Give the headers for a request. While the token file is being replaced, the last token stands."""
        if self._token_file is not None:
            with contextlib.suppress(InputError):
                self._headers = self._headers | _bearer_from(self._token_file)
        return self._headers


def _credential_advice(options: EndpointOptions) -> str:
    """Say what to do about a server that does not accept the credentials."""
    given = [key for key in ("token_env", "token_file", "headers_env") if getattr(options, key)]
    if not given:
        return "Give its credentials with token_env, token_file or headers_env."
    return f"Check the credentials from {' and '.join(given)}."


def _header_value(name: str, variable: str) -> str:
    source = f"headers_env: the environment variable for {name}"
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"{source} is not set. Export the header's value in it.")
    if not HEADER_VALUE.fullmatch(value):
        raise InputError(f"{source} holds characters that no header has. Set it again.")
    return value


def _bearer_from(path: str) -> dict[str, str]:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MOST_TOKEN_BYTES + 1)
    except (OSError, ValueError):
        raise InputError("token_file: the file cannot be read. Check its path and permissions.") from None
    if len(content) > _MOST_TOKEN_BYTES:
        raise InputError("token_file: the file is too large for a token. Check its path.")
    return _bearer(content.decode("utf-8-sig", "replace"), "token_file: the file")


def _bearer(text: str, source: str) -> dict[str, str]:
    if not (token := text.strip().removeprefix("Bearer ")):
        raise InputError(f"{source} holds no token. Put the token in it.")
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{source} holds spaces or characters that no token has. Put the token alone in it.")
    return {"Authorization": f"Bearer {token}"}
