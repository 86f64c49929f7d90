"""Start a private Ray instance: on loopback, behind a token, silent, and gone afterwards.

Left alone, Ray listens on the LAN address, asks cloud metadata services where it runs, and keeps what workers
printed in a folder that anyone can read. Turning that off leans on its internals, which a test guards.
"""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import ray
from ray._private import ray_constants

from attrisk.core.errors import RunError
from attrisk.runtime.capacity import gpu_count
from attrisk.runtime.worker import REAL_HOME, THREAD_VARIABLES

_LONGEST_PARENT = 20  # Ray keeps sockets 80 bytes below, and a socket's path ends at about 103


@contextlib.contextmanager
def embedded_ray(cpus: int | None = None, gpus: int | None = None) -> Iterator[None]:
    """Start Ray with so many CPUs and GPUs, or all of them, and connect this process to it."""
    with _private_folder() as (home, cleaner), contextlib.ExitStack() as stack:
        # With this file in HOME, Ray believes it knows its cloud provider, and asks nobody.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        stack.callback(reload_settings)
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        with environment(_settings(home)):
            reload_settings()
            try:
                stack.enter_context(
                    connected(
                        address="local",
                        num_cpus=cpus,
                        num_gpus=gpu_count() if gpus is None else gpus,
                        include_dashboard=False,
                        _temp_dir=str(home / "r"),  # Ray opens this one to everybody
                    )
                )
            except Exception as error:
                reason = str(error).partition("\n")[0]
                raise RunError(f"Ray did not start: {reason}\nTry again, or use --executor local.") from error
        (raylet,) = ray._private.worker._global_node.all_processes["raylet"]
        with contextlib.suppress(BrokenPipeError):
            cleaner.write(b"%d\n" % raylet.process.pid)
        yield


def _settings(home: Path) -> dict[str, str | None]:
    return {
        "HOME": str(home),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_AUTH_TOKEN_PATH": None,
        "RAY_REDIS_ADDRESS": None,
        **dict.fromkeys(THREAD_VARIABLES, "1"),
    }


def reload_settings() -> None:
    """Make Ray read its authentication settings again.

    Ray reads its authentication settings once, and may have done so for an earlier instance.
    """
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def _private_folder() -> Iterator[tuple[Path, IO[bytes]]]:
    """Make Ray's temporary folder, and yield it with the pipe to a process that removes it after a kill."""
    parent = tempfile.gettempdir()
    folder = tempfile.mkdtemp(
        prefix="ar", dir=parent if len(os.fsencode(parent)) <= _LONGEST_PARENT else "/tmp"
    )
    cleaner = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("cleanup.py")), folder],
        env={**os.environ, "PYTHONPATH": str(Path(ray.__file__).with_name("thirdparty_files"))},  # psutil
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert cleaner.stdin is not None
    with cleaner:
        try:
            yield Path(folder), cleaner.stdin
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            cleaner.kill()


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
    """Call `ray.init(**options)`, undo what that does to this process, and shut Ray down at the end."""
    # Ray prints its notices, such as of a lost worker, on standard output, where our results go.
    show_notice = ray._private.worker.print_to_stdstream
    ray._private.worker.print_to_stdstream = lambda *_, **__: None
    try:
        with environment({}), _signals_kept(), _no_uv_upload(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Tip: In future versions of Ray", FutureWarning)  # about GPUs
            # Workers' output stays out of ours: a model may print the records that it is given.
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
        yield
    finally:
        ray.shutdown()
        ray._private.worker.print_to_stdstream = show_notice


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        elif os.environ.get(name) != value:
            os.environ[name] = value


@contextlib.contextmanager
def _signals_kept() -> Iterator[None]:
    """Keep this process's SIGTERM handler and process group.

    Ray takes over SIGTERM, and leaves the process group, so that Ctrl-C misses it under `make`.
    """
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
    """Keep Ray from uploading the working folder.

    Under `uv run`, Ray would copy the working folder, data included, and build the environment again.
    """
    before = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before
