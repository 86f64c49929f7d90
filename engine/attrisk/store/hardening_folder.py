"""The folder of one `attrisk harden`: the model, the page, and the run folders of its audits."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from attrisk.core.locations import PROBE_NAME, Location
from attrisk.store.folder import Folder
from attrisk.store.run_folder import DEMO_INPUTS, RunFolder

HARDENING = "harden.json"
HARDENED_SPEC = "audit.yaml"
BEFORE, AFTER, SEARCH = "before", "after", "search"
_AUDITS, _WRITTEN = "audits", "written.json"

Stored = TypeVar("Stored", bound=BaseModel)


class _Written(BaseModel):
    """Marks the folder, and lists the entries that a rerun removes. Any others are the user's."""

    names: list[str]


class HardeningFolder(Folder):
    """The output folder of `attrisk harden`. It holds a model only while that is known to meet the policy."""

    TITLE = "a folder of `attrisk harden`"
    EARLY_ENTRIES = frozenset({DEMO_INPUTS, PROBE_NAME})

    @property
    def before(self) -> RunFolder:
        return RunFolder(self / BEFORE)

    @property
    def after(self) -> RunFolder:
        return RunFolder(self / AFTER)

    def is_marked(self) -> bool:
        return _read(self / _WRITTEN, _Written) is not None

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

    def start_afresh(self) -> None:
        """Mark the folder, and remove an earlier run's result and model, which the policy may now forbid."""
        if written := _read(self / _WRITTEN, _Written):
            for name in (HARDENING, *sorted(set(written.names) & set(self.location.names()))):
                self.remove(self / name)
        self.write_result({})

    def write_result(self, files: Mapping[str, bytes]) -> None:
        """Write the model and its page. They are listed first, in case the run is stopped meanwhile."""
        written = _Written(names=sorted({name.partition("/")[0] for name in files}))
        self.write(self / _WRITTEN, written.model_dump_json().encode())
        for name, content in files.items():
            self.write(self / name, content)


def _read(file: Location, kind: type[Stored]) -> Stored | None:
    try:
        return kind.model_validate_json(file.read_bytes()) if file.is_file() else None
    except ValidationError:
        return None
