"""The coding agents, with the settings of docs/clients.md, and with all that calls home off."""

import json
import shutil
from pathlib import Path

from bench.agents.scripted import CONTEXT, SLOW, report
from bench.agents.workspace import FILES, QUESTIONS, Workspace, npm_install

# With no retries and little patience, Codex fails unless real events come during a slow prompt.
CODEX_CONFIG = """\
model = "default"
model_provider = "stateroom"
model_context_window = {context}
sandbox_mode = "read-only"
check_for_update_on_startup = false

[model_providers.stateroom]
name = "Stateroom"
base_url = "{url}"
wire_api = "responses"
stream_idle_timeout_ms = 8000
stream_max_retries = 0
request_max_retries = 0

[analytics]
enabled = false

[feedback]
enabled = false

[otel]
exporter = "none"
metrics_exporter = "none"

[features]
plugins = false
apps = false
"""
OPENCODE_VARIABLES = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",  # it installs its plugins' library at each first start
}


def codex(url: str, folder: Path) -> str:
    program = npm_install(folder, "@openai/codex") / ".bin" / "codex"
    workspace = Workspace(folder)
    workspace.write(".codex/config.toml", CODEX_CONFIG.format(url=url, context=CONTEXT))
    command = [program, "exec", "--skip-git-repo-check"]
    first = workspace.run(*command, f"{QUESTIONS[0]}. {SLOW}")
    second = workspace.run(*command, "resume", "--last", QUESTIONS[1])
    return workspace.check([first, second])


def opencode(url: str, folder: Path) -> str:
    program = npm_install(folder, "opencode-ai") / ".bin" / "opencode"
    workspace = Workspace(folder)
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url, "apiKey": "none"},
        "models": {"default": {"limit": {"context": CONTEXT, "output": 4096}}},
    }
    config = {
        "model": "stateroom/default",
        "provider": {"stateroom": provider},
        "enabled_providers": ["stateroom"],
        "autoupdate": False,
        "share": "disabled",
    }
    workspace.write(".config/opencode/opencode.json", json.dumps(config))
    first = workspace.run(program, "run", QUESTIONS[0], **OPENCODE_VARIABLES)
    second = workspace.run(program, "run", "--continue", QUESTIONS[1], **OPENCODE_VARIABLES)
    return workspace.check([first, second])


def aider(url: str, folder: Path) -> str:
    """It pins its libraries, so it is taken from PATH. It has no tools: it must edit a file."""
    program = shutil.which("aider")
    assert program, "aider is not on PATH"
    workspace = Workspace(folder)
    limits = {"max_input_tokens": CONTEXT, "litellm_provider": "openai", "mode": "chat"}
    workspace.write(".aider.model.metadata.json", json.dumps({"openai/default": limits}))
    workspace.run(
        program,
        *("--model", "openai/default", "--openai-api-base", url, "--openai-api-key", "none"),
        *("--no-check-update", "--no-show-release-notes", "--analytics-disable", "--no-git"),
        *("--yes-always", "--read", FILES[0], "--message", "Copy the code words to notes.txt"),
        "notes.txt",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
    )
    notes = (workspace.project / "notes.txt").read_text().strip()
    assert notes == report(1, workspace.code_words[:1]), notes
    return notes
