"""What a connection may hold before any route has seen it."""

import resource
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import pytest

from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, wait_until

HEAD = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"


def completion(max_tokens):
    body = b'{"prompt": "a", "max_tokens": %d}' % max_tokens
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return head % len(body) + body


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)


def read_to_end(connection):
    received = b""
    with suppress(ConnectionResetError):
        while piece := connection.recv(2**16):
            received += piece
    return received


def open_connections(client):
    return len(client.server.server_state.connections)


@pytest.fixture(scope="module")
def client():
    with serve_models(scripted_model(), max_header_size=4096) as client:
        yield client


def test_headers_and_the_address_have_a_limit_that_names_its_flag(client):
    assert client.get("/health", headers={"cookie": "a" * 3000}).status_code == 200
    for response in (
        client.get("/health", headers={"cookie": "a" * 4100}),
        client.get("/health", params={"a": "a" * 4100}),
    ):
        assert "--max-header-size" in refusal(response, 431)["message"]


def test_the_limit_is_for_each_request_and_not_for_its_body(client):
    headers = {"cookie": "a" * 3000}
    body = b'{"prompt": "a"%b}' % (b" " * 50_000)
    for content in (body, iter([body[at : at + 7] for at in range(0, len(body), 7)]), body):
        assert client.post("/tokenize", content=content, headers=headers).status_code == 200


def test_a_trailer_that_never_ends_closes_the_connection(client):
    start = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with connect(client) as connection:
        connection.sendall(start + b"1\r\n{\r\n0\r\nX-A: " + b"a" * 10_000)
        assert read_to_end(connection) == b""  # and not the 408 of a slow body


def test_a_few_requests_may_be_pipelined_but_not_thousands(client):
    last = HEAD + b"Connection: close\r\n\r\n"
    answered = []
    for count in (5, 1000):
        with connect(client) as connection:
            connection.sendall((HEAD + b"\r\n") * (count - 1) + last)
            answered.append(read_to_end(connection).count(b"200 OK"))
    assert answered[0] == 5
    assert answered[1] < 1000


def test_a_client_may_keep_its_pipeline_full_for_as_long_as_it_likes():
    backend = ScriptedBackend("x")
    backend.gate = threading.Semaphore(0)
    with (
        serve_models(scripted_model(backend), max_header_size=4096) as client,
        connect(client) as connection,
    ):
        connection.sendall(completion(1) * 3)
        for _ in range(50):
            connection.sendall(completion(1))
            backend.gate.release()
            received = b""
            while b'"usage"' not in received:
                piece = connection.recv(2**16)
                assert piece
                received += piece
        backend.gate.release(1000)


def test_the_running_request_of_a_pipeline_ends_with_its_client():
    backend = ScriptedBackend("x" * 400)
    backend.gate = threading.Semaphore(0)
    with serve_models(scripted_model(backend)) as client:
        with connect(client) as connection:
            connection.sendall(completion(400))
            assert backend.entered.acquire(timeout=30)
            connection.sendall(completion(400))
        wait_until(lambda: not client.engine._listeners)
        backend.gate.release(1000)
    assert len(backend.steps) == 1


def test_slow_headers_get_408_and_an_unused_connection_is_closed():
    with (
        serve_models(scripted_model(), header_timeout=2) as client,
        connect(client) as unused,
        connect(client) as slow,
        connect(client) as slow_the_second_time,
    ):
        slow.sendall(HEAD)
        slow_the_second_time.sendall(HEAD + b"\r\n")
        assert b"200 OK" in slow_the_second_time.recv(1000)
        slow_the_second_time.sendall(HEAD)
        assert b"--header-timeout" in read_to_end(slow)
        assert b" 408 " in read_to_end(slow_the_second_time)
        assert read_to_end(unused) == b""


def test_the_connection_that_has_been_idle_longest_makes_room():
    with serve_models(scripted_model(), max_connections=3) as client, ExitStack() as stack:
        busy = stack.enter_context(connect(client))
        head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 15\r\n"
        busy.sendall(head + b"Expect: 100-continue\r\n\r\n")
        assert b" 100 " in busy.recv(100)
        oldest, newer = (stack.enter_context(connect(client)) for _ in range(2))
        assert client.text() == "Hello there."
        assert read_to_end(oldest) == b""
        newer.sendall(HEAD + b"\r\n")
        busy.sendall(b'{"prompt": "a"}')
        assert b"200 OK" in newer.recv(100)
        assert b"200 OK" in busy.recv(100)


def test_a_whole_reply_that_is_never_read_is_dropped():
    with serve_models(scripted_model(), stall_timeout=0.2) as client:
        body = {"input": "a", "store": False, "metadata": {"a": "b" * 20_000_000}}
        with client.send_and_hold("/v1/responses", body) as connection:
            wait_until(lambda: open_connections(client) == 0)
            assert 0 < len(read_to_end(connection)) < 20_000_000


@pytest.mark.parametrize(("hard", "expected"), [(4000, "1000 1512"), (256, "128 256")])
def test_the_limit_on_open_files_is_raised_or_the_connections_are_fewer(hard, expected):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] in range(hard):
        pytest.skip("this machine allows too few open files")
    program = (
        "import resource as r; from gateway.cli.open_files import connections_that_fit as fit;"
        f"r.setrlimit(r.RLIMIT_NOFILE, (256, {hard}));"
        "print(fit(1000), r.getrlimit(r.RLIMIT_NOFILE)[0])"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert result.stdout.strip() == expected
    assert ("--max-connections" in result.stderr) == (hard == 256)
