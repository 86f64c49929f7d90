"""Write the results to the run folder, and keep its manifest true to how far the run has come."""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from attrisk import __version__
from attrisk.analyses.analysis import Plan
from attrisk.analyses.audit import Audit
from attrisk.core import seeds
from attrisk.core.errors import explained
from attrisk.core.locations import Location
from attrisk.data.sources import File, listed
from attrisk.formats.manifest import LogEntry, Manifest, Work, installed_versions, result_versions
from attrisk.formats.summary import AuditedFile, InMLflow, Provenance
from attrisk.queries.completion import CompletedLog
from attrisk.queries.planner import QueryPlan
from attrisk.runtime.executor import Executor
from attrisk.spec.model import without_parameters
from attrisk.store.run_folder import (
    ATTEMPTS,
    LOGS,
    SENT,
    RunFolder,
)
from attrisk.store.units import RunContext

_FILES_IN_A_TASK = 64
_BYTES_IN_A_TASK = 1 << 28


def starting_manifest(plan: Plan, executor: str, started: datetime) -> Manifest:
    """Describe a run that is about to start."""
    audit, spec = plan.audit, plan.audit.spec.model_dump(mode="json")
    for model in spec["models"].values():
        model["url"] = model["url"] and without_parameters(model["url"])
    of_models = dict(pair for target in audit.targets.values() for pair in target.model.versions.items())
    return Manifest(
        status="running",
        spec=spec,
        data=audit.data_identity,
        models=audit.model_digests,
        unpinned=tuple(name for name, target in audit.targets.items() if target.model.runs_other_code),
        logs=_log_entries(plan, plan.logs),
        analysis_hash=_analysis_hash(plan),
        shard_rows=plan.shard_rows,
        executor=executor,
        versions={"attrisk": __version__, **result_versions(), **installed_versions("ray"), **of_models},
        started=started,
    )


@contextlib.contextmanager
def running(folder: RunFolder, manifest: Manifest, *, is_repeatable: bool) -> Iterator[RunFolder]:
    """Claim the run folder, clear its old results, and mark the run as failed if the block raises.

    A model whose answers are not repeatable may have changed unseen, so a finished run's logs then go too.
    """
    with folder.claimed() as claimed:
        # Another run may have come and gone since the folder was first looked at.
        earlier = claimed.refuse_other_logs(manifest.data, manifest.models)
        if earlier and earlier.status == "done" and not is_repeatable:
            claimed.remove_own(LOGS)
        claimed.remove_verdict()
        claimed.record(manifest)
        try:
            claimed.clear_uncommitted()
            yield claimed
        except BaseException:
            with contextlib.suppress(OSError):
                claimed.remove_verdict()
                claimed.record(manifest.model_copy(update={"status": "failed"}))
            raise
        finally:
            with contextlib.suppress(OSError):
                claimed.remove(claimed / ATTEMPTS)


def keep_query_counts(folder: RunFolder, audit: Audit) -> None:
    """Store the count of each endpoint with a cap before every request, so that a resume goes on from it."""
    counts = {
        name: count
        for name, target in audit.targets.items()
        if (count := target.model.adapter.query_count) and target.model.spec.max_queries
    }

    def store() -> None:
        try:
            folder.note_queries_sent({name: count.sent for name, count in counts.items()})
        except OSError as error:  # which would pass for a fault of the model
            raise explained(error) from None

    for count in counts.values():
        count.before_sending = store
    if counts:
        store()


def finish(folder: RunFolder, manifest: Manifest, verdict: Mapping[str, bytes]) -> None:
    """Mark the run as done, and only then write its verdict, so that none ever lies beside a running one."""
    folder.record(manifest)
    folder.remove(folder / SENT)
    for name, content in verdict.items():
        folder.write(folder / name, content)


def finished_manifest(
    manifest: Manifest, plan: Plan, logs: Sequence[CompletedLog], run: RunContext
) -> Manifest:
    """Describe a run that is done. Its logs include those of the sweep, which the plan could not name."""
    scheduler = run.scheduler
    return manifest.model_copy(
        update={
            "status": "done",
            "finished": datetime.now(UTC),
            "logs": _log_entries(plan, (log.plan for log in logs)),
            "timings": dict(run.progress.seconds),
            "work": {
                kind: Work(units=units, seconds=scheduler.seconds[kind])
                for kind, units in scheduler.units.items()
            },
        }
    )


def _log_entries(plan: Plan, logs: Iterable[QueryPlan]) -> tuple[LogEntry, ...]:
    return tuple(
        LogEntry(
            hash=log.hash,
            model=log.model,
            sensitive=log.sensitive,
            unknown=log.unknown,
            classes=task.names if (task := plan.audit.targets[log.model].task).own else (),
            candidates=tuple(log.strategy.secret.values[value] for value in log.strategy.secret.value_of),
        )
        for log in logs
    )


def _analysis_hash(plan: Plan) -> str:
    """Hash the logs together with every setting and column that shapes what is derived from them."""
    audit = plan.audit
    settings = audit.spec.model_dump(
        mode="json", exclude={"name", "data", "models", "trust_pickle", "imports", "shard_rows", "harden"}
    )
    columns = {name: column.digest for name, column in audit.table.columns.items()}
    return seeds.digest([queries.hash for queries in plan.logs], settings, columns, audit.also_known)


def provenance_of(manifest: Manifest, audit: Audit, executor: Executor) -> Provenance:
    """Complete the manifest's provenance."""
    files = [
        *_table_files(audit, executor),
        *(file for one in audit.targets.values() for file in one.model.files),
    ]
    types = {name: target.kind for name, target in audit.targets.items()}
    pins = InMLflow.among({name: target.model.spec for name, target in audit.targets.items()})
    return manifest.provenance.model_copy(
        update={"date": manifest.started.date(), "model_types": types, "files": tuple(files), "mlflow": pins}
    )


def _table_files(audit: Audit, executor: Executor) -> Iterator[AuditedFile]:
    """Hash the tables' files. Workers do that, except for the files that only the driver sees."""
    files = {
        split: [one for one in listed(source) if isinstance(one, File)]
        for split, source in audit.sources.items()
    }
    checksums: dict[Location, str] = {}
    for done in executor.as_tasks(
        None, _checksums, _batches([file for own in files.values() for file in own])
    ):
        checksums |= done
    for split, own in files.items():
        folder = posixpath.commonpath([f"/{file.location.parent.path}" for file in own] or ["/"])
        for file in own:
            yield AuditedFile(
                role=split,
                name=posixpath.relpath(f"/{file.location.path}", folder),
                size=file.stamp[0],
                sha256=checksums.get(file.location) or file.sha256(),
            )


def _batches(files: Sequence[File]) -> Iterator[tuple[File, ...]]:
    batch: list[File] = []
    for file in files:
        batch.append(file)
        if len(batch) == _FILES_IN_A_TASK or sum(one.stamp[0] for one in batch) >= _BYTES_IN_A_TASK:
            yield tuple(batch)
            batch = []
    if batch:
        yield tuple(batch)


def _checksums(shared: None, files: Sequence[File]) -> dict[Location, str]:
    """Hash the files that this worker sees as the driver listed them."""
    seen = (file for file in files if file.location.is_file() and file.location.stamp() == file.stamp)
    return {file.location: file.sha256() for file in seen}
