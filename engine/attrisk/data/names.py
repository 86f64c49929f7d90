"""Finding a column by its name, as people write it."""

import re
import unicodedata
from collections.abc import Iterable

from attrisk.errors import InputError, did_you_mean, listing


def fold(name: str) -> str:
    """Reduce a name to what is left when letter case, spaces and underscores do not count."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def match(name: str, names: Iterable[str]) -> str | None:
    """Find the one of `names` that `name` means: itself, or else the only one that folds to the same."""
    choices = tuple(names)
    if name in choices:
        return name
    folded = fold(name)
    alike = [choice for choice in choices if fold(choice) == folded]
    if len(alike) > 1:
        raise InputError(f"{name!r} could mean any of the columns {listing(alike)}. Spell it exactly.")
    return alike[0] if alike else None


def find(name: str, names: Iterable[str], where: str) -> str:
    """Find a column that must be there, as `match` does."""
    choices = tuple(names)
    found = match(name, choices)
    if found is None:
        hint = did_you_mean(name, choices) or f" It has {listing(choices)}."
        raise InputError(f"no column {name!r} in {where}.{hint}")
    return found
