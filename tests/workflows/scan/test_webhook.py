"""Alerts: when they are sent, that none is lost, and that the URL stays secret."""

import html
import json
import logging
import re

import pytest

from attrisk.core import http_clients as http
from attrisk.workflows.scan import audit_process
from attrisk.workflows.scan.webhook import Webhook
from tests.models.endpoints.servers import Response, Server
from tests.runtime.servers import free_ports
from tests.support import status_of
from tests.workflows.scan.support import PlantedAudit, scanner_of, write_spec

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


def test_the_default_body_has_the_released_fields(tmp_path, hook):
    scan(tmp_path, hook.url, 0.3, policy=BREACH)
    fields = "format_version id text audit number time outcome exit_status run policy findings rises"
    assert set(hook.requests[0].body) == set(fields.split())


def slack_lines(body):
    (section,) = body.pop("blocks")
    text = section["text"].pop("text")
    assert section == {"type": "section", "text": {"type": "plain_text", "emoji": False}}
    assert body == {"text": "attrisk: baseline; policy breached"}
    assert (len(text) <= 3_000, "<" in text) == (True, False)
    return html.unescape(text).split("\n")


def teams_lines(body):
    (attachment,) = body.pop("attachments")
    card = attachment.pop("content")
    assert body == {"type": "message"}
    assert attachment == {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None}
    assert (card["type"], card["version"]) == ("AdaptiveCard", "1.2")
    runs = [run for block in card["body"] if block["type"] == "RichTextBlock" for run in block["inlines"]]
    assert all(run["type"] == "TextRun" and "{{" not in run["text"] for run in runs)
    return [run["text"].replace("\u200b", "") for run in runs]


def google_chat_lines(body):
    (card,) = body.pop("cardsV2")
    assert body == {"fallbackText": "attrisk: baseline; policy breached"}  # it rejects unknown fields
    text = card["card"]["sections"][0]["widgets"][0]["textParagraph"]["text"]
    assert set(re.findall("<[^>]*>?", text)) == {"<br>"}
    return [html.unescape(line) for line in text.split("<br>")]


READERS = {"slack": slack_lines, "teams": teams_lines, "google-chat": google_chat_lines}
MARKUP = "<!channel> <users/all> <at>Al</at> [a](b) *c* &lt; {{{DATE(2017-02-14T06:08:39Z)}}"


@pytest.mark.parametrize(
    ("service", "by_variable"), [("slack", False), ("teams", True), ("google-chat", False)]
)
def test_a_chat_service_gets_its_own_body_with_names_as_text(
    tmp_path, hook, monkeypatch, service, by_variable
):
    monkeypatch.setattr(
        audit_process, "audit_in_subprocess", lambda spec, out, **_: PlantedAudit()(spec, out)
    )
    monkeypatch.setenv("ATTRISK_WEBHOOK_FORMAT", service if by_variable else "json")
    spec = write_spec(tmp_path, 0.3, name=MARKUP, sensitive=MARKUP, policy=BREACH)
    options = ["--webhook", hook.url, *([] if by_variable else ["--webhook-format", service])]
    assert status_of("scan", spec, "--history", tmp_path / "history", *options) == 3
    title, finding = READERS[service](hook.requests[0].body)
    assert title == f"attrisk: {MARKUP}: baseline; policy breached"
    assert finding.startswith(f"  tree, {MARKUP}: ")


@pytest.mark.parametrize("service", READERS)
def test_a_long_alert_is_cut_to_what_the_service_takes(tmp_path, hook, service):
    (scan_log,) = scan(tmp_path, None, 0.3, policy=BREACH).scan_logs
    (last,) = scan_log.scans
    for name in ("a", "&" * 5_000, "\N{GRINNING FACE}" * 5_000):
        many = (last.findings[0].model_copy(update={"model": name}),) * 500
        Webhook(hook.url, service).deliver(name, last.model_copy(update={"findings": many}))
        body = hook.requests[-1].body
        assert len(json.dumps(body)) < 28_000
        *lines, rest = READERS[service](body)
        assert rest == f"  and {501 - len(lines)} more in the report"


def test_an_unknown_format_is_refused_with_the_known_ones(tmp_path, capsys):
    assert status_of("scan", "audit.yaml", "--history", tmp_path, "--webhook-format", "discord") == 2
    assert "google-chat" in capsys.readouterr().err


@pytest.mark.parametrize(
    "url", [f"hooks/{SECRET}", f"http://127.0.0.1:{SECRET}/", f"ftp://127.0.0.1/{SECRET}"]
)
def test_a_malformed_url_is_refused_without_showing_it(tmp_path, monkeypatch, capsys, url):
    monkeypatch.setenv("ATTRISK_WEBHOOK", url)
    assert status_of("scan", "audit.yaml", "--history", tmp_path / "history") == 2
    assert SECRET not in "".join(capsys.readouterr())
    assert not (tmp_path / "history").exists()
