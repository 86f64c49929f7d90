"""Give a column its one type from its profile, and the encoder that turns its cells into that type."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from attrisk.core import seeds
from attrisk.core.arrays import Array, Ints
from attrisk.core.errors import InputError
from attrisk.data import numerals
from attrisk.data.cells import TEXT, CellRules, Cells, alike_spellings, may_be_codes
from attrisk.data.column import MISSING, Column, Kind, Originals
from attrisk.data.profiles import Distinct, Profile, weighted_sum

_ADORNED = r"^[-+(]?\p{Sc}? ?[-+]?[0-9][0-9., ]*[\p{Sc}%)-]?$"
_TRUTHS = ("False", "True")


class UnknownCellError(Exception):
    """A cell is not among those that were profiled, so its source has changed."""


@dataclass(frozen=True)
class Encoder:
    """Turns one column's cells into numbers or codes. Workers are sent it to read their own shards."""

    rules: CellRules
    texts: pa.Array | None = None
    """For a coded column, every distinct cell as printed."""
    codes: Ints | None = None
    training_counts: Ints | None = None

    def __call__(self, cells: Cells) -> Array:
        if self.codes is None:
            if (numbers := self.rules.numbers(cells)) is None:
                raise UnknownCellError
            return numbers
        places, texts = cells.distinct()
        found = pc.index_in(texts, self.texts)
        if found.null_count and np.asarray(found.is_null())[places].any():
            raise UnknownCellError
        codes: Array = self.codes[np.asarray(found.fill_null(0) if found.null_count else found)].take(places)
        return codes


@dataclass(frozen=True)
class TypedColumn:
    column: Column
    encoder: Encoder
    notes: Sequence[str] = ()


def settled_rules(rules: CellRules, profile: Profile) -> CellRules:
    """Give the rules under which a column must be profiled again, or its own if the profile is enough."""
    if (profile.numbers is None or profile.doubt) and len(profile.marks) == 1 and not rules.mark:
        return replace(rules, mark=min(profile.marks))
    if profile.is_numeric or not rules.may_be_numbers:
        return rules
    return rules if profile.distinct else replace(rules, may_be_numbers=False)


def typed_column(
    name: str, rules: CellRules, training: Profile, whole: Profile, sizes: Sequence[int]
) -> TypedColumn:
    """Type a column from the profiles of its training split and of both splits, which have these `sizes`."""
    whole = whole.bounded(rules, whole.rows)
    is_typed = training.is_typed and not _is_changed_by(rules, whole)
    originals = Originals(dtype=whole.dtype, is_typed=is_typed, is_date=rules.is_date)
    column = Column(name, "text", originals=originals, training_rows=training.rows)
    if whole.is_numeric:
        return TypedColumn(_numeric(column, rules, training, whole, sizes), Encoder(rules))
    return _coded(column, rules, training, whole, sizes)


def _is_changed_by(rules: CellRules, profile: Profile) -> bool:
    """Tell whether the spec's own settings change any cell, so that the model is not given it as it came."""
    if rules.replacements or (rules.as_text and not profile.stored <= {pa.string(), TEXT}):
        return True
    if profile.distinct is None:
        has_blanks = profile.numbers is not None and profile.numbers.first_blank is not None
        return has_blanks and any(re.match(r"[-+]?(\d|inf)", token) for token in rules.listed_missing or ())
    texts = rules.written(profile.distinct.texts)
    if rules.listed_missing is not None and pc.is_in(texts, pa.array(rules.missing, TEXT)).true_count:
        return True
    return (
        bool(rules.tidy)
        and not profile.is_numeric
        and profile.stored <= {pa.string(), TEXT}
        and profile.dtype != "category"
    )


def _numeric(
    column: Column, rules: CellRules, training: Profile, whole: Profile, sizes: Sequence[int]
) -> Column:
    numbers, trained, originals = whole.numbers, training.numbers, column.originals
    assert numbers is not None
    assert trained is not None
    if rules.is_needed and whole.doubt and not rules.mark:
        raise InputError(
            f"The column {column.name!r} has numbers written like 1{whole.doubt}234, which could have "
            "decimals or thousands. Set data.decimal to '.' or ','."
        )
    if (distinct := whole.distinct) and distinct.numbers is not None:
        commonest_first = np.argsort(-distinct.counts, kind="stable")
        values, firsts = np.unique(distinct.numbers[commonest_first], return_index=True)
        is_present = ~np.isnan(values)
        blank = commonest_first[firsts[~is_present]].tolist() or [-1]
        originals = _with_cells(originals, rules, distinct, [*commonest_first[firsts[is_present]], *blank])
        originals = replace(originals, numbers=values[is_present], same_number=_same_number(distinct, rules))
    kind: Kind = "identifier" if rules.is_identifier else "integer" if numbers.is_whole else "number"
    return replace(
        column,
        kind=kind,
        has_missing=numbers.first_blank is not None,
        digest=seeds.digest("number", sizes, numbers.digest),
        originals=originals,
        first_blank=numbers.first_blank,
        first_infinite=numbers.first_infinite,
        ends=(trained.low, trained.high),
    )


def _same_number(distinct: Distinct, rules: CellRules) -> tuple[str, ...]:
    """List the spellings of the commonest number that has several. In a DataFrame, 1 and 1.0 are one."""
    assert distinct.numbers is not None
    cells = rules.written(distinct.texts).to_pylist() if distinct.own is None else distinct.own
    spelt = defaultdict[float, dict[object, None]](dict)
    is_shared = pd.Index(distinct.numbers).duplicated(keep=False)
    commonest_first = np.argsort(-distinct.counts, kind="stable")
    for place in commonest_first[is_shared[commonest_first]]:
        if not np.isnan(number := distinct.numbers[place]):
            spelt[number][cell.strip() if isinstance(cell := cells[place], str) else cell] = None
    return next((tuple(map(str, own)) for own in spelt.values() if len(own) > 1), ())


def _coded(
    column: Column, rules: CellRules, training: Profile, whole: Profile, sizes: Sequence[int]
) -> TypedColumn:
    distinct, notes = whole.distinct, list[str]()
    assert distinct is not None
    assert training.distinct is not None
    counts = np.zeros(len(distinct.texts), np.int64)
    counts[: len(training.distinct.counts)] = training.distinct.counts
    tidied = rules.tidied(distinct.texts)
    names = tidied.to_pylist()
    if rules.is_tidied:
        names = [name and unicodedata.normalize("NFC", name) for name in names]
    found = list(dict.fromkeys(name for name in names if name is not None))
    kind: Kind = "text"
    if not rules.as_text and _is_boolean(whole, found):
        kind, names = "boolean", [name and name.strip().capitalize() for name in names]
    elif rules.is_tidied:
        usual, notes = _usual_spellings(column, rules, found, names, counts)
        names = [usual.get(name, name) for name in names]
    values = _TRUTHS if kind == "boolean" else tuple(sorted(set(names) - {None}))
    code_of: dict[str | None, int] = {value: code for code, value in enumerate(values)} | {None: MISSING}
    tidy_codes = np.array([code_of[name] for name in names], np.int32)

    # Each value's own code goes to its commonest cell. An empty cell and a null are one.
    commonest_first = np.lexsort((distinct.first_rows, -counts))
    present, firsts = np.unique(tidy_codes[commonest_first], return_index=True)
    cell_of = np.full(len(values) + 1, -1)
    cell_of[present] = commonest_first[firsts]
    others = sorted(np.delete(commonest_first, firsts).tolist(), key=distinct.first_rows.__getitem__)
    if column.originals.is_typed and not whole.is_typed:  # a text holdout's spellings are not the model's
        others = [cell for cell in others if counts[cell]]
        if not counts[cell_of[MISSING]]:
            cell_of[MISSING] = -1
    elif not column.originals.is_typed:
        written = rules.written(distinct.texts).fill_null("").to_pylist() if others else []
        others = [cell for cell in others if written[cell] != written[cell_of[tidy_codes[cell]]]]
    if rules.tidy and not column.originals.is_typed:  # the spec says that the model learnt the tidy values
        others = [cell for cell in others if tidy_codes[cell] == MISSING]
    codes = tidy_codes.copy()
    codes[others] = len(values) + np.arange(len(others))
    digest = seeds.digest(
        kind,
        values,
        sizes,
        tidy_codes[others].tolist(),
        weighted_sum(codes.astype(np.uint64), distinct.weights),
    )
    if not rules.keeps_variants:
        codes, others = tidy_codes, []

    blank_rows = distinct.first_rows[tidy_codes == MISSING]
    column = replace(
        column,
        kind=kind,
        values=values,
        is_respelt=kind == "text" and len(values) < len(found),
        has_missing=bool(len(blank_rows)),
        digest=digest,
        variants=tuple(tidy_codes[others].tolist()),
        originals=_with_cells(column.originals, rules, distinct, [*cell_of[:-1], *others, cell_of[-1]]),
        first_blank=int(blank_rows.min()) if len(blank_rows) else None,
    )
    if not rules.as_text and not whole.stored:
        notes += _note_stray_text(column, tidied, distinct.first_rows)
    return TypedColumn(column, Encoder(rules, distinct.texts, codes, counts), notes)


def _with_cells(
    originals: Originals, rules: CellRules, distinct: Distinct, places: Sequence[int]
) -> Originals:
    """Add the cells at some places among the distinct ones. The place -1 is for one that never occurs."""
    chosen = np.array(places, np.intp)
    written = np.append(rules.written(distinct.texts).to_numpy(zero_copy_only=False), np.array([None]))[
        chosen
    ]
    own = np.append(distinct.own, np.nan)[chosen] if originals.is_typed and distinct.own is not None else None
    first_rows = np.append(distinct.first_rows, -1)[chosen]
    has_none = distinct.own is not None and any(
        cell is None for cell in distinct.own[np.asarray(distinct.texts.is_null())]
    )
    blank = None if has_none and originals.dtype == np.dtype(object) else np.nan
    return replace(
        originals, written=tuple(written), own=own, blank=blank, first_rows=tuple(first_rows.tolist())
    )


def _is_boolean(profile: Profile, found: Sequence[str]) -> bool:
    if profile.stored and not any(map(pa.types.is_boolean, profile.stored)):
        return False
    return all(text.strip().capitalize() in _TRUTHS for text in found)


def _usual_spellings(
    column: Column, rules: CellRules, found: Sequence[str], names: Sequence[str | None], counts: Ints
) -> tuple[dict[str | None, str], list[str]]:
    """Find the spelling of each text that is commonest in the training split, and say what was merged."""
    name, groups = column.name, [[found[place] for place in group] for group in alike_spellings(found)]
    if not groups:
        return {}, []
    if rules.tidy is None and any(map(may_be_codes, groups)):
        doubt = (
            f"The column {name!r} has short values that differ only in letter case. "
            "Set data.tidy to true to merge them, or to false to keep them apart."
        )
        if rules.is_needed and not column.originals.is_typed:
            raise InputError(doubt)
        return {}, [doubt]
    holders: Counter[str | None] = Counter()
    for text, count in zip(names, counts.tolist(), strict=True):
        holders[text] += count
    usual: dict[str | None, str] = {}
    for group in groups:
        usual |= dict.fromkeys(group, min(group, key=lambda text: (-holders[text], text)))
    note = (
        f"The column {name!r} has values that differ only in letter case, spaces or a final dot. "
        f"Its {len(found):,} spellings were read as {len(found) - len(usual) + len(groups):,} values "
        "(data.tidy)."
    )
    return usual, [note]


def _note_stray_text(column: Column, texts: pa.Array, first_rows: Ints) -> list[str]:
    """Say so when a few words, or signs such as `$` and `%`, keep a column from being numbers."""
    is_number = pc.match_substring_regex(texts, "|".join(numerals.PATTERNS.values()))
    words = pc.match_substring_regex(texts, _ADORNED).false_count
    if not is_number.false_count or 4 * words >= len(texts) - texts.null_count:
        return []
    row = int(first_rows[~is_number.fill_null(True).to_numpy(zero_copy_only=False)].min())
    return [
        f"The column {column.name!r} is read as text: {column.record(row)} is no plain number. "
        "If it should be numbers, see data.missing and data.replace."
    ]
