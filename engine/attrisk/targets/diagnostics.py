"""Errors and warnings about a model, worded with a fix and without any record's values."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from attrisk.errors import InputError, RunError
from attrisk.spec.model import WaivableCheck

_PACKAGES = {
    "sklearn": "scikit-learn",
    "imblearn": "imbalanced-learn",
    "onnx": "onnx onnxruntime",
    "onnxruntime": "onnx onnxruntime",
}


class ModelError(RunError):
    """The model failed on a query, or gave an answer that makes no sense."""


class UntrustedError(InputError):
    """Loading the model would run code, and the spec does not allow that."""


@dataclass
class Diagnostics:
    """The warnings about one model, among them the refusals that its spec waives."""

    waived: tuple[WaivableCheck, ...] = ()
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def refuse(self, check: WaivableCheck, problem: str, fix: str) -> None:
        """Raise `InputError` for a failed check, or only warn if the spec waives it."""
        if check not in self.waived:
            raise InputError(f"{problem}\n{fix} To audit it as it is, give this model `waive: [{check}]`.")
        self.warn(f"{problem} This check is waived, so the audit may understate the leak.")


@contextlib.contextmanager
def naming_model(name: str) -> Iterator[None]:
    """Name the model in any refusal. Before the first work unit, a model that fails is bad input."""
    try:
        yield
    except (InputError, ModelError) as error:
        kind = type(error) if isinstance(error, UntrustedError) else InputError
        raise kind(with_model_name(name, str(error))) from None


def with_model_name(name: str, text: str) -> str:
    """Start a message with the model's name, unless it does already."""
    prefix = f"Model {name!r}: "
    return text if text.startswith(prefix) else prefix + text


def error_summary(error: BaseException) -> str:
    """Summarise a library's error in a few printable words, without its time stamp and source position."""
    line = "".join(letter if letter.isprintable() else " " for letter in _first_line(error)[:160]).strip(
        " .:"
    )
    return f"{type(error).__name__}: {line}" if line else type(error).__name__


def error_summary_without_values(error: BaseException, frame: pd.DataFrame) -> str:
    """Summarise an error on a query, without the offending values that libraries quote."""
    names = {str(name) for name in frame.columns}
    text = _first_line(error)[:2_000]
    for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        for value in {str(value).strip() for value in column.dropna().unique()} - names:
            if value and value in text:
                text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "...", text)

    def keep_names(found: re.Match[str]) -> str:
        return found[0] if found[0][1:-1] in names else "..."

    text = re.sub(r"""(?<!\w)'[^']*'|"[^"]*"|(?<!\w)-?\d[\d.e+-]*""", keep_names, text)
    return f"{type(error).__name__}: {text[:200].strip(' :')}" if text else type(error).__name__


def _first_line(error: BaseException) -> str:
    line = next(iter(str(error).strip().splitlines()), "")
    return re.sub(r"^(\[[\d:]+\] )?\S+\.(cc|cpp|cu|h):\d+: ", "", line)


def install_advice(error: ModuleNotFoundError) -> str:
    """Name a missing module, and the command that installs it."""
    module = (error.name or "").partition(".")[0]
    package = _PACKAGES.get(module, module)
    return f"the module {module!r}, which is not installed here. Install it with: pip install {package}"
