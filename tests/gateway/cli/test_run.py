"""`stateroom run` prints the answer and nothing else, and says why when it cannot."""

import os
import re
import shlex
import signal
import subprocess
import threading

import pytest

from gateway.cli.run.model_names import begins_with_a_model
from tests.support.hub import REPOSITORY, files_in, serve_hub
from tests.support.servers import COMMAND, user, wait_until
from tests.support.templates import real_template
from tests.support.terminal import on_terminal

RUN = shlex.join([*COMMAND, "run"])
THINKS = "<think>\nLet me see.\n</think>\n\nBlue."


def shell(line, **options):
    command = ["bash", "-o", "pipefail", "-c", line]
    return subprocess.run(command, capture_output=True, check=False, timeout=120, **options)


def test_in_a_pipe_all_of_the_input_is_one_prompt_and_only_the_answer_comes_out(serve_chat, bodies):
    serve_chat("Zwölf\r\n\x1b[1m.")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = shell(f"printf 'one\\n\\n two\\n' | {RUN} Add these up | cat", env=ascii_only)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == "Zwölf\r\n\x1b[1m.\n".encode()
    assert [body["messages"] for body in bodies] == [user("one\n\n two\n\nAdd these up")]


def test_a_first_run_downloads_and_loads_with_nothing_on_standard_error(
    tiny, tmp_path, monkeypatch
):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.files = files_in(tiny("llama"))
        env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
        result = shell(f"{RUN} -m {REPOSITORY} --backend cpu --max-tokens 2 Hi <&-", env=env)
    assert result.returncode == 0
    assert result.stdout.strip()
    assert re.fullmatch(b"warning: The reply was cut off, at --max-tokens 2 .*\n", result.stderr)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_the_input_alone_is_a_prompt_in_any_marked_encoding(
    stateroom, serve_chat, bodies, encoding
):
    serve_chat()
    assert stateroom("run", stdin="Größe?\n".encode(encoding)).out == "Hello there.\n"
    assert bodies[0]["messages"] == user("Größe?\n")


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], b"", "There is no prompt"),
        ([" "], b"\n", "There is no prompt"),
        (["Hi"], "Größe".encode("latin-1"), "byte 2 is not valid UTF-8"),
        (["Hi"], b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        (["Hi"], b"a\0b\0", "binary"),
        (["Hi"], b"\xff\xfea\0\0\0\0\0b\0", "binary"),
        (["caf\udce9"], b"", "The prompt has bytes"),
        (["Hi", "--system", "caf\udce9"], b"", "--system has bytes"),
        (["--max-body-size", "10"], b"x" * 11, "over 10 bytes"),
        (["Hi", "--seed", 2**64], b"", "--seed"),
        (["- a list"], b"", "put -- before the prompt"),
        (["Hi", "--allow-host", "a"], b"", "--allow-host"),
        (["Hi", "--model", ""], b"", "--model is empty"),
        (["mistral", "Why is it so?"], b"", "--model mistral 'Why is it so?'"),
        (["llama3.2", "why", "is", "it", "so"], b"", "--model llama3.2 'why is it so'"),
        (["llama3.2"], b"", "`stateroom chat llama3.2`"),
        (["qwen3:8b", "Why?"], b"Text.", "`stateroom run --model qwen3:8b 'Why?'`"),
        (["acme/Scripted", "Hi"], b"", "--model acme/Scripted Hi"),
    ],
)
def test_what_is_no_prompt_is_refused_and_not_sent(
    stateroom, serve_chat, bodies, arguments, stdin, cause
):
    serve_chat()
    result = stateroom("run", *arguments, stdin=stdin)
    assert (result.status, result.out, bodies) == (2, "", [])
    (line,) = result.err.splitlines()
    assert cause in line


def test_names_of_models_are_told_from_the_first_words_of_prompts():
    models = "llama3.2 mistral phi4 gemma3:4b deepseek-r1 gpt-oss:20b mine:latest yi:6b-chat"
    models += " owner/repo:Q4_K_M hf.co/owner/repo-GGUF HuggingFaceTB/SmolLM3 ./m.gguf"
    models += " codellama mistral-nemo gemma3n:e4b llama3.2-vision dolphin3 ollama://mine gpt-4o"
    models += " google/flan-t5-base google-t5/t5-small meta-llama/Llama-3.2-1B acme/Own-7B-chat"
    words = "Hello philosophy falcon llamas llama? Note: and/or TCP/IP 12:30 2+2 python3 John:3"
    words += " hello Python note:this llama Mistral revenue:Q3 read/write-lock phi-function a:b"
    assert [name for name in models.split() if not begins_with_a_model([name], [])] == []
    prompts = [*words.split(), "llama3.2 or qwen3?", "x" * 5000]
    assert [prompt for prompt in prompts if begins_with_a_model([prompt], [])] == []


@pytest.mark.parametrize("line", ["mistral wind facts", "hello", "'mistral wind'", "app ideas"])
def test_an_ordinary_prompt_is_answered(stateroom, serve_chat, bodies, tmp_path, monkeypatch, line):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/config.json").write_text("{}")
    monkeypatch.chdir(tmp_path)
    serve_chat()
    assert stateroom("run", *shlex.split(line)).out == "Hello there.\n"
    assert bodies[0]["messages"] == user(line.strip("'"))


def test_a_models_folder_is_no_prompt(tiny):
    assert begins_with_a_model([str(tiny("llama")), "tell", "me", "why"], [])


def test_with_a_model_named_the_prompt_may_be_anything(stateroom, serve_chat, bodies):
    serve_chat()
    assert stateroom("run", "-m", "scripted", "--", "llama3.2", "--help").status == 0
    assert bodies[0]["messages"] == user("llama3.2 --help")


def test_the_system_message_and_a_seed_of_zero_are_sent(stateroom, serve_chat, bodies):
    serve_chat()
    stateroom("run", "--system", "Be brief.", "--seed", 0, "Hi")
    assert bodies[0]["messages"] == [{"role": "system", "content": "Be brief."}, *user("Hi")]
    assert bodies[0]["seed"] == 0


def test_reasoning_reaches_neither_stream_of_a_pipe(stateroom, serve_chat):
    serve_chat(THINKS, template=real_template("qwen3"))
    result = stateroom("run", "Why?")
    assert (result.out, result.err) == ("Blue.\n", "")


def test_a_reply_that_the_context_cuts_is_printed_with_a_warning(stateroom, serve_chat):
    serve_chat("x" * 100, context=64)
    result = stateroom("run", "Hi")
    assert result.status == 0
    assert 0 < result.out.count("x") < 64
    assert "cut off" in result.err


def test_a_prompt_that_is_too_long_is_refused_and_not_shortened(stateroom, serve_chat):
    serve_chat(context=64)
    result = stateroom("run", stdin=b"word " * 100)
    assert (result.status, result.out) == (1, "")
    assert "maximum context length is 64" in result.err


def test_a_stream_that_fails_halfway_is_a_failure(stateroom, serve_chat):
    serve_chat("Half\0", context=64)  # the backend raises when it is fed the NUL
    result = stateroom("run", "Hi")
    assert result.status == 1
    assert result.out.startswith("Half")
    assert result.err.splitlines()[-1].startswith("stateroom: ")


@pytest.mark.parametrize(("ending", "status"), [("reader leaves", 141), ("ctrl-c", 130)])
def test_an_early_end_is_quiet_and_cancels_the_request(serve_chat, ending, status):
    server = serve_chat("x" * 400)
    server.backend.gate = threading.Semaphore(3)
    with subprocess.Popen(
        [*COMMAND, "run", "Hi"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.read(1) == b"x"
        if ending == "ctrl-c":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            server.backend.gate.release()
        assert (process.wait(30), process.stderr.read()) == (status, b"")
    wait_until(lambda: not server.get("/status").json()["requests_in_flight"])
    server.backend.gate.release(400)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_an_answer_that_cannot_be_written_is_a_failure_of_one_line(serve_chat):
    serve_chat()
    result = shell(f"{RUN} Hi </dev/null >/dev/full")
    assert result.returncode == 1
    assert result.stderr == b"stateroom: Cannot write the answer: No space left on device\n"


def test_a_terminal_is_not_read_is_told_the_place_and_gets_no_escape_sequence(serve_chat):
    server = serve_chat(f"{THINKS}\x1b]0;title\x07\x9b2J", template=real_template("qwen3"))
    with on_terminal(*COMMAND, "run", "Why?") as terminal:
        assert terminal.exit_status() == 0
    assert terminal.text.splitlines() == [
        f"Asking acme/Scripted at {server.url}.",
        "Let me see.",
        "Blue.]0;title2J",
    ]
