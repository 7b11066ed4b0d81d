"""Sends mixed requests to a server of tiny models, and exits non-zero if a promise is broken.

The cache is too small for the load, and one model too many is served.
Other arguments go to the server.
"""

import argparse
import asyncio
import math
import random
import re
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.servers import Server, launch
from bench.soak import mischief
from bench.soak.client import Client, Request
from bench.soak.flood import flood
from bench.soak.visits import UnexpectedStatusError, Visit, everyday_visits, rare_visit
from bench.tiny_models import save_tiny_models
from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings

AT_A_TIME = 64
FULL_RUN = 10_000
MOST_GROWTH = 0.05
# One request in so many is of this kind.
MISCHIEF = {mischief.stall: 499, mischief.fail: 199, mischief.leave: 19, mischief.send_bad_body: 13}
RARE_VISIT = 101
MUST_END_AT_ZERO = (
    "requests_in_flight", "generators_running", "generators_queued", "leased_cache_bytes",
)  # fmt: skip
FLAGS = (
    "--cache-memory", "2MiB", "--stored-files", "100KB",
    "--stall-timeout", mischief.STALL_TIMEOUT,
)  # fmt: skip


class Soak:
    def __init__(self, server: Server, count: int) -> None:
        self._server = server
        self._client = Client(server.port)
        self._count = count
        self._everyday = everyday_visits()
        self._rare = rare_visit()
        self._alone: dict[Visit, object] = {}
        self._outcomes = Counter[str]()
        self._memory: dict[int, int] = {}  # resident bytes, by the number of a request
        self._most_queued = 0

    async def run(self) -> list[str]:
        """Returns what is broken."""
        for visit in [self._rare, *self._everyday]:
            self._alone[visit] = await visit(self._client)
        numbers = iter(range(self._count))
        await asyncio.gather(*(self._work(numbers) for _ in range(AT_A_TIME)))
        await asyncio.sleep(1)

        status = await self._client.status()
        early = self._memory_between(0.05, 0.15)
        growth = self._memory_between(0.9, 1) / early - 1
        print(dict(self._outcomes))
        print(f"Up to {self._most_queued} choices waited for the cache.")
        print(f"Memory: {growth:+.1%} from {early / 1e6:.0f} MB after the first tenth.")
        broken = [outcome for outcome in self._outcomes if outcome.startswith("BROKEN")]
        broken += [f"{name} is {status[name]}" for name in MUST_END_AT_ZERO if status[name]]
        broken += [f"{route} was not tried" for route in await self._untried_routes()]
        if not self._most_queued:
            broken.append("the cache was never too small")
        if self._count >= FULL_RUN and growth > MOST_GROWTH:
            broken.append("memory grew")
        return broken

    def _memory_between(self, first_share: float, last_share: float) -> float:
        """A mean, since it swings by 3% as models come and go."""
        numbers = range(int(first_share * self._count), math.ceil(last_share * self._count))
        return statistics.fmean(self._memory[number] for number in numbers)

    async def _work(self, numbers: Iterator[int]) -> None:
        for number in numbers:
            try:
                outcome = await self._one(number)
            except UnexpectedStatusError as fault:
                outcome = f"BROKEN {fault}"
            self._outcomes[outcome] += 1
            self._memory[number] = self._server.memory("VmRSS")
            if number % 20 == 0:
                queued = (await self._client.status())["generators_queued"]
                self._most_queued = max(self._most_queued, queued)

    async def _one(self, number: int) -> str:
        chance = random.Random(number)
        for act, one_in in MISCHIEF.items():
            if number % one_in == 0:
                return await act(self._client, chance)
        is_rare = number % RARE_VISIT == 0
        visit = self._rare if is_rare else chance.choice(self._everyday)
        if await visit(self._client) != self._alone[visit]:
            return f"BROKEN replay of {visit!s:.300}"
        return "same as alone, on the model too many" if is_rare else "same as alone"

    async def _untried_routes(self) -> set[str]:
        document = (await self._client.send(Request("/openapi.json"))).json()
        metrics = (await self._client.send(Request("/metrics"))).body.decode()
        tried = re.findall(r'route="([^"]*)"', metrics.replace(":path", ""))
        return document["paths"].keys() - set(tried)


def budget_for_all_but_one(models: list[Path]) -> int:
    entries = load_catalog(list(map(str, models)), Settings(backend="cpu")).entries
    return sum(entry.size for entry in entries) - min(entry.size for entry in entries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=FULL_RUN)
    parser.add_argument("--flood", action="store_true", help="then open 1,000 connections at once")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        models = save_tiny_models(Path(folder))
        command = (sys.executable, "-m", "bench.soak.faulty_server", "serve", *models)
        budget = budget_for_all_but_one(models)
        with launch(*command, *FLAGS, "--model-memory", budget, *flags) as server:
            broken = asyncio.run(Soak(server, arguments.requests).run())
            if arguments.flood:
                broken += flood(server)
    sys.exit(f"Broken: {broken}" if broken else 0)


if __name__ == "__main__":
    main()
