"""The two places where Ray runs units: an actor, or a place in the stream of tasks.

Ray's own retries are off. They count against every call queued behind a crash, and run out before a lost
node is known to be dead.
"""

from typing import Any, Protocol

import ray

from attrisk.runtime.worker import Worker, run_task

Reference = Any
"""A `ray.ObjectRef`."""


class Lane(Protocol):
    """Runs the units that it is sent, in order, on one CPU."""

    starting: Reference | None
    """The reply that says whether it can take units; None once it can."""

    def send(self, unit: bytes) -> Reference: ...

    def close(self, unfinished: list[Reference]) -> None: ...


_Actor = ray.remote(num_cpus=1, max_restarts=0)(Worker)


def _run_task(duty: Any, unit: bytes) -> Any:
    return run_task(duty, unit)


_task = ray.remote(num_cpus=1, max_retries=0)(_run_task)


class ActorLane:
    """A process of its own, which holds its CPU until it is closed."""

    def __init__(self, duty: Reference) -> None:
        self._actor = _Actor.remote()
        self.starting: Reference | None = self._actor.prepare.remote(duty)

    def send(self, unit: bytes) -> Reference:
        return self._actor.run.remote(unit)

    def close(self, unfinished: list[Reference]) -> None:
        ray.kill(self._actor)


class TaskLane:
    """One task at a time, wherever Ray finds a free CPU."""

    starting: Reference | None = None

    def __init__(self, duty: Reference) -> None:
        self._duty = duty

    def send(self, unit: bytes) -> Reference:
        return _task.remote(self._duty, unit)

    def close(self, unfinished: list[Reference]) -> None:
        # Cancelling a task that has just finished can hang or abort this process.
        for reference in ray.wait(unfinished, timeout=0, fetch_local=False)[1] if unfinished else ():
            ray.cancel(reference, force=True)
