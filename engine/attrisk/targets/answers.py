"""A model's answers, and how its raw outputs are read as labels and probabilities."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Floats, Ints
from attrisk.targets.diagnostics import ModelError

_LABEL_NAMES = frozenset({"label", "labels", "class", "prediction", "predict", "predicted_label"})
_SUM_TOLERANCE = 0.02  # scores that were rounded for the wire still pass

_LABEL = re.compile(r"(output_|predicted_)?(labels?|class(es)?|predict(ions?)?)", re.I)
_PROBABILITIES = re.compile(r"prob", re.I)
_PREFIX = re.compile(r"^(probability|proba|prob|score|p)[_.: ]", re.I)


@dataclass(frozen=True)
class RawAnswers:
    """A model's output as it came: labels, probabilities or both. The target checks it."""

    labels: Array | None = None
    """One for each record, in the model's own spelling. Without them the likeliest class is the label."""
    probabilities: Array | None = None
    """Of (record, class), or only the second class's when there are two."""
    classes: tuple[Any, ...] | None = None
    """The probability columns' names, if they came with the reply."""


@dataclass(frozen=True)
class Answers:
    """What a target says about some records."""

    labels: Ints
    """Each predicted label, as an index into the target's classes."""
    probabilities: Floats | None
    """Float64, of (record, class); None when the model gives only labels."""

    def scores(self, classes: int) -> Floats:
        """The probabilities, or for a model that has none, 1 for its label and 0 for the others."""
        return np.eye(classes)[self.labels] if self.probabilities is None else self.probabilities

    def take(self, which: Ints) -> "Answers":
        scores = self.probabilities
        return Answers(self.labels.take(which), None if scores is None else scores.take(which, axis=0))

    def put(self, where: slice | Ints, answers: "Answers") -> None:
        self.labels[where] = answers.labels
        if self.probabilities is not None:
            self.probabilities[where] = answers.probabilities

    @staticmethod
    def empty(count: int, classes: int, *, has_scores: bool) -> "Answers":
        """Room for so many answers."""
        return Answers(np.empty(count, np.int64), np.empty((count, classes)) if has_scores else None)

    @staticmethod
    def concat(parts: Sequence["Answers"]) -> "Answers":
        labels = np.concatenate([part.labels for part in parts])
        scores = [part.probabilities for part in parts if part.probabilities is not None]
        return Answers(labels, np.concatenate(scores) if scores else None)


@dataclass(frozen=True)
class Output:
    """One named part of an answer: a value for each query, or a row of numbers for each."""

    values: Array
    classes: tuple[str, ...] | None = None
    """The names of a row's numbers, when they came as a map."""

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "if"

    @property
    def form(self) -> tuple[object, ...]:
        """What is the same in every answer of one model."""
        return self.values.shape[1:], self.is_numeric, self.classes


def read_output(output: Any) -> RawAnswers:
    """Accepts labels, a probability table, the second class's probability, or a pair of labels and table."""
    if hasattr(output, "detach"):
        output = output.detach().cpu().numpy()
    if isinstance(output, tuple) and len(output) == 2 and np.ndim(output[0]) > 0:
        scores = read_output(output[1])
        table = scores.labels if scores.probabilities is None else scores.probabilities
        return RawAnswers(np.asarray(output[0]).ravel(), table, scores.classes)
    try:
        if isinstance(output, Mapping):
            return _from_columns(pd.DataFrame({key: list(values) for key, values in output.items()}))
        if isinstance(output, list) and output and isinstance(output[0], Mapping):
            return _from_columns(pd.DataFrame(output))
        if isinstance(output, pd.DataFrame):
            return _from_columns(output)
        values = np.atleast_1d(np.asarray(output))
        if values.dtype == object and values.ndim == 1 and len(values) and np.ndim(values[0]) == 1:
            values = np.stack(list(values))
    except (TypeError, ValueError):
        raise ModelError("Its answer is neither labels nor a table of probabilities.") from None
    if values.ndim > 1 and values.shape[1:] != (1,):
        return RawAnswers(probabilities=values)
    values = values.ravel()
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("floating", "mixed-integer-float"):
        values = values.astype(float)
    if values.dtype.kind == "f" and not np.array_equal(values, np.round(values)):
        return RawAnswers(probabilities=values)
    return RawAnswers(labels=values)


def _from_columns(frame: pd.DataFrame) -> RawAnswers:
    named = [name for name in frame.columns if str(name).casefold() in _LABEL_NAMES]
    if frame.shape[1] == 1:
        return read_output(frame.iloc[:, 0].tolist())
    labels = frame[named[0]].to_numpy() if named else None
    rest = frame.drop(columns=named[:1])
    if rest.shape[1] > 1:
        return RawAnswers(labels, rest.to_numpy(), tuple(rest.columns))
    return read_output((labels, rest.iloc[:, 0].tolist()))


def probability_table(given: Array, rows: int) -> Floats:
    """Probabilities as float64 of (record, class), refused unless they are probabilities."""
    try:
        table = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise ModelError("Its probabilities are not numbers.") from None
    if table.ndim == 1 or table.shape[1:] == (1,):
        table = np.column_stack([1 - table.ravel(), table.ravel()])
    if table.ndim != 2 or len(table) != rows:
        raise ModelError(f"It answered {rows} queries with a table of shape {np.shape(given)}.")
    low, high = table.min(), table.max()
    if np.isnan(low):
        raise ModelError("Some of its probabilities are NaN. Does it get a value that it cannot handle?")
    if low < -1e-6 or high > 1 + 1e-6:
        raise ModelError(
            "Its scores lie outside 0 to 1, so they are not probabilities.\n"
            "Only classifiers can be audited, not regressors. If these are logits, apply softmax to them."
        )
    sums = table @ np.ones(table.shape[1])
    if sums.min() < 1 - _SUM_TOLERANCE or sums.max() > 1 + _SUM_TOLERANCE:
        raise ModelError(
            "Its probabilities do not add up to 1 for each record.\n"
            "Was it saved by another version of its library, or does it predict several labels at once?"
        )
    return table


def as_reply(outputs: Mapping[str, Output], *, had_scores: bool) -> RawAnswers | None:
    """None when the outputs can be read in more than one way.

    A score beside a label is such a case: it may be the label's own probability, or the second class's.
    """
    rest = dict(outputs)
    named = [name for name, output in rest.items() if _LABEL.fullmatch(name) and _could_be_labels(output)]
    labels = rest.pop(named[0]).values if len(named) == 1 and len(rest) > 1 else None
    tables = {name: output for name, output in rest.items() if output.values.ndim == 2 and output.is_numeric}
    if len(tables) > 1:
        tables = {name: output for name, output in tables.items() if _PROBABILITIES.search(name)}
    if len(tables) == 1:
        (table,) = tables.values()
        return _with_probabilities(labels, table.values, table.classes)
    if any(output.values.ndim == 2 for output in rest.values()):
        return None
    if len(outputs) == 1:
        (only,) = outputs.values()
        # A batch of certain answers, all 0 or 1, looks like labels.
        is_score = only.is_numeric and (had_scores or not _could_be_labels(only))
        return RawAnswers(probabilities=only.values.astype(float)) if is_score else RawAnswers(only.values)
    if len(rest) > 1 and all(output.is_numeric for output in rest.values()):
        columns = np.column_stack([output.values for output in rest.values()])
        if np.allclose(columns.sum(axis=1), 1, atol=0.02):
            return _with_probabilities(labels, columns, tuple(_PREFIX.sub("", name) for name in rest))
    return None


def _could_be_labels(output: Output) -> bool:
    return output.values.ndim == 1 and not (output.is_numeric and (output.values % 1).any())


def _with_probabilities(labels: Array | None, columns: Array, classes: tuple[str, ...] | None) -> RawAnswers:
    places = [str(place) for place in range(columns.shape[1])]
    if classes is not None and set(classes) == set(places):  # a frame's default names, not classes
        columns, classes = columns[:, [classes.index(place) for place in places]], None
    return RawAnswers(labels, columns.astype(float), classes)
