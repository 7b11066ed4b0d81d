"""What well-behaved clients do, on every route. Each visit returns what must never differ."""

import base64
import io
import json
import random
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from bench.soak.client import Client, Reply, Request

Visit = Callable[[Client], Awaitable[object]]

LONG_REPLY = 300  # tokens
SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"enum": [1, "two", [3]]}}}
TOOL = {"type": "function", "function": {"name": "look"}}
VARYING = {"id", "created", "created_at", "completed_at", "usage", "speed"}
STEADY = ("/health", "/languages", "/frontend/settings", "/tokenizer_info", "/api/version")
# What these say depends on the moment.
CHANGING = ("/status", "/metrics", "/v1/models", "/v1/models/seer", "/api/tags", "/api/ps")
REFUSED = ("/api/pull", "/api/push", "/api/create", "/api/blobs/a", "/api/copy", "/suggest")


class UnexpectedStatusError(Exception):
    pass


def everyday_visits() -> list[Visit]:
    visits: list[Visit] = [partial(whole_reply, Request(path)) for path in STEADY]
    visits += [partial(only_status, Request(path), 200) for path in CHANGING]
    for path in REFUSED:
        visits.append(partial(only_status, Request(path, {}), 403 if path == "/suggest" else 400))
    visits.append(partial(only_status, Request("/api/delete", method="DELETE"), 400))
    visits.append(partial(only_status, Request("/api/show", {"model": "visitor"}), 200))
    for seed in range(4):
        text = f"The hall has {seed} doors." * (1 + seed % 2)
        visits += [partial(whole_reply, request) for request in _requests(text, seed)]
        visits += [partial(each, text, seed) for each in (long_stream, stored_response, file)]
    return visits


def rare_visit() -> Visit:
    """Its model has no room beside the others."""
    body = {"model": "visitor", "prompt": "Hello", "seed": 1}
    return partial(whole_reply, Request("/v1/completions", body))


def _requests(text: str, seed: int) -> Iterator[Request]:
    seeded = {"seed": seed, "temperature": 1}
    messages = [{"role": "user", "content": text}]
    chat = {"messages": messages, "max_tokens": 3, **seeded}
    prompt = {"prompt": text, "max_tokens": 3, **seeded}
    ollama = {"stream": False, "options": {"num_predict": 3, **seeded}}
    picture = _picture(seed)
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}
    yield Request("/v1/chat/completions", chat | {"logprobs": True})
    yield Request("/v1/chat/completions", chat | {"response_format": SCHEMA})
    yield Request("/v1/chat/completions", chat | {"tools": [TOOL], "tool_choice": "required"})
    yield Request("/v1/chat/completions", chat | {"max_tokens": LONG_REPLY, "ignore_eos": True})
    yield Request(
        "/v1/chat/completions", chat | {"messages": [{"role": "user", "content": [part]}]}
    )
    yield Request("/v1/completions", prompt | {"n": 2, "logprobs": 1})
    yield Request("/completions", prompt | {"model": "t5"})
    yield Request("/v1/responses/input_tokens", {"input": text})
    yield Request("/v1/messages", chat)
    yield Request("/v1/messages/count_tokens", chat)
    yield Request("/api/chat", ollama | {"messages": [messages[0] | {"images": [picture]}]})
    yield Request("/api/generate", ollama | {"prompt": text})
    yield Request("/api/embed", {"input": [text, "Hall"]})
    yield Request("/api/embeddings", {"prompt": text})
    yield Request("/v1/embeddings", {"input": text})
    for path in ("/v1/rerank", "/v2/rerank", "/v1/reranking"):
        yield Request(path, {"query": "Doors", "documents": [text, "Hall"]})
    yield Request("/translate", {"q": text, "source": "en", "target": "de", "max_tokens": 3})
    yield Request("/detect", {"q": text})
    yield Request("/tokenize", {"prompt": text})
    yield Request("/detokenize", {"tokens": [seed + 50]})


async def whole_reply(request: Request, client: Client) -> object:
    return _substance((await _send(client, request)).json())


async def only_status(request: Request, status: int, client: Client) -> None:
    await _send(client, request, status)


async def long_stream(text: str, seed: int, client: Client) -> str:
    body = {"prompt": text, "max_tokens": LONG_REPLY, "ignore_eos": True, "seed": seed}
    reply = await _send(client, Request("/v1/completions", body | {"stream": True}))
    *events, end = reply.body.removeprefix(b"data: ").split(b"\n\ndata: ")
    return "".join(json.loads(event)["choices"][0]["text"] for event in events) + end.decode()


async def stored_response(text: str, seed: int, client: Client) -> object:
    body = {"input": text, "max_output_tokens": 3, "seed": seed}
    made = (await _send(client, Request("/v1/responses", body))).json()
    path = f"/v1/responses/{made['id']}"
    stored = await whole_reply(Request(path), client)
    items = (await _send(client, Request(f"{path}/input_items"))).json()["data"]
    await _send(client, Request(path, method="DELETE"))
    return _substance([made, stored, items])


async def file(text: str, seed: int, client: Client) -> bytes:
    head = '--x\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\n'
    upload = Request(
        f"/translate_file?source=en&target=de&max_tokens=3&seed={seed}",
        f"{head}{text}\r\n--x--\r\n".encode(),
        headers="Content-Type: multipart/form-data; boundary=x\r\n",
    )
    address = (await _send(client, upload)).json()["translatedFileUrl"]
    return (await _send(client, Request(urlsplit(address).path))).body


async def _send(client: Client, request: Request, status: int = 200) -> Reply:
    reply = await client.send(request)
    if reply.status != status:
        raise UnexpectedStatusError(f"{request.path}: {reply.status} {reply.body[:200]!r}")
    return reply


def _substance(value: Any) -> Any:
    """A reply without its ids, times and cache counts."""
    if isinstance(value, list):
        return list(map(_substance, value))
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if key not in VARYING and not key.endswith("duration"))
    return {key: _substance(value[key]) for key in kept}


def _picture(seed: int) -> str:
    png = io.BytesIO()
    Image.frombytes("RGB", (40, 30), random.Random(seed).randbytes(3600)).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()
