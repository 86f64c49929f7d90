"""Checks that a cluster's nodes share the run folder, before any work is lost to one that does not."""

import socket
import uuid

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from attrisk.errors import InputError
from attrisk.locations import Location

PROBE_NAME = "_probe"
PROBE_SECONDS = 120.0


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
    """The lighter check that each worker makes, since its node may have joined after the probe."""
    try:
        visible = storage.is_folder()
    except OSError:
        visible = False
    if not visible:
        raise _refusal(storage, "see")


def _shares(probe: Location, token: bytes, node: str) -> InputError | None:
    verb = "see"
    try:
        if (probe / "driver").read_bytes() == token:
            verb = "write to"
            (probe / node).write_bytes(token)
            return None
    except (OSError, InputError):
        pass
    return _refusal(probe.parent, verb)


def _refusal(storage: Location, verb: str) -> InputError:
    fix = (
        "Put the run folder on s3://, or on a path that every node mounts."
        if storage.is_local
        else "Give every node the credentials, and the AWS_REGION or AWS_ENDPOINT_URL, that this one has."
    )
    return InputError(f"The Ray node on {socket.gethostname()} cannot {verb} {storage}.\n{fix}")
