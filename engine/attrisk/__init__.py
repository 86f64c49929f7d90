"""Audit what a tabular classifier gives away about the people in its training data.

The names in `__all__` are the whole public interface. They load on first use, so that commands start fast.
"""

import importlib
from typing import TYPE_CHECKING, Any

from attrisk.errors import AttriskError, InputError, RunError
from attrisk.version import __version__

if TYPE_CHECKING:
    from attrisk.jobs.api import audit, run
    from attrisk.jobs.proxies import ProxyResult, find_proxies
    from attrisk.jobs.result import Result, load

__all__ = [
    "AttriskError",
    "InputError",
    "ProxyResult",
    "Result",
    "RunError",
    "__version__",
    "audit",
    "find_proxies",
    "load",
    "run",
]

_HOMES = {
    "audit": "api",
    "run": "api",
    "load": "result",
    "Result": "result",
    "find_proxies": "proxies",
    "ProxyResult": "proxies",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'attrisk' has no attribute {name!r}")
    return getattr(importlib.import_module(f"attrisk.jobs.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
