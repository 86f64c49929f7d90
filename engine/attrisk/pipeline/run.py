"""Run an audit, and rule on its evidence. `load` resolves it, `plan` plans it, and `write` stores it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from attrisk.analyses.analysis import Output, Plan
from attrisk.analyses.attribute.planning import check_attacks
from attrisk.analyses.audit import Audit
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.feed.target import NOISY
from attrisk.formats.summary import METHOD, Provenance, Ruling, Summary
from attrisk.models.mlflow.registry import pinned_models
from attrisk.pipeline.load import InMemory, load_audit
from attrisk.pipeline.plan import Forecast, forecast, parallel_seconds, plan_audit
from attrisk.pipeline.write import (
    finish,
    finished_manifest,
    keep_query_counts,
    provenance_of,
    running,
    starting_manifest,
)
from attrisk.policy.doubts import blocks
from attrisk.policy.gate import Evidence, check_limits
from attrisk.policy.verdicts import policy_result, rule
from attrisk.queries.completion import CompletedLog, Logs
from attrisk.result import Result, rendered_reports
from attrisk.runtime.executor import Execution, Workers
from attrisk.runtime.graph import Step, together
from attrisk.runtime.watchdog import stall_limit
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import SUMMARY, RunFolder
from attrisk.store.units import RunContext


def run_audit(
    spec: AuditSpec,
    out: Location,
    execution: Execution,
    progress: Progress,
    *,
    in_memory: InMemory | None = None,
    draw_report: bool = True,
) -> Result:
    """Run an audit and write its run folder.

    Bad input is refused before the folder is touched. Ray starts before that only to scan a large table, or
    to check a model's `resources`.

    Args:
        spec: What to audit.
        out: The run folder. The work units that an earlier run committed there are reused.
        execution: Where the work units run.
        progress: Where progress is shown.
        in_memory: Tables and models that stand in for the spec's files.
        draw_report: Whether to write `report.html` and `summary.md`.
    """
    started, folder = datetime.now(UTC), RunFolder(out)
    progress.seconds.clear()
    check_attacks(spec)
    folder.check()
    with stall_limit(), pinned_models(spec) as pinned, Workers(execution) as workers:
        workers.require(spec.models)
        audit = load_audit(
            pinned, in_memory or InMemory(), progress, workers.for_reading, folder.queries_sent()
        )
        return run_resolved(audit, folder, workers, progress, draw_report=draw_report, started=started)


def run_resolved(
    audit: Audit,
    folder: RunFolder,
    workers: Workers,
    progress: Progress,
    *,
    draw_report: bool,
    started: datetime | None = None,
) -> Result:
    """Plan and run an audit that is resolved, unless the folder has the logs of something else."""
    started = started or datetime.now(UTC)
    earlier = folder.refuse_other_logs(audit.data_identity, audit.model_digests)
    with progress.stage("Checking", 1):
        plan = plan_audit(audit, earlier.shard_rows if earlier else audit.spec.shard_rows)
    return run_plan(plan, folder, workers, progress, started, draw_report=draw_report)


def run_plan(
    plan: Plan, out: RunFolder, workers: Workers, progress: Progress, started: datetime, *, draw_report: bool
) -> Result:
    """Run a planned audit, and write its run folder."""
    audit, seconds = plan.audit, parallel_seconds(plan)
    least = {name: own for analysis in plan.analyses for name, own in analysis.least_memory.items()}
    workers.require(audit.spec.models, seconds, least)
    manifest = starting_manifest(plan, workers.kind(seconds), started)
    is_repeatable = all(target.behaviour != NOISY for target in audit.targets.values())
    with running(out, manifest, is_repeatable=is_repeatable) as folder:
        keep_query_counts(folder, audit)
        with workers.for_writing(seconds, out.location) as executor:
            provenance = provenance_of(manifest, audit, executor)
            run = RunContext(audit.table, folder, executor, progress)
            outputs, logs = run_graph(plan, run)
        with progress.stage("Reporting", 1):
            result = Result(out, summarise(plan, outputs, logs, provenance, started.date()))
            for name, content in (file for output in outputs for file in output.files.items()):
                folder.write(folder / name, content)
            verdict = rendered_reports(result) if draw_report else {}
            verdict[SUMMARY] = result.summary.model_dump_json(indent=1).encode()
        finish(folder, finished_manifest(manifest, plan, logs, run), verdict)
    return result


def run_graph(plan: Plan, run: RunContext) -> tuple[list[Output], list[CompletedLog]]:
    """Run every unit that no earlier run has committed, and clear away what this audit has no use for."""
    logs = Logs(run, plan.audit.targets)

    async def analysed() -> tuple[list[Output], list[CompletedLog]]:
        steps = {analysis: Step(analysis.run, run, logs) for analysis in plan.analyses}
        await together(steps[one] for one in sorted(steps, key=lambda one: not one.goes_first))
        outputs = [step.value for step in steps.values()]
        completed = await logs.finish()
        await run.checkpoints.remove_outdated()
        return outputs, completed

    run.attacking.total = sum(analysis.cost().steps for analysis in plan.analyses)
    with run.scheduler as scheduler:
        scheduler.run(Step(logs.resume, plan.logs))
        planned, whole = list(logs.steps.values()), Step(analysed)
        scheduler.start([*planned, whole])
        run.wait_for(planned, run.querying)
        return run.wait_for([whole], run.attacking)[0]


def summarise(
    plan: Plan, outputs: Sequence[Output], logs: Sequence[CompletedLog], provenance: Provenance, today: date
) -> Summary:
    """Put all the evidence through the gate, and gather what the analyses store beside the rulings."""
    spec, rulings = plan.audit.spec, list[Ruling]()

    def judged(evidence: Evidence) -> Ruling:
        misfed = plan.checked[evidence.model].doubts if evidence.asks_model else ()
        raised = (one for output in outputs for one in output.doubts.get(evidence.model, ()))
        limits = {figure.limit for figure in evidence.figures if figure.limit}
        shared = [
            one for one in raised if one not in evidence.doubts and any(blocks(one, name) for name in limits)
        ]
        evidence = replace(evidence, doubts=(*misfed, *evidence.doubts, *shared), proven=plan.audit.proven)
        return rule(evidence, check_limits(evidence, spec.policy.exceptions, today))

    stored: dict[str, Any] = {name: [] for name in ("findings", "comparison", "all_right", "attackers")}
    stored["warnings"] = list(plan.warnings)
    for output in outputs:
        rulings += (own := [judged(one) for one in output.evidence])
        for name, entries in output.stored(own).items():
            stored.setdefault(name, []).extend(entries)
    stored["warnings"] = list(dict.fromkeys(stored["warnings"]))
    rulings.sort(key=lambda one: one.sensitive is None)
    asked = [*(log.querying for log in logs), *(one for output in outputs for one in output.queries)]
    return Summary(
        name=spec.name,
        rulings=tuple(rulings),
        policy=policy_result(rulings),
        margin=spec.policy.margin,
        logical_queries=sum(one.logical for one in asked),
        physical_queries=sum(one.physical for one in asked),
        provenance=provenance,
        feeds=tuple(one.feed for one in plan.checked.values()),
        method=METHOD,
        **stored,
    )


def forecast_audit(spec: AuditSpec, progress: Progress) -> Forecast:
    """Load and plan an audit, and estimate what running it would take. Nothing is written."""
    check_attacks(spec)
    started = time.monotonic()
    with stall_limit(), pinned_models(spec) as pinned:
        plan = plan_audit(load_audit(pinned, InMemory(), progress), spec.shard_rows)
        return forecast(plan, time.monotonic() - started)
