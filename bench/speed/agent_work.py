"""What agents wait for, each against the same server without the thing that costs or helps."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from bench.comparison import Comparison, measure
from bench.servers import Server
from bench.speed.inputs import FILES, Inputs

EDIT_TOKENS = 128
PROSE_TOKENS = 128
LONG_PROMPT = 9000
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
WITH_TOOLS = {
    "An edit with a tool declared": {"tools": [{"type": "function", "function": NEVER_CALLED}]},
    "An edit inside a call's argument": {
        "tools": [{"type": "function", "function": SAVE_TEXT}],
        "tool_choice": "required",
    },
}


def tools(inputs: Inputs) -> Iterator[Comparison]:
    model = inputs.model("360M Q8_0")
    with model.serve() as server:

        def rate(fields: dict[str, Any], round_: int) -> float:
            request = inputs.edit_request(round_)
            return _reply_rate(server, request, EDIT_TOKENS, temperature=0, **fields)

        for work, fields in WITH_TOOLS.items():
            trials = (partial(rate, fields), partial(rate, {}))
            yield measure(f"{work}, {model.name}", *trials, inputs.rounds).noted("no tools")


def draft_model(inputs: Inputs) -> Iterator[Comparison]:
    def rate(server: Server, round_: int) -> float:
        request = f"Write an essay that begins from this news:\n\n{inputs.lines[20 * round_]}"
        return _reply_rate(server, request, PROSE_TOKENS, temperature=0.7, seed=round_)

    draft = inputs.folder / FILES["135M Q8_0"]
    for name in ("1.7B Q4_K_M", "1.7B Q8_0"):
        model = inputs.model(name)
        with model.serve("--draft-model", draft) as drafting, model.serve() as plain:
            work = f"Sampled prose with a 135M draft model, {name}"
            row = measure(work, partial(rate, drafting), partial(rate, plain), inputs.rounds)
        yield row.noted("no draft model")


def restart(inputs: Inputs) -> Iterator[Comparison]:
    """One cold read, which takes minutes, and then a restart for each round.

    The files are still in the system's cache, as after a restart of the server alone.
    """
    model = inputs.model("SmolLM3-3B Q8_0")
    prompt = model.prompt(0, LONG_PROMPT)
    replies = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(1 + inputs.rounds):
            with model.serve("--prefix-folder", folder) as server:
                replies.append(server.stream(prompt, 8))
    if len({reply.text for reply in replies}) > 1:
        raise RuntimeError("The reply after a restart is another.")
    cold, *resumed = (LONG_PROMPT / reply.first_token_seconds for reply in replies)
    work = f"A {LONG_PROMPT:,}-token prompt after a restart, {model.name}"
    yield Comparison(work, resumed, [cold] * len(resumed), "a cold read")


def _reply_rate(server: Server, request: str, tokens: int, **fields: Any) -> float:
    """Tokens a second. The prompt is read first, by the same request with one token."""
    messages = [{"role": "user", "content": request}]
    ask = partial(server.post, "/v1/chat/completions", messages=messages, **fields)
    ask(max_tokens=1)
    began = time.perf_counter()
    made: int = ask(max_tokens=tokens)["usage"]["completion_tokens"]
    return made / (time.perf_counter() - began)
