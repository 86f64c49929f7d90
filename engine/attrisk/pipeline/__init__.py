"""An audit from its spec to its run folder. Start reading at `run_audit`.

Each stage has a file in this package, and returns its result:

1. `load`: the models and the table, bound to each other.
2. `plan`: the preflight, and the queries of each model, sensitive column and scenario.
3. `query`: the model's answers, in the query logs.
4. `fit`: the attacks, fitted on a sample.
5. `guess`: every record's guesses, and their counts.
6. `what_if`: attacks run again with one thing changed.
7. `score`: the findings, and the policy's result.
8. `write`: the files of the run folder.

For stage 2, `subjects` decides what each model is attacked on, and `finding_plan` plans each of those.
`context` and `record_view` read the records for stages 4 to 6, and `forecast` estimates a plan's cost.
"""

from datetime import UTC, datetime

from attrisk.locations import Location
from attrisk.pipeline.context import AttackContext
from attrisk.pipeline.finding_plan import FindingPlan
from attrisk.pipeline.fit import fit_scenario, fitting_steps
from attrisk.pipeline.forecast import Forecast, estimate_costs, parallel_seconds
from attrisk.pipeline.guess import guess_scenario
from attrisk.pipeline.load import InMemory, load_inputs
from attrisk.pipeline.plan import check_attacks, plan_audit
from attrisk.pipeline.provenance import provenance_of
from attrisk.pipeline.query import run_queries, set_aside_other_logs
from attrisk.pipeline.score import Attacked, score_audit
from attrisk.pipeline.what_if import query_sweep, rerun_attacks
from attrisk.pipeline.write import finish, finished_manifest, running, starting_manifest, write_results
from attrisk.report.progress import Advance, Progress
from attrisk.result import Result
from attrisk.runtime.executor import Execution, Workers
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import RunFolder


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
        out: The run folder. Query logs that an earlier run left there are reused.
        execution: Where the work units run.
        progress: Where progress is shown.
        in_memory: Tables and models that stand in for the spec's files.
        draw_report: Whether to write `report.html` and `summary.md`.
    """
    started, folder = datetime.now(UTC), RunFolder(out)
    progress.seconds.clear()
    check_attacks(spec)
    folder.check()
    with Workers(execution) as workers:
        inputs = load_inputs(spec, in_memory or InMemory(), progress, workers.for_reading)
        earlier = folder.refuse_other_logs(inputs.data_identity, inputs.model_digests)
        with progress.stage("Checking", 1):
            plan = plan_audit(inputs, earlier.shard_rows if earlier else spec.shard_rows)
        seconds = parallel_seconds(plan)
        manifest = starting_manifest(plan, workers.kind(seconds), started)

        with running(folder, manifest) as folder:
            with workers.for_writing(seconds, out) as executor:
                provenance = provenance_of(manifest, inputs, executor)
                logs = run_queries(plan.queries, inputs.table, inputs.targets, folder, executor, progress)
                contexts = [AttackContext(inputs, planned, folder, executor) for planned in plan.findings]
                with progress.stage("Attacking", sum(map(_attack_steps, plan.findings))) as advance:
                    attacked = [_attack(context, advance) for context in contexts]
                sweeps, all_logs = [], dict(logs)
                for context, one in zip(contexts, attacked, strict=True):
                    sweeps.append(query_sweep(context, plan, one.reruns.sweep, all_logs, progress))
                    all_logs |= sweeps[-1].logs
            queried = [log.plan for log in all_logs.values()]
            set_aside_other_logs(folder, queried)
            with progress.stage("Reporting", 1):
                scores = score_audit(plan, logs, attacked, sweeps, provenance)
                verdict = write_results(folder, scores, inputs.proxies, draw_report=draw_report)
            finish(folder, finished_manifest(manifest, plan, queried, progress.seconds), verdict)
        return Result(RunFolder(out), scores.summary)


def forecast_audit(spec: AuditSpec, progress: Progress) -> Forecast:
    """Load and plan an audit, and estimate what running it would take. Nothing is written."""
    check_attacks(spec)
    return estimate_costs(plan_audit(load_inputs(spec, InMemory(), progress), spec.shard_rows))


def _attack(context: AttackContext, advance: Advance) -> Attacked:
    """Fit, guess and rerun the attacks on one model and sensitive column, in each of its scenarios."""
    full_knowledge, *partial_knowledge = context.planned.scenarios
    full = fit_scenario(context, full_knowledge, advance)
    guessed = [guess_scenario(context, full_knowledge, full, advance)]
    for scenario in partial_knowledge:
        fitted = fit_scenario(context, scenario, advance, None if scenario.moves_stand_ins else full)
        guessed.append(guess_scenario(context, scenario, fitted, advance))
    assert guessed[0].sample is not None, "full knowledge always has a sample"
    return Attacked(
        context.planned, guessed, full.attack_set, rerun_attacks(context, full, guessed[0].sample)
    )


def _attack_steps(planned: FindingPlan) -> int:
    return fitting_steps(planned) + sum(len(scenario.queries.shards) for scenario in planned.scenarios)
