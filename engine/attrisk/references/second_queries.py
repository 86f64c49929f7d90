"""Second queries: ask about a record again without its rare values, and see how far the answer moves.

A model that has a weight for a postcode was trained on somebody who lives there. The first answer mixes that
weight with all the others, and the difference of the two answers shows it alone.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Bools, Floats
from attrisk.data.records import Records
from attrisk.models.answers import Answers
from attrisk.models.diagnostics import ModelError
from attrisk.references.refitting import Refitted, Refitter

_RARE = 100  # records. The weight of a commoner value tells next to nothing about any of them.
_MOST_COLUMNS = 8
_NOBODYS = "nobody has this"


@dataclass(frozen=True)
class SecondQuery:
    """The records that have a rare value in some inputs, with that replaced."""

    is_asked: Bools
    with_commonest: Sequence[pd.DataFrame]
    category: str | int | None
    """If it is one input of categories, a value that nobody has is tried first."""

    def ask(self, fitted: Refitted) -> Answers:
        if self.category is not None:
            with contextlib.suppress(ModelError):
                return fitted.answer(
                    [_with_nobodys(one.copy(), self.category) for one in self.with_commonest]
                )
        return fitted.answer(self.with_commonest)


def second_queries(refitter: Refitter, records: Records) -> list[SecondQuery]:
    """Plan one for each column of categories with many rare values, and one for all rare indicators.

    The latter are categories that were spread over columns before the model got them.
    """
    found: list[tuple[Bools, dict[str, Array], str | int | None]] = []
    indicators, is_indicated = {}, np.zeros(len(records), bool)
    for one in refitter.converters:
        name, is_category = one.column.name, one.column.is_coded or one.feature.categories is not None
        if not is_category and len(pd.unique(records[name][: 2 * _RARE])) > 2:
            continue
        codes, values = pd.factorize(records[name], use_na_sentinel=False)
        counts = np.bincount(codes)
        is_rare, commonest = counts[codes] < _RARE, values[[counts.argmax()]]
        if len(values) == 2 and counts.min() < _RARE:
            indicators[name], is_indicated = commonest, is_indicated | (codes != counts.argmax())
        elif is_category:
            found.append((is_rare, {name: commonest}, one.feature.name))
    found = sorted([*found, (is_indicated, indicators, None)], key=lambda one: -one[0].sum())

    def frames(asked: Records, commonest: Mapping[str, Array]) -> list[pd.DataFrame]:
        return refitter.frames(
            asked.replace({name: one.repeat(len(asked)) for name, one in commonest.items()})
        )

    return [
        SecondQuery(is_asked, frames(records.take(is_asked), commonest), category)
        for is_asked, commonest, category in found[:_MOST_COLUMNS]
        if is_asked.sum() >= limits.SMALLEST_GROUP
    ]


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
