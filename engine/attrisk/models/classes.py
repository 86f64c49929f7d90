"""A classifier's task: its classes, matched with the table's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from attrisk.core import limits
from attrisk.core.arrays import Array, Floats, Ints
from attrisk.core.errors import InputError, listing
from attrisk.data.column import Column
from attrisk.data.records import Records
from attrisk.data.table import Table
from attrisk.models.adapter import Adapter
from attrisk.models.answers import (
    TOLERANCE,
    Answers,
    ClassAnswers,
    RawAnswers,
    Reader,
    from_log_odds,
)
from attrisk.models.diagnostics import ModelError, RereadError
from attrisk.models.vocabulary import MISSING_WORDS, Vocabulary, as_number, folded, text_of


@dataclass(frozen=True)
class Classes:
    """The model's classes in its own order, as it spells them and as the table does."""

    names: tuple[str, ...]
    own: tuple[Any, ...] = field(compare=False)
    label_values: Array
    """The label column's values, sorted, as the table holds them."""
    class_of_value: Ints
    has_scores: bool

    kind: ClassVar[str] = "classification"
    is_regressor: ClassVar[bool] = False
    quartile_range: ClassVar[float] = 1.0
    """The unit of an error: a class is right or wrong."""

    @property
    def width(self) -> int:
        return len(self.names)

    def of_labels(self, values: Array) -> Ints:
        """Find the class of each value of the label column; -1 for a missing one."""
        found = np.minimum(np.searchsorted(self.label_values, values), len(self.label_values) - 1)
        return np.where(self.label_values[found] == values, self.class_of_value[found], -1)

    def numbers(self, values: Array) -> Floats | None:
        """Give nothing, since a class is no amount."""
        return None

    def as_trained(self, values: Array) -> Array:
        """Spell the label column's values as the model does."""
        return np.asarray(np.asarray(self.own)[self.of_labels(values)])

    def true_scores(self, values: Array) -> Floats:
        """Give the scores of a model that is sure of each true label."""
        return np.asarray(np.eye(self.width)[self.of_labels(values)])

    def scores(self, answers: Answers) -> Floats:
        """Give the probabilities, or for a model that has none, 1 for its label and 0 for the others."""
        assert isinstance(answers, ClassAnswers)
        return np.eye(self.width)[answers.labels] if answers.probabilities is None else answers.probabilities

    def empty(self, count: int) -> ClassAnswers:
        """Make room for so many answers."""
        return ClassAnswers(
            np.empty(count, np.int64), np.empty((count, self.width)) if self.has_scores else None
        )

    def of_table(self, probabilities: Floats) -> ClassAnswers:
        """Take an estimator's (record, class) output for the answers, unchecked."""
        return ClassAnswers(probabilities.argmax(axis=1), probabilities)

    def answers(self, raw: RawAnswers, rows: int) -> ClassAnswers:
        """Check the model's raw answers to so many `rows`, and express them in these classes."""
        labels, scores = raw.labels, raw.probabilities
        if not self.has_scores:
            if labels is None:
                raise ModelError(
                    "It gave labels at first and now gives fractions. Return a column for each class, or if "
                    "it is a regressor, give it `task: regression`."
                )
            return ClassAnswers(self._places(labels, rows), None)
        if scores is None:
            # The second class's probability looks like a label in a batch where it is always 0 or 1.
            labels, scores = None, labels
        table = self._in_order(replace(raw, probabilities=scores).table(rows), raw.classes)
        return ClassAnswers(_likeliest(table) if labels is None else self._places(labels, rows), table)

    def of_refit(self, adapter: Adapter, labels: Array, *, by_name: bool) -> tuple[Adapter, Reader]:
        """Check that a new model has this task too, and say how to ask it and read its answers.

        It was fitted on these `labels`, which may lack some classes, and `by_name` in the table's spelling.
        """
        if adapter.is_regressor:
            raise ModelError("Fitting gave a regressor, and the model is a classifier.")
        known, declared = np.arange(self.width), adapter.classes
        if declared is not None and len(declared) < len(known):
            known = np.unique(self.of_labels(labels))
        spellings: list[Sequence[Any]] = [self.names] * (by_name and declared is not None)
        for spelling in (*spellings, self.own, range(self.width)):
            own = tuple(spelling[place] for place in known.tolist())
            if declared is None or None not in map(Vocabulary(declared).find, own):
                break
        else:
            raise ModelError("Fitting gave a model with other classes than the label's.")

        def read(raw: RawAnswers, rows: int) -> ClassAnswers:
            has_scores = raw.probabilities is not None or (self.has_scores and not declared)
            named = replace(raw, classes=raw.classes or declared)
            answers = replace(self, own=own, has_scores=has_scores).answers(named, rows)
            # It gives no more than the target does.
            return self._among(known, answers.labels, answers.probabilities if self.has_scores else None)

        return adapter, read

    def translated(self, answers: Answers, names: Sequence[str]) -> Answers:
        """Express in these classes the answers of a model that has those `names`, in that order."""
        if names == self.names:
            return answers
        assert isinstance(answers, ClassAnswers)
        places = np.array([self.names.index(name) for name in names])
        return self._among(places, answers.labels, replace(self, names=tuple(names)).scores(answers))

    def spelt(self, spelling: Mapping[str, Any]) -> "Classes":
        """Take another model's `spelling` of the classes."""
        return replace(self, own=tuple(spelling[name] for name in self.names))

    def gaps(self, answers: Answers, columns: Sequence[Column], records: Records) -> Floats:
        """Measure each answer's gap to the saved label, probabilities or margins: 0 within rounding."""
        assert isinstance(answers, ClassAnswers)
        if (labels := self._saved_labels(columns, records)) is not None:
            return np.asarray(np.sign(answers.labels - labels), float)
        names = [column.name for column in columns]
        saved, scores = np.column_stack([records[name] for name in names]), answers.probabilities
        is_fraction = not any(column.is_coded for column in columns) and ((saved >= 0) & (saved <= 1)).all()
        is_margin = columns[0].kind == "number" and (saved.min() < 0 or saved.max() < 10)  # no percentages
        if scores is None or not (is_fraction or is_margin) or len(columns) not in (1, self.width):
            others = "" if scores is None else ", or probabilities or margins: of one class, or of each"
            raise InputError(f"`saved_answers` names {listing(names)}, which must hold its labels{others}.")
        # One column may be any class's probability, or that of the predicted class.
        meanings = [scores] if len(columns) > 1 else [*scores.T[::-1, :, None], scores.max(axis=1)[:, None]]
        readings = [meaning - saved for meaning in meanings if is_fraction]
        readings.append(scores[:, 1:] - from_log_odds(saved)[:, 1:])
        closest = min(readings, key=lambda gap: np.abs(gap).mean())
        widest = closest[np.arange(len(closest)), np.abs(closest).argmax(axis=1)]
        return np.where(np.abs(widest) > _rounding(np.abs(saved)) + TOLERANCE, widest, 0)

    def _among(self, places: Ints, labels: Ints, probabilities: Floats | None) -> ClassAnswers:
        """Widen the answers of a model whose classes have these `places` here."""
        if probabilities is None:
            return ClassAnswers(places[labels], None)
        scores = np.zeros((len(labels), self.width))
        scores[:, places] = probabilities
        return ClassAnswers(places[labels], scores)

    def _in_order(self, table: Floats, named: tuple[Any, ...] | None) -> Floats:
        if table.shape[1] != len(self.own):
            raise ModelError(f"It gave {table.shape[1]} probabilities for {len(self.own)} classes.")
        if named is None or named == self.own:
            return table
        vocabulary = Vocabulary(named)
        places = [vocabulary.find(value) for value in self.own]
        return table if None in places else table[:, np.array(places)]

    def _places(self, labels: Array, rows: int) -> Ints:
        if np.shape(labels) != (rows,):
            raise ModelError(f"It answered {rows} queries with {np.size(labels)} labels.")
        codes, found = pd.factorize(labels, use_na_sentinel=False)
        vocabulary = Vocabulary(self.own)
        places = [vocabulary.find(value) for value in found]
        if None in places:
            strange = [value for value, place in zip(found, places, strict=True) if place is None]
            raise ModelError(_unmatched_answers(strange, self.names))
        labelled: Ints = np.array(places, dtype=np.intp)[codes]
        return labelled

    def _saved_labels(self, columns: Sequence[Column], records: Records) -> Ints | None:
        """Read the saved answers as classes; None if they are not."""
        column = columns[0]
        if len(columns) > 1 or column.kind == "number":
            return None
        values, places = np.unique(records[column.name], return_inverse=True)
        for spelling in (self.names, self.own):
            found = list(map(Vocabulary(spelling).find, map(column.text, values)))
            if None not in found:
                return np.array(found, np.intp)[places]
        return None


def match_classes(
    table: Table,
    label: str,
    own: tuple[Any, ...] | None,
    listed: tuple[str, ...] | None,
    raw: RawAnswers | None,
) -> Classes:
    """Match a model's classes with the values of the label column.

    `own` is what the model declares, `listed` what the spec does, and `raw` a sample answer.
    """
    values, texts = _labels(table, label)
    has_scores = raw is None or raw.probabilities is not None
    width = None
    if raw is not None and raw.probabilities is not None:
        width = raw.table(len(raw.probabilities)).shape[1]
        if own is None and raw.classes is not None and _names_any(raw.classes, [*texts, *(listed or ())]):
            own = raw.classes
    _check_reading(table.columns[label], texts, listed or own, width)
    if own is None:
        own = _infer(listed or texts, raw if listed else None)
        if width not in (None, len(own)):
            raise InputError(
                f"It gives {width} probabilities, for {len(own)} labels: {listing(listed or texts)}.\n"
                "List the labels that its columns stand for, in order, under `classes`."
            )
    if not 2 <= len(own) <= limits.CLASSES:
        raise InputError(f"It has {len(own):,} classes. An audit needs between 2 and {limits.CLASSES:,}.")
    if listed is not None and len(listed) != len(own):
        raise InputError(f"It has {len(own)} classes ({listing(own)}), but `classes` lists {len(listed)}.")
    names = [text_of(value) for value in listed or own]
    vocabulary = Vocabulary(listed or own)
    places = [vocabulary.find(text) for text in texts]
    if None in places:
        raise InputError(_unmatched_labels(label, texts, listed, own))
    for text, place in zip(texts[::-1], places[::-1], strict=True):
        names[place or 0] = text
    return Classes(tuple(names), own, values, np.array(places), has_scores)


def _labels(table: Table, label: str) -> tuple[Array, tuple[str, ...]]:
    column = table.columns[label]
    values: Array = np.arange(len(column.values)) if column.is_coded else table.present(label)
    if not 1 <= len(values) <= limits.CLASSES:
        raise InputError(
            f"The label {label!r} has {len(values):,} values; the limit is {limits.CLASSES:,} classes.\n"
            "Is data.label the column that the model predicts? A regressor must answer with numbers, not "
            "text."
        )
    return values, tuple(column.text(value) for value in values)


def _check_reading(
    column: Column, texts: Sequence[str], classes: Sequence[Any] | None, width: int | None
) -> None:
    """Ask for the label to be read otherwise, if the model's classes show that it was for training."""
    words = [text for text in texts if text in MISSING_WORDS]
    if classes is None:
        words = words if width == len(texts) - len(words) else []
    else:
        words = [word for word in words if Vocabulary(classes).find(word) is None]
    if words:
        message = (
            f"The label {column.name!r} holds {listing(words)}, which is no class. Add it to data.missing."
        )
        raise RereadError(message, column.name, {"also_missing": tuple(words)})
    if classes is not None and len(set(map(folded, classes))) == len(texts) < len(classes):
        message = f"It tells apart labels that {column.name!r} has as one. See data.tidy and data.as_text."
        raise RereadError(message, column.name, {"tidy": False, "as_text": True, "may_be_numbers": False})


def _infer(names: Sequence[str], raw: RawAnswers | None) -> tuple[Any, ...]:
    """Infer the classes of a model that declares none: the names, unless it answers with their places."""
    if raw is not None and raw.labels is not None:
        numbers = {as_number(value) for value in pd.unique(raw.labels)}
        if numbers <= set(range(len(names))):
            return tuple(range(len(names)))
    return tuple(names)


def _names_any(columns: Sequence[Any], labels: Sequence[str]) -> bool:
    """Tell whether probability columns are named for classes, and not numbered or `p0` and `p1`."""
    vocabulary = Vocabulary(columns)
    is_numbered = list(columns) == list(range(len(columns)))
    return not is_numbered and any(vocabulary.find(text) is not None for text in labels)


def _likeliest(table: Floats) -> Ints:
    return (table[:, 1] > table[:, 0]).astype(np.intp) if table.shape[1] == 2 else table.argmax(axis=1)


def _unmatched_labels(
    label: str, texts: Sequence[str], listed: Sequence[str] | None, own: Sequence[Any]
) -> str:
    # A column with many values is no label, and its values may identify people.
    found = listing(texts, 12) if len(texts) <= 2 * len(own) + 10 else f"{len(texts):,} different values"
    if listed is not None:
        return f"`classes` lists {listing(listed, 12)}, but the label {label!r} holds {found}."
    problem = f"Its classes are {listing(own, 12)}, but the label {label!r} holds {found}.\n"
    if list(own) == list(range(len(own))) and len(texts) <= len(own):
        example = ", ".join(map(repr, texts[:12]))
        return f"{problem}If they were encoded, list the labels in the model's order: `classes: [{example}]`."
    return f"{problem}Is data.label the right column? If the names differ, list the table's under `classes`."


def _unmatched_answers(strange: Sequence[Any], names: Sequence[str]) -> str:
    fix = "List the labels that its classes stand for, in order, under `classes`."
    if None not in map(as_number, names):
        fix += " If it is a regressor, give it `task: regression`."
    if len(strange) > len(names):  # these are no classes, and may be made from records' values
        return f"It gave {len(strange)} different answers for {len(names)} labels.\n{fix}"
    return f"It answers {listing(strange)}, but the labels are {listing(names)}.\n{fix}"


def _rounding(saved: Floats) -> Floats:
    """Bound each record's error from rounding, to a few decimals or to a few significant digits."""
    magnitudes = 10 ** np.minimum(np.floor(np.log10(np.where(saved > 0, saved, 1))) + 1, 0)
    for digits in range(1, 5):
        for scale in (np.ones_like(saved), magnitudes):
            if np.allclose(saved / scale, (saved / scale).round(digits), 0, 1e-7):
                return np.asarray(0.5 * 10.0**-digits * scale.max(axis=1))
    return np.zeros(len(saved))
