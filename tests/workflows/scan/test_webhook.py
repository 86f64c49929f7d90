"""Alerts: when they are sent, that none is lost, and that the URL stays secret."""

import logging

import pytest

from attrisk.targets.endpoints import http
from attrisk.workflows.scan.webhook import Webhook
from tests.runtime.servers import free_ports
from tests.support import status_of
from tests.targets.endpoints.servers import Response, Server
from tests.workflows.scan.support import scanner_of, write_spec

SECRET = "T0-never-shown"
BREACH = {"max_exposure": 0.1}


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF", 0.001)
    with Server() as server:
        yield server


def scan(tmp_path, url, skill, **keys):
    scanner = scanner_of(tmp_path / "history", webhook=url and Webhook(f"{url}/{SECRET}"))
    return scanner.scan([write_spec(tmp_path, skill, **keys)])


def test_a_breach_or_a_failure_alerts_and_a_skip_does_not_repeat_it(tmp_path, hook):
    scan(tmp_path, hook.url, 0.3)
    for skill in (0.3, 0.3, "down"):
        scan(tmp_path, hook.url, skill, policy=BREACH)
    alerts = [request.body for request in hook.requests]
    assert [(each["number"], each["exit_status"], each["policy"]) for each in alerts] == [
        (2, 3, "breached"),
        (4, 1, None),
    ]
    assert "The model is down" not in str(alerts)


def test_a_busy_webhook_is_tried_again(tmp_path, hook):
    hook.script.extend([Response(status=429, headers={"Retry-After": "0"}), Response(status=503)])
    assert not scan(tmp_path, hook.url, "down").problems
    assert len(hook.requests) == 3


@pytest.mark.parametrize("status", [None, 307, 404, 500])
def test_an_undelivered_alert_fails_scans_until_it_is_delivered(tmp_path, hook, caplog, status):
    caplog.set_level(logging.INFO)
    scan(tmp_path, hook.url, 0.2)
    hook.answer = lambda body: Response(SECRET.encode(), status, {"Location": f"{hook.url}/elsewhere"})
    broken = hook.url if status else f"http://127.0.0.1:{free_ports(1)[0]}"
    rounds = [scan(tmp_path, url, 0.5) for url in (broken, broken, None)]
    assert [each.exit_status for each in rounds] == [3, 1, 1]
    assert all("Could not deliver 1 alert" in each.problems[0] for each in rounds)
    assert "alert not delivered" in (tmp_path / "history" / "index.html").read_text()

    hook.answer, refused = lambda body: Response(status=204), len(hook.requests)
    assert [scan(tmp_path, hook.url, 0.5).exit_status for _ in range(2)] == [0, 0]
    assert len(hook.requests) == refused + 1
    assert {(request.path, request.body["id"]) for request in hook.requests} == {
        (f"/{SECRET}", hook.requests[-1].body["id"])
    }
    assert SECRET not in f"{rounds}{caplog.text}"
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()
    ]


def test_an_alert_survives_a_stop_during_its_delivery(tmp_path, hook, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Webhook, "deliver", stop)
    with pytest.raises(KeyboardInterrupt):
        scan(tmp_path, hook.url, 0.3, policy=BREACH)
    assert len(scanner_of(tmp_path / "history").history.audit_history("audit").read().pending) == 1


def test_a_refused_alert_does_not_block_later_ones(tmp_path, hook):
    hook.answer = lambda body: Response(status=400 if body["number"] == 1 else 200)
    scan(tmp_path, hook.url, "down")
    (scan_log,) = scan(tmp_path, hook.url, "down").scan_logs
    assert [each.alert for each in scan_log.scans] == ["pending", "delivered"]


def test_a_name_cannot_call_a_chat_channel(tmp_path, hook):
    scan(tmp_path, hook.url, "down", name="<!channel>")
    assert hook.requests[0].body["text"] == "attrisk: &lt;!channel&gt;: failed"


@pytest.mark.parametrize(
    "url", [f"hooks/{SECRET}", f"http://127.0.0.1:{SECRET}/", f"ftp://127.0.0.1/{SECRET}"]
)
def test_a_malformed_url_is_refused_without_showing_it(tmp_path, monkeypatch, capsys, url):
    monkeypatch.setenv("ATTRISK_WEBHOOK", url)
    assert status_of("scan", "audit.yaml", "--history", tmp_path / "history") == 2
    assert SECRET not in "".join(capsys.readouterr())
    assert not (tmp_path / "history").exists()
