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
from attrisk.arrays import Bools
from attrisk.errors import InputError
from attrisk.formats import tables
from attrisk.pipeline.membership.cohort import Cohort
from attrisk.pipeline.membership.plan import MembershipPlan
from attrisk.pipeline.units import Checkpointed, FileForm, RunContext
from attrisk.runtime.graph import Node, Step
from attrisk.runtime.pool import Shared
from attrisk.scoring.membership_inputs import CohortAnswers
from attrisk.store.run_folder import MEMBERSHIP_ANSWERS
from attrisk.targets.answers import Answers
from attrisk.targets.diagnostics import ModelError, with_model_name
from attrisk.targets.packing import Content, Packed
from attrisk.targets.refitting import Refitter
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

    def answers(self) -> CohortAnswers:
        table = pq.read_table(pa.BufferReader(self.content), use_threads=False)
        return CohortAnswers(*(table[name].to_numpy() for name in ("confidence", "is_right", "trained_on")))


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
        return AnswerLog(failure=str(error).splitlines()[0])
    # A reference shows what the model would answer, so it gives no more than the model does.
    return _logged(
        model, number, cohort, answers if refitter.classes.has_scores else Answers(answers.labels, None), half
    )


def trainer_error(model: str, error: ModelError) -> InputError:
    cause = str(error).splitlines()[0]
    return InputError(with_model_name(model, f"Its `trainer` does not work. {cause}\n{_TRAINER_ADVICE}"))


def _logged(model: str, reference: int, cohort: Cohort, answers: Answers, trained_on: Bools) -> AnswerLog:
    is_right, scores = answers.labels == cohort.labels, answers.probabilities
    part: dict[str, tables.ColumnData] = {
        "model": model,
        "reference": np.full(len(cohort), reference),
        "split": (cohort.is_member, ("holdout", "train")),
        "row": cohort.records.rows,
        "trained_on": trained_on,
        "confidence": is_right
        if scores is None
        else scores[np.arange(len(cohort)), cohort.labels].clip(0, 1),
        "is_right": is_right,
    }
    return AnswerLog(tables.encode(tables.MEMBERSHIP_ANSWER_COLUMNS, [part]), is_new=True)
