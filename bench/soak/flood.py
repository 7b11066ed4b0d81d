"""How long /health waits while a thousand connections arrive at once."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from bench.servers import Server
from bench.soak.client import Client, Reply, Request


def flood(server: Server) -> list[str]:
    """Returns what is broken. The crowd has its own process, so that it delays no watcher."""
    waits = []
    with ProcessPoolExecutor(1) as pool, server.connect() as watcher:
        watcher.connect()
        crowd = pool.submit(_crowd, server.port)
        while not crowd.done():
            began = time.perf_counter()
            watcher.request("GET", "/health")
            watcher.getresponse().read()
            waits.append(time.perf_counter() - began)
            time.sleep(0.02)
    statuses = crowd.result()
    print(f"1,000 connections at once: {dict(statuses)}")
    print(f"/health: median {median(waits) * 1e3:.0f} ms, slowest {max(waits) * 1e3:.0f} ms")
    return [f"the flood got {status}" for status in statuses.keys() - {200, 429}]


def _crowd(port: int) -> Counter[int]:
    async def together() -> list[Reply]:
        request = Request("/v1/completions", {"prompt": "a", "max_tokens": 4})
        return await asyncio.gather(*(Client(port).send(request) for _ in range(1000)))

    return Counter(reply.status for reply in asyncio.run(together()))
