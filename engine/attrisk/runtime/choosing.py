"""Picks an executor and opens it. Ray is imported only once it is needed."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Literal

from attrisk.locations import Location
from attrisk.runtime.executor import Executor, LocalExecutor
from attrisk.runtime.shipping import in_a_job

Kind = Literal["local", "ray"]

RAY_OVERHEAD_SECONDS = 12.0  # starting Ray, its workers' imports, and shutting it down
EXTRA_WORKER_YIELD = 0.6  # what each worker after the first adds: CPUs are often threads of one core


def choose(estimated_seconds: float, workers: int | None) -> Kind:
    """The executor that should finish sooner, for work that would take `estimated_seconds` in process."""
    from joblib import cpu_count  # which knows about affinity and container limits

    cpus = sys.maxsize if in_a_job() else int(cpu_count())  # a job's cluster may grow
    if _ray_is_running():
        import ray

        cpus = int(ray.cluster_resources().get("CPU", 0))
    return "ray" if estimated_seconds > break_even_seconds(min(workers or cpus, cpus)) else "local"


def break_even_seconds(workers: int) -> float:
    """The in-process time above which Ray makes up for its start."""
    if workers <= 1:
        return float("inf")
    return RAY_OVERHEAD_SECONDS / (1 - 1 / (1 + EXTRA_WORKER_YIELD * (workers - 1)))


@contextlib.contextmanager
def open_executor(
    kind: Kind, workers: int | None = None, address: str | None = None, storage: Location | None = None
) -> Iterator[Executor]:
    """For `ray`: the Ray that this program has started, else the one at `address`, else a private one.

    `storage` is the folder that units will write to. A node that does not share it is an `InputError`.
    """
    if kind == "local":
        yield LocalExecutor()
        return

    from attrisk.runtime.cluster import joined
    from attrisk.runtime.embedded import embedded_ray
    from attrisk.runtime.ray_executor import RayExecutor
    from attrisk.runtime.visibility import probe_nodes

    if address is None and in_a_job():
        address = "auto"  # a job belongs on the cluster that it was submitted to
    if address is None and not _ray_is_running():
        with embedded_ray(workers):
            yield RayExecutor(workers)
        return
    with contextlib.nullcontext() if address is None or _ray_is_running() else joined(address):
        existing = storage if storage is not None and storage.is_folder() else None
        executor = RayExecutor(workers, elastic=True, storage=existing)
        if storage is not None:
            probe_nodes(storage)
        yield executor


def _ray_is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())
