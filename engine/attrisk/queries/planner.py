"""Plan one scenario's queries: its log, its work units and their cost."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from attrisk.core import seeds
from attrisk.core.errors import InputError, RunError, listing
from attrisk.data.records import BLOCK_ROWS, Records, Shard
from attrisk.data.sampling import records_with_blanks
from attrisk.data.secret import Secret
from attrisk.data.table import Table
from attrisk.feed.target import Target
from attrisk.models.task import Task
from attrisk.queries.enumeration import deduplicate
from attrisk.queries.grid import Axis, Grid, grid_of
from attrisk.queries.log import Log, log_columns
from attrisk.queries.method_choice import CostedStrategy, Strategy, StrategyChooser, probe_records
from attrisk.queries.recompute import Recompute
from attrisk.queries.shortcuts.features import InputDomain
from attrisk.spec.sections import QuerySpec

_UNIT_QUERIES = 1 << 21  # seconds of work for most models
_REMOTE_UNIT_QUERIES = 1 << 14  # little to lose when an endpoint goes down
_UNIT_TALLIES = 1 << 21  # (record, candidate, class) cells in memory at once
_UNIT_SINGLES = 1 << 23  # the same for single queries, which the default limit keeps well below
_MOST_LOGICAL = 10**300  # beyond this neither a float nor every reader of JSON can take it
_PROBED_BLANKS = 256
_WRITE_SECONDS = 7e-8  # for each such cell


@dataclass(frozen=True)
class QueryPlan:
    """The queries of one model, sensitive column and scenario. It does not hold the model."""

    log: Log
    strategy: Strategy
    logical: int
    """The queries that an attacker with no shortcuts would send. This may pass 64 bits."""
    physical: int
    """About how many are put to the model."""
    seconds: float
    """About how long that takes on one core."""
    disk_bytes: int
    notes: tuple[str, ...]
    """Why a shortcut was passed over."""
    shards: tuple[Shard, ...]
    """Shards to read the log by. They are the same in each scenario of a model and sensitive column."""
    unit_rows: int
    parts: Mapping[Shard, int]
    """Into how many work units a shard's distinct records are split, where that is more than one."""

    @property
    def model(self) -> str:
        return self.log.model

    @property
    def sensitive(self) -> str:
        return self.log.sensitive

    @property
    def unknown(self) -> tuple[str, ...]:
        return self.log.unknown

    @property
    def hash(self) -> str:
        return self.log.hash

    @property
    def exact(self) -> bool:
        return self.strategy.grid.sample is None

    @property
    def points(self) -> int:
        """The grid points answered for each record and candidate."""
        return self.strategy.grid.size

    @property
    def method(self) -> str:
        return self.strategy.method.value + ("" if self.exact else f", on a sample of {self.points:,} points")


def plan_queries(
    target: Target,
    table: Table,
    secret: Secret,
    unknown: tuple[str, ...],
    options: QuerySpec,
    shard_rows: int = BLOCK_ROWS,
    *,
    others: Sequence[Secret] = (),
    seconds_per_query: float | None = None,
    recompute: Recompute | None = None,
) -> QueryPlan:
    """Decide how a scenario is answered, and check any shortcut against the model.

    Args:
        target: The model.
        table: The staged table.
        secret: The sensitive column.
        unknown: The columns that the attacker does not know.
        options: The spec's `queries:` section.
        shard_rows: The most records in a work unit.
        others: The audit's secrets. A one-hot group among them is unknown as a whole.
        seconds_per_query: What a plain query costs, if that was measured.
        recompute: What works out the secret's linked columns for each candidate.
    """
    unknown = tuple(sorted(set(unknown)))
    taken = tuple(dict.fromkeys([*target.inputs, *(recompute.columns if recompute else ())]))
    probe = _probe(target, table, secret, taken)
    hidden = tuple(name for name in secret.columns if name in taken)
    rest = [name for name in taken if name not in hidden]
    gridded = [name for name in rest if name not in secret.linked]
    grid = grid_of(table, unknown, gridded, others, blank=options.unknown_as_missing) if hidden else Grid()
    tried = set(grid.columns)
    known = tuple(name for name in rest if name not in tried)
    strategy = Strategy(secret, hidden, known, grid, _domain(target, table, probe), recompute=recompute)
    if options.unknown_as_missing and grid.axes:
        _check_takes_missing(target, strategy, probe)

    candidates, records = len(secret.value_of) if hidden else 0, sum(table.sizes.values())
    fan, width = max(candidates, 1), target.task.width
    span = _rows_within(_UNIT_TALLIES, fan * width)
    spans = [part for split in splits_of(table) for part in split.cut(span)]
    distinct_rows = {part: len(part) for part in spans}
    if hidden and (unknown or records * fan > options.budget):
        count = functools.partial(_count_distinct, target.task, target.label, secret, known)
        distinct_rows = dict(
            zip(spans, table.map(count, spans, [*known, *secret.columns, target.label]), strict=True)
        )
    chooser = StrategyChooser(target, options, probe, records, sum(distinct_rows.values()), seconds_per_query)
    choice = chooser.choose(strategy)

    name = _query_hash(target, table, choice.strategy, unknown, options)
    log = Log(
        name,
        target.name,
        secret.name,
        unknown,
        candidates,
        log_columns(target.task, choice.strategy.grid.size),
    )
    unit_queries = _REMOTE_UNIT_QUERIES if target.is_remote else _UNIT_QUERIES
    logged = records * fan * (1 + choice.strategy.grid.size if choice.strategy.logs_each else 1)
    unit_rows = min(span, shard_rows, max(1, unit_queries // fan)) if log.has_answers else span
    if choice.strategy.logs_each and logged * width > _UNIT_SINGLES:
        unit_rows = min(span, _rows_within(_UNIT_SINGLES, logged // records * width))
    return QueryPlan(
        log=log,
        strategy=choice.strategy,
        logical=min(records * fan * grid.size, _MOST_LOGICAL),
        physical=choice.physical,
        seconds=choice.seconds + logged * width * _WRITE_SECONDS,
        disk_bytes=_disk_bytes(log, choice.strategy, records, target.task),
        notes=tuple(chooser.notes),
        shards=tuple(shard for part in spans for shard in part.cut(shard_rows)),
        unit_rows=unit_rows,
        parts={} if log.has_answers else _parts(distinct_rows, choice, unit_queries / fan),
    )


def _rows_within(cells: int, per_row: int) -> int:
    """Count the most rows that fit, as a power of two, so that they divide `BLOCK_ROWS`."""
    return min(BLOCK_ROWS, 1 << int(math.log2(max(1, cells // per_row))))


def splits_of(table: Table) -> list[Shard]:
    return [Shard(split, 0, size) for split, size in table.sizes.items()]


def audited(records: Records, task: Task, label: str, secret: Secret) -> Records:
    """Keep the records that have both a label and a sensitive value."""
    return records.take((task.of_labels(records[label]) >= 0) & (secret.truth(records) >= 0))


def _probe(target: Target, table: Table, secret: Secret, taken: Sequence[str]) -> Records:
    for shard in splits_of(table)[0].cut(BLOCK_ROWS):
        read = table.read("train", shard.start, shard.stop, [*taken, *secret.columns, target.label])
        if len(records := audited(read, target.task, target.label, secret).select([*taken, target.label])):
            each = max(
                4, _PROBED_BLANKS // max(1, sum(table.columns[name].has_missing for name in target.inputs))
            )
            wanted = list({*taken, *secret.columns, target.label})
            blanks = records_with_blanks(table, target.inputs, wanted, target.label, each)
            return probe_records(records, blanks.take(secret.truth(blanks) >= 0))
    raise InputError(f"No training record has both {target.label!r} and {secret.name!r}. Check both columns.")


def _domain(target: Target, table: Table, probe: Records) -> InputDomain:
    columns = (table.columns[name] for name in target.inputs)
    codes = {one.name: range(-int(one.has_missing), one.codes) for one in columns if one.is_coded}
    return InputDomain(probe.select(target.inputs).take(slice(1)), codes)


def _check_takes_missing(target: Target, strategy: Strategy, probe: Records) -> None:
    try:
        strategy.tallier(target).tally(probe.take(slice(2)))
    except RunError:
        target.query(probe.take(slice(2)))  # raises if the model fails whatever it is given
        raise InputError(
            f"Model {target.name!r} does not take missing values in {listing(strategy.grid.columns)}.\n"
            "Turn off `queries.unknown_as_missing`, and their values are tried instead."
        ) from None


def _count_distinct(task: Task, label: str, secret: Secret, known: Sequence[str], records: Records) -> int:
    kept = audited(records, task, label, secret).select(known)
    return len(deduplicate(kept.columns.values(), len(kept)))


def _query_hash(
    target: Target, table: Table, strategy: Strategy, unknown: tuple[str, ...], options: QuerySpec
) -> str:
    """Hash all that decides the answers and the records logged, and nothing else."""
    secret = strategy.secret
    columns = [
        (name, table.columns[name].digest, table.columns[name].variants)
        for name in (target.label, *target.inputs, *secret.columns)
    ]
    candidates = secret.name, Axis(secret.candidates).digest, secret.edges is None
    # Whoever turns the shortcuts off wants the model's own answers, and not a log that a shortcut wrote.
    has_shortcuts = target.native is not None or target.has_network
    plainly = ["without shortcuts"] if not options.shortcuts and has_shortcuts else []
    return seeds.digest(
        columns,
        *target.key,
        candidates,
        unknown,
        strategy.grid.digest,
        *plainly,
        *([strategy.recompute.digest] if strategy.recompute else ()),
    )[:32]


def _parts(
    distinct_rows: Mapping[Shard, int], choice: CostedStrategy, unit_weight: float
) -> dict[Shard, int]:
    parts = {
        shard: min(count, math.ceil(count * choice.weight / unit_weight))
        for shard, count in distinct_rows.items()
    }
    return {shard: count for shard, count in parts.items() if count > 1}


def _disk_bytes(log: Log, strategy: Strategy, records: int, task: Task) -> int:
    """Estimate a log's size from above. A model with few distinct answers compresses much further."""
    scores = 8 if task.has_scores else 0
    single = 2 + task.width * (1 + 1.5 * scores)
    if log.has_answers:
        return int(records * (log.candidates * single + task.width * scores * (2 if log.candidates else 1)))
    tally = 2 + task.width * (4 + 1.75 * scores)
    return int(
        records * log.candidates * (tally + (single * strategy.grid.size if strategy.logs_each else 0))
    )
