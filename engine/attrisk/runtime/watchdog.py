"""The stall limit for work in this process, and the note of what the process is doing.

A timer interrupts work that takes too long. Native code that never returns cannot be interrupted, so a
command also has a supervisor, which reads the note.
"""

import contextlib
import math
import mmap
import os
import signal
import struct
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from attrisk.core.errors import InputError, RunError

STALL_SECONDS = 1800.0
STALL_ADVICE = "If it is only slow, raise ATTRISK_STALL_SECONDS. The same command resumes."

_NOTE = struct.Struct("ddi500s")
_SECOND_LOOK_SECONDS = 0.05


def stall_seconds() -> float:
    """Read how long work may go without a result."""
    given = os.environ.get("ATTRISK_STALL_SECONDS")
    with contextlib.suppress(ValueError):
        if (seconds := float(given or STALL_SECONDS)) > 0:
            return seconds
    raise InputError(f"ATTRISK_STALL_SECONDS must be a number above 0, not {given!r}.")


def stall_error(what: str) -> RunError:
    return RunError(f"{what} has not finished in {stall_seconds():g} s.\n{STALL_ADVICE}")


@dataclass(frozen=True)
class Activity:
    """What a process is doing, in words that hold no record's values."""

    what: str = ""
    seconds: float = math.inf
    """How long it may take."""
    started: float = field(default_factory=time.monotonic)
    status: int = -1
    """The exit status, once the command has come to its own end, be that a result or an error."""


class Note:
    """An activity in memory that a forked process shares with its parent."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _NOTE.size)
        self.write(Activity())

    def write(self, activity: Activity) -> None:
        what = activity.what.encode(errors="replace")
        self._memory[:] = _NOTE.pack(activity.seconds, activity.started, activity.status, what)

    def read(self) -> Activity:
        *numbers, what = _NOTE.unpack(self._memory[:])
        return Activity(what.rstrip(b"\0").decode(errors="ignore"), *numbers)


@dataclass
class _Watch:
    note: Note | None = None
    has_timer: bool = False
    is_overdue: bool = False
    activities: list[tuple[str, float]] = field(default_factory=lambda: [("", math.inf)])
    """Each with its limit in seconds, the innermost last."""

    def restart(self, *_: object) -> None:
        what, seconds = self.activities[-1]
        self.is_overdue = False
        if self.note:
            self.note.write(Activity(what, seconds))
        if self.has_timer:
            signal.setitimer(signal.ITIMER_REAL, seconds if seconds < 1e8 else 0)


_WATCH = _Watch()


class _Stalled(KeyboardInterrupt):
    """Interrupts stalled work. No model or trial takes it for an error that it may catch."""


def keep_note(note: Note) -> None:
    """Write each activity of this process to a note from now on."""
    _WATCH.note = note


@contextlib.contextmanager
def doing(what: str, *, may_be_slow: bool = False) -> Iterator[None]:
    """Name what the main thread is doing, and hold it to the stall limit. An inner one's end is progress."""
    if not (_WATCH.note or _WATCH.has_timer) or threading.current_thread() is not threading.main_thread():
        yield
        return
    if outer := _WATCH.activities[-1][0]:
        what = f"{outer} ({what[0].lower()}{what[1:]})"
    _WATCH.activities.append((what, math.inf if may_be_slow else stall_seconds()))
    try:
        _WATCH.restart()
        yield
    finally:
        _WATCH.activities.pop()
        _WATCH.restart()


@contextlib.contextmanager
def stall_limit() -> Iterator[None]:
    """Interrupt any activity that passes the stall limit, with a `RunError`.

    That takes the main thread and the process's one timer. A program that uses the timer itself keeps it.
    """
    stall_seconds()
    if threading.current_thread() is not threading.main_thread() or not _is_timer_free():
        yield
        return

    def interrupt(*_: object) -> None:
        if _WATCH.is_overdue:
            raise _Stalled(_WATCH.activities[-1][0])
        # The time may have passed while the process was suspended. SIGCONT then comes next, and restarts it.
        _WATCH.is_overdue = True
        signal.setitimer(signal.ITIMER_REAL, _SECOND_LOOK_SECONDS)

    handlers = {signal.SIGALRM: interrupt, signal.SIGCONT: _WATCH.restart}
    handlers = {number: own for number, own in handlers.items() if signal.getsignal(number) is signal.SIG_DFL}
    for number, handler in handlers.items():
        signal.signal(number, handler)
    _WATCH.has_timer = True
    try:
        yield
    except _Stalled as stalled:
        raise stall_error(str(stalled)) from None
    finally:
        _WATCH.has_timer = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number in handlers:
            signal.signal(number, signal.SIG_DFL)


def _is_timer_free() -> bool:
    return (
        hasattr(signal, "setitimer")
        and signal.getsignal(signal.SIGALRM) is signal.SIG_DFL
        and not signal.getitimer(signal.ITIMER_REAL)[0]
    )
