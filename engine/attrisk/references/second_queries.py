"""Second queries: ask about a record again without its rare values, and see how far the answer moves.

A model that has a weight for a postcode was trained on somebody who lives there. The first answer mixes that
weight with all the others, and the difference of the two answers shows it alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Bools, Floats
from attrisk.data.records import Records
from attrisk.feed.converter import InputConverter
from attrisk.models.answers import Answers
from attrisk.models.diagnostics import ModelError
from attrisk.references.refitting import Refitted

_RARE = 100  # records. The weight of a commoner value tells next to nothing about any of them.
_MOST_COLUMNS = 8
_NOBODYS = "nobody has this"


@dataclass(frozen=True)
class SecondQuery:
    """Some inputs to replace, in the records that have a rare value there."""

    commonest: dict[str, Array]
    """By column, the one value to put in."""
    is_asked: Bools
    category: InputConverter | None
    """If it is one column of categories, a value that nobody has is tried first."""

    def ask(self, fitted: Refitted, records: Records) -> Answers:
        asked = records.take(self.is_asked)
        if self.category:
            name = self.category.feature.name
            try:
                return fitted.query(asked, lambda frame: _with_nobodys(frame, name))
            except ModelError:
                pass
        return fitted.query(
            asked.replace({name: one.repeat(len(asked)) for name, one in self.commonest.items()})
        )


def second_queries(converters: Sequence[InputConverter], records: Records) -> list[SecondQuery]:
    """Plan one for each column of categories with many rare values, and one for all rare indicators.

    The latter are categories that were spread over columns before the model got them.
    """
    found, indicators, is_indicated = [], {}, np.zeros(len(records), bool)
    for one in converters:
        name, is_category = one.column.name, one.column.is_coded or one.feature.categories is not None
        if not is_category and len(pd.unique(records[name][: 2 * _RARE])) > 2:
            continue
        codes, values = pd.factorize(records[name], use_na_sentinel=False)
        counts = np.bincount(codes)
        is_rare, commonest = counts[codes] < min(_RARE, counts.max()), values[[counts.argmax()]]
        if len(values) == 2 and is_rare.any():
            indicators[name], is_indicated = commonest, is_indicated | is_rare
        elif is_category:
            found.append(SecondQuery({name: commonest}, counts[codes] < _RARE, one))
    found.append(SecondQuery(indicators, is_indicated, None))
    found.sort(key=lambda one: -one.is_asked.sum())
    return [one for one in found[:_MOST_COLUMNS] if one.is_asked.sum() >= limits.SMALLEST_GROUP]


def _with_nobodys(frame: pd.DataFrame, name: str | int) -> pd.DataFrame:
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        frame[name] = column.where(np.zeros(len(column), bool))
    elif column.dtype.kind in "iuf":
        frame[name] = 2 * np.abs(column).max() + 1_000_003
    elif column.dtype.kind == "O":
        frame[name] = pd.Series(_NOBODYS, frame.index, column.dtype)
    else:
        raise ModelError("No value of its type is nobody's.")
    return frame


def fine_odds(confidence: Floats) -> Floats:
    """Give log-odds that tell even very sure answers apart."""
    return np.asarray(np.log((confidence + 1e-6) / (1 - confidence + 1e-6)))
