"""The run folder: its files, and the checks that keep another run's logs out of it."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from attrisk.errors import InputError
from attrisk.formats.manifest import FORMAT_VERSION, DataIdentity, Manifest
from attrisk.locations import Location
from attrisk.store.folder import entries
from attrisk.store.lock import locked

MANIFEST = "manifest.json"
SUMMARY = "summary.json"
METRICS = "metrics.parquet"
RISK = "risk.parquet"
PROXIES = "proxies.json"
REPORT = "report.html"
MARKDOWN = "summary.md"
QUERIES = "queries"
GUESSES = "guesses"
ATTACK_SETS = "attack_sets"
ATTEMPTS = "_attempts"
DEMO_INPUTS = "demo-inputs"

_BEFORE_MANIFEST = {DEMO_INPUTS, "_probe"}  # the second is left by a killed check of a cluster's nodes
# The verdict goes first, so that no reader finds an old one beside new guesses.
_DERIVED = (SUMMARY, REPORT, MARKDOWN, METRICS, RISK, PROXIES, GUESSES, ATTACK_SETS)


@dataclass(frozen=True)
class RunFolder:
    location: Location

    def __truediv__(self, name: str) -> Location:
        return self.location / name

    def __str__(self) -> str:
        return str(self.location)

    def manifest(self) -> Manifest | None:
        """None when there is no manifest of ours."""
        if not (self / MANIFEST).is_file():
            return None
        try:
            stored = json.loads((self / MANIFEST).read_bytes())
            version = stored["format_version"]
            if version > FORMAT_VERSION and "analysis_hash" in stored:
                raise InputError(f"{self} has format version {version}, which is newer. Upgrade attrisk.")
            return Manifest.model_validate(stored)
        except (ValidationError, ValueError, TypeError, KeyError):
            return None

    def record(self, manifest: Manifest) -> None:
        (self / MANIFEST).write_bytes(manifest.model_dump_json(indent=2).encode())

    def foreign(self, names: Set[str]) -> Set[str]:
        """Those of its entries that no earlier run has left. Other kinds of job know theirs otherwise."""
        others = names - _BEFORE_MANIFEST
        return others if others and self.manifest() is None else set()

    def refuse_if_foreign(self) -> None:
        """Raise unless the folder is new, empty or a run's. Nothing is written."""
        if others := self.foreign(entries(self.location)):
            raise InputError(
                f"{self} holds other files, such as {min(others)!r}. Give a new or empty folder."
            )

    def refuse_other_logs(self, data: DataIdentity, models: Mapping[str, str]) -> Manifest | None:
        """The manifest of the earlier run whose logs this one may go on from, if there are any."""
        self.refuse_if_foreign()
        earlier = self.manifest()
        if earlier is None or not (self / QUERIES).files():
            return None
        changed = [name for name, digest in earlier.models.items() if models.get(name) != digest]
        if earlier.data.differs_from(data):
            raise InputError(f"{self} holds logs of other data. Give a new folder, or delete this one.")
        if changed:
            raise InputError(
                f"{self} holds logs of another model: its {changed[0]!r} has changed or is not in this spec. "
                "Give a new folder, or delete this one."
            )
        return earlier

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder, open to its owner alone, and keep other runs out of it."""
        self.refuse_if_foreign()
        try:
            self.location.make_folder()
            if self.location.is_local:
                Path(self.location.path).chmod(0o700)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else "refused"
            raise InputError(f"{self} cannot be written to ({reason}). Give another folder.") from None
        with locked(self.location):
            yield

    def clear_derived(self) -> None:
        """Remove what is worked out from the logs. The logs stay."""
        for name in (*_DERIVED, ATTEMPTS):
            (self / name).remove()
