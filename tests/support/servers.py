"""Real servers on loopback: in a thread for made-up models, or as the user's own process."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from backends.system.hardware import Hardware
from gateway.catalog.catalog import Catalog, Entry
from gateway.cli.serve import private_server
from gateway.settings import Settings
from tests.support.engines import ROOMY

COMMAND = [sys.executable, "-m", "gateway"]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def user(text):
    return [{"role": "user", "content": text}]


def events(response):
    """The JSON events of a stream that ended properly."""
    assert response.status_code == 200, response.text
    *data, last = (line[6:] for line in response.text.split("\n") if line.startswith("data: "))
    assert last == "[DONE]"
    return [json.loads(item) for item in data]


def refusal(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=180, trust_env=False)
        self.url = url

    def chat(self, messages="Hello", **fields):
        messages = user(messages) if isinstance(messages, str) else messages
        body = {"messages": messages, "temperature": 0, "max_tokens": 16, **fields}
        return self.post("/v1/chat/completions", json=body)

    def complete(self, prompt="Hello", **fields):
        return self.post("/v1/completions", json={"prompt": prompt, "temperature": 0, **fields})

    def said(self, messages="Hello", **fields):
        return first_choice(self.chat(messages, **fields))["message"]["content"]

    def text(self, prompt="Hello", **fields):
        return first_choice(self.complete(prompt, **fields))["text"]

    def send_and_hold(self, path, body):
        """Sends a request on a socket of its own, and reads nothing."""
        content = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
        connection = socket.create_connection((self.base_url.host, self.base_url.port))
        connection.sendall(head.encode() + content)
        return connection


def first_choice(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]


@contextmanager
def serve_models(*models, limits=ROOMY, **settings):
    entries = [Entry(model.name, model.kind, 0, None, model) for model in models]
    with serve_catalog(Catalog(entries, limits, Hardware(1), Settings(**settings))) as client:
        yield client


@contextmanager
def serve_catalog(catalog):
    with (
        private_server(catalog) as server,
        Client(server.url) as client,
    ):
        client.server, client.engine = server, server.engine
        client.catalog = catalog
        yield client


@contextmanager
def serve_process(*arguments, command=COMMAND, env=None, cwd=None):
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as output:
        log = Path(output.name)
        process = subprocess.Popen(
            [*command, "serve", *map(str, arguments), "--port", "0"],
            stdout=output,
            stderr=output,
            env=os.environ | (env or {}),
            cwd=cwd,
        )

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"Serving on (\S+)\. ", log.read_text())

        try:
            with Client(wait_until(address, 600)[1]) as client:
                client.process, client.log = process, log
                yield client
        finally:
            process.terminate()
            process.wait(30)


def failure_line(*arguments):
    """What the command says when it must fail: one line, and no traceback."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, check=False
    )
    assert result.returncode != 0
    (line,) = result.stderr.strip().splitlines()
    return line
