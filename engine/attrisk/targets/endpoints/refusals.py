"""Turn an endpoint's error status into an error of ours, which tells whether the queries caused it.

An error's body may echo records. It is searched for known causes, and no text of it is kept.
"""

import re

import httpx

from attrisk.errors import InputError
from attrisk.spec.model import EndpointOptions
from attrisk.targets.endpoints.credentials import credential_advice
from attrisk.targets.endpoints.http import TransientError, is_transient, status_words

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
