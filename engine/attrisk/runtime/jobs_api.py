"""A client of the Ray Jobs API, with our errors and exit statuses."""

import contextlib
import logging
import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import tenacity
from ray.job_submission import JobSubmissionClient

from attrisk.core import seeds
from attrisk.core.errors import (
    AttriskError,
    ExitStatus,
    InputError,
    RunError,
    first_line,
    out_of_reach,
    passing_fault,
)
from attrisk.core.http_clients import requests_proxies
from attrisk.runtime.embedded import environment
from attrisk.runtime.ray_executor import TOKEN_ADVICE, sending_token

POLL_SECONDS = 1.0
REQUEST_SECONDS = 60.0
OUTAGE_SECONDS = 120.0
STOP_SECONDS = 15

_HTTP_STATUS = re.compile(r"(?:^|Request failed with status code |Version check returned )([1-5]\d\d)\b")
_COMMAND_KEY, _FOLDER_KEY, _AUDIT_KEY = "attrisk_command", "attrisk_folder", "attrisk_audit"


@dataclass(frozen=True)
class JobState:
    """Where a job stands."""

    words: str
    exit_status: ExitStatus | None
    """None until it has ended."""


@dataclass(frozen=True)
class JobIdentity:
    """What tells one job's work from another's. Anyone who can list jobs can read it, hence the digests."""

    command: str
    """`run` or `harden`."""
    folder: str
    """Of the run folder's address."""
    audit: str
    """Of the spec and the code."""


class _Client(JobSubmissionClient):  # type: ignore[misc]
    def _do_request(self, *arguments: Any, **options: Any) -> Any:
        defaults = {"timeout": REQUEST_SECONDS, "proxies": requests_proxies(self._address)}
        return super()._do_request(*arguments, **{**defaults, **options})


class JobsApi:
    """The job server behind a cluster's dashboard. Ray finds the token, as it does for `ray job`."""

    def __init__(self, address: str) -> None:
        self.address = _checked(address)
        self._has_answered = False
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        logging.getLogger("ray._private.runtime_env.packaging").setLevel(logging.ERROR)
        # Either variable would silently win over the address given.
        others = {"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}
        with environment(others), sending_token(), self._explained():
            self._client = _Client(self.address)
        self._has_answered = True

    def submit(self, spec: Path, options: Sequence[str], identity: JobIdentity) -> tuple[str, bool]:
        """Start the command, unless a job is running it. Return the job's id, and whether it is new."""
        earlier = self._jobs_for(identity)
        if running := _running(earlier, identity):
            return running, False
        # Two commands that start together choose the same id, and Ray accepts only one of them.
        job = f"attrisk-{seeds.digest(identity.folder, sorted(one.submission_id for one in earlier))[:12]}"
        try:
            self._start(job, spec, options, identity)
        except AttriskError:
            # The other command came first, or the job has started and the answer was lost.
            if running := _running(self._jobs_for(identity), identity):
                return running, False
            raise
        return job, True

    def _jobs_for(self, identity: JobIdentity) -> list[Any]:
        """List the jobs that write or wrote to the same run folder."""
        with self._explained():
            jobs = self._client.list_jobs()
        return [
            job
            for job in jobs
            if job.submission_id and (job.metadata or {}).get(_FOLDER_KEY) == identity.folder
        ]

    def _start(self, job: str, spec: Path, options: Sequence[str], identity: JobIdentity) -> None:
        """Upload the spec's folder, and start one of attrisk's commands on the spec."""
        # It leaves the upload's folder, which Ray deletes and makes again when nodes share a machine.
        arguments = shlex.join([spec.name, *options])
        run = f'cd / && exec python -P -m attrisk {identity.command} "$OLDPWD"/{arguments}'
        # Anyone who can list jobs can read these, so no secret may ever go here.
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
        if stall_seconds := os.environ.get("ATTRISK_STALL_SECONDS"):
            variables["ATTRISK_STALL_SECONDS"] = stall_seconds
        metadata = {_COMMAND_KEY: identity.command, _FOLDER_KEY: identity.folder, _AUDIT_KEY: identity.audit}
        runtime_env = {"working_dir": str(spec.parent), "env_vars": variables}
        # A cluster that has just started answers before its job agent is up.
        patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: "No available agent" in str(error)),
            stop=tenacity.stop_after_delay(OUTAGE_SECONDS),
            wait=tenacity.wait_fixed(POLL_SECONDS),
            reraise=True,
        )
        with self._explained():
            patiently(
                self._client.submit_job,
                entrypoint=run,
                submission_id=job,
                runtime_env=runtime_env,
                metadata=metadata,
            )

    def state(self, job: str) -> JobState:
        with self._explained(job):
            return _state(self._client.get_job_info(job))

    def stop(self, job: str) -> None:
        with self._explained(job):
            self._client.stop_job(job)

    def follow(self, job: str) -> Iterator[str]:
        """Yield the job's lines of output, from its start until it ends, through short outages."""
        self.state(job)
        shown, answered_at = 0, time.monotonic()
        while True:
            try:
                ended = self._client.get_job_info(job).status.is_terminal()
                *lines, unfinished = self._client.get_job_logs(job).split("\n")
            except (OSError, RuntimeError) as error:
                if time.monotonic() - answered_at > OUTAGE_SECONDS:
                    raise RunError(
                        f"Lost touch with {self.address}. The job may still be running: try --follow {job}."
                    ) from error
            else:
                answered_at = time.monotonic()
                yield from lines[shown:]
                shown = max(shown, len(lines))
                if ended:
                    yield from filter(None, [unfinished])
                    return
            time.sleep(POLL_SECONDS)

    @contextlib.contextmanager
    def _explained(self, job: str | None = None) -> Iterator[None]:
        try:
            yield
        except ray.exceptions.AuthenticationError as error:
            raise InputError(f"The token for {self.address} is missing or wrong.\n{TOKEN_ADVICE}") from error
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise self._failure(error, job) from error

    def _failure(self, error: Exception, job: str | None) -> AttriskError:
        """Explain a failed request. A fault that may pass gives status 1, so that a scheduler tries again."""
        found = _HTTP_STATUS.match(str(error))
        status = int(found[1]) if found else None
        if status in (408, 429, 502, 503, 504):
            return out_of_reach(self.address, f"HTTP status {status}")
        if fault := passing_fault(error):
            return out_of_reach(self.address, fault)
        if status == 404 and job is not None:
            return InputError(f"{self.address} has no job {job!r}.")
        if status == 500 or (self._has_answered and isinstance(error, RuntimeError)):
            kind = InputError if status and status < 500 else RunError
            return kind(f"Ray refused the request: {first_line(error)[:300]}")
        if self._has_answered:
            return out_of_reach(self.address, "connection lost")
        return InputError(
            f"No Ray job server answers at {self.address}.\n"
            "Give the dashboard's address, usually port 8265, and check that its tunnel is open."
        )


def _running(jobs: Sequence[Any], identity: JobIdentity) -> str | None:
    """Find the job that has not ended among those of one run folder, and refuse one that does other work."""
    job = next((job for job in jobs if not job.status.is_terminal()), None)
    if job is None:
        return None
    if (command := job.metadata.get(_COMMAND_KEY, "run")) != identity.command:
        other = "a hardening" if command == "harden" else "an audit"
        raise InputError(f"{job.submission_id} is writing {other} to this folder. Give another --out.")
    if job.metadata.get(_AUDIT_KEY) != identity.audit:
        raise InputError(
            f"{job.submission_id} is still writing to this folder, with another spec or other code.\n"
            f"Wait for it with --follow, end it with --stop {job.submission_id}, or give another --out."
        )
    return str(job.submission_id)


def _checked(address: str) -> str:
    address = address if "://" in address else f"http://{address}"
    with contextlib.suppress(ValueError):
        parts = urlsplit(address)
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and "@" not in parts.netloc
        ):
            return address.rstrip("/")
    raise InputError("--address takes the dashboard's URL, such as http://127.0.0.1:8265, with no password.")


def _state(details: Any) -> JobState:
    status, code = details.status.value, details.driver_exit_code
    if not details.status.is_terminal():
        return JobState(f"is {status.lower()}", None)
    if status == "SUCCEEDED":
        return JobState("ended with exit status 0", ExitStatus.DONE)
    if status == "STOPPED":
        return JobState("was stopped; submitting it again resumes it", ExitStatus.FAILED)
    # Ray calls every other status a failure, a breached policy included.
    if code in list(ExitStatus)[1:]:
        return JobState(f"ended with exit status {code}", ExitStatus(code))
    reason = (details.message or "").partition("\n")[0].partition(", last available logs")[0][:300]
    return JobState(f"failed ({reason}); submitting it again resumes it", ExitStatus.FAILED)
