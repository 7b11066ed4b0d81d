"""Where a command's model runs, and what becomes of each setting there."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gateway.cli.flags import SAMPLING
from gateway.cli.invocation import Invocation
from gateway.cli.placement import place
from gateway.settings import Settings
from tests.support.detector import serve_translator, shared_detector
from tests.support.servers import serve_process

FLAGS = "--temperature 0 --top-p 0.5 --repeat-penalty 1.5 --repeat-last-n 8 --max-tokens 30"
FIELDS = {
    "temperature": 0,
    "top_p": 0.5,
    "repeat_penalty": 1.5,
    "repeat_last_n": 8,
    "max_tokens": 30,
}


@pytest.fixture
def placed(monkeypatch):
    monkeypatch.setattr("gateway.cli.invocation.start_logging", lambda *_, **__: None)
    return lambda name=None, **flags: place(None, Invocation.of([name], Settings(**flags)))


def sampling_of(body):
    return {name: value for name, value in body.items() if name in SAMPLING}


@contextmanager
def another_program(headers, owner):
    """It answers as a server of the OpenAI API does, and notes what it was sent."""
    seen = []

    class Answers(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers.get("Authorization")))
            self.send_response(200)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            card = {"id": "acme/Scripted", "kind": "chat", "owned_by": owner}
            self.wfile.write(json.dumps({"status": "ok", "data": [card]}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Answers) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port, seen
        server.shutdown()


@pytest.mark.parametrize("name", [None, "acme/Scripted", "SCRIPTED", "scripted:latest"])
def test_the_running_server_is_used_by_any_name_of_its_model(placed, serve_chat, name):
    server = serve_chat()
    placement = placed(name)
    assert (placement.url, placement.name) == (server.url, "acme/Scripted")


@pytest.mark.parametrize("name", ["acme/other", "acme/Scripted:Q8_0", "gpt-4o", "./Scripted", ".."])
def test_a_server_that_lacks_the_model_is_not_used(placed, serve_chat, name):
    serve_chat()
    assert placed(name).url is None


def test_a_folder_is_not_taken_for_a_served_model_of_the_same_short_name(
    placed, serve_chat, tmp_path, monkeypatch
):
    serve_chat()
    (tmp_path / "Scripted").mkdir()
    monkeypatch.chdir(tmp_path)
    assert placed("Scripted").url is None


def test_a_server_is_used_only_with_its_key(placed, serve_chat, tmp_path):
    server = serve_chat(api_key=["right"])
    assert placed(api_key=["right"], host="0.0.0.0").url == server.url
    assert "needs another --api-key" in placed(api_key=["wrong"]).reason
    assert "Cannot read" in placed(api_key_file=tmp_path / "absent").reason


def test_another_program_on_the_port_gets_neither_the_key_nor_the_prompt(placed):
    with another_program({}, "stateroom") as (port, seen):
        placement = placed(port=port, api_key=["secret"])
    assert (placement.url, seen) == (None, [("/health", None)])
    assert "is not Stateroom" in placement.reason


def test_a_program_with_our_headers_must_also_list_our_models(placed):
    headers = {"x-request-id": "1", "x-content-type-options": "nosniff"}
    with another_program(headers, "vllm") as (port, _):
        assert placed(port=port).url is None


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_over_tls_the_server_must_show_the_configured_certificate(placed, tiny, tmp_path):
    for name in ("ours", "other"):
        make = f"openssl req -x509 -newkey ed25519 -nodes -keyout {name}.key -out {name}"
        subprocess.run([*make.split(), "-subj", "/CN=a.test"], cwd=tmp_path, capture_output=True)
    (tmp_path / "c.toml").write_text(
        f'ssl_certfile = "ours"\nssl_keyfile = "ours.key"\nmodels = ["{tiny("llama")}"]'
    )
    with serve_process("--config", tmp_path / "c.toml", "--backend", "cpu") as server:
        port = server.base_url.port
        placement = placed(port=port, config=tmp_path / "c.toml")
        assert (placement.url, placement.name) == (server.url, "llama")
        with placement.connect() as client:
            assert client.get("/health") == {"status": "ok"}
        assert "certificate" in placed(port=port, ssl_certfile=tmp_path / "other").reason
        assert "needs TLS" in placed(port=port).reason


def test_a_flag_for_loading_loads_here_but_a_variable_is_taken_to_be_the_servers_too(
    placed, serve_chat, monkeypatch
):
    server = serve_chat()
    placement = placed(quantize="q8")
    assert (placement.url, placement.reason) == (None, "Only a load can honour --quantize")
    monkeypatch.setenv("STATEROOM_QUANTIZE", "q8")
    assert placed().url == server.url


@pytest.mark.parametrize("command", ["run", "chat"])
@pytest.mark.parametrize("by_url", [False, True])
def test_sampling_flags_are_sent_in_the_request(stateroom, serve_chat, bodies, command, by_url):
    server = serve_chat("x" * 40)
    url = ["--url", server.url] if by_url else []
    result = stateroom(command, *FLAGS.split(), *url, stdin=b"Hi\n")
    assert sampling_of(bodies[0]) == FIELDS
    assert result.out == "x" * 30 + "\n"


def test_a_flag_wins_over_the_models_table_and_that_over_general_settings(
    stateroom, serve_chat, bodies, tmp_path, monkeypatch
):
    serve_chat()
    (tmp_path / "c.toml").write_text(
        'top_p = 0.1\n[[models]]\nmodel = "acme/Scripted"\ntop_p = 0.2\ntemperature = 0.3'
    )
    monkeypatch.setenv("STATEROOM_CONFIG", str(tmp_path / "c.toml"))
    monkeypatch.setenv("STATEROOM_MAX_TOKENS", "99")
    stateroom("run", "--model", "scripted", "--temperature", 0, "Hi")
    assert sampling_of(bodies[0]) == {"temperature": 0, "top_p": 0.2, "max_tokens": 99}


def test_translate_sends_its_flags_but_no_standing_temperature(stateroom, bodies, monkeypatch):
    monkeypatch.setattr("gateway.cli.translate.command.Detector", shared_detector)
    monkeypatch.setenv("STATEROOM_TEMPERATURE", "1.5")
    with serve_translator("Tür.") as server:
        command = ["translate", "--from", "en", "--to", "de", "--model", "scripted"]
        command += ["--port", server.base_url.port]
        assert stateroom(*command, stdin=b"Door.").out == "Tür."
        stateroom(*command, *FLAGS.split(), stdin=b"Door.")
    assert list(map(sampling_of, bodies)) == [{}, FIELDS]


def test_check_sends_what_its_trials_leave_open_and_warns_of_the_rest(
    stateroom, serve_chat, bodies
):
    result = stateroom("check", "--url", serve_chat().url, "--top-p", 0.5, "--temperature", 2)
    assert {body["top_p"] for body in bodies} == {0.5}
    assert 2 not in {body.get("temperature") for body in bodies}
    assert result.err.startswith("warning: --temperature will have no effect")


@pytest.mark.parametrize("flag", ["--quantize q8", "--port 1", "--no-drafts"])
def test_with_a_url_run_refuses_a_flag_that_released_commands_warn_of(stateroom, serve_chat, flag):
    flags = ["--url", serve_chat().url, *flag.split()]
    name = flags[2].replace("no-", "")
    refused = stateroom("run", "Hi", *flags)
    assert (refused.status, refused.out) == (2, "")
    assert name in refused.err
    for command in ("chat", "check", "list"):
        result = stateroom(command, *flags, stdin=b"Hi\n")
        assert result.status == 0
        assert f"warning: {name} will have no effect" in result.err


@pytest.mark.parametrize("command", ["run", "chat"])
def test_a_pipe_is_warned_of_standing_settings_that_would_have_changed_the_answer(
    stateroom, serve_chat, monkeypatch, command
):
    serve_chat(context=512)
    monkeypatch.setenv("STATEROOM_THREADS", "1")
    monkeypatch.setenv("STATEROOM_CONTEXT_LENGTH", "512")
    assert stateroom(command, stdin=b"Hi\n").err == ""
    monkeypatch.setenv("STATEROOM_QUANTIZE", "q4")
    result = stateroom(command, stdin=b"Hi\n")
    assert result.out == "Hello there.\n"
    assert result.err == "warning: Of your settings, the server keeps its own quantize, threads.\n"
