"""Guess what a table's columns are for, from their names and values alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from attrisk.core import limits
from attrisk.core.errors import InputError
from attrisk.data.column import find
from attrisk.data.records import BLOCK_ROWS
from attrisk.data.secret_building import DEFAULT_BINS, is_continuous
from attrisk.data.table import Table
from attrisk.spec.audit import SensitiveSpec
from attrisk.spec.sections import SplitSpec

_LABEL = r"(label|target|class|outcome|result|y)\b"


# Each topic gets a turn before any gets a second. A pattern matches at the start of a word.
_SENSITIVE = (
    r"hiv\b|diagnos|disease|disab|diabet|cancer",
    r"depress|anxi|mental|psychiat|suicid",
    r"drug|narcotic|cocaine|heroin|opioid|addict|marijuana|cannabis|gambl",
    r"orientation|sexuality",
    r"religio|politic|union\b",
    r"crimin|convict|arrest",
    r"pregnan|abortion|health",
    r"marital|married|marriage",
    r"alcohol|smok",
    r"income|salary",
)


_DEMOGRAPHIC = (r"(sex|gender)\b", r"race\b|ethnic", r"age\b", r"nationality|citizen|region\b")


_MOST_SENSITIVE, _MOST_SUBGROUPS = 5, 3

_TRAINING = ("train", "training")
_HOLDOUT = ("test", "testing", "holdout", "validation", "valid", "val", "dev")
_PERSON = r"(person|patient|member|subject|participant|respondent|customer|client|user|employee|student)\b"
_IDENTIFIER = r"(id|nbr|no|nr|number|key|uuid)$"


def likely_labels(table: Table, names: Sequence[str], *, classes: bool, amounts: bool) -> list[str]:
    """List the columns that could be the label: those named like one first, then from the last back.

    They are those that could hold `classes`, and after them those that could hold `amounts`.
    """
    most = min(limits.CLASSES, max(2, table.sizes["train"] // 5))
    names = [one for one in names if one in table.columns]
    fitting = [name for name in reversed(names) if classes and _has_levels(table, name, most)]
    numeric = [
        name for name in reversed(names) if amounts and table.columns[name].kind in ("integer", "number")
    ]
    fitting += sorted(numeric, key=lambda name: (_says(name, _IDENTIFIER), not is_continuous(table, name)))
    return sorted(dict.fromkeys(fitting), key=lambda name: not _says(name, _LABEL))


def likely_sensitive(table: Table, inputs: Sequence[str], others: Sequence[str]) -> tuple[SensitiveSpec, ...]:
    """Propose sensitive columns by name, inputs first: only those can be attacked through the model."""
    for names in (inputs, others):
        entries = _entries(table, names)
        topics = zip_longest(*(_matching(list(entries), topic.split("|")) for topic in _SENSITIVE))
        private = list(dict.fromkeys(name for turn in topics for name in turn if name))[:_MOST_SENSITIVE]
        if found := private or _matching(list(entries), [*_DEMOGRAPHIC, ""])[:1]:
            return tuple(entries[name] for name in found)
    raise InputError("No column beside the label could be inferred: each is constant or an identifier.")


def likely_subgroups(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    found = _matching(names, _DEMOGRAPHIC)
    return tuple(name for name in found if _has_levels(table, name, 50) or is_continuous(table, name))[
        :_MOST_SUBGROUPS
    ]


def likely_split(table: Table, names: Sequence[str]) -> SplitSpec | None:
    """Find a column that says `train` for some records and, say, `test` for others."""
    for column in (table.columns[name] for name in names):
        words = {value.casefold(): value for value in column.values}
        train, holdout = (
            next((words[word] for word in own if word in words), None) for own in (_TRAINING, _HOLDOUT)
        )
        if train and holdout and len(words) <= 4:
            return SplitSpec(column=column.name, train=train, holdout=holdout)
        for pattern, places in ((r"(is|in) train(ing)?$", (1, 0)), (r"(is|in) (test|holdout)$", (0, 1))):
            if _says(column.name, pattern) and len(encoded := table.present(column.name)) == 2:
                return SplitSpec(
                    column=column.name,
                    train=column.text(encoded[places[0]]),
                    holdout=column.text(encoded[places[1]]),
                )
    return None


def named_like_identifiers(names: Sequence[str]) -> list[str]:
    """List the columns that are named like an identifier, those of a person first."""
    found = [name for name in names if _says(name, f"{_IDENTIFIER}|{_PERSON}$")]
    return sorted(found, key=lambda name: not _says(name, _PERSON))


def likely_person(table: Table, identifiers: Sequence[str]) -> str | None:
    """Find an identifier that repeats, and has too many values to stand for shops or regions."""
    for name in identifiers:
        hashes = table.read("train", 0, 4 * BLOCK_ROWS, [name])[name]
        hashes = hashes[table.columns[name].present(hashes)]
        people = len(np.unique(hashes))
        if (
            max(limits.SMALLEST_GROUP, len(hashes) / (200 if _says(name, _PERSON) else 20))
            <= people
            < len(hashes)
        ):
            return name
    return None


def entries_for(table: Table, names: Sequence[str]) -> tuple[SensitiveSpec, ...]:
    """Draft the entries of the sensitive columns that the user has named."""
    entries = _entries(table, list(table.columns))
    found = (
        find(name, dict.fromkeys([*entries, *table.columns, *table.left_out]), "the table (--sensitive)")
        for name in names
    )
    return tuple(entries.get(name, SensitiveSpec(column=name)) for name in dict.fromkeys(found))


def _entries(table: Table, names: Sequence[str]) -> dict[str, SensitiveSpec]:
    """Draft an entry for each column that can be attacked, those with few values first."""
    groups = _one_hot_groups(table, names)
    grouped = {name for group in groups.values() for name in group}
    entries = {name: SensitiveSpec(column=name, one_hot=group) for name, group in groups.items()}
    for name in names:
        if name not in grouped and _has_levels(table, name, limits.SECRET_VALUES):
            entries[name] = SensitiveSpec(column=name)
    binned = [name for name in names if is_continuous(table, name)]
    return entries | {name: SensitiveSpec(column=name, bins=DEFAULT_BINS) for name in binned}


def _one_hot_groups(table: Table, names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Find columns such as `sex_F` and `sex_M`, of which at most one is set in any record."""
    groups = defaultdict(list)
    for name in names:
        if "_" in name and table.columns[name].kind in ("boolean", "integer"):
            groups[name.rpartition("_")[0]].append(name)
    found = {}
    for prefix, group in groups.items():
        if len(group) > 1 and prefix and prefix not in table.columns:
            values = list(table.read("train", 0, 10_000, group).columns.values())
            if (
                all(((each == 0) | (each == 1)).all() for each in values)
                and sum(values[1:], values[0]).max() == 1
            ):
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
