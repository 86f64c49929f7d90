"""Find the potentially private columns of a table."""

from collections.abc import Collection, Iterable, Sequence

from attrisk.data.names import match
from attrisk.data.table import Table
from attrisk.errors import InputError, did_you_mean, listing
from attrisk.proxies.model import Proxies
from attrisk.proxies.search import search
from attrisk.report.progress import Progress
from attrisk.runtime.executor import Executor
from attrisk.spec.proxies import ProxySpec

MOST_COLUMNS = 1_000


def discover(
    table: Table,
    private: Sequence[str],
    options: ProxySpec,
    executor: Executor,
    progress: Progress,
    seed: int = 0,
) -> Proxies:
    """Search all the columns of a staged table, in all its splits."""
    private, options = resolve(table.columns, private, options)
    return search(table, private, options, executor, progress.stage, seed)


def resolve(
    columns: Collection[str], private: Sequence[str], options: ProxySpec
) -> tuple[tuple[str, ...], ProxySpec]:
    """The private columns and the options, checked and spelt as `columns` spells them."""

    def spelt(key: str, names: Iterable[str]) -> tuple[str, ...]:
        found = []
        for name in names:
            if (column := match(name, list(columns))) is None:
                hint = did_you_mean(name, columns) or f" The columns are {listing(columns)}."
                raise InputError(f"{key}: no column {name!r} in the table.{hint}")
            found.append(column)
        return tuple(found)

    overrides = dict(zip(spelt("overrides", options.overrides), options.overrides.values(), strict=True))
    exclude, declared = spelt("exclude", options.exclude), spelt("private", private)
    if clash := [name for name in declared if name in exclude or name in overrides]:
        raise InputError(f"{clash[0]!r} is private, and also excluded or overridden. Keep one of the two.")
    promoted = [name for name, override in overrides.items() if override.status == "private"]
    if not declared and not promoted:
        raise InputError("private: no column is named. Name at least one that is known to be private.")
    if len(columns) - len(set(exclude)) > MOST_COLUMNS:
        raise InputError(
            f"The search compares at most {MOST_COLUMNS:,} columns, and the table has "
            f"{len(columns):,}. Leave some out with `exclude`."
        )
    resolved = options.model_copy(update={"exclude": exclude, "overrides": overrides})
    return tuple(dict.fromkeys([*declared, *promoted])), resolved
