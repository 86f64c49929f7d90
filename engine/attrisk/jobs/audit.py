"""An audit from start to finish: check everything, claim the run folder, run, and write the results."""

import contextlib
import io
from collections.abc import Iterable
from datetime import UTC, datetime

from attrisk import seeds
from attrisk.jobs.attacking import breakdowns
from attrisk.jobs.auditor import Auditor
from attrisk.jobs.execution import Execution
from attrisk.jobs.forecasting import parallel_seconds
from attrisk.jobs.inputs import Live, load_inputs
from attrisk.jobs.planning import AuditPlan, check_attacks, data_identity, plan_audit
from attrisk.jobs.result import Result, write_reports
from attrisk.locations import Location
from attrisk.queries.plan import QueryPlan
from attrisk.report.progress import Progress
from attrisk.scoring.summarising import summarise
from attrisk.scoring.summary import Provenance, Summary
from attrisk.scoring.table import metrics_table
from attrisk.spec.audit import AuditSpec
from attrisk.store import tables
from attrisk.store.folder import ATTEMPTS, METRICS, PROXIES, RISK, SUMMARY, RunFolder
from attrisk.store.manifest import LogEntry, Manifest, installed_versions


def run_audit(
    spec: AuditSpec,
    out: Location,
    execution: Execution,
    progress: Progress,
    *,
    live: Live | None = None,
    draw_report: bool = True,
) -> Result:
    """Bad input is refused before the folder is touched or Ray starts."""
    started, folder = datetime.now(UTC), RunFolder(out)
    check_attacks(spec)
    folder.refuse_if_foreign()
    inputs = load_inputs(spec, live or Live(), progress)
    data, models = data_identity(inputs), {name: target.digest for name, target in inputs.targets.items()}
    earlier = folder.refuse_other_logs(data, models)
    with progress.stage("Checking", 1):
        plan = plan_audit(inputs, earlier.shard_rows if earlier else spec.shard_rows)
        breakdowns.check_sizes(plan)
    seconds = parallel_seconds(plan)
    manifest = Manifest(
        status="running",
        spec=spec.model_dump(mode="json"),
        data=data,
        models=models,
        logs=_entries(plan, plan.queries),
        analysis_hash=_analysis_hash(plan),
        shard_rows=plan.shard_rows,
        executor=execution.kind(seconds),
        versions=installed_versions(),
        started=started,
    )

    with folder.held():
        folder.refuse_other_logs(data, models)  # another run may have come and gone since the first look
        folder.record(manifest)
        try:
            folder.clear_derived()
            with execution.open(seconds, out) as executor:
                auditor = Auditor(plan, folder, executor, progress)
                auditor.run()
            with progress.stage("Reporting", 1):
                result = Result(folder, _write_results(auditor, manifest))
                if draw_report:
                    write_reports(result)
        except BaseException:
            with contextlib.suppress(OSError):
                folder.record(manifest.model_copy(update={"status": "failed"}))
            raise
        finally:
            with contextlib.suppress(OSError):
                (folder / ATTEMPTS).remove()
        ending = {"status": "done", "finished": datetime.now(UTC), "timings": progress.seconds}
        folder.record(manifest.model_copy(update={**ending, "logs": _entries(plan, auditor.logs)}))
    return result


def _entries(plan: AuditPlan, logs: Iterable[QueryPlan]) -> tuple[LogEntry, ...]:
    secrets = {subject.secret.name: subject.secret for subject in plan.subjects}
    return tuple(
        LogEntry(
            hash=log.hash,
            model=log.model,
            sensitive=log.sensitive,
            unknown=log.unknown,
            classes=plan.inputs.targets[log.model].classes,
            candidates=tuple(
                secrets[log.sensitive].values[value] for value in secrets[log.sensitive].value_of
            ),
        )
        for log in logs
    )


def _analysis_hash(plan: AuditPlan) -> str:
    """Names the logs together with every setting and column that shapes what is derived from them."""
    inputs = plan.inputs
    settings = inputs.spec.model_dump(
        mode="json", exclude={"name", "data", "models", "trust_pickle", "imports", "shard_rows"}
    )
    columns = {name: column.digest for name, column in inputs.table.columns.items()}
    return seeds.digest([queries.hash for queries in plan.queries], settings, columns, inputs.also_known)


def _write_results(auditor: Auditor, manifest: Manifest) -> Summary:
    folder, inputs = auditor.folder, auditor.plan.inputs
    hashes = {
        "data": manifest.data.hash,
        **{f"model {name}": digest for name, digest in manifest.models.items()},
    }
    provenance = Provenance(
        seed=inputs.spec.seed,
        hashes={**hashes, "analysis": manifest.analysis_hash},
        versions=manifest.versions,
    )
    warnings = tuple(dict.fromkeys([*auditor.plan.warnings, *auditor.warnings]))
    summary = summarise(inputs.spec.name, auditor.evidence, inputs.spec.policy, provenance, warnings=warnings)
    counts = auditor.counts.values()
    summary = summary.model_copy(
        update={
            "logical_queries": sum(one.logical for one in counts),
            "physical_queries": sum(one.physical for one in counts),
        }
    )

    metrics = io.BytesIO()
    metrics_table(auditor.evidence).to_parquet(metrics, index=False)
    (folder / METRICS).write_bytes(metrics.getvalue())
    ranked = (ranking.cells() for ranking in auditor.rankings)
    tables.write_attempt(folder / ATTEMPTS, tables.RISK_COLUMNS, ranked).move_to(folder / RISK)
    if inputs.proxies is not None:
        (folder / PROXIES).write_bytes(inputs.proxies.model_dump_json(indent=1).encode())
    (folder / SUMMARY).write_bytes(summary.model_dump_json(indent=1).encode())
    return summary
