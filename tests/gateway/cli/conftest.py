import json
import socket
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from gateway.cli import main
from gateway.http.body import BodyReader
from tests.support.checkpoints import TEMPLATE
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models


@pytest.fixture(autouse=True)
def unused_port(monkeypatch):
    """Commands look for a server. They find this port, which is ours and takes no connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STATEROOM_PORT", str(held.getsockname()[1]))
        yield


@pytest.fixture
def stateroom(tmp_path, monkeypatch, capfd):
    """Runs a command in this process, with no terminal."""
    monkeypatch.setattr("gateway.cli.invocation.start_logging", lambda *_, **__: None)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["stateroom", *map(str, arguments)])
        (tmp_path / "stdin").write_bytes(stdin)
        capfd.readouterr()
        with (tmp_path / "stdin").open() as file, pytest.raises(SystemExit) as ending:  # noqa: PT012
            monkeypatch.setattr(sys, "stdin", file)
            main.main()
        out, err = capfd.readouterr()
        status = ending.value.code or 0
        if isinstance(status, str):  # Python would print it
            return SimpleNamespace(status=1, out=out, err=f"{err}{status}\n")
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def bodies(monkeypatch):
    """What the servers in this process were sent, as it was on the wire."""
    seen = []
    receive = BodyReader._receive

    async def spy(reader):
        raw = await receive(reader)
        seen.append(json.loads(raw))
        return raw

    monkeypatch.setattr(BodyReader, "_receive", spy)
    return seen


@pytest.fixture
def serve_chat(monkeypatch):
    """Starts a server at the configured port, whose model always gives one reply."""
    with ExitStack() as stack:

        def serve(reply="Hello there.", *, context=512, template=TEMPLATE, **settings):
            model = scripted_model(ScriptedBackend(reply, context), template=template)
            client = stack.enter_context(serve_models(model, **settings))
            client.backend = model.backend
            monkeypatch.setenv("STATEROOM_PORT", str(client.base_url.port))
            return client

        yield serve
