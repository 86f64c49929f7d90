"""The interface through which work units run, and the choice between this process and Ray.

Ray is imported only once it is chosen.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Self

from attrisk.core.errors import InputError
from attrisk.core.locations import Location
from attrisk.runtime.capacity import LEAST_RESERVED, WORKERS, this_machine
from attrisk.runtime.pool import Pool, Shared, State, Unit, UnitResult, in_a_job
from attrisk.spec.model import ModelSpec, Resources

ExecutorKind = Literal["local", "ray"]

RAY_OVERHEAD_SECONDS = 12.0  # starting Ray, its workers' imports, and shutting it down
EXTRA_WORKER_YIELD = 0.6  # what each worker after the first adds: CPUs are often threads of one core


@dataclass(frozen=True)
class Executor:
    """Runs work units and yields each one's result once, in any order.

    Units are drawn lazily, a few at a time, so a generator of shards never fills memory. A unit may run
    more than once after a fault. An `AttriskError` raised by a unit reaches the caller as it is, without
    retries. `str(unit)` names a unit in errors, so it must hold no record's values.
    """

    pool: Pool | None = None
    """Its workers, which a graph of units runs on; None if units run in this process, one by one."""
    probe: Callable[[Location], None] | None = None
    """Tries a folder on the workers' nodes, where those may be other machines."""
    check_nodes: Callable[[str, Resources], None] | None = None
    """Refuses a model's resources if Ray can never supply them."""

    def map(
        self, shared: Shared[State], work: Callable[[State, Unit], UnitResult], units: Iterable[Unit]
    ) -> Iterator[UnitResult]:
        """Run some independent units, each with what `shared` needs. Its state is sent to each node once."""

        def run_here(unit: Unit) -> UnitResult:
            with shared.needs.in_process():
                return work(shared.state, unit)

        return self.pool.map(shared, work, units) if self.pool else (run_here(unit) for unit in units)

    def as_tasks(
        self, shared: State, work: Callable[[State, Unit], UnitResult], units: Iterable[Unit]
    ) -> Iterator[UnitResult]:
        """Do the same with a plain state, and one CPU for each unit."""
        return self.map(Shared.of(shared), work, units)

    def write_to(self, storage: Location) -> None:
        """Check that every worker shares a folder that units will write to, or raise `InputError`."""
        if self.probe:
            self.probe(storage)


IN_PROCESS = Executor()


@dataclass(frozen=True)
class Execution:
    """The user's choice of executor: `auto`, `local` or `ray`."""

    executor: str = "auto"
    workers: int | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        if self.executor not in ("auto", "local", "ray"):
            raise InputError(f"There is no executor {self.executor!r}. Choose 'auto', 'local' or 'ray'.")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers must be 1 or more, not {self.workers}.")
        if self.address and self.executor == "local":
            raise InputError("The local executor cannot use a cluster's address. Leave one of the two out.")

    def kind(self, estimated_seconds: float) -> ExecutorKind:
        """Choose the executor for work that would take this long in process."""
        if self.executor == "auto" and not self.address:
            return choose_executor(estimated_seconds, self.workers)
        return "local" if self.executor == "local" else "ray"

    def open(self, estimated_seconds: float, storage: Location | None) -> AbstractContextManager[Executor]:
        """Open the executor for work that would take this long in process, and that writes to `storage`."""
        return open_executor(self.kind(estimated_seconds), self.workers, self.address, storage)


class Workers(contextlib.ExitStack):
    """One command's executor. Ray starts when the first stage finds it worthwhile, and stays to the end.

    A command that runs about so many `audits` gains that much more from starting it.
    """

    def __init__(self, execution: Execution, audits: int = 1) -> None:
        super().__init__()
        self._execution, self._audits = execution, audits
        self._started: Executor | None = None

    def __enter__(self) -> Self:
        self.callback(WORKERS.reset, WORKERS.set(self._execution.workers))
        return self

    def kind(self, estimated_seconds: float) -> ExecutorKind:
        return "ray" if self._started else self._execution.kind(estimated_seconds * self._audits)

    def require(
        self, models: Mapping[str, ModelSpec], estimated_seconds: float = 0, least: Mapping[str, int] = {}
    ) -> None:
        """Raise `InputError` if a model asks for resources that its work can never get.

        They are reserved on the cluster if there is one, however short the work. A model that asks for no
        memory is held to the `least` that the plan knows it to need.
        """
        asked = {f"models.{name}.resources asks for": one.resources for name, one in models.items()}
        for name, memory in least.items():
            if memory >= LEAST_RESERVED and not models[name].resources.memory:
                asked[f"A fit of {name!r} on all its records takes at least"] = Resources(memory=memory)
        asked = {who: one for who, one in asked.items() if one != Resources()}
        if not asked:
            return
        chosen = self._execution
        if not self._started and chosen.executor != "local" and (in_a_job() or _ray_is_running()):
            self._started = self.enter_context(open_executor("ray", chosen.workers, chosen.address))
        check_nodes = self.for_reading(estimated_seconds).check_nodes
        for who, resources in asked.items():
            if check_nodes:
                check_nodes(who, resources)
            else:
                here = this_machine(chosen.workers, with_gpus=bool(resources.gpus))
                here.require(who, resources, "this machine", "use a cluster.")

    def for_reading(self, estimated_seconds: float) -> Executor:
        """Give the executor for work that writes nothing, and would take this long in process."""
        if self._started is None and self.kind(estimated_seconds) == "ray":
            self._started = self.enter_context(self._execution.open(estimated_seconds * self._audits, None))
        return self._started or IN_PROCESS

    def for_writing(self, estimated_seconds: float, storage: Location) -> AbstractContextManager[Executor]:
        """Open the executor for work that writes to `storage`."""
        if self._audits > 1:
            self.for_reading(estimated_seconds)
        if self._started is None:
            return self._execution.open(estimated_seconds, storage)
        self._started.write_to(storage)
        return contextlib.nullcontext(self._started)


def choose_executor(estimated_seconds: float, workers: int | None) -> ExecutorKind:
    """Choose the executor that should finish sooner, given the work's time in process."""
    from joblib import cpu_count  # which knows about affinity and container limits

    cpus = sys.maxsize if in_a_job() else int(cpu_count())  # a job's cluster may grow
    if _ray_is_running():
        import ray

        cpus = int(ray.cluster_resources().get("CPU", 0))
    return "ray" if estimated_seconds > break_even_seconds(min(workers or cpus, cpus)) else "local"


def break_even_seconds(workers: int) -> float:
    """Estimate the in-process time above which Ray makes up for its start."""
    if workers <= 1:
        return float("inf")
    return RAY_OVERHEAD_SECONDS / (1 - 1 / (1 + EXTRA_WORKER_YIELD * (workers - 1)))


@contextlib.contextmanager
def open_executor(
    kind: ExecutorKind,
    workers: int | None = None,
    address: str | None = None,
    storage: Location | None = None,
) -> Iterator[Executor]:
    """Open an executor, and close it at the end.

    For `ray` that is the Ray which this program has started, else the one at `address`, else a private one.

    `storage` is the folder that units will write to. A node that does not share it is an `InputError`.
    """
    if kind == "local":
        yield IN_PROCESS
        return

    from attrisk.runtime.embedded import embedded_ray
    from attrisk.runtime.ray_executor import RayCluster, joined

    if address is None and in_a_job():
        address = "auto"  # a job belongs on the cluster that it was submitted to
    if address is None and not _ray_is_running():
        with embedded_ray(workers), contextlib.closing((cluster := RayCluster(workers)).pool):
            yield Executor(cluster.pool, check_nodes=cluster.require)
        return
    with contextlib.nullcontext() if address is None or _ray_is_running() else joined(address):
        cluster = RayCluster(workers, elastic=True)
        executor = Executor(cluster.pool, cluster.write_to, cluster.require)
        if storage is not None:
            executor.write_to(storage)
        with contextlib.closing(cluster.pool):
            yield executor


def _ray_is_running() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())
