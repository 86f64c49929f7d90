"""Second queries: ask about a record again without its rare values, and see how far the answer moves.

A model that has a weight for a postcode was trained on somebody who lives there. The first answer mixes that
weight with all the others, and the difference of the two answers shows it alone.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Bools, Floats, Ints
from attrisk.data.records import Records
from attrisk.models.answers import Answers
from attrisk.models.diagnostics import ModelError
from attrisk.references.refitting import Refitted, Refitter

_RARE = 100  # records. The weight of a commoner value tells next to nothing about any of them.
_MOST_QUERIES = 8
_WORD = re.compile(r"\w+")
_NOBODYS = "nobody has this"


@dataclass(frozen=True)
class SecondQuery:
    """The records that have a rare value in some inputs, with that replaced."""

    is_asked: Bools
    frames: Sequence[pd.DataFrame]
    category: str | int | None
    """If it is one input of categories, a value that nobody has is tried first."""

    def ask(self, fitted: Refitted) -> Answers:
        if self.category is not None:
            with contextlib.suppress(ModelError):
                return fitted.answer([_with_nobodys(one.copy(), self.category) for one in self.frames])
        return fitted.answer(self.frames)


class _Planned(NamedTuple):
    is_asked: Bools
    frames: Callable[[Records], list[pd.DataFrame]]
    category: str | int | None = None
    is_guess: bool = False
    """Whether the input may not be one of categories at all."""


def second_queries(
    refitter: Refitter, records: Records, is_scored: Bools, *, hides_encoders: bool
) -> list[SecondQuery]:
    """Plan one for each column with many rare categories or words, and one for all sparse columns.

    The latter are categories that were spread over columns before the model got them. A model that
    `hides_encoders` in code of its own may take any whole numbers for categories. What is rare is told from
    all the `records`, and only those that are scored are asked about.
    """
    planned: list[_Planned] = []
    sparse: dict[str, Array] = {}
    is_in_sparse = np.zeros(len(records), bool)

    def with_commonest(commonest: Mapping[str, Array], asked: Records) -> list[pd.DataFrame]:
        return refitter.frames(
            asked.replace({name: one.repeat(len(asked)) for name, one in commonest.items()})
        )

    def without(words: set[str], name: str | int, asked: Records) -> list[pd.DataFrame]:
        frames = refitter.frames(asked)
        for one in frames:
            one[name] = one[name].str.replace(
                _WORD, lambda word: word[0] * (word[0].lower() not in words), regex=True
            )
        return frames

    for one in refitter.converters:
        column, is_listed = one.column, one.feature.categories is not None
        has_categories = is_listed or column.is_coded or (hides_encoders and column.kind == "integer")
        first = pd.Series(records[column.name][: 4 * _RARE]).value_counts(dropna=False)
        if not has_categories and first.sum() - first.max() >= _RARE:  # which spares counting all its numbers
            continue
        codes, values = pd.factorize(records[column.name], use_na_sentinel=False)
        counts = np.bincount(codes)
        commonest = {column.name: values[[counts.argmax()]]}
        if len(records) - counts.max() < min(_RARE, counts.max()):
            sparse, is_in_sparse = sparse | commonest, is_in_sparse | (codes != counts.argmax())
        elif has_categories:
            frames, is_guess = partial(with_commonest, commonest), not (is_listed or column.is_coded)
            planned.append(_Planned(counts[codes] < _RARE, frames, one.feature.name, is_guess))
        if column.kind == "text" and not is_listed:
            words, has_any = _rare_words(pd.Series(one(values)), counts)
            planned.append(_Planned(has_any[codes], partial(without, words, one.feature.name)))
    planned.append(_Planned(is_in_sparse, partial(with_commonest, sparse)))

    planned = [one._replace(is_asked=one.is_asked[is_scored]) for one in planned]
    planned.sort(key=lambda one: (one.is_guess, -one.is_asked.sum()))
    chosen = [one for one in planned if one.is_asked.sum() >= limits.SMALLEST_GROUP][:_MOST_QUERIES]
    scored = records.take(is_scored)
    return [SecondQuery(one.is_asked, one.frames(scored.take(one.is_asked)), one.category) for one in chosen]


def _rare_words(texts: pd.Series, counts: Ints) -> tuple[set[str], Bools]:
    """Find the rare words in texts that occur so often, and the texts that have one beside common words."""
    is_text = texts.dtype.kind == "O" and not isinstance(texts.dtype, pd.CategoricalDtype)
    each = [set(_WORD.findall(one.lower())) if is_text and isinstance(one, str) else set() for one in texts]
    records: Counter[str] = Counter()
    for words, count in zip(each, counts.tolist(), strict=True):
        records.update(dict.fromkeys(words, count))
    rare = {word for word, count in records.items() if count < _RARE}
    return rare, np.array([0 < len(words & rare) < len(words) for words in each])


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
