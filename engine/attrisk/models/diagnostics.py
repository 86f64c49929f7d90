"""Errors and warnings about a model, worded with a fix and without any record's values."""

import contextlib
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from attrisk.core.errors import InputError, RunError, is_debugging, kind_and_place, listing
from attrisk.formats.summary import Doubt
from attrisk.models.recipe import NoRecipe
from attrisk.policy.doubts import doubt
from attrisk.spec.model import WaivableCheck

_PACKAGES = {
    "sklearn": "scikit-learn",
    "imblearn": "imbalanced-learn",
    "onnx": "onnx onnxruntime",
    "onnxruntime": "onnx onnxruntime",
}
_KNOWN_CAUSES = (
    "could not convert string to float", "contains NaN", "contains infinity", "unknown categories",
    "feature names", "columns are missing", "not in index", "not fitted", "unsupported operand", "mismatch",
    "least populated class",
)  # fmt: skip
FILLER_ADVICE = 'Name what filled its blanks in training: `data.replace: {COLUMN: {"": FILLER}}`.'


class ModelError(RunError):
    """The model failed on a query, or gave an answer that makes no sense."""


class UntrustedError(InputError):
    """Loading the model would run code, and the spec does not allow that."""


class RereadError(InputError):
    """A model shows that a column must be read by other rules. The message names the setting for them."""

    def __init__(self, message: str, column: str = "", rules: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.column, self.rules = column, dict(rules or {})


@dataclass
class Diagnostics:
    """The warnings about one model, among them its doubts and the refusals that its spec waives."""

    waived: tuple[WaivableCheck, ...] = ()
    warnings: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def doubt(self, code: str, **facts: Any) -> None:
        """Warn of something that also keeps a policy from being met."""
        self.doubts.append(doubt(code, **facts))
        self.warn(self.doubts[-1].sentence)

    def refuse(self, check: WaivableCheck, problem: str, fix: str) -> None:
        """Raise `InputError` for a failed check, or only doubt if the spec waives it."""
        if check not in self.waived:
            raise InputError(f"{problem}\n{fix} To audit it as it is, give this model `waive: [{check}]`.")
        if check in ("overlap", "version"):  # which are not about the feed
            self.warn(doubt("check-waived", problem=problem).sentence)
        else:
            self.doubt("check-waived", problem=problem)


@contextlib.contextmanager
def naming_model(name: str) -> Iterator[None]:
    """Name the model in any refusal. Before the first work unit, a model that fails is bad input."""
    try:
        yield
    except RereadError as error:
        raise RereadError(with_model_name(name, str(error)), error.column, error.rules) from None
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


def error_summary_without_values(error: BaseException, columns: Iterable[object]) -> str:
    """Summarise an error by its type, its place and step, the columns that it names and any known cause.

    No other word of its message is kept: it may quote a record, in a form that the model has altered.
    """
    if isinstance(error, NoRecipe):  # which is in our own words
        return str(error)
    if is_debugging():
        return f"{kind_and_place(error)}: {error}"
    text = str(error)[:2_000]
    causes = [cause for cause in _KNOWN_CAUSES if cause.casefold() in text.casefold()]
    named = [name for name in columns if re.search(rf"""['"`]{re.escape(str(name))}['"`]""", text)]
    where = kind_and_place(error) + (f" in its {step}" if (step := _failed_step(error)) else "")
    return ", ".join([where, *causes[:1], *([f"about {listing(named)}"] if named else [])])


def _failed_step(error: BaseException) -> str | None:
    """Name the class of the step in which a fit failed: that which the innermost pipeline called."""
    step, is_next = None, True
    for frame, _ in traceback.walk_tb(error.__traceback__):
        part = frame.f_locals.get("self")
        is_fitting = step is not None or frame.f_code.co_name.lstrip("_").startswith("fit")
        if is_fitting and hasattr(type(part), "get_params"):
            has_steps = not {"steps", "transformers", "transformer_list"}.isdisjoint(
                getattr(part, "__dict__", ())
            )
            step, is_next = type(part).__name__ if is_next or has_steps else step, has_steps
    return step


def _first_line(error: BaseException) -> str:
    line = next(iter(str(error).strip().splitlines()), "")
    return re.sub(r"^(\[[\d:]+\] )?\S+\.(cc|cpp|cu|h):\d+: ", "", line)


def install_advice(error: ModuleNotFoundError) -> str:
    """Name a missing module, and the command that installs it."""
    module = (error.name or "").partition(".")[0]
    package = _PACKAGES.get(module, module)
    return f"the module {module!r}, which is not installed here. Install it with: pip install {package}"


def short_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Name some settings for people, without their pipeline's steps where that leaves them distinct."""
    short = {name.rpartition("__")[2]: value for name, value in settings.items()}
    return short if len(short) == len(settings) else dict(settings)
