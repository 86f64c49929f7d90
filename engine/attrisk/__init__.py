"""Audit what a tabular model gives away about the people in its training data.

The names in `__all__` are the whole public interface. They load on first use, so that commands start fast.
"""

import importlib
from typing import TYPE_CHECKING, Any

from attrisk.core.errors import AttriskError, InputError, RunError

if TYPE_CHECKING:
    from attrisk.api import audit, find_proxies, harden, run
    from attrisk.result import HardenResult, ProxyResult, Result, load

__version__ = "0.3.0"

__all__ = [
    "AttriskError",
    "HardenResult",
    "InputError",
    "ProxyResult",
    "Result",
    "RunError",
    "__version__",
    "audit",
    "find_proxies",
    "harden",
    "load",
    "run",
]

_HOMES = {
    **dict.fromkeys(("audit", "run", "harden", "find_proxies"), "api"),
    **dict.fromkeys(("load", "Result", "HardenResult", "ProxyResult"), "result"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'attrisk' has no attribute {name!r}")
    return getattr(importlib.import_module(f"attrisk.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
