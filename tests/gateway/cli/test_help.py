"""Each command's help and completion offer its own flags, and no released flag is refused."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from gateway.cli.commands import app
from gateway.cli.flags import GROUPS
from gateway.settings import Settings
from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import files_in
from tests.support.servers import COMMAND
from tests.support.stores import OllamaStore
from tests.support.terminal import on_terminal

RELEASED = Path(__file__).parents[2] / "released"


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*[a-z]", text))


def test_every_setting_is_in_one_group():
    grouped = [name for names in GROUPS.values() for name in names]
    assert sorted(grouped) == sorted(Settings.model_fields)


@pytest.mark.parametrize(
    ("command", "own", "foreign"),
    [
        ("pull", "--revision", "--port"),
        ("list", "--port", "--temperature"),
        ("run", "--temperature", "--max-queue"),
        ("chat", "--max-tokens", "--allow-origin"),
        ("translate", "--glossary", "--query-prompt"),
        ("check", "--backend", "--temperature"),
        ("show", "--weight-file", "--threads"),
        ("ps", "--api-key", "--quantize"),
    ],
)
def test_help_is_short_and_has_the_commands_own_flags(stateroom, command, own, foreign):
    shown = stateroom(command, "--help").out
    assert own in flags_in(shown)
    assert foreign not in flags_in(shown)
    assert len(shown.splitlines()) < 70


@pytest.mark.parametrize("command", ["serve", "pull", "list", "chat", "translate", "check"])
def test_a_released_command_still_takes_every_released_setting(command):
    names = {name for path in RELEASED.glob("interface-*") for name in json.loads(path.read_text())}
    released = {name.split()[2] for name in names if name.startswith("flag serve ")}
    arguments = app[command].assemble_argument_collection()
    assert released <= {name for each in arguments if each.parse for name in each.names}


def test_help_imports_no_model_code_and_no_client():
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run([*COMMAND, "run", "--help"], env=env, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"httpx", "huggingface_hub", "prompt_toolkit", "starlette", "tokenizers"}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_flags_choices_and_models(stateroom, tiny, tmp_path):
    repository = tmp_path / "hub/models--acme--model"
    for name, content in {**files_in(tiny("llama")), "../../refs/main": b"c"}.items():
        path = Path(os.path.normpath(repository / "snapshots/c" / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (tmp_path / "stateroom").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    (tmp_path / "stateroom").chmod(0o755)
    (tmp_path / "rc").write_text(stateroom("completion", "bash").out + "\nPS1='ready> '")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HF_HUB_CACHE": str(tmp_path / "hub")}
    env["HISTFILE"] = os.devnull
    env["OLLAMA_MODELS"] = str(tmp_path / "ollama")
    weights = llama_cpp_file(tiny("llama"), tmp_path / "m.gguf", "llama")
    OllamaStore(tmp_path / "ollama").add("smol:135m", weights)
    with on_terminal("bash", "--rcfile", tmp_path / "rc", env=env) as terminal:
        terminal.wait_for("ready>")
        for typed, completed in [
            ("tran", "translate"),
            ("run --temp", "run --temperature"),
            ("serve --backend to", "serve --backend torch"),
            ("ps --a\t-f", "ps --api-key-file"),
            ("show acme/m", "show acme/model"),
            ("serve sm", "serve smol:135m"),
            ("run -m smol:", "run -m smol:135m"),
            ("chat --url http://a:1 smol:1", "chat --url http://a:1 smol:135m"),
        ]:
            terminal.type(f"\x15stateroom {typed}\t")  # Ctrl-U empties the line
            terminal.wait_for(f"ready> stateroom {completed}")


def test_the_zsh_script_registers_the_function_that_it_defines(stateroom):
    script = stateroom("completion", "zsh").out
    function = re.search(r"^compdef (\w+) stateroom$", script, re.MULTILINE)[1]
    assert f"\n{function}() {{" in script


def test_a_size_in_the_help_is_written_as_it_can_be_typed(stateroom):
    shown = stateroom("serve", "--help").out
    assert "16GiB]" in shown
    assert str(16 * 2**30) not in shown
