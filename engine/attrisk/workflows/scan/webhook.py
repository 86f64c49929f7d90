"""Post alerts as JSON. The URL is often the secret itself, so it reaches no message, log or file."""

import logging
import time

import httpx

from attrisk.errors import InputError
from attrisk.formats.history import Scan
from attrisk.http_clients import unreachable
from attrisk.targets.endpoints.http import TransientError, connect, is_transient, retrying, status_words
from attrisk.workflows.scan.alert_bodies import alert_body

TRIES = 3
TIMEOUT = 10.0
LONGEST_WAIT = 30.0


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
