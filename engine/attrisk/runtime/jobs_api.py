"""A client of the Ray Jobs API, with our errors and exit statuses."""

import contextlib
import logging
import os
import shlex
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import tenacity
from ray.job_submission import JobSubmissionClient

from attrisk.errors import ExitStatus, InputError, RunError
from attrisk.http_clients import requests_proxies
from attrisk.runtime.cluster import TOKEN_ADVICE
from attrisk.runtime.embedded import environment

POLL_SECONDS = 1.0
REQUEST_SECONDS = 60.0
OUTAGE_SECONDS = 120.0
STOP_SECONDS = 15


@dataclass(frozen=True)
class JobState:
    """Where a job stands."""

    words: str
    exit_status: ExitStatus | None
    """None until it has ended."""


class _Client(JobSubmissionClient):  # type: ignore[misc]
    def _do_request(self, *arguments: Any, **options: Any) -> Any:
        defaults = {"timeout": REQUEST_SECONDS, "proxies": requests_proxies(self._address)}
        return super()._do_request(*arguments, **{**defaults, **options})


class JobsApi:
    """The job server behind a cluster's dashboard. Ray finds the token, as it does for `ray job`."""

    def __init__(self, address: str) -> None:
        self.address = _checked(address)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        logging.getLogger("ray._private.runtime_env.packaging").setLevel(logging.ERROR)
        # Either variable would silently win over the address given.
        with environment({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}), self._explained():
            self._client = _Client(self.address)

    def submit(self, spec: Path, options: Sequence[str]) -> str:
        """Upload the spec's folder, start `attrisk run` on the spec, and return the job's id."""
        # It leaves the upload's folder, which Ray deletes and makes again when nodes share a machine.
        run = f'cd / && exec python -P -m attrisk run "$OLDPWD"/{shlex.join([spec.name, *options])}'
        # Anyone who can list jobs can read these, so no secret may ever go here.
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
        if stall_seconds := os.environ.get("ATTRISK_STALL_SECONDS"):
            variables["ATTRISK_STALL_SECONDS"] = stall_seconds
        job = f"attrisk-{uuid.uuid4().hex[:12]}"
        runtime_env = {"working_dir": str(spec.parent), "env_vars": variables}
        # A cluster that has just started answers before its job agent is up.
        patiently = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: "No available agent" in str(error)),
            stop=tenacity.stop_after_delay(OUTAGE_SECONDS),
            wait=tenacity.wait_fixed(POLL_SECONDS),
            reraise=True,
        )
        with self._explained():
            patiently(self._client.submit_job, entrypoint=run, submission_id=job, runtime_env=runtime_env)
        return job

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
            if job is not None and "status code 404" in str(error):
                raise InputError(f"{self.address} has no job {job!r}.") from error
            if isinstance(error, RuntimeError) and "Version check" not in str(error):
                raise RunError(f"Ray refused the request: {str(error).splitlines()[0][:300]}") from error
            raise InputError(
                f"No Ray job server answers at {self.address}.\n"
                "Give the dashboard's address, usually port 8265, and check that its tunnel is open."
            ) from error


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
