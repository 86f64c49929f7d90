"""A scan history: for each audit a log of its scans, and the folders of its latest runs."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel

from attrisk import seeds
from attrisk.errors import InputError
from attrisk.locations import Location
from attrisk.store.folder import entries
from attrisk.store.lock import LOCK_NAME, locked

Stored = TypeVar("Stored", bound=BaseModel)

FORMAT_VERSION = 1
MARKER = "history.json"
TREND = "index.html"
AUDITS = "audits"
SCAN_LOG = "scans.json"

_KIND = "attrisk scan history"
_RUN = re.compile(r"run-(\d+)")


@dataclass(frozen=True)
class AuditHistory:
    """One audit's part of a history."""

    location: Location

    def read(self, kind: type[Stored]) -> Stored | None:
        try:
            return kind.model_validate_json((self.location / SCAN_LOG).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise InputError(
                f"{self.location / SCAN_LOG} is damaged. "
                "Restore it, or delete it to start from a new baseline."
            ) from None

    def write(self, scan_log: BaseModel) -> None:
        self.location.make_folder()
        (self.location / SCAN_LOG).write_bytes(scan_log.model_dump_json(indent=1).encode() + b"\n")

    def run(self, number: int) -> Location:
        return self.location / f"run-{number:06}"

    def runs(self) -> list[int]:
        """The runs whose folders are still there, the oldest first."""
        return sorted(int(found[1]) for name in self.location.names() if (found := _RUN.fullmatch(name)))

    def discard(self, number: int) -> None:
        """Remove a run's folder, unless a process is still writing there."""
        folder = self.run(number)
        if (folder / LOCK_NAME).is_file():
            with locked(folder):
                pass
        folder.remove()

    def retain(self, newest: int, keep: int) -> None:
        for number in self.runs():
            if number <= newest - keep:
                self.discard(number)


@dataclass(frozen=True)
class History:
    location: Location

    def audit_history(self, name: str) -> AuditHistory:
        """Any name gets a folder of its own, also where letter case does not count."""
        plain = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "audit"
        return AuditHistory(
            self.location / AUDITS / (name if plain == name else f"{plain}.{seeds.digest(name)[:10]}")
        )

    def audits(self) -> list[AuditHistory]:
        folders = (self.location / AUDITS / name for name in (self.location / AUDITS).names())
        return [AuditHistory(folder) for folder in folders if (folder / SCAN_LOG).is_file()]

    def check(self) -> None:
        """Raise unless the folder is new, empty or a history that this release reads. Nothing is written."""
        others = entries(self.location)
        version = self._version()
        if version is None and others:
            raise InputError(
                f"{self.location} is not a scan history: it holds other files, such as {min(others)!r}. "
                "Give a new or empty folder."
            )
        if version is not None and version > FORMAT_VERSION:
            raise InputError(
                f"{self.location} has format version {version}, which is newer. Upgrade attrisk."
            )

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the history if need be, and keep other scans out of it."""
        self.check()
        with locked(self.location):
            if self._version() is None:
                marker = {"kind": _KIND, "format_version": FORMAT_VERSION}
                (self.location / MARKER).write_bytes(json.dumps(marker).encode() + b"\n")
            yield

    def _version(self) -> int | None:
        try:
            marker = json.loads((self.location / MARKER).read_bytes())
            return int(marker["format_version"]) if marker["kind"] == _KIND else None
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return None
