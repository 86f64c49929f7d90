"""A file or folder, on a disk or in object storage, behind one small interface."""

import contextlib
import functools
import itertools
import logging
import os
import random
import re
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import pyarrow as pa
from pyarrow import fs

from attrisk.core.errors import (
    S3_ADVICE,
    InputError,
    RunError,
    out_of_reach,
    own_passing_fault,
    passing_fault,
    refusal_of,
)

DRAFT_SUFFIX = ".draft"
"""Ends the name of a hidden file or folder that is not yet whole."""

PROBE_NAME = "_probe"
"""The folder through which a cluster's nodes show that they share a location. A kill can leave it behind."""

OUTAGE_SECONDS = 300.0
"""How long a request waits for object storage that has answered before."""
PAUSE_SECONDS = 2.0

STORES: dict[str, Literal["up", "awaited", "given up"]] = {}
"""The endpoints that have answered, here or in the driver."""

Value = TypeVar("Value")
Guard = Callable[[], object]

_TRUE_REGION = re.compile(r"the bucket is located in '([\w-]+)'")  # in pyarrow's error

_log = logging.getLogger("attrisk")


class _Outlasted(RunError, TimeoutError):
    """An outage has lasted longer than a request waits."""


def know_stores(endpoints: Iterable[str]) -> None:
    """Take another process's word that these stores exist, so that an outage does not pass for a typo."""
    for endpoint in endpoints:
        STORES.setdefault(endpoint, "up")


def _endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or ""


def _is_stopping() -> bool:
    """Tell whether the main thread is cleaning up after Ctrl-C or SIGTERM."""
    handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    return isinstance(
        handled[1] if isinstance(handled, tuple) else handled, KeyboardInterrupt
    )  # a tuple in 3.11


def _remote(scheme: str, bucket: str) -> Any:
    if scheme != "s3":
        raise InputError(f"{scheme}:// is not supported. Give a path or an s3:// address.")
    return _s3(bucket, tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))


@functools.lru_cache(maxsize=16)
def _s3(bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """Make a client for the bucket. New settings make a new client."""
    given = dict(settings)
    endpoint = _endpoint() or None
    region = given.get("AWS_REGION") or given.get("AWS_DEFAULT_REGION")
    try:
        # Built by hand because `from_uri` asks AWS for the bucket's region even when the store is elsewhere.
        region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
        store = fs.S3FileSystem(endpoint_override=endpoint, region=region)
        other = _other_region(store, bucket)
        return fs.S3FileSystem(endpoint_override=endpoint, region=other) if other else store
    except (OSError, ValueError) as error:
        if passing_fault(error):
            raise
        raise InputError(f"Cannot reach s3://{bucket}: {error}\n{S3_ADVICE}") from error


def _other_region(store: Any, bucket: str) -> str | None:
    """Ask the store whether the bucket lies elsewhere: `AWS_REGION` often names the machine's region."""
    try:
        store.get_file_info(bucket)
    except OSError as error:
        if found := _TRUE_REGION.search(str(error)):
            return found[1]
        if passing_fault(error):  # a policy may refuse this question, and still allow the files
            raise
    return None


@dataclass(frozen=True)
class Location:
    """An absolute path or an `s3://` address. It holds no credentials, so it may travel to workers.

    It waits out an outage of object storage: see `patiently`. A `guard` is called before each further attempt
    to change something, since another run may have taken the folder meanwhile.
    """

    uri: str

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> "Location":
        text = os.fspath(given)
        if "://" not in text:
            return cls(Path(text).expanduser().resolve().as_posix())
        bucket = text.partition("://")[2].partition("/")[0]
        if not bucket or "@" in bucket:
            raise InputError("Write an address as s3://bucket/name. Credentials come from the environment.")
        return cls(text.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.uri

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.uri, () if self.is_local else tuple(STORES))

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def path(self) -> str:
        """The name that `filesystem` knows it by."""
        return self.uri if self.is_local else self.uri.partition("://")[2]

    @property
    def filesystem(self) -> Any:
        if self.is_local:
            return fs.LocalFileSystem()
        return _remote(self.uri.partition("://")[0], self.path.partition("/")[0])

    def patiently(self, request: Callable[[], Value], guard: Guard | None = None) -> Value:
        """Repeat a request for up to `OUTAGE_SECONDS` while it meets a fault that may pass.

        A store that has never answered is not waited for, since its address may be wrong, and neither is one
        that was given up on. The fault stays an `OSError`, so that callers can hand the work on.
        """
        if self.is_local:
            return request()
        endpoint, deadline = _endpoint(), time.monotonic() + OUTAGE_SECONDS
        while True:
            may_wait = STORES.get(endpoint, "given up") != "given up" and not _is_stopping()
            try:
                answer = request()
            except OSError as error:
                if not (may_wait and (fault := own_passing_fault(error))):
                    raise
            else:
                STORES[endpoint] = "up"
                return answer
            if time.monotonic() >= deadline:
                STORES[endpoint] = "given up"
                raise _Outlasted(
                    str(out_of_reach(self, f"{fault} on {socket.gethostname()}, for {OUTAGE_SECONDS:g} s"))
                )
            if STORES[endpoint] == "up":
                STORES[endpoint] = "awaited"
                _log.warning("S3 is out of reach (%s). Waiting for up to %g s.", fault, OUTAGE_SECONDS)
            time.sleep(random.uniform(0.5, 1) * PAUSE_SECONDS)
            if guard:
                guard()

    def is_file(self) -> bool:
        return bool(self._look_up(self.path).type == fs.FileType.File)

    def is_folder(self) -> bool:
        return bool(self._look_up(self.path).type == fs.FileType.Directory)

    def stamp(self) -> tuple[int, int]:
        """Look up a file's size, and when it was last changed. Both are -1 if there is no such file."""
        info = self._look_up(self.path)
        return (info.size, info.mtime_ns or 0) if info.is_file else (-1, -1)

    def names(self) -> list[str]:
        """List the files and folders directly inside, sorted; empty when there is no such folder."""
        selector = fs.FileSelector(self.path, allow_not_found=True)
        return sorted(info.base_name for info in self._look_up(selector))

    def files(self) -> list[str]:
        """List every file below, relative to this folder and sorted."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        found = self._look_up(selector)
        return sorted(info.path[len(self.path) :].lstrip("/") for info in found if info.is_file)

    def open(self) -> Any:
        """Open the file for reading, as a seekable `pyarrow.NativeFile`.

        It is not for a reader with threads of Arrow's own. Those abort the process if they call Python while
        it exits, so they take `open_plainly` and `resumed`.
        """
        file = self.open_plainly()
        return file if self.is_local else pa.PythonFile(_PatientFile(self, file), "r")

    def open_plainly(self) -> Any:
        """Open the file so that its reads wait for no outage."""
        return self.patiently(lambda: self.filesystem.open_input_file(self.path))

    def resumed(self, read: Callable[[], Iterable[Value]]) -> Iterator[Value]:
        """Yield what `read` gives. After an outage it is called again, and what it gave before is skipped."""
        unbroken: list[Iterator[Value]] = []

        def take(skipped: int) -> list[Value]:
            rest = unbroken.pop() if unbroken else itertools.islice(read(), skipped, None)
            taken = list(itertools.islice(rest, 1))
            unbroken.append(rest)
            return taken

        given = itertools.count()
        while taken := self.patiently(functools.partial(take, next(given))):
            yield from taken

    def create(self, content: Any, guard: Guard | None = None) -> None:
        """Write a file. Its folder must exist, and it is visible before it is whole."""

        def write() -> None:
            with self.filesystem.open_output_stream(self.path, compression=None) as file:
                file.write(content)

        self.patiently(write, guard)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def write_bytes(self, content: bytes, guard: Guard | None = None) -> None:
        """Replace the file in one step, so that a reader sees the old content or the new.

        S3 needs the draft too: pyarrow cannot abandon an upload, and stores whatever it has when interrupted.
        """
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex}{DRAFT_SUFFIX}"
        try:
            draft.create(content, guard)
            draft.move_to(self, guard)
        except BaseException:
            with contextlib.suppress(OSError, InputError, RunError):
                draft.remove()
            raise

    def make_folder(self) -> None:
        """Make the folder and its missing parents, open to their owner alone. Object storage needs none."""
        if self.is_local:
            if not Path(self.parent.path).exists():
                self.parent.make_folder()
            Path(self.path).mkdir(mode=0o700, exist_ok=True)

    def move_to(self, destination: "Location", guard: Guard | None = None) -> None:
        """Move a file. It appears at the destination whole or not at all."""
        attempts = itertools.count()

        def move() -> None:
            if not next(attempts) or self.is_file():  # or else only the answer was lost
                self.filesystem.move(self.path, destination.path)

        self.patiently(move, guard)

    def remove(self, guard: Guard | None = None) -> None:
        """Remove the file, or the folder with all it holds, if it is there."""

        def remove() -> None:
            kind = self.filesystem.get_file_info(self.path).type
            if kind == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind == fs.FileType.File:
                self.filesystem.delete_file(self.path)

        with contextlib.suppress(FileNotFoundError):
            self.patiently(remove, guard)

    def _look_up(self, what: Any) -> Any:
        try:
            return self.patiently(lambda: self.filesystem.get_file_info(what))
        except OSError as error:
            if refusal := refusal_of(error, self):
                raise refusal from error
            raise


def _arrived(uri: str, endpoints: Iterable[str]) -> Location:
    know_stores(endpoints)
    return Location(uri)


@dataclass
class _PatientFile:
    """An open object. Each read is a request of its own, and one that fails leaves the position as it was."""

    location: Location
    file: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)

    def read_buffer(self, size: int | None = None) -> Any:
        return self.location.patiently(lambda: self.file.read_buffer(size))

    def read(self, size: int | None = None) -> bytes:
        return bytes(self.read_buffer(size))
