"""The kinds of request in Open Responses' six text tests, checked against its published types."""

import json
from pathlib import Path
from typing import Any, Union

import httpx
import pydantic

READ_FILE = {
    "type": "function",
    "name": "read_file",
    "description": "Reads a file, and returns its text.",
    "parameters": {
        "type": "object",
        "properties": {"name": {"type": "string"}},
        "required": ["name"],
    },
}


def message(role: str, content: str, **fields: str) -> dict[str, str]:
    return {"type": "message", "role": role, "content": content, **fields}


REQUESTS: dict[str, dict[str, Any]] = {
    "basic": {"input": [message("user", "Name one colour.")]},
    "phases": {
        "input": [
            message("assistant", "I will look it up.", phase="commentary"),
            message("assistant", "The colour is green.", phase="final_answer"),
            message("user", "Which colour was that?"),
        ]
    },
    "streaming": {"input": [message("user", "Name one colour.")], "stream": True},
    "system prompt": {
        "input": [message("system", "Answer in one word."), message("user", "Name one colour.")]
    },
    "tool call": {"input": [message("user", "Read the file first.txt")], "tools": [READ_FILE]},
    "several turns": {
        "input": [
            message("user", "My boat is green."),
            message("assistant", "That is a fine colour."),
            message("user", "What colour is my boat?"),
        ]
    },
}


def open_responses(url: str, _: Path) -> str:
    from openresponses_types import types

    event_types = [kind for name, kind in vars(types).items() if name.endswith("StreamingEvent")]
    any_event = pydantic.TypeAdapter(Union[tuple(event_types)])  # noqa: UP007
    for name, request in REQUESTS.items():
        body = {"model": "default", "temperature": 0, **request}
        reply = httpx.post(f"{url}/responses", json=body, timeout=600, trust_env=False)
        assert reply.status_code == 200, f"{name}: {reply.text}"
        text = reply.text
        if request.get("stream"):
            events = [line[6:] for line in text.split("\n") if line.startswith("data: ")]
            for event in events:
                any_event.validate_json(event, strict=True)
            text = json.dumps(json.loads(events[-1])["response"])
        response = types.ResponseResource.model_validate_json(text, strict=True)
        assert response.status == "completed", name
        wanted = "function_call" if "tools" in request else "message"
        assert wanted in [item.type for item in response.output], f"{name}: no {wanted}"
    return ", ".join(REQUESTS)
