"""A Ray instance of our own: on loopback, behind a token, silent, and gone afterwards.

Left alone, Ray listens on the LAN address, asks cloud metadata services where it runs, and keeps what workers
printed in a folder that anyone can read. Turning that off leans on its internals, which a test guards.
"""

import contextlib
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import ray
from ray._private import ray_constants

from attrisk.errors import RunError
from attrisk.runtime.session import connected, environment
from attrisk.runtime.worker import REAL_HOME

_LONGEST_PARENT = 20  # Ray keeps sockets 80 bytes below, and a socket's path ends at about 103


@contextlib.contextmanager
def embedded_ray(cpus: int | None = None) -> Iterator[None]:
    """Start Ray with `cpus` CPUs, or all of them, and connect this process to it."""
    with _private_folder() as (home, sweeper), contextlib.ExitStack() as stack:
        # With this file in HOME, Ray believes it knows its cloud provider, and asks nobody.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        stack.callback(_reload_settings)
        stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        with environment(_settings(home)):
            _reload_settings()
            try:
                stack.enter_context(
                    connected(
                        address="local",
                        num_cpus=cpus,
                        num_gpus=0,
                        include_dashboard=False,
                        _temp_dir=str(home / "r"),  # Ray opens this one to everybody
                    )
                )
            except Exception as error:
                reason = str(error).partition("\n")[0]
                raise RunError(f"Ray did not start: {reason}\nTry again, or use --executor local.") from error
        (raylet,) = ray._private.worker._global_node.all_processes["raylet"]
        with contextlib.suppress(BrokenPipeError):
            sweeper.write(b"%d\n" % raylet.process.pid)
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
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    }


def _reload_settings() -> None:
    """Ray reads its authentication settings once, and may have done so for an earlier instance."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def _private_folder() -> Iterator[tuple[Path, IO[bytes]]]:
    """A folder that goes even if this process is killed, and the input of the script that sees to that."""
    parent = tempfile.gettempdir()
    folder = tempfile.mkdtemp(
        prefix="ar", dir=parent if len(os.fsencode(parent)) <= _LONGEST_PARENT else "/tmp"
    )
    sweeper = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("sweeper.py")), folder],
        env={**os.environ, "PYTHONPATH": str(Path(ray.__file__).with_name("thirdparty_files"))},  # psutil
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    assert sweeper.stdin is not None
    with sweeper:
        try:
            yield Path(folder), sweeper.stdin
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            sweeper.kill()
