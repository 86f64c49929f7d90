"""Run a command in a child process, so that something is left to name the cause if it crashes or hangs."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

from attrisk.errors import RunError
from attrisk.runtime.watchdog import Activity, Note, keep_note, stall_error

GRACE_SECONDS = 5.0  # in which a stalled child's own timer may end it in good order

_POLL_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1
_RESUME = "Finished units are kept, and the same command resumes."


@contextlib.contextmanager
def supervised() -> Iterator[None]:
    """Run the block in a forked child. Enter it early, while the process has one thread.

    The parent never enters the block. It exits with the child's status, or raises a `RunError` if the child
    did not come to its own end. Where there is no `fork`, the block just runs.
    """
    if not hasattr(os, "fork"):
        yield
        return
    note, parent = Note(), os.getpid()
    if child := os.fork():
        _supervise(child, note)
    end_with(parent)
    keep_note(note)
    try:
        yield
    finally:
        note.write(Activity(has_ended=True))


def end_with(parent: int) -> None:
    """Have this process killed when its parent ends, so that no orphan goes on holding a lock."""

    def end_if_orphaned() -> None:
        if os.getppid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch() -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            end_if_orphaned()

    if sys.platform == "linux":  # the kernel does it at once, even to native code that holds the interpreter
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=watch, daemon=True).start()
    end_if_orphaned()


def _supervise(child: int, note: Note) -> NoReturn:
    stalled: list[Activity] = []
    passed_on: set[int] = set()
    overdue = 0.0  # counted, and not read off the clock, since Ctrl-Z stops both processes

    def send(number: int, _: object = None) -> None:
        passed_on.add(number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)

    def check(*_: object) -> None:
        nonlocal overdue
        activity = note.read()
        overdue = overdue + _POLL_SECONDS if time.monotonic() > activity.deadline else 0
        if overdue > GRACE_SECONDS:
            stalled.append(activity)
            send(signal.SIGKILL)

    signal.signal(signal.SIGINT, send)
    signal.signal(signal.SIGTERM, send)
    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.setitimer(signal.ITIMER_REAL, 0)
    if stalled:
        raise stall_error(stalled[0].what)
    if -status in passed_on:
        raise RunError("Stopped. The same command resumes.")
    if not (activity := note.read()).has_ended:
        raise RunError(f"{activity.what or 'The command'} {_ending(status)}.\n{_RESUME}")
    sys.exit(status if status >= 0 else 128 - status)


def _ending(status: int) -> str:
    if status >= 0:
        return f"did not finish: a model or a library ended the process, with status {status}"
    if -status == signal.SIGKILL:
        return "was killed (SIGKILL), as the system does to a process that uses up the memory"
    return f"crashed in native code ({signal.strsignal(-status)})"
