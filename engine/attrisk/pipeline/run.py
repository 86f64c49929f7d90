"""An audit from its spec to its run folder. Start reading at `run_audit`.

Each stage has a file in this package, and returns its result:

1. `load`: the models and the table, bound to each other.
2. `plan`: the preflight, and the queries of each model, sensitive column and scenario.
3. `query`: the model's answers, in the query logs. `error_model` then measures a regressor's error.
4. `attack_set`: the records that give their value away.
5. `fit`: the attacks, fitted on a sample.
6. `guess`: every record's guesses, and their counts.
7. `what_if` and `sweep`: attacks run again with one thing changed, such as a `coarsening`.
8. `score` and `summary`: the findings, and the policy's result.
9. `write`: the files of the run folder.

For stage 2, `subjects` decides what each model is attacked on, and `finding_plan` plans each of those.
Stages 3 to 8 are work units that commit: `graph` wires them together, and `units` has their two shapes.
`context` and `record_view` read the records for them, and `forecast` and `attack_costs` estimate a plan's
cost. `membership` is the branch of that graph which tests who was in the training data.
"""

import time
from datetime import UTC, datetime

from attrisk.analyses.attribute.analysis import run_graph
from attrisk.core.locations import Location
from attrisk.core.progress import Progress
from attrisk.feed.target import NOISY
from attrisk.pipeline.forecast import Forecast, estimate_costs, parallel_seconds
from attrisk.pipeline.load import Audit, InMemory, load_inputs
from attrisk.pipeline.old_summary import summarise_audit
from attrisk.pipeline.plan import AuditPlan, check_attacks, plan_audit
from attrisk.pipeline.write import (
    finish,
    finished_manifest,
    keep_query_counts,
    provenance_of,
    running,
    starting_manifest,
    write_results,
)
from attrisk.result import Result
from attrisk.runtime.executor import Execution, Workers
from attrisk.runtime.watchdog import stall_limit
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import RunFolder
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

    Bad input is refused before the folder is touched. Ray starts before that only to scan a large table.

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
    with stall_limit(), Workers(execution) as workers:
        inputs = load_inputs(
            spec, in_memory or InMemory(), progress, workers.for_reading, folder.queries_sent()
        )
        return audit_inputs(inputs, folder, workers, progress, started, draw_report=draw_report)


def audit_inputs(
    inputs: Audit,
    folder: RunFolder,
    workers: Workers,
    progress: Progress,
    started: datetime,
    *,
    draw_report: bool,
) -> Result:
    """Plan and run the audit of what is loaded, unless the folder has the logs of something else."""
    earlier = folder.refuse_other_logs(inputs.data_identity, inputs.model_digests)
    with progress.stage("Checking", 1):
        plan = plan_audit(inputs, earlier.shard_rows if earlier else inputs.spec.shard_rows)
    return run_plan(plan, folder, workers, progress, started, draw_report=draw_report)


def run_plan(
    plan: AuditPlan,
    out: RunFolder,
    workers: Workers,
    progress: Progress,
    started: datetime,
    *,
    draw_report: bool,
) -> Result:
    """Run a planned audit, and write its run folder."""
    inputs, seconds = plan.inputs, parallel_seconds(plan)
    manifest = starting_manifest(plan, workers.kind(seconds), started)
    is_repeatable = all(target.behaviour != NOISY for target in inputs.targets.values())
    with running(out, manifest, is_repeatable=is_repeatable) as folder:
        keep_query_counts(folder, inputs)
        with workers.for_writing(seconds, out.location) as executor:
            provenance = provenance_of(manifest, inputs, executor)
            run = RunContext(inputs.table, folder, executor, progress)
            audited = run_graph(plan, run)
        with progress.stage("Reporting", 1):
            summary = summarise_audit(plan, audited, provenance)
            verdict = write_results(folder, summary, audited, inputs.proxies, draw_report=draw_report)
        finish(folder, finished_manifest(manifest, plan, audited, run), verdict)
    return Result(out, summary)


def forecast_audit(spec: AuditSpec, progress: Progress) -> Forecast:
    """Load and plan an audit, and estimate what running it would take. Nothing is written."""
    check_attacks(spec)
    started = time.monotonic()
    with stall_limit():
        plan = plan_audit(load_inputs(spec, InMemory(), progress), spec.shard_rows)
        return estimate_costs(plan, time.monotonic() - started)
