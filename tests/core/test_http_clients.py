"""Which requests take a proxy. Every name and address here leads to a server on loopback."""

import os
import socket
import subprocess
import sys
import traceback

import pandas as pd
import pytest

from attrisk.core import http_clients as http
from attrisk.core.errors import InputError, RunError
from attrisk.core.http_clients import connect
from attrisk.models.endpoints.adapter import open_endpoint
from attrisk.spec.model import EndpointOptions
from attrisk.workflows.scan.webhook import Webhook
from tests.models.endpoints.servers import Server
from tests.runtime.servers import free_ports
from tests.support import run_command
from tests.workflows.scan.support import scanner_of, write_spec

PASSWORD = "pw-never-shown"
FRAME = pd.DataFrame({"age": [40]})


@pytest.fixture(scope="module")
def servers():
    answer, version = lambda body: {"predictions": [1]}, {"ray_version": "2.52.0"}
    with Server(answer, version) as origin, Server(answer, version) as proxy:
        yield origin, proxy


@pytest.fixture(autouse=True)
def routes(servers, monkeypatch):
    """Name the proxy in the environment, and give a function that lists who has been asked."""
    origin, proxy = servers
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: resolve("127.0.0.1", *rest, **more))
    for server in servers:
        server.requests.clear()
        server.fetches.clear()
    named = {"direct": origin, "proxy": proxy}
    return lambda: [name for name, server in named.items() if server.requests or server.fetches]


@pytest.fixture
def port(servers):
    return servers[0].server_port


def ask(url):
    return open_endpoint(f"{url}/invocations", EndpointOptions(retries=0)).predict(FRAME)


def alert(url, folder):
    return scanner_of(folder / "history", webhook=Webhook(url)).scan([write_spec(folder, "down")]).problems


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.8.9.10", "[::1]", "[::ffff:127.0.0.1]", "localhost", "LocalHost.", "0.0.0.0"]
)
def test_this_machine_is_never_proxied(routes, port, host):
    ask(f"http://{host}:{port}")
    assert routes() == ["direct"]


@pytest.mark.parametrize(
    ("host", "exempt", "route"),
    [
        ("models.test", "", "proxy"),
        ("localhost.test", "", "proxy"),
        ("models.test", "fd00::/8,::1/128,[::2],:::,a:b", "proxy"),
        ("models.test", "fd00::/8, Models.Test", "direct"),
        ("models.test", "other.test,*", "direct"),
        ("eu.models.test", "models.test", "direct"),
        ("eu.models.test", "*.models.test", "direct"),
        ("models.test", ".models.test", "proxy"),
        ("mymodels.test", "models.test", "proxy"),
        ("models.test", "models.test:{port}", "direct"),
        ("models.test", "models.test:1", "proxy"),
        ("models.test", "http://models.test", "direct"),
        ("models.test", "https://models.test", "proxy"),
        ("192.0.2.7", "2001:db8::/32,192.0.2.0/24", "direct"),
        ("192.0.2.7", "192.0.2.128/25", "proxy"),
        ("[2001:db8::7]", "2001:db8::/32", "direct"),
        ("[2001:db8::7]", "[2001:db8::7]:{port}", "direct"),
        ("[2001:db8::7]", "fd00::/8", "proxy"),
    ],
)
def test_another_host_is_proxied_unless_it_is_listed(routes, port, monkeypatch, host, exempt, route):
    monkeypatch.setenv("NO_PROXY", exempt.format(port=port))
    with connect(url := f"http://{host}:{port}", 5) as client:
        client.get(url)
    assert routes() == [route]


@pytest.mark.parametrize(("host", "route"), [("127.0.0.1", "direct"), ("other.test", "proxy")])
@pytest.mark.parametrize("user", ["endpoint", "webhook"])
def test_endpoints_and_webhooks_take_the_same_route(routes, port, monkeypatch, tmp_path, user, host, route):
    monkeypatch.setenv("NO_PROXY", "fd00::/8")
    url = f"http://{host}:{port}"
    assert ask(url) if user == "endpoint" else not alert(url, tmp_path)
    assert routes() == [route]


def test_the_ray_token_for_this_machine_goes_to_no_proxy(servers):
    origin, proxy = servers
    # In a process of its own, since Ray keeps the first token that it reads.
    code = f"from attrisk.runtime.jobs_api import JobsApi; JobsApi('{origin.url}'); JobsApi('head.test:8265')"
    settings = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "ray-token", "NO_PROXY": "fd00::/8"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True, timeout=120)
    assert {request.headers["Authorization"] for request in origin.fetches} == {"Bearer ray-token"}
    assert {request.headers["Host"] for request in proxy.fetches} == {"head.test:8265"}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HTTP_PROXY", f"ftp://me:{PASSWORD}@proxy.test"),
        ("http_proxy", f"http://me:{PASSWORD}/x@proxy.test"),
        ("HTTP_PROXY", f"http://me:{PASSWORD}@"),
        ("HTTP_PROXY", f"me:{PASSWORD}@proxy.test:99999"),
        ("HTTP_PROXY", f"me:{PASSWORD}@proxy..test"),
        ("ALL_PROXY", f"socks5://me:{PASSWORD}@proxy.test"),
    ],
)
def test_an_unusable_proxy_is_named_by_its_variable(routes, port, monkeypatch, variable, value):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.delenv("HTTP_PROXY")
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=f"^{variable} ") as caught:
        ask(f"http://models.test:{port}")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert not routes()
    ask(f"http://127.0.0.1:{port}")
    assert routes() == ["direct"]


def test_a_scan_refuses_an_unusable_proxy_before_it_audits(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("HTTPS_PROXY", f"ftp://me:{PASSWORD}@proxy.test")
    history = tmp_path / "history"
    status, _, said = run_command(
        capsys, "scan", "a.yaml", "--history", history, "--webhook", "https://h.test"
    )
    assert (status, "HTTPS_PROXY" in said, PASSWORD in said, history.exists()) == (2, True, False, False)


def test_a_proxy_that_is_down_is_named_by_its_variable(port, monkeypatch, tmp_path):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0.001)
    monkeypatch.setenv("HTTP_PROXY", f"http://me:{PASSWORD}@127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(RunError, match="reached through the proxy in HTTP_PROXY"):
        ask(f"http://models.test:{port}")
    assert "through the proxy in HTTP_PROXY" in alert(f"http://models.test:{port}", tmp_path)[0]
