"""Stage 8: gather the evidence about each finding, and score it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from attrisk.attacks import counted_as_exposure
from attrisk.attacks.shared import AttackSetInfo
from attrisk.data.records import Split
from attrisk.formats.summary import AllRight, AttackSet, Finding, Giveaway
from attrisk.pipeline.attack_context import AttackContext
from attrisk.pipeline.coded_columns import coded_columns
from attrisk.pipeline.fit import FitStep, attack_set_of, fitted_attacks
from attrisk.pipeline.guess import GuessedScenario
from attrisk.pipeline.reruns import Reruns, curve_of, what_ifs_of
from attrisk.pipeline.sweep import SweepPlan, SweepStep, query_sweep, whole_sweep
from attrisk.pipeline.units import Checkpointed, RunContext
from attrisk.runtime.graph import Node, Step, ready, together
from attrisk.runtime.pool import Shared
from attrisk.scoring.finding_inputs import Evidence, ScenarioFacts
from attrisk.scoring.findings import assess
from attrisk.scoring.joint_accuracy import joint_accuracy
from attrisk.scoring.metrics_table import MetricRows, metric_rows
from attrisk.scoring.outcomes import Outcomes
from attrisk.scoring.risk import Risks
from attrisk.spec.policy import PolicySpec


@dataclass(frozen=True)
class ScenarioUnits:
    """The work on one scenario. Each part runs only if something awaits it."""

    context: AttackContext
    key: str
    """Names its guesses and their counts."""
    attack_set: Sequence[Node[object]]
    fits: Mapping[str, FitStep]
    guessed: Node[GuessedScenario]
    samples: Node[Mapping[Split, Outcomes]]
    reruns: Reruns


@dataclass(frozen=True)
class ScoredFinding:
    """The results for one model and sensitive column."""

    finding: Finding
    metrics: Sequence[MetricRows]
    risks: Risks
    """The most exposed records, in order."""
    warnings: Sequence[str]
    alone: tuple[str, Node[Mapping[Split, Outcomes]]] | None
    """The key and the samples of the scenario in which the audit's other secrets are unknown, if any."""


async def score_finding(scenarios: Sequence[Node[ScenarioUnits]], sweep: Node[SweepPlan]) -> ScoredFinding:
    """Score a finding from its scenarios, full knowledge first. No limit of the policy bears on that."""
    every, swept = await together(scenarios), await sweep
    full = every[0].context
    steps, spec = await query_sweep(full, swept), full.inputs.spec
    planned = [_facts(one.context) for one in every]
    reruns = [*every[0].reruns.units, *(step.unit for step in steps)]
    policy = PolicySpec(margin=spec.policy.margin, count_observed=spec.policy.count_observed)

    async def evidence() -> Shared[list[Evidence]]:
        await together([*reruns, *(one.samples for one in every)])
        found = [await _measured(known, one) for known, one in zip(planned, every, strict=True)]
        return Shared.of([await _with_reruns(found[0], every[0], steps), *found[1:]])

    finding, metrics = await Checkpointed(
        full.run,
        "score",
        f"scoring {full}",
        (planned, [one.key for one in every], [unit.key for unit in reruns], policy),
        Step(evidence),
        functools.partial(_score, policy, spec.seed),
    )
    # What the queries took is this run's own, whichever run scored the finding.
    queried = tuple(
        scored.model_copy(update={"querying": one.context.log.querying})
        for scored, one in zip(finding.scenarios, every, strict=True)
    )
    return ScoredFinding(
        finding.model_copy(update={"scenarios": queried}),
        metrics,
        (await every[0].guessed).ranking.ranked(),
        swept.warnings,
        next(((one.key, one.samples) for one in every if one.context.scenario.hides_other_secrets), None),
    )


def score_jointly(run: RunContext, model: str, findings: Sequence[ScoredFinding]) -> Node[list[AllRight]]:
    """Measure how often an attack guesses all of one model's sensitive columns at once."""
    alone = {one.finding.sensitive: one.alone for one in findings if one.alone}
    if len(alone) < 2:
        return ready([])

    async def samples() -> Shared[dict[str, Outcomes]]:
        by_split = await together(node for _, node in alone.values())
        return Shared.of({name: own["train"] for name, own in zip(alone, by_split, strict=True)})

    keys, work = [key for key, _ in alone.values()], functools.partial(joint_accuracy, model)
    return Checkpointed(run, "score", f"scoring all of {model}", keys, Step(samples), work)


def _score(policy: PolicySpec, seed: int, evidence: Sequence[Evidence]) -> tuple[Finding, list[MetricRows]]:
    return assess(evidence, policy, seed), metric_rows(evidence)


def _facts(context: AttackContext) -> ScenarioFacts:
    """Gather what is known of a scenario before any attack has run."""
    planned, scenario, subject = context.planned, context.scenario, context.planned.subject
    return ScenarioFacts(
        scenario.queries.model,
        scenario.queries.sensitive,
        scenario.queries.unknown,
        planned.codebook,
        querying=context.log.querying,
        skipped=scenario.skipped,
        giveaways=tuple(
            Giveaway(column=one.column, strength=one.mcc)
            for one in subject.giveaways
            if one.column in scenario.known
        ),
        unvaried_stand_ins=planned.unvaried_stand_ins,
        gaps=planned.gaps,
        linked=scenario.secret.linked,
        is_input=not set(subject.secret.own_columns).isdisjoint(planned.target.inputs),
        blank_of=subject.blank_of,
        has_people=subject.people is not None,
        repeats_records=subject.people is not None and not context.inputs.person,
        overlaps=planned.checked.overlaps,
    )


async def _measured(facts: ScenarioFacts, units: ScenarioUnits) -> Evidence:
    """Gather a scenario's counts and samples."""
    context, guessed, samples = units.context, await units.guessed, await units.samples
    inputs, scenario = context.inputs, context.scenario
    columns, cuts = coded_columns(inputs, context.planned, scenario) if scenario.knows_the_rest else ({}, [])
    return Evidence(
        **vars(facts),
        counts={split: guessed.counts[split] for split in inputs.table.sizes},
        left_out={split: size - guessed.counts[split].records for split, size in inputs.table.sizes.items()},
        sample=samples.get("train"),
        holdout_sample=samples.get("holdout"),
        columns=columns,
        cuts=cuts,
    )


async def _with_reruns(evidence: Evidence, units: ScenarioUnits, queried: Sequence[SweepStep]) -> Evidence:
    """Add what only full knowledge has."""
    assert evidence.sample is not None, "full knowledge always has a sample"
    inputs, reruns = units.context.inputs, units.reruns
    return replace(
        evidence,
        attack_set=_attack_set(attack_set_of(await fitted_attacks(units.fits)), inputs.label),
        what_ifs=await what_ifs_of(reruns, counted_as_exposure(inputs.spec.policy), evidence.sample),
        sweep=await whole_sweep(reruns, queried),
        curve=await curve_of(reruns),
    )


def _attack_set(info: AttackSetInfo | None, label: str) -> AttackSet | None:
    if info is None:
        return None
    importances = {} if info.degenerate else {label: info.label_importance, **info.importances}
    return AttackSet(size=info.size, importances=importances, degenerate=info.degenerate)
