"""What the other clients do. Each returns a word for what came of it."""

import asyncio
import json
import random

from bench.soak.client import Client, Request
from bench.soak.faulty_server import FAULT
from bench.soak.visits import LONG_REPLY, UnexpectedStatusError

STALL_TIMEOUT = 2  # seconds
LONG = {"prompt": "a", "max_tokens": LONG_REPLY, "ignore_eos": True}


async def leave(client: Client, chance: random.Random) -> str:
    body = LONG | {"stream": chance.random() < 0.5}
    if chance.random() < 0.1:
        body["model"] = "visitor"
    async with client.begin(Request("/v1/completions", body)):
        await asyncio.sleep(chance.uniform(0.001, 0.3))
    return "left"


async def stall(client: Client, chance: random.Random) -> str:
    """It reads nothing of a stream that outgrows the system's buffers, until it is dropped."""
    name = f"stalled-{chance.getrandbits(64)}"
    fields = {"n": 32, "logprobs": True, "top_logprobs": 20, "stream": True}
    body = LONG | fields | {"messages": [{"role": "user", "content": "a"}]}
    request = Request("/v1/chat/completions", body, headers=f"X-Request-Id: {name}\r\n")
    loop = asyncio.get_running_loop()
    async with client.begin(request, reads=False) as connection:
        status_line = await loop.sock_recv(connection, 12)
        while name in json.dumps(await client.status()):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        ending = b""
        while piece := await loop.sock_recv(connection, 2**16):
            ending = (ending + piece)[-100:]
    if b"200" not in status_line or b"[DONE]" in ending:
        raise UnexpectedStatusError(f"a stalled stream got {status_line!r} ... {ending!r}")
    return "dropped"


async def fail(client: Client, _: random.Random) -> str:
    reply = await client.send(Request("/v1/completions", {"prompt": FAULT}))
    if reply.status != 500 or b"injected" not in reply.body:
        raise UnexpectedStatusError(f"an injected fault got {reply.status}")
    return "injected"


async def send_bad_body(client: Client, chance: random.Random) -> str:
    path = chance.choice(["/v1/chat/completions", "/v1/responses", "/api/chat", "/translate"])
    reply = await client.send(Request(path, json.dumps(LONG)[: chance.randint(1, 20)].encode()))
    if reply.status != 400:
        raise UnexpectedStatusError(f"a bad body got {reply.status}")
    return "refused"
