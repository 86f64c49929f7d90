"""What the machines have, what a worker reserves of that, and the refusal of what they can never supply."""

import contextlib
import functools
import os
import subprocess
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from attrisk.core.errors import InputError
from attrisk.core.text import joined
from attrisk.spec.model import Resources

UNLIMITED = sys.maxsize
LEAST_RESERVED = 256 << 20  # smaller estimates reserve no memory, so most audits have one kind of worker
ONE_GPU = 10_000  # Ray's own steps. Shares that are counted in them add up exactly.

WORKERS: ContextVar[int | None] = ContextVar("workers", default=None)
"""The running command's `--workers`, which holds for units in process too."""

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Amount(NamedTuple):
    """Some of each resource. Memory is in bytes, and GPUs in parts of `ONE_GPU`."""

    cpus: int = 0
    memory: int = 0
    gpus: int = 0

    @staticmethod
    def of(asked: Resources) -> "Amount":
        return Amount(asked.cpus or 1, asked.memory or 0, round((asked.gpus or 0) * ONE_GPU))

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(*(own + times * more for own, more in zip(self, other, strict=True)))

    def holds(self, other: "Amount") -> int:
        """Count how many of another amount fit into this one."""
        return max(0, min(own // needed for own, needed in zip(self, other, strict=True) if needed))

    def __str__(self) -> str:
        parts = [f"{self.cpus} CPU{'s' * (self.cpus != 1)}"]
        parts += [f"{self.memory / 2**30:,.2f} GiB"] * (0 < self.memory < UNLIMITED)
        parts += [f"{self.gpus / ONE_GPU:g} GPU{'s' * (self.gpus > ONE_GPU)}"] * (0 < self.gpus < UNLIMITED)
        return joined(parts)


@dataclass(frozen=True)
class Capacity:
    """The nodes that can run units now, of whose CPUs at most `workers` may be used."""

    nodes: tuple[Amount, ...]
    workers: int | None = None
    is_elastic: bool = False
    """Whether to ask for more than there is while units wait, which makes Ray's autoscaler add nodes."""

    @functools.cached_property
    def total(self) -> Amount:
        return self._capped(functools.reduce(Amount.plus, self.nodes, Amount()))

    def most(self, each: Amount) -> Amount:
        """Give how much the workers may ask for in all, while units wait that need so much `each`."""
        has = self.total
        if not self.is_elastic:
            return has
        cpus, gpus = has.cpus + max(each.cpus, has.cpus // 2), has.gpus + max(each.gpus, has.gpus // 2)
        return self._capped(Amount(cpus, UNLIMITED, gpus))

    def most_cpus(self) -> int:
        return self.most(Amount(1)).cpus

    def grant(self, asked: Resources, estimate: int) -> Amount:
        """Give what was asked for, and the rest by an estimate in bytes, as far as one node has it too.

        Fits share out best one to a CPU. Where memory allows fewer, those get the CPUs that would stay idle.
        """
        least, memory = Amount.of(asked), asked.memory or (estimate if estimate >= LEAST_RESERVED else 0)

        def offer(node: Amount) -> Amount:
            at_once = max(node.memory // memory, 1) if memory else node.cpus
            return Amount(asked.cpus or max(node.cpus // at_once, 1), min(memory, node.memory), least.gpus)

        offers = (offer(self._capped(node)) for node in set(self.nodes) if node.holds(least))
        return max(offers, key=lambda one: (one.memory, -one.cpus), default=least)

    def require(self, who_asks: str, asked: Resources, place: str, advice: str) -> None:
        """Refuse what no node has. Without any node, nothing is known yet of those that may come."""
        least = Amount.of(asked)
        problem = f"{who_asks} {least}"
        if self.workers and least.cpus > self.workers:
            raise InputError(
                f"{problem}, but --workers allows {self.workers}.\nLower `cpus`, or raise --workers."
            )
        if self.nodes and not any(node.holds(least) for node in self.nodes):
            largest = max(
                self.nodes,
                key=lambda node: (min(node.gpus, least.gpus), min(node.cpus, least.cpus), node.memory),
            )
            has = "no GPU" if least.gpus and not largest.gpus else largest
            raise InputError(f"{problem}, but {place} has {has}.\nAsk for less in `resources`, or {advice}")

    def _capped(self, amount: Amount) -> Amount:
        return amount._replace(cpus=min(amount.cpus, self.workers or UNLIMITED))


@functools.cache
def this_machine(workers: int | None, *, with_gpus: bool = False) -> Capacity:
    """Give what units have in process. Counting its GPUs may wake them, so that is done only on request."""
    from joblib import cpu_count  # which knows about affinity and container limits

    memory = [UNLIMITED]
    with contextlib.suppress(AttributeError, ValueError):  # Windows does not say
        memory.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for limit in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            memory.append(int(Path(limit).read_text()))
    return Capacity(
        (Amount(int(cpu_count()), min(memory), gpu_count() * ONE_GPU if with_gpus else 0),), workers
    )


def gpu_count() -> int:
    """Count the NVIDIA GPUs that this process may use, without loading CUDA."""
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=True, text=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return 0
    count, visible = (
        sum(line.startswith("GPU ") for line in listed.splitlines()),
        os.environ.get(VISIBLE_GPUS),
    )
    if visible is None:
        return count
    return min(count, sum(one.strip() not in ("", "-1") for one in visible.split(",")))
