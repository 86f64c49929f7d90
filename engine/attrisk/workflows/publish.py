"""`--mlflow`: log a model's decision to its version, and its figures and the shareable files to its run."""

import json
import re
import tempfile
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from attrisk.core import seeds
from attrisk.core.errors import AttriskError, InputError
from attrisk.core.progress import Progress
from attrisk.core.text import shortened
from attrisk.formats.summary import PolicyResult, Summary
from attrisk.models.mlflow.registry import connected, import_mlflow, is_unknown, parts
from attrisk.policy.gate import WORST_FIRST
from attrisk.policy.verdicts import decide, policy_result
from attrisk.result import Result, rendered_reports
from attrisk.spec.audit import AuditSpec
from attrisk.spec.sections import is_address
from attrisk.store.run_folder import PROXIES, SUMMARY
from attrisk.workflows.diff import tracked_findings


def require_address(*specs: AuditSpec) -> None:
    """Refuse to log if there is nothing to log to."""
    if not any(is_address(entry.path or "") for spec in specs for entry in spec.models.values()):
        raise InputError("Logging to MLflow needs a model whose path is a models:/ or runs:/ address.")


def publish(result: Result, progress: Progress, time: datetime | None = None, *, is_new: bool = True) -> None:
    """Log a result that was reached at `time`. Unless it `is_new`, it replaces only earlier ones."""
    pins, failures = result.summary.provenance.mlflow, list[AttriskError]()
    for address in dict.fromkeys(one.address for one in pins.values()):
        own = _about(result.summary, [name for name, one in pins.items() if one.address == address])
        try:
            with connected(address) as client:
                _Entry(client, result, own, time or datetime.now(UTC), is_new, progress).log(address)
        except AttriskError as error:  # another model's earlier pass must still be replaced
            failures.append(error)
    if failures:
        failure = type(failures[0])(f"The result is in {result.folder}, but was not logged. {failures[0]}")
        failure.result = result
        raise failure


def _about(summary: Summary, models: Collection[str]) -> Summary:
    """Keep what an audit shows of some of its models."""
    own: dict[str, Any] = {
        key: tuple(one for one in getattr(summary, key) if one.model in models)
        for key in ("rulings", "findings", "membership")
    }
    return summary.model_copy(update={**own, "policy": policy_result(own["rulings"])})


class _Entry:
    """One audit's result for one address. Logging it again changes nothing."""

    def __init__(
        self, client: Any, result: Result, own: Summary, time: datetime, is_new: bool, progress: Progress
    ) -> None:
        self.client, self.result, self.own = client, result, own
        self.time, self.is_new, self.say = time, is_new, progress.say
        decision = decide(own)
        self.record = {  # in the order of writing, so that an earlier pass goes first
            "decision": decision.outcome,
            "exit_status": str(int(PolicyResult(outcome=decision.outcome, checks=()).exit_status)),
            "summary": shortened(" ".join([decision.headline, *decision.conditions]), 2_000),
            "audit": shortened(own.name, 200),
            "time": time.isoformat(timespec="seconds"),
            "version": own.provenance.versions["attrisk"],
        }

    def log(self, address: str) -> None:
        client, found = self.client, parts(address)
        run_id, source, label = found["run"], address, found["path"] or found["model"] or ""
        if found["name"]:
            key = found["name"], found["version"]
            version = client.get_model_version(*key)
            self._tag(address, version.tags, "attrisk_", partial(client.set_model_version_tag, *key))
            run_id, source, label = version.run_id, client.get_model_version_download_uri(*key), "/".join(key)
        elif found["model"]:
            model = client.get_logged_model(label)
            self._tag(
                address, model.tags, "attrisk_", lambda *tag: client.set_logged_model_tags(label, dict([tag]))
            )
            run_id = model.source_run_id
        if run := self._active_run(run_id):
            self._log_to_run(run, source, "/".join(["attrisk", *map(_key, filter(None, label.split("/")))]))
        elif found["run"]:
            raise InputError(f"The run of {address} is deleted. Restore it in MLflow.")
        else:
            self.say(f"{address} has no run, or a deleted one, so it gets no figures or files.")

    def _active_run(self, run_id: str | None) -> Any:
        try:
            run = run_id and self.client.get_run(run_id)
        except Exception as error:
            if not is_unknown(error):
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _log_to_run(self, run: Any, source: str, home: str) -> None:
        run_id, folder = run.info.run_id, f"{home}/{_key(self.own.name)}"
        write = partial(self.client.set_tag, run_id, synchronous=True)
        self._tag(f"runs:/{run_id}", run.data.tags, f"{home}/", write)
        if not self.is_new and run.data.tags.get(f"{folder}/logged", "") >= self.record["time"]:
            return
        metric = partial(import_mlflow().entities.Metric, timestamp=int(self.time.timestamp() * 1000), step=0)
        metrics = [
            metric(f"{folder}/{_key(finding.sensitive or 'members')}/{figure.measure}{end}", value)
            for finding in tracked_findings(self.own)
            for figure in finding.brief().figures
            for end, value in (("", figure.value), ("_low", figure.low), ("_high", figure.high))
        ]
        self.client.log_batch(run_id, metrics, synchronous=True)
        model = re.search(rf"(?:^runs:/{run_id}|/{run_id}/artifacts)(.*?)/*$", source)
        if model and f"/{folder}/".startswith(f"{model[1]}/"):
            self.say(
                f"No files were logged to runs:/{run_id}, since they would lie in the model's own folder."
            )
        else:
            with tempfile.TemporaryDirectory(prefix="attrisk-") as staging:
                for name, content in _shareable(self.result).items():
                    Path(staging, name).write_bytes(content)
                self.client.log_artifacts(run_id, staging, folder)
        write(f"{folder}/logged", self.record["time"])

    def _tag(self, where: str, tags: Mapping[str, str], prefix: str, write: Callable[..., object]) -> None:
        """Keep each audit's last record in a tag, and spell out the worst: one audit cannot clear another."""
        own = f"{prefix}audit_{_key(self.own.name)}"
        records = {key: json.loads(one) for key, one in tags.items() if key.startswith(f"{prefix}audit_")}
        if self.is_new or own not in records or records[own]["time"] < self.record["time"]:
            records[own] = self.record
        newest_first = sorted(records.values(), key=lambda one: one["time"], reverse=True)
        worst = min(newest_first, key=lambda one: WORST_FIRST.index(one["decision"]))
        due = {prefix + key: value for key, value in worst.items()}
        due[own] = json.dumps(records[own], ensure_ascii=False)
        changed = [tag for tag in due.items() if tag not in tags.items()]
        for tag in changed:
            write(*tag)
        if changed:
            self.say(f"Tagged {where}: {worst['decision']}, by the audit {worst['audit']}.")


def _shareable(result: Result) -> dict[str, bytes]:
    """Render the files that hold only aggregates. No other file of a run folder is ever opened here."""
    documents = {SUMMARY: result.summary, PROXIES: result.proxies}
    stored = {name: one.model_dump_json(indent=1).encode() for name, one in documents.items() if one}
    return rendered_reports(result) | stored


def _key(name: str) -> str:
    """Spell a user's name as MLflow's keys and paths allow, and keep different names apart."""
    plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:40]
    return name if name and plain == name else f"{plain}_{seeds.digest(name)[:8]}"
