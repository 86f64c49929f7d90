"""The base of every folder that attrisk writes to: whether it is ours, and its lock for one run.

The lock dies with its process, so a killed run never blocks the next.
"""

import _thread
import contextlib
import os
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

import filelock

from attrisk.core.errors import InputError, RunError, is_disk_full, raise_if_passing
from attrisk.core.locations import DRAFT_SUFFIX, Guard, Location

LOCK_NAME = "_lock"
_HARMLESS = (LOCK_NAME, "lost+found", ".DS_Store")

RENEW_SECONDS = 3.0
LAPSE_SECONDS = 30.0
SETTLE_SECONDS = 1.0


@dataclass(frozen=True)
class Folder(ABC):
    """A folder of attrisk's own, on a disk or in object storage. It keeps out of anybody else's."""

    location: Location
    require_lock: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)
    """Raises if the folder was claimed, and another run has taken it over. Every write calls it first."""

    TITLE: ClassVar[str]
    """What kind of folder it is, for messages."""
    ENTRIES: ClassVar[Set[str] | None] = None
    """All that it may hold once it is marked as ours; None for anything."""
    EARLY_ENTRIES: ClassVar[Set[str]] = frozenset()
    """What it may hold before it is marked."""
    IS_PRIVATE: ClassVar[bool] = True
    """Whether a folder that exists already is closed to other users."""

    def __truediv__(self, name: str) -> Location:
        return self.location / name

    def __str__(self) -> str:
        return str(self.location)

    @abstractmethod
    def is_marked(self) -> bool:
        """Tell whether an earlier run has left the file that marks the folder as this kind."""

    def check(self) -> None:
        """Raise `InputError` unless the folder is new, empty or of this kind. Nothing is written."""
        if self.location.is_file():
            raise InputError(f"{self} is a file. Give a new or empty folder.")
        others = {name for name in self.location.names() if not _is_harmless(name)} - self.EARLY_ENTRIES
        if others and self.is_marked():
            others -= others if self.ENTRIES is None else self.ENTRIES
        if others:
            raise InputError(
                f"{self} is not {self.TITLE}: it holds other files, such as {min(others)!r}. "
                "Give a new or empty folder."
            )

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Self]:
        """Make the folder, open to its owner alone, and keep other runs out of it."""
        self.check()
        try:
            self.location.make_folder()
            if self.IS_PRIVATE:
                _close_to_others(self.location, 0o700)
        except OSError as error:
            raise_if_passing(error, self)
            kind = RunError if is_disk_full(error) else InputError
            reason = os.strerror(error.errno) if error.errno else "refused"
            raise kind(f"{self} cannot be written to ({reason}). Give another folder.") from None
        with locked(self.location) as require_lock:
            yield replace(self, require_lock=require_lock)

    def refuse_newer(self, version: int, newest: int) -> None:
        """Raise `InputError` if a later release wrote the folder in a format that this one does not know."""
        if version > newest:
            raise InputError(f"{self} has format version {version}, which is newer. Upgrade attrisk.")

    def write(self, file: Location, content: bytes) -> None:
        """Write or replace one of its files in one step."""
        self.require_lock()
        file.parent.make_folder()
        file.write_bytes(content, self.require_lock)
        _protect(file)

    def commit(self, source: Location, file: Location) -> None:
        """Move a file into its place, where it appears whole or not at all."""
        self.require_lock()
        _protect(source)
        file.parent.make_folder()
        source.move_to(file, self.require_lock)

    def remove(self, entry: Location) -> None:
        """Remove one of its files or folders, if it is there."""
        self.require_lock()
        entry.remove(self.require_lock)

    def remove_if_empty(self, entry: Location) -> None:
        """Remove a folder that holds no file, other than Python's bytecode."""
        if entry.is_folder() and all("__pycache__" in name for name in entry.files()):
            self.remove(entry)


def _protect(file: Location) -> None:
    """Close a table to other users, since it tells of single records and its folder may have to stay open."""
    if file.name.endswith(".parquet"):
        _close_to_others(file, 0o600)


def _close_to_others(entry: Location, mode: int) -> None:
    """Set the mode of a file or folder on a disk, unless it has another owner, as a mounted volume does."""
    if entry.is_local:
        with contextlib.suppress(PermissionError):
            Path(entry.path).chmod(mode)


def _is_harmless(name: str) -> bool:
    """Tell whether an entry is the lock, a write that was cut short, or the file system's own."""
    return name in _HARMLESS or (name.startswith(".") and name.endswith(DRAFT_SUFFIX))


def locked(folder: Location) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Hold the folder, making it if need be. An `InputError` says that another run has it.

    Call what this yields before each write. It raises `RunError` if another run has taken the folder over.
    """
    return _file_locked(folder) if folder.is_local else _leased(folder)


def _in_use(folder: Location) -> InputError:
    return InputError(f"Another run is using {folder}. Wait for it to end, or choose another folder.")


@contextlib.contextmanager
def _file_locked(folder: Location) -> Iterator[Callable[[], None]]:
    path = Path(folder.path) / LOCK_NAME
    lock = filelock.FileLock(path, timeout=0, mode=0o600, thread_local=False)
    try:
        folder.make_folder()
        lock.acquire()
    except filelock.Timeout:
        raise _in_use(folder) from None
    except OSError as error:
        raise_if_passing(error, folder)
        kind = RunError if is_disk_full(error) else InputError
        raise kind(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    try:
        yield lambda: None  # nobody can take a file lock away
    finally:
        with contextlib.suppress(OSError):  # Windows removes no file that is open
            path.unlink()
        lock.release()


class _Lease:
    """A lock on object storage. Its holder keeps rewriting it and others watch, so clocks need not agree."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._file = folder, folder / LOCK_NAME
        self._holder = uuid.uuid4().hex.encode()
        self.released, self.lost = threading.Event(), threading.Event()

    def take(self) -> None:
        first = self._read()

        def is_held() -> bool:
            if (seen := self._read()) not in (first, None) and not self._is_ours():
                raise _in_use(self._folder)
            return seen is not None

        # Looks are counted, not seconds: while the store is out, the holder cannot renew.
        for _ in range(round(3 * LAPSE_SECONDS / RENEW_SECONDS) if first is not None else 0):
            time.sleep(RENEW_SECONDS / 3)
            if not is_held():
                break
        # pyarrow has no conditional write. Of runs that start together, the last to write wins.
        self._write(is_held)
        time.sleep(SETTLE_SECONDS)
        if not self._is_ours():
            raise _in_use(self._folder)

    def keep(self, interrupt: bool) -> None:
        while not self.released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError, RunError):  # the run meets an outage that lasts by itself
                self.require()
                self._write(self.require)
            if self.lost.is_set():
                if interrupt and not self.released.is_set():
                    _thread.interrupt_main()
                return

    def require(self) -> None:
        """Raise unless the lease is still ours. It is read anew, since a stalled run may not know yet."""
        if self.lost.is_set() or not self._is_ours():
            self.lost.set()
            raise RunError(
                f"Another run took over {self._folder} while this one was stalled or cut off."
            ) from None

    def give_back(self) -> None:
        with contextlib.suppress(OSError, RunError):  # then it lapses
            if self._is_ours():
                self._file.remove(self.require)

    def _is_ours(self) -> bool:
        return (self._read() or b"").startswith(self._holder)

    def _read(self) -> bytes | None:
        try:
            return self._file.read_bytes()
        except FileNotFoundError:
            return None

    def _write(self, guard: Guard) -> None:
        """Write with no draft: a lease that is cut short only lapses."""
        self._file.create(b"%b %b\n" % (self._holder, uuid.uuid4().hex.encode()), guard)


@contextlib.contextmanager
def _leased(folder: Location) -> Iterator[Callable[[], None]]:
    lease = _Lease(folder)
    try:
        lease.take()
    except OSError as error:
        raise_if_passing(error, folder)
        raise InputError(
            f"Cannot write to {folder}: {error}\nCheck the bucket, the credentials and AWS_ENDPOINT_URL."
        ) from error
    in_main_thread = threading.current_thread() is threading.main_thread()
    keeper = threading.Thread(target=lease.keep, args=(in_main_thread,), daemon=True)
    keeper.start()
    try:
        yield lease.require
    finally:
        lease.released.set()
        keeper.join()
        if lease.lost.is_set():
            lease.require()
        lease.give_back()
