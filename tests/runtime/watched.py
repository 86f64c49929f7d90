"""A model that notes each call in a file, and waits or crashes to order. It lies beside the tests' specs.

`CONTROL` is filled in when it is copied there.
"""

import ctypes
import itertools
import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

CONTROL = Path()


def predict(frame):
    # Preflight asks about records from all over the table, and a work unit about neighbours.
    first, last = int(frame["serial"].min()), int(frame["serial"].max())
    if len(frame) > 100 and last - first < len(frame) // 2:
        _in_a_unit(first, last)
    return np.column_stack([1 - chance(frame), chance(frame)])


def chance(frame):
    odds = 2.0 * (frame["secret"] == "yes") + frame["age"] / 20 + np.sin(frame["serial"]) - 3
    return 1 / (1 + np.exp(-odds.to_numpy(float)))


def _in_a_unit(first, last):
    ray = sys.modules.get("ray")
    call = {
        "first": first,
        "last": last,
        "pid": os.getpid(),
        "node": ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else None,
        "code": getattr(sys.modules.get("attrisk"), "__file__", None),
    }
    with (CONTROL / "calls").open("a") as calls:
        calls.write(json.dumps(call) + "\n")
    if (CONTROL / f"crash-{first}").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    if (CONTROL / f"segfault-{first}").exists():
        ctypes.string_at(0)
    if (CONTROL / f"hang-{first}").exists():
        time.sleep(600)
    if (CONTROL / f"hang-in-c-{first}").exists():
        sum(itertools.repeat(0))  # which no signal's handler interrupts
    if (CONTROL / f"hang-in-a-thread-{first}").exists():
        ThreadPoolExecutor().submit(time.sleep, 600).result()  # which Python waits for before it exits
    while any(first >= int(gate.name.removeprefix("hold-")) for gate in CONTROL.glob("hold-*")):
        time.sleep(0.05)
    if (CONTROL / "slow").exists():
        time.sleep(0.03)
