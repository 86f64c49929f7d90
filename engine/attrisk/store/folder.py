"""The base of every folder that attrisk writes to: whether it is ours, and holding its lock."""

from attrisk.errors import InputError
from attrisk.locations import DRAFT_SUFFIX, Location
from attrisk.store.lock import LOCK_NAME

_HARMLESS = (LOCK_NAME, "lost+found", ".DS_Store")


def entries(folder: Location) -> set[str]:
    """The names inside, without the lock, writes that were cut short, and the file system's own."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a new or empty folder.")
    return {name for name in folder.names() if name not in _HARMLESS and not _is_draft(name)}


def _is_draft(name: str) -> bool:
    return name.startswith(".") and name.endswith(DRAFT_SUFFIX)
