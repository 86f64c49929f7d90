"""Post alerts, as our own JSON or as a chat message in which users' text stays text."""

import html
import logging
import time
from collections.abc import Callable
from itertools import accumulate

import httpx

from attrisk.core import seeds
from attrisk.core.errors import InputError
from attrisk.core.http_clients import (
    TransientError,
    connect,
    is_transient,
    retrying,
    status_words,
    unreachable,
)
from attrisk.core.text import shortened
from attrisk.formats.history import Scan
from attrisk.report.scans_page import headline, scan_lines

MOST_RISES = 20

# These keep a message within Slack's 3,000 characters for a section, and Teams' 28 KB.
_LONGEST_LINE = 500
_MOST_CHARACTERS = 2_000
_MOST_LINES = 30
TRIES = 3
TIMEOUT = 10.0
LONGEST_WAIT = 30.0


def alert_body(webhook_format: str, name: str, scan: Scan) -> dict[str, object]:
    """Build an alert's body. It leaves out an error's message, which can name paths, hosts and categories."""
    shown = scan.model_copy(update={"error": None, "rises": scan.rises[:MOST_RISES]})
    return _BUILDERS[webhook_format](name, shown)


def _json(name: str, scan: Scan) -> dict[str, object]:
    return {
        "format_version": 1,
        "id": seeds.digest(name, scan.number, scan.time.isoformat())[:32],
        "text": _escaped("attrisk: " + "\n".join(scan_lines(name, scan))),
        "audit": name,
        **scan.model_dump(mode="json", exclude={"error", "alert", *["mlflow"] * (not scan.mlflow)}),
    }


def _slack(name: str, scan: Scan) -> dict[str, object]:
    """Build a section of plain text. The outer `text` is for notifications, and holds none of the user's."""
    text = {"type": "plain_text", "text": _escaped("\n".join(_chat_lines(name, scan))), "emoji": False}
    return {"text": f"attrisk: {headline(scan)}", "blocks": [{"type": "section", "text": text}]}


def _teams(name: str, scan: Scan) -> dict[str, object]:
    """Build an Adaptive Card of text runs, which unlike text blocks are not read as Markdown."""
    # A zero-width space keeps {{DATE(...)}} from being formatted.
    runs = [
        {"type": "TextRun", "text": line.replace("{{", "{\u200b{\u200b")} for line in _chat_lines(name, scan)
    ]
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [run]} for run in runs],
    }
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "attachments": [attachment]}


def _google_chat(name: str, scan: Scan) -> dict[str, object]:
    """Build a card. Its text is HTML, which can be escaped; a plain message's markup cannot."""
    paragraph = {"textParagraph": {"text": "<br>".join(map(_escaped, _chat_lines(name, scan)))}}
    card = {"cardId": "attrisk", "card": {"sections": [{"widgets": [paragraph]}]}}
    return {"fallbackText": f"attrisk: {headline(scan)}", "cardsV2": [card]}


def _chat_lines(name: str, scan: Scan) -> list[str]:
    """Describe a scan in as many lines as every service takes, and count those that are left out."""
    first, *details = (shortened(line, _LONGEST_LINE) for line in scan_lines(name, scan))
    lines = [f"attrisk: {first}", *details]
    sizes = accumulate(len(_escaped(line)) for line in lines[:_MOST_LINES])
    kept = max(1, sum(size <= _MOST_CHARACTERS for size in sizes))
    return lines[:kept] + ([f"  and {len(lines) - kept} more in the report"] if kept < len(lines) else [])


def _escaped(text: str) -> str:
    """Escape what chat services read as markup, in which <...> can call a whole channel."""
    return html.escape(text, quote=False)


_BUILDERS: dict[str, Callable[[str, Scan], dict[str, object]]] = {
    "json": _json,
    "slack": _slack,
    "teams": _teams,
    "google-chat": _google_chat,
}


class Undelivered(Exception):
    """Says what the webhook did, in words that hold neither its URL nor its answer."""

    def __init__(self, what: str, *, is_down: bool) -> None:
        super().__init__(what)
        self.is_down = is_down


class Webhook:
    """The address that alerts are posted to, and the format that it takes."""

    def __init__(self, url: str, webhook_format: str = "json") -> None:
        try:
            parsed = httpx.URL(url.strip())
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise InputError("The webhook is not a URL. It must start with http:// or https:// and a host.")
        self._url, self._format = str(parsed), webhook_format
        connect(self._url, TIMEOUT).close()  # refuses an unusable proxy now, and not at the first alert

    def deliver(self, name: str, scan: Scan) -> None:
        """Post the alert about one scan of the named audit, or raise `Undelivered`."""
        try:
            retrying(TRIES, lambda _, seconds: time.sleep(min(seconds, LONGEST_WAIT)))(
                self._post, alert_body(self._format, name, scan)
            )
        except TransientError as error:
            raise Undelivered(str(error), is_down=True) from None

    def _post(self, alert: object) -> None:
        log = logging.getLogger("httpx")  # which writes every request's URL
        was_disabled, log.disabled = log.disabled, True
        try:
            with (
                connect(self._url, TIMEOUT) as client,
                client.stream("POST", self._url, json=alert) as response,
            ):
                what = f"answered {status_words(response.status_code)}"
        except httpx.HTTPError:
            raise TransientError(unreachable(self._url)) from None
        finally:
            log.disabled = was_disabled
        if is_transient(response.status_code):
            raise TransientError(what, response)
        if not response.is_success:
            raise Undelivered(what, is_down=False)
