"""Starts a server on loopback, and talks to it with as little work as a client can."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

STATEROOM = [sys.executable, "-m", "gateway", "serve"]
# Set as for our tests, these would slow a peer that uses OpenMP or BLAS.
THREAD_VARIABLES = ("OMP_WAIT_POLICY", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Stream:
    began: float
    arrivals: list[float]  # of each event that carried text, or the end
    text: str
    tokens: int

    @property
    def first_token_seconds(self) -> float:
        return self.arrivals[0] - self.began

    @property
    def decode_rate(self) -> float:
        return (self.tokens - 1) / (self.arrivals[-1] - self.arrivals[0])


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=1800))

    @contextmanager
    def reply(self, path: str, body: dict[str, Any]) -> Iterator[http.client.HTTPResponse]:
        with self.connect() as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"HTTP {response.status}: {response.read(300)!r}")
            yield response

    def post(self, path: str, **body: Any) -> Any:
        with self.reply(path, body) as response:
            return json.load(response)

    def stream(self, prompt: Any, tokens: int, **fields: Any) -> Stream:
        """A greedy completion of exactly `tokens` tokens, unless the fields say otherwise."""
        body = {
            "prompt": prompt,
            "max_tokens": tokens,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
            **fields,
        }
        began = time.perf_counter()
        with self.reply("/v1/completions", body) as response:
            lines = [(time.perf_counter(), line) for line in response if line[:7] == b"data: {"]
        events = [(at, json.loads(line[6:])) for at, line in lines]
        choices = [(at, choice) for at, event in events for choice in event["choices"]]
        # While a prompt is read, empty chunks keep the stream alive.
        chunks = [(at, c["text"]) for at, c in choices if c["text"] or c.get("finish_reason")]
        text = "".join(text for _, text in chunks)
        count = events[-1][1]["usage"]["completion_tokens"]
        return Stream(began, [at for at, _ in chunks], text, count)

    def total_rate(self, prompts: Sequence[Any], tokens: int) -> float:
        """Tokens a second over streams that start together. Reading the prompts counts as time."""
        with ThreadPoolExecutor(len(prompts)) as pool:
            streams = list(pool.map(lambda prompt: self.stream(prompt, tokens), prompts))
        seconds = max(s.arrivals[-1] for s in streams) - min(s.began for s in streams)
        return sum(stream.tokens for stream in streams) / seconds

    def memory(self, field: str = "VmHWM") -> int:
        """Bytes, from Linux's accounts: VmHWM is the peak resident size, VmRSS the present one."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))

    def is_ready(self) -> bool:
        try:
            with self.connect() as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except OSError:
            return False


@contextmanager
def launch(*command: object, cwd: Path | None = None) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    environment = {name: text for name, text in os.environ.items() if name not in THREAD_VARIABLES}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(arguments, stdout=log, stderr=log, cwd=cwd, env=environment)
        server = Server(process, port)
        try:
            while not server.is_ready():
                if server.process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{arguments} ended:\n{log.read().decode()[-2000:]}")
                time.sleep(0.01)
            yield server
        finally:
            server.process.terminate()
            server.process.wait()
