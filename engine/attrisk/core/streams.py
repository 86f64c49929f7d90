"""Standard output and error: attrisk's own words reach them, and nothing that the user's code prints.

A model, a trainer or a scorer may print records, from Python, from C or from a child process. So the
descriptors themselves lead nowhere for as long as a job runs, which costs a query nothing.
"""

import contextlib
import ctypes
import logging
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TextIO

from attrisk.core.errors import is_debugging

Name = Literal["stdout", "stderr"]

_LOCK = threading.Lock()
_JOBS: list[threading.Thread] = []
"""The thread of each job that is running. They share one silence, which the last to end lifts."""
_UNDO = contextlib.ExitStack()


class _Gate:
    """Stands for a standard stream during the silence. A library may keep it, so it works afterwards too."""

    def __init__(self, name: Name, descriptor: int) -> None:
        self._name, self._descriptor = name, descriptor
        self._outside: Any = None
        """Leads where the standard stream did."""
        self._sink: Any = None

    def __getattr__(self, attribute: str) -> Any:
        thread = threading.current_thread()
        may_pass = not _JOBS or (thread is threading.main_thread() and thread not in _JOBS)
        return getattr(self._outside if may_pass else self._sink, attribute)

    def shut(self, sink: int) -> None:
        """Lead the stream and its descriptor to `sink`, until `_UNDO` is closed."""
        stream = getattr(sys, self._name)
        stream = self._outside if stream is self else stream
        self._sink = _copy_of(sink, "utf-8", "backslashreplace")
        self._outside = stream or self._sink
        _UNDO.callback(setattr, self, "_outside", self._outside)
        with contextlib.suppress(AttributeError, OSError, ValueError):  # a notebook's has no descriptor
            if stream.fileno() == self._descriptor:
                self._outside = _copy_of(self._descriptor, stream.encoding, stream.errors)
        _UNDO.callback(setattr, sys, self._name, stream)
        setattr(sys, self._name, self)
        _flush(stream)
        if getattr(sys, f"__{self._name}__"):  # else the process began without it, and it is another file's
            saved = os.dup(self._descriptor)
            _UNDO.callback(os.close, saved)
            _UNDO.callback(os.dup2, saved, self._descriptor)
            os.dup2(sink, self._descriptor)
        _UNDO.callback(_flush, self._sink, self._outside)


_GATES: dict[Name, _Gate] = {"stdout": _Gate("stdout", 1), "stderr": _Gate("stderr", 2)}


@contextlib.contextmanager
def silenced(*, for_good: bool = False) -> Iterator[None]:
    """Discard what is printed within the block, or from then on. When debugging, it goes to standard error.

    Any other thread may be a model's, so only the main one can still print, if it runs no job.
    """
    thread = threading.current_thread()
    try:
        with _LOCK:
            _JOBS.append(thread)
            if len(_JOBS) == 1:
                _begin()
        yield
    finally:
        if not for_good:
            with _LOCK:
                try:
                    if len(_JOBS) == 1:
                        _UNDO.close()
                finally:
                    _JOBS.remove(thread)


def own_stream(name: Name) -> TextIO:
    """Give the stream for attrisk's own output."""
    stream: TextIO = _GATES[name]._outside if _JOBS else getattr(sys, name)
    return stream


def show(text: object, name: Name = "stdout") -> None:
    """Print attrisk's own output."""
    print(text, file=own_stream(name), flush=True)


def _begin() -> None:
    with Path(os.devnull).open("wb") as nowhere:
        for gate in _GATES.values():
            gate.shut(2 if is_debugging() else nowhere.fileno())
    log, handler = logging.getLogger("attrisk"), logging.StreamHandler(own_stream("stderr"))
    log.addHandler(handler)
    _UNDO.callback(log.removeHandler, handler)


def _copy_of(descriptor: int, encoding: str, errors: str) -> TextIO:
    """Open a stream to the same place. It closes once nobody has it, as a thread may be writing to it."""
    copy = open(os.dup(descriptor), "w", 1, encoding, errors, closefd=False)  # noqa: SIM115
    weakref.finalize(copy, os.close, copy.fileno()).atexit = False
    return copy


def _flush(*streams: Any) -> None:
    """Empty Python's buffers and C's, or their content would come out on the wrong side of the silence."""
    for stream in filter(None, (*streams, sys.__stdout__, sys.__stderr__)):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    if os.name == "posix":
        ctypes.CDLL(None).fflush(None)
