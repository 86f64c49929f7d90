"""What one model, sensitive column and scenario will be asked, and what that will cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from attrisk import seeds
from attrisk.data.secret import Secret
from attrisk.data.table import BLOCK_ROWS, Records, Table
from attrisk.errors import InputError
from attrisk.queries.grid import Axis, Grid, grid_of
from attrisk.queries.log import Log
from attrisk.queries.log_files import Block
from attrisk.queries.patterns import find_patterns
from attrisk.queries.recipe import Recipe
from attrisk.spec.queries import QuerySpec
from attrisk.targets.target import Target


@dataclass(frozen=True)
class QueryPlan:
    """The queries of one model, sensitive column and scenario. It holds neither the model nor a record."""

    log: Log
    recipe: Recipe
    method: str
    exact: bool
    logical: int
    physical: int
    seconds: float
    disk_bytes: int
    notes: tuple[str, ...]
    blocks: tuple[Block, ...]
    unit_rows: int
    parts: Mapping[Block, int]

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
    def points(self) -> int:
        return self.recipe.grid.size


def audited(records: Records, target: Target, secret: Secret) -> Records:
    """The records that have both a label and a sensitive value."""
    return records.take((target.true_labels(records) >= 0) & (secret.truth(records) >= 0))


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
) -> QueryPlan:
    """Decide how a scenario is answered."""
    unknown = tuple(sorted(set(unknown)))
    hidden = tuple(name for name in secret.columns if name in target.inputs)
    rest = [name for name in target.inputs if name not in hidden]
    grid = grid_of(table, unknown, rest, others, blank=options.unknown_as_missing) if hidden else Grid()
    recipe = Recipe(secret, hidden, tuple(name for name in rest if name not in grid.columns), grid)
    k = len(secret.value_of) if hidden else 0
    span = min(BLOCK_ROWS, 1 << ((1 << 21) // (max(k, 1) * len(target.classes))).bit_length())
    whole = [Block(split, 0, size) for split, size in table.sizes.items()]
    blocks = tuple(c for a in whole for b in a.cut(span) for c in b.cut(shard_rows))
    records, patterns = sum(table.sizes.values()), {}
    names = list(dict.fromkeys([*recipe.known, target.label, *secret.columns]))
    if unknown:
        for block in (b for a in whole for b in a.cut(span)):
            some = audited(table.read(block.split, block.start, block.stop, names), target, secret)
            patterns[block] = len(find_patterns([some[name] for name in recipe.known], len(some)))
    fan = (sum(patterns.values()) if unknown else records) * max(k, 1)
    logical = records * max(k, 1) * grid.size
    if grid.size > 1 and fan * grid.size > options.budget:
        if options.budget // fan < 16:
            raise InputError("The grid does not fit the query budget. Raise queries.budget.")
        grid = grid.sampled(min(65_536, options.budget // fan))
    each = bool(unknown and k) and records * k * grid.size <= options.log_each_up_to
    recipe = replace(recipe, grid=grid, logs_each=each)
    columns = sorted({*target.inputs, target.label, *secret.columns})
    name = seeds.digest(
        [(column, table.columns[column].digest) for column in columns],
        (target.name, target.digest, secret.name, Axis(secret.candidates).digest, unknown, grid.digest),
    )[:32]
    return QueryPlan(
        Log(name, target.name, secret.name, unknown, k, len(target.classes), target.has_scores),
        recipe,
        "batched queries",
        grid.sample is None,
        logical,
        fan * grid.size,
        fan * grid.size * (seconds_per_query or 2e-6),
        records * max(k, 1) * 20 * len(target.classes),
        (),
        blocks,
        span if unknown else min(span, shard_rows),
        {b: max(1, min(n, n * k * grid.size // 2_000_000)) for b, n in patterns.items()},
    )
