"""Tool calls on the Berkeley Function Calling Leaderboard's simple cases, beside llama-server."""

import argparse
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jsonschema

from bench.servers import STATEROOM, Server, launch

TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def as_schema(node: Any) -> Any:
    """The cases use Python's names for types."""
    if not isinstance(node, dict):
        return node
    kept = {key: value for key, value in node.items() if (key, value) != ("type", "any")}
    return {
        k: TYPES.get(v, v) if k == "type" and isinstance(v, str) else as_schema(v)
        for k, v in kept.items()
    }


def plain(value: Any) -> Any:
    """The leaderboard compares text without case, spaces or some punctuation."""
    if isinstance(value, list):
        return list(map(plain, value))
    return re.sub(r"[ ,./\-_*^]", "", value).lower() if isinstance(value, str) else value


def verdict(server: Server, case: Any, answer: Any, limit: int) -> str:
    (function,), ((_, accepted),) = (
        map(as_schema, case["function"]),
        answer["ground_truth"][0].items(),
    )
    tools = [{"type": "function", "function": function}]
    reply = server.post(
        "/v1/chat/completions",
        messages=case["question"][0],
        tools=tools,
        temperature=0,
        max_tokens=limit,
    )
    choice = reply["choices"][0]
    if not (calls := choice["message"].get("tool_calls")):
        return "no call"
    if choice["finish_reason"] == "length":
        return "cut off"
    given = [json.loads(call["function"]["arguments"]) for call in calls]
    validator = jsonschema.Draft202012Validator(function["parameters"])
    if not all(map(validator.is_valid, given)) or any(
        c["function"]["name"] != function["name"] for c in calls
    ):
        return "INVALID"
    right = all(
        plain(given[0].get(key, "")) in plain(accepted.get(key, []))
        for key in {*accepted, *given[0]}
    )
    return "right" if right and len(calls) == 1 else "valid but wrong"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cases", "answers", "gguf"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--llama-server", type=Path, help="try this in place of Stateroom")
    parser.add_argument("--max-tokens", type=int, default=200)
    arguments = parser.parse_args()
    cases, answers = (
        list(map(json.loads, path.read_text().splitlines()))
        for path in (arguments.cases, arguments.answers)
    )
    command = (
        [arguments.llama_server, "-np", 8, "-c", 8192, "-m"]
        if arguments.llama_server
        else STATEROOM
    )
    with launch(*command, arguments.gguf) as server, ThreadPoolExecutor(8) as pool:
        verdicts = list(
            pool.map(lambda c, a: verdict(server, c, a, arguments.max_tokens), cases, answers)
        )
    print({name: verdicts.count(name) for name in sorted(set(verdicts))})


if __name__ == "__main__":
    main()
