"""Connects this process to Ray, and undoes what `ray.init` does to the process."""

import contextlib
import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import ray
from ray._private import ray_constants


@contextlib.contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables, or unset them with None. Afterwards the whole environment is as it was."""
    before = dict(os.environ)
    _set(changes)
    try:
        yield
    finally:
        _set({name: before.get(name) for name in {*before, *os.environ}})


@contextlib.contextmanager
def connected(**options: Any) -> Iterator[None]:
    """`ray.init(**options)`, and `ray.shutdown()` at the end."""
    try:
        with environment({}), _signals_kept(), _no_uv_upload(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Tip: In future versions of Ray", FutureWarning)  # about GPUs
            # Workers' output stays out of ours: a model may print the records that it is given.
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
        yield
    finally:
        ray.shutdown()


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        elif os.environ.get(name) != value:
            os.environ[name] = value


@contextlib.contextmanager
def _signals_kept() -> Iterator[None]:
    """Ray takes over SIGTERM, and leaves the process group, so that Ctrl-C misses it under `make`."""
    group, handler = os.getpgrp(), signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if os.getpgrp() != group:
            with contextlib.suppress(OSError):
                os.setpgid(0, group)
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _no_uv_upload() -> Iterator[None]:
    """Under `uv run`, Ray would copy the working folder, data included, and build the environment again."""
    before = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before
