"""Stage 7: gather the evidence about each finding, and score it into a summary and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from attrisk.attacks.shared import AttackSetInfo
from attrisk.data.records import Split
from attrisk.formats.summary import AttackSet, Giveaway, Provenance, Summary
from attrisk.pipeline.coded_columns import coded_columns
from attrisk.pipeline.finding_plan import FindingPlan
from attrisk.pipeline.guess import GuessedScenario
from attrisk.pipeline.plan import AuditPlan, Hidden
from attrisk.pipeline.query import CompletedLog
from attrisk.pipeline.what_if import QueriedSweep, Reruns
from attrisk.scoring.finding_inputs import Evidence, Rerun
from attrisk.scoring.metrics_table import metrics_table
from attrisk.scoring.summary import summarise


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
        left_out = {
            split: size - one.scenarios[0].counts[split].records for split, size in table.sizes.items()
        }
        evidence += _evidence(plan, logs, one, sweep, left_out)
        warnings += [*_warnings(plan, one.planned, left_out), *sweep.warnings]
    sweep_queries = [log.querying for sweep in sweeps for log in sweep.logs.values()]
    return Scores(
        summarise(spec.name, evidence, spec.policy, provenance, warnings, sweep_queries, plan.feeds),
        metrics_table(evidence),
        {(one.planned.target.name, one.planned.secret.name): one.scenarios[0].risks for one in attacked},
    )


def _warnings(plan: AuditPlan, planned: FindingPlan, left_out: Mapping[Split, int]) -> Iterator[str]:
    subject, sizes = planned.subject, plan.inputs.table.sizes
    yield from (giveaway.warning for giveaway in subject.giveaways)
    if subject.people and not plan.inputs.person:
        yield "The training split repeats many records, so equal records count as one person."
    if subject.blank_of:
        return
    name = subject.secret.name
    has_blank = any(one.target is planned.target and one.subject.blank_of == name for one in plan.findings)
    blanks = (
        "is a finding of its own"
        if has_blank
        else "is not attacked, since few lack it or the model cannot tell"
    )
    causes = {
        "train": f"it or the label is missing. Whether a person has a value at all {blanks}.",
        "holdout": "it or the label is missing, or their value occurs in no training record.",
    }
    for split, count in left_out.items():
        if count:
            records = f"{count:,} of the {sizes[split]:,} {split} records"
            yield f"{records} were left out for {name!r}: {causes[split]}"


def _evidence(
    plan: AuditPlan,
    logs: Mapping[str, CompletedLog],
    attacked: Attacked,
    sweep: QueriedSweep,
    left_out: Mapping[Split, int],
) -> Iterator[Evidence]:
    """Gather the evidence of each scenario. Only that of full knowledge has reruns."""
    inputs, planned, reruns = plan.inputs, attacked.planned, attacked.reruns
    subject = planned.subject
    for scenario, guessed in zip(planned.scenarios, attacked.scenarios, strict=True):
        queries, is_full = scenario.queries, not scenario.queries.unknown
        columns, cuts = coded_columns(inputs, planned, scenario) if scenario.knows_the_rest else ({}, [])
        yield Evidence(
            queries.model,
            queries.sensitive,
            queries.unknown,
            planned.codebook,
            guessed.counts,
            querying=logs[queries.hash].querying,
            skipped=scenario.skipped,
            left_out=left_out,
            giveaways=tuple(
                Giveaway(column=one.column, strength=one.mcc)
                for one in subject.giveaways
                if one.column in scenario.known
            ),
            twins=planned.unmoved,
            gaps=planned.gaps,
            linked=scenario.secret.linked,
            is_input=not set(subject.secret.own_columns).isdisjoint(planned.target.inputs),
            blank_of=subject.blank_of,
            limits=subject.limits,
            has_people=subject.people is not None,
            repeats_records=subject.people is not None and not inputs.person,
            overlaps=planned.checked.overlaps,
            sample=guessed.sample,
            hides_other_secrets=scenario.hides_other_secrets,
            attack_set=_attack_set(attacked.attack_set, inputs.label) if is_full else None,
            columns=columns,
            holdout_sample=guessed.holdout_sample,
            cuts=cuts,
            what_ifs=reruns.what_ifs if is_full else {},
            sweep=_whole_sweep(reruns.sweep, sweep.steps) if is_full else {},
            curve=reruns.curve if is_full else {},
        )


def _attack_set(info: AttackSetInfo | None, label: str) -> AttackSet | None:
    if info is None:
        return None
    importances = {} if info.degenerate else {label: info.label_importance, **info.importances}
    return AttackSet(size=info.size, importances=importances, degenerate=info.degenerate)


def _whole_sweep(free: Mapping[Hidden, Rerun], queried: Mapping[Hidden, Rerun]) -> dict[Hidden, Rerun]:
    """Add the guesses that took queries to those that took none."""
    return dict(free) | {
        hidden: Rerun({**free[hidden].confusions, **step.confusions}, step.exact)
        for hidden, step in queried.items()
    }
