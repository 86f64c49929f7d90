"""Build the headers of an endpoint's requests from the spec, the environment and a token file.

A secret may have been pasted where its path or variable belongs, so messages repeat as little as they can.
"""

import contextlib
import os
import re
from pathlib import Path

from attrisk.errors import InputError
from attrisk.spec.model import HEADER_VALUE, EndpointOptions

_MOST_TOKEN_BYTES = 1 << 16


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
