"""The base of every folder that attrisk writes to: whether it is ours, and holding it for one run."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

from attrisk.core.errors import InputError, RunError, is_disk_full, raise_if_passing
from attrisk.core.locations import DRAFT_SUFFIX, Location
from attrisk.store.lock import LOCK_NAME, locked

_HARMLESS = (LOCK_NAME, "lost+found", ".DS_Store")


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
        file.write_bytes(content)
        _protect(file)

    def commit(self, source: Location, file: Location) -> None:
        """Move a file into its place, where it appears whole or not at all."""
        self.require_lock()
        _protect(source)
        file.parent.make_folder()
        source.move_to(file)

    def remove(self, entry: Location) -> None:
        """Remove one of its files or folders, if it is there."""
        self.require_lock()
        entry.remove()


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
