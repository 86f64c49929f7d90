"""The errors that users see. A message names the cause and the fix, and never a record's values."""

import difflib
import errno
from collections.abc import Iterable
from enum import IntEnum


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


class InputError(AttriskError):
    """The spec, a table or a model cannot be audited as given. Trying again will not help."""

    exit_status = ExitStatus.BAD_INPUT


class RunError(AttriskError):
    """The audit stopped part-way. The same command resumes it."""


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest choice; empty when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names for a message: quoted, on one line, and cut short when they are many or long."""
    texts = [str(name) for name in names]
    shown = ", ".join(repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most} more"
