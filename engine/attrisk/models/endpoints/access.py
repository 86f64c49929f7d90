"""Get access to an endpoint: build the headers of its requests, and explain its refusals.

A secret may have been pasted where its path or variable belongs, so messages repeat as little as they can.

An error's body may echo records. It is searched for known causes, and no text of it is kept.
"""

import contextlib
import os
import re
from pathlib import Path

import httpx

from attrisk.core.errors import InputError
from attrisk.core.http_clients import TransientError, is_transient, status_words
from attrisk.spec.model import HEADER_VALUE, EndpointOptions

_MOST_TOKEN_BYTES = 1 << 16
_ADVICE = {
    404: "Check the URL and the model's name.",
    405: "Check the URL.",
    407: "The proxy wants a user name and password: put them in its URL in HTTP_PROXY.",
    413: "Lower batch_size.",
}

# Triton's words. It sends those about null with 500, or in older versions with 400.
_BATCH_LIMIT = re.compile(rb"inference request batch-size must be <= (\d{1,9}) for ")
_NULL_NUMBER = b"attempt to access JSON non-number as double"
_NULL_TEXT = b"attempt to access JSON non-string as string"


class RequestHeaders:
    """The headers that the spec asks for. A token file is read again for every request."""

    def __init__(self, options: EndpointOptions) -> None:
        self._token_file = options.token_file
        self._headers = {**options.headers}
        for name, variable in options.headers_env.items():
            self._headers[name] = _header_value(name, variable)
        if options.token_env is not None:
            source = f"token_env: the environment variable {options.token_env}"
            self._headers |= _bearer(os.environ.get(options.token_env, ""), source)
        if self._token_file is not None:
            self._headers |= _bearer_from(self._token_file)

    def current(self) -> dict[str, str]:
        """Give the headers for a request. While the token file is being replaced, the last token stands."""
        if self._token_file is not None:
            with contextlib.suppress(InputError):
                self._headers = self._headers | _bearer_from(self._token_file)
        return self._headers


def credential_advice(options: EndpointOptions) -> str:
    """Say what to do about a server that does not accept the credentials."""
    given = [key for key in ("token_env", "token_file", "headers_env") if getattr(options, key)]
    if not given:
        return "Give its credentials with token_env, token_file or headers_env."
    return f"Check the credentials from {' and '.join(given)}."


def _header_value(name: str, variable: str) -> str:
    source = f"headers_env: the environment variable for {name}"
    if not (value := os.environ.get(variable, "").strip()):
        raise InputError(f"{source} is not set. Export the header's value in it.")
    if not HEADER_VALUE.fullmatch(value):
        raise InputError(f"{source} holds characters that no header has. Set it again.")
    return value


def _bearer_from(path: str) -> dict[str, str]:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MOST_TOKEN_BYTES + 1)
    except (OSError, ValueError):
        raise InputError("token_file: the file cannot be read. Check its path and permissions.") from None
    if len(content) > _MOST_TOKEN_BYTES:
        raise InputError("token_file: the file is too large for a token. Check its path.")
    return _bearer(content.decode("utf-8-sig", "replace"), "token_file: the file")


def _bearer(text: str, source: str) -> dict[str, str]:
    if not (token := text.strip().removeprefix("Bearer ")):
        raise InputError(f"{source} holds no token. Put the token in it.")
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{source} holds spaces or characters that no token has. Put the token alone in it.")
    return {"Authorization": f"Bearer {token}"}


class Refused(InputError):
    """The server will not answer a request. Unless it is `Rejected`, other queries would fare no better."""


class Rejected(Refused):
    """The endpoint does not take these queries, and may take others."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NullNumberRejected(Rejected):
    """The server takes no null among numbers."""


class NullTextRejected(Rejected):
    """The server takes no null among texts."""


class ServerFailed(TransientError):
    """The server failed on a request. It may be broken, or the model may have failed on the queries."""


def error_for(name: str, response: httpx.Response, body: bytes, options: EndpointOptions) -> Exception:
    """Make the error for an answer other than 200 from the named endpoint, given its body's first bytes."""
    status = response.status_code
    said = f"answered {status_words(status)}"
    if limit := _BATCH_LIMIT.search(body):
        most = int(limit[1])
        return Refused(
            f"{name} {said}: the model's max_batch_size is {most}. Give this model `batch_size: {most}`."
        )
    if _NULL_NUMBER in body:
        return NullNumberRejected(f"{name} {said}: it takes no null among numbers.")
    if _NULL_TEXT in body:
        return NullTextRejected(f"{name} {said}: it takes no missing text.")
    if status == 500:
        cause = "as servers also do for columns that the model cannot take; its log has the cause"
        return ServerFailed(f"{said}, {cause}", response)
    if is_transient(status):
        return TransientError(said, response)
    if 300 <= status < 400:
        advice = "Redirects are not followed, since they would get the records: give the final URL."
    elif status in (401, 403):
        advice = credential_advice(options)
    elif status in _ADVICE:
        advice = _ADVICE[status]
    else:
        return Rejected(
            f"{name} {said}. Check `inputs` and their types; the server's log has the cause.", status
        )
    return Refused(f"{name} {said}. {advice}")
