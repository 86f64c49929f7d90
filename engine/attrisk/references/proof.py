"""Prove a recipe: fit it again on the training split, and see whether the model is one more such copy."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from attrisk.core import seeds
from attrisk.core.arrays import Array, Floats
from attrisk.feed.target import Target
from attrisk.formats.summary import Doubt
from attrisk.models.regression import Regression
from attrisk.models.task import Task
from attrisk.policy.doubts import doubt
from attrisk.references.answers import AnswerLog, Refit, digests, refit
from attrisk.references.likeness import Likeness, Signals
from attrisk.references.population import Population, PopulationSource
from attrisk.references.refitting import Balancing, Refitter
from attrisk.runtime.graph import together
from attrisk.store.units import Checkpointed, RunContext

PARTS = 4
"""How many copies each lack a part of the training split."""
_FURTHER_PARTS, _NEAR = range(PARTS + 1, 10), 2
"""A network that fails by less than this distance gets more, since its last steps vary by fits and starts."""
_ROUNDING = 1e-4  # a model's file may hold single precision
_LEFT_OUT, _LEFT_OUT_TO_STOP = 0.1, 0.25  # of the people; a model may have set some aside to stop early


@dataclass(frozen=True)
class Proof:
    """What came of putting a recipe to the proof."""

    refitter: Refitter
    """The recipe that was proven, or else the one that was given."""
    kind: Literal["equal", "alike", "none"]
    copies: int = 0
    distance: float | None = None
    """How far the model lies from the copies, as a multiple of how far they lie from each other."""
    doubt: Doubt | None = None
    """Why it is not proven."""
    includes_holdout: bool = False


@dataclass(frozen=True)
class Prover:
    """Sets recipes against one model's logged answers about a sample of its whole training split."""

    run: RunContext
    target: Target
    given: object
    """Names the model and the cohort."""
    source: PopulationSource
    own: Sequence[AnswerLog]
    has_whole_holdout: bool
    _wholes: dict[Balancing | None, list[AnswerLog]] = field(default_factory=dict, init=False)

    @property
    def behaviour(self) -> str:
        return seeds.digest([digests(logs) for logs in self._wholes.values()])

    @functools.cached_property
    def on_both_splits(self) -> "Prover":
        """Take the model to be trained on the holdout too."""
        source = replace(self.source, is_all_members=True)
        return replace(self, given=(self.given, "both"), source=source, has_whole_holdout=False)

    async def prove(self, refitter: Refitter) -> Proof:
        """Try a recipe on the training split, and on both splits if the model seems to know the holdout."""
        both = self.on_both_splits
        if not self.has_whole_holdout or await self._is_equal(refitter):
            return await self._with_any_balancing(refitter)
        proof = None if await both._is_equal(refitter) else await self._with_any_balancing(refitter)
        if proof and not (proof.doubt and proof.doubt.code == "trained-on-holdout"):
            return proof
        again = await both._with_any_balancing(refitter)
        return replace(again, includes_holdout=True) if again.kind != "none" else proof or again

    async def _is_equal(self, refitter: Refitter) -> bool:
        return bool(self._misses((await self._whole(refitter))[0]).max() < _ROUNDING)

    async def _with_any_balancing(self, refitter: Refitter) -> Proof:
        """Try a recipe, and if it fails, the commonest step that a model does not show: balanced classes."""
        proof = await self._tried(refitter)
        is_plain = not (refitter.weight or refitter.is_users_own or refitter.task.is_regressor)
        if not (is_plain and proof.doubt and proof.doubt.code == "recipe-unproven"):
            return proof
        guesses = [refitter, *(replace(refitter, balancing=one) for one in get_args(Balancing))]
        misses = [self._misses((await self._whole(one))[0]).mean() for one in guesses]
        if (closest := guesses[int(np.argmin(misses))]) is refitter:
            return proof
        return proof if (balanced := await self._tried(closest)).kind == "none" else balanced

    async def _tried(self, refitter: Refitter) -> Proof:
        logs = await self._whole(refitter)
        # Code that we cannot read may hand back the model itself, and only other records would show that.
        is_sealed = refitter.is_sealed(self.target)
        is_equal = await self._is_equal(refitter)
        if is_equal and not is_sealed:
            return Proof(refitter, "equal", len(logs))
        if not logs[0].failure:
            left_out = _LEFT_OUT_TO_STOP if refitter.recipe.stopped_early else _LEFT_OUT
            logs += await self._fitted(refitter, [Refit(part, left_out) for part in range(PARTS)])
        if failure := next((log.failure for log in logs if log.failure), None):
            return Proof(refitter, "none", doubt=doubt("recipe-fails", failure=failure))

        likeness = await self._likeness(logs)
        if likeness.unlike and not is_equal and self.target.has_network and likeness.distance < _NEAR:
            more = await self._fitted(refitter, [Refit(part, _LEFT_OUT) for part in _FURTHER_PARTS])
            likeness = await self._likeness(logs := logs + [log for log in more if not log.failure])
        if not is_equal and likeness.knows_holdout:
            found = doubt("trained-on-holdout")
        elif not is_equal and likeness.unlike:
            code = "trainer-unproven" if refitter.is_users_own else "recipe-unproven"
            found = doubt(code, recipe=refitter.description, sign=likeness.unlike)
        elif is_sealed and likeness.ignores_records:
            found = doubt("recipe-ignores-records")
        else:
            return Proof(refitter, "equal" if is_equal else "alike", len(logs), likeness.distance)
        return Proof(refitter, "none", len(logs), likeness.distance, found)

    def _misses(self, copy: AnswerLog) -> Floats:
        """Measure how far a copy's answer about each record lies from the model's."""
        if copy.failure:
            return np.array([np.inf])
        return np.abs(signal_of(self.target.task, self.own) - signal_of(self.target.task, [copy]))

    async def _whole(self, refitter: Refitter) -> list[AnswerLog]:
        if (key := refitter.balancing) not in self._wholes:
            seeded = replace(refitter, recipe=refitter.recipe.with_own_seeds())
            self._wholes[key] = await self._fitted(seeded, [Refit(PARTS, 0)])
        return list(self._wholes[key])

    async def _fitted(self, refitter: Refitter, fits: Sequence[Refit]) -> list[AnswerLog]:
        return await together(await refit(self.run, self.target, refitter, fits, self.given, self.source))

    async def _likeness(self, copies: Sequence[AnswerLog]) -> Likeness:
        name, given = f"{self.target.name} beside its copies", (self.given, digests([*self.own, *copies]))
        signals = functools.partial(_signals, self.target.task, self.target.label, self.own, copies)
        return await Checkpointed(
            self.run, "proof", name, given, self.source.shared(signals), Signals.likeness
        )


def _signals(
    task: Task, label: str, own: Sequence[AnswerLog], copies: Sequence[AnswerLog], population: Population
) -> Signals:
    cohort = population.cohort
    return Signals(
        signal_of(task, own),
        np.column_stack([signal_of(task, [log]) for log in copies]),
        np.column_stack([log.column("trained_on") for log in copies]),
        cohort.is_member,
        cohort.labels,
        amounts_of(task, cohort.records[label]),
        cohort.is_typical,
    )


def signal_of(task: Task, parts: Sequence[AnswerLog]) -> Floats:
    """Read one model's probabilities of the true labels, or its numbers in units of the label's spread."""
    name, unit = ("answer", task.scale) if isinstance(task, Regression) else ("confidence", 1)
    return np.asarray(np.concatenate([log.column(name) for log in parts]) / unit)


def amounts_of(task: Task, labels: Array) -> Floats | None:
    """Give a regressor's labels in those units."""
    return task.numbers(labels) / task.scale if isinstance(task, Regression) else None
