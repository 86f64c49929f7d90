"""From the relevant pairs to each column's status."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from attrisk.proxies.model import Link, Pair
from attrisk.spec.proxies import Override, Status


def links_of(pairs: Iterable[Pair]) -> dict[str, list[Link]]:
    """Each column's neighbours, in the pairs' order."""
    links: dict[str, list[Link]] = {}
    for pair in pairs:
        for column, other in (pair.columns, pair.columns[::-1]):
            link = Link(column=other, distance=pair.distance, filters=pair.filters, strength=pair.strength)
            links.setdefault(column, []).append(link)
    return links


def assign(
    columns: Sequence[str],
    private: Collection[str],
    links: Mapping[str, Sequence[Link]],
    overrides: Mapping[str, Override],
) -> tuple[dict[str, Status], dict[str, tuple[Link, ...]]]:
    """Each column's status, and the links that speak for flagging it.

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
