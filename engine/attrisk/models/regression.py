"""A regressor's task: a label that is a number, cut into fifths wherever records are grouped by label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from attrisk.core.arrays import Array, Floats, Ints, capped
from attrisk.core.errors import InputError, listing
from attrisk.data.column import MISSING, Column
from attrisk.data.levels import Levels, levels_of
from attrisk.data.records import Records
from attrisk.models.adapter import SEVERAL_OUTPUTS, Adapter
from attrisk.models.answers import TOLERANCE, Answers, NumericAnswers, RawAnswers, Reader
from attrisk.models.diagnostics import ModelError

_SINGLE_PRECISION = 5e-7
_LARGEST = 1e100  # its square is still finite
_LEAST_SCALE = 0.003  # of the median: single precision cannot resolve a label that hardly varies


@dataclass(frozen=True)
class Regression:
    """The label of a regressor, as a sample of the training split shows it."""

    groups: Levels
    """Its fifths; or its values, if it has few."""
    middles: Floats
    """The median label of each group."""
    quartile_range: float
    """The distance between its quartiles, or `scale` where those are equal."""
    mean: float
    scale: float
    """A standard deviation that no outlier decides. Scores are in this unit, so one tolerance suits all."""
    ends: tuple[float, float]
    """The lowest and the highest label of the training split."""
    by_code: Floats | None = None
    """For a boolean label, the number behind each code, with the missing value's last."""
    has_scores: bool = True

    kind: ClassVar[str] = "regression"
    is_regressor: ClassVar[bool] = True
    own: ClassVar[tuple[Any, ...]] = ()
    """It has no classes."""
    width: ClassVar[int] = 1

    @property
    def names(self) -> tuple[str, ...]:
        return self.groups.names

    def of_labels(self, values: Array) -> Ints:
        """Find the group of each value of the label column; -1 for a missing one."""
        numbers = self.numbers(values)
        return np.where(np.isnan(numbers), -1, self.groups.codes(numbers))

    def numbers(self, values: Array) -> Floats:
        """Give the label column's values as numbers, with NaN for a missing one."""
        return values if self.by_code is None else self.by_code[values]

    def as_trained(self, values: Array) -> Array:
        return self.numbers(values)

    def true_scores(self, values: Array) -> Floats:
        """Give the scores of a model that makes no error."""
        return self.scores(NumericAnswers(self.numbers(values)))

    def scores(self, answers: Answers) -> Floats:
        """Give the answers in units of `scale`, as (record, 1)."""
        assert isinstance(answers, NumericAnswers)
        return answers.values[:, None] / self.scale

    def empty(self, count: int) -> NumericAnswers:
        """Make room for so many answers."""
        return NumericAnswers(np.empty(count))

    def of_table(self, numbers: Floats) -> NumericAnswers:
        """Take an estimator's (record, 1) output for the answers, unchecked."""
        return NumericAnswers(numbers[:, -1])

    def answers(self, raw: RawAnswers, rows: int) -> NumericAnswers:
        """Check the model's raw answers to so many `rows`."""
        if (numbers := raw.numbers) is None:
            is_one = raw.probabilities is None and np.asarray(raw.labels).ndim == 1
            raise ModelError(
                "Its answers are not numbers, as a regressor's are." if is_one else SEVERAL_OUTPUTS
            )
        if len(numbers) != rows:
            raise ModelError(f"It answered {rows} queries with {len(numbers)} numbers.")
        if not (np.abs(numbers) < _LARGEST).all():
            raise ModelError(
                "Some of its answers are NaN or infinite. Does it get a value that it cannot handle?"
            )
        return NumericAnswers(numbers if numbers.flags.writeable else numbers.copy())

    def of_refit(self, adapter: Adapter, labels: Array, *, by_name: bool) -> tuple[Adapter, Reader]:
        """Check that a new model has this task too, and say how to ask it and read its answers."""
        if adapter.classes is not None and not adapter.may_be_regressor:
            raise ModelError("Fitting gave a classifier, and the model is a regressor.")
        return adapter, self.answers

    def translated(self, answers: Answers, names: Sequence[str]) -> Answers:
        """Keep another model's answers as they are: numbers have no order of classes."""
        return answers

    def spelt(self, spelling: Mapping[str, Any]) -> "Regression":
        return self

    def gaps(self, answers: Answers, columns: Sequence[Column], records: Records) -> Floats:
        """Measure how far each answer lies from the number saved in a column: 0 within rounding."""
        assert isinstance(answers, NumericAnswers)
        if len(columns) > 1 or columns[0].is_coded:
            names = listing([column.name for column in columns])
            raise InputError(f"`saved_answers` names {names}, which must be one column of its numbers.")
        saved = records[columns[0].name]
        gaps = answers.values - saved
        if not len(saved):
            return gaps
        is_single = any(np.array_equal(one, one.astype(np.float32)) for one in (saved, answers.values))
        precision = (_SINGLE_PRECISION if is_single else 1e-12) * np.abs(saved)
        allowed = (
            _rounding_of_amounts(saved, precision)
            + precision
            + TOLERANCE * capped(np.abs(saved - np.median(saved))).mean()
        )
        return np.where(np.abs(gaps) > allowed, gaps / self.scale, 0)


def match_regression(column: Column, sample: Array) -> Regression:
    """Describe a label column from a sample of its training values, none of which is missing."""
    _check_is_numeric(column)
    by_code = None
    if column.is_coded:
        codes = column.tidy(np.array([*range(column.codes), MISSING]))  # False is 0, and True is 1
        by_code = np.where(codes == MISSING, np.nan, codes)
    numbers = sample if by_code is None else by_code[sample]
    if np.ptp(numbers) == 0:
        raise InputError(
            f"The label {column.name!r} has one value. Is data.label the column that it predicts?"
        )
    groups = levels_of(replace(column, kind="number", has_missing=False), numbers)
    codes = groups.codes(numbers)
    middles = np.array([np.median(numbers[codes == code]) for code in range(len(groups))])
    lower, median, upper = np.quantile(numbers, (0.25, 0.5, 0.75)).tolist()
    scale = max(float(np.sqrt(np.mean(capped(np.abs(numbers - median)) ** 2))), _LEAST_SCALE * abs(median))
    ends = (0, 1) if column.is_coded else column.ends
    return Regression(groups, middles, upper - lower or scale, float(numbers.mean()), scale, ends, by_code)


def _check_is_numeric(column: Column) -> None:
    if column.kind == "text":
        raise InputError(
            f"It is a regressor, but the label {column.name!r} holds text.\n"
            "Is data.label the right column? If a word in it means that the number is missing, add that word "
            "to data.missing. Give dates and durations as numbers."
        )
    if column.first_infinite is not None:
        raise InputError(
            f"The label {column.name!r} is infinite in {column.record(column.first_infinite)}. "
            "Add inf to data.missing, and such records are left out."
        )


def _rounding_of_amounts(saved: Floats, precision: Floats) -> Floats:
    """Bound each amount's error from rounding: to a power of ten, or to a few significant digits.

    Rounding that would leave only a few values is not allowed for, since it would let a wrong feed pass.
    """
    sizes = 10 ** np.floor(np.log10(np.where(saved != 0, np.abs(saved), 1)))
    coarsest = 10 ** np.floor(np.log10(np.ptp(saved) / 2)) if 0 < np.ptp(saved) < np.inf else 0
    steps = [np.full(len(saved), coarsest / 10**digits) for digits in range(6) if coarsest]
    steps += [sizes / 10**digits for digits in range(1, 9)]
    fitting = (step for step in steps if (np.abs(saved - (saved / step).round() * step) <= precision).all())
    return np.asarray(np.max([np.zeros(len(saved)), *fitting], axis=0) / 2)
