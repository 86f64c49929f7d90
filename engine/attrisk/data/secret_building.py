"""Build a `Secret`: from a column's spec and the training split, or from another secret."""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints
from attrisk.core.errors import InputError, did_you_mean, listing
from attrisk.data.column import Column
from attrisk.data.levels import cut_at, quantile_edges
from attrisk.data.records import BLOCK_ROWS, Records
from attrisk.data.sampling import Sample
from attrisk.data.secret import BlankSecret, LinkedSecret, Secret
from attrisk.data.table import Table
from attrisk.spec.audit import SensitiveSpec

CONTINUOUS_ABOVE = 20  # distinct numbers
DEFAULT_BINS = 4  # for a continuous column that attrisk itself proposes
_CANDIDATES_IN_A_BIN = 8
_NONE_HOT = "(none)"
FEWEST_BLANKS = 30
BLANK_SUFFIX = " (blank)"
_PATTERNS_FOR_A_VALUE = 16
_PATTERNS_IN_ALL = 256


def build_secret(spec: SensitiveSpec, table: Table, one_hot: Sequence[str] = ()) -> Secret:
    """Build a secret. `one_hot` names the columns that make up its group, if the spec asks for one."""
    if one_hot:
        secret = _one_hot(spec.column, one_hot, table)
    elif spec.bins in (None, "each"):
        secret = _plain(spec, table)
    else:
        secret = _binned(spec, table)
    if spec.merge:
        secret = _merged(secret, spec.merge, table)
    if len(secret.values) < 2:
        raise InputError(f"{spec.column!r} has one value in all training records, so none is to be inferred.")
    if len(secret.values) > limits.SECRET_VALUES or len(secret.value_of) > limits.CANDIDATES:
        raise InputError(
            f"{spec.column!r} has {len(secret.value_of):,} values; the limits are {limits.CANDIDATES:,} to "
            f"query and {limits.SECRET_VALUES} to tell apart. Group them with `merge` or `bins`."
        )
    return replace(secret, positive=_positive(secret, spec.positive, table))


def is_continuous(table: Table, name: str) -> bool:
    """Tell whether the column holds too many numbers to treat each as a value of its own."""
    if table.columns[name].is_coded:
        return False
    first = table.read("train", 0, BLOCK_ROWS, [name])[name]
    return (
        len(np.unique(first[~np.isnan(first)])) > CONTINUOUS_ABOVE
        or len(table.present(name, "train")) > CONTINUOUS_ABOVE
    )


def _occurring(table: Table, name: str) -> tuple[Array, Ints]:
    encoded, counts = table.distinct(name, "train")
    present = table.columns[name].present(encoded)
    if not present.any():
        raise InputError(f"{name!r} is missing in every training record. Check the column and `missing`.")
    return encoded[present], counts[present]


def _plain(spec: SensitiveSpec, table: Table) -> Secret:
    name = spec.column
    if spec.bins is None and not spec.merge and is_continuous(table, name):
        raise InputError(
            f"{name!r} is continuous. Add `bins: 4`, or edges such as `bins: [30, 50]`; "
            "if its numbers are codes, add `bins: each`."
        )
    encoded, counts = _occurring(table, name)
    column = table.columns[name]
    tidy, value_of = np.unique(column.tidy(encoded), return_inverse=True)  # each spelling is a candidate
    values = tuple(column.text(value) for value in tidy[: limits.CANDIDATES + 1])
    return Secret(name, values, None, {name: encoded}, value_of, counts / counts.sum())


def _binned(spec: SensitiveSpec, table: Table) -> Secret:
    name, column = spec.column, table.columns[spec.column]
    if column.is_coded:
        raise InputError(f"{name!r} holds text, so it cannot have `bins`. Group its values with `merge`.")
    encoded, counts = _occurring(table, name)
    bins = spec.bins
    edges = (
        quantile_edges(encoded, counts, bins) if isinstance(bins, int) else np.unique(np.asarray(bins, float))
    )
    values = cut_at(replace(column, has_missing=False), edges).names
    bin_of = np.searchsorted(edges, encoded, side="right")
    chosen, shares = [], []
    for index, value in enumerate(values):
        inside = np.flatnonzero(bin_of == index)
        if not len(inside):
            raise InputError(f"no training record has {name!r} {value}. Move the edges in `bins`.")
        places, weights = _representatives(counts[inside], lowest=index == 0, highest=index == len(edges))
        chosen.append(inside[places])
        shares.append(weights / counts.sum())
    picked = np.concatenate(chosen)
    return Secret(name, values, None, {name: encoded[picked]}, bin_of[picked], np.concatenate(shares), edges)


def _representatives(counts: Ints, *, lowest: bool, highest: bool) -> tuple[Ints, Ints]:
    """Choose which of a bin's sorted values to query, and count the records that each stands for.

    The column's extremes are among them, or a model that singles out a thin tail would never show it.
    """
    if len(counts) <= _CANDIDATES_IN_A_BIN:
        return np.arange(len(counts)), counts
    middles = (np.arange(_CANDIDATES_IN_A_BIN) + 0.5) / _CANDIDATES_IN_A_BIN
    spread = np.searchsorted(np.cumsum(counts), middles * counts.sum())
    places = np.unique([*spread, *[0] * lowest, *[len(counts) - 1] * highest])
    return places, np.add.reduceat(counts, [0, *((places[:-1] + places[1:]) // 2 + 1)])


def _one_hot(name: str, group: Sequence[str], table: Table) -> Secret:
    cold, hot = zip(*(_off_and_on(table.columns[member], table) for member in group), strict=True)
    count = functools.partial(_count_hot, [table.columns[member] for member in group], hot)
    counts = np.sum(table.map(count, table.blocks(["train"]), group), axis=0)
    used = np.flatnonzero(counts)
    candidates = {
        member: np.where(used == place, hot[place], cold[place]).astype(type(cold[place]))
        for place, member in enumerate(group)
    }
    values = tuple([*group, _NONE_HOT][place] for place in used)
    return Secret(name, values, None, candidates, np.arange(len(used)), counts[used] / counts.sum())


def _count_hot(group: Sequence[Column], hot: Sequence[np.generic], records: Records) -> Ints:
    """Count the records in which each column of a one-hot group is set, and lastly those with none."""
    whole = np.all([column.present(records[column.name]) for column in group], axis=0)
    is_hot = np.stack(
        [records[column.name][whole] == on for column, on in zip(group, hot, strict=True)], axis=1
    )
    if (is_hot.sum(axis=1) > 1).any():
        names = listing(column.name for column in group)
        raise InputError(f"some records have more than one of {names} set. Correct `one_hot`.")
    return np.bincount(np.where(is_hot.any(axis=1), is_hot.argmax(axis=1), len(group)), None, len(group) + 1)


def _off_and_on(column: Column, table: Table) -> tuple[np.generic, np.generic]:
    encoded = table.present(column.name)
    if len(encoded) == 1 and column.text(encoded[0]).casefold() in ("0", "false"):
        return encoded[0], encoded[0] + encoded.dtype.type(1)
    if len(encoded) != 2:
        raise InputError(f"{column.name!r} does not have two values, such as 0 and 1. Correct `one_hot`.")
    return encoded[0], encoded[1]


def _merged(secret: Secret, merge: dict[str, tuple[str, ...]], table: Table) -> Secret:
    if len(secret.value_of) > limits.CANDIDATES:
        return secret
    renamed: dict[int, str] = {}
    for name, members in merge.items():
        for member in members:
            if renamed.setdefault(_value_named(secret, member, "merge", table), name) != name:
                raise InputError(f"`merge` puts {member!r} in two groups. Keep it in one.")
    names = [renamed.get(index, value) for index, value in enumerate(secret.values)]
    values = tuple(sorted(set(names)))
    return replace(
        secret, values=values, value_of=np.array([values.index(name) for name in names])[secret.value_of]
    )


def _positive(secret: Secret, named: str | None, table: Table) -> int | None:
    if len(secret.values) == 2:
        return int(secret.prior.argmin()) if named is None else _value_named(secret, named, "positive", table)
    if named is not None:
        raise InputError(
            f"`positive` needs two values, and {secret.name!r} has {len(secret.values)}. "
            "Remove it, or group the values with `merge`."
        )
    return None


def _value_named(secret: Secret, text: str, key: str, table: Table) -> int:
    spellings = [text, f"{secret.name}_{text}"]
    if text.casefold() in ("1", "true") and secret.name in secret.values:
        spellings.append(secret.name)
    folded = [_folded(value) for value in secret.values]
    for spelling in spellings:
        if spelling in secret.values:
            return secret.values.index(spelling)
        if folded.count(_folded(spelling)) == 1:
            return folded.index(_folded(spelling))
    common = _common_values(secret, table)
    which = "values" if len(common) == len(secret.values) else "common values"
    hint = did_you_mean(text, common) or (f" Its {which} are {listing(common)}." if common else "")
    raise InputError(f"`{key}` names {text!r}, which {secret.name!r} has in no training record.{hint}")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def _common_values(secret: Secret, table: Table) -> list[str]:
    """List the values that an error may name. A rare value can point to a person."""
    truth = secret.truth(Sample.of(table, ["train"], BLOCK_ROWS).records(secret.columns))
    counts = np.bincount(truth[truth >= 0], minlength=len(secret.values))
    return [secret.values[index] for index in np.flatnonzero(counts >= limits.SMALLEST_GROUP)]


def with_linked(
    secret: Secret,
    linked: Sequence[str],
    table: Table,
    sample: Records | None = None,
    most: int = _PATTERNS_FOR_A_VALUE,
) -> Secret:
    """Make a secret whose candidates also set the linked columns, to values that occur with its own.

    A value keeps all its patterns if they are few. Otherwise it keeps some that are spread evenly over its
    records, each with the share of the records that it stands for. They come from a `sample`, if given.
    """
    alone = secret.alone if isinstance(secret, LinkedSecret) else secret
    linked = tuple(dict.fromkeys([*secret.linked, *linked]))
    names = [*linked, *alone.columns]  # patterns are sorted by the first, which the model is known to take
    sample = sample or Sample.of(table, ["train"], BLOCK_ROWS).records(names)
    frame, truth = pd.DataFrame(sample.columns), alone.truth(sample)
    most = int(np.clip(_PATTERNS_IN_ALL // len(secret.values), 2, most))

    parts, value_of, prior = [], [], []
    for value, share in enumerate(alone.prior):
        holders = frame[truth == value]
        if holders.empty:  # too rare for the sample, so it borrows any record's linked values
            first = int(np.argmax(alone.value_of == value))
            holders = frame[:1].assign(**{name: encoded[first] for name, encoded in alone.candidates.items()})
        patterns, shares = _patterns(holders, most)
        parts.append(patterns)
        value_of += [value] * len(patterns)
        prior.append(shares * share)
    chosen = pd.concat(parts)
    candidates = {name: chosen[name].to_numpy(sample[name].dtype) for name in (*alone.columns, *linked)}
    return LinkedSecret(
        secret.name,
        secret.values,
        secret.positive,
        candidates,
        np.array(value_of),
        np.concatenate(prior),
        secret.edges,
        linked,
        alone=alone,
    )


def _patterns(holders: pd.DataFrame, most: int) -> tuple[pd.DataFrame, Floats]:
    counted = holders.groupby(list(holders), dropna=False).size()
    places, counts = np.arange(len(counted)), counted.to_numpy()
    if len(counted) > most:
        middles = (np.arange(most) + 0.5) / most * counts.sum()
        places, counts = np.unique(np.cumsum(counts).searchsorted(middles), return_counts=True)
    return counted.index.to_frame(index=False).iloc[places], counts / counts.sum()


def blank_secret(secret: Secret, table: Table) -> BlankSecret | None:
    """Make the secret "blank or not", if enough training records lack the value."""
    columns = tuple(table.columns[name].without_originals() for name in secret.columns)
    if not all(column.has_training_blanks for column in columns):
        return None
    candidates: dict[str, Array] = {}
    blanks = table.sizes["train"]
    for column in columns:
        encoded, counts = table.distinct(column.name, "train")
        counts = counts * ~column.present(encoded)
        candidates[column.name] = np.append(secret.candidates[column.name], encoded[counts.argmax()])
        blanks = min(blanks, int(counts.sum()))
    if blanks < FEWEST_BLANKS:
        return None
    share = blanks / table.sizes["train"]
    return BlankSecret(
        secret.name + BLANK_SUFFIX,
        ("given", "blank"),
        1,
        candidates,
        np.array([0] * len(secret.value_of) + [1]),
        np.append(secret.candidate_prior * (1 - share), share),
        given=secret,
        sources=columns,
    )


def plain_entry(table: Table, name: str) -> SensitiveSpec:
    """Write the entry of `sensitive` for a column that the spec says nothing more about."""
    return SensitiveSpec(column=name, bins=DEFAULT_BINS if is_continuous(table, name) else None)
