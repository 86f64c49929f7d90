"""Separate hosts on one Linux machine: a Ray head, two workers and SeaweedFS, joined by a bridge.

Each has its own network, name, processes, /tmp, /dev/shm and home, and none can import attrisk. The bridge
lies in a new network namespace that leads nowhere else. So does the user's desk, which has the test's files.
Everything ends with the test's process, whose pipes keep the hosts alive.
"""

import contextlib
import json
import os
import pickle
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

import attrisk
from tests.runtime.servers import made_bucket, seaweedfs, wait_for
from tests.support import ROOT, require

ADDRESSES = {name: f"192.0.2.{n}" for n, name in enumerate(("desk", "store", "head", "one", "two"), start=1)}
GCS, DASHBOARD = f"{ADDRESSES['head']}:6379", f"http://{ADDRESSES['head']}:8265"

# The head declares a node dead after about 8 seconds of silence.
_HEALTH_CHECK = {"initial_delay_ms": 0, "period_ms": 500, "timeout_ms": 2_000, "failure_threshold": 3}
_NEW_NETWORK = ["unshare", "--map-root-user", "--net"]
_ANSWERING = """
import pickle, sys
while sys.stdin.buffer.peek():
    function, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(function(*arguments), sys.stdout.buffer)
    sys.stdout.flush()
"""


def _entering(process, *kinds):
    return ["nsenter", f"--target={process}", "--user", "--preserve-credentials", *kinds]


def _held(stack, command, script):
    """Run a script in new namespaces, and keep those until the stack is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    whole = f"read -r pid _ </proc/self/stat\n{script}\necho $pid\nread -r _"
    holder = stack.enter_context(subprocess.Popen([*command, "sh", "-ec", whole], **pipes))
    return int(holder.stdout.readline())


class Started:
    """A command that is running, with its output in a file."""

    def __init__(self, stack, command, log, **options):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options
            )
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)

    @property
    def output(self):
        return self._log.read_text()

    def wait(self):
        return self.process.wait(300)

    def until(self, condition):
        """Wait for something that must happen while it runs."""
        found = wait_for(lambda: self.process.poll() is not None or condition(), pause=0.2)
        assert self.process.poll() is None, self.output
        return found


class Host:
    """A machine. `disk` is the folder that it sees as /tmp."""

    def __init__(self, hosts, name):
        self._hosts, self.name, self.address, self.disk = hosts, name, ADDRESSES[name], hosts.folder / name
        (self.disk / "home").mkdir(parents=True)
        # With this file, Ray asks no cloud's metadata service.
        (self.disk / "home/ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        (self.disk / "hosts").write_text(f"127.0.0.1 localhost\n{self.address} {name}\n")
        script = [
            *(["hostname", name], ["mount", "--bind", self.disk / "hosts", "/etc/hosts"]),
            *(["mount", "-t", "proc", "proc", "/proc"], ["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"]),
        ]
        for needed in map(Path, (sys.prefix, sys.base_prefix, Path(shutil.which("weed")).resolve().parent)):
            if needed.is_relative_to("/tmp"):
                (place := self.disk / needed.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
                script.append(["mount", "--bind", needed, place])
        script.append(["mount", "--rbind", self.disk, "/tmp"])
        lines = [shlex.join(map(str, line)) for line in script]
        lines += [f"[ ! -d {one} ] || mount -t tmpfs tmpfs {one}" for one in map(shlex.quote, hosts.hidden)]
        new = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork"]
        self._process = _held(hosts.stack, [*_entering(hosts.switch), *new], "\n".join(lines))
        self.network = _entering(self._process, "--net")
        _ip(hosts.network, f"link add name {name} type veth peer name eth0 netns {self._process}")
        _ip(hosts.network, f"link set {name} master switch up")
        _ip(self.network, "link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def start(self, *command, **variables):
        inside = [*self.network, "--mount", "--uts", "--ipc", "--pid", "env", "--chdir=/tmp", *command]
        return self._hosts.started(inside, self._hosts.environment | {"HOME": "/tmp/home"} | variables)

    def reaches(self, other):
        """Whether the other host refuses a connection within two seconds, as one that is there does."""
        knock = f"import socket; socket.create_connection(('{other.address}', 9), 2)"
        tried = subprocess.run(
            [*self.network, sys.executable, "-Sc", knock], capture_output=True, check=False
        )
        return b"ConnectionRefusedError" in tried.stderr

    def cut_off(self):
        """Pull its cable at the switch."""
        _ip(self._hosts.network, f"link set {self.name} down")

    def let_back_in(self):
        _ip(self._hosts.network, f"link set {self.name} up")


def _ip(network, *commands):
    subprocess.run([*network, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Hosts:
    """The whole site. `stack` takes it down."""

    def __init__(self, stack, folder):
        trial = [*_NEW_NETWORK, "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c"]
        trial.append("ip link add switch type bridge && ip link add near type veth peer name far")
        works = all(map(shutil.which, ("unshare", "nsenter", "ip"))) and not subprocess.call(trial)
        require(works, "this machine gives a process no network of its own")
        self.stack, self.folder = stack, folder
        self._commands = stack.enter_context(contextlib.ExitStack())  # which end with their hosts
        (folder / "store").mkdir()
        self._weed, s3 = seaweedfs(folder / "store", ADDRESSES["store"], range(8333, 8341))
        self.environment = s3 | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_raylet_liveness_self_check_interval_ms": "1000",
            "RAY_USAGE_STATS_ENABLED": "0",
            **{f"RAY_health_check_{name}": str(value) for name, value in _HEALTH_CHECK.items()},
        }
        self.hidden = [*self._copies_of_attrisk(), str(folder.parent), str(ROOT / "tests")]
        self.switch = _held(stack, _NEW_NETWORK, "")
        self.network = _entering(self.switch, "--net")
        _ip(self.network, "link set lo up", "link add switch type bridge", "link set switch up")
        _ip(self.network, f"address add {ADDRESSES['desk']}/24 dev switch")
        self.store, self.head, *self.workers = (Host(self, name) for name in list(ADDRESSES)[1:])
        self.raylets = {}

    def boot(self):
        """Start the store and the head."""
        self.start_store()
        head = self._start_ray(self.head, 0, "--head", f"--dashboard-host={self.head.address}")
        self._at_store = self._answering(self.store.network)
        head.until(lambda: "Ray runtime started" in head.output)
        self._at_desk = self._answering(self.network)
        wait_for(lambda: self.at_store(made_bucket), pause=0.5)

    def _copies_of_attrisk(self):
        find = "from importlib.util import find_spec as f; print(*f('attrisk').submodule_search_locations)"
        found = subprocess.run([sys.executable, "-Pc", find], env={}, capture_output=True, check=False)
        return filter(None, {*attrisk.__path__, found.stdout.decode().strip()})

    def started(self, command, environment):
        log = Path(tempfile.mkdtemp(dir=self.folder, prefix="log-"), "output")
        return Started(self._commands, command, log, env=environment)

    def start_store(self):
        self._server = self.store.start(*self._weed)

    def kill_store(self):
        """Kill SeaweedFS, so that its host refuses connections."""
        (weed,) = psutil.Process(self._server.process.pid).children()
        weed.kill()
        self._server.wait()

    def _start_ray(self, host, cpus, *options):
        sizes = [f"--num-cpus={cpus}", f"--object-store-memory={200 << 20}"]
        return host.start("ray", "start", "--block", f"--node-ip-address={host.address}", *sizes, *options)

    def have_workers(self):
        """Start Ray on each worker where it is not running, as a node's supervisor would."""
        for worker in self.workers:
            if worker not in self.raylets or self.raylets[worker].process.poll() is not None:
                self.raylets[worker] = self._start_ray(worker, 1, f"--address={GCS}")
        wait_for(lambda: len(self.nodes()) == 1 + len(self.workers), pause=0.5)

    @property
    def _with_our_code(self):
        path = os.pathsep.join([str(Path(attrisk.__file__).parents[1]), str(ROOT)])
        return self.environment | {"PYTHONPATH": path, "HOME": str(self.folder)}

    def attrisk(self, *arguments, **variables):
        """Start the command at the desk, which has the token and no key to the store."""
        environment = {name: one for name, one in self._with_our_code.items() if not name.startswith("AWS_")}
        return self.started(
            [*self.network, sys.executable, "-m", "attrisk", *arguments], environment | variables
        )

    def submit(self, *arguments):
        return self.attrisk("submit", "--address", DASHBOARD, *arguments)

    def _answering(self, network):
        command, pipes = [*network, sys.executable, "-Pc", _ANSWERING], subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipes, stdout=pipes, env=self._with_our_code)
        self.stack.enter_context(process)

        def call(function, *arguments):
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        return call

    def at_store(self, function, *arguments):
        """Call a function at the store's own address, which it reaches even when it is cut off."""
        return self._at_store(function, *arguments)

    def nodes(self):
        """The id of each living node, by its host's address."""
        listed = self._at_desk(_dashboard, "/api/v0/nodes")["data"]["result"]["result"]
        return {node["node_ip"]: node["node_id"] for node in listed if node["state"] == "ALIVE"}


def _dashboard(path):
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    with urlopen(Request(DASHBOARD + path, headers=token), timeout=60) as answer:
        return json.load(answer)


def copy(source, destination):
    for name in source.files():
        (destination / name).parent.make_folder()
        (destination / name).create((source / name).read_bytes())


def stamps(folder):
    """Each committed unit's file below a folder, with its size and time."""
    names = filter(re.compile(r"-[0-9a-f]{8}\.(parquet|lz4)$").search, folder.files())
    return {name: (folder / name).stamp() for name in names}
