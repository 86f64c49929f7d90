"""Post alerts as JSON. The URL is often the secret itself, so it reaches no message, log or file."""

import html
import logging
import time

import httpx

from attrisk import seeds
from attrisk.errors import InputError
from attrisk.formats.history import Scan
from attrisk.report.scans import scan_lines
from attrisk.targets.endpoints.http import backoff, connect, is_passing, retry_after, status_words

TRIES = 3
TIMEOUT = 10.0
LONGEST_WAIT = 30.0
MOST_RISES = 20


class Undelivered(Exception):
    """Says what the webhook did, in words that hold neither its URL nor its answer."""

    def __init__(self, what: str, *, is_down: bool) -> None:
        super().__init__(what)
        self.is_down = is_down


class Webhook:
    def __init__(self, url: str) -> None:
        try:
            parsed = httpx.URL(url.strip())
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise InputError("The webhook is not a URL. It must start with http:// or https:// and a host.")
        self._url = str(parsed)

    def deliver(self, name: str, scan: Scan) -> None:
        for attempt in range(1, TRIES + 1):
            try:
                response = self._post(_alert(name, scan))
            except httpx.HTTPError:
                what, wait = "could not be reached", None
            else:
                if response.is_success:
                    return
                what = f"answered {status_words(response.status_code)}"
                wait = retry_after(response.headers.get("Retry-After"))
                if not is_passing(response.status_code):
                    raise Undelivered(what, is_down=False)
            if attempt < TRIES:
                time.sleep(min(wait or backoff(attempt), LONGEST_WAIT))
        raise Undelivered(what, is_down=True)

    def _post(self, alert: object) -> httpx.Response:
        log = logging.getLogger("httpx")  # which writes every request's URL
        was_disabled, log.disabled = log.disabled, True
        try:
            with (
                connect(self._url, TIMEOUT) as client,
                client.stream("POST", self._url, json=alert) as response,
            ):
                return response
        finally:
            log.disabled = was_disabled


def _alert(name: str, scan: Scan) -> dict[str, object]:
    """An error's message stays at home, since it can name paths, hosts and categories."""
    shown = scan.model_copy(update={"error": None, "rises": scan.rises[:MOST_RISES]})
    return {
        "format_version": 1,
        "id": seeds.digest(name, scan.number, scan.time.isoformat())[:32],
        # Chat services read `text` as markup, in which <...> can call a whole channel.
        "text": html.escape("attrisk: " + "\n".join(scan_lines(name, shown)), quote=False),
        "audit": name,
        **shown.model_dump(mode="json", exclude={"error", "alert"}),
    }
