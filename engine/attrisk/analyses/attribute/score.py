"""Gather the measurements of each finding, and score them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from attrisk.analyses.attribute.attacks import counted_as_exposure
from attrisk.analyses.attribute.attacks.declaration import AttackSetInfo
from attrisk.analyses.attribute.context import AttackContext
from attrisk.analyses.attribute.counts import Cut, Measurements
from attrisk.analyses.attribute.findings import MetricRows, assess, metric_rows
from attrisk.analyses.attribute.fit import FitStep, attack_set_of, fitted_attacks
from attrisk.analyses.attribute.guess import GuessedScenario
from attrisk.analyses.attribute.memorisation import holdout_weights
from attrisk.analyses.attribute.outcomes import Outcomes, Risks
from attrisk.analyses.attribute.reruns import Reruns, SweepPlan, query_sweep
from attrisk.analyses.attribute.subjects import AuditedRecords, RecordView
from attrisk.analyses.intervals import share
from attrisk.core import limits
from attrisk.core.arrays import Array, Floats
from attrisk.data.column import Column
from attrisk.data.levels import levels_of
from attrisk.data.records import Split
from attrisk.data.sampling import Sample
from attrisk.formats.summary import AllRight, AttackSet, Doubt, Finding, Giveaway
from attrisk.runtime.graph import Node, Step, ready, together
from attrisk.runtime.pool import Shared
from attrisk.spec.policy import PolicySpec
from attrisk.store.units import Checkpointed, RunContext

_MOST_CODES = 50
_LEVELS_FROM = 10_000  # records whose quantiles cut a column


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


class Attacked(NamedTuple):
    """A scenario's fitted attacks, to be tried on reference models."""

    context: AttackContext
    key: str
    fits: Mapping[str, FitStep]


@dataclass(frozen=True)
class ScoredFinding:
    """The results for one model and sensitive column."""

    finding: Finding
    doubts: Sequence[Doubt]
    metrics: Sequence[MetricRows]
    risks: Risks
    """The most exposed records, in order."""
    warnings: Sequence[str]
    alone: tuple[str, Node[Mapping[Split, Outcomes]]] | None
    """The key and the samples of the scenario in which the audit's other secrets are unknown, if any."""
    attacked: Sequence[Attacked]
    """The scenarios whose attacker knows the other columns, if memorisation may be limited."""


async def score_finding(scenarios: Sequence[Node[ScenarioUnits]], sweep: Node[SweepPlan]) -> ScoredFinding:
    """Score a finding from its scenarios, full knowledge first. No limit of the policy bears on that."""
    every, swept = await together(scenarios), await sweep
    full, spec = every[0], every[0].context.audit.spec
    reruns = replace(full.reruns, sweep=[*full.reruns.sweep, *await query_sweep(full.context, swept)])
    planned = [_planned(one.context) for one in every]
    policy = PolicySpec(margin=spec.policy.margin, count_observed=spec.policy.count_observed)

    async def measured() -> Shared[list[Measurements]]:
        await together([*reruns.units, *(one.samples for one in every)])
        found = [await _measured(known, one) for known, one in zip(planned, every, strict=True)]
        attack_set = _attack_set(attack_set_of(await fitted_attacks(full.fits)), full.context.audit.label)
        first = await reruns.added_to(replace(found[0], attack_set=attack_set), counted_as_exposure(policy))
        return Shared.of([first, *found[1:]])

    finding, doubts, metrics = await Checkpointed(
        full.context.run,
        "score",
        f"scoring {full.context}",
        (planned, [one.key for one in every], [unit.key for unit in reruns.units], policy),
        Step(measured),
        functools.partial(_score, policy, spec.seed),
    )
    # What the queries took is this run's own, whichever run scored the finding.
    queried = tuple(
        scored.model_copy(update={"querying": one.context.log.querying})
        for scored, one in zip(finding.scenarios, every, strict=True)
    )
    return ScoredFinding(
        finding.model_copy(update={"scenarios": queried}),
        doubts,
        metrics,
        (await full.guessed).ranking.ranked(),
        swept.warnings,
        next(((one.key, one.samples) for one in every if one.context.scenario.hides_other_secrets), None),
        [
            Attacked(one.context, one.key, one.fits)
            for one in every
            if spec.compares_splits and one.context.scenario.knows_the_rest
        ],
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


def _score(
    policy: PolicySpec, seed: int, measured: Sequence[Measurements]
) -> tuple[Finding, list[Doubt], list[MetricRows]]:
    return *assess(measured, policy, seed), metric_rows(measured)


def _planned(context: AttackContext) -> Measurements:
    """Gather what is known of a scenario before any attack has run."""
    planned, scenario = context.planned, context.scenario
    return Measurements(
        scenario.queries.model,
        scenario.queries.sensitive,
        scenario.queries.unknown,
        planned.codebook,
        querying=context.log.querying,
        skipped=scenario.skipped,
        giveaways=tuple(
            Giveaway(column=one.column, strength=one.mcc)
            for one in planned.giveaways
            if one.column in scenario.known
        ),
        unvaried_stand_ins=planned.unvaried_stand_ins,
        gaps=planned.gaps,
        linked=scenario.secret.linked,
        through_hints=scenario.through_hints,
        is_input=not set(planned.secret.own_columns).isdisjoint(planned.target.inputs),
        is_pinned=scenario.is_pinned,
        blank_of=planned.blank_of,
        has_people=planned.people is not None,
        repeats_records=planned.people is not None and not context.audit.person,
        overlaps=planned.overlaps,
    )


async def _measured(planned: Measurements, units: ScenarioUnits) -> Measurements:
    """Add a scenario's counts and samples."""
    guessed, samples = await units.guessed, await units.samples
    context, audit = units.context, units.context.audit
    cuts, by_split = cut_columns(context) if context.scenario.knows_the_rest else ([], {})
    return replace(
        planned,
        counts={split: guessed.counts[split] for split in audit.table.sizes},
        left_out={split: size - guessed.counts[split].records for split, size in audit.table.sizes.items()},
        sample=samples.get("train"),
        holdout_sample=samples.get("holdout"),
        cuts=cuts,
        by_split=by_split,
    )


def _attack_set(info: AttackSetInfo | None, label: str) -> AttackSet | None:
    if info is None:
        return None
    importances = {} if info.degenerate else {label: info.label_importance, **info.importances}
    return AttackSet(size=info.size, importances=importances, degenerate=info.degenerate)


def cut_columns(context: AttackContext) -> tuple[list[Cut], dict[str, Floats]]:
    """Cut the known and subgroup columns into levels on the evaluation samples, and count them by split."""
    audit, planned, scenario = context.audit, context.planned, context.scenario
    table, secret = audit.table, planned.secret
    given = dict.fromkeys([*scenario.known, *audit.subgroups])
    names = [name for name in given if name not in (audit.label, *secret.own_columns)]
    view = RecordView.of(table, planned.target, secret, names, planned.people)
    samples = [
        view(Sample.of(table, [split], planned.evaluation_size, audit.spec.seed).records(view.names))
        for split in table.sizes
    ]
    weights = _like_with_like(*samples) if len(samples) > 1 and not scenario.queries.unknown else None
    cuts, by_split = [], {}
    for place, name in enumerate(names):
        column, cells = table.columns[name], [sample.known.attributes[place].values for sample in samples]
        some = cells[0][:: len(cells[0]) // _LEVELS_FROM + 1]
        # Whole numbers may be amounts or codes, so they are cut both ways.
        ways = [
            levels_of(column, some, few=few)
            for few in ((0, _MOST_CODES) if column.kind == "integer" else (0,))
        ]
        cuts += [
            Cut(name, levels.names, tuple(levels.codes(part).astype(np.int16) for part in cells))
            for levels in {levels.names: levels for levels in ways}.values()
        ]
        if weights is not None:
            by_split[name] = _counts_by_split(column, cells, weights)
    return cuts, by_split


def _like_with_like(train: AuditedRecords, holdout: AuditedRecords) -> list[Floats]:
    """Weigh both splits to one mix of labels and values. Each one's weights add up to its effective size."""
    size = train.known.n_classes * train.known.n_values
    strata = [part.known.labels * part.known.n_values + part.truth for part in (train, holdout)]
    inside, outside = (
        np.ones(len(part.rows)) if part.weights is None else part.weights for part in (train, holdout)
    )
    factors = holdout_weights(np.bincount(strata[0], inside, size), np.bincount(strata[1], outside, size))
    own = factors[strata[1]]
    return [inside * (factors[strata[0]] > 0), outside * own * (outside @ own) / (outside @ own**2 or 1)]


def _counts_by_split(column: Column, cells: list[Array], weights: list[Floats]) -> Floats:
    """Count each split's people by level. One split's commonest values would look rarer in the other."""
    pooled = np.concatenate(cells)
    levels = levels_of(column, pooled if column.is_coded else pooled[:: len(pooled) // _LEVELS_FROM + 1])
    return np.array(
        [
            np.bincount(levels.codes(own), weight, len(levels))
            for own, weight in zip(cells, weights, strict=True)
        ]
    )


def joint_accuracy(model: str, samples: Mapping[str, Outcomes]) -> list[AllRight]:
    """Measure how often one attack guesses all of a record's sensitive columns at once.

    `samples` has each column's guesses, made without the other columns. It is taken on the sampled training
    records that have a value in every one.
    """
    rows = functools.reduce(np.intersect1d, [sample.rows for sample in samples.values()])
    parts = [(sample, sample.rows.searchsorted(rows)) for sample in samples.values()]
    own = [np.ones(len(rows)) if sample.weights is None else sample.weights[at] for sample, at in parts]
    weights = np.minimum.reduce(own)
    if (people := weights.sum()) < limits.SMALLEST_GROUP:
        return []
    combination = np.zeros(len(rows), np.intp)
    for sample, at in parts:
        combination = np.unique(combination * limits.SECRET_VALUES + sample.truth[at], return_inverse=True)[1]

    def all_right(attack: str) -> float:
        right = [sample.guesses[attack].values[at] == sample.truth[at] for sample, at in parts]
        return float(weights @ np.logical_and.reduce(right))

    return [
        AllRight(
            model=model,
            sensitive=tuple(samples),
            attack=attack,
            n=int(people),
            share=share(all_right(attack), people),
            majority=np.bincount(combination, weights).max() / people,
        )
        for attack in parts[0][0].guesses
        if all(attack in sample.guesses for sample, _ in parts)
    ]
