"""Mixed requests on loopback, with disconnects, stalls, bad bodies and injected faults.

`soak MODEL T5 EMBEDDER` starts its own server and exits non-zero if a promise is broken.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

from bench.servers import Server, launch

FAULT = "\x07\x07"  # a request with this in its prompt fails every step that it is in
SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"enum": [1, "two", [3]]}}}
TOOL = {"type": "function", "function": {"name": "look"}}
Request = tuple[str, dict[str, Any] | None]


def serve_with_faults() -> None:
    from gateway.cli.main import main
    from gateway.engine.scheduler import Scheduler

    run_pass = Scheduler._pass

    def pass_with_faults(
        scheduler: Scheduler, backend: Any, batch: Any, *rest: Any, **named: Any
    ) -> Any:
        answers = run_pass(scheduler, backend, batch, *rest, **named)
        jobs = [feed.generator.job for feed in batch]
        if any(FAULT in job.vocabulary.decode(job.prompt) for job in jobs):
            raise MemoryError("injected")
        return answers

    Scheduler._pass = pass_with_faults
    main()


def requests(t5: str) -> list[Request]:
    made: list[Request] = [
        (path, None) for path in ("/health", "/v1/models", "/languages", "/tokenizer_info")
    ]
    for seed in range(6):
        text = f"The hall has {seed} doors." * (1 + seed % 2)
        seeded = {"seed": seed, "temperature": 1}
        chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 3, **seeded}
        made += [
            ("/v1/chat/completions", chat | {"logprobs": True}),
            ("/v1/chat/completions", chat | {"response_format": SCHEMA}),
            ("/v1/chat/completions", chat | {"tools": [TOOL], "tool_choice": "required"}),
            ("/v1/completions", {"prompt": text, "max_tokens": 3, "n": 2, "logprobs": 1, **seeded}),
            ("/completions", {"prompt": text, "max_tokens": 3, "model": t5, **seeded}),
            ("/v1/responses", {"input": text, "max_output_tokens": 3, **seeded}),
            ("/v1/messages", chat),
            ("/v1/messages/count_tokens", chat),
            ("/v1/embeddings", {"input": text}),
            ("/translate", {"q": text, "source": "en", "target": "de", "max_tokens": 3}),
            ("/detect", {"q": text}),
            ("/tokenize", {"prompt": text}),
            ("/detokenize", {"tokens": [seed + 50]}),
        ]
    return made


def substance(value: Any) -> Any:
    """A reply without its ids, times and cache counts."""
    if isinstance(value, dict):
        varying = ("id", "created", "created_at", "usage")
        return {key: substance(item) for key, item in value.items() if key not in varying}
    return list(map(substance, value)) if isinstance(value, list) else value


async def send(
    port: int, path: str, body: bytes | None, leave_after: float | None = None, stall: float = 0
) -> Any:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        method = "POST" if body else "GET"
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        writer.write(f"{head}Content-Length: {len(body or b'')}\r\n\r\n".encode() + (body or b""))
        await asyncio.sleep(leave_after or stall)
        if leave_after:
            return None
        answer = await reader.read()
        return int(answer[9:12]), answer.partition(b"\r\n\r\n")[2]
    finally:
        writer.close()


def encoded(body: dict[str, Any] | None) -> bytes | None:
    return None if body is None else json.dumps(body).encode()


async def soak(server: Server, t5: str, count: int) -> list[str]:
    port, mix, outcomes, memory = server.port, requests(t5), Counter[str](), []
    solo = [await send(port, path, encoded(body)) for path, body in mix]
    numbers = iter(range(count))

    async def one(number: int) -> str:
        rng = random.Random(number)
        index, roll = rng.randrange(len(mix)), rng.random()
        (path, body), stream = mix[index], {"prompt": f"{number},", "max_tokens": 8, "stream": True}
        if roll < 0.05:
            await send(
                port,
                "/v1/completions",
                encoded(stream | {"stream": roll < 0.03}),
                rng.uniform(0.001, 0.3),
            )
            return "left"
        if roll < 0.07:
            _, answer = await send(port, "/v1/completions", encoded(stream), stall=0.5)
            return "stalled" if b"[DONE]" in answer else "BROKEN stream"
        if roll < 0.075:
            status, answer = await send(port, "/v1/completions", encoded({"prompt": FAULT}))
            return "injected" if status == 500 and b"injected" in answer else "BROKEN injection"
        if roll < 0.15 and body:
            status, _ = await send(port, path, json.dumps(body)[: rng.randint(1, 9)].encode())
            return "refused" if status == 400 else f"BROKEN refusal {status}"
        status, answer = await send(port, path, encoded(body))
        same = status == 200 and substance(json.loads(answer)) == substance(
            json.loads(solo[index][1])
        )
        return "same as alone" if same else f"BROKEN {path} {status}"

    async def worker() -> None:
        for number in numbers:
            outcome = await one(number)
            outcomes[outcome] += 1
            if number == count // 10:
                memory.append(server.memory("VmRSS"))

    await asyncio.gather(*(worker() for _ in range(64)))
    await asyncio.sleep(1)
    state = json.loads((await send(port, "/status", None))[1])
    alive, growth = (
        state["generators_running"] + state["generators_queued"],
        state["resident_bytes"] / memory[0] - 1,
    )
    print(f"{dict(outcomes)}; {alive} alive; RSS {growth:+.1%} from {memory[0] / 1e6:.0f} MB")
    broken = [outcome for outcome in outcomes if outcome.startswith("BROKEN")]
    return (
        broken
        + ["generators alive"] * bool(alive)
        + ["memory grew"] * (count >= 10_000 and growth > 0.05)
    )


def flood(port: int) -> list[str]:
    """Run in a process of its own, so that it does not delay the client that watches /health."""

    async def crowd() -> list[Any]:
        body = encoded({"prompt": "a", "max_tokens": 4})
        return await asyncio.gather(*(send(port, "/v1/completions", body) for _ in range(1000)))

    statuses = Counter(status for status, _ in asyncio.run(crowd()))
    print(f"1,000 connections at once: {dict(statuses)}")
    return ["a status other than 200 or 429"] * bool(statuses.keys() - {200, 429})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs=3)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--flood", action="store_true", help="then open 1,000 connections at once")
    arguments, flags = parser.parse_known_args()
    command = [sys.executable, "-c", "from bench.soak import serve_with_faults as s; s()", "serve"]
    with launch(*command, *arguments.models, *flags) as server:
        t5 = json.loads(asyncio.run(send(server.port, "/v1/models", None))[1])["data"][1]["id"]
        broken = asyncio.run(soak(server, t5, arguments.requests))
        if arguments.flood:
            with ProcessPoolExecutor(1) as pool, server.connect() as watcher:
                watcher.connect()
                crowd, waits = pool.submit(flood, server.port), []
                while not crowd.done():
                    began = time.perf_counter()
                    watcher.request("GET", "/health")
                    watcher.getresponse().read()
                    waits.append(time.perf_counter() - began)
                    time.sleep(0.02)
            print(
                f"/health: median {median(waits) * 1e3:.0f} ms, slowest {max(waits) * 1e3:.0f} ms"
            )
            broken += crowd.result()
    sys.exit(f"Broken: {broken}" if broken else 0)


if __name__ == "__main__":
    main()
