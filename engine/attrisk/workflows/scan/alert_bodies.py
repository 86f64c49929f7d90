"""The body of an alert: our own JSON, or a message for a chat service in which users' text stays text."""

import html
from collections.abc import Callable
from itertools import accumulate

from attrisk import seeds
from attrisk.formats.history import Scan
from attrisk.report.scans_page import headline, scan_lines
from attrisk.report.text import shortened

MOST_RISES = 20

# These keep a message within Slack's 3,000 characters for a section, and Teams' 28 KB.
_LONGEST_LINE = 500
_MOST_CHARACTERS = 2_000
_MOST_LINES = 30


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
        **scan.model_dump(mode="json", exclude={"error", "alert"}),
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
