"""The one implementation of `Target`: an adapter, a feed for each input, and the classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from attrisk.arrays import Ints
from attrisk.data.table import Records
from attrisk.errors import AttriskError
from attrisk.targets.adapter import Adapter, Reply
from attrisk.targets.classes import Classes
from attrisk.targets.failures import ModelError, gist_without_values, told_of
from attrisk.targets.feeds import Feed
from attrisk.targets.model import Model
from attrisk.targets.target import Answers


@dataclass
class BoundTarget:
    """See `Target` for what each member means."""

    model: Model
    feeds: tuple[Feed, ...]
    matched: Classes
    label: str
    digest: str = ""

    def __post_init__(self) -> None:
        adapter = self.model.adapter
        self.name: str = self.model.name
        self.kind: str = adapter.kind
        self.inputs: tuple[str, ...] = tuple(feed.column.name for feed in self.feeds)
        self.classes: tuple[str, ...] = self.matched.names
        self.has_scores: bool = self.matched.has_scores
        self.is_remote: bool = adapter.is_remote
        self.native: Any | None = adapter.native

    def frame(self, records: Records) -> pd.DataFrame:
        return frame_of(self.feeds, records)

    def ask(self, records: Records) -> Answers:
        if len(records) == 0:
            return Answers.empty(0, len(self.classes), has_scores=self.has_scores)
        try:
            return self.matched.answers(reply_to(self.model.adapter, self.frame(records)), len(records))
        except ModelError as error:
            raise ModelError(told_of(self.name, str(error))) from None

    def true_labels(self, records: Records) -> Ints:
        return self.matched.of_labels(records[self.label])


def frame_of(feeds: Sequence[Feed], records: Records) -> pd.DataFrame:
    held = records.columns
    columns = {feed.feature.name: feed(held[feed.column.name]) for feed in feeds if feed.column.name in held}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(records)), copy=False)


def reply_to(adapter: Adapter, frame: pd.DataFrame) -> Reply:
    try:
        return adapter.predict(frame)
    except (AttriskError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(
            f"It failed on a query ({gist_without_values(error, frame)}).\n"
            "Does the table hold the columns as they were when the model was trained?"
        ) from None
