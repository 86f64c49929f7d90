"""Log the answers about the cohort: the model's own, and those of each model that is fitted as it was.

Such a model holds the records that it was fitted on, so it never leaves the unit that fits it.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attrisk.core import limits, seeds
from attrisk.core.arrays import Array, Bools, Floats, Ints
from attrisk.core.errors import first_line
from attrisk.core.metrics import shown_error
from attrisk.feed.target import Target, pack
from attrisk.formats import tables
from attrisk.models.answers import Answers
from attrisk.models.diagnostics import ModelError
from attrisk.models.error_model import MOST_RECORDS, ErrorModel, Recalibration
from attrisk.models.pickling import Packed
from attrisk.references.cohort import BLOCK, Cohort, Dealing
from attrisk.references.population import Population, PopulationSource
from attrisk.references.refitting import Refitted, Refitter, trainer_error
from attrisk.references.second_queries import SecondQuery, fine_odds, second_queries
from attrisk.runtime.graph import Node, Step, Units, Value, together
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
        """Read a column. The entries of a column of lists follow each other."""
        cells = pq.ParquetFile(pa.BufferReader(self.content)).read([name], use_threads=False)[name]
        return np.asarray(pc.list_flatten(cells) if pa.types.is_list(cells.type) else cells)


def digests(logs: Sequence[AnswerLog]) -> list[str]:
    """Name some logs by their contents."""
    return [hashlib.sha256(log.content).hexdigest() for log in logs]


@dataclass(frozen=True)
class CohortAnswers:
    """What some models say about a cohort, as (model, record). The audited model is the last."""

    confidence: Floats
    signals: Floats
    """Of (signal, model, record): the answer on a scale on which it varies about normally from one fit to the
    next, and then how far each second query moves it. The audited model is asked none of those."""
    is_right: Bools
    trained_on: Bools
    tolerance: float | None = None
    """A regressor's answer counts as right within this."""
    error: Mapping[str, float | None] = field(default_factory=dict)
    """The audited regressor's root mean squared error on each split, where it may be shown."""


@dataclass(frozen=True)
class Refit:
    """One new model: whom it is fitted on, and with which seed."""

    number: int
    left_out: float | None = None
    """The share of the training split that a copy lacks. None for a reference: it lacks a part of a block."""
    dealing: Dealing = "members"
    is_for_its_file: bool = False

    @property
    def kind(self) -> str:
        return "reference" if self.left_out is None else "copy"

    def parts(self, cohort: Cohort) -> Ints:
        """Deal the cohort for a reference's block."""
        return cohort.parts(self.number // BLOCK, self.dealing)

    def chosen(self, cohort: Cohort) -> tuple[Bools, Bools]:
        """Give the records that it is fitted on, and all that are dealt to such models."""
        if self.left_out is not None:
            members = cohort.is_member
            return cohort.members_but(self.number, self.left_out) if self.left_out else members, members
        among = (parts := self.parts(cohort)) >= 0
        return among & ((parts - self.number % BLOCK) % BLOCK > (self.dealing == "halves")), among

    def fitted(self, refitter: Refitter, cohort: Cohort, ask: Callable[[Refitted, Bools], Value]) -> Value:
        """Fit it, and `ask` it something, given the records that it had.

        If either fails, it tries again with all records of any rare label.
        """
        chosen, among = self.chosen(cohort)
        if self.left_out is None:
            refitter = replace(refitter, is_only_queried=not self.is_for_its_file)
        # A copy on the whole split gets the spec's seed, which the owner may have used too.
        seed = cohort.seed if self.left_out == 0 else seeds.derive(cohort.seed, f"{self.kind} {self.number}")
        first, second = (
            cohort.with_rare_labels(chosen, least, among) for least in (2, limits.SMALLEST_GROUP)
        )
        if not np.array_equal(first, second):
            with contextlib.suppress(ModelError):
                return ask(refitter.fit(cohort.records.take(first), seed), first)
        return ask(refitter.fit(cohort.records.take(second), seed), second)


_PUBLISHED = FileForm[AnswerLog](
    MEMBERSHIP_ANSWERS, "parquet", lambda log: log.content or None, AnswerLog, ANSWERING
)
_KEPT = replace(_PUBLISHED, folder=CHECKPOINTS)


def query_model(
    run: RunContext,
    target: Target,
    parts: int,
    given: object,
    source: PopulationSource,
    *,
    is_published: bool,
) -> Sequence[Node[AnswerLog]]:
    """Lay out so many units that query the model. `given` names the model and the cohort."""
    packed = pack(target)
    shared = (
        Step(_brought, run, target, source)
        if target.is_remote
        else source.shared(lambda found: (packed.open(), found.cohort), holds_model=True)
    )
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


async def _brought(
    run: RunContext, target: Target, source: PopulationSource
) -> Shared[tuple[Target, Cohort]]:
    """Have a worker send the cohort to the driver, which alone asks an endpoint."""
    cohorts: list[Cohort] = []
    shared = await source.shared(lambda found: found.cohort)
    await Units("sample", shared, lambda cohort, _: cohort, [f"the cohort of {target.name}"], cohorts.append)
    return Shared.of((target, cohorts[0]))


async def refit(
    run: RunContext,
    target: Target,
    refitter: Refitter,
    fits: Sequence[Refit],
    given: object,
    source: PopulationSource,
) -> Sequence[Node[AnswerLog]]:
    """Lay out one unit for each new model. None depends on how many there are.

    A recipe that runs other code is known only by what it fits. So one model that an earlier run left is
    fitted again, and unless it gives the same answers, none is reused.
    """
    is_sealed = refitter.is_sealed(target)
    packed = Packed(target.name, target.model.code, refitter)
    shared = source.shared(lambda found: _Refitting(packed.open(), found, is_sealed), holds_model=True)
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
    if left and is_sealed:
        stored, again = await together([unit(left[0]), unit(left[0], is_kept=False)])
        if stored.content != again.content:
            for one in units:
                run.checkpoints.discard(one.place)
    return units


def _query(part: int, parts: int, state: tuple[Target, Cohort]) -> AnswerLog:
    target, cohort = state
    is_own = np.zeros(len(cohort), bool)
    is_own[len(cohort) * part // parts : len(cohort) * (part + 1) // parts] = True
    own = cohort.take(is_own)
    return _logged(target.name, _THE_MODEL, own, target.query(own.records), own.is_member)


@dataclass(frozen=True)
class _Refitting:
    """What all fits of one recipe share. Each worker prepares their queries once."""

    refitter: Refitter
    population: Population
    is_sealed: bool
    """Whether it runs code that we cannot read."""

    @functools.cached_property
    def frames(self) -> list[pd.DataFrame]:
        return self.refitter.frames(self.population.cohort.records)

    @functools.cached_property
    def second_queries(self) -> list[SecondQuery]:
        records, is_scored = self.population.everybody.records, self.population.is_scored
        return second_queries(self.refitter, records, is_scored, hides_encoders=self.is_sealed)


def _refit(model: str, fit: Refit, state: _Refitting) -> AnswerLog:
    refitter, population, cohort = state.refitter, state.population, state.population.cohort

    def signal(answers: Answers, labels: Ints) -> Floats:
        said = answers.against(labels)
        return said["answer"] if refitter.task.is_regressor else fine_odds(said["confidence"])

    def ask(fitted: Refitted, chosen: Bools) -> AnswerLog:
        answers = fitted.answer(state.frames)
        queries = state.second_queries if fit.left_out is None else []
        moves = np.zeros((len(cohort), len(queries)), np.float32)
        for move, query in zip(moves.T, queries, strict=True):
            labels, first = cohort.labels[query.is_asked], answers.take(np.flatnonzero(query.is_asked))
            with contextlib.suppress(ModelError):  # then no attacker gets an answer either
                move[query.is_asked] = signal(first, labels) - signal(query.ask(fitted), labels)
        return _logged(model, fit.number, cohort, answers, chosen[population.is_scored], moves)

    try:
        return fit.fitted(refitter, population.everybody, ask)
    except ModelError as error:
        if refitter.is_users_own:
            raise trainer_error(model, error) from None
        return AnswerLog(failure=first_line(error))


def _logged(
    model: str,
    reference: int,
    cohort: Cohort,
    answers: Answers,
    trained_on: Bools,
    moves: Array | None = None,
) -> AnswerLog:
    part: dict[str, tables.ColumnData] = {
        "model": model,
        "reference": np.full(len(cohort), reference),
        "split": (cohort.in_holdout, ("train", "holdout")),
        "row": cohort.records.rows,
        "trained_on": trained_on,
        **answers.against(cohort.labels),
        "moves": np.zeros((len(cohort), 0), np.float32) if moves is None else moves,
    }
    return AnswerLog(tables.encode(tables.MEMBERSHIP_ANSWER_COLUMNS, [part]), is_new=True)


def read_answers(
    cohort: Cohort, amounts: Floats | None, own: Sequence[AnswerLog], references: Sequence[AnswerLog]
) -> CohortAnswers:
    """Decode the references' answers and the model's, and set them against a regressor's `amounts`."""

    def stacked(name: str) -> Array:
        return np.array(
            [*(log.column(name) for log in references), np.hstack([log.column(name) for log in own])]
        )

    moves = [log.column("moves").reshape(len(cohort), -1).T for log in references]
    signals = np.zeros((1 + len(moves[0]) if moves else 1, len(references) + 1, len(cohort)), np.float32)
    for place, own_moves in enumerate(moves):
        signals[1:, place] = own_moves
    trained_on = stacked("trained_on")
    trained_on[-1] = cohort.is_member
    if amounts is not None:
        return _judged_numbers(stacked("answer"), signals, trained_on, amounts, cohort)
    signals[0] = fine_odds(confidence := stacked("confidence"))
    return CohortAnswers(confidence, signals, stacked("is_right"), trained_on)


def _judged_numbers(
    answers: Floats, signals: Floats, trained_on: Bools, labels: Floats, cohort: Cohort
) -> CohortAnswers:
    """Judge regressors by the references' usual error on strangers; without any, by the model's own."""
    judges, groups, is_typical = slice(-1 if len(answers) > 1 else None), cohort.labels, cohort.is_typical
    is_unseen = ~trained_on[judges]
    model, record = np.nonzero((is_unseen | ~is_unseen.any()) & is_typical)
    misses = np.abs(answers - labels)
    tolerance = float(f"{np.quantile(misses[judges][model, record], _WITHIN):.2g}")
    splits = {"train": trained_on[-1], "holdout": ~trained_on[-1]}
    squares = {name: misses[-1, own & is_typical] ** 2 for name, own in splits.items()}
    by_split = {
        name: shown_error(own.sum(), own @ own, len(own)) for name, own in squares.items() if len(own)
    }

    # The references share one map, so that it adds no noise to what sets them apart.
    answers = np.vstack([_recalibrated(own, labels) for own in (answers[:-1], answers[-1:]) if len(own)])
    errors = ErrorModel.of(answers[judges][model, record], labels[record], groups[record], groups.max() + 1)
    usual = answers[judges].mean(axis=0)
    signals[0] = answers - labels
    signals *= np.where(usual > labels, -1, 1) / errors.unit  # so that towards the label is up
    confidence = errors.likelihood(np.abs(answers - labels).T, usual).T
    return CohortAnswers(confidence, signals, misses <= tolerance, trained_on, tolerance, by_split)


def _recalibrated(answers: Floats, labels: Floats) -> Floats:
    step = -(-answers.size // MOST_RECORDS)
    recalibration = Recalibration.of(answers[:, ::step].ravel(), np.tile(labels[::step], len(answers)))
    return recalibration(answers) if recalibration else answers
