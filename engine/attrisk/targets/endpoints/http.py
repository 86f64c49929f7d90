"""HTTP settings shared by endpoints and webhooks: where a request may go, and when it is tried again."""

import random
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import tenacity

from attrisk import __version__
from attrisk.http_clients import client_for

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


def retrying(
    tries: int, pause: Callable[[TransientError, float], object], unless: type[Exception] | tuple[()] = ()
) -> tenacity.Retrying:
    """Make a caller that tries again after a `TransientError`, and raises the last one.

    Between tries it calls `pause` with the error and the seconds to wait: the server's wish, or a backoff.
    An error of the kind `unless` is raised at once.
    """

    def wait(state: Any) -> None:
        error = state.outcome.exception()
        pause(error, error.retry_after or backoff(state.attempt_number))

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError) & tenacity.retry_if_not_exception_type(unless),
        stop=tenacity.stop_after_attempt(tries),
        before_sleep=wait,
        reraise=True,
    )


def connect(url: str, timeout: float, ca_file: str | None = None) -> httpx.Client:
    """Make a client that follows no redirect."""
    return client_for(
        url,
        ca_file=ca_file,
        headers={"User-Agent": f"attrisk/{__version__}", "Accept-Encoding": "identity"},
        timeout=timeout,
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        follow_redirects=False,
    )


def is_transient(status: int) -> bool:
    """Tell whether the same request may fare better later."""
    return status in (408, 425, 429) or (status >= 500 and status != 501)


def status_words(status: int) -> str:
    """Name a status in the standard's words. The server's own could hold anything."""
    return f"{status} {httpx.codes.get_reason_phrase(status)}".strip()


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
