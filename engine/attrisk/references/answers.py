"""Log the answers about the cohort: the model's own, and each reference model's.

A reference model holds the records that it was fitted on, so it never leaves the unit that fits it.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.core import seeds
from attrisk.core.arrays import Array, Bools, Floats, Ints, map_arrays
from attrisk.core.errors import InputError, first_line
from attrisk.core.metrics import shown_error
from attrisk.feed.target import Target, pack
from attrisk.formats import tables
from attrisk.models.answers import Answers
from attrisk.models.diagnostics import ModelError, with_model_name
from attrisk.models.error_model import MOST_RECORDS, ErrorModel, Recalibration
from attrisk.models.pickling import Content, Packed
from attrisk.references.cohort import Cohort
from attrisk.references.refitting import Refitter
from attrisk.runtime.graph import Node, Step, together
from attrisk.runtime.pool import Shared
from attrisk.store.checkpoints import ANSWERING
from attrisk.store.run_folder import MEMBERSHIP_ANSWERS
from attrisk.store.units import Checkpointed, FileForm, RunContext

_THE_MODEL = -1
_TRAINER_ADVICE = (
    "`trainer` is called as fit(X, y, seed) on half of the records, with X as the model takes it and y as "
    "the table has it. The model that it returns is asked about the other half too."
)
_WITHIN = 0.7  # the share of unseen records that count as right


@dataclass(frozen=True)
class AnswerLog:
    """One unit's Parquet file."""

    content: bytes = b""
    failure: str | None = None
    """Why a reference model could not be fitted. That is not committed, so a later run tries again."""
    is_new: bool = False

    @property
    def records(self) -> int:
        return int(pq.read_metadata(pa.BufferReader(self.content)).num_rows)

    def column(self, name: str) -> Array:
        return np.asarray(
            pq.read_table(pa.BufferReader(self.content), columns=[name], use_threads=False)[name]
        )


@dataclass(frozen=True)
class CohortAnswers:
    """What one model says about each record of a cohort; or several, as (record, model)."""

    confidence: Floats
    is_right: Bools
    trained_on: Bools
    by_sigma: Floats | None = None
    """A regressor's confidence by the normal density alone."""

    def of_models(self, which: int | slice) -> "CohortAnswers":
        """Select one or some of several models."""
        chosen: CohortAnswers = map_arrays([self], lambda parts: np.ascontiguousarray(parts[0][:, which]))
        return chosen


@dataclass(frozen=True)
class NumericErrors:
    """How far a regressor's answers lie from the labels."""

    tolerance: float
    """Within this, an answer counts as right."""
    by_split: Mapping[str, float | None]
    """The audited model's root mean squared error, where it may be shown."""


_PARQUET = FileForm[AnswerLog](
    MEMBERSHIP_ANSWERS, "parquet", lambda log: log.content or None, AnswerLog, ANSWERING
)


def query_model(
    run: RunContext, target: Target, parts: int, given: object, cohort: Node[Cohort]
) -> Sequence[Node[AnswerLog]]:
    """Lay out so many units that query the model. `given` names the model and the cohort."""
    shared = Step(_with_cohort, pack(target), cohort)
    return [
        Checkpointed(
            run,
            "query",
            f"{target.name} on membership, part {part + 1} of {parts}",
            (given, part, parts),
            shared,
            functools.partial(_query, part, parts),
            _PARQUET,
            in_driver=target.is_remote,
        )
        for part in range(parts)
    ]


async def fit_references(
    run: RunContext,
    target: Target,
    refitter: Refitter,
    count: int,
    given: object,
    cohort: Node[Cohort],
    seed: int,
) -> Sequence[Node[AnswerLog]]:
    """Lay out one unit for each reference model. None depends on how many there are.

    A recipe that runs other code is known only by what it fits. So one reference that an earlier run left
    is fitted again, and unless it gives the same answers, none is reused.
    """
    shared = Step(_with_cohort, Packed(target.name, target.model.code, refitter), cohort)
    trainer = refitter.digest

    def unit(number: int, *, is_kept: bool = True) -> Checkpointed[AnswerLog]:
        name = f"reference model {number} of {target.name}"
        work = functools.partial(_reference, target.name, number, seed)
        return Checkpointed(
            run, "reference", name, (given, trainer, number), shared, work, _PARQUET, is_kept=is_kept
        )

    units = [unit(number) for number in range(count)]
    left = [number for number in range(count) if units[number].is_committed]
    if left and (refitter.is_users_own or target.model.runs_other_code):
        stored, again = await together([unit(left[0]), unit(left[0], is_kept=False)])
        if stored.content != again.content:
            for one in units:
                run.checkpoints.discard(one.place)
    return units


async def _with_cohort(packed: Packed[Content], cohort: Node[Cohort]) -> Shared[tuple[Content, Cohort]]:
    read = await cohort
    return Shared(lambda: (packed.open(), read), holds_model=True)


def _query(part: int, parts: int, state: tuple[Target, Cohort]) -> AnswerLog:
    target, cohort = state
    own = cohort.take(slice(len(cohort) * part // parts, len(cohort) * (part + 1) // parts))
    return _logged(target.name, _THE_MODEL, own, target.query(own.records), own.is_member)


def _reference(model: str, number: int, seed: int, state: tuple[Refitter, Cohort]) -> AnswerLog:
    refitter, cohort = state
    half = cohort.half(seed, number)
    try:
        fitted = refitter.fit(cohort.records.take(half), seeds.derive(seed, f"reference {number}"))
        answers = fitted.query(cohort.records)
    except ModelError as error:
        if refitter.is_users_own:
            raise trainer_error(model, error) from None
        return AnswerLog(failure=first_line(error))
    return _logged(model, number, cohort, answers, half)


def trainer_error(model: str, error: ModelError) -> InputError:
    cause = first_line(error)
    return InputError(with_model_name(model, f"Its `trainer` does not work. {cause}\n{_TRAINER_ADVICE}"))


def _logged(model: str, reference: int, cohort: Cohort, answers: Answers, trained_on: Bools) -> AnswerLog:
    part: dict[str, tables.ColumnData] = {
        "model": model,
        "reference": np.full(len(cohort), reference),
        "split": (cohort.is_member, ("holdout", "train")),
        "row": cohort.records.rows,
        "trained_on": trained_on,
        **answers.against(cohort.labels),
    }
    return AnswerLog(tables.encode(tables.MEMBERSHIP_ANSWER_COLUMNS, [part]), is_new=True)


def read_answers(
    target: Target, cohort: Cohort, own: Sequence[AnswerLog], references: Sequence[AnswerLog]
) -> tuple[CohortAnswers, CohortAnswers, NumericErrors | None]:
    """Decode the model's answers and the references', and set them against the true labels."""

    def beside(name: str) -> Array:
        """Read a column as (record, model), with the audited model first."""
        return np.column_stack(
            [np.concatenate([log.column(name) for log in own]), *(log.column(name) for log in references)]
        )

    trained_on, errors = beside("trained_on"), None
    if (amounts := target.task.numbers(cohort.records[target.label])) is not None:
        every, errors = judge_numbers(beside("answer"), trained_on, amounts, cohort.labels)
    else:
        every = CohortAnswers(beside("confidence"), beside("is_right"), trained_on)
    return every.of_models(0), every.of_models(slice(1, None)), errors


def judge_numbers(
    answers: Floats, trained_on: Bools, labels: Floats, groups: Ints
) -> tuple[CohortAnswers, NumericErrors]:
    """Set regressors' answers, of (record, model) with the audited model first, against the labels.

    The usual error is the references' on the records that they left out; without any, the model's own.
    """
    judges = slice(1 if answers.shape[1] > 1 else 0, None)
    is_unseen = ~trained_on[:, judges]
    record, model = np.nonzero(is_unseen | ~is_unseen.any())
    # What counts as right is not recalibrated, so references in other units are seen to be unlike the model.
    misses = np.abs(answers - labels[:, None])
    tolerance = float(f"{np.quantile(misses[:, judges][record, model], _WITHIN):.2g}")

    answers = np.column_stack([_recalibrated(own, labels) for own in answers.T])
    errors = ErrorModel.of(
        answers[:, judges][record, model], labels[record], groups[record], groups.max() + 1
    )
    distances = np.abs(answers - labels[:, None])
    local = errors.likelihood(distances, answers[:, judges].mean(axis=1))
    judged = CohortAnswers(
        local, misses <= tolerance, trained_on, np.exp(-np.square(distances / errors.sigma) / 2)
    )

    squares = {"train": misses[trained_on[:, 0], 0] ** 2, "holdout": misses[~trained_on[:, 0], 0] ** 2}
    by_split = {name: shown_error(own.sum(), own @ own, len(own)) for name, own in squares.items()}
    return judged, NumericErrors(tolerance, by_split)


def _recalibrated(answers: Floats, labels: Floats) -> Floats:
    step = -(-len(answers) // MOST_RECORDS)
    recalibration = Recalibration.of(answers[::step], labels[::step])
    return recalibration(answers) if recalibration else answers
