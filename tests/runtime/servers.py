"""A real S3 server, a real Ray cluster, and a gateway that fails in front of either. All are on loopback."""

import contextlib
import functools
import http.client
import http.server
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest
from pyarrow import fs

from attrisk.core import locations
from tests.support import require

BUCKET = "audits"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in sockets]


def wait_for(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def with_own_mounts():
    """The start of a command whose mounts no other process sees."""
    prefix = ["unshare", "--mount", "--map-root-user"]
    trial = [*prefix, "mount", "-t", "tmpfs", "tmpfs", tempfile.gettempdir()]
    works = shutil.which("unshare") and subprocess.run(trial, check=False).returncode == 0
    require(works, "this machine gives a process no mounts of its own")
    return prefix


def seaweedfs(folder, address, ports):
    """The command that serves S3 from a folder on eight ports, and the environment that points at it."""
    weed = shutil.which("weed")
    require(weed, "SeaweedFS (`weed`) is not on PATH")
    names = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    key = secrets.token_hex(16)
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": "tests", "secretKey": key}],
        "actions": ["Admin"],
    }
    Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        *(weed, "server", "-s3", "-dir=.", "-s3.config=s3.json"),
        *(f"-ip={address}", f"-ip.bind={address}", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=10MiB"),
        *("-master.peers=none", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    return command, {
        "AWS_ENDPOINT_URL": f"http://{address}:{ports[0]}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": key,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@pytest.fixture(scope="session")
def s3_server():
    """SeaweedFS with one bucket. Gives the environment that points at it."""
    with tempfile.TemporaryDirectory() as folder:
        command, environment = seaweedfs(folder, "127.0.0.1", free_ports(8))
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            with _pointing_at(environment):
                wait_for(lambda: server.poll() is not None or made_bucket(), pause=0.5)
            assert server.poll() is None, "SeaweedFS ended"
            yield environment
        finally:
            server.kill()
            server.wait()


@pytest.fixture(scope="module")
def bucket(s3_server):
    """The server's bucket, with this process's environment pointing at it."""
    with _pointing_at(s3_server):
        yield locations.Location(f"s3://{BUCKET}")


@contextlib.contextmanager
def _pointing_at(environment):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        # For its first 15 seconds the server holds writes back, which is longer than pyarrow waits.
        patch.setattr(fs, "S3FileSystem", functools.partial(fs.S3FileSystem, request_timeout=30))
        yield


def made_bucket():
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    with contextlib.suppress(OSError):
        store = fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
        store.create_dir(f"{BUCKET}/ready")
        return True
    return False


HANG, DROP = "hang", "drop"


class _Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        self.body = self._read_body()
        fault = self.server.fault(self, self._forward) or self._forward()
        self.close_connection = True
        if fault == HANG:
            self.rfile.read()  # until the client gives up
        elif fault != DROP:
            status, headers, body = (fault, {}, b"") if isinstance(fault, int) else fault
            self.send_response_only(status)
            for name, value in {"Content-Length": len(body), **headers, "Connection": "close"}.items():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def _read_body(self):
        """The body as it was sent. Uploads to S3 come in chunks."""
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, size = b"", None
        while size != 0:
            line = self.rfile.readline()
            size = int(line, 16)
            body += line + self.rfile.read(size + 2)
        return body

    def _forward(self):
        with contextlib.closing(http.client.HTTPConnection(self.server.behind)) as connection:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            answer = connection.getresponse()
            return answer.status, dict(answer.headers), answer.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
    protocol_version = "HTTP/1.1"


@contextlib.contextmanager
def gateway(url, fault):
    """Yield the URL of a relay to the server at `url`.

    `fault(request, forward)` returns nothing to let a request through. Otherwise it returns a status, a
    tuple of status, headers and body, `HANG` or `DROP`.
    """
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as server:
        server.behind, server.fault = url and url.removeprefix("http://"), fault
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class RayCluster:
    """A head with no CPU, behind a token. `client` is the environment that a client of it needs."""

    def __init__(self, stack):
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.folder = Path(home)
        self.environment = {
            **os.environ,
            "HOME": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        self.client = {name: one for name, one in self.environment.items() if name != "RAY_AUTH_MODE"}
        ports = free_ports(2)
        self.url = f"http://127.0.0.1:{ports[0]}"
        self._script = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("nodes.py")), *map(str, ports)],
                env=self.environment,
                cwd=home,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self.address = self._answer()
        self.nodes = []

    def have_nodes(self, count):
        while len(self.nodes) < count:
            print("add", file=self._script.stdin, flush=True)
            self.nodes.append(self._answer())

    def _answer(self):
        line = self._script.stdout.readline().strip()
        assert line, "the cluster's script ended"
        return line


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
