"""Run work units on Ray, in a pool of actors. Join a cluster, and check that it sees the run folder.

One pool serves every kind of unit. Actors that hold every CPU would leave tasks waiting for ever, and ending
them in between would cost each worker its imports and its model.
"""

import contextlib
import logging
import os
import socket
import sys
import time
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from attrisk.core.errors import AttriskError, InputError, RunError, passing_fault, raise_if_passing
from attrisk.core.locations import PROBE_NAME, Location
from attrisk.runtime.capacity import ONE_GPU, UNLIMITED, Amount, Capacity
from attrisk.runtime.embedded import connected, environment, reload_settings
from attrisk.runtime.pool import TICK_SECONDS, Pool, Shared, in_a_job
from attrisk.runtime.watchdog import stall_seconds
from attrisk.runtime.worker import OUT_OF_MEMORY, Failure, Worker, WorkerContext, WorkerMessage
from attrisk.spec.model import Resources

PACKAGE = Path(__file__).parent.parent
"""With this, nodes need attrisk's dependencies but not attrisk, and all of them run one version."""

TOKEN_ADVICE = "Set RAY_AUTH_TOKEN to the cluster's token, or RAY_AUTH_MODE=disabled if it has none."

PROBE_SECONDS = 120.0

Reference = Any
"""A `ray.ObjectRef`."""

_Actor = ray.remote(max_restarts=0)(Worker)
_DIED = "its worker died, from a crash in native code, a lack of memory or the loss of its node"

_log = logging.getLogger("attrisk")


class ActorSlot:
    """A process of its own, which holds what it has reserved until it is closed."""

    def __init__(self, amount: Amount, context_of: Callable[[Shared[Any]], Reference], folder: Path) -> None:
        self._actor = _Actor.options(
            num_cpus=amount.cpus, memory=amount.memory or None, num_gpus=amount.gpus / ONE_GPU
        ).remote()
        self._context_of = context_of
        module_path = tuple(str(folder / one) for one in sys.path)
        self.started = _message_of(self._actor.start.remote(module_path, str(folder), bool(amount.gpus)))

    def send(self, shared: Shared[Any], unit: bytes, threads: int) -> Future[WorkerMessage]:
        return _message_of(self._actor.run.remote(self._context_of(shared), unit, threads))

    def close(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)


def _message_of(call: Reference) -> Future[WorkerMessage]:
    """Await a call's message, in which a worker's death is a `Failure`."""
    message: Future[WorkerMessage] = Future()

    def arrive(done: Future[WorkerMessage]) -> None:
        if (error := done.exception()) is None:
            message.set_result(done.result())
        else:
            summary = OUT_OF_MEMORY if isinstance(error, ray.exceptions.OutOfMemoryError) else _DIED
            message.set_result(Failure(summary, str(error), has_died=True))

    call.future().add_done_callback(arrive)
    return message


class RayCluster:
    """The Ray that this process is connected to, with a pool on up to `workers` CPUs or on all.

    An `elastic` cluster is not attrisk's own, and may gain nodes.
    """

    def __init__(self, workers: int | None = None, *, elastic: bool = False) -> None:
        self._workers, self._elastic = workers, elastic
        self._storage: Location | None = None
        self._contexts: weakref.WeakKeyDictionary[Shared[Any], Reference] = weakref.WeakKeyDictionary()
        self._counted, self._counted_at = Capacity(()), -float("inf")
        folder = Path.cwd()
        self.pool = Pool(
            lambda amount: ActorSlot(amount, self._context_of, folder), self._capacity, stall_seconds()
        )
        if not self._capacity().nodes:
            _log.warning(
                "The Ray cluster has no CPU for work. Waiting for a worker node; "
                "if none comes, read the autoscaler's log (`ray status`)."
            )

    def write_to(self, storage: Location) -> None:
        """Check that the nodes share a folder. One that joins later checks for itself."""
        self._storage = storage if storage.is_folder() else None
        probe_nodes(storage)

    def require(self, who_asks: str, asked: Resources) -> None:
        """Refuse what neither a node has, nor any that an autoscaler may add."""
        nodes = (*self._capacity().nodes, *(_node_types() if self._elastic else ()))
        fix = "give the cluster a larger node" if self._elastic else "use a cluster or --executor local"
        note = " Ray offers about 70% of a node's free memory to workers." if asked.memory else ""
        Capacity(nodes, self._workers).require(who_asks, asked, "Ray's largest node", f"{fix}.{note}")

    def _context_of(self, shared: Shared[Any]) -> Reference:
        storage, set_up = self._storage, shared.set_up

        def checked_set_up() -> Any:
            if storage is not None:
                require_visible(storage)
            return set_up()

        if shared not in self._contexts:
            pickled = np.frombuffer(cloudpickle.dumps(checked_set_up), np.uint8)
            self._contexts[shared] = ray.put(
                WorkerContext(shared.key, shared.holds_model, pickled, bool(shared.needs.asked.gpus))
            )
        return self._contexts[shared]

    def _capacity(self) -> Capacity:
        if time.monotonic() - self._counted_at > TICK_SECONDS:
            nodes = (_amount(node["Resources"], 0) for node in ray.nodes() if node["Alive"])
            self._counted = Capacity(tuple(one for one in nodes if one.cpus), self._workers, self._elastic)
            self._counted_at = time.monotonic()
        return self._counted


def _amount(resources: Mapping[str, float], unstated: int) -> Amount:
    """Read a node's resources. One that states its CPUs has no GPU unless it says so."""
    gpus = resources.get("GPU", 0) * ONE_GPU if {"CPU", "GPU"} & set(resources) else unstated
    return Amount(int(resources.get("CPU", unstated)), int(resources.get("memory", unstated)), int(gpus))


def _node_types() -> list[Amount]:
    """List the nodes that an autoscaler may add. What it does not say of them is taken to be unlimited.

    Ray has a place for them in its GCS, which its own autoscalers leave empty. `ray up` leaves the cluster's
    file on the head, where jobs run. KubeRay only labels each node with its group.
    """
    config = ray._private.state.state.get_cluster_config()
    types = [one.resources for one in config.node_group_configs if one.max_count] if config else None
    if types is None:
        with contextlib.suppress(OSError, RuntimeError, LookupError, TypeError, yaml.YAMLError):
            listed = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_bytes())
            groups = listed["available_node_types"].values()
            types = [one.get("resources") or {} for one in groups if one.get("max_workers") != 0]
    if types is None:
        types = [{} for node in ray.nodes() if "ray.io/node-group" in node["Labels"]]
    return [amount for one in types if (amount := _amount(one, UNLIMITED)).cpus]


@contextlib.contextmanager
def sending_token() -> Iterator[None]:
    """Have Ray send the user's token, if there is one. Ray 2.52 does so only with `RAY_AUTH_MODE=token`."""
    has_token = (
        os.environ.get("RAY_AUTH_TOKEN")
        or os.environ.get("RAY_AUTH_TOKEN_PATH")
        or os.access(os.path.expanduser("~/.ray/auth_token"), os.R_OK)  # noqa: PTH111  # there may be no home
    )
    with contextlib.ExitStack() as stack:
        if has_token and "RAY_AUTH_MODE" not in os.environ and not ray.is_initialized():
            stack.callback(reload_settings)
            stack.enter_context(environment({"RAY_AUTH_MODE": "token"}))
            reload_settings()
        yield


@contextlib.contextmanager
def joined(address: str) -> Iterator[None]:
    """Connect to the cluster whose head is at `host:port`, or with `auto` to the one on this machine."""
    if address != "auto":
        _require_listening(address)
    # A job has brought its code already, and Ray refuses to merge two lists of modules.
    runtime_env = None if in_a_job() else {"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}
    with sending_token(), contextlib.ExitStack() as stack:
        try:
            stack.enter_context(connected(address=address, runtime_env=runtime_env))
        except ray.exceptions.AuthenticationError as error:
            raise InputError(f"The token for {address} is missing or wrong.\n{TOKEN_ADVICE}") from error
        except (ConnectionError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            if not reason:  # how older versions of Ray report a wrong token
                raise InputError(
                    f"The Ray cluster at {address} did not let us in.\n{TOKEN_ADVICE}"
                ) from error
            raise InputError(
                f"Cannot join the Ray cluster at {address}: {reason}\n"
                "Run this on one of its nodes, with their Ray and Python versions, or use `attrisk submit`."
            ) from error
        yield


def _require_listening(address: str) -> None:
    """Refuse an address at which nothing listens. Ray itself would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(
            f"--address takes `auto` or the head's host:port, such as 10.0.0.5:6379, not {address!r}.\n"
            "For a dashboard's http:// address, use `attrisk submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise_if_passing(error, f"The Ray cluster at {address}")
        raise InputError(
            f"No Ray cluster answers at {address} ({error.strerror or error}). Check its host and port."
        ) from error


def probe_nodes(storage: Location) -> None:
    """Have each node that can run units read a fresh file in `storage`, and write beside it."""
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if storage.is_local and set(nodes) <= {ray.get_runtime_context().get_node_id()}:
        return
    probe, token = storage / PROBE_NAME, uuid.uuid4().hex.encode()
    task = ray.remote(num_cpus=0, max_retries=0)(_shares)
    try:
        probe.make_folder()
        (probe / "driver").write_bytes(token)
        calls = [
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
                probe, token, node
            )
            for node in nodes
        ]
        # A node that is slow or lost is the pool's business. Only a plain "no" stops the run.
        for call in ray.wait(calls, num_returns=len(calls), timeout=PROBE_SECONDS)[0] if calls else ():
            try:
                refusal = ray.get(call)
            except ray.exceptions.RayError:
                continue
            if refusal is not None:
                raise refusal
    finally:
        probe.remove()


def require_visible(storage: Location) -> None:
    """Check that a worker sees the storage, since its node may have joined after the probe."""
    try:
        visible = storage.is_folder()
    except OSError as error:
        raise _refusal(storage, "see", error) from None
    if not visible:
        raise _refusal(storage, "see")


def _shares(probe: Location, token: bytes, node: str) -> AttriskError | None:
    verb = "see"
    try:
        if (probe / "driver").read_bytes() == token:
            verb = "write to"
            (probe / node).write_bytes(token)
            return None
    except (OSError, InputError) as error:
        return _refusal(probe.parent, verb, error)
    return _refusal(probe.parent, verb)


def _refusal(storage: Location, verb: str, error: Exception | None = None) -> AttriskError:
    problem = f"The Ray node on {socket.gethostname()} cannot {verb} {storage}"
    fix = (
        "Put the run folder on s3://, or on a path that every node mounts."
        if storage.is_local
        else "Give every node the credentials, and the AWS_REGION or AWS_ENDPOINT_URL, that this one has."
    )
    if fault := passing_fault(error):
        return RunError(f"{problem} for now ({fault}). The same command resumes.\nIf it lasts: {fix}")
    return InputError(f"{problem}.\n{fix}")
