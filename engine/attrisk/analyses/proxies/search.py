"""Search a table for proxies: survey its columns, count their pairs, rank them, and assign statuses."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

from attrisk.analyses.proxies.association import Associations, count_pairs, measure, plan_passes, rows_of
from attrisk.analyses.proxies.column_screening import Survey, survey
from attrisk.analyses.proxies.filter_rankings import distances, rank, relevant_pairs
from attrisk.analyses.proxies.predictor_check import FoldedSample, Neighbourhood, check_neighbourhood
from attrisk.core.errors import InputError
from attrisk.core.threads import one_thread
from attrisk.data.column import find
from attrisk.data.levels import Levels
from attrisk.data.table import Table
from attrisk.formats.proxies import Link, Pair, Proxies
from attrisk.runtime.executor import Executor
from attrisk.spec.sections import Override, ProxySpec, Status

Stage: TypeAlias = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Opens a stage of so many steps, and yields what to call as they finish."""

_FEW_RECORDS = 1_000
_MOST_CHECKED = 100

MOST_COLUMNS = 1_000


def search(
    table: Table, private: Sequence[str], options: ProxySpec, executor: Executor, stage: Stage, seed: int
) -> Proxies:
    """Search all the columns of a staged table, in all its splits.

    Args:
        table: The staged table.
        private: The columns known to be private.
        options: The spec's `proxies:` section.
        executor: Where the pairs are counted and the neighbourhoods checked.
        stage: Opens each stage of the progress display.
        seed: Chooses the samples and folds.
    """
    private, options = resolve_columns([*table.columns, *table.left_out], private, options, "the table")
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
    status, reasons = assign_statuses(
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
        for name, result in executor.as_tasks(
            FoldedSample.of(seen.sample, len(units), seed), check_neighbourhood, units
        ):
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
    """Measure the association of every pair of these columns, over all the table's records."""
    records = sum(table.sizes.values())
    passes = plan_passes([len(values) for values in levels.values()], records)
    associations = Associations.blank(list(levels))
    with stage("Counting pairs", records * len(passes)) as advance, one_thread():  # the products are small
        for one_pass in passes:
            totals = count_pairs(table, levels, one_pass, executor, advance)
            for column, tables, widths in rows_of(one_pass, totals):
                associations.enter(column, column + 1, measure(tables, widths))
    return associations


def _cautions(seen: Survey, private: Sequence[str], records: int) -> list[str]:
    """Say why finding nothing would prove little. Where it would prove nothing at all, that is an error."""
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


def resolve_columns(
    columns: Collection[str], private: Sequence[str], options: ProxySpec, where: str
) -> tuple[tuple[str, ...], ProxySpec]:
    """Check the columns that the settings name, and respell them as `columns` spells them."""

    def spelt(key: str, names: Iterable[str]) -> tuple[str, ...]:
        try:
            return tuple(find(name, columns, where) for name in names)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    overrides = dict(zip(spelt("overrides", options.overrides), options.overrides.values(), strict=True))
    exclude = spelt("exclude", options.exclude)
    promoted = [name for name, override in overrides.items() if override.status == "private"]
    private = tuple(dict.fromkeys([*spelt("private", private), *promoted]))
    if not private:
        raise InputError("private: no column is named. Name at least one that is known to be private.")
    if clash := [name for name in private if name in exclude or name in overrides.keys() - promoted]:
        raise InputError(f"{clash[0]!r} is private, and also excluded or overridden. Keep one of the two.")
    if len(columns) - len(set(exclude)) > MOST_COLUMNS:
        raise InputError(
            f"The search compares at most {MOST_COLUMNS:,} columns, and {where} has {len(columns):,}. "
            "Leave some out with `exclude`."
        )
    return private, options.model_copy(update={"exclude": exclude, "overrides": overrides})


def links_of(pairs: Iterable[Pair]) -> dict[str, list[Link]]:
    """List each column's neighbours, in the pairs' order."""
    links: dict[str, list[Link]] = {}
    for pair in pairs:
        for column, other in (pair.columns, pair.columns[::-1]):
            link = Link(column=other, distance=pair.distance, filters=pair.filters, strength=pair.strength)
            links.setdefault(column, []).append(link)
    return links


def assign_statuses(
    columns: Sequence[str],
    private: Collection[str],
    links: Mapping[str, Sequence[Link]],
    overrides: Mapping[str, Override],
) -> tuple[dict[str, Status], dict[str, tuple[Link, ...]]]:
    """Decide each column's status, and the links that speak for flagging it.

    A status spreads two steps from the private columns and no further. An overridden status spreads like any
    other, and its column keeps the links that the user has overruled.
    """
    status: dict[str, Status] = dict.fromkeys(private, "private")
    status |= {column: override.status for column, override in overrides.items()}
    reasons: dict[str, tuple[Link, ...]] = {}
    steps: tuple[tuple[Status, Status], ...] = (
        ("private", "potentially-private"),
        ("potentially-private", "review"),
    )
    for source, reached in steps:
        for column in columns:
            near = tuple(link for link in links.get(column, ()) if status.get(link.column) == source)
            if near and column not in reasons and status.get(column) != "private":
                reasons[column] = near
                status.setdefault(column, reached)
    return {column: status.get(column, "not-flagged") for column in columns}, reasons
