"""A scan history: for each audit a log of its scans, and the folders of its latest runs."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from attrisk.core import seeds
from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.formats.history import ScanLog
from attrisk.store.folder import LOCK_NAME, Folder, locked

FORMAT_VERSION = 1
MARKER = "history.json"
TREND = "index.html"
AUDITS = "audits"
SCAN_LOG = "scans.json"

_KIND = "attrisk scan history"
_RUN = re.compile(r"run-(\d+)")


class History(Folder):
    """The folder of a scan history."""

    TITLE = "a scan history"
    IS_PRIVATE = False

    def is_marked(self) -> bool:
        try:
            marker = json.loads((self / MARKER).read_bytes())
            kind, version = marker["kind"], int(marker["format_version"])
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return False
        if kind == _KIND:
            self.refuse_newer(version, FORMAT_VERSION)
        return bool(kind == _KIND)

    def audit_history(self, name: str) -> "AuditHistory":
        """Find an audit's folder. Each name gets its own, even where letter case does not count."""
        plain = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "audit"
        return AuditHistory(
            self, self.location / AUDITS / (name if plain == name else f"{plain}.{seeds.digest(name)[:10]}")
        )

    def audits(self) -> list["AuditHistory"]:
        folders = (self.location / AUDITS / name for name in (self.location / AUDITS).names())
        return [AuditHistory(self, folder) for folder in folders if (folder / SCAN_LOG).is_file()]

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Self]:
        """Make the history if need be, and keep other scans out of it."""
        with super().claimed() as claimed:
            if not claimed.is_marked():
                marker = {"kind": _KIND, "format_version": FORMAT_VERSION}
                claimed.write(claimed / MARKER, json.dumps(marker).encode() + b"\n")
            yield claimed


@dataclass(frozen=True)
class AuditHistory:
    """One audit's part of a history."""

    history: History
    location: Location

    def read(self) -> ScanLog | None:
        try:
            return ScanLog.model_validate_json((self.location / SCAN_LOG).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise InputError(
                f"{self.location / SCAN_LOG} is damaged. "
                "Restore it, or delete it to start from a new baseline."
            ) from None

    def write(self, scan_log: ScanLog) -> None:
        self.history.write(self.location / SCAN_LOG, scan_log.model_dump_json(indent=1).encode() + b"\n")

    def run(self, number: int) -> Location:
        return self.location / f"run-{number:06}"

    def runs(self) -> list[int]:
        """List the runs whose folders are still there, the oldest first."""
        return sorted(int(found[1]) for name in self.location.names() if (found := _RUN.fullmatch(name)))

    def discard(self, number: int) -> None:
        """Remove a run's folder, unless a process is still writing there."""
        folder = self.run(number)
        if (folder / LOCK_NAME).is_file():
            with locked(folder):
                pass
        self.history.remove(folder)

    def retain(self, newest: int, keep: int) -> None:
        for number in self.runs():
            if number <= newest - keep:
                self.discard(number)
