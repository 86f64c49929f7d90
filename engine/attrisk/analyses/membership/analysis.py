"""Test who was in a model's training data."""

import contextlib
import functools
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrisk.analyses.attribute.planning import subgroup_levels
from attrisk.analyses.attribute.records import attributes_of
from attrisk.analyses.attribute.subjects import person_key
from attrisk.analyses.membership.attacks import MEMBERSHIP_ATTACKS
from attrisk.analyses.membership.attacks.knowledge import MembershipKnowledge
from attrisk.analyses.membership.scoring import MembershipRisks, assess_membership, without_holdout
from attrisk.core import limits, seeds
from attrisk.core.arrays import Floats
from attrisk.core.errors import InputError
from attrisk.core.progress import Meter
from attrisk.data.records import Split
from attrisk.data.sampling import Sample
from attrisk.data.table import Table
from attrisk.feed.preflight import Preflight
from attrisk.feed.target import Target
from attrisk.formats.summary import Membership, Querying
from attrisk.learners.known import Attribute, KnownRecords
from attrisk.learners.screening import MOST_COLUMNS
from attrisk.models.diagnostics import ModelError
from attrisk.models.recipe import NoRecipe
from attrisk.pipeline.load import Audit
from attrisk.references.answers import (
    AnswerLog,
    CohortAnswers,
    MembershipPlan,
    NumericErrors,
    fit_references,
    query_model,
    read_answers,
    trainer_error,
)
from attrisk.references.cohort import Cohort, CohortChoice, read_cohort
from attrisk.references.likeness import CohortGroups, MembershipEvidence, MembershipSetup
from attrisk.references.refitting import Refitter
from attrisk.runtime.graph import Node, Step, Value, together
from attrisk.runtime.pool import Shared
from attrisk.runtime.watchdog import doing
from attrisk.store.units import Checkpointed, RunContext

MOST_RECORDS = 1_000_000
MOST_CELLS = 1 << 27  # records times their columns and answers
ENOUGH_NON_MEMBERS = 5_000
_QUERIES_IN_A_FIT = 30  # fitting a tree ensemble on a record takes about as long as so many queries
_TRIALS = (2_000, 8_000)  # records


def plan_membership(inputs: Audit, target: Target, checked: Preflight) -> MembershipPlan:
    """Plan the membership test of one model."""
    spec, sizes = inputs.spec, inputs.table.sizes
    assert spec.membership is not None
    by_margins = target.with_margins()
    target = by_margins or target
    try:
        refitter, no_trainer = Refitter.of(target, inputs.table, spec.folder), None
    except NoRecipe as reason:
        refitter, no_trainer = None, str(reason)
    except InputError as error:
        raise spec.error(f"models.{target.name}.trainer", str(error)) from None
    if sizes.get("holdout", 0) < limits.SMALLEST_GROUP:
        return MembershipPlan(target, checked, no_trainer=no_trainer)

    subgroups, person = subgroup_levels(inputs), person_key(inputs, [*target.inputs, target.label])
    names = tuple(
        dict.fromkeys([*target.inputs, target.label, *subgroups, *(person.names if person else ())])
    )
    # With a far larger holdout, the references would learn from far more records than the model did.
    useful = min(sizes["holdout"], max(2 * sizes["train"], ENOUGH_NON_MEMBERS))
    most = spec.membership.sample or min(
        MOST_RECORDS, MOST_CELLS // (len(names) + spec.membership.references)
    )
    outside = min(useful, max(most // 4, most - sizes["train"]))
    taken: dict[Split, int] = {"train": min(sizes["train"], most - outside), "holdout": outside}
    shares = {split: count / sizes[split] for split, count in taken.items()}
    return MembershipPlan(
        target,
        checked,
        CohortChoice(names, target.label, target.task, person, shares, sizes["train"], spec.seed),
        sum(taken.values()),
        subgroups,
        refitter,
        spec.membership.references if refitter else 0,
        no_trainer,
        sizes["train"] + useful if shares["train"] < 1 else None,
        by_margins is not None,
    )


def rough_seconds(planned: MembershipPlan) -> float:
    """Estimate the work that workers could share, without fitting anything."""
    each = 0 if planned.target.is_remote else planned.query_seconds
    return each * (1 + planned.references * (1 + _QUERIES_IN_A_FIT / 2)) + membership_attack_seconds(planned)


def membership_attack_seconds(planned: MembershipPlan) -> float:
    """Estimate the attacks and their scoring."""
    columns, learnt = min(len(planned.target.inputs), MOST_COLUMNS) + 8, min(planned.records, 45_000)
    return 2e-6 * learnt * columns + 2e-7 * planned.records * (columns + 2 * planned.references)


def reference_seconds(planned: MembershipPlan, table: Table) -> float:
    """Time one reference model by trial fits on two small samples, and extend the line through those.

    A recipe that fails on a sample is tried on as many records as a reference gets, before that counts.
    """
    refitter, choice, half = planned.refitter, planned.choice, planned.records // 2
    if refitter is None or choice is None or not planned.references:
        return 0

    def timed(size: int) -> float:
        records = Sample.of(table, ["train"], size).records(choice.names)
        records = records.take(choice.task.of_labels(records[choice.label]) >= 0)
        started = time.perf_counter()
        with doing(f"A trial fit of {planned.target.name!r}"):
            refitter.fit(records, seeds.derive(choice.seed, "trial"))
        return time.perf_counter() - started

    few, more = _TRIALS
    querying = 0 if planned.target.is_remote else planned.query_seconds
    if half > more:
        with contextlib.suppress(ModelError):
            first, second = timed(few), timed(more)
            # The first also pays for imports, so the slope is taken to be at least half of the average.
            return second + max((second - first) / (more - few), second / more / 2) * (half - more) + querying
    try:
        return timed(half) + querying
    except ModelError as error:
        if refitter.is_users_own:
            raise trainer_error(planned.target.name, error) from None
        raise


@dataclass(frozen=True)
class ScoredMembership:
    """The result of one model's membership test."""

    membership: Membership
    risks: MembershipRisks | None = None
    querying: Querying | None = None


def membership_steps(planned: MembershipPlan) -> int:
    """Count the steps that progress shows: the model's units, the references, and the score."""
    return planned.query_units + planned.references + 1


async def score_membership(run: RunContext, inputs: Audit, planned: MembershipPlan) -> ScoredMembership:
    """Test one model's membership. Attacks are keyed by the answers themselves, so those come first."""
    target, choice, seed = planned.target, planned.choice, inputs.spec.seed
    if choice is None:
        run.attacking.advance()
        return ScoredMembership(without_holdout(target.name))
    cohort, columns = Step(read_cohort, run, choice), inputs.table.columns
    chosen = choice.task, choice.person, choice.shares, choice.training_records, seed
    given = (
        target.key,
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
    inputs: Audit,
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
