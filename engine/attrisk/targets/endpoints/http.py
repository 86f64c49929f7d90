"""HTTP settings shared by endpoints and webhooks: where a request may go, and when it is tried again."""

import ipaddress
import random
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import tenacity

from attrisk import __version__

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0


class TransientError(Exception):
    """A request failed in a way that another try may not. The message says what the server did."""

    def __init__(self, what: str, response: httpx.Response | None = None) -> None:
        super().__init__(what)
        self.retry_after = retry_after(response.headers.get("Retry-After")) if response else None
        self.is_busy = self.retry_after is not None or (
            response is not None and response.status_code in (429, 503)
        )


def retrying(tries: int, pause: Callable[[TransientError, float], object]) -> tenacity.Retrying:
    """Make a caller that tries again after a `TransientError`, and raises the last one.

    Between tries it calls `pause` with the error and the seconds to wait: the server's wish, or a backoff.
    """

    def wait(state: Any) -> None:
        error = state.outcome.exception()
        pause(error, error.retry_after or backoff(state.attempt_number))

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=tenacity.stop_after_attempt(tries),
        before_sleep=wait,
        reraise=True,
    )


def connect(url: str, timeout: float, headers: Mapping[str, str] | None = None) -> httpx.Client:
    """Make a client that follows no redirect, and takes no proxy to this machine."""
    pool = httpx.Limits(max_connections=None, max_keepalive_connections=None)
    return httpx.Client(
        headers={"User-Agent": f"attrisk/{__version__}", "Accept-Encoding": "identity", **(headers or {})},
        timeout=timeout,
        limits=pool,
        follow_redirects=False,
        # With a transport of its own, httpx ignores HTTP_PROXY and still reads SSL_CERT_FILE.
        transport=httpx.HTTPTransport(limits=pool) if _is_loopback(httpx.URL(url).host) else None,
    )


def is_transient(status: int) -> bool:
    """Tell whether the same request may fare better later."""
    return status in (408, 425, 429) or (status >= 500 and status != 501)


def status_words(status: int) -> str:
    """Name a status in the standard's words. The server's own could hold anything."""
    return f"{status} {httpx.codes.get_reason_phrase(status)}".strip()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def retry_after(header: str | None) -> float | None:
    """Read the seconds that a Retry-After header asks for; None when it is absent or unreadable."""
    text = (header or "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def backoff(failures: int) -> float:
    """Choose a wait that doubles with each failure, with jitter so that threads do not return together."""
    return min(LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(failures - 1, 16)) * random.uniform(0.5, 1)
