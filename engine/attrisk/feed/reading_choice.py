"""Find how a model's inputs were read for training, where it does not list their categories.

A text file can be read in several ways: `1` as a number or as text, `NA` as a word or as missing. Each
plausible reading is put to the model, column by column. The one to keep is that which gives the saved
answers, or else predicts the training records clearly best, or else is the only one that the model
recognises.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrisk.core.arrays import Array
from attrisk.core.errors import InputError
from attrisk.data.column import Column, match
from attrisk.data.records import Records
from attrisk.data.sampling import shuffled_sample
from attrisk.feed.converter import InputConverter
from attrisk.feed.readings import Reading, converter_for, first_reading, is_open, other_types, spells_dates
from attrisk.feed.rivals import CLEAR_LEAD, MATERIAL, Comparison, Probe, Rival, with_text
from attrisk.models.diagnostics import FILLER_ADVICE, Diagnostics
from attrisk.models.vocabulary import FILLERS, MISSING_WORDS
from attrisk.spec.sections import ReadOptions

_MOST_SCREENED = 100
_SCREENED_CELLS = 1 << 21
_SETTINGS = {
    "type": "List it under data.as_text if it was text in training, or give its values under `categories`.",
    "spelling": "Set data.tidy to false if the model learnt the spellings in the file, or to true if not.",
    "missing": "Set data.missing to the words that meant missing in training, or to [] if none did.",
    "filler": FILLER_ADVICE,
}


@dataclass
class ReadingTrials:
    """Tries the readings of one model's inputs, and keeps the best so far."""

    best: Probe
    readings: list[Reading]
    options: ReadOptions
    _ties: dict[tuple[int, str], Reading] = field(default_factory=dict)

    def run(self) -> None:
        """Choose each open column's reading, and refuse if two fit."""
        converters = self.best.target.converters
        places = [place for place in range(len(converters)) if self._is_ambiguous(place)]
        retypable = [
            place
            for place in places
            if converters[place].feature.takes == "any" and other_types(converters[place].column)
        ]
        ignored = set(retypable) if self.best.target.saved else _ignored(self.best, retypable)
        opened = [place for place, one in enumerate(converters) if is_open(one.feature)]
        for _ in range(2):  # one column's reading shows more clearly once the others are right
            before, self._ties = list(self.readings), {}
            for aspect, place in itertools.product(_SETTINGS, opened):
                if place in places or (aspect in ("spelling", "missing") and self.options.tidy is not False):
                    self._try_aspect(place, aspect, place in ignored)
            if self.readings == before:
                break
        for (place, aspect), rival in self._ties.items():
            name, is_date = converters[place].column.name, aspect == "type" and "date" in rival.type
            fix = "Write its dates as 2024-01-31." if is_date else _SETTINGS[aspect].replace("COLUMN", name)
            raise InputError(
                f"{name!r} can be read in two ways, which give different answers and fit equally well.\n"
                f"{fix} `saved_answers` would decide it too."
            )

    def _is_ambiguous(self, place: int) -> bool:
        """Tell whether a column's type is open. A typed one's is not if the model takes it as it is."""
        feature = self.best.target.converters[place].feature
        return is_open(feature) and not (feature.takes == "any" and self._is_as_typed(place))

    def _is_as_typed(self, place: int) -> bool:
        converter = self.best.target.converters[place]
        first = first_reading(converter.column, converter.feature, is_remote=self.best.target.is_remote)
        return converter.column.originals.is_typed and self.readings[place] == first

    def _try_aspect(self, place: int, aspect: str, is_ignored: bool) -> None:
        converter = self.best.target.converters[place]
        if not (options := _options(converter, self.readings[place], aspect, is_ignored)):
            return
        values, value_of = np.unique(self.best.pool[converter.column.name], return_inverse=True)
        ours = converter.spelt(values)
        tried = [ours]
        for option in options:
            try:
                rival = converter_for(converter.column, converter.feature, option)
            except InputError:
                continue
            if (theirs := rival.spelt(values)) in tried:
                continue
            tried.append(theirs)
            is_affected = (np.array(theirs, object) != np.array(ours, object))[value_of]
            records = shuffled_sample(self.best.pool.take(is_affected), self.best.size)
            (found,) = self.best.compare([Rival(converters=(rival,))], records, retries=aspect != "type")
            if self._wins(
                found, place, aspect, option, len(set(theirs)) - len(set(ours)), is_affected.mean()
            ):
                self.best, self.readings[place], ours = self.best.fed_by([rival]), option, theirs

    def _wins(
        self, found: Comparison, place: int, aspect: str, option: Reading, finer: int, share: float
    ) -> bool:
        """Tell whether a rival reading beats the best so far. The firmest evidence comes first.

        It gives the model `finer` more distinct values, and changes this `share` of the training records.
        """
        if found.is_ignored:
            return False
        best, records, lead = self.best, found.records, found.lead
        if found.ours is None or found.theirs is None or np.isinf(lead):
            return lead > 0
        # A model that rejects nonsense knows whatever it accepts.
        nonsense = with_text(best.target.converters[place])
        unknown = best.ask(records, nonsense, retries=False) if finer or abs(lead) <= CLEAR_LEAD else None
        knows_ours, knows_theirs = (
            unknown is None or best.moved(one, unknown)[found.moved > 0].any()
            for one in (found.ours, found.theirs)
        )
        # A cell that is turned into another of the table's values is known, rightly turned or not.
        if knows_ours and knows_theirs and finer and aspect != "filler":
            return finer > 0
        if abs(lead) > CLEAR_LEAD:
            if lead > 0:
                self._ties.pop((place, aspect), None)
            return lead > 0
        if finer and aspect == "filler":
            return finer > 0 and bool(knows_theirs)
        if knows_ours != knows_theirs:
            return bool(knows_theirs) and (finer >= 0 or lead > -1)
        again = best.ask(records)  # a model that answers at random favours neither
        if (
            again is None
            or best.moved(found.ours, again).any()
            or self._stands_in_a_tie(place, aspect, option)
        ):
            return False
        if share * found.moved.mean() > MATERIAL:
            self._ties[place, aspect] = option
        return lead > 0

    def _stands_in_a_tie(self, place: int, aspect: str, option: Reading) -> bool:
        """Tell whether the present reading has the source's own type, or a setting, on its side."""
        if option.type == "mixed" or self._is_as_typed(place):
            return True
        if aspect == "type":
            return any(match(name, [self.best.target.inputs[place]]) for name in self.options.as_text)
        return {"spelling": self.options.tidy, "missing": self.options.missing}.get(aspect) is not None


def _ignored(model: Probe, places: Sequence[int], size: int = 0) -> set[int]:
    """Find the columns whose values change no answer. A column in the wrong type is one of those."""
    target = model.target
    if target.model.spec.max_queries is not None:
        return set()
    base = shuffled_sample(model.pool, size or model.size // (4 if target.is_remote else 16))
    step = max(1, _SCREENED_CELLS // (len(base) * len(target.inputs)))
    places, found = places[:_MOST_SCREENED], list[Comparison]()
    columns = (target.converters[place].column for place in places)
    rivals = [Rival(columns={one.name: _other_values(one, base[one.name])}) for one in columns]
    for start in range(0, len(rivals), step):
        found += model.compare(rivals[start : start + step], base)
    return {place for place, one in zip(places, found, strict=True) if one.is_ignored}


def _other_values(column: Column, values: Array) -> Array:
    """Give each record another of these values. Blanks stay, since a model may know those alone."""
    changed, is_present = values.copy(), column.present(values)
    distinct, places = np.unique(values[is_present], return_inverse=True)
    changed[is_present] = np.roll(distinct, len(distinct) // 2)[places]
    return changed


def _options(converter: InputConverter, reading: Reading, aspect: str, is_ignored: bool) -> list[Reading]:
    """List the readings that differ from the present one in one aspect, and are worth trying."""
    column = converter.column
    originals = converter.column.originals
    takes_text = converter.feature.takes == "text"
    if aspect == "type":
        is_suspect = is_ignored or takes_text or reading.type != "plain" or _may_be_partly_read(column)
        kinds = [
            kind
            for kind in other_types(column)
            if is_suspect and not (takes_text if "date" in kind else originals.is_date)
        ]
        spelling = reading.spelling if column.kind == "text" else "written"
        plain = (
            []
            if reading.type == "plain" or originals.is_date or originals.is_typed
            else [replace(reading, type="plain")]
        )
        return [*(replace(reading, type=kind, spelling=spelling) for kind in kinds), *plain]
    has_words = not originals.is_typed and any(
        cell and cell.strip() in MISSING_WORDS for cell in originals.written
    )
    if aspect == "filler":
        blanked = [reading] * column.has_missing
        blanked += [replace(reading, missing="pandas"), replace(reading, missing="words")] * has_words
        return [
            replace(one, filler=filler)
            for one in blanked
            for filler in FILLERS
            if needs_filler(converter, reading)
        ]
    is_text = takes_text or reading.type == "text" or (column.kind == "text" and "date" not in reading.type)
    if not is_text:
        return []
    if originals.is_typed:  # a Parquet file may have been tidied before training, as it is for the attacks
        is_untidy = originals.own is None and not set(originals.written) <= {*column.values, None}
        tidied = (
            replace(reading, spelling="tidy") if aspect == "spelling" else replace(reading, missing="table")
        )
        return [replace(tidied, type="text")] if is_untidy and originals.dtype != "category" else []
    if aspect == "missing":
        return [
            replace(reading, missing=one)
            for one in ("table", "empty", "pandas", "words")
            if has_words or column.has_missing
        ]
    is_untidy = not set(originals.written) <= {*column.values, None, ""}
    return [replace(reading, spelling=one) for one in ("tidy", "trimmed", "written") if is_untidy]


def needs_filler(converter: InputConverter, reading: Reading) -> bool:
    """Tell whether the model takes no missing value in a column, and does not list what stood for one."""
    return is_open(converter.feature) and (converter.feature.takes == "text" or reading.filler is not None)


def _may_be_partly_read(column: Column) -> bool:
    """Tell whether a model could know some of a column's plain values and not others."""
    if column.is_coded:
        return column.kind == "text" and not spells_dates(column)
    numbers = () if column.originals.numbers is None else column.originals.numbers.tolist()
    spelt = zip(numbers, column.originals.written, strict=False)
    return any(str(cell).strip() not in (column.text(number), repr(number)) for number, cell in spelt)


def with_zeros_as_missing(dense: Probe, readings: Sequence[Reading], diagnostics: Diagnostics) -> Probe:
    """Give zeros as missing values if the model was trained on a sparse matrix, which holds none."""
    converters = {
        place: converter_for(one.column, replace(one.feature, missing=0), readings[place])
        for place, one in enumerate(dense.target.converters)
        if one.feature.takes == "number"
    }
    places = [place for place, one in converters.items() if (dense.pool[one.column.name] == 0).any()]
    if not places:
        return dense
    rival = Rival(converters=tuple(converters.values()))
    (found,) = dense.compare([rival], shuffled_sample(dense.pool, 4 * dense.size))
    if found.is_rejected or (lead := found.lead) <= 0:
        return dense
    sparse = dense.fed_by(rival.converters)
    # A column of 0 and 1 in a sparse matrix is split only into missing and present, so 0 and 1 look alike.
    if lead > CLEAR_LEAD or _ignored(dense, places, dense.size) - _ignored(sparse, places, dense.size):
        diagnostics.warn(
            "It was trained on a sparse matrix, so zeros are given to it as missing values. "
            "`missing: 0` on this model says so."
        )
        return sparse
    if lead > CLEAR_LEAD - 1:
        diagnostics.doubt("may-be-sparse")
    return dense


def check_filler(model: Probe, converter: InputConverter, diagnostics: Diagnostics) -> None:
    """Refuse a column whose blanks were filled for training, with none of the fillers that we try."""
    column = converter.column
    values = model.pool[column.name]
    is_blank = ~column.present(values)
    if model.target.saved or model.target.is_remote or is_blank.mean() < MATERIAL:
        return
    distinct, counts = np.unique(values[~is_blank], return_counts=True)
    tried = [column.blank, *distinct[np.argsort(-counts, kind="stable")[:8]]]
    base = shuffled_sample(model.pool, model.size // 8)
    stacked = Records.concat(
        [base.replace({column.name: np.full(len(base), one, values.dtype)}) for one in tried]
    )
    (found,) = model.compare([with_text(converter)], stacked)
    is_blank_known, *are_known = (one.any() for one in np.split(found.moved, len(tried)))
    if is_blank_known or len(distinct) < 2 or not any(are_known):
        return
    problem = f"It knows values of {column.name!r}, but none of the usual fillers for that column's blanks."
    fix = FILLER_ADVICE.replace("COLUMN", column.name)
    if all(are_known):
        diagnostics.refuse("categories", problem, fix)
    else:  # it has no use for some values, and the filler may be one of those
        diagnostics.warn(f"{problem} {fix}")
