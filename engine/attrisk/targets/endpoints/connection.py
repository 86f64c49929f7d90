"""The HTTP settings that keep a request from reaching anyone but its addressee."""

import ipaddress
from collections.abc import Mapping

import httpx

from attrisk.version import __version__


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
