"""Which models are in memory. All of this runs on the event loop; the loading runs beside it."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

from backends.protocol import LoadError
from gateway.catalog.catalog import Catalog, Entry
from gateway.catalog.model import LoadedModel, Model, ResidentModel
from gateway.engine.engine import Engine
from gateway.errors import RequestError

log = logging.getLogger(__name__)


def is_ready(entry: Entry) -> bool:
    """Whether a request can use it without waiting."""
    return entry.model is not None and not entry.unloading


@dataclass
class Load:
    """A model on its way into memory."""

    name: str
    step: Literal["opening", "making_room", "reading_weights"] = "opening"
    started_at: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started_at


class LoadedModels:
    def __init__(self, catalog: Catalog, engine: Engine) -> None:
        self.current_load: Load | None = None
        self._catalog = catalog
        self._engine = engine
        self._lock = asyncio.Lock()  # models come and go one at a time, in the order of asking
        self._released = asyncio.Event()
        self._loading: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def using(
        self, entry: Entry, keep_alive: float | None = None
    ) -> AsyncIterator[LoadedModel]:
        """The model stays loaded for as long as this lasts. `keep_alive` overrides the setting."""
        if not is_ready(entry):
            await self._ensure_loaded(entry)
        assert entry.model
        entry.users += 1
        entry.keep_alive = keep_alive
        try:
            yield entry.model
        finally:
            entry.users -= 1
            entry.last_used = time.monotonic()
            self._released.set()

    def resident(self) -> list[ResidentModel]:
        return [
            ResidentModel(entry.name, entry.size, entry.model.context, self._unloads_in(entry))
            for entry in self._catalog.entries
            if entry.model
        ]

    async def expire(self) -> None:
        interval = min((self._catalog.settings.keep_alive or math.inf) / 4, 1)
        while True:
            await asyncio.sleep(interval)
            await self._unload_expired()

    async def unload_when_idle(self, entry: Entry) -> None:
        if entry.model:
            entry.keep_alive = 0
            await self._unload_expired()

    async def _unload_expired(self) -> None:
        async with self._lock:
            for entry in self._unloadable():
                if not entry.users and self._unloads_in(entry) == 0:
                    await self._unload(entry)

    def _unloads_in(self, entry: Entry) -> float | None:
        keep_alive = entry.keep_alive
        if keep_alive is None:
            keep_alive = self._catalog.settings.keep_alive or math.inf
        if keep_alive == math.inf or not entry.loader:
            return None
        if entry.users:
            return keep_alive
        return max(entry.last_used + keep_alive - time.monotonic(), 0)

    def _unloadable(self) -> list[Entry]:
        return [entry for entry in self._catalog.entries if entry.model and entry.loader]

    async def _ensure_loaded(self, entry: Entry) -> None:
        """A load outlives a client that leaves: its thread cannot be stopped, and clients retry."""
        await self._lock.acquire()
        if entry.model:
            self._lock.release()
            return
        self.current_load = Load(entry.name)
        loading = asyncio.create_task(self._load(entry, self.current_load))
        self._loading = loading  # the event loop holds a task only weakly
        try:
            await asyncio.shield(loading)
        finally:
            if loading.done():
                self._end_load(loading)
            else:
                loading.add_done_callback(self._end_load)

    def _end_load(self, loading: asyncio.Task[None]) -> None:
        if not loading.cancelled():
            loading.exception()  # it has been logged, and nobody may be left to read it
        self._loading = None
        self.current_load = None
        self._lock.release()

    async def _load(self, entry: Entry, load: Load) -> None:
        catalog = self._catalog
        loader = entry.loader
        assert loader
        log.info("Loading %s", entry.name)
        try:
            checkpoint = await asyncio.to_thread(loader.open)
            entry.weights = loader.weight_facts(checkpoint)
            room = catalog.model_memory or catalog.hardware.free_memory()
            entry.size = loader.check_fits(checkpoint, room, is_budget=bool(catalog.model_memory))
            load.step = "making_room"
            await self._make_room(entry.size)
            load.step = "reading_weights"
            loader.check_fits(checkpoint, catalog.hardware.free_memory())
            model = await asyncio.to_thread(loader.build, checkpoint)
            entry.model = loader.with_context_that_fits(model, catalog.limits.memory)
            entry.kind = model.kind
            entry.last_used = time.monotonic()
        except LoadError as fault:
            log.error("%s", fault)
            raise RequestError(str(fault), "model", code="model_not_loaded") from None
        log.info("Loaded %s in %.1f s", entry.name, load.seconds)

    async def _make_room(self, size: int) -> None:
        """Idle models go first, the least recently used before the others."""
        limit = self._catalog.model_memory
        while limit and size + sum(entry.size for entry in self._unloadable()) > limit:
            await self._unload(min(self._unloadable(), key=lambda e: (e.users > 0, e.last_used)))

    async def _unload(self, entry: Entry) -> None:
        entry.unloading = True  # new requests wait for the lock, or a busy model would never leave
        try:
            while entry.users:
                self._released.clear()
                await self._released.wait()
            if isinstance(entry.model, Model):
                for backend in entry.model.backends:
                    await self._engine.forget(backend)
            entry.model = None
            entry.keep_alive = None
        finally:
            entry.unloading = False
        await asyncio.to_thread(self._catalog.hardware.release_memory)
        log.info("Unloaded %s", entry.name)
