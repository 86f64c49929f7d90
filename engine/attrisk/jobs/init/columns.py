"""Guess from their names and values which columns are the label, sensitive, or subgroups."""

import re
from collections import defaultdict
from collections.abc import Sequence

from attrisk import limits
from attrisk.data.secret_building import DEFAULT_BINS, is_continuous
from attrisk.data.table import Table
from attrisk.errors import InputError
from attrisk.spec.sensitive import SensitiveSpec

_LABEL = r"(label|target|class|outcome|result|y)\b"
# In the order in which they are proposed. Each matches at the start of a word.
_SENSITIVE = (
    r"hiv\b|diagnos|disease|disab|pregnan|mental|health|diabet|cancer",
    r"orientation|sexuality|religio|politic|union\b|crimin|convict|arrest",
    r"marital|married|alcohol|smok|drug|gambl",
    r"income|salary",
)
_DEMOGRAPHIC = (r"(sex|gender)\b", r"race\b|ethnic", r"age\b", r"nationality|citizen|region\b")
_MOST = 3


def likely_labels(table: Table, names: Sequence[str]) -> list[str]:
    """Columns that could be a classifier's label: those named like one first, then from the last back."""
    most = min(limits.CLASSES, max(2, table.sizes["train"] // 5))
    fitting = [name for name in reversed(names) if name in table.columns and _has_levels(table, name, most)]
    return sorted(fitting, key=lambda name: not _says(name, _LABEL))


def likely_sensitive(table: Table, inputs: Sequence[str], others: Sequence[str]) -> tuple[SensitiveSpec, ...]:
    """The model's inputs come first, since only those can be attacked through it."""
    for names in (inputs, others):
        entries = _entries(table, names)
        for patterns, most in ((_SENSITIVE, _MOST), (_DEMOGRAPHIC, 1), ((r"",), 1)):
            if found := _matching(list(entries), patterns):
                return tuple(entries[name] for name in found[:most])
    raise InputError("No column beside the label could be inferred: each is constant or an identifier.")


def likely_subgroups(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    found = _matching(names, _DEMOGRAPHIC)
    return tuple(name for name in found if _has_levels(table, name, 50) or is_continuous(table, name))[:_MOST]


def _entries(table: Table, names: Sequence[str]) -> dict[str, SensitiveSpec]:
    """How each column that can be attacked would be, those with few values first."""
    groups = _one_hot_groups(table, names)
    grouped = {name for group in groups.values() for name in group}
    entries = {name: SensitiveSpec(column=name, one_hot=group) for name, group in groups.items()}
    for name in names:
        if name not in grouped and _has_levels(table, name, limits.SECRET_VALUES):
            entries[name] = SensitiveSpec(column=name)
    binned = [name for name in names if is_continuous(table, name)]
    return entries | {name: SensitiveSpec(column=name, bins=DEFAULT_BINS) for name in binned}


def _one_hot_groups(table: Table, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Columns such as `sex_F` and `sex_M`, of which at most one is set in any record."""
    groups = defaultdict(list)
    for name in names:
        if "_" in name and table.columns[name].kind in ("boolean", "integer"):
            groups[name.rpartition("_")[0]].append(name)
    found = {}
    for prefix, group in groups.items():
        if len(group) > 1 and prefix and prefix not in table.columns:
            held = list(table.read("train", 0, 10_000, group).columns.values())
            if all(((each == 0) | (each == 1)).all() for each in held) and sum(held[1:], held[0]).max() == 1:
                found[prefix] = tuple(group)
    return found


def _has_levels(table: Table, name: str, most: int) -> bool:
    if is_continuous(table, name):
        return False
    return 2 <= len(table.present(name, "train")) <= min(most, max(2, table.sizes["train"] // 5))


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns for name in names if _says(name, pattern)))


def _says(name: str, pattern: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).casefold()
    return re.search(rf"\b(?:{pattern})", words) is not None
