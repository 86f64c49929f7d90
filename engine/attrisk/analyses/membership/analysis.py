"""Membership inference: plan each model's test, and wire it into the run's graph.

cohort -> the model's answers ---> attacks -> score
      `-> reference models' answers -^
"""

import contextlib
import functools
import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from attrisk.analyses.analysis import Analysis, Cost, Output, Plan, ruled
from attrisk.analyses.audit import Audit, attributes_of
from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.analyses.membership.attacks.knowledge import MembershipKnowledge
from attrisk.analyses.membership.evidence import membership_evidence, reference_doubts
from attrisk.analyses.membership.scoring import (
    CohortGroups,
    CohortScores,
    ScoredMembership,
    assess_membership,
)
from attrisk.core import limits, seeds
from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError, first_line
from attrisk.core.progress import Meter
from attrisk.core.text import duration, wrapped
from attrisk.data.records import BLOCK_ROWS, Split
from attrisk.data.sampling import Sample
from attrisk.feed.preflight import Preflight
from attrisk.feed.target import Target
from attrisk.formats import tables
from attrisk.formats.summary import Doubt, Membership, Querying
from attrisk.learners.known import Attribute, KnownRecords
from attrisk.learners.screening import MOST_COLUMNS
from attrisk.models.diagnostics import ModelError
from attrisk.models.recipe import NoRecipe
from attrisk.policy.doubts import doubt, sentences
from attrisk.policy.gate import UNRULED
from attrisk.queries.completion import Logs
from attrisk.references.answers import (
    AnswerLog,
    CohortAnswers,
    NumericErrors,
    fit_references,
    query_model,
    read_answers,
    trainer_error,
)
from attrisk.references.cohort import Cohort, CohortChoice, CohortPeople, read_cohort
from attrisk.references.refitting import Refitter
from attrisk.runtime.graph import Node, Step, Value, together
from attrisk.runtime.pool import Shared
from attrisk.runtime.watchdog import doing
from attrisk.store.run_folder import MEMBERSHIP_RISK
from attrisk.store.units import Checkpointed, RunContext

MOST_RECORDS = 1_000_000
MOST_CELLS = 1 << 27  # records times their columns and answers
ENOUGH_NON_MEMBERS = 5_000
_REMOTE_UNIT_RECORDS = 4_096
_QUERIES_IN_A_FIT = 30  # fitting a tree ensemble on a record takes about as long as so many queries
_TRIALS = (2_000, 8_000)  # records
_BYTES_OF_AN_ANSWER = 9


class MembershipForecast(BaseModel):
    """The membership test of one model."""

    model: str
    records: int
    """Each is put to the model once, and to each reference."""
    references: int
    seconds: float
    disk_bytes: int
    obstacle: str | None
    """Why it can fail the model at most, and not clear it."""

    def __str__(self) -> str:
        fitted = f"{self.references} reference models of about {self.records // 2:,} records each"
        work = f"{self.records:,} queries and {fitted if self.references else 'no reference model'}"
        line = f"Membership in {self.model}: {work} ({duration(self.seconds)})."
        return wrapped(f"{line} It cannot clear the model. {self.obstacle}" if self.obstacle else line)


class MembershipInference(Analysis):
    """Tests whether each model shows who was in its training data, if the spec asks for that."""

    def __init__(self, earlier: Plan) -> None:
        super().__init__(earlier)
        tested = self.audit.targets.values() if self.audit.spec.membership else ()
        self.tests = [MembershipTest(self.audit, target, earlier.checked[target.name]) for target in tested]
        self.asks = {test.target.name: test.records for test in self.tests}

    def cost(self, *, timed: bool = False) -> Cost:
        steps = sum(test.query_units + test.references + 1 for test in self.tests)
        if not timed:
            return Cost(sum(test.rough_seconds() for test in self.tests), steps)
        each = [test.forecast() for test in self.tests]
        return Cost(sum(one.seconds for one in each), steps, sum(one.disk_bytes for one in each), each)

    async def run(self, run: RunContext, logs: Logs) -> Output:
        limit = self.audit.spec.policy.max_membership
        done = await together(Step(test.run, run) for test in self.tests)
        found = [one.scored for one in done]
        risks = [({"model": one.membership.model}, one.risks) for one in found if one.risks]
        return Output(
            [
                membership_evidence(one.scored.membership, one.doubts, limit, test.target)
                for test, one in zip(self.tests, done, strict=True)
            ],
            lambda rulings: {"membership": map(ruled, (one.membership for one in found), rulings)},
            {MEMBERSHIP_RISK: tables.ranking(tables.MEMBERSHIP_RISK_COLUMNS, risks)} if done else {},
            [one.querying for one in done if one.querying],
        )


class _Tested(NamedTuple):
    scored: ScoredMembership
    doubts: Sequence[Doubt] = ()
    querying: Querying | None = None


class MembershipTest:
    """One model's test: its cohort, its reference models and its attacks."""

    def __init__(self, audit: Audit, target: Target, checked: Preflight) -> None:
        spec, sizes, by_margins = audit.spec, audit.table.sizes, target.with_margins()
        assert spec.membership is not None
        self.audit, self.target, self.checked = audit, by_margins or target, checked
        self.notes = ["The model has no probabilities, so its `decision_function` was attacked."] * bool(
            by_margins
        )
        self.doubts: list[Doubt] = []
        """What is known already to keep it from clearing the model."""
        self.choice: CohortChoice | None = None
        """None without a holdout, when nothing can be done."""
        self.refitter: Refitter | None = None
        self.records = self.references = 0
        try:
            self.refitter = Refitter.of(self.target, audit.table, spec.folder)
            cause = "`membership.references` is 0."
        except NoRecipe as reason:
            cause = f"The model cannot be refitted, since {reason}. Give it a `trainer`."
        except InputError as error:
            raise spec.error(f"models.{target.name}.trainer", str(error)) from None
        if sizes.get("holdout", 0) < limits.SMALLEST_GROUP:
            self.doubts.append(doubt("no-non-members"))
            return

        self.subgroups, person = audit.subgroup_levels(), audit.person_key([*target.inputs, target.label])
        names = tuple(
            dict.fromkeys([*target.inputs, target.label, *self.subgroups, *(person.names if person else ())])
        )
        # With a far larger holdout, the references would learn from far more records than the model did.
        useful = min(sizes["holdout"], max(2 * sizes["train"], ENOUGH_NON_MEMBERS))
        most = spec.membership.sample or min(
            MOST_RECORDS, MOST_CELLS // (len(names) + spec.membership.references)
        )
        outside = min(useful, max(most // 4, most - sizes["train"]))
        taken: dict[Split, int] = {"train": min(sizes["train"], most - outside), "holdout": outside}
        shares = {split: count / sizes[split] for split, count in taken.items()}
        self.choice = CohortChoice(
            names, target.label, self.target.task, person, shares, sizes["train"], spec.seed
        )
        self.records = sum(taken.values())
        self.references = spec.membership.references if self.refitter else 0
        if not self.references:
            self.doubts.append(doubt("no-references", cause=cause))
        if shares["train"] < 1:
            self.doubts.append(
                doubt("sampled-cohort", percent=100 * shares["train"], whole=sizes["train"] + useful)
            )
        if shares["holdout"] < 1:
            self.notes.insert(0, f"The test took a sample of {100 * shares['holdout']:.3g}% of the holdout.")

    @property
    def query_units(self) -> int:
        return -(-self.records // (_REMOTE_UNIT_RECORDS if self.target.is_remote else BLOCK_ROWS))

    def rough_seconds(self) -> float:
        """Estimate the work that workers could share, without fitting anything."""
        return (
            self._local_seconds * (1 + self.references * (1 + _QUERIES_IN_A_FIT / 2)) + self._attack_seconds
        )

    def forecast(self) -> MembershipForecast:
        references, doubts, fitting = self.references, self.doubts, 0.0
        try:
            fitting = references * (self._fit_seconds() + self._local_seconds) if references else 0
        except ModelError as error:
            references, doubts = 0, [_none_fitted(first_line(error))]
        return MembershipForecast(
            model=self.target.name,
            records=self.records,
            references=references,
            seconds=self.checked.seconds_per_query * self.records + fitting + self._attack_seconds,
            disk_bytes=self.records * (1 + references) * _BYTES_OF_AN_ANSWER,
            obstacle=doubts[0].sentence if doubts else None,
        )

    @property
    def _local_seconds(self) -> float:
        """About how long a model in this process takes to answer about the cohort."""
        return 0 if self.target.is_remote else self.checked.seconds_per_query * self.records

    @property
    def _attack_seconds(self) -> float:
        columns, learnt = min(len(self.target.inputs), MOST_COLUMNS) + 8, min(self.records, 45_000)
        return 2e-6 * learnt * columns + 2e-7 * self.records * (columns + 2 * self.references)

    def _fit_seconds(self) -> float:
        """Time one reference model by trial fits on two small samples, and extend the line through those.

        A recipe that fails on a sample is tried on as many records as a reference gets, before that counts.
        """
        refitter, choice, half = self.refitter, self.choice, self.records // 2
        assert refitter is not None
        assert choice is not None

        def timed(size: int) -> float:
            records = Sample.of(self.audit.table, ["train"], size).records(choice.names)
            records = records.take(choice.task.of_labels(records[choice.label]) >= 0)
            started = time.perf_counter()
            with doing(f"A trial fit of {self.target.name!r}"):
                refitter.fit(records, seeds.derive(choice.seed, "trial"))
            return time.perf_counter() - started

        few, more = _TRIALS
        if half > more:
            with contextlib.suppress(ModelError):
                first, second = timed(few), timed(more)
                # The first also pays for imports, so the slope is taken to be at least half of the average.
                return second + max((second - first) / (more - few), second / more / 2) * (half - more)
        try:
            return timed(half)
        except ModelError as error:
            if refitter.is_users_own:
                raise trainer_error(self.target.name, error) from None
            raise

    async def run(self, run: RunContext) -> _Tested:
        """Run the test. Attacks are keyed by the answers themselves, so those come first."""
        target, choice = self.target, self.choice
        if choice is None:
            run.attacking.advance()
            return _Tested(ScoredMembership(Membership(model=target.name, **UNRULED)))

        cohort, columns = Step(read_cohort, run, choice), self.audit.table.columns
        chosen = choice.task, choice.person, choice.shares, choice.training_records, choice.seed
        given = target.key, chosen, [columns[one] for one in (*target.inputs, target.label)]
        units = list(query_model(run, target, self.query_units, given, cohort))
        if self.refitter:
            units += await fit_references(
                run, target, self.refitter, self.references, given, cohort, choice.seed
            )
        logs = await together(Step(_counted, run.attacking, unit) for unit in units)
        own, references = logs[: self.query_units], _whole_pairs(logs[self.query_units :])
        scored = await self._scored(run, given, cohort, own, references)
        run.attacking.advance()

        doubts, notes = list(self.doubts), [*self.notes, *scored.membership.notes]
        if (failure := next((log.failure for log in logs if log.failure), None)) and references:
            notes.append(f"Some reference models were left out. {failure}")
        elif failure:
            doubts.insert(0, _none_fitted(failure))
        doubts += [*reference_doubts(scored.membership, scored.mismatch), *self.checked.overlaps]
        told = {"doubts": sentences(doubts), "notes": tuple(notes)} if scored.membership.tpr else {}
        logical, physical = sum(log.records for log in own), sum(log.records for log in own if log.is_new)
        querying = Querying(method="membership", exact=True, logical=logical, physical=physical)
        return _Tested(
            scored._replace(membership=scored.membership.model_copy(update=told)), doubts, querying
        )

    async def _scored(
        self,
        run: RunContext,
        given: object,
        cohort: Node[Cohort],
        own: Sequence[AnswerLog],
        references: Sequence[AnswerLog],
    ) -> ScoredMembership:
        target, recipe = self.target, self.refitter.recipe if self.refitter else ""
        answered = given, [hashlib.sha256(log.content).hexdigest() for log in (*own, *references)]

        async def decoded() -> tuple[CohortAnswers, CohortAnswers, NumericErrors | None]:
            return read_answers(target, await cohort, own, references)

        async def knowledge() -> Shared[MembershipKnowledge]:
            return Shared.of(_knowledge(self.audit, target, await cohort, *(await answers)[:2]))

        answers, shared = Step(decoded), Step(knowledge)
        attacks: dict[str, Checkpointed[Floats]] = {
            name: Checkpointed(
                run, "fit", f"{name} on membership in {target.name}", (name, answered), shared, attack.run
            )
            for name, attack in MEMBERSHIP_ATTACKS.items()
            if attack.references <= len(references)
        }

        async def measured() -> Shared[CohortScores]:
            scores, read = dict(zip(attacks, await together(attacks.values()), strict=True)), await cohort
            groupings = [CohortGroups("label", target.label, target.task.names, read.labels)] + [
                CohortGroups("subgroup", name, levels.names, levels.codes(read.records[name]))
                for name, levels in self.subgroups.items()
            ]
            (model, others, errors), people = await answers, CohortPeople.of(read.people, read.is_member)
            return Shared.of(
                CohortScores(
                    read.records.rows, people, model, others, scores, groupings, read.is_matched, errors
                )
            )

        subgroups = [(self.audit.table.columns[name], levels) for name, levels in self.subgroups.items()]
        name = f"scoring membership in {target.name}"
        work = functools.partial(assess_membership, target.name, recipe)
        return await Checkpointed(run, "score", name, (answered, recipe, subgroups), Step(measured), work)


def _none_fitted(failure: str) -> Doubt:
    cause = f"No pair of reference models could be fitted. {failure} Give the model a `trainer`."
    return doubt("no-references", cause=cause)


async def _counted(meter: Meter, unit: Node[Value]) -> Value:
    value = await unit
    meter.advance()
    return value


def _whole_pairs(logs: Sequence[AnswerLog]) -> list[AnswerLog]:
    """Keep the pairs of which both were fitted, so that every record is still in half of the references."""
    pairs = zip(logs[::2], logs[1::2], strict=True)
    return [log for pair in pairs if all(one.content for one in pair) for log in pair]


def _knowledge(
    audit: Audit, target: Target, cohort: Cohort, own: CohortAnswers, references: CohortAnswers
) -> MembershipKnowledge:
    attributes = attributes_of([audit.table.columns[name] for name in target.inputs], cohort.records)
    if audit.person:  # copies of a record count as one person too, but no attacker knows how many there are
        _, person, sizes = np.unique(cohort.people, return_inverse=True, return_counts=True)
        attributes += (Attribute("\0records", None, sizes[person].astype(float)),)
    records = KnownRecords(
        attributes,
        cohort.labels,
        len(target.task.names),
        np.arange(2),
        people=cohort.people,
        amounts=target.task.numbers(cohort.records[target.label]),
    )
    truth = cohort.is_member, float(cohort.is_member.mean())
    knowledge = MembershipKnowledge(
        records, own.confidence, references.confidence, references.trained_on, *truth, audit.spec.seed
    )
    if own.by_sigma is None or references.by_sigma is None:
        return knowledge
    return replace(
        knowledge, by_sigma=replace(knowledge, confidence=own.by_sigma, references=references.by_sigma)
    )
