"""Membership inference: plan each model's test, and wire it into the run's graph.

the recipe's test -> reference models' answers -> attacks -> score
"""

import functools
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
from attrisk.analyses.recipe.analysis import QUERIES_IN_A_FIT, RecipeProofs, RecipeTest, TestedRecipe
from attrisk.core.arrays import Floats
from attrisk.core.errors import first_line
from attrisk.core.progress import Meter
from attrisk.core.text import duration, wrapped
from attrisk.feed.target import Target
from attrisk.formats import tables
from attrisk.formats.summary import Doubt, Membership
from attrisk.learners.known import Attribute, KnownRecords
from attrisk.learners.screening import MOST_COLUMNS
from attrisk.models.diagnostics import ModelError
from attrisk.policy.doubts import doubt, sentences
from attrisk.policy.gate import UNRULED
from attrisk.queries.completion import Logs
from attrisk.references.answers import (
    AnswerLog,
    CohortAnswers,
    NumericErrors,
    Refit,
    digests,
    read_answers,
    refit,
)
from attrisk.references.cohort import Cohort, CohortPeople
from attrisk.runtime.graph import Node, Step, Value, together
from attrisk.runtime.pool import Shared
from attrisk.store.run_folder import MEMBERSHIP_RISK
from attrisk.store.units import Checkpointed, RunContext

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
        recipes = earlier.analysis(RecipeProofs).tests.values() if self.audit.spec.membership else ()
        self.tests = [MembershipTest(one) for one in recipes]

    def cost(self, *, timed: bool = False) -> Cost:
        steps = sum(test.references + 1 for test in self.tests)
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
        )


class _Tested(NamedTuple):
    scored: ScoredMembership
    doubts: Sequence[Doubt] = ()


class MembershipTest:
    """One model's test: its reference models and its attacks."""

    def __init__(self, recipe: RecipeTest) -> None:
        audit, choice = recipe.audit, recipe.choice
        assert audit.spec.membership is not None
        self.audit, self.recipe, self.target, self.records = audit, recipe, recipe.target, recipe.records
        self.references = audit.spec.membership.references if recipe.refitter and choice else 0
        self.notes: list[str] = []
        self.doubts: list[Doubt] = []
        """What is known already to keep it from clearing the model."""
        if choice is None:
            self.doubts.append(doubt("no-non-members"))
            return

        self.subgroups = audit.subgroup_levels()
        if not self.references:
            cause = "`membership.references` is 0." if recipe.refitter else recipe.obstacle
            self.doubts.append(doubt("no-references", cause=cause))
        if choice.shares["train"] < 1:
            self.doubts.append(
                doubt("sampled-cohort", percent=100 * choice.shares["train"], whole=recipe.whole)
            )
        if choice.shares["holdout"] < 1:
            self.notes.append(
                f"The test took a sample of {100 * choice.shares['holdout']:.3g}% of the holdout."
            )
        if self.target is not audit.targets[self.target.name]:
            self.notes.append("The model has no probabilities, so its `decision_function` was attacked.")

    def rough_seconds(self) -> float:
        """Estimate the work that workers could share, without fitting anything."""
        return self.recipe.local_seconds * self.references * (1 + QUERIES_IN_A_FIT / 2) + self._attack_seconds

    def forecast(self) -> MembershipForecast:
        references, doubts, fitting = self.references, self.doubts, 0.0
        try:
            fitting = references * (self.recipe.fit_seconds + self.recipe.local_seconds) if references else 0
        except ModelError as error:
            references, doubts = 0, [_none_fitted(first_line(error))]
        return MembershipForecast(
            model=self.target.name,
            records=self.records,
            references=references,
            seconds=fitting + self._attack_seconds,
            disk_bytes=self.records * (1 + references) * _BYTES_OF_AN_ANSWER,
            obstacle=doubts[0].sentence if doubts else None,
        )

    @property
    def _attack_seconds(self) -> float:
        columns, learnt = min(len(self.target.inputs), MOST_COLUMNS) + 8, min(self.records, 45_000)
        return 2e-6 * learnt * columns + 2e-7 * self.records * (columns + 2 * self.references)

    async def run(self, run: RunContext) -> _Tested:
        """Run the test. Attacks are keyed by the answers themselves, so those come first."""
        if self.recipe.choice is None:
            run.attacking.advance()
            return _Tested(ScoredMembership(Membership(model=self.target.name, **UNRULED)))

        tested, logs = await self.recipe.result(run), list[AnswerLog]()
        if tested.refitter:
            fits = [Refit(number, self.audit.spec.seed) for number in range(self.references)]
            units = await refit(run, self.target, tested.refitter, fits, self.recipe.given, tested.cohort)
            logs = await together(Step(_counted, run.attacking, unit) for unit in units)
        references = _whole_pairs(logs)
        scored = await self._scored(run, tested, references)
        run.attacking.advance()

        doubts, notes = [*self.doubts, *tested.doubts], [*self.notes, *scored.membership.notes]
        if (failure := next((log.failure for log in logs if log.failure), None)) and references:
            notes.append(f"Some reference models were left out. {failure}")
        elif failure:
            doubts = [_none_fitted(failure), *(one for one in doubts if one.code != "recipe-fails")]
        doubts += [*reference_doubts(scored.membership), *self.recipe.checked.overlaps]
        told = {"doubts": sentences(doubts), "notes": tuple(notes)} if scored.membership.tpr else {}
        return _Tested(scored._replace(membership=scored.membership.model_copy(update=told)), doubts)

    async def _scored(
        self, run: RunContext, tested: TestedRecipe, references: Sequence[AnswerLog]
    ) -> ScoredMembership:
        target, cohort, own = self.target, tested.cohort, tested.own
        recipe = tested.refitter.description if tested.refitter else ""
        answered = self.recipe.given, digests([*own, *references])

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
