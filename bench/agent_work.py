"""What agents wait for, each against the same server without the thing that costs or helps."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from bench.comparison import HEADER, Comparison, compare
from bench.servers import STATEROOM, Server, launch

LINES_AN_EDIT = 6
EDIT_TOKENS = 128
LONG_PROMPT = 9000  # tokens, if the model's context holds them and the reply
REPLY_TOKENS = 16
NEVER_CALLED = {"name": "get_weather", "parameters": {"type": "object"}}
SAVE_TEXT = {
    "name": "save_text",
    "description": "Saves the whole corrected text.",
    "parameters": {
        "type": "object",
        # Without a least length, a small model sums the text up instead of copying it.
        "properties": {"text": {"type": "string", "minLength": 600}},
        "required": ["text"],
    },
}


def serve(model: str, *flags: object) -> AbstractContextManager[Server]:
    return launch(*STATEROOM, model, "--backend", "cpu", *flags)


def edit_rate(server: Server, lines: Sequence[str], fields: dict[str, Any], round_: int) -> float:
    """Tokens a second. The prompt is read first, by the same request with one token."""
    text = " ".join(lines[LINES_AN_EDIT * round_ :][:LINES_AN_EDIT])
    request = f"Correct the spelling of this text:\n\n{text.replace(' the ', ' teh ', 2)}"
    messages = [{"role": "user", "content": request}]
    ask = partial(server.post, "/v1/chat/completions", messages=messages, temperature=0, **fields)
    ask(max_tokens=1)
    began = time.perf_counter()
    tokens: int = ask(max_tokens=EDIT_TOKENS)["usage"]["completion_tokens"]
    return tokens / (time.perf_counter() - began)


def editing(model: str, lines: Sequence[str], rounds: int) -> None:
    with_tools = {
        "An edit with a tool declared": {"tools": [{"type": "function", "function": NEVER_CALLED}]},
        "An edit inside a call's argument": {
            "tools": [{"type": "function", "function": SAVE_TEXT}],
            "tool_choice": "required",
        },
    }
    with serve(model) as server, serve(model, "--no-drafts") as without_drafts:
        for work, fields in with_tools.items():
            ours = partial(edit_rate, server, lines, fields)
            compare(f"{work}, over no tools", ours, partial(edit_rate, server, lines, {}), rounds)
            plain = partial(edit_rate, without_drafts, lines, fields)
            compare(f"{work}, over no drafts", ours, plain, rounds)


def long_prompt(server: Server, lines: Sequence[str]) -> list[int]:
    tokenized = server.post("/tokenize", prompt="\n".join(lines))
    length = min(LONG_PROMPT, tokenized["max_model_len"] - REPLY_TOKENS)
    return list(islice(cycle(tokenized["tokens"]), length))


def restart(model: str, lines: Sequence[str], rounds: int) -> None:
    """The files are still in the system's cache, as after a restart of the server alone."""
    cold = []
    resumed = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            with serve(model, "--prefix-folder", folder) as server:
                prompt = long_prompt(server, lines)
                first = server.stream(prompt, REPLY_TOKENS)
            with serve(model, "--prefix-folder", folder) as server:
                again = server.stream(prompt, REPLY_TOKENS)
        if again.text != first.text:
            raise RuntimeError("The reply after the restart is another.")
        cold.append(1 / first.first_token_seconds)
        resumed.append(1 / again.first_token_seconds)
    work = f"First tokens a second on {len(prompt):,} tokens after a restart, over a cold read"
    print(Comparison(work, resumed, cold).row())


def main() -> None:
    parts = {"editing": editing, "restart": restart}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path, help="200 English sentences, one a line")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    lines = arguments.text.read_text("utf-8").splitlines()
    print(HEADER)
    for part in arguments.only:
        parts[part](arguments.model, lines, arguments.rounds)


if __name__ == "__main__":
    main()
