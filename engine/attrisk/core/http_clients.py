"""HTTP settings for endpoints, webhooks and jobs: where a request may go, and when it is tried again.

A proxy's URL often holds a password, so messages name its variable and never its value.
"""

import contextlib
import ipaddress
import os
import random
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import httpx
import tenacity

from attrisk import __version__
from attrisk.core.errors import InputError

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 30.0


@dataclass(frozen=True)
class Proxy:
    """A proxy that the environment names."""

    variable: str
    url: str = field(repr=False)


def connect(url: str, timeout: float, ca_file: str | None = None) -> httpx.Client:
    """Make a client for requests to one URL's host. It follows no redirect.

    With `ca_file`, it trusts the authorities in that PEM file and no others.
    """
    proxy, trusted = _proxy_for(url), _authorities(ca_file)
    try:
        return httpx.Client(
            proxy=proxy.url if proxy else None,
            verify=trusted,
            # Left to read the environment, httpx proxies loopback, and raises on an IPv6 range in NO_PROXY.
            trust_env=False,
            headers={"User-Agent": f"attrisk/{__version__}", "Accept-Encoding": "identity"},
            timeout=timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            follow_redirects=False,
        )
    except ImportError:
        if proxy is None:
            raise
        raise InputError(
            f"{proxy.variable} names a SOCKS proxy, which needs: pip install 'httpx[socks]'"
        ) from None


def requests_proxies(url: str) -> dict[str, str]:
    """Choose the same proxy as `connect`, as the `proxies` of a library that is built on requests."""
    proxy = _proxy_for(url)
    return dict.fromkeys(("http", "https"), proxy.url if proxy else "")


def unreachable(url: str) -> str:
    """Say that a URL could not be reached, and name the variable of any proxy on the way."""
    proxy = _proxy_for(url)
    return "could not be reached" + (f" through the proxy in {proxy.variable}" if proxy else "")


def _proxy_for(url: str) -> Proxy | None:
    """Find a URL's proxy. This machine has none, and nor has a host that NO_PROXY lists."""
    target, settings = httpx.URL(url), getproxies()
    key = next((key for key in (target.scheme, "all") if settings.get(key)), None)
    exempt = settings.get("no", "").lower().replace(",", " ").split()
    if key is None or _is_this_machine(target.host) or any(_matches(entry, target) for entry in exempt):
        return None
    variable = f"{key}_proxy" if f"{key}_proxy" in os.environ else f"{key.upper()}_PROXY"
    address = settings[key] if "://" in settings[key] else f"http://{settings[key]}"
    with contextlib.suppress(ValueError, httpx.InvalidURL):
        parsed = httpx.Proxy(address).url
        if parsed.host.encode("idna") and 0 <= (parsed.port or 0) < 1 << 16:
            return Proxy(variable, address)
    raise InputError(f"{variable} is not a proxy's URL, such as http://proxy:3128. Correct it, or unset it.")


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".removesuffix(".").endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address


def _matches(entry: str, target: httpx.URL) -> bool:
    """Tell whether an entry of NO_PROXY covers a URL. It is `*`, an address, a range or a domain."""
    scheme, _, name = entry.rpartition("://")
    if scheme not in ("", "all", target.scheme):
        return False
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(target.host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    host = f"[{target.host}]" if ":" in target.host else target.host
    forms = host, f"{host}:{target.port or (443 if target.scheme == 'https' else 80)}"
    if name.startswith(("*", ".")):
        return any(form.endswith(name.removeprefix("*")) for form in forms)
    return any(f".{form}".endswith(f".{name}") for form in forms)


def _authorities(ca_file: str | None) -> ssl.SSLContext:
    try:
        if ca_file is None:
            return httpx.create_ssl_context()
        return ssl.create_default_context(cafile=Path(ca_file).expanduser())
    except (OSError, ValueError) as error:
        setting = "SSL_CERT_FILE" if ca_file is None else "ca_file"
        problem = "holds no certificate" if isinstance(error, ssl.SSLError) else "cannot be read"
        raise InputError(f"The file that {setting} names {problem}. Give the path of a PEM file.") from None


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
