"""Stage a table for its models, and read a column again if they show that training read it otherwise."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from attrisk.data.staging import Roles
from attrisk.data.table import Table
from attrisk.errors import listing
from attrisk.targets.diagnostics import RereadError
from attrisk.targets.target import Target


def stage_and_bind(
    staged: Callable[[Roles], Table],
    roles: Roles,
    bound: Callable[[Table], dict[str, Target]],
    secrets: Collection[str],
) -> tuple[Table, dict[str, Target]]:
    """Stage the table and bind the models, until the two agree. `secrets` are the sensitive columns."""
    while True:
        table = staged(roles)
        try:
            targets = bound(table)
            revisions = _words_for_missing(targets.values(), secrets)
        except RereadError as error:
            revisions = {error.column: error.rules}
            if error.rules.keys() <= roles.revised.get(error.column, {}).keys():
                raise
        revised = {name: {**rules, **roles.revised.get(name, {})} for name, rules in revisions.items()}
        if revised.items() <= roles.revised.items():
            break
        roles = replace(roles, revised={**roles.revised, **revised})
    notes = [
        f"In {name!r}, {listing(rules['also_missing'])} was read as missing, as in training (data.missing)."
        for name, rules in roles.revised.items()
        if "also_missing" in rules
    ]
    converters = (converter for target in targets.values() for converter in target.converters)
    table = table.with_variants_of({one.column.name for one in converters if one.tells_variants_apart})
    return replace(table, notes=(*table.notes, *notes)), targets


def _words_for_missing(targets: Iterable[Target], secrets: Collection[str]) -> dict[str, dict[str, Any]]:
    """Find the sensitive values, such as R's `NA`, that all the models which take them took for missing."""
    words: dict[str, set[str]] = {}
    for converter in (one for target in targets for one in target.converters if one.column.name in secrets):
        own = set(converter.blanked)
        words[converter.column.name] = words.get(converter.column.name, own) & own
    return {name: {"also_missing": tuple(sorted(own))} for name, own in words.items() if own}
