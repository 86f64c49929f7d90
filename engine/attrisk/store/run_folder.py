"""The run folder: its files, and the checks that keep another run's logs out of it."""

import json
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from attrisk import __version__
from attrisk.core.errors import InputError
from attrisk.core.locations import PROBE_NAME, Location
from attrisk.formats.manifest import FORMAT_VERSION, DataIdentity, Manifest
from attrisk.store.folder import Folder

MANIFEST = "manifest.json"
SUMMARY = "summary.json"
METRICS = "metrics.parquet"
RISK = "risk.parquet"
MEMBERSHIP_RISK = "membership_risk.parquet"
PROXIES = "proxies.json"
REPORT = "report.html"
MARKDOWN = "summary.md"
SENT = "sent.json"
QUERIES = "queries"
GUESSES = "guesses"
ATTACK_SETS = "attack_sets"
MEMBERSHIP_ANSWERS = "membership_answers"
CHECKPOINTS = "checkpoints"
ATTEMPTS = "_attempts"
DEMO_INPUTS = "demo-inputs"

LOGS = (QUERIES, MEMBERSHIP_ANSWERS)
_COUNTS = TypeAdapter(dict[str, NonNegativeInt])
_VERDICT = (SUMMARY, REPORT, MARKDOWN)
_TABLES = (METRICS, RISK, MEMBERSHIP_RISK, PROXIES)
RUN_ENTRIES = (*_VERDICT, *_TABLES, *LOGS, GUESSES, ATTACK_SETS, CHECKPOINTS, ATTEMPTS, SENT, MANIFEST)
"""All that a run writes, in an order in which it can be removed."""


@dataclass(frozen=True)
class Attempt:
    """A whole file from a worker. It counts only once the driver has put it at its destination."""

    source: Location | bytes
    """Where the worker wrote it, or a small file's content."""
    destination: Location


def write_attempt(folder: Location, destination: Location, content: Any) -> Attempt:
    """Write a file under a name of its own. `folder` is the run folder."""
    source = folder / ATTEMPTS / f"{uuid.uuid4().hex}.parquet"
    source.parent.make_folder()
    source.create(content)
    return Attempt(source, destination)


class RunFolder(Folder):
    """The folder of one audit."""

    TITLE = "a run folder"
    EARLY_ENTRIES = frozenset({DEMO_INPUTS, PROBE_NAME})

    def is_marked(self) -> bool:
        return self.manifest() is not None

    def manifest(self) -> Manifest | None:
        """Read the manifest; None if there is none of ours."""
        if not (self / MANIFEST).is_file():
            return None
        try:
            stored = json.loads((self / MANIFEST).read_bytes())
            version = stored["format_version"]
            if "analysis_hash" in stored:  # other programs have manifests too
                self.refuse_newer(version, FORMAT_VERSION)
            return Manifest.model_validate(stored)
        except (ValidationError, ValueError, TypeError, KeyError):
            return None

    def record(self, manifest: Manifest) -> None:
        self.write(self / MANIFEST, manifest.model_dump_json(indent=2).encode())

    def queries_sent(self) -> dict[str, int]:
        """Read how many queries an unfinished run has sent to each endpoint with a cap."""
        if not (self / SENT).is_file():
            return {}
        try:
            return _COUNTS.validate_json((self / SENT).read_bytes())
        except ValidationError:
            raise InputError(
                f"{self / SENT} is damaged. Delete it, and `max_queries` counts from 0."
            ) from None

    def note_queries_sent(self, sent: dict[str, int]) -> None:
        self.write(self / SENT, _COUNTS.dump_json(sent))

    def refuse_other_logs(self, data: DataIdentity, models: Mapping[str, str]) -> Manifest | None:
        """Refuse logs of other data or models, and return the manifest of any that may be reused."""
        self.check()
        earlier = self.manifest()
        if earlier is None or not any((self / logs).files() for logs in LOGS):
            return None
        if earlier.data.hash_method != data.hash_method:
            raise InputError(f"{self} is of the first release, and stays as it is. Give a new folder.")
        # The hash of a model in memory covers our own adapter, so it tells nothing across our versions.
        stated = earlier.spec["models"] if earlier.versions.get("attrisk") != __version__ else {}
        live = [name for name, one in stated.items() if not any(map(one.get, ("path", "url", "function")))]
        changed = [
            name
            for name, digest in earlier.models.items()
            if name not in models or (name not in live and models[name] != digest)
        ]
        if earlier.data.differs_from(data):
            raise InputError(f"{self} holds logs of other data. Give a new folder, or delete this one.")
        if changed:
            raise InputError(
                f"{self} holds logs of another model: its {changed[0]!r} has changed or is not in this spec. "
                "Give a new folder, or delete this one."
            )
        return earlier

    def remove_own(self, entries: Iterable[str]) -> None:
        """Remove some entries of a run. In a folder, the files of a kind that no run writes stay."""
        for entry in (self / name for name in entries):
            own = (
                [entry / one for one in entry.files() if one.endswith((".parquet", ".lz4"))]
                if entry.is_folder()
                else [entry]
            )
            for file in own:
                self.remove(file)
            self.remove_if_empty(entry)

    def remove_verdict(self) -> None:
        """Remove the summary and the reports, which may lie only beside a manifest that says `done`."""
        for name in _VERDICT:
            self.remove(self / name)

    def clear_uncommitted(self) -> None:
        """Remove the rest of what every run writes anew. The files of committed units stay."""
        for name in (*_TABLES, ATTEMPTS):
            self.remove(self / name)
