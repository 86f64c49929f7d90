"""Stage 7: gather the evidence about each finding, and score it into a summary and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attrisk.arrays import Array, Ints
from attrisk.attacks.shared import AttackSetInfo
from attrisk.data.column import Column
from attrisk.data.levels import levels_of
from attrisk.data.records import Split
from attrisk.data.sampling import Sample
from attrisk.formats.summary import AttackSet, Giveaway, Provenance, Summary
from attrisk.pipeline.guess import GuessedScenario
from attrisk.pipeline.load import Inputs
from attrisk.pipeline.plan import AuditPlan, FindingPlan, Hidden
from attrisk.pipeline.query import CompletedLog
from attrisk.pipeline.what_if import QueriedSweep, Reruns
from attrisk.scoring.counts import Outcomes
from attrisk.scoring.finding_inputs import CodedColumn, Evidence, Rerun
from attrisk.scoring.giveaway_columns import GiveawayColumn, find_giveaways
from attrisk.scoring.metrics_table import metrics_table
from attrisk.scoring.summary import summarise
from attrisk.targets.target import Target

_DETERMINES = 0.999  # the MCC from which a column counts as determining the sensitive value
_LEVELS_FROM = 10_000  # records whose quantiles cut a column for the slice search
_WHY_LEFT_OUT = {
    "train": "it or the label is missing. Whether a person has a value at all is not attacked.",
    "holdout": "it or the label is missing, or their value occurs in no training record.",
}


@dataclass(frozen=True)
class Attacked:
    """What fitting, guessing and rerunning gave for one model and sensitive column."""

    planned: FindingPlan
    scenarios: Sequence[GuessedScenario]
    """In the order of the plan's scenarios."""
    attack_set: AttackSetInfo | None
    reruns: Reruns


@dataclass(frozen=True)
class Scores:
    """An audit's results, ready to be written."""

    summary: Summary
    metrics: pd.DataFrame
    risks: Mapping[tuple[str, str], pd.DataFrame]
    """The most exposed records, by model and sensitive column."""


def score_audit(
    plan: AuditPlan,
    logs: Mapping[str, CompletedLog],
    attacked: Sequence[Attacked],
    sweeps: Sequence[QueriedSweep],
    provenance: Provenance,
) -> Scores:
    """Turn the attacks' counts into findings, and hold those against the policy.

    `attacked` and `sweeps` have one item for each of the plan's findings.
    """
    spec, table = plan.inputs.spec, plan.inputs.table
    evidence: list[Evidence] = []
    warnings = list(plan.warnings)
    for one, sweep in zip(attacked, sweeps, strict=True):
        secret = one.planned.secret
        giveaways = find_giveaways(table, secret, one.planned.scenarios[0].known, spec.seed)
        left_out = {split: size - one.scenarios[0].counts[split].n for split, size in table.sizes.items()}
        evidence += _evidence(plan, logs, one, sweep, giveaways, left_out)
        warnings += [*(giveaway.warning for giveaway in giveaways), *sweep.warnings]
        warnings += [
            f"{count:,} of the {table.sizes[split]:,} {split} records were left out for "
            f"{secret.name!r}: {_WHY_LEFT_OUT[split]}"
            for split, count in left_out.items()
            if count
        ]
    sweep_queries = [log.querying for sweep in sweeps for log in sweep.logs.values()]
    return Scores(
        summarise(spec.name, evidence, spec.policy, provenance, warnings, sweep_queries, plan.feeds),
        metrics_table(evidence),
        {(one.planned.target.name, one.planned.secret.name): one.scenarios[0].risks for one in attacked},
    )


def _evidence(
    plan: AuditPlan,
    logs: Mapping[str, CompletedLog],
    attacked: Attacked,
    sweep: QueriedSweep,
    giveaways: Sequence[GiveawayColumn],
    left_out: Mapping[Split, int],
) -> Iterator[Evidence]:
    """Gather the evidence of each scenario. Only that of full knowledge has reruns."""
    inputs, planned, reruns = plan.inputs, attacked.planned, attacked.reruns
    for scenario, guessed in zip(planned.scenarios, attacked.scenarios, strict=True):
        queries, is_full = scenario.queries, not scenario.queries.unknown
        yield Evidence(
            queries.model,
            queries.sensitive,
            queries.unknown,
            planned.codebook,
            guessed.counts,
            querying=logs[queries.hash].querying,
            skipped=planned.skipped,
            left_out=left_out,
            giveaways=tuple(
                Giveaway(column=one.column, strength=one.mcc)
                for one in giveaways
                if one.column in scenario.known
            ),
            twins=_unvaried_inputs(plan, planned.target, giveaways),
            sample=guessed.sample,
            hides_other_secrets=scenario.hides_other_secrets,
            attack_set=_attack_set(attacked.attack_set, inputs.label) if is_full else None,
            columns=_coded_columns(inputs, planned, guessed.sample) if is_full else {},
            what_ifs=reruns.what_ifs if is_full else {},
            sweep=_whole_sweep(reruns.sweep, sweep.steps) if is_full else {},
            curve=reruns.curve if is_full else {},
        )


def _unvaried_inputs(plan: AuditPlan, target: Target, giveaways: Sequence[GiveawayColumn]) -> tuple[str, ...]:
    """Name the model's inputs that determine the secret, unless they are attacked in their own right."""
    attacked = {name for one in plan.findings if one.target is target for name in one.secret.columns}
    determining = [one.column for one in giveaways if one.mcc >= _DETERMINES]
    return tuple(name for name in determining if name in target.inputs and name not in attacked)


def _attack_set(info: AttackSetInfo | None, label: str) -> AttackSet | None:
    if info is None:
        return None
    importances = {} if info.degenerate else {label: info.label_importance, **info.importances}
    return AttackSet(size=info.size, importances=importances, degenerate=info.degenerate)


def _whole_sweep(free: Mapping[Hidden, Rerun], queried: Mapping[Hidden, Rerun]) -> dict[Hidden, Rerun]:
    """Add the guesses that took queries to those that took none."""
    return dict(free) | {
        hidden: Rerun(step.truth, {**free[hidden].guesses, **step.guesses}, step.exact)
        for hidden, step in queried.items()
    }


def _coded_columns(inputs: Inputs, planned: FindingPlan, sample: Outcomes | None) -> dict[str, CodedColumn]:
    """Cut the known and subgroup columns into levels, on the evaluation sample and on one of the holdout."""
    assert sample is not None, "full knowledge always has a sample"
    table, size, seed = inputs.table, planned.evaluation_size, inputs.spec.seed
    given = dict.fromkeys([*planned.scenarios[0].known, *inputs.subgroups])
    names = [name for name in given if name not in (inputs.label, *planned.secret.columns)]
    train = Sample.of(table, ["train"], size, seed).records(names)
    if len(train) > len(sample):  # some of its records were not audited
        train = train.take(np.searchsorted(train.rows, sample.rows))
    holdout = Sample.of(table, ["holdout"], size, seed).records(names) if "holdout" in table.sizes else None
    coded = {}
    for name in names:
        levels = levels_of(table.columns[name], train[name][:: len(train) // _LEVELS_FROM + 1])
        by_split = (
            None if holdout is None else _counts_by_split(table.columns[name], train[name], holdout[name])
        )
        coded[name] = CodedColumn(levels.names, levels.codes(train[name]), by_split)
    return coded


def _counts_by_split(column: Column, train: Array, holdout: Array) -> Ints:
    """Count each split's records by level. One split's commonest values would look rarer in the other."""
    pooled = np.concatenate([train, holdout])
    levels = levels_of(column, pooled if column.is_coded else pooled[:: len(pooled) // _LEVELS_FROM + 1])
    return np.array([np.bincount(levels.codes(values), minlength=len(levels)) for values in (train, holdout)])
