"""x"""

import contextlib
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from attrisk import seeds
from attrisk.formats import tables
from attrisk.formats.manifest import LogEntry, Manifest, installed_versions
from attrisk.formats.summary import Giveaway, Provenance, Querying, Summary
from attrisk.locations import Location
from attrisk.pipeline.load import InMemory, load_inputs
from attrisk.pipeline.plan import (
    AuditPlan,
    FindingPlan,
    check_attacks,
    check_sizes,
    data_identity,
    parallel_seconds,
    plan_audit,
)
from attrisk.pipeline.query import QueryCounts, run_queries, set_aside_other_logs
from attrisk.pipeline.score import Analysis, steps_in
from attrisk.queries.planner import QueryPlan
from attrisk.report.progress import Progress
from attrisk.result import Result, write_reports
from attrisk.runtime.executor import Execution, Executor
from attrisk.scoring.evidence import Evidence
from attrisk.scoring.giveaways import find_giveaways
from attrisk.scoring.metrics_table import metrics_table
from attrisk.scoring.risk import RiskRanking
from attrisk.scoring.summary import summarise
from attrisk.spec.audit import AuditSpec
from attrisk.store.run_folder import ATTEMPTS, METRICS, PROXIES, RISK, SUMMARY, RunFolder

_DETERMINES = 0.999  # MCC
_WHY_LEFT_OUT = {
    "train": "it or the label is missing. Whether a person has a value at all is not attacked.",
    "holdout": "it or the label is missing, or their value occurs in no training record.",
}


@dataclass
class Auditor:
    """After `run`, its lists hold what the summary is made from."""

    plan: AuditPlan
    folder: RunFolder
    executor: Executor
    progress: Progress
    evidence: list[Evidence] = field(default_factory=list)
    rankings: list[RiskRanking] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    logs: list[QueryPlan] = field(default_factory=list)
    counts: dict[str, QueryCounts] = field(default_factory=dict)

    def run(self) -> None:
        self._query(self.plan.queries)
        analyses = []
        with self.progress.stage("Attacking", sum(map(steps_in, self.plan.findings))) as advance:
            for planned in self.plan.findings:
                analysis = Analysis(self.plan, planned, self.folder, self.executor, advance)
                analyses.append((analysis, self._described(planned, analysis.evidence())))
                self.rankings.append(analysis.ranking)
        for analysis, (full, *partial) in analyses:
            sweeps = self.plan.inputs.spec.sweep and "csmia" in analysis.planned.attacks
            self.evidence += [self._with_csmia_sweep(analysis, full) if sweeps else full, *partial]
        set_aside_other_logs(self.folder.location, self.logs)

    def _query(self, plans: Sequence[QueryPlan]) -> None:
        inputs = self.plan.inputs
        new = [plan for plan in plans if plan.hash not in self.counts]
        self.logs += new
        self.counts |= run_queries(
            new, inputs.table, inputs.targets, self.folder.location, self.executor, self.progress
        )

    def _described(self, planned: FindingPlan, evidence: Sequence[Evidence]) -> list[Evidence]:
        """The evidence with how it was obtained, who was left out, and which columns give the secret away."""
        table, secret = self.plan.inputs.table, planned.secret
        found = find_giveaways(table, secret, planned.scenarios[0].known, self.plan.inputs.spec.seed)
        left_out = {split: size - evidence[0].counts[split].n for split, size in table.sizes.items()}
        self.warnings += [giveaway.warning for giveaway in found]
        self.warnings += [
            f"{count:,} of the {table.sizes[split]:,} {split} records were left out for "
            f"{secret.name!r}: {_WHY_LEFT_OUT[split]}"
            for split, count in left_out.items()
            if count
        ]
        twins = self._twins(planned, [given.column for given in found if given.mcc >= _DETERMINES])
        described = []
        for one, scenario in zip(evidence, planned.scenarios, strict=True):
            queries, counts = scenario.queries, self.counts[scenario.queries.hash]
            querying = Querying(
                method=queries.method, exact=queries.exact, logical=counts.logical, physical=counts.physical
            )
            named = tuple(
                Giveaway(column=given.column, strength=given.mcc)
                for given in found
                if given.column in scenario.known
            )
            described.append(replace(one, querying=querying, left_out=left_out, giveaways=named, twins=twins))
        return described

    def _twins(self, planned: FindingPlan, determining: Sequence[str]) -> tuple[str, ...]:
        """Those of the columns that the model takes, unless they are attacked in their own right."""
        findings = [one for one in self.plan.findings if one.target is planned.target]
        attacked = {column for one in findings for column in one.secret.columns}
        return tuple(name for name in determining if name in planned.target.inputs and name not in attacked)

    def _with_csmia_sweep(self, analysis: Analysis, full: Evidence) -> Evidence:
        """A second round of queries, since LOMIA's importances decide which columns to hide."""
        scenarios = {hidden: self.plan.hiding(analysis.planned, hidden) for hidden in full.sweep}
        self._query([scenario.queries for scenario in scenarios.values()])
        sweep = {}
        for hidden, scenario in scenarios.items():
            guesses = {**full.sweep[hidden].guesses, "csmia": analysis.guess_kept(scenario, "csmia")}
            sweep[hidden] = replace(full.sweep[hidden], guesses=guesses, exact=scenario.queries.exact)
        return replace(full, sweep=sweep)


def run_audit(
    spec: AuditSpec,
    out: Location,
    execution: Execution,
    progress: Progress,
    *,
    in_memory: InMemory | None = None,
    draw_report: bool = True,
) -> Result:
    """Bad input is refused before the folder is touched or Ray starts."""
    started, folder = datetime.now(UTC), RunFolder(out)
    check_attacks(spec)
    folder.refuse_if_foreign()
    inputs = load_inputs(spec, in_memory or InMemory(), progress)
    data, models = data_identity(inputs), {name: target.digest for name, target in inputs.targets.items()}
    earlier = folder.refuse_other_logs(data, models)
    with progress.stage("Checking", 1):
        plan = plan_audit(inputs, earlier.shard_rows if earlier else spec.shard_rows)
        check_sizes(plan)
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

    with folder.claimed():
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
    secrets = {planned.secret.name: planned.secret for planned in plan.findings}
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
