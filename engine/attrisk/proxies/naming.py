"""Match the columns that the search's settings name with those that the table has."""

from collections.abc import Collection, Iterable, Sequence

from attrisk.data.names import find
from attrisk.errors import InputError
from attrisk.spec.proxies import ProxySpec

MOST_COLUMNS = 1_000


def resolve(
    columns: Collection[str], private: Sequence[str], options: ProxySpec, where: str
) -> tuple[tuple[str, ...], ProxySpec]:
    """The private columns and the options, checked and spelt as `columns` spells them."""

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
