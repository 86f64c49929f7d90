"""Build HTTP clients: which proxy a request takes, and which certificate authorities it trusts.

A proxy's URL often holds a password, so messages name its variable and never its value.
"""

import contextlib
import ipaddress
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import getproxies

import httpx

from attrisk.errors import InputError


@dataclass(frozen=True)
class Proxy:
    """A proxy that the environment names."""

    variable: str
    url: str = field(repr=False)


def client_for(url: str, *, ca_file: str | None = None, **options: Any) -> httpx.Client:
    """Make a client for requests to one URL's host. Further options are those of `httpx.Client`.

    With `ca_file`, it trusts the authorities in that PEM file and no others.
    """
    proxy, trusted = _proxy_for(url), _authorities(ca_file)
    try:
        # Left to read the environment, httpx proxies loopback, and raises on an IPv6 range in NO_PROXY.
        return httpx.Client(proxy=proxy.url if proxy else None, verify=trusted, trust_env=False, **options)
    except ImportError:
        if proxy is None:
            raise
        raise InputError(
            f"{proxy.variable} names a SOCKS proxy, which needs: pip install 'httpx[socks]'"
        ) from None


def requests_proxies(url: str) -> dict[str, str]:
    """Choose the same proxy as `client_for`, as the `proxies` of a library that is built on requests."""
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
