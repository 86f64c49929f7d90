"""Log the answers about the cohort: the model's own, and those of each model that is fitted as it was.

Such a model holds the records that it was fitted on, so it never leaves the unit that fits it.
"""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attrisk.core import limits, seeds
from attrisk.core.arrays import Array, Bools, Floats, Ints, map_arrays
from attrisk.core.errors import first_line
from attrisk.core.metrics import shown_error
from attrisk.feed.target import Target, pack
from attrisk.formats import tables
from attrisk.models.answers import Answers
from attrisk.models.diagnostics import ModelError
from attrisk.models.error_model import MOST_RECORDS, ErrorModel, Recalibration
from attrisk.models.pickling import Content, Packed
from attrisk.references.cohort import Cohort
from attrisk.references.refitting import Refitter, trainer_error
from attrisk.runtime.graph import Node, Step, together
from attrisk.runtime.pool import Shared
from attrisk.store.checkpoints import ANSWERING
from attrisk.store.run_folder import CHECKPOINTS, MEMBERSHIP_ANSWERS
from attrisk.store.units import Checkpointed, FileForm, RunContext

_THE_MODEL = -1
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


def digests(logs: Sequence[AnswerLog]) -> list[str]:
    """Name some logs by their contents."""
    return [hashlib.sha256(log.content).hexdigest() for log in logs]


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


@dataclass(frozen=True)
class Refit:
    """One new model: whom it is fitted on, and with which seed."""

    number: int
    seed: int
    left_out: float | None = None
    """The share of the training split that a copy lacks. None for a reference: it has half the cohort."""

    @property
    def kind(self) -> str:
        return "reference" if self.left_out is None else "copy"

    @property
    def own_seed(self) -> int:
        """A copy on the whole split gets the spec's seed, which the owner may have used too."""
        return self.seed if self.left_out == 0 else seeds.derive(self.seed, f"{self.kind} {self.number}")

    def records(self, cohort: Cohort, fewest: int) -> Bools:
        """Choose its records, with at least so many of each label if there are that many."""
        if self.left_out is None:
            return cohort.with_rare_labels(cohort.half(self.seed, self.number), fewest, among=True)
        if self.left_out == 0:
            return cohort.is_member
        chosen = cohort.members_but(self.seed, self.number, self.left_out)
        return cohort.with_rare_labels(chosen, fewest, among=cohort.is_member)


_PUBLISHED = FileForm[AnswerLog](
    MEMBERSHIP_ANSWERS, "parquet", lambda log: log.content or None, AnswerLog, ANSWERING
)
_KEPT = replace(_PUBLISHED, folder=CHECKPOINTS)


def query_model(
    run: RunContext, target: Target, parts: int, given: object, cohort: Node[Cohort], *, is_published: bool
) -> Sequence[Node[AnswerLog]]:
    """Lay out so many units that query the model. `given` names the model and the cohort."""
    shared = Step(_with_cohort, pack(target), cohort)
    return [
        Checkpointed(
            run,
            "query",
            f"{target.name} on the cohort, part {part + 1} of {parts}",
            (given, part, parts),
            shared,
            functools.partial(_query, part, parts),
            _PUBLISHED if is_published else _KEPT,
            in_driver=target.is_remote,
        )
        for part in range(parts)
    ]


async def refit(
    run: RunContext,
    target: Target,
    refitter: Refitter,
    fits: Sequence[Refit],
    given: object,
    cohort: Node[Cohort],
) -> Sequence[Node[AnswerLog]]:
    """Lay out one unit for each new model. None depends on how many there are.

    A recipe that runs other code is known only by what it fits. So one model that an earlier run left is
    fitted again, and unless it gives the same answers, none is reused.
    """
    shared = Step(_with_cohort, Packed(target.name, target.model.code, refitter), cohort)
    digest = refitter.digest

    def unit(fit: Refit, *, is_kept: bool = True) -> Checkpointed[AnswerLog]:
        name = f"{fit.kind} {fit.number} of {target.name}"
        work, form = (
            functools.partial(_refit, target.name, fit),
            _PUBLISHED if fit.left_out is None else _KEPT,
        )
        return Checkpointed(run, fit.kind, name, (given, digest, fit), shared, work, form, is_kept=is_kept)

    units = [unit(fit) for fit in fits]
    left = [fit for fit, one in zip(fits, units, strict=True) if one.is_committed]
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


def _refit(model: str, fit: Refit, state: tuple[Refitter, Cohort]) -> AnswerLog:
    """Fit and query one model. If that fails, it tries again with all records of any rare label."""
    refitter, cohort = state
    first, second = (fit.records(cohort, fewest) for fewest in (2, limits.SMALLEST_GROUP))
    for chosen in [first] if np.array_equal(first, second) else [first, second]:
        try:
            fitted = refitter.fit(cohort.records.take(chosen), fit.own_seed)
            return _logged(model, fit.number, cohort, fitted.query(cohort.records), chosen)
        except ModelError as error:
            failure = first_line(error)
    if refitter.is_users_own:
        raise trainer_error(model, ModelError(failure))
    return AnswerLog(failure=failure)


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
