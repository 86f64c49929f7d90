"""Run a command in a child process, so that something is left to name the cause if it crashes or hangs."""

import contextlib
import ctypes
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from attrisk.core.errors import ExitStatus, RunError, explained, kind_and_place
from attrisk.core.streams import show
from attrisk.runtime.watchdog import Activity, Note, keep_note, stall_error

GRACE_SECONDS = 5.0  # in which a stalled child's own timer may end it in good order
STOP_SECONDS = 20.0  # in which a child that was told to stop may shut Ray down

_POLL_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1
_RESUME = "Finished units are kept, and the same command resumes."
_ECHO_SECONDS = 1.0  # Ctrl-C reaches a command twice: from the terminal, and from its supervisor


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
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the launcher ignores it, the child's status is lost
    if child := os.fork():
        _supervise(_Child(child, note))
    end_with(parent)
    keep_note(note)
    status: int = ExitStatus.DONE
    try:
        yield
    except BaseException as error:
        status = _status_after(error)
        raise
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        # Python now waits for every thread, and a model's own may never end.
        note.write(Activity(seconds=GRACE_SECONDS, status=status))


def _status_after(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return error.code or ExitStatus.DONE
    return explained(error).exit_status if isinstance(error, Exception) else ExitStatus.FAILED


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


@dataclass
class _Child:
    """The supervised process. Its times are counted in polls, since Ctrl-Z stops both processes."""

    pid: int
    note: Note
    activity: Activity = field(default_factory=Activity)
    busy_for: float = 0.0
    stopping_for: float | None = None
    is_stalled: bool = False

    def stop(self, number: int, _: object) -> None:
        """Pass a signal on. Native code does not heed it, so a later one kills."""
        self._send(signal.SIGKILL if (self.stopping_for or 0) > 1 else number)
        self.stopping_for = self.stopping_for or 0.0

    def poll(self, *_: object) -> None:
        earlier, self.activity = self.activity, self.note.read()
        self.busy_for = self.busy_for + _POLL_SECONDS if self.activity == earlier else 0
        self.is_stalled |= self.busy_for > self.activity.seconds + GRACE_SECONDS
        if self.stopping_for is not None:
            self.stopping_for += _POLL_SECONDS
        if self.is_stalled or (self.stopping_for or 0) > STOP_SECONDS:
            self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)


def _supervise(child: _Child) -> NoReturn:
    signal.signal(signal.SIGINT, child.stop)
    signal.signal(signal.SIGTERM, child.stop)
    signal.signal(signal.SIGALRM, child.poll)
    signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)
    status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
    signal.setitimer(signal.ITIMER_REAL, 0)
    if (activity := child.note.read()).status >= 0:
        sys.exit(status if status >= 0 else activity.status)
    if child.is_stalled:
        raise stall_error(activity.what)
    if child.stopping_for is not None and status < 0:
        raise RunError("Stopped. The same command resumes.")
    raise RunError(f"{activity.what or 'The command'} {_ending(status)}.\n{_RESUME}")


def _ending(status: int) -> str:
    if status >= 0:
        return f"did not finish: a model or a library ended the process, with status {status}"
    if -status == signal.SIGKILL:
        return "was killed (SIGKILL), as the system does to a process that uses up the memory"
    return f"crashed in native code ({signal.strsignal(-status)})"


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Turn Ctrl-C, SIGTERM and `sys.exit()` into a `RunError`, and `os._exit()` into a failure.

    A command then stops its workers and frees its lock, and never ends with status 0 before it is done.
    """
    end, process, stopped_at = os._exit, os.getpid(), -math.inf

    def end_as_failure(status: int) -> NoReturn:
        if os.getpid() == process:  # forked children end this way on purpose
            show("attrisk: A model or a library ended the process. The audit is not done.", "stderr")
            status = ExitStatus.FAILED
        end(status)

    def stop(*_: object) -> None:
        nonlocal stopped_at
        if time.monotonic() - stopped_at > _ECHO_SECONDS:
            stopped_at = time.monotonic()
            raise KeyboardInterrupt

    before = {signal.SIGTERM: signal.signal(signal.SIGTERM, stop)}
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        before[signal.SIGINT] = signal.signal(signal.SIGINT, stop)
    os._exit = end_as_failure
    try:
        yield
    except KeyboardInterrupt:
        raise RunError("Stopped. The same command resumes.") from None
    except SystemExit as error:
        raise RunError(f"A model or a library tried to end the process ({kind_and_place(error)}).") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        os._exit = end
