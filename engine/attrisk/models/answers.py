"""A model's answers, and how its raw outputs are read as labels, probabilities or numbers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from attrisk.core.arrays import Array, Floats, Ints, PerRecord, on_host, softmax
from attrisk.models.diagnostics import ModelError

TOLERANCE = 1e-4  # float32 arithmetic differs a little with the batch and the machine
_SUM_TOLERANCE = 0.02  # scores that were rounded for the wire still pass

_LABEL = re.compile(r"(output_|predicted_)?(labels?|class(es)?|predict(ions?)?)", re.I)
_PROBABILITIES = re.compile(r"prob", re.I)
_PREFIX = re.compile(r"^(probability|proba|prob|score|p)[_.: ]", re.I)

OtherOutputs: TypeAlias = Literal["answers", "others"] | None
"""What else a network gives: other answers in the same shape, or other things, such as a hidden layer."""

_NUMERIC_OBJECTS = ("floating", "integer", "mixed-integer-float")


@dataclass(frozen=True)
class RawAnswers:
    """A model's output as it came: labels, probabilities or both. The target's task checks it."""

    labels: Array | None = None
    """One for each record, in the model's own spelling. Without them the likeliest class is the label.

    A regressor's numbers are its labels."""
    probabilities: Array | None = None
    """Of (record, class), or only the second class's when there are two."""
    classes: tuple[Any, ...] | None = None
    """The probability columns' names, if they came with the answers."""
    are_log_odds: bool = False
    """`probabilities` is a network's last layer as it is: log-odds, unless the network is a regressor."""
    other_outputs: OtherOutputs = None

    def table(self, rows: int) -> Floats:
        """Give a classifier's probabilities as float64 of (record, class), and refuse any that are none."""
        assert self.probabilities is not None
        given = from_log_odds(self.probabilities) if self.are_log_odds else self.probabilities
        return probability_table(given, rows)

    @property
    def numbers(self) -> Floats | None:
        """The output as one number for each record, if that is all of it.

        A function's or an endpoint's fractions are taken for probabilities until the task is known.
        """
        only, *others = (np.asarray(one) for one in (self.labels, self.probabilities) if one is not None)
        is_numeric = only.dtype.kind in "iuf" or pd.api.types.infer_dtype(only.ravel()) == "decimal"
        is_column = not others and only.shape[1:] in ((), (1,)) and is_numeric
        return only.ravel().astype(np.float64, copy=False) if is_column else None


@dataclass(frozen=True)
class Answers(PerRecord, ABC):
    """What a target says about some records: `ClassAnswers` or `NumericAnswers`, as its task has it."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def put(self, where: slice | Ints, answers: "Answers") -> None:
        """Overwrite some records' answers."""
        for name, own in vars(self).items():
            if own is not None:
                own[where] = on_host(getattr(answers, name))

    @abstractmethod
    def against(self, labels: Ints) -> dict[str, Array]:
        """Set them against the true labels, as the columns of a log for membership."""


@dataclass(frozen=True)
class ClassAnswers(Answers):
    """A classifier's answers."""

    labels: Ints
    """Each predicted label, as an index into the target's classes."""
    probabilities: Floats | None
    """Float64, of (record, class); None when the model gives only labels."""

    def against(self, labels: Ints) -> dict[str, Array]:
        is_right, scores = self.labels == labels, self.probabilities
        confidence = is_right if scores is None else scores[np.arange(len(labels)), labels].clip(0, 1)
        return {"confidence": confidence, "is_right": is_right, "answer": np.full(len(labels), np.nan)}


@dataclass(frozen=True)
class NumericAnswers(Answers):
    """A regressor's answers."""

    values: Floats
    """Float64, in the label's units."""

    def against(self, labels: Ints) -> dict[str, Array]:
        """Leave them unjudged, until all references have shown how the model errs."""
        blank = np.full(len(labels), np.nan)
        return {"confidence": blank, "is_right": np.zeros(len(labels), bool), "answer": self.values}


Reader: TypeAlias = Callable[[RawAnswers, int], Answers]
"""Checks a model's raw answers to so many rows, and expresses them in a task's terms."""


@dataclass(frozen=True)
class NamedOutput:
    """One named part of an answer: a value for each query, or a row of numbers for each."""

    values: Array
    classes: tuple[str, ...] | None = None
    """The names of a row's numbers, when they came as a map."""

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "iuf"

    @property
    def could_be_labels(self) -> bool:
        """Whether it has one value for each query, and no fractions."""
        is_float = self.values.dtype.kind == "f"
        return self.values.ndim == 1 and (not is_float or np.array_equal(self.values, self.values.round()))

    @property
    def form(self) -> tuple[object, ...]:
        """What is the same in every answer of one model."""
        return self.values.shape[1:], self.is_numeric, self.classes


def interpret(outputs: Mapping[Any, NamedOutput], *, is_remote: bool) -> RawAnswers | None:
    """Tell which of a model's outputs are the labels, and which the probabilities.

    Returns None if they can be read in more than one way. From an endpoint, a lone score beside a label is
    such a case: servers give the label's own probability as often as the second class's. Servers also name
    their columns `prob_yes`, or `"0"` and `"1"` in any order, while a function's names are taken as given.
    """
    rest = dict(outputs)
    named = [name for name, one in rest.items() if _LABEL.fullmatch(str(name)) and one.could_be_labels]
    labels = rest.pop(named[0]).values if len(named) == 1 and len(rest) > 1 else None
    tables = {name: one for name, one in rest.items() if one.values.ndim > 1 and one.is_numeric}
    if len(tables) > 1:
        tables = {name: one for name, one in tables.items() if _PROBABILITIES.search(str(name))}
    if len(tables) == 1:
        (table,) = tables.values()
        return _with_probabilities(labels, table.values, table.classes, is_remote)
    if any(one.values.ndim > 1 for one in rest.values()):
        return None
    if len(outputs) == 1:
        (only,) = outputs.values()
        return RawAnswers(only.values) if only.could_be_labels else RawAnswers(probabilities=only.values)
    if is_remote and (len(rest) == 1 or not all(one.is_numeric for one in rest.values())):
        return None
    columns = np.column_stack([one.values.astype(float) for one in rest.values()])
    if is_remote and not np.allclose(columns.sum(axis=1), 1, atol=_SUM_TOLERANCE):
        return None
    classes = tuple(_PREFIX.sub("", name) if is_remote else name for name in rest)
    return _with_probabilities(labels, columns, classes if len(rest) > 1 else None, is_remote)


def read_output(output: Any) -> RawAnswers:
    """Interpret what a Python model returns.

    That may be labels, numbers, a table of probabilities, the second class's probability, a pair of labels
    and probabilities, or named columns of these.
    """
    if isinstance(output, tuple) and len(output) == 2 and np.ndim(output[0]) > 0:
        scores = read_output(output[1])
        table = scores.labels if scores.probabilities is None else scores.probabilities
        return RawAnswers(np.asarray(output[0]).ravel(), table, scores.classes)
    try:
        if isinstance(output, list) and output and isinstance(output[0], Mapping):
            output = pd.DataFrame(output)
        columns = output.items() if isinstance(output, Mapping | pd.DataFrame) else [("", output)]
        outputs: dict[Any, NamedOutput] = {}
        for place, (name, values) in enumerate(columns):  # a frame may repeat a name
            outputs[(name, place) if name in outputs else name] = _as_output(values)
        raw = interpret(outputs, is_remote=False)
    except (TypeError, ValueError):
        raw = None
    if raw is None:
        raise ModelError("Its answer is neither labels, numbers nor a table of probabilities.")
    return raw


def _as_output(given: Any) -> NamedOutput:
    """Convert one output to a value for each query, or a row of numbers for each."""
    values = np.atleast_1d(on_host(list(given) if isinstance(given, Iterator | ValuesView) else given))
    if values.dtype == object and values.ndim == 1 and len(values):
        if isinstance(values[0], Mapping):
            frame = pd.DataFrame(list(values))
            return NamedOutput(frame.to_numpy(float), tuple(frame.columns))
        if np.ndim(values[0]) == 1:
            values = np.stack(list(values))
    if values.ndim > 1 and values.shape[1:] != (1,):
        return NamedOutput(values if values.dtype.kind == "f" else values.astype(float))
    values = values.ravel()
    is_numeric = values.dtype == object and pd.api.types.infer_dtype(values) in _NUMERIC_OBJECTS
    return NamedOutput(np.array(values.tolist()) if is_numeric else values)


def _with_probabilities(
    labels: Array | None, columns: Array, classes: tuple[Any, ...] | None, reorder: bool
) -> RawAnswers:
    places = [str(place) for place in range(columns.shape[1])]
    if reorder and classes is not None and set(classes) == set(places):  # default names, not classes
        columns, classes = columns[:, [classes.index(place) for place in places]], None
    return RawAnswers(labels, columns.astype(float, copy=False), classes)


def from_log_odds(margins: Floats) -> Floats:
    """Turn (record, class) log-odds into probabilities. A lone column is the second class's of two."""
    return softmax(margins if margins.shape[1] > 1 else np.column_stack([np.zeros(len(margins)), margins]))


def probability_table(given: Array, rows: int) -> Floats:
    """Convert scores to float64 of (record, class), and refuse them unless they are probabilities."""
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
            "If these are logits, apply softmax to them. If it is a regressor, give it `task: regression`."
        )
    sums = table @ np.ones(table.shape[1])
    if sums.min() < 1 - _SUM_TOLERANCE or sums.max() > 1 + _SUM_TOLERANCE:
        raise ModelError(
            "Its probabilities do not add up to 1 for each record.\n"
            "Was it saved by another version of its library, or does it predict several labels at once?"
        )
    return table
