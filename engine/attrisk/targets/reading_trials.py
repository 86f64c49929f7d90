"""Find how a model's inputs were read for training, where it does not list their categories.

A text file can be read in several ways: `1` as a number or as text, `NA` as a word or as missing. Each
plausible reading is put to the model, column by column. The one to keep is that which gives the saved
answers, or else predicts the training records clearly best, or else is the only one that the model
recognises.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrisk.arrays import Array, Bools, Floats
from attrisk.data.column import Column
from attrisk.data.names import match
from attrisk.data.records import Records
from attrisk.data.sampling import shuffled_sample
from attrisk.errors import AttriskError, InputError
from attrisk.spec.sections import ReadOptions
from attrisk.targets.answers import Answers
from attrisk.targets.converter import InputConverter
from attrisk.targets.diagnostics import Diagnostics
from attrisk.targets.input_conversion import (
    Reading,
    converter_for,
    spells_dates,
)
from attrisk.targets.preflight.accuracy import CLEAR_LEAD, brier_scores, lead_of
from attrisk.targets.readings import first_reading, is_open, other_types
from attrisk.targets.target import Target
from attrisk.targets.vocabulary import FILLERS, MISSING_WORDS

_LOCAL_RECORDS, _REMOTE_RECORDS = 1_000, 64
_MOST_SCREENED = 100
_SCREENED_CELLS = 1 << 21
_MATERIAL = 0.01  # the mean change in the answers above which a choice may not be left to chance
_NONSENSE = "no such value 4f9c"

_SETTINGS = {
    "type": "List it under data.as_text if it was text in training, or give its values under `categories`.",
    "spelling": "Set data.tidy to false if the model learnt the spellings in the file, or to true if not.",
    "missing": "Set data.missing to the words that meant missing in training, or to [] if none did.",
    "filler": 'Name what filled its blanks in training: `data.replace: {COLUMN: {"": FILLER}}`.',
}


@dataclass
class ReadingTrials:
    """Tries the readings of one model's inputs, and keeps the best so far in `target`."""

    target: Target
    readings: list[Reading]
    pool: Records
    """Labelled training records that the model takes."""
    options: ReadOptions
    diagnostics: Diagnostics
    _ties: dict[tuple[int, str], Reading] = field(default_factory=dict)

    def run(self) -> None:
        """Choose each open column's reading, and refuse if two fit."""
        converters = self.target.converters
        # A typed source is not ambiguous, unless the model cannot take its cells as they are.
        places = [
            place
            for place, one in enumerate(converters)
            if is_open(one.feature)
            and not (
                one.feature.takes == "any"
                and one.column.originals.is_typed
                and self.readings[place] == self._first(place)
            )
        ]
        ignored = self._ignored(
            [
                place
                for place in places
                if converters[place].feature.takes == "any" and other_types(converters[place].column)
            ]
        )
        for _ in range(2):  # one column's reading shows more clearly once the others are right
            before, self._ties = list(self.readings), {}
            for aspect, place in itertools.product(_SETTINGS, places):
                self._try_aspect(place, aspect, place in ignored)
            if self.readings == before:
                break
        for place, aspect in self._ties:
            name = converters[place].column.name
            is_date = aspect == "type" and "date" in self._ties[place, aspect].type
            fix = "Write its dates as 2024-01-31." if is_date else _SETTINGS[aspect].replace("COLUMN", name)
            raise InputError(
                f"{name!r} can be read in two ways. They give different answers, and fit the training "
                "records "
                f"equally well.\n{fix} `saved_answers` would decide it too."
            )
        for place in places:
            self._check_filler(place)

    def try_zeros_as_missing(self) -> None:
        """Find out whether the model was trained on a sparse matrix, in which a zero is a missing value."""
        old = self.target.converters
        new = tuple(
            converter_for(one.column, replace(one.feature, missing=0), reading)
            if one.feature.takes == "number"
            else one
            for one, reading in zip(old, self.readings, strict=True)
        )
        places = [place for place, one in enumerate(old) if (self.pool[one.column.name] == 0).any()]
        records = shuffled_sample(self.pool, 4 * _LOCAL_RECORDS)
        ours, theirs = (self._ask(converters, records) if places else None for converters in (old, new))
        if ours is None or theirs is None or (lead := self._lead(records, theirs, ours)) <= 0:
            return
        ignored = set() if lead > CLEAR_LEAD else self._ignored(places, _LOCAL_RECORDS)
        kept, self.target = self.target, replace(self.target, converters=new)
        if lead > CLEAR_LEAD or ignored - self._ignored(sorted(ignored), _LOCAL_RECORDS):
            self.diagnostics.warn(
                "It was trained on a sparse matrix, so zeros are given to it as missing values. "
                "`missing: 0` on this model says so."
            )
            return
        self.target = kept
        if lead > CLEAR_LEAD - 1:
            self.diagnostics.doubt(
                "It fits a little better with zeros as missing values. If it was trained on a sparse "
                "matrix, give "
                "this model `missing: 0`."
            )

    def tells_apart(self, place: int, texts: Sequence[str]) -> bool:
        """Tell whether the model knows two texts in one column, and as different values."""
        if not texts or self.target.converters[place].column.originals.is_typed:
            return False
        records = shuffled_sample(self.pool, self._size)
        answers = [one for text in texts[:2] if (one := self._ask_text(place, records, text)) is not None]
        if len(answers) < 2 or not self._change(*answers).any():
            return False
        unknown = self._ask_text(place, records)
        return unknown is None or all(self._change(one, unknown).any() for one in answers)

    def _try_aspect(self, place: int, aspect: str, is_ignored: bool) -> None:
        column, feature = self.target.converters[place].column, self.target.converters[place].feature
        if not (options := list(self._options(place, aspect, is_ignored))):
            return
        values, value_of = np.unique(self.pool[column.name], return_inverse=True)
        ours = self.target.converters[place].spelt(values)
        tried = [ours]
        for option in options:
            try:
                rival = converter_for(column, feature, option)
            except InputError:
                continue
            if (theirs := rival.spelt(values)) in tried:
                continue
            tried.append(theirs)
            is_affected = (np.array(theirs, object) != np.array(ours, object))[value_of]
            if self._wins(place, aspect, option, rival, is_affected, len(set(theirs)) - len(set(ours))):
                self.readings[place], ours = option, theirs
                self.target = replace(self.target, converters=self._with(place, rival))
                self._ties.pop((place, aspect), None)

    def _options(self, place: int, aspect: str, is_ignored: bool) -> Iterator[Reading]:
        converter, reading = self.target.converters[place], self.readings[place]
        column, takes_text = converter.column, converter.feature.takes == "text"
        is_text = (
            takes_text or reading.type == "text" or (column.kind == "text" and "date" not in reading.type)
        )
        if aspect == "type":
            is_wanted = is_ignored or _may_be_partly_read(column) or reading.type != "plain"
            for kind in other_types(column) if is_wanted or takes_text else ():
                if not (takes_text if "date" in kind else column.originals.is_date):
                    yield replace(
                        reading, type=kind, spelling=reading.spelling if column.is_coded else "written"
                    )
            if reading.type != "plain" and not column.originals.is_date and not column.originals.is_typed:
                yield replace(reading, type="plain")
        elif aspect == "spelling" and is_text and not column.originals.is_typed:
            if column.variants or not set(column.originals.written) <= {*column.values, None, ""}:
                yield from (replace(reading, spelling=one) for one in ("tidy", "trimmed", "written"))
        elif aspect == "missing" and is_text and not column.originals.is_typed:
            if (
                any(cell and cell.strip() in MISSING_WORDS for cell in column.originals.written)
                or column.has_missing
            ):
                yield from (replace(reading, missing=one) for one in ("table", "empty", "pandas", "words"))
        elif aspect == "filler" and (takes_text or reading.filler is not None):
            has_words = not column.originals.is_typed and not MISSING_WORDS.isdisjoint(column.values)
            blanked = [reading] * column.has_missing
            blanked += [replace(reading, missing="pandas"), replace(reading, missing="words")] * has_words
            yield from (replace(one, filler=filler) for one in blanked for filler in FILLERS)

    def _wins(
        self, place: int, aspect: str, option: Reading, rival: InputConverter, is_affected: Bools, finer: int
    ) -> bool:
        """Tell whether a rival reading, which has `finer` more distinct values, beats the present one."""
        records = shuffled_sample(self.pool.take(is_affected), self._size)
        if (theirs := self._ask(self._with(place, rival), records, retries=aspect != "type")) is None:
            return False
        if (ours := self._ask(self.target.converters, records)) is None:
            return True
        if not (change := self._change(ours, theirs)).any():
            return False
        if np.isinf(lead := self._lead(records, theirs, ours)):
            return lead > 0
        unknown = self._ask_text(place, records) if finer or abs(lead) <= CLEAR_LEAD else None
        known = (
            [bool(self._change(one, unknown)[change > 0].any()) for one in (ours, theirs)]
            if unknown is not None
            else []
        )
        # A cell that is turned into another of the table's values is known, rightly turned or not.
        if known == [True, True] and finer and aspect != "filler":
            return finer > 0
        if abs(lead) > CLEAR_LEAD:
            return lead > 0
        if aspect == "filler" and finer:
            return finer > 0 and known == [True, True]
        if len(set(known)) == 2:
            return known[1]
        again = self._ask(self.target.converters, records)
        is_far_fetched = option.type == "mixed" or (
            self.readings[place] == self._first(place) and rival.column.originals.is_typed
        )
        if (
            is_far_fetched
            or again is None
            or self._change(ours, again).any()
            or self._is_settled(rival.column, aspect)
        ):
            return False
        if is_affected.mean() * change.mean() > _MATERIAL:
            self._ties[place, aspect] = option
        return lead > 0

    def _first(self, place: int) -> Reading:
        converter = self.target.converters[place]
        return first_reading(converter.column, converter.feature, is_remote=self.target.is_remote)

    def _is_settled(self, column: Column, aspect: str) -> bool:
        """Tell whether the spec has the setting that decides between two readings that fit."""
        if aspect == "type":
            return any(match(name, [column.name]) for name in self.options.as_text)
        return {"spelling": self.options.tidy, "missing": self.options.missing}.get(aspect) is not None

    def _check_filler(self, place: int) -> None:
        """Refuse a column whose blanks were filled for training, with none of the fillers that we try."""
        converter = self.target.converters[place]
        column, values = converter.column, self.pool[converter.column.name]
        is_blank = ~column.present(values)
        if (
            not (converter.feature.takes == "text" or self.readings[place].filler)
            or self.target.saved
            or self.target.is_remote
            or is_blank.mean() < _MATERIAL
        ):
            return
        common, counts = np.unique(values[~is_blank], return_counts=True)
        common = common[np.argsort(-counts, kind="stable")[:8]]
        base = shuffled_sample(self.pool, self._size // 8)
        stacked = Records.concat(
            [
                base.replace({column.name: np.full(len(base), one, values.dtype)})
                for one in (column.blank, *common)
            ]
        )
        ours, unknown = self._ask(self.target.converters, stacked), self._ask_text(place, stacked)
        if ours is None or unknown is None:
            return
        is_blank_known, *are_known = np.any(
            self._change(ours, unknown).reshape(-1, len(base)), axis=1
        ).tolist()
        if not is_blank_known and len(common) > 1 and any(are_known):
            problem = (
                f"It knows values of {column.name!r}, but none of the usual fillers for that column's blanks."
            )
            fix = _SETTINGS["filler"].replace("COLUMN", column.name)
            if not all(are_known):
                self.diagnostics.warn(f"{problem} {fix}")
            elif self._is_miscalibrated(shuffled_sample(self.pool.take(is_blank), self._size)):
                self.diagnostics.refuse("categories", problem, fix)
            else:
                self.diagnostics.doubt(f"{problem} {fix}")

    def _is_miscalibrated(self, records: Records) -> bool:
        """Tell whether the model is clearly more often wrong about some records than its scores promise."""
        if (answers := self._ask(self.target.converters, records)) is None:
            return False
        scores = answers.scores(len(self.target.classes))
        promised = 1 - np.square(scores).sum(axis=1)
        return lead_of(promised, brier_scores(scores, self.target.true_labels(records))) > CLEAR_LEAD

    def _ignored(self, places: Sequence[int], size: int = 0) -> set[int]:
        """Find the columns whose values change no answer. A column in the wrong type is one of those."""
        if self.target.model.spec.max_queries is not None:
            return set()
        base = shuffled_sample(self.pool, size or self._size // (4 if self.target.is_remote else 16))
        step = max(1, _SCREENED_CELLS // (len(base) * len(self.target.inputs)))
        ignored, places = set(), places[:_MOST_SCREENED]
        for start in range(0, len(places), step):
            some = places[start : start + step]
            names = [self.target.inputs[place] for place in some]
            changed = [
                base.replace({name: _other_values(self.target.converters[place].column, base[name])})
                for place, name in zip(some, names, strict=True)
            ]
            if (answers := self._ask(self.target.converters, Records.concat([base, *changed]))) is not None:
                first, *others = np.split(answers.scores(len(self.target.classes)), len(some) + 1)
                ignored |= {
                    place for place, one in zip(some, others, strict=True) if np.allclose(first, one, 0, 1e-7)
                }
        return ignored

    @property
    def _size(self) -> int:
        return _REMOTE_RECORDS if self.target.is_remote else _LOCAL_RECORDS

    def _with(self, place: int, converter: InputConverter) -> tuple[InputConverter, ...]:
        converters = self.target.converters
        return (*converters[:place], converter, *converters[place + 1 :])

    def _ask(
        self, converters: tuple[InputConverter, ...], records: Records, *, retries: bool = True
    ) -> Answers | None:
        """Query the model through some converters; None if it rejects what they give."""
        try:
            with contextlib.nullcontext() if retries else self.target.model.adapter.without_retries():
                return replace(self.target, converters=converters).query(records)
        except AttriskError:
            return None

    def _ask_text(self, place: int, records: Records, text: str = _NONSENSE) -> Answers | None:
        """Query the model with one text in a column: by default, one that it cannot have seen."""
        own = self.target.converters[place]
        constant = InputConverter(own.column, own.feature, np.dtype(object), np.array([text], object))
        blanked = records.replace({own.column.name: np.zeros(len(records), np.int32)})
        return self._ask(self._with(place, constant), blanked, retries=False)

    def _change(self, first: Answers, second: Answers) -> Floats:
        classes = len(self.target.classes)
        change = np.abs(first.scores(classes) - second.scores(classes)).max(axis=1)
        return np.where(change > 1e-7, change, 0)

    def _lead(self, records: Records, answers: Answers, rival: Answers) -> float:
        """Measure by how many standard errors some answers beat a rival's. Saved answers leave no doubt."""
        if self.target.saved:
            own, other = (
                np.abs(self.target.saved.gaps(records, one, self.target.matched)).sum()
                for one in (answers, rival)
            )
            if own != other:
                return np.inf if own < other else -np.inf
            if self.target.saved.has_answer(records).all() and not own:
                return -np.inf
        truth, classes = self.target.true_labels(records), len(self.target.classes)
        return lead_of(*(brier_scores(one.scores(classes), truth) for one in (answers, rival)))


def _may_be_partly_read(column: Column) -> bool:
    """Tell whether a model could know some of a column's plain values and not others."""
    if column.is_coded:
        return column.kind == "text" and not spells_dates(column)
    numbers = () if column.originals.numbers is None else column.originals.numbers.tolist()
    spelt = zip(numbers, column.originals.written, strict=False)
    return any(str(cell).strip() not in (column.text(number), repr(number)) for number, cell in spelt)


def _other_values(column: Column, values: Array) -> Array:
    """Give each record another of these values. Blanks stay, since a model may know those alone."""
    changed, is_present = values.copy(), column.present(values)
    distinct, places = np.unique(values[is_present], return_inverse=True)
    changed[is_present] = np.roll(distinct, len(distinct) // 2)[places]
    return changed
