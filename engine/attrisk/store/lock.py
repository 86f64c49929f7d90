"""Lock a folder for one run. The lock dies with its process, so a killed run never blocks the next."""

import _thread
import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from attrisk.core.errors import InputError, RunError, is_disk_full, raise_if_passing
from attrisk.core.locations import Location

LOCK_NAME = "_lock"

RENEW_SECONDS = 3.0
LAPSE_SECONDS = 30.0
SETTLE_SECONDS = 1.0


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
        seen, deadline = self._read(), time.monotonic() + LAPSE_SECONDS
        while seen is not None and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 3)
            before, seen = seen, self._read()
            if seen not in (before, None):
                raise _in_use(self._folder)
        # pyarrow has no conditional write. Of runs that start together, the last to write wins.
        self._write()
        time.sleep(SETTLE_SECONDS)
        if not self._is_ours():
            raise _in_use(self._folder)

    def keep(self, interrupt: bool) -> None:
        while not self.released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):  # the store may be back before the lease lapses
                if not self._is_ours():
                    self.lost.set()
                    if interrupt and not self.released.is_set():
                        _thread.interrupt_main()
                    return
                self._write()

    def require(self) -> None:
        """Raise unless the lease is still ours. It is read anew, since a stalled run may not know yet."""
        if self.lost.is_set() or not self._is_ours():
            self.lost.set()
            raise RunError(
                f"Another run took over {self._folder} while this one was stalled or cut off."
            ) from None

    def give_back(self) -> None:
        with contextlib.suppress(OSError):  # then it lapses
            if self._is_ours():
                self._file.remove()

    def _is_ours(self) -> bool:
        return (self._read() or b"").startswith(self._holder)

    def _read(self) -> bytes | None:
        try:
            return self._file.read_bytes()
        except FileNotFoundError:
            return None

    def _write(self) -> None:
        with self._file.create() as file:  # with no draft: a lease that is cut short only lapses
            file.write(b"%b %b\n" % (self._holder, uuid.uuid4().hex.encode()))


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
        lease.give_back()
        if lease.lost.is_set():
            lease.require()
