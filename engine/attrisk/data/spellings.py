"""Values that people typed in more than one way, such as `Married`, `married` and `Married.`."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

_SHORT_WORDS = frozenset({"no", "ja", "si", "ok"})


def alike(values: Sequence[str]) -> list[list[int]]:
    """Group the places of values that differ only in letter case, spaces or a final dot."""
    groups = defaultdict(list)
    for place, value in enumerate(values):
        groups[(plain(value) or value).casefold()].append(place)
    return [group for group in groups.values() if len(group) > 1]


def may_be_codes(spellings: Sequence[str]) -> bool:
    """Tell whether letter case may carry meaning, as in the genotypes `AA`, `Aa` and `aa` or `AaBb`."""
    forms = {plain(spelling) or spelling for spelling in spellings}
    if len(forms) == 1:
        return False
    word = min(forms).casefold()
    if len(word) <= 2:
        return word not in _SHORT_WORDS
    return word[::2] == word[1::2]


def plain(value: str) -> str:
    """Take away a value's spare spaces and its final dot."""
    return " ".join(unicodedata.normalize("NFKC", value).split()).removesuffix(".")
