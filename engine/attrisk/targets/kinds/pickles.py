"""Pickle and joblib files. They run code when they are loaded, so the spec must trust them."""

import contextlib
import io
import re
import sys
from typing import Any

import joblib

from attrisk.errors import InputError
from attrisk.targets.adapter import Adapter
from attrisk.targets.failures import install_advice
from attrisk.targets.kinds.scikit_files import restore
from attrisk.targets.stored import Stored


def load(stored: Stored) -> Adapter:
    stored.need_trust("is a pickle")
    return restore(stored, lambda: _unpickle(stored))


def _unpickle(stored: Stored) -> Any:
    """A class that the training script defined is looked for in the modules under `imports:`."""
    main = sys.modules["__main__"]
    with contextlib.ExitStack() as lent:
        while True:
            try:
                return joblib.load(io.BytesIO(stored.content))
            except ModuleNotFoundError as error:
                raise InputError(
                    f"{stored} needs {install_advice(error)}\n"
                    "If it is your own module, put it beside the spec and list it under `imports:`."
                ) from None
            except AttributeError as error:
                symbol = _symbol_of_main(str(error))
                if symbol is None or hasattr(main, symbol):
                    raise
                owner = next((module for module in stored.code.modules() if hasattr(module, symbol)), None)
                if owner is None:
                    raise InputError(
                        f"{stored} needs {symbol!r}, which the training script defined in __main__.\n"
                        "Put that definition in a module beside the spec, and list it under `imports:`."
                    ) from None
                setattr(main, symbol, getattr(owner, symbol))
                lent.callback(delattr, main, symbol)


def _symbol_of_main(message: str) -> str | None:
    found = re.search(r"attribute '(\w+)", message)
    is_of_main = "__main__" in message or repr(sys.modules["__main__"]) in message
    return found[1] if found and is_of_main else None
