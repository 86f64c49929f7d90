"""A folder for results that are not an audit's, and so have no manifest to know them by."""

from collections.abc import Collection

from attrisk.errors import InputError
from attrisk.store.folder import RunFolder
from attrisk.store.lock import LOCK_NAME


class ResultsFolder(RunFolder):
    """It is held like a run folder, and refused when it holds anything but what `ours` names."""

    def ours(self) -> Collection[str]:
        """The names that an earlier job of this kind has left here."""
        raise NotImplementedError

    def refuse_if_foreign(self) -> None:
        if self.location.is_file():
            raise InputError(f"{self} is a file. Give a new or empty folder for the results.")
        harmless = {*self.ours(), LOCK_NAME, ".DS_Store", "lost+found"}
        for name in self.location.names():
            if name not in harmless and not (name.startswith(".") and name.endswith(".draft")):
                raise InputError(f"{self} holds other files, such as {name!r}. Give a new or empty folder.")
