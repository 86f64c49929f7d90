"""Log the answers about the cohort: the model's own, and each reference model's.

A reference model holds the records that it was fitted on, so it never leaves the unit that fits it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk import seeds
from attrisk.arrays import Array, Bools, Ints
from attrisk.errors import InputError, first_line
from attrisk.formats import tables
from attrisk.pipeline.membership.cohort import Cohort
from attrisk.pipeline.membership.plan import MembershipPlan
from attrisk.pipeline.units import Checkpointed, FileForm, RunContext
from attrisk.runtime.graph import Node, Step
from attrisk.runtime.pool import Shared
from attrisk.scoring.membership_inputs import CohortAnswers, NumericErrors
from attrisk.scoring.membership_regression import judge_numbers
from attrisk.store.run_folder import MEMBERSHIP_ANSWERS
from attrisk.targets.answers import Answers, ClassAnswers, NumericAnswers
from attrisk.targets.diagnostics import ModelError, with_model_name
from attrisk.targets.packing import Content, Packed
from attrisk.targets.refitting import Refitter
from attrisk.targets.regression import Regression
from attrisk.targets.target import Target, pack

_THE_MODEL = -1
_TRAINER_ADVICE = (
    "`trainer` is called as fit(X, y, seed) on half of the records, with X as the model takes it and y as "
    "the table has it. The model that it returns is asked about the other half too."
)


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


_PARQUET = FileForm[AnswerLog](MEMBERSHIP_ANSWERS, "parquet", lambda log: log.content or None, AnswerLog)


def query_model(
    run: RunContext, planned: MembershipPlan, given: object, cohort: Node[Cohort]
) -> Sequence[Node[AnswerLog]]:
    """Lay out the units that query the model. `given` names the model and the cohort."""
    target, parts = planned.target, planned.query_units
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


def fit_references(
    run: RunContext, planned: MembershipPlan, given: object, cohort: Node[Cohort], seed: int
) -> Sequence[Node[AnswerLog]]:
    """Lay out one unit for each reference model. None depends on how many there are."""
    target, refitter = planned.target, planned.refitter
    if refitter is None:
        return []
    shared, trainer = (
        Step(_with_cohort, Packed(target.name, target.model.code, refitter), cohort),
        refitter.digest,
    )
    return [
        Checkpointed(
            run,
            "reference",
            f"reference model {number} of {target.name}",
            (given, trainer, number),
            shared,
            functools.partial(_reference, target.name, number, seed),
            _PARQUET,
        )
        for number in range(planned.references)
    ]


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
        **_answer_columns(answers, cohort.labels),
    }
    return AnswerLog(tables.encode(tables.MEMBERSHIP_ANSWER_COLUMNS, [part]), is_new=True)


def _answer_columns(answers: Answers, labels: Ints) -> dict[str, Array]:
    """Lay out the answers. A regressor's are judged only once all references have shown how it errs."""
    blank = np.full(len(labels), np.nan)
    if isinstance(answers, NumericAnswers):
        return {"confidence": blank, "is_right": np.zeros(len(labels), bool), "answer": answers.values}
    assert isinstance(answers, ClassAnswers)
    is_right, scores = answers.labels == labels, answers.probabilities
    confidence = is_right if scores is None else scores[np.arange(len(labels)), labels].clip(0, 1)
    return {"confidence": confidence, "is_right": is_right, "answer": blank}


def read_answers(
    planned: MembershipPlan, cohort: Cohort, own: Sequence[AnswerLog], references: Sequence[AnswerLog]
) -> tuple[CohortAnswers, CohortAnswers, NumericErrors | None]:
    """Decode the model's answers and the references', and set them against the true labels."""

    def beside(name: str) -> Array:
        """Read a column as (record, model), with the audited model first."""
        return np.column_stack(
            [np.concatenate([log.column(name) for log in own]), *(log.column(name) for log in references)]
        )

    task, trained_on, errors = planned.target.task, beside("trained_on"), None
    if isinstance(task, Regression):
        amounts = task.numbers(cohort.records[planned.target.label])
        every, errors = judge_numbers(beside("answer"), trained_on, amounts, cohort.labels)
    else:
        every = CohortAnswers(beside("confidence"), beside("is_right"), trained_on)
    return every.of_models(0), every.of_models(slice(1, None)), errors
