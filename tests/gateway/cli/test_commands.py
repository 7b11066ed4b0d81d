import json
import shutil
import signal
import ssl
import subprocess

import httpx
import pytest

from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import COMMAND, serve_models, serve_process, wait_until

ENDLESS = {"prompt": ["a"] * 500, "max_tokens": 400, "ignore_eos": True, "stream": True}


def run(*arguments, stdin=b""):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, check=False
    )
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


def test_pull_and_list(real_server):
    assert "openai-community/gpt2 is ready: 0.55 GB" in run("pull", "openai-community/gpt2")
    rows = [line.split() for line in run("list", "--url", real_server.url).splitlines()]
    assert ["google-t5/t5-small", "0.24", "GB", "translation", "yes"] in rows
    assert run("--version").strip() == "0.1.0"


def test_chat_sends_the_conversation_so_far_and_prints_no_control_codes():
    model = scripted_model(ScriptedBackend("Hi\x1b[2J"))
    with serve_models(model) as client:
        assert run("chat", "--url", client.url, stdin=b"ONE\nTWO\n/clear\nSIX\n") == "Hi[2J\n" * 3
    prompts = [model.vocabulary.decode(prompt) for prompt in model.backend.prompts]
    assert [("ONE" in prompt, "Hi" in prompt) for prompt in prompts[1:]] == [
        (True, True),
        (False, False),
    ]


def test_translate_keeps_the_layout_of_a_file_or_of_standard_input(real_server, tmp_path):
    text, want = (
        "Good morning.\r\n\r\nThe door is open.\r\n",
        "Guten Morgen.\r\n\r\nDie Tür ist offen.\r\n",
    )
    (tmp_path / "in.txt").write_bytes(text.encode("utf-16"))
    assert run("translate", tmp_path / "in.txt", "--to", "German") == want
    assert run("translate", "--to", "de", "--url", real_server.url, stdin=text.encode()) == want


def test_sigterm_gives_streams_a_few_seconds_and_then_an_error(tiny, tmp_path):
    flags = "--trace", tmp_path / "trace.json", "--log-format", "json", "--no-drafts"
    with serve_process(tiny("madlad"), *flags) as client:
        with client.stream("POST", "/v1/completions", json=ENDLESS) as response:
            lines = response.iter_lines()
            next(lines)
            client.process.terminate()
            last = [line for line in lines if line][-1]
        assert "shutting down" in json.loads(last[6:])["error"]["message"]
        client.process.wait(30)
        logged = [
            json.loads(line) for line in client.log.read_text().splitlines() if line[:1] == "{"
        ]
    assert logged[-1]["route"] == "/v1/completions"
    assert len(json.loads((tmp_path / "trace.json").read_text())) > 10


def test_a_second_ctrl_c_exits_at_once(tiny):
    with (
        serve_process(tiny("madlad")) as client,
        client.send_and_hold("/v1/completions", ENDLESS) as connection,
    ):
        connection.recv(1)
        wait_until(
            lambda: client.process.send_signal(signal.SIGINT) or client.process.poll() is not None
        )
        assert client.process.returncode == 130
        assert "route=/v1/completions" not in client.log.read_text(), "it waited for the request"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(tiny, tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert"
    make += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    with serve_process(
        tiny("llama"), "--ssl-certfile", tmp_path / "cert", "--ssl-keyfile", tmp_path / "key"
    ) as client:
        trust = ssl.create_default_context(cafile=tmp_path / "cert")
        assert client.url.startswith("https:")
        assert httpx.get(f"{client.url}/health", verify=trust, trust_env=False).status_code == 200
