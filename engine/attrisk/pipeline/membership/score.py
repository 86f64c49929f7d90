"""Run the membership attacks on the logged answers, and score them."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.arrays import Floats
from attrisk.attacks.membership import MEMBERSHIP_ATTACKS
from attrisk.attacks.membership.shared import MembershipKnowledge
from attrisk.attacks.shared import Attribute, KnownRecords
from attrisk.formats.summary import Membership, Querying
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.membership.answers import AnswerLog, fit_references, query_model, read_answers
from attrisk.pipeline.membership.cohort import Cohort, read_cohort
from attrisk.pipeline.membership.plan import MembershipPlan
from attrisk.pipeline.record_view import attributes_of
from attrisk.pipeline.units import Checkpointed, RunContext
from attrisk.report.progress import Meter
from attrisk.runtime.graph import Node, Step, Value, together
from attrisk.runtime.pool import Shared
from attrisk.scoring.membership import assess_membership, without_holdout
from attrisk.scoring.membership_inputs import (
    CohortAnswers,
    CohortGroups,
    MembershipEvidence,
    MembershipSetup,
    NumericErrors,
)
from attrisk.scoring.membership_risk import MembershipRisks


@dataclass(frozen=True)
class ScoredMembership:
    """The result of one model's membership test."""

    membership: Membership
    risks: MembershipRisks | None = None
    querying: Querying | None = None


def membership_steps(planned: MembershipPlan) -> int:
    """Count the steps that progress shows: the model's units, the references, and the score."""
    return planned.query_units + planned.references + 1


async def score_membership(run: RunContext, inputs: Inputs, planned: MembershipPlan) -> ScoredMembership:
    """Test one model's membership. Attacks are keyed by the answers themselves, so those come first."""
    target, choice, seed = planned.target, planned.choice, inputs.spec.seed
    if choice is None:
        run.attacking.advance()
        return ScoredMembership(without_holdout(target.name))
    cohort, columns = Step(read_cohort, run, choice), inputs.table.columns
    chosen = choice.task, choice.person, choice.shares, choice.training_records, seed
    given = (
        target.name,
        target.digest,
        target.feed_digest,
        chosen,
        [columns[one] for one in (*target.inputs, target.label)],
    )
    units = [*query_model(run, planned, given, cohort), *fit_references(run, planned, given, cohort, seed)]
    logs = await together(Step(_counted, run.attacking, unit) for unit in units)
    own, references = logs[: planned.query_units], _whole_pairs(logs[planned.query_units :])
    answered = given, [hashlib.sha256(log.content).hexdigest() for log in (*own, *references)]
    setup = _setup(planned, logs)

    async def decoded() -> tuple[CohortAnswers, CohortAnswers, NumericErrors | None]:
        return read_answers(planned, await cohort, own, references)

    answers = Step(decoded)

    async def knowledge() -> Shared[MembershipKnowledge]:
        return Shared.of(_knowledge(inputs, planned, await cohort, *(await answers)[:2]))

    shared = Step(knowledge)
    attacks: dict[str, Checkpointed[Floats]] = {
        name: Checkpointed(
            run, "fit", f"{name} on membership in {target.name}", (name, answered), shared, attack.run
        )
        for name, attack in MEMBERSHIP_ATTACKS.items()
        if attack.references <= len(references)
    }

    async def evidence() -> Shared[MembershipEvidence]:
        scores, read = dict(zip(attacks, await together(attacks.values()), strict=True)), await cohort
        return Shared.of(_evidence(planned, read, scores, *await answers))

    subgroups = [(columns[name], levels) for name, levels in planned.subgroups.items()]
    membership, risks = await Checkpointed(
        run,
        "score",
        f"scoring membership in {target.name}",
        (answered, setup, subgroups),
        Step(evidence),
        functools.partial(assess_membership, setup),
    )
    run.attacking.advance()
    return ScoredMembership(membership, risks, _querying(own))


async def _counted(meter: Meter, unit: Node[Value]) -> Value:
    value = await unit
    meter.advance()
    return value


def _whole_pairs(logs: Sequence[AnswerLog]) -> list[AnswerLog]:
    """Keep the pairs of which both were fitted, so that every record is still in half of the references."""
    pairs = zip(logs[::2], logs[1::2], strict=True)
    return [log for pair in pairs if all(one.content for one in pair) for log in pair]


def _setup(planned: MembershipPlan, logs: Sequence[AnswerLog]) -> MembershipSetup:
    assert planned.choice is not None
    return MembershipSetup(
        planned.target.name,
        planned.refitter.recipe if planned.refitter else None,
        planned.no_trainer,
        next((log.failure for log in logs if log.failure), None),
        planned.choice.shares,
        planned.full_sample_size,
        planned.checked.overlaps,
        planned.reads_margins,
    )


def _knowledge(
    inputs: Inputs,
    planned: MembershipPlan,
    cohort: Cohort,
    own: CohortAnswers,
    references: CohortAnswers,
) -> MembershipKnowledge:
    target = planned.target
    attributes = attributes_of([inputs.table.columns[name] for name in target.inputs], cohort.records)
    if inputs.person:  # copies of a record count as one person too, but no attacker knows how many there are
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
        records, own.confidence, references.confidence, references.trained_on, *truth, inputs.spec.seed
    )
    if own.by_sigma is None or references.by_sigma is None:
        return knowledge
    return replace(
        knowledge, by_sigma=replace(knowledge, confidence=own.by_sigma, references=references.by_sigma)
    )


def _evidence(
    planned: MembershipPlan,
    cohort: Cohort,
    scores: dict[str, Floats],
    own: CohortAnswers,
    references: CohortAnswers,
    errors: NumericErrors | None,
) -> MembershipEvidence:
    target = planned.target
    groupings = [CohortGroups("label", target.label, target.task.names, cohort.labels)] + [
        CohortGroups("subgroup", name, levels.names, levels.codes(cohort.records[name]))
        for name, levels in planned.subgroups.items()
    ]
    return MembershipEvidence(
        cohort.records.rows,
        cohort.people,
        own,
        references,
        scores,
        groupings,
        cohort.is_matched,
        errors,
    )


def _querying(own: Sequence[AnswerLog]) -> Querying:
    logical, physical = sum(log.records for log in own), sum(log.records for log in own if log.is_new)
    return Querying(method="membership", exact=True, logical=logical, physical=physical)
