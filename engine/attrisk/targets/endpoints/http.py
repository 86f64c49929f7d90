"""HTTP settings shared by endpoints and webhooks: where a request may go, and when it is tried again."""

import ipaddress
import random
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from attrisk import __version__

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0


def connect(url: str, timeout: float, headers: Mapping[str, str] | None = None) -> httpx.Client:
    """A client that follows no redirect, and takes no proxy to this machine."""
    pool = httpx.Limits(max_connections=None, max_keepalive_connections=None)
    return httpx.Client(
        headers={"User-Agent": f"attrisk/{__version__}", "Accept-Encoding": "identity", **(headers or {})},
        timeout=timeout,
        limits=pool,
        follow_redirects=False,
        # With a transport of its own, httpx ignores HTTP_PROXY and still reads SSL_CERT_FILE.
        transport=httpx.HTTPTransport(limits=pool) if _is_loopback(httpx.URL(url).host) else None,
    )


def is_passing(status: int) -> bool:
    """Whether the same request may fare better later."""
    return status in (408, 425, 429) or (status >= 500 and status != 501)


def status_words(status: int) -> str:
    """A status in the standard's words; the server's own could hold anything."""
    return f"{status} {httpx.codes.get_reason_phrase(status)}".strip()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for; None when it is absent or unreadable."""
    text = (header or "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())


def backoff(failures: int) -> float:
    """A wait that doubles with each failure, with jitter so that threads do not return together."""
    return min(LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(failures - 1, 16)) * random.uniform(0.5, 1)
