"""The folder of one `attrisk harden`: the model, the page, and the run folders of its audits."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from attrisk.core.errors import InputError
from attrisk.core.locations import PROBE_NAME, Location
from attrisk.formats.hardening import Draw, Hardening
from attrisk.formats.manifest import DataIdentity
from attrisk.store.folder import Folder
from attrisk.store.run_folder import DEMO_INPUTS, MANIFEST, REPORT, RUN_ENTRIES, RunFolder

HARDENING = "harden.json"
HARDENED_SPEC = "audit.yaml"
BEFORE, AFTER, SEARCH = "before", "after", "search"
_AUDITS, _DRAWS, _WRITTEN = "audits", "draws", "written.json"

Stored = TypeVar("Stored", bound=BaseModel)


class _Written(BaseModel):
    """Marks the folder, and lists the result's files before they are written, in case the run is stopped."""

    names: list[str]
    """The entries at the top of the folder."""
    files: dict[str, str] = {}
    """Each one's SHA-256. A file that is not listed, or has other content by now, is the user's."""


class _InnerRun(RunFolder):
    """The folder of one of its audits, in which the user may keep files too."""

    def check(self) -> None:
        is_in_the_way = not self.is_marked() and any((self / name).is_file() for name in RUN_ENTRIES)
        if self.location.is_file() or is_in_the_way:
            super().check()

    def clear(self) -> None:
        """Remove what its run wrote, and the folder if that was all."""
        self.remove_own(RUN_ENTRIES if self.is_marked() else ())
        self.remove_if_empty(self.location)

    def is_of(self, data: DataIdentity, models: Mapping[str, str]) -> bool:
        """Tell whether it holds no run, or one of this table and these models."""
        earlier = self.manifest()
        return earlier is None or (not earlier.data.differs_from(data) and earlier.models == models)


class HardeningFolder(Folder):
    """The output folder of `attrisk harden`. It holds a model only while that is known to meet the policy."""

    TITLE = "a folder of `attrisk harden`"
    EARLY_ENTRIES = frozenset({DEMO_INPUTS, PROBE_NAME})

    @property
    def before(self) -> _InnerRun:
        return _InnerRun(self / BEFORE, self.require_lock)

    @property
    def after(self) -> _InnerRun:
        return _InnerRun(self / AFTER, self.require_lock)

    def is_marked(self) -> bool:
        """Tell by the list of its files or, where that is damaged or gone, by what else it has written."""
        if _read(self / _WRITTEN, _Written) or _read(self / HARDENING, Hardening):
            return True
        return (self / _WRITTEN).is_file() and (
            self.before.is_marked() or self.location.names() == [_WRITTEN]
        )

    def search_audit(self, key: str) -> RunFolder:
        """Name the run folder of one round of the search."""
        return RunFolder(self / SEARCH / _AUDITS / key)

    def remove_search_audits(self) -> None:
        self.remove(self / SEARCH / _AUDITS)

    def recall(self, key: str, kind: type[Stored]) -> Stored | None:
        """Read what an earlier run has committed under a key; None if nothing, or it is damaged."""
        return _read(self / SEARCH / f"{key}.json", kind)

    def remember(self, key: str, done: BaseModel) -> None:
        self.write(self / SEARCH / f"{key}.json", done.model_dump_json().encode())

    def keep(self, key: str, draw: Draw) -> None:
        self.write(self / _DRAWS / f"{key}.json", draw.model_dump_json().encode())

    def drawn(self, key: str) -> Draw | None:
        """Give the private model that is kept under a key; None only if there never was one."""
        if not (file := self / _DRAWS / f"{key}.json").is_file():
            return None
        if (kept := _read(file, Draw)) is None:
            raise InputError(
                f"{file} is damaged, and a second model of the same people would weaken the guarantee.\n"
                "Restore it. If its model was never handed out, delete it instead."
            )
        return kept

    def start_afresh(self) -> None:
        """Mark the folder, and remove an earlier run's result and model, which may now be forbidden."""
        own = self._own_files()
        self._list(own)
        if _read(self / HARDENING, Hardening):
            self.remove(self / HARDENING)
        for name, checksum in own.items():
            if (self / name).is_file() and _checksum((self / name).read_bytes()) == checksum:
                self.remove(self / name)
        for name in _entries(own):
            self.remove_if_empty(self / name)
        self._list({})

    def refuse_to_replace(self, names: Iterable[str]) -> None:
        """Raise `InputError` if the user has an entry where one of these files belongs."""
        if taken := set(self.location.names()) & _entries(names):
            raise InputError(
                f"{self} holds {min(taken)!r}, which attrisk did not write or which was changed since. "
                "Move it away, or give another folder."
            )

    def write_result(self, files: Mapping[str, bytes], hardening: Hardening) -> None:
        """Write the model and its page, and last the summary."""
        self.refuse_to_replace([*files, HARDENING])
        self._list({name: _checksum(content) for name, content in files.items()})
        for name, content in {**files, HARDENING: hardening.model_dump_json(indent=1).encode()}.items():
            self.write(self / name, content)

    def _list(self, files: dict[str, str]) -> None:
        self.write(
            self / _WRITTEN, _Written(names=sorted(_entries(files)), files=files).model_dump_json().encode()
        )

    def _own_files(self) -> dict[str, str]:
        written, done = _read(self / _WRITTEN, _Written), _read(self / HARDENING, Hardening)
        if done is None or (written and written.files):
            return written.files if written else {}
        # The list is damaged, or from before it had checksums. Ours were written between audit and summary.
        audits = [(run / MANIFEST).stamp()[1] for run in (self.before, self.after) if run.is_marked()]
        first, last = max(audits, default=math.inf), (self / HARDENING).stamp()[1]
        model = done.model_file or REPORT
        inside = [f"{model}/{name}" for name in (self / model).files()] if (self / model).is_folder() else []
        return {
            name: _checksum((self / name).read_bytes())
            for name in (REPORT, HARDENED_SPEC, model, *inside)
            if (self / name).is_file() and first <= (self / name).stamp()[1] <= last
        }


def _entries(files: Iterable[str]) -> set[str]:
    return {name.partition("/")[0] for name in files}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read(file: Location, kind: type[Stored]) -> Stored | None:
    try:
        return kind.model_validate_json(file.read_bytes()) if file.is_file() else None
    except ValidationError:
        return None
