"""Stage a table: scan its splits once, and give each column its type."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from attrisk.core.errors import InputError, listing
from attrisk.data.cells import CellRules
from attrisk.data.column import find, fold
from attrisk.data.column_types import TypedColumn, settled_rules, typed_column
from attrisk.data.pieces import SourcePiece, SplitFilter, Spool
from attrisk.data.readers.excel import Sheet
from attrisk.data.readers.frames import Frame
from attrisk.data.readers.parquet import RowGroups
from attrisk.data.readers.part import Excerpt, Part
from attrisk.data.records import Split
from attrisk.data.scanning import SplitProfile, SplitProfiler
from attrisk.data.sources import File, Held, Source, describe, listed, open_held
from attrisk.data.table import Table
from attrisk.runtime.executor import IN_PROCESS, Executor
from attrisk.spec.sections import ReadOptions, SplitSpec, as_list

_MOST_NOTES = 20
# A smaller table is read at once, so that bad input is refused before Ray starts.
_FEWEST_SHARED_BYTES = 1 << 20
_AUDIT_SECONDS_PER_BYTE = {True: 3e-7, False: 5e-8}  # of Parquet, and of text


@dataclass(frozen=True)
class Roles:
    """What some columns are wanted for, where that changes how they are read."""

    inputs: Collection[str] = ()
    """Models take these, and may tell their spellings apart."""
    identifiers: Collection[str] = ()
    training_only: Collection[str] = ()
    """The holdout may lack these."""
    revised: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The rules that a model has shown to be different, by column."""


def header(source: Source, options: ReadOptions | None = None) -> tuple[str, ...]:
    """Read a table's column names from the start of its first file."""
    return _first_part(source, listed(source), options or ReadOptions())[1]


def stage(
    sources: Mapping[Split, Source],
    options: ReadOptions | None = None,
    wanted: Sequence[str] | None = None,
    *,
    others: bool = False,
    split: SplitSpec | None = None,
    roles: Roles | None = None,
    workers: Callable[[float], Executor] = lambda seconds: IN_PROCESS,
) -> Table:
    """Stage the `wanted` columns, under those names and in that order.

    Args:
        sources: The files or DataFrames of each split.
        options: The settings for reading.
        wanted: The columns that are needed. Without any, all are staged.
        others: Also stage every other column, in the table's own order. Any that cannot be, such as
            identifiers and free text, is named in `Table.left_out`.
        split: The column that tells the splits apart in the training source.
        roles: What some of the columns are wanted for.
        workers: Opens the executor for an audit of so many seconds. It is called for a large table.
    """
    options, roles = options or ReadOptions(), roles or Roles()
    files = {name: listed(source) for name, source in sources.items()}
    first, names = _first_part(sources["train"], files["train"], options)
    rules = _rules(first.name, names, options, wanted or (), roles, others=others or not wanted)
    is_from_file = any(_is_from_file(one) for each in files.values() for one in each)
    rules = {name: replace(own, is_from_file=is_from_file) for name, own in rules.items()}
    scanners: dict[Split, SplitProfiler] = {
        "train": SplitProfiler(options, rules, names, split=_filter(split, "train"))
    }
    if "holdout" in files or (split and split.holdout is not None):
        files.setdefault("holdout", files["train"])
        scanners["holdout"] = SplitProfiler(
            options, rules, names, frozenset(roles.training_only), _filter(split, "holdout")
        )
    executor = _executor_for(files["train"], first, len(rules) / len(names), workers)

    while True:  # again only if a column's first cells misled about its type
        spool, scans, whole = Spool(), {}, SplitProfile()
        for own, scanner in scanners.items():
            sharing = executor if _can_share(files[own], first) else None
            is_lone = (
                files[own] is files["train"] and len(files[own]) == 1 and not isinstance(first, RowGroups)
            )
            lone = first if is_lone else None
            scans[own] = replace(scanner, rules=rules).scan(files[own], sharing, spool, lone)
            if not scans[own].rows:
                raise _no_records(describe(sources.get(own, sources["train"])), scanner.split)
            whole.add(scans[own], rules)
        kept = [name for name in rules if name not in whole.left_out]
        settled = rules | {name: settled_rules(rules[name], whole.profiles[name]) for name in kept}
        if settled == rules:
            break
        rules = settled

    sizes, typed = [scan.rows for scan in scans.values()], dict[str, TypedColumn]()
    for name in kept:
        with whole.leaving_out(name, rules[name]):
            typed[name] = typed_column(
                name, rules[name], scans["train"].profiles[name], whole.profiles[name], sizes
            )
    pa.default_memory_pool().release_unused()
    is_shared = any(isinstance(piece, SourcePiece) for piece in whole.pieces)
    return Table(
        {name: one.column for name, one in typed.items()},
        {name: one.encoder for name, one in typed.items()},
        {name: scan.pieces for name, scan in scans.items()},
        executor if executor and is_shared else IN_PROCESS,
        _shortened(
            [
                *_unread(scans["train"], scanners["train"], first),
                *whole.notes,
                *(note for one in typed.values() for note in one.notes),
            ]
        ),
        whole.left_out,
        _own_rows(first, scanners["train"].split) if len(files["train"]) == 1 else None,
        frozenset(whole.labelled),
    )


def _is_from_file(source: File | Held) -> bool:
    return source.is_from_file if isinstance(source, Excerpt) else isinstance(source, File)


def _first_part(
    source: Source, files: Sequence[File | Held], options: ReadOptions
) -> tuple[Part, tuple[str, ...]]:
    """Open the first part that has columns, and list those with any that its folders give."""
    for one in files:
        if isinstance(one, Held):
            if not (part := open_held(one)).names:
                raise InputError("the DataFrame has no columns. Give a table with a label and inputs.")
            return part, part.names
        if not one.is_stray and (part := one.open(options)[0]).names:
            return part, one.columns(part)
    raise _no_records(describe(source), None)


def _rules(
    where: str,
    names: Sequence[str],
    options: ReadOptions,
    wanted: Sequence[str],
    roles: Roles,
    *,
    others: bool,
) -> dict[str, CellRules]:
    """Gather the rules of each column to stage, under the name by which it is wanted."""
    own = {name: find(name, names, where) for name in wanted}
    if others:
        place = {name: index for index, name in enumerate(names)}
        own |= {name: name for name in place.keys() - own.values()}
        own = dict(sorted(own.items(), key=lambda pair: place[pair[1]]))
    texts = {find(name, names, f"{where} (data.as_text)") for name in options.as_text}
    dates = {find(name, names, f"{where} (data.dates)") for name in options.dates}
    replaced = {
        find(name, names, f"{where} (data.replace)"): pairs for name, pairs in options.replace.items()
    }
    needed = set(wanted)
    return {
        name: replace(
            CellRules(
                is_needed=name in needed,
                tidy=options.tidy,
                listed_missing=options.missing,
                replacements=replaced.get(there, {}),
                as_text=there in texts,
                is_date=there in dates,
                is_identifier=name in roles.identifiers,
                keeps_variants=name in roles.inputs,
                may_be_numbers=there not in texts | dates or name in roles.identifiers,
            ),
            **roles.revised.get(name, {}),
        )
        for name, there in own.items()
    }


def _filter(spec: SplitSpec | None, split: Split) -> SplitFilter | None:
    if spec is None:
        return None
    value, other = (spec.train, spec.holdout) if split == "train" else (spec.holdout, spec.train)
    return None if value is None else SplitFilter(spec.column, as_list(value), as_list(other))


def _unread(scan: SplitProfile, scanner: SplitProfiler, first: Part) -> Iterator[str]:
    """Say which records and columns of the training source are in neither split."""
    if scanner.split and scan.strays:
        yield scanner.split.note(scan.strays)
    known = set(map(fold, scanner.header))
    if later := sorted(name for name in scan.columns if fold(name) not in known):
        count = f"{len(later):,} column{'s' * (len(later) > 1)}"
        yield f"Not read, as {first.name} lacks them: {count} of later files, {listing(later)}."


def _own_rows(part: Part, split: SplitFilter | None) -> pd.DataFrame | None:
    if not isinstance(part, Frame):
        return None
    if split is None:
        return part.frame
    (cells,) = next(part.chunks([find(split.column, part.names, part.name)]))
    return part.frame[split.keeps(cells)]


def _can_share(files: Sequence[File | Held], first: Part) -> bool:
    """Tell whether workers gain by reading a split. A lone text file would be parsed again for each shard."""
    if any(isinstance(one, Excerpt) and one.is_for_workers for one in files):
        return True
    is_parquet = isinstance(first, RowGroups)
    return (
        any(isinstance(one, File) for one in files)
        and not isinstance(first, Sheet)
        and (is_parquet or len(files) > 1)
    )


def _executor_for(
    files: Sequence[File | Held], first: Part, share: float, workers: Callable[[float], Executor]
) -> Executor | None:
    """Open the workers for a training split of which this `share` of the columns is read, if that pays."""
    size = sum(one.stamp[0] for one in files if isinstance(one, File))
    if (size < _FEWEST_SHARED_BYTES and not isinstance(first, Excerpt)) or not _can_share(files, first):
        return None
    executor = workers(size * share * _AUDIT_SECONDS_PER_BYTE[isinstance(first, RowGroups)])
    return None if executor is IN_PROCESS else executor


def _no_records(name: str, split: SplitFilter | None) -> InputError:
    if split:
        values = " or ".join(map(repr, split.values))
        return InputError(f"No record of {name} has {values} in {split.column!r}. Check data.split.")
    return InputError(f"{name} holds no records. Give a table with at least one.")


def _shortened(notes: Sequence[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(notes))
    if len(distinct) <= _MOST_NOTES:
        return distinct
    return (*distinct[:_MOST_NOTES], f"Reading the tables gave {len(distinct) - _MOST_NOTES:,} more notes.")
