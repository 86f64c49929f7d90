"""The whole search: survey, count, rank, assign statuses, check."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np

from attrisk.arrays import Ints
from attrisk.data.levels import Levels
from attrisk.data.table import Table
from attrisk.errors import InputError
from attrisk.proxies.association import Associations, measure
from attrisk.proxies.checks import Folded, Neighbourhood, check
from attrisk.proxies.counting import count_shard, plan_passes, rows_of, shards_of
from attrisk.proxies.filters import rank
from attrisk.proxies.model import Proxies
from attrisk.proxies.naming import resolve
from attrisk.proxies.pairs import distances, relevant_pairs
from attrisk.proxies.statuses import assign, links_of
from attrisk.proxies.survey import Survey, survey
from attrisk.runtime.executor import Executor
from attrisk.spec.proxies import ProxySpec

Stage: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Opens a stage of so many steps, and yields what to call as they finish."""

_FEW_RECORDS = 1_000
_MOST_CHECKED = 100


def search(
    table: Table, private: Sequence[str], options: ProxySpec, executor: Executor, stage: Stage, seed: int
) -> Proxies:
    """Search all the columns of a staged table, in all its splits."""
    private, options = resolve([*table.columns, *table.left_out], private, options, "the table")
    with stage("Surveying columns", len(table.columns)) as advance:
        seen = survey(table, private, options.exclude, bins=options.bins, seed=seed, advance=advance)
    notes = _cautions(seen, private, sum(table.sizes.values()))
    associations = associate(table, seen.levels, executor, stage)
    if options.absolute_rules:
        notes += seen.sharpen(associations)
    rankings = rank(associations, raw_chi_square=options.chi_square == "raw")
    distance = distances(rankings)
    pairs = relevant_pairs(associations, rankings, distance, options)
    links = links_of(pairs)
    judged = {*seen.levels, *private, *options.overrides}
    status, reasons = assign(
        [name for name in (*table.columns, *table.left_out) if name in judged],
        private,
        links,
        options.overrides,
    )

    centres = [name for name in seen.levels if name in links or name in private]
    if len(centres) > _MOST_CHECKED:
        centres = [name for name in centres if status[name] != "not-flagged"]
        notes.append("In a table this wide, the neighbourhoods of columns not flagged are not checked.")
    units = [Neighbourhood(name, tuple(link.column for link in links.get(name, ()))) for name in centres]
    checks = {}
    with stage("Checking neighbours", len(units)) as advance:
        for name, result in executor.as_tasks(Folded.of(seen.sample, len(units), seed), check, units):
            checks[name] = result
            advance(1)
    return Proxies(
        records=sum(table.sizes.values()),
        status=status,
        stands_in_for=reasons,
        left_out=seen.left_out,
        distance=distance,
        rankings=rankings,
        pairs=pairs,
        checks={name: checks[name] for name in status if name in checks},
        options=options,
        seed=seed,
        notes=(*table.notes, *notes),
    )


def associate(table: Table, levels: Mapping[str, Levels], executor: Executor, stage: Stage) -> Associations:
    """The measures of every pair of these columns, over all the table's records."""
    records = sum(table.sizes.values())
    passes = plan_passes([len(held) for held in levels.values()], records)
    associations = Associations.blank(list(levels))
    with stage("Counting pairs", records * len(passes)) as advance:
        for reading in passes:
            totals: list[Ints] = []
            for strips in executor.as_tasks(reading, count_shard, shards_of(table, levels, reading.packs)):
                totals = totals or [np.zeros(strip.shape, np.int64) for strip in strips]
                for total, strip in zip(totals, strips, strict=True):
                    np.add(total, strip, out=total)
                first = reading.packs[0].sizes[0]
                advance(int(strips[0][:first, :first].sum()))
            for column, tables, widths in rows_of(reading, totals):
                associations.enter(column, column + 1, measure(tables, widths))
    return associations


def _cautions(seen: Survey, private: Sequence[str], records: int) -> list[str]:
    """Why finding nothing would prove little. Where it would prove nothing at all, that is an error."""
    unusable = [name for name in private if name in seen.left_out]
    cautions = [
        f"The private column {name!r} is {seen.left_out[name]}, so no stand-in for it can be found."
        for name in unusable
    ]
    if len(unusable) == len(private):
        raise InputError(f"{cautions[0]} Name a private column whose values many people share.")
    if len(seen.levels) < 2:
        raise InputError(
            "There is nothing to compare the private column with: no other column has values that vary and "
            "repeat. Give the whole table."
        )
    if records < _FEW_RECORDS:
        cautions.append(f"With only {records:,} records, a weak stand-in cannot be told from chance.")
    return cautions
