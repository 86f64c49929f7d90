"""Membership inference: plan each model's test, and wire it into the run's graph.

the recipe's test -> blind -> reference models' answers -> attacks and their score
                                            ^-- doubled while a figure is near its limit
"""

import functools
from collections.abc import Callable, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from attrisk.analyses.analysis import Analysis, Cost, Output, Plan, ruled
from attrisk.analyses.audit import attributes_of
from attrisk.analyses.membership.evidence import holdout_doubts, membership_evidence
from attrisk.analyses.membership.scoring import (
    Answered,
    ScoredMembership,
    Suspects,
    assess_membership,
    blind_baseline,
    explained_by,
)
from attrisk.analyses.recipe.analysis import RecipeProofs, RecipeTest, TestedRecipe
from attrisk.core.errors import first_line
from attrisk.core.progress import Meter
from attrisk.core.text import duration, wrapped
from attrisk.data.column import Column
from attrisk.formats import tables
from attrisk.formats.summary import Doubt, Membership, MembershipAttackResult
from attrisk.learners.known import Attribute, KnownRecords
from attrisk.learners.screening import MOST_COLUMNS
from attrisk.models.diagnostics import ModelError
from attrisk.models.task import Task
from attrisk.policy.doubts import doubt, sentences
from attrisk.policy.gate import UNRULED, check_limits
from attrisk.queries.completion import Logs
from attrisk.references.answers import AnswerLog, Refit, digests, refit
from attrisk.references.cohort import BLOCK, Cohort, Dealing
from attrisk.references.population import Population
from attrisk.runtime.graph import Node, Step, Value, together
from attrisk.store.run_folder import MEMBERSHIP_RISK
from attrisk.store.units import Checkpointed, RunContext

FEWEST_TO_CLEAR, MOST_DOUBLED = 16, 64  # references
_BYTES_OF_AN_ANSWER = 9


class MembershipForecast(BaseModel):
    """The membership test of one model."""

    model: str
    records: int
    """Each is put to the model once, and to each reference."""
    references: int
    """At first. A figure near its limit doubles them."""
    reference_records: int
    seconds: float
    disk_bytes: int
    obstacle: str | None
    """Why it can fail the model at most, and not clear it."""

    def __str__(self) -> str:
        fitted = f"{self.references} reference models of about {self.reference_records:,} records each"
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
        limited = self.audit.spec.policy.membership_limits
        done = await together(test.result(run) for test in self.tests)
        found = [one.scored for one in done]
        risks = [({"model": one.membership.model}, one.risks) for one in found if one.risks]
        return Output(
            [
                membership_evidence(one.scored.membership, one.doubts, limited, test.target)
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
        asked = audit.spec.membership.references if recipe.refitter and choice else 0
        self.references = asked and max(-(-asked // BLOCK), 2) * BLOCK
        self._result: Step[_Tested] | None = None
        self._baseline: Step[MembershipAttackResult | None] | None = None
        self.notes: list[str] = []
        self.doubts: list[Doubt] = []
        """What is known already to keep it from clearing the model."""
        if choice is None:
            self.doubts.append(doubt("no-non-members"))
            return

        if not self.references:
            cause = "`membership.references` is 0." if recipe.refitter else recipe.obstacle
            self.doubts.append(doubt("no-references", cause=cause))
        if (share := choice.shares["train"]) < 1 and self.references:
            self.doubts.append(doubt("sampled-cohort", percent=100 * share, cause=recipe.unfitted))
        elif share < 1:
            self.notes.append(f"The test took a sample of {100 * share:.3g}% of the training split.")
        if recipe.has_holdout and choice.shares["holdout"] < 1:
            self.notes.append(
                f"The test took a sample of {100 * choice.shares['holdout']:.3g}% of the holdout."
            )
        if self.target.model.adapter.has_margins:
            self.notes.append("The model has no probabilities, so its `decision_function` was attacked.")

    def rough_seconds(self) -> float:
        """Estimate the work that workers could share, without fitting anything."""
        return (self.references and self.references * self.recipe.rough_fit_seconds) + self._attack_seconds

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
            reference_records=self.recipe.reference_records if references else 0,
            seconds=fitting + self._attack_seconds,
            disk_bytes=self.records * (1 + references) * _BYTES_OF_AN_ANSWER,
            obstacle=doubts[0].sentence if doubts else None,
        )

    @property
    def _attack_seconds(self) -> float:
        columns, learnt = min(len(self.target.inputs), MOST_COLUMNS) + 8, min(self.records, 45_000)
        return 2e-6 * learnt * columns + 2e-7 * self.records * (columns + 8 * self.references)

    def result(self, run: RunContext) -> Node[_Tested]:
        """Give the one step that runs the test, whoever asks first."""
        self._result = self._result or Step(self._run, run)
        return self._result

    def baseline(self, run: RunContext) -> Node[MembershipAttackResult | None]:
        """Give the one step that sets the holdout against the members with no model."""

        async def blind() -> MembershipAttackResult | None:
            tested, suspects_in = await self.recipe.result(run), self._suspects_in
            typical = tested.source.shared(
                lambda found: suspects_in(found.cohort.take(found.cohort.is_typical))
            )
            name = f"blind on membership in {self.target.name}"
            return await Checkpointed(run, "fit", name, ("blind", tested.given), typical, blind_baseline)

        self._baseline = self._baseline or Step(blind)
        return self._baseline

    @property
    def _suspects_in(self) -> Callable[[Cohort], Suspects]:
        target = self.target
        return functools.partial(
            _suspects, self.recipe.inputs, target.task, target.label, bool(self.audit.person)
        )

    async def _run(self, run: RunContext) -> _Tested:
        """Run the test. Attacks are keyed by the answers themselves, so those come first."""
        if self.recipe.choice is None:
            run.attacking.advance()
            return _Tested(ScoredMembership(Membership(model=self.target.name, **UNRULED)))

        tested, overlaps = await self.recipe.result(run), self.recipe.checked.overlaps
        baseline = await self.baseline(run)
        is_fair = bool(baseline and not overlaps and explained_by(baseline) is None)
        dealing: Dealing = "halves" if not tested.is_repeated else "filled" if is_fair else "members"
        wanted, logs = self.references * (tested.is_repeated or bool(baseline)), list[AnswerLog]()
        if tested.is_repeated and wanted:
            run.scheduler.start([tested.on_strangers])  # for a worker that the last references leave idle
        while True:
            if tested.refitter:
                fits = [Refit(number, dealing=dealing) for number in range(len(logs), wanted)]
                units = await refit(run, self.target, tested.refitter, fits, tested.given, tested.source)
                logs += await together(Step(_counted, run.attacking, unit) for unit in units)
            references = _whole_blocks(logs)
            scored = await self._scored(run, tested, references, dealing, baseline)
            if len(references) < wanted or not self._needs_more(scored.membership):
                break
            run.attacking.total += wanted
            wanted *= 2
        run.attacking.advance()

        found = scored.membership
        doubts, notes = [*self.doubts, *tested.doubts], [*self.notes, *found.notes]
        if not self.recipe.choice.scoring.takes_all:
            notes.append(
                f"References were fitted at the full size. A sample of {tested.querying.logical:,} records "
                "was scored, with more of each small group. `membership.sample` sets its size."
            )
        if (failure := next((log.failure for log in logs if log.failure), None)) and len(references) > BLOCK:
            notes.append(f"Some reference models were left out. {failure}")
            if self._needs_more(found):
                doubts.append(doubt("recipe-fails", failure=failure))
        elif failure:
            doubts = [_none_fitted(failure), *(one for one in doubts if one.code != "recipe-fails")]
        if found.evidence == "holdout":
            doubts += [*holdout_doubts(found), *overlaps]
        if found.evidence != "holdout" or self.audit.proven:
            doubts += await tested.on_strangers
        told = {"doubts": sentences(doubts), "notes": tuple(notes)} if found.tpr else {}
        return _Tested(scored._replace(membership=found.model_copy(update=told)), doubts)

    def _needs_more(self, found: Membership) -> bool:
        """Tell whether the model could be cleared, and more references might yet find it over a limit."""
        limited, count = self.audit.spec.policy.membership_limits, found.references and found.references.count
        if not (count and limited and found.evidence == "references") or count >= MOST_DOUBLED:
            return False
        evidence = membership_evidence(found, (), limited)
        if any(check.outcome == "breached" for check in check_limits(evidence, (), date.min)):
            return False
        return count < FEWEST_TO_CLEAR or any(
            one.measured.value > limited[one.limit] / 2 or one.bound > limited[one.limit]
            for one in evidence.figures
            if one.measured and one.limit in limited and one.must_be_bounded
        )

    async def _scored(
        self,
        run: RunContext,
        tested: TestedRecipe,
        references: Sequence[AnswerLog],
        dealing: Dealing,
        baseline: MembershipAttackResult | None,
    ) -> ScoredMembership:
        """Run the attacks. They are keyed by the answers themselves."""
        name = self.target.name
        recipe = tested.refitter.description if tested.refitter else ""
        own, is_repeated, suspects_in = tested.own, tested.is_repeated, self._suspects_in

        def answered(found: Population) -> Answered:
            each = [Refit(at, dealing=dealing).chosen(found.everybody)[0].sum() for at in range(BLOCK)]
            size = int(sum(each)) // BLOCK
            return Answered(suspects_in(found.cohort), own, references, size, recipe, is_repeated, baseline)

        given = tested.given, digests([*own, *references]), recipe, is_repeated, self.recipe.grouping
        shared, work = tested.source.shared(answered), functools.partial(assess_membership, name)
        return await Checkpointed(run, "score", f"scoring membership in {name}", given, shared, work)


def _suspects(inputs: Sequence[Column], task: Task, label: str, has_people: bool, cohort: Cohort) -> Suspects:
    attributes, people = attributes_of(inputs, cohort.records), cohort.by_person
    if has_people:  # copies of a record count as one person too, but no attacker knows how many there are
        attributes += (Attribute("\0records", None, people.records[people.of_record].astype(float)),)
    amounts = task.numbers(cohort.records[label])
    known = KnownRecords(
        attributes, cohort.labels, len(task.names), np.arange(2), people=cohort.people, amounts=amounts
    )
    return Suspects(cohort, known)


def _none_fitted(failure: str) -> Doubt:
    cause = f"Too few reference models could be fitted. {failure} Give the model a `trainer`."
    return doubt("no-references", cause=cause)


async def _counted(meter: Meter, unit: Node[Value]) -> Value:
    value = await unit
    meter.advance()
    return value


def _whole_blocks(logs: Sequence[AnswerLog]) -> list[AnswerLog]:
    """Keep the blocks of which all were fitted, so that everybody is still a stranger to one in each."""
    blocks = (logs[at : at + BLOCK] for at in range(0, len(logs), BLOCK))
    return [log for block in blocks if all(one.content for one in block) for log in block]
