"""The errors that users see, and their wording: the cause and the fix, and never a record's values."""

import difflib
import errno
import os
import re
import site
import sysconfig
import traceback
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any

# In an address: `?token=...`, `#token=...` and `;token=...`; all after `table.csv?`; and `user:password@`.
_SECRETS = re.compile(r"""([\w/][?#;])[^\s'"=]*=[^\s'"]*|(\.\w+[?#])[^\s'"]+|([\w.-]:)[^\s'"/@]+(?=@)""")


# Storage libraries raise a plain `OSError`, and tell what went wrong only in its message, some in colour.
_PASSING = re.compile(
    r"(?:HTTP status |status code(?:\x1b\[\d+m|\D){1,40})(?P<status>408|429|50[0234])\b"
    r"|AWS Error (?P<code>SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT"
    r"|NETWORK_CONNECTION(?!.*curlCode: (?:1|3|60|77),))"  # but for a malformed address or a bad certificate
    r"|error sending request|response body error"  # deltalake
)
_REFUSAL = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET)"
)

S3_ADVICE = "Check the bucket's name, the credentials, and AWS_REGION or AWS_ENDPOINT_URL."


class ExitStatus(IntEnum):
    """What a command's exit status means."""

    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    BREACHED = 3
    UNDECIDED = 4


class AttriskError(Exception):
    """The base of every error that attrisk raises on purpose."""

    exit_status = ExitStatus.FAILED
    result: Any = None
    """The audit's result, if only logging it to MLflow failed."""

    def __init__(self, *arguments: object) -> None:
        # An address that is mistaken for something else is still quoted, and its parameters may be tokens.
        super().__init__(*(_SECRETS.sub(r"\1\2\3...", a) if isinstance(a, str) else a for a in arguments))


class InputError(AttriskError):
    """The spec, a table or a model cannot be audited as given. Trying again will not help."""

    exit_status = ExitStatus.BAD_INPUT


class RunError(AttriskError):
    """The audit stopped part-way. The same command resumes it."""


def is_disk_full(error: BaseException) -> bool:
    """Tell whether an error means that the disk or the quota is full."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def passing_fault(error: BaseException | None) -> str | None:
    """Name the fault behind an error if it may pass by itself: a busy server, a timeout or a lost connection.

    The name holds none of the error's free text.
    """
    while error is not None:
        if fault := own_passing_fault(error):
            return fault
        error = error.__cause__ or error.__context__
    return None


def own_passing_fault(error: BaseException) -> str | None:
    """Do the same for this error alone, whatever was being handled when it was raised."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ConnectionResetError | ConnectionAbortedError):
        return "connection lost"
    if isinstance(error, OSError) and (found := _PASSING.search(str(error))):
        return f"HTTP status {found['status']}" if found["status"] else found["code"] or "connection lost"
    return None


def out_of_reach(what: object, fault: str) -> RunError:
    """Make the error for a passing fault. Its status tells a scheduler to try again."""
    return RunError(
        f"{what} is out of reach for now ({fault}).\n"
        "Try again: the same command resumes. If it lasts, check the address and the network."
    )


def raise_if_passing(error: BaseException, what: object) -> None:
    """Raise `RunError` if a failure to reach `what` may pass. Call it before blaming the input."""
    if fault := passing_fault(error):
        raise out_of_reach(what, fault) from None


def refusal_of(error: OSError, what: object) -> InputError | None:
    """Make the error for a refusal by object storage, which will last; None for any other failure."""
    found = _REFUSAL.search(str(error))
    return InputError(f"{what} was refused ({found[1]}).\n{S3_ADVICE}") if found else None


def is_debugging() -> bool:
    """Tell whether the user has asked for libraries' own errors, which may show records' values."""
    return bool(os.environ.get("ATTRISK_DEBUG"))


def kind_and_place(error: BaseException) -> str:
    """Name an error's type and where it was raised, without its message, which may quote records.

    If it passed through the user's own code, the place is the last line of that.
    """
    what = type(error).__name__
    if isinstance(error, ImportError) and error.name:
        what += f" for {error.name!r}"
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((one for one in reversed(frames) if _is_users(Path(one.filename))), frames[-1])
    return f"{what} at {Path(frame.filename).name}:{frame.lineno}"


def _is_users(file: Path) -> bool:
    installed = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    others = [Path(__file__).parents[1], *map(Path, installed)]
    return file.is_absolute() and not any(map(file.is_relative_to, others))


def explained(error: Exception) -> AttriskError:
    """Turn any error into one that may be shown to the user. When debugging, an unexpected one is raised."""
    if isinstance(error, AttriskError):
        return error
    if isinstance(error, OSError):
        if fault := passing_fault(error):
            return out_of_reach("The storage", fault)
        if refusal := refusal_of(error, "A request to S3"):
            return refusal
        cause = "The disk is full. Free some space" if is_disk_full(error) else f"{error}. Mend that"
        return RunError(f"{cause}, and the same command resumes.")
    if is_debugging():
        raise error
    if isinstance(error, MemoryError):
        return RunError(
            f"The memory ran out ({kind_and_place(error)}). Lower `sample`, or use a larger machine."
        )
    return RunError(
        f"unexpected {kind_and_place(error)}. Set ATTRISK_DEBUG=1 for the traceback, which may show "
        "records' values."
    )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Offer the nearest choice in a sentence with a leading space, or return nothing if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(names: Iterable[object], most: int = 8) -> str:
    """List names for a message: quoted, on one line, and cut short when they are many or long."""
    texts = [str(name) for name in names]
    shown = ", ".join(repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most} more"


def first_line(error: BaseException) -> str:
    """Give the first line of an error's message, which has the cause and not the fix."""
    return str(error).partition("\n")[0]


def one_line(error: Exception) -> str:
    """Put an error's message on one line, to stand in a warning."""
    return " ".join(str(error).split())
