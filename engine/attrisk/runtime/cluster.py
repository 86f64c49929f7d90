"""Joins a Ray cluster that is already running."""

import contextlib
import socket
from collections.abc import Iterator

import ray

from attrisk.errors import InputError
from attrisk.runtime.session import connected
from attrisk.runtime.shipping import PACKAGE, in_a_job

TOKEN_ADVICE = "Set RAY_AUTH_TOKEN to the cluster's token, or RAY_AUTH_MODE=disabled if it has none."


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    """Connect to the cluster whose head is at `host:port`, or with `auto` to the one on this machine."""
    if address != "auto":
        _require_listening(address)
    # A job has brought its code already, and Ray refuses to merge two lists of modules.
    runtime_env = None if in_a_job() else {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(connected(address=address, runtime_env=runtime_env))
        except ray.exceptions.AuthenticationError as error:
            raise InputError(f"The token for {address} is missing or wrong.\n{TOKEN_ADVICE}") from error
        except (ConnectionError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            if not reason:  # how older versions of Ray report a wrong token
                raise InputError(
                    f"The Ray cluster at {address} did not let us in.\n{TOKEN_ADVICE}"
                ) from error
            raise InputError(
                f"Cannot join the Ray cluster at {address}: {reason}\n"
                "Run this on one of its nodes, with their Ray and Python versions, or use `attrisk submit`."
            ) from error
        yield


def _require_listening(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(
            f"--address takes `auto` or the head's host:port, such as 10.0.0.5:6379, not {address!r}.\n"
            "For a dashboard's http:// address, use `attrisk submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error.strerror or error}). Check its host and port."
        ) from error
