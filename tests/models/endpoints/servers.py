"""Servers on loopback: a small one that fails to order, and a way to run real ones."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pandas as pd


@dataclass(frozen=True)
class Request:
    path: str
    headers: Message
    body: object
    at: float


@dataclass(frozen=True)
class Response:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    drip: float = 0
    """Seconds between the body's bytes."""
    cut_after: int | None = None


class Server(ThreadingHTTPServer):
    """Answers each POST with the next of `script`, and then with `answer(body)`."""

    def __init__(self, answer=lambda body: {}, metadata=None, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer, self.metadata = answer, metadata
        self.script = deque()
        self.requests, self.fetches = [], []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):  # a client may hang up
            super().handle()

    def do_GET(self):
        self.server.fetches.append(Request(self.path, self.headers, None, time.monotonic()))
        self.send(Response(self.server.metadata) if self.server.metadata else Response(status=404))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(Request(self.path, self.headers, body, time.monotonic()))
        try:
            answer = self.server.script.popleft()
        except IndexError:
            answer = self.server.answer(body)
        self.send(answer if isinstance(answer, Response) else Response(answer))

    def send(self, response):
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.server.closing.wait(response.delay)
        self.close_connection = response.cut_after is not None
        self.send_response(response.status)
        for name, value in {"Content-Length": len(content), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if not response.drip:
            self.wfile.write(content[: response.cut_after])
            return
        for byte in content:
            self.wfile.write(bytes([byte]))
            self.server.closing.wait(response.drip)

    def log_message(self, *_):
        pass


def frame_of(body):
    """The records in an MLflow request."""
    return pd.DataFrame(**body["dataframe_split"])


def serving(predict):
    """What an MLflow server answers for a function of a frame."""
    return lambda body: {"predictions": predict(frame_of(body)).tolist()}


@contextlib.contextmanager
def running(command, ready_urls, folder, **environment):
    """A server program, from when it is ready. Its whole process group ends with the block."""
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, **environment},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 300
        with httpx.Client(trust_env=False) as client:
            while not all(_is_ready(client, url) for url in ready_urls):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_ready(client, url):
    try:
        return client.get(url).status_code == 200
    except httpx.HTTPError:
        return False
