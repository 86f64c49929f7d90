"""Whether the table's values are the categories that the model was trained on."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from attrisk.data.secret import Secret
from attrisk.data.table import Records, Table
from attrisk.errors import listing
from attrisk.targets.bound import BoundTarget
from attrisk.targets.failures import Doubts
from attrisk.targets.feeds import Feed
from attrisk.targets.vocabulary import folded, is_blank

_MOST_UNSEEN, _MOST_UNSEEN_IN_SECRET = 0.10, 0.01
_MOST_LISTED = 30  # longer lists may be of names or identifiers


def check_categories(
    target: BoundTarget, table: Table, pool: Records, secrets: Sequence[Secret], doubts: Doubts
) -> None:
    hidden = {name for secret in secrets for name in secret.columns}
    for feed in target.feeds:
        name, categories = feed.column.name, feed.feature.categories
        if categories is None:
            continue
        share = float(feed.is_unseen(pool[name]).mean())
        problem = (
            f"{max(share, 0.001):.1%} of the training records hold a value of {name!r} that it never saw."
        )
        known = f"It knows {listing(categories)}. " if len(categories) <= _MOST_LISTED else ""
        if share > (_MOST_UNSEEN_IN_SECRET if name in hidden else _MOST_UNSEEN):
            doubts.refuse("categories", problem, f"{known}Give the table as it was for training.")
        elif feed.feature.is_strict and _has_unseen(feed, table):
            doubts.refuse(
                "categories",
                f"The table holds values of {name!r} that it never saw, and its encoder fails on those.",
                "Leave those records out, or train it with handle_unknown='ignore'.",
            )
        elif share > 0:
            doubts.warn(problem)
        if _has_merged_spellings(feed):
            doubts.refuse(
                "categories",
                f"It tells apart values of {name!r} that differ only in spaces, letter case or a final dot, "
                "and the table has them as one.",
                "Set data.tidy to false.",
            )
        if _has_two_blanks(feed):
            doubts.warn(
                f"It tells an empty {name!r} from {feed.column.missing_written[0].strip()!r}, but the table "
                "was read with both as missing. Set data.missing to ['']."
            )


def _has_unseen(feed: Feed, table: Table) -> bool:
    """In either split. Missing values are left to the query that preflight makes with them."""
    column = feed.column
    held = np.arange(len(column.values)) if column.is_coded else table.present(column.name)
    return bool(feed.is_unseen(held).any())


def _has_merged_spellings(feed: Feed) -> bool:
    texts = [value for value in feed.feature.categories or () if isinstance(value, str)]
    if feed.column.kind != "text" or feed.feature.takes == "text" or len(texts) <= len(feed.column.values):
        return False
    in_table = Counter(map(folded, feed.column.values))
    return any(0 < in_table[key] < count for key, count in Counter(map(folded, texts)).items())


def _has_two_blanks(feed: Feed) -> bool:
    categories = feed.feature.categories or ()
    tokens = {token.strip() for token in feed.column.missing_written}
    return (
        bool(tokens) and any(map(is_blank, categories)) and any(str(c).strip() in tokens for c in categories)
    )
